/* The settings that point each known client at a server. */
#pragma once

#include "base/buffer.h"

#define RECIPE_NAMES "claude codex opencode aider continue open-webui"

typedef struct {
    const char *name;
    const char *usage; /* One line: where the settings go. */
    bool is_agent;     /* Its own prompt takes thousands of tokens. */
    const char *text;
} client_setup;

typedef struct {
    const char *url; /* Without "/v1". */
    const char *model;
    const char *key;
    uint32_t context;
} client_setup_facts;

/* NULL when there is none of that name. */
const client_setup *client_setup_find(const char *name);
/* In the client's own format, and nothing else. */
void client_setup_write(const client_setup *chosen, const client_setup_facts *facts, buffer *out);
