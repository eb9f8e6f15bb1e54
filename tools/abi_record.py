"""Records the library's binary interface as a list of facts, and finds breaks between two lists.

Types come from the header's text and numbers from a program compiled against it, so the record is
the same under every compiler for 64-bit Linux. Debug information would differ between compilers.
"""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tools.header import HEADER, ROOT, Declaration, read, spelling

LIBRARY = ROOT / os.environ.get("SPILLWAY_BUILD", "build") / "lib" / "libspillway.so.0"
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
    "spw_pass_end",
    "spw_plan",
    "spw_probe",
    "spw_report",
    "spw_signature",
    "spw_trace_event",
    "spw_use",
}

# A subject, such as "field spw_span.end", and what is true of it, such as "at 8, int64_t".
Facts = dict[str, str]


def _templates(declaration: Declaration) -> Iterator[tuple[str, ...]]:
    """Each fact as a printf format, and then the C expressions for the format's numbers."""
    match declaration:
        case "macro", name, text:
            yield (f"macro {name}: {text or 'empty'}",)
        case "enum", name, values:
            yield f"enum {name}: %lld bytes", f"sizeof({name})"
            for value in values:
                yield f"value {name}.{value}: %lld", value
        case "struct", name, fields:
            size, alignment = f"sizeof({name})", f"_Alignof({name})"
            yield f"struct {name}: %lld bytes, aligned to %lld", size, alignment
            for field, ctype in fields.items():
                offset = f"offsetof({name}, {field})"
                yield f"field {name}.{field}: at %lld, {spelling(ctype)}", offset
        case kind, name, ctype:
            yield (f"{kind} {name}: {spelling(ctype)}",)


def _output(*words: str | Path) -> str:
    return subprocess.check_output(words, text=True)


def parse(lines: str) -> Facts:
    return dict(line.split(": ", 1) for line in lines.splitlines() if not line.startswith("#"))


def header_facts(header: str) -> Facts:
    prints = "".join(
        f'printf("{template}\\n"{"".join(f", (long long){n}" for n in numbers)});\n'
        for declaration in read(header)
        for template, *numbers in _templates(declaration)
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
    """A function counts only if it is exported. Without an MPI library, MPI's all count."""
    headers = "".join(path.read_text() for path in (HEADER, MPI_HEADER) if path.exists())
    facts = header_facts(headers.replace("#include <spillway.h>", ""))
    functions = {key.split()[1] for key in facts if key.startswith("function ")}
    absent = functions - _exported(LIBRARY)
    mpi = LIBRARY.with_name(LIBRARY.name.replace("spillway", "spillway_mpi"))
    absent -= _exported(mpi) if mpi.exists() else {name for name in absent if "_mpi_" in name}
    (soname,) = re.findall(r"SONAME +(\S+)", _output("objdump", "-p", LIBRARY))
    return {"soname": soname} | {key: facts[key] for key in facts if key.split()[1] not in absent}


def _number(fact: str) -> int:
    return int(re.findall(r"\d+", fact)[0])


def _first_free_byte(struct: str, old: Facts) -> int | None:
    """Where new fields may start. Old callers leave junk in the padding that their size covers."""
    if old.get(f"field {struct}.size") == "at 0, size_t":
        return _number(old[f"struct {struct}"])
    if struct in LIBRARY_OWNED:
        return 1 + max(_number(old[key]) for key in old if key.startswith(f"field {struct}."))
    return None


def breaks(old: Facts, new: Facts) -> Iterator[str]:
    """The changes that could break a program that was built against `old`."""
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
