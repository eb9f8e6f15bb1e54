"""A grid of numbers as a PNG file, with no imaging library."""

import struct
import zlib
from pathlib import Path

import numpy as np

from examples.support import Floats

MOST_PIXELS_A_SIDE = 1024
COLD_TO_HOT = ((8, 8, 40), (90, 20, 120), (210, 60, 70), (250, 160, 20), (255, 255, 200))
SIGNATURE = b"\x89PNG\r\n\x1a\n"
BIT_DEPTH, INDEXED_COLOUR = 8, 3


def _chunk(kind: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def _palette() -> bytes:
    stops = np.linspace(0, 255, len(COLD_TO_HOT))
    channels = [np.interp(np.arange(256), stops, channel) for channel in np.array(COLD_TO_HOT).T]
    return np.stack(channels, axis=1).astype(np.uint8).tobytes()


def save_picture(grid: Floats, path: Path) -> None:
    stride = -(-max(grid.shape) // MOST_PIXELS_A_SIDE)
    shown = grid[::stride, ::stride]
    levels = (255 * (shown - shown.min()) / (np.ptp(shown) or 1)).astype(np.uint8)
    height, width = levels.shape
    header = struct.pack(">IIBBBBB", width, height, BIT_DEPTH, INDEXED_COLOUR, 0, 0, 0)
    # Each row starts with its filter, and 0 is none.
    rows = np.pad(levels, ((0, 0), (1, 0))).tobytes()
    chunks = {b"IHDR": header, b"PLTE": _palette(), b"IDAT": zlib.compress(rows), b"IEND": b""}
    path.write_bytes(SIGNATURE + b"".join(_chunk(kind, body) for kind, body in chunks.items()))
