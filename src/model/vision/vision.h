/* The part of a model that turns a piece of an image into rows for the language model's stream:
 *
 *     pixels -> `patches` -> + positions -> `body` -> a cell's rows side by side -> `merger`
 *
 * Some kinds average a cell's rows instead, and some also merge the stream after certain layers,
 * for the further parts of a row. The first and last towers are only heads. It never changes once
 * open. */
#pragma once

#include "base/digest.h"
#include "media/layout.h"
#include "model/model.h"

typedef struct {
    const char *model_path;
    const char *projector_path; /* An mmproj file, or NULL for what the model's files have. */
    baton_quant quant;          /* Nothing is quantised unless asked, and then only to Q8_0. */
    uint32_t most_rows;         /* For one image. 0 chooses. */
} vision_options;

#define VISION_MAX_TAPS 8

typedef struct {
    uint32_t end_layer; /* It takes the body's stream after so many. They rise from tap to tap. */
    tower merger;
} vision_tap;

/* (mean * scale - biases) * gains */
typedef struct {
    float scale;         /* 0 if a cell's rows are not pooled. */
    const float *biases; /* Both or neither. */
    const float *gains;
} cell_pooling;

typedef struct {
    const mapped_file *files; /* They hold its weights. */
    image_rules rules;
    tower patches;
    tower body;
    tower merger;
    vision_tap taps[VISION_MAX_TAPS];
    uint32_t tap_count;
    cell_pooling pooling;
    const float *positions; /* A square of rows, which is stretched over a piece's patches. */
    uint32_t position_side;
    const weight
        *axis_positions[2]; /* Without that: a row for each column, and one for each row. */
    const char *text;       /* These two are as in baton_info. */
    baton_token marker;
    baton_token placeholder; /* What stands for each of an image's rows in a prompt. */
    bool rows_form_grid;     /* The language model turns them by their place in the picture. */
} vision;

static inline size_t vision_row_floats(const vision *self)
{
    return tower_result_width(&self->merger) * (1 + self->tap_count);
}

/* Gives NULL, and is true, for a model that has no eyes. One whose own files have a kind that baton
 * cannot run is logged, and still serves text. */
bool vision_open(const vision_options *options, const model *language, vision **opened,
                 baton_error *error);
void vision_close(vision *self);

/* The text that takes the place of an image's marker in a rendered prompt. */
void vision_spell(const vision *self, const image_layout *layout, buffer *out);
/* A hash of all that decides an image's rows. It reads the whole of a projector's file. */
digest vision_identify(const vision *self);
