"""Test kernels, written once in OpenCL C and rendered as CUDA C++ line for line.

Every kernel guards itself, since CUDA always pads.
"""

import re

import numpy as np

CUDA_WORDS = {
    r"\bkernel void": 'extern "C" __global__ void',
    r"\bstatic ": "static __device__ ",
    r"\bglobal (?=\w)": "",
    r"\blocal (?=\w)": "__shared__ ",
    r"\bbarrier\(\w+\)": "__syncthreads()",
    r"\bget_work_dim\(\)": "3",
    r"\batomic_add\b": "atomicAdd",
    r"\batomic_min\b": "atomicMin",
    r"\batomic_max\b": "atomicMax",
    r"\bu(char|short|int|long)\b": r"unsigned \1",
}
CUDA_POSITIONS = {
    "get_global_id": "((size_t)blockIdx.{0} * blockDim.{0} + threadIdx.{0})",
    "get_global_size": "((size_t)gridDim.{0} * blockDim.{0})",
    "get_group_id": "((size_t)blockIdx.{0})",
    "get_num_groups": "((size_t)gridDim.{0})",
    "get_global_offset": "0",
    "get_local_id": "threadIdx.{0}",
    "get_local_size": "blockDim.{0}",
}
C_TYPES = {
    "int8": "char",
    "uint8": "uchar",
    "int16": "short",
    "uint16": "ushort",
    "int32": "int",
    "uint32": "uint",
    "int64": "long",
    "uint64": "ulong",
    "float32": "float",
    "float64": "double",
}


def as_cuda(source):
    for pattern, replacement in CUDA_WORDS.items():
        source = re.sub(pattern, replacement, source)
    for function, expression in CUDA_POSITIONS.items():
        for dimension, axis in enumerate("xyz"):
            source = source.replace(f"{function}({dimension})", expression.format(axis))
    return source


def noise(shape, dtype=np.uint32, seed=0):
    """Values in which a misplaced element shows."""
    random = np.random.default_rng(seed)
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return random.uniform(-1, 1, shape).astype(dtype)
    limits = np.iinfo(dtype)
    return random.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def assert_same_bits(actual, expected, context=""):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), context
    if actual.tobytes() == expected.tobytes():
        return
    left, right = (np.frombuffer(a.tobytes(), np.uint8) for a in (actual, expected))
    wrong = np.unique(np.flatnonzero(left != right) // actual.itemsize)
    raise AssertionError(
        f"{wrong.size} of {actual.size} elements differ, from {wrong[0]} to {wrong[-1]}: "
        f"{actual.flat[wrong[0]]} for {expected.flat[wrong[0]]}\n{context}"
    )


def elementwise(head, access, statement):
    """A kernel that runs one statement for each `i` below its parameter `n`."""
    return f"""\
// spillway: {access}
kernel void {head} {{
    long i = get_global_id(0);
    if (i < n)
        {statement}
}}
"""


def axpy_of(c_type):
    head = f"axpy(global const {c_type} *x, global {c_type} *y, {c_type} a, long n)"
    return elementwise(head, "read x[i0], write y[i0]", "y[i] += a * x[i];")


def copy_of(c_type, preamble=""):
    head = f"copy(global const {c_type} *x, global {c_type} *y, long n)"
    return f"{preamble}\n" + elementwise(head, "read x[i0], overwrite y[i0]", "y[i] = x[i];")


def excerpt_of(c_type):
    head = f"excerpt(global const {c_type} *x, global {c_type} *y, long start, long n)"
    return elementwise(head, "read x[i0+start], overwrite y[i0]", "y[i] = x[i + start];")


def row_sums_of(index_type):
    return elementwise(
        f"row_sums(global const {index_type} *row, global const uint *x, global uint *y, long n)",
        "read row[i0 ... i0+1], read x[row[i0] ... row[i0+1]-1], overwrite y[i0]",
        "{ y[i] = 0; for (long k = row[i]; k < row[i + 1]; k++) y[i] += x[k]; }",
    )


AXPY, COPY = axpy_of("uint"), copy_of("int")
GROUP_IDS = elementwise("groups(global uint *x, long n)", "write x[i0]", "x[i] = get_group_id(0);")

STENCIL = """\
// spillway: read in[i1-1 ... i1+1][w], overwrite out[i1][w]
kernel void stencil(global const uint *in, global uint *out, long w, long h) {
    long x = get_global_id(0), y = get_global_id(1), at = y * w + x;
    if (x >= w || y >= h)
        return;
    bool edge = x == 0 || y == 0 || x == w - 1 || y == h - 1;
    out[at] = edge ? in[at] : in[at] + 2 * in[at - 1] + in[at + 1] + 3 * in[at - w] + in[at + w];
}
"""


def stencil_line(steps=None, options=""):
    """The command line for STENCIL from grid.npy to out.npy."""
    repetition = "" if steps is None else f"--steps {steps} --swap in,out"
    return f"in=grid.npy w=in.shape1 h=in.shape0 -o out=out.npy {repetition} {options}"


def stencil(grid, steps=1):
    for _ in range(steps):
        old, grid = grid, grid.copy()
        grid[1:-1, 1:-1] += 2 * old[1:-1, :-2] + old[1:-1, 2:] + 3 * old[:-2, 1:-1] + old[2:, 1:-1]
    return grid


HISTOGRAM = elementwise(
    "histogram(global const uint *x, global uint *bins, long n)",
    "read x[i0], reduce(+) bins",
    "atomic_add(&bins[x[i] % 16], 1u);",
)


def histogram(x):
    return np.bincount(x.ravel() % 16, minlength=16).astype(np.uint32)


LOOKUP = elementwise(
    "lookup(global const uint *keys, global const uint *table, global uint *found, uint size, "
    "long n)",
    "read keys[i0], read table[*], overwrite found[i0]",
    "found[i] = table[keys[i] % size];",
)

GROUP_SUMS = """\
// spillway: read x[i0], overwrite sums[g0]
kernel void group_sums(global const uint *x, global uint *sums, long n) {
    local uint part[256];
    long i = get_global_id(0);
    part[get_local_id(0)] = i < n ? x[i] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0) {
        uint sum = 0;
        for (uint k = 0; k < get_local_size(0); k++)
            sum += part[k];
        sums[get_group_id(0)] = sum;
    }
}
"""


def group_sums(x, local):
    return np.add.reduceat(x, np.arange(0, x.size, local), dtype=np.uint32)


def reversal(language):
    """Reverses each group through local memory that the launch sizes."""
    parameter, declaration = ", local uint *tmp", ""
    if language == "cuda":
        parameter, declaration = "", "extern __shared__ uint tmp[];"
    return f"""\
// spillway: write x[i0]
kernel void reverse(global uint *x{parameter}) {{
    {declaration}
    tmp[get_local_id(0)] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    x[get_global_id(0)] = tmp[get_local_size(0) - 1 - get_local_id(0)];
}}
"""
