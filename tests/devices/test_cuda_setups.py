"""Which NVRTC serves which card and driver, and where it is found. No GPU takes part: the driver is
a double, and so is each NVRTC, with a minor version above any that the machine may have."""

import json
import os
import re
import shutil
import sys

import pytest

from tests.support.command import FAILURE, Command, Device, assert_mentions, run_program
from tests.support.cuda_double import CUDA_DOUBLE_NAME, KERNELS, double_environment, nvrtc_double
from tests.support.kernels import noise
from tests.support.paths import COMMAND, ROOT
from tests.support.shell import install_as_pip_does

KEPLER, V100, H100, FUTURE = 35, 70, 90, 150
ADVANCE, LINE = f"{KERNELS}:advance", "x=x.npy n=x.size --memory 64K -o x=out.npy"
X = noise(50_001)


def install(folder, version, complete=True):
    """Lays a release out as pip does. Returns its folders of headers."""
    nvidia = folder / "nvidia"
    if version >= 13000:
        libraries, runtime, cccl = "cu13/lib", "cu13/include", "cu13/include/cccl"
    else:
        libraries, runtime, cccl = "cuda_nvrtc/lib", "cuda_runtime/include", "cuda_cccl/include"
    (nvidia / libraries).mkdir(parents=True, exist_ok=True)
    shutil.copy(nvrtc_double(version), nvidia / libraries)
    for header in [f"{runtime}/cuda_fp16.h", f"{cccl}/cuda/std/type_traits"][: 1 + complete]:
        (nvidia / header).parent.mkdir(parents=True, exist_ok=True)
        (nvidia / header).touch()
    return nvidia / runtime, nvidia / cccl


class Machine(Command):
    def __init__(self, folder, sources):
        super().__init__(folder, Device("cuda:0"), sources)
        for name in ("SPILLWAY_NVRTC_LIBRARY", "VIRTUAL_ENV", "CONDA_PREFIX"):
            self.environment.pop(name, None)
        self.packages = folder / "packages"
        self.environment.update(
            double_environment(),
            PYTHONPATH=str(self.packages),
            SPILLWAY_OPENCL_LIBRARY="absent.so",
            SPILLWAY_CACHE_DIR=str(folder / "cache"),
            OCL_ICD_VENDORS=str(self.scratch),
        )
        self.save(x=X)

    def has(self, **settings):
        self.environment.update(double_environment(**settings))

    def chosen(self, program=COMMAND):
        """The version of NVRTC that the doctor names for each card."""
        printed = run_program([program, "doctor", "--json"], self.environment, status=None)
        facts = (fact["message"] for fact in json.loads(printed.stdout)["facts"])
        return re.findall(r"NVRTC is version ([\d.]+)", "\n".join(facts))

    def runs_right(self, options=""):
        self.run(ADVANCE, f"{LINE} {options}")
        self.assert_saved(out=5 * X + 1)

    def compiler_options(self, flags=""):
        line = f"{LINE} --compiler-flags='--fail {flags}'"
        return re.findall(r"^-.*", self.fails(FAILURE, ADVANCE, line), re.MULTILINE)


@pytest.fixture
def machine(tmp_path, sources):
    return Machine(tmp_path, sources)


@pytest.mark.parametrize(
    ("architecture", "driver", "expected"),
    [
        (H100, 13000, "13.99"),
        (V100, 13000, "12.99"),
        (H100, 12040, "12.99"),
        (V100, 11040, "11.99"),
        (KEPLER, 12040, "11.99"),
        (FUTURE, 13990, "13.99"),
    ],
)
def test_the_newest_nvrtc_that_serves_card_and_driver(machine, architecture, driver, expected):
    for version in (11990, 12990, 13990):
        install(machine.packages, version)
    machine.has(architecture=architecture, driver=driver)
    assert machine.chosen() == [expected]
    machine.runs_right()


def test_ptx_is_never_newer_than_the_driver(machine):
    install(machine.packages, 12990)
    install(machine.folder, 12980)
    machine.environment["PYTHONPATH"] += f":{machine.folder}"
    machine.has(architecture=FUTURE, driver=12980)
    assert machine.chosen() == ["12.98"]
    machine.runs_right()


def test_each_card_has_its_own_nvrtc(machine):
    for version in (12990, 13990):
        install(machine.packages, version)
    machine.has(cards=2, architecture=H100, later_architecture=V100)
    assert machine.chosen() == ["13.99", "12.99"]
    machine.runs_right("--device cuda:0,cuda:1")


def test_an_nvrtc_without_all_headers_displaces_none_that_has_them(machine):
    install(machine.packages, 12990, complete=False)
    install(machine.folder, 12980)
    machine.environment["PYTHONPATH"] += f":{machine.folder}"
    machine.has(driver=12000)
    assert machine.chosen() == ["12.98"]


@pytest.mark.parametrize(
    ("variable", "folder"),
    [
        ("VIRTUAL_ENV", "lib/python3.11/site-packages"),
        ("CONDA_PREFIX", "lib/python3.13/site-packages"),
        ("HOME", ".local/lib/python3.9/site-packages"),
    ],
)
def test_nvrtc_is_found_in_an_environment(machine, variable, folder):
    install(machine.folder / "a [prefix]" / folder, 13990)
    machine.environment[variable] = str(machine.folder / "a [prefix]")
    assert machine.chosen() == ["13.99"]


def test_nvrtc_is_found_beside_the_installed_package(machine):
    install(machine.folder, 13990)
    assert machine.chosen(install_as_pip_does(machine.folder)) == ["13.99"]


@pytest.mark.parametrize(
    ("version", "folder"), [(12990, "targets/x86_64-linux/lib"), (12990, "lib"), (11990, "lib")]
)
def test_nvrtc_is_found_in_the_conda_environment_of_the_package(machine, version, folder):
    prefix = machine.folder / "conda"
    for name in ("conda-meta", folder):
        (prefix / name).mkdir(parents=True)
    shutil.copy(nvrtc_double(version), prefix / folder)
    machine.has(architecture=V100, driver=version)
    command = install_as_pip_does(prefix / "lib/python3.12/site-packages")
    assert machine.chosen(command) == [f"{version // 1000}.99"]


def test_condas_nvrtc_without_headers_hides_no_toolkit_on_the_library_path(machine):
    prefix, toolkit = machine.folder / "conda", machine.folder / "toolkit"
    for folder in (prefix / "conda-meta", prefix / "lib", toolkit / "lib"):
        folder.mkdir(parents=True)
    shutil.copy(nvrtc_double(12990), prefix / "lib")
    shutil.copy(nvrtc_double(12980), toolkit / "lib")
    (toolkit / "include/cuda/std").mkdir(parents=True)
    for header in ("cuda_fp16.h", "cuda/std/type_traits"):
        (toolkit / "include" / header).touch()
    machine.has(architecture=V100, driver=12990)
    machine.environment["LD_LIBRARY_PATH"] = str(toolkit / "lib")
    assert machine.chosen(install_as_pip_does(prefix / "lib/python3.12/site-packages")) == ["12.98"]


def test_nvrtc_is_found_by_a_python_whose_environment_is_not_activated(machine):
    install(machine.folder / "lib/python3.12/site-packages", 11990)
    (machine.folder / "bin").mkdir()
    (machine.folder / "bin" / "python").symlink_to(COMMAND)
    machine.has(architecture=KEPLER)
    words = ["bin/python", *machine.run_words(ADVANCE, LINE)]
    run_program(words, machine.environment, machine.folder)
    machine.assert_saved(out=5 * X + 1)


@pytest.mark.parametrize("version", [11990, 12990, 13990])
def test_the_headers_of_pips_packages_are_found(machine, version):
    folders = install(machine.packages, version)
    machine.has(driver=version)
    named = [each[2:] for each in machine.compiler_options() if each.startswith("-I")]
    assert set(map(os.path.normpath, named)) == set(map(str, folders))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [("", "-std=c++17"), ("-std=c++14", "-std=c++14"), ("--std=c++20", "--std=c++20")],
)
def test_one_dialect_is_named(machine, flags, expected):
    install(machine.packages, 13990)
    assert {each for each in machine.compiler_options(flags) if "-std" in each} == {expected}


@pytest.mark.parametrize(
    ("settings", "cause", "package"),
    [
        ({"architecture": V100}, "compute capability 7.0", 12),
        ({"architecture": KEPLER}, "compute capability 3.5", 11),
        ({"driver": 12040}, "CUDA 12.4", 12),
        ({"driver": 11080}, "CUDA 11.8", 11),
    ],
)
def test_the_advice_about_an_nvrtc_that_is_too_new_works(machine, settings, cause, package):
    machine.has(**settings)
    machine.environment["SPILLWAY_NVRTC_LIBRARY"] = str(nvrtc_double(13990))
    advice = f"nvidia-cuda-nvrtc-cu{package}", "unset SPILLWAY_NVRTC_LIBRARY"
    machine.fails(FAILURE, ADVANCE, LINE, "NVRTC 13.99", cause, *advice)
    install(machine.packages, 1000 * package + 990)
    del machine.environment["SPILLWAY_NVRTC_LIBRARY"]
    machine.runs_right()


def test_the_double_is_neither_a_conformance_device_nor_measured(machine):
    assert_mentions(machine.call(["devices"]).stdout, CUDA_DOUBLE_NAME)

    def python(*words):
        environment = {**os.environ, **double_environment(), "SPILLWAY_TEST_DEVICES": "cuda:0"}
        return run_program([sys.executable, "-m", *words], environment, ROOT, None)

    collected = python("pytest", "--collect-only", "tests/arrays/test_pinning.py")
    assert collected.returncode
    assert_mentions(collected.stdout + collected.stderr, "absent devices")
    measured = python("bench", "--device", "cuda:0", "--scale", "1/1024", "owned")
    assert (measured.returncode, measured.stdout) == (1, "")
    assert_mentions(measured.stderr, "double", "nothing was measured")
