"""Draws the README's chart from the JSON of `./dev bench --json`.

Of several files, the last that has a figure wins, so a repeated benchmark can follow a full run.
"""

import argparse
import dataclasses
import json
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path

# For each heading, the benchmark's rows and their labels.
SECTIONS = {
    "One pass: share of the bus's speed": {
        "owned: read": "Read an array",
        "owned: read and write": "Read and write an array",
        "reduce: streamed, lanes=1": "Sum",
        "int convolution": "3x3 convolution",
    },
    "Many steps: share of the speed with all data on the card": {
        "2-D stencil": "2-D stencil",
        "3-D stencil": "3-D stencil",
        "FDTD": "FDTD, three kernels",
        "lattice Boltzmann": "Lattice Boltzmann",
    },
}
BACK_ENDS = {"cuda": ("CUDA", "#2f81f7"), "opencl": ("OpenCL", "#d9822b")}

WIDTH, MARGIN, BARS_LEFT, BARS_WIDTH = 720, 20, 190, 400
BAR, BAR_PITCH, ROW_PITCH, HEADING_PITCH = 12, 15, 40, 30
# The picture brings its own background, since a page's theme need not be the system's.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.bold { font-weight: 600 } .small { font-size: 11px }
.page { fill: #ffffff } .track { fill: #8b949e; fill-opacity: 0.2 }
@media (prefers-color-scheme: dark) { text { fill: #e6edf3 } .page { fill: #0d1117 } }
"""


@dataclasses.dataclass(frozen=True)
class Result:
    share: float
    rate: str
    card: str


Results = dict[tuple[str, str], Result]  # by the row's name and the back end


def read(path: Path) -> Results:
    record = json.loads(path.read_text())
    if record["scale"] < 1:
        sys.exit(f"{path} is from a smoke test, whose figures do not count")
    cards = {device["id"]: device["name"] for device in record["devices"]}
    return {
        (row["name"], row["device"].split(":")[0]): Result(
            row["figures"]["ratio"], row["measured"], cards[row["device"]]
        )
        for row in record["rows"]
        if "ratio" in row["figures"] and any(row["name"] in rows for rows in SECTIONS.values())
    }


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}">{escape(words)}</text>'


def _box(x: float, y: float, width: float, paint: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{BAR}" rx="2" {paint}/>'


def _row(name: str, label: str, results: Results, top: int) -> Iterator[str]:
    yield _text(MARGIN, top + 18, label)
    for index, (back_end, (_, colour)) in enumerate(BACK_ENDS.items()):
        y, caption = top + index * BAR_PITCH, "not measured"
        yield _box(BARS_LEFT, y, BARS_WIDTH, 'class="track"')
        if result := results.get((name, back_end)):
            yield _box(BARS_LEFT, y, BARS_WIDTH * min(result.share, 1), f'fill="{colour}"')
            caption = f"{result.share:.0%}, {result.rate}"
        yield _text(BARS_LEFT + BARS_WIDTH + 8, y + 10, caption, "small")


def _legend(results: Results, top: int) -> Iterator[str]:
    for index, (back_end, (title, colour)) in enumerate(BACK_ENDS.items()):
        cards = sorted({result.card for key, result in results.items() if key[1] == back_end})
        y = top + index * BAR_PITCH
        yield _box(BARS_LEFT, y, BAR, f'fill="{colour}"')
        yield _text(BARS_LEFT + 18, y + 10, f"{title}: {', '.join(cards) or 'none'}", "small")


def draw(results: Results) -> str:
    shapes, y = [], MARGIN
    measured = {name for name, _ in results}
    for heading, labels in SECTIONS.items():
        if names := [name for name in labels if name in measured]:
            shapes.append(_text(MARGIN, y + 14, heading, "bold"))
            y += HEADING_PITCH
        for name in names:
            shapes += _row(name, labels[name], results, y)
            y += ROW_PITCH
    shapes += _legend(results, y + 4)
    height = y + len(BACK_ENDS) * BAR_PITCH + MARGIN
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
