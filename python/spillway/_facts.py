"""Copies of what the library tells about itself, its devices and its work."""

import dataclasses
from typing import Any

from spillway import _abi
from spillway._errors import create


@dataclasses.dataclass(frozen=True)
class Device:
    """What the driver claims. `id` chooses it for a context; `type` is gpu, cpu or other."""

    id: str
    name: str
    type: str
    global_bytes: int
    max_alloc_bytes: int
    local_bytes: int


@dataclasses.dataclass(frozen=True)
class Report:
    """Totals since the context was created, as in `spw_report`."""

    device: Device | None
    launches_recorded: int
    launches_done: float
    passes: int
    tiles: int
    budget_bytes: int
    peak_device_bytes: int
    bytes_to_device: int
    bytes_from_device: int
    seconds: float


def _copy_device(info: Any) -> Device:
    names = info.id.decode(), info.name.decode(errors="replace")
    sizes = info.global_bytes, info.max_alloc_bytes, info.local_bytes
    return Device(*names, _abi.DeviceType(info.type).name.lower(), *sizes)


def copy_report(report: Any) -> Report:
    device = _copy_device(report.device.contents) if report.device else None
    totals = (getattr(report, field.name) for field in dataclasses.fields(Report)[1:])
    return Report(device, *totals)


def devices() -> list[Device]:
    """Every device of every platform. If one is missing, `spillway doctor` says why."""
    library, listing = _abi.load(), create("spw_device_list_create")
    found: list[Device] = []
    try:
        while info := library.spw_device_list_get(listing, len(found)):
            found.append(_copy_device(info.contents))
    finally:
        library.spw_device_list_destroy(listing)
    return found


def version() -> str:
    """The library's version, such as "0.1.0"."""
    return str(_abi.load().spw_version().decode())
