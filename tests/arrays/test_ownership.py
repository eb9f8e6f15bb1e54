"""What spillway.h promises about who holds an array, and about when launches run."""

import ctypes
import functools
import os

import numpy as np
import pytest

from spillway import ArgumentError, Context, FileError, Grid, StoppedError, _abi, _library
from spillway._abi import Access, Backing, Place, Status
from tests.support import c_api
from tests.support.command import KIB, assert_mentions
from tests.support.kernels import AXPY, assert_same_bits, noise
from tests.support.package import load_kernel, refusal, reported

N = 40_009
X, Y = noise(N), noise(N, seed=1)


@pytest.fixture(params=[64 * KIB, 4096 * KIB], ids=["streamed", "resident"])
def context(request, opencl_device):
    with c_api.open_context(opencl_device.id, request.param) as context:
        yield context


@pytest.fixture
def kernel(context, opencl_device):
    return load_kernel(context, opencl_device, AXPY)


@pytest.fixture
def axpy(kernel):
    return functools.partial(kernel, a=1, n=N)


@pytest.fixture
def x(context):
    return context.array(X)


@pytest.fixture
def y(context):
    return context.array(Y)


def test_a_launch_only_records(context, axpy, x, y):
    axpy(x=x, y=y)
    report = context.report()
    assert (report.launches_recorded, report.launches_done, report.bytes_to_device) == (1, 0, 0)
    context.finish()
    assert context.report().launches_done == 1
    assert_same_bits(y.numpy(), X + Y)
    assert context.report().launches_done == 1


def test_a_launch_copies_its_bindings(context, kernel, x, y):
    second = context.array(Y)
    kernel(x=x, y=y, a=2, n=N)
    c_api.launch(c_api.bind(kernel, y=second, a=3))
    c_api.bind(kernel, x=y, a=4)
    assert_same_bits(second.numpy(), 3 * X + Y)
    assert_same_bits(y.numpy(), 2 * X + Y)


def test_a_launch_keeps_its_arrays_and_kernel_alive(context, opencl_device, y):
    x, kernel = context.array(X), load_kernel(context, opencl_device, AXPY)
    kernel(x=x, y=y, a=1, n=N)
    del x, kernel
    _in_the_freed_memory = context.array(Y)
    assert_same_bits(y.numpy(), X + Y)


def test_destroying_an_array_unbinds_it(kernel, axpy, x, y):
    axpy(x=x, y=y)
    c_api.destroy(x)
    assert_mentions(refusal(ArgumentError, c_api.launch, kernel), "x")


def test_a_refused_launch_leaves_no_trace(context, axpy, x, y):
    axpy(x=x, y=y)
    refusal(ArgumentError, axpy, Grid(2 * N), x=x, y=y)
    assert context.report().launches_recorded == 1
    assert_same_bits(y.numpy(), X + Y)


def test_reading_does_not_wait_for_readers(context, axpy, x, y):
    axpy(x=x, y=y)
    assert_same_bits(x.numpy(), X)
    assert context.report().launches_done == 0


@pytest.mark.parametrize("mode", [Access.WRITE, Access.OVERWRITE], ids=lambda mode: mode.name)
def test_writing_waits_for_readers_and_reaches_later_ones(kernel, axpy, x, y, mode):
    axpy(x=x, y=y)
    with c_api.acquire(x, mode) as values:
        values[:] = 7
    c_api.launch(kernel)
    assert_same_bits(y.numpy(), X + Y + 7)


def test_overwriting_fetches_nothing(context, axpy, x, y):
    axpy(x=x, y=y)
    context.finish()
    fetched = reported(context, "y").bytes_from_device
    c_api.overwrite(y, 5)
    assert reported(context, "y").bytes_from_device == fetched
    axpy(x=x, y=y)
    assert_same_bits(y.numpy(), X + 5)


def test_an_acquired_array_cannot_be_launched_on(kernel, x, y):
    c_api.bind(kernel, x=x, y=y, a=1, n=N)
    for held in (x, y):
        with c_api.acquire(held):
            refusal(ArgumentError, c_api.launch, kernel)
    c_api.launch(kernel)
    assert_same_bits(y.numpy(), X + Y)


def test_an_array_may_be_held_for_reading_while_its_readers_run(axpy, x, y):
    axpy(x=x, y=y)
    values = x.view()
    assert_same_bits(y.numpy(), X + Y)
    assert_same_bits(values, X)


def test_only_an_acquired_array_can_be_released(x):
    assert c_api.result("spw_array_release", x) == Status.ARGUMENT


def test_destroying_a_wrapped_array_writes_its_results_back(context, axpy):
    x_memory, y_memory = X.copy(), Y.copy()
    x, y = c_api.wrap(context, x_memory), c_api.wrap(context, y_memory)
    axpy(x=x, y=y)
    c_api.destroy(x)
    x_memory[:] = 0
    c_api.destroy(y)
    assert_same_bits(y_memory, X + Y)


def test_a_wrapped_array_is_acquired_in_place_and_no_byte_beside_it_changes(context, axpy, x):
    memory = np.concatenate([X[:3], Y, X[:3]])
    y = c_api.wrap(context, memory[3:-3])
    axpy(x=x, y=y)
    with c_api.acquire(y) as values:
        assert values.ctypes.data == memory[3:].ctypes.data
        assert_same_bits(memory, np.concatenate([X[:3], X + Y, X[:3]]))


def test_destroying_the_context_drops_launches(context, axpy, x):
    memory = Y.copy()
    y = c_api.wrap(context, memory)
    axpy(x=x, y=y)
    context.close()
    assert_same_bits(memory, Y)


def test_a_discarded_array_serves_recorded_launches_only(kernel, axpy, x, y, tmp_path):
    axpy(x=x, y=y)
    c_api.call("spw_array_discard", x)
    refusal(ArgumentError, x.numpy)
    refusal(ArgumentError, x.save, tmp_path / "x.npy")
    refusal(ArgumentError, c_api.launch, kernel)
    info = c_api.describe(x)
    assert info.shape[: info.rank] == (N,)
    c_api.overwrite(x, 1)
    c_api.launch(kernel)
    assert_same_bits(y.numpy(), X + Y + 1)


def test_a_new_array_takes_no_memory_until_it_is_used(context):
    model = context.zeros((2**20, 2**20), np.float32)
    array = c_api.new_array("spw_array_like", model)
    info = c_api.describe(array)
    assert (array.shape, array.dtype) == (model.shape, model.dtype)
    assert (info.bytes, info.place, info.backing) == (2**42, Place.UNUSED, Backing.NONE)


def test_an_array_of_another_context_cannot_be_bound(opencl_device, kernel):
    with Context(opencl_device.id) as other:
        refusal(ArgumentError, c_api.bind, kernel, x=other.array(X))


def test_an_input_file_may_be_replaced_and_is_never_written(context, axpy, tmp_path):
    for name, values in {"x": X, "y": Y, "new": 0 * X}.items():
        np.save(tmp_path / f"{name}.npy", values)
    x, y = context.load(tmp_path / "x.npy"), context.load(tmp_path / "y.npy")
    axpy(x=x, y=y)
    (tmp_path / "new.npy").replace(tmp_path / "x.npy")
    y.view(writable=True)[:] += 1
    assert_same_bits(y.numpy(), X + Y + 1)
    assert_same_bits(np.load(tmp_path / "y.npy"), Y)


def test_several_arrays_are_saved_together_or_not_at_all(x, y, tmp_path):
    x.save(tmp_path / "kept.npy")
    refusal(FileError, c_api.save, (y, tmp_path / "kept.npy"), (x, tmp_path / "nowhere" / "x.npy"))
    assert [path.name for path in tmp_path.iterdir()] == ["kept.npy"]
    assert_same_bits(np.load(tmp_path / "kept.npy"), X)


def test_a_late_failure_names_its_launch_and_poisons_until_overwritten(context, axpy, x, tmp_path):
    np.save(tmp_path / "x.npy", X)
    doomed = context.load(tmp_path / "x.npy")
    early, hit, behind = (context.array(Y) for _ in range(3))
    axpy(x=x, y=early)
    context.finish()
    axpy(x=doomed, y=hit)
    axpy(x=hit, y=behind)
    os.truncate(tmp_path / "x.npy", X.nbytes // 2)

    message = refusal(FileError, context.finish)
    assert_mentions(message, "axpy", 2, "x.npy")
    for poisoned in (hit, behind):
        assert message in refusal(FileError, poisoned.numpy)
        refusal(FileError, poisoned.save, tmp_path / "out.npy")
        refusal(FileError, axpy, x=poisoned, y=early)
    assert not (tmp_path / "out.npy").exists()
    assert_same_bits(early.numpy(), X + Y)

    c_api.overwrite(hit, 3)
    axpy(x=x, y=hit)
    assert_same_bits(hit.numpy(), X + 3)
    refusal(FileError, behind.numpy)


def test_destroying_a_wrapped_array_reports_a_late_failure(context, axpy, tmp_path):
    np.save(tmp_path / "x.npy", X)
    x, y = context.load(tmp_path / "x.npy"), c_api.wrap(context, Y.copy())
    axpy(x=x, y=y)
    os.truncate(tmp_path / "x.npy", 200)
    refusal(FileError, c_api.destroy, y)


def test_the_progress_callback_follows_a_run_and_can_cancel_it(device):
    shares, limit = [], [2.0]

    def progress(report):
        shares.append(report.launches_done)
        return report.launches_done < limit[0]

    with c_api.open_context(device.id, 32 * KIB, progress=progress) as context:
        x, y = context.array(X), context.array(Y)
        axpy = functools.partial(load_kernel(context, device, AXPY), x=x, y=y, a=1, n=N)
        axpy()
        assert_same_bits(y.numpy(), X + Y)
        assert shares == sorted(shares)
        assert any(0 < share < 1 for share in shares)

        limit[0] = 1.3
        axpy()
        refusal(StoppedError, context.finish)
        refusal(StoppedError, y.numpy)

        limit[0] = float("inf")
        c_api.overwrite(y, Y)
        axpy()
        assert_same_bits(y.numpy(), X + Y)


def test_contexts_on_one_device_do_not_disturb_each_other(device):
    with Context(device.id, memory=64 * KIB) as first, Context(device.id) as second:
        results = [context.array(Y) for context in (first, second)]
        for factor, context, y in zip((1, 2), (first, second), results, strict=True):
            load_kernel(context, device, AXPY)(x=context.array(X), y=y, a=factor, n=N)
        second.finish()
        assert_same_bits(results[0].numpy(), X + Y)
        first.close()
        assert_same_bits(results[1].numpy(), 2 * X + Y)


def test_bytes_are_read_and_written_between_launches(opencl_device):
    part, seen = noise(7, seed=2), np.zeros(7, np.uint32)
    with Context(opencl_device.id) as context:
        x, y = context.array(X), context.array(Y)
        axpy = functools.partial(load_kernel(context, opencl_device, AXPY), x=x, y=y, a=1, n=N)
        axpy()
        c_api.call("spw_array_read", y, 400, seen.nbytes, seen.ctypes.data)
        assert_same_bits(seen, (X + Y)[100:107])
        assert reported(context, "y").bytes_from_device == seen.nbytes
        axpy()
        c_api.call("spw_array_write", y, 400, part.nbytes, part.ctypes.data)
        axpy()
        for offset in (Y.nbytes - 1, 2**64 - 1):
            refusal(ArgumentError, c_api.call, "spw_array_read", y, offset, 2, seen.ctypes.data)
        expected = Y + 3 * X
        expected[100:107] = part + X[100:107]
        assert_same_bits(y.numpy(), expected)


def test_null_means_the_defaults_or_nothing():
    library, context = _library.load(), ctypes.c_void_p()
    assert library.spw_context_create(None, ctypes.byref(context)) == Status.OK
    assert not library.spw_context_report(context).contents.device
    assert library.spw_finish(context) == Status.OK
    assert library.spw_array_destroy(None) == Status.OK
    library.spw_kernel_destroy(None)
    library.spw_context_destroy(context)


def test_fields_beyond_an_option_structs_size_are_not_read():
    library, context = _library.load(), ctypes.c_void_p()
    options = _abi.Options(_abi.Options.device.offset, b"no such device")
    assert library.spw_context_create(options, ctypes.byref(context)) == Status.OK
    library.spw_context_destroy(context)


def test_outputs_are_written_on_success_only():
    context = ctypes.c_void_p(42)
    options = _abi.Options(ctypes.sizeof(_abi.Options), b"no such device")
    assert _library.load().spw_context_create(options, ctypes.byref(context)) == Status.ARGUMENT
    assert context.value == 42
