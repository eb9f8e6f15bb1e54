"""Tiles as small problems: `extent`, cuts on an inner bracket, and `wrap`."""

import numpy as np
import pytest

from spillway import Context, Grid
from tests.support import c_api
from tests.support.command import KIB, MIB, WRONG_COMMAND
from tests.support.kernels import assert_same_bits, noise
from tests.support.package import load_kernel, reported
from tests.support.random_chains import BLENDS, blend_access, random_extent_chain
from tests.support.scenarios import Create, Launch, Read, Scenario, seeds

PLACES = """\
// spillway: extent n, overwrite ids[i0], overwrite lengths[i0]
kernel void places(global int *ids, global int *lengths, int n) {
    int i = get_global_id(0);
    if (i < n) {
        ids[i] = i;
        lengths[i] = n;
    }
}
"""

QUADS = """\
// spillway: extent n, read x[4*i0 ... 4*i0+3], overwrite y[i0], reduce(+) total
kernel void quads(global const uint *x, global uint *y, global uint *total, int n) {
    int i = get_global_id(0);
    uint sum = 0;
    if (SCALE * i >= n)
        return;
    for (int k = 4 * i; k < 4 * i + 4; k++)
        sum = sum * 7 + x[k];
    y[i] = sum;
    atomic_add(total, sum);
}
"""


@pytest.mark.parametrize("part", range(3))
def test_random_chains_with_an_extent(compare, part):
    chains = [random_extent_chain(seed) for seed in seeds(24) if seed % 3 == part]
    compare(chains, [24 * KIB, 90 * KIB, 300 * KIB, None])


@pytest.mark.parametrize("scale", [1, 4], ids=["items", "elements"])
def test_the_extent_may_count_items_or_elements(compare, scale):
    items = 10_007
    arrays = {"x": noise(4 * items), "y": noise(items), "total": noise(1)}
    bindings = {name: name for name in arrays} | {"n": scale * items}
    actions = [Create(name, "owned", values) for name, values in arrays.items()]
    actions += [Launch(QUADS.replace("SCALE", str(scale)), None, bindings, (items,))]
    compare([Scenario("quads", [*actions, Read("y"), Read("total")])], [16 * KIB, None])


def test_a_tile_sees_small_ids_and_its_own_length(device):
    n = 100_003
    with Context(device.id, memory=32 * KIB) as context:
        ids, lengths = (context.zeros(n, np.int32) for _ in range(2))
        load_kernel(context, device, PLACES, trust=True)(Grid(n), ids=ids, lengths=lengths, n=n)
        assert (ids.numpy() < lengths.numpy()).all()
        assert lengths.numpy().max() < 32 * KIB // 8
        assert ids.numpy()[0] == 0
        assert ids.numpy()[-1] == lengths.numpy()[-1] - 1


def test_int_indices_reach_past_two_to_the_31(conforming):
    source = """\
// spillway: extent h, read x[i0][w], reduce(+) rows
kernel void count(global const uchar *x, global uint *rows, int w, int h) {
    int y = get_global_id(0);
    if (y < h)
        atomic_add(rows, 1u + x[y * w + w - 1]);
}
"""
    h, w = 2**11 + 77, 2**20 + 1
    conforming.gives(source, f"x=zeros:{h},{w} rows=zeros:1 w={w} h={h}", {}, rows=np.uint32([h]))
    assert conforming.report["tiles"] > 1


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("layers", [1, 19, 80])
def test_steps_with_an_extent_are_fused(device, layers, periodic):
    shape, steps = (layers, 2000, 400 // layers), 24
    with Context(device.id, memory=MIB) as context:
        a, b = context.array(noise(shape)), context.zeros(shape, np.uint32)
        kernel = load_kernel(context, device, BLENDS[2], access=blend_access("i1", periodic))
        rest = {"tint": context.zeros(2000, np.uint32), "layers": layers, "n": 2000, "w": shape[2]}
        rest |= {"below": 1, "above": 1, "periodic": periodic, "keep": 0, "salt": 1}
        for _ in range(steps):
            kernel(Grid((shape[2], 2000), (shape[2], 1)), a=a, b=b, **rest)
            a, b = b, a
        c_api.call("spw_array_discard", b)
        a.numpy()
        assert reported(context, "a").place == "streamed"
        assert context.report().bytes_to_device < 1.1 * reported(context, "a").bytes


def test_arrays_are_shaped_and_the_range_inferred_around_an_inner_cut(conforming):
    source = """\
// spillway: extent w, read in[h][i0], overwrite out[2][h][i0]
kernel void sums(global const uint *in, global uint *out, int w, int h) {
    int x = get_global_id(0);
    uint sum = 0;
    for (int y = 0; y < h && x < w; y++) {
        out[y * w + x] = sum;
        sum += in[y * w + x];
        out[(h + y) * w + x] = sum;
    }
}
"""
    image = noise((90, 3001))
    sums = np.cumsum(image, axis=0, dtype=np.uint32)
    line = "w=in.shape1 h=in.shape0 --memory 400K"
    conforming.gives(source, line, {"in": image}, out=np.stack([sums - image, sums]))
    assert conforming.report["bytes_to_device"] == image.nbytes


@pytest.mark.parametrize(
    ("access", "mentions"),
    [
        ("wrap, read x[i0]", ["wrap", "extent"]),
        ("read x[2][i0]", ["inner", "extent"]),
        ("extent m, read x[i0]", ["m", "parameter"]),
        ("extent x, read x[i0]", ["integer"]),
        ("extent n, extent n, read x[i0]", ["one extent"]),
        ("extent n, read x[i0 + n]", ["a[2][i0]"]),
        ("extent n, read x[*]", ["index"]),
        ("extent n, read x[i0/2]", ["fixed step"]),
        ("extent n, read x[5][i0]", ["too short", 400, 500]),
        ("extent n, read x[i0][8]", ["n", 100, 50, "rows"]),
        ("extent n, read x[2][2*i0], write y[i0]", ["x[2][2*i0]"]),
        ("extent n, wrap, read x[2*i0], write y[i0]", ["plain index"]),
        ("extent n, read x[i0-1 ... i0+1], reduce(+) total", ["reduce", "halo"]),
    ],
)
def test_an_extent_that_cannot_hold_is_refused(cli, access, mentions):
    line = f"x=zeros:400 y=zeros:100 total=zeros:1 n=100 --global 100 --local 4 --access '{access}'"
    # The analysis would replace a declaration that the kernel's body refutes.
    idle = "kernel void idle(global const uint *x, global uint *y, global uint *total, int n) {}\n"
    cli.fails(WRONG_COMMAND, idle, line, *mentions)


def test_a_pointer_that_an_extent_does_not_move_is_noted(cli):
    line = "ids=zeros:9 lengths=zeros:9 n=9 --trust --access 'extent n, write ids[i0]"
    assert "lengths[*]" in cli.run(PLACES, line + "'").stderr
    assert "lengths[*]" not in cli.run(PLACES, line + ", write lengths[*]'").stderr


# A work-item takes `pace` rows. The extent counts those rows, or with `scale` the work-items.
BANDS = """\
kernel void bands(global const uint *a, global uint *b, global uint *sums, int w, int n, int pace,
                  int scale, int halo) {
    int x = get_global_id(0), y = get_global_id(1), rows = n * scale;
    if (x >= w || y * pace >= rows)
        return;
    uint sum = 0;
    for (int r = y * pace; r < (y + 1) * pace && r < rows; r++) {
        uint above = r >= halo ? a[(r - halo) * w + x] : 1;
        uint below = r + halo < rows ? a[(r + halo) * w + x] : 2;
        sum = sum * 31 + (b[r * w + x] = above * 3 + below);
    }
    sums[y * w + x] = sum;
}
"""


def random_bands(seed):
    random = np.random.default_rng(seed)
    pace, group = int(random.choice([2, 2, 3, 4, 8])), int(random.choice([1, 2, 4, 16]))
    items = int(random.integers(1, group * random.choice([3, 4, 12]) + 1))
    counts_items, halo = random.random() < 0.4, int(random.integers(2))
    rows = items * pace - (0 if counts_items else int(random.integers(pace)))
    launched = -(-items // group) * group if random.random() < 0.4 else items
    # One group's share of the arrays is about 24 KiB.
    w = 4 * max(768 // (group * pace + 1), 1)
    mode = random.choice(["write", "overwrite"])
    access = (
        f"extent n, read a[pace*i1-halo ... pace*i1+pace-1+halo][w], "
        f"{mode} b[pace*i1 ... pace*i1+pace-1][w], {mode} sums[i1][w]"
    )
    arrays = {"a": noise((rows, w), seed=seed), "b": noise((rows, w)), "sums": noise((items, w))}
    bindings = {name: name for name in arrays} | {"w": w, "pace": pace, "halo": halo}
    bindings |= {"n": items, "scale": pace} if counts_items else {"n": rows, "scale": 1}
    actions = [Create(name, "owned", values) for name, values in arrays.items()]
    actions += [Launch(BANDS, access, bindings, (w, launched), (4, group)), Read("b"), Read("sums")]
    return Scenario(f"seed {seed}", actions, cut_bytes=2 * arrays["a"].nbytes)


def test_the_unit_of_an_extent_is_never_mistaken(compare):
    compare([random_bands(seed) for seed in seeds(40)], [100 * KIB, 150 * KIB, None])


PAIRS = """\
// spillway: extent h, read x[2*i0 ... 2*i0+1][w], reduce(+) rows
kernel void pairs(global const uchar *x, global uint *rows, int w, int h) {
    int y = 2 * get_global_id(0);
    for (int r = y; r < y + 2 && r < h; r++)
        atomic_add(rows, 1u + x[r * w + w - 1]);
}
"""


def test_past_two_to_the_31_the_unit_is_certain_or_asked_for(conforming):
    h, w = 48, 2**31 // 47
    line = f"x=zeros:{h},{w} rows=zeros:1 w={w} h={h} --global {h // 2} -o rows=rows.npy --local"
    conforming.fails(WRONG_COMMAND, PAIRS, f"{line} 16", "h", 16, 32, "smaller --local")
    conforming.run(PAIRS, f"{line} 1")
    assert conforming.load("rows").tolist() == [h]
    assert conforming.report["tiles"] > 1


def test_an_output_is_not_sized_by_an_extent_in_another_unit(cli):
    cli.run(QUADS.replace("SCALE", "4"), "x=zeros:400 total=zeros:1 n=400 --global 100 -o y=y.npy")
    assert cli.load("y").shape == (100,)


# Its layers lie `ny + gap` rows apart, so the declaration is false unless `gap` is 0.
PADDED = """\
// spillway: extent ny, read in[nz][i1][nx], write out[nz][i1][nx]
kernel void padded(global const uint *in, global uint *out, int nx, int ny, int nz, int gap) {
    int x = get_global_id(0), y = get_global_id(1);
    for (int z = 0; z < nz && x < nx && y < ny; z++)
        out[(z * (ny + gap) + y) * nx + x] = in[(z * (ny + gap) + y) * nx + x] + 1;
}
"""
PADDED_LINE = "in=in.npy out=out.npy nx=64 ny=1000 nz=4 --global nx,ny -o out=out.npy"


@pytest.mark.parametrize("shape", [(4, 1002, 64), (4, 2000, 64), (4, 1000, 66), (2, 2, 64128)])
def test_layers_that_the_shape_contradicts_are_refused(cli, shape):
    cli.save(**{"in": noise(shape), "out": noise(shape)})
    line = f"{PADDED_LINE} gap=2 --memory 340K"
    cli.fails(WRONG_COMMAND, PADDED, line, "do not add up", "in", 64_000, str(shape))


def test_an_output_is_not_sized_by_layers_that_may_have_padding(cli):
    values = noise((4, 1002, 64))
    cli.save(**{"in": values.reshape(-1)})
    line = "in=in.npy nx=64 ny=1000 nz=4 gap=2 --global nx,ny -o out=out.npy"
    cli.fails(WRONG_COMMAND, PADDED, line, "do not add up", "bind an array", "out")
    cli.run(PADDED, f"{line} out=zeros:in.size")
    assert_same_bits(cli.load("out").reshape(values.shape)[:, :1000], values[:, :1000] + 1)


@pytest.mark.parametrize(
    ("shape", "gap", "place"),
    [
        ((4 * 1002 * 64,), 2, "whole"),
        ((4 * 1002, 64), 2, "whole"),
        ((4 * 1002 * 64,), 0, "whole"),
        ((4 * 1000 * 64 + 7,), 0, "streamed"),
        ((8, 1000, 64), 0, "streamed"),
    ],
)
def test_an_array_longer_than_its_layers_is_cut_only_if_it_has_no_padding(cli, shape, gap, place):
    values = noise(shape)
    cli.save(**{"in": values, "out": np.zeros_like(values)})
    outcome = cli.run(PADDED, f"{PADDED_LINE} gap={gap} --memory 340K")
    expected = np.zeros_like(values)
    for z in range(4):
        layer = slice(z * (1000 + gap) * 64, (z * (1000 + gap) + 1000) * 64)
        expected.reshape(-1)[layer] = values.reshape(-1)[layer] + 1
    cli.assert_saved(out=expected)
    assert (cli.reported_array("in")["place"] == "streamed") == (place == "streamed")
    assert ("do not add up" in outcome.stderr) == (place == "whole")
