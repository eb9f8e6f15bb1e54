"""On a real card, CUDA programs give the same bits bare and in a quarter of their memory.

They are built with nvcc, or use CuPy or PyTorch. Each that cannot be had is skipped.
"""

import importlib.util
import json
import re
import sys

import pytest

from tests.support.command import GIB, MIB
from tests.support.cuda_programs import (
    BENCH_PROGRAMS,
    architecture,
    compile_program,
    find_nvcc,
    program_variables,
)
from tests.support.layered import Exec, kernels_of, passes_of, skip_if_sanitized
from tests.support.paths import COMMAND, ROOT

PROGRAMS = ROOT / "tests" / "interpose" / "programs" / "cuda"
# The peak of most scenarios, and of the arithmetic.
PEAK_BYTES = 512 * MIB
SKIP_STATUS = 77
PATIENCE_SECONDS = 60
RUNTIMES = {
    "static": [],
    "shared": ["--cudart=shared"],
    "per-thread": ["--default-stream=per-thread"],
}
ARITHMETIC = ("floats", "doubles", "functions")


class Card(Exec):
    """Runs programs on a CUDA card, and prints their messages for pytest to show on failure."""

    def __init__(self, command):
        super().__init__(command, needed=COMMAND)
        index = int(command.device.id.split(":")[1])
        self.architecture = architecture(index)
        self.environment.update(program_variables(index, self.folder))

    def build(self, source, *flags, own_architecture=True):
        nvcc = find_nvcc() or pytest.skip("nvcc is not installed")
        target = [f"-arch=sm_{self.architecture}"] if own_architecture else []
        return compile_program(nvcc, source, self.command.sources, *target, *flags)

    def scenario(self, name, runtime="static"):
        return [self.build(PROGRAMS / "scenarios.cu", *RUNTIMES[runtime]), name]

    def script(self, package, path, *words):
        if not importlib.util.find_spec(package):
            pytest.skip(f"{package} is not installed")
        return [sys.executable, path, *words]

    def bare(self, program, status=None):
        """A program that hangs gets a signal, so that `exec` still gives its summary."""
        outcome = super().bare(["timeout", "--kill-after=5", PATIENCE_SECONDS, *program])
        print("$", *program, f"\n{outcome.stdout}{outcome.stderr}")
        if outcome.returncode == SKIP_STATUS:
            pytest.skip("the card cannot run this program")
        assert status in (None, outcome.returncode), outcome.stderr[:1000]
        return outcome

    def compare_output(self, program, peak=PEAK_BYTES):
        expected = self.bare(program, 0).stdout.splitlines()
        assert expected
        assert self.run(program, "--memory", peak // 4).stdout.splitlines() == expected
        self.assert_short_of_memory()

    def compare_hashes(self, program):
        """For a program that prints JSON, with its own peak."""
        bare = json.loads(self.bare(program, 0).stdout)
        short = json.loads(self.run(program, "--memory", bare["peak_bytes"] // 4).stdout)
        assert short["hash"] == bare["hash"]
        self.assert_short_of_memory()

    def assert_short_of_memory(self):
        report = self.report
        figures = {key: value for key, value in report.items() if key.endswith("_bytes")}
        print(figures, "passes:", [device["passes"] for device in report["devices"]])
        assert report["saw_cuda"]
        assert figures["peak_requested_bytes"] >= 3.9 * figures["budget_bytes"]
        assert figures["peak_device_bytes"] <= figures["budget_bytes"]
        assert figures["peak_host_bytes"] >= figures["peak_requested_bytes"] // 2
        assert report["uncovered"] == []
        assert [device["failure"] for device in report["devices"] if device["failure"]] == []
        assert all(kernel["reason"] for kernel in report["kernels"] if kernel["ran"] == "whole")

    def assert_ran(self, way, *names):
        kernels = kernels_of(self)
        assert {name: kernels[name]["ran"] for name in names} == dict.fromkeys(names, way)

    def assert_some_ran_whole(self):
        assert "whole" in {kernel["ran"] for kernel in self.report["kernels"]}

    def uncovered(self):
        """The kinds of use that `exec` could not cover. Each must come with a way out."""
        entries = self.report["uncovered"]
        assert all(entry["count"] > 0 and entry["advice"] for entry in entries)
        return {entry["kind"] for entry in entries}


@pytest.fixture
def card(conforming):
    if conforming.device.language != "cuda":
        pytest.skip("these programs need a CUDA card")
    skip_if_sanitized()
    return Card(conforming)


# ---- Streaming


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize(("name", "side", "steps"), [("heat", 8192, 64), ("layers", 4096, 32)])
def test_a_simulation_streams_in_few_passes(card, name, side, steps, runtime):
    program = card.build(BENCH_PROGRAMS / "simulation.cu", *RUNTIMES[runtime])
    card.compare_hashes([program, name, side, side, steps])
    assert kernels_of(card)[name]["streamed_launches"] == steps
    assert 1 <= passes_of(card) <= 4


@pytest.mark.parametrize("flags", [[], ["--use_fast_math"]], ids=["precise", "fast"])
@pytest.mark.parametrize("own_architecture", [True, False], ids=["own", "default"])
def test_recompiled_ptx_gives_the_shipped_bits(card, own_architecture, flags):
    program = card.build(PROGRAMS / "arithmetic.cu", *flags, own_architecture=own_architecture)
    card.compare_output([program])
    card.assert_ran("streamed", *ARITHMETIC)


def test_without_ptx_the_reason_says_how_to_build(card):
    target = f"-gencode=arch=compute_{card.architecture},code=sm_{card.architecture}"
    card.compare_output([card.build(PROGRAMS / "arithmetic.cu", target, own_architecture=False)])
    card.assert_ran("whole", *ARITHMETIC)
    assert re.search(r"PTX.*(-arch|-gencode)", kernels_of(card)["floats"]["reason"])


# ---- The runtime's calls

# With a default stream for each thread, the runtime calls other entries of the driver.
both_default_streams = pytest.mark.parametrize("runtime", ["static", "per-thread"])


@both_default_streams
def test_variables_keep_their_order_with_launches(card, runtime):
    card.compare_output(card.scenario("variables", runtime))
    card.assert_ran("streamed", "scale")


def test_pitched_allocations(card):
    card.compare_output(card.scenario("pitched"))
    card.assert_ran("streamed", "advance_rows")


@both_default_streams
@pytest.mark.parametrize(
    "name",
    [
        "stream_ordered",
        "pooled",
        "copies_1d",
        "copies_2d",
        "copies_3d",
        "streams",
        "host_functions",
    ],
)
def test_calls_between_streamed_launches(card, name, runtime):
    card.compare_output(card.scenario(name, runtime))
    card.assert_ran("streamed", "advance")


def test_threads(card):
    card.compare_output(card.scenario("threads"), 576 * MIB)
    assert kernels_of(card)["advance"]["streamed_launches"] == 3 * 16


@pytest.mark.parametrize(
    ("name", "runtime"),
    [
        ("graph", "static"),
        ("graph", "per-thread"),
        ("attributes", "static"),
        ("zero_copy", "static"),
        ("printing", "static"),
    ],
)
def test_calls_that_need_the_results_of_streamed_launches(card, name, runtime):
    card.compare_output(card.scenario(name, runtime))
    assert kernels_of(card)["advance"]["streamed_launches"] >= 2


@both_default_streams
@pytest.mark.parametrize(("name", "kernel"), [("cooperative", "whole_grid"), ("cluster", "trade")])
def test_blocks_that_work_together_run_whole(card, name, kernel, runtime):
    card.compare_output(card.scenario(name, runtime))
    card.assert_ran("whole", kernel)
    card.assert_ran("streamed", "advance")


@pytest.mark.parametrize(("name", "kernel"), [("stored_pointers", "follow"), ("texture", "fetch")])
def test_memory_that_no_argument_names(card, name, kernel):
    card.compare_output(card.scenario(name))
    card.assert_ran("whole", kernel)
    assert kernels_of(card)["advance"]["streamed_launches"] >= 2


def test_free_memory_is_that_of_the_advertised_card(card):
    outcome = card.run(card.scenario("memory_info"), "--memory", "128M", "--advertise", "3G")
    in_properties, total, before, after = map(int, outcome.stdout.split())
    assert in_properties == total == 3 * GIB
    assert 2 * GIB <= before <= total
    assert GIB <= after <= before - PEAK_BYTES


def test_work_goes_on_after_a_reset(card):
    card.compare_output(card.scenario("reset"))
    card.assert_ran("streamed", "advance")
    assert card.report["peak_requested_bytes"] < 2 * PEAK_BYTES


def test_a_child_process_streams_too(card):
    card.compare_output(card.scenario("parent"))
    kernels = card.report["kernels"]
    assert [(each["name"], each["ran"]) for each in kernels] == [("advance", "streamed")] * 2
    assert len({each["pid"] for each in kernels}) == 2


def test_memory_shared_with_another_process(card):
    card.compare(card.scenario("ipc"), "--memory", PEAK_BYTES // 4)
    assert card.uncovered() <= {"ipc"}


def test_past_the_host_memory_allocations_fail_as_on_a_full_card(card):
    program = card.scenario("greedy")
    _, expected = card.bare(program, 0).stdout.splitlines()
    outcome = card.run(program, "--memory", "128M", "--host-memory", "256M")
    granted, result = outcome.stdout.splitlines()
    assert re.fullmatch("granted: [456], then cudaErrorMemoryAllocation", granted)
    assert result == expected
    (shortage,) = card.report["shortages"]
    assert shortage["needed_bytes"] == 64 * MIB
    assert {holder["bytes"] for holder in shortage["holders"]} == {64 * MIB}


# ---- Libraries


def test_thrust(card):
    card.compare_output([card.build(PROGRAMS / "thrust_sort.cu")], 256 * MIB)
    card.assert_some_ran_whole()


def test_cublas(card):
    card.compare_output([card.build(PROGRAMS / "cublas_product.cu", "-lcublas")], 256 * MIB)
    card.assert_some_ran_whole()
    card.assert_ran("streamed", "blend")


def test_cupy_elementwise_operations_stream(card):
    card.compare_hashes(card.script("cupy", PROGRAMS / "cupy_operations.py", "elementwise"))
    names = [name for name in kernels_of(card) if re.match("cupy_(multiply|add|sqrt)", name)]
    assert len(names) == 3
    card.assert_ran("streamed", *names)


def test_a_cupy_raw_kernel_streams_in_few_passes(card):
    card.compare_hashes(card.script("cupy", BENCH_PROGRAMS / "cupy_grids.py", "heat", 8192, 64))
    assert kernels_of(card)["heat"]["streamed_launches"] == 64
    assert 1 <= passes_of(card) <= 4


@pytest.mark.parametrize("name", ["reduction", "fft", "sort", "product"])
def test_cupy_libraries(card, name):
    card.compare_hashes(card.script("cupy", PROGRAMS / "cupy_operations.py", name))
    card.assert_some_ran_whole()


def test_a_cupy_kernel_keeps_its_limit_on_registers(card):
    card.compare_hashes(card.script("cupy", PROGRAMS / "cupy_operations.py", "registers"))
    card.assert_ran("streamed", "crowd")


def test_a_cupy_gaussian_filter_streams(card):
    card.compare_hashes(card.script("cupy", BENCH_PROGRAMS / "cupy_grids.py", "gaussian", 6144, 1))
    filters = [kernel for name, kernel in kernels_of(card).items() if "ndimage" in name]
    assert sum(each["streamed_launches"] for each in filters) >= 2


def training(card, model, batch):
    return card.script("torch", BENCH_PROGRAMS / "torch_training.py", model, batch, 2, 1)


@pytest.mark.parametrize(("model", "batch"), [("mlp", 12288), ("convnet", 128)])
def test_pytorch_training(card, model, batch):
    card.compare_hashes(training(card, model, batch))
    card.assert_some_ran_whole()


def test_pytorch_with_expandable_segments_is_named_as_not_covered(card):
    card.environment["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    program = training(card, "mlp", 12288)
    bare = json.loads(card.bare(program, 0).stdout)
    outcome = card.run(program, "--memory", bare["peak_bytes"] // 4)
    assert json.loads(outcome.stdout)["hash"] == bare["hash"]
    assert card.uncovered() == {"mappings"}
    assert "expandable_segments" in outcome.stderr
