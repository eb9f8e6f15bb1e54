"""Running programs, above all the `spillway` command in a folder of its own."""

import contextlib
import hashlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from tests.support.kernels import as_cuda
from tests.support.paths import BUILD, COMMAND, ROOT

LEAKS = ROOT / "tests" / "support" / "leaks.supp"
FAULT_LAYER = BUILD / "lib" / "libspillway_faults.so"

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
FAILURE, WRONG_COMMAND, FINDING = 1, 2, 3
# The sanitizers' own status is 1, which would pass for an expected failure.
SANITIZER_STATUS = 86
HANG_SECONDS = 120
PIPES = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@cache
def sanitized():
    return b"__asan_init" in COMMAND.read_bytes()


def command_environment():
    environment = dict(os.environ)
    if sanitized():
        # Python needs the preload; the linker that PoCL starts would report its own leaks.
        environment.pop("LD_PRELOAD", None)
        environment.update(
            ASAN_OPTIONS=f"detect_leaks=1:protect_shadow_gap=0:allocator_may_return_null=1"
            f":intercept_tls_get_addr=0:use_sigaltstack=0:exitcode={SANITIZER_STATUS}",
            LSAN_OPTIONS=f"suppressions={LEAKS}:print_suppressions=0",
            UBSAN_OPTIONS=f"print_stacktrace=1:exitcode={SANITIZER_STATUS}",
        )
    return environment


@dataclass(frozen=True)
class Device:
    id: str
    facts: dict

    @property
    def language(self):
        return self.id.split(":")[0]

    @property
    def suffix(self):
        return ".cu" if self.language == "cuda" else ".cl"

    def render(self, source):
        return as_cuda(source) if self.language == "cuda" else source


def run_program(words, environment, folder=None, status=0, seconds=HANG_SECONDS, **options):
    """Runs a program to its end. `status` is the exit status that it must have, a tuple of those
    that it may have, or None for any."""
    words = list(map(str, words))
    outcome = subprocess.run(
        words,
        cwd=folder,
        env=environment,
        text=True,
        errors="replace",
        timeout=seconds,
        check=False,
        **{**PIPES, **options},
    )
    allowed = status if isinstance(status, tuple) else (status,)
    story = f"{shlex.join(words)}\n{outcome.stdout or ''}{outcome.stderr}"
    assert status is None or outcome.returncode in allowed, story
    return outcome


def python_environment(**variables):
    """The environment in which another Python finds the checkout's package and these tests."""
    return {**os.environ, "PYTHONPATH": f"{ROOT}:{ROOT / 'python'}", **variables}


def in_new_process(folder, variables, function, *arguments):
    """Drivers and the OpenCL loader read their variables once, so a function that uses the library
    with other variables needs a process of its own."""
    name = function.__name__
    code = f"from {function.__module__} import {name}; {name}(*{arguments!r})"
    words = [sys.executable, "-c", code]
    return run_program(words, python_environment(**variables), folder, seconds=10 * HANG_SECONDS)


@cache
def listed_devices(**variables):
    listing = run_program([COMMAND, "devices", "--json"], {**command_environment(), **variables})
    return [Device(facts["id"], facts) for facts in json.loads(listing.stdout)["devices"]]


def source_file(folder, device, source):
    """Gives each text one path, so that tests share the compiled kernel."""
    text = device.render(source)
    path = folder / (hashlib.sha256(text.encode()).hexdigest()[:12] + device.suffix)
    if not path.exists():
        unfinished = path.with_suffix(f".{os.getpid()}")
        unfinished.write_text(text)
        unfinished.replace(path)
    return path


def assert_mentions(message, *words):
    """Each word stands on its own, so that `n` is not found inside `kernel`."""
    for word in words:
        assert re.search(rf"(?<!\w){re.escape(str(word))}(?!\w)", message), (word, message)


def least_budget(message):
    return int(re.search(r"(?:--memory |\bmemory ?= ?)(\d+)\b", message)[1])


class Command:
    """The command on one device. A `kernel` is a source text, or the FILE[:KERNEL] of a file in the
    folder."""

    def __init__(self, folder, device, sources):
        self.folder = folder / "work"
        self.folder.mkdir()
        self.device = device
        self.sources = sources
        self.scratch = folder / "scratch"
        self.scratch.mkdir()
        self.environment = {**command_environment(), "SPILLWAY_SCRATCH_DIR": str(self.scratch)}
        self.report_path = folder / "report.json"
        self.counts_path = folder / "counts.json"

    def save(self, **arrays):
        for name, array in arrays.items():
            np.save(self.folder / f"{name}.npy", array)

    def load(self, name):
        return np.load(self.folder / f"{name}.npy")

    def write_source(self, stem, source):
        name = stem + self.device.suffix
        (self.folder / name).write_text(self.device.render(source))
        return name

    def snapshot(self):
        files = (path for path in self.folder.rglob("*") if path.is_file())
        return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}

    def uses_scratch(self, process):
        with contextlib.suppress(FileNotFoundError):
            links = Path(f"/proc/{process.pid}/fd").iterdir()
            return any(link.readlink().is_relative_to(self.scratch) for link in links)
        return False

    def inject(self, **faults):
        """From now on runs go through the fault layer; faults/faults.h lists its keys."""
        self.environment.update(fault_environment(self.counts_path, **faults))

    @property
    def report(self):
        return json.loads(self.report_path.read_text())

    @property
    def counts(self):
        return json.loads(self.counts_path.read_text())

    def reported_array(self, name):
        (found,) = (array for array in self.report["arrays"] if array["name"] == name)
        return found

    def words(self, line):
        """The words of a command line, with this command's device unless the line names one."""
        words = shlex.split(line)
        return words if "--device" in words else [*words, "--device", self.device.id]

    def run_words(self, kernel, line, verb="run"):
        if "\n" in kernel:
            kernel = source_file(self.sources, self.device, kernel)
        return [verb, str(kernel), *self.words(line)]

    def start(self, words, **options):
        options = {"cwd": self.folder, "env": self.environment, **PIPES, **options}
        return subprocess.Popen([COMMAND, *words], text=True, errors="replace", **options)

    @contextlib.contextmanager
    def running(self, kernel, line, under_way):
        """A run, from the moment when `under_way(process)` holds."""

        def hear_interrupts():
            # A shell starts background jobs with SIGINT ignored.
            signal.signal(signal.SIGINT, signal.SIG_DFL)

        deadline = time.monotonic() + HANG_SECONDS
        with self.start(self.run_words(kernel, line), preexec_fn=hear_interrupts) as process:
            try:
                while not under_way(process):
                    assert process.poll() is None, process.stderr.read()
                    assert time.monotonic() < deadline
                    time.sleep(0.01)
                yield process
            finally:
                process.kill()

    def call(self, words, status=0, **options):
        return run_program([COMMAND, *words], self.environment, self.folder, status, **options)

    def line(self, line, status=0):
        return self.call(self.words(line), status)

    def plan(self, kernel, line, status=0):
        return self.call(self.run_words(kernel, line, "plan"), status)

    def record_device(self, **changes):
        """Records this device with some facts changed, and returns the options that plan for it."""
        listing = json.loads(self.call(["devices", "--json"]).stdout)
        facts = {**self.device.facts, **changes}
        (self.folder / "devices.json").write_text(json.dumps({**listing, "devices": [facts]}))
        return f"--recorded devices.json --device {facts['id']}"

    def run(self, kernel, line):
        return self.call([*self.run_words(kernel, line), "--report", str(self.report_path)])

    def fails(self, status, kernel, line, *mentions, **options):
        """Returns the message of a run that must fail and leave the folder as it was."""
        before = self.snapshot()
        outcome = self.call(self.run_words(kernel, line), status, **options)
        assert self.snapshot() == before
        assert outcome.stderr.strip()
        assert not outcome.stdout
        assert_mentions(outcome.stderr, *mentions)
        return outcome.stderr


def fault_environment(counts_path, **faults):
    return {
        "OPENCL_LAYERS": str(FAULT_LAYER),
        "SPILLWAY_FAULTS": ",".join(f"{key}={int(value)}" for key, value in faults.items()),
        "SPILLWAY_FAULTS_COUNTS": str(counts_path),
    }
