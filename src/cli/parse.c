#include "cli/parse.h"

#include <fnmatch.h>
#include <stdlib.h>

#include "base/numeric.h"
#include "cli/operands.h"
#include "cli/settings/adapter_flags.h"
#include "cli/settings/environment.h"
#include "cli/settings/flag.h"

enum {
    LONGEST_FLAG = 64
};

/* ---- Finding a flag ---- */

static const flag *find_own(const char *spelling, unsigned audience)
{
    bool is_long = spelling[1] == '-';
    for (const flag *row = flags; row->help; row++) {
        const char *name = is_long ? row->name : row->short_name;
        if (name && (row->audience & audience) && strcmp(name, spelling + 1 + is_long) == 0)
            return row;
    }
    return NULL;
}

/* `own` is the flag of that spelling, or NULL. */
static const compat_flag *find_foreign(const char *spelling, const flag *own)
{
    for (const compat_flag *row = compat_flags; compat_exists(row); row++) {
        if (own ? !row->spellings && row->form == COMPAT_VALUE && row->target &&
                      strcmp(row->target, own->name) == 0
                : flag_list_find(row->spellings, spelling, " ") ||
                      flag_list_find(row->negations, spelling, " "))
            return row;
    }
    return NULL;
}

uint32_t parse_slip_distance(const char *typed, const char *meant)
{
    size_t rows = strlen(typed), columns = strlen(meant);
    if (rows >= LONGEST_FLAG || columns >= LONGEST_FLAG)
        return UINT32_MAX;
    uint8_t edits[LONGEST_FLAG][LONGEST_FLAG];
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            size_t best = i + j;
            if (i > 0 && j > 0) {
                best = MIN(edits[i - 1][j], edits[i][j - 1]) + 1U;
                best = MIN(best, edits[i - 1][j - 1] + (size_t)(typed[i - 1] != meant[j - 1]));
            }
            if (i > 1 && j > 1 && typed[i - 1] == meant[j - 2] && typed[i - 2] == meant[j - 1])
                best = MIN(best, edits[i - 2][j - 2] + 1U);
            edits[i][j] = (uint8_t)best;
        }
    }
    bool is_start = rows >= 3 && strncmp(typed, meant, rows) == 0;
    return is_start || edits[rows][columns] <= rows / 3 ? edits[rows][columns] : UINT32_MAX;
}

static bool refuse_unknown(const char *spelling, unsigned audience, baton_error *error)
{
    const char *typed = spelling + strspn(spelling, "-");
    const flag *nearest = NULL;
    uint32_t least = UINT32_MAX;
    for (const flag *row = flags; row->help; row++) {
        if (!(row->audience & audience))
            continue;
        bool is_short = row->short_name && strcmp(typed, row->short_name) == 0;
        uint32_t distance = is_short ? 0 : parse_slip_distance(typed, row->name);
        if (distance < least) {
            least = distance;
            nearest = row;
        }
    }
    return error_set(error, BATON_ERROR_INVALID, "unknown flag %s%s%s%s", spelling,
                     nearest ? "; did you mean --" : "", nearest ? nearest->name : "",
                     nearest ? "?" : "");
}

/* ---- Taking one ---- */

static bool takes_next(const flag *own, const compat_flag *compat, const char *next)
{
    if (!next || strncmp(next, "--", 2) == 0)
        return false;
    if (own)
        return own->kind != FLAG_SWITCH;
    return compat->form == COMPAT_VALUE ||
           (compat->form == COMPAT_ON_OFF &&
            flag_list_find("on off auto 1 0 true false enabled disabled", next, " "));
}

/* Takes a flag, and its value if that is the next argument. If vLLM would take the words after
 * that as more values, `more` is set to them. */
static bool take_flag(unsigned audience, char ***arguments, cli_settings *settings,
                      spaced_list *more, baton_error *error)
{
    const char *text = *(*arguments)++, *value = strchr(text, '=');
    char spelling[LONGEST_FLAG];
    snprintf(spelling, sizeof spelling, "%.*s", (int)strcspn(text, "="), text);
    for (char *at = spelling; (at = strchr(at, '_'));)
        *at = '-';
    const flag *own = find_own(spelling, audience);
    const compat_flag *compat = audience == FOR_SERVE ? find_foreign(spelling, own) : NULL;
    if (!own && !compat)
        return refuse_unknown(spelling, audience, error);
    bool is_key = own && strcmp(own->name, "api-key") == 0;
    if (value) {
        value++;
    } else if (takes_next(own, compat, **arguments)) {
        value = *(*arguments)++;
        if (audience == FOR_SERVE && (is_key || strcmp(spelling, "--served-model-name") == 0))
            *more = (spaced_list){*arguments, .is_keys = is_key};
        while (more->words && more->words[more->count] && more->words[more->count][0] != '-')
            more->count++;
    }
    if (value && own && fnmatch("*-key", own->name, 0) == 0 &&
        !(value = flag_conceal(value, &settings->memory)))
        return error_no_memory(error);
    return compat ? compat_apply(compat, spelling, value, settings, error) &&
                        adapter_flags_take_more(spelling, arguments, settings, error)
                  : flag_assign(own, value, settings, error);
}

bool parse_arguments(const command *chosen, char **arguments, cli_settings *settings,
                     baton_error *error)
{
    size_t count = 0;
    while (arguments[count])
        count++;
    settings_init(settings);
    settings->words = arena_alloc(&settings->memory, count + 1, sizeof *settings->words);
    spaced_list *lists = arena_alloc(&settings->memory, count + 1, sizeof *lists), *end = lists;
    if (!settings->words || !lists)
        return error_no_memory(error);
    bool serves = chosen->audience == FOR_SERVE, only_words = false;
    bool ok = !serves || environment_take(settings, error);
    while (ok && *arguments) {
        if (only_words || arguments[0][0] != '-')
            settings->words[settings->word_count++] = *arguments++;
        else if ((only_words = strcmp(*arguments, "--") == 0))
            arguments++;
        else
            ok = take_flag(chosen->audience, &arguments, settings, end++, error);
    }
    if (!ok || !operands_settle_lists(lists, (size_t)(end - lists), settings, error) ||
        (serves && !environment_take_models(settings, error)) ||
        !environment_take_allocation(settings, error) || !settings_settle(settings, error))
        return false;
    settings->model = settings->word_count > 0 ? settings->words[0] : DEFAULT_MODEL;
    return settings->help || settings->version || settings->list_devices ||
           operands_check(chosen, settings, error);
}

void parse_name_flag_in_error(baton_error *error)
{
    const flag *row = flag_named(error->field);
    if (!row || strncmp(error->message, "--", 2) == 0)
        return;
    if (row->short_name)
        error_prepend(error, "-%s, --%s", row->short_name, row->name);
    else
        error_prepend(error, "--%s", row->name);
}
