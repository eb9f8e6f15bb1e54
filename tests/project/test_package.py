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


def test_the_man_page_has_the_manuals_variables(prefix):
    table = (ROOT / "docs" / "command-line.md").read_text().split("## Environment")[1]
    page = (prefix / "share" / "man" / "man1" / "spillway.1").read_text()
    assert set(re.findall(r"SPILLWAY_\w+", page)) == set(re.findall(r"SPILLWAY_\w+", table))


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
