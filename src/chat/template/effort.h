/* Efforts of reasoning. Clients know more levels than any template does, so each goes to the
 * nearest that the template has. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define EFFORT_LEVELS 8
/* What templates call it. The second is Muse's. */
#define EFFORT_INPUT "reasoning_effort"
#define EFFORT_OTHER_INPUT "reasoning_strength"

/* {0} suits a template that reads no effort. */
typedef struct {
    const char *nearest[EFFORT_LEVELS]; /* By level. NULL leaves it to the template's default. */
    bool refused[EFFORT_LEVELS];
} effort_map;

/* A number that stands for the prompt with this effort, which may be NULL; 0 for a refusal. */
typedef uint64_t effort_trial(void *context, const char *effort);

void effort_map_make(effort_map *map, const char *source, effort_trial *try, void *context);
/* What to give the template, or NULL for nothing. A word that is no level is given as it is. */
const char *effort_map_find(const effort_map *map, const char *effort);
/* Whether it is a level that the template would refuse. */
bool effort_map_refuses(const effort_map *map, const char *effort);

/* Whether the word only asks for what is usual. It may be NULL. */
bool effort_is_default(const char *effort);
bool effort_is_none(const char *effort);
