"""Several devices give what one gives, and survive what can be survived."""

import json
import os
import subprocess
import sys
from functools import cache

import numpy as np
import pytest

from tests.devices import accumulators
from tests.support.command import (
    COMMAND,
    FAILURE,
    HANG_SECONDS,
    assert_mentions,
    command_environment,
    fault_environment,
)
from tests.support.kernels import (
    AXPY,
    COPY,
    HISTOGRAM,
    STENCIL,
    STENCIL_BINDINGS,
    assert_same_bits,
    histogram,
    noise,
    stencil,
)
from tests.support.paths import ROOT

DRIVERS = {"POCL_DEVICES": "pthread pthread pthread", "RUSTICL_ENABLE": "llvmpipe"}
COUNT = 1 << 16


@cache
def opencl_devices():
    listing = subprocess.run(
        [COMMAND, "devices", "--json"],
        env={**command_environment(), **DRIVERS},
        stdout=subprocess.PIPE,
        check=True,
        timeout=HANG_SECONDS,
    )
    return [each for each in json.loads(listing.stdout)["devices"] if "opencl" in each["id"]]


def pocl_ids():
    ids = [each["id"] for each in opencl_devices() if "Portable" in each["platform"]]
    if len(ids) < 3:
        pytest.skip("no PoCL that offers several devices")
    return ids


@pytest.fixture
def twins():
    return ",".join(pocl_ids()[:2])


@pytest.fixture
def unlike():
    """PoCL beside a GPU if there is one, else beside another driver for the CPU."""
    others = [each for each in opencl_devices() if "Portable" not in each["platform"]]
    if not others:
        pytest.skip("no OpenCL device besides PoCL's")
    return f"{pocl_ids()[0]},{min(others, key=lambda each: each['type'].lower() != 'gpu')['id']}"


@pytest.fixture
def case(tmp_path):
    def run(name, devices, *arguments, shares="", **variables):
        environment = {**os.environ, **DRIVERS, "PYTHONPATH": str(ROOT), **variables}
        if shares:
            environment["SPILLWAY_SHARES"] = shares
        words = [
            sys.executable,
            "-m",
            "tests.devices.team_cases",
            name,
            devices,
            tmp_path,
            *arguments,
        ]
        outcome = subprocess.run(words, env=environment, capture_output=True, check=False)
        assert outcome.returncode == 0, outcome.stderr.decode()

    return run


@pytest.fixture
def team(cli):
    cli.environment.update(DRIVERS, SPILLWAY_SHARES="1,1")
    return cli


@pytest.fixture
def faulty(layered):
    layered.environment.update(DRIVERS, SPILLWAY_SHARES="1,1")
    return layered


def number_of(device_id):
    """As the fault layer counts."""
    return int(device_id.split(":")[1]) + 1


def test_random_chains_on_three_devices(case):
    case("random_chains", ",".join(pocl_ids()), "0", "6", shares="3,1,2")


def test_devices_of_one_driver_run_one_kernel_at_once(case):
    case("widening", ",".join(pocl_ids()), shares="1,2,3")


def test_random_chains_by_measured_speed(case, twins):
    case("random_chains", twins, "100", "4")


def test_random_chains_on_unlike_devices(case, unlike):
    case("random_chains", unlike, "200", "2", shares="1,1")


def test_random_chains_with_an_extent(case, twins):
    case("extents", twins, shares="2,1")


def test_cancelling_stops_all_devices_and_poisons_the_results(case, twins):
    case("cancelling", twins, shares="1,1")


def test_devices_of_one_model_keep_the_bits_of_floats(case, twins):
    case("floats", twins, shares="2,3")


def test_accumulators_count_their_starting_values_once(case, twins):
    case("accumulators", twins, shares="1,1")


def test_accumulators_of_every_type_and_operation(team):
    team.environment["SPILLWAY_SHARES"] = "1,1,1"
    team.call(accumulators.prepare(team, f"--device {','.join(pocl_ids())}"))
    accumulators.check(team)


def test_reductions_and_maps_keep_their_bits(case, twins):
    case("reductions", twins, shares="1,1")


def test_resident_data_stays_where_it_is(case, twins):
    case("residents", twins, shares="1,1")


@pytest.mark.parametrize("count", [1, 2])
def test_cpus_work_in_place(case, count):
    case("in_place", ",".join(pocl_ids()[:count]))


def test_callbacks_stay_on_the_callers_thread(case, twins):
    case("callbacks", twins, shares="1,1")


def test_only_exact_formulas_over_much_host_data_get_a_cpu_unasked(case, layered):
    if any(each["type"].lower() == "gpu" for each in opencl_devices()):
        pytest.skip("a real GPU would lead")
    faults = fault_environment(layered.counts_path, discrete=1, only_device=1)
    case("unasked_cpu", "", RUSTICL_ENABLE="", **faults)


def test_the_report_says_what_each_device_did(team, twins):
    grid = noise((2000, 64))
    team.save(grid=grid)
    line = f"{STENCIL_BINDINGS} --steps 9 --swap in,out --memory 200K -o out=out.npy"
    outcome = team.run(STENCIL, f"{line} --device {twins} --trace trace.json")
    assert_same_bits(team.load("out"), stencil(grid, 9))
    devices = team.report["devices"]
    assert [each["id"] for each in devices] == twins.split(",")
    assert all(4 < each["launches"] < 5 for each in devices)
    assert all(0 < each["peak_device_bytes"] <= 200 * 1024 for each in devices)
    assert team.report["bytes_to_device"] == sum(each["bytes_to_device"] for each in devices)
    assert team.report["bytes_to_device"] < 1.1 * grid.nbytes
    assert_mentions(outcome.stderr, *twins.split(","))
    events = json.loads((team.folder / "trace.json").read_text())["traceEvents"]
    assert {event["pid"] for event in events if event.get("cat") == "kernel"} == {1, 2}


def test_a_written_whole_array_keeps_a_launch_on_one_device(team, twins):
    x = noise(COUNT)
    team.save(x=x)
    access = "--access 'read x[i0], write bins[*]'"
    line = f"x=x.npy bins=zeros:16 n=x.size {access} -o bins=bins.npy --device {twins}"
    assert_mentions(team.run(HISTOGRAM, line).stderr, "one device", "bins")
    assert_same_bits(team.load("bins"), histogram(x))
    assert team.report["devices"][1]["tiles"] == 0


def test_a_device_whose_compiler_refuses_the_kernel_is_left_out(team, unlike):
    x = noise(COUNT, np.int32)
    team.save(x=x)
    team.run(COPY, f"x=x.npy n=x.size -o y=y.npy --device {unlike}")
    lead, other = (each["id"] for each in team.report["devices"])
    test = "ifndef" if lead in pocl_ids() else "ifdef"
    source = f"#{test} POCL_DEVICE_ADDRESS_BITS\n#error not here\n#endif\n{COPY}"
    outcome = team.run(source, f"x=x.npy n=x.size -o y=y.npy --device {unlike}")
    assert_mentions(outcome.stderr, other, "no part")
    assert_same_bits(team.load("y"), x)


@pytest.mark.parametrize(("choice", "is_several"), [("cpu", False), ("all", True)])
def test_a_kind_means_one_cpu_and_all_means_all(team, choice, is_several):
    del team.environment["SPILLWAY_SHARES"]
    team.environment["RUSTICL_ENABLE"] = ""
    pocl_ids()
    team.run(COPY, f"x=zeros:8 n=8 -o y=y.npy --device {choice}")
    assert (len(team.report["devices"]) > 1) == is_several


def test_a_plan_covers_one_device_and_says_so(team, twins):
    words = team.run_words(COPY, f"x=zeros:8 n=8 --device {twins}")
    assert_mentions(team.call(["plan", *words[1:]]).stderr, "one device")


@pytest.mark.parametrize("shares", ["1", "1,0", "1,2,3", "1,-1", "1,x"])
def test_fixed_shares_must_suit_the_devices(team, twins, shares):
    team.environment["SPILLWAY_SHARES"] = shares
    words = team.run_words(COPY, f"x=zeros:8 n=8 -o y=y.npy --device {twins}")
    with team.start(words) as process:
        assert_mentions(process.communicate(timeout=HANG_SECONDS)[1], "SPILLWAY_SHARES")
    assert process.returncode in (1, 2)


@pytest.mark.parametrize("quietly", [False, True])
@pytest.mark.parametrize("victim", [0, 1])
def test_a_failed_devices_work_goes_to_the_others(faulty, twins, victim, quietly):
    x = noise(COUNT)
    faulty.save(x=x, bins=np.full(16, 5, np.uint32), grid=x.reshape(-1, 64))
    only = number_of(twins.split(",")[victim])
    faulty.inject(only_device=only, bad_kernel=3, fails_quietly=quietly)
    options = f"--memory 48K --device {twins}"
    faulty.run(HISTOGRAM, f"x=x.npy bins=bins.npy n=x.size --steps 2 -o bins=sums.npy {options}")
    assert_same_bits(faulty.load("sums"), 5 + 2 * histogram(x))
    outcome = faulty.run(STENCIL, f"{STENCIL_BINDINGS} -o out=out.npy {options}")
    assert_same_bits(faulty.load("out"), stencil(x.reshape(-1, 64)))
    assert_mentions(outcome.stderr, "take over", twins.split(",")[victim])
    assert [each["failed"] for each in faulty.report["devices"]] == [victim == 0, victim == 1]


@pytest.mark.parametrize("victim", [0, 1])
def test_a_failure_that_spoils_an_input_ends_the_run_cleanly(faulty, twins, victim):
    faulty.save(x=noise(COUNT), y=noise(COUNT, seed=1))
    failing = twins.split(",")[victim]
    faulty.inject(only_device=number_of(failing), bad_kernel=3, fails_quietly=True)
    line = f"x=x.npy y=y.npy a=3 n=x.size -o y=y.npy --memory 48K --device {twins}"
    faulty.fails(FAILURE, AXPY, line, "axpy", failing)


def test_float_bits_in_an_integer_accumulator_stay_on_one_device(team, twins):
    source = """\
// spillway: read x[i0], reduce(+) total
kernel void count(global const uint *x, global uint *total) {
    uint old = *total, seen;
    while ((seen = atomic_cmpxchg(total, old, as_uint(as_float(old) + 1.0f))) != old)
        old = seen;
}
"""
    outcome = team.run(source, f"x=zeros:8192 total=zeros:1 -o total=t.npy --device {twins}")
    assert_mentions(outcome.stderr, "one device", "total")
    assert team.load("t").view(np.float32).tolist() == [8192]
