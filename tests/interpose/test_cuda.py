"""`spillway exec` on CUDA programs. They check themselves against a model on the host, and must
also print what they print bare. Most run on the driver's double, whose granule is a page."""

import json
import re
import shlex
import struct
from itertools import product

import pytest

from tests.support.command import GIB, KIB, MIB, Command, Device, assert_mentions
from tests.support.cuda_double import DOUBLES, INTERPRETED, MACHINE_CODE, double_environment
from tests.support.layered import Exec
from tests.support.paths import BUILD, ROOT
from tests.support.plain import PlainError, _compile_cubin, compile_ptx
from tests.support.scenarios import seeds

CLIENT = BUILD / "bin" / "cuda_client"
SOURCE = ROOT / "tests" / "interpose" / "programs" / "cuda" / "kernels.cu"
GRANULE, REAL_GRANULE = 4 * KIB, 2 * MIB
# An array of the scenarios has four times the budget.
GRANULES, BUDGET = 64, 64 * KIB
ARRAY_BYTES = GRANULES * GRANULE
PTX, FAT_BINARY, CUBIN = range(3)
# The oldest that CUDA 13 compiles for.
ARCHITECTURE = 75


def fat_binary(ptx):
    """With one entry, which is not packed."""
    payload = ptx + bytes(8 - len(ptx) % 8)
    entry = struct.pack("<HHIQ8xHHI8xQ16x", 1, 0x101, 64, len(payload), 0, 7, ARCHITECTURE, 0x11)
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry + payload)) + entry + payload


@pytest.fixture(scope="session")
def ptx():
    try:
        return compile_ptx(SOURCE.read_text(), [f"-arch=compute_{ARCHITECTURE}"]).encode()
    except PlainError as error:
        if not str(error).startswith("cannot load"):
            raise
        pytest.skip("no NVRTC")


class CudaExec(Exec):
    def __init__(self, command, images):
        super().__init__(command)
        for suffix, contents in zip(("ptx", "fatbin", "cubin"), images, strict=True):
            command.write(f"kernels.{suffix}", contents)

    def client(self, *words):
        return [str(CLIENT), *map(str, words)]

    @property
    def kernels(self):
        return {kernel["name"]: kernel for kernel in self.report["kernels"]}

    @property
    def device(self):
        (device,) = self.report["devices"]
        return device


class DoubleExec(CudaExec):
    def __init__(self, command, ptx):
        super().__init__(command, (ptx, fat_binary(ptx), MACHINE_CODE + ptx))
        folders = [str(DOUBLES), *filter(None, [self.environment.get("LD_LIBRARY_PATH")])]
        self.environment["LD_LIBRARY_PATH"] = ":".join(folders)
        self.environment["SPILLWAY_CUDA_DOUBLE_COUNTS"] = str(command.counts_path)
        self.environment.pop("SPILLWAY_CUDA_LIBRARY", None)
        self.has()

    def has(self, **settings):
        chosen = double_environment(**{**INTERPRETED, "granule": GRANULE, **settings})
        self.environment["SPILLWAY_CUDA_DOUBLE"] = chosen["SPILLWAY_CUDA_DOUBLE"]

    @property
    def counts(self):
        """The double's, in the last process that used it."""
        return json.loads(self.command.counts_path.read_text().splitlines()[-1])

    def assert_kept_to(self, budget):
        """The budget leaves out the margins' granule, and a few bytes."""
        assert self.report["peak_device_bytes"] <= budget
        assert self.counts["peak_device_bytes"] < budget + 2 * GRANULE


@pytest.fixture
def double(tmp_path, sources, ptx):
    return DoubleExec(Command(tmp_path, Device("cuda:0"), sources), ptx)


@pytest.fixture
def card(conforming, ptx):
    if conforming.device.id != "cuda:0":
        pytest.skip("the program uses the first CUDA device")
    major, minor = re.search(r"(\d+)\.(\d)", conforming.device.facts["version"]).groups()
    cubin, _ = _compile_cubin(SOURCE.read_text(), "scale", [f"-arch=sm_{major}{minor}"])
    return CudaExec(conforming, (ptx, ptx, cubin))


def shuffle(execute, seed, threads=1):
    return execute.client("shuffle", seed, 300 // threads, threads, 24)


# ---- Random programs


@pytest.mark.parametrize(
    ("budget", "threads"), [(48 * KIB, 1), (100 * KIB, 1), (220 * KIB, 1), (200 * KIB, 3)]
)
def test_random_programs(double, budget, threads):
    streamed = whole = 0
    for seed in seeds(2):
        double.compare(shuffle(double, seed + budget, threads), "--memory", budget)
        double.assert_kept_to(budget)
        streamed += sum(kernel["streamed_launches"] for kernel in double.report["kernels"])
        whole += sum(kernel["whole_launches"] for kernel in double.report["kernels"])
    assert streamed > 0
    assert whole > 0


@pytest.mark.parametrize("option", ["--eager", "--checksum"])
def test_random_programs_with_an_option(double, option):
    for seed in seeds(2):
        double.compare(shuffle(double, seed), "--memory", 100 * KIB, option)
        assert double.report["spilled_bytes"] > 0
        assert (double.device["passes"] > 0) == (option == "--eager")
        assert double.device["damaged_moves"] == 0


@pytest.mark.parametrize(
    "settings",
    [{"memory": 128 * KIB}, {"memory": GIB, "unavailable": GIB - 128 * KIB}],
    ids=["small", "shared"],
)
def test_random_programs_that_die_bare(double, settings):
    for seed in seeds(2):
        double.has()
        expected = double.bare(shuffle(double, seed), 0).stdout
        double.has(**settings)
        assert_mentions(double.bare(shuffle(double, seed), 1).stderr, "error 2")
        assert double.run(shuffle(double, seed)).stdout == expected


def test_a_random_program_that_fits_is_left_alone(double):
    expected = double.bare(shuffle(double, 0), 0).stdout
    launches = double.counts["launches"]
    assert double.run(shuffle(double, 0)).stdout == expected
    assert {kernel["ran"] for kernel in double.report["kernels"]} == {"resident"}
    assert double.counts["launches"] == launches
    assert double.counts["peak_host_backed_bytes"] <= GRANULE


def test_random_programs_on_a_card(card):
    for seed in seeds(1):
        card.compare(card.client("shuffle", seed, 200, 1, 12), "--memory", 16 * REAL_GRANULE)
        assert card.device["passes"] > 0


@pytest.mark.parametrize(
    "words", ["heat 64 8 0", "kinds 32", "reset 32 2", "timing 32", "mistakes 32", "share 12"]
)
def test_scenarios_on_a_card(card, words):
    card.compare(card.client(*words.split()), "--memory", 16 * REAL_GRANULE)
    assert card.report["spilled_bytes"] > 0


# ---- Ways in


@pytest.mark.parametrize("way", ["linked", "symbol", "name", "thread"])
def test_each_way_to_the_driver_is_covered(double, way):
    program = shuffle(double, 7, threads=2)
    if way == "linked":
        program[0] += "_linked"
    double.environment["CLIENT_FINDS"] = way
    double.compare(program, "--memory", 128 * KIB)
    assert double.report["saw_cuda"]
    double.assert_kept_to(128 * KIB)


def test_child_processes_are_covered(double):
    line = shlex.join(double.client("heat", GRANULES, 2, PTX))
    double.compare(["sh", "-c", f"{line} && {line}"], "--memory", BUDGET)
    kernels = double.report["kernels"]
    assert [kernel["ran"] for kernel in kernels] == ["streamed"] * 2
    assert len({kernel["pid"] for kernel in kernels}) == 2


@pytest.mark.parametrize(("version", "status"), [("7.8", 0), ("8.1", 1)])
def test_ptx_may_be_a_few_minor_versions_ahead_of_the_driver(double, ptx, version, status):
    newer = re.sub(rb"\.version \S+", f".version {version}".encode(), ptx)
    double.command.write("kernels.ptx", newer)
    double.has(newest_ptx=75)
    program = double.client("heat", GRANULES, 2, PTX)
    assert_mentions(double.bare(program, 1).stderr, "error 222")
    outcome = double.run(program, "--memory", BUDGET, status=status)
    if status:
        assert_mentions(outcome.stderr, "error 222")
    else:
        assert double.kernels["heat"]["ran"] == "streamed"


# ---- Streaming


@pytest.mark.parametrize("image", [PTX, FAT_BINARY])
def test_a_stencil_that_waits_at_each_step_takes_few_passes(double, image):
    steps = 12
    double.compare(double.client("heat", GRANULES, steps, image), "--memory", 2 * BUDGET)
    heat = double.kernels["heat"]
    assert (heat["ran"], heat["streamed_launches"]) == ("streamed", steps)
    assert 1 <= double.device["passes"] <= 3
    assert double.counts["kernel_host_bytes"] == 0
    assert double.counts["peak_host_backed_bytes"] < ARRAY_BYTES


def test_eager_makes_each_wait_true(double):
    double.compare(double.client("heat", GRANULES, 6, PTX), "--memory", BUDGET, "--eager")
    assert double.device["passes"] >= 6


def test_constants_change_within_a_pass(double):
    double.compare(double.client("constants", GRANULES, 8), "--memory", BUDGET)
    assert double.kernels["weigh"]["streamed_launches"] == 8
    assert double.device["passes"] <= 2


def test_the_summary_demangles_kernels_and_says_why_some_ran_whole(double):
    summary = double.run(double.client("kinds", GRANULES), "--memory", BUDGET).stderr
    ran = {name: kernel["ran"] for name, kernel in double.kernels.items()}
    whole = {"gather": "data", "scale": "PTX", "stride": "cooperative"}
    streamed = ["physics::add<7>", "run_job", "fields"]
    assert ran == dict.fromkeys(streamed, "streamed") | dict.fromkeys(whole, "whole")
    assert "physics::add<7>: streamed" in summary
    for name, word in whole.items():
        assert_mentions(double.kernels[name]["reason"], word)
        assert double.kernels[name]["reason"] in summary


def test_a_pointer_may_be_shifted_into_another_allocation(double):
    double.compare(double.client("shifted", GRANULES), "--memory", BUDGET)
    assert (double.kernels["scale"]["ran"], double.kernels["shifted"]["ran"]) == (
        "streamed",
        "whole",
    )


def test_events_time_recorded_launches(double):
    double.compare(double.client("timing", GRANULES), "--memory", BUDGET, "--eager")
    assert double.kernels["scale"]["ran"] == "streamed"


def test_a_program_may_end_with_recorded_work(double):
    double.run(double.client("abandon", GRANULES), "--memory", BUDGET)
    assert double.kernels["scale"]["streamed_launches"] == 1
    assert double.device["failure"] is None


# ---- Backing


def test_backing_follows_use(double):
    double.compare(double.client("phases", 8, 6, 4), "--memory", 20 * GRANULE)
    assert double.report["spilled_bytes"] > 0
    assert double.counts["kernel_host_bytes"] == 0


def test_an_array_larger_than_the_device_is_used_in_place(double):
    double.compare(double.client("phases", GRANULES, 1, 2), "--memory", BUDGET)
    assert double.counts["kernel_host_bytes"] > 0
    double.assert_kept_to(BUDGET)


def test_allocations_fail_past_the_host_memory(double):
    size = 8 * GRANULE
    options = "--memory", 4 * size, "--host-memory", 6 * size
    outcome = double.run(double.client("hoard", 8), *options)
    first, second = map(int, outcome.stdout.split())
    assert first == second
    assert 6 <= first <= 10
    (shortage,) = double.report["shortages"]
    assert shortage["host_is_full"]
    assert shortage["holders"]
    assert_mentions(outcome.stderr, "--host-memory", "hoard")


def test_small_allocations_count_against_the_host_memory_too(double):
    options = "--memory", BUDGET, "--host-memory", 2 * BUDGET
    assert (
        2 * BUDGET < int(double.run(double.client("hoard_small", 4), *options).stdout) <= 3 * BUDGET
    )


def test_a_program_may_have_all_that_is_free(double):
    double.has(memory=256 * GRANULE)
    double.compare(double.client("all_that_is_free"))
    assert double.report["peak_host_bytes"] == 0


def test_memory_returns_to_the_device_once_all_fits(double):
    steps = 40
    double.compare(double.client("return", 4, steps), "--memory", 5 * GRANULE)
    # Each step reads and writes the array once.
    assert 0 < double.counts["kernel_host_bytes"] <= steps * 4 * GRANULE


def test_the_card_is_as_large_as_advertised(double):
    outcome = double.run(double.client("sizes", GRANULES), "--memory", BUDGET, "--advertise", "8G")
    size, total, before, after = map(int, outcome.stdout.split()[:4])
    assert (size, total) == (8 * GIB, 8 * GIB)
    assert before - after == ARRAY_BYTES


def test_the_report_and_the_page_say_where_memory_was_allocated(double):
    double.run(double.client("heat", GRANULES, 2, PTX), "--memory", BUDGET, "--html", "page.html")
    assert double.report["peak_requested_bytes"] == 2 * ARRAY_BYTES
    assert len(double.report["buffers"]) == 2
    for buffer in double.report["buffers"]:
        assert (buffer["bytes"], buffer["kernels"]) == (ARRAY_BYTES, ["heat"])
        assert (buffer["written_bytes"], buffer["read_bytes"]) == (ARRAY_BYTES, ARRAY_BYTES)
        assert buffer["released"]
        assert buffer["created_at"]["function"] == "make_words"
    assert "make_words" in (double.folder / "page.html").read_text()


def test_a_reset_frees_the_contexts_memory(double):
    options = "--memory", BUDGET, "--host-memory", 3 * ARRAY_BYTES
    double.compare(double.client("reset", GRANULES, 3), *options)
    assert double.report["peak_requested_bytes"] == 2 * ARRAY_BYTES
    assert double.kernels["scale"]["streamed_launches"] == 6
    assert (double.counts["device_bytes"], double.counts["host_backed_bytes"]) == (0, 0)


# ---- What is not covered


@pytest.mark.parametrize(
    ("kind", "budget"),
    [
        ("ipc", GIB),
        *product(["mappings", "managed", "graph_allocations", "host_waits"], [GIB, BUDGET]),
    ],
)
def test_what_is_not_covered_is_named(double, kind, budget):
    program = double.client(kind, GRANULES)
    expected = double.bare(program, 0).stdout
    outcome = double.run(program, "--memory", budget)
    assert outcome.stdout == expected
    (entry,) = double.report["uncovered"]
    assert (entry["kind"], entry["count"]) == (kind, 1)
    assert entry["advice"] in outcome.stderr


def test_another_process_can_open_memory_that_was_streamed(double):
    double.run(double.client("share", GRANULES), "--memory", 3 * ARRAY_BYTES // 2)
    assert double.kernels["mix"]["ran"] == "streamed"
    assert [entry["kind"] for entry in double.report["uncovered"]] == ["ipc"] * 2


def test_memory_for_another_process_must_fit_the_device(double):
    double.has(memory=BUDGET)
    outcome = double.run(double.client("ipc", GRANULES))
    assert "handle: 2\n" in outcome.stderr
    assert double.report["shortages"]


@pytest.mark.parametrize("lack", ["host_backing", "maps_memory"])
def test_a_driver_without_host_backing_is_named(double, lack):
    double.has(**{lack: 0})
    double.compare(shuffle(double, 0))
    double.has(**{lack: 0}, memory=BUDGET)
    outcome = double.run(double.client("phases", GRANULES, 1, 1), status=1)
    (entry,) = double.report["uncovered"]
    assert entry["kind"] == "no_host_backing"
    assert entry["advice"] in outcome.stderr


# ---- Corners of the driver's rules


@pytest.mark.parametrize("name", ["legacy_order", "dropped_capture"])
def test_streams_keep_their_rules_beside_streamed_launches(double, name):
    double.compare(double.client(name, GRANULES), "--memory", BUDGET)
    assert double.kernels["scale"]["ran"] == "streamed"


@pytest.mark.parametrize("budget", [GIB, BUDGET])
def test_stream_ordered_memory_survives_a_reset(double, budget):
    assert double.run(double.client("survivor", GRANULES), "--memory", budget).stdout == "7\n"


def test_the_words_beside_an_allocation_can_be_touched(double):
    assert len(double.run(double.client("edges", 4)).stdout.split()) == 2


def test_a_forked_child_is_refused_and_harms_nothing(double):
    outcome = double.run(double.client("forked", GRANULES), "--memory", BUDGET)
    assert "child: 3\n" in outcome.stdout


# ---- Errors


@pytest.mark.parametrize(("frees", "complaint"), [(0, "after the last call"), (1, "cuMemFree")])
def test_a_failure_whose_results_are_never_read_fails_the_run(double, frees, complaint):
    program = double.client("unread", GRANULES, frees)
    double.run(program, "--memory", BUDGET)
    double.has(bad_command=double.counts["commands"] // 2)
    assert complaint in double.run(program, "--memory", BUDGET, status=1).stderr


@pytest.mark.parametrize("budget", [GIB, BUDGET])
def test_wrong_calls_keep_the_drivers_errors(double, budget):
    program = double.client("mistakes", GRANULES)
    expected = double.bare(program, 0).stdout
    assert ": 0\n" not in expected
    assert double.run(program, "--memory", budget).stdout == expected


@pytest.mark.parametrize(("fault", "counted"), [("bad_command", "commands"), ("bad_call", "calls")])
def test_a_failure_in_recorded_work_is_reported(double, fault, counted):
    program = double.client("heat", GRANULES, 2, PTX)
    expected = double.run(program, "--memory", BUDGET).stdout
    total, tries = double.counts[counted], len(seeds(8))
    failures = []
    for index in range(tries):
        double.has(**{fault: 1 + total * index // tries})
        outcome = double.run(program, "--memory", BUDGET, status=(0, 1))
        assert "wrong value" not in outcome.stderr
        assert outcome.returncode or outcome.stdout == expected
        failures += [each["failure"] for each in double.report["devices"] if each["failure"]]
    assert failures
