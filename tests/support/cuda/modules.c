/* Modules and libraries: finding the PTX in an image, and its kernels and variables. */
#include <stdio.h>
#include <string.h>

#include "base/files.h"
#include "modules.h"

enum {
    FUNCTION_MAX_THREADS = 0,
    FUNCTION_PTX_VERSION = 5,
    FUNCTION_BINARY_VERSION = 6,
    FUNCTION_MAX_DYNAMIC_SHARED_BYTES = 8,
    SHARED_BYTES = 48 << 10,
    VARIABLE_ALIGNMENT = 16
};

/* ---- Images */

static uint64_t number_at(const char *bytes, size_t offset, size_t length) {
    uint64_t number = 0;
    memcpy(&number, bytes + offset, length);
    return number;
}

/* The PTX of the newest architecture that the card runs, among the entries that are not packed. */
static substring search_fat_binary(const char *image) {
    enum {
        KIND_PTX = 1,
        PACKED = 0x2000 | 0x8000
    };
    substring best = {0};
    uint64_t best_architecture = 0;
    const char *entry = image + number_at(image, 6, 2), *end = entry + number_at(image, 8, 8);
    while (entry < end) {
        substring payload = {entry + number_at(entry, 4, 4), number_at(entry, 8, 8)};
        uint64_t architecture = number_at(entry, 28, 4);
        if (number_at(entry, 0, 2) == KIND_PTX && !(number_at(entry, 40, 8) & PACKED) &&
            architecture <= settings.architecture && architecture >= best_architecture) {
            best = payload;
            best_architecture = architecture;
        }
        entry = payload.start + payload.length;
    }
    return best;
}

static int judge_double_image(const char *description) {
    char *rest;
    uint64_t version = strtoull(description, &rest, 10);
    if (starts_with(rest, " PTX"))
        return version > settings.driver ? UNSUPPORTED_PTX_VERSION : 0;
    return version / 1000 > settings.driver / 1000 ? INVALID_IMAGE : 0;
}

/* Real machine code passes unread, and gives no PTX. */
static int find_ptx(const char *image, substring *ptx) {
    if (starts_with(image, "\xb1\x43\x62\x46")) /* the runtime's wrapper of a fat binary */
        memcpy(&image, image + 8, sizeof image);
    if (starts_with(image, "\x50\xed\x55\xba")) {
        *ptx = search_fat_binary(image);
        return ptx->start ? 0 : NO_BINARY_FOR_GPU;
    }
    if (starts_with(image, DOUBLE_IMAGE))
        return judge_double_image(image + strlen(DOUBLE_IMAGE));
    if (starts_with(image, DOUBLE_MACHINE_CODE))
        image += strlen(DOUBLE_MACHINE_CODE);
    if (!starts_with(image, "\177ELF"))
        *ptx = (substring){image, strlen(image)};
    return 0;
}

/* ---- Loading */

/* The reader keeps no directives, so they are looked up in the text. */
static uint64_t number_after(const char *begin, const char *end, const char *word,
                             uint64_t otherwise) {
    const char *found = memmem(begin, (size_t)(end - begin), word, strlen(word));
    return found ? strtoull(found + strlen(word), NULL, 10) : otherwise;
}

static size_t alignment_of(const ptx_variable *given) {
    const char *name = given->name.start, *declaration = name;
    while (!starts_with(declaration, ".param"))
        declaration--;
    return name[given->name.length] == '[' ? number_after(declaration, name, ".align", 1)
                                           : given->bytes;
}

static void describe_entry(const ptx_module *ptx, const ptx_function *entry, function *described) {
    parameter *parameters = zeroed(entry->parameters.count * sizeof *parameters);
    for (size_t i = 0, end = 0; i < entry->parameters.count; i++) {
        const ptx_variable *each = &ptx->variables[entry->parameters.first + i];
        parameters[i] = (parameter){round_up(end, alignment_of(each)), each->bytes};
        end = parameters[i].offset + each->bytes;
    }
    const char *name = entry->name.start, *body = strchrnul(name, '{');
    described->name = memcpy(zeroed(entry->name.length + 1), name, entry->name.length);
    described->parameters = parameters;
    described->parameter_count = entry->parameters.count;
    described->most_threads = (int)number_after(name, body, ".maxntid", MOST_THREADS);
    described->run = interpret;
}

static bool is_in_memory(const ptx_variable *variable) {
    return (variable->space == PTX_SPACE_GLOBAL || variable->space == PTX_SPACE_CONST) &&
           variable->bytes;
}

static void add_variable(void *start, size_t bytes) {
    region_add((region){.start = start,
                        .bytes = bytes,
                        .kind = REGION_VARIABLE,
                        .device_rights = MAY_READ_AND_WRITE});
}

static void place_variables(module *self) {
    const ptx_module *ptx = &self->ptx;
    self->addresses = zeroed(ptx->variable_count * sizeof *self->addresses);
    for (size_t i = 0; i < ptx->variable_count; i++) {
        const ptx_variable *each = &ptx->variables[i];
        if (is_in_memory(each)) {
            char *data = zeroed(each->bytes);
            memcpy(data, text_string(&ptx->data) + each->initial.first, each->initial.count);
            add_variable(data, each->bytes);
            self->addresses[i] = (uintptr_t)data;
        } else {
            size_t *used =
                each->space == PTX_SPACE_SHARED ? &self->shared_bytes : &self->private_bytes;
            self->addresses[i] = *used;
            *used += round_up(each->bytes, VARIABLE_ALIGNMENT);
        }
    }
    /* Dynamic shared memory follows the rest. */
    for (size_t i = 0; i < ptx->variable_count; i++)
        if (ptx->variables[i].space == PTX_SPACE_SHARED && !ptx->variables[i].bytes)
            self->addresses[i] = self->shared_bytes;
}

static void *variable_address(const module *self, size_t index) {
    return (void *)(uintptr_t)self->addresses[index]; // NOLINT(performance-no-int-to-ptr)
}

static void finish_module(void *object) {
    module *self = object;
    streams_finish();
    if (!self->text)
        region_remove(region_at(self->tile));
    for (size_t i = 0; self->addresses && i < self->ptx.variable_count; i++)
        if (is_in_memory(&self->ptx.variables[i])) {
            region_remove(region_at(variable_address(self, i)));
            free(variable_address(self, i));
        }
    for (size_t i = 0; self->text && i < self->function_count; i++) {
        free((void *)self->functions[i].name);
        free((void *)self->functions[i].parameters);
    }
    ptx_finish(&self->ptx);
    free(self->text);
    free(self->functions);
    free(self->steps);
    free(self->addresses);
    free(self->first_registers);
}

static void add_functions(module *self, size_t count) {
    self->function_count = count;
    self->functions = zeroed(2 * count * sizeof *self->functions);
    self->kernels = self->functions + count;
    for (size_t i = 0; i < count; i++) {
        self->functions[i] = (function){
            .module = self, .most_threads = MOST_THREADS, .most_shared_bytes = SHARED_BYTES};
        self->kernels[i].of_kernel = &self->functions[i];
    }
}

static int read_ptx(module *self, substring ptx) {
    self->text = memcpy(zeroed(ptx.length + 1), ptx.start, ptx.length);
    const char *version = strstr(self->text, ".version ");
    char *minor;
    uint64_t major = version ? strtoull(version + strlen(".version "), &minor, 10) : 0;
    if (major && *minor == '.' && 10 * major + strtoull(minor + 1, NULL, 10) > settings.newest_ptx)
        return UNSUPPORTED_PTX_VERSION;
    if (ptx_read(self->text, ptx.length, &self->ptx)) {
        (void)fprintf(stderr, DOUBLE_NAME ": %s\n", current_message());
        return INVALID_PTX;
    }
    self->architecture = (int)number_after(self->text, self->text + ptx.length, ".target sm_", 0);
    self->steps = steps_decode(&self->ptx);
    place_variables(self);
    add_functions(self, self->ptx.function_count);
    self->first_registers = zeroed(self->function_count * sizeof *self->first_registers);
    for (size_t i = 0; i < self->function_count; i++) {
        const ptx_function *each = &self->ptx.functions[i];
        self->first_registers[i] = self->register_count;
        self->register_count += each->register_count;
        if (each->is_entry)
            describe_entry(&self->ptx, each, &self->functions[i]);
    }
    return 0;
}

static int load(module **loaded, const void *image, const context *owner) {
    substring ptx = {0};
    int code = image ? find_ptx(image, &ptx) : INVALID_VALUE;
    if (code)
        return code;
    module *self = handle_create(sizeof *self, owner, finish_module);
    if (ptx.start) {
        code = read_ptx(self, ptx);
    } else {
        add_variable(self->tile, sizeof self->tile);
        add_functions(self, NAMED_KERNELS + 1);
        for (size_t i = 0; i < NAMED_KERNELS; i++)
            named_kernel_describe(i, &self->functions[i]);
    }
    if (code)
        handle_destroy(self);
    else
        *loaded = self;
    return code;
}

int cuModuleLoadData(module **loaded, const void *image) {
    int code = call_begin();
    return call_end(code ? code : load(loaded, image, current_context()));
}

int cuModuleLoadDataEx(module **loaded, const void *image, unsigned count, int *options,
                       void **values) {
    return cuModuleLoadData(loaded, image);
}

int cuModuleLoadFatBinary(module **loaded, const void *image) {
    return cuModuleLoadData(loaded, image);
}

int cuModuleLoad(module **loaded, const char *path) {
    text image = {0};
    int code = file_read_whole(path, MOST_PTX_BYTES, &image)
                   ? FILE_NOT_FOUND
                   : cuModuleLoadData(loaded, text_string(&image));
    text_free(&image);
    return code;
}

int cuModuleUnload(module *self) {
    int code = call_begin_freeing();
    return call_end(code ? code : handle_destroy(self));
}

/* A library is one module, which all contexts share. */
int cuLibraryLoadData(module **loaded, const void *image, int *jit_options, void **jit_values,
                      unsigned jit_count, int *options, void **values, unsigned count) {
    call_begin_anywhere();
    return call_end(load(loaded, image, NULL));
}

int cuLibraryUnload(module *self) {
    call_begin_anywhere();
    return call_end(handle_destroy(self));
}

int cuLibraryGetModule(module **found, module *self) {
    *found = self;
    return call_end(call_begin());
}

/* ---- Looking up names */

/* Without PTX, the last function stands for every unknown name. */
static int find_function(function **found, module *self, const char *name, bool as_kernel) {
    if (handle_check(self))
        return INVALID_HANDLE;
    for (size_t i = 0; i < self->function_count; i++) {
        const char *own = self->functions[i].name;
        if (own ? strcmp(own, name) == 0 : !self->text) {
            *found = as_kernel ? &self->kernels[i] : &self->functions[i];
            return 0;
        }
    }
    return NOT_FOUND;
}

int cuModuleGetFunction(function **found, module *self, const char *name) {
    int code = call_begin();
    return call_end(code ? code : find_function(found, self, name, false));
}

int cuLibraryGetKernel(function **found, module *self, const char *name) {
    call_begin_anywhere();
    return call_end(find_function(found, self, name, true));
}

int cuModuleGetGlobal_v2(void **start, size_t *bytes, module *self, const char *name) {
    int code = call_begin();
    code = code ? code : handle_check(self);
    if (code)
        return call_end(code);
    void *found = !self->text && strcmp(name, "spw_tile") == 0 ? self->tile : NULL;
    for (size_t i = 0; i < self->ptx.variable_count; i++)
        if (is_in_memory(&self->ptx.variables[i]) &&
            substring_is(self->ptx.variables[i].name, name))
            found = variable_address(self, i);
    if (found && start)
        *start = found;
    if (found && bytes)
        *bytes = region_at(found)->bytes;
    return call_end(found ? 0 : NOT_FOUND);
}

int cuLibraryGetGlobal(void **start, size_t *bytes, module *self, const char *name) {
    return cuModuleGetGlobal_v2(start, bytes, self, name);
}

/* ---- Functions and kernels, neither of which passes for the other */

static int check_function(const function *self) {
    return self && !self->of_kernel ? 0 : INVALID_HANDLE;
}

int cuKernelGetFunction(function **found, function *self) {
    int code = call_begin();
    if (code || !self || !self->of_kernel)
        return call_end(code ? code : INVALID_HANDLE);
    *found = self->of_kernel;
    return call_end(0);
}

int cuFuncGetName(const char **name, function *self) {
    if (check_function(self))
        return INVALID_HANDLE;
    *name = self->name ? self->name : "unknown";
    return 0;
}

int cuKernelGetName(const char **name, function *self) {
    return cuFuncGetName(name, self->of_kernel);
}

int cuFuncGetModule(module **found, function *self) {
    if (check_function(self))
        return INVALID_HANDLE;
    *found = self->module;
    return 0;
}

int cuFuncGetParamInfo(function *self, size_t index, size_t *offset, size_t *bytes) {
    if (check_function(self))
        return INVALID_HANDLE;
    if (index >= self->parameter_count)
        return INVALID_VALUE;
    *offset = self->parameters[index].offset;
    if (bytes)
        *bytes = self->parameters[index].bytes;
    return 0;
}

int cuKernelGetParamInfo(function *self, size_t index, size_t *offset, size_t *bytes) {
    return cuFuncGetParamInfo(self->of_kernel, index, offset, bytes);
}

int cuFuncGetAttribute(int *value, int attribute, function *self) {
    int code = call_begin();
    code = code ? code : check_function(self);
    if (code)
        return call_end(code);
    const int values[] = {[FUNCTION_MAX_THREADS] = self->most_threads,
                          [FUNCTION_PTX_VERSION] = self->module->architecture,
                          [FUNCTION_BINARY_VERSION] = (int)settings.architecture,
                          [FUNCTION_MAX_DYNAMIC_SHARED_BYTES] = self->most_shared_bytes};
    *value = (size_t)attribute < COUNT_OF(values) ? values[attribute] : 0;
    return call_end(0);
}

int cuFuncSetAttribute(function *self, int attribute, int value) {
    int code = call_begin();
    code = code ? code : check_function(self);
    if (!code && attribute == FUNCTION_MAX_DYNAMIC_SHARED_BYTES)
        self->most_shared_bytes = value;
    return call_end(code);
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, function *self, int threads,
                                                size_t shared_bytes) {
    int code = call_begin();
    *blocks = threads > 0 ? MOST_THREADS / threads : 0;
    return call_end(code);
}
