"""The README's chart shows the benchmark's figures, and no others."""

import json
from xml.etree import ElementTree

import pytest

from bench import chart
from bench.support.bus import share_of_bus
from bench.support.table import FAILED, MET, compare_rates, with_first_run


def picture_of(folder, rows, scale=1):
    """`rows` has a row for each device."""
    devices = [{"id": "cuda:0", "name": "A <card>"}, {"id": "opencl:1", "name": "Another"}]
    rows = [vars(row) | {"device": device} for device, row in rows.items()]
    path = folder / "bench.json"
    path.write_text(json.dumps({"scale": scale, "devices": devices, "rows": rows}))
    return ElementTree.fromstring(chart.draw(chart.read(path)))


def shares_of(picture):
    bars = picture.findall("{*}rect[@fill]")[: -len(chart.BACK_ENDS)]
    return [float(bar.get("width")) / chart.TRACK_WIDTH for bar in bars]


def test_a_first_run_has_a_bar_of_its_own_and_no_bar_is_cut_short(tmp_path):
    row = with_first_run(compare_rates("FDTD", 50e9, ("in-core", 40e9), 0.7), 3, 5, "with pinning")
    picture = picture_of(tmp_path, {"cuda:0": row})
    assert shares_of(picture) == [1.25, 0.75]
    captions = {"75% first, 125% later", "not measured", "CUDA: A <card>"}
    assert captions <= set(picture.itertext())


def test_a_share_above_the_bus_fails_and_is_not_drawn(tmp_path):
    rates = {"cuda:0": 38e9, "opencl:1": 41e9}
    rows = {device: share_of_bus("owned: read", rate, 40e9, 0.9) for device, rate in rates.items()}
    assert [row.verdict for row in rows.values()] == [MET, FAILED]
    picture = picture_of(tmp_path, rows)
    assert shares_of(picture) == [0.95]
    assert {"95%", "not measured"} <= set(picture.itertext())


def test_a_program_for_one_back_end_has_one_bar(tmp_path):
    row = compare_rates("exec: PyTorch training, against bare", 1, ("bare", 4), None)
    picture = picture_of(tmp_path, {"cuda:0": row})
    assert shares_of(picture) == [0.25]
    assert "not measured" not in picture.itertext()


def test_a_smoke_test_is_not_drawn(tmp_path):
    with pytest.raises(SystemExit, match="smoke test"):
        picture_of(tmp_path, {}, scale=0.5)
