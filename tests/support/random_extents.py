"""Seeded random chains of launches with an `extent`, with and without `wrap` and layers."""

import numpy as np

from tests.support.kernels import elementwise, noise
from tests.support.scenarios import ORIGINS, Create, Finish, Launch, Read, Scenario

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


def blend_launch(random, shape, names, periodic, group):
    layers, n, w = shape
    dimensions, index = (1, "i0") if w == 1 else (2, "i1")
    below, above, keep = (int(v) for v in random.integers(0, (3, 3, 2)))
    mode = "write" if keep else "overwrite"
    access = blend_access(index, periodic, mode, "[layers]" * (layers > 1))
    bindings = {"a": names[0], "b": names[1], "tint": "tint", "layers": layers, "n": n, "w": w}
    bindings |= {"below": below, "above": above, "periodic": int(periodic), "keep": keep}
    bindings["salt"] = int(random.integers(2**32))
    items = (w, n)[-dimensions:]
    return Launch(BLENDS[dimensions], access, bindings, items, group and group[-dimensions:])


def random_extent_chain(seed):
    random = np.random.default_rng(seed)
    layers, w = [(1, 1), (1, 23), (3, 1), (5, 7), (70, 1), (67, 2)][seed % 6]
    n = int(random.integers(40_000, 60_000)) // (layers * w)
    shape, periodic = (layers, n, w), seed // 6 % 2 == 1
    actions = [
        Create(name, random.choice(ORIGINS), noise(size, seed=seed + ord(name[0])))
        for name, size in (("a", shape), ("b", shape), ("tint", n))
    ]
    names = ["a", "b"]
    for _ in range(random.integers(1, 24)):
        group = [None, (4, 1), (4, 2), (2, 3), (4, 4)][random.integers(5)] if layers < 9 else (2, 2)
        wraps = periodic != (random.random() < 0.1)
        actions.append(blend_launch(random, shape, names, wraps, group))
        names.reverse()
        if random.random() < 0.1:
            size = layers * n * w
            actions.append(Launch(NUMBER, None, {"a": names[0], "n": size}, (size,)))
        if random.random() < 0.15:
            actions.append([Read(names[0]), Finish()][random.integers(2)])
    actions += [Read(name) for name in names[: random.integers(1, 3)]]
    return Scenario(f"seed {seed}", actions, cut_bytes=4 * layers * n * w)
