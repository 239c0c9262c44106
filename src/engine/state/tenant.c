#include "engine/state/tenant.h"

#include <stdio.h>
#include <stdlib.h>

#include "engine/engine.h"

bool tenant_name_check(const char *name, baton_error *error)
{
    return !name || strlen(name) <= BATON_MAX_TENANT ||
           error_invalid(error, "tenant", "a tenant's name may have %d bytes", BATON_MAX_TENANT);
}

static tenant **place_find(baton_engine *engine, const char *name)
{
    tenant **place = &engine->tenants;
    while (*place && strcmp((*place)->name, name) != 0)
        place = &(*place)->next;
    return place;
}

tenant *tenant_hold(baton_engine *engine, const char *name)
{
    name = name ? name : "";
    tenant **place = place_find(engine, name);
    if (!*place) {
        *place = malloc(sizeof **place);
        if (!*place)
            return NULL;
        **place = (tenant){.turns = fair_share_join(&engine->sched)};
        snprintf((*place)->name, sizeof(*place)->name, "%s", name);
    }
    (*place)->holders++;
    return *place;
}

void tenant_release(baton_engine *engine, tenant *held)
{
    if (!held || --held->holders > 0)
        return;
    *place_find(engine, held->name) = held->next;
    free(held);
}
