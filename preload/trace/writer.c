#include "trace/writer.h"

#include "cudatrace/format.h"
#include "trace/sys.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define ZSTD_STATIC_LINKING_ONLY
#define ZSTD_DISABLE_DEPRECATE_WARNINGS
#include <zstd.h>

#define QUEUE_BYTES (256 << 10)
#define LEVEL 1

struct trace trace;

static struct {
    bool quiet, shared;
    struct stat error_stream; /* what descriptor 2 was at start-up */
    char directory[PATH_BYTES / 2], temporary[PATH_BYTES / 4];
} settings;

static size_t queued;
static char queue[QUEUE_BYTES];
static char frame[1 + ZSTD_COMPRESSBOUND(QUEUE_BYTES)];
static _Alignas(64) char workspace[640 << 10];

void trace_configure(const char *directory, const char *temporary_directory, bool quiet, bool shared)
{
    settings.shared = shared;
    char start[PATH_BYTES / 2] = ".";
    if (!directory || *directory != '/')
        sys(getcwd, start, sizeof start);
    if (directory && *directory == '/')
        FORMAT(settings.directory, "%s", directory);
    else
        FORMAT(settings.directory, "%s%s%s", start, directory ? "/" : "", directory ? directory : "");
    FORMAT(settings.temporary, "%s", temporary_directory ? temporary_directory : "/tmp");
    settings.quiet = quiet || sys(fstat, STDERR_FILENO, &settings.error_stream) < 0;
}

void trace_start(const char *program, const char *host)
{
    trace = (struct trace){.started = true, .start_ns = clock_ns(CLOCK_MONOTONIC), .pid = sys(getpid)};
    queued = 0;
    FORMAT(trace.stem, TRACE_PREFIX "%.*s-%.*s-%ld", 64, program, 64, host, trace.pid);
    for (char *c = trace.stem; *c; c++) {
        bool alphanumeric = (*c >= '0' && *c <= '9') || ((*c | 0x20) >= 'a' && (*c | 0x20) <= 'z');
        if (!alphanumeric && !strchr("._+-", *c))
            *c = '_';
    }
}

void trace_forget(void)
{
    trace.started = false;
    queued = 0;
}

int64_t trace_age_us(void)
{
    return (clock_ns(CLOCK_MONOTONIC) - trace.start_ns) / 1000;
}

/* A write past RLIMIT_FSIZE would send the program SIGXFSZ. */
static bool within_size_limit(int64_t size)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    sys(getrlimit, RLIMIT_FSIZE, &limit);
    return (rlim_t)size <= limit.rlim_cur;
}

/* Writes one line to standard error, unless that could block, raise a signal or land in a file of the program's. */
static void announce(const char *line)
{
    struct stat now = {0};
    struct pollfd stream = {.fd = STDERR_FILENO, .events = POLLOUT};
    size_t length = strlen(line);
    if (settings.quiet || sys(fstat, STDERR_FILENO, &now) < 0 || now.st_dev != settings.error_stream.st_dev ||
        now.st_ino != settings.error_stream.st_ino || sys(poll, &stream, 1, 0) != 1 || stream.revents != POLLOUT ||
        (S_ISREG(now.st_mode) && !within_size_limit(now.st_size + (int64_t)length)))
        return;
    if (sys(write, STDERR_FILENO, line, length) == -EPIPE) {
        uint64_t broken_pipe = 1UL << (SIGPIPE - 1);
        sys(rt_sigtimedwait, &broken_pipe, NULL, &(struct timespec){0}, sizeof broken_pipe);
    }
}

static void make_directories(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        sys(mkdirat, AT_FDCWD, path, 0777);
        *slash = '/';
    }
}

static long create_in(const char *directory, bool make_directory)
{
    long file = -EEXIST;
    for (int attempt = 1; file == -EEXIST && attempt < 10000; attempt++) {
        char suffix[16] = "";
        if (attempt > 1)
            FORMAT(suffix, ".%d", attempt);
        FORMAT(trace.path, "%s/%s%s" TRACE_SUFFIX, directory, trace.stem, suffix);
        const int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
        file = sys(openat, AT_FDCWD, trace.path, flags, 0600);
        if (file == -ENOENT && make_directory) {
            make_directories(trace.path);
            file = sys(openat, AT_FDCWD, trace.path, flags, 0600);
        }
    }
    return file;
}

static bool out_of_descriptors(long result)
{
    return result == -EMFILE || result == -ENFILE;
}

static long create(void)
{
    /* A directory that vanishes under a running program was removed on purpose, and stays removed. */
    static bool created_before;
    long file = create_in(settings.directory, !created_before);
    if (file < 0 && !out_of_descriptors(file))
        file = create_in(settings.temporary, false);
    struct stat status = {0};
    if (file < 0 || sys(fstat, file, &status) < 0)
        return file;
    created_before = true;
    sys(fchmod, file, settings.shared ? 0644 : 0600); /* whatever the umask, since every flush opens the file again */
    trace.device = status.st_dev;
    trace.inode = status.st_ino;
    char line[PATH_BYTES + 32];
    FORMAT(line, "cudatrace: writing %s\n", trace.path);
    announce(line);
    return file;
}

static long reopen(void)
{
    long file = sys(openat, AT_FDCWD, trace.path, O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    struct stat status = {0};
    if (file < 0 || (sys(fstat, file, &status) == 0 && status.st_dev == trace.device && status.st_ino == trace.inode))
        return file;
    sys(close, file);
    return -ESTALE;
}

/* When nothing more can be written, shortening the file by a byte of its last checksum still tells a reader that the
 * trace is incomplete. The next successful write puts the byte back. */
static void mark_cut(void)
{
    if (trace.size > 0 && within_size_limit(trace.size - 1) && sys(truncate, trace.path, trace.size - 1) == 0)
        trace.marked = true;
}

static bool write_frame(long file)
{
    ZSTD_CCtx *compressor = ZSTD_initStaticCCtx(workspace, sizeof workspace);
    ZSTD_parameters parameters = ZSTD_getParams(LEVEL, queued, 0);
    parameters.fParams.checksumFlag = 1;
    size_t size = ZSTD_compress_advanced(compressor, frame + 1, sizeof frame - 1, queue, queued, NULL, 0, parameters);
    if (ZSTD_isError(size) || !within_size_limit(trace.size + (int64_t)size))
        return false;
    frame[0] = trace.last_byte;
    size_t restored = trace.marked;
    if (sys(pwrite64, file, frame + 1 - restored, size + restored, trace.size - restored) != (long)(size + restored)) {
        sys(ftruncate, file, trace.size - restored);
        return false;
    }
    trace.size += (int64_t)size;
    trace.last_byte = frame[size];
    trace.marked = false;
    queued = 0;
    return true;
}

bool trace_out_of_reach(void)
{
    if (!trace.inode)
        return false;
    long file = reopen();
    if (file >= 0)
        sys(close, file);
    return file < 0 && !out_of_descriptors(file);
}

void trace_flush(void)
{
    /* The child of a bare clone has a copy of our state, and must not write over its parent's frames. */
    if (!queued || trace.pid != sys(getpid))
        return;
    long file = trace.inode ? reopen() : create();
    if ((file < 0 || !write_frame(file)) && !trace.marked)
        mark_cut();
    if (file >= 0)
        sys(close, file);
}

void trace_queue(const char *text, size_t length)
{
    static const char gap[] = "{\"type\":\"gap\",\"reason\":\"write-failed\"}\n";
    if (queued + length + sizeof gap > sizeof queue)
        trace_flush();
    if (queued + length + sizeof gap > sizeof queue) {
        if (trace.lost)
            return;
        trace.lost = true;
        text = gap;
        length = sizeof gap - 1;
    }
    memcpy(queue + queued, text, length);
    queued += length;
}
