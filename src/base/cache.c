#include "base/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/atomic_file.h"
#include "base/sizes.h"
#include "base/system.h"

#define MOST_SECONDS_TO_WAIT 60
#define MICROSECONDS_BETWEEN_TRIES 5000

/* An entry is this header, the key and the value. The hash only names the file: the whole key is
 * compared, so a collision cannot return another kernel. */
typedef struct entry_header {
    uint64_t key_bytes, value_bytes, value_hash;
} entry_header;

void cache_folder(text *path) {
    const char *chosen = system_variable("SPILLWAY_CACHE_DIR");
    const char *caches = system_variable("XDG_CACHE_HOME"), *home = system_variable("HOME");
    if (chosen)
        text_printf(path, "%s", chosen);
    else if (caches || home)
        text_printf(path, "%s%s/spillway", caches ? caches : home, caches ? "" : "/.cache");
}

static bool find_folder(bool create, text *path) {
    cache_folder(path);
    return path->length && (!create || directory_create(path->bytes));
}

static bool find_path(const text *key, bool create_folder, text *path) {
    if (key->failed || !find_folder(create_folder, path))
        return false;
    text_printf(path, "/%016" PRIx64, text_hash(key));
    return !path->failed;
}

/* The key's hash picks one byte of the file. The wait is limited, since the holder may be
 * suspended. */
int cache_lock(const text *key) {
    text path = {0};
    bool has_folder = find_folder(true, &path);
    text_printf(&path, "/.lock");
    int lock =
        has_folder && !path.failed ? open(path.bytes, O_RDWR | O_CREAT | O_CLOEXEC, 0666) : -1;
    text_free(&path);
    struct flock byte = {
        .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = (uint32_t)text_hash(key), .l_len = 1};
    double until = system_seconds() + MOST_SECONDS_TO_WAIT;
    while (lock >= 0 && fcntl(lock, F_OFD_SETLK, &byte) != 0) {
        if ((errno != EAGAIN && errno != EACCES) || system_seconds() > until) {
            (void)close(lock);
            return -1;
        }
        (void)usleep(MICROSECONDS_BETWEEN_TRIES);
    }
    return lock;
}

/* A child that was forked meanwhile shares the lock, so closing would not release it. */
void cache_unlock(int lock) {
    if (lock < 0)
        return;
    (void)fcntl(lock, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK, .l_whence = SEEK_SET});
    (void)close(lock);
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
    return !value->failed && text_hash(value) == header.value_hash;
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
    const entry_header header = {key->length, value->length, text_hash(value)};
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
