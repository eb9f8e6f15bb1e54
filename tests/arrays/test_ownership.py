"""What spillway.h promises about who holds an array, and about when launches run."""

import ctypes
import os

import numpy as np
import pytest

from tests.support import abi
from tests.support.command import KIB, assert_mentions
from tests.support.kernels import AXPY, assert_same_bits, noise
from tests.support.library import Access, Backing, Context, Place, SpillwayError, Status, save
from tests.support.scenarios import load_kernel

N = 40_009
X, Y = noise(N), noise(N, seed=1)


@pytest.fixture(params=[64 * KIB, 4096 * KIB], ids=["streamed", "resident"])
def context(request, opencl_device):
    with Context(opencl_device.id, request.param) as context:
        yield context


@pytest.fixture
def axpy(context, opencl_device):
    return load_kernel(context, opencl_device, AXPY).bind(a=1, n=N)


def failure(status, call, *arguments):
    with pytest.raises(SpillwayError) as caught:
        call(*arguments)
    assert caught.value.status == status, caught.value
    return caught.value.message


def test_a_launch_only_records(context, axpy):
    y = context.copy(Y)
    axpy.bind(x=context.copy(X), y=y).launch()
    report = context.report()
    assert (report.launches_recorded, report.launches_done, report.bytes_to_device) == (1, 0, 0)
    context.finish()
    assert context.report().launches_done == 1
    assert_same_bits(y.read(), X + Y)
    assert context.report().launches_done == 1


def test_a_launch_copies_its_bindings(context, axpy):
    x, first, second = context.copy(X), context.copy(Y), context.copy(Y)
    axpy.bind(x=x, y=first, a=2).launch()
    axpy.bind(y=second, a=3).launch()
    axpy.bind(x=first, a=4)
    assert_same_bits(second.read(), 3 * X + Y)
    assert_same_bits(first.read(), 2 * X + Y)


def test_a_launch_keeps_its_arrays_and_kernel_alive(context, axpy):
    x, y = context.copy(X), context.copy(Y)
    axpy.bind(x=x, y=y).launch()
    x.destroy()
    axpy.destroy()
    context.copy(Y)
    assert_same_bits(y.read(), X + Y)


def test_destroying_an_array_unbinds_it(context, axpy):
    x = context.copy(X)
    axpy.bind(x=x, y=context.copy(Y)).launch()
    x.destroy()
    assert_mentions(failure(Status.ARGUMENT, axpy.launch), "x")


def test_a_refused_launch_leaves_no_trace(context, axpy):
    y = context.copy(Y)
    axpy.bind(x=context.copy(X), y=y).launch()
    failure(Status.ARGUMENT, axpy.launch, 2 * N)
    assert context.report().launches_recorded == 1
    assert_same_bits(y.read(), X + Y)


def test_reading_does_not_wait_for_readers(context, axpy):
    x = context.copy(X)
    axpy.bind(x=x, y=context.copy(Y)).launch()
    assert_same_bits(x.read(), X)
    assert context.report().launches_done == 0


@pytest.mark.parametrize("mode", [Access.WRITE, Access.OVERWRITE], ids=lambda mode: mode.name)
def test_writing_waits_for_readers_and_reaches_later_ones(context, axpy, mode):
    x, y = context.copy(X), context.copy(Y)
    axpy.bind(x=x, y=y).launch()
    with x.acquire(mode) as values:
        values[:] = 7
    axpy.launch()
    assert_same_bits(y.read(), X + Y + 7)


def test_overwriting_fetches_nothing(context, axpy):
    y = context.copy(Y)
    axpy.bind(x=context.copy(X), y=y).launch()
    context.finish()
    fetched = y.describe().bytes_from_device
    y.write(5)
    assert y.describe().bytes_from_device == fetched
    axpy.launch()
    assert_same_bits(y.read(), X + 5)


def test_an_acquired_array_cannot_be_launched_on(context, axpy):
    x, y = context.copy(X), context.copy(Y)
    axpy.bind(x=x, y=y)
    for held in (x, y):
        with held.acquire():
            failure(Status.ARGUMENT, axpy.launch)
    axpy.launch()
    assert_same_bits(y.read(), X + Y)


def test_an_array_may_be_held_for_reading_while_its_readers_run(context, axpy):
    x, y = context.copy(X), context.copy(Y)
    axpy.bind(x=x, y=y).launch()
    with x.acquire() as values:
        assert_same_bits(y.read(), X + Y)
        assert_same_bits(values, X)


def test_only_an_acquired_array_can_be_released(context):
    assert abi.load().spw_array_release(context.copy(X).handle) == Status.ARGUMENT


def test_destroying_a_wrapped_array_brings_its_results_home(context, axpy):
    x_memory, y_memory = X.copy(), Y.copy()
    x, y = context.wrap(x_memory), context.wrap(y_memory)
    axpy.bind(x=x, y=y).launch()
    x.destroy()
    x_memory[:] = 0
    y.destroy()
    assert_same_bits(y_memory, X + Y)


def test_a_wrapped_array_is_acquired_in_place_and_no_byte_beside_it_changes(context, axpy):
    memory = np.concatenate([X[:3], Y, X[:3]])
    y = context.wrap(memory[3:-3])
    axpy.bind(x=context.copy(X), y=y).launch()
    with y.acquire() as values:
        assert values.ctypes.data == memory[3:].ctypes.data
        assert_same_bits(memory, np.concatenate([X[:3], X + Y, X[:3]]))


def test_destroying_the_context_drops_launches(context, axpy):
    memory = Y.copy()
    axpy.bind(x=context.copy(X), y=context.wrap(memory)).launch()
    context.destroy()
    assert_same_bits(memory, Y)


def test_a_discarded_array_serves_recorded_launches_only(context, axpy, tmp_path):
    x, y = context.copy(X), context.copy(Y)
    axpy.bind(x=x, y=y).launch()
    x.discard()
    failure(Status.ARGUMENT, x.read)
    failure(Status.ARGUMENT, x.save, tmp_path / "x.npy")
    failure(Status.ARGUMENT, axpy.launch)
    assert x.describe().shape == (N,)
    x.write(1)
    axpy.launch()
    assert_same_bits(y.read(), X + Y + 1)


def test_a_new_array_takes_no_memory_until_it_is_used(context):
    info = context.create(np.float32, (2**20, 2**20)).like().describe()
    assert (info.bytes, info.place, info.backing) == (2**42, Place.UNUSED, Backing.NONE)


def test_an_array_of_another_context_cannot_be_bound(opencl_device, axpy):
    with Context(opencl_device.id) as other:
        failure(Status.ARGUMENT, axpy.bind, {"x": other.copy(X)})


def test_an_input_file_may_be_replaced_and_is_never_written(context, axpy, tmp_path):
    for name, values in {"x": X, "y": Y, "new": 0 * X}.items():
        np.save(tmp_path / f"{name}.npy", values)
    y = context.load(tmp_path / "y.npy")
    axpy.bind(x=context.load(tmp_path / "x.npy"), y=y).launch()
    (tmp_path / "new.npy").replace(tmp_path / "x.npy")
    with y.acquire(Access.WRITE) as values:
        values[:] += 1
    assert_same_bits(y.read(), X + Y + 1)
    assert_same_bits(np.load(tmp_path / "y.npy"), Y)


def test_several_arrays_are_saved_together_or_not_at_all(context, tmp_path):
    x, y = context.copy(X), context.copy(Y)
    x.save(tmp_path / "kept.npy")
    failure(Status.FILE, save, (y, tmp_path / "kept.npy"), (x, tmp_path / "nowhere" / "x.npy"))
    assert [path.name for path in tmp_path.iterdir()] == ["kept.npy"]
    assert_same_bits(np.load(tmp_path / "kept.npy"), X)


def test_a_late_failure_names_its_launch_and_poisons_until_overwritten(context, axpy, tmp_path):
    np.save(tmp_path / "x.npy", X)
    doomed, x = context.load(tmp_path / "x.npy"), context.copy(X)
    early, hit, behind = (context.copy(Y) for _ in range(3))
    axpy.bind(x=x, y=early).launch()
    context.finish()
    axpy.bind(x=doomed, y=hit).launch()
    axpy.bind(x=hit, y=behind).launch()
    os.truncate(tmp_path / "x.npy", X.nbytes // 2)

    message = failure(Status.FILE, context.finish)
    assert_mentions(message, "axpy", 2, "x.npy")
    for poisoned in (hit, behind):
        assert message in failure(Status.FILE, poisoned.read)
        failure(Status.FILE, poisoned.save, tmp_path / "out.npy")
        failure(Status.FILE, axpy.bind(x=poisoned, y=early).launch)
    assert not (tmp_path / "out.npy").exists()
    assert_same_bits(early.read(), X + Y)

    hit.write(3)
    axpy.bind(x=x, y=hit).launch()
    assert_same_bits(hit.read(), X + 3)
    failure(Status.FILE, behind.read)


def test_destroying_a_wrapped_array_reports_a_late_failure(context, axpy, tmp_path):
    np.save(tmp_path / "x.npy", X)
    y = context.wrap(Y.copy())
    axpy.bind(x=context.load(tmp_path / "x.npy"), y=y).launch()
    os.truncate(tmp_path / "x.npy", 200)
    failure(Status.FILE, y.destroy)


def test_the_progress_callback_follows_a_run_and_can_cancel_it(device):
    shares, limit = [], [2.0]

    def progress(report):
        shares.append(report.launches_done)
        return report.launches_done < limit[0]

    with Context(device.id, 32 * KIB, progress=progress) as context:
        x, y = context.copy(X), context.copy(Y)
        axpy = load_kernel(context, device, AXPY).bind(x=x, y=y, a=1, n=N)
        axpy.launch()
        assert_same_bits(y.read(), X + Y)
        assert shares == sorted(shares)
        assert any(0 < share < 1 for share in shares)

        limit[0] = 1.3
        axpy.launch()
        failure(Status.CANCELLED, context.finish)
        failure(Status.CANCELLED, y.read)

        limit[0] = float("inf")
        y.write(Y)
        axpy.launch()
        assert_same_bits(y.read(), X + Y)


def test_contexts_on_one_device_do_not_disturb_each_other(device):
    with Context(device.id, 64 * KIB) as first, Context(device.id) as second:
        results = [context.copy(Y) for context in (first, second)]
        for factor, y in enumerate(results, 1):
            kernel = load_kernel(y.context, device, AXPY)
            kernel.bind(x=y.context.copy(X), y=y, a=factor, n=N).launch()
        second.finish()
        assert_same_bits(results[0].read(), X + Y)
        first.destroy()
        assert_same_bits(results[1].read(), 2 * X + Y)


def test_null_means_the_defaults_or_nothing():
    library, context = abi.load(), ctypes.c_void_p()
    assert library.spw_context_create(None, ctypes.byref(context)) == Status.OK
    assert not library.spw_context_report(context).contents.device
    assert library.spw_finish(context) == Status.OK
    assert library.spw_array_destroy(None) == Status.OK
    library.spw_kernel_destroy(None)
    library.spw_context_destroy(context)


def test_fields_beyond_an_option_structs_size_are_not_read():
    library, context = abi.load(), ctypes.c_void_p()
    options = abi.Options(abi.Options.device.offset, b"no such device")
    assert library.spw_context_create(options, ctypes.byref(context)) == Status.OK
    library.spw_context_destroy(context)


def test_outputs_are_written_on_success_only():
    context = ctypes.c_void_p(42)
    options = abi.Options(ctypes.sizeof(abi.Options), b"no such device")
    assert abi.load().spw_context_create(options, ctypes.byref(context)) == Status.ARGUMENT
    assert context.value == 42
