"""Seeded random chains of launches, which the host interrupts."""

import math
import random

import numpy as np

from spillway._abi import Access
from tests.support.command import KIB
from tests.support.kernels import elementwise, noise
from tests.support.random_launches import next_prime, window_of
from tests.support.scenarios import ORIGINS, Change, Create, Destroy, Finish, Launch, Read, Scenario

# ---- A few launches a step, over a pool of grids

# The size of a grid of scale 2. One group of any launch fits in a quarter of that size.
GRID_BYTES = 128 * KIB
SCALES = {"u": 2, "v": 2, "p": 2, "q": 2, "coarse": 1, "fine": 4}
ACCUMULATORS = {"sums": np.uint32, "least": np.int32, "most": np.int32}


def stage_source(parameters="", before_store="", after_store=""):
    """`in` may be `out` only where an item reads no cell but its own."""
    return f"""\
static uint stir(uint hash, uint more) {{ return (hash ^ more ^ hash >> 15) * 2654435761u + 1; }}
kernel void stage(global const uint *in, global const uint *side, global uint *out, {parameters}
                  long w, long h, long rows, long rate, long divisor, long before, long after,
                  uint keeps, uint skips, uint t) {{
    long x = get_global_id(0), y = get_global_id(1), at = y * w + x;
    bool inside = x < w && y < h;
    uint hash = t + (uint)at;
    if (inside) {{
        long first = rate * y / divisor - before, last = (rate * y + rate - 1) / divisor + after;
        for (long r = first < 0 ? 0 : first; r <= last && r < rows; r++)
            hash = stir(hash, in[r * w + (r == y ? x : w - 1 - x)]);
        hash = stir(hash, side[at] + (keeps ? out[at] : 0));
    }}
    {before_store}
    if (inside && (!skips || (hash >> 8) % skips))
        out[at] = hash;
    {after_store}
}}
"""


PLAIN = stage_source()
TALLYING = stage_source(
    "global uint *sums, global int *least, global int *most,",
    after_store="""if (inside && (hash >> 8) % 16 == 0) {
        atomic_add(&sums[hash % 4], hash);
        atomic_min(&least[hash % 4], (int)hash);
        atomic_max(&most[hash % 4], (int)hash);
    }""",
)
CONSULTING = stage_source("global const uint *table,", "hash = stir(hash, table[hash % 4]);")
GROUPED = stage_source(
    before_store="""local uint shelf[256];
    uint me = get_local_id(1) * get_local_size(0) + get_local_id(0);
    shelf[me] = hash;
    barrier(CLK_LOCAL_MEM_FENCE);
    hash = stir(shelf[get_local_size(0) * get_local_size(1) - 1 - me],
                get_group_id(1) * get_num_groups(1));"""
)
# This kernel is cut along another dimension than the stages are, and not by rows.
FLAT = elementwise(
    "flat(global const uint *in, global uint *out, long n, uint t)",
    "read in[i0], write out[i0]",
    "out[i] = 3 * out[i] + in[i] + t;",
)


class Draw:
    def __init__(self, seed):
        self.label = f"chain, seed {seed}"
        self.random = random.Random(self.label)
        self.w = self.random.choice([5, 16, 23, 32, 61])
        self.unit_rows = next_prime(GRID_BYTES // (8 * self.w) + self.random.randrange(40))
        # The even seeds give chains that fuse from end to end, where the tiles' edges matter most.
        self.is_irregular = seed % 2 == 1
        self.grids = list(SCALES) if self.is_irregular else ["u", "v", "p"]

    def rows(self, name):
        return SCALES[name] * self.unit_rows

    def create(self, name):
        shape = 4 if name in ACCUMULATORS else (self.rows(name), self.w)
        values = noise(shape, ACCUMULATORS.get(name, np.uint32), self.random.getrandbits(32))
        return Create(name, self.random.choice(ORIGINS), values)

    def peers(self, name):
        return [other for other in self.grids if SCALES[other] == SCALES[name]]

    def flat_stage(self, target):
        n = self.rows(target) * self.w
        bindings = {"in": self.random.choice(self.peers(target)), "out": target, "n": n}
        return Launch(FLAT, None, bindings, (n,), (64,), pad=True)

    def flavour(self):
        """A kernel, with the clauses and bindings that it has beyond the plain one's."""
        accumulators = {name: name for name in ACCUMULATORS}
        flavours = [
            *3 * [(PLAIN, "", {})],
            (GROUPED, "", {}),
            *2
            * [(TALLYING, ", reduce(+) sums, reduce(min) least, reduce(max) most", accumulators)],
            (CONSULTING, ", read table[*]", {"table": "sums"}),
        ]
        if self.is_irregular:
            flavours.append((TALLYING, ", write sums[*]", accumulators))
        return self.random.choice(flavours)

    def stage(self, origin, target):
        choose = self.random.choice
        common = math.gcd(SCALES[origin], SCALES[target])
        window = {
            "rate": SCALES[origin] // common,
            "divisor": SCALES[target] // common,
            "before": 0 if origin == target else choose([0, 1, 1, 2, 5]),
            "after": 0 if origin == target else choose([0, 1, 1, 3]),
        }
        mode = choose(["write", "overwrite"])
        source, clauses, bindings = self.flavour()
        access = f"read in[{window_of('i1', **window)}][w], side[i1][w], {mode} out[i1][w]{clauses}"
        h = self.rows(target) - (choose([0, 0, 1, self.unit_rows // 2]) if self.is_irregular else 0)
        bindings = {
            **bindings,
            **window,
            "in": origin,
            "side": choose(self.peers(target)),
            "out": target,
            "w": self.w,
            "h": h,
            "rows": self.rows(origin),
            "keeps": choose([0, 1]) if mode == "write" else 0,
            "skips": choose([0, 3]) if mode == "write" else 0,
        }
        group = choose([(8, 1), (8, 2), (4, 3), (16, 4)])
        return Launch(source, access, bindings, (self.w, h), group, pad=True)

    def step(self):
        choose = self.random.choice
        stages = [self.stage("u", "v")]
        for _ in range(choose([0, 1, 2, 3])):
            if self.is_irregular and self.random.random() < 0.15:
                stages.append(self.flat_stage(choose(self.grids)))
            else:
                stages.append(self.stage(choose(self.grids), choose(self.grids)))
        self.random.shuffle(stages)
        return stages

    def interruption(self):
        name = self.random.choice([*self.grids, *ACCUMULATORS])
        return self.random.choice(
            [
                Read(name),
                Read(name, through_file=True),
                Change(name, Access.WRITE),
                Change(name, Access.OVERWRITE),
                self.create(name),
                Finish(),
            ]
        )

    def ending(self):
        """Some arrays die unread, and the rest are read in any order."""
        names = [name for name in (*self.grids, *ACCUMULATORS) if name not in ("u", "v")]
        dead = [name for name in names if self.random.random() < 0.3]
        living = ["u", "v", *(name for name in names if name not in dead)]
        self.random.shuffle(living)
        return [*map(Destroy, dead), *map(Read, living)]

    def scenario(self):
        choose, stages = self.random.choice, self.step()
        actions = [self.create(name) for name in (*self.grids, *ACCUMULATORS)]
        swaps, interruption_rate = choose([True, True, False]), choose([0, 0.05, 0.25])
        for t in range(choose([2, 3, 5, 7, 11, 17])):
            traded = {"u": "v", "v": "u"} if swaps and t % 2 else {}
            for stage in stages:
                bindings = {
                    name: traded.get(value, value) for name, value in stage.bindings.items()
                }
                actions.append(Launch(**{**vars(stage), "bindings": {**bindings, "t": t}}))
                if self.random.random() < interruption_rate:
                    actions.append(self.interruption())
        return Scenario(self.label, actions + self.ending(), GRID_BYTES)


def random_chain(seed):
    return Draw(seed).scenario()


# ---- Launches with an `extent`, with and without `wrap` and layers

# Layers feed each other, and both edges are tested whichever side the halo is on.
BLEND = """\
kernel void blend(global const uint *a, global uint *b, global const uint *tint, int layers, int n,
                  int w, int below, int above, int periodic, int keep, uint salt) {
    int x = COLUMN, y = ROW;
    if (x >= w || y >= n)
        return;
    for (int layer = 0; layer < layers; layer++) {
        uint sum = salt + tint[y];
        for (int near = y - below; near <= y + above; near++) {
            int row = periodic ? (near + n) % n : near;
            if (row >= 0 && row < n)
                sum = sum * 31 + a[((layer + 1) % layers * n + row) * w + x];
        }
        if (!periodic && (y == 0 || y == n - 1))
            sum = ~sum;
        int at = (layer * n + y) * w + x;
        b[at] = keep ? b[at] * 3 + sum : sum;
    }
}
"""

BLENDS = {
    1: BLEND.replace("COLUMN", "0").replace("ROW", "get_global_id(0)"),
    2: BLEND.replace("COLUMN", "get_global_id(0)").replace("ROW", "get_global_id(1)"),
}

NUMBER = elementwise("number(global uint *a, long n)", "write a[i0]", "a[i] += (uint)i;")


def blend_access(index, periodic, mode="overwrite", outer="[layers]"):
    return (
        f"extent n, {'wrap, ' * periodic}read a{outer}[{index}-below ... {index}+above][w], "
        f"{mode} b{outer}[{index}][w], read tint[{index}]"
    )


def blend_launch(draw, shape, names, periodic, group):
    layers, n, w = shape
    dimensions, index = (1, "i0") if w == 1 else (2, "i1")
    below, above, keep = (int(v) for v in draw.integers(0, (3, 3, 2)))
    mode = "write" if keep else "overwrite"
    access = blend_access(index, periodic, mode, "[layers]" * (layers > 1))
    bindings = {"a": names[0], "b": names[1], "tint": "tint", "layers": layers, "n": n, "w": w}
    bindings |= {"below": below, "above": above, "periodic": int(periodic), "keep": keep}
    bindings["salt"] = int(draw.integers(2**32))
    items = (w, n)[-dimensions:]
    return Launch(BLENDS[dimensions], access, bindings, items, group and group[-dimensions:])


def random_extent_chain(seed):
    draw = np.random.default_rng(seed)
    layers, w = [(1, 1), (1, 23), (3, 1), (5, 7), (70, 1), (67, 2)][seed % 6]
    n = int(draw.integers(40_000, 60_000)) // (layers * w)
    shape, periodic = (layers, n, w), seed // 6 % 2 == 1
    actions = [
        Create(name, draw.choice(ORIGINS), noise(size, seed=seed + ord(name[0])))
        for name, size in (("a", shape), ("b", shape), ("tint", n))
    ]
    names = ["a", "b"]
    for _ in range(draw.integers(1, 24)):
        group = [None, (4, 1), (4, 2), (2, 3), (4, 4)][draw.integers(5)] if layers < 9 else (2, 2)
        wraps = periodic != (draw.random() < 0.1)
        actions.append(blend_launch(draw, shape, names, wraps, group))
        names.reverse()
        if draw.random() < 0.1:
            size = layers * n * w
            actions.append(Launch(NUMBER, None, {"a": names[0], "n": size}, (size,)))
        if draw.random() < 0.15:
            actions.append([Read(names[0]), Finish()][draw.integers(2)])
    actions += [Read(name) for name in names[: draw.integers(1, 3)]]
    return Scenario(f"seed {seed}", actions, cut_bytes=4 * layers * n * w)
