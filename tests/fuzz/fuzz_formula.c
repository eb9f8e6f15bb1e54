/* The expressions of map and reduce, and the source that is written from them. */
#include "fuzz.h"
#include "ops/formula.h"

void fuzz_one(char *input, size_t size) {
    formula read = {.inputs = {{"x", SPW_TYPE_FLOAT32, true, false},
                               {"y", SPW_TYPE_FLOAT64, true, false},
                               {"k", SPW_TYPE_INT8, true, false},
                               {"u", SPW_TYPE_UINT64, true, false},
                               {"b", SPW_TYPE_BOOL, true, false},
                               {"a", SPW_TYPE_FLOAT64, false, false},
                               {"n", SPW_TYPE_INT32, false, false}},
                    .input_count = 7};
    const kernel_target device = {.doubles = size % 3 != 0, .group = 64};
    spw_status status =
        formula_parse(&read, input, size % 5 ? SPW_TYPE_NONE : SPW_TYPE_INT16, &device);
    REQUIRE(status == SPW_OK || status == SPW_ERROR_ARGUMENT);
    text source = {0};
    if (!status) {
        formula_write_functions(&read, PACK_BYTES / formula_widest_bytes(&read), true, &source);
        REQUIRE(read.value.type != SPW_TYPE_NONE && text_status(&source) == SPW_OK);
    }
    text_free(&source);
    formula_finish(&read);
}
