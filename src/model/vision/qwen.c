/* Qwen3-VL and Qwen3.5: the picture in one piece, RoPE over rows and columns, and two layers over
 * each cell. Qwen3-VL has two more such layers for each of its taps, which it calls DeepStack. */
#include <math.h>
#include <stdio.h>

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

static void build_merger(vision_builder *v, row_norm norm, names first, names second, tower *place)
{
    uint32_t width = v->width * v->target->rules.merge * v->target->rules.merge;
    value_id cell = builder_value(&v->builder, width);
    value_id hidden = encoder_project(v, cell, norm, first, width, true, ACTIVATION_GELU);
    value_id rows =
        encoder_project(v, hidden, (row_norm){0}, second, v->language_width, true, ACTIVATION_NONE);
    encoder_take_tower(v, rows, place);
}

/* A tap's tensors are called STEM.NUMBER.norm, and so on with `dense` and 1 or 2. */
static void add_tap(vision_builder *v, int64_t layer_number, const char *stem, uint32_t number,
                    const char *dense)
{
    vision *target = v->target;
    int64_t first = target->tap_count > 0 ? target->taps[target->tap_count - 1].end_layer : 0;
    if (target->tap_count == VISION_MAX_TAPS || layer_number < first ||
        layer_number >= target->body.layer_count) {
        source_fail(v->builder.files, BATON_ERROR_MODEL,
                    "DeepStack must list at most %d of the vision tower's layers, in order",
                    VISION_MAX_TAPS);
        return;
    }
    char parts[3][64];
    snprintf(parts[0], sizeof parts[0], "%s.%u.norm", stem, number);
    snprintf(parts[1], sizeof parts[1], "%s.%u.%s1", stem, number, dense);
    snprintf(parts[2], sizeof parts[2], "%s.%u.%s2", stem, number, dense);
    vision_tap *tap = &target->taps[target->tap_count++];
    tap->end_layer = (uint32_t)layer_number + 1;
    row_norm norm = encoder_layer_norm(v, NAMES(parts[0], parts[0]),
                                       v->width * target->rules.merge * target->rules.merge);
    build_merger(v, norm, NAMES(parts[1], parts[1]), NAMES(parts[2], parts[2]), &tap->merger);
}

/* An mmproj file has a flag for each layer, and numbers the taps by their layers. The other forms
 * list the layers, and count the taps. A config that lists none means these, if it has any. */
static void build_taps(vision_builder *v)
{
    source *files = v->builder.files;
    if (builder_has(&v->builder, NAMES("deepstack_merger_list.0.norm", NULL)))
        source_add_defaults(files, "{\"deepstack_visual_indexes\": [8, 16, 24]}");
    json_object *flags = source_setting(files, NAMES(NULL, "vision.is_deepstack_layers"));
    json_object *listed =
        source_setting(files, NAMES("deepstack_visual_indexes", "vision.deepstack_visual_indexes"));
    const char *stem = source_name(files, NAMES("deepstack_merger_list", "v.deepstack_merger"));
    for (uint32_t i = 0; i < json_item_count(flags) && !files->failed; i++) {
        if (json_object_get_boolean(json_object_array_get_idx(flags, i)))
            add_tap(v, i, "v.deepstack", i, "fc");
    }
    for (uint32_t i = 0; !flags && i < json_item_count(listed) && !files->failed; i++)
        add_tap(v, json_object_get_int64(json_object_array_get_idx(listed, i)), stem, i,
                "linear_fc");
}

static void build(vision_builder *v)
{
    source_expect(v->builder.files, NAMES("temporal_patch_size", NULL), style.frames,
                  "other counts");
    read_rules(v);
    encoder_build(v, &style);
    build_merger(v, (row_norm){0}, NAMES("merger.linear_fc1", "mm.0"),
                 NAMES("merger.linear_fc2", "mm.2"), &v->target->merger);
    if (v->language_parts > 1)
        build_taps(v);
}

/* The template writes the tokens around them. */
static void spell(const image_layout *layout, buffer *out)
{
    encoder_spell_rows(layout, PLACEHOLDER, out);
}

const vision_kind qwen_vision = {
    .model_types = {"qwen3_5", "qwen3_5_moe", "qwen3_vl", "qwen3_vl_moe", "qwen4_exp", "qwen4",
                    "qwen4_moe"},
    .projector_type = "qwen3vl_merger",
    .architectures = "qwen[34][5ve]*",
    .telltale = PLACEHOLDER,
    .text = "<|vision_start|>" PLACEHOLDER "<|vision_end|>",
    .marker = PLACEHOLDER,
    .placeholder = PLACEHOLDER,
    .resample = 3,
    .normalises = true,
    .build = build,
    .spell = spell,
};
