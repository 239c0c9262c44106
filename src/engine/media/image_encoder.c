#include "engine/media/image_encoder.h"

#include <stdlib.h>

#include "backend/devices.h"
#include "base/numeric.h"

/* The backends are that of the patches, and then two for each part: its layers and its merger. A
 * part ends at a tap, and the last has the rest of the body and the usual merger. */
#define MAX_BACKENDS (1 + 2 * (VISION_MAX_TAPS + 1))

struct image_encoder {
    const vision *source;
    const atomic_bool *abandon;
    backend *backends[MAX_BACKENDS];
};

static bool is_wanted(const image_encoder *self, baton_error *error)
{
    return !*self->abandon || error_abandoned(error);
}

typedef struct {
    uint32_t first;
    uint32_t end;
} layer_range;

static layer_range part_layers(const vision *source, uint32_t part)
{
    return (layer_range){part > 0 ? source->taps[part - 1].end_layer : 0,
                         part < source->tap_count ? source->taps[part].end_layer
                                                  : source->body.layer_count};
}

static backend_options head_options(const tower *shape, uint32_t rows)
{
    return (backend_options){.tower = shape,
                             .head = HEAD_APART,
                             .limits = {.rows = rows, .outputs = rows, .pages = 1},
                             .threads = 1};
}

static uint32_t backends_list(const vision *source, backend_options *list)
{
    uint32_t cells = layout_most_rows(&source->rules);
    uint32_t patches = cells * source->rules.merge * source->rules.merge;
    uint32_t count = 0;
    list[count++] = head_options(&source->patches, patches);
    for (uint32_t part = 0; part <= source->tap_count; part++) {
        bool is_tap = part < source->tap_count;
        backend_options range = head_options(&source->body, patches);
        range.first_layer = part_layers(source, part).first;
        range.end_layer = part_layers(source, part).end;
        range.head = is_tap ? HEAD_ELSEWHERE : HEAD_APART;
        list[count++] = range;
        list[count++] = head_options(is_tap ? &source->taps[part].merger : &source->merger, cells);
    }
    return count;
}

image_encoder *image_encoder_open(const vision *source, const char *device, uint32_t threads,
                                  const atomic_bool *abandon, baton_error *error)
{
    image_encoder *self = calloc(1, sizeof *self);
    if (!self) {
        error_no_memory(error);
        return NULL;
    }
    self->source = source;
    self->abandon = abandon;
    backend_options list[MAX_BACKENDS];
    bool ok = true;
    for (uint32_t i = 0, count = backends_list(source, list); ok && i < count; i++) {
        list[i].threads = threads;
        list[i].abandon = abandon;
        ok = (self->backends[i] = backend_open(device, &list[i], error)) != NULL;
    }
    if (ok && is_wanted(self, error))
        return self;
    image_encoder_close(self);
    return NULL;
}

void image_encoder_close(image_encoder *self)
{
    for (size_t i = 0; self && i < MAX_BACKENDS && self->backends[i]; i++)
        self->backends[i]->close(self->backends[i]);
    free(self);
}

bool image_encoder_assess(const vision *source, const backend_module *module, const char *device,
                          uint64_t *bytes, baton_error *error)
{
    backend_options list[MAX_BACKENDS];
    *bytes = 0;
    for (uint32_t i = 0, count = backends_list(source, list); i < count; i++) {
        device_needs needs;
        if (!module->assess(device, &list[i], &needs, error))
            return false;
        *bytes += needs.weight_bytes + needs.work_bytes;
    }
    return true;
}

/* The two rows, or columns, of the table of positions that a patch lies between. */
typedef struct {
    size_t sides[2];
    float shares[2];
} neighbours;

static neighbours neighbours_of(uint32_t index, uint32_t count, uint32_t table_side)
{
    double at = count > 1 ? (double)index * (table_side - 1) / (count - 1) : 0;
    size_t low = (size_t)at;
    float beyond = (float)(at - (double)low);
    return (neighbours){{low, MIN(low + 1, table_side - 1)}, {1 - beyond, beyond}};
}

static void position_add(const vision *source, const image_layout *layout, patch_place place,
                         float *row)
{
    size_t width = tower_stream_width(&source->body);
    uint32_t side = source->position_side, merge = source->rules.merge;
    neighbours down = neighbours_of(place.y, layout->cells_down * merge, side);
    neighbours across = neighbours_of(place.x, layout->cells_across * merge, side);
    for (size_t corner = 0; corner < 4; corner++) {
        float share = down.shares[corner / 2] * across.shares[corner % 2];
        const float *values =
            source->positions + (down.sides[corner / 2] * side + across.sides[corner % 2]) * width;
        for (size_t i = 0; share > 0 && i < width; i++)
            row[i] += share * values[i];
    }
}

/* `spare` has room for a row. */
static void axes_add(const vision *source, patch_place place, float *spare, float *row)
{
    const uint32_t indexes[] = {place.x, place.y};
    for (size_t axis = 0; axis < COUNT_OF(indexes); axis++) {
        weight_decode(source->axis_positions[axis], indexes[axis], spare);
        for (size_t i = 0; i < tower_stream_width(&source->body); i++)
            row[i] += spare[i];
    }
}

/* Each cell's patches become one row, at the start of `rows`. */
static void cells_pool(const vision *source, size_t cells, float *rows)
{
    const cell_pooling *pooling = &source->pooling;
    size_t width = tower_stream_width(&source->body);
    size_t members = (size_t)source->rules.merge * source->rules.merge;
    for (size_t cell = 0; cell < cells; cell++) {
        float *sums =
            memmove(rows + cell * width, rows + cell * members * width, width * sizeof *rows);
        for (size_t member = 1; member < members; member++) {
            for (size_t i = 0; i < width; i++)
                sums[i] += rows[(cell * members + member) * width + i];
        }
        for (size_t i = 0; i < width; i++) {
            sums[i] *= pooling->scale / (float)members;
            if (pooling->gains)
                sums[i] = (sums[i] - pooling->biases[i]) * pooling->gains[i];
        }
    }
}

/* One span, whose pages hold nothing. NULL when memory runs out. */
static step *step_make(uint32_t rows)
{
    step_counts count = {
        .spans = 1, .rows = rows, .pages = divide_up(rows, PAGE_TOKENS), .places = rows};
    step *work = calloc(1, step_bytes(count));
    if (work) {
        work->count = count;
        *step_spans(work) = (step_span){.rows = rows, .outputs = rows};
    }
    return work;
}

/* The buffers of one piece. */
typedef struct {
    const image_layout *layout;
    step *work;
    const float *pixels;
    float *spare;
    float *stream; /* Of the body. */
    float *merged; /* What one merger gives. */
    float *rows;
} piece_run;

static bool patches_embed(image_encoder *self, const piece_run *run, baton_error *error)
{
    const vision *source = self->source;
    backend *patches = self->backends[0];
    if (!patches->run_head(patches, NULL, run->work->count.rows, run->pixels, run->stream, error))
        return false;
    for (uint32_t i = 0; i < run->work->count.rows; i++) {
        patch_place place = layout_patch_place(&source->rules, run->layout, i);
        float *row = run->stream + i * tower_stream_width(&source->body);
        step_places(run->work)[i] = (step_place){{0, place.y, place.x}};
        if (source->positions)
            position_add(source, run->layout, place, row);
        else
            axes_add(source, place, run->spare, row);
    }
    return is_wanted(self, error);
}

/* The usual merger gives the first part of each row, and the taps give the others. */
static bool part_run(image_encoder *self, uint32_t part, const piece_run *run, baton_error *error)
{
    const vision *source = self->source;
    backend *layers = self->backends[1 + 2 * part], *merger = self->backends[2 + 2 * part];
    uint32_t cells = layout_piece_rows(run->layout);
    bool is_tap = part < source->tap_count;
    layer_range range = part_layers(source, part);
    if ((range.first < range.end &&
         !layers->run(layers, run->work, run->stream, run->stream, error)) ||
        (!is_tap &&
         !layers->run_head(layers, NULL, run->work->count.rows, run->stream, run->spare, error)))
        return false;
    if (source->pooling.scale != 0)
        cells_pool(source, cells, run->spare);
    if (!merger->run_head(merger, NULL, cells, is_tap ? run->stream : run->spare, run->merged,
                          error))
        return false;
    size_t width = tower_result_width(&source->merger);
    for (size_t cell = 0; cell < cells; cell++)
        memcpy(run->rows + cell * vision_row_floats(source) + (is_tap ? part + 1 : 0) * width,
               run->merged + cell * width, width * sizeof(float));
    return is_wanted(self, error);
}

static size_t piece_patches(const vision *source, const image_layout *layout)
{
    return (size_t)layout_piece_rows(layout) * source->rules.merge * source->rules.merge;
}

size_t image_encoder_pixel_floats(const vision *source, const image_layout *layout)
{
    return piece_patches(source, layout) * tower_stream_width(&source->patches);
}

float *image_encoder_run(image_encoder *self, const image_layout *layout, const float *pixels,
                         baton_error *error)
{
    const vision *source = self->source;
    size_t cells = layout_piece_rows(layout), width = tower_stream_width(&source->body);
    size_t patches = piece_patches(source, layout);
    piece_run run = {.layout = layout,
                     .work = step_make((uint32_t)patches),
                     .pixels = pixels,
                     .spare = calloc(patches * width, sizeof(float)),
                     .stream = calloc(patches * width, sizeof(float)),
                     .merged = calloc(cells * tower_result_width(&source->merger), sizeof(float)),
                     .rows = calloc(cells * vision_row_floats(source), sizeof(float))};
    bool ok =
        (run.work && run.spare && run.stream && run.merged && run.rows) || error_no_memory(error);
    ok = ok && patches_embed(self, &run, error);
    for (uint32_t part = 0; ok && part <= source->tap_count; part++)
        ok = part_run(self, part, &run, error);
    free(run.work);
    free(run.spare);
    free(run.stream);
    free(run.merged);
    if (!ok)
        free(run.rows);
    return ok ? run.rows : NULL;
}
