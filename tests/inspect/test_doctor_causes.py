"""`spillway doctor` names the true cause where the fault lies around a driver, and not in it."""

import json
import os
import re
import resource
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.command import (
    FINDING,
    GIB,
    KIB,
    MIB,
    assert_mentions,
    run_program,
    sanitized,
)
from tests.support.doctor import NVIDIA, lose_privileges, need_refusal
from tests.support.paths import COMMAND
from tests.support.shell import limited, need

NO_C_LIBRARY = "ld: cannot find crti.o: No such file or directory"
# Like conda's loader, this one has a folder of its own built in.
LOADER = """\
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
__attribute__((constructor)) static void start(void) { setenv("OPENCL_VENDOR_PATH", "FOLDER", 0); }
int clGetPlatformIDs(unsigned capacity, void *list, unsigned *count) {
    int (*real)() = dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), "clGetPlatformIDs");
    return real(capacity, list, count);
}
"""
EMPTY_PLATFORM = """\
#include <string.h>
enum { NAME = 0x902, NO_DEVICE = -1 };
static int info(void *platform, unsigned what, size_t capacity, char *value, size_t *bytes) {
    const char *answer = what == NAME ? "Empty" : "cl_khr_icd";
    if (value) strcpy(value, answer);
    if (bytes) *bytes = strlen(answer) + 1;
    return 0;
}
static int devices(void *platform, long type, unsigned capacity, void *list, unsigned *count) {
    if (count) *count = 0;
    return NO_DEVICE;
}
static void *dispatch[256] = {0, info, devices}, *platform = dispatch;
static int platforms(unsigned capacity, void **list, unsigned *count) {
    if (list) *list = &platform;
    if (count) *count = 1;
    return 0;
}
void *clGetExtensionFunctionAddress(const char *name) {
    return strcmp(name, "clGetPlatformInfo") ? (void *)platforms : (void *)info;
}
"""


def break_linker(machine, words, then="exit 1"):
    linker = machine.command.folder / machine.command.write(
        "tools/ld", f"#!/bin/sh\necho '{words}' >&2\n{then}\n"
    )
    linker.chmod(0o755)
    machine.environment["COMPILER_PATH"] = str(linker.parent)


def a_file(machine):
    return machine.command.folder / machine.command.write("file", "")


def only_problem(report):
    (problem,) = report["problems"]
    return f"{problem['message']} {problem['fix']}"


# ---- Folders


@pytest.mark.parametrize(
    ("variable", "below"),
    [("HOME", ".cache/pocl/kcache"), ("XDG_CACHE_HOME", "pocl/kcache"), ("POCL_CACHE_DIR", "")],
)
def test_a_file_in_the_place_of_pocls_cache(healthy, variable, below):
    path = a_file(healthy)
    healthy.environment[variable] = str(path)
    told = only_problem(healthy.examine())
    assert_mentions(told, path / below, "is a file", "set POCL_CACHE_DIR")
    assert "module" not in told
    healthy.environment["POCL_CACHE_DIR"] = str(healthy.home / "not/yet/made")
    healthy.examine(status=0)


def test_an_empty_name_for_pocls_cache(healthy):
    healthy.environment["POCL_CACHE_DIR"] = ""
    assert_mentions(only_problem(healthy.examine()), "unset POCL_CACHE_DIR")


@pytest.mark.parametrize("below", ["", ".cache/pocl/kcache", ".cache/pocl/kcache/AB"])
def test_a_cache_without_permission(healthy, below):
    folder = healthy.home / below
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o500)
    need_refusal(folder)
    told = only_problem(healthy.examine(preexec_fn=lose_privileges))
    assert_mentions(told, folder, "cannot be written", "POCL_CACHE_DIR")


@pytest.mark.parametrize(
    ("option", "cause"), [("size=64k", "full"), ("noexec", "noexec"), ("ro", "Read-only")]
)
def test_a_cache_on_an_unfit_disk(healthy, option, cause):
    need("unshare")
    script = f'mount -t tmpfs -o {option} none "$HOME" && exec "$@"'
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if run_program([*mounted, "true"], healthy.environment, status=None).returncode:
        pytest.skip("no private mounts")
    outcome = run_program(
        [*mounted, COMMAND, "doctor", "--json"], healthy.environment, None, FINDING
    )
    told = only_problem(json.loads(outcome.stdout))
    assert_mentions(told, healthy.home / ".cache/pocl/kcache", cause, "POCL_CACHE_DIR")


@pytest.mark.parametrize("variable", ["TMPDIR", "SPILLWAY_SCRATCH_DIR"])
def test_a_missing_temporary_folder(healthy, variable):
    healthy.environment[variable] = str(healthy.home / "absent\n\udcff")
    told = only_problem(healthy.examine())
    assert_mentions(told, healthy.home / "absent", "does not exist", f"set {variable}")


@pytest.mark.parametrize("variable", ["SPILLWAY_CACHE_DIR", "CUDA_CACHE_PATH"])
def test_a_cache_that_only_saves_time_is_advice(healthy, variable):
    healthy.cuda(cards=1)
    path = a_file(healthy)
    healthy.environment[variable] = str(path)
    report = healthy.examine(status=None)
    assert all(problem["topic"] == "cuda:0" for problem in report["problems"])
    (fact,) = (fact["message"] for fact in report["facts"] if fact["topic"] == "folder")
    assert_mentions(fact, path, "is a file", f"set {variable}")


def test_the_caches_of_absent_drivers_do_not_matter(healthy):
    for variable in ("CUDA_CACHE_PATH", "NEO_CACHE_DIR", "MESA_SHADER_CACHE_DIR"):
        healthy.environment[variable] = str(a_file(healthy))
    assert "folder" not in {fact["topic"] for fact in healthy.examine(status=0)["facts"]}


@pytest.mark.parametrize("exists", [False, True])
def test_nothing_is_left_in_the_caches(healthy, exists):
    if exists:
        (healthy.home / ".cache/pocl/kcache").mkdir(parents=True)
    del healthy.environment["SPILLWAY_CACHE_DIR"]
    before = sorted(healthy.home.rglob("*"))
    healthy.examine(status=0)
    break_linker(healthy, NO_C_LIBRARY)
    healthy.examine()
    assert sorted(healthy.home.rglob("*")) == before


@pytest.mark.parametrize("umask", [0o177, 0o277, 0o777], ids=oct)
def test_a_umask_that_shuts_the_owner_out(healthy, umask):
    healthy.home.chmod(0o500)
    need_refusal(healthy.home)
    healthy.home.chmod(0o700)
    told = only_problem(healthy.examine(preexec_fn=lose_privileges, umask=umask))
    assert_mentions(told, "your umask", "umask 022")
    assert not list(healthy.home.rglob(".spillway-*"))


def test_an_empty_library_in_pocls_cache(healthy):
    cache = healthy.home / ".cache/pocl/kcache"
    healthy.command.line("probe --limit 16M")
    library = next(cache.rglob("*.so"))
    library.write_bytes(b"")
    assert_mentions(only_problem(healthy.examine()), library, f"remove the folders {cache}/[A-P]")
    shutil.rmtree(cache)
    healthy.examine(status=0)


# ---- Cold caches, and what the driver printed


def test_a_warm_cache_does_not_hide_a_broken_linker(healthy):
    # The probe runs the doctor's kernel, and leaves it in PoCL's cache.
    healthy.command.line("probe --limit 16M")
    healthy.examine(status=0)
    assert list(healthy.home.rglob("sweep.so"))
    break_linker(healthy, NO_C_LIBRARY)
    assert "update" not in healthy.finds("opencl:0", NO_C_LIBRARY, "libc6-dev", "COMPILER_PATH")


@pytest.mark.parametrize(
    ("words", "advice"), [("ld: cannot find -lgcc_s", "gcc"), ("ld: out of luck", "binutils")]
)
def test_the_fix_follows_the_linker(healthy, words, advice):
    break_linker(healthy, words)
    healthy.finds("opencl:0", words, "linker fails", advice)


def test_a_linker_that_comes_first_in_path_is_named(healthy):
    break_linker(healthy, "ld: boom")
    assert "in PATH is" not in healthy.finds("opencl:0", "ld: boom")
    folder = healthy.environment.pop("COMPILER_PATH")
    healthy.environment["PATH"] = f"{folder}:{healthy.environment['PATH']}"
    healthy.finds("opencl:0", "ld: boom", f"first `ld` in PATH is {folder}/ld")


def hang_linker(machine):
    """Returns the file that gets the linker's process id."""
    id_file = machine.home / "linker"
    script = f"trap '' INT TERM; echo $$ > {id_file}.new; mv {id_file}.new {id_file}; exec sleep 60"
    break_linker(machine, "ld: waiting", script)
    return id_file


def assert_soon(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(id_file):
    try:
        return ") Z " in Path(f"/proc/{int(id_file.read_text())}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_a_linker_that_hangs_is_named_and_ended(healthy):
    id_file = hang_linker(healthy)
    healthy.finds("opencl:0", "linker hangs", "COMPILER_PATH", options=["--timeout", "8"])
    assert_soon(lambda: has_ended(id_file), 5)


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)], ids=["^C", "kill"]
)
def test_stopping_the_doctor_ends_the_linker(healthy, send, number):
    id_file = hang_linker(healthy)
    with healthy.command.start(["doctor"], start_new_session=True) as doctor:
        assert_soon(id_file.exists, 50)
        send(doctor.pid, number)
        assert doctor.wait(10) == -number
    assert_soon(lambda: has_ended(id_file), 5)
    # Only a doctor that noticed the examiner's end has had the time to clean up.
    assert number == signal.SIGKILL or not list(healthy.home.rglob(".spillway-*"))


def test_other_drivers_caches_are_off(machine):
    names = ["CUDA_CACHE_DISABLE", "NEO_CACHE_PERSISTENT", "MESA_SHADER_CACHE_DISABLE"]
    machine.environment["CUDA_CACHE_DISABLE"] = "0"
    machine.driver("".join(f'puts(getenv("{name}"));' for name in names) + "abort()")
    machine.finds("driver", '"1 | 0 | true"')


def test_a_build_log_is_quoted(healthy):
    healthy.environment["POCL_EXTRA_BUILD_FLAGS"] = "-Dwrong=+"
    healthy.finds("opencl:0", "cannot build", "expected identifier")


def test_a_long_output_keeps_its_start_and_its_end(machine):
    machine.driver('puts("first"); for (int i = 0; i < 999; i++) puts("é"); puts("last"); abort()')
    assert len(machine.finds("driver", "Aborted", "first", "é", "last")) < 2000


def test_a_driver_that_prints_without_end_still_hangs(machine):
    machine.driver('for (;;) printf("%999s\\n", "waiting")')
    machine.finds("driver", "hangs", "waiting", options=["--timeout", "0.5"])


# ---- Limits


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("AS", 200_000 * KIB, ["ulimit -v", "195.3 MiB"]),
        ("AS", 400_000 * KIB, ["ulimit -v", "390.6 MiB"]),
        ("DATA", 20 * MIB, ["ulimit -d", "20 MiB"]),
        ("NOFILE", 8, ["ulimit -n", "8"]),
        ("FSIZE", 0, ["ulimit -f", "0 bytes"]),
        ("FSIZE", 10 * KIB, ["ulimit -f", "10 KiB"]),
    ],
)
def test_a_limit_that_stops_pocl(machine, layered_device, name, value, words):
    machine.install("pocl")
    del machine.environment["SPILLWAY_CUDA_LIBRARY"]
    problems = machine.examine(preexec_fn=limited(**{name: value}))["problems"]
    assert_mentions(problems[0]["message"], *words)
    assert re.findall(r"ulimit -\w", problems[0]["fix"]) == words[:1]
    assert not any(re.search("update|install", problem["fix"]) for problem in problems)


@pytest.mark.parametrize(
    ("limits", "body", "flag"),
    [
        (
            {"STACK": 256 * KIB},
            "volatile char a[1 << 20]; for (int i = 1 << 20; i--;) a[i] = 1",
            "s",
        ),
        ({"CPU": 1}, "for (;;)", "t"),
        ({"AS": 64 * GIB}, 'if (!malloc(1UL << 37)) perror("malloc"), abort()', "v"),
        ({"NOFILE": 200}, 'while (dup(0) >= 0); perror("dup"); abort()', "n"),
    ],
)
def test_a_limit_that_a_driver_runs_into(machine, limits, body, flag):
    machine.driver(body)
    told = machine.finds("driver", preexec_fn=limited(**limits))
    assert set(re.findall(r"ulimit -(\w)", told)) == {flag}


def test_a_limit_on_processes(machine, layered_device):
    # The limit does not bind root.
    def as_a_user():
        if os.getuid() == 0:
            os.setuid(54321)
        resource.setrlimit(resource.RLIMIT_NPROC, (1, 1))

    if sanitized():
        pytest.skip("the leak checker needs a thread")
    try:
        run_program([COMMAND, "--version"], machine.environment, preexec_fn=as_a_user)
    except (OSError, subprocess.SubprocessError):
        pytest.skip("another user cannot run this build")
    machine.finds("limit", "ulimit -u", "1", preexec_fn=as_a_user)


def test_a_control_group_that_kills(machine):
    machine.driver("raise(SIGKILL)")
    assert "cgroup" not in machine.finds("driver", "killed", "dmesg")
    files = {
        "proc/self/cgroup": "0::/job\n",
        "proc/self/mountinfo": "40 36 0:36 / /sys/fs/cgroup rw - cgroup2 none rw\n",
        "sys/fs/cgroup/job/memory.max": f"{64 * MIB}\n",
    }
    for name, contents in files.items():
        (machine.root / name).parent.mkdir(parents=True, exist_ok=True)
        (machine.root / name).write_text(contents)
    machine.finds("driver", "cgroup", "64 MiB")
    machine.driver("raise(SIGSEGV)")
    assert "cgroup" not in machine.finds("driver", "crashes")


def test_ample_limits_are_not_blamed(machine):
    ample = limited(AS=1024 * GIB, DATA=1024 * GIB, NOFILE=64, FSIZE=MIB, CPU=100)
    machine.driver("raise(SIGSEGV)")
    assert not re.search("ulimit|update", machine.finds("driver", "crashes", preexec_fn=ample))


def test_a_low_limit_is_not_blamed_for_another_fault(machine):
    machine.register("libabsent.so")
    assert "ulimit" not in machine.finds("driver", "missing", preexec_fn=limited(AS=400 * MIB))


@pytest.mark.parametrize(
    ("variable", "value", "topic"),
    [("POCL_DEVICES", "nonsense", "loader"), ("POCL_EXTRA_BUILD_FLAGS", "-bogus", "opencl:0")],
)
def test_a_low_limit_comes_after_a_specific_fix(machine, layered_device, variable, value, topic):
    machine.install("pocl")
    del machine.environment["SPILLWAY_CUDA_LIBRARY"]
    machine.environment[variable] = value
    low = limited(AS=GIB + len(os.sched_getaffinity(0)) * 128 * MIB)
    problems = machine.examine(preexec_fn=low)["problems"]
    (problem,) = (problem for problem in problems if problem["topic"] == topic)
    assert "ulimit" not in problem["message"]
    assert problem["fix"].startswith(f"correct or unset {variable}")
    assert "if it still fails, that is probably because `ulimit -v`" in problem["fix"]


def test_a_limit_comes_before_the_hardware(healthy):
    healthy.card(NVIDIA, "nvidia")
    healthy.cuda(start_error=2)
    cuda, card, _ = healthy.examine(preexec_fn=limited(AS=1024 * GIB))["problems"]
    assert_mentions(cuda["message"], "cuInit", "ulimit -v")
    assert card["fix"].startswith("do what is advised above")


# ---- Drivers that the loader does not see


def follow(machine, advice):
    """Sets the variable that the advice names, after which a kernel must run."""
    name, value = re.search(r"to use it, set (\w+)=(\S+)", advice).groups()
    machine.environment[name] = value
    facts = machine.examine(status=0)["facts"]
    assert any("runs and is right" in fact["message"] for fact in facts)


def make_folder(path):
    path.mkdir(parents=True)
    return path


@pytest.fixture
def bare(machine, layered_device):
    machine.cuda()
    return machine


@pytest.mark.parametrize("variable", ["CONDA_PREFIX", "VIRTUAL_ENV"])
def test_a_driver_in_an_environment(bare, variable):
    prefix = bare.home / "env"
    icd_file = bare.install("pocl", make_folder(prefix / "etc/OpenCL/vendors"))
    make_folder(prefix / "lib/python3.12/site-packages")
    bare.environment[variable] = str(prefix)
    assert "install" not in bare.finds("loader", "no platform")
    follow(bare, bare.finds("driver", icd_file, f"OCL_ICD_VENDORS={icd_file.parent}"))


@pytest.mark.parametrize(
    ("folder", "named", "library"),
    [
        ("lib/python3.12/site-packages/pyopencl/.libs", "libwheel.so", None),
        ("etc/OpenCL/vendors", "/opt/anaconda1anaconda2anaconda3/lib/libwheel.so", "lib"),
    ],
    ids=["pocl-binary-distribution", "intel-opencl-rt"],
)
def test_a_wheel_whose_icd_file_leads_nowhere(bare, folder, named, library):
    prefix = bare.home / "env"
    icd_file = make_folder(prefix / folder) / "wheel.icd"
    icd_file.write_text(named)
    path = (make_folder(prefix / library) if library else icd_file.parent) / "libwheel.so"
    real = bare.install("pocl", bare.command.scratch).read_text().strip()
    bare.compile(path, "", "-Wl,--no-as-needed", real if "/" in real else f"-l:{real}")
    bare.environment["VIRTUAL_ENV"] = str(prefix)
    advice = bare.finds("driver", icd_file, path)
    bare.environment["OCL_ICD_VENDORS"] = str(icd_file.parent)
    bare.finds("driver", "missing", "true path", path)
    follow(bare, advice)


@pytest.mark.parametrize("name", ["my env", "q'x $y"])
def test_an_advised_value_is_quoted_for_the_shell(bare, name):
    folder = make_folder(bare.home / name / "etc/OpenCL/vendors")
    bare.install("pocl", folder)
    bare.environment["CONDA_PREFIX"] = str(bare.home / name)
    advice = bare.finds("driver", "does not see").partition("to use it, set ")[2]
    assert shlex.split(advice) == [f"OCL_ICD_VENDORS={folder}"]


@pytest.mark.parametrize("variable", ["OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH"])
def test_a_variable_that_hides_the_systems_driver_is_to_be_unset(bare, variable):
    bare.install("pocl", bare.command.scratch)
    bare.system_vendors.rmdir()
    bare.environment[variable] = bare.environment.pop("OCL_ICD_VENDORS")
    fixes = [each["fix"] for each in bare.examine()["problems"] if each["topic"] == "driver"]
    assert set(fixes) == {f"to use it, unset {variable}"}


def test_an_unseen_driver_beside_a_working_one_is_advice(healthy):
    folder = make_folder(healthy.home / "env/etc/OpenCL/vendors")
    healthy.install("pocl", folder)
    healthy.driver()
    (healthy.vendors / "broken.icd").rename(folder / "other.icd")
    healthy.environment["CONDA_PREFIX"] = str(healthy.home / "env")
    healthy.notes("driver", "does not see", folder / "other.icd", f"OCL_ICD_VENDORS={folder}")


def test_a_loader_that_does_not_see_the_systems_drivers(bare):
    folder = make_folder(bare.home / "env/etc/OpenCL/vendors")
    source = LOADER.replace("FOLDER", str(folder))
    loader = bare.compile("libconda.so", source, "-Wl,--no-as-needed", "-l:libOpenCL.so.1")
    bare.environment["SPILLWAY_OPENCL_LIBRARY"] = str(loader)
    del bare.environment["OCL_ICD_VENDORS"]
    icd_file = bare.install("pocl", bare.system_vendors)
    follow(bare, bare.finds("driver", icd_file, f"{loader} reads only {folder}"))


def test_an_unseen_driver_comes_before_the_hardware(healthy):
    (icd_file,) = healthy.vendors.iterdir()
    icd_file.rename(healthy.system_vendors / icd_file.name)
    healthy.command.inject(discrete=True)
    healthy.card(NVIDIA, "nvidia")
    driver, _, card, _ = healthy.examine()["problems"]
    assert driver["fix"] == f"to use it, set OCL_ICD_VENDORS={healthy.system_vendors}"
    assert card["fix"].startswith("do what is advised above")


def test_a_loader_in_an_environment(machine):
    loader = make_folder(machine.home / "env/lib") / "libOpenCL.so.1"
    loader.touch()
    machine.environment.update(CONDA_PREFIX=str(loader.parents[1]), SPILLWAY_OPENCL_LIBRARY="no.so")
    fixes = [problem["fix"] for problem in machine.examine()["problems"]]
    assert f"to use it, set SPILLWAY_OPENCL_LIBRARY={loader}" in fixes


# ---- Drivers that offer nothing


def test_a_driver_without_a_platform_beside_a_working_one(healthy):
    healthy.driver()
    healthy.notes("driver", "no platform", "libbroken.so")
    healthy.finds("hardware", "only a CPU", options=["--expect-gpu"])
    healthy.card(NVIDIA, "nvidia")
    assert [problem["topic"] for problem in healthy.examine()["problems"]] == ["hardware"] * 2


def test_an_empty_platform_counts_only_if_nothing_works(healthy):
    healthy.register(healthy.compile("libempty.so", EMPTY_PLATFORM))
    healthy.notes("loader", "no devices", "Empty")
    healthy.command.inject(bad_kernel=1)
    healthy.finds("loader", "no devices", "Empty")


def test_a_variable_that_empties_a_platform(healthy):
    healthy.environment["POCL_DEVICES"] = "absent"
    assert "module" not in healthy.finds("loader", "no devices", "POCL_DEVICES")
