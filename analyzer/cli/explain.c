/* The explanations are the sections of docs/diagnoses.md, built in, so that the two cannot differ. */
#include "cli/cli.h"

#include <stdio.h>

#define HEADING "### "

extern const char diagnoses_page[];
__asm__(".pushsection .rodata\ndiagnoses_page: .incbin \"docs/diagnoses.md\"\n.byte 0\n.popsection");

struct section {
    const char *id;
    strings lines; /* the first is its summary */
};
typedef LIST(struct section) sections;

static sections read_sections(void)
{
    sections found = {0};
    struct section *open = NULL;
    strings lines = split(diagnoses_page, "\n");
    each (line, lines) {
        if (starts_with(*line, HEADING))
            (open = list_add(&found))->id = *line + strlen(HEADING);
        else if (**line == '#')
            open = NULL;
        else if (open && (**line || open->lines.count))
            *list_add(&open->lines) = *line;
    }
    return found;
}

static void print_section(const struct section *section)
{
    strings lines = section->lines;
    while (lines.count && !*lines.items[lines.count - 1])
        lines.count--;
    printf("%s\n\n%s\n", section->id, join(lines, "\n"));
}

static int explain(int count, char **arguments)
{
    static const struct option options[] = {{"help", no_argument, NULL, 'h'}, {0}};
    next_option(&explain_command, count, arguments, ":h", options, STATUS_USAGE);
    if (count > optind + 1) {
        complain("explain takes one ID");
        return STATUS_USAGE;
    }
    const char *wanted = arguments[optind];
    sections all = read_sections();
    strings ids = {0};
    each (section, all) {
        *list_add(&ids) = section->id;
        if (!wanted)
            printf("%-32s%s\n", section->id, section->lines.items[0]);
        else if (equal(wanted, section->id))
            print_section(section);
    }
    if (!wanted || strings_have(ids, wanted))
        return 0;
    complain("no diagnosis is named %s%s", wanted, suggestion(wanted, ids));
    fputs("cudatrace explain lists them all.\n", stderr);
    return STATUS_USAGE;
}

const struct command explain_command = {"explain", "[ID]", "Explains one diagnosis, or lists them all.", "", explain};
