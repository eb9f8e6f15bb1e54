#include "device/choose.h"

#include <stdlib.h>
#include <string.h>

#include "base/settings.h"

/* The back end of an id such as "cuda:0", or NULL if the word is no id. */
static const backend *backend_of_id(substring id) {
    const char *colon = memchr(id.start, ':', id.length);
    if (!colon)
        return NULL;
    size_t name = (size_t)(colon - id.start), digits = id.length - name - 1;
    return digits && strspn(colon + 1, DIGITS) == digits
               ? backend_named((substring){id.start, name})
               : NULL;
}

/* `is_gpu` and `is_cpu` say whether the words "gpu" and "cpu" stand for this device. */
static bool choice_names(const char *choice, const char *id, bool is_gpu, bool is_cpu) {
    return has_word(choice, ',', "all") || has_word(choice, ',', id) ||
           (is_gpu && has_word(choice, ',', "gpu")) || (is_cpu && has_word(choice, ',', "cpu"));
}

static bool choice_allows(const char *choice, const spw_device_info *info) {
    return !choice || choice_names(choice, info->id, info->type == SPW_DEVICE_GPU,
                                   info->type == SPW_DEVICE_CPU);
}

enum {
    RANK_OF_CARD = 3
};

static int rank_of(const spw_device_info *info) {
    if (info->type == SPW_DEVICE_GPU)
        return info->unified_memory ? RANK_OF_CARD - 1 : RANK_OF_CARD;
    return info->type == SPW_DEVICE_CPU;
}

static bool is_better(const spw_device_info *a, const spw_device_info *b) {
    if (rank_of(a) != rank_of(b))
        return rank_of(a) > rank_of(b);
    return a->type == SPW_DEVICE_GPU && a->global_bytes > b->global_bytes;
}

/* Listing devices starts their drivers, so CUDA's are left alone if they could not win. */
spw_status device_best_language(const char *choice, language *best) {
    static const language languages[] = {LANGUAGE_OPENCL, LANGUAGE_CUDA};
    spw_status status = SPW_OK;
    int best_rank = -1;
    *best = LANGUAGE_OPENCL;
    for (size_t k = 0; !status && k < COUNT_OF(languages) && best_rank < RANK_OF_CARD; k++) {
        device_list list = {0};
        status = device_list_language(&list, languages[k]);
        for (size_t i = 0; !status && i < list.count; i++) {
            const spw_device_info *each = &list.items[i].info;
            if (choice_allows(choice, each) && rank_of(each) > best_rank) {
                best_rank = rank_of(each);
                *best = languages[k];
            }
        }
        device_list_free(&list);
    }
    return status;
}

static const char *language_name(language language) {
    return language == LANGUAGE_CUDA ? "CUDA (.cu)" : "OpenCL (.cl)";
}

/* Adds to the current message a line on each device, and the option that chooses the best one. */
static void offer_devices(const device_list *list, const char *purpose) {
    if (!list->items || list->count == 0)
        return;
    text offer = {0};
    const spw_device_info *best = &list->items[0].info;
    for (size_t i = 0; i < list->count; i++) {
        const spw_device_info *info = &list->items[i].info;
        text_printf(&offer, "\n  %s is %s: %s", info->id,
                    info->type == SPW_DEVICE_GPU   ? "a GPU"
                    : info->type == SPW_DEVICE_CPU ? "a CPU"
                                                   : "neither a GPU nor a CPU",
                    info->name);
        best = is_better(info, best) ? info : best;
    }
    const char *choice = best->type == SPW_DEVICE_CPU ? "cpu" : best->id;
    text_printf(&offer, "\n  %s on %s, use ", purpose, best->id);
    setting_with_value(SETTING_DEVICE, choice, current_caller() != SPW_CALLER_COMMAND, &offer);
    set_message("%s%s", current_message(), text_string(&offer));
    text_free(&offer);
}

/* Offers this machine's devices of one language. If they cannot be listed, the current message
 * stays as it is. */
static void offer_language(language language) {
    failure cause = {0};
    failure_keep(&cause, SPW_ERROR_NO_DEVICE);
    device_list list = {0};
    spw_status status = device_list_language(&list, language);
    (void)failure_take(&cause);
    if (!status)
        offer_devices(&list, language == LANGUAGE_CUDA
                                 ? "To run CUDA (.cu) kernels, map or reduce"
                                 : "To run OpenCL (.cl) kernels, map or reduce");
    device_list_free(&list);
}

spw_status device_choice_check(const char *choice, const backend **only) {
    for (substring at = {0}; next_word(choice, ',', &at);) {
        if (substring_is(at, "gpu") || substring_is(at, "cpu") || substring_is(at, "all") ||
            backend_of_id(at))
            continue;
        set_message("'%.*s' names no device; use gpu, cpu, all, or an id from %s such as opencl:0 "
                    "or cuda:0",
                    (int)at.length, at.start, setting_name(ADVICE_LIST_DEVICES));
        offer_language(LANGUAGE_OPENCL);
        offer_language(LANGUAGE_CUDA);
        return SPW_ERROR_ARGUMENT;
    }
    *only = strchr(choice, ',') ? NULL : backend_of_id((substring){choice, strlen(choice)});
    return SPW_OK;
}

static void explain_no_match(const char *choice, language language, const device_list *list) {
    if (choice)
        set_message("no device that runs %s kernels matches '%s'", language_name(language), choice);
    else
        set_message("no device here runs %s kernels", language_name(language));
    offer_devices(list, "To run");
    if (list->remarks.length)
        set_message("%s\n%.*s", current_message(), (int)list->remarks.length - 1,
                    list->remarks.bytes);
}

/* An id that was spelt out must exist, even if another word of the choice matches. */
static bool lacks_a_named_device(const char *choice, language language, const device_list *list) {
    for (substring at = {0}; next_word(choice, ',', &at);) {
        const backend *named = backend_of_id(at);
        bool missing = named && named->language == language;
        for (size_t i = 0; missing && i < list->count; i++)
            missing = !substring_is(at, list->items[i].info.id);
        if (missing)
            return true;
    }
    return false;
}

static spw_status pick_best(const char *choice, language language, const device_list *list,
                            const notes *notes, const device_facts **picked) {
    const device_facts *best = NULL;
    for (size_t i = 0; i < list->count; i++) {
        const device_facts *candidate = &list->items[i];
        if (choice_allows(choice, &candidate->info) &&
            (!best || is_better(&candidate->info, &best->info)))
            best = candidate;
    }
    if (!best || lacks_a_named_device(choice, language, list)) {
        explain_no_match(choice, language, list);
        return SPW_ERROR_NO_DEVICE;
    }
    if (!choice && best->info.type != SPW_DEVICE_GPU)
        note(notes,
             "no GPU runs this kernel, so it runs on the CPU: %s (%s); if you have a GPU, run "
             "`spillway doctor`",
             best->info.id, best->info.name);
    *picked = best;
    return SPW_OK;
}

static bool same_model(const spw_device_info *a, const spw_device_info *b) {
    return same_string(a->name, b->name) && same_string(a->platform, b->platform) &&
           same_string(a->driver, b->driver);
}

static bool same_card(const device_facts *a, const device_facts *b) {
    static const unsigned char unknown[sizeof a->card];
    return same_string(a->info.id, b->info.id) || (memcmp(a->card, unknown, sizeof unknown) != 0 &&
                                                   !memcmp(a->card, b->card, sizeof unknown));
}

static bool is_first_cpu(const device_facts *self, const device_list *list) {
    const device_facts *first = list->items;
    while (first < self && first->info.type != SPW_DEVICE_CPU)
        first++;
    return first == self && self->info.type == SPW_DEVICE_CPU;
}

/* Whether a device may work beside the best one. Without a choice, only a CPU may, and only if its
 * plain arithmetic gives the same numbers as the GPU's. */
static bool is_peer(const char *choice, const device_facts *self, const device_facts *best,
                    const device_list *list) {
    if (!choice)
        return best->info.type == SPW_DEVICE_GPU && is_first_cpu(self, list) &&
               self->keeps_denormals && best->keeps_denormals &&
               self->info.doubles == best->info.doubles;
    bool is_like_best = self->info.type == SPW_DEVICE_GPU && same_model(&self->info, &best->info);
    return choice_names(choice, self->info.id, is_like_best, is_first_cpu(self, list));
}

/* `peers` has room for MOST_DEVICES_TOGETHER. */
static size_t find_peers(const char *choice, const device_facts *best, const device_list *list,
                         device_facts *peers) {
    size_t count = 0;
    for (const device_facts *each = list->items; each < list->items + list->count; each++) {
        bool is_new = !same_card(each, best);
        for (size_t i = 0; i < count; i++)
            is_new &= !same_card(each, &peers[i]);
        if (is_new && count + 1 < MOST_DEVICES_TOGETHER && is_peer(choice, each, best, list))
            peers[count++] = *each;
    }
    return count;
}

spw_status device_pick(const char *choice, language language, const device_list *list,
                       const notes *notes, const device_facts **picked) {
    device_facts peers[MOST_DEVICES_TOGETHER];
    spw_status status = pick_best(choice, language, list, notes, picked);
    size_t others = status || !choice ? 0 : find_peers(choice, *picked, list, peers);
    if (others)
        note(notes, "this covers one device: %s (%s), the best of the %zu that a run would use",
             (*picked)->info.id, (*picked)->info.name, others + 1);
    return status;
}

spw_status device_choose(const char *choice, language language, device_tracer tracer,
                         const notes *notes, device **opened) {
    device_list list = {0};
    const device_facts *picked = NULL;
    spw_status status = device_list_language(&list, language);
    if (!status)
        status = device_pick(choice, language, &list, notes, &picked);
    if (!status)
        status = picked->backend->open(picked, NULL, tracer, opened);
    device_list_free(&list);
    return status;
}

spw_status device_choose_several(const char *choice, language language, device_tracer tracer,
                                 const notes *notes, device **opened, device_list *peers) {
    device_list list = {0};
    const device_facts *picked = NULL;
    peers->items = calloc(MOST_DEVICES_TOGETHER, sizeof *peers->items);
    spw_status status = peers->items ? device_list_language(&list, language) : fail_no_memory();
    if (!status)
        status = pick_best(choice, language, &list, notes, &picked);
    if (status == SPW_ERROR_NO_DEVICE && list.count == 0)
        offer_language(language == LANGUAGE_CUDA ? LANGUAGE_OPENCL : LANGUAGE_CUDA);
    if (!status) {
        peers->count = find_peers(choice, picked, &list, peers->items);
        status = picked->backend->open(picked, NULL, tracer, opened);
    }
    if (!status && choice && strchr(choice, ',') && peers->count == 0)
        note(notes, "of the devices asked for, only %s (%s) is here and runs this language",
             picked->info.id, picked->info.name);
    device_list_free(&list);
    return status;
}
