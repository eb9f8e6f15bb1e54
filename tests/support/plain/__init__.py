"""Plain launches of untouched source, straight through the vendor's library.

No Spillway code takes part, so this is the tests' oracle and the benchmarks' baseline.

    with open_device("opencl:0") as device:
        kernel = device.compile(source, "scale")
        device.run(kernel, [values, np.float32(2)], [values.size], [64])
"""

from tests.support.plain.base import Buffer, Device, Kernel, LocalMemory, PlainError
from tests.support.plain.cuda import CudaDevice
from tests.support.plain.opencl import OpenClDevice

__all__ = ["Buffer", "Device", "Kernel", "LocalMemory", "PlainError", "open_device"]


def open_device(device_id: str) -> Device:
    """Opens `opencl:N`, counted over all platforms in the loader's order, or `cuda:N`."""
    back_end, _, index = device_id.partition(":")
    if back_end not in ("opencl", "cuda") or not index.isdigit():
        raise ValueError(f"'{device_id}' is neither opencl:N nor cuda:N")
    return CudaDevice(int(index)) if back_end == "cuda" else OpenClDevice(int(index))
