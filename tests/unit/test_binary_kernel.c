/* Describing and editing PTX. The driver's double interprets what the editor writes, so these
 * kernels really run in tiles. */
#include "binary_rig.h"

enum {
    BLOCK = 64,
    GROUPS = 1536,
    WORDS = BLOCK * GROUPS,
    BYTES = 4 * WORDS,
    BUDGET = BYTES / 2
};

/* No test gives a kernel its arrays' true addresses, so a load that the editor misses shows. */
static const uint64_t original[] = {0x7f0000000000, 0x7f1000000000};
static const cuda_launch along_x = {{GROUPS}, {BLOCK}};
static const pointer_place both[] = {{0, 0}, {1, 0}};

static binary_rig rig;
static spw_array *in, *out;
static text ptx;

void set_up(void) {
    assert_false(setenv("SPILLWAY_NVRTC_LIBRARY", NVRTC_DOUBLE, 1));
    rig_open(&rig, BUDGET);
    in = rig_array(&rig, BYTES);
    out = rig_array(&rig, BYTES);
    void *data;
    assert_ok(spw_array_acquire(in, SPW_ACCESS_WRITE, &data));
    for (uint32_t i = 0; i < WORDS; i++)
        ((uint32_t *)data)[i] = 3 * i;
    assert_ok(spw_array_release(in));
}

void tear_down(void) {
    spw_context_destroy(rig.engine);
    text_free(&ptx);
}

/* The pieces of a module with the kernel `k`. Its body starts with its index in %i, and that
 * index's byte in %at. Unless `loads` says otherwise, %in and %out are its two parameters. */
typedef struct pieces {
    const char *before, *parameters, *tuning, *loads, *body;
    char axis;
} pieces;

#define COPY "add.u64 %a, %in, %at; ld.global.u32 %v, [%a];"
#define STORE "add.u64 %a, %out, %at; st.global.u32 [%a], %v;"

static const char *either(const char *given, const char *otherwise) {
    return given ? given : otherwise;
}

static spw_status describe(pieces given, const pointer_place *pointers, size_t count) {
    text_free(&ptx);
    text_printf(&ptx,
                ".version 8.0\n.target sm_90\n.address_size 64\n%s\n.visible .entry k(%s) %s {\n"
                ".reg .b32 %%i, %%t, %%v, %%w; .reg .b64 %%in, %%out, %%at, %%a, %%b, %%c;\n"
                ".reg .pred %%p; .loc 1 7 0\n%s\n"
                "mov.u32 %%i, %%ctaid.%c; mov.u32 %%t, %%tid.x; mad.lo.u32 %%i, %%i, %d, %%t;\n"
                "mul.wide.u32 %%at, %%i, 4; .loc 1 8 0\n%s\nret; }\n.file 1 \"user.cu\"\n",
                either(given.before, ""), either(given.parameters, ".param .u64 a, .param .u64 b"),
                either(given.tuning, ""),
                either(given.loads, "ld.param.u64 %in, [a]; ld.param.u64 %out, [b];"),
                given.axis ? given.axis : 'x', BLOCK, either(given.body, COPY STORE));
    return rig_describe(&rig, &ptx, "k", pointers, count);
}

static void record(const engine_argument *arguments, cuda_launch launch) {
    const spw_launch_options options = options_of(launch);
    assert_ok(rig_check(&rig, arguments, launch));
    assert_ok(engine_launch(rig.kernel, arguments, &options, NULL));
}

/* The first `count` words must be `factor * i + added`, and the others zero. */
static void require_output(uint32_t count, uint32_t factor, uint32_t added) {
    void *data;
    assert_ok(spw_array_acquire(out, SPW_ACCESS_READ, &data));
    for (uint32_t i = 0; i < WORDS; i++)
        assert_int_equal(((uint32_t *)data)[i], i < count ? factor * i + added : 0);
    assert_ok(spw_array_release(out));
    assert_true(spw_context_report(rig.engine)->tiles > 2);
}

#define PLAIN_ARGUMENTS                                                                            \
    {.value = original}, {.value = original + 1}, {.array = in}, {                                 \
        .array = out                                                                               \
    }

/* ---- Editing */

TEST(tiles_see_the_whole_launch_along_any_cut) {
    for (int d = 0; d < 3; d++) {
        text body = {0};
        text_printf(&body,
                    "%s mov.u32 %%w, %%nctaid.%c; add.u32 %%v, %%v, %%w;"
                    "add.u32 %%v, %%v, %d; %s",
                    COPY, 'x' + d, d, STORE);
        assert_ok(describe((pieces){.body = body.bytes, .axis = (char)('x' + d)}, both, 2));
        text_free(&body);
        assert_int_equal(engine_description(rig.kernel)->traits.dimensions, 1 | 1 << d);
        cuda_launch launch = {.block = {BLOCK}};
        launch.grid[d] = GROUPS;
        record((engine_argument[]){PLAIN_ARGUMENTS}, launch);
        require_output(WORDS, 3, GROUPS + (uint32_t)d);
    }
}

TEST(callees_see_the_whole_launch) {
    const pieces given = {
        .before = ".func (.param .b32 r) late();\n"
                  ".func (.param .b32 r) early() { .reg .b32 %r; mov.u32 %r, %nctaid.x;"
                  " st.param.b32 [r], %r; ret; }\n"
                  ".func (.param .b32 r) late() { .reg .b32 %r, %s; mov.u32 %r, %ctaid.x;"
                  " { .param .b32 n; call.uni (n), early, (); ld.param.b32 %s, [n]; }"
                  " mad.lo.u32 %r, %r, 64, %s; st.param.b32 [r], %r; ret; }",
        .body = "{ .param .b32 n; call.uni (n), late, (); ld.param.b32 %v, [n]; }"
                "add.u32 %v, %v, %t;" STORE};
    assert_ok(describe(given, both, 2));
    record((engine_argument[]){PLAIN_ARGUMENTS}, along_x);
    require_output(WORDS, 1, GROUPS);
}

TEST(pointers_in_structs_are_replaced_however_they_are_loaded) {
    static const char *const loads[] = {
        "ld.param.u64 %in, [s+8]; ld.param.u64 %out, [s+16]; ld.param.u64 %c, [s+24];",
        "ld.param.v2.u64 {%b, %in}, [s]; setp.ne.u64 %p, %b, 0;"
        "@%p ld.param.v2.u64 {%out, %c}, [s+16];",
        ".reg .b64 %s, %far; mov.b64 %s, s; add.s64 %far, %s, 24; ld.param.u64 %in, [%s+8];"
        "ld.param.v2.u64 {%out, %c}, [%far+-8];"};
    for (uint32_t i = 0; i < COUNT_OF(loads); i++) {
        const pieces given = {.parameters = ".param .align 16 .b8 s[32]",
                              .loads = loads[i],
                              .body = COPY "cvt.u32.u64 %w, %c; add.u32 %v, %v, %w;" STORE};
        const uint64_t value[] = {1, original[0], original[1], i};
        assert_ok(describe(given, (pointer_place[]){{0, 8}, {0, 16}}, 2));
        assert_string_equal(engine_description(rig.kernel)->parameters[2].info.name,
                            "argument 1 (byte 16)");
        record((engine_argument[]){{.value = value}, {.array = in}, {.array = out}}, along_x);
        require_output(WORDS, 3, i);
    }
}

TEST(other_kernels_need_not_be_readable) {
    const pieces given = {.before = ".global .attribute(.managed) .u32 theirs;\n"
                                    ".entry other() { what is this; { (%ctaid) theirs } }\n"
                                    ".section .debug_info { .b64 other }"};
    assert_ok(describe(given, both, 2));
    assert_int_equal(engine_description(rig.kernel)->parameter_count, 4);
    assert_refused(rig_describe(&rig, &ptx, "other", NULL, 0), "its PTX cannot be read");
    assert_refused(rig_describe(&rig, &ptx, "absent", NULL, 0), "does not define it");
    assert_refused(rig_describe(&rig, &ptx, "k", &(pointer_place){1, 4}, 1), "other parameters");
}

TEST(code_for_debugging_is_not_fused) {
    text_printf(&ptx, "%s",
                ".version 8.0\n.target sm_90, debug\n.address_size 64\n"
                ".entry k() { .reg .f32 %f; .reg .b32 %r; mul.ftz.f32 %f, %f, %f;"
                "add.rz.f32 %f, %f, %f; add.s32 %r, %r, 1; ret; }");
    assert_ok(rig_describe(&rig, &ptx, "k", NULL, 0));
    const kernel_description *described = engine_description(rig.kernel);
    kernel_ptx edited = {0};
    assert_ok(described->hooks->compile_ptx(described, &edited));
    assert_holds(edited.code.bytes, "sm_90\n");
    assert_holds(edited.code.bytes, "mul.rn.ftz.f32 %f, %f, %f;add.rz.f32 %f, %f, %f; add.s32");
    text_free(&edited.code);
    text_free(&edited.symbols);
}

/* ---- Variables */

TEST(each_launch_has_the_variables_of_its_moment) {
    const pieces given = {
        .before =
            ".const .u32 step = 1000000000; .global .u32 __unnamed_1 = 7; .global .u32 added;",
        .body = "ld.const.u32 %w, [step]; mad.wide.u32 %at, %w, 4, %at;" COPY
                "ld.global.u32 %w, [added]; add.u32 %v, %v, %w;"
                "ld.global.u32 %w, [__unnamed_1]; add.u32 %v, %v, %w;" STORE};
    assert_ok(describe(given, both, 2));
    assert_int_equal(engine_description(rig.kernel)->parameter_count, 6);
    assert_string_equal(engine_description(rig.kernel)->parameters[5].info.name, "added");
    const cuda_launch half = {{GROUPS / 2}, {BLOCK}};
    uint32_t step = 0, added = 100;
    engine_argument arguments[] = {PLAIN_ARGUMENTS, {.value = &step}, {.value = &added}};
    record(arguments, half);
    step = WORDS / 2;
    record(arguments, half);
    added = 0;
    require_output(WORDS, 3, 107);
}

/* ---- What the kernel could learn of its pointers */

static const pieces up_to_end = {
    .body = "add.u64 %a, %in, %at; setp.ge.u64 %p, %a, %out; @%p ret; st.global.u32 [%a], 9;"};

TEST(an_unused_pointer_keeps_its_place_in_its_array) {
    assert_ok(describe(up_to_end, both, 2));
    record(
        (engine_argument[]){
            {.value = original}, {.value = original}, {.array = out}, {out, .start = BYTES - 4000}},
        along_x);
    require_output(WORDS - 1000, 0, 9);
}

TEST(two_unused_pointers_keep_their_distance) {
    const pieces given = {.parameters = ".param .u64 a, .param .u64 b, .param .u64 c",
                          .body = ".reg .b64 %d; ld.param.u64 %c, [c]; add.u64 %d, %in, %at;"
                                  "setp.ge.u64 %p, %d, %c; @%p ret;"
                                  "and.b64 %b, %in, 15; cvt.u32.u64 %w, %b; setp.eq.u32 %p, %w, 4;"
                                  "selp.u32 %v, 9, 8, %p;" STORE};
    assert_ok(describe(given, (pointer_place[]){{0, 0}, {1, 0}, {2, 0}}, 3));
    record((engine_argument[]){{.value = original},
                               {.value = original},
                               {.value = original},
                               {in, .start = 4},
                               {.array = out},
                               {in, .start = BYTES - 396}},
           along_x);
    require_output(WORDS - 100, 0, 9);
}

static text loaded;

static spw_status note_binary(device *self, const text *binary, const compile_request *request,
                              program_facts *facts, device_program **program) {
    text_printf(&loaded, "%s", binary->bytes + cuda_image_offset(strlen(binary->bytes)));
    return cuda_backend.load(self, binary, request, facts, program);
}

TEST(pointers_that_are_shifted_below_zero_keep_their_order) {
    static backend hooks;
    hooks = cuda_backend;
    hooks.load = note_binary;
    rig.device->hooks = &hooks;
    const pieces given = {.parameters = ".param .align 16 .b8 s[16]",
                          .loads = "ld.param.v2.u64 {%in, %out}, [s];",
                          .body = "setp.lt.u64 %p, %at, 5; setp.hs.u64 %p, %in, %out;"
                                  "setp.gt.u64 %p, %at, 5; min.u64 %a, %in, %out;"};
    assert_ok(describe(given, (pointer_place[]){{0, 0}, {0, 8}}, 2));
    assert_holds(loaded.bytes, "setp.lt.u64 %p, %at, 5; setp.ge.s64 %p, %in, %out;"
                               "setp.gt.u64 %p, %at, 5; min.s64 %a, %in, %out;");
    text_free(&loaded);
}

TEST(pointers_are_compared_only_within_one_array) {
    assert_ok(describe(up_to_end, both, 2));
    assert_refused(rig_check(&rig, (engine_argument[]){PLAIN_ARGUMENTS}, along_x),
                   "it compares argument 1 with argument 2");
    assert_ok(describe(up_to_end, both, 1));
    assert_refused(rig_check(&rig, (engine_argument[]){PLAIN_ARGUMENTS}, along_x),
                   "it computes with an address as with a number (user.cu:8)");
}

TEST(launches_that_could_tell_a_shift_are_refused) {
    static const char *const cases[][2] = {
        {"st.global.u64 [%in], %out;", "it may store a pointer"},
        {"and.b64 %b, %out, -256; st.global.u64 [%in], %b;", "it may store a pointer"},
        {".shared .u64 s; st.shared.u64 [s], %out;", "it may store a pointer"},
        {"mov.u64 %b, %out; on: add.u64 %b, %b, %at; ld.global.u32 %w, [%in];"
         "add.u32 %v, %v, 1; setp.lt.u32 %p, %v, %w; @%p bra on; st.global.u64 [%in], %b;",
         "it may store a pointer"},
        {"ld.global.u64 %b, [%in]; ld.u32 %v, [%b];", "none of its arguments' allocations"},
        {"ld.param.v2.u32 {%v, %w}, [a]; mov.b64 %b, {%v, %w}; ld.global.u32 %v, [%b];",
         "none of its arguments' allocations"},
        {"ld.global.u32 %v, [%in+0x40000000];", "outside the allocation"},
        {"and.b64 %b, %in, 256; setp.eq.u64 %p, %b, 0; selp.u32 %v, 1, 2, %p;", "as with a number"},
        {"shr.u64 %c, %in, 12; and.b64 %b, %c, 1; setp.eq.u64 %p, %b, 0; @%p ret;",
         "as with a number"},
        {"add.u64 %b, %in, -4096; setp.eq.u64 %p, %b, 0; @%p ret;", "as with a number"},
        {"sub.u64 %b, %in, %out; setp.lt.s64 %p, %b, 0; @%p ret;", "it compares"},
        {".local .u64 l; st.local.u64 [l], %in; ld.local.u32 %w, [l+4];"
         "setp.eq.u32 %p, %w, 0; @%p ret;",
         "as with a number"},
        {"setp.eq.u64 %p, %in, 0; @%p ret;", "no failure"},
        {"or.b64 %c, %in, %out; and.b64 %b, %c, 15; setp.ne.u64 %p, %b, 0; @%p ret;",
         "no failure"}};
    /* Being small, this array could well be whole. */
    spw_array *small = rig_array(&rig, 64);
    const engine_argument arguments[] = {
        {.value = original}, {.value = original + 1}, {.array = small}, {.array = out}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        text body = {0};
        text_printf(&body, "mov.u32 %%v, 1; %s %s", cases[i][0], STORE);
        assert_ok(describe((pieces){.body = body.bytes}, both, 2));
        text_free(&body);
        assert_refused(rig_check(&rig, arguments, along_x), cases[i][1]);
    }
}

TEST(an_unknown_pointer_matters_only_where_it_is_used) {
    const pieces given = {.body = "mov.u32 %v, 1; setp.eq.u64 %p, %in, 0; @%p bra done;" COPY
                                  "done:" STORE};
    assert_ok(describe(given, both + 1, 1));
    assert_false(engine_description(rig.kernel)->traits.is_confined);
    /* Values that keep changing make inference look for one model that serves them all. */
    for (uint64_t i = 0; i < 6; i++) {
        const uint64_t first = i % 2 * (original[0] + i);
        const engine_argument arguments[] = {
            {.value = &first}, {.value = original}, {.array = out}};
        assert_refused(rig_check(&rig, arguments, along_x), first ? "none of its" : "no failure");
    }
    assert_ok(describe(given, both, 2));
    assert_true(engine_description(rig.kernel)->traits.is_confined);
}

TEST(a_distance_does_not_make_a_known_pointer_of_an_unknown_one) {
    static const char *const cases[][2] = {
        {"sub.u64 %c, %out, %in;", "none of its arguments' allocations"},
        {"not.b64 %at, %in; add.u64 %c, %at, %out;", "as with a number"}};
    spw_array *small = rig_array(&rig, 64);
    const engine_argument arguments[] = {
        {.value = original}, {.value = original}, {.array = small}, {.array = small}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        text body = {0};
        text_printf(&body, "%s ld.global.u64 %%b, [%%in]; add.u64 %%a, %%b, %%c; st.u8 [%%a], 1;",
                    cases[i][0]);
        assert_ok(describe((pieces){.body = body.bytes}, both, 2));
        text_free(&body);
        assert_refused(rig_check(&rig, arguments, along_x), cases[i][1]);
        assert_false(engine_description(rig.kernel)->traits.is_confined);
    }
}

TEST(a_changing_offset_may_lead_to_another_array_at_any_launch) {
    const pieces given = {.parameters = ".param .u64 a, .param .u64 b, .param .u64 c",
                          .body = "ld.param.u64 %c, [c]; add.u64 %a, %in, %c;"
                                  "ld.global.u32 %v, [%a];" STORE};
    static const uint64_t far = UINT64_C(1) << 33;
    static const uint64_t offsets[][4] = {{0, 4, 8, far}, {far, 2 * far, 3 * far, 0}};
    spw_array *small = rig_array(&rig, 64);
    for (size_t i = 0; i < COUNT_OF(offsets); i++) {
        assert_ok(describe(given, both, 2));
        for (const uint64_t *each = offsets[i]; each < offsets[i] + COUNT_OF(*offsets); each++) {
            const engine_argument arguments[] = {{.value = original},
                                                 {.value = original + 1},
                                                 {.value = each},
                                                 {.array = small},
                                                 {.array = out}};
            assert_refused(rig_check(&rig, arguments, along_x),
                           *each < far ? "no failure" : "outside the allocation");
        }
    }
}

/* The program may have shifted a pointer back from the next allocation, and never use the elements
 * that lie in this one. Only its data would show that. */
TEST(a_pointer_that_leads_mostly_past_its_array_is_refused) {
    const pieces given = {.body = "add.u64 %a, %out, %at; ld.global.u32 %v, [%a];"
                                  "setp.eq.u32 %p, %v, 0; @%p ret;" COPY STORE};
    assert_ok(describe(given, both, 2));
    engine_argument arguments[] = {PLAIN_ARGUMENTS};
    arguments[2].start = BYTES - 1024;
    assert_refused(rig_check(&rig, arguments, along_x), "into the middle of an allocation");
    arguments[2].start = 1024;
    assert_ok(rig_check(&rig, arguments, along_x));
}

/* ---- Traits and refusals */

TEST(atomics_of_one_type_give_their_array_that_type) {
    assert_ok(describe((pieces){.body = COPY "red.global.max.s32 [%out], %v;"}, both, 2));
    assert_int_equal(engine_description(rig.kernel)->parameters[3].info.type, SPW_TYPE_INT32);
    void *most;
    out = rig_array(&rig, 16);
    record((engine_argument[]){PLAIN_ARGUMENTS}, along_x);
    assert_ok(spw_array_acquire(out, SPW_ACCESS_READ, &most));
    assert_int_equal(*(int32_t *)most, 3 * (WORDS - 1));
    assert_ok(spw_array_release(out));
    const pieces mixed = {.body = COPY "red.global.max.s32 [%out], %v;"
                                       "atom.global.cas.b64 %b, [%out+8], 0, 1;"};
    assert_ok(describe(mixed, both, 2));
    assert_int_equal(engine_description(rig.kernel)->parameters[3].info.type, SPW_TYPE_UINT8);
    assert_true(engine_description(rig.kernel)->traits.swaps);
}

TEST(what_tiles_cannot_do_is_refused) {
    static const char load[] = "ld.global.u32 %v, [x];";
    static const struct {
        pieces given;
        const char *reason;
    } cases[] = {
        {{".global .u32 x;", .body = "st.global.u32 [x], %i;"}, "may write a __device__ variable"},
        {{".const .u32 x;", .body = "mov.u64 %a, x; st.global.u64 [%out], %a;"}, "(user.cu:8)"},
        {{".global .b8 x[65537];", .body = load}, "more than 64 KiB"},
        {{".global .attribute(.managed) .u32 x;", .body = load}, "x, which is managed"},
        {{".extern .global .u32 x;", .body = load}, "another file"},
        {{".global .u32 y; .global .u64 x = generic(y);", .body = load}, "holds addresses"},
        {{".const .u32 hidden;", .body = "ld.const.u32 %v, [hidden];"}, "does not find"},
        {{.body = "tex.1d.v4.u32.s32 {%v, %w, %t, %i}, [%in, {%i}];"}, "texture"},
        {{.body = "prefetch.tensormap [%in];"}, "tensor map"},
        {{.tuning = ".reqnctapercluster 2"}, "clusters"},
        {{.body = "mov.u32 %v, %cluster_ctarank;"}, "clusters"},
        {{.body = "barrier.cluster.arrive;"}, "clusters"},
        {{.body = "mov.u32 %v, %envreg1;"}, "whole grid (user.cu:8)"},
        {{.body = "mov.u64 %a, %gridid;"}, "special register"},
        {{.body = "mov.v4.u32 {%v, %w, %t, %i}, %ctaid;"}, "special register"},
        {{.body = "mov.b64 %a, {%ctaid.x, %t};"}, "reads %ctaid.x in a way"},
        {{.body = "on: ld.volatile.global.u32 %v, [%in]; setp.eq.u32 %p, %v, 0; @%p bra on;"},
         "wait for other blocks"},
        {{.body = "on: membar.gl; ld.global.u32 %v, [%in]; setp.eq.u32 %p, %v, 0; @%p bra on;"},
         "wait for other blocks"},
        {{.body = "shape: .callprototype _ (); call %in, (), shape;"}, "through a pointer"},
        {{".func f() { ret; }", .body = "mov.u64 %a, f; st.global.u64 [%out], %a;"},
         "the address of a function"},
        {{".extern .func free();", .body = "call free, ();"}, "it calls free, which"},
        {{".entry child() { ret; }", .body = "mov.u64 %a, child;"}, "other kernels"},
        {{.body = ".reg .b32 %spw_group;"}, "needs for itself"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        spw_status status = describe(cases[i].given, both, 2);
        assert_refused(status, cases[i].reason);
        assert_int_equal(status, SPW_ERROR_SOURCE);
    }
}
