#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cudatrace/format.h"
#include "live/files.h"
#include "model/archive.h"
#include "model/fields.h"
#include "rules/diagnose.h"

#define FOLDER "cudatrace-report"
#define NAME_ATTEMPTS 1000

/* Their values come from CUDA or from us. A user who happens to have such a name must not change them. */
#define VOCABULARY                                                                                                     \
    "type kind api domain within in_call how at rule place manager version version_from soname defect call container " \
    "reason dumps gone offset build_id process parent"

static void redact_strings(struct redaction *redaction, json_t *value, const char *key)
{
    const char *name, *text = json_string_value(value);
    json_t *member;
    size_t index;
    if (text && (strchr(text, '/') || !matches(key, VOCABULARY)))
        json_string_set(value, equal(key, "host") ? redacted_host(redaction, text) : redacted(redaction, text));
    json_array_foreach (value, index, member)
        redact_strings(redaction, member, key);
    json_object_foreach (value, name, member)
        redact_strings(redaction, member, name);
}

static void drop_arguments(json_t *record)
{
    if (!json_object_get(record, "command"))
        return;
    json_t *words = json_array();
    strings kept = without_arguments(read_strings(record, "command"));
    each (word, kept)
        json_array_append_new(words, json_string(*word));
    json_object_set_new(record, "command", words);
}

static const char *redacted_trace(struct redaction *redaction, const struct process *process)
{
    strings lines = {0};
    each (line, process->lines) {
        json_t *record = json_loads(*line, 0, NULL);
        drop_arguments(record);
        redact_strings(redaction, record, "");
        *list_add(&lines) = line_of(record);
    }
    if (process->damage)
        *list_add(&lines) = "{\"type\":\"gap\",\"reason\":\"damaged\"}\n";
    return join(lines, "");
}

static const char *diagnosis_of(const struct report *report)
{
    strings ids = {0};
    each (finding, report->findings) {
        if ((*finding)->severity != NOTE)
            *list_add(&ids) = (*finding)->id;
    }
    return ids.count ? in_words(ids, SIZE_MAX) : verdict_name(report->verdict);
}

/* Nothing is ever written over. */
static int create(const char **path)
{
    const char *chosen = *path;
    for (int attempt = 1;; attempt++) {
        *path = chosen ? chosen : format(FOLDER "%s.tar.gz", attempt > 1 ? format("-%d", attempt) : "");
        int file = open(*path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (file >= 0 || chosen || errno != EEXIST || attempt == NAME_ATTEMPTS)
            return file;
    }
}

static bool write_archive(int file, const struct run *run)
{
    gzFile archive = gzdopen(file, "wb");
    struct redaction *redaction = prepare_redaction(run);
    struct report report = full_report(run);
    bool written = archive && archive_add(archive, FOLDER "/report.md",
                                          rendered(render_markdown, &report, (struct style){.redaction = redaction}));
    for (size_t i = 0; written && i < run->processes.count; i++)
        written = archive_add(archive, format(FOLDER "/" TRACE_PREFIX "%zu.jsonl", i + 1),
                              redacted_trace(redaction, run->processes.items[i]));
    return archive && archive_end(archive) && written;
}

static int redact(int count, char **arguments)
{
    static const struct option options[] = {{"output", required_argument, NULL, 'o'},
                                            {"all", no_argument, NULL, 'a'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    struct selection selection = {.depth = READ_AND_KEEP_LINES};
    const char *path = NULL;
    for (int letter; (letter = next_option(&redact_command, count, arguments, ":o:h", options, STATUS_USAGE)) != -1;) {
        path = letter == 'o' ? optarg : path;
        selection.all |= letter == 'a';
    }
    struct run run, packed;
    if (!load_paths(operands(count, arguments), selection, &run))
        return STATUS_USAGE;

    struct report before = diagnose(&run);
    const char *diagnosis = diagnosis_of(&before);
    int file = create(&path);
    if (file < 0 || !write_archive(file, &run)) {
        complain("cannot write %s: %s", path, strerror(errno));
        if (file >= 0)
            unlink(path);
        return STATUS_USAGE;
    }
    if (!load_paths(split(equal(path, "-") ? "./-" : path, ""), (struct selection){0}, &packed))
        return STATUS_USAGE;

    struct report after = diagnose(&packed);
    if (!equal(diagnosis, diagnosis_of(&after)))
        complain("the packed traces give %s, where yours give %s: send the report.md in it along", diagnosis_of(&after),
                 diagnosis);
    puts(printable(path));
    return 0;
}

const struct command redact_command = {
    "redact",
    "[-o FILE] [--all] [PATH...]",
    "Packs a run into one .tar.gz to share, without user names, home directories, host names, GPU UUIDs or arguments.",
    "  -o, --output FILE  a new file; by default " FOLDER ".tar.gz\n"
    "  --all              every run in a directory, not only the newest\n",
    redact,
};
