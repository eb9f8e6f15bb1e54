/* The __constant__ variables of a module, which each launch sets to its own values. */
#include <stdlib.h>
#include <string.h>

#include "device/cuda/cuda.h"

static spw_status find_variable(device_program *program, const char *name, cuda_variable *found) {
    spw_status status =
        cuda_check(cu.cuModuleGetGlobal(&found->pointer, &found->bytes, program->module, name),
                   "finding a __constant__ variable");
    if (status)
        return status;
    found->offset = program->initial_values.length;
    char *room = text_extend(&program->initial_values, found->bytes);
    return room ? cuda_check(cu.cuMemcpyDtoH(room, found->pointer, found->bytes),
                             "reading a __constant__ variable")
                : fail_no_memory();
}

spw_status cuda_find_variables(device_program *program, char *names) {
    spw_status status = SPW_OK;
    while (!status && names) {
        if (program->variable_count == MAX_ARGUMENTS)
            return fail(SPW_ERROR_DEVICE, "the compiled kernel is damaged");
        status = find_variable(program, strsep(&names, " "),
                               &program->variables[program->variable_count++]);
    }
    text_append(&program->values, text_string(&program->initial_values),
                program->initial_values.length);
    return status ? status : text_status(&program->values);
}

/* A copy from ordinary memory has taken its bytes by the time that the call returns, and the stream
 * puts it between the launches. */
int cuda_set_variables(device_program *program, const device_argument *arguments,
                       cuda_stream stream) {
    for (size_t i = 0; i < program->variable_count; i++) {
        const cuda_variable *each = &program->variables[i];
        char *present = program->values.bytes + each->offset;
        if (memcmp(present, arguments[i].value, each->bytes) == 0)
            continue;
        int code = cu.cuMemcpyHtoDAsync(each->pointer, arguments[i].value, each->bytes, stream);
        if (code)
            return code;
        memcpy(present, arguments[i].value, each->bytes);
    }
    return 0;
}
