"""A message names a setting as its caller spells it, and leaves the user's own text alone."""

import re

import numpy as np
import pytest

from spillway import Context, Error, FileError, Grid, SourceError
from tests.support import c_api
from tests.support.command import WRONG_COMMAND
from tests.support.kernels import GROUP_IDS
from tests.support.package import load_kernel
from tests.support.paths import ROOT

COMMENT_CHARACTER_OR_STRING = r"""/\*.*?\*/|'(?:\\.|[^'\\])'|"(?:\\.|[^"\\\n])*\""""
COMMAND_WORDS = r"""(?<![\w-])(?:--[a-z][\w-]*|-[DI](?=[ ",;.]))|\b(?:raw|local|zeros):[A-Z%]"""
# The options of other programs: compilers, container runtimes and job schedulers.
FOREIGN = {"--include", "--pre-include", "--define", "--fmad", "--gpus", "--std"}
FOREIGN |= {"--device-debug", "--generate-line-info", "--mem", "--pids-limit"}

ONES = np.ones(1000, np.uint32)


def command_words(path):
    """Flags and forms of binding in a file's strings."""
    pieces = re.findall(COMMENT_CHARACTER_OR_STRING, path.read_text(), re.DOTALL)
    strings = [piece for piece in pieces if piece.startswith('"')]
    found = {word for string in strings for word in re.findall(COMMAND_WORDS, string)}
    # The back ends pass -D and -I to their compilers.
    return found - FOREIGN - ({"-D", "-I"} if "device" in path.parts[-3:] else set())


def test_only_the_table_of_settings_spells_flags():
    parts = (part for part in (ROOT / "src").iterdir() if part.name not in ("cli", "interpose"))
    paths = [path for part in parts for path in part.glob("**/*.[ch]")]
    found = {str(path.relative_to(ROOT)): command_words(path) for path in paths}
    assert {"--local", "-D", "raw:F"} <= found.pop("src/base/settings.c")
    assert {path: words for path, words in found.items() if words} == {}


def complaint(open_context, device, memory=None, access=None, values=ONES, **grid):
    with open_context(device.id, memory=memory) as context, pytest.raises(Error) as caught:
        load_kernel(context, device, GROUP_IDS, access=access)(Grid(**grid), x=values.copy(), n=8)
    return str(caught.value)


@pytest.mark.parametrize(
    ("mistake", "in_c", "in_python"),
    [
        ({}, r"spw_launch_options\.local", r"Grid\(local_size="),
        ({"global_size": 1000, "local_size": 64}, r"spw_launch_options\.pad", r"Grid\(pad=True\)"),
        ({"local_size": (8, 2)}, r"spw_launch_options\.global", r"Grid\(global_size="),
        ({"local_size": 8, "shared_bytes": 4}, "spw_bind_local", "as in NAME=COUNT"),
        ({"local_size": 8, "memory": 1}, r"spw_options\.memory = \d+ ", r"Context\(memory=\d+\)"),
        ({"access": "write y[i0]"}, r"spw_kernel_options\.access", "access="),
        ({"values": np.ones(8)}, r"spw_load_options\.cast", "astype"),
    ],
)
def test_each_caller_reads_its_own_spelling(opencl_device, mistake, in_c, in_python):
    for open_context, spelling in ((Context, in_python), (c_api.open_context, in_c)):
        message = complaint(open_context, opencl_device, **mistake)
        assert re.search(spelling, message)
        assert not re.search(COMMAND_WORDS, message)


def test_the_command_reads_flags(cli):
    message = cli.fails(
        WRONG_COMMAND, GROUP_IDS, "x=zeros:1000 n=1000 --global n --local 64 -o x=-"
    )
    assert "choose a --local that does, or give --pad" in message


def test_a_flag_in_the_users_own_text_stays(opencl_device):
    with Context(opencl_device.id) as context:
        with pytest.raises(FileError, match=r"--local\.npy"):
            context.load("--local.npy")
        with pytest.raises(SourceError, match="give --memory"):
            context.kernel("k.cl", source=f"#error give --memory\n{GROUP_IDS}")
