"""What `cmake --install` and CPack give, used from a tree that has been moved."""

import json
import re
import shlex

import numpy as np
import pytest

from tests.support.paths import BUILD, ROOT
from tests.support.shell import Shell, need

EXAMPLES = ROOT / "examples"
CONSUMER = ROOT / "tests" / "project" / "consumer"
SQUARES = sum(i * i for i in range(1000))


def check_programs(shell, folder):
    assert "Checked:" in shell(f"{folder}/saxpy '{EXAMPLES}/saxpy/saxpy.cl' 1000000 1")
    assert int(shell(f"{folder}/squares")) == SQUARES


def test_cmake_builds_c_and_cpp_against_it(shell, prefix, opencl_device):
    need("cc", "c++")
    shell(f"cmake -S '{CONSUMER}' -B build && cmake --build build")
    assert str(prefix) in shell("ldd build/saxpy")
    check_programs(shell, "build")


def test_pkg_config_builds_c_and_cpp_against_it(shell, opencl_device):
    need("cc", "c++", "pkg-config")
    flags = "-Wall -Wextra -Wpedantic -Werror $(pkg-config --cflags --libs spillway)"
    shell(f"cc -std=c11 -o saxpy '{EXAMPLES}/saxpy/saxpy.c' {flags}")
    shell(f"c++ -std=c++11 -o squares '{CONSUMER}/squares.cpp' {flags}")
    shell.environment["LD_LIBRARY_PATH"] = str(shell.libraries)
    check_programs(shell, ".")
    assert shell("spillway --version") == "spillway " + shell("pkg-config --modversion spillway")


def test_nothing_leads_back_to_the_build(shell, prefix):
    need("readelf")
    for path in filter(lambda path: path.is_file(), prefix.rglob("*")):
        content = path.read_bytes()
        if content.startswith(b"\x7fELF"):
            content = shell(f"readelf -d '{path}'").encode()
        for place in (BUILD, ROOT / "include", prefix.parent / "first"):
            assert bytes(place) not in content, path


def test_the_main_job(shell, opencl_device):
    np.save(shell.folder / "grid.npy", np.random.default_rng(1).random((700, 500), np.float32))
    job = (
        f"run '{EXAMPLES}/heat/heat.cl' in=grid.npy w=in.shape1 h=in.shape0 --steps 8 --swap in,out"
    )
    shell(f"spillway {job} -o out=cut.npy --memory 512K --report report.json")
    shell(f"'{BUILD}/bin/spillway' {job} -o out=whole.npy")
    assert json.loads((shell.folder / "report.json").read_text())["tiles"] > 8
    assert (shell.folder / "cut.npy").read_bytes() == (shell.folder / "whole.npy").read_bytes()


def test_exec_finds_the_interposer_and_the_loader_shim(shell, prefix, execute):
    paths = shell("spillway exec --quiet -- printenv OPENCL_LAYERS LD_LIBRARY_PATH").splitlines()
    assert [str(prefix) in path for path in paths] == [True, True]
    program = shlex.join(execute.client("cycle", 5, 1 << 20, 2))
    shell(f"spillway exec --memory 2M --report report.json -- {program}")
    assert json.loads((shell.folder / "report.json").read_text())["spilled_bytes"] > 0


def test_doctor_finds_the_examiner_and_the_layer_probe(shell, layered_device):
    facts = json.loads(shell("spillway doctor --json || test $? = 3"))["facts"]
    assert any(fact["topic"] == layered_device.id and "right" in fact["message"] for fact in facts)
    assert any("loads layers" in fact["message"] for fact in facts)


def helps(shell):
    names = re.findall(r"^  ([a-z]+) ", shell("spillway --help"), re.MULTILINE)
    assert {"run", "exec", "probe"} <= set(names)
    return {name: shell(f"spillway {name} --help") for name in names}


def test_the_man_page_has_every_word_of_the_help(shell, prefix):
    need("groff")
    page = shell(f"groff -man -ww -Tascii -P-cbou -rLL=999n '{prefix}'/share/man/man1/* 2>&1")
    assert "warning" not in page.split("NAME")[0]
    words = " ".join(page.split())
    for name, text in helps(shell).items():
        assert " ".join([name, *text.replace("`", "").split()[1:]]) in words


def found_in_sources(pattern, folder="."):
    paths = (ROOT / "src" / folder).glob("**/*.[ch]")
    found = {word for path in paths for word in re.findall(pattern, path.read_text(), re.MULTILINE)}
    assert found
    return found


def man_section(prefix, title):
    page = (prefix / "share" / "man" / "man1" / "spillway.1").read_text().replace("\\-", "-")
    return page.split(f"\n.SH {title}\n")[1].split("\n.SH ")[0]


def test_the_help_has_every_option_that_a_command_reads(shell):
    """The options that the others share with `run` come from one table, as their help does."""
    texts = helps(shell)
    sources = list((ROOT / "src" / "cli" / "commands").glob("*.c"))
    assert sources
    for source in sources:
        read = re.findall(r'"(--[a-z-]+)"', source.read_text())
        assert set(read) <= set(re.findall(r"--[a-z-]+", texts[source.stem]))


def test_the_man_page_has_every_variable(prefix):
    described = set(re.findall(r"\b[A-Z][A-Z0-9_]+", man_section(prefix, "ENVIRONMENT")))
    own = {re.sub(r"(?<=_LAYER_).*", "", name) for name in found_in_sources(r'"(SPILLWAY_\w+)"')}
    assert {name for name in described if name.startswith("SPILLWAY_")} == own
    # The doctor reads other programs' variables only to explain them.
    read = r'(?:system_variable|getenv|program_set)\("(?!SPILLWAY_)(\w+)"'
    for folder in ("base", "cli", "hdf5", "interpose", "source"):
        assert found_in_sources(read, folder) - {"HOME"} <= described


def test_the_manual_names_no_variable_that_the_man_page_lacks(prefix):
    table = (ROOT / "docs" / "command-line.md").read_text().split("## Environment")[1]
    named = set(re.findall(r"SPILLWAY_\w+", table))
    assert named
    assert named <= set(re.findall(r"SPILLWAY_\w+", man_section(prefix, "ENVIRONMENT")))


def test_the_man_page_has_every_exit_status(prefix):
    outcomes = (ROOT / "src" / "cli" / "output" / "messages.h").read_text()
    statuses = set(re.findall(r"^    [A-Z_]+ = (\d+),", outcomes, re.MULTILINE))
    statuses |= found_in_sources(r"^    NOT_[A-Z]+ = (\d+)", "cli/watch")
    described = re.findall(r"^\.B (\d+)$", man_section(prefix, "EXIT STATUS"), re.MULTILINE)
    assert set(described) == statuses


def test_the_man_page_has_every_file(shell, prefix):
    files = (path for path in shell.libraries.glob("spillway/**/*") if path.is_file())
    names = {str(path.relative_to(shell.libraries)) for path in files}
    names |= {path.name for path in shell.libraries.glob("*.so.0")}
    names |= found_in_sources(r'"(checkpoint[-.][\w.]+|\.spillway-\w+)"', "cli/job/checkpoint")
    described = man_section(prefix, "FILES")
    assert [name for name in names if name not in described] == []


@pytest.fixture
def complete(shell, prefix):
    def offers(line):
        words = ["spillway", *line.split(" ")]
        script = f"""
            source '{prefix}/share/bash-completion/completions/spillway'
            COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}
            _spillway spillway {shlex.join([words[-1], words[-2]])} && echo "${{COMPREPLY[@]}}"
        """
        return set(shell(script).split())

    return offers


def test_completion_offers_every_command_and_option(shell, complete):
    texts = helps(shell)
    assert complete("") == {*texts, "--help", "--version"}
    for name, text in texts.items():
        listed = re.findall(r"(?:^  |\[)(--?[A-Za-z][a-z-]*)", text, re.MULTILINE)
        assert listed
        assert complete(f"{name} -") >= set(listed), name


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("pl", {"plan"}),
        ("plan k.cl --st", {"--steps"}),
        ("plan k.cl --mp", set()),
        ("devices --m", set()),
        ("run k.cl --device c", {"cpu", "cuda:"}),
        ("reduce arg", {"argmin", "argmax"}),
        ("run k", set()),
        ("run k.cl x = raw,b", {"raw,big-endian:"}),
        ("exec -- spillwa", {"spillway"}),
        ("exec -- program --m", set()),
    ],
)
def test_completion_follows_the_place_in_the_line(complete, line, offers):
    assert complete(line) == offers


def test_completion_offers_every_class_of_finding(shell, complete):
    classes = shell("spillway check --help").split("Classes:")[1].split()
    assert "race" in classes
    assert complete("check --suppress ") == set(classes)


def test_completion_offers_every_type_that_map_takes(shell, complete, opencl_device):
    types = found_in_sources(r'^    \[SPW_TYPE_\w+\] = \{"(\w+)"', "base")
    line = f"spillway map i --count 1 --quiet -o - --device {opencl_device.id} --type"
    taken = {name for name in types if shell(f"{line} {name} || test $? = 2")}
    assert complete("map i --type ") == taken


def test_the_debian_package(prefix, tmp_path, opencl_device):
    need("cpack", "dpkg-deb", "dpkg-shlibdeps", "file")
    shell = Shell(tmp_path)
    shell(f"cpack --config '{BUILD}/CPackConfig.cmake' && dpkg-deb --raw-extract *.deb root")
    depends = shell("dpkg-deb --field *.deb Depends")
    assert "libc6" in depends
    assert "libopencl1" in depends
    assert not re.search("cuda|nvidia|spillway", depends)
    assert "OpenCL" not in (tmp_path / "root" / "DEBIAN" / "shlibs").read_text()
    assert shell("cd root/usr && find . | sort") == shell(f"cd '{prefix}' && find . | sort")
    assert int(shell("root/usr/bin/spillway reduce sum 'i*i' --count 1000")) == SQUARES
