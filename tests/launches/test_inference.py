"""Kernels without a declaration give what plain launches give, and stream where they can."""

import dataclasses
import random

import numpy as np
import pytest

from spillway import ArgumentError, Context, Grid
from tests.support.command import KIB, WRONG_COMMAND
from tests.support.kernels import STENCIL, assert_same_bits, noise, stencil, stencil_line
from tests.support.package import load_kernel, refusal, reported
from tests.support.plain import open_device
from tests.support.scenarios import seeds

BUDGET = 160 * KIB
W, H = 201, 403
N = W * H
HEAD = """\
static int limited(int v, int most) { return v < 0 ? 0 : v > most ? most : v; }
static int mirrored(int v, int n) { return v < 0 ? -v : v >= n ? 2 * n - 2 - v : v; }
kernel void k(global uint *in, global uint *out, int w, int h, int r) {
"""
FLAT = "    int i = get_global_id(0), n = w * h;\n"
PLANE = "    int x = get_global_id(0), y = get_global_id(1);\n"
GUARDED = PLANE + "    if (x >= w || y >= h) return;\n"


@dataclasses.dataclass
class Case:
    body: str
    items: tuple
    local: tuple = ()
    out_size: int = N
    overwrites: bool = True


ORDINARY = {
    "clamped blur": Case(
        GUARDED
        + """uint s = 0;
        for (int v = -r; v <= r; v++) for (int u = -r; u <= r; u++)
            s = 3 * s + in[limited(y + v, h - 1) * w + limited(x + u, w - 1)];
        out[y * w + x] = s;""",
        (W, H),
    ),
    "mirrored flat index": Case(
        FLAT
        + """if (i >= n) return;
        out[i] = in[mirrored(i / w - r, h) * w + i % w] + 3 * in[mirrored(i / w + r, h) * w];""",
        (N,),
    ),
    "radius from a float": Case(
        GUARDED
        + """uint s = 0;
        for (int k = (int)ceil(1.2f * r), v = -k; v <= k; v++)
            s = 3 * s + in[limited(y + v, h - 1) * w + x];
        out[y * w + x] = s;""",
        (W, H),
    ),
    "mirroring loop": Case(
        GUARDED
        + """int v = y - 3 * r;
        while (v < 0 || v >= h) v = v < 0 ? -v : 2 * h - 2 - v;
        out[y * w + x] = in[v * w + x];""",
        (W, H),
    ),
    "pairs": Case(
        FLAT
        + """int j = 2 * i;
        if (j < n) out[j] += in[j];
        if (j + 1 < n) out[j + 1] += in[j + 1];""",
        (N // 2 + 1,),
        overwrites=False,
    ),
    "spared border": Case(
        PLANE
        + """if (x > 0 && y > 0 && x < w - 1 && y < h - 1)
            out[y * w + x] = in[(y - 1) * w + x] - in[(y + 1) * w + x + 1];""",
        (W, H),
        overwrites=False,
    ),
    "no guard": Case(PLANE + "out[y * w + x] += 3 * in[y * w + x];", (W, H), (1, 1), N, False),
    "flat guard": Case(
        PLANE + "long i = (long)y * w + x; if (i < w * h) out[i] += in[i];",
        (W, H),
        (1, 1),
        N,
        False,
    ),
    "first index outermost": Case(
        PLANE + "if (x < h && y < w) out[x * w + y] = in[x * w + y] + in[limited(x - 1, h) * w];",
        (H, W),
    ),
    "stepped pointer": Case(
        FLAT
        + """if (i >= h) return;
        uint s = 0;
        for (global uint *p = in + i * w, *end = p + w; p != end; p++) s = 3 * s + *p;
        out[i] = s;""",
        (H,),
        out_size=H,
    ),
    "halving": Case(
        PLANE
        + """if (x < w / 2 && y < h / 2)
            out[y * (w / 2) + x] = in[2 * y * w + 2 * x] - in[(2 * y + 1) * w + 2 * x + 1];""",
        (W // 2, H // 2),
        out_size=(W // 2) * (H // 2),
    ),
    "reversal": Case(FLAT + "if (i < n) out[i] = in[n - 1 - i];", (N,)),
    "grid-stride loop": Case(
        FLAT + "for (; i < n; i += get_global_size(0)) out[i] = 3 * in[i];", (N,)
    ),
    "grid-stride loop over a part": Case(
        FLAT
        + """for (i *= 4; i + 3 < n - 5 * w; i += 4 * get_global_size(0))
            for (int k = 0; k < 4; k++) out[i + k] = 3 * in[i + k];""",
        (64,),
        overwrites=False,
    ),
    "grid-stride loop along rows": Case(
        PLANE + "if (y < h) for (; x < w; x += get_global_size(0)) out[y * w + x] = in[y * w + x];",
        (64, H),
    ),
    "grid-stride loops in a plane": Case(
        PLANE
        + """for (; y < h; y += get_global_size(1))
            for (int u = x; u < w; u += get_global_size(0)) out[y * w + u] = in[y * w + u];""",
        (16, 16),
    ),
    "clamp for a guard": Case(FLAT + "i = limited(i, n - 1); out[i] = 3 * in[i];", (N,)),
    "line with a halo": Case(
        FLAT
        + """local uint line[66];
        int u = get_local_id(0);
        line[u + 1] = i < n ? in[i] : 0;
        if (u == 0) line[0] = i > 0 ? in[i - 1] : 0;
        if (u == 63) line[65] = i + 1 < n ? in[i + 1] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (i < n) out[i] = line[u] - line[u + 2];""",
        (81024,),
        (64,),
    ),
    "tile": Case(
        PLANE
        + """local uint tile[10 * 18];
        int u = get_local_id(0), v = get_local_id(1);
        for (int k = v * 16 + u; k < 10 * 18; k += 128)
            tile[k] = in[limited(y - v + k / 18 - 1, h - 1) * w
                         + limited(x - u + k % 18 - 1, w - 1)];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (x < w && y < h) out[y * w + x] = tile[v * 18 + u] - tile[(v + 2) * 18 + u + 2];""",
        (208, 408),
        (16, 8),
    ),
}
ON_CONDITION = {
    "data": ("if (i < n) out[i] = in[in[i] % n];", "depends on data"),
    "far element": ("if (i < n) out[i] = in[i] * in[0];", "far from the others"),
    "periodic": ("if (i < n) out[i] = in[i] + in[(i + w) % n];", "span most of it"),
    "square": ("if (i < n) out[i] = in[(long)i * i % n];", "not linear"),
}


@pytest.fixture(scope="module")
def plain(device):
    with open_device(device.id) as opened:
        yield opened


def run_plainly(plain, device, source, values, items, local):
    group = local or (1,) * len(items)
    plain.run(plain.compile(device.render(source), "k"), values, items, group)


def check_case(device, plain, case, grid):
    """Returns the reports of the two arrays."""
    source = f"{HEAD}{case.body}\n}}"
    x, start = noise(N), noise(case.out_size, seed=1)
    expected = start.copy()
    scalars = {"w": np.int32(W), "h": np.int32(H), "r": np.int32(2)}
    run_plainly(plain, device, source, [x, expected, *scalars.values()], case.items, case.local)
    with Context(device.id, memory=BUDGET) as context:
        in_, out = context.array(x), context.array(start)
        load_kernel(context, device, source)(grid, in_=in_, out=out, **scalars)
        assert_same_bits(out.numpy(), expected)
        return reported(context, "in"), reported(context, "out")


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_kernel_streams_without_a_declaration_or_a_range(device, plain, name):
    case = ORDINARY[name]
    grid = Grid(local_size=case.local if "barrier" in case.body else ())
    read, written = check_case(device, plain, case, grid)
    assert (read.access, written.access) == ("inferred", "inferred")
    assert 0 < read.bytes_to_device <= read.bytes
    assert read.bytes_from_device == 0
    assert (written.bytes_to_device == 0) == case.overwrites


@pytest.mark.parametrize("name", ON_CONDITION)
def test_an_array_that_cannot_stream_is_named_with_its_line(device, plain, caplog, name):
    statement, cause = ON_CONDITION[name]
    if name == "periodic" and device.suffix == ".cu":
        # The search for layers sets the part that wraps round apart from the rest.
        cause = "far from the others"
    read, written = check_case(device, plain, Case(FLAT + statement, (N,)), Grid(N))
    assert (read.access, written.access) == ("whole", "inferred")
    (note,) = (note for note in caplog.messages if "keeps in whole" in note)
    assert f"test{device.suffix}:5: " in note
    assert cause in note


def test_a_given_range_is_kept_even_where_cuda_pads_it(device, plain):
    """Without a guard, the work-items that fill CUDA's last groups write too. Which ones those are
    must not depend on the cut, so a declaration that keeps the arrays whole gives the same."""
    source = f"{HEAD}{PLANE}out[y * w + x] += 1 + in[y * w + x];\n}}"
    results = []
    for access in None, "read in[*], write out[*]":
        with Context(device.id) as context:
            x, out = context.array(noise(N)), context.zeros(N, np.uint32)
            kernel = load_kernel(context, device, source, access=access)
            kernel(Grid((150, 300)), in_=x, out=out, w=W, h=H, r=0)
            results.append(out.numpy().reshape(H, W))
    assert_same_bits(*results)
    assert results[0][:300, :150].all()
    assert not results[0][:, 150:].any()
    assert results[0][300:].any() == (device.language == "cuda")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (FLAT + "out[i] = in[i] + in[i + 1];", "reach outside in"),
        (FLAT + "out[2 * i] = in[i];", "gives"),
        (FLAT + "out[r * w + i] *= 2;", "dimension 0"),
        (FLAT + "uint t = out[i]; out[i] = out[h - 1 - i]; out[h - 1 - i] = t;", "dimension 0"),
        (PLANE + "out[y * get_global_size(0) + x] = 1;", "dimension 0"),
        (PLANE + "out[y * (w / 64) + x] = 1;", "dimension 0"),
        (PLANE + "if (y * (long)w + x < h) atomic_add(out, 1u);", "dimension 0"),
    ],
)
def test_a_range_in_doubt_is_asked_for(device, body, cause):
    with Context(device.id) as context:
        kernel = load_kernel(context, device, f"{HEAD}{body}\n}}")
        x, out = context.zeros(4096, np.uint32), context.zeros(4096, np.uint32)
        message = refusal(ArgumentError, kernel, in_=x, out=out, w=64, h=4096, r=0)
    assert "cannot tell how many work-items" in message
    assert cause in message


INTERIOR = PLANE + "if (x < 1 || y < 1 || x >= w - 1 || y >= w - 1) return;\n"
CHUNK = FLAT + "int c = h / get_global_size(0);\n"


@pytest.mark.parametrize(
    "body",
    [
        CHUNK + "for (int j = i * c; j < i * c + c; j++) out[j] = in[j];",
        FLAT + "if (get_global_size(0) == h) out[i] = in[i];",
        FLAT + "if (i < h - 8) out[i] = get_global_size(0);",
        INTERIOR + "out[y * get_global_size(0) + x] = in[y * w + x];",
        INTERIOR + "out[y * w + x] = in[y * w + x] / get_global_size(1);",
        FLAT + "atomic_add(out + i % h, (uint)(i < n));",
        PLANE + "if (x < w) atomic_add(out + y % w * w + x, 1u);",
    ],
)
def test_a_range_that_would_change_the_result_is_not_guessed(device, body):
    with Context(device.id) as context:
        kernel = load_kernel(context, device, f"{HEAD}{body}\n}}")
        x, out = context.zeros(4096, np.uint32), context.zeros(4096, np.uint32)
        message = refusal(ArgumentError, kernel, in_=x, out=out, w=64, h=4096, r=0)
    assert "cannot tell how many work-items" in message


def test_a_time_level_that_follows_from_the_last_moves_only_those_two(conforming):
    source = """\
kernel void level(global uint *u, int n, int t) {
    int i = get_global_id(0);
    if (i > 0 && i < n - 1) u[(t + 1) * n + i] = u[t * n + i - 1] + 3 * u[t * n + i + 1];
}
"""
    u = noise((41, 2000))
    expected = u.copy()
    for t in range(40):
        expected[t + 1, 1:-1] = expected[t, :-2] + 3 * expected[t, 2:]
    conforming.gives(source, "n=2000 t=@step --steps 40 --memory 100K", {"u": u}, u=expected)
    assert conforming.reported_array("u")["access"] == "inferred"


def test_built_ins_with_vectors_and_second_results_stream(cli):
    source = """\
kernel void k(global const float *in, global float *fraction, global float *whole, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1);
    if (any((int2)(x, y) >= (int2)(w, h))) return;
    fraction[y * w + x] = modf(in[y * w + x], whole + y * w + x);
}
"""
    values = (noise((H, W)) % 1000 / 8).astype(np.float32)
    fraction, whole = np.modf(values)
    cli.gives(source, f"w={W} h={H} --memory 160K", {"in": values}, fraction=fraction, whole=whole)
    assert {array["access"] for array in cli.report["arrays"]} == {"inferred"}


def test_an_accumulator_may_have_any_index(conforming):
    source = """\
kernel void count(global const ulong *x, global uint *bins, long n) {
    if (get_global_id(0) < n)
        atomic_add(bins + x[get_global_id(0)], 1u);
}
"""
    x = noise(N, np.uint64) % 16
    bins = np.bincount(x.astype(int)).astype(np.uint32)
    conforming.gives(source, "bins=zeros:16 n=x.size --memory 64K", {"x": x}, bins=bins)


def test_the_command_makes_the_output_and_fuses_the_steps(conforming):
    grid = noise((H, W))
    conforming.save(grid=grid)
    conforming.run(STENCIL.partition("\n")[2], stencil_line(8, "--memory 256K"))
    conforming.assert_saved(out=stencil(grid, 8))
    assert conforming.report["passes"] == 1
    assert conforming.report["bytes_to_device"] == grid.nbytes


def test_an_output_whose_size_is_in_doubt_must_be_bound(cli):
    source = f"{HEAD}{FLAT}if (i < n) out[in[i]] = 1;\n}}"
    line = "in=zeros:100 w=10 h=10 r=0"
    cli.fails(WRONG_COMMAND, source, line, "out=zeros:LENGTH", "depends on data")


def test_an_unbound_array_that_is_read_gets_a_note(cli):
    x = noise(N)
    for operator in ("=", "+="):
        source = f"{HEAD}{FLAT}if (i < n) out[i] {operator} in[i];\n}}"
        stderr = cli.gives(source, f"w={N} h=1 r=0", {"in": x}, out=x).stderr
        assert ("out is not bound, so k reads zeros" in stderr) == (operator == "+=")


DRIVEN = """\
kernel void k(global uint *x, global const uint *wavelet, long n, long t) {
    long i = get_global_id(0);
    if (i < n) x[i] = 3 * x[i] + (i == n / 2 ? wavelet[t] : 0);
}"""


def test_a_step_that_indexes_a_table_does_not_end_the_pass(device):
    x, wavelet = noise(N), noise(40, seed=1)
    with Context(device.id, memory=BUDGET) as context:
        kernel = load_kernel(context, device, DRIVEN)
        field, table = context.array(x), context.array(wavelet)
        for t, pulse in enumerate(wavelet):
            n = N if t < 30 else N - 1000
            kernel(x=field, wavelet=table, n=n, t=t)
            x[:n] *= 3
            x[n // 2 : n // 2 + 1] += pulse
        assert_same_bits(field.numpy(), x)
        assert context.report().passes == 1


# Every coefficient is an argument, so one program serves all cases.
AFFINE = """\
kernel void k(global const uint *in, global uint *out, long w, long h, long n, long dx, long dy,
              long first, long by, long count, long pitch, long ox, long oy, long start,
              long keep) {
    long x = get_global_id(0), y = get_global_id(1);
    if (x >= w || y >= h) return;
    uint s = keep ? out[ox * x + oy * y + start] : 0;
    for (long k = 0; k < count; k++) {
        long at = (dx * x + dy * y + first + k * pitch) / by;
        if (at >= 0 && at < n) s = 3 * s + in[at];
    }
    out[ox * x + oy * y + start] = s;
}"""


def random_affine_launch(rng):
    """The scalars, the size of the output, and a declaration that may well be false."""
    w, h = rng.choice([(1, 9000), (16, 700), (37, 411), (9000, 1), (300, 40)])
    inner, gap = rng.choice([1, 1, 2, -1]), rng.choice([0, 0, 3])
    sign = rng.choice([1, 1, -1])
    ox, oy = inner, sign * (abs(inner) * w + gap)
    if rng.random() < 0.25:
        ox, oy = sign * (abs(inner) * h + gap), inner
    corners = [ox * x + oy * y for x in (0, w - 1) for y in (0, h - 1)]
    start = rng.choice([0, 0, 5]) - min(corners)
    dx, dy = rng.choice([(ox, oy), (1, w), (2, 2 * w), (-1, -w), (0, 3), (h, 1)])
    scalars = {"w": w, "h": h, "n": rng.choice([w * h, 2 * w * h + 7]), "dx": dx, "dy": dy}
    scalars["first"] = rng.choice([0, -1, -w, 11]) - min(dx, 0) * w - min(dy, 0) * h
    scalars |= {"by": rng.choice([1, 1, 2, 3]), "count": rng.choice([0, 1, 3, 3])}
    scalars |= {"pitch": rng.choice([1, w, -w]), "ox": ox, "oy": oy, "start": start}
    scalars["keep"] = rng.choice([0, 0, 1])
    halo, mode = rng.choice([0, 1, 3]), rng.choice(["write", "overwrite"])
    declared = f"read in[i1-{halo} ... i1+{halo}][w], {mode} out[i1][w]"
    return scalars, start + max(corners) + rng.choice([1, 1, 9]), declared


@pytest.mark.parametrize("seed", seeds(3))
def test_random_affine_launches_equal_plain_ones(device, plain, seed):
    rng = random.Random(seed)
    compiled = plain.compile(device.render(AFFINE), "k")
    streamed = 0
    with Context(device.id, memory=64 * KIB) as context:
        undeclared = load_kernel(context, device, AFFINE)
        for _ in range(40):
            scalars, size, declared = random_affine_launch(rng)
            items, local = (scalars["w"], scalars["h"]), rng.choice([(8, 4), (16, 1)])
            x, start = noise(scalars["n"], seed=seed), noise(size, seed=1)
            expected = start.copy()
            padded = [-(-n // group) * group for n, group in zip(items, local, strict=True)]
            plain.run(compiled, [x, expected, *map(np.int64, scalars.values())], padded, local)
            out = context.array(start)
            undeclared(Grid(items, local, pad=True), in_=context.array(x), out=out, **scalars)
            assert_same_bits(out.numpy(), expected, scalars)
            streamed += context.report().arrays[-1].place == "streamed"
            if rng.random() < 0.3:
                # With room for whole arrays, any false declaration is corrected.
                with Context(device.id, memory=512 * KIB) as roomy:
                    out = roomy.array(start)
                    kernel = load_kernel(roomy, device, AFFINE, access=declared, trust=True)
                    kernel(Grid(items, local, pad=True), in_=roomy.array(x), out=out, **scalars)
                    assert_same_bits(out.numpy(), expected, (scalars, declared))
    assert streamed >= 10
