#include "inspect/memory_test.h"

#include "base/sizes.h"

/* Launches are kept short, so that Ctrl-C and a desktop's watchdog get their turn between them. */
#define LAUNCH_BYTES GIB

typedef enum sweep_mode {
    SWEEP_WRITE,
    SWEEP_CHECK,
    SWEEP_READ
} sweep_mode;

/* 64-bit atomics are optional, so the tally carries by hand. SWEEP_READ counts only one unlikely
 * value, which is enough to keep the compiler from dropping its loads. */
#define SWEEP_SOURCE                                                                               \
    "KERNEL void sweep(GLOBAL u64 *words, GLOBAL unsigned *tally, u64 first, u64 end, u64 base,\n" \
    "                  u64 flip, u64 mode SHIFTS) {\n"                                             \
    "    u64 i = first + INDEX, pattern = (base + i + 1) * 0x9e3779b97f4a7c15UL;\n"                \
    "    pattern ^= pattern >> 32 ^ flip;\n"                                                       \
    "    if (i >= end) return;\n"                                                                  \
    "    if (mode == 0) { words[i] = pattern; return; }\n"                                         \
    "    u64 wrong = words[i] ^ pattern;\n"                                                        \
    "    if (!wrong || (mode == 2 && wrong != 1)) return;\n"                                       \
    "    unsigned bytes = 0;\n"                                                                    \
    "    for (int shift = 0; shift < 64; shift += 8) bytes += (wrong >> shift & 255) != 0;\n"      \
    "    if (ADD(tally, bytes) + bytes < bytes) ADD(tally + 1, 1u);\n"                             \
    "}\n"

/* An OpenCL kernel must take the arguments that every tile adds, although this one needs none. */
static const char *const sources[] = {
    [LANGUAGE_OPENCL] =
        OPENCL_PLACE_TYPE "typedef ulong u64;\n"
                          "#define KERNEL kernel\n"
                          "#define GLOBAL global\n"
                          "#define ADD atomic_add\n"
                          "#define SHIFTS , long no_shift0, long no_shift1, spw_place_t no_place\n"
                          "#define INDEX get_global_id(0)\n" SWEEP_SOURCE,
    [LANGUAGE_CUDA] = "typedef unsigned long long u64;\n"
                      "#define KERNEL extern \"C\" __global__\n"
                      "#define GLOBAL\n"
                      "#define ADD atomicAdd\n"
                      "#define SHIFTS\n"
                      "#define INDEX ((u64)blockIdx.x * blockDim.x + threadIdx.x)\n" SWEEP_SOURCE,
};

spw_status memory_test_init(memory_test *self, device *device) {
    *self = (memory_test){.device = device};
    const compile_request request = {.source = sources[device->hooks->language],
                                     .path = "sweep",
                                     .entry = "sweep",
                                     .include_dirs = (const char *const[]){NULL},
                                     .flags = ""};
    text binary = {0};
    program_facts facts;
    spw_status status = device->hooks->compile(device, &request, &binary);
    if (!status)
        status = device->hooks->load(device, &binary, &request, &facts, &self->program);
    text_free(&binary);
    if (status)
        return status;
    self->group_size = max_u64(
        min_u64(min_u64(facts.max_group_size, device->facts.info.max_local_size[0]), 256), 1);
    return device->hooks->allocate(device, 2 * sizeof(uint32_t), false, &self->tally);
}

void memory_test_finish(memory_test *self) {
    if (self->tally)
        self->device->hooks->release(self->device, self->tally);
    if (self->program)
        self->device->hooks->unload(self->device, self->program);
    *self = (memory_test){0};
}

static spw_status run(const memory_test *self, const command *command) {
    spw_status status = self->device->hooks->submit(self->device, command);
    return status ? status : self->device->hooks->wait(self->device, NULL);
}

static spw_status sweep(const memory_test *self, const test_block *block, bool inverted,
                        sweep_mode mode) {
    spw_status status = SPW_OK;
    for (uint64_t at = 0; !status && at < block->bytes; at += LAUNCH_BYTES) {
        uint64_t first = at / 8, end = min_u64(at + LAUNCH_BYTES, block->bytes) / 8;
        const uint64_t scalars[] = {first, end, block->address / 8, inverted ? UINT64_MAX : 0,
                                    mode};
        device_argument arguments[2 + COUNT_OF(scalars)] = {
            {SPW_PARAMETER_ARRAY, .buffer = block->buffer},
            {SPW_PARAMETER_ARRAY, .buffer = self->tally}};
        for (size_t i = 0; i < COUNT_OF(scalars); i++)
            arguments[2 + i] =
                (device_argument){SPW_PARAMETER_SCALAR, sizeof *scalars, .value = &scalars[i]};
        uint64_t groups = divide_up(end - first, self->group_size);
        const grid range = {.dimensions = 1,
                            .global = {groups * self->group_size, 1, 1},
                            .local = {self->group_size, 1, 1},
                            .groups = {groups, 1, 1}};
        const device_tile tile = {self->program, &range, .group_count = groups,
                                  .arguments = arguments, .argument_count = COUNT_OF(arguments)};
        status = self->proceed ? self->proceed(self->user) : SPW_OK;
        if (!status)
            status = run(self, &(command){COMMAND_LAUNCH, .tile = &tile});
    }
    return status;
}

spw_status memory_test_write(memory_test *self, const test_block *block, bool inverted) {
    return sweep(self, block, inverted, SWEEP_WRITE);
}

spw_status memory_test_read(memory_test *self, const test_block *block) {
    return sweep(self, block, false, SWEEP_READ);
}

spw_status memory_test_check(memory_test *self, const test_block *block, bool inverted,
                             uint64_t *wrong_bytes) {
    uint32_t halves[2] = {0};
    device_address tally = {self->tally, 0};
    spw_status status = run(self, &(command){COMMAND_ZERO, .to = tally, .bytes = sizeof halves});
    if (!status)
        status = sweep(self, block, inverted, SWEEP_CHECK);
    if (!status)
        status = run(self, &(command){COMMAND_DOWNLOAD, .from = tally, .host = halves,
                                      .bytes = sizeof halves});
    *wrong_bytes = (uint64_t)halves[1] << 32 | halves[0];
    return status;
}

/* The kernel's formula. Both of its steps can be undone, so no two addresses share a pattern. */
static uint64_t pattern_at(uint64_t word) {
    uint64_t product = (word + 1) * UINT64_C(0x9e3779b97f4a7c15);
    return product ^ product >> 32;
}

void memory_test_write_host(void *memory, uint64_t bytes, uint64_t address) {
    uint64_t *words = memory;
    for (uint64_t i = 0; i < bytes / 8; i++)
        words[i] = pattern_at(address / 8 + i);
}

uint64_t memory_test_check_host(const void *memory, uint64_t bytes, uint64_t address) {
    const uint64_t *words = memory;
    uint64_t wrong_bytes = 0;
    for (uint64_t i = 0; i < bytes / 8; i++)
        for (uint64_t wrong = words[i] ^ pattern_at(address / 8 + i); wrong; wrong >>= 8)
            wrong_bytes += (wrong & 255) != 0;
    return wrong_bytes;
}
