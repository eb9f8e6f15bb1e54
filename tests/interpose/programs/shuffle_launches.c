/* The random program's kernels. Each has the same parameters, and none has a race. */
#include <stdio.h>

#include "shuffle.h"

enum {
    GROUP = 64,
    WIDTH = 64
};

static const char source[] =
    "#define KERNEL(name) kernel void name(global const uint *in, global uint *out, \\\n"
    "                                      global uint *table, int n, uint k)\n"
    "#define I ((int)get_global_id(0))\n"
    "uint row(void) { return get_global_id(1); }\n"
    "KERNEL(blend) { out[I] = 3 * out[I] + in[I] + k; }\n"
    "KERNEL(smooth) { out[I] = in[max(I - 1, 0)] + 3 * in[I] + 5 * in[min(I + 2, n - 1)]; }\n"
    "KERNEL(evens) { if (I % 2 == 0) out[I] = in[I] ^ k; }\n"
    "KERNEL(mirror) { out[I] = in[n - 1 - I] + k; }\n"
    "KERNEL(look_up) { out[I] = in[I] + table[in[I] % 64]; }\n"
    "KERNEL(count) { atomic_add(&table[in[I] % 64], in[I] >> 7); }\n"
    "KERNEL(gather) { out[I] += in[out[I] % n]; }\n"
    "KERNEL(unconst) { ((global uint *)in)[I] += out[I]; }\n"
    "KERNEL(place) {\n"
    "    out[I - get_global_offset(0)] += I + 7 * get_global_offset(0) + 11 * get_global_size(0);\n"
    "}\n"
    "KERNEL(point) { out[k % n] += in[k / 8 % n]; }\n"
    "KERNEL(tile) {\n"
    "    local uint words[64];\n"
    "    words[get_local_id(0)] = in[I];\n"
    "    barrier(CLK_LOCAL_MEM_FENCE);\n"
    "    out[I] = words[63 - get_local_id(0)] + get_group_id(0) * get_num_groups(0);\n"
    "}\n"
    "KERNEL(plane) {\n"
    "    int at = row() * 64 + I;\n"
    "    out[at] = in[at] + (at >= 64 ? 3 * in[at - 64] : k) + (at + 64 < n ? in[at + 64] : 1);\n"
    "}\n";

static const char *const names[] = {"blend",  "smooth",  "evens", "mirror", "look_up", "count",
                                    "gather", "unconst", "place", "point",  "tile",    "plane"};

enum {
    POINT = 9,
    TILE,
    PLANE,
    KERNEL_COUNT
};

/* PoCL 3 aborts if two queues run the same code at once on ranges of different widths. */
cl_program build_for_thread(size_t thread) {
    char own[sizeof source + 64];
    REQUIRE(snprintf(own, sizeof own, "%sconstant int thread = %zu;\n", source, thread) > 0);
    return build_source(own);
}

/* Few sizes of range and group occur, because PoCL compiles anew for each size of group. */
static void launch(world *self, size_t which, view in, view out) {
    if (!self->kernels[which])
        self->kernels[which] = CREATE(clCreateKernel(self->program, names[which], &creation_code));
    cl_kernel kernel = self->kernels[which];
    size_t words = in.words < out.words ? in.words : out.words, parts = words / PART_WORDS;
    set_buffer(kernel, 0, in.handle);
    set_buffer(kernel, 1, out.handle);
    set_buffer(kernel, 2, self->table);
    CALL(clSetKernelArg(kernel, 3, sizeof(cl_int), &(cl_int){(cl_int)words}));
    CALL(clSetKernelArg(kernel, 4, WORD, &(cl_uint){(cl_uint)below(self, 1 << 30)}));
    size_t skipped = below(self, 4) ? 0 : below(self, parts);
    size_t offset[2] = {skipped * PART_WORDS}, global[2] = {(parts - skipped) * PART_WORDS};
    size_t local[2] = {GROUP};
    if (which == PLANE) {
        offset[1] = offset[0] / WIDTH;
        global[1] = global[0] / WIDTH;
        offset[0] = 0;
        global[0] = WIDTH;
        local[0] = local[1] = 4;
    } else if (which == POINT) {
        global[0] = local[0] = 1;
    }
    bool leaves_groups_open = which < 3 && global[0] == 8 * (size_t)PART_WORDS;
    advance(self, CL_COMMAND_NDRANGE_KERNEL,
            clEnqueueNDRangeKernel(any_queue(self), kernel, which == PLANE ? 2 : 1,
                                   skipped ? offset : NULL, global,
                                   leaves_groups_open ? NULL : local, IN_TURN(self)));
}

/* Some launches come as a loop over two buffers, so that many share a pass. */
void launch_any(world *self) {
    view pair[2] = {any_view(self, NULL)};
    pair[1] = any_view(self, pair[0].slot);
    for (size_t step = below(self, 4) ? 1 : 6; step--;)
        launch(self, below(self, KERNEL_COUNT), pair[step % 2], pair[1 - step % 2]);
}
