"""Building and starting ordinary CUDA programs, for the tests and the benchmarks of `exec`."""

import ctypes
import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from tests.support.paths import ROOT

BENCH_PROGRAMS = ROOT / "bench" / "programs"
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76


def find_nvcc() -> str | None:
    return shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")


@functools.cache
def architecture(index: int) -> int:
    """The card's, as in sm_90. Builds name it because `-arch=native` leaves the PTX out."""
    driver, card = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    major, minor = ctypes.c_int(), ctypes.c_int()
    if code := (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(card), index)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), CAPABILITY_MAJOR, card)
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), CAPABILITY_MINOR, card)
    ):
        raise RuntimeError(f"CUDA error {code} when asking for the architecture of card {index}")
    return 10 * major.value + minor.value


def program_variables(index: int, folder: Path) -> dict[str, str]:
    """With these a program sees only that card, has a cache of its own, and finds its modules."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return {
        "CUDA_VISIBLE_DEVICES": visible.split(",")[index] if visible else str(index),
        "CUPY_CACHE_DIR": str(folder / "cupy"),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
    }


def compile_program(nvcc: str, source: Path, folder: Path, *flags: str) -> Path:
    """Compiles once for each set of flags, also when several processes share the folder."""
    home = folder / hashlib.sha256(repr((source, flags)).encode()).hexdigest()[:12]
    home.mkdir(exist_ok=True)
    program, unfinished = home / source.stem, home / "unfinished"
    # The toolkit's shared libraries are often not on the library path.
    libraries = Path(nvcc).resolve().parents[1] / "lib64"
    line = [nvcc, "-O2", "-std=c++17", f"-I{BENCH_PROGRAMS}", f"-Xlinker=-rpath={libraries}"]
    with (home / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not program.exists():
            line += [str(source), "-o", str(unfinished), *flags]
            done = subprocess.run(line, capture_output=True, text=True, check=False)
            if done.returncode:
                raise RuntimeError(f"{' '.join(line)}\n{done.stdout}{done.stderr}")
            unfinished.replace(program)
    return program
