"""Kernels as people write them get tight bands, and their outputs are found to be filled."""

import dataclasses
import math
import re
from pathlib import Path

import pytest

from tests.analysis.recorder import (
    ARRAYS,
    COMPILERS,
    Launch,
    Recorder,
    analyse,
    by_group,
    check_launch,
    ptx_of,
    reaches,
)

SOURCE = Path(__file__).with_name("ordinary.inc").read_text()
BODIES = dict(re.findall(r"^KERNEL\((\w+)\)(.*?)(?=^KERNEL|^OUTLINED|\Z)", SOURCE, re.S | re.M))
WIDTH, HEIGHT, DEPTH = 37, 22, 7
GROUPS = {1: (16,), 2: (8, 4), 3: (8, 4, 2)}

# An edge is a straight line, so it cannot follow the steps of a quotient to the byte.
SLACK_BYTES = 16
# The number of a work-item's stores varies here, which hides that they leave no gap.
NOT_FOUND_FILLED = {"chunks", "four_each", "vectors_and_tail"}


# These count in 64 bits, and also get a launch of seven billion work-items.
LARGE = ("guard_long", "grid_stride_long", "flat_3d_long", "flat_long_by_constants", "unravel")


def large_launch_of(name):
    n, m = 100_003, 70_001
    scalars = {"n": n, "m": m, "w": n * m, "s": (DEPTH, 2, n + 3)}
    return dataclasses.replace(launch_of(name), size=(n * m,), local=(256,), **scalars)


def launch_of(name):
    body = BODIES[name]
    dimensions = 3 if re.search(r"\bZ\b", body) else 2 if re.search(r"\bY\b", body) else 1
    size = (WIDTH * HEIGHT,) if dimensions == 1 else (WIDTH, HEIGHT, DEPTH)[:dimensions]
    scalars = {"n": WIDTH, "m": HEIGHT, "u": 7, "w": math.prod(size), "h": 2}
    shape = (DEPTH, 2, WIDTH + 3)
    return Launch(name, size, GROUPS[dimensions], cut=dimensions - 1, s=shape, **scalars)


@pytest.fixture(scope="module")
def recorder(tmp_path_factory):
    return Recorder(SOURCE, tmp_path_factory.mktemp("host"))


def faults_of(launch, answer, records):
    for index, (name, array) in enumerate(zip(ARRAYS, answer["arrays"], strict=True)):
        own = records[records["array"] == index]
        for group, touched in by_group(launch, own):
            low, high = touched["offset"].min(), touched["offset"].max() + 3
            for reach in reaches(array, group):
                if reach.low < low - SLACK_BYTES or reach.high > high + SLACK_BYTES:
                    yield f"group {group} touches {name} from {low} to {high}, but gets {reach}"
        is_due = name == "out" and launch.kernel not in NOT_FOUND_FILLED
        if is_due and array["filled"] != [0, own["offset"].max() + 4]:
            yield f"only the bytes {array['filled']} are filled"


@pytest.mark.parametrize("compiler", COMPILERS)
def test_footprints_are_tight(recorder, compiler, tmp_path):
    launches = [*map(launch_of, BODIES), *map(large_launch_of, LARGE)]
    answers = analyse(ptx_of(SOURCE, compiler), compiler, launches, tmp_path, starvings=50)
    faults = {}
    for launch, answer in zip(launches, answers, strict=True):
        records = recorder.run(launch, most_records=200_000)
        check_launch(launch, answer, records)
        if fault := next(faults_of(launch, answer, records), None):
            faults[launch.kernel] = fault
    assert not faults
