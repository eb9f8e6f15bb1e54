"""An optional part that is missing or half installed is left out, and the build goes on.

Compiling everything would take minutes, so these tests configure a build, see which sources it
has, and compile only the file that has code for a missing part."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support.paths import COMMAND, ROOT
from tests.support.shell import Shell, need

PART_OF_SOURCE = {
    "src/mpi/job.c": "MPI",
    "src/hdf5/module.c": "HDF5",
    "src/interpose/opencl/layer.c": "layer",
    "bench/programs/client.c": "loader",
    "tests/unit/test_ranges.c": "cmocka",
}
MPI_HEADER = """
#define MPI_VERSION 3
#define MPI_SUBVERSION 1
int MPI_Init(int *, char ***), MPI_Finalize(void);
"""
MPI_SOURCE = "int MPI_Init(void) { return 0; } int MPI_Finalize(void) { return 0; }"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


class Machine:
    """A prefix whose files hide the system's, and a build folder."""

    def __init__(self, folder):
        need("cmake", "ninja", "cc")
        self.prefix, self.build = folder / "prefix", folder / "build"
        self.shell = Shell(folder)
        self.shell.environment.pop("LD_PRELOAD", None)
        self.shell.environment.update(
            PATH=f"{self.prefix / 'bin'}:{os.environ['PATH']}", CXX="false", FC="false"
        )

    def install_mpi(self):
        """Like Open MPI's wrapper, this one names its files whether they exist or not."""
        home = self.prefix / "mpi"
        write(home / "include" / "mpi.h", MPI_HEADER)
        write(home / "lib" / "mpi.c", MPI_SOURCE)
        self.shell(f"cd '{home}/lib' && cc -shared -fPIC -o libpretend_mpi.so mpi.c")
        write(
            self.prefix / "bin" / "mpicc",
            f"""#!/bin/sh
            case $1 in
            -showme:compile) echo -I{home}/include ;;
            -showme:link) echo -L{home}/lib -lpretend_mpi ;;
            *) exit 1 ;;
            esac""",
        )

    def configure(self):
        self.shell(
            f"cmake -S '{ROOT}' -B build -G Ninja -DSPILLWAY_WERROR=ON "
            f"-DCMAKE_PREFIX_PATH='{self.prefix}' -DMPI_C_COMPILER='{self.prefix}/bin/mpicc'"
        )

    def commands(self):
        """By source."""
        entries = json.loads((self.build / "compile_commands.json").read_text())
        return {Path(entry["file"]): entry["command"] for entry in reversed(entries)}

    def parts(self):
        sources = self.commands()
        found = {part for source, part in PART_OF_SOURCE.items() if ROOT / source in sources}
        rules = (self.build / "build.ninja").read_text()
        marks = {"HAVE_ELFUTILS": "elfutils", "man_page": "man page"}
        return found | {part for mark, part in marks.items() if mark in rules}


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_parts_that_are_half_installed(machine):
    prefix = machine.prefix
    machine.install_mpi()
    shutil.rmtree(prefix / "mpi" / "include")
    write(prefix / "include" / "elfutils" / "libdwfl.h", "#include <absent/gelf.h>\n")
    write(prefix / "include" / "CL" / "cl.h", "#define CL_SUCCESS 0\n")
    write(prefix / "include" / "CL" / "cl_layer.h", "/* Too old for CL_LAYER_NAME. */\n")
    write(prefix / "include" / "hdf5.h", "#include <absent/H5pubconf.h>\n")
    write(prefix / "lib" / "libcmocka.so", "not a library")
    write(prefix / "bin" / "awk", "#!/bin/sh\nexit 127\n")
    machine.configure()
    assert machine.parts() == set()
    machine.shell(
        "cd build && " + machine.commands()[ROOT / "src" / "cli" / "watch" / "journals.c"]
    )


def test_parts_that_go_after_the_build_was_configured(machine):
    """A library that the system has too is found there again."""
    libraries = machine.prefix / "lib"
    machine.install_mpi()
    write(libraries / "libOpenCL.so", "not a library")
    jansson = machine.shell("cc -print-file-name=libjansson.a").strip()
    if Path(jansson).is_absolute():
        shutil.copy(jansson, libraries)
    machine.configure()
    before = machine.parts()
    assert before & {"MPI", "loader"} == {"MPI"}
    stale = machine.build / "lib" / "libspillway_mpi.so.0"
    write(stale, "")
    (machine.prefix / "mpi" / "lib" / "libpretend_mpi.so").unlink()
    (libraries / "libjansson.a").unlink(missing_ok=True)
    machine.shell("ninja -C build build.ninja")
    assert machine.parts() == before - {"MPI"}
    assert f"{libraries}/libjansson.a" not in (machine.build / "build.ninja").read_text()
    assert not stale.exists()


def refusal(machine, generator="Ninja"):
    """Everything that CMake prints as it fails, with its lines joined."""
    line = f"{shutil.which('cmake')} -S '{ROOT}' -B build -G '{generator}'"
    printed = machine.shell(f"! {line} -DCMAKE_PREFIX_PATH='{machine.prefix}' 2>&1")
    return " ".join(printed.split())


def test_missing_libraries_are_named_together(machine):
    for header in ("CL/cl.h", "jansson.h"):
        write(machine.prefix / "include" / header, "#error half installed\n")
    printed = refusal(machine)
    assert "Ubuntu: ocl-icd-opencl-dev)" in printed
    assert "Ubuntu: libjansson-dev)" in printed


@pytest.mark.parametrize("compiler", ["absent-cc", "cc -lno_c_library"])
def test_a_missing_compiler_is_named_and_not_remembered(machine, compiler):
    machine.shell.environment["CC"] = compiler
    printed = refusal(machine)
    assert "Ubuntu: gcc)" in printed
    assert "Ubuntu: libc6-dev)" in printed
    machine.shell.environment["CC"] = "cc -DAN_ARGUMENT"
    machine.configure()
    assert "-DAN_ARGUMENT" in machine.commands()[ROOT / "src" / "cli" / "main.c"]


@pytest.mark.parametrize(
    ("generator", "package"), [("Ninja", "ninja-build"), ("Unix Makefiles", "make")]
)
def test_a_missing_build_tool_is_named(machine, generator, package):
    (machine.prefix / "bin").mkdir(parents=True)
    (machine.prefix / "bin" / "bash").symlink_to(shutil.which("bash"))
    machine.shell.environment["PATH"] = str(machine.prefix / "bin")
    assert f"Ubuntu: {package})" in refusal(machine, generator)


def test_the_demo_gives_no_advice_about_the_driver_that_it_installs(machine):
    """The command finds no driver here. The stand-ins keep the script from doing more."""
    for name in ("apt-get", "sudo", "cmake", "python3"):
        write(machine.prefix / "bin" / name, f'#!/bin/sh\necho {name} "$@" >&2\n')
    machine.shell.environment["OCL_ICD_VENDORS"] = str(machine.prefix)
    machine.shell.environment.pop("OCL_ICD_FILENAMES", None)
    assert "pocl-opencl-icd" in machine.shell(f"'{COMMAND}' devices --json 2>&1 || true")
    said = machine.shell(f"'{ROOT}/dev' demo 2>&1")
    assert "run_heat.py" in said
    assert "spillway:" not in said


def test_dev_builds_without_what_it_cannot_install(machine):
    """The stand-ins for apt-get, sudo and CMake keep the script from changing anything."""
    write(machine.prefix / "include" / "elfutils" / "libdwfl.h", "#include <absent/gelf.h>\n")
    machine.shell.environment["CPATH"] = str(machine.prefix / "include")
    for name, status in (("apt-get", 100), ("sudo", 1), ("cmake", 0)):
        write(machine.prefix / "bin" / name, f'#!/bin/sh\necho {name} "$@"\nexit {status}\n')
    calls = machine.shell(f"'{ROOT}/dev' build")
    assert "libdw-dev" in calls
    assert "cmake --build" in calls
