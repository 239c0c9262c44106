#include "server/admin/health.h"

static bool check_health(catalog_entry *entry, baton_error *error)
{
    const loaded_model *loaded = catalog_peek(entry);
    if (!loaded)
        return true;
    baton_engine_status status;
    baton_topology topology;
    baton_get_status(loaded->model.engine, &status);
    if (!status.healthy)
        baton_get_topology(loaded->model.engine, &topology);
    catalog_release(entry, false);
    if (!status.healthy && topology.state == BATON_PIPELINE_DOWN)
        return error_set(error, BATON_ERROR_UNAVAILABLE, "the stages are down: %s",
                         topology.awaiting);
    return status.healthy || error_set(error, BATON_ERROR_UNAVAILABLE,
                                       "the engine has failed or stalled; see the log");
}

bool health_serve(exchange *call)
{
    if (catalog_is_draining(call->models))
        return error_set(&call->error, BATON_ERROR_UNAVAILABLE, "the server is shutting down");
    catalog_entry *entry;
    for (size_t i = 0; (entry = catalog_at(call->models, i)); i++) {
        if (!check_health(entry, &call->error))
            return false;
    }
    call->routine = true;
    buffer_append_string(&call->out, "{\"status\":\"ok\"}");
    return true;
}
