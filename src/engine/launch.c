/* Making a request, handing it to the engine, and freeing it. Runs on the caller's thread. */
#include <stdlib.h>

#include "engine/engine.h"
#include "engine/media/request_images.h"
#include "engine/request/admission.h"

baton_request *engine_new_request(baton_engine *engine, baton_error *error)
{
    baton_request *made = malloc(sizeof *made);
    if (!made) {
        error_no_memory(error);
        return NULL;
    }
    *made = (baton_request){&engine->config, engine->lock, .id = ++engine->last_id};
    return made;
}

static void request_free(baton_request *request)
{
    request_images_free(request);
    request_clear(request);
    free(request);
}

baton_request *engine_launch(baton_engine *engine, baton_request *made, bool built,
                             const char *tenant_name, baton_error *error)
{
    bool queued = false;
    if (built) {
        engine_state *state = state_lock(engine->lock);
        queued = admission_enqueue(state, made, tenant_name, error);
        disk_tier_notify(engine->disk, state);
        state->held_requests += queued;
        if (!queued)
            tenant_release(state, made->tenant);
        state_unlock(state);
    }
    if (queued || !made)
        return made;
    request_free(made);
    return NULL;
}

void baton_release(baton_request *request)
{
    if (!request)
        return;
    engine_state *state = state_lock(request->lock);
    request_end(state, request, BATON_EVENT_CANCELLED);
    while (request->borrowers > 0)
        state_wait(state, &state->request_returned);
    tenant_release(state, request->tenant);
    state->held_requests--;
    state_unlock(state);
    request_free(request);
}
