"""The Python package as pip installs it. `./dev pip` tries real wheels, also in a real conda."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import spillway
from tests.support.command import run_program
from tests.support.paths import COMMAND, ROOT
from tests.support.shell import Shell, install_as_pip_does
from tools.wheel_notices import PARTS, add_notices

PACKAGES = "lib/python3.12/site-packages"
LOADERS_IN_PYTHON = """
import spillway
spillway.devices()
print(*{line.split()[-1] for line in open("/proc/self/maps") if "/libOpenCL." in line})
"""


def test_the_version_is_the_librarys():
    assert run_program([COMMAND, "--version"], None).stdout == f"spillway {spillway.__version__}\n"
    assert not hasattr(spillway, "__absent__")


def test_nothing_advises_installing_by_name():
    """That name on PyPI is another project's."""
    paths = [*ROOT.glob("*.md"), ROOT / "dev"]
    for folder in ("bench", "docs", "examples", "include", "packaging", "python", "src", "tools"):
        paths += filter(Path.is_file, (ROOT / folder).rglob("*"))
    by_name = rb"""(?:pip[3x]?|uv) (?:install|add)(?: -\S+)* ["']?spillway(?![\w/-])"""
    assert re.search(by_name, b"pip install -U 'spillway[cuda12]'")
    assert [path for path in paths if re.search(by_name, path.read_bytes())] == []


# ---- Conda


def loader_of(command, environment):
    report = json.loads(run_program([command, "doctor", "--json"], environment, status=None).stdout)
    facts = "\n".join(fact["message"] for fact in report["facts"])
    return Path(re.search(r"the loader is ([^,\s]+)", facts)[1]).resolve()


@pytest.mark.parametrize(
    ("home", "has_driver", "uses_conda"),
    [
        ("conda", True, True),
        ("conda", False, False),
        ("venv of conda", True, True),
        ("venv of the system", True, False),
        ("user", True, True),
    ],
)
def test_the_command_and_python_use_one_loader(
    tmp_path, opencl_device, home, has_driver, uses_conda
):
    environment = Shell(tmp_path).environment
    environment.pop("SPILLWAY_OPENCL_LIBRARY", None)
    systems, conda = loader_of(COMMAND, environment), tmp_path / "conda"
    for folder in ("bin", "conda-meta", "etc/OpenCL/vendors", "lib"):
        (conda / folder).mkdir(parents=True)
    condas = shutil.copy(systems, conda / "lib" / "libOpenCL.so.1")
    if has_driver:
        (conda / "etc/OpenCL/vendors/own.icd").touch()
    packages = tmp_path / home / PACKAGES
    command = install_as_pip_does(packages)
    if home.startswith("venv"):
        maker = conda if home == "venv of conda" else "/usr"
        (tmp_path / home / "pyvenv.cfg").write_text(f"home = {maker}/bin\n")
    # Only a package outside every environment depends on which one is active.
    active = conda if home in ("user", "venv of the system") else tmp_path
    environment.update(PYTHONPATH=str(packages), CONDA_PREFIX=str(active))

    expected = condas if uses_conda else systems
    assert loader_of(command, environment) == expected
    in_python = run_program([sys.executable, "-c", LOADERS_IN_PYTHON], environment, tmp_path)
    assert in_python.stdout == f"{expected}\n"
    if home == "user":
        del environment["CONDA_PREFIX"]
        (conda / "bin" / "python").symlink_to(sys.executable)
        environment["PYTHONPATH"] = os.pathsep.join([str(packages), *sys.path])
        inactive = run_program([conda / "bin/python", "-c", LOADERS_IN_PYTHON], environment, conda)
        assert inactive.stdout == f"{condas}\n"
    if home == "conda":
        after_another_module = f"import ctypes; ctypes.CDLL('{condas}'){LOADERS_IN_PYTHON}"
        in_python = run_program([sys.executable, "-c", after_another_module], environment, tmp_path)
        assert set(in_python.stdout.split()) == {str(expected), str(condas)}


# ---- Notices


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def folders(tmp_path):
    """An unpacked wheel, its build, and a toolchain that has every notice."""
    wheel, build, toolchain = (tmp_path / name for name in ("wheel", "build", "toolchain"))
    write(wheel / "spillway-1.dist-info" / "METADATA")
    write(wheel / "spillway.libs" / "libsz-c034db43.so.2.0.1")
    write(build / "lib" / "a.so.map", "libspillway_base.a(text.c.o)\n/a b/libhdf5.a(H5.o)\n")
    for _, package, pattern in PARTS.values():
        cache = tmp_path / "cache" / package
        write(cache / pattern.replace("*", "NOTICE"), f"the notice of {package}")
        record = {"name": package, "version": "1.0", "extracted_package_dir": str(cache)}
        write(toolchain / "conda-meta" / f"{package}.json", json.dumps(record))
    return wheel, build, toolchain


def test_each_notice_is_copied(folders):
    add_notices(*folders)
    notices = folders[0].glob("*.dist-info/licenses/bundled/*/NOTICE")
    assert {path.parent.name: path.read_text() for path in notices} == {
        f"{part}-1.0": f"the notice of {package}" for part, (_, package, _) in PARTS.items()
    }


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("wheel/spillway.libs/libcurl-0123abcd.so.4", ""),
        ("build/bin/spillway.map", "/lib/libcurl.a(easy.o)\n"),
    ],
)
def test_a_bundled_library_without_a_notice_is_refused(folders, tmp_path, path, text):
    write(tmp_path / path, text)
    with pytest.raises(SystemExit, match=r"no notice.*: curl$"):
        add_notices(*folders)


def test_a_notice_that_has_gone_is_refused(folders, tmp_path):
    shutil.rmtree(tmp_path / "cache" / "jansson")
    with pytest.raises(SystemExit, match="no notice of jansson"):
        add_notices(*folders)


def test_a_build_without_link_maps_is_refused(folders):
    shutil.rmtree(folders[1] / "lib")
    with pytest.raises(SystemExit, match="no link maps"):
        add_notices(*folders)
