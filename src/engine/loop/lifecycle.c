/* Opening and closing the loop. The executor, which holds the weights and the KV, can be closed and
 * opened again under the same requests. */
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/numeric.h"
#include "engine/loop/internal.h"

#define LAST_SAVES_MS 10000

/* ---- The executor ---- */

static executor *local_open(engine_loop *loop, backend_options options, baton_info *info,
                            baton_error *error)
{
    options.pool = loop->threads;
    backend *device = loop->config->open_backend(loop->config->cpu_device, &options, error);
    if (!device)
        return NULL;
    info->device = device->description;
    info->weights_in_place = device->weights_in_place;
    info->experts_streamed &= !device->weights_in_place;
    if (!device->weights_in_place && !info->experts_streamed)
        info->weight_bytes = device->weight_bytes;
    return executor_open_local(device, &options, error);
}

static bool executor_start(engine_loop *loop, baton_info *info, baton_error *error)
{
    const engine_config *config = loop->config;
    backend_options options = config_backend_options(config);
    step_limits pools = scheduler_pools(&config->sizes, config->sizes.slots);
    loop->executor = config->stages ? cluster_start(config->stages, config->model, &options, pools,
                                                    &config->work, info, error)
                                    : local_open(loop, options, info, error);
    return loop->executor != NULL;
}

/* Steps in flight are lost. */
static void executor_stop(engine_loop *loop)
{
    if (loop->executor)
        loop->executor->close(loop->executor);
    loop->executor = NULL;
}

/* ---- The thread ---- */

static bool thread_start(engine_loop *loop, baton_error *error)
{
    engine_state *state = state_lock(loop->lock);
    state->stop_by_ms = INFINITY;
    state_unlock(state);
    loop->thread_started = pthread_create(&loop->thread, NULL, loop_run, loop) == 0;
    return loop->thread_started ||
           error_set(error, BATON_ERROR_MEMORY, "cannot start the engine's thread");
}

static void thread_stop(engine_loop *loop)
{
    if (!loop->thread_started)
        return;
    engine_state *state = state_lock(loop->lock);
    state->stop_by_ms = clock_ms() + LAST_SAVES_MS;
    state_unlock(state);
    wakeup_raise(&loop->config->work);
    pthread_join(loop->thread, NULL);
    loop->thread_started = false;
}

/* ---- The whole ---- */

static bool steps_open(engine_loop *loop, baton_error *error)
{
    const engine_config *config = loop->config;
    loop->first_format = strdup(loop->executor->page_format);
    loop->steps = calloc(loop->executor->depth, sizeof *loop->steps);
    bool ready = loop->first_format && loop->steps;
    while (ready && loop->depth < loop->executor->depth)
        ready = plan_init(&loop->steps[loop->depth++].batch, &config->sizes, config->info.context);
    return ready || error_no_memory(error);
}

static bool threads_open(engine_loop *loop, baton_error *error)
{
    loop->threads = thread_pool_share(core_plan_open(loop->config->info.threads), error);
    return loop->threads != NULL;
}

/* Stages are at work while we sample, so we must neither stop them nor spin beside them. */
static bool samplers_open(engine_loop *loop, baton_error *error)
{
    const baton_info *info = &loop->config->info;
    thread_pool *threads = loop->threads;
    if (loop->config->stages) {
        threads = loop->sampler_threads = thread_pool_open(MIN(info->threads, info->slots), error);
        if (!threads)
            return false;
        thread_pool_stop_spinning(threads);
    }
    loop->samplers =
        sampler_pool_create(threads, info->slots, info->vocabulary_size, !loop->config->stages);
    return loop->samplers || error_no_memory(error);
}

static bool generation_open(engine_loop *loop, const baton_options *options, baton_error *error)
{
    const engine_config *config = loop->config;
    bool generates = model_samples(config->model);
    if (generates && !samplers_open(loop, error))
        return false;
    /* The stages have settled the thread count by now. */
    if (config->stages && config->draft && !threads_open(loop, error))
        return false;
    source_context context = {config, options, loop->lock, loop->samplers, loop->threads};
    loop->speculating = speculation_open(&context, error);
    if (!loop->speculating || !generates)
        return loop->speculating != NULL;
    loop->committing = committer_create(config, loop->lock, loop->samplers, loop->speculating);
    return loop->committing || error_no_memory(error);
}

engine_loop *loop_open(const engine_config *config, engine_lock *lock, const baton_options *options,
                       baton_info *info, baton_error *error)
{
    engine_loop *loop = malloc(sizeof *loop);
    if (!loop) {
        error_no_memory(error);
        return NULL;
    }
    *loop = (engine_loop){.config = config, .lock = lock};
    if ((config->stages || threads_open(loop, error)) && executor_start(loop, info, error) &&
        steps_open(loop, error) && config_check_files(config, error) &&
        generation_open(loop, options, error))
        return loop;
    loop_close(loop);
    return NULL;
}

const executor *loop_executor(const engine_loop *loop)
{
    return loop->executor;
}

bool loop_start(engine_loop *loop, image_service *images, disk_tier *disk, baton_error *error)
{
    loop->images = images;
    loop->disk = disk;
    for (uint32_t i = 0; i < loop->depth; i++)
        loop->steps[i].batch.moves.staging = disk_tier_staging(disk);
    return thread_start(loop, error);
}

void loop_close(engine_loop *loop)
{
    if (!loop)
        return;
    thread_stop(loop);
    committer_free(loop->committing);
    speculation_close(loop->speculating);
    executor_stop(loop);
    sampler_pool_free(loop->samplers);
    thread_pool_close(loop->sampler_threads);
    thread_pool_close(loop->threads);
    for (uint32_t i = 0; i < loop->depth; i++)
        plan_free(&loop->steps[i].batch);
    free(loop->steps);
    free(loop->first_format);
    free(loop);
}

/* Ends all that may hold a GPU's memory. */
static void models_stop(engine_loop *loop)
{
    executor_stop(loop);
    speculation_sleep(loop->speculating);
    image_service_sleep(loop->images);
}

static bool models_start(engine_loop *loop, baton_error *error)
{
    baton_info ignored = loop->config->info; /* Others are reading the real one. */
    if (!config_check_files(loop->config, error) || !executor_start(loop, &ignored, error))
        return false;
    speculation_wake(loop->speculating);
    image_service_wake(loop->images);
    return true;
}

void loop_sleep(engine_loop *loop)
{
    thread_stop(loop);
    models_stop(loop);
    engine_state *state = state_lock(loop->lock);
    loop_lose_state(loop, state);
    state->executor = (executor_status){0};
    state_unlock(state);
}

bool loop_wake(engine_loop *loop, baton_error *error)
{
    if (loop->executor || (models_start(loop, error) && thread_start(loop, error)))
        return true;
    models_stop(loop);
    engine_state *state = state_lock(loop->lock);
    while (state->sched.first)
        request_fail(state, state->sched.first->owner, error);
    state_unlock(state);
    return false;
}

const proposal_counters *loop_proposal_counters(const engine_loop *loop)
{
    return speculation_counters(loop->speculating);
}
