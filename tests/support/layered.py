"""Running programs bare and under `spillway exec`."""

import os
import re
from pathlib import Path

import pytest

from tests.support.command import HANG_SECONDS, run_program, sanitized
from tests.support.paths import BUILD, COMMAND

CLIENT = BUILD / "bin" / "exec_client"
DEAF_LOADER = BUILD / "lib" / "deaf"
RUNS_SLOW_TESTS = bool(os.environ.get("SPILLWAY_TEST_SLOW"))
PATIENCE_SECONDS = HANG_SECONDS * (10 if RUNS_SLOW_TESTS else 1)

slow = pytest.mark.skipif(not RUNS_SLOW_TESTS, reason="SPILLWAY_TEST_SLOW is not set")


def skip_if_sanitized():
    if sanitized():
        pytest.skip("a sanitized interposer cannot be loaded into other programs")


def loader_file(environment):
    """The libOpenCL.so.1 that a program gets. It must load, with all that it needs."""
    listing = run_program(["ldd", CLIENT], environment).stdout
    assert "not found" not in listing, listing
    return Path(re.search(r"libOpenCL\.so\.1 => (.*) \(", listing)[1])


def kernels_of(execute):
    return {kernel["name"]: kernel for kernel in execute.report["kernels"]}


def passes_of(execute):
    (device,) = execute.report["devices"]
    return device["passes"]


class Exec:
    """Runs programs on the command's device. The tests' own layers need that to be PoCL's."""

    def __init__(self, command, needed=CLIENT):
        if not needed.exists():
            pytest.skip("the interposer or its test program was not built")
        self.command = command
        self.folder = command.folder
        self.patience_seconds = PATIENCE_SECONDS
        self.environment = command.environment
        self.environment["TMPDIR"] = str(command.scratch)

    def client(self, *words):
        return [str(CLIENT), self.command.device.id.split(":")[1], *map(str, words)]

    def use_card(self, nbytes, **faults):
        """From now on the device behaves like an NVIDIA card of this size."""
        self.command.inject(nvidia=1, late=1, gives=nbytes, **faults)

    def bare(self, program, status=None):
        return run_program(program, self.environment, self.folder, status, self.patience_seconds)

    def run(self, program, *options, status=0):
        words = ["exec", "--report", self.command.report_path, *options]
        outcome = self.bare([COMMAND, *words, "--", *program], status)
        assert not list(self.command.scratch.glob("*spillway-*"))
        return outcome

    def compare(self, program, *options):
        """Requires the program to succeed and print the same, bare and with these options."""
        expected = self.bare(program, 0).stdout
        assert self.run(program, *options).stdout == expected

    @property
    def report(self):
        return self.command.report
