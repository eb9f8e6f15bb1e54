"""Fixtures of the doctor's tests."""

import pytest

from tests.support.command import Command
from tests.support.doctor import Machine


@pytest.fixture
def machine(tmp_path, sources):
    made = Machine(Command(tmp_path, None, sources))
    made.environment["SPILLWAY_CUDA_LIBRARY"] = "absent.so"
    return made


@pytest.fixture
def healthy(layered):
    made = Machine(layered)
    made.install("pocl")
    made.cuda()
    return made
