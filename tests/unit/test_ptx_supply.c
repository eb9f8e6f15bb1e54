/* Where a source kernel's PTX comes from, and when there is none. */
#include "unit.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "device/choose.h"
#include "device/cuda/nvrtc.h"
#include "device/opencl/opencl.h"
#include "source/clang.h"
#include "source/kernel.h"

#define STORES(value) "kernel void k(global int *y) { y[0] = " value "; }\n"

static device *first, *second;
static kernel_description loaded;
static kernel_ptx made;
static spw_report report;
static char folder[32], *path_before;

static void forget(void) {
    description_finish(&loaded);
    text_free(&made.code);
    text_free(&made.symbols);
}

void set_up(void) {
    strcpy(folder, "ptx-XXXXXX");
    REQUIRE(mkdtemp(folder) && (path_before = strdup(secure_getenv("PATH"))));
}

void tear_down(void) {
    forget();
    for (device **each = &first; each; each = each == &first ? &second : NULL) {
        if (*each)
            (*each)->hooks->close(*each);
        *each = NULL;
    }
    remove_tree(folder);
    disable_cache();
    REQUIRE(!setenv("PATH", path_before, 1) && !unsetenv("SPILLWAY_CLANG"));
    REQUIRE(signal(SIGCHLD, SIG_DFL) != SIG_ERR);
    free(path_before);
}

static void open_pocl(device **opened) {
    if (device_choose("cpu", LANGUAGE_OPENCL, (device_tracer){0}, &(notes){0}, opened) ||
        !device_is_pocl(&(*opened)->facts.info))
        skip();
}

static void need_pocl_and_clang(void) {
    clang found;
    if (clang_find(&found))
        skip();
    open_pocl(&first);
}

static void load(device *on, const char *path, const char *code, const char *flags) {
    const spw_kernel_options options = {
        .size = sizeof options, .source = code, .compiler_flags = flags};
    forget();
    assert_ok(source_describe((compiler){on, &report}, path, "k", &options, &(notes){0}, &loaded));
}

static spw_status ask(void) {
    text_free(&made.code);
    text_free(&made.symbols);
    return loaded.hooks->compile_ptx(&loaded, &made);
}

static const char *ptx_of(const char *code, const char *flags) {
    load(first, "dir/mine.cl", code, flags);
    assert_ok(ask());
    assert_string_equal(made.symbols.bytes, "k");
    return made.code.bytes;
}

static void must_refuse(const char *mention) {
    assert_int_equal(ask(), SPW_ERROR_SOURCE);
    assert_holds(spw_error_message(), mention);
    assert_null(strchr(spw_error_message(), '\n'));
}

/* Writes a shell script into the test's folder, and returns its absolute path. */
static const char *script(const char *name, const char *body) {
    static char path[PATH_MAX];
    REQUIRE(realpath(folder, path));
    (void)snprintf(path + strlen(path), sizeof path - strlen(path), "/%s", name);
    FILE *out = fopen(path, "w");
    REQUIRE(out && fprintf(out, "#!/bin/sh\n%s\n", body) > 0 && !fclose(out) && !chmod(path, 0700));
    return path;
}

/* ---- Clang */

TEST(clang_sees_the_code_as_the_device_preprocessed_it) {
    need_pocl_and_clang();
    const char *ptx = ptx_of(
        "#ifdef __NVPTX__\n#define BASE 1111\n#else\n#define BASE 7000\n#endif\n"
        "#define WIDTH (SPW_NONE + __SIZEOF_POINTER__)\n"
        "#ifdef POCL_DEVICE_ADDRESS_BITS\n#define SPW_NONE POCL_DEVICE_ADDRESS_BITS\n#endif\n"
        "#define ROOT(x) sqrt(x)\n"
        "inline int twice(int i) { return 2 * i; }\n"
        "kernel void other(global int *y) { y[0] = __OPENCL_VERSION__; }\n"
        "kernel void k(global int *y, global float *z) {\n"
        "    y[twice(get_global_id(0))] = BASE + WIDTH;\n"
        "    z[0] = ROOT(z[1]); z[2]++;\n"
        "}\n",
        NULL);
    assert_holds(ptx, ", 7072;");
    assert_holds(ptx, "_Z4sqrtf");
    assert_holds(ptx, "1 \"dir/mine.cl\"\n");
    assert_holds(ptx, ".loc\t1 14 ");
    assert_holds(ptx, ".loc\t1 15 ");
    assert_null(strstr(ptx, "other"));
    assert_null(strstr(ptx, "spw_"));
}

TEST(loops_stay_as_they_were_written) {
    need_pocl_and_clang();
    const char *ptx = ptx_of("#define BEGIN {\n"
                             "kernel void other(global int *y) {\n"
                             "#pragma unroll\n"
                             "    for (int i = 0; i < 4; i++) y[i] = 1;\n"
                             "}\n"
                             "kernel void k(global int *y) BEGIN\n"
                             "#pragma unroll 4\n"
                             "    for (int i = 0; i < 8; i++) y[i * i] = i;\n"
                             "}\n",
                             NULL);
    const char *store = strstr(ptx, "st.global");
    assert_non_null(store);
    assert_null(strstr(store + 1, "st.global"));
    assert_holds(ptx, ".loc\t1 8 ");
}

TEST(extensions_and_later_built_ins_stay_calls) {
    need_pocl_and_clang();
    const char *ptx = ptx_of("#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable\n"
                             "kernel void k(global long *y, global half *h) {\n"
                             "    atom_add(y, 1); vstore_half(1.f, get_global_linear_id(), h);\n"
                             "    printf(\"%ld\", y[1]);\n"
                             "}\n",
                             "-cl-std=CL3.0");
    assert_holds(ptx, "atom_add");
    assert_holds(ptx, "get_global_linear_id");
    assert_holds(ptx, "printf");
}

TEST(only_flags_that_change_the_meaning_reach_clang) {
    need_pocl_and_clang();
    const char *ptx =
        ptx_of(STORES("1000 + sizeof 1.0"), "-cl-opt-disable -cl-single-precision-constant -w");
    assert_holds(ptx, ", 1004;");
    assert_null(strstr(ptx, "__local_depot"));
    assert_holds(ptx_of(STORES("1000 + sizeof 1.0"), NULL), ", 1008;");
    first->facts.info.doubles = false;
    assert_ok(ask());
    assert_holds(made.code.bytes, ", 1004;");

    clang found;
    assert_ok(clang_find(&found));
    const compile_request request = {STORES("1"), .flags = "-fshort-enums"};
    assert_int_equal(clang_compile(&found, &first->facts, &request, &made.code), SPW_ERROR_SOURCE);
    assert_holds(spw_error_message(), "-fshort-enums");
}

TEST(code_that_clang_might_misread_gets_no_ptx) {
    need_pocl_and_clang();
    load(first, "k.cl", "\n" STORES("__OPENCL_C_VERSION__"), NULL);
    must_refuse("k.cl:2: __OPENCL_C_VERSION__");
    load(first, "k.cl", "#define SAME(x) x\n" STORES("SAME(\n#if 1\n1\n#endif\n)"), NULL);
    must_refuse("SAME has a directive");
    load(first, "k.cl", "kernel void k(global int *y) { __asm__(\"\"); }", NULL);
    must_refuse("assembly");
    load(first, "k.cl", STORES("POCL_DEVICE_ADDRESS_BITS"), NULL);
    must_refuse("k.cl:1:");

    load(first, "k.cl", STORES("1"), NULL);
    first->facts.is_big_endian = true;
    must_refuse("big-endian");
    first->facts.is_big_endian = false;
    first->facts.info.address_bits = 32;
    must_refuse("64-bit");
}

TEST(a_warm_load_starts_no_process_and_counts_nothing) {
    need_pocl_and_clang();
    clang real;
    char body[2 * PATH_MAX], starts[64];
    assert_ok(clang_find(&real));
    (void)snprintf(starts, sizeof starts, "%s/starts", folder);
    (void)snprintf(body, sizeof body, "echo >>%s; exec '%s' \"$@\"", starts, real.path);
    REQUIRE(!setenv("SPILLWAY_CLANG", script("counted", body), 1) &&
            !setenv("SPILLWAY_CACHE_DIR", folder, 1));
    const char *const sources[] = {STORES("POCL_DEVICE_ADDRESS_BITS"), STORES("1")};
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        load(first, "k.cl", sources[i], NULL);
        const spw_report before = report;
        spw_status cold = ask();
        assert_int_equal(cold, i ? SPW_OK : SPW_ERROR_SOURCE);
        assert_int_equal(unlink(starts), 0);
        assert_int_equal(ask(), cold);
        assert_false(file_exists(starts));
        assert_memory_equal(&report, &before, sizeof report);
    }
    script("counted", "exit 1");
    must_refuse("gave no PTX");
}

TEST(a_failing_clang_is_noticed_with_or_without_its_exit_status) {
    need_pocl_and_clang();
    load(first, "k.cl", STORES("1"), NULL);
    REQUIRE(!setenv("SPILLWAY_CLANG", script("broken", "kill -KILL $$"), 1));
    must_refuse("crashed");
    REQUIRE(signal(SIGCHLD, SIG_IGN) != SIG_ERR);
    must_refuse("gave no PTX");
    script("broken", "echo '.entry k()'; echo 'fatal error: no target' >&2; exit 1");
    must_refuse("no target");
    REQUIRE(!unsetenv("SPILLWAY_CLANG"));
    assert_ok(ask());
}

TEST(the_plain_name_comes_first_and_then_the_newest_version) {
    clang found;
    char here[PATH_MAX];
    REQUIRE(realpath(folder, here) && !setenv("PATH", here, 1));
    assert_int_not_equal(clang_find(&found), SPW_OK);
    assert_holds(spw_error_message(), "install");
    const char *const names[] = {"clang-9", "clang-15", "clang"};
    script("clang-99.txt", "");
    script("clang-format-99", "");
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *path = script(names[i], "");
        assert_ok(clang_find(&found));
        assert_string_equal(found.path, path);
    }
    REQUIRE(!setenv("SPILLWAY_CLANG", "clang-9", 1));
    assert_ok(clang_find(&found));
    assert_true(ends_with(found.path, "/clang-9"));
    for (int is_empty = 0; is_empty < 2; is_empty++) {
        REQUIRE(!setenv("SPILLWAY_CLANG", is_empty ? "" : "clang-8", 1));
        assert_int_not_equal(clang_find(&found), SPW_OK);
        assert_holds(spw_error_message(), "SPILLWAY_CLANG");
    }
    REQUIRE(!unsetenv("SPILLWAY_CLANG") && !setenv("PATH", folder, 1));
    assert_int_not_equal(clang_find(&found), SPW_OK);
}

/* ---- NVIDIA's OpenCL */

TEST(a_driver_whose_binaries_are_not_ptx_leaves_the_work_to_clang) {
    need_pocl_and_clang();
    first->facts.gives_ptx = true;
    assert_holds(ptx_of(STORES("4321"), NULL), ", 4321;");
}

TEST(lines_are_restored_only_where_the_compiler_ignored_them) {
    static const char source[] = "\n#line 1 \"a/mine.cl\"\nx\n#line 7 \"b.h\"\nx\nx\n";
    assert_ok(
        opencl_restore_lines(source,
                             "\t.file\t1 \"<kernel>\"\n\t.file\t2 \"builtins\"\n.entry k() {\n"
                             "\t.loc 1 3 0\n\t.loc 2 3 9, function_name f, inlined_at 1 6 5\n}",
                             &made.code));
    assert_holds(made.code.bytes,
                 "\t.loc 3 1 0\n\t.loc 2 3 9, function_name f, inlined_at 4 8 5\n}");
    assert_holds(made.code.bytes, ".file 3 \"a/mine.cl\"\n");
    assert_holds(made.code.bytes, ".file 4 \"b.h\"\n");
    const char *const untouched[] = {
        ".entry k() {\n\t.loc 1 3 0\n}\n.file 1 \"/x/a/mine.cl\", 0, 0\n", ".entry k() {}"};
    for (size_t i = 0; i < COUNT_OF(untouched); i++) {
        text_free(&made.code);
        assert_ok(opencl_restore_lines(source, untouched[i], &made.code));
        assert_string_equal(made.code.bytes, untouched[i]);
    }
}

/* ---- NVRTC */

TEST(nvrtc_gives_the_plain_kernel_with_its_lines_and_loads_its_variables) {
    nvrtc library;
    if (nvrtc_choose(80, 0, &library))
        skip();
    load(nvrtc_device(80), "dir/mine.cu",
         "#include <iostream>\n"
         "__constant__ int stride = 4321;\n"
         "namespace { __constant__ int shift[2] = {5432, 6543}; }\n"
         "__global__ void k(int *y) {\n"
         "    y[blockIdx.x * stride + shift[1]] = 1;\n"
         "}\n"
         "int main() { std::cout << 1; }\n",
         "-G");
    assert_ok(ask());
    substring symbol = {0};
    assert_true(next_word(made.symbols.bytes, ' ', &symbol) && substring_is(symbol, "_Z1kPi"));
    assert_int_equal(loaded.parameter_count, 3);
    for (size_t i = 1; i < loaded.parameter_count; i++) {
        assert_true(next_word(made.symbols.bytes, ' ', &symbol));
        assert_int_equal(substring_is(symbol, "stride"), i == description_find(&loaded, "stride"));
    }
    assert_holds(made.code.bytes, "[stride];");
    assert_holds(made.code.bytes, "shiftE+4];");
    assert_holds(made.code.bytes, "1 \"dir/mine.cu\"\n");
    assert_holds(made.code.bytes, ".loc\t1 5 ");
    assert_null(strstr(made.code.bytes, "spw_tile"));
    assert_null(strstr(made.code.bytes, ", debug"));
}

/* ---- A second device. Spillway gives each PoCL device after the first the macro SPW_INSTANCE. */

#define BY_DEVICE(here, there) "#ifndef SPW_INSTANCE\n" here "\n#else\n" there "\n#endif\n"

TEST(a_program_tells_whether_another_device_sees_other_code) {
    static const struct {
        const char *code;
        bool differs;
    } cases[] = {
        {BY_DEVICE("#define N 1\nint f(void) { return 1; }\n#define F(x) abs(x)",
                   "#define N 2\nint f(void) { return 2; }\n#define F(x) abs( x )") STORES("F(3)"),
         false},
        {BY_DEVICE("#define N 1", "#define N 2") STORES("N"), true},
        {BY_DEVICE("int f(void) { return 1; }", "int f(void) { return 2; }") STORES("f()"), true},
        {STORES("__OPENCL_C_VERSION__"), true},
    };
    open_pocl(&first);
    open_pocl(&second);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const program *own, *other;
        load(first, "k.cl", cases[i].code, NULL);
        assert_ok(description_program(&loaded, first, 0, 0, &own));
        assert_ok(description_program(&loaded, second, 1, 0, &other));
        assert_false(own->differs);
        assert_int_equal(other->differs, cases[i].differs);
    }
}
