#include "chat/template/effort.h"

#include <string.h>
#include <strings.h>

#include "base/numeric.h"

enum {
    NONE,
    LOW = 2,
    MEDIUM,
    HIGH,
};

static const char *const levels[EFFORT_LEVELS] = {"none", "minimal", "low", "medium",
                                                  "high", "xhigh",   "max", "ultra"};
static const char *const names_of_none[] = {"none", "off", "disabled", "no_think"};

/* Or -1. */
static int level_of(const char *effort)
{
    for (size_t i = 0; i < COUNT_OF(names_of_none); i++) {
        if (strcasecmp(effort, names_of_none[i]) == 0)
            return NONE;
    }
    int level = EFFORT_LEVELS - 1;
    while (level >= 0 && strcasecmp(effort, levels[level]) != 0)
        level--;
    return level;
}

bool effort_is_default(const char *effort)
{
    return !effort || !*effort || strcasecmp(effort, "auto") == 0 ||
           strcasecmp(effort, "default") == 0;
}

bool effort_is_none(const char *effort)
{
    return level_of(effort) == NONE;
}

static bool is_quoted_in(const char *source, const char *word)
{
    for (const char *at = source; (at = strstr(at, word)); at++) {
        if (at > source && (at[-1] == '\'' || at[-1] == '"') && at[strlen(word)] == at[-1])
            return true;
    }
    return false;
}

/* A tie goes away from the middle. Only "none" goes to "none". Returns -1 if there is no level. */
static int nearest_to(int level, const bool *known)
{
    int outward = level < MEDIUM ? -1 : 1;
    for (int step = 0; step < 2 * EFFORT_LEVELS; step++) {
        int other = level + (step % 2 ? outward : -outward) * ((step + 1) / 2);
        if (other >= 0 && other < EFFORT_LEVELS && known[other] && (other > NONE || level == NONE))
            return other;
    }
    return -1;
}

/* Hunyuan's template, for one, refuses "none" and has a word of its own. */
static const char *own_name_of_none(const char *source, effort_trial *try, void *context)
{
    for (size_t i = 0; i < COUNT_OF(names_of_none); i++) {
        if (is_quoted_in(source, names_of_none[i]) && try(context, names_of_none[i]) != 0)
            return names_of_none[i];
    }
    return levels[NONE];
}

void effort_map_make(effort_map *map, const char *source, effort_trial *try, void *context)
{
    uint64_t unset = try(context, NULL), unknown = try(context, "xEffort");
    /* One that prints any word does not say which its model was taught. These are the usual. */
    bool prints = unknown != try(context, "xOther");
    bool known[EFFORT_LEVELS], default_has_name = false;
    const char *names[EFFORT_LEVELS];
    memcpy(names, levels, sizeof names);
    if (unknown == 0)
        names[NONE] = own_name_of_none(source, try, context);
    for (int level = 0; level < EFFORT_LEVELS; level++) {
        uint64_t prompt = try(context, names[level]);
        map->refused[level] = prompt == 0 || names[level] != levels[level];
        known[level] =
            prompt != 0 && (is_quoted_in(source, names[level]) ||
                            (prints ? level >= LOW && level <= HIGH : prompt != unknown));
        default_has_name |= known[level] && prompt == unset;
    }
    /* A default that is none of its named levels is taken for the middle one. */
    bool default_is_medium = unset != 0 && !default_has_name && !known[MEDIUM];
    known[MEDIUM] |= default_is_medium;
    for (int level = 0; level < EFFORT_LEVELS; level++) {
        int found = nearest_to(level, known);
        map->nearest[level] =
            found < 0 || (found == MEDIUM && default_is_medium) ? NULL : names[found];
    }
}

const char *effort_map_find(const effort_map *map, const char *effort)
{
    int level = level_of(effort);
    return level < 0 ? effort : map->nearest[level];
}

bool effort_map_refuses(const effort_map *map, const char *effort)
{
    int level = level_of(effort);
    return level >= 0 && map->refused[level];
}
