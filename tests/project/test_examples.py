"""The examples, run small. Each checks its own result."""

import re
import struct
import subprocess
import sys
import zlib

import pytest

from tests.support.command import FAILURE, HANG_SECONDS, WRONG_COMMAND, command_environment
from tests.support.paths import BUILD, ROOT

EXAMPLES = ROOT / "examples"


def run(*words, status=0):
    ended = subprocess.run(
        [str(word) for word in words],
        cwd=ROOT,
        env=command_environment(),
        capture_output=True,
        text=True,
        timeout=HANG_SECONDS,
        check=False,
    )
    assert ended.returncode == status, ended.stdout + ended.stderr
    assert ("Checked:" in ended.stdout) == (status == 0)
    assert "declared row" not in ended.stderr
    assert "same work" not in ended.stderr
    return ended


def run_script(name, device, line, *more, status=0):
    words = [*line.split(), *more, "--device", device.id]
    return run(sys.executable, "-m", f"examples.{name}", *words, status=status)


def kernel_of(name, device):
    return EXAMPLES / name / (name + device.suffix)


def run_program(name, kernel, device, count, budget_mib, status=0):
    program = BUILD / "bin" / f"example-{name}"
    return run(program, kernel, count, budget_mib, device.id, status=status)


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


def test_saxpy_by_the_command(device):
    run_script("saxpy", device, "--size 100003 --memory 128K")


def test_heat_draws_its_result(device, tmp_path):
    picture = tmp_path / "heat.png"
    run_script("heat", device, "--size 301 --steps 21 --memory 160K --picture", picture)
    chunks = png_chunks(picture)
    assert struct.unpack_from(">II", chunks[b"IHDR"]) == (301, 301)
    pixels = zlib.decompress(chunks[b"IDAT"])
    assert len(pixels) == 301 * 302
    assert len(set(pixels)) > 100


def test_fdtd_until_the_pulse_has_met_the_walls(device):
    run_script("fdtd", device, "--size 96 --steps 130 --memory 48K")


def test_a_script_passes_on_the_commands_failure(opencl_device):
    ended = run_script("saxpy", opencl_device, "--size 1000 --memory 1", status=FAILURE)
    assert "Traceback" not in ended.stderr


def test_saxpy_in_c(device):
    ended = run_program("saxpy", kernel_of("saxpy", device), device, 1_000_003, 1)
    assert int(re.search(r"(\d+) tiles", ended.stdout)[1]) >= 8


def test_kmeans_finds_the_blobs_and_keeps_most_points_on_the_device(device):
    ended = run_program("kmeans", kernel_of("kmeans", device), device, 655_001, 2)
    first, *later = map(float, re.findall(r"uploaded ([\d.]+)", ended.stdout))
    assert later
    assert max(later) < first / 2
    centres = re.findall(r"is at (\d+), (\d+)", ended.stdout)
    assert len(centres) == 8
    for blob, (x, y) in enumerate(centres):
        middle = (510 + blob % 4 * 600, 510 + blob // 4 * 600)
        assert (int(x), int(y)) == pytest.approx(middle, abs=15)


def test_every_fourth_element_three_ways(device):
    ended = run_program("fourths", kernel_of("fourths", device), device, 500_003, 1)
    assert re.findall(r"^(atomic|tree) .* right$", ended.stdout, re.MULTILINE) == ["atomic", "tree"]


def test_streamed_keys_in_a_shared_tree(device):
    ended = run_program("tree", kernel_of("tree", device), device, 500_003, 3)
    assert "emulated" in ended.stdout
    assert "flat array" in ended.stdout


@pytest.mark.parametrize(
    ("name", "right", "wrong"), [("saxpy", "+= a", "-= a"), ("kmeans", "1u)", "2u)")]
)
def test_a_program_notices_a_wrong_kernel(opencl_device, tmp_path, name, right, wrong):
    kernel = tmp_path / "wrong.cl"
    kernel.write_text(kernel_of(name, opencl_device).read_text().replace(right, wrong))
    assert "WRONG" in run_program(name, kernel, opencl_device, 1000, 1, status=FAILURE).stderr


@pytest.mark.parametrize("count", ["0", "-1", "many"])
def test_a_program_refuses_a_bad_count(opencl_device, count):
    kernel = kernel_of("saxpy", opencl_device)
    ended = run_program("saxpy", kernel, opencl_device, count, 1, status=WRONG_COMMAND)
    assert "usage" in ended.stderr
