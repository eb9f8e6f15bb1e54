"""All that the analysis says of a random kernel is true of what its launches really touch."""

import collections
import functools

import pytest

from tests.analysis.random_kernels import random_kernel
from tests.analysis.recorder import COMPILERS, Recorder, analyse, check_launch, ptx_of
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
