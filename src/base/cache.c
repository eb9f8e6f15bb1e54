#include "base/cache.h"

#include <inttypes.h>
#include <string.h>

#include "base/atomic_file.h"
#include "base/sizes.h"
#include "base/system.h"

#define MOST_SECONDS_TO_WAIT 60

/* An entry is this header, the key and the value. The hash only names the file: the whole key is
 * compared, so a collision cannot return another kernel. */
typedef struct entry_header {
    uint64_t key_bytes, value_bytes, value_hash;
} entry_header;

uint64_t hash_bytes(const char *bytes, size_t length) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ (unsigned char)bytes[i]) * UINT64_C(0x100000001b3);
    return hash;
}

static bool find_folder(bool create, text *path) {
    const char *chosen = system_variable("SPILLWAY_CACHE_DIR");
    const char *caches = system_variable("XDG_CACHE_HOME"), *home = system_variable("HOME");
    if (chosen)
        text_printf(path, "%s", chosen);
    else if (caches || home)
        text_printf(path, "%s%s/spillway", caches ? caches : home, caches ? "" : "/.cache");
    return path->length && (!create || directory_create(path->bytes));
}

static bool find_path(const text *key, bool create_folder, text *path) {
    if (key->failed || !find_folder(create_folder, path))
        return false;
    text_printf(path, "/%016" PRIx64, hash_bytes(key->bytes, key->length));
    return !path->failed;
}

int cache_lock(const text *key) {
    text path = {0};
    bool has_folder = find_folder(true, &path);
    text_printf(&path, "/.lock");
    int lock = has_folder && !path.failed
                   ? file_lock(path.bytes, (uint32_t)hash_bytes(key->bytes, key->length),
                               MOST_SECONDS_TO_WAIT)
                   : -1;
    text_free(&path);
    return lock;
}

static bool unpack(const text *entry, const text *key, text *value) {
    entry_header header;
    if (entry->length < sizeof header + key->length)
        return false;
    memcpy(&header, entry->bytes, sizeof header);
    const char *stored_key = entry->bytes + sizeof header;
    if (header.key_bytes != key->length || memcmp(stored_key, key->bytes, key->length) != 0 ||
        header.value_bytes != entry->length - sizeof header - key->length)
        return false;
    text_append(value, stored_key + key->length, header.value_bytes);
    return !value->failed && hash_bytes(value->bytes, value->length) == header.value_hash;
}

bool cache_find(const text *key, text *value) {
    text path = {0}, entry = {0};
    bool found = find_path(key, false, &path) && !file_read_whole(path.bytes, GIB, &entry) &&
                 unpack(&entry, key, value);
    if (!found)
        text_free(value);
    text_free(&path);
    text_free(&entry);
    return found;
}

static spw_status write_entry(atomic_file *entry, const text *key, const text *value) {
    const entry_header header = {key->length, value->length,
                                 hash_bytes(value->bytes, value->length)};
    spw_status status = file_append(&entry->file, &header, sizeof header);
    if (!status)
        status = file_append(&entry->file, key->bytes, key->length);
    if (!status)
        status = file_append(&entry->file, value->bytes, value->length);
    return status ? status : atomic_files_commit(entry, 1);
}

void cache_keep(const text *key, const text *value) {
    text path = {0};
    atomic_file entry;
    if (find_path(key, true, &path) && atomic_file_open(path.bytes, false, &entry) == SPW_OK) {
        (void)write_entry(&entry, key, value);
        atomic_file_close(&entry);
    }
    text_free(&path);
}
