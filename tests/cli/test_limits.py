"""Input at and past the limits of docs/limits.md, and files as other systems save them."""

import ctypes
import json
import struct

import numpy as np
import pytest

from spillway import Error, Grid, _abi, _library
from tests.support.command import FAILURE, WRONG_COMMAND, assert_mentions
from tests.support.package import context_fixture, refusal

HEAD = "kernel void k(global int *y, int n) {\n"

context = context_fixture()


def assert_refused(context, source, *mentions, **options):
    assert_mentions(refusal(Error, context.kernel, "k.cl", source=source, **options), *mentions)


def evaluate(expression, names):
    @_abi.LookupCallback
    def look_up(_user, name, value):
        value[0] = names.get(name.decode(), 0)
        return name.decode() in names

    value, rounded = ctypes.c_int64(), ctypes.c_bool()
    _library.call("spw_evaluate", expression.encode(), look_up, None, value, rounded)
    return value.value


@pytest.mark.parametrize(
    ("make", "most", "named"),
    [
        (lambda n: "(" * n + "1" + ")" * n, 32, 32),
        (lambda n: "+" * n + "1", 32, 32),
        (lambda n: "1" + "*1" * n, 511, 1024),
        (lambda n: "a" * n, 255, 255),
    ],
    ids=["brackets", "signs", "parts", "name"],
)
def test_integer_expressions(make, most, named):
    names = {"a" * 255: 1}
    assert evaluate(make(most), names) == 1
    for size in (most + 1, 100_000):
        assert_mentions(refusal(Error, evaluate, make(size), names), named)


@pytest.mark.parametrize(
    ("body", "word"),
    [
        ("y[0] = " + "(" * 100_000, "k.cl:2"),
        ("#define DEEP " + "{" * 1024 + "}" * 1024 + "\n", 1024),
    ],
    ids=["unclosed", "blocks"],
)
def test_sources_past_a_limit(context, body, word):
    assert_refused(context, HEAD + body + "}", word, "k.cl:2")


LONG = 30_000
TOO_DEEP = {
    "unary": ("y[0] = " + "~" * LONG + "1;", 2048),
    "signs": ("y[0] = " + "- !" * LONG + "n;", 2048),
    "stars": ("y[0] = " + "*&" * LONG + "n;", 2048),
    "casts": ("y[0] = " + "(int)" * LONG + "n;", 1024),
    "casts and signs": ("y[0] = " + "(uint)-" * 1000 + "n;", 2048),
    "sizeof": ("y[0] = " + "sizeof " * LONG + "n;", 1024),
    "choices": ("y[0] = " + "n ? 1 : " * LONG + "n;", 16384),
    "assignments": ("n += " * LONG + "1;", 6144),
    "comparisons": ("y[0] = " + "n < " * LONG + "n;", 6144),
    "sums": ("y[0] = " + "n + " * LONG + "n;", 24576),
    "sums of sums": ("y[0] = " + "(" * 3 + "n" + ("+n" * 10_000 + ")") * 3 + ";", 24576),
    "commas": ("n++, " * LONG + "n++;", 12288),
    "else if": ("if (n) { n++; } else " * 6000 + ";", 4096),
    "loops": ("for (;;) " * LONG + ";", 4096),
    "labels": ("".join(f"l{i}: " for i in range(LONG)) + ";", 4096),
    "condition": ("#if " + "!" * LONG + "1\n#endif\n", 2048),
    "macros": ("#define A " + "~" * 100 + "\n#define B " + "A " * 50 + "\ny[0] = B n;", 2048),
}


@pytest.mark.parametrize("kind", TOO_DEEP)
def test_code_that_would_overflow_the_compilers_stack(context, kind):
    body, limit = TOO_DEEP[kind]
    assert_refused(context, HEAD + body + "}", "nested too deeply", limit, "k.cl")


def test_deep_code_is_not_compiled_to_explain_another_fault(context):
    assert_refused(context, f"#if 1\n#error stop\n#endif\n{HEAD}{TOO_DEEP['unary'][0]}}}", "stop")


def test_code_that_is_long_or_nearly_too_deep_runs(context):
    unused = [
        "#if 0\n" + TOO_DEEP["unary"][0] + "\n#endif",
        "constant int table[] = {" + "-1, " * 15_000 + "};",
        "constant int " + ", ".join(f"v{i} = 0" for i in range(13_000)) + ";",
        "static void branches(int n) {" + "if (n) { n++; } " * 5000 + "}",
        "static void nested(int n) {" + "if (n) for (;;) n++; else " * 3000 + ";}",
    ]
    lines = [
        "y[0] = " + "~" * 2000 + "n;",
        "y[1] = " + "(int)" * 1000 + "n;",
        "y[2] = " + "(1) * (1) * 1 + " * 9000 + "n;",
        "y[3] = " + "sizeof(char) + " * 2000 + "n;",
        "y[4] = " + "n = " * 2000 + "1;",
    ]
    source = "\n".join([*unused, HEAD, *lines, "}"])
    y = context.zeros(5, np.int32)
    context.kernel("k.cl", source=source, compiler_flags="-w")(Grid(1), y=y, n=7)
    assert y.numpy().tolist() == [7, 7, 9007, 2007, 1]


@pytest.mark.parametrize(("choices", "status"), [(2000, 0), (3000, FAILURE)])
def test_nvrtc_has_limits_of_its_own(cli, choices, status):
    card = cli.record_device(id="cuda:0", version="compute capability 8.0", type="gpu")
    body = "y[0] = " + "false ? 1 : " * choices + "2;"
    cli.write("k.cu", f"__global__ void k(int *y) {{ {body} }}")
    outcome = cli.plan("k.cu", f"y=zeros:4 --global 4 {card}", None)
    if "need NVRTC" in outcome.stderr:
        pytest.skip("no NVRTC")
    assert outcome.returncode == status, outcome.stderr
    assert not status or "about 2048" in outcome.stderr


def test_a_source_in_memory_has_the_limit_of_a_file(context):
    assert_refused(context, " " * (2**26 + 1), "64 MiB")


def test_parameters_and_brackets(context):
    parameters = ", ".join(f"int p{i}" for i in range(257))
    assert_refused(context, f"kernel void k({parameters}) {{}}", 256)
    assert_refused(context, HEAD + "}", 8, access="write y[i0]" + "[n]" * 8)


def test_lines_are_counted_far_into_a_source(context):
    source = "#define ONE(x) 1\n" + "// filler\n" * 999 + HEAD + "y[0] = ONE(n); missing; }"
    assert_refused(context, source, "k.cl:1002")


@pytest.mark.parametrize(
    ("description", "shape", "word"),
    [
        ("[('a', " * 10_000, "()", 32),
        ("'<f4'", "(" + "1," * 33 + ")", 32),
        ("'<f4'", f"({2**49},)", "large"),
        ("'<f4'" + " " * 2**24, "()", "16 MiB"),
    ],
    ids=["records", "dimensions", "bytes", "header"],
)
def test_npy_headers(context, tmp_path, description, shape, word):
    header = f"{{'descr': {description}, 'fortran_order': False, 'shape': {shape}}}".encode()
    path = tmp_path / "x.npy"
    path.write_bytes(b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header)
    assert_mentions(refusal(Error, context.load, path), word)


@pytest.mark.parametrize(
    ("expression", "word"), [("(" * 9999, 200), ("1+" * 40_000, "64 KiB")], ids=["deep", "long"]
)
def test_formulas(cli, expression, word):
    cli.refuses(WRONG_COMMAND, ["map", expression, "--count", "1", "-o", "-"], word)


@pytest.mark.parametrize("ending", ["\r\n", "\r"], ids=["CRLF", "CR"])
def test_line_endings_and_a_byte_order_mark(context, tmp_path, ending):
    lines = ["\ufeff// spillway: overwrite y[i0]", HEAD, "y[get_global_id(0)] = \\", "n; }"]
    path = tmp_path / "k.cl"
    path.write_bytes(ending.join(lines).encode())
    y = context.zeros(4, np.int32)
    context.kernel(path)(y=y, n=7)
    assert list(y.numpy()) == [7] * 4


def test_a_recording_that_was_edited(cli):
    facts = {**cli.device.facts, "name": "edited", "type": "GPU"}
    text = json.dumps({"schema": 1, "devices": [facts]}, indent=1).replace("\n", "\r\n")
    recording = cli.folder / "card.json"
    source = cli.write_source("k", HEAD + "}")
    words = ["plan", source, "y=zeros:4", "n=1", "--global", "4", "--device", "gpu"]
    words += ["--recorded", recording.name]
    recording.write_text(text, encoding="utf-8-sig")
    assert_mentions(cli.call(words).stdout, "edited")
    recording.write_text(text.replace('"name"', '"global_bytes": 1, "name"'))
    cli.refuses(FAILURE, words, "duplicate")
