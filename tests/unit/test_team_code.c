/* A team whose second device sees other code than the first. */
#include "unit.h"

#include <stdlib.h>

#include "runtime/team/members.h"

static text noted;

static void keep_note(void *user, const char *message) {
    (void)user;
    text_printf(&noted, "%s\n", message);
}

/* Spillway gives each PoCL device after the first the macro SPW_INSTANCE. */
static const char by_device[] =
    "#ifdef SPW_INSTANCE\n#define VALUE (2 - 1)\n#else\n#define VALUE 1\n#endif\n"
    "// spillway: overwrite y[i0]\n"
    "kernel void k(global int *y) { y[get_global_id(0)] = VALUE; }\n";

TEST(other_code_runs_by_a_declaration_but_not_by_inference) {
    REQUIRE(!setenv("POCL_DEVICES", "pthread pthread", 1));
    const spw_options options = {sizeof options, "opencl:0,opencl:1", .note = keep_note};
    const spw_kernel_options given = {.size = sizeof given, .source = by_device};
    spw_context *context = NULL;
    spw_kernel *kernel = NULL;
    spw_array *y;
    spw_status status = spw_context_create(&options, &context);
    if (!status)
        status = spw_kernel_load(context, "k.cl", NULL, &given, &kernel);
    if (status != SPW_ERROR_NO_DEVICE)
        assert_ok(status);
    if (status || !context->team || context->team->count != 2 ||
        !device_is_pocl(&context->team->members[1].facts.info)) {
        spw_context_destroy(context);
        exit(SKIPPED);
    }
    assert_ok(spw_array_create(context, SPW_TYPE_INT32, 1, (uint64_t[]){1 << 16}, &y));
    assert_ok(spw_bind_array(kernel, "y", y));
    assert_ok(spw_launch(kernel, NULL));

    launch *recorded = context->chain[0];
    member *members = context->team->members;
    assert_non_null(member_program(&members[1], recorded));
    assert_null(strstr(text_string(&noted), "no part"));
    recorded->inferred = true;
    assert_non_null(member_program(&members[LEAD], recorded));
    assert_null(member_program(&members[1], recorded));
    assert_holds(text_string(&noted), "takes no part in k: its compiler may see other code");
    assert_ok(spw_finish(context));
    spw_context_destroy(context);
    text_free(&noted);
}
