"""Finding, loading and calling the compiled library."""

import ctypes
import functools
import os
from pathlib import Path
from typing import Any

from spillway._abi import PROTOTYPES
from spillway._errors import ERRORS_BY_STATUS, Error

# The compiled parts are inside an installed package, and otherwise in the checkout's build.
_PACKAGE = Path(__file__).resolve().parent
_INSTALLED = _PACKAGE / "_native"
_BUILT = _PACKAGE.parent.parent / os.environ.get("SPILLWAY_BUILD", "build")
_PREFIX = _INSTALLED if _INSTALLED.is_dir() else _BUILT

COMMAND = _PREFIX / "bin" / "spillway"
LIBRARY = _PREFIX / "lib" / "libspillway.so.0"


@functools.cache
def load() -> ctypes.CDLL:
    """The library, with every prototype set."""
    library = ctypes.CDLL(str(LIBRARY))
    for name, (result, *arguments) in PROTOTYPES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


def call(function: str, *arguments: Any) -> None:
    """Calls a function that returns a status, and raises the status's exception."""
    library = load()
    if status := getattr(library, function)(*arguments):
        message = library.spw_error_message().decode(errors="replace")
        raise ERRORS_BY_STATUS.get(status, Error)(message)


def create(function: str, *arguments: Any) -> ctypes.c_void_p:
    """Calls a function whose last parameter receives a pointer, and returns that pointer."""
    result = ctypes.c_void_p()
    call(function, *arguments, ctypes.byref(result))
    return result
