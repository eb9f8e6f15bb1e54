"""A scenario is what a program asks of the library. It is played plainly, then through Spillway.

Arrays go by name. Whatever the host sees of them on the way must agree bit for bit.
"""

import os
import re
from dataclasses import dataclass, field

import numpy as np

from tests.support.kernels import C_TYPES, assert_same_bits
from tests.support.library import Access

SCALAR_TYPES = {c_type: np.dtype(name).type for name, c_type in C_TYPES.items()}
ORIGINS = ("owned", "wrapped", "file", "blank")


def seeds(count):
    return range(count * int(os.environ.get("SPILLWAY_TEST_ROUNDS", "1")))


def signature_of(source):
    """The kernel's name, and each parameter's name with its NumPy type, or None for an array."""
    name, listed = re.search(r"kernel void (\w+)\(([^)]*)\)", source).groups()
    parameters = [text.replace("*", "* ").split() for text in listed.split(",")]
    return name, {words[-1]: SCALAR_TYPES.get(words[-2]) for words in parameters}


def load_kernel(context, device, source, access=None):
    return context.kernel("test" + device.suffix, source=device.render(source), access=access)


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
class Change:
    """The host gives part of an array new bits, or all of it without looking."""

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
    # A budget below this cannot be met with one tile.
    cut_bytes: int = 0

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
        group = launch.group or (16, 1, 1)
        items = [-(-count // size) * size for count, size in zip(launch.items, group, strict=False)]
        self.plain.run(self.kernels[launch.source], arguments, items, group)


class Player:
    """Plays scenarios one after another in one context."""

    def __init__(self, context, device, folder):
        self.context, self.device, self.folder = context, device, folder
        self.arrays, self.kernels = {}, {}

    def play(self, scenario):
        seen = []
        for action in scenario.actions:
            match action:
                case Create():
                    self.create(action)
                case Launch():
                    self.launch(action)
                case Read():
                    seen.append(self.read(action))
                case Change(name, mode):
                    with self.arrays[name].acquire(mode) as values:
                        action.apply(values)
                case Destroy(name):
                    self.arrays.pop(name).destroy()
                case Finish():
                    self.context.finish()
        for owned in (self.arrays, self.kernels):
            while owned:
                owned.popitem()[1].destroy()
        return seen

    def create(self, action):
        if action.name in self.arrays:
            self.arrays.pop(action.name).destroy()
        values, path = action.values, self.folder / "input.npy"
        match action.origin:
            case "owned":
                array = self.context.copy(values)
            case "wrapped":
                array = self.context.wrap(values.copy())
            case "blank":
                array = self.context.create(values.dtype, values.shape)
            case "file":
                np.save(path, values)
                array = self.context.load(path)
                path.unlink()
        self.arrays[action.name] = array

    def launch(self, launch):
        key = launch.source, launch.access
        if key not in self.kernels:
            self.kernels[key] = load_kernel(self.context, self.device, *key)
        bindings = {name: self.arrays.get(value, value) for name, value in launch.bindings.items()}
        self.kernels[key].bind(bindings).launch(launch.items, launch.group, pad=launch.pad)

    def read(self, action):
        if not action.through_file:
            return self.arrays[action.name].read()
        self.arrays[action.name].save(self.folder / "output.npy")
        return np.load(self.folder / "output.npy")

    def check(self, scenario, expected, budget):
        """A budget of 0 is the default one."""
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
