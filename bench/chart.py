"""Draws the README's chart from the JSON of `./dev bench --json`.

    python3 -m bench.chart bench.json -o docs/chart.svg

Of several files, the last that has a figure wins, so a repeated benchmark can follow a full run.
"""

import argparse
import dataclasses
import json
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path

from bench.support.table import FAILED

# For each heading, the labels and the names of their rows. A tuple has the row's name for CUDA and
# for OpenCL, with None where the program exists only for the other.
SECTIONS: dict[str, dict[str, str | tuple[str | None, str | None]]] = {
    "Unchanged programs under exec: share of their speed with all data on the card": {
        "2-D stencil, 256 steps": ("exec: nvcc 2-D stencil", "exec: 2-D stencil"),
        "The same in CuPy": ("exec: CuPy 2-D stencil", None),
        "One Gaussian filter in CuPy": ("exec: CuPy Gaussian filter, against bare", None),
        "PyTorch training": ("exec: PyTorch training, against bare", None),
    },
    "Many steps of a kernel: share of its speed with all data on the card": {
        "2-D stencil": "2-D stencil",
        "3-D stencil": "3-D stencil",
        "FDTD, three kernels": "FDTD",
        "Lattice Boltzmann": "lattice Boltzmann",
        "2-D, read every 16 steps": "2-D stencil, a maximum read every 16 steps",
    },
    "One light pass: share of the bus's speed": {
        "Read an array": "owned: read",
        "Read and write an array": "owned: read and write",
        "Read a cached file, whole run": "file: read, the whole command",
    },
    "One light pass over a NumPy array: share of NumPy's speed on all cores": {
        "Sum": "ordinary: sum, against the CPU",
        "Multiply and add": "ordinary: map, against the CPU",
    },
}
BACK_ENDS = {"cuda": ("CUDA", "#2f81f7"), "opencl": ("OpenCL", "#d9822b")}
KEY = (
    "A dark bar is a first run. A light bar has its data pinned, or its kernels compiled, already."
)

WIDTH, MARGIN, BARS_LEFT = 760, 20, 230
# A track stands for 100%, and a longer bar runs past its end.
TRACK_WIDTH = 280
BAR, BAR_PITCH, ROW_GAP, HEADING_PITCH = 11, 14, 8, 28
# The picture brings its own background, since a page's theme need not be the system's.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.bold { font-weight: 600 } .small { font-size: 11px }
.page { fill: #ffffff } .track { fill: #8b949e; fill-opacity: 0.2 }
.repeated { fill-opacity: 0.45 }
@media (prefers-color-scheme: dark) { text { fill: #e6edf3 } .page { fill: #0d1117 } }
"""


@dataclasses.dataclass(frozen=True)
class Result:
    """`repeated` is None where a benchmark has only one kind of run."""

    first: float
    repeated: float | None
    card: str

    def caption(self) -> str:
        if self.repeated is None:
            return f"{self.first:.0%}"
        return f"{self.first:.0%} first, {self.repeated:.0%} later"


Results = dict[tuple[str, str], Result]  # by the row's name and the back end


def _keys(names: str | tuple[str | None, str | None]) -> list[tuple[str, str]]:
    both = (names, names) if isinstance(names, str) else names
    return [(name, back_end) for name, back_end in zip(both, BACK_ENDS, strict=True) if name]


def read(path: Path) -> Results:
    record = json.loads(path.read_text())
    if record["scale"] < 1:
        sys.exit(f"{path} is from a smoke test, whose figures do not count")
    cards = {device["id"]: device["name"] for device in record["devices"]}
    drawn = {key for rows in SECTIONS.values() for names in rows.values() for key in _keys(names)}
    results = {}
    for row in record["rows"]:
        key, figures = (row["name"], row["device"].split(":")[0]), row["figures"]
        if key in drawn and row["verdict"] != FAILED:
            repeated = figures["ratio"] if "first_ratio" in figures else None
            first = figures.get("first_ratio", figures["ratio"])
            results[key] = Result(first, repeated, cards[row["device"]])
    return results


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}">{escape(words)}</text>'


def _box(x: float, y: float, width: float, paint: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{BAR}" rx="2" {paint}/>'


def _bar(result: Result | None, colour: str, y: int) -> Iterator[str]:
    yield _box(BARS_LEFT, y, TRACK_WIDTH, 'class="track"')
    longest = 1.0
    if result:
        if result.repeated:
            paint = f'fill="{colour}" class="repeated"'
            yield _box(BARS_LEFT, y, TRACK_WIDTH * result.repeated, paint)
        yield _box(BARS_LEFT, y, TRACK_WIDTH * result.first, f'fill="{colour}"')
        longest = max(longest, result.first, result.repeated or 0)
    caption = result.caption() if result else "not measured"
    yield _text(BARS_LEFT + TRACK_WIDTH * longest + 8, y + 10, caption, "small")


def _legend(results: Results, top: int) -> Iterator[str]:
    for index, (back_end, (title, colour)) in enumerate(BACK_ENDS.items()):
        cards = sorted({result.card for key, result in results.items() if key[1] == back_end})
        y = top + index * BAR_PITCH
        yield _box(MARGIN, y, BAR, f'fill="{colour}"')
        yield _text(MARGIN + 18, y + 10, f"{title}: {', '.join(cards) or 'none'}", "small")
    yield _text(MARGIN, top + len(BACK_ENDS) * BAR_PITCH + 12, KEY, "small")


def draw(results: Results) -> str:
    shapes, y = [], MARGIN
    for heading, rows in SECTIONS.items():
        bars = {label: _keys(names) for label, names in rows.items()}
        bars = {label: keys for label, keys in bars.items() if results.keys() & keys}
        if bars:
            shapes.append(_text(MARGIN, y + 14, heading, "bold"))
            y += HEADING_PITCH
        for label, keys in bars.items():
            shapes.append(_text(MARGIN, y + 3 + len(keys) * BAR_PITCH / 2, label))
            for key in keys:
                shapes += _bar(results.get(key), BACK_ENDS[key[1]][1], y)
                y += BAR_PITCH
            y += ROW_GAP
    shapes += _legend(results, y + 4)
    height = y + (len(BACK_ENDS) + 1) * BAR_PITCH + MARGIN
    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img">',
            "<title>Spillway's speed on data larger than its budget</title>",
            f"<style>{STYLE}</style>",
            f'<rect class="page" width="{WIDTH}" height="{height}" rx="6"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", nargs="+", type=Path, metavar="JSON")
    parser.add_argument("-o", dest="picture", required=True, type=Path, metavar="SVG")
    options = parser.parse_args()
    results = {key: result for path in options.records for key, result in read(path).items()}
    if not results:
        sys.exit("none of the chart's benchmarks has a figure there")
    options.picture.write_text(draw(results))


if __name__ == "__main__":
    main()
