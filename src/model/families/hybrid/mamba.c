#include "model/families/hybrid/mamba.h"

#include <stdio.h>

#define MAX_STEM_BYTES 64

#define GGUF_HEADS "ssm.time_step_rank"
#define GGUF_WIDTH "ssm.inner_size"
#define GGUF_GROUPS "ssm.group_count"
#define GGUF_STATE_SIZE "ssm.state_size"
#define GGUF_TAPS "ssm.conv_kernel"

/* ---- Settings ---- */

/* transformers 5 writes an infinity as {"__float__": "Infinity"}. */
static bool is_unbounded(json_object *limit)
{
    const char *special = json_member_string(limit, "__float__");
    return special ? strcmp(special, "Infinity") == 0 : json_object_get_double(limit) > 1e30;
}

static void refuse_step_limit(source *files)
{
    json_object *limits = source_setting(files, NAMES("time_step_limit", NULL));
    if (limits && !(json_object_is_type(limits, json_type_array) &&
                    setting_is_neutral(json_object_array_get_idx(limits, 0), 0) &&
                    is_unbounded(json_object_array_get_idx(limits, 1))))
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "time_step_limit is %.60s, and baton does not limit Mamba's steps",
                    json_object_to_json_string(limits));
}

static void read_sizes(source *files, const mamba_keys *keys, scan_op *scan)
{
    scan->heads = source_count(files, NAMES(keys->heads, GGUF_HEADS), 0, 1, BUILDER_MAX_HEADS);
    uint32_t given = files->is_gguf ? scan->heads : 1; /* GGUF gives the heads' total. */
    scan->head_size =
        source_count(files, NAMES(keys->head_size, GGUF_WIDTH), 0, given, given * MAX_HEAD_SIZE) /
        given;
    scan->groups = source_count(files, NAMES(keys->groups, GGUF_GROUPS), 0, 1, scan->heads);
    names state_size = NAMES(keys->state_size, GGUF_STATE_SIZE);
    scan->state_size = source_count(files, state_size, 0, 1, MAX_HEAD_SIZE);
    if (scan->heads % scan->groups != 0)
        source_fail(files, BATON_ERROR_MODEL, "%u groups do not divide %u Mamba heads",
                    scan->groups, scan->heads);
    if (scan->state_size % SCAN_STATE_UNIT != 0)
        source_fail(files, BATON_ERROR_UNSUPPORTED, "%s is %u, and baton runs multiples of %d",
                    source_name(files, state_size), scan->state_size, SCAN_STATE_UNIT);
}

mamba_block mamba_read(const decoder *d, const mamba_keys *keys)
{
    builder *b = d->builder;
    source *files = b->files;
    if (builder_activation(b, NAMES(keys->activation, NULL), "silu").kind != ACTIVATION_SILU)
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "%s is not silu, the only one that baton runs in Mamba", keys->activation);
    refuse_step_limit(files);
    scan_op scan = {.rates_are_logs = !files->is_gguf,
                    .norm = {.kind = NORM_RMS, .epsilon = d->epsilon}};
    read_sizes(files, keys, &scan);
    scan.mixed = builder_scratch(b, "mixed", (uint32_t)scan_channels(&scan));
    scan.steps = builder_scratch(b, "steps", scan.heads);
    scan.gate = builder_scratch(b, "gate", (uint32_t)scan_width(&scan));
    scan.output = builder_scratch(b, "attended", (uint32_t)scan_width(&scan));
    mamba_block block = {.scan = scan};
    block.taps = source_count(files, NAMES(keys->taps, GGUF_TAPS), 0, 2, CONVOLVE_MAX_TAPS);
    block.convolution_bias = source_flag(files, NAMES(keys->convolution_bias, NULL), true);
    block.projection_bias = source_flag(files, NAMES(keys->projection_bias, NULL), false);
    return block;
}

void mamba_skip_settings(source *files)
{
    static const char *const keys[] = {GGUF_HEADS, GGUF_WIDTH, GGUF_GROUPS, GGUF_STATE_SIZE,
                                       GGUF_TAPS};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        source_setting(files, NAMES(NULL, keys[i]));
}

/* ---- The block ---- */

typedef struct {
    const char *module;
    char stem[MAX_STEM_BYTES];
} namer;

/* Good until the next call. */
static names named(namer *within, const char *folder, const char *gguf)
{
    snprintf(within->stem, sizeof within->stem, "%s.%s", within->module, folder);
    return NAMES(within->stem, gguf);
}

/* The formats cut the same floats into rows differently. */
static const weight *read_floats(builder *b, names name, uint32_t stored_rows, uint32_t rows,
                                 uint32_t count)
{
    const weight *stored = builder_tensor(b, name, stored_rows, count / stored_rows);
    if (stored && type_traits_of(stored->type)->block_values > 1)
        source_fail(b->files, BATON_ERROR_UNSUPPORTED, "tensor %s is %s, and must not be quantised",
                    stored->name, type_name(stored->type));
    weight *view = source_need(b->files, arena_alloc(&b->files->memory, 1, sizeof *view));
    if (!stored || b->files->failed)
        return NULL;
    *view = *stored;
    view->rows = rows;
    view->columns = count / rows;
    return view;
}

static void emit_inputs(const decoder *d, const mamba_block *block, namer *within, row_norm norm)
{
    builder *b = d->builder;
    const scan_op *scan = &block->scan;
    uint32_t channels = (uint32_t)scan_channels(scan);
    uint32_t rows = (uint32_t)scan_width(scan) + channels + scan->heads;
    project_op inputs = {
        .input = VALUE_STREAM,
        .norm = norm,
        .part_count = 3,
        .parts = {{.output = scan->gate}, {.output = scan->mixed}, {.output = scan->steps}}};
    names name = named(within, "in_proj", "ssm_in");
    const weight *matrix = builder_matrix(b, name, rows, d->width);
    builder_share_out(b, matrix, builder_bias(b, name, rows, block->projection_bias), &inputs);
    builder_emit(b, (op){.kind = OP_PROJECT, .project = inputs});

    convolve_op convolve = {.input = scan->mixed,
                            .output = scan->mixed,
                            .taps = block->taps,
                            .activation = {.kind = ACTIVATION_SILU}};
    convolve.filters = builder_filters(b, named(within, "conv1d.weight", "ssm_conv1d.weight"),
                                       channels, block->taps);
    convolve.bias =
        builder_bias(b, named(within, "conv1d", "ssm_conv1d"), channels, block->convolution_bias);
    builder_emit(b, (op){.kind = OP_CONVOLVE, .convolve = convolve});
}

void mamba_emit(const decoder *d, const mamba_block *block, const char *module, row_norm norm)
{
    builder *b = d->builder;
    namer within = {.module = module};
    emit_inputs(d, block, &within, norm);
    scan_op scan = block->scan;
    bool is_gguf = b->files->is_gguf;
    uint32_t heads = scan.heads;
    uint32_t head_rows = is_gguf ? heads : 1;
    scan.step_biases = read_floats(b, named(&within, "dt_bias", "ssm_dt.bias"), 1, 1, heads);
    scan.rates = read_floats(b, named(&within, "A_log", "ssm_a"), head_rows, 1, heads);
    scan.skips = read_floats(b, named(&within, "D", "ssm_d"), head_rows, 1, heads);
    scan.norm.gain =
        read_floats(b, named(&within, "norm.weight", "ssm_norm.weight"), is_gguf ? scan.groups : 1,
                    scan.groups, (uint32_t)scan_width(&scan));
    project_op out = {.input = scan.output, .part_count = 1};
    out.parts[0] = decoder_projection(d, named(&within, "out_proj", "ssm_out"), scan.output,
                                      VALUE_STREAM, block->projection_bias);
    if (scan.groups == 1) { /* The product norms a whole row on its way, which spares a loop. */
        out.norm = scan.norm;
        scan.norm = (row_norm){0};
    }
    /* The layer's first state is the convolution's. */
    builder_emit(b, (op){.kind = OP_SCAN, .state = 1, .scan = scan});
    builder_emit(b, (op){.kind = OP_PROJECT, .project = out});
}
