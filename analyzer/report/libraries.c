#include "report/report.h"

#include "model/describe.h"

const char *library_origin(const struct library *library)
{
    strings parts = {0};
    if (owner_text(library))
        *list_add(&parts) = owner_text(library);
    if (library->requester)
        *list_add(&parts) = format("for %s", base_name(library->requester));
    if (library->rule)
        *list_add(&parts) = format("by %s", library->rule);
    if (library->stub)
        *list_add(&parts) = "a stub";
    return join(parts, ", ");
}

static const char *table_of(const struct process *process)
{
    strings rows = {0};
    each (library, process->libraries) {
        if (library->kind == LIBRARY_OTHER)
            continue;
        *list_add(&rows) = format("  %-28s %-14s %s\n  %43s %s\n",
                                  printable(library->soname ? library->soname : base_name(library->path)),
                                  printable(library->version ? library->version : "-"), printable(library->path), "",
                                  printable(library_origin(library)));
    }
    each (runtime, process->static_runtimes)
        *list_add(&rows) = format("  %-28s %-14s inside %s\n", "static CUDA runtime",
                                  cuda_version_text(runtime->version), printable(runtime->module));
    return rows.count ? join(rows, "") : "  no GPU library was loaded\n";
}

void render_libraries(FILE *out, const struct run *run)
{
    const char *previous = NULL;
    each (process, run->processes) {
        const char *table = table_of(*process);
        fprintf(out, "%s (pid %ld on %s)\n%s", printable(process_name(*process)), (*process)->pid,
                printable((*process)->host), equal(table, previous) ? "  the same as above\n" : table);
        previous = table;
    }
}
