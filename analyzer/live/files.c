#include "live/files.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <zstd.h>

#include "cudatrace/format.h"
#include "model/lines.h"
#include "model/text.h"

#define NAME_ATTEMPTS 10000
#define DEPTH_OPEN 16

struct bytes read_all(int descriptor, int seconds)
{
    size_t size = 0, room = 4096;
    char *data = allocate(room + 1);
    while (size <= TRACE_BYTES_LIMIT) {
        if (size == room)
            data = memcpy(allocate((room *= 2) + 1), data, size);
        errno = ETIMEDOUT;
        int ready = poll(&(struct pollfd){descriptor, POLLIN}, 1, seconds < 0 ? -1 : seconds * 1000);
        ssize_t count = ready > 0 ? read(descriptor, data + size, room - size) : -1;
        if (count <= 0)
            return count ? (struct bytes){0} : (struct bytes){data, size};
        size += count;
    }
    errno = EFBIG;
    return (struct bytes){0};
}

struct bytes file_bytes(int directory, const char *path, int flags)
{
    struct stat status;
    struct bytes bytes = {0};
    if (fstatat(directory, path, &status, flags & O_NOFOLLOW ? AT_SYMLINK_NOFOLLOW : 0) != 0)
        return bytes;
    errno = EINVAL;
    int file =
        S_ISREG(status.st_mode) ? openat(directory, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY | flags) : -1;
    if (file < 0)
        return bytes;
    if (fstat(file, &status) == 0 && S_ISREG(status.st_mode))
        bytes = read_all(file, -1);
    close(file);
    return bytes;
}

bool write_all(int descriptor, struct bytes bytes)
{
    for (ssize_t count; bytes.size; bytes.data += count, bytes.size -= count) {
        if ((count = write(descriptor, bytes.data, bytes.size)) <= 0)
            return false;
    }
    return bytes.data != NULL;
}

bool write_setting(const char *path, const char *value)
{
    int file = open(path, O_WRONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    bool written = write_all(file, (struct bytes){value, strlen(value)});
    close(file);
    return written;
}

const char *temporary_directory(void)
{
    const char *const places[] = {getenv("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm"};
    for (size_t i = 0; i < 2 * COUNT(places); i++) {
        const char *place = places[i % COUNT(places)];
        struct statvfs mount;
        bool suits = place && *place == '/' && !strpbrk(place, ",\"") && statvfs(place, &mount) == 0 &&
                     (!(mount.f_flag & ST_NOEXEC) || i >= COUNT(places));
        const char *directory = suits ? mkdtemp(format("%s/cudatrace-XXXXXX", place)) : NULL;
        if (directory)
            return directory;
    }
    complain("cannot make a temporary directory: %s; name a writable one in TMPDIR", strerror(errno));
    return NULL;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *position)
{
    (void)status, (void)kind, (void)position;
    remove(path);
    return 0;
}

void remove_tree(const char *path)
{
    nftw(path, remove_entry, DEPTH_OPEN, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

struct bytes frame_of(const char *lines)
{
    size_t room = ZSTD_compressBound(strlen(lines));
    char *frame = allocate(room + 1);
    size_t size = ZSTD_compress(frame, room, lines, strlen(lines), 1);
    return ZSTD_isError(size) ? (struct bytes){0} : (struct bytes){frame, size};
}

const char *line_of(json_t *record)
{
    char *text = json_dumps(record, JSON_COMPACT);
    const char *line = text ? format("%s\n", text) : "";
    free(text);
    json_decref(record);
    return line;
}

static void give_to_invoker(int file)
{
    const char *user = getenv("SUDO_UID"), *group = getenv("SUDO_GID");
    if (geteuid() == 0 && user && group && fchown(file, strtoul(user, NULL, 10), strtoul(group, NULL, 10)) != 0)
        complain("the trace stays root's: %s", strerror(errno));
}

const char *trace_save(const char *directory, const char *name, struct bytes frames)
{
    const char *suffix = strstr(name, TRACE_SUFFIX), *path = NULL;
    int file = -1, stem = suffix ? (int)(suffix - name) : (int)strlen(name);
    errno = EEXIST;
    for (int attempt = 1; file < 0 && errno == EEXIST && attempt < NAME_ATTEMPTS; attempt++) {
        path = format("%s/%.*s%s" TRACE_SUFFIX, directory, stem, name, attempt > 1 ? format(".%d", attempt) : "");
        file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    }
    bool written = file >= 0 && write_all(file, frames);
    if (written)
        give_to_invoker(file);
    else
        complain("cannot write %s: %s", path, strerror(errno));
    if (file >= 0)
        close(file);
    return written ? path : NULL;
}

void trace_append(const char *path, const char *lines)
{
    int file = open(path, O_WRONLY | O_APPEND | O_CLOEXEC | O_NOFOLLOW);
    if (file < 0)
        return;
    if (!write_all(file, frame_of(lines)))
        complain("cannot add to %s: %s", path, strerror(errno));
    close(file);
}
