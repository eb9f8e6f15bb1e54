"""Short ways to do what many tests do with the Python package."""

import os
import re
from unittest import mock

import pytest

from spillway import Context, Error, OutOfMemoryError
from spillway._abi import Status
from spillway._errors import ERRORS_BY_STATUS


def load_kernel(context, device, source, **options):
    return context.kernel("test" + device.suffix, source=device.render(source), **options)


def without_clang():
    """In this block, only the kernels of NVIDIA's devices are analysed."""
    return mock.patch.dict(os.environ, SPILLWAY_CLANG="")


def findings_among(notes):
    """The notes in which the analysis doubts a declaration."""
    words = "outside its declared|which is declared|than its declared|does not suit the kernel"
    return [note for note in notes if re.search(words, note)]


def traffic_of(context):
    report = context.report()
    return report.bytes_to_device, report.bytes_from_device


def context_fixture(memory=None, scope="module"):
    """A fixture that gives a context on `opencl_device`."""

    @pytest.fixture(scope=scope)
    def fixture(opencl_device):
        with Context(opencl_device.id, memory=memory) as context:
            yield context

    return fixture


def like(context, array):
    return context.zeros(array.shape, array.dtype)


def stencil_steps(kernel, a, b, steps):
    """Records steps of STENCIL in which two arrays trade places, and returns the last output."""
    h, w = a.shape
    for _ in range(steps):
        kernel(in_=a, out=b, w=w, h=h)
        a, b = b, a
    return a


def reported(context, name):
    """The report of the living array that was first given to a parameter of this name."""
    (found,) = (array for array in context.report().arrays if array.name == name)
    return found


def refusal(error, function, /, *arguments, **options):
    """Returns the message of a call that must raise this class of error."""
    with pytest.raises(error) as caught:
        function(*arguments, **options)
    return str(caught.value)


def device_memory_refusal(function, /, *arguments):
    """The package has one class for a lack of device and of host memory; this tells them apart."""
    with mock.patch.dict(ERRORS_BY_STATUS, {Status.HOST_MEMORY: Error}):
        return refusal(OutOfMemoryError, function, *arguments)
