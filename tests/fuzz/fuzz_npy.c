/* A .npy file's header. One that is accepted must be written back with the same meaning. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "array/stores/npy.h"
#include "fuzz.h"

static void check_round_trip(const layout *read) {
    text written = {0};
    npy_header again = {0};
    REQUIRE(npy_format_header(read, &written) == SPW_OK);
    size_t start = written.bytes[6] == 1 ? 10 : 12;
    REQUIRE(written.length % 64 == 0);
    REQUIRE(npy_parse(written.bytes + start, &again) == SPW_OK);
    REQUIRE(again.layout.bytes == read->bytes && again.layout.rank == read->rank);
    REQUIRE(!memcmp(again.layout.shape, read->shape, read->rank * sizeof *read->shape));
    layout_finish(&again.layout);
    text_free(&written);
}

static void read_as_file(const char *input, size_t size) {
    static char name[] = "input";
    const file whole = {name, memfd_create(name, 0), size, 0};
    REQUIRE(whole.descriptor >= 0 && file_write(&whole, 0, input, size) == SPW_OK);
    npy_header header;
    spw_status status = npy_read_header(&whole, &header);
    REQUIRE(status ? status == SPW_ERROR_FILE : header.data_offset + header.layout.bytes == size);
    layout_finish(&header.layout);
    REQUIRE(close(whole.descriptor) == 0);
}

/* Few changes leave a file's lengths right, so its dictionary is also read alone. */
void fuzz_one(char *input, size_t size) {
    read_as_file(input, size);
    const char *dictionary = memchr(input, '{', size);
    npy_header header = {0};
    if (dictionary && npy_parse(dictionary, &header) == SPW_OK)
        check_round_trip(&header.layout);
    layout_finish(&header.layout);
}
