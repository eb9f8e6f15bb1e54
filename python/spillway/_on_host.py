"""What an Array leaves to NumPy, which works on a copy of the values on the host."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

LARGE_BYTES = 16 << 20
# These would change a copy, and the Array would stay as it was.
WRITING_FUNCTIONS = {"copyto", "put", "place", "putmask", "put_along_axis", "fill_diagonal"}
WRITING_METHODS = {"byteswap", "fill", "partition", "put", "resize", "setfield", "setflags", "sort"}

_log = logging.getLogger("spillway")


class Fetchable:
    """An Array, to the functions here."""


def note_copy(nbytes: int) -> None:
    if nbytes > LARGE_BYTES:
        _log.warning(
            "%d MiB of an Array are copied to the host, for a function that does not run on the "
            "device; where that is meant, pass the Array's numpy() or view()",
            nbytes >> 20,
        )


def cannot_write(name: str) -> TypeError:
    return TypeError(
        f"{name} cannot write to an Array like this; assign the result, as in out[...] = ..., or "
        "work on the Array's view(writable=True)"
    )


def on_host(function: Callable[..., Any], inputs: Sequence[Any], **options: Any) -> Any:
    def fetched(value: Any) -> Any:
        return np.asarray(value) if isinstance(value, Fetchable) else value

    out = options.get("out")
    if any(isinstance(each, Fetchable) for each in (out if isinstance(out, tuple) else (out,))):
        raise cannot_write(function.__name__.replace("__call__", "this ufunc"))
    return function(*map(fetched, inputs), **{k: fetched(v) for k, v in options.items()})


def read_only_copy(array: Fetchable) -> NDArray[Any]:
    """A write through a view of this raises an error, where it would otherwise be lost."""
    values = np.asarray(array).view()
    values.flags.writeable = False
    return values
