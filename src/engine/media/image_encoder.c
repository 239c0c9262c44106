#include "engine/media/image_encoder.h"

#include <stdlib.h>

#include "backend/devices.h"
#include "base/numeric.h"

struct image_encoder {
    const vision *source;
    const atomic_bool *abandon;
    backend *patches;
    backend *body;
    backend *merger;
};

static bool is_wanted(const image_encoder *self, baton_error *error)
{
    return !*self->abandon || error_abandoned(error);
}

static backend *tower_open(const tower *part, uint32_t rows, const char *device, uint32_t threads,
                           const atomic_bool *abandon, baton_error *error)
{
    backend_options options = {.tower = part,
                               .end_layer = part->layer_count,
                               .head = part->layer_count > 0 ? HEAD_FOLLOWS : HEAD_APART,
                               .limits = {.rows = rows, .outputs = rows, .pages = 1},
                               .threads = threads,
                               .abandon = abandon};
    return backend_open(device, &options, error);
}

image_encoder *image_encoder_open(const vision *source, const char *device, uint32_t threads,
                                  const atomic_bool *abandon, baton_error *error)
{
    image_encoder *self = calloc(1, sizeof *self);
    if (!self) {
        error_no_memory(error);
        return NULL;
    }
    uint32_t cells = layout_most_rows(&source->rules);
    uint32_t patches = cells * source->rules.merge * source->rules.merge;
    self->source = source;
    self->abandon = abandon;
    if ((self->patches = tower_open(&source->patches, patches, device, threads, abandon, error)) &&
        (self->body = tower_open(&source->body, patches, device, threads, abandon, error)) &&
        (self->merger = tower_open(&source->merger, cells, device, threads, abandon, error)) &&
        is_wanted(self, error))
        return self;
    image_encoder_close(self);
    return NULL;
}

void image_encoder_close(image_encoder *self)
{
    if (!self)
        return;
    backend *const parts[] = {self->patches, self->body, self->merger};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (parts[i])
            parts[i]->close(parts[i]);
    }
    free(self);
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

/* `spare` holds the pixels at first. */
static bool towers_run(image_encoder *self, const image_layout *layout, step *work, float *spare,
                       float *stream, float *rows, baton_error *error)
{
    const vision *source = self->source;
    if (!self->patches->run_head(self->patches, work->count.rows, spare, stream, error) ||
        !is_wanted(self, error))
        return false;
    for (uint32_t i = 0; i < work->count.rows; i++) {
        patch_place place = layout_patch_place(&source->rules, layout, i);
        step_places(work)[i] = (step_place){{0, place.y, place.x}};
        position_add(source, layout, place, stream + i * tower_stream_width(&source->body));
    }
    return self->body->run(self->body, work, stream, spare, error) &&
           self->merger->run_head(self->merger, layout_piece_rows(layout), spare, rows, error) &&
           is_wanted(self, error);
}

float *image_encoder_run(image_encoder *self, const image_layout *layout,
                         const prepared_image *image, uint32_t piece, baton_error *error)
{
    const vision *source = self->source;
    size_t cells = layout_piece_rows(layout), width = tower_stream_width(&source->body);
    size_t patches = cells * source->rules.merge * source->rules.merge;
    step *work = step_make((uint32_t)patches);
    float *spare =
        calloc(patches * MAX(width, tower_stream_width(&source->patches)), sizeof(float));
    float *stream = calloc(patches * width, sizeof(float));
    float *rows = calloc(cells * tower_result_width(&source->merger), sizeof(float));
    bool ok = (work && spare && stream && rows) || error_no_memory(error);
    if (ok)
        image_read_patches(&source->rules, layout, image, piece, spare);
    ok = ok && towers_run(self, layout, work, spare, stream, rows, error);
    free(work);
    free(spare);
    free(stream);
    if (!ok)
        free(rows);
    return ok ? rows : NULL;
}
