"""Input at and past the limits of docs/limits.md, and files as other systems save them."""

import json
import struct

import numpy as np
import pytest
from command import FAILURE, assert_mentions

from harness.library import Context, SpillwayError, evaluate

HEAD = "kernel void k(global int *y, int n) {\n"


@pytest.fixture(scope="module")
def context(opencl_device):
    with Context(opencl_device.id) as opened:
        yield opened


def refusal(call, *arguments, **options):
    with pytest.raises(SpillwayError) as caught:
        call(*arguments, **options)
    return str(caught.value)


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
    assert evaluate(make(most), names)[0] == 1
    for size in (most + 1, 100_000):
        assert_mentions(refusal(evaluate, make(size), names), named)


@pytest.mark.parametrize(
    ("body", "word"),
    [
        ("y[0] = " + "(" * 100_000, "k.cl:2"),
        # The compiler has a lower limit, and its complaint would come first.
        ("#define DEEP " + "{" * 1024 + "}" * 1024 + "\n", 1024),
        ("n = " * 20_000 + "1;", "involved"),
    ],
    ids=["unclosed", "blocks", "assignments"],
)
def test_sources_past_a_limit(context, body, word):
    assert_mentions(refusal(context.kernel, "k.cl", source=HEAD + body + "}"), word, "k.cl:2")


def test_a_source_in_memory_has_the_limit_of_a_file(context):
    assert_mentions(refusal(context.kernel, "k.cl", source=" " * (2**26 + 1)), "64 MiB")


def test_parameters_and_brackets(context):
    parameters = ", ".join(f"int p{i}" for i in range(257))
    assert_mentions(
        refusal(context.kernel, "k.cl", source=f"kernel void k({parameters}) {{}}"), 256
    )
    access = "write y[i0]" + "[n]" * 8
    assert_mentions(refusal(context.kernel, "k.cl", source=HEAD + "}", access=access), 8)


def test_lines_are_counted_far_into_a_source(context):
    source = "#define ONE(x) 1\n" + "// filler\n" * 999 + HEAD + "y[0] = ONE(n); missing; }"
    assert_mentions(refusal(context.kernel, "k.cl", source=source), "k.cl:1002")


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
    assert_mentions(refusal(context.load, path), word)


@pytest.mark.parametrize(
    ("expression", "word"), [("(" * 9999, 200), ("1+" * 40_000, "64 KiB")], ids=["deep", "long"]
)
def test_formulas(cli, expression, word):
    outcome = cli.call(["map", expression, "--count", "1", "-o", "-"], status=2)
    assert_mentions(outcome.stderr, word)


@pytest.mark.parametrize("ending", ["\r\n", "\r"], ids=["CRLF", "CR"])
def test_line_endings_and_a_byte_order_mark(context, tmp_path, ending):
    lines = ["\ufeff// spillway: overwrite y[i0]", HEAD, "y[get_global_id(0)] = \\", "n; }"]
    path = tmp_path / "k.cl"
    path.write_bytes(ending.join(lines).encode())
    y = context.create(np.int32, 4)
    context.kernel(path).bind(y=y, n=7).launch()
    assert list(y.read()) == [7] * 4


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
    assert_mentions(cli.call(words, FAILURE).stderr, "duplicate")
