"""Sources as people write them: macros, headers, host code, templates and narrow indices."""

import re

import numpy as np
import pytest

from spillway import Grid, SourceError
from tests.support import c_api
from tests.support.command import FAILURE, KIB, WRONG_COMMAND, assert_mentions
from tests.support.kernels import assert_same_bits, copy_of, elementwise, noise
from tests.support.package import context_fixture, reported

X = noise(20_000)
STREAMED = "n=x.size --global n --memory 32K"

context = context_fixture(64 * KIB)


def assert_streams(command, kernel, expected, words="", x=X):
    outcome = command.gives(kernel, f"{STREAMED} {words}", {"x": x}, y=expected)
    assert command.reported_array("x")["place"] == "streamed"
    return outcome


CONDITIONAL = """\
#if VERSION == 1
// spillway: read x[i0], overwrite y[i0]
kernel void scale(global const uint *x, global uint *y, long n) {
    long i = get_global_id(0);
    if (i < n)
        y[i] = x[i];
}
#else
#ifdef WHOLE
// spillway: read x[*], overwrite y[i0]
#else
// spillway: read x[i0], overwrite y[i0]
#endif
kernel void scale(global const uint *x,
#ifdef FACTOR
                  uint factor,
#endif
                  global uint *y, long n) {
#ifndef FACTOR
    uint factor = 2;
#endif
#if 0
    barrier(CLK_LOCAL_MEM_FENCE); { it isn't even code (
#endif
    long i = get_global_id(0);
    if (i < n)
        y[i] = factor * x[i];
}
#endif
"""


@pytest.mark.parametrize(
    ("words", "factor"), [("-D VERSION=1", 1), ("", 2), ("-D FACTOR factor=5", 5)]
)
def test_conditionals_choose_kernels_and_parameters(conforming, words, factor):
    assert_streams(conforming, CONDITIONAL, factor * X, words)


def test_conditionals_choose_the_declaration(cli):
    cli.gives(CONDITIONAL, "n=x.size --global n --memory 100K -D WHOLE", {"x": X}, y=2 * X)
    assert cli.reported_array("x")["place"] != "streamed"


def test_the_devices_own_macros_have_its_values(conforming):
    source = """\
#if __OPENCL_VERSION__ >= 100 || __CUDA_ARCH__ >= 300
typedef uint element;
#define EXTRA , uint extra
#else
typedef short element;
#define EXTRA
#endif
"""
    head = "add(global const element *x, global element *y, long n EXTRA)"
    source += elementwise(head, "read x[i0], overwrite y[i0]", "y[i] = x[i] + extra;")
    assert_streams(conforming, source, X + 3, "extra=3")


def test_macros_may_make_kernels(conforming):
    source = """\
#define ARRAYS(T) global const T *x, global T *const y
#define MAKE(name, T, op) \\
    kernel void name##_##T(ARRAYS(T), long n) { \\
        long i = get_global_id(0); \\
        if (i < n) y[i] = x[i] op bias; \\
    }
enum { bias = 6 };
#define bias (bias + 1)
MAKE(less, int, -)
// spillway: read x[i0], overwrite y[i0]
MAKE(more, unsigned, +)
"""
    assert_streams(conforming, conforming.write_source("made", source) + ":more_unsigned", X + 7)


def test_macros_may_be_long_and_hold_pragmas(conforming):
    macros = """\
#define TEN(code) code code code code code code code code code code
#define HUNDRED _Pragma("unroll") for (int k = 0; k < 1; k++) { TEN(TEN(a_rather_long_name += 1;)) }
"""
    body = f"{{ uint a_rather_long_name = x[i]; {'HUNDRED ' * 40} y[i] = a_rather_long_name; }}"
    assert_streams(conforming, copy_of("uint", macros).replace("y[i] = x[i];", body), X + 4000)


def test_a_renamed_built_in_type_is_seen_through(conforming):
    x = noise(20_000, np.int64)
    source = copy_of("element", "#define short long\ntypedef short element;")
    assert_streams(conforming, source, x, x=x)


def test_a_kernel_that_a_macro_makes_may_have_a_caller(cli):
    source = """\
#define BOTH kernel void one(global const uint *x, global uint *y, long n) { \\
    y[get_global_id(0)] = x[get_global_id(0)] + 1; } \\
    kernel void two(global const uint *x, global uint *y, long n) { one(x, y, n); }
// spillway: read x[i0], overwrite y[i0]
BOTH
"""
    for name in ("one", "two"):
        assert_streams(cli, f"{cli.write_source('both', source)}:{name}", X + 1)


def test_kernels_and_their_types_may_live_in_headers(conforming):
    render = conforming.device.render
    types = """\
#pragma once
#include "body.h"
typedef global const uint *input;
#define STEP 1
"""
    body = """\
#ifndef BODY_H
#define BODY_H
#include "types.h"
// spillway: read x[STEP*i0], overwrite y[i0]
kernel void copy(input x, global uint *y, long n) {
    long i = get_global_id(0);
    if (i < n)
        y[i] = x[i] + ADDED;
}
#endif
"""
    conforming.write("inc/types.h", render(types))
    conforming.write("inc/body.h", render(body))
    name = conforming.write_source("main", '#include "added.h"\n#include HEADER\n')
    for added in (1, 2):
        conforming.write("added.h", f"#define ADDED {added}\n")
        assert_streams(conforming, name, X + added, """-I inc -D 'HEADER="body.h"'""")


def test_structs_and_vectors_serve_as_elements_and_as_scalars(conforming):
    source = """\
typedef struct { int id; float weight; } record;
#define PAIR int2
// spillway: read x[i0], overwrite y[i0]
kernel void spread(global const record *x, global PAIR *y, record r, PAIR v, long n) {
    long i = get_global_id(0);
    if (i < n) {
        y[i].x = x[i].id + r.id;
        y[i].y = v.x - v.y;
    }
}
"""
    records = np.zeros(20_000, [("id", "i4"), ("weight", "f4")])
    records["id"] = np.arange(records.size)
    conforming.save(r=records[5:6])
    expected = np.stack([records["id"] + 5, np.full(20_000, 7, "i4")], axis=1)
    assert_streams(conforming, source, expected, "r=r.npy v=9,2", records)


@pytest.mark.parametrize(
    ("header", "place"),
    [
        ("\n\nenum { broken = undeclared };\n", r"bad\.h[:(]3\b"),
        ("#if 1\n#error undeclared\n#endif\n", r"bad\.h[:(]2\b"),
        ("#define broken undeclared\n\n\n", r"main\.c[lu][:(]10\b"),
    ],
    ids=["in a header", "#error", "behind headers"],
)
def test_errors_keep_their_lines(conforming, header, place):
    conforming.write("bad.h", header)
    includes = '#if 0\n#include "bad.h"\n#endif\n#include "bad.h"\n'
    source = copy_of("int", includes).replace("= x[i]", "= broken")
    name = conforming.write_source("main", source)
    message = conforming.fails(FAILURE, name, "x=zeros:8 n=8 -o y=y.npy", "undeclared")
    assert re.search(place, message), message


def test_a_bad_declaration_in_a_header_is_placed_there(cli):
    cli.write("k.h", copy_of("int").replace("overwrite", "overwirte"))
    cli.fails(FAILURE, cli.write_source("main", '#include "k.h"\n'), "", "k.h:2:26")


def test_a_missing_header_is_an_error(conforming):
    source = copy_of("int", '#include "settings.h"')
    conforming.fails(FAILURE, source, "x=zeros:8 n=8 -o y=y.npy", "settings.h")


def test_a_missing_header_is_named_rather_than_the_parameter_that_needs_it(cli):
    source = '#include "pointers.h"\nkernel void fill(POINTER(int) y) { y[0] = 1; }\n'
    cli.fails(FAILURE, source, "y=zeros:8", "pointers.h")


@pytest.mark.parametrize(
    "parameter",
    ["read_only image2d_t p", "sampler_t p", "read_only pipe int p", "PICTURE p", "s p"],
)
def test_images_samplers_and_pipes_are_refused(cli, parameter):
    source = f"""\
#define PICTURE write_only image3d_t
typedef sampler_t s;
kernel void look(global int *y, {parameter}) {{}}
"""
    cli.fails(FAILURE, cli.write_source("look", source), "", "look.cl:3:33", "images")


# ---- Indices

ROWS = """\
// spillway: read x[i1][w], reduce(max) most
kernel void rows(global const uchar *x, global int *most, int w) {
    int column = get_global_id(0), row = get_global_id(1);
    if (column == 0)
        atomic_max(most, x[INDEX] + 1);
}
"""
HUGE = (
    "x=zeros:32800,65536 w=65536 most=zeros:1 --global 1,32800 --local 1,1 --memory 64M -o most=-"
)


def test_a_narrow_product_is_refused_with_both_ways_out(conforming):
    name = conforming.write_source("rows", ROWS)
    line = f"{HUGE} -D INDEX=row*w+column"
    conforming.fails(FAILURE, name, line, f"{name}:5", "long", "extent", "--allow-narrow-indices")


@pytest.mark.parametrize(
    "words",
    ["-D 'INDEX=(long)row*w+column'", "-D 'INDEX=(row*2)*32768L' --allow-narrow-indices"],
    ids=["widened", "overridden"],
)
def test_an_index_that_is_wide_or_vouched_for_runs(conforming, words):
    assert conforming.run(ROWS, f"{HUGE} {words}").stdout.split() == ["1"]


@pytest.mark.parametrize(("index", "status"), [("row * w", FAILURE), ("(long)row * w", 0)])
def test_an_index_is_followed_into_helpers(cli, index, status):
    source = f"""\
void put(global uchar *a, int row, int column, int w) {{ a[{index} + column] = 1; }}
void mark(global uchar *a, int x, int y, int w) {{ put(a, y, x, w); }}
// spillway: write a[i1][w]
kernel void fill(global uchar *a, int w) {{ mark(a, get_global_id(0), get_global_id(1), w); }}
"""
    name = cli.write_source("helpers", source)
    line = "a=zeros:65536,65536 w=65536 --memory 256M"
    ended = cli.call(["plan", name, *line.split()], status)
    assert (f"{name}:1:" in ended.stderr) == (status == FAILURE)


def test_a_grid_stride_loop_that_goes_round_overrules_its_declaration(conforming):
    source = """\
// spillway: write y[i0]
kernel void fill(global uint *y, long n) {
    long stride = get_global_size(0);
    for (long i = get_global_id(0); i < n; i += stride)
        y[i] += 1;
}
"""
    name = conforming.write_source("fill", source)
    line = "y=zeros:4096 n=4096 --local 64 --steps 3 -o y=y.npy"
    for items, notes in (256, 1), (4096, 0):
        stderr = conforming.run(name, f"{line} --global {items}").stderr
        assert stderr.count(f"{name}:5: fill may use y outside its declared range") == notes
        conforming.assert_saved(y=np.full(4096, 3, np.uint32))


# ---- CUDA programs

PROGRAM = """\
#include <stdio.h>
#include <cstdint>
#include <vector>
#include <cuda_runtime.h>
#include <helper_cuda.h>
using namespace std;
#define CHECK(call) do { if ((call) != cudaSuccess) exit(1); } while (0)

static vector<float> results;
class Timer { public: Timer() { puts("{"); } vector<double> laps; };

namespace filters {
__constant__ uint32_t weights[3], offset = 10;
__constant__ float unused;

// spillway: read x[i0], write y[i0]
template <typename T, int SHIFT>
__global__ void weigh(const T *__restrict__ x, T *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        y[i] += (x[i] << SHIFT) * weights[i % 3] + offset;
}
}

int main() {
    uint32_t *x;
    CHECK(cudaMalloc(&x, 4));
    filters::weigh<uint32_t, 1><<<1, 1>>>(x, x, 1);
}
"""
WEIGH = "program.cu:weigh<uint32_t,2>"


@pytest.fixture
def cuda(conforming):
    if conforming.device.language != "cuda":
        pytest.skip("about CUDA sources")
    conforming.write("program.cu", PROGRAM)
    return conforming


def weighed(weights, offset):
    return (X << 2) * np.resize(np.array(weights, np.uint32), X.size) + np.uint32(offset)


def test_a_whole_program_runs_with_its_template_and_constants(cuda):
    outcome = assert_streams(cuda, WEIGH, weighed([3, 5, 7], 10), "weights=3,5,7")
    assert "helper_cuda.h" in outcome.stderr


def test_each_launch_keeps_its_own_constants(cuda):
    cuda.save(w=np.array([2, 4, 9], np.uint32))
    words = "weights=w.npy offset=@step*@step --steps 4 --local weigh:64"
    assert_streams(cuda, WEIGH, sum(weighed([2, 4, 9], step * step) for step in range(4)), words)


@pytest.mark.parametrize(
    ("kernel", "words", "mention"),
    [
        (WEIGH, "", "weights"),
        (WEIGH, "weights=1,2", "weights"),
        (WEIGH, "weights=1 unused=1", "unused"),
        ("program.cu", "", "SHIFT"),
    ],
)
def test_constants_and_template_arguments_must_be_right(cuda, kernel, words, mention):
    cuda.save(x=X)
    cuda.fails(WRONG_COMMAND, kernel, f"x=x.npy {STREAMED} {words} -o y=y.npy", mention)


def test_cooperative_groups_see_the_whole_launch(cuda):
    source = """\
#include <cooperative_groups.h>
namespace cg = cooperative_groups;
// spillway: overwrite y[i0][3]
__global__ void ids(unsigned *y) {
    cg::grid_group grid = cg::this_grid();
    unsigned *mine = y + 3 * grid.thread_rank();
    mine[0] = grid.thread_rank();
    mine[1] = cg::this_thread_block().group_index().x;
    mine[2] = grid.size();
}
"""
    rank = np.arange(16384, dtype=np.uint32)
    y = np.stack([rank, rank // 64, 0 * rank + 16384], axis=1)
    cuda.gives(cuda.write("ids.cuh", source), "--global 16384 --local 64 --memory 32K", {}, y=y)
    assert cuda.report["tiles"] > 1


POINTER_TYPES = """\
typedef __global int *const fixed;
typedef fixed fixed_again;
typedef global int *loose, cell;
typedef const loose fixed_later;
typedef global volatile int element, *restrict const listed;
typedef global int *volatile changing;
typedef global int *volatile changing;
typedef int array[4];
#define FIXED(name) global int *const name
"""
POINTERS = [
    "fixed {}",
    "fixed_again {}",
    "fixed_later {}",
    "const loose restrict {}",
    "cell *const {}",
    "listed {}",
    "changing {}",
    "global array {}",
    "FIXED({})",
    "global int {}[const]",
    "global int {}[restrict 4]",
]


def test_pointers_that_are_const_or_behind_typedefs_are_streamed(context):
    names = [f"p{i}" for i in range(len(POINTERS))]
    parameters = ", ".join(map(str.format, POINTERS, names))
    body = "".join(f"{name}[i] = i + {k};" for k, name in enumerate(names))
    source = f"{POINTER_TYPES}kernel void k({parameters}) {{ long i = get_global_id(0); {body} }}"
    access = "overwrite " + ", ".join(f"{name}[i0]" for name in names)
    arrays = {name: context.zeros(20_000, np.int32) for name in names}
    context.kernel("k.cl", source=source, access=access)(**arrays)
    for k, (name, array) in enumerate(arrays.items()):
        assert_same_bits(array.numpy(), np.arange(20_000, dtype=np.int32) + k)
        assert reported(context, name).place == "streamed"


HEAD = "kernel void k(global const int *x, global int *y) {"
BODY = " long i = get_global_id(0); y[i] = x[i ? i - 1 : 0]; }\n"
CLAUSES = "read x[i0-1 ... i0], overwrite y[i0]"


def assert_runs(context, source, declared, **options):
    count = 20_000 if declared else 64
    values = noise(count, np.int32)
    kernel = context.kernel("k.cl", source=source, **options)
    y = context.zeros(count, np.int32)
    kernel(Grid(count), x=context.array(values), y=y)
    assert_same_bits(y.numpy(), np.concatenate([values[:1], values[:-1]]))
    signature = c_api.snapshot(c_api.result("spw_kernel_signature", kernel))
    parameters = signature.parameters[: signature.parameter_count]
    assert [parameter.contents.cut for parameter in parameters] == [declared] * 2


TYPED = [
    f"// Spillway: {CLAUSES}",
    f"// spillway {CLAUSES}",
    f"//SPILLWAY : {CLAUSES}",
    f"/** @spillway {CLAUSES} */",
    f"/// Spillway - {CLAUSES}",
    "/*! Spillway:\r\n * read x[i0-1 ... i0],\r\n * overwrite y[i0] */",
    f"// spillway: {CLAUSES}".replace(" ", "\u00a0"),
    "// spillway\uff1a read\u202fx[1\u00d7i0\u22121 \u2026 i0]\uff0c overwrite\ufeff y[i0]",
    "// spillway: read x[i0-1 ... i0]\n//\u00a0overwrite\u00a0y[i0]",
]


@pytest.mark.parametrize("comment", TYPED, ids=range(len(TYPED)))
def test_a_declaration_is_read_as_people_type_and_paste_it(context, caplog, comment):
    assert_runs(context, f"{comment}\n{HEAD}{BODY}", declared=True)
    assert_runs(context, HEAD + BODY, declared=True, access=comment.replace("\n * ", "\n"))
    assert not caplog.messages


def test_no_break_spaces_in_code_are_spaces(context):
    source = f"// spillway: {CLAUSES}\n{HEAD}{BODY}".replace(" ", "\u00a0")
    assert_runs(context, source, declared=True)


PROSE = """\
// Spillway: this kernel has no declaration yet
// Spillway reads x[i] and writes y[i].
// Spillway: read the manual [1] first
// Spillway: wrap this in a function
/* spillway is not needed here.
 * read x[i], then store it */"""


def test_prose_about_spillway_is_left_alone(context, caplog):
    assert_runs(context, f"{PROSE}\n{HEAD}{BODY}", declared=False)
    assert_runs(context, f"{PROSE}\n// spillway: {CLAUSES}\n{HEAD}{BODY}", declared=True)
    assert not caplog.messages


@pytest.mark.parametrize(
    ("source", "line"),
    [
        (f"{HEAD}\n// spillway: {CLAUSES}\n{BODY}", 2),
        (f"{HEAD}{BODY}// spillway: {CLAUSES}\n", 2),
        (f"// spillway: {CLAUSES}\ntypedef int other;\n{HEAD}{BODY}", 1),
        (f"\n#pragma spillway {CLAUSES}\n{HEAD}{BODY}", 2),
        (f"// spilway: {CLAUSES}\n{HEAD}{BODY}", 1),
        (f"// # spillway: {CLAUSES}\n{HEAD}{BODY}", 1),
        (f"// Spillway: raed x[i0]\n{HEAD}{BODY}", 1),
        (f"// Spillway: read x[i]\n{HEAD}{BODY}", 1),
        (f"// Spillway: read x[i0] and copy it\n{HEAD}{BODY}", 1),
    ],
    ids=["inside", "below", "apart", "pragma", "misspelt", "marked", "typo", "name", "sentence"],
)
def test_what_looks_like_a_declaration_but_is_not_read_is_pointed_at(context, caplog, source, line):
    assert_runs(context, source, declared=False)
    (note,) = caplog.messages
    assert_mentions(note, f"k.cl:{line}", "declaration")


def test_the_declarations_of_other_kernels_get_no_note(context, caplog):
    other = f"// spillway: {CLAUSES}\n{HEAD}{BODY}"
    source = other.replace(" k(", " a(") + HEAD + BODY + other.replace(" k(", " b(")
    assert_runs(context, source, declared=False, name="k")
    assert not caplog.messages


@pytest.mark.parametrize(("odd", "word"), [("\u2013", "dash"), ("\u00ac", "ASCII")])
def test_an_ambiguous_character_in_a_declaration_is_pointed_at(context, odd, word):
    with pytest.raises(SourceError) as caught:
        context.kernel("k.cl", source=f"// spillway: read\u00a0x[i0 {odd} 1]\n{HEAD}{BODY}")
    message, line, caret = str(caught.value).splitlines()[-3:]
    assert_mentions(message, "k.cl:1", word)
    assert line[caret.index("^")] == odd


def test_a_macro_that_the_source_never_mentions_gets_a_note(context, caplog):
    source = f"// Set UNUSED for nothing.\n{HEAD}{BODY}"
    context.kernel("k.cl", source=source, defines={"UNUSED": 1, "TILE": 4})
    (note,) = caplog.messages
    assert_mentions(note, "TILE", "k.cl")


def test_a_quiet_run_still_tells_where_a_declaration_belongs(cli):
    source = f"{HEAD}\n// spillway: {CLAUSES}\n y[x[get_global_id(0)]] = 1; }}"
    cli.fails(WRONG_COMMAND, source, "x=zeros:8 --quiet", "y is not bound", "directly above")
