/* Counting the uses of CUDA that keep memory from moving. */
#include "interpose/cuda/allocations.h"

int note_uncovered(int code, uncovered_kind kind, uint64_t bytes) {
    static uncovered_record *records[UNCOVERED_KINDS];
    if (code)
        return code;
    enter();
    if (!records[kind])
        records[kind] = journal_add(RECORD_UNCOVERED, sizeof **records);
    if (records[kind]) {
        records[kind]->kind = kind;
        records[kind]->count++;
        records[kind]->bytes = add_or_max(records[kind]->bytes, bytes);
    }
    unlock();
    return code;
}

int own_memory_created(int code, uncovered_kind kind, uint64_t bytes) {
    if (code != CUDA_NO_MEMORY || !bytes)
        return note_uncovered(code, kind, bytes);
    ensure_started();
    record_id site = site_from_depth();
    enter();
    const tracked_context *context = context_current();
    if (context)
        (void)note_shortage(context->pool, bytes, false, site);
    unlock();
    return code;
}
