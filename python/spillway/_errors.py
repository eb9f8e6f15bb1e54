"""The library's statuses as exceptions."""

from spillway._abi import Status


class Error(Exception):
    """Any failure of Spillway. The message names the cause."""


class ArgumentError(Error, ValueError):
    """The call is wrong as made: a name, a type, a size, an order."""


class SourceError(Error):
    """The kernel does not compile, or its declaration is malformed."""


class FileError(Error, OSError):
    """A file is missing, damaged or cannot be written."""


class NoDeviceError(Error):
    """No device matches, or none runs this language."""


class OutOfMemoryError(Error, MemoryError):
    """The launch fits neither the budget nor the device, or the host is out of memory."""


class DeviceError(Error):
    """The device or its driver failed."""


class StoppedError(Error):
    """An interruption dropped the launches that would have written this array."""


class DeclarationError(Error):
    """A test on a sample, by a first launch or by `Launch.verify`, found the declaration false."""


ERRORS_BY_STATUS: dict[int, type[Error]] = {
    Status.ARGUMENT: ArgumentError,
    Status.SOURCE: SourceError,
    Status.FILE: FileError,
    Status.NO_DEVICE: NoDeviceError,
    Status.DEVICE_MEMORY: OutOfMemoryError,
    Status.HOST_MEMORY: OutOfMemoryError,
    Status.DEVICE: DeviceError,
    Status.CANCELLED: StoppedError,
    Status.DECLARATION: DeclarationError,
}
