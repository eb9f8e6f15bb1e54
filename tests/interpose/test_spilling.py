"""`spillway exec` moves whole buffers for kernels that cannot stream.

The client in programs/ checks its own results.
"""

import pytest

from tests.support.command import GIB, KIB, MIB, assert_mentions
from tests.support.layered import slow
from tests.support.scenarios import seeds


@pytest.fixture(autouse=True)
def whole_kernels(execute):
    execute.environment["CLIENT_LINKS"] = "1"


@pytest.fixture(params=["whole", "streamed"])
def any_kernels(execute, request):
    if request.param == "streamed":
        del execute.environment["CLIENT_LINKS"]


@pytest.mark.parametrize("size", [8 * MIB, pytest.param(512 * MIB, marks=slow)])
def test_five_buffers_in_a_budget_of_two(execute, size):
    outcome = execute.run(execute.client("cycle", 5, size, 0), "--memory", 2 * size)
    assert outcome.stdout == "intact\n"
    report = execute.report
    assert (report["peak_requested_bytes"], report["peak_device_bytes"]) == (5 * size, 2 * size)
    assert report["spilled_bytes"] == 3 * size
    assert (outcome.stderr.count("): host"), outcome.stderr.count("): device")) == (3, 2)


@pytest.mark.parametrize(
    ("scenario", "levels", "parts"),
    [
        (["cycle", 5, MIB, 3], (5, 2, 3), "2 MiB on the device, 3 MiB on the host"),
        (["idle"], (3, 1, 0), "1 MiB on the device, 0 bytes on the host, 2 MiB not used yet"),
    ],
    ids=["swaps", "unused"],
)
def test_the_parts_of_the_peak_add_up(execute, scenario, levels, parts):
    outcome = execute.run(execute.client(*scenario), "--memory", "2M", "--html", "page.html")
    assert f"; {parts}\n" in outcome.stderr
    assert f">{parts}<" in (execute.folder / "page.html").read_text()
    (device,) = execute.report["devices"]
    for figures in (execute.report, device):
        peaks = [figures[f"peak_{level}_bytes"] for level in ("requested", "device", "host")]
        assert peaks == [level * MIB for level in levels]
    for point in device["timeline"]:
        assert point["device_bytes"] + point["host_bytes"] <= point["requested_bytes"]


def test_budget_holds_as_the_driver_sees_it(execute):
    execute.command.inject()
    execute.run(execute.client("cycle", 6, MIB, 3), "--memory", "2M")
    assert execute.command.counts["peak_bytes"] == 2 * MIB


@pytest.mark.parametrize("habit", ["early", "late", "nvidia"])
def test_program_that_dies_bare_finishes(execute, habit):
    if habit == "nvidia":
        execute.use_card(4 * MIB + KIB)
    else:
        execute.command.inject(gives=4 * MIB + KIB, late=habit == "late")
    program = execute.client("cycle", 10, MIB, 3)
    assert "OpenCL error -4" in execute.bare(program).stderr
    assert execute.run(program).stdout == "intact\n"
    assert execute.report["peak_device_bytes"] == 4 * MIB
    assert execute.report["devices"][0]["ran_out_at_bytes"] == 5 * MIB


def test_a_cycle_does_not_thrash(execute):
    """Evicting the least recently used would bring all ten back in every round."""
    rounds = 20
    execute.run(execute.client("cycle", 10, MIB, rounds), "--memory", "8M")
    assert execute.report["restored_bytes"] <= 3 * MIB * rounds


@pytest.mark.parametrize("limit", ["budget", "card"])
@pytest.mark.parametrize("fitting", [0, 2])
def test_overflow_of_one_launch_is_used_on_the_host(execute, limit, fitting):
    room = fitting * MIB + KIB
    if limit == "card":
        execute.use_card(room)
    execute.run(execute.client("overflow"), *(["--memory", room] if limit == "budget" else []))
    assert sum(buffer["host_launches"] for buffer in execute.report["buffers"]) == 3 - fitting


@pytest.mark.usefixtures("any_kernels")
@pytest.mark.parametrize("scenario", ["gated", "callbacks"])
def test_ordering_survives_spilling(execute, scenario):
    execute.run(execute.client(scenario), "--memory", "2M")
    assert execute.report["peak_device_bytes"] == 2 * MIB
    assert execute.report["restored_bytes"] > 0


@pytest.mark.usefixtures("any_kernels")
@pytest.mark.parametrize("route", range(4), ids=["direct", "marker", "two queues", "out of order"])
def test_commands_behind_an_unset_user_event_are_not_waited_for(execute, route):
    execute.use_card(GIB, tells_polls=1)
    assert execute.run(execute.client("blocked", route), "--memory", MIB).stdout == ""
    assert sum(buffer["host_launches"] for buffer in execute.report["buffers"]) == 3


@pytest.mark.usefixtures("any_kernels")
def test_a_long_callback_does_not_hang_the_search_for_room(execute):
    execute.run(execute.client("stalled"), "--memory", "2M")
    assert execute.report["peak_requested_bytes"] == 3 * MIB


@pytest.mark.usefixtures("any_kernels")
@pytest.mark.parametrize("through_thread", [0, 1], ids=["itself", "through a thread"])
@pytest.mark.parametrize("milliseconds", [100, 1500])
def test_a_native_kernel_may_call_opencl_while_room_is_made(execute, milliseconds, through_thread):
    execute.environment["POCL_MAX_PTHREAD_COUNT"] = "2"
    execute.run(execute.client("native", milliseconds, through_thread), "--memory", MIB + KIB)
    assert execute.report["restored_bytes"] > 0


@pytest.mark.usefixtures("any_kernels")
def test_a_short_native_kernel_may_occupy_the_drivers_only_thread(execute):
    execute.environment["POCL_MAX_PTHREAD_COUNT"] = "1"
    execute.run(execute.client("native", 10, 0), "--memory", MIB + KIB)


def test_a_move_leaves_the_flags_of_sub_buffers_alone(execute):
    program = execute.client("flags")
    assert execute.run(program, "--memory", MIB).stdout == execute.bare(program, 0).stdout
    assert execute.report["spilled_bytes"] > 0


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("budget", [20 * KIB, 150 * KIB, 300 * KIB])
def test_random_commands(execute, budget, threads):
    for seed in seeds(1):
        program = execute.client("shuffle", seed + budget, 1500, threads)
        execute.compare(program, "--memory", budget)
        assert execute.report["peak_device_bytes"] <= budget
        assert execute.report["spilled_bytes"] > 0


def test_random_commands_on_a_small_card(execute):
    for seed in seeds(2):
        program = execute.client("shuffle", seed, 1500, 1, 1)
        execute.use_card(GIB)
        expected = execute.bare(program, 0).stdout
        execute.use_card(260 * KIB)
        assert execute.run(program, "--checksum").stdout == expected
        assert execute.report["restored_bytes"] > 0


@pytest.mark.usefixtures("any_kernels")
def test_what_cannot_move_stays_and_is_counted(execute):
    execute.run(execute.client("immovable"), "--memory", "5M")
    report = execute.report
    assert (report["peak_requested_bytes"], report["peak_device_bytes"]) == (8 * MIB, 5 * MIB)
    fixed = {entry["kind"]: entry for entry in report["buffers"] if entry["anchor"]}
    assert {kind: entry["spilled_bytes"] for kind, entry in fixed.items()} == {"image": 0, "svm": 0}
    assert fixed["svm"]["kernels"] == ["step_words"]


@pytest.mark.usefixtures("any_kernels")
def test_buffers_given_to_an_extension_stay(execute):
    if not execute.run(execute.client("extension"), "--memory", "3M").stdout:
        pytest.skip("this PoCL lacks clSetContentSizeBufferPoCL")
    assert execute.report["buffers"][0]["anchor"] == "shared with an extension"


def test_shortage_lists_who_holds_what(execute):
    outcome = execute.run(execute.client("hoard"), "--memory", "3M")
    assert outcome.stdout == "2\n"
    assert_mentions(outcome.stderr, "did not fit", "run_hoard", "mapped", "SVM", "--memory")
    (shortage,) = execute.report["shortages"]
    assert (shortage["needed_bytes"], shortage["held_bytes"]) == (MIB, 3 * MIB)
    assert sorted(holder["anchor"] for holder in shortage["holders"]) == ["SVM", "SVM", "mapped"]


def test_buffers_are_refused_past_the_host_memory(execute):
    options = "--memory", "2M", "--host-memory", "3M"
    assert execute.run(execute.client("cycle", 5, MIB, 2), *options).stdout == "intact\n"
    outcome = execute.run(execute.client("cycle", 6, MIB, 2), *options, status=1)
    assert_mentions(outcome.stderr, "OpenCL error -4", "--host-memory")
    (shortage,) = execute.report["shortages"]
    assert shortage["host_is_full"]
    assert (shortage["needed_bytes"], shortage["held_bytes"]) == (MIB, 5 * MIB)
    assert len(shortage["holders"]) == 5


def test_checksum_catches_damage(execute):
    execute.use_card(GIB, damages=1)
    program = execute.client("cycle", 3, MIB, 2)
    assert "not true" in execute.run(program, "--memory", "2M", status=1).stderr
    outcome = execute.run(program, "--memory", "2M", "--checksum", status=1)
    assert_mentions(outcome.stderr, "OpenCL error -5", "checksum")
    assert execute.report["devices"][0]["damaged_moves"] == 1


def test_move_that_fails_quietly_is_noticed(execute):
    execute.command.inject(bad_write=4, fails_quietly=1)
    outcome = execute.run(execute.client("cycle", 3, MIB, 2), "--memory", "2M", status=1)
    assert "OpenCL error" in outcome.stderr
