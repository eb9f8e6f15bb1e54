"""Runs `spillway infer` over other people's OpenCL kernels, and counts those that stream.

Each folder is searched for .cl files and for CLBlast's library, whose kernels are strings. Debian's
packages need not be installed:

    apt-get download darktable libclblast1 piglit
    for name in darktable libclblast1 piglit; do dpkg-deb -x "$name"_*.deb "$name"; done
    python3 -m tools.survey darktable libclblast1
    python3 -m tools.survey --sample 30 piglit/usr/lib/*/piglit/{tests,generated_tests}

A kernel streams if some array's range moves with the work-item, and no array is kept whole.
Accumulators, tables in constant memory and fixed ranges do not count against it. Any other table
does, since a declaration cannot tell it from a large array, and so does a written range that may
overlap another group's.
"""

import argparse
import os
import random
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tools.header import ROOT

COMMAND = ROOT / os.environ.get("SPILLWAY_BUILD", "build") / "bin" / "spillway"
SECONDS_FOR_A_KERNEL = 30

COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
KERNEL = re.compile(r"\b(?:__)?kernel\s[^{;]*?void\s+(\w+)\s*\(([^{;]*)\)\s*\{")
POSITION = re.compile(r"get_(global|group)_id")
CLBLAST_ROUTINES = "INVERT TRSV SYMM TRMM CONVGEMM GEMMBATCHED GEMMSTRIDEDBATCHED"

# The stand-in for an integer is a length, which suits none of these.
USUAL_VALUES = {
    r"(\w+_)?offset|[xy]offs|rin_[xy]|pad_[hw]|parameter|k[lu](_unused)?|d|hcomp": 0,
    r"\w+_(conjugate|transpose|rotated)|is_\w+|upper|lower|unit_diagonal|diagonal_imag_zero": 0,
    r"(\w+_)?inc|(stride|dilation|gcd)_(bez_)?[hw]": 1,
    r"kernel_[hw]|border|P|sc": 3,
    r"blocksize|current_size|num_pages": 16,
    r"(outer_)?block_size": 128,
}


@dataclass(frozen=True)
class Kernel:
    path: Path
    name: str
    integers: tuple[str, ...]
    asks_position: bool


@dataclass(frozen=True)
class Outcome:
    verdict: str
    causes: frozenset[str] = frozenset()


def end_of_block(text: str, start: int) -> int:
    """Where the block ends whose opening brace lies just before `start`."""
    depth = 1
    for brace in re.finditer(r"[{}]", text[start:]):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return start + brace.end()
    return len(text)


def kernel_bodies(text: str) -> dict[re.Match[str], str]:
    return {at: text[at.end() : end_of_block(text, at.end())] for at in KERNEL.finditer(text)}


def kernels_of(path: Path) -> Iterator[Kernel]:
    """The kernels that are spelt out in a file, which leaves out those that macros make."""
    text = helpers = COMMENT.sub("", path.read_text(errors="replace"))
    bodies = kernel_bodies(text)
    for body in bodies.values():
        helpers = helpers.replace(body, "", 1)
    for heading, body in bodies.items():
        integers = tuple(re.findall(r"int\s+(\w+)\s*(?:,|$)", heading[2]))
        yield Kernel(path, heading[1], integers, bool(POSITION.search(body + helpers)))


def with_helpers(source: str, sources: list[str]) -> list[str]:
    """A source of CLBlast's, after those that define the functions which it calls."""
    parts: list[str] = []
    for name in re.findall(r"(\w+)\(", COMMENT.sub("", source)):
        definition = re.compile(rf"INLINE_FUNC \w+ {name}\(")
        if not any(map(definition.search, [source, *parts])):
            for other in list(filter(definition.search, sources))[:1]:
                parts += [part for part in with_helpers(other, sources) if part not in parts]
    return [*parts, source]


def clblast_kernels(library: Path, scratch: Path) -> Iterator[Kernel]:
    """Each kernel once, in single precision and with the default tuning."""
    strings = (part.decode(errors="replace") for part in library.read_bytes().split(b"\0"))
    sources = sorted((s for s in strings if "__kernel" in s or "INLINE_FUNC" in s), key=len)
    preamble = next(source for source in sources if "#define INLINE_FUNC" in source)
    sources.remove(preamble)
    routines = "".join(f"#define ROUTINE_{name}\n" for name in CLBLAST_ROUTINES.split())
    seen: set[str] = set()
    for source in sources:
        text = COMMENT.sub("", "\n".join([routines, preamble, *with_helpers(source, sources)]))
        bodies = kernel_bodies(text)
        for name in [heading[1] for heading in bodies if heading[1] not in seen]:
            seen.add(name)
            # Loading compiles the whole file, which takes many seconds with a dozen products in it.
            alone = text
            for heading, body in bodies.items():
                if heading[1] != name and "#if" not in body:
                    alone = alone.replace(heading[0] + body, heading[0] + "}")
            path = scratch / f"{name}.cl"
            path.write_text(alone)
            yield next(kernel for kernel in kernels_of(path) if kernel.name == name)


def find_kernels(folder: Path, scratch: Path) -> Iterator[Kernel]:
    for path in sorted(folder.rglob("*.cl")):
        yield from kernels_of(path)
    for library in sorted(folder.rglob("libclblast.so*"))[:1]:
        yield from clblast_kernels(library, scratch)


def infer(kernel: Kernel) -> tuple[Outcome, str]:
    """The outcome, and what the command printed."""
    values = [
        f"{name}={value}"
        for name in kernel.integers
        for pattern, value in USUAL_VALUES.items()
        if re.fullmatch(pattern, name)
    ]
    words = [str(COMMAND), "infer", "--quiet", f"{kernel.path}:{kernel.name}", *values]
    try:
        done = subprocess.run(
            words, capture_output=True, text=True, timeout=SECONDS_FOR_A_KERNEL, check=False
        )
    except subprocess.TimeoutExpired:
        return Outcome("keep an array whole", frozenset(["infer takes too long to tell"])), ""
    if not done.returncode:
        return judge(done.stdout), done.stdout
    # A message ends with its cause and the way out, after the place.
    message = done.stderr.partition("spillway: error: ")[2].partition("\n")[0]
    message = message.replace(str(kernel.path), "the file").replace(kernel.name, "NAME")
    cause = message.partition(";")[0].rpartition(": ")[2].rstrip(":") or f"status {done.returncode}"
    return Outcome("cannot be loaded", frozenset([cause])), done.stderr


def judge(comment: str) -> Outcome:
    causes = set(re.findall(r"is kept whole: (?:\S+:\d+: )?([^;\n]*?)(?:;.*|\.)$", comment, re.M))
    causes.discard("it is in constant memory")
    if causes:
        return Outcome("keep an array whole", frozenset(causes))
    moves = re.search(r"spillway: .*\b[ig][012]\b", comment)
    return Outcome("stream" if moves else "index no array by position")


def print_summary(outcomes: list[Outcome]) -> None:
    verdicts = Counter(outcome.verdict for outcome in outcomes)
    for verdict, count in sorted(verdicts.items()):
        print(f"{count:6} {verdict}")
        causes = Counter(c for o in outcomes if o.verdict == verdict for c in sorted(o.causes))
        for cause, kernels in causes.most_common():
            print(f"{kernels:12} {cause}")
    if judged := verdicts["stream"] + verdicts["keep an array whole"]:
        print(f"{verdicts['stream'] / judged:6.0%} of the {judged} that index by position stream")


def survey(folder: Path, sample: int | None, verbose: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        found = list(find_kernels(folder, Path(scratch)))
        asking = tried = [kernel for kernel in found if kernel.asks_position]
        if sample is not None and sample < len(asking):
            tried = random.Random(0).sample(asking, sample)
        print(f"{folder}: {len(found)} kernels, {len(asking)} ask for their position,", end=" ")
        print(f"{len(tried)} tried", flush=True)
        outcomes = []
        for kernel in tried:
            outcome, printed = infer(kernel)
            outcomes.append(outcome)
            if verbose:
                print(f"{kernel.path.name}:{kernel.name}\n{printed}", flush=True)
        print_summary(outcomes)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--sample", type=int, help="try only so many kernels of each folder")
    parser.add_argument("--verbose", action="store_true", help="print each kernel's declaration")
    arguments = parser.parse_args()
    for folder in arguments.folders:
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder; unpack a package with dpkg-deb -x")
    for folder in arguments.folders:
        survey(folder, arguments.sample, arguments.verbose)


if __name__ == "__main__":
    main()
