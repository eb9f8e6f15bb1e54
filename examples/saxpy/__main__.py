"""A first run of the command: y += a*x on two files that do not fit the budget."""

import tempfile
from pathlib import Path

import numpy as np

from examples.support import confirm, option_parser, same_bits, spillway_run

KERNEL = Path(__file__).resolve().with_name("saxpy.cl")


def main() -> None:
    options = option_parser(__doc__, size=1 << 24, memory="16M").parse_args()
    x, y = np.random.default_rng(1).random((2, options.size), np.float32)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "x.npy", x)
        np.save(folder / "y.npy", y)
        arguments = f"x=x.npy y=y.npy a=2 n=x.size --memory {options.memory} -o y=result.npy"
        spillway_run(folder, KERNEL, arguments, options.device)
        result = np.load(folder / "result.npy")
    # Doubling is exact, so it does not matter whether the device fuses it with the addition.
    confirm(same_bits(result, y + np.float32(2) * x), "the result equals NumPy's, bit for bit")


if __name__ == "__main__":
    main()
