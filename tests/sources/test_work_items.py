"""Every work-item function answers for the whole launch, wherever a source calls it.

The oracle is the specification, written out in NumPy.
"""

import math
import operator
import random

import numpy as np
import pytest

from spillway import Context, Grid, SourceError
from tests.support.command import KIB
from tests.support.kernels import assert_same_bits
from tests.support.scenarios import seeds

# PoCL builds a kernel in another way when a launch has fewer items than this in each dimension.
SMALL_GRID = 65_536
CLUSTERED = ["H100", "H200", "B200"]
OF_A_DIMENSION = ["get_global_id", "get_global_size"]
OF_GROUPS = ["get_group_id", "get_num_groups", "get_local_id", "get_local_size"]
# A compiler that assumes a value to be small goes wrong in these, and not in sums or products.
OPERATIONS = {
    "({} / ({} + 1))": lambda a, b: a // (b + 1),
    "({} % ({} + 1))": lambda a, b: a % (b + 1),
    "(ulong)({} < {} / 3)": lambda a, b: (a < b // 3).astype(np.uint64),
    "({} >> ({} & 15))": lambda a, b: a >> (b & 15),
    "(ulong)(int)({} - {})": lambda a, b: (a - b).astype(np.int32).astype(np.uint64),
    "({} * {})": operator.mul,
}


def answers(items, group):
    """What each call gives in a launch, by the call's text. Arrays are indexed [z, y, x]."""
    sizes, local = ([*each, 1, 1][:3] for each in (items, group))
    ids = np.indices(sizes[::-1], np.uint64)[::-1]
    found = {"get_work_dim()": len(items)}
    for d in range(3):
        found |= {
            f"get_global_id({d})": ids[d],
            f"get_global_size({d})": sizes[d],
            f"get_global_offset({d})": 0,
            f"get_group_id({d})": ids[d] // local[d],
            f"get_num_groups({d})": sizes[d] // local[d],
            f"get_local_id({d})": ids[d] % local[d],
            f"get_local_size({d})": local[d],
            f"get_enqueued_local_size({d})": local[d],
        }
    found["get_global_linear_id()"] = (ids[2] * sizes[1] + ids[1]) * sizes[0] + ids[0]
    x, y, z = (found[f"get_local_id({d})"] for d in range(3))
    found["get_local_linear_id()"] = (z * local[1] + y) * local[0] + x
    return {call: np.broadcast_to(np.uint64(value), ids[0].shape) for call, value in found.items()}


def language_flag(device):
    """Three of the functions came with OpenCL C 2.0."""
    major = device.facts["version"].removeprefix("OpenCL ")[0]
    return f"-cl-std=CL{major}.0" if device.language == "opencl" and major in "23" else None


def calls_of(device, grouped):
    names, others = OF_A_DIMENSION + OF_GROUPS * grouped, []
    if device.language == "opencl":
        names, others = [*names, "get_global_offset"], ["get_work_dim()"]
    if language_flag(device):
        names += ["get_enqueued_local_size"] * grouped
        others += ["get_global_linear_id()"] + ["get_local_linear_id()"] * grouped
    return [f"{name}({d})" for name in names for d in range(3)] + others


class RandomKernel:
    """Hashes terms that have each call on either side of an operation. A third of the terms stand
    in the kernel, a third in a helper, and a third in a helper of that helper."""

    def __init__(self, calls, cut, seed):
        draw = random.Random(seed)
        shuffled = draw.sample(calls, len(calls))
        self.terms = [
            (form, left, right)
            for left, right in zip(calls, shuffled, strict=True)
            for form in draw.sample(list(OPERATIONS), 2)
        ]
        self.terms += [("({} / ({} + 1))", call, "2") for call in calls]
        draw.shuffle(self.terms)
        lines = [
            f"hash = hash * 1000003 + {form.format(f'(ulong){left}', f'(ulong){right}')};"
            for form, left, right in self.terms
        ]
        third = len(lines) // 3
        inner, outer, own = (
            "\n    ".join(part) for part in (lines[:third], lines[third:-third], lines[-third:])
        )
        self.source = f"""\
static ulong inner(void) {{
    ulong hash = 0;
    {inner}
    return hash;
}}
static ulong outer(ulong hash) {{
    hash += inner();
    {outer}
    return hash;
}}
// spillway: overwrite out[i{cut}]{"[h]" * (cut > 1)}{"[w]" * (cut > 0)}
kernel void ask(global ulong *out, long w, long h) {{
    ulong hash = outer(0);
    {own}
    size_t x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
    out[(z * h + y) * w + x] = hash;
}}
"""

    def expected(self, items, group):
        values = answers(items, group)
        result = np.zeros_like(values["get_global_id(0)"])
        values["2"] = result + 2
        for form, left, right in self.terms:
            result = result * 1000003 + OPERATIONS[form](values[left], values[right])
        return result


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("grouped", [False, True], ids=["items", "groups"])
@pytest.mark.parametrize("cut", range(3))
def test_random_arithmetic_on_every_function(device, cut, grouped, seed):
    drawn = RandomKernel(calls_of(device, grouped), cut, f"{cut} {grouped} {seed}")
    draw = random.Random(drawn.source)
    group = [draw.choice([2, 3]) for _ in range(cut)] + [draw.choice([5, 8, 24])]
    # OpenCL kernels that do not ask about groups may have a range that the groups do not divide.
    short = int(device.language == "opencl" and not grouped)
    options = {"source": device.render(drawn.source), "compiler_flags": language_flag(device)}
    for length in (SMALL_GRID // 16, SMALL_GRID - 100, SMALL_GRID + 100):
        items = [*group[:cut], length - length % group[cut]]
        items = [count - short for count in items]
        expected = drawn.expected(items, group)
        for budget in (expected.nbytes // 3 + 8 * KIB, 4 * expected.nbytes):
            with Context(device.id, memory=budget) as context:
                out = context.zeros(expected.shape, np.uint64)
                kernel = context.kernel("ask" + device.suffix, **options)
                kernel(Grid(items, group), out=out, w=expected.shape[2], h=expected.shape[1])
                assert_same_bits(out.numpy(), expected, f"{items} in groups of {group}, {budget}")
                assert budget > expected.nbytes or context.report().tiles > 1


@pytest.mark.parametrize("grouped", [False, True], ids=["items", "groups"])
def test_every_function_in_cache_panels(device, grouped, monkeypatch):
    drawn, group = RandomKernel(calls_of(device, grouped), 2, f"panels {grouped}"), [4, 3, 2]
    short = int(device.language == "opencl" and not grouped)
    items = [count - short for count in (8, 33, 20)]
    expected = drawn.expected(items, group)
    monkeypatch.setenv("SPILLWAY_TILE_BYTES", str(expected[0].nbytes // 2))
    options = {"source": device.render(drawn.source), "compiler_flags": language_flag(device)}
    with Context(device.id) as context:
        out = context.zeros(expected.shape, np.uint64)
        kernel = context.kernel("ask" + device.suffix, **options)
        kernel(Grid(items, group), out=out, w=items[0], h=items[1])
        assert_same_bits(out.numpy(), expected)


def run_in_tiles(device, source, items, group=(), flags=None, language="opencl", **scalars):
    if device.language != language:
        pytest.skip(f"this is about {language}")
    with Context(device.id, memory=64 * KIB) as context:
        out = context.zeros(math.prod(items), np.uint32)
        access = None if "spillway:" in source else "overwrite out[i0]"
        options = {"source": source, "access": access, "compiler_flags": flags}
        context.kernel("k" + device.suffix, "k", **options)(Grid(items, group), out=out, **scalars)
        result = out.numpy()
        assert context.report().tiles > 1
        return result


def test_the_axis_may_be_an_argument(device):
    source = """\
kernel void k(global uint *out, uint axis) {
    size_t i = axis == 0 ? get_global_id(0) : axis == 1 ? get_global_id(1) : get_global_id(2);
    size_t g = axis == 0 ? get_group_id(0) : axis == 1 ? get_group_id(1) : get_group_id(2);
    out[get_global_id(0)] = i + 3 * g + 5 * get_global_id(axis) + 7 * get_global_size(axis);
}
"""
    n = 70_000
    for axis in range(3):
        i = np.arange(n, dtype=np.uint32) * (axis == 0)
        expected = (6 * i + 3 * (i // 8) + 7 * (1 if axis else n)).astype(np.uint32)
        assert_same_bits(run_in_tiles(device, source, (n,), (8,), axis=axis), expected)


def test_helpers_are_found_however_they_are_declared_and_called(device):
    source = """\
#define HERE get_global_id(0)
#define ALIAS position
#define GETTER(name, value) uint name(void) { return value; }
#define EACH(body) _Pragma("unroll") for (int turn = 0; turn < 2; turn++) body
typedef struct { uint position, first_item; } pair;
uint late(uint), later();
kernel void k(global uint *out);
GETTER(position, HERE)
uint innocent(uint position) { return position; }
__attribute__((noinline)) uint kept(pair p) { return p.position + ALIAS(); }
__attribute__((overloadable)) uint twice(uint a) { return a + position(); }
__attribute__((overloadable)) uint twice(float a) { return 2 * a; }
kernel void store(global uint *out, uint value) { out[get_global_id(0)] = value; }
kernel void k(global uint *out) {
    uint last(void);
    uint sum = late(innocent(1)) + later() + kept((pair){2, 3}) + twice(3u) + twice(2.0f);
    EACH(sum += position (););
    if (sum) sum += ALIAS(); else last();
    store(out, sum + last());
}
kernel void other(global uint *out) { k(out); out[position()]++; }
uint late(uint a) { return a + later(); }
uint later() { return ALIAS(); }
uint last(void) { return get_global_size(0); }
"""
    n = 70_001
    assert_same_bits(run_in_tiles(device, source, (n,)), 7 * np.arange(n, dtype="u4") + 10 + n)


def test_a_source_may_bring_its_own_linear_id_and_forbid_warnings(device):
    source = """\
#if __OPENCL_C_VERSION__ < 200
static size_t get_global_linear_id(void) { return get_global_id(0) + get_global_id(1); }
#endif
kernel void k(global uint *out) { out[get_global_linear_id()] = get_global_linear_id(); }
"""
    result = run_in_tiles(device, source, (50_000,), flags="-cl-std=CL1.2 -Werror")
    assert_same_bits(result, np.arange(50_000, dtype=np.uint32))


def test_helpers_may_share_a_name_with_a_tag_and_be_declared_in_a_block(device):
    source = """\
typedef struct stream { uint seed; } stream_t;
enum axis { X, Y };
uint axis(enum axis along) { return get_global_id(along); }
stream_t stream(void) { return (stream_t){axis(X)}; }
kernel void k(global uint *out) {
    global uint *own(global uint *);
    uint two = 2, products[] = {two * axis(X), two * axis(Y)};
    *own(out) = two * stream().seed + products[0] + __extension__ axis(X);
}
global uint *own(global uint *all) { return all + get_global_id(0); }
"""
    assert_same_bits(run_in_tiles(device, source, (50_000,)), 5 * np.arange(50_000, dtype="u4"))


def test_a_source_may_redefine_the_functions(device):
    source = """\
#undef get_global_size
#define get_global_id(d) ((int)get_global_id(d))
static uint from_end(void) { return get_global_size(0) - get_global_id(0); }
kernel void k(global uint *out) { out[get_global_id(0)] = from_end(); }
"""
    n = 50_001
    result = run_in_tiles(device, source, (n,), flags="-Werror")
    assert_same_bits(result, n - np.arange(n, dtype=np.uint32))


def test_a_kernel_of_version_1_1_may_start_with_a_pragma(device):
    source = """\
kernel void k(global uint *out, float a, float b) {
#pragma OPENCL FP_CONTRACT OFF // a fused result would keep the product's last bit
    out[get_global_id(0)] = get_global_id(0) + (a * a - b != 0);
}
"""
    a = np.float32(1 + 2**-12)
    result = run_in_tiles(device, source, (50_001,), flags="-cl-std=CL1.1", a=a, b=a * a)
    assert_same_bits(result, np.arange(50_001, dtype=np.uint32))


def test_a_macro_with_conditional_arguments_may_hide_the_index(device):
    source = """\
#define PLUS_INDEX(value) (value + get_global_id(0))
static uint shifted(void) {
    return PLUS_INDEX(
#ifdef NOT_DEFINED
        1
#else
        2
#endif
    );
}
// spillway: overwrite out[i0]
kernel void k(global uint *out) { out[get_global_id(0)] = shifted(); }
"""
    result = run_in_tiles(device, device.render(source), (64_000,), 32, language=device.language)
    assert_same_bits(result, np.arange(64_000, dtype=np.uint32) + 2)


def test_clusters_are_numbered_in_the_whole_launch(device):
    source = """\
static __device__ unsigned cluster() { return __clusterIdx().x; }
// spillway: overwrite out[i0]
extern "C" __global__ void k(unsigned *out) {
    out[blockIdx.x * blockDim.x + threadIdx.x] = cluster() + 10000 * __clusterGridDimInClusters().x;
}
"""
    if device.language != "cuda" or not any(card in device.facts["name"] for card in CLUSTERED):
        pytest.skip("clusters need CUDA and compute capability 9")
    result = run_in_tiles(device, source, (64 * 1000,), 64, language="cuda")
    assert_same_bits(result, np.arange(64 * 1000, dtype=np.uint32) // 64 + 10000 * 1000)


def test_cache_panels_divide_no_cluster(device, monkeypatch):
    source = """\
// spillway: overwrite out[i2][64]
extern "C" __global__ void __cluster_dims__(1, 2, 1) k(unsigned *out) {
    unsigned row = blockIdx.z * gridDim.y + blockIdx.y;
    out[row * blockDim.x + threadIdx.x] = row;
}
"""
    if device.language != "cuda" or not any(card in device.facts["name"] for card in CLUSTERED):
        pytest.skip("clusters need CUDA and compute capability 9")
    monkeypatch.setenv("SPILLWAY_TILE_BYTES", "100")
    result = run_in_tiles(device, source, (8, 8, 1000), (8, 1, 1), language="cuda")
    assert_same_bits(result, np.arange(64 * 1000, dtype=np.uint32) // 8)


@pytest.mark.parametrize("register", ["%%ctaid.y", '%%cta" "id.y', '%%" "" "nclu" "sterid.x'])
def test_assembly_must_not_read_the_place_of_a_tile(device, register):
    source = f"""\
extern "C" __global__ void k(unsigned *out) {{
    asm("mov.u32 %0, {register};" : "=r"(out[blockIdx.x * blockDim.x + threadIdx.x]));
}}
"""
    with pytest.raises(SourceError, match="describe a tile rather than the whole launch"):
        run_in_tiles(device, source, (64 * 1000,), 64, language="cuda")
