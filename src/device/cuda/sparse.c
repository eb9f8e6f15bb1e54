/* Sparse buffers: reserved address ranges, of which only some spans have device memory. */
#include <stdlib.h>

#include "device/cuda/cuda.h"

enum {
    VIRTUAL_MEMORY_SUPPORTED = 102,
    LEAST_GRANULARITY = 0
};

static cuda_memory_kind memory_of(int id) {
    return (cuda_memory_kind){.type = MEMORY_PINNED, .location = {PLACE_ON_DEVICE, id}};
}

uint64_t cuda_sparse_granule(int id) {
#define IS_LOADED(name, ...) &&cu.name
    const cuda_memory_kind kind = memory_of(id);
    size_t granule = 0;
    bool is_supported =
        cuda_attribute(id, VIRTUAL_MEMORY_SUPPORTED) CUDA_OPTIONAL_FUNCTIONS(IS_LOADED);
    return is_supported && !cu.cuMemGetAllocationGranularity(&granule, &kind, LEAST_GRANULARITY)
               ? granule
               : 0;
}

/* A mapping keeps its memory alive, so the handle is given up at once. */
static spw_status add_mapping(device_buffer *self, int id, span backed) {
    const cuda_memory_kind kind = memory_of(id);
    const cuda_access access = {kind.location, ACCESS_READ_AND_WRITE};
    const cuda_pointer start = self->pointer + backed.begin;
    cuda_memory memory;
    spw_status status = CUDA_CALL(cuMemCreate, &memory, span_bytes(backed), &kind, 0);
    if (status)
        return status;
    status = CUDA_CALL(cuMemMap, start, span_bytes(backed), 0, memory, 0);
    cu.cuMemRelease(memory);
    if (status)
        return status;
    self->mapped[self->mapped_count++] = backed;
    return CUDA_CALL(cuMemSetAccess, start, span_bytes(backed), &access, 1);
}

void cuda_free_sparse(const device_buffer *buffer) {
    for (size_t i = 0; i < buffer->mapped_count; i++)
        cu.cuMemUnmap(buffer->pointer + buffer->mapped[i].begin, span_bytes(buffer->mapped[i]));
    cu.cuMemAddressFree(buffer->pointer, buffer->bytes);
}

static spw_status reserve_and_map(device_buffer *self, int id, const span *backed, size_t count) {
    self->is_sparse = true;
    self->bytes = backed[count - 1].end;
    spw_status status = CUDA_CALL(cuMemAddressReserve, &self->pointer, self->bytes, 0, 0, 0);
    if (status)
        return status;
    for (size_t i = 0; !status && i < count; i++)
        status = add_mapping(self, id, backed[i]);
    if (status)
        cuda_free_sparse(self);
    return status;
}

spw_status cuda_allocate_sparse(device *self, const span *backed, size_t count,
                                device_buffer **buffer) {
    device_buffer *made = calloc(1, sizeof *made + count * sizeof *made->mapped);
    spw_status status = made ? cuda_enter(self) : fail_no_memory();
    if (!status) {
        status = reserve_and_map(made, ((cuda_device *)self)->id, backed, count);
        cuda_leave();
    }
    if (status)
        free(made);
    else
        *buffer = made;
    return status;
}
