"""Several devices give what one gives, and survive what can be survived."""

import fcntl
import json
import os
import select
import subprocess
import time

import numpy as np
import pytest

from tests.devices import accumulators, library_cases
from tests.support import backwards
from tests.support.command import (
    FAILURE,
    HANG_SECONDS,
    WRONG_COMMAND,
    assert_mentions,
    listed_devices,
)
from tests.support.kernels import AXPY, COPY, HISTOGRAM, assert_same_bits, histogram, noise, stencil
from tests.support.paths import BUILD

DRIVERS = {"POCL_DEVICES": "pthread pthread pthread", "RUSTICL_ENABLE": "llvmpipe"}
COUNT = 1 << 16


def opencl_devices():
    return [device.facts for device in listed_devices(**DRIVERS) if device.language == "opencl"]


def pocl_ids():
    ids = [each["id"] for each in opencl_devices() if "Portable" in each["platform"]]
    if len(ids) < 3:
        pytest.skip("no PoCL that offers several devices")
    return ids


@pytest.fixture
def pair():
    return ",".join(pocl_ids()[:2])


@pytest.fixture
def unlike():
    """PoCL beside a GPU if there is one, else beside another driver for the CPU."""
    others = [each for each in opencl_devices() if "Portable" not in each["platform"]]
    if not others:
        pytest.skip("no OpenCL device besides PoCL's")
    return f"{pocl_ids()[0]},{min(others, key=lambda each: each['type'].lower() != 'gpu')['id']}"


@pytest.fixture
def several(cli):
    cli.environment.update(DRIVERS, SPILLWAY_SHARES="1,1")
    return cli


@pytest.fixture
def faulty(layered):
    layered.environment.update(DRIVERS, SPILLWAY_SHARES="1,1")
    return layered


def number_of(device_id):
    """The fault layer counts devices from 1."""
    return int(device_id.split(":")[1]) + 1


@pytest.mark.parametrize(
    ("case", "count", "shares", "arguments"),
    [
        ("random_chains", 3, "3,1,2", (0, 6)),
        ("random_chains", 2, "measured", (100, 4)),
        ("random_chains_with_an_extent", 2, "2,1", ()),
        ("devices_of_one_driver_run_one_kernel_at_once", 3, "1,2,3", ()),
        ("devices_of_one_model_keep_the_bits_of_floats", 2, "2,3", ()),
        ("cancelling_stops_all_devices_and_poisons_the_results", 2, "1,1", ()),
        ("accumulators_count_their_starting_values_once", 2, "1,1", ()),
        ("reductions_and_maps_keep_their_bits", 2, "1,1", ()),
        ("resident_data_stays_where_it_is", 2, "1,1", ()),
        ("cpus_use_zero_copy", 1, "measured", ()),
        ("cpus_use_zero_copy", 2, "measured", ()),
        ("callbacks_stay_on_the_callers_thread", 2, "1,1", ()),
    ],
    ids=str,
)
def test_the_library_on_pocls_devices(several, case, count, shares, arguments):
    several.environment["SPILLWAY_SHARES"] = shares
    if shares == "measured":
        del several.environment["SPILLWAY_SHARES"]
    several.call_function(getattr(library_cases, case), ",".join(pocl_ids()[:count]), *arguments)


def test_random_chains_on_unlike_devices(several, unlike):
    several.call_function(library_cases.random_chains, unlike, 200, 2)


def test_accumulators_of_every_type_and_operation(several):
    several.environment["SPILLWAY_SHARES"] = "1,1,1"
    several.call(accumulators.prepare(several, f"--device {','.join(pocl_ids())}"))
    accumulators.check(several)


@pytest.fixture
def gpu_and_cpu(layered):
    if any(each["type"].lower() == "gpu" for each in opencl_devices()):
        pytest.skip("a real GPU would lead")
    layered.inject(discrete=1, only_device=1)
    layered.environment.update(DRIVERS, RUSTICL_ENABLE="")
    return layered


def test_a_cpu_joins_exact_formulas_unasked_once_it_has_nothing_to_compile(gpu_and_cpu):
    gpu_and_cpu.environment["SPILLWAY_CACHE_DIR"] = str(gpu_and_cpu.folder / "cache")
    gpu_and_cpu.call_function(library_cases.unasked_cpu_with_cold_caches, seconds=HANG_SECONDS)
    gpu_and_cpu.call_function(library_cases.unasked_cpu_with_warm_caches)


def test_compiling_for_a_cpu_outlasts_the_program(gpu_and_cpu):
    cache = gpu_and_cpu.folder / "cache"
    gpu_and_cpu.environment["SPILLWAY_CACHE_DIR"] = str(cache)
    gpu_and_cpu.call_function(library_cases.sums_that_end_without_a_cpu)
    deadline = time.monotonic() + HANG_SECONDS
    while not any(entry.read_bytes().endswith(b"warm") for entry in cache.glob("?" * 16)):
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_compiling_for_a_cpu_keeps_no_pipe_of_the_program_open(tmp_path):
    reading, writing = os.pipe()
    # The cache's lock keeps the detached process waiting.
    with (tmp_path / ".lock").open("w") as lock, os.fdopen(reading) as pipe:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        (tmp_path / "request").write_text("cut short")
        with (tmp_path / "request").open() as request:
            subprocess.run(
                [BUILD / "lib" / "spillway" / "spillway-examiner", "warm-up", ""],
                stdin=request,
                pass_fds=[writing],
                env={**os.environ, "SPILLWAY_CACHE_DIR": str(tmp_path)},
                check=True,
            )
        os.close(writing)
        assert select.select([pipe], [], [], 0)[0]


def test_without_a_cache_the_gpu_sums_alone(gpu_and_cpu):
    gpu_and_cpu.environment["SPILLWAY_CACHE_DIR"] = "/dev/null/cache"
    gpu_and_cpu.call_function(library_cases.sums_that_end_without_a_cpu)


def test_a_cpu_unasked_takes_no_reduction_out_of_a_shared_pass(gpu_and_cpu):
    gpu_and_cpu.call_function(library_cases.reductions_beside_an_unasked_cpu)


def test_the_report_says_what_each_device_did(several, pair):
    grid = noise((2000, 64))
    outcome = several.run_stencil(grid, 9, f"--memory 200K --device {pair} --trace trace.json")
    devices = several.report["devices"]
    assert [each["id"] for each in devices] == pair.split(",")
    assert all(4 < each["launches"] < 5 for each in devices)
    assert all(0 < each["peak_device_bytes"] <= 200 * 1024 for each in devices)
    assert several.report["bytes_to_device"] == sum(each["bytes_to_device"] for each in devices)
    assert several.report["bytes_to_device"] < 1.1 * grid.nbytes
    assert_mentions(outcome.stderr, *pair.split(","))
    events = json.loads((several.folder / "trace.json").read_text())["traceEvents"]
    assert {event["pid"] for event in events if event.get("cat") == "kernel"} == {1, 2}


def test_a_written_whole_array_keeps_a_launch_on_one_device(several, pair):
    x = noise(COUNT)
    line = f"bins=zeros:16 n=x.size --access 'read x[i0], write bins[*]' --device {pair}"
    outcome = several.gives(HISTOGRAM, line, {"x": x}, bins=histogram(x))
    assert_mentions(outcome.stderr, "one device", "bins")
    assert several.report["devices"][1]["tiles"] == 0


def test_a_device_whose_compiler_refuses_the_kernel_is_left_out(several, unlike):
    x, line = noise(COUNT, np.int32), f"n=x.size --device {unlike}"
    several.gives(COPY, line, {"x": x}, y=x)
    lead, other = (each["id"] for each in several.report["devices"])
    test = "ifndef" if lead in pocl_ids() else "ifdef"
    source = f"#{test} POCL_DEVICE_ADDRESS_BITS\n#error not here\n#endif\n{COPY}"
    assert_mentions(several.gives(source, line, {"x": x}, y=x).stderr, other, "no part")


@pytest.mark.parametrize(("choice", "is_several"), [("cpu", False), ("all", True)])
def test_a_kind_means_one_cpu_and_all_means_all(several, choice, is_several):
    del several.environment["SPILLWAY_SHARES"]
    several.environment["RUSTICL_ENABLE"] = ""
    pocl_ids()
    several.run(COPY, f"x=zeros:8 n=8 -o y=y.npy --device {choice}")
    assert (len(several.report["devices"]) > 1) == is_several


def test_a_plan_covers_one_device_and_says_so(several, pair):
    assert_mentions(several.plan(COPY, f"x=zeros:8 n=8 --device {pair}").stderr, "one device")


@pytest.mark.parametrize("shares", ["1", "1,0", "1,2,3", "1,-1", "1,x"])
def test_fixed_shares_must_suit_the_devices(several, pair, shares):
    several.environment["SPILLWAY_SHARES"] = shares
    line = f"x=zeros:8 n=8 -o y=y.npy --device {pair}"
    several.fails((FAILURE, WRONG_COMMAND), COPY, line, "SPILLWAY_SHARES")


@pytest.mark.parametrize("quietly", [False, True])
@pytest.mark.parametrize("victim", [0, 1])
def test_a_failed_devices_work_goes_to_the_others(faulty, pair, victim, quietly):
    x, failing = noise(COUNT), pair.split(",")[victim]
    faulty.inject(only_device=number_of(failing), bad_kernel=3, fails_quietly=quietly)
    options, inputs = f"--memory 48K --device {pair}", {"x": x, "bins": np.full(16, 5, np.uint32)}
    faulty.gives(HISTOGRAM, f"n=x.size --steps 2 {options}", inputs, bins=5 + 2 * histogram(x))
    outcome = faulty.run_stencil(x.reshape(-1, 64), options=options)
    assert_mentions(outcome.stderr, "take over", failing)
    assert [each["failed"] for each in faulty.report["devices"]] == [victim == 0, victim == 1]


@pytest.mark.parametrize("victim", [0, 1])
def test_a_failure_that_spoils_an_input_ends_the_run_cleanly(faulty, pair, victim):
    faulty.save(x=noise(COUNT), y=noise(COUNT, seed=1))
    failing = pair.split(",")[victim]
    faulty.inject(only_device=number_of(failing), bad_kernel=3, fails_quietly=True)
    line = f"x=x.npy y=y.npy a=3 n=x.size -o y=y.npy --memory 48K --device {pair}"
    faulty.fails(FAILURE, AXPY, line, "axpy", failing)


def test_float_bits_in_an_integer_accumulator_stay_on_one_device(several, pair):
    source = """\
// spillway: read x[i0], reduce(+) total
kernel void count(global const uint *x, global uint *total) {
    uint old = *total, seen;
    while ((seen = atomic_cmpxchg(total, old, as_uint(as_float(old) + 1.0f))) != old)
        old = seen;
}
"""
    outcome = several.run(source, f"x=zeros:8192 total=zeros:1 -o total=t.npy --device {pair}")
    assert_mentions(outcome.stderr, "one device", "total")
    assert several.load("t").view(np.float32).tolist() == [8192]


@pytest.mark.parametrize("count", [1, 2])
def test_an_accumulator_that_the_kernel_reads_is_not_divided(several, pair, count):
    source = """\
// spillway: read x[i0], reduce(+) bins
kernel void saturating(global const uint *x, global uint *bins) {
    uint bin = x[get_global_id(0)];
    if (bins[bin] < 255)
        atomic_inc(bins + bin);
}
"""
    line = (
        f"bins=zeros:16 -o bins=bins.npy --memory 64K --device {','.join(pair.split(',')[:count])}"
    )
    outcome = several.run(source, line, x=noise(COUNT) % 16)
    assert "does more with bins than its declared `reduce`" in outcome.stderr
    # As in a plain launch, each further thread may pass the test before a bin is full.
    bins = several.load("bins")
    assert 255 <= bins.min() <= bins.max() < 255 + min(os.cpu_count(), 255)


def test_indices_that_run_backwards(several, pair):
    line, expected = backwards.prepare_chain(several)
    outcome = several.call(several.words(f"{line} --device {pair} --report {several.report_path}"))
    assert_same_bits(np.load(several.folder / "out.npy"), expected)
    assert_mentions(outcome.stderr, "scatter runs on one device, because it writes out backwards")
    assert all(each["launches"] > 1 for each in several.report["devices"])


def test_devices_share_snapshots_and_checkpoints(several, pair):
    grid = noise((2048, 512))
    options = "--memory 1M --every 3 -o out=u@step.npy --checkpoint state --resume"
    several.run_stencil(grid, 7, f"{options} --device {pair}")
    assert all(each["tiles"] for each in several.report["devices"])
    several.run_stencil(grid, 10, options)
    several.assert_saved(**{f"u{step}": stencil(grid, step) for step in (3, 6, 7, 9)})
