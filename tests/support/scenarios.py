"""A scenario is what a program asks of the library. It is played plainly, then through Spillway.

Arrays go by name. Whatever the host sees of them on the way must agree bit for bit.
"""

import os
import re
from dataclasses import dataclass, field

import numpy as np

from spillway import Grid
from spillway._abi import Access
from tests.support import c_api
from tests.support.kernels import C_TYPES, STENCIL, assert_same_bits, noise
from tests.support.package import like, load_kernel
from tests.support.plain import open_device
from tests.support.stores import Chunked

SCALAR_TYPES = {c_type: np.dtype(name).type for name, c_type in C_TYPES.items()}
ORIGINS = ("owned", "wrapped", "file", "blank")


def seeds(count):
    return range(count * int(os.environ.get("SPILLWAY_TEST_ROUNDS", "1")))


def signature_of(source):
    """The kernel's name, and each parameter's name with its NumPy type, or None for an array."""
    name, listed = re.search(r"kernel void (\w+)\(([^)]*)\)", source).groups()
    parameters = [text.replace("*", "* ").split() for text in listed.split(",")]
    return name, {words[-1]: SCALAR_TYPES.get(words[-2]) for words in parameters}


@dataclass
class Create:
    """Destroys the array that had this name, if there is one."""

    name: str
    origin: str
    values: np.ndarray = field(repr=False)

    def __post_init__(self):
        if self.origin == "blank":
            self.values = np.zeros_like(self.values)


@dataclass
class Launch:
    """A string among the bindings names an array. Kernels must guard themselves."""

    source: str = field(repr=False)
    access: str | None
    bindings: dict
    items: tuple
    group: tuple | None = None
    pad: bool = False


@dataclass
class Read:
    name: str
    through_file: bool = False


@dataclass
class Maximum:
    """Records the library's own reduction, whose result becomes a new array."""

    name: str
    of: str


@dataclass
class Change:
    """The host changes part of an array, or overwrites all of it."""

    name: str
    mode: Access

    def apply(self, values):
        flat = values.reshape(-1)
        if self.mode == Access.OVERWRITE:
            flat[:] = np.arange(flat.size)
        else:
            flat[::3] += 1


@dataclass
class Destroy:
    name: str


@dataclass
class Finish:
    pass


@dataclass
class Scenario:
    label: str
    actions: list
    # At a budget below this many bytes, the launches must be cut into several tiles.
    cut_bytes: int = 0
    # Values come from chunked stores, and are read by saving them to others.
    uses_stores: bool = False

    def __str__(self):
        shown = [*self.actions[:40], *self.actions[40:][-8:]]
        return "\n".join([self.label, *map(repr, shown)])


class Oracle:
    """Plays each launch whole, with no Spillway code."""

    def __init__(self, device, plain):
        self.device, self.plain = device, plain
        self.kernels = {}

    def play(self, scenario):
        arrays, seen = {}, []
        for action in scenario.actions:
            match action:
                case Create(name, _, values):
                    arrays[name] = values.copy()
                case Launch():
                    self.launch(action, arrays)
                case Maximum(name, of):
                    arrays[name] = arrays[of].max().reshape(1)
                case Read(name):
                    seen.append((name, arrays[name].copy()))
                case Change(name):
                    action.apply(arrays[name])
        return seen

    def launch(self, launch, arrays):
        name, parameters = signature_of(launch.source)
        if launch.source not in self.kernels:
            rendered = self.device.render(launch.source)
            self.kernels[launch.source] = self.plain.compile(rendered, name)
        arguments = [
            scalar(launch.bindings[name]) if scalar else arrays[launch.bindings[name]]
            for name, scalar in parameters.items()
        ]
        self.plain.run(self.kernels[launch.source], arguments, launch.items, launch.group or (16,))


class Player:
    """Plays scenarios one after another in one context. It can verify each launch first."""

    def __init__(self, context, device, folder, verifies=False, trusts=False):
        self.context, self.device, self.folder = context, device, folder
        self.uses_stores = False
        self.verifies, self.trusts = verifies, trusts
        self.arrays, self.kernels = {}, {}

    def play(self, scenario):
        seen, self.uses_stores = [], scenario.uses_stores
        for action in scenario.actions:
            match action:
                case Create():
                    self.create(action)
                case Launch():
                    self.launch(action)
                case Maximum(name, of):
                    self.arrays[name] = self.context.record_reduce("max", "x", x=self.arrays[of])
                case Read():
                    seen.append(self.read(action))
                case Change(name, mode):
                    with c_api.acquire(self.arrays[name], mode) as values:
                        action.apply(values)
                case Destroy(name):
                    c_api.destroy(self.arrays.pop(name))
                case Finish():
                    self.context.finish()
        while self.arrays:
            c_api.destroy(self.arrays.popitem()[1])
        self.kernels.clear()
        return seen

    def create(self, action):
        if action.name in self.arrays:
            c_api.destroy(self.arrays.pop(action.name))
        values, path = action.values, self.folder / "input.npy"
        match action.origin:
            case "owned" | "file" if self.uses_stores:
                array = self.context.load(Chunked(values))
            case "owned":
                array = self.context.array(values)
            case "wrapped":
                array = c_api.wrap(self.context, values.copy())
            case "blank":
                array = like(self.context, values)
            case "file":
                np.save(path, values)
                array = self.context.load(path)
                path.unlink()
        self.arrays[action.name] = array

    def launch(self, launch):
        key = source, access = launch.source, launch.access
        if key not in self.kernels:
            self.kernels[key] = load_kernel(
                self.context, self.device, source, access=access, trust=self.trusts
            )
        bindings = {name: self.arrays.get(value, value) for name, value in launch.bindings.items()}
        grid = Grid(launch.items, launch.group or (), pad=launch.pad)
        bound = self.kernels[key].bind(grid, **bindings)
        if self.verifies:
            bound.verify()
        self.context.run([bound])

    def read(self, action):
        array = self.arrays[action.name]
        if self.uses_stores:
            array.save(store := Chunked(np.ones(array.shape, array.dtype)))
            assert store.saw_each_once(store.writes)
            return store.values
        if not action.through_file:
            return array.numpy()
        array.save(self.folder / "output.npy")
        return np.load(self.folder / "output.npy")

    def check(self, expectations, budget=None):
        """Plays each scenario, and compares what the host sees with the oracle's values."""
        for scenario, expected in expectations:
            story = f"budget {budget}: {scenario}"
            tiles_before = self.context.report().tiles
            try:
                seen = self.play(scenario)
            except Exception as error:
                raise AssertionError(f"{error}\n{story}") from error
            for number, (actual, (name, values)) in enumerate(zip(seen, expected, strict=True)):
                assert_same_bits(actual, values, f"read {number}, of {name}, at {story}")
            report = self.context.report()
            if budget:
                assert report.peak_device_bytes <= budget, story
                assert scenario.cut_bytes <= budget or report.tiles - tiles_before > 1, story


HEAT = re.sub(
    r"edge \? .*",
    "edge ? source : 0.2f * (in[at] + in[at - 1] + in[at + 1] + in[at - w] + in[at + w]);",
    STENCIL.replace("uint", "float").replace("long h", "long h, float source"),
)


def heat_steps(steps, w=50, h=1201):
    grid = noise((h, w), np.float32)
    actions = [Create("0", "file", grid), Create("1", "blank", grid)]
    for t in range(steps):
        bindings = {"in": str(t % 2), "out": str(1 - t % 2), "w": w, "h": h, "source": t / 7}
        actions.append(Launch(HEAT, None, bindings, (w, h)))
    ending = [Destroy(str(1 - steps % 2)), Read(str(steps % 2))]
    return Scenario(f"{steps} steps of heat", actions + ending, grid.nbytes)


def expectations(device, scenarios):
    """Pairs each scenario with what the host sees of it when its launches are plain."""
    with open_device(device.id) as plain:
        oracle = Oracle(device, plain)
        return [(scenario, oracle.play(scenario)) for scenario in scenarios]
