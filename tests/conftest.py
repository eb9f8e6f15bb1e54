"""Fixtures of the black-box suite.

SPILLWAY_BUILD names the build folder. SPILLWAY_TEST_DEVICES, such as "opencl:0,cuda:0", narrows
the devices. A test that uses `device`, or `conforming`, runs on each of them and is marked
`conformance`; the others run once. SPILLWAY_TEST_ROUNDS multiplies the number of random cases.
"""

import contextlib
import os

import pytest

# This must come before the imports that it affects.
# ruff: noqa: E402
pytest.register_assert_rewrite("tests.support")

from spillway import Context
from tests.support.command import FAULT_LAYER, Command, listed_devices
from tests.support.cuda_double import CUDA_DOUBLE_NAME
from tests.support.layered import Exec
from tests.support.package import findings_among, without_clang
from tests.support.plain import open_device
from tests.support.scenarios import Oracle, Player
from tests.support.shell import Shell, install


def chosen_devices():
    real = [device for device in listed_devices() if device.facts["name"] != CUDA_DOUBLE_NAME]
    wanted = os.environ.get("SPILLWAY_TEST_DEVICES")
    if not wanted:
        return real
    by_id = {device.id: device for device in real}
    absent = [name for name in wanted.split(",") if name not in by_id]
    if absent:
        raise pytest.UsageError(f"SPILLWAY_TEST_DEVICES names absent devices: {absent}")
    return [by_id[name] for name in wanted.split(",")]


def device_parameters():
    devices = chosen_devices()
    parameters = [pytest.param(device, id=device.id) for device in devices]
    for language in sorted({"opencl", "cuda"} - {device.language for device in devices}):
        absent = pytest.mark.skip(reason=f"no {language} device")
        parameters.append(pytest.param(None, id=language, marks=absent))
    return parameters


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", device_parameters(), scope="session")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "device" in item.fixturenames:
            item.add_marker(pytest.mark.conformance)


@pytest.fixture(scope="session", autouse=True)
def sources(tmp_path_factory):
    """The folder of rendered kernels, beside a compile cache that parallel workers share."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root
    os.environ["SPILLWAY_CACHE_DIR"] = str(root / "cache")
    (root / "sources").mkdir(exist_ok=True)
    return root / "sources"


@pytest.fixture(scope="session")
def opencl_device():
    """For tests in which the device does not matter. A CPU starts fastest."""
    devices = [device for device in chosen_devices() if device.language == "opencl"]
    if not devices:
        pytest.skip("no opencl device")
    return min(devices, key=lambda device: device.facts["type"].lower() != "cpu")


@pytest.fixture(scope="session")
def layered_device(tmp_path_factory, sources):
    """PoCL's CPU, once the fault layer is known to load."""
    devices = [
        device
        for device in chosen_devices()
        if device.facts["type"].lower() == "cpu" and "Portable" in device.facts["platform"]
    ]
    if not devices or not FAULT_LAYER.exists():
        pytest.skip("the fault layer needs PoCL, and headers that know layers")
    command = Command(tmp_path_factory.mktemp("layer"), devices[0], sources)
    command.inject()
    command.call(["devices"])
    if not command.counts_path.exists():
        pytest.skip("this OpenCL loader ignores layers")
    return devices[0]


@pytest.fixture
def cli(tmp_path, opencl_device, sources):
    return Command(tmp_path, opencl_device, sources)


@pytest.fixture
def conforming(tmp_path, device, sources):
    return Command(tmp_path, device, sources)


@pytest.fixture
def layered(tmp_path, layered_device, sources):
    command = Command(tmp_path, layered_device, sources)
    command.inject()
    return command


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    return install(tmp_path_factory.mktemp("installed"))


@pytest.fixture
def shell(tmp_path, prefix):
    return Shell(tmp_path, prefix)


@pytest.fixture(scope="session")
def oracle(device):
    with open_device(device.id) as plain:
        yield Oracle(device, plain)


@pytest.fixture
def compare(device, oracle, tmp_path, caplog):
    """Checks scenarios with true declarations against plain launches. Each budget gets one context,
    which they share. Only the first checks the declarations, since that takes most of the time."""

    def check(scenarios, budgets, verifies=False, **options):
        expectations = [(scenario, oracle.play(scenario)) for scenario in scenarios]
        for number, budget in enumerate(budgets):
            analysis = without_clang() if number else contextlib.nullcontext()
            with analysis, Context(device.id, memory=budget, **options) as context:
                player = Player(context, device, tmp_path, verifies, trusts=number > 0)
                player.check(expectations, budget)
        assert findings_among(caplog.messages) == []

    return check


@pytest.fixture
def execute(tmp_path, layered_device, sources):
    return Exec(Command(tmp_path, layered_device, sources))
