/* The messages, each with its answer:
 *
 *     MESSAGE_INQUIRY  an order             MESSAGE_READY   image_worker_needs
 *     MESSAGE_SETUP    an order             MESSAGE_READY   the same, once it has loaded
 *     MESSAGE_STEP     a piece_question     MESSAGE_RESULT  its rows
 */
#include "engine/media/image_worker.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "engine/media/image_encoder.h"
#include "exec/hosts/gpu_query.h"
#include "exec/hosts/worker_link.h"
#include "exec/stage/identity.h"

#define INQUIRY_PATIENCE_MS 120000 /* A driver may take long to wake its cards. */

typedef struct {
    char build[BUILD_NAME_BYTES]; /* First, so that any build can read it. */
    char device[DEVICE_NAME_BYTES];
    uint32_t threads;
    uint32_t most_rows;
    digest stamps; /* Of the front end's files. */
    char model_path[WIRE_PATH_BYTES];
    char projector_path[WIRE_PATH_BYTES]; /* Or empty. */
    wire_model reading;
} vision_order;

typedef struct {
    image_layout layout;
    float pixels[];
} piece_question;

struct image_worker {
    const vision *source;
    vision_order order;
    image_worker_needs needs;
    double patience_ms;
    worker_link link;
};

static size_t question_bytes(const vision *source, const image_layout *layout)
{
    return sizeof(piece_question) + image_encoder_pixel_floats(source, layout) * sizeof(float);
}

static size_t row_floats(const vision *source, const image_layout *layout)
{
    return layout_piece_rows(layout) * vision_row_floats(source);
}

/* ---- The front end's side ---- */

/* Copies an answer of this size. */
static bool answer_await(image_worker *self, void *answer, size_t size,
                         const atomic_bool *interrupt, baton_error *error)
{
    message *item;
    while (worker_link_poll(&self->link, &item, error)) {
        if (item) {
            bool sound = message_frame(item)->size == size;
            if (sound)
                memcpy(answer, message_body(item), size);
            message_release(&self->link.pool, item);
            return sound || wire_refuse(error, "an answer has the wrong size");
        }
        if (interrupt && *interrupt)
            return error_abandoned(error);
        worker_link_wait(&self->link);
    }
    return false;
}

static bool order_send(image_worker *self, message_kind kind, double patience_ms,
                       baton_error *error)
{
    return worker_link_start(&self->link, "vision", error) &&
           worker_link_ask(&self->link, kind, &self->order, sizeof self->order, patience_ms, error);
}

/* The worker may start after the caller has changed its folder. */
static bool path_fill(char *place, const char *path, baton_error *error)
{
    arena memory = {0};
    const char *whole = path ? path_make_absolute(&memory, path) : "";
    bool fits = whole && snprintf(place, WIRE_PATH_BYTES, "%s", whole) < WIRE_PATH_BYTES;
    arena_free(&memory);
    return fits || error_set(error, BATON_ERROR_IO, "the path of %.200s is too long", path);
}

image_worker *image_worker_open(const baton_options *options, const model *language,
                                const vision *source, const char *device, uint32_t threads,
                                baton_error *error)
{
    image_worker *self = calloc(1, sizeof *self);
    if (!self) {
        error_no_memory(error);
        return NULL;
    }
    self->source = source;
    self->patience_ms = options->stall_timeout_ms + options->stage_timeout_ms;
    vision_order *order = &self->order;
    order->threads = threads;
    order->most_rows = options->image_max_tokens;
    order->stamps = identity_of_files(source->files);
    order->reading = wire_model_make(options, language);
    snprintf(order->build, sizeof order->build, "%s", build_name);
    snprintf(order->device, sizeof order->device, "%s", device);
    bool ok = path_fill(order->model_path, options->model_path, error) &&
              path_fill(order->projector_path, options->projector_path, error) &&
              order_send(self, MESSAGE_INQUIRY, INQUIRY_PATIENCE_MS, error) &&
              answer_await(self, &self->needs, sizeof self->needs, NULL, error);
    image_worker_unload(self);
    if (ok)
        return self;
    free(self);
    return NULL;
}

void image_worker_close(image_worker *self)
{
    free(self);
}

const image_worker_needs *image_worker_describe(const image_worker *self)
{
    return &self->needs;
}

bool image_worker_load(image_worker *self, const atomic_bool *interrupt, baton_error *error)
{
    if (self->link.process.id != 0)
        return true;
    image_worker_needs now;
    bool ok = order_send(self, MESSAGE_SETUP, self->patience_ms, error) &&
              answer_await(self, &now, sizeof now, interrupt, error) &&
              (memcmp(now.arithmetic, self->needs.arithmetic, sizeof now.arithmetic) == 0 ||
               error_set(error, BATON_ERROR_UNSUPPORTED, "ggml has been replaced"));
    if (!ok)
        image_worker_unload(self);
    return ok;
}

/* Some towers overflow a GPU's 16-bit sums, and such rows would ruin the reply. */
static bool rows_check(const float *rows, size_t count, baton_error *error)
{
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(rows[i]))
            return error_set(error, BATON_ERROR_INTERNAL, "its rows are not finite");
    }
    return true;
}

static bool piece_send(image_worker *self, const image_layout *layout, const float *pixels,
                       baton_error *error)
{
    size_t bytes = question_bytes(self->source, layout);
    if (!worker_link_ask(&self->link, MESSAGE_STEP, NULL, bytes, self->patience_ms, error))
        return false;
    piece_question *question = message_body(self->link.peer.outgoing.last);
    question->layout = *layout;
    memcpy(question->pixels, pixels, bytes - sizeof *question);
    return true;
}

float *image_worker_run(image_worker *self, const image_layout *layout, const float *pixels,
                        const atomic_bool *interrupt, baton_error *error)
{
    size_t count = row_floats(self->source, layout);
    float *rows = calloc(count, sizeof *rows);
    if ((rows || error_no_memory(error)) && image_worker_load(self, interrupt, error) &&
        piece_send(self, layout, pixels, error) &&
        answer_await(self, rows, count * sizeof *rows, interrupt, error) &&
        rows_check(rows, count, error))
        return rows;
    free(rows);
    image_worker_unload(self);
    return NULL;
}

void image_worker_unload(image_worker *self)
{
    worker_link_stop(&self->link);
}

/* ---- The worker's side ---- */

/* The process's end frees it. */
typedef struct {
    model *language;
    vision *source;
    image_encoder *encoder;
    atomic_bool never;
} served_vision;

static bool files_open(served_vision *self, const vision_order *order, baton_error *error)
{
    vision_options files = {order->model_path,
                            order->projector_path[0] ? order->projector_path : NULL,
                            (baton_quant)order->reading.quant, order->most_rows};
    self->language = wire_model_open(&order->reading, order->model_path, error);
    if (!self->language || !vision_open(&files, self->language, &self->source, error))
        return false;
    return (self->source && digest_equals(identity_of_files(self->source->files), order->stamps)) ||
           error_set(error, BATON_ERROR_MODEL, "its files have been replaced");
}

static bool device_find(const backend_module *module, const char *name, device_facts *found,
                        baton_error *error)
{
    device_facts all[MAX_DEVICES];
    uint32_t count = 0;
    while (count < MAX_DEVICES && module->describe(count, &all[count]))
        count++;
    device_choice choice = {.count = 1};
    memcpy(choice.names[0], name, DEVICE_NAME_BYTES);
    uint32_t taken = 0;
    uint32_t taken_count;
    if (!device_choice_apply(&choice, all, count, &taken, &taken_count, error))
        return false;
    *found = all[taken];
    return true;
}

static bool order_follow(served_vision *self, const vision_order *order, bool loads,
                         image_worker_needs *needs, baton_error *error)
{
    const backend_module *module = module_load(error);
    if (!module || !device_find(module, order->device, &needs->device, error) ||
        !files_open(self, order, error))
        return false;
    const char *device = needs->device.name;
    snprintf(needs->arithmetic, sizeof needs->arithmetic, "%s (ggml %s)", device,
             module->version());
    if (!loads)
        return image_encoder_assess(self->source, module, device, &needs->bytes, error);
    self->encoder = image_encoder_open(self->source, device, order->threads, &self->never, error);
    return self->encoder != NULL;
}

static message *reply_make(message_pool *pool, message_kind kind, const void *body, size_t size,
                           baton_error *error)
{
    message *reply = message_make(pool, kind, body, size);
    if (!reply)
        error_no_memory(error);
    return reply;
}

static message *piece_answer(served_vision *self, const message *item, message_pool *pool,
                             baton_error *error)
{
    const piece_question *question = message_body(item);
    const image_layout *layout = &question->layout;
    uint64_t size = message_frame(item)->size;
    if (size < sizeof *question || layout_piece_rows(layout) == 0 ||
        layout_piece_rows(layout) > layout_most_rows(&self->source->rules) ||
        size != question_bytes(self->source, layout)) {
        wire_refuse(error, "a piece is out of range");
        return NULL;
    }
    float *rows = image_encoder_run(self->encoder, layout, question->pixels, error);
    message *reply = rows && mapped_files_check(self->source->files, error)
                         ? reply_make(pool, MESSAGE_RESULT, rows,
                                      row_floats(self->source, layout) * sizeof *rows, error)
                         : NULL;
    free(rows);
    return reply;
}

static message *question_answer(void *context, const message *item, message_pool *pool,
                                baton_error *error)
{
    served_vision *self = context;
    if (self->encoder)
        return piece_answer(self, item, pool, error);
    image_worker_needs needs = {0};
    bool loads = message_frame(item)->kind == MESSAGE_SETUP;
    return worker_link_check_build(item, sizeof(vision_order), error) &&
                   order_follow(self, message_body(item), loads, &needs, error)
               ? reply_make(pool, MESSAGE_READY, &needs, sizeof needs, error)
               : NULL;
}

bool image_worker_serve(int descriptor, baton_error *error)
{
    static served_vision served;
    return worker_link_serve(descriptor, question_answer, &served, error);
}
