/* The PTX reader. Most tests print what was read, in a notation that shows every field. */
#include <inttypes.h>
#include <stdio.h>

#include "ptx/ptx.h"
#include "unit.h"

#define HEADER ".version 8.0\n.target sm_80, texmode_independent\n.address_size 64\n"

static ptx_module module;
static text input, printed;

void tear_down(void) {
    ptx_finish(&module);
    text_free(&input);
    text_free(&printed);
}

static spw_status read_input(void) {
    assert_ok(text_status(&input));
    return ptx_read(input.bytes, input.length, &module);
}

static spw_status try_module(const char *declarations) {
    tear_down();
    text_printf(&input, HEADER "%s", declarations);
    return read_input();
}

static const ptx_function *function_named(const char *name) {
    const ptx_function *found = ptx_find_function(&module, (substring){name, strlen(name)});
    assert_non_null(found);
    return found;
}

static void print_operands(ptx_run run) {
    static const char letters[] = {
        [PTX_REGISTER] = 'r', [PTX_VARIABLE] = 'v', [PTX_FUNCTION] = 'f', [PTX_LABEL] = 'L'};
    for (uint32_t i = 0; i < run.count; i++) {
        const ptx_operand *each = &module.operands[run.first + i];
        text_printf(&printed, "%s%s%s", i ? " " : "", each->is_address ? "*" : "",
                    each->is_negated ? "!" : "");
        if (each->kind == PTX_LIST || each->kind == PTX_OTHER) {
            text_printf(&printed, "%s(", each->kind == PTX_OTHER ? "?" : "");
            print_operands(each->items);
            text_printf(&printed, ")");
        } else if (each->kind == PTX_SPECIAL) {
            text_append(&printed, each->name.start, each->name.length);
        } else if (each->kind == PTX_INTEGER) {
            text_printf(&printed, "%" PRId64, each->value);
        } else if (each->kind == PTX_FLOAT) {
            text_printf(&printed, "#%" PRIX64, (uint64_t)each->value);
        } else {
            text_printf(&printed, "%c%u", letters[each->kind], each->index);
            if (each->value)
                text_printf(&printed, "%+" PRId64, each->value);
        }
    }
}

/* Compares the instructions of the function `k`. */
static void assert_reads_as(const char *declarations, const char *expected) {
    assert_ok(try_module(declarations));
    ptx_run run = function_named("k")->instructions;
    for (uint32_t i = 0; i < run.count; i++) {
        const ptx_instruction *each = &module.instructions[run.first + i];
        if (each->guard != PTX_NONE)
            text_printf(&printed, "@%sr%u ", each->guard_negated ? "!" : "", each->guard);
        text_printf(&printed, "%.*s%s", (int)each->opcode.length, each->opcode.start,
                    each->operands.count ? " " : "");
        print_operands(each->operands);
        text_printf(&printed, ";");
    }
    assert_string_equal(text_string(&printed), expected);
}

TEST(an_operand_has_a_kind_only_if_all_of_it_is_understood) {
    static const char *const cases[][2] = {
        {"10, -1, 0x1F, 017, 0b101, 7U, 0, WARP_SZ", "10 -1 31 15 5 7 0 32"},
        {"0xFFFFFFFFFFFFFFFF, -9223372036854775808", "-1 -9223372036854775808"},
        {"18446744073709551616, 09, 1+2, (4), 1|2, ~0, 1?2:3", "?() ?() ?() ?() ?() ?() ?()"},
        {"0f3F800000, 0d3FF0000000000000", "#3F800000 #3FF0000000000000"},
        {"1.5, 1e+3, -0f3F800000, 0f3F80", "?() ?() ?() ?()"},
        {"[%r2+-4], [%r2], [g+8], [0], [g-1], g, g+4", "*r0-4 *r0 *v0+8 *0 *v0-1 v0 v0+4"},
        {"[%r1+4*2], [%r1+%r2], g[1], generic(g)", "*?(r0) *?(r0 r1) ?(v0) ?(v0)"},
        {"%r1+1, -%r1, [%r1].unified, %tid.x+1, !g", "?(r0) ?(r0) ?(r0) ?() ?(v0)"},
        {"%tid.x, %envreg3, %r9, _", "%tid.x %envreg3 %r9 ?()"},
        {"%r1|p, _|p, !p, {%r1, _, 3}", "(r0 r1) (?() r1) !r1 (r0 ?() 3)"},
        {"[g, {%r1, %r2}], {%r1}|p, {{%r2}}", "*?(v0 r0 r1) ?(r0 r2) (?(r1))"},
        {"v, v.x, %r1.b0", "?(r0) ?(r0) ?(r1)"},
        {"%r1, /* ; */ %r01 // ;\n, k", "r0 r0 f0"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char code[256], expected[128];
        (void)snprintf(code, sizeof code,
                       ".global .b8 g[16]; .entry k() { .reg .b32 %%r<9>; .reg.pred p;"
                       ".reg .v4 .f32 v; op.shared::cta.2d %s; }",
                       cases[i][0]);
        (void)snprintf(expected, sizeof expected, "op.shared::cta.2d %s;", cases[i][1]);
        assert_reads_as(code, expected);
    }
}

TEST(only_the_registers_in_use_are_numbered) {
    assert_reads_as(".func f() { .reg .b32 a, b; mov a, b; }"
                    ".entry k() { .reg .b32 %r<4000000000>; .reg .pred %p<2>;"
                    "@!%p1 mov %r3999999999, %r0; @%p1 ret; }",
                    "@!r0 mov r1 r2;@r0 ret;");
    assert_int_equal(function_named("k")->register_count, 3);
}

TEST(an_inner_declaration_hides_an_outer_one_until_its_block_ends) {
    assert_reads_as(".entry k() { .reg .b32 %r<9>, t; a %r1, %r5, t;"
                    "{ b t; .reg .b32 %r<2>, t; c %r1, %r5, t; { .reg .b32 %r1; d %r1; } }"
                    "{ .reg .b32 t; e t; } f %r1, t; }",
                    "a r0 r1 r2;b r2;c r3 r1 r4;d r5;e r6;f r0 r2;");
    assert_reads_as(".entry k() { { .param .b32 param0; a [param0+0]; }"
                    "{ .param .b64 param0; b [param0+0]; } }",
                    "a *v0;b *v1;");
}

TEST(a_label_belongs_to_its_block) {
    assert_reads_as(".func f() { L: ret; }"
                    ".entry k() { { bra L; L: bra END; } { L: bra L; } { bra L; } L: ret; END: }",
                    "bra L1;bra L5;bra L2;bra L4;ret;");
    assert_reads_as(".entry k() { A: a; T: .branchtargets B, A; brx.idx 0, T; B: ret; }",
                    "a;brx.idx 0 (L2 L0);ret;");
}

TEST(calls_are_read_in_every_form) {
    assert_reads_as(".extern .func (.param .b32 r) f(.param .b32 x);"
                    ".entry k() { .param .b32 in, out; .reg .b64 to; .pragma \"nounroll\";"
                    "call.uni (out),\nLtmp1:\n.loc 1 2 3\nf,\n(\nin\nLtmp2:\n); call f, (); call f;"
                    "P: .callprototype (.param .b32 _) _ (.param .b32 _); call (out), to, (in), P;"
                    "T: .calltargets f; call to, T; }",
                    "call.uni (v3) f0 (v2);call f0 ();call f0;call (v3) r0 (v2) ?();call r0 ?();");
    assert_false(function_named("f")->is_defined);
}

TEST(a_prototype_and_its_definition_are_one_function) {
    assert_reads_as(".weak .func (.reg .b32 r) k(.param .b32 x);"
                    ".visible .entry e(.param .u64 .ptr .global .align 4 p, .param .texref t,"
                    ".param .align 8 .b8 s[24]) .reqntid 8, 1, 1 .pragma \"a\"; { call k; }"
                    ".weak .func (.reg .b32 r) k(.param .b32 x) { ld r, [x]; }"
                    ".func (.reg .b32 r) k(.param .b32 x);",
                    "ld v5 *v6;");
    const ptx_function *k = function_named("k"), *e = function_named("e");
    assert_int_equal(module.function_count, 2);
    assert_true(k->is_defined && !k->is_entry && e->is_entry);
    assert_true(k->results.first == 5 && k->results.count == 1 && k->parameters.first == 6);
    assert_int_equal(module.variables[5].space, PTX_SPACE_REGISTER);
    const ptx_variable *p = &module.variables[e->parameters.first];
    assert_int_equal(e->parameters.count, 3);
    assert_true(p[0].space == PTX_SPACE_PARAM && p[0].bytes == 8);
    assert_true(p[1].space == PTX_SPACE_OTHER && p[2].bytes == 24);
    assert_int_equal(module.address_bits, 64);
    assert_null(ptx_find_function(&module, (substring){"x", 1}));
}

/* Where ptxas accepts a case, the bytes are those that it assembles. */
TEST(initialisers_give_their_bytes) {
    static const struct {
        const char *code, *hex;
        uint64_t bytes;
        bool holds_addresses;
    } cases[] = {
        {".global .b8 a[1000000000] = {1};", "01", 1000000000, false},
        {".const .s16 a[][2] = {{-2, 0x102}, {010}};", "feff02010800", 8, false},
        {".global .v2 .u8 a[2] = {{1, 2}, {3, 257}};", "01020301", 4, false},
        {".global .f32 a[] = {1.5, -0d3FF0000000000000, 0f40000000, .5e1};",
         "0000c03f000080bf000000400000a040", 16, false},
        {".global .attribute(.managed) .align 8 .f64 a = -2.0;", "00000000000000c0", 8, false},
        {".global .u32 a[2] = {generic(a)+4, 7};", "0000000007000000", 8, true},
        {".global .u8 a[2] = {5, 0xFF00(a)};", "0500", 2, true},
        {".global .samplerref a = { filter_mode = nearest, addr_mode_0 = wrap };", "", 8, false},
        {".extern .shared .align 16 .b8 a[];", "", 0, false},
        {".extern .global .u8 a[]; .visible .global .u8 a[3] = {9};", "09", 3, false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_ok(try_module(cases[i].code));
        assert_int_equal(module.variable_count, 1);
        const ptx_variable *a = module.variables;
        for (uint32_t at = 0; at < a->initial.count; at++)
            text_printf(&printed, "%02x", (unsigned char)module.data.bytes[a->initial.first + at]);
        assert_string_equal(text_string(&printed), cases[i].hex);
        assert_int_equal(a->bytes, cases[i].bytes);
        assert_int_equal(a->holds_addresses, cases[i].holds_addresses);
        assert_int_equal(a->is_extern, a->space == PTX_SPACE_SHARED);
    }
}

TEST(instructions_get_their_places_in_the_source) {
    assert_ok(try_module(".file 7 \"/d\\303\\251\" \"a.cl\"\n.entry k() { a;\n"
                         ".loc 7 10 1\n b; .loc 7 0 5\n c;\n"
                         ".loc 7 3 2, function_name f, inlined_at 7 10 1\n d;\n"
                         ".loc 2 99 4, function_name g+8, inlined_at 7 3 2\n e;\n"
                         ".loc 2 5 6\n f; .loc 3 1 1\n g; } .func other() { h; }\n"
                         ".section .debug_str { f: .b8 102, 0\n.b32 .debug_abbrev }\n"
                         ".file 2 \"/b.h\", 1700000000, 42\n.file 4 \"/d\" \"/c.h\""));
    for (size_t i = 0; i < module.instruction_count; i++) {
        ptx_location at = module.instructions[i].location;
        text_printf(&printed, "%s:%u:%u ", at.file == PTX_NONE ? "" : module.files[at.file],
                    at.line, at.column);
    }
    assert_string_equal(text_string(&printed), ":0:0 /dé/a.cl:10:1 /dé/a.cl:10:1 /dé/a.cl:3:2 "
                                               "/dé/a.cl:10:1 /b.h:5:6 :1:1 :0:0 ");
    assert_string_equal(module.files[2], "/c.h");
}

TEST(what_cannot_be_read_is_refused_with_its_line) {
    static const char *const cases[][2] = {
        {".global .b64 a[4294967296][4294967296];", "`a` is too large"},
        {".global .b8 a[18446744073709551616];", "a smaller integer"},
        {".global .b8 a[2*2];", "expected `]`"},
        {".global .b8 a[1] = {1, 2};", "too long"},
        {".global .b8 a[2] = {1+1};", "a literal"},
        {".global .f32 a = 1;", "a literal"},
        {".global .f64 a = 0f3F800000;", "a literal"},
        {".global .b8 a[2][2] = {{1}, {2}};", "incomplete list"},
        {".global .q7 a;", "a type"},
        {".global .b8 a, a;", "declared twice"},
        {".reg .b32 a;", "outside a function"},
        {".func f() {} .func f() {}", "declared twice"},
        {".entry k() { bra L; { L: ret; } }", "`L` has not been declared"},
        {".entry k() { mov %a, 1; .reg .b32 %a; }", "`%a` has not been declared"},
        {".entry k() { @%p ret; }", "no register"},
        {".entry k() { mov 1,, 2; }", "operand is missing"},
        {".entry k() { mov %a, 1 st [0], 1; }", "expected `;`"},
        {".entry k() { ld [0; }", "closing bracket"},
        {".entry k() { { .pragma \"a\" } ret; }", "expected `;`"},
        {".global .u64 a = generic(a;", "an address"},
        {".entry k() { ret;", "the text ends"},
        {"/* a", "comment does not end"},
        {".file 1 \"a\\", "string does not end"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(try_module(cases[i][0]), SPW_ERROR_SOURCE);
        assert_holds(current_message(), cases[i][1]);
        assert_holds(current_message(), "line 4 ");
    }
    tear_down();
    assert_int_equal(ptx_read("", 0, &module), SPW_ERROR_SOURCE);
    assert_holds(current_message(), ".version");
}

TEST(the_text_ends_at_its_length_or_at_a_nul) {
    static const char code[] = HEADER "\0junk";
    assert_ok(ptx_read(code, sizeof code, &module));
    tear_down();
    assert_ok(ptx_read(HEADER "junk", strlen(HEADER), &module));
}

TEST(declarations_can_be_read_whatever_the_bodies_hold) {
    static const char code[] = HEADER ".entry k() { { # ? } } .global .u8 a = 1;";
    assert_ok(ptx_read_declarations(code, sizeof code, &module));
    assert_true(module.variable_count == 1 && function_named("k")->is_defined);
}

TEST(depth_and_length_are_bounded) {
    text_printf(&input, HEADER ".entry k() ");
    memset(text_extend(&input, MIB), '{', MIB);
    assert_int_equal(read_input(), SPW_ERROR_SOURCE);
    assert_holds(current_message(), "nest too deeply");
    ptx_finish(&module);
    memset(text_extend(&input, MOST_PTX_BYTES), ' ', MOST_PTX_BYTES);
    assert_int_equal(read_input(), SPW_ERROR_SOURCE);
    assert_holds(current_message(), "longer than");
}

TEST(many_names_keep_their_meanings) {
    const uint32_t count = 20000;
    text_printf(&input, HEADER ".entry k() {");
    for (uint32_t i = 0; i < count; i++)
        text_printf(&input, ".reg .b32 a%u; L%u: op a%u, a%u, L%u;", i, i, i, i / 2, count - 1 - i);
    text_printf(&input, "}");
    assert_ok(read_input());
    assert_int_equal(module.instruction_count, count);
    for (uint32_t i = 0; i < count; i++) {
        const ptx_operand *each = &module.operands[module.instructions[i].operands.first];
        assert_true(each[0].index == i && each[1].index == i / 2 && each[2].index == count - 1 - i);
    }
}
