"""Other people's programs give the same results bare, under `spillway exec`, and when spilling.

Each that is not installed is skipped. SPILLWAY_TEST_SLOW=1 adds those that compile for minutes.
"""

import hashlib
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from command import HANG_SECONDS
from layered import skip_if_sanitized, slow

PIGLIT = next(Path("/usr/lib").glob("*/piglit"), None)
PIGLIT_TESTS = [
    "api-create-buffer",
    "api-create-image",
    "api-enqueue-copy-buffer",
    "api-enqueue-copy-buffer-rect",
    "api-enqueue-fill-buffer",
    "api-enqueue-map-buffer",
    "api-enqueue-migrate-mem-objects",
    "api-get-mem-object-info",
    "api-retain_release-mem-object",
    "api-set-kernel-arg",
    "custom-buffer-flags",
    "custom-use-sub-buffer-in-kernel",
]
PYOPENCL = """
import hashlib, numpy, pyopencl, pyopencl.array
queue = pyopencl.CommandQueue(pyopencl.create_some_context(interactive=False))
arrays = [pyopencl.array.to_device(queue, numpy.arange(i, i + 65536, dtype="i4")) for i in range(6)]
for turn in range(18):
    arrays[turn % 6] = arrays[turn % 6] + arrays[(turn + 2) % 6]
print(hashlib.sha256(b"".join(array[1024:].get().tobytes() for array in arrays)).hexdigest())
"""


@pytest.fixture(autouse=True)
def only_pocl(execute):
    """Each of these programs has its own way to choose among platforms."""
    skip_if_sanitized()
    drivers = list(Path("/etc/OpenCL/vendors").glob("*pocl*.icd"))
    if not drivers:
        pytest.skip("PoCL is not registered in /etc/OpenCL/vendors")
    (execute.folder / "vendors").mkdir()
    shutil.copy(drivers[0], execute.folder / "vendors")
    execute.environment["OCL_ICD_VENDORS"] = str(execute.folder / "vendors")
    execute.environment.pop("OCL_ICD_FILENAMES", None)


@pytest.fixture(autouse=True)
def time_to_compile(execute):
    """With a cold cache on a busy machine, the first run spends minutes in the compiler."""
    execute.patience_seconds = 10 * HANG_SECONDS


def installed(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def compare(execute, program, pattern, budget):
    """Returns what the pattern finds in the output, which is the same in all three runs."""
    bare = execute.bare(program)
    results = re.findall(pattern, bare.stdout)
    assert results, bare.stdout + bare.stderr
    for options in ([], ["--memory", budget]):
        outcome = execute.run(program, *options, status=bare.returncode)
        assert re.findall(pattern, outcome.stdout) == results
        assert execute.report["saw_opencl"]
    return results


@pytest.mark.parametrize("name", PIGLIT_TESTS)
def test_piglit(execute, name):
    if not PIGLIT:
        pytest.skip("piglit is not installed")
    compare(execute, [PIGLIT / "bin" / f"cl-{name}"], r"PIGLIT: .*", 64)


def test_pyopencl(execute):
    python = installed("/usr/bin/python3")
    if subprocess.run([python, "-c", "import pyopencl"], check=False).returncode:
        pytest.skip("PyOpenCL is not installed")
    compare(execute, [python, "-c", PYOPENCL], r"[0-9a-f]{64}", "1M")
    assert execute.report["restored_bytes"] > 0


@pytest.mark.parametrize("routine", ["xaxpy", pytest.param("xgemv", marks=slow)])
def test_clblast(execute, routine):
    compare(execute, [installed(f"clblast_test_{routine}")], r"\d+ test\(s\) \w+", "1K")
    assert execute.report["spilled_bytes"] > 0


@slow
def test_clpeak(execute):
    program = [installed("clpeak"), "--transfer-bandwidth"]
    execute.environment["POCL_MEMORY_LIMIT"] = "1"
    compare(execute, program, r"(\w[\w ()]*?) +: [\d.]+\n", "16M")
    assert execute.report["spilled_bytes"] > 0


@slow
def test_hashcat(execute):
    digest = hashlib.md5(b"weir").hexdigest()
    options = ["--force", "--quiet", "--potfile-disable", "-D", "1", "-O", "-m", "0", "-a", "3"]
    program = [installed("hashcat"), *options, digest, "?l?l?l?l"]
    assert compare(execute, program, rf"{digest}:(\w+)", "1M") == ["weir"]
    assert execute.report["spilled_bytes"] > 0
