"""Programs built against the recorded interface must keep working, and Python must agree with C."""

import ctypes
import re
import sys

import pytest

from spillway import _abi
from tests.support.command import sanitized
from tests.support.shell import need
from tools import abi_ctypes
from tools.abi_record import RECORD, breaks, current_facts, header_facts, parse
from tools.header import HEADER

SAMPLE = """\
#include <stddef.h>
#define SPW_MOST 4
typedef enum spw_mode { SPW_A, SPW_B } spw_mode;
typedef struct spw_pair { int low; char high; } spw_pair;
typedef struct spw_options {
    size_t size;
    long first, second; /* a comment; with a semicolon */
    void (*note)(void *user, int level);
    char last;
} spw_options;
typedef struct spw_report { char kind; long counts[SPW_MOST]; int end; } spw_report;
int spw_go(const spw_options *options, spw_pair *pairs);
"""


@pytest.fixture(autouse=True)
def _tools():
    need("cc", "nm", "objdump")
    if sanitized():
        pytest.skip("the sanitizers change no interface")


def breaks_after(old, new):
    assert SAMPLE.count(old) == 1
    return "\n".join(breaks(header_facts(SAMPLE), header_facts(SAMPLE.replace(old, new))))


@pytest.mark.skipif(sys.maxsize < 2**32, reason="the record is of a 64-bit system")
def test_the_recorded_interface_still_holds():
    recorded = parse(RECORD.read_text())
    assert "function spw_launch" in recorded
    assert list(breaks(recorded, current_facts())) == []


@pytest.mark.skipif(sys.maxsize < 2**32, reason="the record is of a 64-bit system")
def test_the_record_has_every_addition():
    assert current_facts().items() - parse(RECORD.read_text()).items() == set(), "run ./dev abi"


def test_the_ctypes_declarations_are_not_stale():
    fresh = abi_ctypes.module_text(HEADER.read_text())
    assert abi_ctypes.MODULE.read_text() == fresh, "run ./dev abi"


def test_ctypes_has_the_compilers_layouts_and_values():
    numbers = {}
    for subject, fact in header_facts(abi_ctypes.for_python(HEADER.read_text())).items():
        kind, _, name = subject.partition(" spw_")
        if kind in ("struct", "field", "enum", "value"):
            class_name = name.partition(".")[0].title().replace("_", "")
            numbers.setdefault(class_name, []).append(int(re.search(r"\d+", fact)[0]))
    assert {"Options", "Status"} <= numbers.keys()
    for class_name, (size, *members) in numbers.items():
        declared = getattr(_abi, class_name)
        if issubclass(declared, ctypes.Structure):
            offsets = [getattr(declared, field).offset for field, _ in declared._fields_]
            assert (ctypes.sizeof(declared), offsets) == (size, members), class_name
        else:
            assert (ctypes.sizeof(ctypes.c_int), list(declared)) == (size, members), class_name


def test_a_break_in_the_real_header_is_caught():
    header = HEADER.read_text()
    broken = header.replace("size_t size;", "size_t size; long added;")
    assert any("spw_options" in line for line in breaks(*map(header_facts, (header, broken))))


@pytest.mark.parametrize(
    ("old", "new", "subject"),
    [
        ("int spw_go", "int spw_run", "spw_go is gone"),
        ("int spw_go", "long spw_go", "spw_go"),
        ("*pairs", "*pairs, int more", "spw_go"),
        ("*pairs", "pairs", "spw_go"),
        ("SPW_A, ", "SPW_A, SPW_NEW, ", "SPW_B"),
        ("SPW_MOST 4", "SPW_MOST 8", "SPW_MOST"),
        ("first, second", "second, first", "spw_options.first"),
        ("long first", "double first", "spw_options.second"),
        ("int level", "long level", "spw_options.note"),
        ("char last;", "", "spw_options.last is gone"),
        ("char last;", "char last, in_padding;", "spw_options.in_padding"),
        ("char kind;", "char kind, between;", "spw_report.between"),
        ("char high;", "char high; long more;", "struct spw_pair"),
        ("char high;", "char high, in_padding;", "spw_pair.in_padding"),
    ],
)
def test_a_break_is_caught(old, new, subject):
    assert subject in breaks_after(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("int spw_go", "void spw_stop(void); int spw_go"),
        ("int spw_go", "typedef struct spw_new { int a; } spw_new; int spw_go"),
        ("*pairs", "*renamed"),
        ("SPW_B }", "SPW_B, SPW_C }"),
        ("char last;", "char last; long appended;"),
        ("int end;", "int end, appended; long more;"),
    ],
)
def test_an_addition_is_no_break(old, new):
    assert breaks_after(old, new) == ""


def test_a_declaration_that_is_not_understood_is_not_passed_over():
    with pytest.raises(ValueError, match="spw_global"):
        header_facts(SAMPLE + "extern int spw_global;")
