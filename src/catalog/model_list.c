#include "catalog/model_list.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/buffer.h"
#include "base/log.h"
#include "base/numeric.h"
#include "base/os/system.h"
#include "base/units.h"
#include "hub/name.h"
#include "hub/quants.h"

#define DEFAULT_CAP 0.8 /* Of the available memory. */
#define LEAST_POOL_TOKENS 2048
#define USEFUL_POOL_TOKENS 8192 /* Models take turns rather than all stay with less than this. */
#define SPLIT_POOL_TOKENS 32768 /* As an engine gives a model that does not fit the GPUs. */
#define POOL_GRAIN_TOKENS 256

bool model_list_add(model_list *models, const listed_model *item, baton_error *error)
{
    if (!array_reserve(&models->items, &models->capacity, models->count + 1, sizeof *item))
        return error_no_memory(error);
    models->items[models->count++] = *item;
    models->offered++;
    return true;
}

void model_list_free(model_list *models)
{
    for (size_t i = 0; i < models->count; i++)
        baton_free(models->items[i].info);
    free(models->items);
}

static size_t untagged_length(const char *name)
{
    const char *tag = strrchr(name, ':');
    return tag && strcmp(tag, ":latest") == 0 ? (size_t)(tag - name) : strlen(name);
}

bool model_names_match(const char *first, const char *second)
{
    size_t length = untagged_length(first);
    return untagged_length(second) == length && strncasecmp(first, second, length) == 0;
}

bool listed_model_has_alias(const listed_model *item, const char *name)
{
    for (size_t i = 0; i < item->aliases.count; i++) {
        if (model_names_match(item->aliases.items[i], name))
            return true;
    }
    return false;
}

unsigned listed_model_match_origin(const listed_model *item, const char *name)
{
    hub_name own, asked;
    if (!item->origin || !hub_name_parse(name, &asked))
        return item->origin && hub_is_url(name) && strcmp(item->origin, name) == 0 ? 2 : 0;
    const char *path = item->options.model_path;
    if (path == item->origin || !hub_name_parse(item->origin, &own) ||
        strcasecmp(own.repository, asked.repository) != 0)
        return 0;
    bool has_quant =
        strcasecmp(own.quant, asked.quant) == 0 ||
        (asked.quant[0] && fnmatch("*.gguf", path, 0) == 0 && quants_match(path, asked.quant));
    bool has_revision = strcmp(own.revision, asked.revision) == 0;
    if (has_quant && has_revision)
        return 2;
    return (has_quant || !asked.quant[0]) && (has_revision || !asked.revision[0]);
}

static const char *name_of(const listed_model *item)
{
    return item->name ? item->name : item->info->name;
}

static bool model_read(model_list *models, listed_model *item, baton_error *error)
{
    if (baton_inspect(&item->options, &item->info, error) != BATON_OK)
        return false;
    item->on_gpus = models->host_cap_bytes > 0;
    for (const listed_model *other = models->items; other < item; other++) {
        if (model_names_match(name_of(other), name_of(item)) ||
            listed_model_has_alias(other, name_of(item)))
            return error_invalid(
                error, NULL, "%s and %s are both named '%s'; give one as NAME=MODEL",
                other->options.model_path, item->options.model_path, name_of(item));
    }
    return true;
}

static double capped_weight_bytes(const listed_model *item)
{
    return (double)(listed_model_capped_bytes(item) - item->info->kv_bytes);
}

/* The pool that the model could have beside its weights in so many bytes. */
static double tokens_within(const listed_model *item, double bytes)
{
    return (bytes - capped_weight_bytes(item)) * item->info->kv_tokens /
           (double)item->info->kv_bytes;
}

/* Whether it leaves layers or experts to the CPU even when it is alone on the GPUs. */
static bool passes_gpus(const model_list *models, const listed_model *item)
{
    const baton_info *info = item->info;
    double least = info->expert_bytes > 0 ? MIN(info->context, SPLIT_POOL_TOKENS) : 0;
    return models->gpu_bytes && tokens_within(item, (double)models->gpu_bytes) < least;
}

/* What the weights leave of the cap is shared evenly, so that all the models can stay loaded. */
static uint32_t pool_share(const model_list *models, const listed_model *item)
{
    const baton_info *info = item->info;
    bool is_split = passes_gpus(models, item);
    double cap = (double)models->cap_bytes;
    double shared = models->gpu_bytes ? fmin(cap, (double)models->gpu_bytes) : cap;
    double spare = shared, pools = 0;
    for (size_t i = 0; i < models->count; i++) {
        spare -= capped_weight_bytes(&models->items[i]);
        pools += models->items[i].info->kv_bytes > 0;
    }
    double token_bytes = (double)info->kv_bytes / info->kv_tokens;
    double useful = is_split ? fmin(tokens_within(item, cap), SPLIT_POOL_TOKENS)
                             : fmin(tokens_within(item, shared), USEFUL_POOL_TOKENS);
    double tokens = fmax(spare / pools / token_bytes, useful);
    tokens = floor(tokens / POOL_GRAIN_TOKENS) * POOL_GRAIN_TOKENS;
    return (uint32_t)fmin(fmax(tokens, LEAST_POOL_TOKENS), info->kv_tokens);
}

static bool pool_settle(model_list *models, listed_model *item, baton_error *error)
{
    /* One that fills the GPUs has them to itself, so its engine can best fit it. */
    if (item->options.kv_tokens > 0 || item->info->kv_bytes == 0 ||
        (item->on_gpus && passes_gpus(models, item)))
        return true;
    uint32_t tokens = pool_share(models, item);
    /* Left to itself, an engine would take most of a GPU for its pool. */
    if (tokens == item->info->kv_tokens && !models->gpu_bytes)
        return true;
    item->options.kv_tokens = tokens;
    baton_free(item->info);
    return baton_inspect(&item->options, &item->info, error) == BATON_OK;
}

/* One that streams has the memory to itself. Its engine sizes the pool, for one that is given would
 * fill with idle KV at the cost of experts. */
static bool model_size(model_list *models, listed_model *item, baton_error *error)
{
    return (item->info->experts_streamed && !item->on_gpus) || pool_settle(models, item, error);
}

/* A mixture that passes the cap takes all of it, and reads from disk the experts that it has no
 * room for. Its engine then sizes the pool, unless the operator has. */
static bool model_size_under_cap(model_list *models, listed_model *item, baton_error *error)
{
    baton_options capped = item->options;
    capped.max_memory_bytes = models->cap_bytes;
    if (!pool_settle(models, item, error))
        return false;
    const baton_info *whole = item->info;
    if (!whole->experts_streamed && listed_model_bytes(item) <= models->cap_bytes)
        return true;
    bool may_stream = whole->expert_bytes > 0 && !capped.no_repack;
    baton_info *info = NULL;
    if (may_stream && baton_inspect(&capped, &info, error) != BATON_OK)
        return false;
    if (info && info->experts_streamed &&
        info->weight_bytes + info->kv_bytes <= models->cap_bytes) {
        baton_free(item->info);
        item->info = info;
        item->options = capped;
        return true;
    }
    baton_free(info);
    uint64_t needed =
        (may_stream ? whole->whole_weight_bytes : whole->weight_bytes) + whole->kv_bytes;
    if (!may_stream)
        return error_invalid(error, "max-memory-mib", "%s needs %s with a pool of %u tokens",
                             name_of(item), format_bytes(needed).text, whole->kv_tokens);
    return error_invalid(error, "max-memory-mib",
                         "%s needs %s with a pool of %u tokens, and over %s even with its experts "
                         "on disk",
                         name_of(item), format_bytes(needed).text, whole->kv_tokens,
                         format_bytes(MAX(needed - whole->expert_bytes, models->cap_bytes)).text);
}

/* Applies `action` to each model, and drops the optional ones for which it fails. */
static bool for_each(model_list *models,
                     bool (*action)(model_list *, listed_model *, baton_error *),
                     baton_error *error)
{
    for (size_t i = 0; i < models->count;) {
        listed_model *item = &models->items[i];
        if (action(models, item, error)) {
            i++;
            continue;
        }
        if (!item->optional)
            return false;
        log_line(LOG_WARNING, "a model is left out: %s", error->message);
        baton_free(item->info);
        memmove(item, item + 1, (--models->count - i) * sizeof *item);
    }
    return models->count > 0 || error_invalid(error, NULL, "there is no model that can be served");
}

/* All the models have the same devices, but the first may have stages in their place. */
static bool gpus_measure(model_list *models, baton_error *error)
{
    baton_device *devices;
    size_t count;
    if (baton_list_devices(&models->items[models->count - 1].options, &devices, &count, error) !=
        BATON_OK)
        return false;
    for (size_t i = 0; i < count; i++)
        models->gpu_bytes += (uint64_t)((double)devices[i].free_bytes * DEFAULT_CAP);
    baton_free(devices);
    return true;
}

bool model_list_settle(model_list *models, uint32_t cap_mib, baton_error *error)
{
    if (!gpus_measure(models, error))
        return false;
    uint64_t host_bytes = (uint64_t)((double)system_available_memory() * DEFAULT_CAP);
    models->cap_bytes = cap_mib             ? (uint64_t)cap_mib << 20
                        : models->gpu_bytes ? models->gpu_bytes
                                            : host_bytes;
    models->host_cap_bytes = !cap_mib && models->gpu_bytes ? host_bytes : 0;
    return for_each(models, model_read, error) &&
           for_each(models, cap_mib ? model_size_under_cap : model_size, error);
}

bool model_list_add_embedder(model_list *models, baton_error *error)
{
    const listed_model *first = &models->items[0];
    baton_info *info;
    if (baton_inspect(&first->options, &info, error) != BATON_OK)
        return false;
    bool generates = info->purpose == BATON_PURPOSE_GENERATE;
    uint32_t context = info->context;
    baton_free(info);
    if (!generates)
        return true;
    listed_model twin = {.name = first->name, .adapters = first->adapters, .is_twin = true};
    baton_options *options = &twin.options;
    baton_options_init(options);
    options->model_path = first->options.model_path;
    options->projector_path = first->options.projector_path;
    options->metadata_overrides = first->options.metadata_overrides;
    options->adapter_paths = first->options.adapter_paths;
    options->adapter_count = first->options.adapter_count;
    options->image_max_tokens = first->options.image_max_tokens;
    options->image_max_megapixels = first->options.image_max_megapixels;
    options->threads = first->options.threads;
    options->queue_limit = first->options.queue_limit;
    options->admission_timeout_ms = first->options.admission_timeout_ms;
    options->kv_tokens = MIN(context, USEFUL_POOL_TOKENS);
    options->pooling = BATON_POOLING_NONE;
    options->device = "cpu";
    options->no_repack = true;
    baton_error cause = {0};
    if (baton_inspect(options, &twin.info, &cause) != BATON_OK) {
        log_line(LOG_WARNING, "--embeddings has no effect: %s", cause.message);
        return true;
    }
    if (!array_reserve(&models->items, &models->capacity, models->count + 1, sizeof twin)) {
        baton_free(twin.info);
        return error_no_memory(error);
    }
    models->items[models->count++] = twin;
    return true;
}
