"""What a run tells its user: the report, the trace, the summary and the bar. And Ctrl-C."""

import collections
import contextlib
import json
import os
import pty
import re

import numpy as np
import pytest

from spillway._abi import Activity
from tests.support import c_api
from tests.support.command import FAILURE, KIB, assert_mentions
from tests.support.kernels import STENCIL, assert_same_bits, noise, stencil, stencil_line
from tests.support.package import like, load_kernel, stencil_steps

GRID = noise((2000, 128))
BUDGET = "--memory 256K"
LINE = stencil_line(options=f"--swap in,out {BUDGET}")


@pytest.fixture(autouse=True)
def files(request):
    for name in {"cli", "conforming", "layered"} & set(request.fixturenames):
        request.getfixturevalue(name).save(grid=GRID, out=np.arange(5))


def test_the_report_has_its_keys(cli):
    cli.run(STENCIL, LINE)
    report = cli.report
    assert (report["schema"], report["device"]) == (1, cli.device.id)
    assert (report["launches"], report["passes"], report["budget_bytes"]) == (1, 1, 256 * KIB)
    assert report["tiles"] >= 8
    assert 0 < report["peak_device_bytes"] <= 256 * KIB
    assert 0 <= report["planning_seconds"] <= report["seconds"]
    assert report["kernels_compiled"] + report["kernels_from_cache"] >= 1
    read, written = cli.reported_array("in"), cli.reported_array("out")
    assert (read["bytes"], read["place"], read["backing"]) == (GRID.nbytes, "streamed", "file")
    assert (read["bytes_from_device"], written["bytes_to_device"]) == (0, 0)
    assert read["bytes_to_device"] == report["bytes_to_device"] >= GRID.nbytes
    assert written["bytes_from_device"] == report["bytes_from_device"] == GRID.nbytes
    assert read["resident_bytes"] + written["resident_bytes"] <= 256 * KIB


def summary_row(summary, name):
    return re.split(r" {2,}", re.search(rf"^  {name} .*", summary, re.MULTILINE)[0].strip())


@pytest.mark.parametrize("steps", [2, 3])
def test_after_swaps_the_saved_array_has_its_download(cli, steps):
    summary = cli.run_stencil(GRID, steps, BUDGET).stderr
    assert cli.reported_array("in")["bytes_to_device"] >= GRID.nbytes
    assert cli.reported_array("in")["bytes_from_device"] == 0
    assert cli.reported_array("out")["bytes_from_device"] == GRID.nbytes
    cli.assert_traffic_adds_up()
    _, size, _, down, _ = summary_row(summary, "out")
    assert down == size
    assert "unknown" not in summary


def test_a_reduction_lists_its_partial_results(cli):
    cli.save(x=np.ones((1000, 1000), np.float32))
    line = f"reduce sum x x=x.npy --lanes 1000 --memory 170K --report {cli.report_path}"
    outcome = cli.line(line)
    assert outcome.stdout.split() == ["1000"] * 1000
    cli.assert_traffic_adds_up()
    assert_mentions(outcome.stderr, "partial results")


def test_the_traffic_of_an_array_in_host_memory_is_unknown(cli):
    options = f"--global w,h {BUDGET} --access 'read in[*], write out[i1][w]'"
    summary = cli.run_stencil(GRID, options=options).stderr
    assert [array["traffic_unknown"] for array in cli.report["arrays"]] == [True, False]
    assert summary_row(summary, "in")[2:4] == ["unknown", "unknown"]
    assert_mentions(summary, "traffic unknown for in", "crosses the bus", "at least")


def test_the_summary_goes_to_standard_error_without_a_bar(cli):
    outcome = cli.run(STENCIL, LINE)
    assert not outcome.stdout
    assert_mentions(outcome.stderr, "in", "out", "streamed")
    assert "\x1b" not in outcome.stderr


def test_a_terminal_gets_a_bar_with_rate_and_time_left(layered):
    layered.run(STENCIL, LINE)
    layered.inject(kernel_ms=1 + 1500 // layered.counts["kernels"])
    screen, terminal = pty.openpty()
    shown = b""
    with layered.start(layered.run_words(STENCIL, LINE), stderr=terminal) as process:
        os.close(terminal)
        # Linux ends a terminal's output with an error.
        with contextlib.suppress(OSError):
            while more := os.read(screen, 4096):
                shown += more
    os.close(screen)
    assert process.returncode == 0, shown
    assert re.search(rb"\r[^\r]*\d ?%[^\r]*B/s[^\r]*left", shown), shown


def test_the_trace_is_a_timeline_of_every_command(cli):
    cli.run_stencil(GRID, 5, f"{BUDGET} --trace trace.json")
    events = json.loads((cli.folder / "trace.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert all(event["ts"] >= 0 and event["dur"] >= 0 for event in slices)
    tracks = collections.defaultdict(list)
    for event in slices:
        tracks[event["pid"], event["tid"]].append(event)
    assert len(tracks) >= 3
    assert sum("stencil" in event["name"] for event in slices) >= cli.report["tiles"]
    # Perfetto drops slices of one track that overlap without nesting.
    for track in tracks.values():
        starts, lengths = np.array(sorted((event["ts"], event["dur"]) for event in track)).T
        assert np.all(starts[:-1] + lengths[:-1] <= starts[1:] + 0.01)


def test_traced_commands_add_up_to_the_report(device):
    events = []
    with c_api.open_context(device.id, 256 * KIB, trace=events.append) as context:
        a, b = context.array(GRID), like(context, GRID)
        result = stencil_steps(load_kernel(context, device, STENCIL), a, b, 3)
        assert_same_bits(result.numpy(), stencil(GRID, 3))
        report = context.report()
    moved = collections.Counter()
    for event in events:
        moved[event.activity] += event.bytes
        assert event.start <= event.end
    assert moved[Activity.UPLOAD] == report.bytes_to_device
    assert moved[Activity.DOWNLOAD] == report.bytes_from_device
    kernels = {(event.name, event.launch) for event in events if event.activity == Activity.KERNEL}
    assert kernels == {("stencil", launch) for launch in (1, 2, 3)}


@pytest.mark.parametrize("option", ["--trace", "--report"])
def test_an_unwritable_trace_or_report_is_named(cli, option):
    cli.fails(FAILURE, STENCIL, f"{LINE} {option} nowhere/file.json", "nowhere/file.json")


def interrupt(command, options, under_way):
    words = command.run_words(STENCIL, stencil_line(100_000_000, options))
    with command.unchanged():
        assert_mentions(command.interrupt(words, under_way)[1], "interrupted")
    assert not list(command.scratch.iterdir())


def test_ctrl_c_stops_a_streaming_run_and_leaves_files_alone(conforming):
    interrupt(conforming, f"{BUDGET} --host-memory 512K", conforming.uses_scratch)


def test_ctrl_c_stops_a_run_that_fits(layered):
    interrupt(layered, "--memory 64M", lambda _: layered.has_counted("kernels", 1))
