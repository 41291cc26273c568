/* libdw is loaded if it is there. Its own search for debug files can ask a server, so the files are found here. */
#include "output/source_lines.h"

#include "model/allocations.h"
#include "model/ledger.h"
#include "model/picture.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

#define FILES_MAX 64
#define LOOK_UPS_MAX 4096
#define DWARF_C_READ 0

/* Room for a Dwarf_Die. */
struct unit {
    void *words[8];
};

static struct {
    void *(*dwarf_begin)(int file, int command);
    int (*dwarf_end)(void *dwarf);
    void *(*dwarf_getelf)(void *dwarf);
    ssize_t (*dwelf_elf_gnu_build_id)(void *elf, const unsigned char **bytes);
    struct unit *(*dwarf_addrdie)(void *dwarf, uint64_t address, struct unit *unit);
    int (*dwarf_nextcu)(void *dwarf, uint64_t at, uint64_t *next, size_t *header_size, void *, void *, void *);
    struct unit *(*dwarf_offdie)(void *dwarf, uint64_t at, struct unit *unit);
    int (*dwarf_haspc)(struct unit *unit, uint64_t address);
    void *(*dwarf_getsrc_die)(struct unit *unit, uint64_t address);
    const char *(*dwarf_linesrc)(void *line, void *, void *);
    int (*dwarf_lineno)(void *line, int *number);
} dw;

struct debug_file {
    const char *build_id;
    void *dwarf; /* NULL if none matches */
};

struct search {
    LIST(struct debug_file) files;
    size_t look_ups;
    bool found;
};

static enum { UNTRIED, PRESENT, ABSENT } state;

bool missed_libdw(void)
{
    return state == ABSENT;
}

static bool has_libdw(void)
{
    if (state == UNTRIED) {
        void *library = dlopen("libdw.so.1", RTLD_NOW);
#define BIND(name) (dw.name = dlsym(library, #name))
        bool is_whole = library && BIND(dwarf_begin) && BIND(dwarf_end) && BIND(dwarf_getelf) &&
                        BIND(dwelf_elf_gnu_build_id) && BIND(dwarf_addrdie) && BIND(dwarf_nextcu) &&
                        BIND(dwarf_offdie) && BIND(dwarf_haspc) && BIND(dwarf_getsrc_die) && BIND(dwarf_linesrc) &&
                        BIND(dwarf_lineno);
        state = is_whole ? PRESENT : ABSENT;
    }
    return state == PRESENT;
}

static bool has_build_id(void *dwarf, const char *wanted)
{
    const unsigned char *bytes;
    ssize_t size = dw.dwelf_elf_gnu_build_id(dw.dwarf_getelf(dwarf), &bytes);
    for (ssize_t i = 0; i < size && starts_with(wanted, format("%02x", bytes[i])); i++, wanted += 2) {
        if (i == size - 1)
            return !wanted[2];
    }
    return false;
}

/* The path may come from a stranger, and opening a device or a pipe could do something. */
static void *open_if_matching(const char *path, const char *build_id)
{
    struct stat status;
    int file = stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_size
                   ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)
                   : -1;
    void *dwarf = file >= 0 && has_libdw() ? dw.dwarf_begin(file, DWARF_C_READ) : NULL;
    if (dwarf && has_build_id(dwarf, build_id))
        return dwarf;
    if (dwarf)
        dw.dwarf_end(dwarf);
    if (file >= 0)
        close(file);
    return NULL;
}

static void *debug_information(struct search *search, const struct frame *frame)
{
    const char *id = frame->build_id, *module = frame->module;
    each (known, search->files) {
        if (equal(known->build_id, id))
            return known->dwarf;
    }
    if (search->files.count == FILES_MAX || strlen(id) < 4 || id[strspn(id, "0123456789abcdef")])
        return NULL;

    const char *const places[] = {module, format("%s.debug", module),
                                  format("%s/.debug/%s.debug", directory_of(module), base_name(module)),
                                  format("/usr/lib/debug/.build-id/%.2s/%s.debug", id, id + 2)};
    void *dwarf = NULL;
    for (size_t i = 0; !dwarf && i < sizeof places / sizeof *places; i++)
        dwarf = open_if_matching(places[i], id);
    *list_add(&search->files) = (struct debug_file){id, dwarf};
    return dwarf;
}

/* clang writes no index of addresses. */
static bool find_unit(void *dwarf, uint64_t address, struct unit *unit)
{
    size_t header_size;
    if (dw.dwarf_addrdie(dwarf, address, unit))
        return true;
    for (uint64_t at = 0, next; dw.dwarf_nextcu(dwarf, at, &next, &header_size, NULL, NULL, NULL) == 0; at = next) {
        if (dw.dwarf_offdie(dwarf, at + header_size, unit) && dw.dwarf_haspc(unit, address) > 0)
            return true;
    }
    return false;
}

static const void **memo_of_place(const char *build_id, const char *offset)
{
    char key[256];
    snprintf(key, sizeof key, "line of %.160s %.32s", build_id, offset);
    return memo_for(key);
}

const struct frame *frame_with_source(const char *build_id, const char *offset)
{
    const struct frame *known = *memo_of_place(build_id, offset);
    return known && known->file ? known : NULL;
}

static void add_to_frame(struct search *search, struct frame *frame)
{
    void *dwarf =
        frame->build_id && frame->module && frame->offset && !frame->file ? debug_information(search, frame) : NULL;
    if (!dwarf)
        return;
    const void **known = memo_of_place(frame->build_id, frame->offset);
    if (*known) {
        frame->file = ((const struct frame *)*known)->file;
        frame->line = ((const struct frame *)*known)->line;
    } else if (search->look_ups++ < LOOK_UPS_MAX) {
        struct unit unit;
        uint64_t address = strtoull(frame->offset, NULL, 16);
        void *line = find_unit(dwarf, address, &unit) ? dw.dwarf_getsrc_die(&unit, address) : NULL;
        if (line && dw.dwarf_lineno(line, &frame->line) == 0 && frame->line)
            frame->file = intern(dw.dwarf_linesrc(line, NULL, NULL));
        *known = frame;
    }
    search->found |= frame->file != NULL;
}

static void add_to_stack(struct search *search, const struct stack *stack)
{
    each (frame, stack->native)
        add_to_frame(search, frame);
}

static void add_to_membership(struct search *search, const struct membership *member)
{
    add_to_stack(search, &member->stack);
    for (size_t i = 0; member->list && i < member->list->calls.count; i++) {
        if (member->list->calls.items[i].site)
            add_to_stack(search, member->list->calls.items[i].site);
    }
}

static void add_to_pointer(struct search *search, const struct bad_pointer *pointer)
{
    if (!pointer)
        return;
    add_to_stack(search, &pointer->made);
    add_to_stack(search, &pointer->released);
}

static void add_to_allocations(struct search *search, const struct process *process)
{
    each (failure, process->failures)
        add_to_pointer(search, failure->bad_pointer);
    add_to_pointer(search, process->end.bad_pointer);
    for (size_t i = 0; process->address_map && i < ALLOCATION_SITES_MAX; i++)
        add_to_stack(search, &process->address_map->sites[i]);
}

bool add_source_lines(const struct run *run)
{
    struct search search = {0};
    each (entry, run->processes) {
        const struct process *process = *entry;
        each (member, process->memberships)
            add_to_membership(&search, *member);
        each (failure, process->failures)
            add_to_stack(&search, &failure->stack);
        each (ledger, process->ledgers) {
            each (site, (*ledger)->sites)
                add_to_stack(&search, &site->stack);
        }
        each (suspect, process->suspects)
            add_to_stack(&search, &suspect->site);
        each (line, process->log)
            add_to_stack(&search, &line->stack);
        each (picture, process->pictures) {
            each (thread, (*picture)->threads)
                add_to_stack(&search, &thread->stack);
            each (launch, (*picture)->unfinished)
                add_to_stack(&search, &launch->site);
        }
        add_to_allocations(&search, process);
        add_to_stack(&search, &process->init_stack);
        add_to_stack(&search, &process->end.stack);
    }
    return search.found;
}
