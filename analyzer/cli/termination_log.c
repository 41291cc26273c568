#include "cli/termination_log.h"

#include <errno.h>
#include <fcntl.h>

#include <string.h>
#include <unistd.h>

#include "live/files.h"
#include "model/text.h"
#include "report/report.h"

/* Of a longer message, the kubelet keeps the end. */
#define MESSAGE_BYTES 4096

/* Whole lines if there are any, and else whole characters. */
static size_t fitting_part(const char *text, size_t size, size_t room)
{
    if (size <= room)
        return size;
    const char *line_break = memrchr(text, '\n', room);
    while (room && (text[room] & 0xc0) == 0x80)
        room--;
    return line_break ? (size_t)(line_break + 1 - text) : room;
}

void write_termination_log(const char *path, const struct report *report)
{
    /* Controllers parse what some programs write there, so that stays whole, and alone unless CUDA failed. */
    struct bytes own = file_bytes(AT_FDCWD, path, 0);
    if (!report || own.size >= MESSAGE_BYTES || (own.size && report->verdict != FAILED))
        return;

    const char *text = rendered(render_text, report, (struct style){0});
    size_t size = strlen(text);
    int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (file < 0 || !write_all(file, (struct bytes){text, fitting_part(text, size, MESSAGE_BYTES - own.size)}) ||
        (own.size && !write_all(file, own)))
        complain("cannot write %s: %s", path, strerror(errno));
    if (file >= 0)
        close(file);
}
