/* SmolVLM and Idefics3: SigLIP on square tiles, and one matrix over each cell's patches. */
#include "base/numeric.h"
#include "model/vision/encoder.h"

#define PLACEHOLDER "<image>"
#define BORDER "<fake_token_around_image>"
#define MOST_EDGE 4096
#define MOST_TILES_ACROSS 6 /* The vocabulary names no more rows or columns. */

static void read_rules(vision_builder *v)
{
    source *files = v->builder.files;
    image_rules *rules = &v->target->rules;
    rules->kind = CUT_TILES;
    rules->merge =
        source_count(files, NAMES("scale_factor", "vision.projector.scale_factor"), 2, 1, 8);
    rules->tile = source_count(files, NAMES("image_size", "vision.image_size"), 0, 2, 2048);
    uint32_t rows = layout_most_rows(rules);
    if (rules->tile % (rules->patch * rules->merge) != 0 || rows < VISION_LEAST_ROWS ||
        rows > VISION_MAX_ROWS) {
        source_fail(files, BATON_ERROR_MODEL, "tiles of %u pixels do not suit its patches",
                    rules->tile);
        return;
    }
    uint32_t edge = source_count(files, NAMES("longest_edge", "vision.preproc_image_size"),
                                 MIN(4 * rules->tile, MOST_EDGE), 2, MOST_EDGE);
    /* A square picture has the most tiles, and the overview is one more. */
    uint32_t across = MOST_TILES_ACROSS;
    while (across > 1 && v->most_rows > 0 && (across * across + 1) * rows > v->most_rows)
        across--;
    if (!source_flag(files, NAMES("do_image_splitting", NULL), true))
        across = 1;
    rules->longest_edge = MIN(edge, across * rules->tile);
    v->target->position_side = rules->tile / rules->patch;
}

static void build(vision_builder *v)
{
    builder *b = &v->builder;
    read_rules(v);
    if (b->files->failed)
        return;
    encoder_style style = siglip_style;
    style.prefix = "model.vision_model.";
    encoder_build(v, &style);
    b->folder_prefix = "model.connector.";
    value_id cell = builder_value(b, v->width * v->target->rules.merge * v->target->rules.merge);
    value_id rows =
        encoder_project(v, cell, (row_norm){0}, NAMES("modality_projection.proj", "mm.model.fc"),
                        v->language_width, false, ACTIVATION_NONE);
    encoder_take_tower(v, rows, &v->target->merger);
}

static void spell(const image_layout *layout, buffer *out)
{
    for (uint32_t row = 1; layout->pieces > 1 && row <= layout->tiles_down; row++) {
        for (uint32_t column = 1; column <= layout->tiles_across; column++) {
            buffer_printf(out, BORDER "<row_%u_col_%u>", row, column);
            encoder_spell_rows(layout, PLACEHOLDER, out);
        }
        buffer_append_string(out, row < layout->tiles_down ? "\n" : "\n\n");
    }
    buffer_append_string(out, BORDER "<global-img>");
    encoder_spell_rows(layout, PLACEHOLDER, out);
    buffer_append_string(out, BORDER);
}

const vision_kind smolvlm_vision = {
    .model_types = {"idefics3", "smolvlm"},
    .projector_type = "idefics3",
    .architectures = "llama",
    .telltale = BORDER,
    .text = PLACEHOLDER,
    .marker = PLACEHOLDER,
    .placeholder = PLACEHOLDER,
    .resample = 1,
    .normalises = true,
    .build = build,
    .spell = spell,
};
