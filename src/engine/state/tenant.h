/* Those who have requests in the engine, each with its share of the scheduler. An entry lasts while
 * a request holds it. */
#pragma once

#include "engine/state/state.h"

typedef struct tenant {
    struct tenant *next;
    uint32_t holders;
    slot_share share;
    char name[BATON_MAX_TENANT + 1];
} tenant;

/* `name` may be NULL. */
bool tenant_name_check(const char *name, baton_error *error);
/* NULL when memory runs out. */
tenant *tenant_hold(engine_state *state, const char *name);
/* Takes NULL. */
void tenant_release(engine_state *state, tenant *held);
