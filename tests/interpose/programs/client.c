#include "client.h"

#include <stdlib.h>

enum {
    MOST_NUMBERS = 4
};

static const char source[] =
    "#define I get_global_id(0)\n"
    "kernel void step_words(global uint *a, uint k) { a[I] = 3 * a[I] + k; }\n"
    "kernel void blend_words(global uint *a, global uint *b, global uint *c) {\n"
    "    a[I] = 3 * a[I] + b[I] + 5 * c[I];\n"
    "}\n";
cl_program program;
size_t numbers[MOST_NUMBERS];

cl_program build_source(const char *code) {
    return (getenv("CLIENT_LINKS") ? link_program : new_program)(code);
}

cl_kernel new_kernel(const char *name) {
    return CREATE(clCreateKernel(program, name, &creation_code));
}

cl_mem new_buffer(cl_mem_flags flags, size_t words, void *host) {
    return CREATE(clCreateBuffer(context, flags, words * sizeof(cl_uint), host, &creation_code));
}

cl_uint *new_words(size_t words, cl_uint seed) {
    cl_uint *made = calloc(words, sizeof *made);
    REQUIRE(made);
    for (size_t i = 0; i < words; i++)
        made[i] = seed + (cl_uint)i;
    return made;
}

void set_buffer(cl_kernel kernel, cl_uint index, cl_mem buffer) {
    CALL(clSetKernelArg(kernel, index, sizeof(cl_mem), &buffer));
}

static const scenario *find_scenario(const scenario *list, const char *name) {
    while (list->name && strcmp(list->name, name) != 0)
        list++;
    return list;
}

int main(int count, char **words) {
    if (count < 3 || count > 3 + MOST_NUMBERS)
        return 2;
    for (int i = 3; i < count; i++)
        numbers[i - 3] = strtoull(words[i], NULL, 10);
    const scenario *chosen = find_scenario(scenarios, words[2]);
    if (!chosen->run)
        chosen = find_scenario(streaming_scenarios, words[2]);
    if (!chosen->run)
        return 2;
    choose_device(words[1]);
    open_context();
    program = build_source(source);
    chosen->run();
    CALL(clReleaseProgram(program));
    CALL(clReleaseCommandQueue(queue));
    CALL(clReleaseContext(context));
    return 0;
}
