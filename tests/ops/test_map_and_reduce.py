"""The commands `map` and `reduce`."""

import json
import math

import numpy as np
import pytest

from tests.support.command import FAILURE, KIB, WRONG_COMMAND, assert_mentions, listed_devices


def test_reduce_counts_by_position_in_one_pass(conforming):
    a, b = np.random.default_rng(1).integers(0, 3, (2, 1_000_001), np.int8)
    conforming.save(a=a, b=b)
    line = "reduce sum 'a==b' a=a.npy b=b.npy --lanes 4 --memory 400K"
    printed = conforming.line(f"{line} --report {conforming.report_path}").stdout
    assert [int(word) for word in printed.split()] == [(a == b)[k::4].sum() for k in range(4)]
    report = conforming.report
    assert (report["bytes_to_device"], report["bytes_from_device"]) == (2 * a.size, 32)
    assert report["peak_device_bytes"] <= 400 * KIB


def test_json_loses_nothing(cli):
    cli.save(x=np.array([2**64 - 2, 3, 1, 4], np.uint64), y=np.array([[0.1, -np.inf, np.nan]], "f"))
    document = json.loads(cli.line("reduce sum x x=x.npy --lanes 2 --json").stdout)
    assert document == {"schema": 1, "type": "uint64", "result": [2**64 - 1, 7]}
    document = json.loads(cli.line("reduce min y y=y.npy --lanes y.shape1 --json").stdout)
    assert document["result"] == [float(np.float32(0.1)), "-Infinity", "NaN"]


def test_map_takes_raw_files_and_typed_scalars(cli):
    x = np.arange(12, dtype=np.int16).reshape(3, 4)
    cli.save(x=x)
    np.arange(12, dtype=np.float32).tofile(cli.folder / "y.bin")
    values = "x=x.npy y=float32:y.bin a=0.5f n=x.size/2 b=uint8:200"
    cli.line(f"map '-x + a*y + n + b' {values} --type int16 -o out.npy")
    cli.assert_saved(out=(206 - x / 2).astype(np.int16))


def test_map_prints_an_expression_of_the_index(cli):
    printed = cli.line("map 'i * big' big=5000000000 --count 3 -o -").stdout
    assert printed.split() == ["0", "5000000000", "10000000000"]


@pytest.mark.parametrize(
    ("line", "status", "mention"),
    [
        ("reduce total x x=x.npy", WRONG_COMMAND, "argmax"),
        ("reduce sum x=x.npy", WRONG_COMMAND, "expression"),
        ("reduce sum i", WRONG_COMMAND, "--count"),
        ("reduce sum x x=x.npy --lanes 0", WRONG_COMMAND, "--lanes"),
        ("reduce sum x x=x.npy --type quad", WRONG_COMMAND, "float32"),
        ("reduce sum x x=x.npy --steps 2", WRONG_COMMAND, "--steps"),
        ("reduce sum x x=x.bin", WRONG_COMMAND, "x=float32:x.bin"),
        ("reduce sum x x=absent.npy", FAILURE, "absent.npy"),
        ("map x x=x.npy", WRONG_COMMAND, "-o"),
        ("map x x=x.npy -o y=y.npy", WRONG_COMMAND, "-o y.npy"),
        ("map x x=x.npy --lanes 2 -o x.npy", WRONG_COMMAND, "--lanes"),
        ("map x+y x=x.npy -o x.npy", WRONG_COMMAND, "y"),
        ("map x+a x=x.npy a=uint8:256 -o x.npy", WRONG_COMMAND, "uint8"),
        ("map x+a x=x.npy a=int32:0.5 -o x.npy", WRONG_COMMAND, "int32"),
    ],
)
def test_a_wrong_line_changes_nothing(cli, line, status, mention):
    cli.save(x=np.ones(4, np.float32))
    cli.refuses(status, cli.words(line), mention)


def test_help_lists_only_the_commands_own_options(cli):
    printed = cli.call(["reduce", "--help"]).stdout
    assert_mentions(printed, "--lanes", "--memory")
    assert "--swap" not in printed


def test_a_device_without_doubles_still_sums_accurately(cli):
    cli.environment["RUSTICL_ENABLE"] = "llvmpipe"
    devices = listed_devices(RUSTICL_ENABLE="llvmpipe")
    found = [device.id for device in devices if device.facts["platform"] == "rusticl"]
    if not found:
        pytest.skip("no Rusticl device")

    def reduce(line, status=0):
        return cli.line(f"reduce {line} --device {found[0]}", status)

    generator = np.random.default_rng(2)
    x = (generator.standard_normal(100_003) - 3).astype(np.float32)
    k = generator.integers(-(2**40), 2**62, 1000)
    cli.save(x=x, k=k, wide=np.ones(3))
    assert float(reduce("sum x x=x.npy").stdout) == pytest.approx(math.fsum(x), rel=1e-12)
    mean = sum(map(int, k)) / k.size
    assert float(reduce("mean k k=k.npy").stdout) == pytest.approx(mean, rel=1e-12)
    assert_mentions(reduce("sum wide wide=wide.npy", WRONG_COMMAND).stderr, "wide", "doubles")
