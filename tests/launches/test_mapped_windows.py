"""Undeclared structures of arrays, which stream through mapped windows on CUDA.

Each case is a function of a device and its granule. It runs on every CUDA card, and in a process of
its own on the driver's double, whose granule is small enough for interpreted kernels.
"""

import json
import os

import numpy as np
import pytest

from spillway import Context, Grid
from tests.support.command import GIB, KIB, MIB, Command, Device, assert_mentions
from tests.support.cuda_double import INTERPRETED, double_environment
from tests.support.layers import SOURCE, Geometry, Player, check_random_chain, swapping
from tests.support.paths import ROOT

ROUNDS = int(os.environ.get("SPILLWAY_TEST_ROUNDS", "1"))
DOUBLE_GRANULE = 4 * KIB


def geometry(granule, layers, **others):
    """A layer has a little over 32 granules."""
    w = 100 * max(1, granule // 2**16)
    return Geometry(layers, w, 8 * granule // w + 7, **others)


def run_in_a_fifth(device, shape, steps, kept=(0, 1)):
    with Context(device, memory=8 * shape.words // 5) as context:
        Player(context).check(shape, steps, kept)
        report = context.report()
    assert report.peak_device_bytes <= report.budget_bytes
    return report


def swapped_steps_share_one_pass(device, granule):
    shape = geometry(granule, 5)
    report = run_in_a_fifth(device, shape, swapping("pull", 6, halo=1), kept=[0])
    assert report.passes == 1
    assert report.bytes_to_device == report.bytes_from_device == 4 * shape.words


def guarded_steps_between_a_header_and_a_tail(device, granule):
    shape = geometry(granule, 3, at=77, padding=13, tail=1001)
    assert run_in_a_fifth(device, shape, swapping("inner", 4, halo=1)).passes == 1


def only_the_used_layers_move(device, granule):
    shape = geometry(granule, 6)
    steps = [("add", 0, 0, {"source": 4, "target": 1, "halo": 2})] * 3
    report = run_in_a_fifth(device, shape, steps)
    assert report.passes == 1
    assert report.bytes_to_device <= 2 * 4 * shape.pitch
    assert report.bytes_from_device == 4 * shape.pitch


def launches_on_one_layer_or_one_row_join_the_pass(device, granule):
    extras = [
        ("add", 0, 1, {"source": 2, "target": 0, "halo": 0}),
        ("wall", 1, 1, {"source": 0, "target": 3, "row": 0}),
    ]
    there, back = swapping("pull", 2, halo=1)
    assert run_in_a_fifth(device, geometry(granule, 4), [there, *extras, back] * 2).passes == 1


def a_read_across_layers_keeps_its_array_whole(device, granule):
    shape = geometry(granule, 3)
    with Context(device, memory=shape.words) as context:
        player = Player(context)
        arrays = [context.zeros(shape.words, np.uint32) for _ in range(2)]
        context.run([player.bind(shape, arrays, ("cross", 0, 1, {}))])
        context.finish()
        assert {array.name: array.access for array in context.report().arrays} == {
            "in": "whole",
            "out": "inferred",
        }
        player.check(shape, swapping("cross", 2))


def a_test_of_the_launch_passes(device, granule):
    shape = geometry(granule, 3)
    with Context(device, memory=4 * shape.words) as context:
        player = Player(context)
        arrays = [context.array(np.arange(shape.words, dtype=np.uint32)) for _ in range(2)]
        player.bind(shape, arrays, ("pull", 0, 1, {"halo": 1})).verify()
        player.check(shape, swapping("pull", 2, halo=1))


def a_declared_array_streams_beside_layers(device, granule):
    source = """
    // spillway: read x[i0]
    __global__ void spread(const unsigned *x, unsigned *p, long n) {
        long i = (long)blockIdx.x * blockDim.x + threadIdx.x;
        for (int k = 0; i < n && k < 3; k++)
            p[k * n + i] += x[i + x[i] / 1000] + k;
    }"""
    n = 8 * granule + 5
    x, p = np.arange(n, dtype=np.uint32) % 1000, np.ones((3, n), np.uint32)
    with Context(device, memory=4 * n) as context:
        context.kernel("spread.cu", source=source)(Grid((n,), (64,)), x=x, p=p, n=n)
        report = context.report()
    assert {array.name: array.access for array in report.arrays} == {
        "x": "sampled",
        "p": "inferred",
    }
    assert np.array_equal(p, 1 + x + np.arange(3)[:, None])


def random_chains(device, granule):
    # A card's cases are five hundred times as large.
    for seed in range((12 if granule == DOUBLE_GRANULE else 4) * ROUNDS):
        check_random_chain(device, granule, seed)


CASES = [
    swapped_steps_share_one_pass,
    guarded_steps_between_a_header_and_a_tail,
    only_the_used_layers_move,
    launches_on_one_layer_or_one_row_join_the_pass,
    a_read_across_layers_keeps_its_array_whole,
    a_test_of_the_launch_passes,
    a_declared_array_streams_beside_layers,
    random_chains,
]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)


@each_case
def test_on_a_card(device, case):
    if device.language != "cuda":
        pytest.skip("only CUDA has mapped windows")
    case(device.id, device.facts["granule_bytes"])


class Double(Command):
    def __init__(self, folder, sources):
        super().__init__(folder, Device("cuda:0"), sources)
        self.environment["SPILLWAY_CUDA_DOUBLE_COUNTS"] = str(self.counts_path)
        self.has()
        self.write("layers.cu", SOURCE)
        if "NVRTC" in self.line("infer layers.cu:flat", None).stderr:
            pytest.skip("no NVRTC")

    def has(self, **settings):
        self.environment.update(
            double_environment(**{**INTERPRETED, "granule": DOUBLE_GRANULE, **settings})
        )

    @property
    def counts(self):
        return json.loads(self.counts_path.read_text().splitlines()[-1])

    def pull(self, options, shape):
        """Runs four steps through the command. Returns the result, and the notes."""
        line = (
            f"at=0 pitch={shape.pitch} w={shape.w} h={shape.h} layers={shape.layers} halo=1 "
            f"--steps 4 --swap in,out -o in=result.npy {options}"
        )
        start = np.arange(shape.words, dtype=np.uint32)
        (self.folder / "result.npy").unlink(missing_ok=True)
        notes = self.run("layers.cu:pull", line, **{"in": start}).stderr
        return self.load("result"), notes


@pytest.fixture
def double(tmp_path, sources):
    return Double(tmp_path, sources)


@each_case
def test_on_the_double(double, case):
    double.call_function(case, "cuda:0", DOUBLE_GRANULE)
    assert double.counts["objects"] == double.counts["device_bytes"] == 0


def test_the_budget_counts_granules(double):
    shape = geometry(DOUBLE_GRANULE, 5)
    in_core, _ = double.pull("", shape)
    streamed, notes = double.pull("--memory 200K", shape)
    assert np.array_equal(streamed, in_core)
    assert (notes.count("whole"), double.counts["kernel_host_bytes"]) == (0, 0)
    assert double.counts["peak_device_bytes"] <= 200 * KIB


@pytest.mark.parametrize(
    ("settings", "options", "is_whole"),
    [
        ({"memory": 600 * KIB, "unavailable": 350 * KIB}, "", False),
        ({"cards": 2, "later_architecture": 91}, "--memory 200K --device cuda:0,cuda:1", False),
        ({"maps_memory": 0}, "--memory 200K", True),
        ({}, "--memory 40K", True),
    ],
    ids=["refused memory", "two cards", "an old driver", "no room for granules"],
)
def test_other_circumstances_give_the_same_bits(double, settings, options, is_whole):
    shape = geometry(DOUBLE_GRANULE, 5)
    in_core, _ = double.pull("", shape)
    double.has(**settings)
    assert np.array_equal(double.pull(options, shape)[0], in_core)
    assert (double.counts["kernel_host_bytes"] > 0) == is_whole
    assert double.counts["objects"] == 0


def test_a_snapshot_shares_the_pass(double):
    shape = geometry(DOUBLE_GRANULE, 5)
    # After the swaps of four steps, `in` has the result of the third.
    third, _ = double.pull("", shape)
    double.pull("--memory 300K --every 3 -o out=u-@step.npy", shape)
    assert np.array_equal(double.load("u-3"), third)
    assert (double.report["passes"], double.report["bytes_to_device"]) == (1, 4 * shape.words)


def test_infer_says_that_its_clause_would_keep_the_array_whole(double):
    printed = double.line(f"infer {ROOT}/bench/kernels/cavity.cu").stdout
    assert_mentions(printed, "read in[*]", "write out[*]")
    assert printed.count("mapped windows") == 2
    assert "mapped" not in double.line("infer layers.cu:flat").stdout


def test_a_plan_for_a_card_makes_one_deep_pass(double):
    double.has(granule=2 * MIB, memory=80 * GIB)
    double.write("card.json", double.call(["devices", "--json"]).stdout)
    arrays = "in=zeros:9,12288,12288 w=12288 h=12288 -o in=- --swap in,out --steps 256"
    line = f"{arrays} --memory 2G --recorded card.json --json"
    plan = json.loads(double.plan(f"{ROOT}/bench/kernels/cavity.cu", line).stdout)
    assert (plan["passes"], plan["bytes_from_device"]) == (1, 9 * 4 * 12288**2)


def test_a_plan_times_its_sample_in_sparse_buffers(double):
    line = "in=zeros:9,400,100 w=100 h=400 -o in=- --swap in,out --steps 4 --memory 500K --json"
    plan = json.loads(double.plan(f"{ROOT}/bench/kernels/cavity.cu", line).stdout)
    assert plan["passes"] == 1
    assert double.counts["launches"] > 0
    assert double.counts["kernel_host_bytes"] == double.counts["objects"] == 0
