"""A search in a shared tree. Keys and values stay on the device, so only the search is timed."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from bench import data
from bench.meters import timed
from bench.rows import Row, compare_rates
from bench.setting import GIB, KERNELS, Setting, require
from spillway._abi import Sharing
from tests.support.library import Access, Array, Context, Kernel, Svm
from tests.support.paths import ROOT
from tests.support.regions import Region

EXAMPLE = ROOT / "examples" / "tree"
NODE = np.dtype([("below", np.uint64, 2), ("key", np.int32), ("value", np.int32)])
LEVELS = 20
RUNS = 25
UNIT = "Gkey/s"


def _plant(context: Context, sharing: Sharing, members: int) -> Region:
    """A full tree of the even numbers, with its nodes scattered as insertions would leave them."""
    region = Region(context, 8 + members * NODE.itemsize, sharing)
    slots = np.random.default_rng(data.SEED).permutation(members)
    positions = np.arange(members)
    reach = ((positions + 1) & -(positions + 1)) // 2
    with region.acquire(Access.WRITE):
        top, nodes = region.allocate(np.uint64), region.allocate(NODE, members)
        addresses = nodes.ctypes.data + slots * NODE.itemsize
        for side, children in enumerate((positions - reach, positions + reach)):
            nodes["below"][slots, side] = np.where(reach > 0, addresses[children], 0)
        nodes["key"][slots], nodes["value"][slots] = 2 * positions, positions
        top[0] = addresses[members // 2]
    return region


@dataclasses.dataclass
class _Search:
    keys: Array
    expected: NDArray[np.int32]

    def rate(self, kernel: Kernel) -> float:
        values = self.keys.like()
        kernel.bind(keys=self.keys, values=values, n=self.expected.size)

        def run() -> None:
            kernel.launch()
            kernel.context.finish()

        seconds = min(timed(run) for _ in range(RUNS))
        with values.acquire() as view:
            require(np.array_equal(view, self.expected), "a key was looked up wrongly")
        values.destroy()
        return self.expected.size / seconds


def tree_search(setting: Setting) -> Iterator[Row]:
    """Emulated pointers against bare ones under coarse-grained SVM, and against a flat array."""
    members = 2 ** (LEVELS if setting.scale >= 1 else LEVELS // 2) - 1
    generator = np.random.default_rng(data.SEED)
    keys = generator.integers(0, 2 * members, setting.scaled(GIB // 4) // 4, np.int32)
    source = setting.source(EXAMPLE / "tree")
    with Context(setting.device) as context:
        search = _Search(context.copy(keys), (keys >> 1) | -(keys & 1))
        region = _plant(context, Sharing.EMULATED, members)
        emulated = search.rate(region.bind(context.kernel(source, "in_tree"), "root"))
        region.destroy()
        detail = f"{members:,} nodes, {keys.size:,} keys"
        flat = context.kernel(source, "in_array").bind(members=members)
        flat.bind(sorted=context.copy(2 * np.arange(members, dtype=np.int32)))
        against = "flat array", search.rate(flat)
        yield compare_rates("pointers: their cost", emulated, against, None, detail, unit=UNIT)
        if setting.info().svm != Svm.NONE:
            bare = context.kernel(KERNELS / "native_tree.cl", include_dirs=[EXAMPLE])
            region = _plant(context, Sharing.COARSE, members)
            against = "coarse-grained SVM", search.rate(region.bind(bare, "root"))
            yield compare_rates("pointers: emulated", emulated, against, 0.9, detail, unit=UNIT)
