/* Checking reads, writes, copies, fills and maps. While memory is mapped it belongs to the host,
 * and afterwards to the device. */
#include <stdlib.h>

#include "interpose/check/examination.h"
#include "interpose/check/host_access.h"

const memory_mapping *mapping_against(const object *self, span part, bool writes) {
    for (const memory_mapping *at = root_state(self)->mappings; at; at = at->next)
        if ((writes || at->writes) && spans_overlap(at->part, memory_in_root(self, part)))
            return at;
    return NULL;
}

void report_mapped(const memory_mapping *held, certainty weight, const char *user,
                   const char *kernel, const char *argument) {
    report(&(diagnosis){MAPPING, weight, .kernel = kernel, .argument = argument,
                        .other_site = held->site, .other_role = "mapped",
                        .fix = "Unmap it before this command, and map it again afterwards."},
           "%s %s %s, which is still mapped for %s", user, held->writes ? "uses" : "writes",
           argument ? argument : "memory", held->writes ? "writing" : "reading");
}

static void note_upload(const object *self, span part) {
    memory_mark_written(self, part);
    root_state(self)->uploads++;
}

/* Fine-grained SVM needs no mapping, so its mappings are not followed. */
static bool needs_mapping(const object *self) {
    return self && !(self->kind == SVM && self->memory.flags & CL_MEM_SVM_FINE_GRAIN_BUFFER);
}

static void add_mapping(const submission *call, const memory_use *use) {
    const object *self = use->memory;
    checked_memory *root = root_state(self);
    span part = use->is_image ? memory_whole(self) : use->bytes;
    span addresses = addresses_at(call->mapped, span_bytes(part));
    bool writes = use_may_write(call, use);
    watchpoints_clear(self->memory.root);
    for (const memory_mapping *other = root->mappings; other; other = other->next)
        watchpoints_clear(other);
    if (writes)
        note_upload(self, part);
    memory_mapping *added = malloc(sizeof *added);
    if (!added)
        return;
    *added = (memory_mapping){root->mappings, call->mapped, memory_in_root(self, part), writes,
                              call_site()};
    root->mappings = added;
    if (use->is_image)
        return;
    if (!call->is_blocking) {
        pending_add(HOST_RECEIVES_MAPPING, self, addresses);
    } else if (!writes && !added->next) {
        finding_record *alarm =
            report(&(diagnosis){MAPPING, DORMANT, .fix = "Map it with CL_MAP_WRITE too."},
                   "the host wrote to memory that %s mapped for reading only", current_call->name);
        if (!(self->memory.flags & CL_MEM_USE_HOST_PTR) && watchpoint_is_due(alarm))
            (void)watchpoints_set(&(watched_range){added, addresses, true, .touched = alarm});
    }
}

/* Takes a mapping off its list, and returns its host addresses. */
static span discard(memory_mapping **link) {
    memory_mapping *self = *link;
    span addresses = addresses_at(self->pointer, span_bytes(self->part));
    *link = self->next;
    watchpoints_clear(self);
    pending_drop(addresses);
    free(self);
    return addresses;
}

void mappings_forget(object *self) {
    while (checked(self)->memory.mappings)
        (void)discard(&checked(self)->memory.mappings);
}

static void watch_unmapped(const submission *call, const object *self, span addresses) {
    const checked_device *device = device_of_queue(call->queue);
    bool stays =
        self->kind == SVM || (device && device->maps_in_place && self->memory.type == KIND_BUFFER);
    const object *root = self->memory.root;
    if (!stays || !root->references || root_state(self)->mappings ||
        root->memory.flags & (CL_MEM_USE_HOST_PTR | CL_MEM_SVM_FINE_GRAIN_BUFFER))
        return;
    finding_record *alarm = report(
        &(diagnosis){MAPPING, DORMANT, .fix = "Unmap after the last access, or map it again."},
        "the host used the pointer after %s had given the memory back to the device",
        current_call->name);
    if (watchpoint_is_due(alarm))
        (void)watchpoints_set(&(watched_range){root, addresses, .touched = alarm});
}

/* An unmap writes what was mapped for writing, which only the mapping tells. */
static bool admit_unmap(const submission *call, memory_use *use) {
    const object *self = use->memory;
    for (memory_mapping **link = &root_state(self)->mappings; *link; link = &(*link)->next) {
        if ((*link)->pointer == call->mapped) {
            use->access = (*link)->writes ? USE_WRITES : 0;
            use->bytes =
                span_at((*link)->part.begin - self->memory.origin, span_bytes((*link)->part));
            watch_unmapped(call, self, discard(link));
            return true;
        }
    }
    /* The mappings of a released parent are forgotten. */
    if (!self->memory.root->references || objects_escaped(EVENT))
        return true;
    if (call->mapped || !objects_blame_fresh_failure(NO_OBJECT))
        report(&(diagnosis){MAPPING, .fix = "Unmap once, with the pointer that the map returned."},
               "%s: %p is no current mapping of this memory", current_call->name, call->mapped);
    return false;
}

static bool admit_host_access(const object *self, unsigned access) {
    cl_mem_flags flags = self->memory.flags;
    const char *flag =
        flags & CL_MEM_HOST_NO_ACCESS                          ? "CL_MEM_HOST_NO_ACCESS"
        : access & USE_READS && flags & CL_MEM_HOST_WRITE_ONLY ? "CL_MEM_HOST_WRITE_ONLY"
        : access & USE_WRITES && flags & CL_MEM_HOST_READ_ONLY ? "CL_MEM_HOST_READ_ONLY"
                                                               : NULL;
    if (flag)
        report(&(diagnosis){ACCESS_FLAGS, .other_site = self->site, .other_role = "created",
                            .fix = "Create it without that flag."},
               "%s is not allowed on a memory object created with %s (CL_INVALID_OPERATION)",
               current_call->name, flag);
    return !flag;
}

/* A map conflicts with another mapping only if both are for writing. */
static cl_int admit_object(const submission *call, const memory_use *use) {
    const object *self = use->memory;
    bool writes = use->access & USE_WRITES, maps = call->operation == OPERATION_MAP;
    if (!region_admit(call, use))
        return CL_INVALID_VALUE;
    if (call->operation != OPERATION_COPY && !admit_host_access(self, use->access))
        return CL_INVALID_OPERATION;
    const memory_mapping *held =
        writes || !maps ? mapping_against(self, use->bytes, writes && !maps) : NULL;
    if (held)
        report_mapped(held, PROVEN, current_call->name, NULL, NULL);
    if (writes && !maps)
        note_upload(self, use->bytes);
    return CL_SUCCESS;
}

/* Either side of an SVM copy may be ordinary memory, even at an address that was once shared. An
 * image may be a view of a buffer, whose bytes then count as written. */
static cl_int admit_copy(const submission *call, const memory_use *use) {
    const object *self = use->memory;
    bool writes = use->access & USE_WRITES;
    if (use->is_address) {
        if (self && writes)
            root_state(self)->uploads++;
        if (writes)
            pending_excuse_senders(addresses_at(use->handle, use->volume));
        return !self || memory_admit_span(self, use->bytes) ? CL_SUCCESS : CL_INVALID_VALUE;
    }
    if (use->is_image && self && writes)
        memory_mark_written(self, memory_whole(self));
    return self ? admit_object(call, use) : CL_SUCCESS;
}

static cl_int admit_use(const submission *call, memory_use *use) {
    const object *self = use->memory;
    if (call->operation == OPERATION_TRANSFER || call->operation == OPERATION_COPY)
        return admit_copy(call, use);
    if (use->is_address && !svm_admit(use->handle, use->volume))
        return CL_INVALID_VALUE;
    if (call->operation == OPERATION_MAP && self && !use->is_address && !use->is_image)
        return admit_object(call, use);
    if (call->operation == OPERATION_MAP && self && use->is_image && !region_admit(call, use))
        return CL_INVALID_VALUE;
    if (call->operation == OPERATION_UNMAP && needs_mapping(self) && !admit_unmap(call, use))
        return CL_INVALID_VALUE;
    if (call->operation == OPERATION_HOST_FUNCTION && self)
        memory_mark_written(self, memory_whole(self));
    return CL_SUCCESS;
}

cl_int transfer_admit(const submission *call) {
    cl_int code = CL_SUCCESS;
    for (size_t i = 0; code == CL_SUCCESS && i < call->count; i++)
        code = admit_use(call, &call->uses[i]);
    if (code == CL_SUCCESS)
        races_add_transfer(call);
    return code;
}

/* A transfer may skip host addresses between its rows, so only its first row is watched. */
static void note_host_side(const submission *call, const memory_use *use) {
    span all = call->host.addresses, first_row = {all.begin, all.begin + call->host.row_bytes};
    bool reads = use->access & USE_READS;
    if (use->is_address) {
        if (!call->is_blocking && !use->memory)
            pending_add(reads ? HOST_SENDS : HOST_RECEIVES, NULL,
                        addresses_at(use->handle, use->volume));
        return;
    }
    if (reads)
        pending_excuse_senders(all);
    if (!call->is_blocking)
        pending_add(reads ? HOST_RECEIVES : HOST_SENDS, use->memory, first_row);
}

void transfer_conclude(const submission *call) {
    for (size_t i = 0; call->operation == OPERATION_TRANSFER && !call->code && i < call->count; i++)
        note_host_side(call, &call->uses[i]);
    if (call->operation != OPERATION_MAP)
        return;
    const memory_use *use = call->uses;
    if (call->code == CL_SUCCESS && needs_mapping(use->memory))
        add_mapping(call, use);
    else if (call->code != CL_SUCCESS && !use->is_address && !use->is_image)
        objects_note_failure(NO_OBJECT);
}
