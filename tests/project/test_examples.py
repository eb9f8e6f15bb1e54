"""The examples, copied out of the checkout and run small. Each checks its own result."""

import importlib.util
import os
import re
import shutil
import struct
import sys
import zlib

import numpy as np
import pytest

from tests.support.command import (
    FAILURE,
    WRONG_COMMAND,
    command_environment,
    run_program,
    sanitized,
)
from tests.support.paths import BUILD, ROOT
from tests.support.shell import Shell, need


class Example:
    """A copy of one example's folder, with an installed Spillway. A sanitized build cannot be
    installed, so there `prefix` is None, and the build's own command and programs are used."""

    def __init__(self, name, folder, prefix):
        self.name, self.prefix = name, prefix
        self.folder = shutil.copytree(ROOT / "examples" / name, folder / name)
        self.shell = Shell(self.folder, prefix)
        if prefix:
            self.shell.environment["LD_LIBRARY_PATH"] = str(self.shell.libraries)
        else:
            path = f"{BUILD / 'bin'}:{os.environ['PATH']}"
            self.shell.environment = command_environment() | {"PATH": path}

    def run(self, *words, status=0):
        ended = run_program(words, self.shell.environment, self.folder, status)
        assert ("Checked:" in ended.stdout) == (status == 0)
        assert "declared row" not in ended.stderr
        assert "same work" not in ended.stderr
        return ended

    def run_script(self, device, line, status=0):
        words = [f"run_{self.name}.py", *line.split(), "--device", device.id]
        return self.run(sys.executable, *words, status=status)

    def run_c(self, device, count, budget_mib, status=0):
        """Builds the C program with the line at its top."""
        program = f"example-{self.name}"
        if self.prefix:
            need("cc", "pkg-config")
            self.shell(re.search(r" \* +(cc .*)", (self.folder / f"{self.name}.c").read_text())[1])
            program = f"./{self.name}"
        kernel = self.name + device.suffix
        return self.run(program, kernel, count, budget_mib, device.id, status=status)


@pytest.fixture
def example(tmp_path, request):
    prefix = None if sanitized() else request.getfixturevalue("prefix")
    return lambda name: Example(name, tmp_path, prefix)


def png_chunks(path):
    content = path.read_bytes()
    assert content.startswith(b"\x89PNG\r\n\x1a\n")
    chunks, at = {}, 8
    while at < len(content):
        end = at + 8 + int.from_bytes(content[at : at + 4], "big")
        assert zlib.crc32(content[at + 4 : end]) == int.from_bytes(content[end : end + 4], "big")
        chunks[content[at + 4 : at + 8]] = content[at + 8 : end]
        at = end + 4
    return chunks


def test_saxpy_by_the_command(example, device):
    example("saxpy").run_script(device, "--size 100003 --memory 128K")


def test_heat_draws_its_result(example, device):
    heat = example("heat")
    heat.run_script(device, "--size 301 --steps 21 --memory 160K --picture plate.png")
    chunks = png_chunks(heat.folder / "plate.png")
    assert struct.unpack_from(">II", chunks[b"IHDR"]) == (301, 301)
    pixels = zlib.decompress(chunks[b"IDAT"])
    assert len(pixels) == 301 * 302
    assert len(set(pixels)) > 100


def test_fdtd_until_the_pulse_has_met_the_walls(example, device):
    example("fdtd").run_script(device, "--size 96 --steps 130 --memory 48K")


def test_a_script_passes_on_the_commands_failure(example, opencl_device):
    ended = example("saxpy").run_script(opencl_device, "--size 1000 --memory 1", status=FAILURE)
    assert "Traceback" not in ended.stderr


def test_saxpy_in_c(example, device):
    ended = example("saxpy").run_c(device, 1_000_003, 1)
    assert int(re.search(r"(\d+) tiles", ended.stdout)[1]) >= 8


def test_kmeans_finds_the_blobs_and_keeps_most_points_on_the_device(example, device):
    ended = example("kmeans").run_c(device, 655_001, 2)
    first, *later = map(float, re.findall(r"uploaded ([\d.]+)", ended.stdout))
    assert later
    assert max(later) < first / 2
    centres = re.findall(r"is at (\d+), (\d+)", ended.stdout)
    assert len(centres) == 8
    for blob, (x, y) in enumerate(centres):
        middle = (510 + blob % 4 * 600, 510 + blob // 4 * 600)
        assert (int(x), int(y)) == pytest.approx(middle, abs=15)


def test_every_fourth_element_three_ways(example, device):
    ended = example("fourths").run_c(device, 500_003, 1)
    assert re.findall(r"^(atomic|tree) .* right$", ended.stdout, re.MULTILINE) == ["atomic", "tree"]


def test_streamed_keys_in_a_shared_tree(example, device):
    ended = example("tree").run_c(device, 500_003, 3)
    assert "emulated" in ended.stdout
    assert "flat array" in ended.stdout


@pytest.mark.parametrize(
    ("name", "right", "wrong"), [("saxpy", "+= a", "-= a"), ("kmeans", "1u)", "2u)")]
)
def test_a_program_notices_a_wrong_kernel(example, opencl_device, name, right, wrong):
    copy = example(name)
    kernel = copy.folder / f"{name}.cl"
    kernel.write_text(kernel.read_text().replace(right, wrong))
    assert "WRONG" in copy.run_c(opencl_device, 1000, 1, status=FAILURE).stderr


@pytest.mark.parametrize("count", ["0", "-1", "many"])
def test_a_program_refuses_a_bad_count(example, opencl_device, count):
    ended = example("saxpy").run_c(opencl_device, count, 1, status=WRONG_COMMAND)
    assert "usage" in ended.stderr


def test_cupy_filters_transforms_and_sorts_past_its_budget(example, device):
    if device.language != "cuda" or not importlib.util.find_spec("cupy"):
        pytest.skip("needs CuPy and a card")
    words = "spillway", "exec", "--memory", "128M", "--", sys.executable, "signals.py"
    example("cupy_signals").run(*words, "--recordings", "10000")


def test_the_unchanged_program_streams_and_agrees_with_numpy(example, device):
    copy, is_cuda = example("unchanged"), device.language == "cuda"
    need("nvcc" if is_cuda else "cc")
    if sanitized():
        pytest.skip("a plain program cannot load the sanitized interposer")
    source = (copy.folder / ("heat.cu" if is_cuda else "heat.c")).read_text()
    lines = re.findall(r"^ \*     (.*)", source, re.MULTILINE)
    output = copy.shell(f"exec 2>&1; {' && '.join(lines)}")
    cells = np.arange(4096 * 4096, dtype=np.uint32)
    a = (cells * np.uint32(2654435761) >> 24).astype(np.float32).reshape(4096, 4096)
    for _ in range(64):
        total = a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[:-2, 1:-1] + a[2:, 1:-1]
        a[1:-1, 1:-1] = np.float32(0.2) * total
    checksum = (a.ravel().view(np.uint32) * (2 * cells + 1)).sum(dtype=np.uint32)
    assert f"checksum {checksum:08x}" in output
    assert "heat: streamed in 64 launches" in output


def test_a_pattern_is_verified(example, opencl_device):
    ended = example("patterns").run("sh", "verify.sh", "convolution", opencl_device.id)
    assert "verified the declaration" in ended.stderr
