/* Reading constant data from PTX, where it stands as `.b8 name[size] = {1, 2, 3};`. */
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "device/cuda/cuda.h"

/* The initialiser leaves out the zeros at its end, and is absent if there is nothing else. */
static spw_status read_array(const char *bracket, size_t item_bytes, text *data) {
    char *at;
    uint64_t bytes = multiply_or_max(strtoull(bracket + 1, &at, 10), item_bytes);
    if (*at != ']' || bytes > GIB)
        return fail(SPW_ERROR_DEVICE, "NVRTC wrote constant data in an unknown form");
    char *room = text_extend(data, bytes);
    if (!room)
        return fail_no_memory();
    memset(room, 0, bytes);
    at += strcspn(at, "{;");
    for (uint64_t i = 0; i < bytes && (*at == '{' || *at == ','); i += item_bytes) {
        uint64_t item = strtoull(at + 1, &at, 10);
        memcpy(room + i, &item, item_bytes);
    }
    return *at == '}' || *at == ';'
               ? SPW_OK
               : fail(SPW_ERROR_DEVICE, "NVRTC wrote constant data in an unknown form");
}

/* The name must be the start of the symbol. NVRTC also puts the name of the program's first
 * variable into the mangled names of those with internal linkage, which headers define. */
static bool declares_data(const char *line, size_t length) {
    return line[length] == '[' &&
           memmem(line, length, " " CONSTANT_DATA, strlen(" " CONSTANT_DATA));
}

static spw_status read_arrays(const char *ptx, text *data) {
    spw_status status = SPW_OK;
    for (const char *line = ptx; !status && (line = strstr(line, ".global ")) != NULL;) {
        size_t length = strcspn(line, "[;\n");
        if (declares_data(line, length))
            status = read_array(line + length, memmem(line, length, "64 ", 3) ? 8 : 1, data);
        line += length;
    }
    return status;
}

spw_status nvrtc_read_data(const nvrtc *self, const compile_request *request, text *data) {
    text ptx = {0};
    spw_status status = nvrtc_compile_to_ptx(self, request, &ptx);
    if (!status)
        status = read_arrays(text_string(&ptx), data);
    text_free(&ptx);
    return status;
}
