/* Allocations that another process or device uses. They stay on the device from then on.
 *
 * The driver gives IPC handles only for its own allocations, and exports mapped memory only as file
 * descriptors. So the handle of a mapped allocation names a socket of the exporting process, from
 * which the stand-in in the opening process fetches a descriptor for each chunk. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "interpose/cuda/allocations.h"

#define HANDLE_MAGIC UINT64_C(0x7961776c6c697053)

enum {
    PATIENCE_SECONDS = 10
};

/* This message comes with each descriptor. */
typedef struct exported_chunk {
    uint64_t offset, bytes, total_bytes;
} exported_chunk;

typedef union descriptor_room {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} descriptor_room;

/* The name is abstract, so it goes when the process does. */
static struct sockaddr_un socket_address(uint64_t exporter) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    (void)snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "spillway-%" PRIx64,
                   exporter);
    return address;
}

static bool is_own_user(int connection) {
    struct ucred peer;
    socklen_t length = sizeof peer;
    return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
           peer.uid == geteuid();
}

/* ---- Exporting */

static uint64_t own_name; /* zero until the socket listens */

static bool send_chunk(int connection, const backing *memory, size_t index) {
    int descriptor;
    if (driver.cuMemExportToShareableHandle(&descriptor, memory->chunks[index].device,
                                            HANDLE_AS_DESCRIPTOR, 0))
        return false;
    exported_chunk sent = {index * memory->chunk_bytes, chunk_size(memory, index), memory->bytes};
    descriptor_room room = {.header = {.cmsg_len = CMSG_LEN(sizeof descriptor),
                                       .cmsg_level = SOL_SOCKET,
                                       .cmsg_type = SCM_RIGHTS}};
    memcpy(CMSG_DATA(&room.header), &descriptor, sizeof descriptor);
    const struct msghdr message = {.msg_iov = &(struct iovec){&sent, sizeof sent},
                                   .msg_iovlen = 1,
                                   .msg_control = &room,
                                   .msg_controllen = sizeof room};
    bool is_sent = sendmsg(connection, &message, MSG_NOSIGNAL) == sizeof sent;
    (void)close(descriptor);
    return is_sent;
}

static void answer(int connection) {
    const struct timeval patience = {.tv_sec = PATIENCE_SECONDS};
    cuda_ipc_handle asked;
    if (!is_own_user(connection) ||
        setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) ||
        setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) ||
        recv(connection, &asked, sizeof asked, 0) != sizeof asked)
        return;
    enter();
    const cuda_allocation *self = allocation_at(asked.address);
    if (self && self->serial == asked.serial && self->backing &&
        self->immovable == IMMOVABLE_EXPORTED && context_enter(self->backing->context) == 0) {
        for (size_t i = 0; i < self->backing->count && send_chunk(connection, self->backing, i);)
            i++;
        cuda_leave();
    }
    unlock();
}

/* The program's signals belong to its own threads. */
static void *serve_importers(void *listener) {
    sigset_t all;
    (void)sigfillset(&all);
    (void)pthread_sigmask(SIG_BLOCK, &all, NULL);
    for (;;) {
        int connection = accept4((int)(uintptr_t)listener, NULL, NULL, SOCK_CLOEXEC);
        if (connection < 0 && errno != EINTR && errno != ECONNABORTED)
            return NULL;
        if (connection >= 0) {
            answer(connection);
            (void)close(connection);
        }
    }
}

static bool start_listening(void) {
    uint64_t name;
    pthread_t thread;
    if (own_name || getrandom(&name, sizeof name, 0) != sizeof name)
        return own_name != 0;
    name |= 1;
    const struct sockaddr_un address = socket_address(name);
    int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (listener < 0)
        return false;
    if (bind(listener, (const struct sockaddr *)&address, sizeof address) ||
        listen(listener, SOMAXCONN) ||
        pthread_create(&thread, NULL, serve_importers, as_pointer((uintptr_t)listener))) {
        (void)close(listener);
        return false;
    }
    (void)pthread_detach(thread);
    own_name = name;
    return true;
}

int admit_export(cuda_pointer address) {
    enter();
    cuda_allocation *self = allocation_at(address);
    int code = self ? pin_on_device(self) : 0;
    return command_admitted(code ? code : TO_DRIVER);
}

int export_handle(int (*real)(cuda_ipc_handle *, cuda_pointer), cuda_ipc_handle *handle,
                  cuda_pointer address) {
    enter();
    cuda_allocation *self = handle ? allocation_at(address) : NULL;
    int code = self ? pin_on_device(self) : 0;
    if (!code && (!self || !self->backing || !card_of(pool_holding(self))->handle_types))
        code = real(handle, address);
    else if (!code && !start_listening())
        code = CUDA_NOT_SUPPORTED;
    else if (!code)
        *handle = (cuda_ipc_handle){HANDLE_MAGIC, own_name, self->address, .serial = self->serial};
    unlock();
    return code;
}

/* ---- Importing */

typedef struct imported_range {
    cuda_pointer address;
    uint64_t bytes, mapped_bytes;
} imported_range;

static handles imports; /* by address */

static void free_import(imported_range *self) {
    if (self->mapped_bytes)
        (void)cu.cuMemUnmap(self->address, self->mapped_bytes);
    if (self->address)
        (void)cu.cuMemAddressFree(self->address, self->bytes);
    free(self);
}

/* Returns the descriptor, or -1. */
static int receive_chunk(int connection, exported_chunk *received) {
    descriptor_room room = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){received, sizeof *received},
                             .msg_iovlen = 1,
                             .msg_control = &room,
                             .msg_controllen = sizeof room};
    int descriptor = -1;
    if (TEMP_FAILURE_RETRY(recvmsg(connection, &message, MSG_CMSG_CLOEXEC)) == sizeof *received &&
        room.header.cmsg_type == SCM_RIGHTS)
        memcpy(&descriptor, CMSG_DATA(&room.header), sizeof descriptor);
    return descriptor;
}

static int import_chunk(int connection, imported_range *self) {
    exported_chunk received;
    int descriptor = receive_chunk(connection, &received);
    if (descriptor < 0)
        return CUDA_INVALID_HANDLE;
    cuda_memory memory;
    int code = driver.cuMemImportFromShareableHandle(&memory, as_pointer((uintptr_t)descriptor),
                                                     HANDLE_AS_DESCRIPTOR);
    (void)close(descriptor);
    if (code)
        return code;
    if (!self->address)
        code = cu.cuMemAddressReserve(&self->address, self->bytes = received.total_bytes, 0, 0, 0);
    if (!code)
        code = cu.cuMemMap(self->address + received.offset, received.bytes, 0, memory, 0);
    self->mapped_bytes += code ? 0 : received.bytes;
    (void)cu.cuMemRelease(memory);
    return code;
}

static int import_all(const cuda_ipc_handle *handle, imported_range *self) {
    cuda_access access = {{PLACE_ON_DEVICE, 0}, ACCESS_READ_AND_WRITE};
    const struct sockaddr_un address = socket_address(handle->exporter);
    int code = cu.cuCtxGetDevice(&access.location.id);
    int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (!code &&
        (connection < 0 || connect(connection, (const struct sockaddr *)&address, sizeof address) ||
         !is_own_user(connection) ||
         send(connection, handle, sizeof *handle, MSG_NOSIGNAL) != sizeof *handle))
        code = CUDA_INVALID_HANDLE;
    while (!code && (!self->address || self->mapped_bytes < self->bytes))
        code = import_chunk(connection, self);
    if (connection >= 0)
        (void)close(connection);
    return code ? code : cu.cuMemSetAccess(self->address, self->bytes, &access, 1);
}

/* The lock stays free while the other process answers, since that may be opening a handle too. */
int open_handle(cuda_pointer *address, const cuda_ipc_handle *handle) {
    if (handle->magic != HANDLE_MAGIC || !address)
        return TO_DRIVER;
    imported_range *self = calloc(1, sizeof *self);
    if (!self)
        return CUDA_NO_MEMORY;
    int code = import_all(handle, self);
    enter();
    if (!code && !handles_put(&imports, as_pointer(self->address), self))
        code = CUDA_NO_MEMORY;
    unlock();
    if (code) {
        free_import(self);
        return code;
    }
    *address = self->address;
    return note_uncovered(0, UNCOVERED_IPC, self->bytes);
}

int close_handle(cuda_pointer address) {
    enter();
    imported_range *self = handles_find(&imports, as_pointer(address));
    if (self)
        handles_remove(&imports, as_pointer(address));
    unlock();
    if (!self)
        return TO_DRIVER;
    int code = driver.cuCtxSynchronize();
    free_import(self);
    return code;
}
