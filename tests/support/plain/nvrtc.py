"""Compiling CUDA C++, which needs no GPU."""

import ctypes
import functools
import os
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_size_t, c_void_p
from typing import Any

from tests.support.plain.base import PlainError, check, load_library

NAMES = ("libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12", "/usr/local/cuda/lib64/libnvrtc.so")


@functools.cache
def library() -> ctypes.CDLL:
    chosen = os.environ.get("SPILLWAY_NVRTC_LIBRARY")
    return load_library(chosen) if chosen else load_library(*NAMES)


def _call(name: str, *arguments: Any) -> None:
    check(getattr(library(), name)(*arguments), name)


def _fetch(name: str, program: c_void_p) -> bytes:
    size = c_size_t()
    _call(name + "Size", program, byref(size))
    room = ctypes.create_string_buffer(size.value)
    _call(name, program, room)
    return room.raw


def compile_cubin(
    source: str, name: str, architecture: int, flags: Sequence[str] = ()
) -> tuple[bytes, bytes]:
    """Machine code for an architecture such as 90, and the kernel's mangled name in it."""
    program, mangled = c_void_p(), c_char_p()
    options = [flag.encode() for flag in (f"-arch=sm_{architecture}", *flags)]
    _call("nvrtcCreateProgram", byref(program), source.encode(), b"plain.cu", 0, None, None)
    try:
        _call("nvrtcAddNameExpression", program, name.encode())
        listed = (c_char_p * len(options))(*options)
        if library().nvrtcCompileProgram(program, len(options), listed):
            raise PlainError(_fetch("nvrtcGetProgramLog", program).decode(errors="replace"))
        _call("nvrtcGetLoweredName", program, name.encode(), byref(mangled))
        return _fetch("nvrtcGetCUBIN", program), mangled.value or b""
    finally:
        _call("nvrtcDestroyProgram", byref(program))
