"""How much memory a run takes, and a run on a card that another process has nearly filled."""

import contextlib
from collections.abc import Iterator
from multiprocessing.connection import Connection

import numpy as np

from bench.streaming import load, run_map
from bench.support import data
from bench.support.driving import child_process, fill, metered, open_context, require_crossing
from bench.support.measure import resident_bytes, resident_high_water, sampled
from bench.support.setting import GIB, MIB, Setting, UnavailableError, require
from bench.support.table import SKIPPED, Row, mib, survived, traffic, verdict
from spillway import Array, Kernel
from spillway._abi import Access
from tests.support import c_api
from tests.support.plain import CudaDevice

MOST_EXTRA_HOST_BYTES = GIB
LEFT_FREE_BYTES = 3 * GIB


def _map_fresh_data(kernel: Kernel, x: Array) -> None:
    """Expected values are made again piece by piece, since a copy would count as memory used."""

    def expected(piece: slice) -> data.Words:
        words = np.empty(piece.stop - piece.start, np.uint32)
        return data.mapped(data.randomize_piece(words, piece), 1)

    with c_api.acquire(x, Access.OVERWRITE) as view:
        data.randomize(view)
    run_map(kernel, x)
    with c_api.acquire(x) as view:
        data.check_pieces(view, expected)
    c_api.destroy(x)


def _watched_runs(pipe: Connection, setting: Setting) -> None:
    words = setting.data_bytes // 4
    with open_context(setting.device, setting.budget) as context:
        kernel = load(setting, context, "map")
        pipe.send("loaded")
        pipe.recv()
        with metered(context) as work:
            _map_fresh_data(kernel, context.zeros(words, np.uint32))
            _map_fresh_data(kernel, c_api.wrap(context, np.empty(words, np.uint32)))
        pipe.send(work)
        pipe.recv()


def _at_most(name: str, used: int, label: str, limit: int, detail: str) -> Row:
    figures = {"bytes": used, "limit_bytes": limit}
    against, result = f"{label} {mib(limit)}", f"{used / limit:.1%}"
    return Row(name, mib(used), against, result, "<= 100%", verdict(used <= limit), detail, figures)


def footprint(setting: Setting) -> Iterator[Row]:
    """Device memory against the budget, and host memory against the arrays' size."""
    index = setting.cuda_index()
    card = None if index is None else CudaDevice(index)
    with card or contextlib.nullcontext(), child_process(_watched_runs, setting) as (process, pipe):
        pipe.recv()
        with (
            sampled(lambda: -card.free_bytes() if card else 0) as taken,
            sampled(lambda: resident_bytes(process.pid)) as resident,
        ):
            pipe.send("go")
            work = pipe.recv()
        peak_resident = max(resident.highest, resident_high_water(process.pid))
    name, detail = "device memory: report", "a map of an owned array, then of a wrapped one"
    yield _at_most(name, work["peak_device_bytes"], "budget", setting.budget, detail)
    name, detail = "device memory: driver", "the fall in free memory after the kernel was loaded"
    if card:
        yield _at_most(name, taken.growth, "budget", setting.budget, detail)
    else:
        yield Row(name, verdict=SKIPPED, detail="only CUDA tells the card's free memory")
    detail = (
        f"peak resident size less the array's {mib(setting.data_bytes)}; "
        f"Python and the drivers took {mib(resident.first)} of it before the run"
    )
    extra = peak_resident - setting.data_bytes
    yield _at_most("host memory", extra, "allowance", MOST_EXTRA_HOST_BYTES, detail)


def _hold_card(pipe: Connection, index: int) -> None:
    with contextlib.closing(CudaDevice(index)) as card:
        while (spare := card.free_bytes() - LEFT_FREE_BYTES) >= 16 * MIB:
            card.allocate(min(spare, 8 * GIB))
        pipe.send(card.free_bytes())
        pipe.recv()


@contextlib.contextmanager
def crowded_card(index: int) -> Iterator[int]:
    """Another process holds all but 3 GiB of the card. Gives the bytes that are left."""
    with child_process(_hold_card, index) as (_, pipe):
        free = pipe.recv()
        require(free < 1.1 * LEFT_FREE_BYTES, "the other process did not fill the card")
        yield free


def crowded(setting: Setting) -> Iterator[Row]:
    """A run with no budget while another process holds all but 3 GiB of the card."""
    if (index := setting.cuda_index()) is None:
        raise UnavailableError("no single CUDA device is this card")
    words = data.random_words(setting.data_bytes)
    with crowded_card(index) as free, open_context(setting.device) as context:
        kernel = load(setting, context, "map")
        x = context.zeros(words.size, np.uint32)
        fill(x, words)
        with metered(context) as work:
            run_map(kernel, x)
        with c_api.acquire(x) as view:
            data.check_mapped(view, words, 1)
    require_crossing(work, words.nbytes, both_ways=True)
    rate = words.nbytes / work["seconds"]
    figures = {**work, "rate": rate, "free_bytes": free}
    memory = f"budget {mib(work['budget_bytes'])}, peak {mib(work['peak_device_bytes'])}"
    detail = f"{traffic(work)}; {memory}"
    yield survived("crowded card: map", f"{rate / 1e9:.1f} GB/s", free, detail, figures)
