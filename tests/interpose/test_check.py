"""`spillway check`, on programs with known mistakes, their mended versions, and other people's."""

import json
import os
import shutil
import subprocess

import pytest

from tests.support import cases
from tests.support.command import (
    FINDING,
    HANG_SECONDS,
    MIB,
    WRONG_COMMAND,
    assert_mentions,
    command_environment,
    run_program,
    sanitized,
)
from tests.support.paths import COMMAND

CASES = cases.listed()
# With a cold cache on a busy machine, real programs spend minutes in the compiler.
COMPILING_SECONDS = 10 * HANG_SECONDS
# Only a hardware watchpoint sees these mistakes.
WATCHED = {
    "read_too_early",
    "waited_through_other_queue",
    "write_to_read_mapping",
    "shared_memory_unmapped",
    "freed_too_early",
    "blocking_read_ends_no_other",
}

pytestmark = pytest.mark.skipif(not CASES, reason="check_cases was not built")
needs_oclgrind = pytest.mark.skipif(not shutil.which("oclgrind"), reason="no Oclgrind")
unsanitized = pytest.mark.skipif(sanitized(), reason="they cannot load a sanitized interposer")


@pytest.fixture
def check(tmp_path, opencl_device):
    """Takes a case's name or a command line, and returns the report with `status` and `said`."""
    if opencl_device.facts["type"] != "cpu":
        pytest.skip("faulty kernels must stay on a CPU")

    def run(program, *options, variant="wrong", seconds=HANG_SECONDS, **variables):
        words = (
            CASES[program].words(opencl_device.id, variant) if isinstance(program, str) else program
        )
        environment = {**command_environment(), **variables}
        # The cases do not clean up.
        environment["ASAN_OPTIONS"] = environment.get("ASAN_OPTIONS", "") + ":detect_leaks=0"
        path = tmp_path / "report.json"
        words = [COMMAND, "check", "--report", path, *options, "--", *words]
        done = run_program(words, environment, status=None, seconds=seconds)
        assert path.exists(), done.stderr
        return {**json.loads(path.read_text()), "status": done.returncode, "said": done.stderr}

    return run


def notes(report):
    return "\n".join(note["message"] for note in report["notes"])


@pytest.mark.parametrize(
    "name",
    [pytest.param(c.name, marks=[needs_oclgrind] * (c.side == "kernel")) for c in CASES.values()],
)
def test_a_mistake_gets_one_diagnosis_and_its_mended_version_none(check, name):
    options = ["--host-only"] if CASES[name].side == "host" else []
    report = check(name, *options)
    if name in WATCHED and "watchpoints" in notes(report):
        pytest.skip("no hardware watchpoints")
    if name == "changed_too_early" and "process_vm_readv" in notes(report):
        pytest.skip("no process_vm_readv")
    assert CASES[name].is_diagnosed_by(report["findings"]), report["said"]
    advises_guard = any("guard" in finding["fix"] for finding in report["findings"])
    assert advises_guard == ("guard" in CASES[name].advice), report["said"]
    assert report["status"] == (FINDING if report["findings"] else 0)
    assert all(finding["fix"] and finding["place"]["line"] for finding in report["findings"])
    mended = check(name, *options, variant="mended")
    assert (mended["findings"], mended["status"]) == ([], 0), mended["said"]


@needs_oclgrind
def test_kernel_findings_name_the_argument_and_the_line(check):
    findings = check("three_at_once")["findings"]
    places = {(f["kernel"], f["argument"], f["kernel_line"], f["kernel_source"]) for f in findings}
    assert places == {("work", "out", 3, "out[i % 4] += in[i];")}


@needs_oclgrind
def test_a_repeat_is_not_replayed_and_a_sample_is_named(check):
    assert check("repeated_launch")["replayed"] == 1
    assert "of 16384 work-groups" in notes(check("racy_million"))


def test_without_oclgrind_the_host_is_still_checked(check):
    report = check("index_skipped", PATH="/nowhere")
    assert [finding["class"] for finding in report["findings"]] == ["argument"]
    assert "install Oclgrind" in notes(report)


def test_a_proved_stray_needs_no_oclgrind_and_names_its_line(check):
    report = check("guard_one_too_wide", SPILLWAY_OCLGRIND="/nowhere")
    (finding,) = report["findings"]
    place = (finding["argument"], finding["kernel_line"], finding["kernel_source"])
    assert place == ("in", 3, "if (i <= n) out[i] = in[i];")
    assert report["replayed"] == 0


@needs_oclgrind
def test_a_stray_that_is_proved_and_replayed_counts_once(check):
    report = check("index_below_zero")
    assert ([finding["times"] for finding in report["findings"]], report["replayed"]) == ([1], 1)


def test_a_race_names_the_places_of_both_commands(check):
    (finding,) = check("read_without_event", "--host-only")["findings"]
    places = [finding[key]["function"] for key in ("related_place", "place")]
    assert (places, finding["kernel"], finding["argument"]) == (["start", "read_all"], "work", "a")


def test_without_the_analysis_a_launch_may_write_any_of_its_buffers(check):
    for variant in ("wrong", "mended"):
        report = check("halves_overlap", "--host-only", variant=variant, SPILLWAY_CLANG="")
        assert report["findings"] == []
        assert_mentions(notes(report), "not analysed", "cannot tell their bytes apart")
    report = check("upload_only_flushed", "--host-only", SPILLWAY_CLANG="")
    assert [finding["class"] for finding in report["findings"]] == ["race"]


def test_a_recorded_device_lends_its_limits(check, tmp_path):
    small = {"id": "opencl:3", "name": "Pocket GPU", "global_bytes": 1 << 30, "local_bytes": 512}
    (tmp_path / "gpu.json").write_text(json.dumps({"devices": [small]}))
    limits = f"--limits={tmp_path}/gpu.json:opencl:3"
    (finding,) = check("local_memory", "--host-only", limits, variant="mended")["findings"]
    assert_mentions(finding["message"], "Pocket GPU", 512, 1024)


@pytest.mark.parametrize(
    ("rule", "hidden"),
    [("leak", 1), ("leak:rig.c", 1), ("*:unwrit*", 1), ("leak:rig.c:1", 0), ("race", 0)],
)
def test_suppression_by_class_and_place(check, tmp_path, rule, hidden):
    (tmp_path / "rules").write_text(f"# known\n{rule}\n")
    for option in (f"--suppress={rule}", f"--suppressions={tmp_path}/rules"):
        report = check("buffers_leak", option)
        assert (report["suppressed"], report["status"]) == (hidden, 0 if hidden else FINDING)


@pytest.mark.skipif(sanitized(), reason="the sanitizer keeps freed addresses out of use")
@pytest.mark.parametrize("own_items", [0, 1], ids=["events", "kernels and buffers too"])
def test_a_correct_loop_does_not_fill_the_heap(execute, own_items):
    program = execute.client("loop", 20000, own_items)
    outcome = execute.bare([COMMAND, "check", "--host-only", "--", *program], 0)
    assert int(outcome.stdout) < MIB


@unsanitized
def test_a_program_without_findings_keeps_its_status(check):
    report = check(["sh", "-c", "exit 7"])
    assert report["status"] == 7
    assert "nothing was checked" in notes(report)


@pytest.mark.parametrize("line", ["", "--suppress typo -- true", "--replays x -- true", "--report"])
def test_wrong_command_lines(cli, line):
    assert "error" in cli.call(["check", *line.split()], WRONG_COMMAND).stderr


PYOPENCL_SUM = """
import numpy, pyopencl, pyopencl.array
queue = pyopencl.CommandQueue(pyopencl.create_some_context(interactive=False))
x = pyopencl.array.to_device(queue, numpy.ones(5000, numpy.float32))
for _ in range(30):
    x = x + 1
assert pyopencl.array.sum(x).get() == 31 * 5000
"""


real_programs = pytest.mark.skipif(
    not os.environ.get("SPILLWAY_TEST_PROGRAMS"), reason="SPILLWAY_TEST_PROGRAMS is not set"
)


@unsanitized
@real_programs
@needs_oclgrind
@pytest.mark.parametrize(
    "words",
    [["clblast_test_xaxpy", "-q"], ["/usr/bin/python3", "-c", PYOPENCL_SUM]],
    ids=["clblast", "pyopencl"],
)
def test_real_programs_come_out_clean(check, words):
    installed = shutil.which(words[0])
    if not installed or subprocess.run(words, capture_output=True, check=False).returncode:
        pytest.skip("it does not run here")
    report = check(words, "--replays=2", seconds=COMPILING_SECONDS)
    assert (report["findings"], report["status"]) == ([], 0), report["said"]
    assert report["replayed"] > 0


@unsanitized
@real_programs
@needs_oclgrind
def test_clpeak_times_a_kernel_on_a_buffer_that_it_never_fills(check):
    report = check(["clpeak", "-p", "0", "--kernel-latency"], seconds=COMPILING_SECONDS)
    (finding,) = report["findings"]
    assert (finding["class"], finding["argument"]) == ("uninitialised", "A")
