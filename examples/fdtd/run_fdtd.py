"""An electromagnetic pulse in a metal box: three kernels a step, which update fields in place.

With `spillway` on the PATH, run: python3 run_fdtd.py
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

FIELDS = ("ez", "hx", "hy")
PULSE_STEPS = 32
TOLERANCE = 1e-4


def with_spillway(size: int, steps: int, memory: str | None, device: str) -> Floats:
    source = Path(__file__).resolve().with_name("fdtd.cu" if "cuda" in device else "fdtd.cl")
    command = ["spillway", "run", f"{source}:update_hx,update_hy,update_ez"]
    for field in FIELDS:
        command += [f"{field}=zeros:{size},{size}", "-o", f"{field}={field}.npy"]
    command += [f"w={size}", f"h={size}", "t=@step", "--steps", str(steps)]
    command += ["--memory", memory] if memory else []
    command += ["--device", device] if device else []
    with tempfile.TemporaryDirectory() as folder:
        print("$", shlex.join(command), flush=True)
        if status := subprocess.call(command, cwd=folder):
            sys.exit(status)
        return np.stack([np.load(Path(folder, f"{field}.npy")) for field in FIELDS])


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1024, help="cells a side (%(default)s)")
    parser.add_argument("--steps", type=int, default=300, help="time steps (%(default)s)")
    parser.add_argument("--memory", default="3M", help="the budget of device memory (%(default)s)")
    parser.add_argument("--device", default="", help="such as cpu, opencl:1 or cuda:0")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be positive")
    if options.size < 3:
        parser.error("the box needs a cell between its walls: --size must be at least 3")
    streamed = with_spillway(options.size, options.steps, options.memory, options.device)
    resident = with_spillway(options.size, options.steps, None, options.device)
    if streamed.tobytes() != resident.tobytes():
        sys.exit("WRONG: the budget changes the fields")
    print("Checked: the budget changes no bit of the three fields.")
    # NumPy adds the pulse separately, and some devices flush the wave's faint front to zero.
    expected = with_numpy(options.size, options.steps)
    if not np.abs(streamed - expected).max() <= TOLERANCE * np.abs(expected).max():
        sys.exit("WRONG: the fields differ from NumPy's")
    print(f"Checked: they equal NumPy's to within {TOLERANCE:g} of the peak.")


if __name__ == "__main__":
    main()
