"""An electromagnetic pulse in a metal box: three kernels a step, which update fields in place."""

import tempfile
from pathlib import Path

import numpy as np

from examples.support import Floats, confirm, option_parser, positive, same_bits, spillway_run

KERNELS = Path(__file__).resolve().with_name("fdtd.cl:update_hx,update_hy,update_ez")
FIELDS = ("ez", "hx", "hy")
PULSE_STEPS = 32
TOLERANCE = 1e-4


def with_spillway(size: int, steps: int, memory: str | None, device: str | None) -> Floats:
    words = [
        *(f"{field}=zeros:{size},{size}" for field in FIELDS),
        f"w={size} h={size} t=@step --steps {steps}",
        f"--memory {memory}" if memory else "",
        *(f"-o {field}={field}.npy" for field in FIELDS),
    ]
    with tempfile.TemporaryDirectory() as name:
        spillway_run(Path(name), KERNELS, " ".join(words), device)
        return np.stack([np.load(Path(name, f"{field}.npy")) for field in FIELDS])


def with_numpy(size: int, steps: int) -> Floats:
    fields = np.zeros((len(FIELDS), size, size), np.float32)
    ez, hx, hy = fields
    for t in range(steps):
        hx[:-1] -= 0.5 * np.diff(ez, axis=0)
        hy[:, :-1] += 0.5 * np.diff(ez, axis=1)
        ez[1:-1, 1:-1] += 0.5 * (np.diff(hy[1:-1, :-1], axis=1) - np.diff(hx[:-1, 1:-1], axis=0))
        ez[size // 2, size // 2] += t * max(0, PULSE_STEPS - t)
    return fields


def main() -> None:
    parser = option_parser(__doc__, size=1024, memory="3M")
    parser.add_argument("--steps", type=positive, default=300, help="time steps")
    options = parser.parse_args()
    if options.size < 3:
        parser.error("the box needs a cell between its walls: --size must be at least 3")
    streamed = with_spillway(options.size, options.steps, options.memory, options.device)
    resident = with_spillway(options.size, options.steps, None, options.device)
    confirm(same_bits(streamed, resident), "the budget changes no bit of the three fields")
    # NumPy adds the pulse separately, and some devices flush the wave's faint front to zero.
    expected = with_numpy(options.size, options.steps)
    close = np.abs(streamed - expected).max() <= TOLERANCE * np.abs(expected).max()
    confirm(close, f"they equal NumPy's to within {TOLERANCE:g} of the peak")


if __name__ == "__main__":
    main()
