"""Short ways to do what many tests do with the Python package."""

import pytest


def load_kernel(context, device, source, access=None):
    return context.kernel("test" + device.suffix, source=device.render(source), access=access)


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
