/* The rows of the two tables that the parser, the help, the man page and the completions read. */
#pragma once

#include "base/buffer.h"
#include "cli/settings/settings.h"

typedef enum {
    FLAG_HEADING, /* No flag: its `help` heads the rows after it. */
    FLAG_WORD,    /* The same as a word without a flag. */
    FLAG_SWITCH,  /* bool */
    FLAG_TEXT,    /* const char * */
    FLAG_TEXTS,   /* text_list, to which each use adds. */
    FLAG_CHOICE,  /* An enum. */
    FLAG_INTEGER, /* uint32_t */
    FLAG_LIMIT,   /* int64_t, and -1 for none. */
    FLAG_NUMBER,  /* double. NAN is no default. */
} flag_kind;

typedef struct {
    const char *name;
    const char *short_name; /* Or NULL. */
    const char *help;
    unsigned audience;
    flag_kind kind;
    size_t offset; /* In cli_settings. */
    const char *placeholder;
    double lowest;
    double highest;
    double scale; /* From the flag's unit to the field's. */
    const char *const *choices;
    bool may_be_empty; /* FLAG_TEXT: an empty value then means none. */
} flag;

/* It ends with a NULL `help`. */
extern const flag flags[];

/* By its name without the dashes. NULL when there is none. */
const flag *flag_named(const char *name);
void flag_append_choices(const flag *row, buffer *out);
/* `text` is NULL when the flag came without a value. */
bool flag_assign(const flag *row, const char *text, cli_settings *settings, baton_error *error);

/* The end of the item of a spaced list that starts with `word` and then one of `endings` or with
 * the end of the list. NULL when there is none. */
const char *flag_list_find(const char *list, const char *word, const char *endings);

#define COMPAT_PREFIX "LLAMA_ARG_" /* Of llama-server's variables. */

typedef enum {
    COMPAT_VALUE,
    COMPAT_SWITCH, /* As a variable or after '=' it may be off, and a NO_ variable turns it off. */
    COMPAT_ON_OFF, /* It may come with such a word, or bare. */
} compat_form;

typedef bool compat_translator(const char *value, cli_settings *settings, baton_error *error);
/* False if this value of a flag that is otherwise ignored would protect something. */
typedef bool compat_checker(const char *value, baton_error *error);

/* A flag or variable of llama-server's or vLLM's, for `baton serve`. With no `target`, `translate`
 * or `refusal` it cannot change the output, and is ignored. */
typedef struct {
    const char *spellings; /* With spaces between. NULL when it is spelt as its target is. */
    const char *variable;  /* Or NULL. */
    const char *target;    /* One of baton's own. */
    compat_form form;
    bool is_opposite; /* Its target is a switch that is on when it is off. */
    /* For a switch, the target's value. Otherwise pairs such as "-1=0 auto=0": a value, and what
     * it becomes. */
    const char *values;
    compat_translator *translate;
    const char *refusal;     /* What to do instead. */
    const char *idle_values; /* Those that do nothing, and so are ignored in spite of `refusal`. */
    const char *negations;   /* The spellings that turn a switch off. */
    /* For a switch that is off: the target's value, or what to do instead. With neither, it is
     * ignored, unless its target is a switch too. */
    const char *off_value;
    const char *off_refusal;
    compat_checker *check;
} compat_flag;

/* It ends with a row that has no spellings, variable or target. */
extern const compat_flag compat_flags[];
/* Patterns for more of llama-server's variables that are ignored, less the prefix; then NULL. */
extern const char *const compat_idle_variables[];

/* `spelling` is the flag or variable as it was given, and `value` is NULL if it came with none. */
bool compat_apply(const compat_flag *row, const char *spelling, const char *value,
                  cli_settings *settings, baton_error *error);
bool compat_turn_off(const compat_flag *row, const char *spelling, cli_settings *settings,
                     baton_error *error);
/* Adds it to the notice. Always true. */
bool compat_ignore(const char *spelling, cli_settings *settings);

static inline bool compat_exists(const compat_flag *row)
{
    return row->spellings || row->variable || row->target;
}

static inline bool compat_is_ignored(const compat_flag *row)
{
    return !row->target && !row->translate && !row->refusal;
}

/* Returns a copy of an argument and blots that out, since every user of the machine can read a
 * command line. NULL without memory. */
const char *flag_conceal(const char *key, arena *memory);
