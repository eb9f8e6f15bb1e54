"""The speed of the bus: plain copies from and to pinned memory."""

import dataclasses
import functools

from bench import data
from bench.meters import best_time
from bench.setting import GIB, Setting
from tests.support.plain import open_device

PIECES = 8
SWEEPS = 2


@dataclasses.dataclass(frozen=True)
class Ceiling:
    """Bytes a second. `two_way` counts each direction once."""

    one_way: float
    two_way: float


@functools.cache
def pinned_rates(setting: Setting) -> Ceiling:
    piece_bytes = setting.scaled(GIB // 4)
    host = data.page_aligned(2 * PIECES * piece_bytes // 4)
    data.randomize(host)
    sources, destinations = host.reshape(2, PIECES, -1)
    with open_device(setting.device) as device, device.pinned(host):
        incoming, outgoing = device.buffer(sources[0]), device.buffer(sources[1])

        def copy(both_ways: bool) -> None:
            for piece in [*range(PIECES)] * SWEEPS:
                device.upload(incoming, sources[piece], queue=0, wait=False)
                if both_ways:
                    device.download(outgoing, destinations[piece], queue=1, wait=False)
            device.finish()

        moved = SWEEPS * PIECES * piece_bytes
        return Ceiling(
            moved / best_time(lambda: copy(False)), moved / best_time(lambda: copy(True))
        )
