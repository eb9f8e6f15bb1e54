"""The README's chart shows the benchmark's figures, and no others."""

import json
from xml.etree import ElementTree

import pytest

from bench import chart
from bench.support.table import Row, compare_rates


def record(folder, scale):
    rows = [
        vars(compare_rates("FDTD", 30e9, ("in-core", 40e9), 0.7)) | {"device": "cuda:0"},
        vars(Row("FDTD", verdict="FAILED", device="opencl:1")),
    ]
    devices = [{"id": "cuda:0", "name": "A <card>"}, {"id": "opencl:1", "name": "Another"}]
    path = folder / "bench.json"
    path.write_text(json.dumps({"scale": scale, "devices": devices, "rows": rows}))
    return path


def test_a_bar_is_as_long_as_its_share_and_a_failure_has_none(tmp_path):
    picture = ElementTree.fromstring(chart.draw(chart.read(record(tmp_path, 1))))
    widths = [float(box.get("width")) for box in picture.iterfind("{*}rect[@fill]")]
    assert widths == [0.75 * chart.BARS_WIDTH, chart.BAR, chart.BAR]
    assert {"75%, 30.0 GB/s", "not measured", "CUDA: A <card>"} <= set(picture.itertext())


def test_a_smoke_test_is_not_drawn(tmp_path):
    with pytest.raises(SystemExit, match="smoke test"):
        chart.read(record(tmp_path, 0.5))
