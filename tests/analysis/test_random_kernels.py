"""All that the analysis says of a random kernel is true of what its launches really touch."""

import collections
import functools
import itertools

import numpy as np
import pytest

from tests.analysis.random_kernels import random_kernel
from tests.analysis.recorder import (
    ARRAYS,
    COMPILERS,
    READ,
    Recorder,
    analyse,
    ask,
    check_launch,
    kernel_request,
    ptx_of,
)
from tests.support.scenarios import seeds

KERNELS_A_BATCH = 20
LAUNCHES_A_KERNEL = 5


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Gives a batch's source, and the records of those of its launches that are defined."""

    @functools.lru_cache(1)
    def record(batch):
        first = batch * KERNELS_A_BATCH
        kernels = [random_kernel(first + i, LAUNCHES_A_KERNEL) for i in range(KERNELS_A_BATCH)]
        source = "".join(text for text, _ in kernels)
        recorder = Recorder(source, tmp_path_factory.mktemp("host"))
        runs = {launch: recorder.run(launch) for _, launches in kernels for launch in launches}
        return source, {launch: records for launch, records in runs.items() if records is not None}

    return record


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("batch", seeds(6))
def test_footprints_are_never_too_narrow(recorded, batch, compiler, tmp_path):
    source, runs = recorded(batch)
    answers = analyse(ptx_of(source, compiler), compiler, runs, tmp_path)
    counts = collections.Counter()
    for (launch, records), answer in zip(runs.items(), answers, strict=True):
        check_launch(launch, answer, records)
        for index in set(records["array"].tolist()):
            array = answer["arrays"][index]
            counts["used"] += 1
            counts["exact"] += not any(doubt for *_, doubt in array["bands"])
            counts["filled"] += array["filled"][1] > 0
    # An analysis that always said "anywhere" would pass every check above.
    assert counts["used"] > KERNELS_A_BATCH * LAUNCHES_A_KERNEL
    assert counts["exact"] > counts["used"] / 2
    assert counts["filled"] > counts["used"] / 8


def wholly_recorded(runs):
    """Where a 32-bit index wraps, LLVM's code may go elsewhere than the host's."""
    return {
        launch: records
        for launch, records in runs.items()
        if launch.is_small and len(records) and (abs(records["offset"]) < 2**29).all()
    }


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("batch", seeds(3))
def test_a_proved_stray_access_really_happens(recorded, batch, compiler, tmp_path):
    source, runs = recorded(batch)
    runs = wholly_recorded(runs)
    sizes = [max(int(np.median(records["offset"])) // 4 * 4, 4) for records in runs.values()]
    requests = []
    for launch, size in zip(runs, sizes, strict=True):
        requests += [kernel_request(launch.kernel, compiler), f"strays {size} {launch.spelled()}"]
    answers = ask(ptx_of(source, compiler), requests, tmp_path)
    real = proved = 0
    for (launch, records), size, examples in zip(runs.items(), sizes, answers, strict=True):
        for index, example in enumerate(examples[: len(ARRAYS)]):
            own = records[records["array"] == index]
            outside = own[(own["offset"] < 0) | (own["offset"] >= size)]
            real += len(outside) > 0
            if example:
                proved += 1
                offset, *item = example
                is_it = (outside["offset"] == offset // 4 * 4) & (outside["id"] == item).all(axis=1)
                assert is_it.any(), f"{ARRAYS[index]} in {launch}: {example}"
    assert proved > 0.6 * real


def conflict(first, second, shift):
    def meet(writer, user, distance):
        written = writer["offset"][writer["kind"] != READ]
        return np.intersect1d(written, user["offset"] + distance).size > 0

    return meet(first, second, shift) or meet(second, first, -shift)


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("batch", seeds(2))
def test_verdicts_on_two_launches_are_true(recorded, batch, compiler, tmp_path):
    source, runs = recorded(batch)
    runs = wholly_recorded(runs)
    neighbours = [(a, b) for a, b in itertools.pairwise(runs) if a.kernel == b.kernel]
    pairs = list(zip(neighbours, itertools.cycle([0, 4, 400, 40_000])))
    requests = []
    for (a, b), shift in pairs:
        requests.append(kernel_request(a.kernel, compiler))
        requests.append(f"conflicts {shift} {a.spelled()} {b.spelled()}")
    answers = ask(ptx_of(source, compiler), requests, tmp_path)
    counts = collections.Counter()
    for ((a, b), shift), verdicts in zip(pairs, answers, strict=True):
        for index, verdict in enumerate(verdicts[: len(ARRAYS)]):
            first, second = (runs[each][runs[each]["array"] == index] for each in (a, b))
            is_real = conflict(first, second, shift)
            assert verdict != ("none" if is_real else "sure"), f"{ARRAYS[index]} in {a} and {b}"
            counts[is_real, verdict] += 1
    assert counts[True, "sure"] > 2 * counts[True, "possible"]
    assert counts[False, "none"] > 3 * counts[False, "possible"]
