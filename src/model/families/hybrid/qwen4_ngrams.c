#include "model/families/hybrid/qwen4_ngrams.h"

#include <stdio.h>

#include "model/builder/streams.h"

#define LAYERS NAMES("ple_layer_ids", "ple.layers")
#define TABLE_STEM "ple.ple_embedding.ngram_embedding"
#define MAX_SHARDS 4096
#define MAX_STEM_BYTES 64

/* A config counts its layers from 1. */
static bool layer_has_ngrams(const decoder *d)
{
    source *files = d->builder->files;
    json_object *layers = source_setting(files, LAYERS);
    size_t count =
        json_object_is_type(layers, json_type_array) ? json_object_array_length(layers) : 0;
    uint32_t first = files->is_gguf ? 0 : 1;
    if (files->is_gguf && count > 1)
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "ple.layers lists %zu layers, and GGUF has the hashes of one", count);
    for (uint32_t i = 0; i < count; i++) {
        if (source_layer_count(files, LAYERS, i, 0, first, first + d->layers - 1) ==
            first + d->builder->model->tower.layer_count)
            return true;
    }
    return false;
}

/* A tensor in a folder, and a list in GGUF. */
static void read_integers(builder *b, names name, int64_t *values, uint32_t count)
{
    if (!b->files->is_gguf) {
        builder_integers(b, name, 1, count, values);
        return;
    }
    json_object *list = source_setting(b->files, name);
    bool fits =
        json_object_is_type(list, json_type_array) && json_object_array_length(list) == count;
    for (uint32_t i = 0; fits && i < count; i++) {
        json_object *item = json_object_array_get_idx(list, i);
        fits = json_object_is_type(item, json_type_int);
        values[i] = json_object_get_int64(item);
    }
    if (!fits)
        source_fail(b->files, BATON_ERROR_MODEL, "%s is not a list of %u whole numbers", name.gguf,
                    count);
}

/* Returns how many rows the heads need. */
static uint64_t read_hashes(const decoder *d, ngram_op *ngram)
{
    builder *b = d->builder;
    names multipliers = NAMES("ple.ple_embedding.layer_multipliers", "ple.layer_multipliers");
    names sizes = NAMES("ple.ple_embedding.ngram_heads_vocab_sizes", "ple.head_vocab_sizes");
    names offsets = NAMES("ple.ple_embedding.ngram_heads_offsets", "ple.head_offsets");
    int64_t numbers[NGRAM_MAX_HEADS] = {0};
    int64_t starts[NGRAM_MAX_HEADS] = {0};
    read_integers(b, multipliers, numbers, ngram->length);
    for (uint32_t i = 0; i < ngram->length; i++) {
        if (numbers[i] < 0 || numbers[i] > INT64_MAX / d->table->rows)
            source_fail(b->files, BATON_ERROR_MODEL, "%s holds a number that overflows the hashes",
                        source_name(b->files, multipliers));
        ngram->multipliers[i] = (uint64_t)numbers[i];
    }
    read_integers(b, sizes, numbers, ngram->heads);
    read_integers(b, offsets, starts, ngram->heads);
    uint64_t rows = 0;
    for (uint32_t i = 0; i < ngram->heads; rows += ngram->sizes[i++]) {
        if (numbers[i] < 1 || numbers[i] > INT32_MAX || (uint64_t)starts[i] != rows)
            source_fail(b->files, BATON_ERROR_MODEL, "%s and %s do not lay the heads end to end",
                        source_name(b->files, sizes), source_name(b->files, offsets));
        ngram->sizes[i] = (uint32_t)numbers[i];
    }
    return rows;
}

/* GGUF has it whole, outside the layers. An FP8 table has one scale for all its shards. */
static void read_table(const decoder *d, ngram_op *ngram, uint64_t rows)
{
    builder *b = d->builder;
    source *files = b->files;
    uint32_t heads = MAX(ngram->heads, 1);
    uint32_t width =
        source_count(files, NAMES("ple_embed_dim", NULL), d->width, heads, BUILDER_MAX_WIDTH);
    uint32_t columns = source_count(files, NAMES(NULL, "embedding_length_per_layer_input"),
                                    width / heads, 1, BUILDER_MAX_WIDTH / heads);
    bool is_whole = files->is_gguf || builder_has(b, NAMES(TABLE_STEM, NULL));
    ngram->shard_count =
        is_whole ? 1 : source_count(files, NAMES("split_ngram_parts", NULL), 512, 1, MAX_SHARDS);
    weight *shards =
        source_need(files, arena_alloc(&files->memory, ngram->shard_count, sizeof *shards));
    b->in_layer = !files->is_gguf;
    names scale = NAMES(TABLE_STEM ".weight_scale", "per_layer_token_embd.scale");
    const weight *factor = builder_has_tensor(b, scale) ? builder_tensor(b, scale, 1, 1) : NULL;
    uint64_t found = 0;
    for (uint32_t i = 0; i < ngram->shard_count && !files->failed; i++) {
        char stem[MAX_STEM_BYTES];
        snprintf(stem, sizeof stem, TABLE_STEM ".shard_%u", i);
        const weight *shard = builder_table(
            b, NAMES(is_whole ? TABLE_STEM : stem, "per_layer_token_embd"), columns, factor);
        if (!shard)
            break;
        shards[i] = *shard;
        if (found != (uint64_t)i * shards->rows || shard->rows > shards->rows)
            source_fail(files, BATON_ERROR_MODEL, "the shards up to %s differ in size",
                        shard->name);
        found += shard->rows;
    }
    if (found < rows)
        source_fail(files, BATON_ERROR_MODEL,
                    "its table of n-grams has %llu rows, and its heads need %llu",
                    (unsigned long long)found, (unsigned long long)rows);
    ngram->shards = shards;
    ngram->scale = 1;
    if (factor)
        weight_decode(factor, 0, &ngram->scale);
    b->in_layer = true;
    ngram->output = builder_scratch(b, "n-grams", ngram->heads * columns);
}

/* The language model's own end token, and the first if it lists several. */
static baton_token read_separator(const decoder *d)
{
    source *files = d->builder->files;
    json_object *own = json_member(json_member(files->settings, "text_config"), "eos_token_id");
    json_object *ends =
        own ? own : source_setting(files, NAMES("eos_token_id", "ple.eos_token_id"));
    json_object *end =
        json_object_is_type(ends, json_type_array) ? json_object_array_get_idx(ends, 0) : ends;
    if (number_in_range(end, (number_range){0, d->table->rows - 1, true}))
        return json_object_get_int(end);
    source_fail(files, BATON_ERROR_MODEL, "its n-grams need an eos_token_id in the vocabulary");
    return 0;
}

static ngram_op read_ngram(const decoder *d)
{
    source *files = d->builder->files;
    ngram_op ngram = {0};
    ngram.length =
        source_count(files, NAMES("ngram_size", "ple.ngram_size"), 3, 2, NGRAM_MAX_LENGTH);
    ngram.heads =
        (ngram.length - 1) * source_count(files, NAMES("heads_per_ngram", "ple.heads_per_ngram"), 8,
                                          1, NGRAM_MAX_HEADS / (ngram.length - 1));
    ngram.separator = read_separator(d);
    read_table(d, &ngram, read_hashes(d, &ngram));
    return ngram;
}

/* Its taps lie a whole n-gram apart, so zeros go between the file's. */
static convolve_op read_convolution(const decoder *d, uint32_t channels, uint32_t spacing)
{
    builder *b = d->builder;
    uint32_t taps = source_count(b->files, NAMES("ple_conv_kernel_size", "ple.conv_kernel"), 4, 2,
                                 1 + (CONVOLVE_MAX_TAPS - 1) / spacing);
    const weight *stored =
        builder_filters(b, NAMES("ple.conv1d.weight", "ple_conv1d.weight"), channels, taps);
    convolve_op convolve = {.taps = 1 + (taps - 1) * spacing,
                            .activation = {.kind = ACTIVATION_SILU}};
    float *values;
    convolve.filters = builder_derive(b, "spaced filters", convolve.taps, channels, &values);
    for (size_t tap = 0; values && tap < taps; tap++)
        weight_decode(stored, tap, values + tap * spacing * channels);
    return convolve;
}

static void emit_combine(const decoder *d, combine_op combine)
{
    builder_emit(d->builder, (op){.kind = OP_COMBINE, .combine = combine});
}

/* Each stream takes as much of the n-grams' value as it matches its own key, and then a convolution
 * of what it has taken. */
void qwen4_emit_ngrams(const decoder *d, uint32_t state)
{
    builder *b = d->builder;
    if (!layer_has_ngrams(d))
        return;
    uint32_t width = (uint32_t)tower_stream_width(&b->model->tower);
    value_id keys = builder_scratch(b, "stream gates", width);
    value_id taken = builder_scratch(b, "normed streams", width);
    ngram_op ngram = read_ngram(d);
    builder_emit(b, (op){.kind = OP_NGRAM, .ngram = ngram});
    project_op project = {.input = ngram.output, .part_count = 2};
    project.parts[0] =
        decoder_projection(d, NAMES("ple.key_proj", "ple_key"), ngram.output, keys, false);
    project.parts[1] =
        decoder_projection(d, NAMES("ple.value_proj", "ple_value"), ngram.output, d->output, false);
    builder_emit(b, (op){.kind = OP_PROJECT, .project = project});

    emit_combine(d, streams_norm(d, NAMES("ple.norm_key", "ple_norm_key"), keys, keys));
    combine_op match =
        streams_norm(d, NAMES("ple.norm_query", "ple_norm_query"), VALUE_STREAM, keys);
    match.join = JOIN_MULTIPLY;
    match.operand = keys;
    emit_combine(d, match);
    expand_op take = {.input = d->output, .output = taken, .kind = EXPAND_MATCHED, .gates = keys};
    builder_emit(b, (op){.kind = OP_EXPAND, .expand = take});
    emit_combine(
        d, (combine_op){
               .input = taken, .join = JOIN_ADD, .operand = VALUE_STREAM, .output = VALUE_STREAM});

    emit_combine(d, streams_norm(d, NAMES("ple.norm_conv", "ple_norm_conv"), taken, taken));
    convolve_op convolve = read_convolution(d, width, ngram.length);
    convolve.input = taken;
    convolve.output = VALUE_STREAM;
    convolve.accumulate = true;
    builder_emit(b, (op){.kind = OP_CONVOLVE, .state = state, .convolve = convolve});
}
