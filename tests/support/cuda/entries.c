/* The twins for per-thread default streams, and finding calls by name. */
#include <string.h>

#include "driver.h"

/* NAMED gives names to a list of types, and PASSED lists those names. */
#define TWELFTH(a, b, c, d, e, f, g, h, i, j, k, chosen, ...) chosen
#define BY_COUNT(m, ...)                                                                           \
    TWELFTH(__VA_ARGS__, m##11, m##10, m##9, m##8, m##7, m##6, m##5, m##4, m##3, m##2, m##1, )
#define NAMED(...) BY_COUNT(NAMED_, __VA_ARGS__)(__VA_ARGS__)
#define PASSED(...) BY_COUNT(PASSED_, __VA_ARGS__)
#define NAMED_1(type) type p1
#define NAMED_2(type, ...) type p2, NAMED_1(__VA_ARGS__)
#define NAMED_3(type, ...) type p3, NAMED_2(__VA_ARGS__)
#define NAMED_4(type, ...) type p4, NAMED_3(__VA_ARGS__)
#define NAMED_5(type, ...) type p5, NAMED_4(__VA_ARGS__)
#define NAMED_6(type, ...) type p6, NAMED_5(__VA_ARGS__)
#define NAMED_7(type, ...) type p7, NAMED_6(__VA_ARGS__)
#define NAMED_8(type, ...) type p8, NAMED_7(__VA_ARGS__)
#define NAMED_9(type, ...) type p9, NAMED_8(__VA_ARGS__)
#define NAMED_10(type, ...) type p10, NAMED_9(__VA_ARGS__)
#define NAMED_11(type, ...) type p11, NAMED_10(__VA_ARGS__)
#define PASSED_1 p1
#define PASSED_2 p2, PASSED_1
#define PASSED_3 p3, PASSED_2
#define PASSED_4 p4, PASSED_3
#define PASSED_5 p5, PASSED_4
#define PASSED_6 p6, PASSED_5
#define PASSED_7 p7, PASSED_6
#define PASSED_8 p8, PASSED_7
#define PASSED_9 p9, PASSED_8
#define PASSED_10 p10, PASSED_9
#define PASSED_11 p11, PASSED_10

_Thread_local bool is_in_twin;

#define TWIN(name, version, twin, ...)                                                             \
    int name##version##twin(NAMED(__VA_ARGS__)) {                                                  \
        is_in_twin = true;                                                                         \
        int code = name##version(PASSED(__VA_ARGS__));                                             \
        is_in_twin = false;                                                                        \
        return code;                                                                               \
    }
STREAM_CALLS(TWIN)

typedef void entry(void);

/* The double has one version of each call, whichever is asked for. */
int cuGetProcAddress_v2(const char *name, void **found, int version, uint64_t flags, int *status) {
#define PLAIN(name, version, ...) {#name, {(entry *)name##version, (entry *)name##version}},
#define TWINS(name, version, twin, ...)                                                            \
    {#name, {(entry *)name##version, (entry *)name##version##twin}},
    static const struct {
        const char *name;
        entry *twins[2];
    } entries[] = {PLAIN_CALLS(PLAIN) STREAM_CALLS(TWINS)};
    if (version > (int)settings.driver)
        return INVALID_VALUE;
    *found = NULL;
    for (size_t i = 0; i < sizeof entries / sizeof *entries; i++)
        if (strcmp(entries[i].name, name) == 0)
            memcpy(found, &entries[i].twins[flags == ENTRY_PER_THREAD], sizeof *found);
    if (status)
        *status = !*found;
    return 0;
}
