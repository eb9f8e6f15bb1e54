/* Walking the stack, and keeping one site record for each distinct stack. */

#include <dlfcn.h>
#include <execinfo.h>
#include <limits.h>
#include <link.h>
#include <search.h>
#include <string.h>
#include <unistd.h>

#include "interpose/handles.h"
#include "interpose/journal.h"
#include "interpose/lock.h"

/* How many frames are walked. The surplus over SITE_FRAMES is for the interposer's own frames. */
enum {
    NEAR_FRAMES = SITE_FRAMES + 6,
    STACK_FRAMES = SITE_FRAMES + 18
};

typedef struct call_stack {
    void *returns[STACK_FRAMES];
    record_id site;
} call_stack;

typedef struct stack_frame {
    const char *module, *symbol;
    uint64_t address;
} stack_frame;

static void *known_stacks;
static handles known_frames;
static const void *own_base;
static char program_path[PATH_MAX];

void sites_start(void) {
    Dl_info own;
    if (dladdr(&own_base, &own))
        own_base = own.dli_fbase;
    if (readlink("/proc/self/exe", program_path, sizeof program_path - 1) < 0)
        program_path[0] = '\0';
}

static int compare_stacks(const void *a, const void *b) {
    return memcmp(a, b, sizeof((call_stack *)NULL)->returns);
}

/* False for frames of the interposer, a loader, CUDA's runtime, or the sanitizer that wraps
 * `backtrace`. */
static bool describe(const char *return_address, stack_frame *out) {
    Dl_info info;
    struct link_map *module;
    const char *call = return_address - 1;
    if (!dladdr1(call, &info, (void **)&module, RTLD_DL_LINKMAP) || info.dli_fbase == own_base ||
        strstr(module->l_name, "/libOpenCL") || strstr(module->l_name, "/libcudart.") ||
        strstr(module->l_name, "/libasan"))
        return false;
    *out = (stack_frame){.module = module->l_name[0] ? module->l_name : program_path,
                         .symbol = info.dli_sname,
                         .address = (uintptr_t)call - module->l_addr};
    return true;
}

/* `dladdr` searches a whole symbol table, and stacks share most of their frames. */
static bool describe_once(const char *return_address, stack_frame *out) {
    lock();
    const stack_frame *known = handles_find(&known_frames, return_address);
    unlock();
    if (known) {
        *out = *known;
        return known->module != NULL;
    }
    bool shown = describe(return_address, out);
    lock();
    /* Another thread may have described the frame meanwhile. A hidden frame stays zeroed. The names
     * are copied, because they vanish when the module is unloaded. */
    stack_frame *kept = handles_find(&known_frames, return_address)
                            ? NULL
                            : handles_add_zeroed(&known_frames, return_address, sizeof *kept);
    if (kept && shown)
        *kept = (stack_frame){strdup(out->module), out->symbol ? strdup(out->symbol) : NULL,
                              out->address};
    unlock();
    return shown;
}

static record_id site_within(int most_frames) {
    call_stack here = {0};
    int depth = backtrace(here.returns, most_frames);
    lock();
    call_stack **known = tfind(&here, &known_stacks, compare_stacks);
    record_id found = known ? (*known)->site : 0;
    unlock();
    if (found)
        return found;
    stack_frame frames[SITE_FRAMES];
    size_t count = 0;
    for (int i = 0; i < depth && count < SITE_FRAMES; i++)
        count += describe_once(here.returns[i], &frames[count]);
    lock();
    /* A second record from a thread that raced this one would split the site's counts. */
    call_stack *kept = tree_keep(&known_stacks, &here, sizeof here, compare_stacks);
    site_record *site = kept && !kept->site ? journal_add(RECORD_SITE, sizeof *site) : NULL;
    for (size_t i = 0; site && i < count; i++)
        site->frames[i] = (struct site_frame){journal_text(frames[i].module),
                                              journal_text(frames[i].symbol), frames[i].address};
    if (site)
        kept->site = site->head.id;
    found = kept ? kept->site : 0;
    unlock();
    return found;
}

record_id site_here(void) {
    return site_within(NEAR_FRAMES);
}

record_id site_from_depth(void) {
    return site_within(STACK_FRAMES);
}
