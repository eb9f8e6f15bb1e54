"""`--verify` and spw_verify: what they find, and what they must leave alone."""

import numpy as np
import pytest

from spillway import Context, DeclarationError, Grid
from tests.support.command import FINDING, KIB, assert_mentions
from tests.support.kernels import (
    STENCIL,
    assert_same_bits,
    elementwise,
    noise,
    stencil,
    stencil_line,
)
from tests.support.package import load_kernel
from tests.support.random_chains import random_extent_chain
from tests.support.random_launches import FAMILIES, TIGHT_BUDGET, random_launch
from tests.support.scenarios import Read, seeds

N = 5003

# One kernel for all cases, so that it is compiled once for each type.
CASES = """\
kernel void cases(global TYPE *a, global TYPE *b, global int *total, int which, int n) {
    int i = get_global_id(0);
    if (i >= n)
        return;
    int next = i + 3 < n ? i + 3 : i, last = i > 1 ? i - 2 : i;
    switch (which) {
    case 0: b[i] = a[i] + a[next]; break;
    case 1: b[i] = a[i] * a[last]; break;
    case 2: b[i] = a[i] > a[next] ? a[i] : a[next]; break;
    case 3: b[i] = a[i] < a[last] ? a[i] : a[last]; break;
    case 4: if (i + 1 < n) b[i + 1] = a[i]; break;
    case 5: b[i] = a[i]; a[i] = 1; break;
    case 6: if (i != n - 1) b[i] = a[i]; break;
    case 7: b[i] += a[i] + 1; break;
    case 8: b[i] = a[i] * i; break;
    case 9: b[i] = a[(i + 1) % n]; break;
    case 10: b[i] = i ? a[i - 1] : 0; break;
    case 11: b[i] = a[n - 1 - i]; break;
    case 12: b[i] = a[i + 1]; break;
    case 13: b[i] = a[i]; total[0] = 7; break;
    case 14: b[i] = a[i]; atomic_max(total, i); break;
    case 15: b[i] = a[i]; atomic_min(total, -i); break;
    case 16: b[i] = a[i]; atomic_add(total, 2); break;
    case 17: b[i] = i < 2000 ? a[i] : 5; break;
    }
}
"""
PLAIN = "read a[i0], overwrite b[i0]"
REDUCING = "read a[i0], overwrite b[i0], reduce({}) total"
UNWRAPPED_RING = "read a[i0 ... i0+1], overwrite b[i0]"
LIES = [
    (0, PLAIN, "a after 3", "read a[i0 ... i0+3], overwrite b[i0]"),
    (1, PLAIN, "a before", "read a[i0-2 ... i0], overwrite b[i0]"),
    (2, PLAIN.replace("a[i0]", "a[i0-1 ... i0 + 1]"), "a after", "read a[i0-1 ... i0+3]"),
    (3, PLAIN, "a before", "read a[i0-2 ... i0]"),
    (4, PLAIN, "writes b after", "write b[i0 ... i0+1]"),
    (5, PLAIN, "writes a read", "write a[i0], overwrite b[i0]"),
    (6, PLAIN, f"skips b {N - 1}", "read a[i0], write b[i0]"),
    (7, PLAIN, "reads b before writing", "read a[i0], write b[i0]"),
    (8, "extent n, " + PLAIN, "position n", '"read a[i0], overwrite b[i0]'),
    (17, "extent n, " + PLAIN, "position n", '"read a[i0], overwrite b[i0]'),
    (9, "extent n, read a[i0 ... i0+1], overwrite b[i0]", "wrap missing", "extent n, wrap, read"),
    (10, "extent n, wrap, read a[i0-1 ... i0], overwrite b[i0]", "wrap false", "extent n, read"),
    (11, PLAIN, "reads a", "read a[*], overwrite b[i0]"),
    (12, PLAIN, "a after the end", "check the kernel's indices"),
    (13, REDUCING.format("+"), "total reduce", "write total[*]"),
    (14, REDUCING.format("+"), "total reduce", "write total[*]"),
    (14, REDUCING.format("min"), "total reduce", "write total[*]"),
    (16, REDUCING.format("max"), "total reduce", "write total[*]"),
]
TRUTHS = [
    (0, "extent n, read a[i0 ... i0+3], overwrite b[i0]"),
    (3, "extent n, read a[i0-2 ... i0], overwrite b[i0]"),
    (6, "extent n, read a[i0], write b[i0]"),
    (9, "extent n, wrap, read a[i0 ... i0+1], overwrite b[i0]"),
    (10, "extent n, read a[i0-1 ... i0], overwrite b[i0]"),
    (11, "read a[*]"),
    (14, REDUCING.format("max")),
    (15, REDUCING.format("min")),
    (16, "extent n, " + REDUCING.format("+")),
]

ORDERED = elementwise(
    "queue(global const uint *x, global uint *tickets, global uint *next, int n)",
    "read x[i0], overwrite tickets[i0], write next[*]",
    "tickets[i] = x[i] + atomic_add(next, 1u);",
)

FLOAT_SUM = """\
// spillway: extent n, read x[i0], reduce(+) sum
kernel void add(global const float *x, global float *sum, int n) {
    int i = get_global_id(0);
    if (i + SHIFT >= n)
        return;
#ifdef __CUDACC__
    atomicAdd(sum, x[i + SHIFT]);
#else
    for (int seen = 0, old = 1; seen != old;) {
        old = seen;
        seen = atomic_cmpxchg((global int *)sum, old, as_int(as_float(old) + x[i + SHIFT]));
    }
#endif
}
"""

PLANES = """\
// spillway: read a[k][w], overwrite b[k][w]
kernel void planes(global const uint *a, global uint *b, int k, int w) {
    int x = get_global_id(0);
    if (x < w && (k < 3 || x != 700))
        b[k * w + x] = a[k * w + x];
}
"""

WILD = """\
// spillway: read x[i0], overwrite y[i0]
kernel void wild(global const uint *x, global uint *y, long far) {
    y[get_global_id(0)] = x[get_global_id(0) + far];
}
"""


@pytest.fixture(params=["float-noise", "float-zeros", "int-noise", "int-zeros"])
def verify_case(request, device, caplog):
    c_type, filling = request.param.split("-")
    values = noise(N, np.float32 if c_type == "float" else np.int32) * (filling == "noise")
    with Context(device.id, memory=48 * KIB) as context:
        arrays = {"a": context.array(values), "b": context.zeros(N, values.dtype)}
        arrays["total"] = context.zeros(1, np.int32)

        def verify(which, access):
            access += "" if "total" in access else ", read total[*]"
            kernel = load_kernel(context, device, CASES.replace("TYPE", c_type), access=access)
            kernel.bind(Grid(N, 16, pad=True), **arrays, which=which, n=N).verify()
            return caplog.messages[-1]

        yield verify
        assert_same_bits(arrays["a"].numpy(), values)
        assert not arrays["b"].numpy().any()
        assert context.report().peak_device_bytes <= 48 * KIB
        assert context.report().launches_recorded == 0


def test_false_declarations_are_found_and_mended(verify_case):
    for which, access, words, suggestion in LIES:
        with pytest.raises(DeclarationError) as caught:
            pytest.fail(f"case {which}: {verify_case(which, access)}")
        findings, _, advice = str(caught.value).partition("sampled groups")
        assert_mentions(findings, *words.split())
        assert suggestion in advice, (which, caught.value)


def test_true_declarations_pass(verify_case):
    for which, access in TRUTHS:
        assert "0-2, 153-155, 156-158, 310-312 of 313" in verify_case(which, access)


def test_the_other_end_of_a_large_array_is_watched(device):
    n = 1_500_000
    with Context(device.id, memory=48 * KIB) as context:
        kernel = load_kernel(context, device, CASES.replace("TYPE", "int"), access=UNWRAPPED_RING)
        a, b, total = (context.zeros(size, np.int32) for size in (n, n, 1))
        with pytest.raises(DeclarationError, match=r"(?s)reads a .* before.*read a\[\*\]"):
            kernel.bind(Grid(n, 16), a=a, b=b, total=total, which=9, n=n).verify()


def test_guards_shrink_where_the_host_has_no_room_either(conforming):
    conforming.save(grid=noise((500, 300)))
    line = "in=grid.npy w=300 h=500 --verify --memory 64K --host-memory 1"
    assert "narrow guards" in conforming.run(STENCIL, line).stderr
    assert conforming.report["peak_device_bytes"] <= 64 * KIB
    line += " --access 'read in[i1-1 ... i1][w], overwrite out[i1][w]'"
    conforming.fails(FINDING, STENCIL, line, "in", "after")


def test_results_that_depend_on_order_raise_no_alarm(device, caplog):
    n = 100_000
    grid = Grid(n, 250)
    with Context(device.id) as context:
        tickets, counter = context.zeros(n, np.uint32), context.zeros(1, np.uint32)
        queue = load_kernel(context, device, ORDERED)
        queue.bind(grid, x=context.array(noise(n)), tickets=tickets, next=counter, n=n).verify()
        floats = {"x": context.array(noise(n, np.float32)), "sum": context.zeros(1, np.float32)}
        sources = (FLOAT_SUM.replace("SHIFT", shift) for shift in "01")
        honest, straying = (load_kernel(context, device, source) for source in sources)
        honest.bind(grid, **floats, n=n).verify()
        assert_mentions(caplog.messages[-1], "verified", "sum", "order")
        with pytest.raises(DeclarationError, match="reads x up to 1 element after"):
            straying.bind(grid, **floats, n=n).verify()


@pytest.mark.parametrize(
    ("statement", "shows_order"),
    [
        ("out[i] = atomic_add(next, 1u);", True),
        ("out[atomic_add(next, 1u)] = 7;", True),
        ("out[i] = 7, atomic_add(next, 1u);", False),
    ],
)
def test_an_order_that_a_sample_happens_to_keep_is_not_relied_on(
    device, caplog, statement, shows_order
):
    head = "queue(global uint *out, global uint *next, int n)"
    source = elementwise(head, "write out[*], write next[*]", statement)
    with Context(device.id) as context:
        out, counter = context.zeros(1, np.uint32), context.zeros(1, np.uint32)
        load_kernel(context, device, source).bind(Grid(1, 1), out=out, next=counter, n=1).verify()
    assert ("out depends on the order" in caplog.messages[-1]) == shows_order


def test_random_true_declarations_raise_no_alarm(compare):
    launches = [random_launch(family, seed) for family in FAMILIES for seed in seeds(2)]
    compare(launches, [TIGHT_BUDGET], verifies=True)


def test_random_true_extents_raise_no_alarm(compare):
    chains = [random_extent_chain(seed) for seed in seeds(12)]
    for chain in chains:
        chain.actions = [*chain.actions[:4], Read("b")]
    compare(chains, [90 * KIB], verifies=True)


def test_verifying_between_launches_changes_no_result(device):
    grid = noise((300, 200))
    with Context(device.id, memory=300 * KIB) as context:
        a, b = context.array(grid), context.zeros(grid.shape, np.uint32)
        kernel = load_kernel(context, device, STENCIL)
        for step in range(6):
            launch = kernel.bind(in_=a, out=b, w=200, h=300)
            if step % 2:
                launch.verify()
            context.run([launch])
            a, b = b, a
        assert_same_bits(a.numpy(), stencil(grid, 6))
        assert context.report().peak_device_bytes <= 300 * KIB


def test_the_run_goes_on_after_a_pass_and_stops_at_a_finding(conforming):
    options = "--verify --memory 256K"
    assert conforming.run_stencil(noise((500, 300)), 3, options).stderr.count("verified") == 1
    assert conforming.report["peak_device_bytes"] <= 256 * KIB
    line = stencil_line(3, f"{options} --access 'read in[i1][w], overwrite out[i1][w]'")
    message = conforming.fails(FINDING, STENCIL, line, "in", "before", "after", "sampled")
    assert "--access 'read in[i1-1 ... i1+1][w], overwrite out[i1][w]'" in message


def test_a_kernel_that_changes_with_the_step_is_verified_at_the_last(cli):
    line = "a=zeros:4,1000 b=zeros:4,1000 w=1000 k=@step --global 1000 --verify -o b=b.npy"
    assert cli.run(PLANES, f"{line} --steps 3").stderr.count("verified") == 2
    cli.fails(FINDING, PLANES, f"{line} --steps 4", "skips", "b", 3700)


def test_a_plan_says_that_it_verifies_nothing(cli):
    assert "verifies nothing" in cli.plan(STENCIL, "in=zeros:50,30 w=30 h=50 --verify").stderr


def test_a_fault_is_a_finding(cli):
    if cli.device.facts["type"].lower() != "cpu":
        pytest.skip("a fault may upset a GPU's driver")
    cli.fails(FINDING, WILD, f"x=zeros:1024 far={2**44} --verify -o y=y.npy", "faulted")


def test_a_fault_that_the_driver_reports_is_a_finding(layered):
    layered.save(grid=noise((50, 30)))
    layered.inject(discrete=True, bad_kernel=3)
    layered.fails(FINDING, STENCIL, stencil_line(options="--verify"), "faulted")


def test_verifying_survives_a_device_that_gives_less_than_it_claims(layered):
    layered.inject(discrete=True, gives=200 * KIB)
    assert "verified" in layered.run_stencil(noise((500, 300)), options="--verify").stderr
