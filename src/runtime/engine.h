/* The engine records launches, copies and fills, and runs them later on arrays of any size.
 *
 * The public calls only turn names into indices and read option structs before they call it. They
 * offer no copies, fills, offsets or adopted contexts, which are there for streaming other
 * programs' commands. An engine is a spw_context, so arrays are made, read and destroyed with the
 * public spw_array calls, and spw_context_destroy ends it all.
 *
 *     engine_create(&options, &adopted, &engine);
 *     engine_add_kernel(engine, &description, &kernel);
 *     engine_fill(a, 0, bytes, &zero, sizeof zero);
 *     engine_launch(kernel, (engine_argument[]){{.array = a}, {.value = &n}}, &grid, NULL);
 *     engine_run_until(engine, engine_last_launch(engine));
 *
 * Results are those of running everything in the order in which it was recorded. Copies and fills
 * are launches of the library's own kernels, so they fuse with other launches.
 *
 * Recording checks a launch, copies its arguments and returns. The record keeps its kernel and its
 * arrays alive. Launches run when engine_run_until or the host's access to an array needs them, and
 * the oldest run when very many are waiting.
 *
 * A launch that is refused is not recorded. If a launch fails while it runs, every waiting launch
 * is dropped, and the arrays that those launches would have written are poisoned.
 *
 * Only one thread at a time may use an engine, its kernels and its arrays.
 *
 * A launch goes this way: spw_launch (bindings.c) passes the bound arguments to engine_launch
 * (recording.c), which checks them and appends a record to the chain. A launch that fits only in
 * panels (panels.c) is still one record. chain_run (chain.c) gives the
 * oldest records to the stream, pass by pass. chain_download fetches what the host asks for. */
#ifndef SPW_RUNTIME_ENGINE_H
#define SPW_RUNTIME_ENGINE_H

#include "access/description.h"
#include "base/spans.h"

/* One argument of a launch. Only the member for the parameter's kind is set, and an argument that
 * is all zero is missing. The engine takes an array as bytes, whatever its type. */
typedef struct engine_argument {
    spw_array *array;  /* of the kernel's own engine */
    const void *value; /* of a scalar, with as many bytes as the parameter has */
    uint64_t local_bytes;
    uint64_t start; /* the array's byte at which the pointer points; only for undeclared kernels */
} engine_argument;

/* With `adopted` NULL, the engine opens the best device that `options` allow once it knows the
 * kernels' language. Otherwise it works on that context's device alone, and uses queues of its own,
 * so the caller must order its own commands with the engine's. */
MUST_CHECK spw_status engine_create(const spw_options *options, const foreign_context *adopted,
                                    spw_context **engine);

/* The device for which to complete a description in this language. It is opened if need be. */
MUST_CHECK spw_status engine_device(spw_context *engine, language language, device **result);

/* Describes a kernel from its source, as spw_kernel_load does. Finish the result, failed or not. */
MUST_CHECK spw_status engine_describe_source(spw_context *engine, const char *path,
                                             const char *name, const spw_kernel_options *options,
                                             kernel_description *result);

/* Moves a complete description into a new kernel, which spw_kernel_destroy gives up. Finish the
 * description afterwards, even after a failure. */
MUST_CHECK spw_status engine_add_kernel(spw_context *engine, kernel_description *description,
                                        spw_kernel **kernel);

const kernel_description *engine_description(const spw_kernel *kernel);
/* Fails, with the reason as its message, unless the kernel could be analysed. */
MUST_CHECK spw_status engine_check_analysis(spw_kernel *kernel);

/* Records a launch. There is one argument for each parameter of the description, in its order.
 * `offset` is NULL, or the global offset of an undeclared OpenCL kernel in three dimensions. */
MUST_CHECK spw_status engine_launch(spw_kernel *kernel, const engine_argument *arguments,
                                    const spw_launch_options *grid, const uint64_t *offset);
/* Fails, with the reason as its message, unless that launch would have a window on some array, and
 * would fit this budget with all of its whole arrays on the device. It records nothing. */
MUST_CHECK spw_status engine_check_streaming(spw_kernel *kernel, const engine_argument *arguments,
                                             const spw_launch_options *grid, const uint64_t *offset,
                                             uint64_t budget);
/* Fails, with the reason as its message, if that launch may reach memory outside its arrays. */
MUST_CHECK spw_status engine_check_reach(spw_kernel *kernel, const engine_argument *arguments,
                                         const spw_launch_options *grid);

/* Records a copy of `bytes` bytes. Within one array the two ranges may even overlap. */
MUST_CHECK spw_status engine_copy(spw_array *to, uint64_t to_offset, spw_array *from,
                                  uint64_t from_offset, uint64_t bytes);

/* Records a copy of some short rows, of which both sides have equally many of one length. The two
 * sides must not overlap. */
MUST_CHECK spw_status engine_copy_rows(spw_array *to, strided_span to_rows, spw_array *from,
                                       strided_span from_rows);

enum {
    ENGINE_PATTERN_BYTES = 128
};

/* Records a fill with a pattern that repeats from `offset` on. As in OpenCL, the pattern's size is
 * a power of two up to ENGINE_PATTERN_BYTES. */
MUST_CHECK spw_status engine_fill(spw_array *array, uint64_t offset, uint64_t bytes,
                                  const void *pattern, size_t pattern_bytes);

/* The number of the latest launch that was recorded. Launches are numbered from 1. */
uint64_t engine_last_launch(const spw_context *engine);
/* Whether no recorded launch is waiting to run. */
bool engine_is_idle(const spw_context *engine);

/* Runs the launches up to this number and no later ones, and waits for them. Their results may
 * stay on the device until the host asks for them. */
MUST_CHECK spw_status engine_run_until(spw_context *engine, uint64_t launch);

/* Changes the budget, which may be 0 while nothing is recorded. A smaller one first runs all
 * launches and frees memory. A larger one is tried out, and `granted` gets what the device gave. */
MUST_CHECK spw_status engine_set_budget(spw_context *engine, uint64_t bytes, uint64_t *granted);
/* The device memory that the engine holds now. */
uint64_t engine_device_bytes(const spw_context *engine);

/* ---- parts.c: the host's access to some bytes of an array, which moves no others */

/* Whether a recorded launch must run before the host may have these bytes in this mode. */
bool engine_part_is_pending(const spw_array *array, span bytes, spw_access mode);
/* Runs all launches if one must, and brings the bytes to the host unless they are overwritten.
 * Until the engine is next used, they may then be read, or written if the mode allows that. */
MUST_CHECK spw_status engine_open_part(spw_array *array, span bytes, spw_access mode);
MUST_CHECK spw_status engine_read(spw_array *array, span bytes, void *to);
MUST_CHECK spw_status engine_write(spw_array *array, span bytes, const void *from);
/* Frees the host memory of bytes that will not be read again. No launch may be waiting. */
void engine_discard_part(spw_array *array, span bytes);

/* As spw_array_wrap, for memory that the device's driver has pinned. */
MUST_CHECK spw_status engine_wrap_pinned(spw_context *engine, void *memory, uint64_t bytes,
                                         spw_array **array);

#endif
