"""Kernels as people write them, unedited, under true declarations and false ones."""

import contextlib
from dataclasses import dataclass

import numpy as np
import pytest

from spillway import Context, DeclarationError, Grid
from tests.support import c_api
from tests.support.command import assert_mentions
from tests.support.kernels import assert_same_bits, noise
from tests.support.package import findings_among, refusal, traffic_of, without_clang
from tests.support.paths import ROOT

PATTERNS = ROOT / "examples" / "patterns"


@dataclass
class Pattern:
    """`arguments` are in the kernel's order. A lie is an edit of `access`, with its finding."""

    name: str
    access: str
    arguments: dict
    items: tuple
    group: tuple
    lies: list
    steps: int = 1
    needs_proof: bool = False

    def __post_init__(self):
        self.arrays = {k: v for k, v in self.arguments.items() if isinstance(v, np.ndarray)}
        self.grid = Grid(self.items, self.group, pad=True)
        self.nbytes = sum(values.nbytes for values in self.arrays.values())

    def path(self, device):
        return PATTERNS / (self.name + device.suffix)


def floats(*shape, seed=0):
    return noise(shape, np.float32, seed)


def in_and_out(*shape, offset=0):
    return {"in": floats(*shape) + np.float32(offset), "out": floats(*shape, seed=1)}


def sparse_arguments(n):
    random = np.random.default_rng(0)
    row = np.concatenate([[0], np.cumsum(random.integers(0, 40, n))]).astype(np.int32)
    col = random.integers(0, n, row[-1]).astype(np.int32)
    return {"row": row, "col": col, "val": floats(row[-1]), "x": floats(n), "y": floats(n), "n": n}


ALL = [
    Pattern(
        "convolution",
        "extent h, read in[i1-1 ... i1+1][w], write out[i1][w]",
        {**in_and_out(601, 93), "w": 93, "h": 601},
        (93, 601),
        (16, 2),
        [("i1-1 ... i1+1", "i1 ... i1+1", "in before"), ("write", "overwrite", "out skips")],
    ),
    Pattern(
        "stencil",
        "extent ny, read in[NZ][i1-1 ... i1+1][NX], write out[NZ][i1][NX]",
        {**in_and_out(12, 403, 32), "ny": 403},
        (32, 403),
        (16, 2),
        [("i1-1 ... i1+1", "i1-1 ... i1", "in after"), ("ny,", "ny, wrap,", "wrap false")],
        steps=6,
    ),
    Pattern(
        "kmeans",
        "extent n, read points[FEATURES][i0], read centres[*], overwrite labels[i0], "
        "reduce(+) counts",
        {
            "points": floats(6, 10_007),
            "centres": floats(5, 6, seed=1),
            "labels": noise(10_007, np.int32),
            "counts": np.arange(5, dtype=np.int32),
            "n": 10_007,
        },
        (10_007,),
        (32,),
        [
            ("reduce(+)", "reduce(max)", "counts reduce"),
            ("reduce(+) counts", "read counts[*]", "counts read"),
        ],
    ),
    Pattern(
        "recursive",
        "extent w, read in[h][i0], overwrite out[h][i0]",
        {**in_and_out(20, 3001), "w": 3001, "h": 20},
        (3001,),
        (32,),
        [("overwrite out", "read out", "out read")],
    ),
    Pattern(
        "sparse",
        "read row[i0 ... i0+1], read col[row[i0] ... row[i0+1]-1], "
        "read val[row[i0] ... row[i0+1]-1], read x[*], overwrite y[i0]",
        sparse_arguments(3007),
        (3007,),
        (16,),
        [("val[row[i0] ", "val[row[i0]+2 ", "val before"), ("x[*]", "x[i0]", "x")],
    ),
    Pattern(
        "product",
        "extent m, read a[i1][K], read b[*], overwrite c[i1][N]",
        {"a": floats(2003, 32), "b": floats(32, 24, seed=1), "c": floats(2003, 24), "m": 2003},
        (24, 2003),
        (8, 8),
        [("b[*]", "b[0 ... K-3][N]", "b after")],
    ),
    Pattern(
        "distances",
        "read queries[i1][d], read points[i0][d], overwrite out[i1][i0]",
        {"queries": floats(101, 150), "points": floats(1003, 150, seed=1), "out": floats(101, 1003)}
        | {"m": 101, "n": 1003, "d": 150},
        (1003, 101),
        (16, 2),
        [("points[i0]", "points[i0+1 ... i0]", "points before")],
    ),
    Pattern(
        "wide",
        "read a[i1][k], read b[k][i0], overwrite c[i1][i0]",
        {"a": floats(101, 150), "b": floats(150, 1003, seed=1), "c": floats(101, 1003)}
        | {"m": 101, "n": 1003, "k": 150, "pitch": 1003},
        (1003, 101),
        (16, 2),
        [("a[i1]", "a[i1 ... i1-1]", "a after")],
        needs_proof=True,
    ),
    Pattern(
        "lattice",
        "extent nz, wrap, read in[Q][i2-1 ... i2+1][ny*nx], overwrite out[Q][i2][ny*nx]",
        {**in_and_out(19, 301, 3, 8, offset=3), "nx": 8, "ny": 3, "nz": 301},
        (8, 3, 301),
        (8, 3, 1),
        [("wrap, ", "", "in wrap missing"), ("i2-1 ... i2+1", "i2", "in before after")],
        steps=6,
    ),
]
# Further slips, for every pattern that has the first text.
SLIPS = [
    (" write out[NZ]", " overwrite out[NZ]"),
    ("i1+1][w]", "i1+1][w-1]"),
    ("a[i1][K]", "a[i1][K-1]"),
    ("c[i1][N]", "c[i1][N-1]"),
    ("i2-1 ... i2+1", "i2 ... i2+1"),
]
each_pattern = pytest.mark.parametrize("pattern", ALL, ids=lambda pattern: pattern.name)


def swapped(arguments):
    return {**arguments, "in": arguments["out"], "out": arguments["in"]}


def flags_for_equal_bits(pattern, device):
    """Intel's CPU runtime reorders a loop's float sum in the last items of a partly idle group, in
    a plain launch too. The manual gives this flag as the way out."""
    has_such_sum = pattern.name in ("sparse", "distances", "wide")
    reorders = device.facts["platform"] == "Intel(R) OpenCL" and has_such_sum
    return ["-cl-opt-disable"] if reorders else []


def plain_results(pattern, device, plain):
    flags = flags_for_equal_bits(pattern, device)
    kernel = plain.compile(pattern.path(device).read_text(), pattern.name, flags)
    results = {name: values.copy() for name, values in pattern.arrays.items()}
    bound = {k: results[k] if k in results else np.int32(v) for k, v in pattern.arguments.items()}
    for step in range(pattern.steps):
        arguments = swapped(bound) if step % 2 else bound
        plain.run(kernel, list(arguments.values()), pattern.items, pattern.group)
    return results


def loaded(context, device, pattern, access, trust=False):
    """The kernel, and the pattern's arguments with copies of its arrays in the context."""
    arrays = {name: context.array(values) for name, values in pattern.arrays.items()}
    flags = " ".join(flags_for_equal_bits(pattern, device)) or None
    kernel = context.kernel(pattern.path(device), access=access, compiler_flags=flags, trust=trust)
    return kernel, pattern.arguments | arrays


def run_steps(context, device, pattern, access, trust=False):
    kernel, arguments = loaded(context, device, pattern, access, trust)
    for step in range(pattern.steps):
        kernel(pattern.grid, **(swapped(arguments) if step % 2 else arguments))
    context.finish()
    return arguments


@each_pattern
def test_a_pattern_equals_its_plain_launch(device, oracle, caplog, pattern):
    expected = plain_results(pattern, device, oracle.plain)
    for budget in (pattern.nbytes // 7, pattern.nbytes // 2):
        with Context(device.id, memory=budget) as context:
            arguments = run_steps(context, device, pattern, pattern.access)
            for name, values in expected.items():
                assert_same_bits(arguments[name].numpy(), values, f"{name} at {budget}")
            assert "streamed" in {array.place for array in context.report().arrays}
            assert context.report().peak_device_bytes <= budget
            assert pattern.steps == 1 or context.report().passes < pattern.steps
            assert not [note for note in caplog.messages if "declared row" in note]
            assert findings_among(caplog.messages) == []


@each_pattern
def test_the_check_adds_no_traffic(device, pattern):
    def traffic(trust):
        with Context(device.id, memory=pattern.nbytes // 7) as context:
            arguments = run_steps(context, device, pattern, pattern.access, trust)
            for name in pattern.arrays:
                arguments[name].numpy()
            return traffic_of(context)

    with contextlib.nullcontext() if pattern.needs_proof else without_clang():
        unchecked = traffic(trust=True)
    assert traffic(trust=False) == unchecked


@each_pattern
def test_only_the_true_declaration_passes(device, pattern):
    budget = pattern.nbytes // 2
    with c_api.open_context(device.id, budget) as context:

        def verify(access):
            kernel, arguments = loaded(context, device, pattern, access)
            kernel.bind(pattern.grid, **arguments).verify()
            for name, values in pattern.arrays.items():
                assert_same_bits(arguments[name].numpy(), values)

        verify(pattern.access)
        for truth, lie, words in pattern.lies:
            message = refusal(DeclarationError, verify, pattern.access.replace(truth, lie))
            findings, suggestion = message.split("passes: spw_kernel_options.access = ")
            assert_mentions(findings, *words.split(), "sampled")
            verify(suggestion.strip('"'))
        assert context.report().peak_device_bytes <= budget


@each_pattern
def test_the_manual_gives_the_tested_declaration(pattern):
    assert f"`{pattern.access}`" in (ROOT / "docs" / "declaring.md").read_text()


@each_pattern
def test_a_false_declaration_is_corrected_or_refused(device, oracle, caplog, pattern):
    expected = plain_results(pattern, device, oracle.plain)
    lies = [(truth, lie) for truth, lie, _ in pattern.lies]
    lies += [(truth, lie) for truth, lie in SLIPS if truth in pattern.access]
    for truth, lie in lies:
        access = pattern.access.replace(truth, lie)
        caplog.clear()
        with Context(device.id, memory=pattern.nbytes // 2) as context:
            try:
                arguments = run_steps(context, device, pattern, access)
            except DeclarationError:
                assert context.report().launches_recorded == 0
                continue
            assert findings_among(caplog.messages), access
            for name, values in expected.items():
                assert_same_bits(arguments[name].numpy(), values, f"{name} under {access}")
