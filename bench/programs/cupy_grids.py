"""Two ordinary CuPy programs on a square of random floats. Each prints its outcome as JSON.

cupy_grids.py heat SIDE STEPS        a RawKernel stencil, which waits for every step
cupy_grids.py gaussian SIDE STRIPS   a Gaussian filter; more than one strip tiles it by hand
"""

import sys
import time

import cupy

from bench.programs.host_data import Floats, print_outcome, random_floats

HEAT = """
extern "C" __global__ void heat(const float *in, float *out, long w, long h) {
    long x = (long)blockIdx.x * blockDim.x + threadIdx.x;
    long y = (long)blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= w || y >= h)
        return;
    long at = y * w + x;
    bool edge = x == 0 || y == 0 || x == w - 1 || y == h - 1;
    out[at] = edge ? in[at] : 0.2f * (in[at] + in[at - 1] + in[at + 1] + in[at - w] + in[at + w]);
}
"""
BLOCK = 64, 4
SIGMA, TRUNCATE = 3, 4
RADIUS = SIGMA * TRUNCATE


def upload(values: Floats) -> cupy.ndarray:
    """`cupy.asarray` would first pin a copy of the values, which takes longer than the upload."""
    array = cupy.empty(values.shape, values.dtype)
    array.set(values)
    return array


def peak_bytes() -> int:
    """The pool gives nothing back, so its size is the program's peak."""
    return int(cupy.get_default_memory_pool().total_bytes())


def heat(side: int, steps: int) -> None:
    kernel = cupy.RawKernel(HEAT, "heat")
    kernel.compile()
    values = random_floats(side, side)
    old, new = upload(values), cupy.empty(values.shape, values.dtype)
    grid = tuple(-(-side // length) for length in BLOCK)

    began = time.perf_counter()
    for _ in range(steps):
        kernel(grid, BLOCK, (old, new, cupy.int64(side), cupy.int64(side)))
        cupy.cuda.runtime.deviceSynchronize()
        old, new = new, old
    launched = time.perf_counter()
    old.get(out=values)
    ended = time.perf_counter()
    times = {"work_seconds": ended - began, "read_seconds": ended - launched}
    print_outcome([values], peak_bytes=peak_bytes(), **times)


def blur(image: Floats, result: Floats, strips: int) -> None:
    from cupyx.scipy.ndimage import gaussian_filter  # noqa: PLC0415 (slow, and `heat` needs none)

    rows = len(image)
    for strip in range(strips):
        first, end = rows * strip // strips, rows * (strip + 1) // strips
        top = max(0, first - RADIUS)
        blurred = gaussian_filter(upload(image[top : end + RADIUS]), SIGMA, truncate=TRUNCATE)
        blurred[first - top : end - top].get(out=result[first:end])
        del blurred


def gaussian(side: int, strips: int) -> None:
    """Timed from host memory to host memory, after a small image has compiled the kernels."""
    blur(random_floats(64, 64), random_floats(64, 64), 1)
    image, result = random_floats(side, side), random_floats(side, side, seed=1)
    began = time.perf_counter()
    blur(image, result, strips)
    seconds = time.perf_counter() - began
    print_outcome([result], peak_bytes=peak_bytes(), work_seconds=seconds)


if __name__ == "__main__":
    {"heat": heat, "gaussian": gaussian}[sys.argv[1]](*map(int, sys.argv[2:]))
