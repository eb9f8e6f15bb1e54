"""A search in a shared tree. Keys and values stay on the device, so only the search is timed."""

from collections.abc import Iterator

import numpy as np

from bench.support import data
from bench.support.driving import open_context
from bench.support.measure import best_time
from bench.support.setting import EXAMPLES, GIB, KERNELS, Setting, require
from bench.support.table import Row, compare_rates
from spillway import Context, Kernel
from spillway._abi import Access, Sharing, Svm
from tests.support import c_api
from tests.support.c_api import Region

EXAMPLE = EXAMPLES / "tree"
NODE = np.dtype([("below", np.uint64, 2), ("key", np.int32), ("value", np.int32)])
LEVELS = 20
RUNS = 25
UNIT = "Gkey/s"


def _build_tree(context: Context, sharing: Sharing, members: int) -> Region:
    """A full tree of the even numbers, with its nodes scattered as insertions would leave them."""
    region = Region(context, 8 + members * NODE.itemsize, sharing)
    slots = np.random.default_rng(data.SEED).permutation(members)
    positions = np.arange(members)
    to_child = ((positions + 1) & -(positions + 1)) // 2
    with region.acquire(Access.WRITE):
        top, nodes = region.allocate(np.uint64), region.allocate(NODE, members)
        addresses = nodes.ctypes.data + slots * NODE.itemsize
        for side, children in enumerate((positions - to_child, positions + to_child)):
            nodes["below"][slots, side] = np.where(to_child > 0, addresses[children], 0)
        nodes["key"][slots], nodes["value"][slots] = 2 * positions, positions
        top[0] = addresses[members // 2]
    return region


def tree_search(setting: Setting) -> Iterator[Row]:
    """Emulated pointers against bare ones under coarse-grained SVM, and against a flat array."""
    members = 2 ** (LEVELS if setting.scale >= 1 else LEVELS // 2) - 1
    generator = np.random.default_rng(data.SEED)
    keys = generator.integers(0, 2 * members, setting.scaled(GIB // 4) // 4, np.int32)
    source = setting.source(EXAMPLE / "tree")
    with open_context(setting.device) as context:
        key_array, expected = context.array(keys), (keys >> 1) | -(keys & 1)

        def rate(kernel: Kernel, **searched: object) -> float:
            values = context.zeros(keys.size, np.int32)
            c_api.bind(kernel, keys=key_array, values=values, n=keys.size, **searched)

            def run() -> None:
                c_api.launch(kernel)
                context.finish()

            seconds = best_time(run, RUNS)
            require(np.array_equal(values.numpy(), expected), "a key was looked up wrongly")
            return keys.size / seconds

        region = _build_tree(context, Sharing.EMULATED, members)
        emulated = rate(context.kernel(source, "in_tree"), root=region)
        region.destroy()
        detail = f"{members:,} nodes, {keys.size:,} keys"
        flat = context.array(2 * np.arange(members, dtype=np.int32))
        in_array = context.kernel(source, "in_array")
        against = "flat array", rate(in_array, members=members, sorted=flat)
        yield compare_rates("pointers: their cost", emulated, against, None, detail, unit=UNIT)
        if setting.info().svm != Svm.NONE:
            bare = context.kernel(KERNELS / "native_tree.cl", include_dirs=[EXAMPLE])
            region = _build_tree(context, Sharing.COARSE, members)
            against = "coarse-grained SVM", rate(bare, root=region)
            yield compare_rates("pointers: emulated", emulated, against, 0.9, detail, unit=UNIT)
