#include "model/builder/embedder.h"

#include "base/numeric.h"

void embedder_keep_precision(builder *b)
{
    if (b->quant == BATON_QUANT_AUTO)
        b->quant = BATON_QUANT_NONE;
}

/* Whether one row's output depends on the rows after it. */
static bool joins_rows(summary_kind summary)
{
    return summary != SUMMARY_LAST && summary != SUMMARY_EACH;
}

void embedder_emit_pooling(builder *b, summary_kind summary)
{
    pooling_kind kind = summary == SUMMARY_MEAN  ? POOLING_MEAN
                        : summary == SUMMARY_MAX ? POOLING_MAX
                                                 : POOLING_FIRST;
    if (joins_rows(summary))
        builder_emit(b, (op){.kind = OP_POOL, .pool = {VALUE_STREAM, kind}});
    b->model->tower.feed = FEED_WHOLE;
    b->model->trained_context = MIN(b->model->trained_context, WHOLE_MAX_TOKENS);
}

void embedder_emit_head(builder *b, row_norm norm)
{
    const embedding_config *config = &b->files->embedding;
    model *built = b->model;
    uint32_t width = (uint32_t)tower_stream_width(&built->tower);
    value_id value = builder_value(b, width);
    combine_op start = {.input = VALUE_STREAM, .norm = norm, .output = value};
    builder_emit(b, (op){.kind = OP_COMBINE, .combine = start});
    b->folder_prefix = "";
    /* Dense layers and normalising belong to the pooled vector. */
    bool pools = config->summary != SUMMARY_EACH;
    for (const dense_module *dense = config->dense; dense < config->dense + config->dense_count;
         dense++) {
        names name = NAMES(dense->name, dense->name);
        if (!pools) {
            builder_skip(b, name);
            continue;
        }
        projection part = {.matrix = builder_matrix(b, name, dense->width, width),
                           .bias = builder_bias(b, name, dense->width, dense->has_bias),
                           .output = builder_value(b, dense->width),
                           .activation = {.kind = dense->activation}};
        builder_emit(b, (op){.kind = OP_PROJECT,
                             .project = {.input = value, .part_count = 1, .parts = {part}}});
        value = part.output;
        width = dense->width;
    }
    built->tower.result = value;
    built->tower.head = builder_take_ops(b);
    built->purpose = BATON_PURPOSE_EMBED;
    built->normalises = pools && config->normalises;
}

void embedder_end_reranker(builder *b, value_id score)
{
    b->model->tower.result = score;
    b->model->tower.head = builder_take_ops(b);
    b->model->purpose = BATON_PURPOSE_RERANK;
    b->model->normalises = b->files->embedding.squashes;
}

/* With the last token as the summary, or none, a causal model's input can go in chunks like any
 * prompt. Otherwise pooling is a layer of its own, since a last layer's attention drops the rows
 * that are not outputs. */
void embedder_end_decoder(builder *b, row_norm norm)
{
    summary_kind summary = b->files->embedding.summary;
    const tower *built = &b->model->tower;
    bool is_plain = built->group_count == 1 && built->groups[0].kind == STATE_PAGED;
    bool is_whole = joins_rows(summary) || built->feed == FEED_WHOLE;
    if (is_whole && (!is_plain || built->layer_count == BUILDER_MAX_LAYERS))
        source_fail(
            b->files, BATON_ERROR_UNSUPPORTED,
            "pools over a whole input, which baton does only in decoders with full attention");
    builder_ignore(b, source_name(b->files, NAMES("*lm_head.weight", "output.weight")));
    if (is_whole && !b->files->failed) {
        builder_begin_layer(b);
        builder_emit(
            b, (op){.kind = OP_COMBINE,
                    .combine = {.input = VALUE_STREAM, .norm = norm, .output = VALUE_STREAM}});
        embedder_emit_pooling(b, summary);
        builder_end_layer(b, built->groups[0]);
        norm = (row_norm){0};
    }
    embedder_emit_head(b, norm);
}
