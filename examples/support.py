"""What the examples of the command share: options, running it, and the verdict."""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tests.support.paths import COMMAND

Floats = NDArray[np.float32]


def option_parser(description: str | None, size: int, memory: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--size", type=positive, default=size, help="elements along each axis")
    parser.add_argument("--memory", default=memory, help="the budget of device memory")
    parser.add_argument("--device", help="such as cpu, opencl:1 or cuda:0")
    return parser


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def spillway_run(folder: Path, kernels: Path, arguments: str, device: str | None) -> None:
    """Shows a `spillway run` and carries it out in the folder. `kernels` is FILE[:KERNEL,...]."""
    if device and device.startswith("cuda"):
        kernels = kernels.with_name(kernels.name.replace(".cl", ".cu"))
    words = shlex.split(arguments) + (["--device", device] if device else [])
    print("$ spillway run", shlex.join([kernels.name, *words]), flush=True)
    if not COMMAND.exists():
        sys.exit(f"{COMMAND} is missing; ./dev build makes it")
    if status := subprocess.run(
        [COMMAND, "run", kernels, *words], cwd=folder, check=False
    ).returncode:
        sys.exit(status)


def confirm(holds: bool, claim: str) -> None:
    if not holds:
        sys.exit(f"WRONG: it is not true that {claim}")
    print(f"Checked: {claim}.")


def same_bits(result: Floats, expected: Floats) -> bool:
    return np.array_equal(result.view(np.uint32), expected.view(np.uint32))
