"""Heat spreads from hot discs over a plate that is several times larger than the budget.

With `spillway` on the PATH, run: python3 run_heat.py
"""

import argparse
import shlex
import struct
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

ROOM_TEMPERATURE = 20
DISCS = 200
MOST_PIXELS_A_SIDE = 1024
COLD_TO_HOT = ((8, 8, 40), (90, 20, 120), (210, 60, 70), (250, 160, 20), (255, 255, 200))


def with_spillway(start: Floats, steps: int, memory: str, device: str) -> Floats:
    kernel = Path(__file__).resolve().with_name("heat.cu" if "cuda" in device else "heat.cl")
    command = ["spillway", "run", str(kernel), "in=grid.npy", "w=in.shape1", "h=in.shape0"]
    command += ["--steps", str(steps), "--swap", "in,out", "--memory", memory]
    command += ["-o", "out=final.npy"]
    command += ["--device", device] if device else []
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "grid.npy"), start)
        print("$", shlex.join(command), flush=True)
        if status := subprocess.call(command, cwd=folder):
            sys.exit(status)
        return np.asarray(np.load(Path(folder, "final.npy")))


def hot_discs(size: int) -> Floats:
    random = np.random.default_rng(1)
    plate = np.full((size, size), ROOM_TEMPERATURE, np.float32)
    y, x = np.ogrid[:size, :size]
    for _ in range(DISCS):
        row, column = random.integers(size, size=2)
        radius = random.integers(1, size // 32 + 2)
        band = slice(max(0, row - radius), row + radius + 1)
        inside = (y[band] - row) ** 2 + (x - column) ** 2 <= radius**2
        plate[band][inside] += np.float32(random.uniform(30, 100))
    return plate


def with_numpy(start: Floats, steps: int) -> Floats:
    """Adds in the kernel's order, so that NumPy rounds as the kernel does."""
    plate = start.copy()
    for _ in range(steps):
        row_sums = plate[1:-1, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]
        plate[1:-1, 1:-1] = np.float32(0.2) * (row_sums + plate[:-2, 1:-1] + plate[2:, 1:-1])
    return plate


def save_picture(plate: Floats, path: Path) -> None:
    """Writes a PNG file with a palette of 256 colours, and needs no imaging library."""
    stride = -(-max(plate.shape) // MOST_PIXELS_A_SIDE)
    shown = plate[::stride, ::stride]
    levels = (255 * (shown - shown.min()) / (np.ptp(shown) or 1)).astype(np.uint8)
    stops = np.linspace(0, 255, len(COLD_TO_HOT))
    channels = [np.interp(np.arange(256), stops, channel) for channel in np.array(COLD_TO_HOT).T]
    height, width = levels.shape
    bit_depth, indexed_colour = 8, 3
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", width, height, bit_depth, indexed_colour, 0, 0, 0),
        b"PLTE" + np.stack(channels, axis=1).astype(np.uint8).tobytes(),
        # Each row starts with the number of its filter, and 0 means no filter.
        b"IDAT" + zlib.compress(np.pad(levels, ((0, 0), (1, 0))).tobytes()),
        b"IEND",
    )
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2048, help="cells a side (%(default)s)")
    parser.add_argument("--steps", type=int, default=200, help="time steps (%(default)s)")
    parser.add_argument("--memory", default="6M", help="the budget of device memory (%(default)s)")
    parser.add_argument("--device", default="", help="such as cpu, opencl:1 or cuda:0")
    parser.add_argument("--picture", type=Path, default="heat.png", help="the result (%(default)s)")
    options = parser.parse_args()
    if options.size < 1 or options.steps < 1:
        parser.error("--size and --steps must be positive")
    start = hot_discs(options.size)
    print(f"Two grids of {start.nbytes / 2**20:.3g} MiB each, in a budget of {options.memory}:")
    final = with_spillway(start, options.steps, options.memory, options.device)
    if final.tobytes() != with_numpy(start, options.steps).tobytes():
        sys.exit("WRONG: the result differs from NumPy's")
    print("Checked: the result equals NumPy's, bit for bit.")
    save_picture(final, options.picture)
    print(f"The picture is {options.picture}")


if __name__ == "__main__":
    main()
