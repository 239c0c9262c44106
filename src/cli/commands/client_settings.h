/* The settings that point each known client at a server. */
#pragma once

#include "base/buffer.h"

#define RECIPE_NAMES "claude codex opencode aider continue open-webui"

typedef struct {
    const char *name;
    const char *usage; /* One line: where the settings go. */
    bool is_agent;     /* Its own prompt takes thousands of tokens. */
    const char *text;
} recipe;

typedef struct {
    const char *url; /* Without "/v1". */
    const char *model;
    const char *key;
    uint32_t context;
} recipe_facts;

/* NULL when there is none of that name. */
const recipe *recipe_find(const char *name);
/* In the client's own format, and nothing else. */
void recipe_write(const recipe *chosen, const recipe_facts *facts, buffer *out);
