/* Plans for real devices' limits, played on a model in which a row holds only the number of the
 * step that wrote it. No device is needed, so the arrays can be several times any card's size. */
#include "unit.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launch/grid.h"
#include "plan/invariants.h"

enum {
    ROWS = 3001,
    STEPS = 61,
    MOST_DEVICES = 32,
    GARBAGE = -1
};

static spw_device_info devices[MOST_DEVICES];
static size_t device_count;

static uint64_t column(const char *line, int index) {
    for (; index; index--)
        line = strchr(line, ',') + 1;
    return strtoull(line, NULL, 10);
}

void set_up(void) {
    FILE *file = fopen(UNIT_FOLDER "/devices.csv", "r");
    char line[512];
    assert_non_null(file);
    device_count = 0;
    while (device_count < MOST_DEVICES && fgets(line, sizeof line, file))
        if (column(line, 2))
            devices[device_count++] = (spw_device_info){.global_bytes = column(line, 2),
                                                        .max_alloc_bytes = column(line, 3),
                                                        .max_group_size = column(line, 5),
                                                        .address_bits = (uint32_t)column(line, 7)};
    assert_true(fclose(file) == 0 && device_count > 10);
}

static limits limits_of(const spw_device_info *device) {
    return (limits){.budget = device->global_bytes / 8 * 7,
                    .block = device->max_alloc_bytes,
                    .granule = 2 * MIB,
                    .transfer = 16 * MIB,
                    .rates = NOMINAL_RATES};
}

/* Steps of `read in[i0-1 ... i0+1][w], overwrite out[i0][w]` on two arrays that trade places. */
typedef struct model {
    uint64_t row_bytes;
    placement arrays[2];
    rule rules[2];
    use uses[2][2];
    launch launches[STEPS];
    launch *chain[STEPS];
    int outside[2][ROWS]; /* in the resident buffer or on the host */
    int window[2][ROWS + 4];
    uint64_t rows_run[STEPS], rows_fetched;
} model;

static rule rows_rule(int64_t low, int64_t high, uint64_t row_bytes, bool writes) {
    return (rule){{.linear = true, .constant = (uint64_t)low, .per_item = 1},
                  {.linear = true, .constant = (uint64_t)high, .per_item = 1},
                  1,
                  row_bytes,
                  .writes = writes};
}

static model *model_create(uint64_t bytes) {
    model *self = calloc(1, sizeof *self);
    assert_non_null(self);
    self->row_bytes = round_up(bytes / 2 / ROWS, ALIGNMENT);
    self->rules[0] = rows_rule(-1, 1, self->row_bytes, false);
    self->rules[1] = rows_rule(0, 0, self->row_bytes, true);
    for (size_t i = 0; i < 2; i++)
        self->arrays[i] = (placement){.bytes = ROWS * self->row_bytes, .held = i == STEPS % 2};
    for (size_t i = 0; i < 4; i++) {
        placement *array = &self->arrays[(i / 2 + i) % 2];
        const rule *rule = &self->rules[i % 2];
        self->uses[i / 2][i % 2] = (use){array,
                                         "grid",
                                         rule,
                                         1,
                                         rule->writes ? rule : NULL,
                                         layering_flat(array),
                                         .writes = rule->writes,
                                         .margin = self->row_bytes};
    }
    for (size_t k = 0; k < STEPS; k++) {
        self->launches[k] = (launch){"step",
                                     k + 1,
                                     {1, 0, {ROWS, 1, 1}, {1, 1, 1}, {ROWS, 1, 1}, .guarded = 0},
                                     .real_items = ROWS,
                                     .end_group = ROWS,
                                     .uses = self->uses[k % 2],
                                     .use_count = 2};
        self->chain[k] = &self->launches[k];
    }
    for (size_t row = 0; row < ROWS; row++)
        self->outside[1][row] = GARBAGE;
    return self;
}

static size_t array_index(const model *self, const pass_array *array) {
    return (size_t)(array->place - self->arrays);
}

/* Where an array's buffer has this row. Its margins must be there too. */
static int *cell(model *self, const walk *walk, size_t index, uint64_t row) {
    const pass_array *array = &walk->pass->arrays[index];
    uint64_t offset = (uint64_t)((int64_t)(row * self->row_bytes) - walk->origins[index]);
    uint64_t size = array->kind == WINDOW_IN_PLACE ? resident_whole_bytes(&array->place->resident)
                                                   : window_buffer_bytes(array);
    assert_in_range(offset, array->margin, size - self->row_bytes - array->margin);
    return &self->window[array_index(self, array)][offset / self->row_bytes];
}

static void play_copy(model *self, const walk *walk, const action *action) {
    int *outside = self->outside[array_index(self, &walk->pass->arrays[action->subject])];
    span bytes = action->bytes.first;
    for (uint64_t row = bytes.begin / self->row_bytes; row < bytes.end / self->row_bytes; row++) {
        int *inside = cell(self, walk, action->subject, row);
        if (action->kind == ACTION_WRITE_BACK)
            outside[row] = *inside;
        else
            *inside = action->kind == ACTION_FETCH ? outside[row]
                                                   : inside[action->distance / self->row_bytes];
        self->rows_fetched += action->kind == ACTION_FETCH;
    }
}

static void play_launch(model *self, const walk *walk, const action *action) {
    uint64_t step = walk->pass->launches[action->subject].number - 1;
    assert_int_equal(action->groups.begin, self->rows_run[step]);
    self->rows_run[step] = action->groups.end;
    for (uint64_t row = action->groups.begin; row < action->groups.end; row++) {
        for (uint64_t near = subtract_or_zero(row, 1); near < min_u64(row + 2, ROWS); near++)
            assert_int_equal(*cell(self, walk, action->uses[0].array, near), step);
        *cell(self, walk, action->uses[1].array, row) = (int)step + 1;
    }
}

static void take_memory(model *self, const plan *plan, const limits *limits) {
    for (size_t i = 0; i < plan->changes.count; i++)
        plan->changes.items[i].array->resident = plan->changes.items[i].resident;
    uint64_t total =
        (plan->staging.up + plan->staging.down) * limits_charge(limits, plan->staging.bytes);
    for (size_t i = 0; i < 2; i++) {
        const resident_buffer *resident = &self->arrays[i].resident;
        const pass_array *array = &plan->pass.arrays[i];
        uint64_t window = array->kind == WINDOW_IN_PLACE ? 0 : window_buffer_bytes(array);
        assert_in_range(resident->form == RESIDENT_PIECES ? resident->piece
                                                          : resident_whole_bytes(resident),
                        0, limits->block);
        assert_in_range(window, 0, limits->block);
        total += resident_charge(resident, limits) + limits_charge(limits, window);
    }
    assert_in_range(total, 1, limits->budget);
}

static size_t play_pass(model *self, const limits *limits, size_t first) {
    placement *arrays[] = {&self->arrays[0], &self->arrays[1]};
    plan plan;
    walk walk;
    assert_ok(plan_make(&plan, (chain){self->chain + first, STEPS - first, .due = STEPS - first},
                        limits, (resident_set){arrays, 2, 1}));
    take_memory(self, &plan, limits);
    memset(self->window, GARBAGE, sizeof self->window);
    assert_ok(walk_init(&walk, &plan.pass));
    while (walk_next(&walk))
        for (const action *action = walk.actions; action < walk.actions + walk.action_count;
             action++)
            (action->kind == ACTION_LAUNCH ? play_launch : play_copy)(self, &walk, action);
    size_t depth = plan.pass.depth;
    walk_finish(&walk);
    plan_finish(&plan);
    return depth;
}

/* Returns how many times the grid was fetched. */
static uint64_t play(model *self, const limits *limits) {
    for (size_t done = 0; done < STEPS;)
        done += play_pass(self, limits, done);
    for (size_t row = 0; row < ROWS; row++)
        assert_int_equal(self->outside[STEPS % 2][row], STEPS);
    for (size_t k = 0; k < STEPS; k++)
        assert_int_equal(self->rows_run[k], ROWS);
    assert_int_equal(self->rows_fetched % ROWS, 0);
    return self->rows_fetched / ROWS;
}

TEST(every_device_runs_any_size_in_few_passes) {
    static const uint64_t tenths[] = {1, 8, 13, 100};
    for (size_t d = 0; d < device_count; d++)
        for (size_t i = 0; i < COUNT_OF(tenths); i++) {
            limits limits = limits_of(&devices[d]);
            model *model = model_create(devices[d].global_bytes / 10 * tenths[i]);
            assert_in_range(play(model, &limits), 1, 2);
            free(model);
        }
}

TEST(the_least_budget_works_and_one_byte_less_does_not) {
    for (size_t d = 0; d < device_count; d++) {
        limits limits = limits_of(&devices[d]);
        model *model = model_create(4 * devices[d].global_bytes);
        uint64_t least, again;
        limits.budget = 1;
        assert_int_equal(plan_check(model->chain[0], &limits, &least), SPW_ERROR_DEVICE_MEMORY);
        limits.budget = least - 1;
        assert_int_equal(plan_check(model->chain[0], &limits, &again), SPW_ERROR_DEVICE_MEMORY);
        assert_int_equal(again, least);
        limits.budget = least;
        assert_in_range(play(model, &limits), STEPS / 4, STEPS);
        free(model);
    }
}

TEST(a_whole_array_must_fit_one_allocation) {
    for (size_t d = 0; d < device_count; d++) {
        limits limits = limits_of(&devices[d]);
        model *model = model_create(2 * devices[d].max_alloc_bytes + GIB);
        uint64_t least;
        model->uses[0][0].whole = true;
        limits.host_block = limits.block;
        assert_int_equal(plan_check(model->chain[0], &limits, &least), SPW_ERROR_DEVICE_MEMORY);
        assert_int_equal(least, UINT64_MAX);
        assert_holds(spw_error_message(), "read grid[i0]");
        free(model);
    }
}

TEST(only_32_bit_devices_refuse_ids_past_two_to_the_32) {
    static kernel_description kernel = {.name = "wide"};
    const spw_launch_options options = {.dimensions = 1, .global = {UINT64_C(5) << 30}};
    size_t refusals = 0;
    for (size_t d = 0; d < device_count; d++) {
        device_facts facts = {.info = devices[d]};
        for (int axis = 0; axis < 3; axis++) {
            facts.info.max_local_size[axis] = axis < 2 ? 1024 : 64;
            facts.info.max_groups[axis] = MAX_GROUPS;
        }
        kernel.facts.max_group_size = devices[d].max_group_size;
        grid grid;
        spw_status status =
            grid_choose(&(call){&kernel, &kernel.access, .options = &options}, &facts, &grid);
        assert_int_equal(status, devices[d].address_bits == 32 ? SPW_ERROR_ARGUMENT : SPW_OK);
        refusals += status != SPW_OK;
    }
    assert_int_equal(refusals, 1);
}

TEST(the_parts_of_a_resident_buffer_are_the_bytes_that_its_pieces_cover) {
    uint64_t seed = 1;
    for (int round = 0; round < 2000; round++) {
        const resident_buffer resident = {.first = draw(&seed, 9),
                                          .kept = draw(&seed, 30),
                                          .piece = 1 + draw(&seed, 6),
                                          .gap = draw(&seed, 4)};
        bool has_room[256] = {false};
        for (uint64_t kept = 0, byte = resident.first; kept < resident.kept; byte++) {
            assert_int_equal(resident_position(&resident, kept), byte);
            assert_int_equal(resident_kept_before(&resident, byte), kept);
            has_room[byte] = true;
            byte += ++kept % resident.piece ? 0 : resident.gap;
        }
        for (span left = {draw(&seed, 50), draw(&seed, 130)}; !span_is_empty(left);) {
            const span part = resident_first_part(&resident, left);
            assert_in_range(part.end, left.begin + 1, left.end);
            for (; left.begin < part.end; left.begin++)
                assert_int_equal(has_room[left.begin], left.begin >= part.begin);
        }
    }
}

typedef enum damage {
    OVER_BUDGET,
    OVER_LARGEST_BUFFER,
    NARROW_WINDOW,
    FORGOTTEN_WRITES,
    FORGOTTEN_HALO,
    PROGRESS_BACKWARDS,
    LOST_LAUNCH,
    MISALIGNED_WINDOW,
    STRAY_COPY,
    OVERLAPPING_SLABS,
    DAMAGE_COUNT
} damage;

static const char *const complaints[DAMAGE_COUNT] = {
    [OVER_BUDGET] = "total <= limits->budget",
    [OVER_LARGEST_BUFFER] = "window_buffer_bytes(array) <= limits->block",
    [NARROW_WINDOW] = "offset >= 0 && fits_buffer",
    [FORGOTTEN_WRITES] = "touched.end <= left->written",
    [FORGOTTEN_HALO] = "span_holds(walk->held[array], touched)",
    [PROGRESS_BACKWARDS] = "before <= after",
    [LOST_LAUNCH] = "groups == 0",
    [MISALIGNED_WINDOW] = "origin % ALIGNMENT == 0",
    [STRAY_COPY] = "fits_buffer(array, copy->offset",
    [OVERLAPPING_SLABS] = "some[i].written, others[i].touched",
};

/* The first two uses are those of the first launch, which reads one array and writes the other. */
static void damage_plan(damage damage, plan *plan, limits *limits) {
    pass *pass = &plan->pass;
    affine_range *read = &pass->uses[0].range, *written = &pass->uses[1].range;
    if (damage == OVER_BUDGET)
        limits->budget /= 2;
    if (damage == OVER_LARGEST_BUFFER)
        limits->block = plan->staging.bytes;
    if (damage == NARROW_WINDOW)
        pass->arrays[0].widest = ALIGNMENT;
    if (damage == FORGOTTEN_WRITES) {
        written->writes = false;
        read->begin.start += 2 * read->begin.step;
    }
    if (damage == FORGOTTEN_HALO)
        read->end.start -= read->end.step;
}

static void damage_round(damage damage, walk *walk) {
    if (damage == PROGRESS_BACKWARDS && walk_next(walk))
        walk->after[0] = walk->before[0] - 1;
    if (damage == LOST_LAUNCH)
        walk->action_count = 1;
    if (damage == MISALIGNED_WINDOW)
        walk->origins[0]--;
    if (damage == STRAY_COPY)
        walk->actions[0].offset += window_buffer_bytes(&walk->pass->arrays[0]);
}

static void check_damaged(damage damage, plan *plan, walk *walk, limits limits) {
    const footprint left = {.touched = {0, 8}, .written = {0, 8}};
    const footprint right = {.touched = {damage == OVERLAPPING_SLABS ? 7 : 8, 16}};
    invariants_of_slabs(&left, &right, 1);
    damage_plan(damage, plan, &limits);
    invariants_of_plan(plan, &limits, (resident_set){0});
    if (!walk_next(walk))
        return;
    damage_round(damage, walk);
    invariants_of_round(walk);
}

/* Each check aborts, so it runs in a child process. */
TEST(a_broken_plan_trips_its_invariant) {
    if (!ASSERTIONS)
        skip();
    limits limits = limits_of(&devices[0]);
    model *model = model_create(10 * devices[0].global_bytes);
    plan plan;
    walk walk;
    assert_ok(
        plan_make(&plan, (chain){model->chain, STEPS, .due = STEPS}, &limits, (resident_set){0}));
    assert_ok(walk_init(&walk, &plan.pass));
    for (damage damage = 0; damage < DAMAGE_COUNT; damage++) {
        int ends[2], status;
        char said[512] = "";
        assert_int_equal(pipe(ends), 0);
        pid_t child = fork();
        if (child == 0) {
            if (setrlimit(RLIMIT_CORE, &(struct rlimit){0}) == 0 &&
                dup2(ends[1], STDERR_FILENO) >= 0)
                check_damaged(damage, &plan, &walk, limits);
            _exit(0);
        }
        close(ends[1]);
        assert_int_equal(waitpid(child, &status, 0), child);
        assert_true(read(ends[0], said, sizeof said - 1) >= 0);
        close(ends[0]);
        assert_holds(said, complaints[damage]);
        assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
    }
    walk_finish(&walk);
    plan_finish(&plan);
    free(model);
}
