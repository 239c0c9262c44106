/* Qwen3.5: the picture in one piece, RoPE over rows and columns, and two layers over each cell. */
#include <math.h>

#include "base/numeric.h"
#include "model/vision/encoder.h"

#define PLACEHOLDER "<|image_pad|>"
#define USUAL_LEAST_PIXELS 65536
/* The model allows 16,384, but attention over their patches would take a CPU many minutes. */
#define USUAL_MOST_ROWS 1024

static const encoder_style style = {
    .prefix = "model.visual.",
    .layers = "blocks",
    .layer_count = "depth",
    .head_count = "num_heads",
    .usual_heads = 16,
    .patches = "patch_embed.proj",
    .frames = 2,
    .positions = "pos_embed",
    .norms = {"norm1", "norm2"},
    .fused = "attn.qkv",
    .mixed = "attn.proj",
    .up = "mlp.linear_fc1",
    .down = "mlp.linear_fc2",
    .last_norm = "merger.norm",
    .turns = true,
};

static uint32_t read_pixels(source *files, names key, const char *other_key, uint32_t fallback)
{
    fallback = source_count(files, NAMES(other_key, NULL), fallback, 1, INT32_MAX);
    return source_count(files, key, fallback, 1, INT32_MAX);
}

static void read_rules(vision_builder *v)
{
    source *files = v->builder.files;
    image_rules *rules = &v->target->rules;
    rules->kind = CUT_WHOLE;
    rules->merge =
        source_count(files, NAMES("spatial_merge_size", "vision.spatial_merge_size"), 2, 1, 4);
    uint32_t cell = rules->patch * rules->merge * rules->patch * rules->merge;
    uint32_t least = read_pixels(files, NAMES("min_pixels", "vision.image_min_pixels"),
                                 "shortest_edge", USUAL_LEAST_PIXELS);
    uint32_t most = read_pixels(files, NAMES("max_pixels", "vision.image_max_pixels"),
                                "longest_edge", INT32_MAX);
    uint32_t rows = v->most_rows ? MIN(v->most_rows, VISION_MAX_ROWS) : USUAL_MOST_ROWS;
    /* Rounding both sides down keeps at least a quarter. */
    rules->most_pixels = MAX(MIN(most, rows * cell), 4 * VISION_LEAST_ROWS * cell);
    rules->least_pixels = MIN(MAX(least, VISION_LEAST_ROWS * cell), rules->most_pixels);
    uint32_t positions =
        source_count(files, NAMES("num_position_embeddings", NULL), 2304, 1, 65536);
    v->target->position_side =
        files->is_gguf
            ? source_count(files, NAMES(NULL, "vision.image_size"), 0, rules->patch, 4096) /
                  rules->patch
            : (uint32_t)sqrt(positions);
    v->target->rows_form_grid = true;
}

static void build(vision_builder *v)
{
    builder *b = &v->builder;
    source_expect(b->files, NAMES("temporal_patch_size", NULL), style.frames, "other counts");
    if (builder_has_tensor(b, NAMES("model.visual.deepstack_merger_list.0.norm.weight", NULL)))
        source_fail(b->files, BATON_ERROR_UNSUPPORTED, "baton does not run DeepStack");
    read_rules(v);
    encoder_build(v, &style);
    uint32_t width = v->width * v->target->rules.merge * v->target->rules.merge;
    value_id cell = builder_value(b, width);
    value_id hidden =
        encoder_project(v, cell, NAMES("merger.linear_fc1", "mm.0"), width, true, ACTIVATION_GELU);
    value_id rows = encoder_project(v, hidden, NAMES("merger.linear_fc2", "mm.2"),
                                    v->language_width, true, ACTIVATION_NONE);
    encoder_take_tower(v, rows, &v->target->merger);
}

/* The template writes the tokens around them. */
static void spell(const image_layout *layout, buffer *out)
{
    for (uint32_t i = 0; i < layout_piece_rows(layout); i++)
        buffer_append_string(out, PLACEHOLDER);
}

const vision_kind qwen35_vision = {{"qwen3_5", "qwen3_5_moe"},
                                   "qwen3vl_merger",
                                   PLACEHOLDER,
                                   "qwen35*",
                                   PLACEHOLDER,
                                   .resample = 3,
                                   build,
                                   spell};
