/* Integer expressions. Brackets round one must not change its value. */
#include <string.h>

#include "base/text.h"
#include "fuzz.h"

static bool look_up(void *user, const char *name, int64_t *value) {
    (void)user;
    *value = name[0] == 'm' ? INT64_MIN : (int64_t)strlen(name);
    return name[0] != 'z';
}

void fuzz_one(char *input, size_t size) {
    (void)size;
    int64_t value = 0, again = 0;
    spw_status status = spw_evaluate(input, look_up, NULL, &value, NULL);
    REQUIRE(status == SPW_OK || status == SPW_ERROR_ARGUMENT);
    text bracketed = {0};
    text_printf(&bracketed, "(%s)", input);
    if (!status && spw_evaluate(text_string(&bracketed), look_up, NULL, &again, NULL) == SPW_OK)
        REQUIRE(again == value);
    text_free(&bracketed);
}
