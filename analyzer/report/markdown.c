/* For a bug report. All that comes from a trace stands in code, where nothing is a link, a mention or markup. */
#include <string.h>

#include "cudatrace/format.h"
#include "model/describe.h"
#include "model/setting.h"
#include "model/text.h"
#include "report/report.h"

/* GitHub takes 65,536 characters. */
#define FRAMES_SHOWN 40
#define LIBRARIES_SHOWN 60
#define LINE_BYTES 240
#define CELL_BYTES 400

struct page {
    FILE *out;
    struct redaction *redaction;
};

static const char *shown(const struct page *page, const char *text, int most)
{
    text = page->redaction ? redacted(page->redaction, text) : text;
    return printable(format("%.*s%s", most, text, (int)strlen(text) > most ? "..." : ""));
}

/* More backticks than the text has in a row. */
static const char *ticks_for(const char *text, size_t least)
{
    for (; (text = strchr(text, '`')); text += strspn(text, "`"))
        least = strspn(text, "`") >= least ? strspn(text, "`") + 1 : least;
    return memset(allocate(least + 1), '`', least);
}

static void block(const struct page *page, const char *lines)
{
    const char *fence = ticks_for(lines, 3);
    fprintf(page->out, "%stext\n%s%s\n\n", fence, lines, fence);
}

/* A bar would end the cell even inside code. */
static void cell(const struct page *page, const char *text)
{
    const char *code = join(split(shown(page, text ? text : "", CELL_BYTES), "|"), "\\x7c"),
               *ticks = ticks_for(code, 1);
    const char *space = strlen(ticks) > 1 ? " " : "";
    if (*code)
        fprintf(page->out, " %s%s%s%s%s", ticks, space, code, space, ticks);
    fputs(" |", page->out);
}

static void show_stack(const struct page *page, const char *title, const struct stack *stack)
{
    strings frames = stack ? frame_lines(stack) : (strings){0}, lines = {0};
    for (size_t i = 0; i < frames.count && i < FRAMES_SHOWN; i++)
        *list_add(&lines) = format("%s\n", shown(page, frames.items[i], LINE_BYTES));
    if (frames.count > FRAMES_SHOWN)
        *list_add(&lines) = format("and %zu more\n", frames.count - FRAMES_SHOWN);
    if (lines.count) {
        fprintf(page->out, "**%s**, innermost first\n\n", title);
        block(page, join(lines, ""));
    }
}

static void show_setting(const struct page *page, const struct process *process)
{
    aspects setting = aspects_of(process);
    variables environment = telling_variables(process);
    fputs("| System | |\n|---|---|\n", page->out);
    each (aspect, setting) {
        if (aspect->value && !(matches(aspect->value, "none no unlimited") && !starts_with(aspect->name, "GPU"))) {
            fprintf(page->out, "| %s |", aspect->name);
            cell(page, aspect->value);
            fputc('\n', page->out);
        }
    }
    each (variable, environment) {
        fputc('|', page->out);
        cell(page, variable->name);
        cell(page, *variable->value ? variable->value : "(empty)");
        fputc('\n', page->out);
    }
    fputc('\n', page->out);
}

static void show_libraries(const struct page *page, const struct process *process)
{
    size_t count = 0;
    each (library, process->libraries) {
        if (library->kind == LIBRARY_OTHER || count++ >= LIBRARIES_SHOWN)
            continue;
        fputs(count == 1 ? "| Library | Version | Path | Origin |\n|---|---|---|---|\n|" : "|", page->out);
        cell(page, library->soname ? library->soname : base_name(library->path));
        cell(page, library->version);
        cell(page, library->path);
        cell(page, library_origin(library));
        fputc('\n', page->out);
    }
    if (count > LIBRARIES_SHOWN)
        fprintf(page->out, "\nAnd %zu more.\n", count - LIBRARIES_SHOWN);
    fputs(count ? "\n" : "No GPU library was loaded.\n\n", page->out);
}

void render_markdown(FILE *out, const struct report *report, struct style style)
{
    const struct page page = {out, style.redaction};
    const struct process_report *entry = main_process(report);
    style.colour = false;
    fprintf(out, "### cudatrace: %s\n\n",
            report->verdict == FAILED ? report->findings.items[0]->id : verdict_name(report->verdict));
    block(&page, rendered(render_text, report, style));
    show_stack(&page, "The kernel's launch", entry->cause ? entry->cause->launch : NULL);
    show_stack(&page, "Stack", failing_stack(entry));
    show_setting(&page, entry->process);
    show_libraries(&page, entry->process);
    fprintf(out, "Made by cudatrace " CUDATRACE_VERSION "%s.\n",
            style.redaction ? ". User names, home directories, host names and GPU UUIDs are stand-ins" : "");
}
