#include "model/redaction.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cudatrace/format.h"
#include "model/text.h"

#define NAMES_MAX 20000
#define HEX_DIGITS "0123456789abcdef"

/* Names that tell nothing about anyone, and that also stand in paths and messages for other things. As a home directory
 * or as the host of a trace they are replaced all the same. */
#define ORDINARY_NAMES                                                                                                 \
    "? ?? root user admin home ubuntu debian linux localhost host node gpu cuda nvidia driver torch pytorch python "   \
    "python3 "                                                                                                         \
    "conda lib lib64 bin usr local opt var tmp dev shm app data docker podman main test build run runtime memory "     \
    "device "                                                                                                          \
    "kernel rank job jax tensorflow triton cupy the not and 127.*"

struct replacement {
    const char *name, *stand_in;
    size_t length;
    bool is_ordinary;
};

typedef LIST(struct replacement) replacements;

struct redaction {
    replacements homes, users, hosts;
    uint64_t key;
};

static const struct replacement *learn(replacements *list, const char *name, const char *stand_in)
{
    each (known, *list) {
        if (equal(known->name, name))
            return known;
    }
    if (list->count == NAMES_MAX)
        return list->items;
    struct replacement *added = list_add(list);
    *added = (struct replacement){name, stand_in, strlen(name),
                                  matches(name, ORDINARY_NAMES) || !name[strspn(name, "0123456789")]};
    return added;
}

static const char *user_for(struct redaction *redaction, const char *name)
{
    return learn(&redaction->users, name, format("user%zu", redaction->users.count + 1))->stand_in;
}

const char *redacted_host(struct redaction *redaction, const char *host)
{
    const char *stand_in = learn(&redaction->hosts, host, format("host%zu", redaction->hosts.count + 1))->stand_in;
    if (isalpha((unsigned char)*host) && strchr(host, '.'))
        learn(&redaction->hosts, split(host, ".").items[0], stand_in);
    return stand_in;
}

static bool is_word_letter(char letter)
{
    return isalnum((unsigned char)letter) || letter & 0x80;
}

/* The length of a directory such as "/home/" at `at`, if a name follows it. */
static size_t home_parent_at(const char *at)
{
    static const char *const parents[] = {"/home/", "/Users/", "/users/"};
    for (size_t i = 0; *at == '/' && i < COUNT(parents); i++) {
        if (starts_with(at, parents[i]) && is_word_letter(at[strlen(parents[i])]))
            return strlen(parents[i]);
    }
    return 0;
}

static size_t name_length(const char *at)
{
    return strcspn(at, "/:;,'\"`) \n");
}

static void learn_homes_in(struct redaction *redaction, const char *text)
{
    for (const char *at = text; at && (at = strchr(at, '/')); at++) {
        const char *name = at + home_parent_at(at);
        if (name != at)
            user_for(redaction, format("%.*s", (int)name_length(name), name));
    }
}

static void learn_environment(struct redaction *redaction, variables environment)
{
    const char *home = variable_value(environment, "HOME"), *master = variable_value(environment, "MASTER_ADDR");
    size_t length = home ? strlen(home) : 0;
    while (length && home[length - 1] == '/')
        length--;
    home = length ? intern(format("%.*s", (int)length, home)) : "";
    if (*home == '/' && strchr(home + 1, '/') && !matches(base_name(home), ORDINARY_NAMES))
        learn(&redaction->homes, home, format("/home/%s", user_for(redaction, base_name(home))));
    if (master && *master && !matches(master, "localhost 127.*"))
        redacted_host(redaction, master);
    each (variable, environment)
        learn_homes_in(redaction, variable->value);
}

static uint64_t random_key(void)
{
    uint64_t key = (uint64_t)clock() << 32 ^ (uintptr_t)&key;
    FILE *source = fopen("/dev/urandom", "rbe");
    if (source && fread(&key, sizeof key, 1, source) != 1)
        key ^= (uint64_t)time(NULL);
    if (source)
        fclose(source);
    return key;
}

struct redaction *redaction_for(const struct run *run, const char *user)
{
    struct redaction *redaction = NEW(struct redaction);
    redaction->key = random_key();
    each (entry, run->processes) {
        const struct process *process = *entry;
        redacted_host(redaction, process->host);
        learn_environment(redaction, process->environment);
        if (process->machine)
            learn_environment(redaction, process->machine->environment);
        learn_homes_in(redaction, process->executable);
        each (word, process->command)
            learn_homes_in(redaction, *word);
        each (library, process->libraries)
            learn_homes_in(redaction, library->path);
    }
    if (user && *user)
        user_for(redaction, user);
    return redaction;
}

/* The longest of the names that stands at `at` as a whole word. */
static const struct replacement *name_at(replacements list, const char *at, const struct replacement *best)
{
    each (known, list) {
        if (*known->name == *at && !known->is_ordinary && (!best || known->length > best->length) &&
            strncmp(at, known->name, known->length) == 0 && !is_word_letter(at[known->length]))
            best = known;
    }
    return best;
}

/* A mask may give only the start of a UUID, so each digit is shifted by a secret that depends on those before it. */
static size_t scramble_uuid(const struct redaction *redaction, const char *at, FILE *out)
{
    size_t start = strlen("GPU-"), end = starts_with(at, "GPU-") || starts_with(at, "MIG-")
                                             ? start + strspn(at + start, HEX_DIGITS "ABCDEF-")
                                             : 0;
    if (end <= start || is_word_letter(at[end]))
        return 0;
    uint64_t state = redaction->key;
    fwrite(at, 1, start, out);
    for (const char *digit = at + start; digit < at + end; digit++) {
        const char *known = strchr(HEX_DIGITS, tolower(*digit));
        state = (state ^ state >> 29) * 0x9e3779b97f4a7c15 + redaction->key;
        char shifted = known ? HEX_DIGITS[(known - HEX_DIGITS + (state >> 60)) % 16] : '-';
        fputc(isupper(*digit) ? toupper(shifted) : shifted, out);
        state ^= (uint64_t)tolower(*digit);
    }
    return end;
}

/* NCCL writes a peer as HOST<PORT>. */
static size_t peer_length(const char *at)
{
    size_t length = 0;
    while (length < 256 && (is_word_letter(at[length]) || at[length] == '.' || at[length] == '-'))
        length++;
    size_t digits = length && at[length] == '<' ? strspn(at + length + 1, "0123456789") : 0;
    return digits >= 4 && at[length + 1 + digits] == '>' ? length : 0;
}

/* Writes the stand-in for what begins at `at`, if anything does. Returns how much that replaces. */
static size_t replace_at(struct redaction *redaction, const char *at, bool starts_word, bool is_message, FILE *out)
{
    const struct replacement *found = name_at(redaction->homes, at, NULL);
    size_t parent = found ? 0 : home_parent_at(at), length;
    if (parent) {
        length = name_length(at + parent);
        fprintf(out, "%.*s%s", (int)parent, at, user_for(redaction, format("%.*s", (int)length, at + parent)));
        return parent + length;
    }
    if (!found && starts_word && (length = scramble_uuid(redaction, at, out)))
        return length;
    if (!found && starts_word && is_message && (length = peer_length(at))) {
        fputs(redacted_host(redaction, format("%.*s", (int)length, at)), out);
        return length;
    }
    if (!found && starts_word)
        found = name_at(redaction->users, at, name_at(redaction->hosts, at, NULL));
    if (found)
        fputs(found->stand_in, out);
    return found ? found->length : 0;
}

const char *redacted(struct redaction *redaction, const char *text)
{
    const void **known = memo_for(format("redacted %lx %s", redaction->key, text));
    char *result = NULL;
    size_t size = 0;
    FILE *out = *known ? NULL : open_memstream(&result, &size);
    if (!out)
        return *known ? *known : "";

    bool is_message = contains(text, "ocket") || contains(text, "onnect");
    for (const char *at = text; *at;) {
        size_t length = replace_at(redaction, at, at == text || !is_word_letter(at[-1]), is_message, out);
        if (!length)
            fputc(*at, out);
        at += length ? length : 1;
    }
    fclose(out);
    *known = intern(result ? result : "");
    free(result);
    return *known;
}

strings without_arguments(strings command)
{
    strings kept = {0};
    if (!command.count)
        return kept;
    *list_add(&kept) = command.items[0];
    bool interprets = matches(base_name(command.items[0]), "python* pypy* torchrun sh bash");
    for (size_t i = 1; interprets && i < command.count && !equal(command.items[i], "-c"); i++) {
        const char *word = command.items[i];
        if (equal(word, "-m") && i + 1 < command.count)
            *list_add(&kept) = word, *list_add(&kept) = command.items[i + 1];
        else if (*word != '-' && matches(word, "*.py *.sh"))
            *list_add(&kept) = word;
        interprets = kept.count == 1 && (*word == '-' || matches(word, "... */torchrun"));
    }
    return kept;
}
