/* The part of an engine that holds the weights and the KV: it opens with the engine, and can be
 * closed and opened again under the same requests. */
#include "engine/engine.h"

backend_options engine_whole_options(const baton_engine *engine, const scheduler_options *rules)
{
    return (backend_options){.tower = &engine->source->tower,
                             .end_layer = engine->source->tower.layer_count,
                             .limits = scheduler_limits(rules),
                             .weights_in_place = engine->info.weights_in_place,
                             .threads = engine->info.threads,
                             .key_type = (kv_type)engine->options.key_type,
                             .value_type = (kv_type)engine->options.value_type};
}

static executor *local_open(baton_engine *engine, const backend_options *options, baton_info *info,
                            baton_error *error)
{
    backend *device = engine->open_backend(engine->cpu_device, options, error);
    if (!device)
        return NULL;
    info->device = device->description;
    info->weights_in_place = device->weights_in_place;
    if (!device->weights_in_place)
        info->weight_bytes = device->weight_bytes;
    return executor_open_local(device, options, error);
}

bool runner_open(baton_engine *engine, baton_info *info, baton_error *error)
{
    pthread_mutex_lock(&engine->lock);
    scheduler_options sizes = engine->sched.options;
    pthread_mutex_unlock(&engine->lock);
    sizes.slots = engine->info.slots; /* The pools are those that it opened with. */
    backend_options options = engine_whole_options(engine, &sizes);
    engine->runner = engine->stages ? cluster_start(engine->stages, engine->source, &options,
                                                    scheduler_pools(&sizes, sizes.slots),
                                                    &engine->work, info, error)
                                    : local_open(engine, &options, info, error);
    return engine->runner != NULL;
}

void runner_close(baton_engine *engine)
{
    if (engine->runner)
        engine->runner->close(engine->runner);
    engine->runner = NULL;
}

void baton_sleep(baton_engine *engine)
{
    engine_loop_stop(engine);
    runner_close(engine);
    pthread_mutex_lock(&engine->lock);
    engine_lose_state(engine);
    engine->runner_status = (executor_status){0};
    pthread_mutex_unlock(&engine->lock);
}

baton_status baton_wake(baton_engine *engine, baton_error *error)
{
    baton_error cause = {0};
    baton_info ignored = engine->info; /* Others are reading the real one. */
    if (engine->runner ||
        (recovery_check_files(engine, &cause) && runner_open(engine, &ignored, &cause) &&
         engine_loop_start(engine, &cause)))
        return BATON_OK;
    runner_close(engine);
    pthread_mutex_lock(&engine->lock);
    while (engine->sched.first)
        request_fail(engine->sched.first->owner, &cause);
    pthread_mutex_unlock(&engine->lock);
    return status_report(false, &cause, error);
}
