#include "facts/command.h"

#include "trace/record.h"
#include "trace/text.h"

#define HIDDEN "..."
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

static const char interpreters[] = "python* pypy* torchrun sh bash dash zsh julia Rscript node perl ruby";
static const char scripts[] = "*.py *.sh *.jl *.R *.js *.pl *.rb";

static bool is_plain(const char *word, const char *also)
{
    while (*word && (strchr(LETTERS "0123456789_-./", *word) || strchr(also, *word) || *word & 0x80))
        word++;
    return !*word;
}

/* How much of an option is its name: all of --name and -x, and the start of --name=value and -xVALUE. */
static size_t option_length(const char *word)
{
    if (word[0] != '-')
        return 0;
    if (word[1] != '-')
        return word[1] && strchr(LETTERS, word[1]) ? 2 : 0;
    size_t length = strspn(word, LETTERS "0123456789_-.");
    return word[length] == '=' ? length + 1 : word[length] ? 0 : length;
}

void command_copy(struct command *command, char *const *arguments, bool whole)
{
    command->size = 0;
    bool script_to_come = *arguments && text_matches_any(interpreters, base_name(*arguments));
    for (size_t i = 0; arguments[i]; i++) {
        const char *word = arguments[i];
        size_t shown = whole || i == 0 ? strlen(word) : option_length(word);
        if (!shown && script_to_come) {
            /* The interpreter's first operand; but after -c that is code, and after another option, its value. */
            const char *previous = arguments[i - 1];
            bool is_script = (i == 1 && is_plain(word, " ")) || (equal(previous, "-m") && is_plain(word, "")) ||
                             (!equal(previous, "-c") && is_plain(word, " ") && text_matches_any(scripts, word));
            shown = is_script ? strlen(word) : 0;
            script_to_come = !is_script && !equal(previous, "-c");
        }
        char *to = command->words + command->size;
        if (command->size + 1 >= sizeof command->words ||
            !text_format(to, sizeof command->words - command->size, "%.*s%s", (int)shown, word,
                         word[shown] ? HIDDEN : ""))
            return;
        command->size += strlen(to) + 1;
    }
}

void command_put(const char *key, const struct command *command)
{
    open_array(key);
    for (size_t at = 0; at < command->size; at += strlen(command->words + at) + 1)
        put_string(NULL, command->words + at);
    close_nested();
}
