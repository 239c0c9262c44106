/* Gemma 3: SigLIP on the picture made square, and one matrix over the mean of each cell. */
#include <math.h>

#include "base/numeric.h"
#include "model/vision/encoder.h"

#define MARKER "<start_of_image>"
/* The model's own, <image_soft_token>, lies beyond the vocabulary of most GGUF files. */
#define PLACEHOLDER "<pad>"

static void read_rules(vision_builder *v)
{
    source *files = v->builder.files;
    image_rules *rules = &v->target->rules;
    rules->kind = CUT_SQUARE;
    rules->tile = source_count(files, NAMES("image_size", "vision.image_size"), 0, 2, 2048);
    source_expect(files, NAMES("height", NULL), rules->tile, "another size than its tower's");
    source_expect(files, NAMES("width", NULL), rules->tile, "another size than its tower's");
    source_expect(files, NAMES("do_pan_and_scan", NULL), false, "crops of an image");
    uint32_t side = rules->tile / rules->patch;
    uint32_t rows = source_count(files, NAMES("mm_tokens_per_image", "mm.tokens_per_image"), 256,
                                 VISION_LEAST_ROWS, VISION_MAX_ROWS);
    bool is_counted = !files->is_gguf || source_setting(files, NAMES(NULL, "mm.tokens_per_image"));
    rules->merge = source_count(files, NAMES(NULL, "vision.projector.scale_factor"),
                                is_counted ? MAX(side / (uint32_t)sqrt(rows), 1) : 4, 1, 8);
    rows = layout_most_rows(rules);
    if (rules->tile % (rules->patch * rules->merge) != 0 || rows < VISION_LEAST_ROWS ||
        rows > VISION_MAX_ROWS)
        source_fail(files, BATON_ERROR_MODEL, "tiles of %u pixels do not suit its patches",
                    rules->tile);
    v->target->position_side = side;
    v->target->pooling.scale = 1;
}

/* transformers has moved the tower twice. */
static const char *find_prefix(builder *b)
{
    static const char *const prefixes[] = {"model.vision_tower.",
                                           "model.vision_tower.vision_model.", "vision_tower.",
                                           "vision_tower.vision_model."};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        b->folder_prefix = prefixes[i];
        if (builder_has(b, NAMES(siglip_style.patches, NULL)))
            break;
    }
    return b->folder_prefix;
}

/* Every form stores it with a row for each input. */
static const weight *read_projection(vision_builder *v)
{
    source *files = v->builder.files;
    size_t rows = v->language_width, columns = v->width;
    const float *stored = encoder_read_floats(
        v, NAMES("mm_input_projection_weight", "mm.input_projection.weight"), "", rows * columns);
    float *values =
        stored ? source_need(files, arena_alloc(&files->memory, rows * columns, sizeof *values))
               : NULL;
    for (size_t i = 0; values && i < rows * columns; i++)
        values[i] = stored[i % columns * rows + i / columns];
    return encoder_matrix_of(v, values, v->language_width, v->width);
}

static void build(vision_builder *v)
{
    builder *b = &v->builder;
    read_rules(v);
    if (b->files->failed)
        return;
    encoder_style style = siglip_style;
    style.prefix = find_prefix(b);
    encoder_build(v, &style);
    bool is_in_model = strncmp(style.prefix, "model.", strlen("model.")) == 0;
    b->folder_prefix = is_in_model ? "model.multi_modal_projector." : "multi_modal_projector.";
    names gain = NAMES("mm_soft_emb_norm", "mm.soft_emb_norm");
    project_op project = {.input = builder_value(b, v->width),
                          .norm = {.kind = NORM_RMS,
                                   .epsilon = v->epsilon,
                                   .gain = builder_gain_from_zero(b, gain, v->width)},
                          .part_count = 1};
    project.parts[0].matrix = read_projection(v);
    project.parts[0].output = builder_value(b, v->language_width);
    builder_emit(b, (op){.kind = OP_PROJECT, .project = project});
    encoder_take_tower(v, project.parts[0].output, &v->target->merger);
}

static void spell(const image_layout *layout, buffer *out)
{
    buffer_append_string(out, "\n\n" MARKER);
    encoder_spell_rows(layout, PLACEHOLDER, out);
    buffer_append_string(out, "<end_of_image>\n\n");
}

const vision_kind gemma3_vision = {
    .model_types = {"gemma3"},
    .projector_type = "gemma3",
    .architectures = "gemma3",
    .telltale = MARKER,
    .text = MARKER,
    .marker = MARKER,
    .placeholder = PLACEHOLDER,
    .resample = 2,
    .normalises = true,
    .build = build,
    .spell = spell,
};
