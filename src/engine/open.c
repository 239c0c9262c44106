/* Opening and closing an engine. */
#include <stdlib.h>

#include "backend/devices.h"
#include "engine/engine.h"
#include "engine/setup/configure.h"

static bool services_open(baton_engine *engine, const baton_options *options, baton_error *error)
{
    engine_config *config = &engine->config;
    const executor *pages = loop_executor(engine->loop);
    if (config->vision) {
        engine->images =
            image_service_open(config, engine->lock, options->disk_cache_path != NULL, error);
        if (!engine->images)
            return false;
    }
    engine->hashes = fingerprinter_open(config, pages->page_format,
                                        config->vision && options->projector_path, error);
    if (!engine->hashes)
        return false;
    engine->disk =
        disk_tier_open(config, engine->lock, pages, engine->hashes, options->disk_cache_path);
    config->info.disk_cache = engine->disk != NULL;
    return true;
}

static bool parts_open(baton_engine *engine, const baton_options *options, baton_error *error)
{
    engine_config *config = &engine->config;
    if (!config_open(config, options, CONFIGURE_TO_RUN, error))
        return false;
    engine->lock = state_open(&config->sizes, error);
    if (!engine->lock)
        return false;
    engine->loop = loop_open(config, engine->lock, options, &config->info, error);
    return engine->loop && services_open(engine, options, error) &&
           loop_start(engine->loop, engine->images, engine->disk, error);
}

baton_engine *engine_open(const baton_options *options, backend_opener *open_backend,
                          baton_error *error)
{
    baton_engine *engine = calloc(1, sizeof *engine);
    if (!engine) {
        error_no_memory(error);
        return NULL;
    }
    engine->config.open_backend = open_backend;
    if (parts_open(engine, options, error))
        return engine;
    baton_close(engine);
    return NULL;
}

baton_status baton_open(const baton_options *options, baton_engine **engine, baton_error *error)
{
    baton_error cause = {0};
    *engine = engine_open(options, backend_open, &cause);
    return status_report(*engine != NULL, &cause, error);
}

void baton_close(baton_engine *engine)
{
    if (!engine)
        return;
    loop_close(engine->loop);
    fingerprinter_stop(engine->hashes);
    image_service_close(engine->images);
    disk_tier_close(engine->disk);
    fingerprinter_close(engine->hashes);
    state_close(engine->lock);
    token_index_free(engine->grammar_tokens);
    config_close(&engine->config);
    free(engine);
}

void baton_sleep(baton_engine *engine)
{
    loop_sleep(engine->loop);
}

baton_status baton_wake(baton_engine *engine, baton_error *error)
{
    baton_error cause = {0};
    return status_report(loop_wake(engine->loop, &cause), &cause, error);
}
