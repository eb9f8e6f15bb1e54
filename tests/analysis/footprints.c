/* Prints what the analysis finds in the PTX file that its argument names. It reads these lines:
 *
 *     kernel NAME PARAMETER...     each is `array`, `local`, or the size of a scalar in bytes
 *     launch DIMENSIONS CUT GUARDED GLOBAL GLOBAL GLOBAL LOCAL LOCAL LOCAL SCALAR...
 *     starve TIMES                 later launches first run so often with too little work allowed
 *     strays BYTES LAUNCH          what leaves arrays of so many bytes; LAUNCH is as after `launch`
 *     conflicts SHIFT LAUNCH LAUNCH    the second launch's pointers lie SHIFT bytes further on
 *
 * The arrays hold ints, and each scalar is given as its bytes in hexadecimal. Each launch is one of
 * the latest kernel, and is answered by a line of JSON. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/examples.h"
#include "support/rig.h"

enum {
    MOST_PARAMETERS = 128,
    MOST_SCALAR_BYTES = 64
};

typedef struct session {
    kernel_ptx code;
    parameter parameters[MOST_PARAMETERS];
    size_t count;
    analysis *analysis;
    uint64_t starvings;
    char *rest; /* of the line that is being read */
} session;

static const char *take_word(session *self) {
    return strtok_r(NULL, " \n", &self->rest);
}

static uint64_t take_number(session *self) {
    const char *word = take_word(self);
    REQUIRE(word != NULL);
    return strtoull(word, NULL, 10);
}

static void take_kernel(session *self) {
    analysis_destroy(self->analysis);
    text_free(&self->code.symbols);
    text_printf(&self->code.symbols, "%s", take_word(self));
    self->count = 0;
    for (const char *word = take_word(self); word; word = take_word(self)) {
        spw_parameter info = {
            "p", "int", SPW_PARAMETER_SCALAR, SPW_TYPE_INT32, 1, .element_bytes = 4};
        if (!strcmp(word, "array"))
            info.kind = SPW_PARAMETER_ARRAY;
        else if (!strcmp(word, "local"))
            info.kind = SPW_PARAMETER_LOCAL;
        else
            info.element_bytes = strtoul(word, NULL, 10);
        REQUIRE(self->count < MOST_PARAMETERS && info.element_bytes <= MOST_SCALAR_BYTES);
        self->parameters[self->count++] = (parameter){.info = info};
    }
    REQUIRE(analysis_create(&self->code, self->parameters, self->count, &self->analysis) == SPW_OK);
}

/* The offset is too wide for printf, so its upper and lower halves are given apart. */
static void print_edge(edge self) {
    printf("[%" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRIu64 "]", self.slope, self.divisor,
           (int64_t)(self.offset >> 64), (uint64_t)self.offset);
}

static void print_array(const parameter_facts *facts, const pointer_footprint *found) {
    static const char *const modes[] = {[ACCESS_READ] = "",
                                        [ACCESS_SUM] = "sum",
                                        [ACCESS_MINIMUM] = "min",
                                        [ACCESS_MAXIMUM] = "max"};
    static const char *const doubts[] = {
        [DOUBT_NONE] = "",         [DOUBT_DATA] = "data",
        [DOUBT_FLOAT] = "float",   [DOUBT_ARITHMETIC] = "arithmetic",
        [DOUBT_LOOP] = "loop",     [DOUBT_OVERFLOW] = "overflow",
        [DOUBT_ESCAPE] = "escape", [DOUBT_ORIGIN] = "origin",
        [DOUBT_LIMIT] = "limit"};
    printf("{\"reads\":%d,\"writes\":%d,\"accumulates\":\"%s\",\"filled\":[%" PRIu64 ",%" PRIu64
           "],\"bands\":[",
           facts->reads, facts->writes, modes[facts->accumulates], found->filled.begin,
           found->filled.end);
    for (size_t i = 0; i < found->band_count; i++) {
        const band *each = &found->bands[i];
        printf("%s[%" PRIu64 ",%" PRIu64 ",", i ? "," : "", each->first_group, each->last_group);
        print_edge(each->low);
        printf(",");
        print_edge(each->high);
        printf(",%d,\"%s\"]", each->writes, doubts[each->doubt]);
    }
    printf("]}");
}

static void print_ids(const char *name, const uint64_t ids[3]) {
    printf("\"%s\":[%" PRIu64 ",%" PRIu64 ",%" PRIu64 "],", name, ids[0], ids[1], ids[2]);
}

static void print_launch(const session *self, const footprint_set *found) {
    const kernel_facts *facts = analysis_facts(self->analysis);
    printf("{");
    print_ids("work_end", found->work_end);
    print_ids("write_end", found->write_end);
    printf("\"reaches_corner\":%d,\"waits\":%d,\"arrays\":[", found->reaches_corner, facts->waits);
    const char *separator = "";
    for (size_t i = 0; i < self->count; i++) {
        if (self->parameters[i].info.kind != SPW_PARAMETER_ARRAY)
            continue;
        printf("%s", separator);
        print_array(&facts->parameters[i], &found->pointers[i]);
        separator = ",";
    }
    printf("]}\n");
    REQUIRE(fflush(stdout) == 0);
}

/* Wherever the analysis gives up, it must then allow every access. */
static void starve(const session *self, const void *const *scalars, const grid *grid,
                   uint64_t needed) {
    for (uint64_t i = 0; i < self->starvings; i++) {
        footprint_set found;
        analysis_limit_work(self->analysis, needed * i / self->starvings);
        REQUIRE(analysis_run(self->analysis, scalars, grid, &found) == SPW_OK);
        for (size_t k = 0; k < found.count; k++) {
            const parameter_facts *facts = &analysis_facts(self->analysis)->parameters[k];
            const pointer_footprint *each = &found.pointers[k];
            REQUIRE(each->band_count == (facts->reads || facts->writes) && !each->filled.end);
            REQUIRE(!each->band_count || each->bands[0].doubt == DOUBT_LIMIT);
        }
        footprint_set_finish(&found);
    }
    analysis_limit_work(self->analysis, UINT64_MAX);
}

typedef struct given_launch {
    grid grid;
    unsigned char bytes[MOST_PARAMETERS][MOST_SCALAR_BYTES];
    const void *scalars[MOST_PARAMETERS];
    analysed_launch launch;
} given_launch;

static void read_launch(session *self, given_launch *given) {
    REQUIRE(self->analysis != NULL);
    *given = (given_launch){.launch = {self->analysis, given->scalars, &given->grid}};
    grid *grid = &given->grid;
    grid->dimensions = (unsigned)take_number(self);
    grid->cut = (unsigned)take_number(self);
    grid->guarded = (unsigned)take_number(self);
    for (unsigned d = 0; d < 3; d++)
        grid->global[d] = take_number(self);
    for (unsigned d = 0; d < 3; d++) {
        grid->local[d] = take_number(self);
        REQUIRE(grid->global[d] && grid->local[d]);
        grid->groups[d] = (grid->global[d] - 1) / grid->local[d] + 1;
    }
    for (size_t i = 0; i < self->count; i++) {
        const spw_parameter *info = &self->parameters[i].info;
        if (info->kind != SPW_PARAMETER_SCALAR)
            continue;
        const char *word = take_word(self);
        REQUIRE(word && strlen(word) == 2 * info->element_bytes);
        for (size_t k = 0; k < info->element_bytes; k++)
            given->bytes[i][k] =
                (unsigned char)strtoul((char[]){word[2 * k], word[2 * k + 1], 0}, NULL, 16);
        given->scalars[i] = given->bytes[i];
    }
}

static void take_launch(session *self) {
    given_launch given;
    read_launch(self, &given);
    footprint_set found;
    REQUIRE(analysis_run(self->analysis, given.scalars, &given.grid, &found) == SPW_OK);
    starve(self, given.scalars, &given.grid, found.work);
    print_launch(self, &found);
    footprint_set_finish(&found);
}

/* Gives `[offset, id, id, id]` or null for each parameter. */
static void take_strays(session *self) {
    pointer_target places[MOST_PARAMETERS];
    pointer_strays found[MOST_PARAMETERS] = {0};
    uint64_t bytes = take_number(self), work = 0;
    given_launch given;
    read_launch(self, &given);
    for (size_t i = 0; i < self->count; i++)
        places[i] = (pointer_target){0, bytes};
    REQUIRE(analysis_find_strays(&given.launch, places, found, &work) == SPW_OK);
    for (size_t i = 0; i < self->count; i++) {
        const access_example *each = &found[i].outside;
        printf(i ? "," : "[");
        if (each->is_found)
            printf("[%" PRId64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 "]", each->offset, each->item[0],
                   each->item[1], each->item[2]);
        else
            printf("null");
    }
    printf("]\n");
}

/* Gives a verdict for each parameter. The arrays reach a gibibyte to either side, and the launches
 * are on two devices, so that their atomics conflict too. */
static void take_conflicts(session *self) {
    static const char *const verdicts[] = {[CONFLICT_NONE] = "none",
                                           [CONFLICT_POSSIBLE] = "possible",
                                           [CONFLICT_COVERED] = "covered",
                                           [CONFLICT_SURE] = "sure"};
    uint64_t shift = take_number(self), work = 0;
    given_launch given[2];
    read_launch(self, &given[0]);
    read_launch(self, &given[1]);
    for (size_t i = 0; i < self->count; i++) {
        const array_user users[] = {
            {&given[0].launch, i, .start = GIB, .bounds = {0, 2 * GIB}, .device = &given[0]},
            {&given[1].launch, i, .start = GIB + shift, .bounds = {0, 2 * GIB},
             .device = &given[1]}};
        access_conflict found = {CONFLICT_NONE};
        if (self->parameters[i].info.kind == SPW_PARAMETER_ARRAY)
            REQUIRE(analysis_find_conflict(users, &found, &work) == SPW_OK);
        printf("%s\"%s\"", i ? "," : "[", verdicts[found.verdict]);
    }
    printf("]\n");
}

int main(int count, char **words) {
    static session self;
    static char line[1 << 16];
    FILE *file = count == 2 ? fopen(words[1], "r") : NULL;
    REQUIRE(file != NULL);
    while (fgets(line, sizeof line, file))
        text_append(&self.code.code, line, strlen(line));
    REQUIRE(fclose(file) == 0 && text_status(&self.code.code) == SPW_OK);
    while (fgets(line, sizeof line, stdin)) {
        const char *verb = strtok_r(line, " \n", &self.rest);
        if (verb && !strcmp(verb, "kernel"))
            take_kernel(&self);
        else if (verb && !strcmp(verb, "starve"))
            self.starvings = take_number(&self);
        else if (verb && !strcmp(verb, "strays"))
            take_strays(&self);
        else if (verb && !strcmp(verb, "conflicts"))
            take_conflicts(&self);
        else if (verb)
            take_launch(&self);
    }
    analysis_destroy(self.analysis);
    text_free(&self.code.code);
    text_free(&self.code.symbols);
    return 0;
}
