"""A first run of the command: y += a*x on two files that do not fit the budget.

With `spillway` on the PATH, run: python3 run_saxpy.py
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=1 << 24, help="elements (%(default)s)")
parser.add_argument("--memory", default="16M", help="the budget of device memory (%(default)s)")
parser.add_argument("--device", default="", help="such as cpu, opencl:1 or cuda:0")
options = parser.parse_args()
if options.size < 1:
    parser.error("--size must be positive")

kernel = Path(__file__).resolve().with_name("saxpy.cu" if "cuda" in options.device else "saxpy.cl")
command = ["spillway", "run", str(kernel), "x=x.npy", "y=y.npy", "a=2", "n=x.size"]
command += ["--memory", options.memory, "-o", "y=result.npy"]
command += ["--device", options.device] if options.device else []

x, y = np.random.default_rng(1).random((2, options.size), np.float32)
with tempfile.TemporaryDirectory() as folder:
    np.save(Path(folder, "x.npy"), x)
    np.save(Path(folder, "y.npy"), y)
    print("$", shlex.join(command), flush=True)
    if status := subprocess.call(command, cwd=folder):
        sys.exit(status)
    result = np.load(Path(folder, "result.npy"))

# Doubling is exact, so it does not matter whether the device fuses it with the addition.
if result.tobytes() != (y + np.float32(2) * x).tobytes():
    sys.exit("WRONG: the result differs from NumPy's")
print("Checked: the result equals NumPy's, bit for bit.")
