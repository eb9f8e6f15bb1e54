"""Running programs bare and under `spillway exec`."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.command import HANG_SECONDS, sanitized
from tests.support.paths import BUILD, COMMAND

CLIENT = BUILD / "bin" / "exec_client"
CARD = BUILD / "lib" / "libexec_card.so"
DEAF_LOADER = BUILD / "lib" / "deaf"
RUNS_SLOW_TESTS = bool(os.environ.get("SPILLWAY_TEST_SLOW"))
PATIENCE_SECONDS = HANG_SECONDS * (10 if RUNS_SLOW_TESTS else 1)

slow = pytest.mark.skipif(not RUNS_SLOW_TESTS, reason="SPILLWAY_TEST_SLOW is not set")


def skip_if_sanitized():
    if sanitized():
        pytest.skip("a sanitized layer cannot be loaded into other programs")


def loader_file(environment):
    """The libOpenCL.so.1 that a program gets. It must load, with all that it needs."""
    words = ["ldd", CLIENT]
    listing = subprocess.check_output(words, env=environment, text=True, timeout=HANG_SECONDS)
    assert "not found" not in listing, listing
    return Path(re.search(r"libOpenCL\.so\.1 => (.*) \(", listing)[1])


class Exec:
    """The device is PoCL's, which takes the tests' own layers in its stride."""

    def __init__(self, command):
        if not CLIENT.exists():
            pytest.skip("the layer or its test program was not built")
        self.command = command
        self.folder = command.folder
        self.patience_seconds = PATIENCE_SECONDS
        self.environment = command.environment
        self.environment["TMPDIR"] = str(command.scratch)

    def client(self, *words):
        return [str(CLIENT), self.command.device.id.split(":")[1], *map(str, words)]

    def use_card(self, nbytes):
        """From now on the device behaves like an NVIDIA card of this size."""
        self.environment.update(OPENCL_LAYERS=str(CARD), CARD_BYTES=str(nbytes))

    def bare(self, program):
        return subprocess.run(
            program,
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=self.patience_seconds,
            check=False,
        )

    def run(self, program, *options, status=0):
        words = ["exec", "--report", str(self.command.report_path), *map(str, options)]
        outcome = self.bare([COMMAND, *words, "--", *map(str, program)])
        assert outcome.returncode == status, outcome.stderr
        assert not list(self.command.scratch.glob("*spillway-*"))
        return outcome

    @property
    def report(self):
        return json.loads(self.command.report_path.read_text())
