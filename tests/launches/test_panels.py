"""Products and all-pairs kernels whose second operand does not fit, which run in panels."""

import functools
import json

import numpy as np
import pytest

from spillway import Context, DeclarationError, Error, Grid, OutOfMemoryError
from tests.support import ranks
from tests.support.command import (
    FAILURE,
    FINDING,
    KIB,
    WRONG_COMMAND,
    Command,
    Device,
    assert_mentions,
    least_budget,
)
from tests.support.cuda_double import INTERPRETED, double_environment
from tests.support.kernels import AXPY, assert_same_bits, elementwise, noise
from tests.support.package import findings_among, load_kernel, refusal, reported, without_clang
from tests.support.paths import COMMAND
from tests.support.scenarios import ORIGINS, Create, Destroy, Launch, Read, Scenario, seeds

BUDGET = 256 * KIB
GROUP = (8, 8)
# With these sizes, b is over twice the budget, and the group divides none of them.
M, N, K = 139, 797, 171

HEAD = (
    "(global const uint *a, global const uint *b, global uint *c, int m, int n, int k, int pitch)"
)


def naive(element, ending="sum", row=1, column=0):
    return f"""\
kernel void naive{HEAD} {{
    int x = get_global_id({column}), y = get_global_id({row});
    if (x >= n || y >= m)
        return;
    uint sum = 0;
    for (int i = 0; i < k; i++)
        sum += a[y * k + i] * {element};
    c[y * n + x] = {ending};
}}
"""


def tiled(load):
    return f"""\
kernel void tiled{HEAD} {{
    local uint a_tile[8][8];
    local uint b_tile[8][8];
    int x = get_local_id(0), y = get_local_id(1);
    int left = get_group_id(0) * 8, row = get_group_id(1) * 8 + y;
    uint sum = 0;
    for (int start = 0; start < k; start += 8) {{
        a_tile[y][x] = row < m && start + x < k ? a[row * k + start + x] : 0;
        {load};
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int i = 0; i < 8; i++)
            sum += a_tile[y][i] * b_tile[i][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }}
    if (row < m && left + x < n)
        c[row * n + left + x] = sum;
}}
"""


ROWS = naive("b[x * k + i]")
COLUMNS = naive("b[i * pitch + x]")
TURNED = naive("b[x * k + i]", row=0, column=1)
TILED_ROWS = tiled(
    "b_tile[x][y] = left + y < n && start + x < k ? b[(left + y) * k + start + x] : 0"
)
TILED_COLUMNS = tiled(
    "b_tile[y][x] = left + x < n && start + y < k ? b[(start + y) * pitch + left + x] : 0"
)
# A helper asks for the ids and the sizes, so CUDA takes the panel from its constant.
PLACED = """\
static uint place() {
    return get_global_id(0) + 3 * get_group_id(0) + 5 * get_num_groups(0) + 7 * get_global_size(0)
        + 11 * get_group_id(1) + 13 * get_num_groups(1);
}
""" + naive("b[x * k + i]", "c[y * n + x] + sum + place()")
DISTANCES = naive("b[x * k + i]").replace("uint", "float").replace("naive", "distances")
DISTANCES = DISTANCES.replace("a[y * k + i] * b[x * k + i]", "fabs(a[y * k + i] - b[x * k + i])")
COUNTED = ROWS.replace("c[y * n + x] = sum", "atomic_add(&c[sum % 16], 1u)")
BUMP = elementwise("bump(global uint *x, long n)", "write x[i0]", "x[i] = 3 * x[i] + 1;")

BY_ROWS = "read a[i1][k], read b[i0][k], overwrite c[i1][i0]"
BY_COLUMNS = "read a[i1][k], read b[k][i0], overwrite c[i1][i0]"
BY_GROUPS = "read a[8*g1 ... 8*g1+7][k], b[8*g0 ... 8*g0+7][k], write c[8*g1 ... 8*g1+7][n]"
FORMS = [
    (ROWS, BY_ROWS),
    (COLUMNS, BY_COLUMNS),
    (TILED_ROWS, BY_GROUPS),
    (TILED_COLUMNS, "read a[i1][k], read b[k][8*g0 ... 8*g0+7], overwrite c[i1][n]"),
    (TURNED, "read a[i0][k], read b[i1][k], overwrite c[i0][i1]"),
    (PLACED, "read a[i1][k], read b[i0][k], write c[i1][n]"),
]


@functools.cache
def operands(is_row_major, m=M, n=N, k=K):
    """Returns a, b and their product."""
    a, b = noise((m, k), seed=1), noise((n, k), seed=2)
    return a, b.T.copy() if is_row_major else b, a @ b.T


def multiply(context, device, source, access, verifies=False, **options):
    """Returns the arrays, once the result is known to be right."""
    *given, expected = operands("pitch +" in source)
    a, b, c = *map(context.array, given), context.zeros((M, N), np.uint32)
    kernel = load_kernel(context, device, source, access=access, **options)
    grid = Grid((N, M), GROUP, pad=True)
    launch = kernel.bind(grid, a=a, b=b, c=c, m=M, n=N, k=K, pitch=N)
    if verifies:
        launch.verify()
    context.run([launch])
    assert_same_bits(c.numpy(), expected)
    return a, b, c


@pytest.mark.parametrize(
    ("source", "access"),
    [*FORMS[:4], (TILED_ROWS, None), (TILED_COLUMNS, None)],
    ids=["rows", "columns", "tiled rows", "tiled columns", "inferred rows", "inferred columns"],
)
def test_the_second_operand_crosses_the_bus_once(device, caplog, source, access):
    shares = []
    with Context(device.id, memory=BUDGET, progress=lambda r: shares.append(r.launches_done)) as on:
        arrays = multiply(on, device, source, access)
        report, (a, b, c) = on.report(), (reported(on, name) for name in "abc")
    assert len(arrays) == len(report.arrays)
    assert (b.place, b.access) == ("streamed", "proved" if access else "inferred")
    assert (report.launches_recorded, report.launches_done) == (1, 1)
    assert shares == sorted(shares)
    assert max(shares) <= 1
    assert 3 <= report.passes <= 8
    # Alignment adds under 256 bytes to each end of a part, which columns have in every row.
    spare = 512 * report.passes * (K if "pitch +" in source else 1)
    assert b.bytes <= b.bytes_to_device <= b.bytes + spare
    assert a.bytes_to_device <= report.passes * a.bytes
    assert max(c.bytes_to_device, c.bytes_from_device) <= report.passes * c.bytes
    assert report.bytes_to_device == a.bytes_to_device + b.bytes_to_device + c.bytes_to_device
    assert report.peak_device_bytes <= BUDGET
    assert not [note for note in caplog.messages if "whole" in note or "pass" in note]


@pytest.mark.parametrize("access", [BY_ROWS, None])
def test_a_launch_that_fits_has_no_panels(opencl_device, access):
    with Context(opencl_device.id, memory=3 * BUDGET) as context:
        arrays = multiply(context, opencl_device, ROWS, access)
        b = reported(context, "b")
        assert (context.report().passes, b.bytes_to_device) == (1, b.bytes), arrays


def product_of(random, source, access, names, sizes):
    (m, n, k), padding = sizes, int(random.integers(0, 70)) if "pitch +" in source else 0
    bindings = dict(zip("abc", names, strict=True), m=m, n=n, k=k, pitch=n + padding)
    items = (m, n) if source == TURNED else (n, m)
    return Launch(source, access if random.random() < 0.6 else None, bindings, items, GROUP, True)


def random_product(seed):
    random = np.random.default_rng(seed)
    source, access = [*FORMS, (DISTANCES, BY_ROWS)][seed % (len(FORMS) + 1)]
    m, n, k = sizes = [int(random.integers(*ends)) for ends in ((60, 120), (500, 900), (130, 200))]
    launch = product_of(random, source, access, "abc", sizes)
    dtype = np.float32 if source == DISTANCES else np.uint32
    counts = {"a": m * k, "b": k * launch.bindings["pitch"], "c": m * n}
    actions = [
        Create(name, random.choice(ORIGINS[: 3 + (name == "c")]), noise(count, dtype, ord(name)))
        for name, count in counts.items()
    ]
    return Scenario(f"seed {seed}", [*actions, launch, Read("c")])


def random_chain(seed):
    """Squares, so that any result can be the next operand, and a and b may be one array."""
    random = np.random.default_rng(seed)
    side = int(random.integers(260, 300))
    count = side * (side + 70)
    actions = [Create(name, random.choice(ORIGINS), noise(count, seed=ord(name))) for name in "pqr"]
    for _ in range(5):
        result, *others = map(str, random.permutation(list("pqr")))
        source, access = FORMS[random.integers(len(FORMS))]
        names = [*map(str, random.choice(others, 2)), result]
        actions.append(product_of(random, source, access, names, [side] * 3))
        bumped = str(random.choice(list("pqr")))
        actions.append(Launch(BUMP, None, {"x": bumped, "n": count}, (count,), (64,), True))
    return Scenario(f"seed {seed}", [*actions, Destroy("p"), Read("q"), Read("r")])


def test_random_products_equal_plain_launches(compare):
    compare([random_product(seed) for seed in seeds(14)], [200 * KIB, BUDGET])


def test_chains_with_products_equal_plain_launches(compare):
    compare([random_chain(seed) for seed in seeds(3)], [200 * KIB, BUDGET])
    compare([random_chain(0)], [BUDGET], verifies=True)


def test_pairs_are_counted_once_and_an_extent_keeps_its_frames(device):
    a, b, product = operands(False)
    with Context(device.id, memory=BUDGET) as context:
        counts = np.zeros(16, np.uint32)
        kernel = load_kernel(
            context, device, COUNTED, access="read a[i1][k], b[i0][k], reduce(+) c"
        )
        kernel(a=a, b=b, c=counts, m=M, n=N, k=K, pitch=0)
        assert counts.tolist() == np.bincount(product.ravel() % 16).tolist()
        assert context.report().passes > 2
        arrays = multiply(context, device, ROWS, f"extent m, {BY_ROWS}")
        assert context.report().arrays[1].place == "streamed", arrays


# Each has an element of b, and the number of elements in b.
ODD_INDICES = {
    "halo": ("(b[x * k + i] + (x ? b[(x - 1) * k + i] : 0))", N * K),
    "halo of columns": ("(b[i * pitch + x] + (x + 2 < n ? b[i * pitch + x + 2] : 0))", N * K),
    "backwards": ("b[(n - 1 - x) * k + i]", N * K),
    "backwards columns": ("b[(k - 1 - i) * pitch + n - 1 - x]", N * K),
    "pairs of columns": ("(b[2 * (i * pitch + x)] ^ b[2 * (i * pitch + x) + 1])", 2 * N * K),
    "pitch in bytes": ("((global const uchar *)b)[i * pitch + x]", N * K // 4 + 1),
}


@pytest.mark.parametrize("name", ODD_INDICES)
def test_other_indices_are_inferred(device, oracle, name):
    element, count = ODD_INDICES[name]
    arrays = {"a": noise(M * K), "b": noise(count, seed=1), "c": noise(M * N, seed=2)}
    sizes = {"m": M, "n": N, "k": K, "pitch": N}
    with Context(device.id, memory=min(BUDGET, 3 * count)) as context:
        own = {key: context.array(values) for key, values in arrays.items()}
        load_kernel(context, device, naive(element))(
            Grid((N, M), (32, 1), pad=True), **own, **sizes
        )
        oracle.launch(
            Launch(naive(element), None, {key: key for key in own} | sizes, (N, M)), arrays
        )
        assert_same_bits(own["c"].numpy(), arrays["c"])
        assert reported(context, "b").place == "streamed"


SPARSE = """\
// spillway: read row[i1 ... i1+1], col[row[i1] ... row[i1+1]-1], b[i0][k], bias[i0], write c[i1][n]
kernel void sparse(global const int *row, global const int *col, global const uint *b,
                   global const uint *bias, global uint *c, int n, int k) {
    int x = get_global_id(0), y = get_global_id(1);
    if (x >= n)
        return;
    uint sum = bias[x];
    for (int i = row[y]; i < row[y + 1]; i++)
        sum += b[x * k + col[i]];
    c[y * n + x] += sum;
}
"""


def test_a_sparse_operand_meets_two_arrays_in_panels(device):
    b, bias = operands(False)[1], noise(N)
    col = (noise((M, 3)) % K).astype(np.int32)
    row = 3 * np.arange(M + 1, dtype=np.int32)
    with Context(device.id, memory=BUDGET) as context:
        given = {"row": row, "col": col, "b": b, "bias": bias}
        arrays = {name: context.array(values) for name, values in given.items()}
        c, kernel = context.zeros((M, N), np.uint32), load_kernel(context, device, SPARSE)
        for _ in range(2):
            kernel(Grid((N, M), (32, 1), pad=True), **arrays, c=c, n=N, k=K)
        assert_same_bits(c.numpy(), 2 * (b.T[col].sum(1, np.uint32) + bias))
        assert [reported(context, name).access for name in ("b", "bias")] == ["sampled", "proved"]


# ---- Declarations that are false or beyond proof

FALSE = [
    (ROWS, BY_ROWS.replace("b[i0]", "b[i0/2]")),
    (ROWS, BY_ROWS.replace("b[i0][k]", "b[i0][k-1]")),
    (ROWS, BY_COLUMNS),
    (COLUMNS, BY_ROWS),
    (COLUMNS, BY_COLUMNS.replace("[i0], over", "[i0+9], over")),
    (ROWS, BY_ROWS.replace("c[i1][i0]", "c[i1][n-2]")),
]


@pytest.mark.parametrize(("source", "access"), FALSE, ids=range(len(FALSE)))
def test_a_false_declaration_is_corrected(opencl_device, caplog, source, access):
    with Context(opencl_device.id, memory=BUDGET) as context:
        arrays = multiply(context, opencl_device, source, access)
        assert reported(context, "b").place == "streamed", arrays
    assert findings_among(caplog.messages) or access == BY_COLUMNS


@pytest.fixture
def unanalysed(opencl_device):
    if "NVIDIA" in opencl_device.facts["platform"]:
        pytest.skip("this driver gives PTX")
    with without_clang(), Context(opencl_device.id, memory=BUDGET) as context:
        yield context


def test_a_range_beyond_proof_is_sampled(opencl_device, unanalysed):
    narrow = BY_ROWS.replace("b[i0]", "b[i0+1 ... i0]")
    arrays = multiply(unanalysed, opencl_device, ROWS, BY_ROWS)
    assert (reported(unanalysed, "b").access, len(arrays)) == ("sampled", 3)
    message = refusal(DeclarationError, multiply, unanalysed, opencl_device, ROWS, narrow)
    assert_mentions(message, "reads b up to 1 row before", "in that panel", "b[i0 ... i0][k]")


def test_a_wider_launch_is_sampled_again(opencl_device, unanalysed):
    source = naive("(b[x * k + i] + (x + 1 < n ? b[(x + 1) * k + i] : 0))")
    kernel = load_kernel(unanalysed, opencl_device, source, access=BY_ROWS)
    a, b, _ = operands(False)

    def launch(n):
        c = np.zeros((M, n), np.uint32)
        kernel(Grid((n, M), GROUP, pad=True), a=a, b=b, c=c, m=M, n=n, k=K, pitch=0)

    launch(GROUP[0])
    assert "reads b up to 1 row after" in refusal(DeclarationError, launch, N)


def test_a_middle_panel_is_sampled(opencl_device, unanalysed):
    source = naive("b[(x < 32 || x >= n - 32 ? x : x + 1) * k + i]")
    message = refusal(DeclarationError, multiply, unanalysed, opencl_device, source, BY_ROWS)
    assert_mentions(message, "reads b up to 1 row after", "panel of group 50")


def test_columns_need_the_analysis(opencl_device, unanalysed, caplog):
    multiply(unanalysed, opencl_device, COLUMNS, BY_COLUMNS)
    assert_mentions(caplog.text, "keeps b whole", "to prove its pitch")


@pytest.mark.parametrize("memory", [BUDGET, None])
def test_verify_tests_the_second_dimension(device, memory):
    narrow = BY_ROWS.replace("b[i0]", "b[i0 ... i0-1]")
    with Context(device.id, memory=memory) as context:
        multiply(context, device, COLUMNS, BY_COLUMNS, verifies=True)
        message = refusal(DeclarationError, multiply, context, device, ROWS, narrow, True)
    assert_mentions(message, "reads b up to 1 row after", "dimension 0")


@pytest.mark.parametrize(
    "source",
    [
        naive("b[i * n + x]"),
        naive("b[i * pitch + x]", "sum + pitch - n"),
        naive("(x < pitch ? b[i * pitch + x] : 0)"),
        COLUMNS.replace("c[y * n + x]", "c[y * pitch + x]"),
        naive("b[i * (pitch * pitch / n) + x]"),
    ],
    ids=["none", "in a value", "in a guard", "of two arrays", "not linear"],
)
def test_columns_need_a_pitch_of_their_own(opencl_device, caplog, source):
    with Context(opencl_device.id, memory=BUDGET) as context:
        arrays = multiply(context, opencl_device, "// pitch +\n" + source, BY_COLUMNS)
        assert reported(context, "b").place == "host", arrays
    assert_mentions(caplog.text, "keeps b whole", "pitch argument")


@pytest.mark.parametrize(
    ("access", "mention"),
    [
        ("read a[i1][k], b[i0][k], write c[i2]", "at most two dimensions"),
        ("read b[i0+n*i1]", "a bracket uses one dimension"),
        ("read b[i1][k], b[i0][k], write c[i1][n]", "second pointer"),
        ("write c[i1][n], c[i0][n]", "written ranges must follow one dimension"),
        ("write c[i1][i0+1]", "lone index"),
        ("write c[i1][i1]", "lone index"),
        ("extent m, wrap, read b[i0][k], write c[i1][n]", "neither wrap"),
        ("read a[i1][k], b[i0][k+1], write c[i1][n]", "b is too short"),
    ],
)
def test_a_declaration_that_cannot_hold_is_refused(opencl_device, access, mention):
    with without_clang(), Context(opencl_device.id) as context:
        assert mention in refusal(Error, multiply, context, opencl_device, ROWS, access)


def test_a_cancelled_launch_leaves_no_result(opencl_device):
    def stop(report):
        if report.launches_done > 0:
            raise OutOfMemoryError("enough")

    with Context(opencl_device.id, memory=BUDGET, progress=stop) as context:
        assert (
            refusal(OutOfMemoryError, multiply, context, opencl_device, ROWS, BY_ROWS) == "enough"
        )


def test_short_sums_leave_the_operand_in_host_memory(opencl_device, caplog):
    m, n, k = 64, 4000, 24
    a, b, expected = operands(False, m, n, k)
    c = np.zeros_like(expected)
    with Context(opencl_device.id, memory=BUDGET) as context:
        kernel = load_kernel(context, opencl_device, ROWS, access=BY_ROWS)
        kernel(Grid((n, m), (8, 8)), a=a, b=b, c=c, m=m, n=n, k=k, pitch=0)
    assert_same_bits(c, expected)
    assert_mentions(caplog.text, "keeps b whole", "panels would move more bytes")


# ---- The command

SIZES = f"m={M} n={N} k={K} pitch={N}"


def run_product(command, source, options):
    a, b, c = operands("pitch +" in source)
    return command.gives(source, f"{SIZES} {options}", {"a": a, "b": b}, c=c)


def test_the_range_and_the_result_follow_from_the_declaration(cli):
    outcome = run_product(cli, ROWS, f"--memory {BUDGET} --access '{BY_ROWS}' --verify")
    assert_mentions(outcome.stderr, "verified the declaration", "because it is cut into panels")
    assert (cli.report["launches"], cli.reported_array("b")["access"]) == (1, "proved")
    cli.assert_traffic_adds_up()
    passes = cli.report["passes"]
    line = f"a=a.npy b=b.npy {SIZES} --memory {BUDGET} --access '{BY_ROWS}' -o c=c.npy"
    plan = json.loads(cli.plan(ROWS, f"{line} --json").stdout)
    assert (plan["launches"], plan["passes"]) == (1, passes)
    cli.fails(FINDING, ROWS, line.replace("b[i0]", "b[i0/2]") + f" --global {N},{M} --verify", "b")


@pytest.mark.parametrize("options", ["", f"--access '{BY_ROWS}' --verify"])
def test_the_least_budget_is_that_of_the_narrowest_panels(cli, options):
    a, b, _ = operands(False)
    cli.save(a=a, b=b)
    options += " --host-memory 1M --local 32,2 --pad"
    line = f"a=a.npy b=b.npy {SIZES} {options} --memory 4K"
    least = least_budget(cli.fails(FAILURE, ROWS, line))
    assert least < b.nbytes // 4
    run_product(cli, ROWS, f"{options} --memory {least}")


@pytest.mark.parametrize(("source", "access"), FORMS[:2], ids=["rows", "columns"])
def test_infer_prints_both_indices(cli, source, access):
    printed = cli.call(cli.run_words(source, "", "infer")).stdout
    assert printed.splitlines()[0] == "// spillway: " + access.replace("c[i1][i0]", "c[i1][n]")


def test_a_dimension_that_the_kernel_lacks_gives_no_range(cli):
    line = "x=zeros:8 y=zeros:8 a=1 n=8 --access 'read x[i0], write y[i1]'"
    cli.fails(WRONG_COMMAND, AXPY, line, "uses i1", "the kernel does not")


def test_a_fault_in_a_later_panel_fails_the_one_launch(layered):
    options = f"--memory {BUDGET} --access '{BY_ROWS}'"
    run_product(layered, ROWS, options)
    layered.inject(bad_kernel=layered.counts["kernels"] - 1)
    line = f"a=a.npy b=b.npy {SIZES} {options} -o c=c.npy"
    layered.fails(FAILURE, ROWS, line, "launch 1 (naive) failed")


def test_a_panel_goes_on_after_the_driver_lacked_memory(layered):
    layered.inject(starved_kernel=25)
    run_product(layered, COLUMNS, f"--memory {BUDGET} --local 32,2 --pad")
    assert layered.report["budget_bytes"] < BUDGET


def test_several_devices_leave_panels_to_the_lead(layered):
    layered.environment["POCL_DEVICES"] = "pthread pthread"
    first = int(layered.device.id.partition(":")[2])
    options = f"--memory {BUDGET} --access '{BY_ROWS}' --device opencl:{first},opencl:{first + 1}"
    assert "runs on one device, because it is cut" in run_product(layered, ROWS, options).stderr


@pytest.mark.skipif(not ranks.HAS_MPI, reason="no MPI")
def test_ranks_keep_the_second_operand_whole(cli):
    a, b, c = operands(False)
    cli.save(a=a, b=b)
    line = f"a=a.npy b=b.npy {SIZES} --memory {BUDGET} --access '{BY_ROWS}' -o c=c.npy --mpi"
    outcome = ranks.run(cli, [(2, [COMMAND, *cli.run_words(ROWS, line)])])
    assert_mentions(outcome.stderr, "keeps b whole", "not cut into panels")
    cli.assert_saved(c=c)


def test_cuda_learns_its_panel_on_the_double(tmp_path, sources):
    double = Command(tmp_path, Device("cuda:0"), sources)
    double.environment.update(double_environment(**INTERPRETED))
    if "NVRTC" in double.call(double.run_words(ROWS, "", "infer"), None).stderr:
        pytest.skip("no NVRTC")
    m, n, k = 72, 190, 64
    a, b, c = operands(False, m, n, k)
    line = f"m={m} n={n} k={k} pitch={n} --global {n},{m} --local 8,2 -o c=c.npy"
    for source, operand in (PLACED, b), (COLUMNS, b.T.copy()):
        results = []
        for budget in "1M", "40K":
            double.run(source, f"{line} --memory {budget}", a=a, b=operand, c=0 * c)
            results.append(double.load("c"))
            (double.folder / "c.npy").unlink()
        assert double.reported_array("b")["place"] == "streamed"
        assert_same_bits(*results)
