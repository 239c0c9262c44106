#include "cli/settings/flag.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

const flag *flag_named(const char *name)
{
    for (const flag *row = flags; row->help; row++) {
        if (row->name && strcmp(row->name, name) == 0)
            return row;
    }
    return NULL;
}

void flag_append_choices(const flag *row, buffer *out)
{
    for (size_t i = 0; row->choices && row->choices[i]; i++)
        buffer_printf(out, "%s%s", i ? "|" : "", row->choices[i]);
}

/* Plain decimal only: strtod alone would take spaces, hexadecimal, "nan" and "inf". */
static bool parse_number(const flag *row, const char *text, double *value, baton_error *error)
{
    bool whole = row->kind != FLAG_NUMBER;
    const char *digits = text + (row->kind == FLAG_LIMIT && *text == '-');
    char *end;
    *value = strtod(text, &end);
    if (!*end && !digits[strspn(digits, whole ? "0123456789" : "0123456789.eE+-")] &&
        *value >= row->lowest && *value <= row->highest)
        return true;
    return error_invalid(error, row->name, "'%s' is not a %s from %.10g to %.10g", text,
                         whole ? "whole number" : "number", row->lowest, row->highest);
}

static bool parse_choice(const flag *row, const char *text, unsigned *value, baton_error *error)
{
    for (unsigned i = 0; row->choices[i]; i++) {
        if (strcasecmp(row->choices[i], text) == 0) {
            *value = i;
            return true;
        }
    }
    buffer choices = {0};
    flag_append_choices(row, &choices);
    error_invalid(error, row->name, "'%s' is not one of %s", text, buffer_string(&choices));
    buffer_free(&choices);
    return false;
}

bool flag_assign(const flag *row, const char *text, cli_settings *settings, baton_error *error)
{
    void *field = (char *)settings + row->offset;
    if (row->kind == FLAG_SWITCH) {
        *(bool *)field = true;
        return !text || error_invalid(error, row->name, "takes no value");
    }
    /* Scripts pass variables that may be empty. Not so for a key, where that would let anyone in.
     */
    if (text && !*text && row->kind == FLAG_TEXTS)
        return true;
    if (text && !*text && row->may_be_empty) {
        *(const char **)field = NULL;
        return true;
    }
    if (!text || !*text)
        return error_invalid(error, row->name, "needs a value");
    if (row->kind == FLAG_WORD) {
        const char **place = &settings->words[settings->flagged_words++];
        memmove(place + 1, place,
                (++settings->word_count - settings->flagged_words) * sizeof *place);
        *place = text;
        return true;
    }
    if (row->kind == FLAG_TEXT) {
        *(const char **)field = text;
        return true;
    }
    if (row->kind == FLAG_TEXTS)
        return text_list_add(field, text, &settings->memory) || error_no_memory(error);
    if (row->kind == FLAG_CHOICE)
        return parse_choice(row, text, field, error);
    double value;
    if (!parse_number(row, text, &value, error))
        return false;
    if (row->kind == FLAG_INTEGER)
        *(uint32_t *)field = (uint32_t)value;
    else if (row->kind == FLAG_LIMIT)
        *(int64_t *)field = (int64_t)value;
    else
        *(double *)field = value * row->scale;
    return true;
}

const char *flag_list_find(const char *list, const char *word, const char *endings)
{
    size_t length = strlen(word);
    for (const char *at = list; at && *at; at += strcspn(at, " "), at += *at == ' ') {
        if (strncmp(at, word, length) == 0 && strchr(endings, at[length]))
            return at + length;
    }
    return NULL;
}

/* ---- Other servers' flags ---- */

static bool is_among(const char *value, const char *const *words)
{
    while (*words && strcasecmp(*words, value) != 0)
        words++;
    return *words;
}

static bool is_off(const char *value)
{
    return is_among(value, (const char *const[]){"0", "false", "off", "disabled", NULL});
}

/* "0" stands for "0.0" too. */
static bool is_idle(const compat_flag *row, const char *value)
{
    if (!value || !*value)
        return false;
    char *end, number[32];
    snprintf(number, sizeof number, "%g", strtod(value, &end));
    return flag_list_find(row->idle_values, *end ? value : number, " ");
}

/* False unless the row's target is a switch. */
static bool switch_set(const compat_flag *row, bool on, cli_settings *settings)
{
    const flag *target = row->target ? flag_named(row->target) : NULL;
    if (!target || target->kind != FLAG_SWITCH)
        return false;
    *(bool *)((char *)settings + target->offset) = on != row->is_opposite;
    return true;
}

bool compat_ignore(const char *spelling, cli_settings *settings)
{
    buffer_printf(&settings->ignored, "%s%s", settings->ignored.length ? ", " : "", spelling);
    return true;
}

bool compat_turn_off(const compat_flag *row, const char *spelling, cli_settings *settings,
                     baton_error *error)
{
    if (row->off_refusal)
        return error_invalid(error, NULL, "%s turns off what stays on here: %s", spelling,
                             row->off_refusal);
    return row->off_value ? flag_assign(flag_named(row->target), row->off_value, settings, error)
                          : switch_set(row, false, settings) || compat_ignore(spelling, settings);
}

bool compat_apply(const compat_flag *row, const char *spelling, const char *value,
                  cli_settings *settings, baton_error *error)
{
    if (flag_list_find(row->negations, spelling, " "))
        return value ? error_invalid(error, NULL, "%s: takes no value", spelling)
                     : compat_turn_off(row, spelling, settings, error);
    if (row->form == COMPAT_SWITCH && value) {
        if (is_off(value))
            return compat_turn_off(row, spelling, settings, error);
        if (!is_among(value, (const char *const[]){"1", "true", "on", "enabled", NULL}))
            return error_invalid(error, NULL, "%s: '%s' is neither on nor off", spelling, value);
    }
    if (row->refusal)
        return is_idle(row, value)
                   ? compat_ignore(spelling, settings)
                   : error_invalid(error, NULL, "%s is not supported: %s", spelling, row->refusal);
    if (switch_set(row, true, settings))
        return true;
    const flag *target = row->target ? flag_named(row->target) : NULL;
    bool may_be_empty = target && target->may_be_empty;
    if (row->form == COMPAT_VALUE && (!value || (!*value && !may_be_empty)))
        return row->spellings ? error_invalid(error, NULL, "%s: needs a value", spelling)
                              : error_invalid(error, row->target, "needs a value");
    if (row->check && !row->check(value, error))
        return error_context(error, "%s", spelling);
    if (compat_is_ignored(row))
        return compat_ignore(spelling, settings);
    const char *becomes =
        row->form == COMPAT_VALUE ? flag_list_find(row->values, value, "=") : NULL;
    if (becomes && !(value = arena_copy(&settings->memory, becomes + 1, strcspn(becomes + 1, " "))))
        return error_no_memory(error);
    if (row->form == COMPAT_SWITCH)
        value = row->values;
    if (row->translate ? row->translate(value, settings, error)
                       : flag_assign(flag_named(row->target), value, settings, error))
        return true;
    if (!row->spellings && spelling[0] == '-')
        return false;
    return error_invalid(error, NULL, "%s: %s", spelling, error->message);
}

const char *flag_conceal(const char *key, arena *memory)
{
    const char *copy = arena_printf(memory, "%s", key);
    memset((char *)key, '*', strlen(key));
    return copy;
}
