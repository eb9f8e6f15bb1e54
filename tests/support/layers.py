"""Structures of arrays: CUDA kernels, random chains of them, and the same steps in NumPy.

Every kernel sees `layers` grids of `h` by `w` words, which lie `pitch` words apart from word `at`
of an array on.
"""

import random
from dataclasses import dataclass

import numpy as np

from spillway import Context, Grid
from tests.support.kernels import assert_same_bits

SOURCE = """
#define GRIDS long at, long pitch, int w, int h
#define ID(d) blockIdx.d * blockDim.d + threadIdx.d
#define CELL int x = ID(x), y = ID(y); if (x >= w || y >= h) return;
#define AT(q, row, column) (at + (q) * pitch + (long)(row) * w + (column))
#define CLAMP(row) min(max(row, 0), h - 1)

__global__ void pull(const unsigned *in, unsigned *out, GRIDS, int layers, int halo) {
    CELL
    for (int q = 0; q < layers; q++)
        out[AT(q, y, x)] = 3 * in[AT(q, CLAMP(y + halo), x)] +
                           in[AT(q, CLAMP(y - 1), max(x - 1, 0))] + q;
}

__global__ void inner(const unsigned *in, unsigned *out, GRIDS, int layers, int halo) {
    CELL
    if (x == 0 || y < halo || y >= h - halo) return;
    #pragma unroll 1
    for (int q = 0; q < layers; q++)
        out[AT(q, y, x)] = in[AT(q, y - halo, x - 1)] + 5 * in[AT(layers - 1 - q, y + halo, x)];
}

// The last cell of a layer reads the first cell of the next.
__global__ void cross(const unsigned *in, unsigned *out, GRIDS, int layers) {
    CELL
    long ahead = 1 + pitch - (long)w * h, last = AT(layers - 1, h - 1, w - 1);
    for (int q = 0; q < layers; q++)
        out[AT(q, y, x)] = in[min(AT(q, y, x) + ahead, last)] + 1;
}

__global__ void flip(const unsigned *in, unsigned *out, GRIDS, int layers) {
    CELL
    for (int q = 0; q < layers; q++)
        out[AT(q, y, x)] = in[AT(q, h - 1 - y, x)] + 2;
}

__global__ void add(const unsigned *in, unsigned *out, GRIDS, int source, int target, int halo) {
    CELL
    out[AT(target, y, x)] += 7 * in[AT(source, CLAMP(y + halo), x)];
}

__global__ void set(unsigned *out, GRIDS, int source, int target) {
    CELL
    out[AT(source, y, x)] = x;
    out[AT(target, y, x)] = y;
}

__global__ void wall(unsigned *out, GRIDS, int source, int target, int row) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    if (x < w) out[AT(target, row, x)] ^= out[AT(source, row, x)];
}

__global__ void flat(unsigned *out, long n) {
    long i = (long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = 9 * out[i] + 1;
}
"""


@dataclass(frozen=True)
class Geometry:
    layers: int
    w: int
    h: int
    at: int = 0
    padding: int = 0
    tail: int = 0
    group: tuple = (32, 1)

    @property
    def pitch(self):
        return self.w * self.h + self.padding

    @property
    def words(self):
        """The last layer has the tail in place of its padding."""
        return self.at + self.layers * self.pitch - self.padding + self.tail

    def view(self, array):
        strides = 4 * self.pitch, 4 * self.w, 4
        shape = self.layers, self.h, self.w
        return np.lib.stride_tricks.as_strided(array[self.at :], shape, strides)


def in_numpy(shape, kernel, in_, out, halo=0, source=0, target=0, row=0):
    a, b = shape.view(in_), shape.view(out)
    x, y, q = (np.arange(n, dtype=np.uint32) for n in (shape.w, shape.h, shape.layers))

    def rows(by):
        return np.clip(np.arange(shape.h) + by, 0, shape.h - 1)

    if kernel == "pull":
        b[:] = 3 * a[:, rows(halo)] + a[:, rows(-1)][:, :, np.maximum(x, 1) - 1] + q[:, None, None]
    elif kernel == "inner":
        end = shape.h - halo
        b[:, halo:end, 1:] = a[:, : end - halo, :-1] + 5 * a[::-1, 2 * halo :, 1:]
    elif kernel == "cross":
        places = shape.view(np.arange(shape.words, dtype=np.uint32))
        b[:] = in_[np.minimum(places + 1 + shape.padding, places[-1, -1, -1])] + 1
    elif kernel == "flip":
        b[:] = a[:, ::-1] + 2
    elif kernel == "add":
        b[target] += 7 * a[source, rows(halo)]
    elif kernel == "set":
        b[source], b[target] = x, y[:, None]
    elif kernel == "wall":
        b[target, row] ^= b[source, row]
    else:
        out[:] = 9 * out + 1


class Player:
    """Runs steps, each of which is (kernel, index of its input, index of its output, scalars)."""

    def __init__(self, context):
        self.context, self.kernels = context, {}

    def bind(self, shape, arrays, step):
        name, in_, out, scalars = step
        if name not in self.kernels:
            self.kernels[name] = self.context.kernel("layers.cu", name, source=SOURCE)
        kernel = self.kernels[name]
        if name == "flat":
            return kernel.bind(Grid((shape.words,), (128,)), out=arrays[out], n=shape.words)
        values = {"at": shape.at, "pitch": shape.pitch, "w": shape.w, "h": shape.h, **scalars}
        if name not in ("set", "wall"):
            values["in_"] = arrays[in_]
        if name not in ("set", "wall", "add"):
            values["layers"] = shape.layers
        grid = Grid((shape.w,), (32,)) if name == "wall" else Grid((shape.w, shape.h), shape.group)
        return kernel.bind(grid, out=arrays[out], **values)

    def check(self, shape, steps, kept=(0, 1)):
        """Compares the kept arrays, with all the words around their layers."""
        generator = np.random.default_rng(shape.words)
        expected = [generator.integers(0, 2**32, shape.words, np.uint32) for _ in range(2)]
        arrays = dict(enumerate(map(self.context.array, expected)))
        for step in steps:
            if step is None:
                self.context.finish()
                continue
            self.context.run([self.bind(shape, arrays, step)])
            in_numpy(shape, step[0], expected[step[1]], expected[step[2]], **step[3])
        arrays = {index: arrays[index] for index in kept}
        for index, array in arrays.items():
            assert_same_bits(array.numpy(), expected[index], f"{index} of {shape} after {steps}")


def swapping(kernel, count, **scalars):
    return [(kernel, step % 2, 1 - step % 2, scalars) for step in range(count)]


def random_geometry(chance, granule):
    """Layers of 20 to 40 granules, which are seldom a whole number of them."""
    w = chance.randint(40, 130) * max(1, granule // 2**16)
    h = chance.randint(20, 40) * granule // (4 * w)
    at, padding, tail = (chance.choice([0, 0, 1, 77, granule // 3]) for _ in range(3))
    tail += chance.choice([0, 0, 0, 2 * w * h])
    group = chance.choice([(32, 1), (16, 4), (8, 3)])
    return Geometry(chance.choice([2, 3, 3, 4, 5, 9]), w, h, at, padding, tail, group)


def random_step(chance, shape):
    """None stands for a wait, after which resident pieces hold some of the results."""
    often, seldom = ["pull", "inner", "add", "add", "set", "wall"], ["cross", "flip", "flat", None]
    name, out = chance.choice(2 * often + seldom), chance.randrange(2)
    layers = dict(zip(("source", "target"), chance.sample(range(shape.layers), 2), strict=True))
    scalars = {
        "pull": {"halo": chance.randint(-3, 3)},
        "inner": {"halo": chance.randint(0, 3)},
        "add": {**layers, "halo": chance.randint(-3, 3)},
        "set": layers,
        "wall": {**layers, "row": chance.choice([0, shape.h // 3, shape.h - 1])},
    }
    in_ = chance.randrange(2) if name == "add" else 1 - out
    return name and (name, in_, out, scalars.get(name, {}))


def check_random_chain(device, granule, seed):
    chance = random.Random(seed)
    shape = random_geometry(chance, granule)
    steps = [random_step(chance, shape) for _ in range(chance.randint(4, 10))]
    budget = int(8 * shape.words * chance.choice([0.2, 0.25, 0.4, 0.6, 0.9, 1.3]))
    with Context(device, memory=budget) as context:
        Player(context).check(shape, steps, chance.choice([(0, 1), (0,), (1,)]))
        assert context.report().peak_device_bytes <= budget
