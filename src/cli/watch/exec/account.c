#include "cli/watch/exec/account.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "base/libraries.h"
#include "base/machine.h"
#include "base/system.h"

/* ---- The system's meters, whose figures include other processes ------------------------------ */

#define AMD_CARDS "/sys/bus/pci/drivers/amdgpu/"

enum {
    NVIDIA_VENDOR = 0x10DE,
    AMD_VENDOR = 0x1002,
    MOST_CARDS = 32
};

/* As in nvml.h, which only the CUDA toolkit has. */
typedef struct nvml_memory {
    unsigned long long total, free, used;
} nvml_memory;

typedef struct nvml_pci {
    char old_address[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char address[32];
} nvml_pci;

static struct {
    int (*start)(void);
    int (*device)(unsigned index, void **device);
    int (*pci)(void *device, nvml_pci *out);
    int (*memory)(void *device, nvml_memory *out);
} nvml;

typedef struct card_meter {
    uint32_t vendor;
    pci_address address;
    void *nvml_device; /* NULL for a card that is read through sysfs */
    char path[96];
    uint64_t peak_bytes;
    bool was_read;
} card_meter;

static struct {
    bool looked_for_cards;
    uint64_t first_free_ram, least_free_ram; /* UINT64_MAX if unknown */
    card_meter cards[MOST_CARDS];
    size_t card_count;
} meters;

static void find_nvidia_cards(void) {
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL), *device;
    if (!library_function(library, "nvmlInit_v2", &nvml.start) ||
        !library_function(library, "nvmlDeviceGetHandleByIndex_v2", &nvml.device) ||
        !library_function(library, "nvmlDeviceGetPciInfo_v3", &nvml.pci) ||
        !library_function(library, "nvmlDeviceGetMemoryInfo", &nvml.memory) || nvml.start() != 0)
        return;
    for (unsigned i = 0; meters.card_count < MOST_CARDS && nvml.device(i, &device) == 0; i++) {
        nvml_pci pci;
        card_meter *card = &meters.cards[meters.card_count++];
        *card = (card_meter){NVIDIA_VENDOR, UNKNOWN_PCI_ADDRESS, .nvml_device = device};
        if (nvml.pci(device, &pci) == 0)
            card->address = (pci_address){pci.domain, (int32_t)pci.bus, (int32_t)(8 * pci.device)};
    }
}

/* Parses DOMAIN:BUS:DEVICE.FUNCTION, in hexadecimal. */
static pci_address parse_address(const char *text) {
    int64_t parts[4];
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        char *end;
        parts[i] = strtoll(text, &end, 16);
        if (end == text || !*end)
            return UNKNOWN_PCI_ADDRESS;
        text = end + 1;
    }
    return (pci_address){parts[0], (int32_t)parts[1], (int32_t)(8 * parts[2] + parts[3])};
}

static void find_amd_cards(void) {
    glob_t found;
    if (glob(AMD_CARDS "*:*/mem_info_vram_used", 0, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc && meters.card_count < MOST_CARDS; i++) {
        card_meter *card = &meters.cards[meters.card_count++];
        card->vendor = AMD_VENDOR;
        card->address = parse_address(found.gl_pathv[i] + strlen(AMD_CARDS));
        copy_string(card->path, sizeof card->path, found.gl_pathv[i]);
    }
    globfree(&found);
}

void meters_start(void) {
    meters.first_free_ram = meters.least_free_ram = system_free_memory();
}

/* The cards are looked for only now, so that the program does not wait for NVML to start. */
void meters_sample(void) {
    meters.least_free_ram = min_u64(meters.least_free_ram, system_free_memory());
    if (!meters.looked_for_cards) {
        meters.looked_for_cards = true;
        find_nvidia_cards();
        find_amd_cards();
    }
    for (card_meter *card = meters.cards; card < meters.cards + meters.card_count; card++) {
        nvml_memory memory;
        uint64_t bytes = !card->nvml_device ? file_find_number(card->path, "")
                         : nvml.memory(card->nvml_device, &memory) == 0 ? memory.used
                                                                        : UINT64_MAX;
        if (bytes != UINT64_MAX) {
            card->peak_bytes = max_u64(card->peak_bytes, bytes);
            card->was_read = true;
        }
    }
}

/* Without a source, the figure is unknown. */
static json_t *system_figure(uint64_t bytes, spw_basis basis, const char *source) {
    return json_pack("{so ss ss?}", "bytes", as_json_figure(bytes, source != NULL), "basis",
                     basis_name(source ? basis : SPW_BASIS_UNKNOWN), "source", source);
}

static bool may_be_equal(int64_t a, int64_t b) {
    return a < 0 || b < 0 || a == b;
}

/* Drivers may hide an address or a part of it, so a card counts if no other could be at the
 * address. */
static json_t *used_on_whole_card(const device_record *device) {
    const card_meter *found = NULL;
    size_t count = 0;
    for (const card_meter *card = meters.cards; card < meters.cards + meters.card_count; card++) {
        if (card->vendor == device->vendor &&
            may_be_equal(card->address.domain, device->address.domain) &&
            may_be_equal(card->address.bus, device->address.bus) &&
            may_be_equal(card->address.slot, device->address.slot)) {
            found = card;
            count++;
        }
    }
    if (count != 1 || !found->was_read)
        return system_figure(0, SPW_BASIS_UNKNOWN, NULL);
    bool by_address = found->address.bus >= 0 && device->address.bus >= 0;
    return system_figure(found->peak_bytes, by_address ? SPW_BASIS_MEASURED : SPW_BASIS_INFERRED,
                         found->nvml_device ? "NVML" : "amdgpu");
}

/* ---- The document ---------------------------------------------------------------------------- */

static const char *const kind_names[] = {
    [KIND_BUFFER] = "buffer", [KIND_IMAGE] = "image", [KIND_SVM] = "svm", [KIND_PIPE] = "pipe"};

static const char *const location_names[] = {
    [LOCATION_NOWHERE] = "nowhere", [LOCATION_DEVICE] = "device", [LOCATION_HOST] = "host"};

static const char *const immovable_reason_names[] = {
    [IMMOVABLE_MAPPED] = "mapped",
    [IMMOVABLE_IMAGE] = "image",
    [IMMOVABLE_SVM] = "SVM",
    [IMMOVABLE_GRAPHICS] = "shared with graphics",
    [IMMOVABLE_EXTENSION] = "shared with an extension",
    [IMMOVABLE_PIPE] = "pipe",
    [IMMOVABLE_HOST_POINTER] = "host pointer that the host may not read",
    [IMMOVABLE_IN_USE] = "in use",
    [IMMOVABLE_SMALL] = "small",
    [IMMOVABLE_EXPORTED] = "shared with another process or device",
    [IMMOVABLE_DRIVER] = "no host backing",
};

static const char *const uncovered_names[] = {[UNCOVERED_MAPPINGS] = "mappings",
                                              [UNCOVERED_IPC] = "ipc",
                                              [UNCOVERED_MANAGED] = "managed",
                                              [UNCOVERED_NO_HOST_BACKING] = "no_host_backing",
                                              [UNCOVERED_GRAPH_ALLOCATIONS] = "graph_allocations",
                                              [UNCOVERED_HOST_WAITS] = "host_waits",
                                              [UNCOVERED_ARRAYS] = "arrays"};

static const char *const uncovered_advice[] = {
    [UNCOVERED_MAPPINGS] =
        "memory that the program maps itself cannot move; set "
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:False for PyTorch, or "
        "XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async and XLA_PYTHON_CLIENT_PREALLOCATE=false for JAX",
    [UNCOVERED_IPC] = "memory that other processes or devices share stays on the device; set "
                      "NCCL_P2P_DISABLE=1 for NCCL, or UCX_TLS=^cuda_ipc for MPI",
    [UNCOVERED_MANAGED] =
        "managed memory is left to the driver; use cudaMalloc, as CuPy and RMM do "
        "unless they are given another allocator",
    [UNCOVERED_NO_HOST_BACKING] = "this driver cannot back addresses with host memory, so nothing "
                                  "moves; use one for CUDA 12.4 or later, on Linux itself",
    [UNCOVERED_GRAPH_ALLOCATIONS] =
        "memory that a graph allocates cannot move; allocate before the "
        "capture, or set PYTORCH_CUDA_ALLOC_CONF=backend:native",
    [UNCOVERED_HOST_WAITS] =
        "nothing moves or streams once a stream has waited for a value in memory "
        "or for a semaphore; order the streams with events",
    [UNCOVERED_ARRAYS] =
        "CUDA arrays cannot move; make the textures of memory from cudaMallocPitch"};

static json_t *string_from(const journal *source, record_id id) {
    const char *text = journal_string(source, id);
    return as_json_string(text ? text : "?");
}

static json_t *kernel_name_from(const journal *source, record_id id) {
    const char *symbol = journal_string(source, id);
    return symbol ? function_name_of(symbol) : as_json_string("?");
}

static json_t *string_or_null(const journal *source, record_id id) {
    return id ? string_from(source, id) : json_null();
}

static json_t *name_of_device(const journal *source, record_id id) {
    const device_record *device = journal_record(source, id, RECORD_DEVICE, sizeof *device);
    return string_from(source, device ? device->name : 0);
}

static json_t *describe_buffer(const journal *source, const allocation_record *entry) {
    json_t *kernels = json_array();
    for (size_t i = 0; i < LISTED_KERNELS && entry->kernels[i]; i++)
        kernels = with_item(kernels, kernel_name_from(source, entry->kernels[i]));
    // clang-format off
    return json_pack("{ss? sI sI so ss? ss? sb sI sI sI sI sI sI so sb so sI}",
        "kind", NAME_IN(kind_names, entry->kind, NULL),
        "bytes", as_json_int(entry->bytes),
        "count", as_json_int(entry->count),
        "created_at", call_site_of(source, entry->site),
        "location", NAME_IN(location_names, entry->location, NULL),
        "anchor", NAME_IN(immovable_reason_names, entry->immovable, NULL),
        "released", entry->released,
        "written_bytes", as_json_int(entry->written_bytes),
        "read_bytes", as_json_int(entry->read_bytes),
        "spilled_bytes", as_json_int(entry->spilled_bytes),
        "restored_bytes", as_json_int(entry->restored_bytes),
        "launches", as_json_int(entry->launches),
        "host_launches", as_json_int(entry->host_launches),
        "kernels", kernels,
        "more_kernels", entry->more_kernels,
        "device", name_of_device(source, entry->device),
        "pid", as_json_int(source->process->pid));
    // clang-format on
}

typedef struct found_buffer {
    const journal *source;
    const allocation_record *entry;
    size_t order;
} found_buffer;

static int larger_first(const void *first, const void *second) {
    const found_buffer *a = first, *b = second;
    if (a->entry->bytes != b->entry->bytes)
        return a->entry->bytes > b->entry->bytes ? -1 : 1;
    return (a->order > b->order) - (a->order < b->order);
}

static json_t *list_buffers(const journal *first, size_t most, uint64_t *allocations) {
    found_buffer *found = NULL;
    size_t count = 0, capacity = 0;
    bool complete = true;
    for (const journal *source = first; source; source = source->next)
        for (const allocation_record *at = NULL;
             complete && (at = journal_next(source, at, RECORD_ALLOCATION, sizeof *at));) {
            found_buffer added = {source, at, count};
            complete = APPEND(found, count, capacity, added);
            *allocations += at->count;
        }
    if (count > 0)
        qsort(found, count, sizeof *found, larger_first);
    json_t *list = complete ? json_array() : NULL;
    for (size_t i = 0; i < count && i < most; i++)
        list = with_item(list, describe_buffer(found[i].source, found[i].entry));
    free(found);
    return list;
}

/* Each point holds until the next. */
static json_t *describe_timeline(const device_record *device, const watched_program *program) {
    json_t *list = json_array();
    double start = device->start_seconds - program->start_seconds;
    size_t count = min_u64(device->points, TIMELINE_POINTS);
    for (size_t i = 0; i <= count; i++) {
        const memory_levels *levels = i < count ? &device->timeline[i] : &device->now;
        if (i == 0 || memcmp(levels, &device->timeline[i - 1], sizeof *levels) != 0)
            // clang-format off
            list = with_item(list, json_pack("{sf sI sI sI}",
                "seconds", start + (double)i * device->step_seconds,
                "requested_bytes", as_json_int(levels->requested),
                "device_bytes", as_json_int(levels->device),
                "host_bytes", as_json_int(levels->host)));
        // clang-format on
    }
    return list;
}

static json_t *describe_device(const watched_program *program, const journal *source,
                               const device_record *device) {
    phrase name =
        phrase_printf("%.*s", (int)sizeof source->process->name - 1, source->process->name);
    json_t *oversized = device->oversized_bytes
                            ? json_pack("{sI so}", "bytes", as_json_int(device->oversized_bytes),
                                        "at", call_site_of(source, device->oversized_site))
                            : json_null();
    // clang-format off
    return json_pack("{so so sI sI sI so so sI sI sI sI sI sf sI sf so sI so so}",
        "name", string_from(source, device->name),
        "process", as_json_string(name.text),
        "pid", as_json_int(source->process->pid),
        "global_bytes", as_json_int(device->global_bytes),
        "max_alloc_bytes", as_json_int(device->max_alloc_bytes),
        "oversized", oversized,
        "ran_out_at_bytes", as_json_figure(device->found_limit, device->found_limit > 0),
        "peak_requested_bytes", as_json_int(device->peak.requested),
        "peak_device_bytes", as_json_int(device->peak.device),
        "peak_host_bytes", as_json_int(device->peak.host),
        "spilled_bytes", as_json_int(device->spilled_bytes),
        "restored_bytes", as_json_int(device->restored_bytes),
        "moving_seconds", device->moving_seconds,
        "passes", as_json_int(device->passes),
        "streaming_seconds", device->streaming_seconds,
        "failure", string_or_null(source, device->failure),
        "damaged_moves", as_json_int(device->damaged_moves),
        "system_used", used_on_whole_card(device),
        "timeline", describe_timeline(device, program));
    // clang-format on
}

/* One whole launch is worth the user's attention, however many others have streamed. */
static json_t *describe_kernel(const journal *source, const kernel_record *kernel) {
    bool is_whole = kernel->whole_launches > 0;
    // clang-format off
    return json_pack("{so sI ss so so so sI sI sI}",
        "name", kernel_name_from(source, kernel->name),
        "pid", as_json_int(source->process->pid),
        "ran", is_whole ? "whole" : kernel->streamed_launches ? "streamed" : "resident",
        "reason", string_or_null(source, is_whole ? kernel->reason : 0),
        "line", as_json_figure(kernel->line, is_whole && kernel->line),
        "code", string_or_null(source, is_whole ? kernel->code : 0),
        "launches", as_json_int(kernel->launches),
        "streamed_launches", as_json_int(kernel->streamed_launches),
        "whole_launches", as_json_int(kernel->whole_launches));
    // clang-format on
}

static json_t *describe_shortage(const journal *source, const shortage_record *shortage) {
    json_t *holders = json_array();
    for (size_t i = 0; i < LISTED_HOLDERS; i++) {
        const struct shortage_holder *holder = &shortage->holders[i];
        const allocation_record *entry =
            journal_record(source, holder->allocation, RECORD_ALLOCATION, sizeof *entry);
        // clang-format off
        if (entry)
            holders = with_item(holders, json_pack("{ss? sI ss? so}",
                "kind", NAME_IN(kind_names, entry->kind, NULL),
                "bytes", as_json_int(entry->bytes),
                "anchor", NAME_IN(immovable_reason_names, holder->immovable, NULL),
                "created_at", call_site_of(source, entry->site)));
    }
    return json_pack("{so sb sI sI sI so so}",
        "device", name_of_device(source, shortage->device),
        "host_is_full", shortage->is_on_host != 0,
        "needed_bytes", as_json_int(shortage->needed_bytes),
        "held_bytes", as_json_int(shortage->held_bytes),
        "times", as_json_int(shortage->times),
        "at", call_site_of(source, shortage->site),
        "holders", holders);
    // clang-format on
}

static json_t *describe_uncovered(const journal *source, const uncovered_record *entry) {
    // clang-format off
    return json_pack("{ss? sI sI ss? sI}",
        "kind", NAME_IN(uncovered_names, entry->kind, NULL),
        "count", as_json_int(entry->count),
        "bytes", as_json_int(entry->bytes),
        "advice", NAME_IN(uncovered_advice, entry->kind, NULL),
        "pid", as_json_int(source->process->pid));
    // clang-format on
}

/* Combines one figure of all devices. */
static json_int_t over_devices(const json_t *devices, const char *key,
                               uint64_t (*combine)(uint64_t, uint64_t)) {
    uint64_t figure = 0;
    for (size_t i = 0; i < json_array_size(devices); i++)
        figure = combine(figure, number_at(json_array_get(devices, i), key));
    return as_json_int(figure);
}

json_t *account_create(const watched_program *program, const journal *journals, uint64_t budget,
                       size_t most_buffers) {
    uint64_t allocations = 0;
    json_t *buffers = list_buffers(journals, most_buffers, &allocations);
    json_t *words = json_array(), *devices = json_array(), *shortages = json_array();
    json_t *kernels = json_array(), *uncovered = json_array();
    bool saw_opencl = false, saw_cuda = false;
    for (char **word = program->words; *word; word++)
        words = with_item(words, as_json_string(*word));
    for (const journal *source = journals; source; source = source->next) {
        *(source->process->is_cuda ? &saw_cuda : &saw_opencl) = true;
        const uncovered_record *entry = NULL;
        while ((entry = journal_next(source, entry, RECORD_UNCOVERED, sizeof *entry)))
            uncovered = with_item(uncovered, describe_uncovered(source, entry));
        const device_record *device = NULL;
        while ((device = journal_next(source, device, RECORD_DEVICE, sizeof *device)))
            devices = with_item(devices, describe_device(program, source, device));
        const shortage_record *shortage = NULL;
        while ((shortage = journal_next(source, shortage, RECORD_SHORTAGE, sizeof *shortage)))
            shortages = with_item(shortages, describe_shortage(source, shortage));
        const kernel_record *kernel = NULL;
        while ((kernel = journal_next(source, kernel, RECORD_KERNEL, sizeof *kernel)))
            if (kernel->launches)
                kernels = with_item(kernels, describe_kernel(source, kernel));
    }
    /* The fall is only inferred, because nothing ties it to the program. */
    json_t *fall = system_figure(meters.first_free_ram - meters.least_free_ram, SPW_BASIS_INFERRED,
                                 meters.first_free_ram == UINT64_MAX ? NULL : "/proc/meminfo");
    // clang-format off
    return json_pack("{si so si sf sb sb so sI sI sI sI sI sI so so so so so so}",
        "schema", SCHEMA_VERSION,
        "command", words,
        "status", program_status(program),
        "seconds", program->seconds,
        "saw_opencl", saw_opencl,
        "saw_cuda", saw_cuda,
        "budget_bytes", as_json_figure(budget, budget > 0),
        "peak_requested_bytes", over_devices(devices, "peak_requested_bytes", max_u64),
        "peak_device_bytes", over_devices(devices, "peak_device_bytes", max_u64),
        "peak_host_bytes", over_devices(devices, "peak_host_bytes", max_u64),
        "spilled_bytes", over_devices(devices, "spilled_bytes", add_or_max),
        "restored_bytes", over_devices(devices, "restored_bytes", add_or_max),
        "allocations", as_json_int(allocations),
        "free_ram_fall", fall,
        "shortages", shortages,
        "uncovered", uncovered,
        "devices", devices,
        "kernels", kernels,
        "buffers", buffers);
    // clang-format on
}
