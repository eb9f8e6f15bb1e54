/* The calls that launch kernels. */
#include <string.h>

#include "modules.h"

static int check_shape(const launch_config *config, const function *kernel) {
    static const unsigned most_blocks[] = {INT32_MAX, 65535, 65535},
                          most_threads[] = {1024, 1024, 64};
    for (int d = 0; d < 3; d++)
        if (config->grid[d] - 1 >= most_blocks[d] || config->block[d] - 1 >= most_threads[d])
            return INVALID_VALUE;
    if (config->block[0] * config->block[1] * config->block[2] > (unsigned)kernel->most_threads ||
        config->shared_bytes > (unsigned)kernel->most_shared_bytes)
        return INVALID_VALUE;
    bool is_flat = config->grid[1] * config->grid[2] * config->block[1] * config->block[2] == 1;
    return kernel->run && (is_flat || kernel->module->text) ? 0 : NOT_SUPPORTED;
}

/* NULL unless `extra` names a buffer that has all the arguments. */
static const char *find_buffer(void **extra, size_t bytes) {
    const char *buffer = NULL;
    const size_t *size = NULL;
    for (; (uintptr_t)extra[0] != EXTRA_END; extra += 2)
        if ((uintptr_t)extra[0] == EXTRA_BUFFER)
            buffer = extra[1];
        else if ((uintptr_t)extra[0] == EXTRA_BUFFER_SIZE)
            size = extra[1];
    return size && *size >= bytes ? buffer : NULL;
}

static bool run_launch(const void *argument) {
    const launch *self = argument;
    counts.launches++;
    return self->function->run(self);
}

/* The attributes change nothing: blocks run one after another, whatever is asked for. */
int cuLaunchKernelEx(const launch_config *config, function *kernel, void **arguments,
                     void **extra) {
    stream *queue = config->stream;
    int code = call_begin_on(&queue);
    if (code || !kernel)
        return call_end(code ? code : INVALID_HANDLE);
    kernel = kernel->of_kernel ? kernel->of_kernel : kernel;
    const parameter *parameters = kernel->parameters;
    size_t count = kernel->parameter_count;
    size_t bytes = count ? parameters[count - 1].offset + parameters[count - 1].bytes : 0;
    const char *buffer = extra ? find_buffer(extra, bytes) : NULL;
    code = check_shape(config, kernel);
    if (code || (arguments && extra) || (count && !arguments && !buffer))
        return call_end(code ? code : INVALID_VALUE);
    launch *self = stream_queue(queue, run_launch, sizeof *self + bytes);
    self->function = kernel;
    memcpy(self->grid, config->grid, sizeof self->grid);
    memcpy(self->block, config->block, sizeof self->block);
    self->shared_bytes = config->shared_bytes;
    for (size_t i = 0; i < count; i++)
        memcpy(self->arguments + parameters[i].offset,
               buffer ? buffer + parameters[i].offset : arguments[i], parameters[i].bytes);
    return call_end(0);
}

int cuLaunchKernel(function *kernel, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,
                   unsigned threads_x, unsigned threads_y, unsigned threads_z,
                   unsigned shared_bytes, stream *queue, void **arguments, void **extra) {
    const launch_config config = {{blocks_x, blocks_y, blocks_z},
                                  {threads_x, threads_y, threads_z},
                                  shared_bytes,
                                  queue,
                                  NULL,
                                  0};
    return cuLaunchKernelEx(&config, kernel, arguments, extra);
}

int cuLaunchCooperativeKernel(function *kernel, unsigned blocks_x, unsigned blocks_y,
                              unsigned blocks_z, unsigned threads_x, unsigned threads_y,
                              unsigned threads_z, unsigned shared_bytes, stream *queue,
                              void **arguments) {
    return cuLaunchKernel(kernel, blocks_x, blocks_y, blocks_z, threads_x, threads_y, threads_z,
                          shared_bytes, queue, arguments, NULL);
}
