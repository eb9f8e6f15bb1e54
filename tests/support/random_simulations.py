"""Seeded random loops as simulations have them: with sources, receivers and a watched maximum."""

import random

import numpy as np

from spillway._abi import Access
from tests.support.kernels import noise
from tests.support.scenarios import (
    ORIGINS,
    Change,
    Create,
    Destroy,
    Launch,
    Maximum,
    Read,
    Scenario,
)

GRID_BYTES = 1 << 18

STEP = """\
kernel void advance(global const uint *in, global uint *out, long w, long h, long halo, uint t) {
    long x = get_global_id(0), y = get_global_id(1);
    if (x < w && y < h) {
        uint below = y >= halo ? in[(y - halo) * w + x] : t;
        uint above = y + halo < h ? in[(y + halo) * w + x] : t;
        out[y * w + x] = (in[y * w + x] ^ below >> 7) * 2654435761u + above;
    }
}
"""
LEAPFROG = STEP.replace("out[y * w + x] =", "out[y * w + x] +=")
STEP_ACCESS = "read in[i1-halo ... i1+halo][w], {} out[i1][w]"


def small_kernel(parameters, statement):
    return f"""\
kernel void small({parameters}, long n, long w, long row, long t) {{
    long i = get_global_id(0);
    if (i < n)
        {statement};
}}
"""


PROBE = "global const uint *p, global uint *traces"
LISTED = "global const long *at"
# Each has its source, its declaration, and what it has a work-item for.
SMALL_LAUNCHES = {
    "row source": (small_kernel("global uint *p", "p[row * w + i] += t"), "write p[row][w]", "w"),
    "listed sources": (
        small_kernel(f"global uint *p, {LISTED}", "p[at[i]] += t + i"),
        "write p[at[i0]], read at[i0]",
        "positions",
    ),
    "row of receivers": (
        small_kernel(PROBE, "traces[t * n + i] = p[row * w + i]"),
        "read p[row][w], overwrite traces[t][n]",
        "w",
    ),
    "column of receivers": (
        small_kernel(PROBE, "traces[t * n + i] = p[i * w + row % w]"),
        "read p[i0][w], overwrite traces[t*n + i0]",
        "h",
    ),
    "listed receivers": (
        small_kernel(f"{PROBE}, {LISTED}", "traces[t * n + i] = p[at[i]]"),
        "read p[at[i0]], read at[i0], overwrite traces[t][n]",
        "positions",
    ),
}


class Simulation:
    """A loop on two grids that trade places."""

    def __init__(self, seed, steps, w, h, halo, leapfrog, group_rows=1):
        self.random = random.Random(seed)
        self.steps, self.w, self.h = steps, w, h
        self.halo, self.leapfrog, self.group_rows = halo, leapfrog, group_rows
        self.shape = self.h, self.w
        self.setup = [self.create(name, self.shape) for name in "uv"]
        self.small_launches, self.results = [], []

    def create(self, name, shape):
        values = noise(shape, seed=self.random.getrandbits(32))
        return Create(name, self.random.choice(ORIGINS), values)

    def add(self, kind, row):
        source, access, counted = SMALL_LAUNCHES[kind]
        n = {"w": min(self.w, 40), "h": self.h, "positions": self.random.choice([1, 7, 90])}[
            counted
        ]
        bindings, number = {"n": n, "w": self.w, "row": row}, len(self.small_launches)
        if "traces" in access:
            bindings["traces"] = f"traces {number}"
            self.setup.append(self.create(bindings["traces"], (self.steps, n)))
            self.results.append(bindings["traces"])
        if counted == "positions":
            bindings["at"] = f"positions {number}"
            positions = np.sort(self.random.sample(range(self.w * self.h), n))
            self.setup.append(Create(bindings["at"], "owned", positions))
        group = (1,) if counted == "h" else None
        self.small_launches.append((source, access, bindings, (n,), group))

    def step(self, t):
        """Gives the step's launches, and the grid that holds its result."""
        before, after = "uv"[t % 2], "vu"[t % 2]
        source, mode = (LEAPFROG, "write") if self.leapfrog else (STEP, "overwrite")
        sizes = {"w": self.w, "h": self.h, "halo": self.halo, "t": t}
        bindings, group = {"in": before, "out": after, **sizes}, (8, self.group_rows)
        launches = [
            Launch(source, STEP_ACCESS.format(mode), bindings, self.shape[::-1], group, True)
        ]
        for source, access, bindings, items, group in self.small_launches:
            launches.append(Launch(source, access, {**bindings, "p": after, "t": t}, items, group))
        return launches, after


def random_simulation(seed):
    label = f"simulation, seed {seed}"
    draw = random.Random(label)
    choose, w = draw.choice, draw.choice([8, 32, 56])
    loop = Simulation(
        label,
        steps=choose([9, 16, 27, 40]),
        w=w,
        h=GRID_BYTES // (4 * w) - 3,
        halo=choose([1, 1, 4]),
        leapfrog=seed % 4 == 3,
        group_rows=choose([1, 1, 3]),
    )
    for _ in range(choose([0, 0, 1, 2, 3])):
        loop.add(choose(list(SMALL_LAUNCHES)), choose([0, draw.randrange(loop.h), loop.h - 1]))
    actions, period, read_at_once = list(loop.setup), choose([1, 3, 4, 8]), choose([0, 0.5, 1, 1])
    for t in range(loop.steps):
        launches, grid = loop.step(t)
        actions += launches
        if (t + 1) % period:
            continue
        actions.append(Maximum(f"maximum {t}", choose([grid, grid, "u"])))
        if draw.random() >= read_at_once:
            loop.results.append(f"maximum {t}")
            continue
        actions.append(Read(f"maximum {t}"))
        if draw.random() < 0.2:
            actions.append(choose([Read("u"), Read("v"), Change(choose("uv"), Access.WRITE)]))
    ending = [Read(name) for name in (*loop.results, grid)]
    ending.append(choose([Read, Destroy])("u" if grid == "v" else "v"))
    draw.shuffle(ending)
    return Scenario(label, actions + ending, GRID_BYTES)


VOLUME_STEP = """\
kernel void advance(global const uint *in, global uint *out, long w, long h, long d, long halo) {
    long x = get_global_id(0), y = get_global_id(1), z = get_global_id(2), at = (z * h + y) * w + x;
    if (x < w && y < h && z < d) {
        uint below = z >= halo ? in[at - halo * h * w] : 1;
        uint above = z + halo < d ? in[at + halo * h * w] : 2;
        out[at] += (in[(z * h + h - 1 - y) * w + x] ^ below >> 7) * 2654435761u + above;
    }
}
"""


def random_volume(seed):
    """A 3-D loop that adds to its output, so that a group which runs twice or never shows."""
    label = f"volume, seed {seed}"
    draw = random.Random(label)
    choose, w, h = draw.choice, draw.choice([8, 13]), draw.choice([3, 20, 37])
    d = GRID_BYTES // (4 * w * h)
    sizes = {"w": w, "h": h, "d": d, "halo": choose([1, 4])}
    extent = choose(["", "extent d, "])
    access = f"{extent}read in[i2-halo ... i2+halo][h][w], write out[i2][h][w]"
    actions = [
        Create(name, choose(ORIGINS), noise((d, h, w), seed=seed + ord(name))) for name in "uv"
    ]
    for t in range(choose([1, 5, 12])):
        bindings = {"in": "uv"[t % 2], "out": "vu"[t % 2], **sizes}
        group = 4, choose([1, 2, 3]), choose([1, 2])
        actions.append(Launch(VOLUME_STEP, access, bindings, (w, h, d), group, True))
    return Scenario(label, [*actions, Read("u"), Read("v")], GRID_BYTES)
