"""Reads the declarations of a public header, with the C preprocessor and pycparser."""

import dataclasses
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pycparser import CParser, c_ast

ROOT = Path(__file__).resolve().parent.parent
HEADER = ROOT / "include" / "spillway.h"

# The system's headers use extensions that pycparser cannot read, so they are left out. The parser
# only has to know that these names are types.
STANDARD_TYPES = ("bool", "size_t", "int64_t", "uint32_t", "uint64_t")

# A type as pycparser gives it: a chain of PtrDecl, ArrayDecl and FuncDecl that ends in a TypeDecl.
CType = Any


@dataclasses.dataclass(frozen=True)
class Macro:
    name: str
    text: str


@dataclasses.dataclass(frozen=True)
class Enum:
    name: str
    values: dict[str, int]


@dataclasses.dataclass(frozen=True)
class Struct:
    name: str
    fields: dict[str, CType]


@dataclasses.dataclass(frozen=True)
class Alias:
    """The typedef of an opaque struct or of a pointer to a function."""

    name: str
    type: CType


@dataclasses.dataclass(frozen=True)
class Function:
    name: str
    type: CType


Declaration = Macro | Enum | Struct | Alias | Function


def _values(enum: Any) -> Iterator[tuple[str, int]]:
    number = -1
    for member in enum.values.enumerators:
        number = int(member.value.value, 0) if member.value else number + 1
        yield member.name, number


def _declaration(node: Any) -> Declaration:
    match node:
        case c_ast.Typedef(type=c_ast.TypeDecl(type=c_ast.Enum() as enum)):
            return Enum(node.name, dict(_values(enum)))
        case c_ast.Typedef(type=c_ast.TypeDecl(type=c_ast.Struct(decls=[*fields]))):
            return Struct(node.name, {field.name: field.type for field in fields})
        case c_ast.Typedef():
            return Alias(node.name, node.type)
        case c_ast.Decl(type=c_ast.FuncDecl()):
            return Function(node.name, node.type)
    raise ValueError(f"cannot read the declaration of {node.name}")


def read(header: str) -> list[Declaration]:
    """The SPW_ macros of a header's text, and then its declarations in order."""
    text = re.sub(r"(?m)^#include .*", "", header)
    code = subprocess.check_output(["cc", "-E", "-P", "-dD", "-"], input=text, text=True)
    macros = [Macro(*found) for found in re.findall(r"(?m)^#define (SPW_\w+) *(.*)", code)]
    prelude = f"typedef int {', '.join(STANDARD_TYPES)};"
    nodes = CParser().parse(prelude + re.sub(r"(?m)^#.*", "", code)).ext
    return [*macros, *map(_declaration, nodes[len(STANDARD_TYPES) :])]


def spelling(ctype: CType, declarator: str = "") -> str:
    """The type as a cast would write it. `declarator` is what outer levels have spelt so far."""
    match ctype:
        case c_ast.PtrDecl():
            pointer = "*" + " ".join([*ctype.quals, declarator])
            is_plain = isinstance(ctype.type, c_ast.TypeDecl | c_ast.PtrDecl)
            return spelling(ctype.type, pointer if is_plain else f"({pointer})")
        case c_ast.ArrayDecl():
            return spelling(ctype.type, f"{declarator}[{ctype.dim.value}]")
        case c_ast.FuncDecl():
            parameters = ", ".join(spelling(parameter.type) for parameter in ctype.args.params)
            return spelling(ctype.type, f"{declarator}({parameters})")
    named = ctype.type
    words = ["struct", named.name] if isinstance(named, c_ast.Struct) else named.names
    return " ".join([*ctype.quals, *words, declarator]).strip().replace(" [", "[")
