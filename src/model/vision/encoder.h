/* What the kinds of vision model share: a transformer over patches. Failures stick in the source,
 * as with any builder. To add a kind, write a file like smolvlm.c and list it in vision.c. */
#pragma once

#include "model/builder/builder.h"
#include "model/vision/vision.h"

#define VISION_MAX_ROWS 16384 /* In a piece. */
#define VISION_MAX_WIDTH 16384
#define VISION_LEAST_ROWS 4 /* Fewer ids would not tell an image's KV from every other's. */

/* In a patch's step_place. */
enum {
    AXIS_ROW = 1,
    AXIS_COLUMN = 2,
};

typedef struct {
    builder builder;
    vision *target;
    uint32_t most_rows;      /* As in vision_options. */
    uint32_t language_width; /* Of each part of the rows that it must give. */
    uint32_t language_parts;
    uint32_t width;
    float epsilon;
} vision_builder;

typedef struct {
    const char *model_types[7]; /* In config.json. */
    const char *projector_type; /* In an mmproj file. */
    const char *architectures;  /* A shell pattern for its language model's, in GGUF... */
    const char *telltale;       /* ...and a token that others of that architecture lack. */
    const char *text;           /* These three are as in the vision. */
    const char *marker;
    const char *placeholder;
    uint32_t resample; /* Pillow's number for the filter that its pictures get. */
    bool normalises;   /* Its processor does, by the means and deviations of its settings. */
    void (*build)(vision_builder *v);
    void (*spell)(const image_layout *layout, buffer *out);
} vision_kind;

extern const vision_kind smolvlm_vision, qwen_vision, gemma3_vision, gemma4_vision,
    gemma4_unified_vision;

/* A folder's names for the settings and tensors. Every mmproj file has the same ones. */
typedef struct {
    const char *prefix;
    const char *layers;
    const char *layer_count;
    const char *head_count;
    uint32_t usual_heads; /* What transformers takes when the config has none. */
    const char *patches;
    uint32_t frames; /* The patches' weights are for this many copies of the picture. */
    const char *positions;
    const char *norms[2];
    const char *fused; /* Queries, keys and values in one matrix; or NULL. */
    const char *mixed;
    const char *up;
    const char *down;
    const char *last_norm;
    bool turns; /* Half of each head's pairs by the patch's row, and half by its column. */
} encoder_style;

/* SigLIP's, but for its prefix. */
extern const encoder_style siglip_style;

/* Builds `patches`, `positions` and `body`, once `rules.patch` and `position_side` are set. */
void encoder_build(vision_builder *v, const encoder_style *style);
/* A whole tensor of any shape as floats, in the source's memory. */
float *encoder_read_floats(vision_builder *v, names stem, const char *suffix, size_t count);
/* A matrix of those floats, which may be NULL after a failure. */
const weight *encoder_matrix_of(vision_builder *v, const float *values, uint32_t rows,
                                uint32_t columns);
row_norm encoder_layer_norm(vision_builder *v, names name, uint32_t size);
/* Half of each head's pairs turn by `first_axis` of a patch's place, and half by the other. */
const rope *encoder_rope(vision_builder *v, uint32_t head_size, rope_pairing pairing, double base,
                         uint8_t first_axis);
/* A matrix from a norm of the last value to a new one. */
value_id encoder_project(vision_builder *v, value_id input, row_norm norm, names name,
                         uint32_t width, bool biased, activation_kind kind);
/* Makes the emitted ops the head, and moves the tower to `place`. */
void encoder_take_tower(vision_builder *v, value_id result, tower *place);
/* The placeholder, once for each row of a piece. */
void encoder_spell_rows(const image_layout *layout, const char *placeholder, buffer *out);
