/* A source in both languages: its directives, outline, signature, comment, indices and rewriting.
 */
#include "fuzz.h"

/* An #include finds only the seeds. */
WRAPPED(bool, file_exists, (const char *path)) {
    return !strcmp(path, SEEDS "/header.h");
}

/* An absolute path would make the fuzzer's course depend on where the checkout is. */
WRAPPED(char *, path_resolve, (const char *path)) {
    return strdup(path);
}

static void read_as(const char *path, const char *name, const char *source) {
    kernel_description read;
    spw_status status = describe_source(&echo_device, path, name, source, NULL, &read);
    /* The last is for answers that a real compiler would not have given. */
    REQUIRE(!status || status == SPW_ERROR_SOURCE || status == SPW_ERROR_ARGUMENT ||
            status == SPW_ERROR_DEVICE);
    for (size_t i = 0; !status && i < read.parameter_count; i++)
        REQUIRE(read.parameters[i].info.element_bytes > 0);
    description_finish(&read);
}

void fuzz_one(char *input, size_t size) {
    bool is_cuda = strstr(input, "__global__") != NULL;
    const char *name = is_cuda && strstr(input, "template") && size % 2 ? "k<float,4>" : NULL;
    read_as(is_cuda ? SEEDS "/k.cu" : SEEDS "/k.cl", name, input);
}
