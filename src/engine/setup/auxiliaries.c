#include "engine/setup/auxiliaries.h"

#include <stdio.h>

#include "base/log.h"
#include "base/numeric.h"
#include "base/units.h"
#include "engine/media/image_worker.h"
#include "exec/pipeline/gpu_claims.h"
#include "propose/draft.h"

#define VISION_SUBJECT "the vision tower"
#define LEAST_DRAFT_TOKENS 4096

typedef struct {
    engine_config *config;
    const backend_options *least;
    cluster *fitted;     /* The model's stages, if it was fitted to GPUs. Then these two hold: */
    uint32_t layers;     /* those that it would have there alone, with its smallest pools... */
    gpu_claims expected; /* ...and what it would take alone, with what has been placed since. */
} placing;

static cluster *fitted_stages(const engine_config *config)
{
    return config->stages && cluster_is_fitted(config->stages) ? config->stages : NULL;
}

/* ---- Claims ---- */

static void vision_claim(const engine_config *config, gpu_claims *claims)
{
    if (!config->vision_worker)
        return;
    const image_worker_needs *needs = image_worker_describe(config->vision_worker);
    gpu_claims_add(claims, &needs->device, needs->bytes);
}

static backend_options draft_options_with(const engine_config *config, uint32_t kv_tokens)
{
    return draft_backend_options(config->draft, &config->options, kv_tokens);
}

/* A layer that leaves its experts to the CPU counts for half. */
static double draft_layers(const engine_config *config, uint32_t kv_tokens)
{
    backend_options whole = draft_options_with(config, kv_tokens);
    gpu_fit fit = cluster_fit(config->draft_stages, &whole);
    return fit.layers - fit.cpu_expert_layers / 2.0;
}

/* A GPU takes a pool at once, so it is halved for as long as that keeps more layers there. */
static uint32_t draft_pool_fit(const engine_config *config, uint32_t kv_tokens)
{
    uint32_t least = MIN(kv_tokens, LEAST_DRAFT_TOKENS);
    double most_layers = draft_layers(config, least);
    while (kv_tokens > least && draft_layers(config, kv_tokens) < most_layers)
        kv_tokens = MAX(kv_tokens / 2, least);
    return kv_tokens;
}

/* Beside a model with a pool of this many tokens. */
static void claims_make(engine_config *config, uint32_t kv_tokens)
{
    gpu_claims claims = {0};
    vision_claim(config, &claims);
    config->draft_kv_tokens = kv_tokens;
    if (config->draft_stages) {
        cluster_leave_room(config->draft_stages, &claims);
        config->draft_kv_tokens = draft_pool_fit(config, kv_tokens);
        backend_options whole = draft_options_with(config, config->draft_kv_tokens);
        cluster_claim_gpus(config->draft_stages, &whole, &claims);
    }
    if (fitted_stages(config))
        cluster_leave_room(config->stages, &claims);
}

void auxiliaries_set_aside(engine_config *config)
{
    claims_make(config, config->info.kv_tokens);
}

/* Whether what has been placed leaves the model at least half of its layers on GPUs. */
static bool model_has_room(const placing *task, baton_error *reason)
{
    claims_make(task->config, task->least->limits.pages * PAGE_TOKENS);
    return !task->fitted || 2 * cluster_fit(task->fitted, task->least).layers >= task->layers ||
           error_set(reason, BATON_ERROR_MEMORY,
                     "it would take the room of more than half of the model's layers");
}

/* ---- Choosing ---- */

/* Reads a flag's value as that of --device. */
static bool choice_read(device_choice *choice, const char *text, const char *flag,
                        baton_error *error)
{
    if (device_choice_read(choice, &(baton_options){.device = text, .gpu_layers = -1}, error) &&
        device_check_own(choice->own, error))
        return true;
    snprintf(error->field, sizeof error->field, "%s", flag);
    return false;
}

static void given_stages_note(const engine_config *config, const char *subject, const char *flag)
{
    if (config->stages && cluster_offloads(config->stages))
        log_line(LOG_INFO, "%s runs on the CPU, since the stages were given; --%s names a GPU",
                 subject, flag);
}

/* A device that was named wrongly is an error. Any other failure leaves it on the CPU. */
static bool failure_settle(const char *subject, const char *flag, bool is_named,
                           const baton_error *reason, baton_error *error)
{
    if (is_named && strcmp(reason->field, "device") == 0)
        return error_invalid(error, flag, "%s", reason->message);
    log_line(LOG_WARNING, "%s runs on the CPU: %s", subject, reason->message);
    return true;
}

static bool vision_fits(const placing *task, bool is_named, baton_error *reason)
{
    const image_worker_needs *needs = image_worker_describe(task->config->vision_worker);
    uint64_t room = device_usable_bytes(&needs->device);
    if (needs->bytes > room)
        return error_set(reason, BATON_ERROR_MEMORY, "it needs %s, and %s has %s",
                         format_bytes(needs->bytes).text, needs->device.name,
                         format_bytes(room).text);
    return is_named || model_has_room(task, reason);
}

static bool vision_place(placing *task, baton_error *error)
{
    static const char flag[] = "mmproj-device";
    engine_config *config = task->config;
    device_choice choice;
    if (!choice_read(&choice, config->options.projector_device, flag, error))
        return false;
    bool is_named = !choice.automatic;
    if (choice.count > 1)
        return error_invalid(error, flag, "takes one device");
    if (!config->vision || (is_named && device_is_own(choice.names[0])))
        return true;
    if (!is_named && !task->fitted) {
        given_stages_note(config, VISION_SUBJECT, flag);
        return true;
    }
    const char *device =
        is_named ? choice.names[0] : cluster_roomiest_gpu(task->fitted, &task->expected)->name;
    baton_error reason = {0};
    config->vision_worker = image_worker_open(&config->options, config->model, config->vision,
                                              device, config->info.threads, &reason);
    if (config->vision_worker && vision_fits(task, is_named, &reason)) {
        vision_claim(config, &task->expected);
        return true;
    }
    image_worker_close(config->vision_worker);
    config->vision_worker = NULL;
    return failure_settle(VISION_SUBJECT, flag, is_named, &reason, error);
}

/* Leaves `draft_stages` NULL, and logs why, if no layer would go to those devices. */
static bool draft_stages_open(engine_config *config, const char *devices, baton_error *error)
{
    const baton_options *target = &config->options;
    baton_options options = {.model_path = target->draft_model_path,
                             .quant = target->draft_quant,
                             .device = devices,
                             .gpu_layers = target->draft_gpu_layers,
                             .threads = target->threads,
                             .kv_tokens = config->info.kv_tokens,
                             .key_type = target->key_type,
                             .value_type = target->value_type,
                             .stall_timeout_ms = target->stall_timeout_ms,
                             .stage_timeout_ms = target->stage_timeout_ms};
    backend_options least =
        draft_options_with(config, MIN(config->info.kv_tokens, LEAST_DRAFT_TOKENS));
    uint32_t most_pages = draft_options_with(config, config->info.kv_tokens).limits.pages;
    log_set_subject(DRAFT_SUBJECT);
    bool ok = cluster_open_gpus(&options, config->draft, &least, most_pages, &config->draft_stages,
                                error);
    log_set_subject(NULL);
    if (config->draft_stages)
        cluster_make_auxiliary(config->draft_stages, DRAFT_SUBJECT);
    return ok;
}

/* Unless it was asked for, it goes to a GPU whole or not at all. */
static bool draft_fits(const placing *task, baton_error *reason)
{
    bool has_room = model_has_room(task, reason);
    const char *lack = cluster_cpu_reason(task->config->draft_stages);
    return lack ? error_set(reason, BATON_ERROR_MEMORY, "%s", lack) : has_room;
}

/* Without --device-draft: one of the model's GPUs, or NULL. `spare` may come to hold it. */
static const char *draft_device_choose(const placing *task, device_choice *spare)
{
    const baton_options *options = &task->config->options;
    if (task->fitted)
        return cluster_roomiest_gpu(task->fitted, &task->expected)->name;
    if (options->draft_gpu_layers < 0) {
        given_stages_note(task->config, DRAFT_SUBJECT, "device-draft");
        return NULL;
    }
    if (!choice_read(spare, options->device, "device", &(baton_error){0}) ||
        !device_choice_asks_module(spare))
        return NULL;
    uint32_t first = 0;
    while (!spare->automatic && device_is_own(spare->names[first]))
        first++;
    return spare->automatic ? "auto" : spare->names[first];
}

static bool draft_place_choose(placing *task, baton_error *error)
{
    static const char flag[] = "device-draft";
    engine_config *config = task->config;
    const baton_options *options = &config->options;
    device_choice choice;
    if (!choice_read(&choice, options->draft_device, flag, error))
        return false;
    bool is_named = !choice.automatic;
    if (!config->draft || options->draft_gpu_layers == 0 ||
        (is_named && !device_choice_asks_module(&choice)))
        return true;
    const char *devices = is_named ? options->draft_device : draft_device_choose(task, &choice);
    baton_error reason = {0};
    if (!devices || (draft_stages_open(config, devices, &reason) &&
                     (!config->draft_stages || is_named || options->draft_gpu_layers > 0 ||
                      draft_fits(task, &reason))))
        return true;
    cluster_close(config->draft_stages);
    config->draft_stages = NULL;
    return failure_settle(DRAFT_SUBJECT, flag, is_named, &reason, error);
}

bool auxiliaries_place(engine_config *config, const backend_options *least, baton_error *error)
{
    placing task = {.config = config, .least = least, .fitted = fitted_stages(config)};
    if (task.fitted) {
        backend_options whole = config_backend_options(config);
        task.layers = cluster_fit(task.fitted, least).layers;
        cluster_claim_gpus(task.fitted, &whole, &task.expected);
    }
    if (!vision_place(&task, error) || !draft_place_choose(&task, error))
        return false;
    claims_make(config, least->limits.pages * PAGE_TOKENS);
    return true;
}

void auxiliaries_announce(const engine_config *config)
{
    gpu_claims seeing = {0};
    vision_claim(config, &seeing);
    if (seeing.count > 0)
        log_line(LOG_INFO, VISION_SUBJECT " takes %s of %s", format_bytes(seeing.items->bytes).text,
                 seeing.items->device);
    if (!config->draft_stages)
        return;
    gpu_claims claims = {0};
    backend_options whole = draft_options_with(config, config->draft_kv_tokens);
    cluster_claim_gpus(config->draft_stages, &whole, &claims);
    for (uint32_t i = 0; i < claims.count; i++)
        log_line(LOG_INFO, DRAFT_SUBJECT " takes %s of %s, with a pool of %u tokens",
                 format_bytes(claims.items[i].bytes).text, claims.items[i].device,
                 config->draft_kv_tokens);
}
