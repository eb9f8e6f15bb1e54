"""Seeded random launches with true declarations.

A kernel takes its ranges as scalars and the declaration repeats them as numbers, so a few compiled
kernels serve any number of declarations. Every value that an item reads changes what it writes.
"""

import math
import random
from dataclasses import dataclass

import numpy as np

from tests.support.command import KIB
from tests.support.kernels import C_TYPES, noise
from tests.support.scenarios import ORIGINS, Create, Launch, Read, Scenario

# One group of any launch here fits this budget several times.
TIGHT_BUDGET = 96 * KIB
MOST_GROUP_ITEMS = 256
TABLE_LENGTH = 61

PIXEL = np.dtype([("r", "u1"), ("g", "u1"), ("b", "u1")])
# The C type, its NumPy type, the scalars in an element, and 32 telling bits of the element `v`.
ELEMENTS = {
    **{name: (c_type, name, 1, "(uint)v") for name, c_type in C_TYPES.items()},
    "float32": ("float", "float32", 1, "(uint)(long)(v * 1048576)"),
    "float64": ("double", "float64", 1, "(uint)(long)(v * 1048576)"),
    "uint4": ("uint4", "uint32", 4, "v.x + 3 * v.y + 5 * v.z + 7 * v.w"),
    "pixel": ("pixel", PIXEL, 1, "v.r + 256 * v.g + 65536 * v.b"),
}

WINDOW = """\
typedef struct { uchar r, g, b; } pixel;
static uint stir(uint hash, uint more) { return (hash ^ more ^ hash >> 15) * 2654435761u + 1; }
static uint input_bits($IN v) { return $IN_BITS; }
static uint output_bits($OUT v) { return $OUT_BITS; }
static long along(void) { return get_global_id($CUT); }
static uint gather(global const $IN *from, long first, long last, long rows, long row, long at) {
    uint hash = 0;
    for (long r = first < 0 ? 0 : first; r <= last && r < rows; r++)
        hash = stir(hash, input_bits(from[r * row + (at + r) % row]));
    return hash;
}
$HELPERS
kernel void window(global const $IN *a, global const $IN *twin, global const $OUT *prior,
                   global $OUT *b, global const uint *table, global uint *sums, global int *least,
                   global int *most, $PARAMETERS long n0, long n1, long n2, long rows, long row,
                   long rate, long divisor, long before, long after, long lag, long fan,
                   long offset, uint keeps, uint skips) {
    long i = along(), across = n$FIRST * n$SECOND;
    long column = get_global_id($SECOND) * n$FIRST + get_global_id($FIRST);
    bool inside = get_global_id(0) < n0 && get_global_id(1) < n1 && get_global_id(2) < n2;
    uint hash = (uint)(i * across + column);
    if (inside) {
        long first = rate * i / divisor, last = (rate * i + rate - 1) / divisor;
        hash = stir(hash, gather(a, first - before, last + after, rows, row, column));
        hash = stir(hash, gather(twin, first - lag, last, rows, row, column));
        hash = stir(hash, table[hash % 61]);
    }
$EXCHANGE
    if (!inside)
        return;
    for (long k = 0; k < fan; k++) {
        long at = (fan * i + offset + k) * across + column;
        hash = stir(hash, output_bits(prior[at]) + (keeps ? output_bits(b[at]) : 0));
        if (!skips || (hash >> 8) % skips)
            b[at] = ($OUT)(hash >> 4);
    }
    if ((hash >> 8) % 8 == 0) {
        atomic_add(&sums[hash % 5], hash);
        atomic_min(&least[hash % 3], (int)hash);
        atomic_max(&most[hash % 3], (int)hash);
    }
}
"""

# Divisions and comparisons show where a compiler has taken a value for smaller than it is.
AXIS = """\
    hash = stir(hash, get_global_size($D) / 3 + (get_global_id($D) < get_global_size($D) / 2));
    hash = stir(hash, get_num_groups($D) / 5 + get_group_id($D) % 7 + get_global_offset($D));
    hash = stir(hash, (get_global_id($D) + get_local_id($D)) / get_local_size($D));"""

GROUPED = {
    "HELPERS": """\
static uint place(void) {
    uint hash = get_work_dim() / 2;
$AXES
    return hash;
}""",
    "AXES": "\n".join(AXIS.replace("$D", str(axis)) for axis in range(3)),
    "PARAMETERS": "global uint *marks,",
    "EXCHANGE": """\
    local uint shelf[256];
    uint size = get_local_size(0) * get_local_size(1) * get_local_size(2);
    uint me = (get_local_id(2) * get_local_size(1) + get_local_id(1)) * get_local_size(0)
        + get_local_id(0);
    shelf[me] = hash;
    barrier(CLK_LOCAL_MEM_FENCE);
    hash = stir(shelf[size - 1 - me], place() + shelf[(me + 1) % size]);
    if (me == 0)
        marks[(get_group_id($CUT) * get_num_groups($SECOND) + get_group_id($SECOND))
              * get_num_groups($FIRST) + get_group_id($FIRST)] = hash;""",
}


@dataclass(frozen=True)
class Family:
    """The launches that share one compiled kernel."""

    cut: int
    reads: str
    writes: str
    grouped: bool

    def __str__(self):
        return f"{'g' if self.grouped else 'i'}{self.cut}-{self.reads}-{self.writes}"

    @property
    def source(self):
        first, second = (axis for axis in range(3) if axis != self.cut)
        words = {key: text if self.grouped else "" for key, text in GROUPED.items()}
        words |= {"IN_BITS": ELEMENTS[self.reads][3], "OUT_BITS": ELEMENTS[self.writes][3]}
        words |= {"IN": ELEMENTS[self.reads][0], "OUT": ELEMENTS[self.writes][0]}
        words |= {"CUT": self.cut, "FIRST": first, "SECOND": second}
        source = WINDOW
        for key, text in words.items():
            source = source.replace(f"${key}", str(text))
        return source


FAMILIES = [
    Family(0, "uint8", "float64", grouped=False),
    Family(0, "pixel", "int16", grouped=False),
    Family(1, "float32", "uint8", grouped=False),
    Family(2, "int16", "int64", grouped=False),
    Family(0, "uint4", "int8", grouped=True),
    Family(1, "float64", "float32", grouped=True),
    Family(2, "uint64", "uint16", grouped=True),
]


def element_bytes(element):
    _, dtype, width, _ = ELEMENTS[element]
    return np.dtype(dtype).itemsize * width


def next_prime(number):
    while number < 2 or any(number % factor == 0 for factor in range(2, math.isqrt(number) + 1)):
        number += 1
    return number


def window_of(index, rate, divisor, before, after):
    """The rows that `gather` visits, as a programmer would write them."""
    first = last = index
    if rate > 1:
        first, last = f"{rate}*{index}", f"{rate}*{index}+{rate - 1}"
    if divisor > 1:
        first, last = f"({first})/{divisor}", f"({last})/{divisor}"
    first += f"-{before}" if before else ""
    last += f"+{after}" if after else ""
    return first if first == last else f"{first} ... {last}"


class Draw:
    """One launch of a family. `length` fixes the number of items along the cut."""

    def __init__(self, family, seed, length=None):
        self.family, self.label = family, f"{family}, seed {seed}"
        self.random = random.Random(self.label)
        self.draw_ranges()
        while self.group_bytes() > TIGHT_BUDGET // 4 or not self.suits(length or 0):
            self.draw_ranges()
        self.draw_length(length)

    def suits(self, length):
        """A long launch must be narrow, and within the grid that a plain CUDA launch may have."""
        cut = self.family.cut
        groups = length / (self.group[cut] if self.group else 1)
        return length < 1000 or (self.across <= 3 and (cut == 0 or groups < 65_535))

    def draw_ranges(self):
        choose, cut = self.random.choice, self.family.cut
        dimensions = max(cut + 1, choose([1, 1, 2, 3]))
        self.items = [choose([1, 2, 3, 7, 8, 17, 32, 45]) for _ in range(dimensions)]
        self.items[cut] = 1
        self.across = math.prod(self.items)
        self.group = None
        if self.family.grouped or choose([False, True]):
            self.group = [choose([1, 2, 3, 4, 8]) for _ in range(dimensions)]
            self.group[cut] = choose([1, 2, 5, 16, 64, 256] if cut == 0 else [1, 2, 3, 8])
            while math.prod(self.group) > MOST_GROUP_ITEMS:
                self.group[self.group.index(max(self.group))] //= 2
        self.scalars = {
            "row": choose([self.across, self.across, self.across + 3, 1]),
            "rate": choose([1, 1, 1, 2, 3]),
            "divisor": choose([1, 1, 1, 2, 7]),
            "before": choose([0, 0, 1, 2, 9]),
            "after": choose([0, 0, 1, 3, 6]),
            "lag": choose([0, 1, 12]),
            "fan": choose([1, 1, 2, 3]),
            "offset": choose([0, 0, 0, 5]),
        }

    def written_bytes(self, length):
        return length * self.scalars["fan"] * self.across * element_bytes(self.family.writes)

    def read_bytes(self, length):
        rows = length * self.scalars["rate"] // self.scalars["divisor"]
        return rows * self.scalars["row"] * element_bytes(self.family.reads)

    def group_bytes(self):
        length = self.group[self.family.cut] if self.group else MOST_GROUP_ITEMS
        if not self.group and self.family.cut:
            length //= min(self.items[0], 16)
        halos = 20 * self.scalars["row"] * element_bytes(self.family.reads)
        return 2 * (self.read_bytes(length) + halos + self.written_bytes(length + 2))

    def draw_length(self, length):
        if length is None:
            item_bytes = (self.read_bytes(100) + self.written_bytes(100)) / 100
            length = int(self.random.uniform(1.5, 5) * TIGHT_BUDGET / item_bytes)
            if self.random.random() < 0.6:
                length = next_prime(length)
            # A plain CUDA launch, which is the oracle, has no more groups than this in y and z.
            length = min(length, 65521) if self.family.cut else length
        self.items[self.family.cut] = self.length = length

    def values(self, element, count):
        _, dtype, width, _ = ELEMENTS[element]
        seed = self.random.getrandbits(32)
        if dtype is PIXEL:
            return noise(3 * count, np.uint8, seed).view(PIXEL)
        return noise(count * width, dtype, seed)

    def groups(self):
        return [-(-count // size) for count, size in zip(self.items, self.group, strict=True)]

    def declare(self, mode):
        choose, cut, scalars = self.random.choice, self.family.cut, self.scalars
        rate, divisor, fan, offset = (scalars[key] for key in ("rate", "divisor", "fan", "offset"))
        index = f"i{cut}"
        near = window_of(index, rate, divisor, scalars["before"], scalars["after"])
        by_name = f"rate*{index}/divisor-before ... (rate*{index}+rate-1)/divisor+after"
        row = "" if scalars["row"] == 1 else choose(["[row]", f"[{scalars['row']}]"])
        across = "".join(f"[n{axis}]" for axis in reversed(range(len(self.items))) if axis != cut)
        own = f"{fan}*{index}+{offset} ... {fan}*{index}+{offset + fan - 1}"
        own = index if (fan, offset) == (1, 0) else own
        clauses = [
            f"read a[{choose([near, by_name])}]{row}",
            f"read twin[{window_of(index, rate, divisor, scalars['lag'], 0)}]{row}",
            f"read prior[{own}]{across}",
            f"{mode} b[{own}]{across}",
            *choose([[], ["read table[*]"]]),
            *choose([[], *3 * [["reduce(+) sums", "reduce(min) least", "reduce(max) most"]]]),
        ]
        if self.family.grouped:
            others = math.prod(count for axis, count in enumerate(self.groups()) if axis != cut)
            clauses.append(f"overwrite marks[g{cut}][{others}]")
        self.random.shuffle(clauses)
        return ", ".join(clauses)

    def arrays(self):
        """Arrays may be longer than the launch needs, and two parameters may share one."""
        choose, family, scalars = self.random.choice, self.family, self.scalars
        scalars["rows"] = -(-self.length * scalars["rate"] // scalars["divisor"]) + choose(
            [0, 0, 4]
        )
        read = scalars["rows"] * scalars["row"]
        written = (scalars["fan"] * self.length + scalars["offset"]) * self.across
        written += choose([0, 0, 11]) * self.across
        arrays = {
            "a": self.values(family.reads, read),
            "b": self.values(family.writes, written),
            "table": self.values("uint32", TABLE_LENGTH),
            "sums": self.values("uint32", 5),
            "least": self.values("int32", 3),
            "most": self.values("int32", 3),
        }
        if choose([False, True]):
            arrays["twin"] = self.values(family.reads, read)
        if choose([False, True, True]):
            arrays["prior"] = self.values(family.writes, written)
        if family.grouped:
            arrays["marks"] = self.values("uint32", math.prod(self.groups()))
        return arrays

    def scenario(self):
        choose, arrays = self.random.choice, self.arrays()
        mode = choose(["write", "overwrite"])
        bindings = {"twin": "a", "prior": "b", **{name: name for name in arrays}, **self.scalars}
        bindings |= dict(zip(["n0", "n1", "n2"], [*self.items, 1, 1], strict=False))
        bindings["keeps"] = choose([0, 1]) if mode == "write" else 0
        bindings["skips"] = choose([0, 2, 5]) if mode == "write" else 0
        group = self.group and tuple(self.group)
        pad = self.family.grouped or choose([False, True])
        launch = Launch(
            self.family.source, self.declare(mode), bindings, (*self.items,), group, pad
        )
        origins = {
            name: choose(ORIGINS[:-1] if name in ("a", "twin") else ORIGINS) for name in arrays
        }
        results = [name for name in ("b", "sums", "least", "most", "marks") if name in arrays]
        self.random.shuffle(results)
        actions = [
            *(Create(name, origins[name], values) for name, values in arrays.items()),
            launch,
            *(Read(name, through_file=self.random.random() < 0.1) for name in results),
        ]
        cut_bytes = self.read_bytes(self.length) + self.written_bytes(self.length)
        return Scenario(self.label, actions, cut_bytes)


def random_launch(family, seed, length=None):
    return Draw(family, seed, length).scenario()
