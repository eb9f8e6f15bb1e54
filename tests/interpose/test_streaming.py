"""`spillway exec` streams a program's launches. The same program, run bare, is the oracle."""

import json
import shutil

import pytest

from tests.support.command import GIB, KIB, MIB, assert_mentions
from tests.support.layered import Exec, kernels_of, passes_of
from tests.support.paths import BUILD
from tests.support.scenarios import seeds

SIMULATION = BUILD / "bin" / "bench_simulation"
# The size of each buffer in the client's scenarios for streaming.
BUFFER_BYTES = 4 * MIB
OUT_OF_RESOURCES, ERROR_IN_WAIT_LIST = "-5", "-14"
HEAD = "#define I get_global_id(0)\nkernel void given(global const uint *in, global uint *out) {\n"


@pytest.fixture
def anywhere(conforming):
    """As `execute`, but on each OpenCL device."""
    if conforming.device.language != "opencl":
        pytest.skip("exec covers only OpenCL")
    return Exec(conforming)


def give_kernel(execute, body, before=""):
    (execute.folder / "given.cl").write_text(f"{before}{HEAD}{body}\n}}\n")


def run_given(execute, *numbers, options=()):
    """Compares the kernel in given.cl with a bare run, and returns its entry in the report."""
    execute.compare(execute.client("given", *numbers), "--memory", MIB, *options)
    return kernels_of(execute)["given"]


# ---- Random programs


@pytest.mark.parametrize(("budget", "threads"), [(24 * KIB, 1), (100 * KIB, 1), (200 * KIB, 2)])
def test_random_programs(anywhere, budget, threads):
    is_nvidia = "NVIDIA" in anywhere.command.device.facts["platform"]
    for seed in seeds(2):
        program = anywhere.client("shuffle", seed + budget, 600, threads, int(is_nvidia))
        anywhere.compare(program, "--memory", budget)
        assert anywhere.report["peak_device_bytes"] <= budget
        kernels = anywhere.report["kernels"]
        assert sum(kernel["streamed_launches"] > 0 for kernel in kernels) >= 10
        assert sum(kernel["whole_launches"] for kernel in kernels) > 0


@pytest.mark.parametrize(
    ("nvidia", "options"),
    [(1, []), (1, ["--eager"]), (1, ["--memory", "64K"]), (0, ["--memory", "64K"])],
    ids=str,
)
def test_random_programs_on_a_card(execute, nvidia, options):
    for seed in seeds(2):
        program = execute.client("shuffle", seed, 600, 1, nvidia)
        execute.command.inject()
        expected = execute.bare(program, 0).stdout
        gives = 260 * KIB if nvidia else GIB
        execute.command.inject(discrete=1, late=1, nvidia=nvidia, gives=gives)
        assert execute.run(program, *options).stdout == expected
        assert passes_of(execute) > 0


# ---- Passes


def simulate(execute, *words):
    """Runs 64 steps with two full reads, at six times the budget."""
    name, *source = words
    height = {"heat": 3072, "fdtd": 2048}[name]
    index = execute.command.device.id.split(":")[1]
    program = [SIMULATION, index, name, "256", str(height), "64", "2", *source]
    bare = json.loads(execute.bare(program, 0).stdout)
    assert json.loads(execute.run(program, "--memory", MIB).stdout)["hash"] == bare["hash"]
    assert execute.report["peak_requested_bytes"] == 6 * MIB
    assert {kernel["ran"] for kernel in execute.report["kernels"]} == {"streamed"}


@pytest.mark.parametrize("words", ["heat kernel", "heat write", "heat fill", "fdtd kernel"])
def test_a_point_source_and_a_wait_at_each_step_end_no_pass(anywhere, words):
    simulate(anywhere, *words.split())
    assert anywhere.report["restored_bytes"] <= 8 * 6 * MIB


def test_the_driver_counts_what_the_report_does(execute):
    execute.command.inject()
    simulate(execute, "heat", "kernel")
    counts, report = execute.command.counts, execute.report
    assert counts["bytes_written"] == report["restored_bytes"]
    assert report["peak_device_bytes"] <= counts["peak_bytes"] <= MIB
    assert sum(buffer["restored_bytes"] for buffer in report["buffers"]) == report["restored_bytes"]


@pytest.mark.parametrize(
    ("way", "passes"),
    [(0, 1), (1, 1), (2, 1), (3, 4), (4, 4)],
    ids=["finish", "wait", "poll", "callback", "timing"],
)
def test_only_what_could_show_a_result_runs_the_launches(anywhere, way, passes):
    """The one pass of the first three is at exit."""
    anywhere.compare(anywhere.client("waits", way), "--memory", MIB)
    assert passes_of(anywhere) == passes
    anywhere.compare(anywhere.client("waits", way), "--memory", MIB, "--eager")
    assert passes_of(anywhere) == 4


@pytest.mark.parametrize("options", [[], ["--eager"]], ids=["recorded", "eager"])
def test_a_delay_in_queueing_does_not_make_profiled_launches_overlap(execute, options):
    execute.command.inject(marker_ms=300)
    execute.compare(execute.client("waits", 4), "--memory", MIB, *options)
    assert passes_of(execute) == 4


@pytest.mark.parametrize("way", range(3), ids=["write", "fill", "copy"])
def test_changing_a_buffer_of_parameters_ends_no_pass(anywhere, way):
    give_kernel(anywhere, "out[I] = out[I] * in[out[I] % 4] + in[1];")
    anywhere.compare(anywhere.client("parameters", way), "--memory", MIB)
    assert passes_of(anywhere) == 1


def test_reading_a_few_bytes_moves_only_those(execute):
    execute.command.inject()
    moved = []
    for peeks in (0, 64):
        execute.compare(execute.client("peeks", peeks), "--memory", 3 * MIB)
        assert passes_of(execute) == 1
        moved.append(execute.command.counts["bytes_read"])
    assert moved[0] < BUFFER_BYTES
    assert 0 < moved[1] - moved[0] <= 2 * 64 * 4


def test_a_program_that_fits_is_left_alone(execute):
    execute.command.inject()
    program = execute.client("cycle", 3, MIB, 2)
    execute.bare(program, 0)
    bare = execute.command.counts
    outcome = execute.run(program, "--memory", "3M")
    assert execute.command.counts == bare
    assert "step_words: resident in 6 launches" in outcome.stderr


def test_a_crowded_card_streams_without_a_budget(execute):
    execute.use_card(MIB, discrete=1)
    assert execute.run(execute.client("cycle", 2, 8 * MIB, 20)).stdout == "intact\n"
    assert kernels_of(execute)["step_words"]["ran"] == "streamed"
    assert passes_of(execute) <= 2


# ---- What the program sees


def test_a_callback_may_queue_commands(anywhere):
    anywhere.environment["POCL_MAX_PTHREAD_COUNT"] = "1"
    anywhere.compare(anywhere.client("nested"), "--memory", MIB)
    assert kernels_of(anywhere)["step_words"]["streamed_launches"] == 2


@pytest.mark.parametrize("scenario", ["overtaking", "parked"])
def test_other_commands_may_wait_for_a_user_event(execute, scenario):
    execute.compare(execute.client(scenario), "--memory", MIB)


def test_the_programs_own_memory_behind_a_buffer(anywhere):
    is_cpu = anywhere.command.device.facts["type"].lower() == "cpu"
    if is_cpu:
        anywhere.use_card(GIB, discrete=1)
    anywhere.compare(anywhere.client("lent", int(is_cpu)), "--memory", MIB)
    assert {kernel["ran"] for kernel in anywhere.report["kernels"]} == {"streamed"}


def test_invalid_commands_give_the_drivers_errors(anywhere):
    anywhere.compare(anywhere.client("errors"), "--memory", MIB)


@pytest.mark.parametrize("way", [0, 1], ids=["read", "callback"])
def test_a_late_failure_reaches_the_next_call_that_can_report_it(execute, way):
    program = execute.client("failing", way)
    *_, other_buffer = execute.bare(program, 0).stdout.split()
    execute.command.inject(bad_kernel=2)
    outcome = execute.run(program, "--memory", MIB, "--html", "page.html")
    cause, finish, next_finish, status, wait, read, launch, other = outcome.stdout.split()
    assert (finish, next_finish) == (OUT_OF_RESOURCES if way else "0", "0")
    assert {cause, status, read, launch} == {OUT_OF_RESOURCES}
    assert (wait, other) == (ERROR_IN_WAIT_LIST, other_buffer)
    assert_mentions(outcome.stderr, "error: recorded commands failed", "step_words")
    assert "recorded commands failed" in (execute.folder / "page.html").read_text()


def test_a_kernel_that_prints_runs_at_once(execute):
    give_kernel(execute, 'out[I] = in[I] + 1; if (I == 77777) printf("%u\\n", in[I]);')
    assert run_given(execute)["ran"] == "streamed"


# ---- Which kernels stream


@pytest.mark.parametrize(
    ("body", "oddity", "reason", "line"),
    [
        ("uint at = in[I];\nout[I] = in[at % 1000003];", 0, "in has no window: its index dep", 4),
        ("out[I] = in[I] + in[I ^ 0x80000];", 0, "in has no window", 3),
        ("out[I] = in[I] + 0 * get_local_id(0);", 1, "the size of its groups", None),
        ("out[I] = in ? in[I] : 7;", 2, "in is null", None),
    ],
    ids=["data", "far apart", "open groups", "null pointer"],
)
def test_a_kernel_that_cannot_stream_says_why(anywhere, body, oddity, reason, line):
    give_kernel(anywhere, body)
    kernel = run_given(anywhere, 0, oddity)
    assert (kernel["ran"], kernel["whole_launches"], kernel["line"]) == ("whole", 3, line)
    assert reason in kernel["reason"]


def test_the_summary_and_the_page_show_the_line(execute):
    code = "out[I] = in[in[I] % 1000003] < 5 && I > 0;"
    give_kernel(execute, code)
    outcome = execute.run(execute.client("given"), "--memory", MIB, "--html", "page.html")
    reason = "given: whole in 3 launches, because the array in has no window"
    assert_mentions(outcome.stderr, reason, f"line 3: {code}")
    escaped = code.replace("&", "&#38;").replace("<", "&#60;").replace(">", "&#62;")
    assert f"line 3: {escaped}" in (execute.folder / "page.html").read_text()


def test_a_declaration_is_not_believed(execute):
    source = HEAD.replace("kernel", "// spillway: read in[i0], overwrite out[i0]\nkernel")
    (execute.folder / "given.cl").write_text(source + "out[I] = in[in[I] % 1000003];\n}\n")
    assert run_given(execute)["ran"] == "whole"


def test_a_variable_that_outlives_a_launch_keeps_its_kernel_whole(execute):
    execute.environment["CLIENT_OPTIONS"] = "-cl-std=CL2.0"
    give_kernel(execute, "out[I] = in[I] + base;", "global uint base = 4;\n")
    kernel = run_given(execute)
    assert (kernel["ran"], kernel["line"]) == ("whole", 1)


def test_checksums_keep_kernels_whole(execute):
    give_kernel(execute, "out[I] = in[I] + 1;")
    assert "--checksum" in run_given(execute, options=["--checksum"])["reason"]


@pytest.mark.parametrize(
    ("options", "oddity", "ran"),
    [
        ("-D FACTOR=3 -I . -Werror", 0, "streamed"),
        ("-DFACTOR=(1+2)  -I. -cl-mad-enable", 4, "streamed"),
        ("-DFACTOR='3' -I.", 0, "whole"),
    ],
    ids=["apart", "moved away", "quotes"],
)
def test_build_options(execute, options, oddity, ran):
    execute.environment["CLIENT_OPTIONS"] = options
    (execute.folder / "given.h").write_text("#define STEP 2\n")
    give_kernel(execute, "out[I] = FACTOR * in[I] + STEP;", '#include "given.h"\n')
    assert run_given(execute, 0, oddity)["ran"] == ran


def test_a_header_that_has_changed_since_the_build_is_not_used(execute):
    execute.environment["CLIENT_OPTIONS"] = "-I."
    give_kernel(execute, "out[I] = in[I] + STEP;", '#include "given.h"\n')
    header, program = execute.folder / "given.h", execute.client("given", 0, 3)
    header.write_text("#define STEP 2\n")
    expected = execute.bare(program, 0).stdout
    header.write_text("#define STEP 2\n")
    assert execute.run(program, "--memory", MIB).stdout == expected
    assert "a header has changed" in kernels_of(execute)["given"]["reason"]


def test_another_folders_header_is_not_used(execute):
    """The binary is made in one folder, and loaded in another that has a header of its own."""
    execute.environment["CLIENT_OPTIONS"] = "-I."
    give_kernel(execute, "out[I] = in[I] + STEP;", '#include "given.h"\n')
    (execute.folder / "other").mkdir()
    (execute.folder / "other" / "given.h").write_text("#define STEP 3\n")
    (execute.folder / "given.h").write_text("#define STEP 2\n")
    execute.run(execute.client("given", 1))
    shutil.copy(execute.folder / "given.bin", execute.folder / "other")
    execute.folder /= "other"
    assert run_given(execute, 1)["ran"] == "streamed"


def test_denormals_are_flushed_if_the_program_says_so(anywhere):
    anywhere.environment["CLIENT_OPTIONS"] = "-cl-denorms-are-zero"
    give_kernel(anywhere, "out[I] = as_uint(as_float(in[I]) * 3.0f) + 1;")
    assert run_given(anywhere)["ran"] == "streamed"


def test_a_cached_binary_streams_on_the_second_run(anywhere):
    cache = anywhere.folder / "cache"
    anywhere.environment.update(CLIENT_OPTIONS="-DSTEP=2", SPILLWAY_CACHE_DIR=str(cache))
    give_kernel(anywhere, "out[I] = in[I] + STEP;")
    anywhere.run(anywhere.client("given", 1))
    (anywhere.folder / "given.cl").unlink()
    assert run_given(anywhere, 1)["ran"] == "streamed"
    shutil.rmtree(cache)
    assert "empty that cache" in run_given(anywhere, 1)["reason"]


# ---- Buffers past the largest allocation


def test_a_refused_buffer_is_explained(execute):
    execute.command.inject(claims_block=MIB)
    outcome = execute.run(execute.client("cycle", 1, 3 * MIB, 1), "--html", "page.html", status=1)
    advice = "3 MiB was refused, since the device's largest allocation is 1 MiB; --max-alloc 3M"
    assert_mentions(outcome.stderr, "OpenCL error -61", advice, "make_item")
    assert "allocated no memory" not in outcome.stderr
    assert advice in (execute.folder / "page.html").read_text()
    execute.run(execute.client("cycle", 1, 3 * MIB, 1), "--max-alloc", "2M", status=1)
    assert execute.report["devices"][0]["oversized"]["bytes"] == 3 * MIB


@pytest.mark.parametrize("budget", [[], ["--memory", "2M"]], ids=["no budget", "budget"])
@pytest.mark.parametrize("scenario", ["peeks 8", "lent 1", "errors", "nested", "parked"])
def test_max_alloc_grants_larger_buffers(execute, scenario, budget):
    program = execute.client(*scenario.split())
    expected = execute.bare(program, 0).stdout
    execute.command.inject(claims_block=MIB)
    assert execute.run(program, "--max-alloc", "4M", *budget).stdout == expected
    assert execute.command.counts["largest_block"] <= MIB


def test_max_alloc_is_what_the_program_is_told(execute):
    execute.command.inject(claims_block=MIB)
    told = [execute.run(execute.client("largest"), "--max-alloc", size) for size in ("1T", "1K")]
    assert [int(outcome.stdout) for outcome in told] == [1 << 40, MIB]


def test_an_oversized_buffer_cannot_run_whole(execute):
    give_kernel(execute, "out[I] = in[in[I] % 1000003];")
    execute.command.inject(claims_block=MIB)
    outcome = execute.run(execute.client("given"), "--max-alloc", "4M", status=1)
    assert_mentions(outcome.stderr, "OpenCL error -4", "depends on data", "largest allocation")
