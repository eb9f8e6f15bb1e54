"""`spillway infer` prints a declaration that names the arguments, and that a run then proves."""

import re

import numpy as np
import pytest

from tests.support.command import FAILURE, WRONG_COMMAND, assert_mentions
from tests.support.kernels import as_cuda, noise
from tests.support.paths import ROOT

IN_OUT = "global const uint *in, global uint *out"
ITEM = "int i = get_global_id(0);"
PIXEL = "int x = get_global_id(0), y = get_global_id(1);"
INSIDE = f"{PIXEL} if (x >= w || y >= h) return;"
ROWS = "overwrite out[i1][w]"


def kernel(parameters, *lines, name="k"):
    """The body's first line is line 2 of the source."""
    return "\n".join([f"kernel void {name}({parameters}) {{", *lines, "}\n"])


def summary(outcome):
    """The printed lines, without the marks of comments and the source's name."""
    lines = outcome.stdout.splitlines()
    assert all(line.startswith("// ") for line in lines if line)
    return [re.sub(r"^spillway: |\S+\.c[lu]:(?=\d)", "", line[3:]) for line in lines]


def infer(cli, source, line="", status=0):
    outcome = cli.call(cli.run_words(source, line, "infer"), None)
    if "cannot be analysed" in outcome.stderr and "install" in outcome.stderr:
        pytest.skip("no compiler gives PTX")
    assert outcome.returncode == status, outcome.stderr
    return outcome


def infer_cuda(cli, path, line="", status=0):
    """NVRTC needs no GPU, and compiles much sooner than an OpenCL driver and clang together."""
    outcome = cli.call(["infer", str(path), *line.split()], None)
    if "need NVRTC" in outcome.stderr:
        pytest.skip("no NVRTC")
    assert outcome.returncode == status, outcome.stderr
    return outcome


# ---- Pasting the output

BLUR = kernel(
    f"{IN_OUT}, int w, int h, int r",
    f"{INSIDE} uint sum = 0;",
    "for (int dy = -r; dy <= r; dy++)",
    "    for (int dx = -r; dx <= r; dx++)",
    "        sum += in[min(max(y + dy, 0), h - 1) * w + min(max(x + dx, 0), w - 1)];",
    "out[y * w + x] = sum;",
)
VOLUME = kernel(
    f"{IN_OUT}, int nx, int ny, int nz",
    f"{PIXEL} int z = get_global_id(2), at = (z * ny + y) * nx + x;",
    "if (x > 0 && x < nx - 1 && y > 0 && y < ny - 1 && z > 0 && z < nz - 1)",
    "    out[at] = in[at - 1] + in[at + nx] + in[at - nx * ny] + in[at + nx * ny];",
)
PRODUCT = kernel(
    "global const uint *a, global const uint *b, global uint *out, int h, int w, int k",
    f"{INSIDE} uint sum = 0;",
    "for (int j = 0; j < k; j++) sum += a[y * k + j] * b[j * w + x];",
    "out[y * w + x] = sum;",
)
TILE_LOAD = kernel(
    f"{IN_OUT}, int n",
    f"{ITEM} int start = get_group_id(0) * 64 - 2, own = get_local_id(0); local uint tile[68];",
    "for (int k = own; k < 68; k += 64) tile[k] = in[min(max(start + k, 0), n - 1)];",
    "barrier(CLK_LOCAL_MEM_FENCE);",
    "if (i < n) out[i] = tile[own] + tile[own + 4];",
)
MIXED = kernel(
    f"{IN_OUT}, global const uint *table, global uint *bins, global uint *spare, int n",
    f"{ITEM} if (i >= n) return;",
    "uint value = in[n - 1 - i];",
    "out[i] = table[value % 100];",
    "atomic_add(&bins[value % 16], 1u);",
)


def blur_case(height, width, radius):
    image = noise((height, width))
    padded = np.pad(image, radius, "edge")
    shifts = range(2 * radius + 1)
    out = sum(padded[y : y + height, x : x + width] for y in shifts for x in shifts)
    return f"w={width} h={height} r={radius}", {"in": image}, {"out": out}


def volume_case(depth, height, width):
    v = noise((depth, height, width))
    out = np.zeros_like(v)
    out[1:-1, 1:-1, 1:-1] = (
        v[1:-1, 1:-1, :-2] + v[1:-1, 2:, 1:-1] + v[:-2, 1:-1, 1:-1] + v[2:, 1:-1, 1:-1]
    )
    return f"nx={width} ny={height} nz={depth}", {"in": v}, {"out": out}


def product_case(height, width, inner):
    a, b = noise((height, inner)), noise((inner, width), seed=1)
    return f"h={height} w={width} k={inner} --global w,h", {"a": a, "b": b}, {"out": a @ b}


def tile_case(length):
    values = noise(length)
    padded = np.pad(values, 2, "edge")
    line = f"n={length} --local 64 --pad"
    return line, {"in": values}, {"out": padded[:-4] + padded[4:]}


def mixed_case(length):
    values, table = noise(length), noise(100, seed=1)
    bins = np.bincount(values % 16, minlength=16).astype(np.uint32)
    line = f"n={length} bins=zeros:16 spare=zeros:1 out=zeros:n"
    return line, {"in": values, "table": table}, {"out": table[values[::-1] % 100], "bins": bins}


PASTED = {
    "blur": (
        BLUR,
        [f"read in[i1-r ... i1+r][w], {ROWS}"],
        [blur_case(901, 64, 3), blur_case(700, 128, 1)],
    ),
    "volume": (
        VOLUME,
        ["read in[i2-1 ... i2+1][ny][nx], write out[i2][ny][nx]"],
        [volume_case(301, 12, 20)],
    ),
    "product": (
        PRODUCT,
        [
            f"read a[i1][k], read b[*], {ROWS}",
            (
                "The array b is kept whole: 3: panels of its columns need a pitch argument that "
                "serves only to find the rows of b, as `pitch` does in b[row * pitch + column], "
                "with each column below the pitch; add one, or transpose b."
            ),
        ],
        [product_case(2001, 64, 19)],
    ),
    "tile": (
        TILE_LOAD,
        [
            "read in[i0-2 ... i0+2], overwrite out[i0]",
            "This holds for groups of 64, which are assumed; give others with --local.",
        ],
        [tile_case(100_003)],
    ),
    "mixed": (
        MIXED,
        [
            "read in[n-1-i0], overwrite out[i0], read table[*], reduce(+) bins",
            "The array table is kept whole: 4: its index depends on data.",
            "The pointer spare is not used.",
        ],
        [mixed_case(100_003)],
    ),
}


@pytest.mark.parametrize("name", PASTED)
def test_a_run_proves_the_pasted_output(cli, name):
    source, lines, cases = PASTED[name]
    outcome = infer(cli, source)
    assert summary(outcome) == lines
    for line, inputs, expected in cases:
        run = cli.gives(outcome.stdout + source, f"{line} --memory 256K", inputs, **expected)
        assert "note:" not in run.stderr
        for array in cli.report["arrays"]:
            if array["place"] != "unused":
                is_whole = f"{array['name']}[*]" in lines[0]
                assert array["access"] == ("whole" if is_whole else "proved"), array["name"]
        assert cli.reported_array("out")["place"] == "streamed"


# ---- Names and conditions

AXIS = kernel(
    f"{IN_OUT}, int w, int h, int axis",
    f"{INSIDE} if (axis == 0) out[y * w + x] = in[y * w + min(x + 1, w - 1)];",
    "if (axis == 1) out[y * w + x] = in[max(y - 1, 0) * w + x];",
    "if (axis == 5) out[y * w + x] = in[min(y + 1, h - 1) * w + x];",
)
GRID_STRIDE = kernel(
    f"{IN_OUT}, int n",
    "for (int i = get_global_id(0); i < n; i += gridDim.x * blockDim.x) out[i] = in[i];",
)
SCAN_STEP = kernel(
    f"{IN_OUT}, int n, int level", f"{ITEM} if (i < n) out[i] = in[i] + in[i + (1 << level)];"
)
SIZED = kernel(
    f"{IN_OUT}, int2 size",
    f"{PIXEL} if (x < size.x && y < size.y) out[y * size.x + x] = in[y * size.x + x];",
)


def image(statement, more=""):
    return kernel(f"{IN_OUT}, int w, int h{more}", INSIDE, f"out[y * w + x] = {statement};")


def vector(statement, more=""):
    return kernel(f"{IN_OUT}, int n{more}", f"{ITEM} if (i < n) out[i] = {statement};")


NAMED = {
    "border": (
        image("in[y * (w + 2) + x + 1] + in[(y + 2) * (w + 2) + x + 1]"),
        "",
        [f"read in[i1 ... i1+2][w+2], {ROWS}"],
    ),
    "pitch": (image("in[y * pitch + x]", ", int pitch"), "", [f"read in[i1][pitch], {ROWS}"]),
    "flip": (image("in[(h - 1 - y) * w + x]"), "", [f"read in[h-1-i1][w], {ROWS}"]),
    "stride": (
        vector("in[i * s + first]", ", int s, int first"),
        "",
        ["read in[s*i0+first], overwrite out[i0]"],
    ),
    "halves": (
        vector("in[i + k / 2] + in[i - (k + 1) / 2]", ", int k"),
        "",
        ["read in[i0-(k+1)/2 ... i0+k/2], overwrite out[i0]"],
    ),
    "planes": (
        kernel(
            f"{IN_OUT}, int w, int h, int n",
            f"{ITEM} if (i >= n) return; uint sum = 0;",
            "for (int k = 0; k < w * h; k++) sum += in[i * w * h + k];",
            "out[i] = sum;",
        ),
        "",
        ["read in[i0][w*h], overwrite out[i0]"],
    ),
    "region": (
        image("in[(y + top) * pitch + x + left]", ", int pitch, int left, int top"),
        "",
        [f"read in[i1+top][pitch], {ROWS}"],
    ),
    "two radii": (
        kernel(
            f"{IN_OUT}, int w, int h, int rx, int ry",
            f"{PIXEL} if (x < rx || x >= w - rx || y < ry || y >= h - ry) return;",
            "out[y * w + x] = in[(y - ry) * w + x - rx] + in[(y + ry) * w + x + rx];",
        ),
        "",
        ["read in[i1-ry ... i1+ry][w], write out[i1][w]"],
    ),
    "product of arguments": (
        vector("in[k * n + i]", ", int k"),
        "",
        ["read in[i0+n*k], overwrite out[i0]"],
    ),
    "row of a group": (
        kernel(
            f"{IN_OUT}, int w",
            "int row = get_group_id(0), step = get_local_size(0);",
            "for (int x = get_local_id(0); x < w; x += step) out[row * w + x] += in[row * w + x];",
        ),
        "--local 128",
        ["read in[g0][w], write out[g0][w]", "This holds for groups of 128."],
    ),
    "multiple": (
        kernel(
            f"{IN_OUT}, int n, int k",
            f"{ITEM} if (i >= n) return; uint sum = 0;",
            "for (int j = 0; j < k; j += 2) sum += in[i * k + j] * in[i * k + j + 1];",
            "out[i] = sum;",
        ),
        "",
        ["read in[i0][k], overwrite out[i0]", "This holds if k is a multiple of 2."],
    ),
    "spared border": (
        kernel(f"{IN_OUT}, int n", f"{ITEM} if (i < n - 1) out[i] = in[i + 1] - in[i];"),
        "",
        ["read in[i0 ... i0+1], write out[i0]"],
    ),
    "ring without a guard": (
        kernel(f"{IN_OUT}, int n", f"{ITEM} out[i] = in[i + 1 < n ? i + 1 : 0] + in[i];"),
        "",
        ["read in[*], overwrite out[i0]", "The array in is kept whole: 2: "],
    ),
    "far element": (
        vector("in[i] * in[0]"),
        "",
        ["read in[*], overwrite out[i0]", "The array in is kept whole: 2: this access lies far"],
    ),
    "given sizes": (BLUR, "in=zeros:3,2 w=in.shape1 h=in.shape0 r=0", PASTED["blur"][1]),
    "flag": (AXIS, "axis=5", [f"read in[i1 ... i1+1][w], {ROWS}", "This holds for axis=5."]),
    "assumed flag": (AXIS, "", [f"read in[i1][w], {ROWS}", "This holds for axis=0, which is"]),
    "exponent": (
        SCAN_STEP,
        "level=5",
        ["read in[i0 ... i0+32], overwrite out[i0]", "This holds for level=5."],
    ),
    "given groups": (
        TILE_LOAD,
        "--local 64",
        [PASTED["tile"][1][0], "This holds for groups of 64."],
    ),
    "grid stride": (
        GRID_STRIDE,
        "",
        ["read in[i0], overwrite out[i0]", "This holds for a range of n, which is assumed"],
    ),
    "short grid stride": (
        GRID_STRIDE,
        "n=100000 --global 1024",
        ["read in[*], write out[*]", "The array in is kept whole", "The array out is kept whole"],
    ),
    "vector": (
        SIZED,
        "size=100,300",
        ["read in[i1][100], overwrite out[i1][100]", "This holds for the given value of size."],
    ),
    "blocks without a guard": (
        kernel(f"{IN_OUT}, int m", f"{ITEM} out[i / m * 2 * m + i % m] = in[i];"),
        "",
        ["read in[i0], overwrite out[i0]", "This holds for a range of m, which is assumed"],
    ),
    "mosaic": (
        kernel(
            f"{IN_OUT}, int w, int h, uint colours",
            "int y = get_global_id(1), x = 2 * get_global_id(0) + (colours >> (y & 7) * 4 & 1);",
            "if (x < w && y < h) out[y * w + x] = in[y * w + x];",
        ),
        "",
        ["read in[i1][w], write out[i1][w]"],
    ),
    "in place": (
        kernel("global uint *a, int n", f"{ITEM} if (i < n) a[i] += a[i + 1];"),
        "",
        ["read a[i0 ... i0+1], write a[i0]", "The array a is kept whole: groups may write"],
    ),
    "macro": (vector("in[i + SHIFT]"), "-D SHIFT=7", ["read in[i0+7], overwrite out[i0]"]),
    "no array": (
        kernel("int n", ""),
        "",
        ["The kernel uses no array, so it needs no declaration."],
    ),
}


def assert_lines(outcome, expected):
    """The declaration is whole, and each further line starts as expected."""
    lines = summary(outcome)
    assert lines[0] == expected[0]
    for line, start in zip(lines[1:], expected[1:], strict=True):
        assert line.startswith(start)


@pytest.mark.parametrize("name", NAMED)
def test_numbers_are_named_or_their_conditions_stated(cli, name):
    source, line, expected = NAMED[name]
    assert_lines(infer_cuda(cli, cli.write("k.cu", as_cuda(source)), line), expected)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("heat/heat", f"read in[i1-1 ... i1+1][w], {ROWS}"),
        ("patterns/convolution", "read in[i1-1 ... i1+1][w], write out[i1][w]"),
        ("patterns/product", "read a[i1][32], read b[*], overwrite c[i1][24]"),
        ("patterns/distances", "read queries[i1][d], read points[i0][d], overwrite out[i1][n]"),
        ("patterns/wide", "read a[i1][k], read b[k][i0], overwrite c[i1][n]"),
        ("patterns/sparse", "read row[i0 ... i0+1], read col[*], read val[*], read x[*], "),
    ],
)
def test_the_examples(cli, path, expected):
    assert summary(infer_cuda(cli, ROOT / "examples" / f"{path}.cu"))[0].startswith(expected)


# ---- The command


def test_the_kernels_own_declaration_is_ignored(cli):
    source = (ROOT / "examples" / "heat" / "heat.cl").read_text()
    declaration, body = source.split("\n", 1)
    assert infer(cli, f"// spillway: read nothing[i0\n{body}").stdout == f"{declaration}\n"


def test_each_kernel_of_a_file_is_done(cli):
    source = as_cuda(
        kernel(f"{IN_OUT}, int n", f"{ITEM} if (i < n) out[i] = in[i];", name="first")
        + kernel("global float *n", f"{ITEM} n[3 * i] = 0;", name="last")
    )
    path = cli.write("k.cu", f"template <class T> __global__ void general(T *x) {{}}\n{source}")
    outcome = infer_cuda(cli, path, "in=zeros:8", WRONG_COMMAND)
    assert_mentions(outcome.stderr, "general", "template")
    assert summary(outcome) == [
        "The kernel first:",
        "read in[i0], overwrite out[i0]",
        "",
        "The kernel last:",
        "write n[3*i0]",
    ]


@pytest.mark.parametrize(
    ("line", "mentions"),
    [("q=1", ["q"]), ("--global w,h", ["w", "no value"]), ("--steps 2", ["infer --help"])],
)
def test_a_wrong_command_line_is_refused(cli, line, mentions):
    cli.fails(WRONG_COMMAND, BLUR, line, *mentions, verb="infer")


def test_without_ptx_it_says_what_to_install(cli, tmp_path):
    if "NVIDIA" in cli.device.facts["platform"]:
        pytest.skip("the driver gives PTX")
    cli.environment.update(SPILLWAY_CLANG=str(tmp_path / "absent"))
    cli.fails(FAILURE, BLUR, "", "cannot be analysed", "clang", verb="infer")
