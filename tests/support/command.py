"""Running programs, above all the `spillway` command in a folder of its own."""

import contextlib
import hashlib
import json
import os
import re
import resource
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from tests.support.kernels import STENCIL, as_cuda, assert_same_bits, stencil, stencil_line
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
    facts: dict = field(default_factory=dict)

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
    folders = filter(None, [ROOT, ROOT / "python", os.environ.get("PYTHONPATH")])
    return {**os.environ, "PYTHONPATH": ":".join(map(str, folders)), **variables}


def with_preload(environment, name):
    """The environment, with one of the tests' libraries loaded into every program."""
    return {
        **environment,
        "LD_PRELOAD": f"{environment.get('LD_PRELOAD', '')} {BUILD / 'lib' / name}",
        "ASAN_OPTIONS": environment.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
    }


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


def limit_file_size(nbytes):
    """A `preexec_fn` that makes the disk seem full."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, nbytes))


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

    def assert_saved(self, **expected):
        for name, values in expected.items():
            assert_same_bits(self.load(name), values, name)

    def write(self, name, contents):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return name

    def write_source(self, stem, source):
        return self.write(stem + self.device.suffix, self.device.render(source))

    def snapshot(self):
        files = (path for path in self.folder.rglob("*") if path.is_file())
        return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}

    @contextlib.contextmanager
    def unchanged(self):
        """The block must leave the folder as it was."""
        before = self.snapshot()
        yield
        assert self.snapshot() == before

    def uses_scratch(self, process):
        with contextlib.suppress(FileNotFoundError):
            links = Path(f"/proc/{process.pid}/fd").iterdir()
            return any(link.readlink().is_relative_to(self.scratch) for link in links)
        return False

    def inject(self, **faults):
        """From now on runs go through the fault layer; faults/faults.h lists its keys."""
        self.environment.update(
            OPENCL_LAYERS=str(FAULT_LAYER),
            SPILLWAY_FAULTS=",".join(f"{key}={int(value)}" for key, value in faults.items()),
            SPILLWAY_FAULTS_COUNTS=str(self.counts_path),
        )

    @property
    def report(self):
        return json.loads(self.report_path.read_text())

    @property
    def counts(self):
        return json.loads(self.counts_path.read_text())

    def has_counted(self, key, least):
        """For a run under way, whose counts may be missing or half written."""
        with contextlib.suppress(FileNotFoundError, json.JSONDecodeError):
            return self.counts[key] >= least
        return False

    def assert_traffic_adds_up(self):
        for key in ("bytes_to_device", "bytes_from_device"):
            assert sum(array[key] for array in self.report["arrays"]) == self.report[key]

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
    def running(self, words, under_way):
        """The process, from the time when `under_way(process)` holds. It ends in a kill."""

        def hear_interrupts():
            # A shell starts background jobs with SIGINT ignored.
            signal.signal(signal.SIGINT, signal.SIG_DFL)

        deadline = time.monotonic() + HANG_SECONDS
        with self.start(words, preexec_fn=hear_interrupts) as process:
            try:
                while not under_way(process):
                    assert process.poll() is None, process.stderr.read()
                    assert time.monotonic() < deadline
                    time.sleep(0.01)
                yield process
            finally:
                process.kill()

    def interrupt(self, words, under_way):
        """Presses Ctrl-C, which must end the command. Returns its output and its messages."""
        with self.running(words, under_way) as process:
            process.send_signal(signal.SIGINT)
            printed, messages = process.communicate(timeout=HANG_SECONDS)
        assert process.returncode == -signal.SIGINT, messages
        return printed, messages

    def call(self, words, status=0, **options):
        return run_program([COMMAND, *words], self.environment, self.folder, status, **options)

    def line(self, line, status=0):
        return self.call(self.words(line), status)

    def plan(self, kernel, line, status=0):
        return self.call(self.run_words(kernel, line, "plan"), status)

    def call_function(self, function, *arguments, seconds=10 * HANG_SECONDS):
        """Drivers and the OpenCL loader read their variables once, so a function that uses the
        library with this command's variables needs a process of its own."""
        # Python keeps the sanitizer's settings of this process, which are not the command's.
        changes = dict(self.environment.items() - command_environment().items())
        name = function.__name__
        code = f"from {function.__module__} import {name}; {name}(*{arguments!r})"
        words, environment = [sys.executable, "-c", code], python_environment(**changes)
        return run_program(words, environment, self.folder, seconds=seconds)

    def record_device(self, **changes):
        """Records this device with some facts changed, and returns the options that plan for it."""
        listing = json.loads(self.call(["devices", "--json"]).stdout)
        facts = {**self.device.facts, **changes}
        self.write("devices.json", json.dumps({**listing, "devices": [facts]}))
        return f"--recorded devices.json --device {facts['id']}"

    def run(self, kernel, line, **inputs):
        """Saves each input as NAME.npy, and binds that file to the parameter NAME."""
        self.save(**inputs)
        words = self.run_words(kernel, "".join(f"{name}={name}.npy " for name in inputs) + line)
        return self.call([*words, "--report", self.report_path])

    def gives(self, kernel, line, inputs, **expected):
        """Like `run`, and each parameter in `expected` must be saved with these bits."""
        outputs = "".join(f" -o {name}=new-{name}.npy" for name in expected)
        outcome = self.run(kernel, line + outputs, **inputs)
        for name, values in expected.items():
            assert_same_bits(self.load(f"new-{name}"), values, name)
            (self.folder / f"new-{name}.npy").unlink()
        return outcome

    def run_stencil(self, grid, steps=None, options=""):
        """Runs STENCIL, whose result must be NumPy's."""
        self.save(grid=grid)
        outcome = self.run(STENCIL, stencil_line(steps, options))
        self.assert_saved(out=stencil(grid, steps or 1))
        return outcome

    def refuses(self, status, words, *mentions, **options):
        """Returns the message of a command that must fail and leave the folder as it was."""
        with self.unchanged():
            outcome = self.call(words, status, **options)
        assert outcome.stderr.strip()
        assert not outcome.stdout
        assert_mentions(outcome.stderr, *mentions)
        return outcome.stderr

    def fails(self, status, kernel, line, *mentions, verb="run", **options):
        """Like `refuses`, for a command that takes a kernel."""
        return self.refuses(status, self.run_words(kernel, line, verb), *mentions, **options)
