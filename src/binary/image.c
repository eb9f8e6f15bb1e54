/* NVIDIA documents only the wrapper. The rest of the layout is that of the images which nvcc
 * writes, and every size in an image is checked against that image's own bounds. */
#include "binary/image.h"

#include <link.h>
#include <string.h>

#include "binary/compression.h"
#include "binary/editor.h"

#define WRAPPER_MAGIC UINT32_C(0x466243b1)
#define FAT_MAGIC UINT32_C(0xba55ed50)

/* What the CUDA runtime registers. With separate compilation, `code` has only the linked machine
 * code, and `parts` lists the fat binaries of the files that went into it. */
typedef struct image_wrapper {
    uint32_t magic, version;
    const void *code;
    const void *const *parts; /* in version 2 only; it ends with NULL */
} image_wrapper;

typedef struct fat_header {
    uint32_t magic;
    uint16_t version, header_bytes;
    uint64_t bytes; /* of the entries that follow */
} fat_header;

typedef struct fat_entry {
    uint16_t kind, version;
    uint32_t header_bytes;
    uint64_t bytes; /* of the code that follows the header, with its padding */
    uint32_t packed_bytes;
    uint32_t options_at; /* in the header: the place and the length of the assembler's options */
    uint16_t minor, major;
    uint32_t architecture;
    uint32_t name_at, name_bytes;
    uint64_t flags, reserved, unpacked_bytes;
} fat_entry;

enum {
    KIND_PTX = 1,
    KIND_MACHINE_CODE = 2,
    FLAG_LZ4 = 0x2000,
    FLAG_ZSTD = 0x8000,
    FLAG_ONE_ARCHITECTURE = 0x100000, /* as compute_90a */
    FLAG_ONE_FAMILY = 0x200000        /* as compute_100f */
};

/* ---- Walking an image */

/* An image may lie at any address, and may be a text of fewer than four bytes. */
static bool has_magic(const void *image, uint32_t magic) {
    return strncmp(image, (const char *)&magic, sizeof magic) == 0;
}

/* The fat binaries of an image, by index, and then NULL. */
static const char *fat_binary_at(const void *image, size_t index) {
    if (!has_magic(image, WRAPPER_MAGIC))
        return index ? NULL : image;
    image_wrapper wrapper;
    memcpy(&wrapper, image, sizeof wrapper);
    return !index                                  ? wrapper.code
           : wrapper.version == 2 && wrapper.parts ? wrapper.parts[index - 1]
                                                   : NULL;
}

/* Start with only the image set. */
typedef struct entry_walk {
    const void *image;
    size_t next_binary;
    const char *next;
    uint64_t left; /* bytes from `next` to the end of its fat binary */
    bool is_damaged;
    const char *start; /* of the present entry */
    fat_entry entry;
} entry_walk;

static bool next_entry(entry_walk *self) {
    while (!self->left) {
        const char *binary = fat_binary_at(self->image, self->next_binary++);
        if (!binary)
            return false;
        fat_header header = {0};
        if (has_magic(binary, FAT_MAGIC))
            memcpy(&header, binary, sizeof header);
        self->next = binary + header.header_bytes;
        self->left = header.bytes;
    }
    fat_entry *entry = &self->entry;
    *entry = (fat_entry){0};
    memcpy(entry, self->next, min_u64(self->left, sizeof *entry));
    uint64_t bytes = add_or_max(entry->header_bytes, entry->bytes);
    self->is_damaged = entry->header_bytes < sizeof *entry || bytes > self->left;
    if (self->is_damaged)
        return false;
    self->start = self->next;
    self->next += bytes;
    self->left -= bytes;
    return true;
}

/* ---- Keeping */

typedef struct segment_search {
    uintptr_t address;
    bool may_be_writable;
} segment_search;

static int holds_address(struct dl_phdr_info *program, size_t size, void *user) {
    (void)size;
    const segment_search *search = user;
    for (size_t i = 0; i < program->dlpi_phnum; i++) {
        const ElfW(Phdr) *each = &program->dlpi_phdr[i];
        if (each->p_type == PT_LOAD && (search->may_be_writable || !(each->p_flags & PF_W)) &&
            search->address - program->dlpi_addr - each->p_vaddr < each->p_memsz)
            return true;
    }
    return false;
}

static bool is_in_program(const void *address, bool may_be_writable) {
    return dl_iterate_phdr(holds_address, &(segment_search){(uintptr_t)address, may_be_writable});
}

/* A static buffer lies in a program too, but may be filled anew. The wrappers that a compiler
 * writes are writable only because they are relocated. */
static bool is_lasting(const void *image) {
    const void *binary;
    for (size_t i = 0; (binary = fat_binary_at(image, i)); i++)
        if (!is_in_program(binary, false))
            return false;
    return is_in_program(image, true);
}

/* Makes one fat binary of the PTX, and of the mere headers of all other entries. The copy of a
 * damaged image ends in an entry that is too short, since a lost entry might be the one that runs.
 */
static spw_status copy_entries(const void *image, text *copy) {
    fat_header header = {FAT_MAGIC, 1, sizeof header, 0};
    text_append(copy, &header, sizeof header);
    entry_walk walk = {.image = image};
    while (next_entry(&walk)) {
        fat_entry entry = walk.entry;
        if (entry.kind != KIND_PTX)
            entry.bytes = 0;
        text_append(copy, &entry, sizeof entry);
        text_append(copy, walk.start + sizeof entry,
                    entry.header_bytes - sizeof entry + entry.bytes);
    }
    if (walk.is_damaged)
        text_append(copy, "", 1);
    header.bytes = copy->length - sizeof header;
    if (!copy->failed)
        memcpy(copy->bytes, &header, sizeof header);
    return text_status(copy);
}

static bool is_fat(const void *image) {
    return has_magic(image, WRAPPER_MAGIC) || has_magic(image, FAT_MAGIC);
}

spw_status image_keep(const void *image, kept_image *result) {
    *result = (kept_image){0};
    if (has_magic(image, WRAPPER_MAGIC) && !fat_binary_at(image, 1))
        image = fat_binary_at(image, 0);
    /* Machine code, in an ELF file, starts with this byte, and no text does. */
    if (!image || *(const char *)image == ELFMAG0)
        return SPW_OK;
    if (!is_fat(image)) {
        text_append(&result->copy, image, strlen(image));
        return text_status(&result->copy);
    }
    if (!is_lasting(image))
        return copy_entries(image, &result->copy);
    result->lasting = image;
    return SPW_OK;
}

void image_finish(kept_image *self) {
    text_free(&self->copy);
    *self = (kept_image){0};
}

/* ---- Finding the PTX */

static spw_status refuse_damaged(void) {
    return fail(SPW_ERROR_SOURCE, "its fat binary has a form that Spillway cannot read");
}

static spw_status unpack(const entry_walk *walk, text *ptx) {
    const fat_entry *entry = &walk->entry;
    const char *code = walk->start + entry->header_bytes;
    bool is_packed = entry->flags & (FLAG_LZ4 | FLAG_ZSTD);
    uint64_t bytes = is_packed ? entry->unpacked_bytes : entry->bytes;
    if (is_packed && entry->packed_bytes > entry->bytes)
        return refuse_damaged();
    if (bytes > MOST_PTX_BYTES)
        return fail(SPW_ERROR_SOURCE, "its PTX is longer than %s", sized(MOST_PTX_BYTES).text);
    char *room = text_extend(ptx, bytes);
    if (!room)
        return fail_no_memory();
    spw_status status = SPW_OK;
    if (is_packed)
        status = decompress(entry->flags & FLAG_LZ4 ? COMPRESSION_LZ4 : COMPRESSION_ZSTD,
                            (substring){code, entry->packed_bytes}, room, bytes);
    else
        memcpy(room, code, bytes);
    ptx->length = status ? 0 : strnlen(room, bytes);
    return status;
}

/* Only a kernel's definition has its name behind `.entry`. With `.extern`, another file has it. */
static bool defines(const text *ptx, const char *name) {
    ptx_lexer lexer;
    ptx_lexer_init(&lexer, text_string(ptx), ptx->length);
    while (lexer.token.kind != PTX_TOKEN_END) {
        if (ptx_accept(&lexer, ".extern"))
            ptx_take(&lexer);
        else if (substring_is(ptx_take(&lexer).text, ".entry") && ptx_accept(&lexer, name))
            return true;
    }
    return false;
}

/* Whether the assembler was told not to fuse products with sums, or not to optimise at all. */
static bool forbids_fusing(const entry_walk *walk) {
    const fat_entry *entry = &walk->entry;
    uint32_t place[2];
    if (!entry->options_at || entry->options_at > entry->header_bytes - sizeof place)
        return false;
    memcpy(place, walk->start + entry->options_at, sizeof place);
    if ((uint64_t)place[0] + place[1] > entry->header_bytes)
        return false;
    char options[1024];
    size_t length = min_u64(place[1], sizeof options - 1);
    memcpy(options, walk->start + place[0], length);
    options[length] = '\0';
    static const char *const spellings[] = {"fmad false", "fmad=false",  "-O0",
                                            "-O 0",       "opt-level 0", "opt-level=0"};
    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        if (strstr(options, spellings[i]))
            return true;
    return has_word(options, ' ', "-g") || has_word(options, ' ', "--device-debug");
}

/* The driver prefers the code that is meant for the fewest cards. */
static int rank_of(const fat_entry *entry) {
    return entry->flags & FLAG_ONE_ARCHITECTURE ? 2 : entry->flags & FLAG_ONE_FAMILY ? 1 : 0;
}

static spw_status refuse_without_ptx(int architecture, int rank) {
    const char *suffix = (const char *[]){"", "f", "a"}[rank];
    return fail(SPW_ERROR_SOURCE,
                "it has no PTX; build it with nvcc -gencode arch=compute_%d%s,code=compute_%d%s "
                "(CMake: CUDA_ARCHITECTURES=%d%s, PyTorch: TORCH_CUDA_ARCH_LIST=%d.%d%s+PTX)",
                architecture, suffix, architecture, suffix, architecture, suffix, architecture / 10,
                architecture % 10, suffix);
}

static spw_status search_entries(const void *image, const char *name, int architecture, text *ptx) {
    int rank = 0;
    entry_walk walk = {.image = image};
    while (next_entry(&walk))
        if (walk.entry.architecture == (uint32_t)architecture && rank_of(&walk.entry) > rank &&
            (walk.entry.kind == KIND_PTX || walk.entry.kind == KIND_MACHINE_CODE))
            rank = rank_of(&walk.entry);
    spw_status status = walk.is_damaged ? refuse_damaged() : SPW_OK;
    bool is_found = false;
    for (walk = (entry_walk){.image = image}; !status && next_entry(&walk);) {
        if (walk.entry.kind != KIND_PTX || walk.entry.architecture != (uint32_t)architecture ||
            rank_of(&walk.entry) != rank)
            continue;
        text unpacked = {0};
        status = unpack(&walk, &unpacked);
        if (!status && defines(&unpacked, name)) {
            if (is_found)
                status = fail(SPW_ERROR_SOURCE, "several files define it, and nothing tells which "
                                                "of them the linker chose");
            else if (forbids_fusing(&walk))
                editor_forbid_fusing(&unpacked, ptx);
            else
                text_append(ptx, unpacked.bytes, unpacked.length);
            is_found = true;
        }
        text_free(&unpacked);
    }
    return status ? status : is_found ? text_status(ptx) : refuse_without_ptx(architecture, rank);
}

spw_status image_ptx(const kept_image *self, const char *entry, int architecture, text *ptx) {
    const void *image = self->lasting ? self->lasting : self->copy.bytes;
    if (!image)
        return refuse_without_ptx(architecture, 0);
    if (is_fat(image))
        return search_entries(image, entry, architecture, ptx);
    text_append(ptx, self->copy.bytes, self->copy.length);
    return text_status(ptx);
}
