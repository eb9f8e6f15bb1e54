#include "client.h"

#include <stdarg.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MOST_NUMBERS = 9
};

driver_calls cu;
size_t numbers[MOST_NUMBERS], granule;

/* Other threads may still be running, so no destructor does. */
void die(const char *format, ...) {
    va_list values;
    va_start(values, format);
    (void)vfprintf(stderr, format, values);
    va_end(values);
    (void)fputc('\n', stderr);
    (void)fflush(stdout);
    _exit(1);
}

void require_code(int code, int expected, const char *call, const char *file, int line) {
    if (code != expected)
        die("%s:%d: %s gave error %d, not %d", file, line, call, code, expected);
}

void enter_context(void) {
    context *primary;
    CHECK(cu.cuDevicePrimaryCtxRetain(&primary, 0));
    CHECK(cu.cuCtxSetCurrent(primary));
}

void *host_allocate(size_t bytes) {
    void *made = calloc(1, bytes + 1);
    REQUIRE(made);
    return made;
}

image image_load(image_kind kind) {
    static const char *const paths[] = {"kernels.ptx", "kernels.fatbin", "kernels.cubin"};
    FILE *file = fopen(paths[kind], "rb");
    struct stat facts;
    REQUIRE(file && fstat(fileno(file), &facts) == 0);
    size_t bytes = (size_t)facts.st_size;
    char *contents = host_allocate(bytes);
    REQUIRE(fread(contents, 1, bytes, file) == bytes && fclose(file) == 0);
    image loaded = {kind, NULL};
    if (kind == IMAGE_FAT)
        CHECK(cu.cuLibraryLoadData(&loaded.handle, contents, NULL, NULL, 0, NULL, NULL, 0));
    else
        CHECK(cu.cuModuleLoadData(&loaded.handle, contents));
    /* The driver has its own copy. */
    explicit_bzero(contents, bytes);
    free(contents);
    return loaded;
}

void image_unload(image self) {
    CHECK((self.kind == IMAGE_FAT ? cu.cuLibraryUnload : cu.cuModuleUnload)(self.handle));
}

function *image_kernel(image self, const char *name) {
    function *found;
    CHECK((self.kind == IMAGE_FAT ? cu.cuLibraryGetKernel
                                  : cu.cuModuleGetFunction)(&found, self.handle, name));
    return found;
}

void *image_variable(image self, const char *name) {
    void *found;
    size_t bytes;
    CHECK((self.kind == IMAGE_FAT ? cu.cuLibraryGetGlobal
                                  : cu.cuModuleGetGlobal)(&found, &bytes, self.handle, name));
    return found;
}

launch_config line_of(size_t items, unsigned block, stream *queue) {
    return (launch_config){.grid = {(unsigned)((items + block - 1) / block), 1, 1},
                           .block = {block, 1, 1},
                           .stream = queue};
}

int launch(function *kernel, launch_config shape, void **arguments) {
    return cu.cuLaunchKernel(kernel, shape.grid[0], shape.grid[1], shape.grid[2], shape.block[0],
                             shape.block[1], shape.block[2], shape.shared_bytes, shape.stream,
                             arguments, NULL);
}

void require_same(const void *found, const void *expected, size_t bytes, const char *what) {
    const unsigned char *a = found, *b = expected;
    if (memcmp(a, b, bytes) == 0)
        return;
    size_t first = 0, last = bytes - 1;
    while (a[first] == b[first])
        first++;
    while (a[last] == b[last])
        last--;
    die("wrong value in %s: bytes %zu to %zu of %zu start with 0x%02x, not 0x%02x", what, first,
        last, bytes, a[first], b[first]);
}

uint64_t hash_of(uint64_t hash, const void *bytes, size_t count) {
    for (size_t i = 0; i < count; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * 1099511628211U;
    return hash;
}

int main(int count, char **words) {
    const scenario *chosen = scenarios;
    while (count > 1 && chosen->name && strcmp(chosen->name, words[1]) != 0)
        chosen++;
    if (count < 2 || count > 2 + MOST_NUMBERS || !chosen->name)
        die("usage: cuda_client SCENARIO [NUMBER ...]");
    for (int i = 2; i < count; i++)
        numbers[i - 2] = strtoull(words[i], NULL, 0);
    find_driver();
    CHECK(cu.cuInit(0));
    enter_context();
    const backing_properties on_device = {.type = 1, .location = {LOCATION_DEVICE, 0}};
    /* A driver without virtual memory may still tell its granule. */
    (void)cu.cuMemGetAllocationGranularity(&granule, &on_device, 0);
    REQUIRE(granule);
    chosen->run();
    return 0;
}
