"""Reads the declarations of a public header, with the C preprocessor and pycparser."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pycparser import CParser, c_ast

ROOT = Path(__file__).resolve().parent.parent
HEADER = ROOT / "include" / "spillway.h"

# The system's headers use extensions that pycparser cannot read, so they are left out. The parser
# only has to know that these names are types.
STANDARD_TYPES = ("bool", "size_t", "int64_t", "uint32_t", "uint64_t")

# A type as pycparser gives it: a chain of PtrDecl, ArrayDecl and FuncDecl that ends in a TypeDecl.
CType = Any


class Declaration(NamedTuple):
    """The `body` of a macro is its text, that of an enum its values by name, and that of a struct
    each field's CType by name. A function has a CType, and so has a "type", which is the typedef of
    an opaque struct or of a pointer to a function."""

    kind: Literal["macro", "enum", "struct", "type", "function"]
    name: str
    body: Any


def _values(enum: Any) -> Iterator[tuple[str, int]]:
    number = -1
    for member in enum.values.enumerators:
        number = int(member.value.value, 0) if member.value else number + 1
        yield member.name, number


def _declaration(node: Any) -> Declaration:
    match node:
        case c_ast.Typedef(type=c_ast.TypeDecl(type=c_ast.Enum() as enum)):
            return Declaration("enum", node.name, dict(_values(enum)))
        case c_ast.Typedef(type=c_ast.TypeDecl(type=c_ast.Struct(decls=[*fields]))):
            return Declaration("struct", node.name, {field.name: field.type for field in fields})
        case c_ast.Typedef():
            return Declaration("type", node.name, node.type)
        case c_ast.Decl(type=c_ast.FuncDecl()):
            return Declaration("function", node.name, node.type)
    raise ValueError(f"cannot read the declaration of {node.name}")


def read(header: str) -> list[Declaration]:
    """The SPW_ macros of a header's text, and then its declarations in order."""
    text = re.sub(r"(?m)^#include .*", "", header)
    code = subprocess.check_output(["cc", "-E", "-P", "-dD", "-"], input=text, text=True)
    macros = re.findall(r"(?m)^#define (SPW_\w+) *(.*)", code)
    prelude = f"typedef int {', '.join(STANDARD_TYPES)};"
    nodes = CParser().parse(prelude + re.sub(r"(?m)^#.*", "", code)).ext[len(STANDARD_TYPES) :]
    return [*(Declaration("macro", *macro) for macro in macros), *map(_declaration, nodes)]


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
