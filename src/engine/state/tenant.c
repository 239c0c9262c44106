#include "engine/state/tenant.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool tenant_name_check(const char *name, baton_error *error)
{
    return !name || strlen(name) <= BATON_MAX_TENANT ||
           error_invalid(error, "tenant", "a tenant's name may have %d bytes", BATON_MAX_TENANT);
}

static tenant **place_find(engine_state *state, const char *name)
{
    tenant **place = &state->tenants;
    while (*place && strcmp((*place)->name, name) != 0)
        place = &(*place)->next;
    return place;
}

tenant *tenant_hold(engine_state *state, const char *name)
{
    name = name ? name : "";
    tenant **place = place_find(state, name);
    if (!*place) {
        *place = malloc(sizeof **place);
        if (!*place)
            return NULL;
        **place = (tenant){.share = fair_share_join(&state->sched)};
        snprintf((*place)->name, sizeof(*place)->name, "%s", name);
    }
    (*place)->holders++;
    return *place;
}

void tenant_release(engine_state *state, tenant *held)
{
    if (!held || --held->holders > 0)
        return;
    *place_find(state, held->name) = held->next;
    free(held);
}
