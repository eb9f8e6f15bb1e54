"""Measures Spillway on every GPU and prints a Markdown table. It builds nothing.

At full scale it needs 26 GiB on the card, 64 GiB of host memory and 18 GiB in TMPDIR.
Exit status: 0 if every benchmark that could run gave right results and met its target, 1 if one
failed, 3 if one only missed its target.
"""

import argparse
import dataclasses
import fractions
import json
import math
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import spillway
from bench.runner import BENCHMARKS, run_jobs
from bench.support import data, table
from bench.support.setting import Setting
from spillway._abi import DeviceType
from tests.support import c_api
from tests.support.cuda_double import CUDA_DOUBLE_NAME

SMALLEST_SCALE = fractions.Fraction(1, 1024)


def _parser() -> argparse.ArgumentParser:
    listing = "\n".join(f"  {name:14} {run.__doc__}" for name, run in BENCHMARKS.items())
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        epilog=f"benchmarks:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="BENCHMARK", help="default: all")
    parser.add_argument("--device", help="ids with commas, such as cuda:0; default: every GPU")
    parser.add_argument(
        "--scale",
        type=fractions.Fraction,
        default=1,
        help=f"shrinks every size, down to {SMALLEST_SCALE}, for a smoke test that does not count",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure here")
    parser.add_argument(
        "--limit",
        type=float,
        default=120,
        metavar="SECONDS",
        help="for one benchmark on one device; default: %(default)s",
    )
    parser.add_argument(
        "--total-limit", type=float, default=math.inf, metavar="SECONDS", help="for all of them"
    )
    return parser


def _choose_devices(wanted: str | None, smoke_test: bool) -> list[SimpleNamespace]:
    present = {device.id: device for device in c_api.devices()}
    if any(device.name == CUDA_DOUBLE_NAME for device in present.values()):
        sys.exit("the tests' double has replaced the CUDA driver, so nothing was measured")
    if wanted:
        if missing := [name for name in wanted.split(",") if name not in present]:
            sys.exit(f"no device {missing[0]}; there are: {', '.join(present) or 'none'}")
        return [present[name] for name in wanted.split(",")]
    gpus = [device for device in present.values() if device.type == DeviceType.GPU]
    chosen = gpus or (list(present.values())[:1] if smoke_test else [])
    if not chosen:
        sys.exit(f"no GPU, so nothing was measured; --scale {SMALLEST_SCALE} runs a smoke test")
    return chosen


def _measure(options: argparse.Namespace, devices: list[SimpleNamespace]) -> list[table.Row]:
    counts, start = options.scale >= 1, time.perf_counter()
    done: list[table.Row] = []
    record = {"schema": 1, "scale": float(options.scale), "devices": [vars(d) for d in devices]}
    with tempfile.TemporaryDirectory(prefix="spillway-bench-") as folder:
        settings = [Setting(device.id, float(options.scale), Path(folder)) for device in devices]
        jobs = [(name, setting) for name in options.names or BENCHMARKS for setting in settings]
        for row in run_jobs(jobs, options.limit, options.total_limit):
            if not counts and row.verdict in (table.MET, table.MISSED):
                row.verdict = table.NOT_COUNTED
            row.figures["at_seconds"] = time.perf_counter() - start
            done.append(row)
            print(row.markdown(), flush=True)
            # The file is written after every row, so that an interrupted run leaves its figures.
            if options.json:
                record["rows"] = [dataclasses.asdict(each) for each in done]
                options.json.write_text(json.dumps(record, indent=1) + "\n")
    print(f"\nMeasured in {time.perf_counter() - start:.0f} s.")
    return done


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in BENCHMARKS]:
        parser.error(f"no benchmark '{unknown[0]}'; there are: {', '.join(BENCHMARKS)}")
    if options.scale < SMALLEST_SCALE:
        parser.error(f"the scale must be at least {SMALLEST_SCALE}")
    devices = _choose_devices(options.device, smoke_test=options.scale < 1)
    for device in devices:
        print(f"- {device.id}: {device.name}, driver {device.driver}")
    print(f"- Spillway {spillway.version()}, {data.THREADS} host threads")
    if options.scale < 1:
        print(f"\n**Smoke test at scale {options.scale}: these figures do not count.**")
    print(f"\n{table.HEADER}", flush=True)
    verdicts = {row.verdict for row in _measure(options, devices)}
    return 1 if table.FAILED in verdicts else 3 if table.MISSED in verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
