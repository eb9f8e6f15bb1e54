/* A .npy file's header. One that is accepted must be written back with the same meaning. */
#include <string.h>
#include <sys/mman.h>

#include "array/stores/stores.h"
#include "fuzz.h"

static void check_round_trip(const layout *read) {
    text written = {0};
    layout again = {0};
    REQUIRE(npy_format.header(read, &written) == SPW_OK);
    size_t start = written.bytes[6] == 1 ? 10 : 12;
    REQUIRE(written.length % 64 == 0);
    REQUIRE(npy_parse(written.bytes + start, &again, &(encoding){0}) == SPW_OK);
    REQUIRE(again.bytes == read->bytes && again.rank == read->rank);
    REQUIRE(!memcmp(again.shape, read->shape, read->rank * sizeof *read->shape));
    layout_finish(&again);
    text_free(&written);
}

static void read_as_file(const char *input, size_t size) {
    file whole = {strdup("input"), memfd_create("input", 0), size, 0};
    REQUIRE(whole.name && whole.descriptor >= 0 && file_write(&whole, 0, input, size) == SPW_OK);
    layout read = {0};
    store *elements = NULL;
    spw_status status = npy_format.open(&whole, SPW_TYPE_NONE, &read, &(encoding){0}, &elements);
    REQUIRE(status ? status == SPW_ERROR_FILE : elements->bytes == read.bytes);
    layout_finish(&read);
    store_close(elements);
    file_close(&whole);
}

/* Few changes leave a file's lengths right, so its dictionary is also read alone. */
void fuzz_one(char *input, size_t size) {
    read_as_file(input, size);
    const char *dictionary = memchr(input, '{', size);
    layout read = {0};
    if (dictionary && npy_parse(dictionary, &read, &(encoding){0}) == SPW_OK)
        check_round_trip(&read);
    layout_finish(&read);
}
