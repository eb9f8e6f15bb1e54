"""The commands and code that the manual shows. CONTRIBUTING.md describes the marks."""

import code
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from bench.runner import BENCHMARKS
from tests.support.layered import CLIENT
from tests.support.paths import BUILD, ROOT
from tests.support.shell import need

PAGES = [ROOT / name for name in ("README.md", "CONTRIBUTING.md", "examples/README.md")]
PAGES.append(ROOT / "bench" / "README.md")
PAGES += sorted(ROOT.glob("docs/*.md"))
PART = re.compile(r"^<!-- (file|run|needs): (.*?) -->$|^```(\w*)\n(.*?)^```$", re.M | re.S)


def name_of(page):
    return str(page.relative_to(ROOT))


each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def command_lines(language, text, has_cuda):
    text = re.sub(r" +# needs (CUDA|NVRTC)$", "", text, flags=re.M) if has_cuda else text
    lines = text.replace("\\\n", "").splitlines()
    if language == "console":
        lines = [line[2:] for line in lines if line.startswith("$ ")]
    lines = [line for line in lines if not re.search(r"^\./dev |# needs ", line)]
    expecting = r"status=0; \1 || status=$?; test $status = \2"
    return [re.sub(r"^(.*)# exits with (\d+)$", expecting, line) for line in lines]


def missing_output(page, output):
    """The lines of output that the page shows and the commands did not print, in that order."""
    blocks = [text for *_, language, text in PART.findall(page) if language == "console"]
    missing, position = [], 0
    for line in "".join(blocks).splitlines():
        if not line.startswith("$ ") and line != "...":
            pattern = re.compile("^" + ".*".join(map(re.escape, line.split("..."))) + "$", re.M)
            if found := pattern.search(output, position):
                position = found.end()
            else:
                missing.append(line)
    return missing


def as_script(page, has_cuda=False):
    """One script for the page, so that later blocks see what earlier ones did."""
    lines, python, name = [], "", None
    for mark, value, language, text in PART.findall(page):
        if mark == "needs":
            need(*value.split())
        elif mark == "run":
            lines.append(value)
        elif mark == "file":
            name = value
        elif name:
            lines.append(f"printf %s {shlex.quote(text)} >{name}")
            name = None
        elif language in ("sh", "console"):
            lines += command_lines(language, text, has_cuda)
        elif language == "python":
            python += text
        else:
            assert language in ("", "text"), f"nothing tests this block:\n{text}"
    if python:
        lines.append(f"python3 -c {shlex.quote(python)}")
    return "\n".join(lines)


def link_checkout(folder):
    shutil.copytree(ROOT / "examples", folder / "examples")
    for name in ("include", "python", "tests", "bench"):
        (folder / name).symlink_to(ROOT / name)
    (folder / "build").symlink_to(BUILD)


def furnish(shell):
    """The files that reference pages take for granted. The README and the tutorials get none."""
    folder, random = shell.folder, np.random.default_rng(1)
    shutil.copytree(Path(__file__).with_name("manual"), folder, dirs_exist_ok=True)
    for name in ("heat.cl", "heat.cu"):
        shutil.copy(ROOT / "examples" / "heat" / name, folder)
    for name in ("grid", "image", "matrix"):
        np.save(folder / name, random.random((300, 200), np.float32))
    for name in ("a", "b", "x", "y"):
        np.save(folder / name, random.random(10_000, np.float32))
    program = shlex.join(map(str, [CLIENT, 0, "cycle", 5, 1 << 20, 0]))
    for name in ("program", "simulation"):
        (folder / name).write_text(f"#!/bin/sh\nexec {program}\n")
        (folder / name).chmod(0o755)


def settle(shell):
    """A healthy machine with one device, whatever else is installed on this one."""
    vendors = shell.folder / "vendors"
    vendors.mkdir()
    for driver in Path("/etc/OpenCL/vendors").glob("*pocl*"):
        shutil.copy(driver, vendors)
    libraries = str(shell.libraries), shell.environment.get("LD_LIBRARY_PATH")
    shell.environment.update(
        HOME=str(shell.folder),
        PYTHONPATH=str(ROOT / "python"),
        XDG_CACHE_HOME=str(Path(shell.environment["SPILLWAY_CACHE_DIR"], "drivers")),
        OCL_ICD_VENDORS=str(vendors),
        SPILLWAY_SYSTEM_ROOT=str(vendors),
        LD_LIBRARY_PATH=os.pathsep.join(filter(None, libraries)),
    )


def follow(page, shell, has_cuda):
    text, is_tutorial = page.read_text(), page.name.startswith("tutorial-")
    script = as_script(text, has_cuda)
    link_checkout(shell.folder)
    if not is_tutorial and page != PAGES[0]:
        furnish(shell)
    settle(shell)
    python = f'python3() {{ {shlex.quote(sys.executable)} "$@"; }}'
    output = shell(f"{python}\nexec 2>&1\nset -x\n{script}\necho finished")
    assert output.endswith("finished\n")
    if is_tutorial:
        assert missing_output(text, output) == [], output


@each_page
def test_what_a_page_shows_runs(page, shell, layered_device):
    follow(page, shell, has_cuda=False)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "# needs CUDA\n" in page.read_text()], ids=name_of
)
def test_what_a_page_shows_for_cuda_runs(page, shell, device):
    if device.language != "cuda":
        pytest.skip("needs a CUDA device")
    follow(page, shell, has_cuda=True)


@each_page
def test_what_a_page_names_exists(page):
    text = page.read_text()
    paths = [page.parent / link for link in re.findall(r"\]\((?!\w+:)([^)#]+)", text)]
    for command, rest in re.findall(r"\./dev (\w+)([^`#\n]*)", text):
        assert f"\n{command})" in (ROOT / "dev").read_text()
        words = rest.split(" -")[0].split()
        if command == "bench":
            assert set(words) <= set(BENCHMARKS)
        paths += [ROOT / word for word in words if "/" in word]
    assert [path for path in paths if not path.exists()] == []


class Prompt(code.InteractiveConsole):
    """Takes lines as Python's prompt does, but runs nothing."""

    def runcode(self, _):
        pass

    def showsyntaxerror(self, *_, **__):
        pytest.fail("the prompt refuses: " + "\n".join(self.buffer))


@pytest.mark.parametrize("page", [PAGES[0], ROOT / "docs" / "tutorial-numpy.md"], ids=name_of)
def test_a_newcomers_python_can_be_pasted(page):
    blocks = [text for *_, language, text in PART.findall(page.read_text()) if language == "python"]
    assert blocks
    for block in blocks:
        prompt = Prompt()
        assert not [prompt.push(line) for line in block.splitlines()][-1]


def anchors(page):
    prose = re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.M | re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_the_sections_that_a_page_links_to_exist(page):
    links = re.findall(r"\]\(([\w./-]*)#([^)]+)\)", page.read_text())
    targets = [(page.parent / (name or page.name), anchor) for name, anchor in links]
    assert [(path.name, anchor) for path, anchor in targets if anchor not in anchors(path)] == []


def test_the_readme_lists_every_page():
    text = PAGES[0].read_text()
    assert [page for page in PAGES[1:] if f"({name_of(page)})" not in text] == []


def test_a_failing_command_fails_its_page(shell):
    with pytest.raises(AssertionError, match="no command"):
        shell(as_script("```console\n$ spillway walk \\\n  slowly\noutput\n$ true\n```"))


def test_a_command_must_end_with_the_status_that_its_line_gives(shell):
    shell(as_script("```sh\n(exit 3)    # exits with 3\n```"))
    with pytest.raises(AssertionError):
        shell(as_script("```sh\ntrue    # exits with 3\n```"))


def test_output_that_a_tutorial_only_claims_is_noticed():
    page = "```console\n$ run\ntook ... s\n...\nall is well\n```"
    assert missing_output(page, "all is well\ntook 2 s\n") == ["all is well"]


def test_code_that_nothing_runs_is_refused():
    with pytest.raises(AssertionError, match="nothing tests"):
        as_script("```c\nint a;\n```")
