"""`spillway probe` on devices whose truth the fault layer sets."""

import ctypes
import json
import os
import re

import pytest

from spillway import _abi, _library
from tests.support.command import (
    FAILURE,
    FINDING,
    GIB,
    MIB,
    WRONG_COMMAND,
    assert_mentions,
    with_preload,
)
from tests.support.shell import limited

CLAIM = 20 * MIB


def near(truth):
    return pytest.approx(truth, rel=0.05)


@pytest.fixture
def probe(layered):
    """Runs the probe on a simulated clock, by which a kernel takes a millisecond."""
    layered.environment = with_preload(layered.environment, "libsimulated_clock.so")

    def run(options="", status=0, **faults):
        layered.inject(**{"claims": CLAIM, "discrete": True, "kernel_ms": 1, **faults})
        report = json.loads(layered.line(f"probe --json {options}", status).stdout)
        assert layered.counts["held_bytes"] == 0
        return report

    return run


@pytest.fixture
def printed(layered, probe):
    """Gives the rows of the printed table by their labels, and the verdict."""

    def run(options="", status=0, **faults):
        layered.inject(**{"claims": CLAIM, "discrete": True, "kernel_ms": 1, **faults})
        table, *_, verdict = layered.line(f"probe {options}", status).stdout.split("\n\n")
        rows = dict(re.split(r"  +", row.strip())[:2] for row in table.splitlines()[1:])
        return rows, verdict

    return run


def lower_bounds(rows):
    return {label: value for label, value in rows.items() if "at least" in value}


def mebibytes(pattern, verdict):
    return float(re.search(pattern.format(r"([\d.]+) MiB"), verdict)[1]) * MIB


def test_a_real_device_keeps_what_is_written(conforming):
    report = json.loads(conforming.line("probe --limit 64M --json").stdout)
    assert report["largest_block_bytes"] == report["allocatable_bytes"] == 64 * MIB
    assert report["corrupt_bytes"] == 0
    assert not report["refused"]
    for kind in ("pinned", "ordinary"):
        assert all(report[f"{kind}_{way}_rate"] > 0 for way in ("up", "down", "both"))


@pytest.mark.parametrize("late", [False, True], ids=["at once", "late"])
def test_a_device_gives_less_than_it_claims(probe, late):
    report = probe(claims=100 * CLAIM, gives=13 * MIB, late=late)
    assert report["global_bytes"] == 100 * CLAIM
    for key in ("largest_block_bytes", "allocatable_bytes", "resident_bytes"):
        assert report[key] == near(13 * MIB)
    assert (report["overcommits"], report["corrupt_bytes"], report["refused"]) == (False, 0, True)
    assert report["basis"]["allocatable_bytes"] == "measured"
    assert (report["free_bytes"], report["basis"]["free_bytes"]) == (None, "unknown")


def test_a_block_is_capped_at_60_percent(probe):
    report = probe(gives=CLAIM, gives_block=0.6 * CLAIM)
    assert report["largest_block_bytes"] == near(0.6 * CLAIM)
    assert report["allocatable_bytes"] == near(CLAIM)
    assert report["overcommits"] is False


@pytest.mark.parametrize("evicts", [False, True], ids=["spills new blocks", "evicts old ones"])
def test_a_device_overcommits_two_and_a_half_times(probe, evicts):
    # It keeps less than it claims, so that only the cliff can tell how much.
    report = probe(gives=2.5 * CLAIM, resident=0.8 * CLAIM, spill_ms=20, evicts=evicts)
    assert report["overcommits"] is True
    assert report["allocatable_bytes"] == near(2.5 * CLAIM)
    assert report["resident_bytes"] == near(0.8 * CLAIM)
    assert report["basis"]["resident_bytes"] == "inferred"
    assert report["bandwidth"][-1]["allocated_bytes"] == near(2.5 * CLAIM)
    assert report["corrupt_bytes"] == 0


def test_a_flipped_bit_is_a_finding(probe):
    report = probe(gives=CLAIM, gives_block=CLAIM / 2, flips_at=0.9 * CLAIM, status=FINDING)
    assert report["corrupt_bytes"] == 1
    assert report["allocatable_bytes"] == near(CLAIM)


def test_blocks_that_share_their_memory_are_a_finding(probe):
    report = probe(gives=CLAIM, wraps_at=CLAIM / 2, status=FINDING)
    assert report["corrupt_bytes"] == near(CLAIM / 2)


def test_a_device_that_never_refuses_is_probed_to_the_stated_limit(layered):
    layered.inject(claims=CLAIM)
    outcome = layered.line("probe")
    assert layered.counts["peak_bytes"] == pytest.approx(3 * CLAIM, abs=64)
    assert_mentions(outcome.stderr, "at most 60 MiB")
    assert_mentions(outcome.stdout, "overcommits", "may give more", "measured", "inferred", "#")


def test_an_early_limit_leaves_overcommitting_unknown(probe):
    report = probe("--limit=4M")
    assert report["allocatable_bytes"] == 4 * MIB
    assert report["basis"]["overcommits"] in {"unknown", "inferred"}


def test_the_verdict_on_a_device_that_refuses(printed):
    rows, verdict = printed(gives=12 * MIB, claims_block=5 * MIB)
    assert not lower_bounds(rows)
    assert mebibytes("You can use {} on", verdict) == near(12 * MIB)
    assert verdict.splitlines()[1:] == [
        "A single block can have up to 5 MiB, which is the driver's cap.",
        "The driver does not overcommit: it refused to give more.",
        "The data stayed intact: every byte that was tested kept what was written.",
    ]


def test_a_block_below_the_cap_is_not_called_the_cap(printed):
    _, verdict = printed(gives=CLAIM, gives_block=0.6 * CLAIM)
    assert mebibytes(r"block can have up to {}\.", verdict) == near(0.6 * CLAIM)


@pytest.mark.parametrize("limit", [4, 20], ids=["below the claim", "at the claim"])
def test_the_verdict_at_a_limit_knows_only_lower_bounds(printed, limit):
    rows, verdict = printed(f"--limit {limit}M", claims_block=8 * MIB)
    labels = ["total in smaller blocks", "of that, on the device"] + ["largest block"] * (limit < 8)
    assert lower_bounds(rows) == dict.fromkeys(labels, f"at least {limit} MiB")
    assert rows["overcommits"] == "?"
    block = "at least 4 MiB" if limit < 8 else "up to 8 MiB"
    assert_mentions(verdict, f"use at least {limit} MiB", "at its limit", block, "is unknown")
    assert "not overcommit" not in verdict


def test_the_verdict_on_a_driver_that_gives_more_than_it_claims(printed):
    rows, verdict = printed(claims_block=CLAIM)
    assert lower_bounds(rows) == {"total in smaller blocks": "at least 60 MiB"}
    assert_mentions(verdict, "The driver overcommits", "The excess of at least 40 MiB")
    assert "slower" not in verdict


@pytest.mark.parametrize(
    ("gives", "finding"), [(2.5, "driver overcommits"), (0.9, "probably overcommits")]
)
def test_the_verdict_on_a_cliff(printed, gives, finding):
    rows, verdict = printed(gives=gives * CLAIM, resident=0.5 * CLAIM, spill_ms=20)
    assert not lower_bounds(rows)
    assert_mentions(verdict, finding)
    assert mebibytes("slower once more than {}", verdict) == near(0.5 * CLAIM)
    assert mebibytes("The excess of {}", verdict) == pytest.approx((gives - 0.5) * CLAIM, abs=MIB)


def test_a_cliff_on_a_cpu_is_no_overcommitting(printed):
    rows, verdict = printed("--limit 16M", discrete=False, resident=8 * MIB, spill_ms=20)
    assert rows["overcommits"] == "?"
    assert_mentions(verdict, "slower", "memory is the host's RAM", "is unknown")


def test_the_excess_of_a_cpu_is_host_memory(printed):
    _, verdict = printed(discrete=False)
    assert_mentions(verdict, "excess of at least 40 MiB lies in the host's RAM, like the rest")


def test_the_verdict_offers_no_corrupt_memory(printed):
    _, verdict = printed(gives=CLAIM, gives_block=CLAIM / 2, flips_at=0.9 * CLAIM, status=FINDING)
    assert_mentions(verdict, "not safe to use", "did NOT stay intact: 1 byte changed")
    assert "can use" not in verdict


def test_no_limit_lets_it_starve_the_host(cli):
    if not cli.device.facts["unified_memory"]:
        pytest.skip("no device whose memory is the host's")
    limits = []
    progress = _abi.ProbeCallback(
        lambda _, so_far: bool(limits.append(so_far.contents.limit_bytes))
    )
    size = ctypes.sizeof(_abi.ProbeOptions)
    options = _abi.ProbeOptions(size, cli.device.id.encode(), 1 << 60, None, progress)
    result = ctypes.POINTER(_abi.Probe)()
    assert _library.load().spw_probe_create(options, ctypes.byref(result)) == _abi.Status.CANCELLED
    assert 0 < limits[0] <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") / 2
    assert not result


@pytest.mark.parametrize("name", ["AS", "DATA"])
def test_the_probe_stays_within_the_limits_of_the_process(layered, name):
    most = GIB + os.cpu_count() * 128 * MIB
    words = ["probe", "--json", "--device", layered.device.id, "--limit", "500G"]
    outcome = layered.call(words, preexec_fn=limited(**{name: most}))
    report = json.loads(outcome.stdout)
    assert 0 < report["allocatable_bytes"] <= report["limit_bytes"] < most / 2
    assert_mentions(outcome.stderr, "ulimit", "at most half")


def test_an_interrupt_frees_everything(layered):
    layered.inject(claims=CLAIM, kernel_ms=50)
    words = layered.words("probe")
    printed, _ = layered.interrupt(words, lambda _: layered.has_counted("held_bytes", MIB))
    assert not printed
    assert layered.counts["held_bytes"] == 0


def test_a_device_that_fails_is_no_result(layered):
    layered.inject(claims=CLAIM, bad_kernel=30)
    layered.refuses(FAILURE, layered.words("probe"))
    assert layered.counts["held_bytes"] == 0


@pytest.mark.parametrize(
    "words", [["--limit"], ["--limit", "lots"], ["--limit=1K"], ["--device=x"]]
)
def test_a_wrong_command_line(cli, words):
    assert "error" in cli.call(["probe", *words], WRONG_COMMAND).stderr
