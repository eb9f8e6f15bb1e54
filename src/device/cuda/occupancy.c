/* How many blocks a multiprocessor holds. The number is the driver's; only its cause is worked out
 * here. */
#include "base/sizes.h"
#include "device/cuda/cuda.h"

enum {
    FUNCTION_STATIC_SHARED_BYTES = 1,
    FUNCTION_REGISTERS = 4,
    THREADS_PER_MULTIPROCESSOR = 39,
    SHARED_BYTES_PER_MULTIPROCESSOR = 81,
    REGISTERS_PER_MULTIPROCESSOR = 82,
    BLOCKS_PER_MULTIPROCESSOR = 106,
    RESERVED_SHARED_BYTES_PER_BLOCK = 111,
    WARP = 32,
    REGISTER_GRANULE = 256,
    SHARED_GRANULE = 128,
    /* Each has its own share of the registers. */
    PARTITIONS = 4
};

static const char *limit_of(int id, uint64_t blocks, uint64_t threads, uint64_t registers,
                            uint64_t shared_bytes) {
    uint64_t warps = divide_up(threads, WARP);
    if (blocks == cuda_attribute(id, THREADS_PER_MULTIPROCESSOR) / WARP / warps)
        return "work-items";
    if (blocks == cuda_attribute(id, BLOCKS_PER_MULTIPROCESSOR))
        return "groups";
    uint64_t warp_registers = round_up(max_u64(registers, 1) * WARP, REGISTER_GRANULE);
    uint64_t by_registers =
        round_down(cuda_attribute(id, REGISTERS_PER_MULTIPROCESSOR) / warp_registers, PARTITIONS) /
        warps;
    shared_bytes += cuda_attribute(id, RESERVED_SHARED_BYTES_PER_BLOCK);
    uint64_t by_shared = cuda_attribute(id, SHARED_BYTES_PER_MULTIPROCESSOR) /
                         round_up(max_u64(shared_bytes, 1), SHARED_GRANULE);
    return by_registers < by_shared ? "registers" : "local memory";
}

spw_status cuda_occupancy(device *self, device_program *program, uint64_t group_items,
                          uint64_t shared_bytes, occupancy *result) {
    spw_status status = cuda_enter(self);
    if (status)
        return status;
    int blocks = 0, registers = 0, declared = 0;
    int code = cuda_allow_shared(program, shared_bytes);
    if (!code)
        code = cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, program->function,
                                                              (int)group_items, shared_bytes);
    if (!code)
        code = cu.cuFuncGetAttribute(&registers, FUNCTION_REGISTERS, program->function);
    if (!code)
        code = cu.cuFuncGetAttribute(&declared, FUNCTION_STATIC_SHARED_BYTES, program->function);
    cuda_leave();
    if (!code)
        *result = (occupancy){(uint64_t)blocks,
                              limit_of(((cuda_device *)self)->id, (uint64_t)blocks, group_items,
                                       (uint64_t)registers, (uint64_t)declared + shared_bytes)};
    return cuda_check(code, "asking for the kernel's occupancy");
}
