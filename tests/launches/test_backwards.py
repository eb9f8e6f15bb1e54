"""Ranges that fall as the index rises."""

import numpy as np
import pytest

from spillway import Context, DeclarationError, Error, Grid
from tests.support.backwards import BACK, BUMP, GATHER, SCATTER
from tests.support.command import FAILURE, KIB
from tests.support.kernels import assert_same_bits, elementwise, noise
from tests.support.package import context_fixture, like, load_kernel, refusal
from tests.support.scenarios import Create, Destroy, Launch, Read, Scenario, seeds

BUDGET = 128 * KIB
N = 300_007

FLIP = """\
// spillway: read in[h-2-i1 ... h-i1][w], overwrite out[i1][w]
kernel void flip(global const uint *in, global uint *out, long w, long h) {
    long x = get_global_id(0), y = get_global_id(1), from = h - 1 - y;
    if (x < w && y < h)
        out[y * w + x] = in[(from ? from - 1 : 0) * w + x] + 3 * in[(y ? from + 1 : from) * w + x];
}
"""
EVENS = elementwise(
    "evens(global const uint *in, global uint *out, long n)",
    "read in[i0/2], write out[2*(n/2-1-i0)]",
    "{ if (i < n / 2) out[2 * (n / 2 - 1 - i)] = in[i / 2]; }",
)
SWAP = elementwise(
    "swap(global uint *a, long n, long last)",
    "write a[i0], a[last-i0]",
    "{ uint kept = a[i]; a[i] = a[last - i]; a[last - i] = kept; }",
)

context = context_fixture(BUDGET, scope="function")


@pytest.mark.parametrize("source", [GATHER, SCATTER], ids=["gather", "scatter"])
def test_a_reversal_crosses_the_bus_once(device, source):
    x = noise(N)
    expected = x[::-1] + np.arange(N, dtype=np.uint32) if source == GATHER else x[::-1] * 3
    with Context(device.id, memory=BUDGET) as context:
        out = context.array(x)
        load_kernel(context, device, source)(Grid(N), in_=context.array(x), out=out, n=N)
        assert_same_bits(out.numpy(), expected)
        report = context.report()
    assert report.bytes_to_device == report.bytes_from_device == x.nbytes
    assert report.peak_device_bytes <= BUDGET
    assert (report.launches_done, report.passes) == (1, 1)


def test_an_image_is_flipped_with_a_halo(context, opencl_device):
    h, w = 3001, 100
    image = noise((h, w))
    out = like(context, image)
    kernel = load_kernel(context, opencl_device, FLIP)
    kernel(Grid((w, h)), in_=context.array(image), out=out, w=w, h=h)
    edged = np.pad(image, ((1, 1), (0, 0)), "edge")
    assert_same_bits(out.numpy(), (edged[:-2] + 3 * edged[2:])[::-1])
    assert context.report().bytes_to_device <= 1.05 * image.nbytes


def random_chain(seed):
    random = np.random.default_rng(seed)
    n = int(random.integers(2, 20_000))
    actions = [
        Create(name, random.choice(["owned", "file", "wrapped", "blank"]), noise(n, seed=ord(name)))
        for name in "abc"
    ]
    for _ in range(8):
        source = str(random.choice([GATHER, SCATTER, BACK, BUMP, EVENS]))
        first, second = map(str, random.permutation(list("abc"))[:2])
        bindings = {"out": second, "n": n} | ({} if source == BUMP else {"in": first})
        actions.append(Launch(source, None, bindings, (n,), (64,)))
    return Scenario(f"seed {seed}", [*actions, Destroy("c"), Read("a"), Read("b")])


def test_chains_that_turn_round_equal_plain_launches(compare):
    compare([random_chain(seed) for seed in seeds(8)], [12 * KIB, 50 * KIB, 170 * KIB, None])
    compare([random_chain(0)], [100 * KIB], verifies=True)


def test_a_reversal_in_place_is_kept_whole(opencl_device, caplog):
    x = noise(5000)
    with Context(opencl_device.id) as context:
        a = context.array(x)
        load_kernel(context, opencl_device, SWAP)(Grid(2500), a=a, n=2500, last=4999)
        assert_same_bits(a.numpy(), x[::-1])
    assert "runs backwards and one that does not" in caplog.text


@pytest.mark.parametrize(
    ("access", "length", "words"),
    [
        ("read in[n-1-i0], overwrite out[i0]", 999, "in is too short"),
        ("read in[n-1-i0 ... n+i0], overwrite out[i0]", 1000, "rises from"),
        ("read in[(2*n-1-i0)/2], overwrite out[i0]", 1000, "falls from"),
        ("extent n, read in[999-i0], overwrite out[i0]", 1000, "no extent"),
    ],
)
def test_a_falling_range_that_cannot_hold_is_refused(context, opencl_device, access, length, words):
    kernel = load_kernel(context, opencl_device, GATHER, access=access)
    arrays = {"in_": context.zeros(length, np.uint32), "out": context.zeros(1000, np.uint32)}
    assert words in refusal(Error, kernel, Grid(1000), n=1000, **arrays)


def test_verifying_finds_a_missing_halo(context, opencl_device):
    image = noise((3001, 100))
    access = "read in[h-1-i1][w], overwrite out[i1][w]"
    bound = load_kernel(context, opencl_device, FLIP, access=access).bind(
        Grid((100, 3001)), in_=context.array(image), out=like(context, image), w=100, h=3001
    )
    assert "in[h-1-i1-1 ... h-1-i1+1][w]" in refusal(DeclarationError, bound.verify)


def test_the_least_budget_that_is_named_works_and_can_be_planned(cli):
    x = noise(5000)
    cli.save(x=x)
    line = "in=x.npy n=5000 --global 5000 --local 250 -o out=out.npy --memory"
    message = cli.fails(FAILURE, SCATTER, f"{line} 100", "the least that works")
    least = message.split("--memory ")[-1].split()[0]
    assert int(least) < x.nbytes / 4
    cli.run(SCATTER, f"{line} {least}")
    assert_same_bits(np.load(cli.folder / "out.npy"), x[::-1] * 3)
    cli.call(cli.words(f"plan {cli.write_source('scatter', SCATTER)} {line} {least}"))


@pytest.mark.parametrize("source", [GATHER, SCATTER], ids=["gather", "scatter"])
def test_a_large_reversal_without_a_budget(opencl_device, source):
    """A CPU runs this on the arrays' own memory."""
    x = np.arange(17_000_003, dtype=np.uint32)
    with Context(opencl_device.id) as context:
        out = like(context, x)
        kernel = load_kernel(context, opencl_device, source)
        kernel(Grid(x.size), in_=context.array(x), out=out, n=x.size)
        assert_same_bits(out.numpy(), x[::-1] + x if source == GATHER else x[::-1] * 3)
        assert context.report().tiles < 100
