"""Writes the Python package's ctypes declarations from spillway.h.

The result is committed, so that building a wheel and checking types need no generator.
"""

import re
from itertools import takewhile
from typing import Any

from pycparser import c_ast

from tools.header import HEADER, ROOT, CType, read, spelling

MODULE = ROOT / "python" / "spillway" / "_abi.py"
OPENING = '''\
"""spillway.h in ctypes' terms, less the hooks for MPI. `./dev abi` generates this file."""

import enum
from ctypes import CFUNCTYPE, POINTER, Structure, c_bool, c_char, c_double, c_int
from ctypes import c_char_p as string
from ctypes import c_int64 as i64
from ctypes import c_size_t as size_t
from ctypes import c_uint32 as u32
from ctypes import c_uint64 as u64
from ctypes import c_void_p as handle
from typing import Any
'''
BASIC_TYPES = {
    "void": "None",
    "bool": "c_bool",
    "char": "c_char",
    "double": "c_double",
    "int": "c_int",
    "int64_t": "i64",
    "size_t": "size_t",
    "uint32_t": "u32",
    "uint64_t": "u64",
}
# `global` is a keyword in Python.
RENAMED_FIELDS = {"global": "global_size", "local": "local_size"}
# A callback's type is named after its field, unless another struct has a field of that name.
RENAMED_CALLBACKS = {
    "spw_kernel_options.found": "name",
    "spw_kernel_options.read": "source",
    "spw_probe_options.progress": "probe",
}

# How the module writes each of the header's types. An opaque struct is "None", as void is.
Names = dict[str, str]


def _class_name(c_name: str) -> str:
    return c_name.removeprefix("spw_").title().replace("_", "")


def _expression(ctype: CType, names: Names) -> str:
    match ctype:
        case c_ast.ArrayDecl():
            return f"{_expression(ctype.type, names)} * {ctype.dim.value}"
        case c_ast.PtrDecl(type=c_ast.FuncDecl()):
            return f"CFUNCTYPE({', '.join(_signature(ctype.type, names))})"
        case c_ast.PtrDecl():
            target = _expression(ctype.type, names)
            return {"None": "handle", "c_char": "string"}.get(target, f"POINTER({target})")
    return names[spelling(ctype).removeprefix("const ")]


def _signature(function: Any, names: Names) -> list[str]:
    """The type of the result, and then those of the parameters."""
    parameters = [_expression(parameter.type, names) for parameter in function.args.params]
    return [_expression(function.type, names), *([] if parameters == ["None"] else parameters)]


def _enum(enum: str, values: dict[str, int]) -> str:
    """Members lose the words that they all start with, and statuses lose ERROR_ too."""
    columns = zip(*(name.split("_")[:-1] for name in values), strict=False)
    shared = "".join(f"{words[0]}_" for words in takewhile(lambda c: len(set(c)) == 1, columns))
    members = "".join(
        f"    {name.removeprefix(shared).removeprefix('ERROR_')} = {value}\n"
        for name, value in values.items()
    )
    return f"class {_class_name(enum)}(enum.IntEnum):\n{members}"


def _struct(struct: str, members: dict[str, CType], names: Names) -> list[str]:
    """The types of the struct's callbacks, and then its class."""
    callbacks, fields = "", ""
    for name, ctype in members.items():
        written = _expression(ctype, names)
        if written.startswith("CFUNCTYPE"):
            stem = RENAMED_CALLBACKS.get(f"{struct}.{name}", name)
            callbacks += f"{_class_name(stem)}Callback = {written}\n"
            written = f"{_class_name(stem)}Callback"
        fields += f'        ("{RENAMED_FIELDS.get(name, name)}", {written}),\n'
    return [callbacks, f"class {names[struct]}(Structure):\n    _fields_ = (\n{fields}    )\n"]


def for_python(header: str) -> str:
    """The header without the section that libspillway_mpi is built on, which Python never calls."""
    return re.sub(r"(?s)/\* ---- Sharing launches among processes .*?(?=/\* ---- )", "", header)


def module_text(header: str) -> str:
    names, opening, blocks, prototypes = dict(BASIC_TYPES), OPENING, [], ""
    for declaration in read(for_python(header)):
        match declaration:
            case "macro", name, text if text:
                opening += f"\n{name.removeprefix('SPW_')} = {text}\n"
            case "enum", name, values:
                names[name] = "c_int"
                blocks.append(_enum(name, values))
            case "struct", name, members:
                names[name] = _class_name(name)
                blocks += _struct(name, members, names)
            case "type", name, c_ast.PtrDecl() as ctype:
                names[name] = f"{_class_name(name)}Callback"
                blocks.append(f"{names[name]} = {_expression(ctype, names)}\n")
            case "type", name, _:
                names[name] = "None"
            case "function", name, ctype:
                types = _signature(ctype, names)
                prototypes += f'    "{name}": ({", ".join(types)}{"," * (len(types) == 1)}),\n'
    table = (
        "# The type of each function's result, and then those of its parameters.\n"
        f"PROTOTYPES: dict[str, tuple[Any, ...]] = {{\n{prototypes}}}\n"
    )
    return "\n\n".join(filter(None, [opening, *blocks, table]))


if __name__ == "__main__":
    MODULE.write_text(module_text(HEADER.read_text()))
