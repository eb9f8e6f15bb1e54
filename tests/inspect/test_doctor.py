"""`spillway doctor` on set-ups that are broken in one way each."""

import ctypes
import json
import re
import shutil

import pytest

from spillway import _abi, _library
from tests.support.command import FINDING, HANG_SECONDS, WRONG_COMMAND, Command, assert_mentions
from tests.support.doctor import AMD, ASPEED, NVIDIA, lose_privileges, need_refusal
from tests.support.paths import ROOT
from tests.support.shell import need


@pytest.fixture(scope="session")
def real_report(tmp_path_factory, sources):
    command = Command(tmp_path_factory.mktemp("doctor"), None, sources)
    outcome = command.call(["doctor", "--json"], None)
    report = json.loads(outcome.stdout)
    assert outcome.returncode == (FINDING if report["problems"] else 0)
    return report


def test_a_kernel_runs_on_every_device(device, real_report):
    trial, analysis = (fact for fact in real_report["facts"] if fact["topic"] == device.id)
    assert_mentions(trial["message"], "right")
    assert_mentions(analysis["message"], "analysed")


def test_the_compiler_for_the_analysis_is_named(healthy):
    need("clang")
    healthy.environment.pop("SPILLWAY_CLANG", None)
    assert_mentions(
        healthy.command.call(["doctor"]).stdout, f"are analysed with {shutil.which('clang')}"
    )


@pytest.mark.parametrize("clang", ["absent-clang", "false"])
def test_having_no_usable_clang_is_only_advice(healthy, clang):
    healthy.environment["SPILLWAY_CLANG"] = clang
    *_, analysis = (
        fact for fact in healthy.examine(status=0)["facts"] if fact["topic"] == "opencl:0"
    )
    assert_mentions(analysis["message"], "cannot be analysed", clang, "install")


def test_a_healthy_machine_has_no_problems(healthy):
    healthy.card(ASPEED)
    printed = healthy.command.call(["doctor"]).stdout
    assert_mentions(printed, "No problems", "pocl.icd", "OCL_ICD_VENDORS", "loads layers", "NVRTC")
    assert "libOpenCL" in printed


def test_no_loader(machine):
    machine.environment["SPILLWAY_OPENCL_LIBRARY"] = "absent-loader.so"
    machine.finds("loader", "absent-loader.so", "SPILLWAY_OPENCL_LIBRARY")


def test_no_driver(machine, opencl_device):
    machine.finds("loader", "no platform", "pocl-opencl-icd")
    assert_mentions(machine.command.call(["doctor"], FINDING).stdout, "PROBLEM", "fix")


def test_a_loader_that_ignores_layers(healthy):
    names = re.findall(r"X\((cl\w+)\)", (ROOT / "src/device/opencl/opencl.h").read_text())
    source = "".join(f"int {name}() {{ return -1; }}\n" for name in names[1:])
    source += (
        "int clGetPlatformIDs(int n, void **ids, int *count) { *ids = 0; *count = 1; return 0; }"
    )
    healthy.environment["SPILLWAY_OPENCL_LIBRARY"] = str(healthy.compile("libloader.so", source))
    assert any("ignores layers" in each["message"] for each in healthy.examine()["problems"])


def test_a_missing_layer(machine):
    machine.environment["OPENCL_LAYERS"] = "absent-layer.so"
    machine.finds("layer", "OPENCL_LAYERS", "absent-layer.so", "missing")


@pytest.mark.parametrize("variable", ["OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", "OPENCL_VENDOR_PATH"])
def test_a_variable_that_leads_nowhere(machine, variable):
    if variable == "OPENCL_VENDOR_PATH":
        del machine.environment["OCL_ICD_VENDORS"]
    machine.environment[variable] = "nowhere"
    machine.finds("driver", variable, "nowhere")


@pytest.mark.parametrize(
    ("library", "end", "cause"),
    [
        ("libabsent.so", "\n", "missing"),
        ("", "", "no library"),
        ("libm.so.6", "\r\n", "DOS"),
        ("libm.so.6", "\n", "no OpenCL driver"),
    ],
)
def test_a_wrong_icd_file(machine, library, end, cause):
    machine.register(library, end)
    machine.finds("driver", "broken.icd", cause)


@pytest.mark.parametrize(
    ("offset", "cause"),
    [(4, "architecture"), (18, "architecture"), (0, "cannot be loaded")],
    ids=["word size", "processor", "damaged"],
)
def test_a_driver_of_the_wrong_kind(machine, offset, cause):
    path = machine.driver()
    image = bytearray(path.read_bytes())
    image[offset] ^= 3
    path.write_bytes(image)
    machine.finds("driver", "libbroken.so", cause)


def test_a_driver_short_of_a_dependency(machine):
    helper = machine.compile("libhelper.so", "int helper(void) { return 0; }")
    machine.driver("helper()", helper)
    helper.unlink()
    machine.finds("driver", "libbroken.so", "dependency", "libhelper.so")


def test_a_driver_without_a_platform(machine):
    machine.driver()
    machine.finds("driver", "libbroken.so", "no platform")


def test_a_driver_that_crashes_as_it_starts(machine):
    machine.driver("raise(SIGSEGV)")
    machine.finds("driver", "broken.icd", "crashes")


def test_a_driver_that_hangs_as_it_starts(machine):
    machine.driver("for (;;) pause()")
    machine.finds("driver", "broken.icd", "hangs", options=["--timeout", "0.5"])


def test_rusticl_is_not_enabled(machine):
    machine.install("rusticl")
    machine.finds("loader", "rusticl", "no devices", "RUSTICL_ENABLE")


@pytest.mark.parametrize(
    ("faults", "cause"),
    [({"crashes": 1}, "crashes"), ({"bad_kernel": 1}, "cannot run"), ({"flips_at": 999}, "wrong")],
)
def test_a_device_that_fails_its_kernel(healthy, faults, cause):
    healthy.command.inject(**faults)
    healthy.finds("opencl:0", cause)


def test_a_device_that_hangs_in_its_kernel(healthy):
    healthy.command.inject(kernel_ms=1000 * HANG_SECONDS)
    problems = healthy.examine("--timeout", "3")["problems"]
    assert any("hangs" in problem["message"] for problem in problems)


def test_a_device_node_without_permission(machine):
    node = machine.root / "dev/dri/renderD128"
    node.parent.mkdir(parents=True)
    node.touch(0o400)
    need_refusal(node)
    machine.finds("hardware", "renderD128", "usermod", preexec_fn=lose_privileges)


@pytest.mark.parametrize(
    ("vendor", "module", "words"),
    [(NVIDIA, None, ["NVIDIA", "no kernel driver"]), (AMD, "amdgpu", ["amdgpu", "ROCm"])],
)
def test_a_card_without_its_driver(healthy, vendor, module, words):
    healthy.card(vendor, module)
    card, outcome = healthy.examine()["problems"]
    assert_mentions(f"{card['message']} {card['fix']}", "0000:01:00.0", *words)
    assert_mentions(outcome["message"], "only a CPU")


def test_a_gpu_is_expected(healthy):
    healthy.finds("hardware", "only a CPU", options=["--expect-gpu"])
    healthy.command.inject(discrete=True)
    assert healthy.examine("--expect-gpu", status=0)["problems"] == []


def test_cuda_without_nvrtc(machine):
    machine.cuda()
    machine.environment["SPILLWAY_NVRTC_LIBRARY"] = "absent.so"
    machine.finds("cuda", "no NVRTC")


def test_cuda_older_than_nvrtc(machine):
    machine.cuda(driver=12040, nvrtc=13990)
    machine.finds("cuda", "older", "12.4", "13.99", "nvidia-cuda-nvrtc-cu12")


def test_a_newer_minor_version_of_nvrtc_is_no_problem(healthy):
    healthy.cuda(driver=12040, nvrtc=12990)
    assert healthy.examine(status=0)["problems"] == []


def test_a_card_that_nvrtc_has_dropped(machine):
    machine.cuda(cards=2, later_architecture=70, nvrtc=13990)
    machine.finds("cuda", "cuda:1", "13.99", "7.0", "nvidia-cuda-nvrtc-cu12")


def test_cuda_that_does_not_start(machine):
    machine.cuda(start_error=100)
    machine.environment["CUDA_VISIBLE_DEVICES"] = ""
    machine.finds("cuda", "cuInit", "CUDA_VISIBLE_DEVICES")


@pytest.mark.parametrize("words", [["--timeout"], ["--timeout=0"], ["--timeout", "x"], ["gpu"]])
def test_a_wrong_command_line(machine, words):
    assert words[0].split("=")[0] in machine.command.call(["doctor", *words], WRONG_COMMAND).stderr


def test_the_library_stops_when_asked():
    topics = []
    found = _abi.FoundCallback(lambda _, finding: bool(topics.append(finding.contents.topic)))
    options = _abi.DoctorOptions(size=ctypes.sizeof(_abi.DoctorOptions), found=found)
    assert _library.load().spw_doctor(options) == _abi.Status.CANCELLED
    assert len(topics) == 1
    assert _library.load().spw_doctor(None) == _abi.Status.ARGUMENT
