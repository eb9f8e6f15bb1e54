"""Snapshots of what the library reports: its version, its devices and a context's work."""

import dataclasses
from ctypes import c_void_p
from typing import Any

from spillway import _abi
from spillway._library import create, load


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
class ArrayReport:
    """Where an array lived and what it moved, with the keys of the command's report. `name` is the
    first parameter or operand that the array was given to.

    With `traffic_unknown`, the array had no room on the device and kernels used it in host memory.
    Their accesses then cross the bus one by one, which is slow, and the counts cover only copies.

    `access` tells how it is known which part launches touch: proved, inferred, sampled, trusted or
    whole, whichever is weakest among them.
    """

    name: str
    bytes: int
    place: str
    backing: str
    resident_bytes: int
    bytes_to_device: int
    bytes_from_device: int
    traffic_unknown: bool
    access: str = "proved"


@dataclasses.dataclass(frozen=True)
class Report:
    """Totals since the context was created, as in `spw_report`.

    `arrays` has each living `Array` that launches have used, and then the ndarrays of the latest
    call that was given any. It is empty in the reports that `progress` gets.
    """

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
    arrays: tuple[ArrayReport, ...] = ()


def _copy_device(info: Any) -> Device:
    names = info.id.decode(), info.name.decode(errors="replace")
    sizes = info.global_bytes, info.max_alloc_bytes, info.local_bytes
    return Device(*names, _abi.DeviceType(info.type).name.lower(), *sizes)


def array_report(name: str, handle: c_void_p) -> ArrayReport:
    info = load().spw_array_description(handle).contents
    where = _abi.Place(info.place).name.lower(), _abi.Backing(info.backing).name.lower()
    traffic = info.bytes_to_device, info.bytes_from_device, info.traffic_unknown
    access = _abi.Assurance(info.access).name.lower()
    return ArrayReport(name, info.bytes, *where, info.resident_bytes, *traffic, access)


def copy_report(report: Any) -> Report:
    device = _copy_device(report.device.contents) if report.device else None
    totals = (getattr(report, field.name) for field in dataclasses.fields(Report)[1:-1])
    return Report(device, *totals)


def devices() -> list[Device]:
    """Every device of every platform. If one is missing, `spillway doctor` says why."""
    library, listing = load(), create("spw_device_list_create")
    found: list[Device] = []
    try:
        while info := library.spw_device_list_get(listing, len(found)):
            found.append(_copy_device(info.contents))
    finally:
        library.spw_device_list_destroy(listing)
    return found


def version() -> str:
    """The library's version, such as "0.1.0"."""
    return str(load().spw_version().decode())
