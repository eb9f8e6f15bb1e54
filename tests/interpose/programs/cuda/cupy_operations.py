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


def registers():
    """Without its option, the kernel has too many registers for its block."""
    source = """
        extern "C" __global__ void crowd(float *x) {
            float *own = x + (size_t)blockIdx.x * 96 * 1024 + threadIdx.x, held[96];
            #pragma unroll
            for (int i = 0; i < 96; i++) held[i] = own[i * 1024];
            for (int turn = 0; turn < (int)(8 * held[0]); turn++) {
                #pragma unroll
                for (int i = 1; i < 96; i++) held[i] = __fadd_rn(held[i], held[96 - i]);
            }
            #pragma unroll
            for (int i = 0; i < 96; i++) own[i * 1024] = held[i];
        }"""
    x = upload(random_floats(256 * 96 * 1024))
    cupy.RawKernel(source, "crowd", options=("--maxrregcount=64",))((256,), (1024,), (x,))
    return [x]


if __name__ == "__main__":
    kinds = elementwise, reduction, fft, sort, product, registers
    operations = {each.__name__: each for each in kinds}
    results = [result.get() for result in operations[sys.argv[1]]()]
    print_outcome(results, peak_bytes=peak_bytes())
