/* Those who have requests in the engine, each with its share of the scheduler. An entry lasts while
 * a request holds it. These need the engine's lock. */
#pragma once

#include "sched/scheduler.h"

typedef struct tenant {
    struct tenant *next;
    uint32_t holders;
    slot_share turns;
    char name[BATON_MAX_TENANT + 1];
} tenant;

/* `name` may be NULL. This one needs no lock. */
bool tenant_name_check(const char *name, baton_error *error);
/* NULL when memory runs out. */
tenant *tenant_hold(baton_engine *engine, const char *name);
/* Takes NULL. */
void tenant_release(baton_engine *engine, tenant *held);
