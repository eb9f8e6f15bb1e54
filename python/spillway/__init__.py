"""Runs OpenCL and CUDA kernels on data larger than the device.

    with spillway.Context() as context:
        saxpy = context.kernel("saxpy.cl")
        saxpy(a=2.5, x=x, y=y, n=x.size)
        total = context.reduce("sum", "y*y", y=y)

A NumPy array is used in place, and only until the call that it was given to returns. An `Array`
belongs to its context, and launches on it wait until a result is needed.
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from spillway._array import Array
from spillway._context import Context
from spillway._errors import (
    ArgumentError,
    DeclarationError,
    DeviceError,
    Error,
    FileError,
    NoDeviceError,
    OutOfMemoryError,
    SourceError,
    StoppedError,
)
from spillway._kernel import Grid, Kernel, Launch
from spillway._reports import ArrayReport, Device, Report, devices, version

__all__ = [
    "ArgumentError",
    "Array",
    "ArrayReport",
    "Context",
    "DeclarationError",
    "Device",
    "DeviceError",
    "Error",
    "FileError",
    "Grid",
    "Kernel",
    "Launch",
    "NoDeviceError",
    "OutOfMemoryError",
    "Report",
    "SourceError",
    "StoppedError",
    "devices",
    "version",
]

__version__: str

# The version is the library's, which importing does not load. Type checkers must not see this
# function, or they would accept every misspelt name.
if not _TYPE_CHECKING:

    def __getattr__(name: str) -> str:
        if name == "__version__":
            return version()
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
