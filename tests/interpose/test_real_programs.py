"""Other people's programs give the same results bare, under `spillway exec`, spilled and streamed.

Each that is not installed is skipped. SPILLWAY_TEST_SLOW=1 runs the whole suites.
"""

import ast
import gzip
import hashlib
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.command import HANG_SECONDS, KIB, MIB
from tests.support.layered import RUNS_SLOW_TESTS, skip_if_sanitized, slow

PIGLIT = next(Path("/usr/lib").glob("*/piglit"), None)
QUICK_PIGLIT = [
    "cl-api-create-buffer",
    "cl-api-create-image",
    "cl-api-enqueue-copy-buffer",
    "cl-api-enqueue-copy-buffer-rect",
    "cl-api-enqueue-fill-buffer",
    "cl-api-enqueue-map-buffer",
    "cl-api-enqueue-migrate-mem-objects",
    "cl-api-get-mem-object-info",
    "cl-api-retain_release-mem-object",
    "cl-api-set-kernel-arg",
    "cl-custom-buffer-flags",
    "cl-custom-use-sub-buffer-in-kernel",
]
STREAMING_PIGLIT = [
    f"tests/cl/program/execute/{name}.cl"
    for name in ("global-offset", "get-group-id", "gegl-gamma-2-2-to-linear")
]
PYOPENCL = '''
import hashlib, numpy, pyopencl, pyopencl.array, pyopencl.characterize
queue = pyopencl.CommandQueue(pyopencl.create_some_context(interactive=False))
arrays = [pyopencl.array.to_device(queue, numpy.arange(i, i + 65536, dtype="i4")) for i in range(6)]
source = """kernel void shift(global const int *a, global int *b) {
    int i = get_global_id(0);
    b[i] += a[max(i - 1, 0)];
}"""
# PyOpenCL keeps binaries only for drivers that have no cache of their own.
pyopencl.characterize.has_src_build_cache = lambda device: False
program = pyopencl.Program(queue.context, source).build(cache_dir="binaries")
print("from a binary" if not program.get_info(pyopencl.program_info.SOURCE) else "from source")
for turn in range(18):
    program.shift(queue, (65536,), None, arrays[turn % 6].data, arrays[(turn + 1) % 6].data)
    if turn % 9 == 8:
        arrays[turn % 6] = arrays[turn % 6] + arrays[(turn + 2) % 6]
print(hashlib.sha256(b"".join(array[1024:].get().tobytes() for array in arrays)).hexdigest())
'''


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
    # With a cold cache on a busy machine, the first run spends minutes in the compiler.
    execute.patience_seconds = 10 * HANG_SECONDS


def installed(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def piglit_tests():
    """Programs, and sources for piglit's tester. The `cl` profile omits two of the quick ones."""
    if not (PIGLIT and RUNS_SLOW_TESTS):
        return QUICK_PIGLIT + STREAMING_PIGLIT
    with gzip.open(PIGLIT / "tests" / "cl.xml.gz") as listing:
        options = ElementTree.parse(listing).iter("option")
    values = [ast.literal_eval(option.get("value")) for option in options]
    profile = {value if isinstance(value, str) else " ".join(value) for value in values}
    return sorted(profile.union(QUICK_PIGLIT))


def clblast_routines():
    programs = Path("/usr/bin").glob("clblast_test_x*") if RUNS_SLOW_TESTS else []
    return sorted({"xaxpy", *(path.name.split("_")[-1] for path in programs)})


def compare(execute, program, pattern, budget):
    """Returns what the pattern finds in the output, which is the same in all five runs.

    Half of the program's peak makes buffers take turns. The last two runs have `budget`, which is
    so small that most never reach the device whole, and then stream all that can be streamed.
    """
    bare = execute.bare(program)
    results = re.findall(pattern, bare.stdout)
    assert results, bare.stdout + bare.stderr

    def repeat(*options):
        outcome = execute.run(program, *options, status=bare.returncode)
        assert re.findall(pattern, outcome.stdout) == results, options
        assert execute.report["saw_opencl"]

    repeat()
    repeat("--memory", execute.report["peak_requested_bytes"] // 2 or 1)
    repeat("--memory", budget)
    execute.environment["SPILLWAY_LAYER_STREAM_ALL"] = "1"
    repeat("--memory", max(budget, 64 * KIB))
    return results


def streamed_launches(execute):
    return sum(kernel["streamed_launches"] for kernel in execute.report["kernels"])


@pytest.mark.parametrize("name", piglit_tests())
def test_piglit(execute, name):
    """The heading counts too: PoCL ends some tests before their verdict."""
    if not PIGLIT:
        pytest.skip("piglit is not installed")
    tester = [PIGLIT / "bin" / "cl-program-tester", PIGLIT / name]
    program = tester if "/" in name else [PIGLIT / "bin" / name]
    compare(execute, program, r"## Test: .*|PIGLIT: .*", 1)
    assert name not in STREAMING_PIGLIT or streamed_launches(execute) > 0


def test_pyopencl(execute):
    python = installed("/usr/bin/python3")
    if subprocess.run([python, "-c", "import pyopencl"], check=False).returncode:
        pytest.skip("PyOpenCL is not installed")
    program = [python, "-c", PYOPENCL]
    assert "from source" in execute.run(program).stdout
    assert "from a binary" in execute.run(program, "--memory", "400K").stdout
    assert streamed_launches(execute) == 18
    compare(execute, program, r"[0-9a-f]{64}", 400 * KIB)
    assert streamed_launches(execute) == 18


@pytest.mark.parametrize("routine", clblast_routines())
def test_clblast(execute, routine):
    """Each case's verdict is one coloured character."""
    verdicts = r"\x1b\[3\dm.\x1b|\d+ test\(s\) \w+"
    compare(execute, [installed(f"clblast_test_{routine}")], verdicts, KIB)
    assert execute.report["spilled_bytes"] > 0
    assert routine != "xaxpy" or streamed_launches(execute) > 0


@slow
def test_clpeak(execute):
    program = [installed("clpeak"), "--all-tests"]
    execute.environment["POCL_MEMORY_LIMIT"] = "1"
    compare(execute, program, r"(\w[\w ()]*?) +: [\d.]+(?: us)?\n", 16 * MIB)
    assert streamed_launches(execute) > 0


@slow
def test_hashcat(execute):
    digest = hashlib.md5(b"weir").hexdigest()
    options = ["--force", "--quiet", "--potfile-disable", "-D", "1", "-O", "-m", "0", "-a", "3"]
    program = [installed("hashcat"), *options, digest, "?l?l?l?l"]
    assert compare(execute, program, rf"{digest}:(\w+)", MIB) == ["weir"]
    assert execute.report["spilled_bytes"] > 0
