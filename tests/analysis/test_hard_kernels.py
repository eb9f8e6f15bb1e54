"""Kernels that could mislead the analysis, or that are past its limits."""

import pytest

from tests.analysis.recorder import (
    COMPILERS,
    Launch,
    Recorder,
    analyse,
    ask,
    check_launch,
    ptx_of,
    reaches,
)

MISLEADING = """
KERNEL(leaves_in_last_iteration) {
    int x = GLOBAL_ID(0);
    for (int k = n; k >= 0; k -= 2) { if (x - k == 7) return; STORE(b, k); }
    STORE(out, x);
}
KERNEL(leaves_in_a_short_loop) {
    int x = GLOBAL_ID(0);
    for (int k = n; k > 0; k >>= 1) { STORE(b, k); if (x == k) return; }
    STORE(out, x);
}
KERNEL(bound_changes_in_the_loop) {
    int x = GLOBAL_ID(0), end = 2;
    for (int k = 0; k < MIN(int, end, n); k++) { STORE(out, x * n + k); end += k & 1; end++; }
}
"""


@pytest.mark.parametrize("compiler", COMPILERS)
def test_loops_with_several_ends(compiler, tmp_path):
    names = ("leaves_in_last_iteration", "leaves_in_a_short_loop", "bound_changes_in_the_loop")
    launches = [Launch(name, (10,), (2,), n=9) for name in names]
    recorder = Recorder(MISLEADING, tmp_path)
    answers = analyse(ptx_of(MISLEADING, compiler), compiler, launches, tmp_path)
    for launch, answer in zip(launches, answers, strict=True):
        check_launch(launch, answer, recorder.run(launch))


WIDE = """
#if defined(__CUDACC__)
#define COUNT_ONES(x) __popcll(x)
#else
#define COUNT_ONES(x) __builtin_popcountl(x)
#endif
KERNEL(counts_ones) {
    long x = GLOBAL_ID(0);
    STORE(out, x + COUNT_ONES(w) - COUNT_ONES((uint)m));
    STORE(b, COUNT_ONES(x + w));
    STORE(c, x >> (COUNT_ONES(w - 1) & 63));
}
KERNEL(takes_signs) {
    long x = ADD(long, GLOBAL_ID(0), m), y = SUB(long, x, w);
    STORE(out, x + (y >> 63));
    STORE(b, x * 2 + (long)((ulong)y >> 63));
    STORE(c, (x ^ x >> 63) - (x >> 63));
}
KERNEL(divides_negatives) {
    long x = ADD(long, GLOBAL_ID(0), m);
    STORE(out, REM(long, x, w));
    STORE(b, DIV(long, x, w));
    STORE(c, ((x | w) >> 32 ? x : -x) + ((x | w) < 0));
}
KERNEL(goes_through_layers) {
    long x = GLOBAL_ID(0);
    _Pragma("unroll 1") for (int q = m; q < n; q++) {
        STORE(out, q * s.pitch + x);
        if (x > q) KEEP(LOAD(a, (n - q) * s.pitch + x + q % 3));
        _Pragma("unroll 1") for (int k = 0; k <= q; k++) STORE(b, (q * 8L + k) * s.pitch - x);
    }
}
"""


@pytest.mark.parametrize("compiler", COMPILERS)
def test_wide_numbers_and_layers(compiler, tmp_path):
    divisors = (1, 6, 16, 0x5555, 0x15555555, 2**32, 0x555555555555, -1, -7, -(2**40) - 5)
    launches = [
        Launch(name, (48,), (4,), m=m, w=w)
        for name in ("counts_ones", "takes_signs", "divides_negatives")
        for m in (-100, -20, 3)
        for w in divisors
    ] + [
        Launch("goes_through_layers", (48,), (4,), m=m, n=n, s=(0, 0, pitch))
        for m, n in ((0, 5), (-3, 2), (2, 7))
        for pitch in (5000, -5000)
    ]
    recorder = Recorder(WIDE, tmp_path)
    answers = analyse(ptx_of(WIDE, compiler), compiler, launches, tmp_path)
    for launch, answer in zip(launches, answers, strict=True):
        check_launch(launch, answer, recorder.run(launch))


# ---- PTX. The kernel has two arrays in %a and %b, a number in %n, and its global id in %i.

MODULE = """
.version 7.0
.target sm_80
.address_size 64
{before}
.visible .entry k(.param .u64 a, .param .u64 b, .param .u64 n) {{
.reg .b64 %a, %b, %n, %i, %t, %v, %r<20000>;
.reg .b32 %w<4>;
.reg .pred %p;
ld.param.u64 %a, [a]; ld.param.u64 %b, [b]; ld.param.u64 %n, [n];
mov.u32 %w0, %ctaid.x; mov.u32 %w1, %ntid.x; mov.u32 %w2, %tid.x;
mad.lo.u32 %w0, %w0, %w1, %w2; cvt.u64.u32 %i, %w0; mov.u64 %v, %i;
{body}
ret;
}}
"""
STORE_AT_V = "add.u64 %t, %a, %v; st.global.u8 [%t], 1;"


def answer_for(body, folder, before="", n=1000):
    launch = f"launch 1 0 0 4096 1 1 64 1 1 {n.to_bytes(8, 'little').hex()}"
    ptx = MODULE.format(before=before, body=body)
    (answer,) = ask(ptx, ["kernel k array array 8", launch], folder)
    return answer


def arrays_of(body, folder, before="", n=1000):
    return answer_for(body, folder, before, n)["arrays"]


def may_write(array, byte):
    return array["writes"] and any(
        reach.writes and reach.low <= byte <= reach.high for reach in reaches(array, 0)
    )


@pytest.mark.parametrize(
    "number", ["add.u64 %v, %a, %i; sub.u64 %v, %v, %a;", "and.b64 %v, %a, 15;"]
)
def test_a_number_made_of_pointers_gives_no_origin(number, tmp_path):
    body = f"{number} ld.global.u64 %t, [%a]; add.u64 %t, %t, %v; st.u8 [%t], 1;"
    assert may_write(arrays_of(body, tmp_path)[1], 0)


def test_an_address_in_a_scalar_may_lie_in_any_array(tmp_path):
    body = "setp.eq.u64 %p, %i, 0; selp.b64 %t, %n, %a, %p; st.u8 [%t], 1;"
    assert may_write(arrays_of(body, tmp_path, n=2**40)[1], 0)


@pytest.mark.parametrize(("bits", "x", "y"), [(32, "%w1", "%w2"), (64, "%r1", "%r2")])
def test_two_shared_variables_have_two_addresses(bits, x, y, tmp_path):
    before = ".shared .b8 first[64]; .shared .b8 second[64];"
    body = f"mov.u{bits} {x}, first; mov.u{bits} {y}, second; setp.ne.u{bits} %p, {x}, {y};"
    assert may_write(arrays_of(body + "@%p st.global.u8 [%b], 1;", tmp_path, before)[1], 0)


@pytest.mark.parametrize(("use", "mode"), [("", "sum"), ("st.global.u32 [ticket], %w3;", "")])
def test_an_atomic_whose_result_is_kept_does_not_accumulate(use, mode, tmp_path):
    body = f"atom.global.add.u32 %w3, [%a], 1; {use}"
    assert arrays_of(body, tmp_path, ".global .u32 ticket;")[0]["accumulates"] == mode


def test_an_atomic_whose_result_is_printed_does_not_accumulate(tmp_path):
    body = ".local .b8 depot[8]; atom.global.add.u32 %w3, [%a], 1; st.local.u32 [depot], %w3;"
    body += "mov.u64 %t, depot; { .param .u64 x; st.param.u64 [x], %t; call vprintf, (x); }"
    assert (
        arrays_of(body, tmp_path, ".extern .func vprintf(.param .u64 y);")[0]["accumulates"] == ""
    )


@pytest.mark.parametrize(
    ("poll", "waits"),
    [
        ("ld.volatile.global.u32 %w3, [%a];", True),
        ("ld.volatile.global.u32 %w3, [flag];", True),
        ("ld.global.cg.u32 %w3, [%a]; membar.gl;", True),
        ("atom.global.cas.b32 %w3, [%a], 0, 1;", True),
        ("atom.global.or.b32 %w3, [%a+4], 0; atom.global.exch.b32 %w2, [%a], %w3;", True),
        ("ld.volatile.global.u32 %w2, [%a]; atom.global.cas.b32 %w3, [%a], %w2, %w2;", False),
        ("ld.global.u32 %w3, [%a];", False),
    ],
)
def test_a_loop_that_polls_waits_unless_it_only_retries(poll, waits, tmp_path):
    body = f"L: {poll} setp.eq.u32 %p, %w3, 0; @%p bra L;"
    assert answer_for(body, tmp_path, ".global .u32 flag;")["waits"] == waits


def test_a_register_that_one_way_leaves_unset_may_hold_anything(tmp_path):
    body = f"setp.eq.u64 %p, %i, 0; @%p mov.u64 %r1, 5; mov.u64 %v, %r1; {STORE_AT_V}"
    assert may_write(arrays_of(body, tmp_path)[0], 2**40)


# ---- Past the limits. In each kernel, group 0 really writes the byte of `a` that is given.


def nested_loops(depth):
    heads = "".join(f"mov.u64 %r{d}, 0; L{d}:\n" for d in range(depth))
    tails = "".join(
        f"add.u64 %r{d}, %r{d}, 1; setp.lt.u64 %p, %r{d}, 3; @%p bra L{d};\n"
        for d in reversed(range(depth))
    )
    return "", f"{heads} add.u64 %v, %v, 1; {STORE_AT_V} {tails}", 3**depth


def branches(count):
    steps = (f"setp.ne.u64 %p, %v, {2**20 + k}; @%p add.u64 %v, %v, 3;\n" for k in range(count))
    return "", "".join(steps) + STORE_AT_V, 3 * count


def exits(count):
    steps = (
        f"setp.eq.u64 %p, %i, {k + 1}; @%p ret; st.global.u8 [%a+{k}], 1;\n" for k in range(count)
    )
    return "", "".join(steps), count - 1


def call(name):
    return f"{{ .param .u64 x; st.param.u64 [x], %a; call {name}, (x); }}"


def function(name, body):
    return f".func {name}(.param .u64 y) {{ .reg .b64 %a; ld.param.u64 %a, [y]; {body} ret; }}\n"


def doubling_calls(depth):
    before = function("f0", "st.global.u8 [%a], 1;")
    for d in range(depth):
        before += function(f"f{d + 1}", f"{call(f'f{d}')} add.u64 %a, %a, 1; {call(f'f{d}')}")
    return before, call(f"f{depth}"), depth


def recursion():
    body = "st.global.u8 [%a], 1; add.u64 %a, %a, 1; .reg .pred %p; .reg .b32 %w;"
    body += f"ld.global.u32 %w, [%a+8]; setp.eq.u32 %p, %w, 0; @%p ret; {call('f')}"
    return function("f", body), call("f"), 100


def loop_with_two_entries():
    body = f"setp.eq.u64 %p, %i, 0; @%p bra B; A: add.u64 %v, %v, 1; {STORE_AT_V}"
    return "", body + "B: add.u64 %v, %v, 2; setp.lt.u64 %p, %v, %n; @%p bra A;", 999


def chain_of_quotients(count):
    steps = "mul.lo.u64 %r1, %v, 7; div.u64 %r1, %r1, 7; max.u64 %v, %r1, %i;\n" * count
    return "", steps + STORE_AT_V, 63


HUGE = {
    "8 loops": lambda: nested_loops(8),
    "12 loops": lambda: nested_loops(12),
    "30 loops": lambda: nested_loops(30),
    "branches": lambda: branches(3000),
    "exits": lambda: exits(20_000),
    "doubling calls": lambda: doubling_calls(30),
    "deep calls": lambda: doubling_calls(100),
    "recursion": recursion,
    "two entries": loop_with_two_entries,
    "quotients": lambda: chain_of_quotients(3000),
}


@pytest.mark.parametrize("name", HUGE)
def test_a_huge_or_tangled_kernel_gets_a_true_answer(name, tmp_path):
    before, body, byte = HUGE[name]()
    assert may_write(arrays_of(body, tmp_path, before)[0], byte)
