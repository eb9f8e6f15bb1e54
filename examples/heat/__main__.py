"""Heat spreads from hot discs over a plate that is several times larger than the budget."""

import tempfile
from pathlib import Path

import numpy as np

from examples.picture import save_picture
from examples.support import Floats, confirm, option_parser, positive, same_bits, spillway_run

KERNEL = Path(__file__).resolve().with_name("heat.cl")
ROOM_TEMPERATURE = 20
DISCS = 200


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
    """Adds in the kernel's order, so that it rounds alike."""
    plate = start.copy()
    for _ in range(steps):
        row_sums = plate[1:-1, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]
        plate[1:-1, 1:-1] = np.float32(0.2) * (row_sums + plate[:-2, 1:-1] + plate[2:, 1:-1])
    return plate


def main() -> None:
    parser = option_parser(__doc__, size=2048, memory="6M")
    parser.add_argument("--steps", type=positive, default=200, help="time steps")
    parser.add_argument("--picture", type=Path, default="heat.png", help="where the result goes")
    options = parser.parse_args()
    start = hot_discs(options.size)
    print(f"Two grids of {start.nbytes / 2**20:.3g} MiB each, in a budget of {options.memory}:")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "grid.npy", start)
        arguments = (
            f"in=grid.npy w=in.shape1 h=in.shape0 --steps {options.steps} --swap in,out"
            f" --memory {options.memory} -o out=final.npy"
        )
        spillway_run(folder, KERNEL, arguments, options.device)
        final = np.load(folder / "final.npy")
    expected = with_numpy(start, options.steps)
    confirm(same_bits(final, expected), "the result equals NumPy's, bit for bit")
    save_picture(final, options.picture)
    print(f"The picture is {options.picture}")


if __name__ == "__main__":
    main()
