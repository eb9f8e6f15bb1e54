"""Set-ups for `spillway doctor`."""

import ctypes
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.command import FINDING, assert_mentions
from tests.support.cuda_double import double_environment, nvrtc_double
from tests.support.shell import need

VENDORS = Path("/etc/OpenCL/vendors")
NVIDIA, AMD, ASPEED = 0x10DE, 0x1002, 0x1A03
UNSET = (
    *("OCL_ICD_FILENAMES", "RUSTICL_ENABLE", "CUDA_VISIBLE_DEVICES", "COMPILER_PATH"),
    *("CONDA_PREFIX", "VIRTUAL_ENV", "PYTHONPATH", "XDG_CACHE_HOME", "POCL_CACHE_DIR"),
)
DRIVER = """\
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int helper(void);
static int platforms(unsigned capacity, void *list, unsigned *count) { BODY; return -1001; }
void *clGetExtensionFunctionAddress(const char *name) { return platforms; }
"""


class Machine:
    """No drivers and no hardware, until the test adds some."""

    def __init__(self, command):
        self.command, self.environment = command, command.environment
        self.vendors, self.root = command.folder / "vendors", command.folder / "root"
        self.vendors.mkdir()
        self.system_vendors = self.root / "etc/OpenCL/vendors"
        self.system_vendors.mkdir(parents=True)
        self.home = command.folder / "home"
        self.home.mkdir()
        for name in UNSET:
            self.environment.pop(name, None)
        self.environment.update(
            OCL_ICD_VENDORS=str(self.vendors),
            HOME=str(self.home),
            SPILLWAY_SYSTEM_ROOT=str(self.root),
        )

    def compile(self, name, source, *flags):
        need("cc")
        path = self.command.folder / name
        words = ["cc", "-w", "-shared", "-fPIC", "-o", path, "-x", "c", "-", "-x", "none", *flags]
        subprocess.run(words, input=source, text=True, check=True, env=self.environment)
        return path

    def driver(self, body="", *flags):
        path = self.compile("libbroken.so", DRIVER.replace("BODY", body), *flags)
        self.register(path)
        return path

    def register(self, library, end="\n"):
        (self.vendors / "broken.icd").write_text(f"{library}{end}")

    def install(self, word, folder=None):
        found = list(VENDORS.glob(f"*{word}*.icd"))
        if not found:
            pytest.skip(f"no {word} driver")
        return Path(shutil.copy(found[0], folder or self.vendors))

    def cuda(self, nvrtc=12990, **settings):
        """The doubles of NVRTC and of a driver, which has no cards unless the test says so."""
        self.environment.update(double_environment(**{"cards": 0, **settings}))
        self.environment["SPILLWAY_NVRTC_LIBRARY"] = str(nvrtc_double(nvrtc))

    def card(self, vendor, module=None):
        card = self.root / "sys/bus/pci/devices/0000:01:00.0"
        card.mkdir(parents=True)
        (card / "class").write_text("0x030000\n")
        (card / "vendor").write_text(f"{vendor:#x}\n")
        if module:
            (self.root / module).mkdir()
            (card / "driver").symlink_to(self.root / module)

    def examine(self, *options, status=FINDING, **popen):
        outcome = self.command.call(["doctor", "--json", *options], status, **popen)
        report = json.loads(outcome.stdout)
        for problem in report["problems"]:
            assert len(problem["message"].splitlines()) == len(problem["fix"].splitlines()) == 1
        return report

    def finds(self, topic, *words, options=(), **popen):
        problems = self.examine(*options, **popen)["problems"]
        (found,) = (problem for problem in problems if problem["topic"] == topic)
        told = f"{found['message']} {found['fix']}"
        assert_mentions(told, *words)
        return told

    def notes(self, topic, *words, **popen):
        """There is no problem, and one fact has the first word. It must have the others too."""
        facts = self.examine(status=0, **popen)["facts"]
        messages = [fact["message"] for fact in facts if fact["topic"] == topic]
        (found,) = (message for message in messages if str(words[0]) in message)
        assert_mentions(found, *words)
        return found


def lose_privileges():
    """A `preexec_fn` after which permissions bind root too."""
    drop_from_bounding_set, override_permissions = 24, 1
    ctypes.CDLL(None).prctl(drop_from_bounding_set, override_permissions, 0, 0, 0)


def need_refusal(path):
    if subprocess.call(["test", "-w", path], preexec_fn=lose_privileges) == 0:
        pytest.skip(f"user {os.getuid()} cannot be kept from a file")
