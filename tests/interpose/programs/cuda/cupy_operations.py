"""One kind of CuPy operation, named by the argument. It prints its outcome as JSON."""

import sys

import cupy

from bench.programs.cupy_grids import peak_bytes, upload
from bench.programs.host_data import print_outcome, random_floats

LENGTH = 32 << 20
SIDE = 4096


def elementwise():
    a, b = (upload(random_floats(LENGTH, seed=seed)) for seed in range(2))
    for _ in range(3):
        a = cupy.sqrt(a * b + b)
    return [a]


def reduction():
    a = upload(random_floats(4 * SIDE, SIDE))
    return [a.sum(), a.max(), a.sum(axis=0)]


def fft():
    return [cupy.fft.fft2(upload(random_floats(SIDE, 2 * SIDE).view("complex64")))]


def sort():
    return [cupy.sort(upload(random_floats(LENGTH)))]


def product():
    return [upload(random_floats(SIDE, SIDE)) @ upload(random_floats(SIDE, SIDE, seed=1))]


if __name__ == "__main__":
    operations = {each.__name__: each for each in (elementwise, reduction, fft, sort, product)}
    results = [result.get() for result in operations[sys.argv[1]]()]
    print_outcome(results, peak_bytes=peak_bytes())
