#include "model/builder/streams.h"

#include <stdio.h>

#define MAX_STEM_BYTES 32

uint32_t streams_open(decoder *d, names key)
{
    builder *b = d->builder;
    uint32_t count = source_count(b->files, key, 0, 2, MAX_STREAMS);
    if (b->files->embedding.summary != SUMMARY_NONE)
        source_fail(b->files, BATON_ERROR_UNSUPPORTED,
                    "baton makes no embeddings from several residual streams");
    b->model->tower.value_widths[VALUE_STREAM] = count * d->width;
    b->model->tower.embedding_width = d->width;
    d->input = builder_scratch(b, "block input", d->width);
    d->output = builder_scratch(b, "block output", d->width);
    expand_op copy = {.input = d->input, .output = VALUE_STREAM, .kind = EXPAND_COPIED};
    builder_emit(b, (op){.kind = OP_EMBED,
                         .embed = {.table = d->table, .output = d->input, .given_part = 1}});
    builder_emit(b, (op){.kind = OP_EXPAND, .expand = copy});
    b->model->tower.input = builder_take_ops(b);
    return count;
}

combine_op streams_norm(const decoder *d, names gain, value_id input, value_id output)
{
    uint32_t width = (uint32_t)tower_stream_width(&d->builder->model->tower);
    return (combine_op){.input = input,
                        .norm = decoder_norm(d, gain, width),
                        .output = output,
                        .norm_parts = width / d->width};
}

static const weight *read_part(builder *b, const char *block, const char *part, uint32_t rows,
                               uint32_t columns)
{
    char name[MAX_STEM_BYTES];
    snprintf(name, sizeof name, "hc_%s_%s%s", block, part, b->files->is_gguf ? ".weight" : "");
    if (b->files->is_gguf && !b->in_layer)
        snprintf(name, sizeof name, "output_hc_%s.weight", part);
    else if (!b->in_layer && builder_has_tensor(b, NAMES("hc_head.hc_fn", NULL)))
        snprintf(name, sizeof name, "hc_head.hc_%s", part);
    return builder_tensor(b, NAMES(name, name), rows, columns);
}

static stream_scores emit_scored(const decoder *d, const char *block, bool expands)
{
    builder *b = d->builder;
    uint32_t width = (uint32_t)tower_stream_width(&b->model->tower);
    uint32_t streams = width / d->width;
    uint32_t count = expands ? (2 + streams) * streams : streams;
    const weight *matrix = read_part(b, block, "fn", count, width);
    stream_scores scores = {.value = builder_scratch(b, "stream scores", count)};
    scores.scales = read_part(b, block, "scale", 1, expands ? 3 : 1);
    scores.biases = read_part(b, block, "base", 1, count);
    scores.epsilon =
        (float)source_number(b->files, NAMES("hc_eps", "hyper_connection.epsilon"), 1e-6, 0, 1);
    project_op project = {.input = VALUE_STREAM,
                          .norm = {.kind = NORM_RMS, .epsilon = d->epsilon},
                          .part_count = 1,
                          .parts = {{.matrix = matrix, .output = scores.value}}};
    collapse_op collapse = {
        .input = VALUE_STREAM, .output = d->input, .kind = COLLAPSE_SCORED, .scores = scores};
    builder_emit(b, (op){.kind = OP_PROJECT, .project = project});
    builder_emit(b, (op){.kind = OP_COLLAPSE, .collapse = collapse});
    return scores;
}

op streams_emit_scored(const decoder *d, const char *block)
{
    names rounds = NAMES("hc_sinkhorn_iters", "hyper_connection.sinkhorn_iterations");
    expand_op expand = {.input = d->output, .output = VALUE_STREAM, .kind = EXPAND_SCORED};
    expand.scores = emit_scored(d, block, true);
    expand.rounds = source_count(d->builder->files, rounds, 20, 1, EXPAND_MAX_ROUNDS);
    return (op){.kind = OP_EXPAND, .expand = expand};
}

void streams_emit_last(const decoder *d, bool by_scores)
{
    collapse_op mean = {.input = VALUE_STREAM, .output = d->input, .kind = COLLAPSE_MEAN};
    if (by_scores)
        emit_scored(d, "head", false);
    else
        builder_emit(d->builder, (op){.kind = OP_COLLAPSE, .collapse = mean});
}
