"""The library's binary interface as a list of facts. Run this module to record it anew.

Types come from the header's text and numbers from a program compiled against it, so the record is
the same under every compiler for 64-bit Linux. Debug information would differ between them.
"""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tests.support.paths import LIBRARY, ROOT

HEADER = ROOT / "include" / "spillway.h"
MPI_HEADER = ROOT / "src" / "mpi" / "spillway_mpi.h"
RECORD = ROOT / "packaging" / "spillway.abi"

# Callers reach these only through a pointer that the library gave them, one at a time. Any other
# struct may grow only if it starts with its size.
LIBRARY_OWNED = {
    "spw_array_info",
    "spw_call_info",
    "spw_device_info",
    "spw_device_report",
    "spw_finding",
    "spw_kernel_plan",
    "spw_mpi_info",
    "spw_parameter",
    "spw_plan",
    "spw_probe",
    "spw_report",
    "spw_signature",
    "spw_trace_event",
    "spw_use",
}

Facts = dict[str, str]
# What it is about, its text, and C expressions for the numbers that the text has a %lld for.
Question = tuple[str, str, list[str]]


def _match(pattern: str, text: str) -> tuple[str, ...]:
    if not (found := re.fullmatch(pattern, text.strip())):
        raise ValueError(f"cannot record this declaration: {text}")
    return found.groups()


def _unnamed(parameters: str) -> str:
    return re.sub(r"(?<=\w) \w+(?=[,)\[])|(?<=\*)\w+(?=[,)\[])", "", parameters)


def _members(declaration: str) -> Iterator[tuple[str, str]]:
    """The names and types in `uint64_t a[3], *b` or in `void (*f)(int x)`."""
    if "(" in declaration:
        result, name, parameters = _match(r"(.*?)\(\*(\w+)\)(\(.*\))", declaration)
        yield name, f"{result}(*){_unnamed(parameters)}"
        return
    base, declarators = _match(r"((?:const |struct |unsigned )*\w+) (.*)", declaration)
    for declarator in declarators.split(","):
        stars, name, lengths = _match(r"((?:\*|const )*)(\w+)((?:\[\w+\])*)", declarator)
        yield name, f"{base} {stars}".strip() + lengths


def _about_struct(struct: str, body: str) -> Iterator[Question]:
    yield (
        f"struct {struct}",
        "%lld bytes, aligned to %lld",
        [
            f"sizeof({struct})",
            f"_Alignof({struct})",
        ],
    )
    for declaration in filter(str.strip, body.split(";")):
        for name, spelling in _members(declaration):
            yield f"field {struct}.{name}", f"at %lld, {spelling}", [f"offsetof({struct}, {name})"]


def _about(declaration: str) -> Iterator[Question]:
    if found := re.fullmatch(r"typedef struct \w+ \{(.*)\} (\w+)", declaration):
        yield from _about_struct(found[2], found[1])
    elif found := re.fullmatch(r"typedef enum \w+ \{(.*)\} (\w+)", declaration):
        yield f"enum {found[2]}", "%lld bytes", [f"sizeof({found[2]})"]
        for name in re.findall(r"(?:^|,) (\w+)", found[1]):
            yield f"value {found[2]}.{name}", "%lld", [name]
    elif declaration.startswith("typedef "):
        for name, spelling in _members(declaration.removeprefix("typedef ")):
            yield f"type {name}", spelling, []
    else:
        result, name, parameters = _match(r"([\w *]*?)(spw_\w+)(\(.*\))", declaration)
        yield f"function {name}", result + _unnamed(parameters), []


def _questions(header: str) -> Iterator[Question]:
    code = re.sub(r"/\*.*?\*/|//[^\n]*|#ifdef __cplusplus.*?#endif", " ", header, flags=re.DOTALL)
    for name, value in re.findall(r"^#define (SPW_\w+)(.*)", code, re.MULTILINE):
        yield f"macro {name}", value.strip() or "empty", []
    code = " ".join(re.sub(r"^#.*", "", code, flags=re.MULTILINE).split()).replace("( ", "(")
    for declaration in re.findall(r"(?:[^;{]|\{[^}]*\})+", code):
        yield from _about(declaration.strip())


def _output(*words: str | Path) -> str:
    return subprocess.check_output(words, text=True)


def parse(lines: str) -> Facts:
    return dict(line.split(": ", 1) for line in lines.splitlines() if not line.startswith("#"))


def header_facts(header: str) -> Facts:
    prints = "".join(
        f'printf("{subject}: {text}\\n"{"".join(f", (long long){n}" for n in numbers)});\n'
        for subject, text, numbers in _questions(header)
    )
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "facts.c"), Path(folder, "facts")
        source.write_text(f"{header}\n#include <stdio.h>\nint main(void) {{\n{prints}}}\n")
        _output("cc", "-o", program, source)
        return parse(_output(program))


def _exported(library: Path) -> set[str]:
    symbols = _output("nm", "--dynamic", "--defined-only", "--format=posix", library)
    return {line.split()[0] for line in symbols.splitlines()}


def current_facts() -> Facts:
    """A function counts only if it is exported. Where MPI is missing, its header is believed."""
    headers = "".join(path.read_text() for path in (HEADER, MPI_HEADER) if path.exists())
    facts = header_facts(headers.replace("#include <spillway.h>", ""))
    functions = {key.split()[1] for key in facts if key.startswith("function ")}
    absent = functions - _exported(LIBRARY)
    mpi = LIBRARY.with_name(LIBRARY.name.replace("spillway", "spillway_mpi"))
    absent -= _exported(mpi) if mpi.exists() else {name for name in absent if "_mpi_" in name}
    (soname,) = re.findall(r"SONAME +(\S+)", _output("objdump", "-p", LIBRARY))
    return {"soname": soname} | {key: facts[key] for key in facts if key.split()[1] not in absent}


def _number(fact: str) -> int:
    return int(_match(r"\D*(\d+).*", fact)[0])


def _carries_size(struct: str, facts: Facts) -> bool:
    return facts.get(f"field {struct}.size") == "at 0, size_t"


def _first_free_byte(struct: str, old: Facts) -> int | None:
    """Where new fields may start. Old callers leave junk in the padding that their size covers."""
    if _carries_size(struct, old):
        return _number(old[f"struct {struct}"])
    if struct in LIBRARY_OWNED:
        return 1 + max(_number(old[key]) for key in old if key.startswith(f"field {struct}."))
    return None


def breaks(old: Facts, new: Facts) -> Iterator[str]:
    """What a program that was built against `old` could trip over."""
    for subject, fact in old.items():
        kind, _, name = subject.partition(" ")
        if subject not in new:
            yield f"{subject} is gone"
        elif new[subject] != fact and (kind != "struct" or _first_free_byte(name, old) is None):
            yield f"{subject} was '{fact}' and is '{new[subject]}'"
    for subject in sorted(new.keys() - old.keys()):
        kind, _, name = subject.partition(" ")
        struct = name.partition(".")[0]
        if kind == "field" and f"struct {struct}" in old:
            start = _first_free_byte(struct, old)
            if start is None or _number(new[subject]) < start:
                yield f"{subject} is new, where the struct cannot grow"


def main() -> None:
    facts = current_facts()
    for line in breaks(parse(RECORD.read_text()), facts):
        print(f"accepted a break: {line}")
    lines = "".join(f"{subject}: {fact}\n" for subject, fact in facts.items())
    RECORD.write_text(f"# The library's interface on 64-bit Linux, written by ./dev abi.\n{lines}")


if __name__ == "__main__":
    main()
