"""The default check of declarations, `--trust`, and each array's `access` in reports."""

import dataclasses
import json

import numpy as np
import pytest

from spillway import ArgumentError, Context, DeclarationError, Grid
from tests.support.command import FINDING, GIB, KIB, MIB, WRONG_COMMAND
from tests.support.kernels import (
    STENCIL,
    as_cuda,
    assert_same_bits,
    elementwise,
    noise,
    stencil_line,
)
from tests.support.package import (
    findings_among,
    load_kernel,
    refusal,
    reported,
    traffic_of,
    without_clang,
)
from tests.support.random_chains import GRID_BYTES, PLAIN, random_chain, random_extent_chain
from tests.support.random_launches import FAMILIES, TIGHT_BUDGET, random_launch
from tests.support.scenarios import (
    Change,
    Create,
    Finish,
    Launch,
    Player,
    Read,
    Scenario,
    seeds,
)

N = 20_000
GRID = Grid(N, 32)
OWN = "extent n, read a[i0], overwrite b[i0]"
# Nothing proves an extent, so these kernels are sampled whatever the analysis finds.
SUCCESSOR = elementwise(
    "next(global const uint *a, global uint *b, int n)", OWN, "b[i] = a[i] + 1;"
)
POSITIONAL = elementwise("at(global const uint *a, global uint *b, int n)", OWN, "b[i] = a[i] + i;")


def with_body(statement, access=OWN, c_type="uint"):
    return elementwise(f"k(global const uint *a, global {c_type} *b, int n)", access, statement)


def accesses(report):
    return {array["name"]: array["access"] for array in report["arrays"]}


def test_a_true_declaration_passes_in_silence_and_costs_no_traffic(conforming):
    a, figures = noise(N), {}
    for flag, access in (("", "sampled"), ("--trust", "trusted")):
        line = f"n={N} --memory 64K {flag}"
        summary = conforming.gives(SUCCESSOR, line, {"a": a}, b=a + 1).stderr
        assert "declaration" not in summary
        assert f"access: {access} for a, b\n" in summary
        report = conforming.report
        planned = json.loads(conforming.plan(SUCCESSOR, f"a=a.npy {line} -o b=b.npy --json").stdout)
        assert accesses(report) == accesses(planned) == {"a": access, "b": access}
        assert planned["peak_device_bytes"] == report["peak_device_bytes"] <= 64 * KIB
        keys = "launches", "passes", "tiles", "bytes_to_device", "bytes_from_device"
        figures[access] = [report[key] for key in keys]
    assert figures["sampled"] == figures["trusted"]


def test_the_command_refuses_a_false_declaration_unless_it_is_trusted(cli):
    a = noise(N)
    cli.save(a=a)
    cli.fails(FINDING, POSITIONAL, f"a=a.npy n={N} -o b=b.npy", "position", "passes", "--trust")
    # In core, the only frame is the whole problem.
    cli.gives(POSITIONAL, f"n={N} --trust", {"a": a}, b=a + np.arange(N, dtype=np.uint32))


def test_a_refused_kernel_stays_refused(device):
    with Context(device.id) as context:
        kernel = load_kernel(context, device, POSITIONAL)
        a, b = context.array(noise(N)), context.zeros(N, np.uint32)
        first = refusal(DeclarationError, kernel, GRID, a=a, b=b, n=N)
        assert "trust=True" in first
        assert refusal(DeclarationError, kernel, Grid(32, 32), a=a, b=b, n=32) == first
        assert context.report().launches_recorded == 0
        assert not b.numpy().any()
        load_kernel(context, device, POSITIONAL, trust=True)(GRID, a=a, b=b, n=N)
        assert reported(context, "b").access == "trusted"


def test_a_launch_of_one_group_does_not_vouch_for_a_larger_one(device):
    with Context(device.id) as context:
        kernel = load_kernel(context, device, POSITIONAL)
        a, b = context.array(noise(N)), context.zeros(N, np.uint32)
        kernel(Grid(32, 32), a=a, b=b, n=32)
        assert "position" in refusal(DeclarationError, kernel, GRID, a=a, b=b, n=N)


def test_an_array_reports_the_weakest_access_of_its_launches(device):
    with Context(device.id) as context:
        a, b = context.array(noise(N)), context.zeros(N, np.uint32)
        context.map("a + 1", a=a)
        assert reported(context, "a").access == "proved"
        verified = load_kernel(context, device, SUCCESSOR, trust=True).bind(GRID, a=a, b=b, n=N)
        verified.verify()
        context.run([verified])
        context.map("a + 1", a=a)
        assert reported(context, "a").access == "sampled"
        gather = with_body("b[i] = a[a[0] % 7];", "extent n, read a[*], overwrite b[i0]")
        load_kernel(context, device, gather)(GRID, a=a, b=b, n=N)
        assert [reported(context, name).access for name in "ab"] == ["sampled", "sampled"]
        fresh = context.array(noise(N))
        load_kernel(context, device, gather)(GRID, a=fresh, b=b, n=N)
        assert [each.access for each in context.report().arrays].count("whole") == 1


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ('{ b[i] = a[i]; if (i == 0) printf("once\\n"); }', "prints"),
        ("{ b[i] = a[i]; while (((volatile global uint *)b)[i] != a[i]); }", "wait"),
        ("{ b[i] = a[i]; while (atomic_add(b + i, 0u) != a[i]); }", "wait"),
        ("{ b[i] = 0; for (int k = 0; k < 1; k++) atomic_add(b + i, a[i]); }", None),
    ],
)
def test_kernels_that_print_or_wait_are_not_sampled(conforming, statement, reason):
    a = noise(N)
    outcome = conforming.gives(with_body(statement), f"n={N} --steps 2", {"a": a}, b=a)
    assert accesses(conforming.report)["b"] == ("trusted" if reason else "sampled")
    notes = [line for line in outcome.stderr.splitlines() if "without a sample" in line]
    assert [reason in note for note in notes] == ([True] if reason else [])
    assert outcome.stdout.count("once") == (2 if reason == "prints" else 0)


def test_samples_that_do_not_fit_are_skipped_with_a_note(cli):
    rows = noise((40, 1024))
    source = """\
// spillway: extent h, read a[i1][w], overwrite b[i1][w]
kernel void rows(global const uint *a, global uint *b, int w, int h) {
    b[get_global_id(1) * w + get_global_id(0)] = a[get_global_id(1) * w + get_global_id(0)];
}
"""
    cli.save(a=rows)
    line = "w=1024 h=40 --local 64,1 --host-memory 1 --memory"
    least = cli.fails(1, source, f"a=a.npy {line} 1 --trust").split("--memory ")[-1].split()[0]
    assert "without a sample" in cli.gives(source, f"{line} {least}", {"a": rows}, b=rows).stderr
    assert accesses(cli.report)["b"] == "trusted"


def test_what_a_plain_launch_does_too_is_no_finding(device):
    a = noise(N)
    with Context(device.id, memory=64 * KIB) as context:
        # The last work-item reads past the array's end.
        past = with_body("b[i] = a[i + 1];", "extent n, read a[i0 ... i0+1], overwrite b[i0]")
        b = np.zeros(N, np.uint32)
        launch = load_kernel(context, device, past).bind(GRID, a=a, b=b, n=N)
        assert "end of the array" in refusal(DeclarationError, launch.verify)
        context.run([launch])
        assert_same_bits(b[:-1], a[1:])
        pair = "typedef struct { uchar low; uint all; } pair;\n"
        padded = pair + with_body("{ b[i].low = a[i]; b[i].all = a[i]; }", c_type="pair")
        pairs = np.zeros(N, np.dtype([("low", "u1"), ("all", "u4")], align=True))
        load_kernel(context, device, padded)(GRID, a=a, b=pairs, n=N)
        assert_same_bits(pairs["all"].copy(), a)


def test_tickets_from_a_counter_are_no_finding(device):
    source = elementwise(
        "queue(global uint *tickets, global uint *next, int n)",
        "extent n, overwrite tickets[i0], write next[*]",
        "tickets[i] = atomic_add(next, 1u);",
    )
    tickets = np.zeros(N, np.uint32)
    with Context(device.id, memory=64 * KIB) as context:
        load_kernel(context, device, source)(GRID, tickets=tickets, next=np.zeros(1, "u4"), n=N)
    assert_same_bits(np.sort(tickets), np.arange(N, dtype=np.uint32))


@pytest.mark.parametrize("period", [2, 3, 4])
def test_an_order_that_recurs_every_few_launches_is_no_finding(opencl_device, period):
    """A GPU orders its groups so. Here the kernel counts its launches in the test's own memory."""
    if opencl_device.facts["type"].lower() != "cpu":
        pytest.skip("only a CPU can reach the count")
    items_a_trial, count = 3 * 32, np.zeros(1, np.uint32)
    turn = f"atomic_inc((global uint *){count.ctypes.data}ul) / {items_a_trial} % {period}"
    with without_clang(), Context(opencl_device.id, memory=64 * KIB) as context:
        kernel = load_kernel(context, opencl_device, with_body(f"b[i] = {turn};"))
        kernel(GRID, a=noise(N), b=np.zeros(N, np.uint32), n=N)
        assert count[0] > N + 2 * items_a_trial


def test_a_finding_on_stale_values_is_checked_on_the_true_ones(device):
    unless_zero = with_body("b[i] = a[i] ? a[i] : i;")
    for first, is_true in (("b[i] = a[i] | 1;", True), ("b[i] = a[i] & 1;", False)):
        with Context(device.id, memory=64 * KIB) as context:
            a, b, c = context.array(noise(N)), *(context.zeros(N, np.uint32) for _ in "bc")
            load_kernel(context, device, with_body(first))(GRID, a=a, b=b, n=N)
            launch = load_kernel(context, device, unless_zero).bind(GRID, a=b, b=c, n=N)
            if is_true:
                context.run([launch])
                assert_same_bits(c.numpy(), noise(N) | 1)
            else:
                assert "position" in refusal(DeclarationError, context.run, [launch])


def test_a_finding_that_needs_made_up_values_is_a_note(cli):
    source = with_body("b[i] = a[i] * i;")
    outcome = cli.gives(source, f"a=zeros:{N} n={N}", {}, b=np.zeros(N, np.uint32))
    assert "seems false for other values" in outcome.stderr


def chain_figures(device, memory, trust, between):
    with Context(device.id, memory=memory) as context:
        a, b = context.array(noise(N)), context.zeros(N, np.uint32)
        for _ in range(3):
            load_kernel(context, device, SUCCESSOR, trust=trust)(GRID, a=a, b=b, n=N)
            between(context)
            a, b = b, a
        assert_same_bits(a.numpy(), noise(N) + 3)
        report = context.report()
        assert report.peak_device_bytes <= memory
        return report.passes, report.bytes_to_device, report.bytes_from_device


@pytest.mark.parametrize("memory", [64 * KIB, 170 * KIB, MIB])
def test_sampling_leaves_resident_data_where_it_is(device, memory):
    sampled, trusted = (chain_figures(device, memory, each, Context.finish) for each in (0, 1))
    assert sampled == trusted


def test_sampling_ends_no_pass(device):
    sampled, trusted = (chain_figures(device, 64 * KIB, each, id) for each in (False, True))
    assert sampled == trusted


def test_a_fault_on_a_sample_is_a_finding(cli):
    if cli.device.facts["type"].lower() != "cpu":
        pytest.skip("a fault may upset a GPU's driver")
    source = with_body(f"b[i] = a[i + (long)(a[i] + 1) * {2**44}L];")
    cli.fails(FINDING, source, "a=zeros:1024 n=1024 -o b=b.npy", "faulted")


# ---- Idioms that seem to keep the rule for extents, but are wrong in a frame


def mask_wrap(h, w):
    a = noise((h, w))
    source = """\
// spillway: extent h, wrap, read a[i1-1 ... i1+1][w], overwrite b[i1][w]
kernel void k(global const uint *a, global uint *b, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1);
    b[y * w + x] = a[((y - 1) & (h - 1)) * w + x] + a[((y + 1) & (h - 1)) * w + x];
}
"""
    return source, a, f"w={w} h={h}"


def layer_pitch(h, w):
    access = "extent n, read a[2][i0], overwrite b[i0]"
    head = "k(global const uint *a, global uint *b, int n, int pitch)"
    source = elementwise(head, access, "b[i] = a[i] + a[pitch + i];")
    return source, noise((2, h * w)), f"n={h * w} pitch={h * w}"


def edge_by_remainder(h, w):
    access = "extent n, read a[2][i0-1 ... i0], overwrite b[i0]"
    head = "k(global const uint *a, global uint *b, int n, int w)"
    source = elementwise(head, access, "b[i] = i % w ? a[i - 1] + a[n + i] : 0;")
    return source, noise((2, h * w)), f"n={h * w} w={w} --local 100"


def odd_rows(h, w):
    source = """\
// spillway: extent h, read a[i1][w], overwrite b[i1][w]
kernel void k(global const uint *a, global uint *b, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1);
    b[y * w + x] = a[y * w + x] + y % 2;
}
"""
    return source, noise((h, w)), f"w={w} h={h} --local 64,1"


@pytest.mark.parametrize("idiom", [mask_wrap, layer_pitch, edge_by_remainder, odd_rows])
@pytest.mark.parametrize(
    ("shape", "options"), [((256, 128), ""), ((256, 128), "--memory 64K"), ((256, 8192), "")]
)
def test_idioms_that_break_in_a_frame_are_refused(cli, idiom, shape, options):
    source, a, line = idiom(*shape)
    cli.save(a=a)
    cli.fails(FINDING, source, f"a=a.npy {line} {options} -o b=b.npy", "false")


# ---- Slightly false declarations end right, with a note

W, H = 48, 601
BLUR = """\
kernel void blur(global uint *a, global uint *b, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1);
    int above = y > 0 ? y - 1 : y, below = y < h - 1 ? y + 1 : y;
    if (x < w && y < h && a[y * w + x] % 4)
        b[y * w + x] = a[above * w + x] + 3 * a[below * w + x];
}
"""
PAIRS = """\
kernel void pairs(global uint *a, global uint *b, int n) {
    int i = get_global_id(0);
    if (i < n)
        b[i] = 5 * b[i] + a[2 * i] + 3 * a[2 * i + 1];
}
"""
# For each kernel: its extent, its true launch, its arrays' shapes, and edits that falsify it.
SLIPS = {
    "blur": (
        "h",
        Launch(BLUR, "read a[i1-1 ... i1+1][w], write b[i1][w]", {"w": W, "h": H}, (W, H), (16, 1)),
        {"a": (H, W), "b": (H, W)},
        [
            ("i1-1 ...", "i1 ..."),
            ("... i1+1", "... i1"),
            ("i1-1 ... i1+1", "i1"),
            ("i1-1 ... i1+1", "i1-2 ... i1"),
            ("write", "overwrite"),
            ("write", "read"),
            ("i1+1][w]", "i1+1][w-1]"),
            ("i1+1][w]", "i1+1][w+1]"),
            ("b[i1][w]", "b[i1][w-1]"),
            ("b[i1][w]", "b[i1-1][w]"),
            ("[w]", "[w/2]"),
            ("[w]", "[2*w]"),
        ],
    ),
    "pairs": (
        "n",
        Launch(PAIRS, "read a[2*i0 ... 2*i0+1], write b[i0]", {"n": N}, (N,), (32,)),
        {"a": 2 * N, "b": N},
        [
            ("2*i0 ... 2*i0+1", "2*i0"),
            ("2*i0 ... 2*i0+1", "i0 ... i0+1"),
            ("2*i0 ... 2*i0+1", "2*i0+1 ... 2*i0+2"),
            ("write", "overwrite"),
            ("write", "read"),
            ("b[i0]", "b[i0/2]"),
        ],
    ),
}


@pytest.mark.parametrize("has_range", [True, False], ids=["range", "no range"])
@pytest.mark.parametrize("has_extent", [True, False], ids=["extent", "no extent"])
@pytest.mark.parametrize("name", SLIPS)
def test_a_slip_is_corrected(oracle, tmp_path, caplog, name, has_extent, has_range):
    extent, true, shapes, slips = SLIPS[name]
    true = dataclasses.replace(true, bindings=true.bindings | {"a": "a", "b": "b"})
    arrays = [Create(each, "owned", noise(shapes[each], seed=ord(each))) for each in shapes]
    ((_, expected),) = oracle.play(Scenario(name, [*arrays, true, Read("b")]))
    for truth, slip in [("", ""), *slips]:
        access = f"extent {extent}, " * has_extent + true.access.replace(truth, slip)
        launch = dataclasses.replace(true, access=access, items=true.items * has_range)
        caplog.clear()
        with Context(oracle.device.id, memory=48 * KIB) as context:
            player = Player(context, oracle.device, tmp_path)
            (result,) = player.play(Scenario(access, [*arrays, launch, Read("b")]))
            assert_same_bits(result, expected, access)
            assert bool(findings_among(caplog.messages)) == bool(slip), access
            assert context.report().tiles > 1, access


@pytest.mark.parametrize("options", ["", "--verify", "--trust"])
def test_a_skip_outside_every_sample_keeps_the_old_values(conforming, options):
    a, b = noise(76_800) | 1, noise(76_800, seed=1)
    a[12_800:17_920] = 0
    source = with_body("if (a[i]) b[i] = a[i];", "read a[i0], overwrite b[i0]")
    line = f"n={a.size} --memory 128K {options}"
    outcome = conforming.gives(source, line, {"a": a, "b": b}, b=np.where(a, a, b))
    assert "may skip or read elements of b" in outcome.stderr


def test_memory_that_was_lent_for_reading_is_not_written(device):
    a, b = noise(N), noise(N, seed=1)
    with Context(device.id) as context:
        kernel = load_kernel(context, device, with_body("b[i] = a[i];", "read a[i0], read b[i0]"))
        assert "declared read" in refusal(DeclarationError, kernel, GRID, a=a, b=b, n=N)
    assert_same_bits(b, noise(N, seed=1))


def test_lent_memory_is_not_written_through_a_pointer_to_const(device):
    a, source = noise(N), with_body("((global uint *)a)[i] = b[i];").partition("\n")[2]
    with Context(device.id) as context:
        kernel = load_kernel(context, device, source)
        assert "remove the const" in refusal(ArgumentError, kernel, a=a, b=noise(N, seed=1), n=N)
    assert_same_bits(a, noise(N))


def test_an_unproved_declaration_is_checked_for_each_argument(device, caplog):
    head = "k(global const uint *a, global uint *b, int n, int r)"
    statement = "b[i] = a[min(i + r, n - 1L)] + a[a[i]];"
    source = elementwise(head, "read a[i0 ... i0+2], overwrite b[i0]", statement)
    a = np.arange(N, dtype=np.uint32)
    with Context(device.id, memory=MIB) as context:
        kernel = load_kernel(context, device, source)
        x, y = context.array(a), context.zeros(N, np.uint32)
        for r in (0, 1, 2, 40):
            kernel(GRID, a=x, b=y, n=N, r=r)
            assert bool(findings_among(caplog.messages)) == (r > 2)
            assert_same_bits(y.numpy(), np.minimum(a + r, N - 1) + a)


def test_an_earlier_sample_does_not_vouch_for_a_refuted_clause(device):
    head = "k(global uint *a, global uint *b, int n, int clears)"
    source = elementwise(head, OWN, "{ b[i] = a[i]; if (clears) a[i] = 0; }")
    a, b = noise(N), noise(N, seed=1)
    with Context(device.id) as context:
        kernel = load_kernel(context, device, source)
        kernel(GRID, a=a, b=b, n=N, clears=0)
        assert "declared read" in refusal(DeclarationError, kernel, GRID, a=a, b=b, n=N, clears=1)


def test_an_overwrite_is_corrected_even_where_another_clause_must_stay(device):
    head = "k(global uint *a, global uint *b, int n)"
    statement = "if (a[i] == 7) a[i] = 0; else if (a[i]) b[i] = a[i];"
    source = elementwise(head, "read a[i0], overwrite b[i0]", f"{{ {statement} }}")
    a, b = noise(76_800) | 8, noise(76_800, seed=1)
    a[12_800:17_920] = 0
    expected = np.where(a, a, b)
    with Context(device.id, memory=128 * KIB) as context:
        load_kernel(context, device, source)(a=a, b=b, n=a.size)
    assert_same_bits(b, expected)


def test_an_extent_that_keeps_indices_small_is_not_corrected_away(cli):
    card = cli.record_device(global_bytes=80 * GIB, max_alloc_bytes=80 * GIB, unified_memory=False)
    source = """\
// spillway: extent h, read a[i1][w], overwrite b[i1][w], read edge[0]
kernel void k(global const uchar *a, global uchar *b, global const uchar *edge, int w, int h) {
    int at = get_global_id(1) * w + get_global_id(0);
    b[at] = a[at] + edge[1];
}
"""
    line = f"a=zeros:h,w edge=zeros:2 w=65536 h=40000 {card}"
    notes = cli.plan(source, line).stderr
    assert "may use edge outside its declared range\n" in notes


def test_a_pointer_that_one_kernel_never_uses_ends_no_pass(conforming):
    head = "(global uint *x, global uint *y, long n)"
    source = elementwise(f"never_uses_x{head}", "write y[i0]", "y[i] += 1;")
    source += elementwise(f"uses_x{head}", "read y[i0], write x[i0]", "x[i] += y[i];")
    kernels = conforming.write_source("two", source) + ":never_uses_x,uses_x"
    x, y = noise(N), noise(N, seed=1)
    line = f"n={N} --steps 10 --memory 100K"
    conforming.gives(kernels, line, {"x": x, "y": y}, x=x + 10 * y + 55, y=y + 10)
    assert conforming.report["passes"] == 1


# ---- The check costs a true declaration nothing


def random_scenarios():
    for seed in seeds(1):
        yield from ((random_launch(family, seed), TIGHT_BUDGET) for family in FAMILIES)
    for seed in seeds(4):
        yield random_chain(seed), GRID_BYTES // 2
        yield random_extent_chain(5 * seed), 90 * KIB


def test_random_true_declarations_move_the_same_bytes_as_unchecked(device, tmp_path, caplog):
    def traffic(scenario, budget, trusts):
        with Context(device.id, memory=budget) as context:
            Player(context, device, tmp_path, trusts=trusts).play(scenario)
            return traffic_of(context)

    for scenario, budget in random_scenarios():
        # Only a kernel that was analysed may run twice at a pause, so no read is left to be one.
        for at in reversed(range(len(scenario.actions))):
            if isinstance(scenario.actions[at], Read | Change):
                scenario.actions.insert(at, Finish())
        with without_clang():
            unchecked = traffic(scenario, budget, True)
        assert traffic(scenario, budget, False) == unchecked, scenario
    assert findings_among(caplog.messages) == []


@pytest.mark.parametrize(("halo", "is_true"), [(3, True), (2, False)])
def test_a_loop_that_nvrtc_unrolls_refutes_only_a_false_halo(cli, halo, is_true):
    card = cli.record_device(id="cuda:0", version="compute capability 8.0", type="gpu")
    cli.write("stage.cu", as_cuda(PLAIN))
    line = "in=zeros:h,w side=zeros:h,w w=5 h=6614 rows=h rate=1 divisor=1 before=0 after=3 keeps=0"
    line += f" skips=0 t=0 --global w,h --local 8,1 {card}"
    access = f"read in[i1 ... i1+{halo}][w], side[i1][w], overwrite out[i1][w]"
    outcome = cli.plan("stage.cu", f"{line} --access '{access}'", None)
    if "need NVRTC" in outcome.stderr:
        pytest.skip("no NVRTC")
    assert outcome.returncode == 0, outcome.stderr
    assert bool(findings_among(outcome.stderr.splitlines())) != is_true


def test_without_clang_a_run_has_one_note_and_relies_on_samples(cli):
    if "NVIDIA" in cli.device.facts["platform"]:
        pytest.skip("NVIDIA's driver gives PTX itself")
    cli.environment["SPILLWAY_CLANG"] = ""
    stderr = cli.run_stencil(noise((500, 300)), 3, "--memory 256K").stderr
    assert stderr.count("note:") == stderr.count("SPILLWAY_CLANG is empty") == 1
    assert accesses(cli.report) == {"in": "sampled", "out": "sampled"}
    line = stencil_line(options="--access 'read in[i1][w], overwrite out[i1][w]'")
    cli.fails(FINDING, STENCIL, line, "before", "after")
    long_line = "x=zeros:3000000000 n=x.size"
    assert (
        "cannot be checked"
        in cli.plan(
            elementwise("k(global uchar *x, long n)", "write x[i0]", "x[i] = 1;"), long_line
        ).stderr
    )
    head = "(global uint *x, long n)"
    source = "".join(elementwise(name + head, "", "x[i] += 1;") for name in ("one", "two"))
    kernels = cli.write("two.cl", source.replace("// spillway: ", "")) + ":one,two"
    cli.save(x=(x := noise(N)))
    cli.fails(WRONG_COMMAND, kernels, f"x=x.npy n={N} -o x=x.npy", "--global")
    stderr = cli.gives(kernels, f"n={N} --global n --steps 3", {"x": x}, x=x + 6).stderr
    assert stderr.count("note:") == stderr.count("SPILLWAY_CLANG is empty") == 1
    assert accesses(cli.report) == {"x": "whole"}
