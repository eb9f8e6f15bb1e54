"""Accumulators of every type and operation, with every combination of awkward values in their
start and in three parts of a launch. Each part is for one rank or device: the parts would race if
two ran on one device."""

import itertools

import numpy as np

from tests.support.kernels import C_TYPES

PARTS, PART_ITEMS = 3, 1 << 15
TYPES = {c_type: np.dtype(name) for name, c_type in C_TYPES.items()}
REALS = ("float", "double")


def before(a, b):
    return (a < b) | ((a == b) & np.signbit(a) & ~np.signbit(b))


def extreme(reduction, tested):
    """The update that takes `x` if it is further out than `a`, or if `tested` is NaN."""
    first, second = "xa" if reduction == "min" else "ax"

    def update(a, x):
        values = {"a": a, "x": x}
        return np.where(np.isnan(values[tested]) | before(values[first], values[second]), x, a)

    return reduction, f"isnan({tested}) || BEFORE({first}, {second}) ? x : a", update


# By name: the reduction, the new value of `a` in C and in NumPy.
INTEGER_UPDATES = {
    "sum": ("+", "(ulong)a + (ulong)x", np.add),
    "min": ("min", "min(a, x)", np.minimum),
    "max": ("max", "max(a, x)", np.maximum),
}
REAL_UPDATES = {
    "sum": ("+", "a + x", np.add),
    "fmin": extreme("min", "a"),
    "fmax": extreme("max", "a"),
    "minimum": extreme("min", "x"),
    "maximum": extreme("max", "x"),
}
CASES = [
    (f"{name}_{c_type}", c_type, *update)
    for c_type in TYPES
    for name, update in (REAL_UPDATES if c_type in REALS else INTEGER_UPDATES).items()
]


def values_of(c_type):
    """The starts, and then a row for each part."""
    dtype = TYPES[c_type]
    if c_type in REALS:
        awkward = np.array([np.nan, -0.0, 0.0, -1.5, 2, np.inf], dtype)
    else:
        top = 1 << 8 * dtype.itemsize - 1
        awkward = np.array([0, 7, top - 1, top, 2 * top - 10, 2 * top - 1], np.uint64).astype(dtype)
    return np.array(list(itertools.product(awkward, repeat=1 + PARTS))).T.copy()


def source():
    count = values_of("int").shape[1]
    clauses = [f"read x_{c_type}[*]" for c_type in TYPES]
    parameters = [f"global const {c_type} *x_{c_type}" for c_type in TYPES]
    body = ""
    for name, c_type, reduction, update, _ in CASES:
        clauses.append(f"reduce({reduction}) {name}")
        parameters.append(f"global {c_type} *{name}")
        body += f"    {{ {c_type} a = {name}[k], x = x_{c_type}[at]; {name}[k] = {update}; }}\n"
    return f"""\
#define BEFORE(a, b) (a < b || (a == b && signbit(a) && !signbit(b)))
// spillway: {", ".join(clauses)}
kernel void accumulate({", ".join(parameters)}) {{
    long i = get_global_id(0), k = i % {PART_ITEMS} - {PART_ITEMS // 2};
    long at = i / {PART_ITEMS} * {count} + k;
    if (k < 0 || k >= {count})
        return;
{body}}}
"""


def prepare(cli, options=""):
    """Saves the inputs, and returns the words of the run."""
    line = f"--global {PARTS * PART_ITEMS} --local 64 {options}"
    for c_type in TYPES:
        cli.save(**{f"x_{c_type}": values_of(c_type)[1:]})
        line += f" x_{c_type}=x_{c_type}.npy"
    for name, c_type, *_ in CASES:
        cli.save(**{name: values_of(c_type)[0]})
        line += f" {name}={name}.npy -o {name}={name}.npy"
    return cli.run_words(source(), line)


def check(cli):
    for name, c_type, _, _, update in CASES:
        expected, *parts = values_of(c_type)
        for part in parts:
            expected = update(expected, part)
        cli.assert_saved(**{name: expected})
