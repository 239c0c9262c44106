#include "engine/setup/sizes.h"

#include "base/numeric.h"
#include "base/os/cores.h"
#include "base/os/system.h"
#include "engine/setup/pool_size.h"

#define DEFAULT_SLOTS 16
#define EMBEDDER_SLOTS 64 /* Enough short inputs to fill a step. */
#define ATTENTION_COST 3  /* Of one multiplication, against one in a quantised matrix. */

void step_sizes_choose(engine_config *config)
{
    const baton_options *options = &config->options;
    const model *source = config->model;
    scheduler_options *rules = &config->sizes;
    bool generates = model_samples(source);
    rules->slots = options->slots ? options->slots : generates ? DEFAULT_SLOTS : EMBEDDER_SLOTS;
    rules->step_outputs = step_outputs_choose(rules->slots, tower_result_width(&source->tower),
                                              system_available_memory());
    if (config->vision && tower_joins_given_rows(&source->tower))
        rules->longest_joined_run = layout_most_rows(&config->vision->rules);
    /* Every row of an input is then an output, and all are in one step. */
    if (options->pooling == BATON_POOLING_NONE && source->tower.feed == FEED_WHOLE)
        rules->step_outputs = MAX(rules->step_outputs, source->trained_context);
}

void sizes_fill(engine_config *config, tower_cost cost, double spare_bytes)
{
    static const char *const kv_names[] = {
        [BATON_KV_F16] = "f16", [BATON_KV_Q8_0] = "q8_0", [BATON_KV_Q4_0] = "q4_0"};
    const baton_options *options = &config->options;
    scheduler_options *rules = &config->sizes;
    const model *source = config->model;
    bool generates = model_samples(source);
    pools_choose(rules, source, options, spare_bytes);
    config->info = (baton_info){
        .name = source->name,
        .family = source->family,
        .format = source->format,
        .weight_type = source->weight_type,
        .quantised_on_load = source->quantised_on_load,
        .weights_in_place = options->no_repack,
        .key_type = kv_names[options->key_type],
        .value_type = kv_names[options->value_type],
        .chat_template = source->chat_template,
        .tool_template = source->tool_template,
        .bos_token = tokenizer_bos(source->tokenizer),
        .eos_token = tokenizer_eos(source->tokenizer),
        .vocabulary_size = source->vocabulary_size,
        .trained_context = source->trained_context,
        .context = MIN(source->trained_context, rules->budget),
        .kv_tokens = rules->budget,
        .slots = rules->slots,
        .threads = options->threads ? options->threads : cores_usable(),
        .parameters = source->parameters,
        .weight_bytes = (uint64_t)cost.file_bytes,
        .whole_weight_bytes = (uint64_t)cost.weight_bytes,
        .expert_bytes = (uint64_t)cost.expert_bytes,
        .kv_bytes = pools_bytes(rules, &source->tower, options, rules->budget),
        .checkpoint_bytes = rules->checkpoints.limit_bytes,
        .sampling = source->sampling,
        .purpose = source->purpose,
        .pooling = options->pooling,
        .dimensions = generates ? 0 : (uint32_t)tower_result_width(&source->tower),
        .active_share = cost.row_bytes / cost.weight_bytes,
        .adapter_count = source->tower.adapter_count,
        .reads_images = config->vision != NULL,
        .image_token = config->vision ? config->vision->placeholder : -1,
        .image_marker = config->vision ? config->vision->marker : -1,
        .image_text = config->vision ? config->vision->text : NULL,
    };
    backend_options whole = config_backend_options(config);
    config->info.cpu_expert_bytes = (uint64_t)cost_of_cpu_experts(&whole).file_bytes;
    memcpy(config->info.samplers, source->order.steps, sizeof source->order.steps);
    config->info.sampler_count = source->order.count;
    if (options->max_context > 0)
        config->info.context = MIN(config->info.context, options->max_context);
    if (config->info.reads_images || source->speech)
        rules->given_width = (uint32_t)tower_given_width(&source->tower);
    rules->longest_whole = source->tower.feed == FEED_CHUNKS ? 0 : config->info.context;
    rules->short_context = source->tower.short_context;
    rules->chunks.position_work = ATTENTION_COST * cost.position_products / cost.row_products;
}
