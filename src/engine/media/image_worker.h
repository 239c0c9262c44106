/* A vision model on one of ggml's devices: an image_encoder in a child process, since ggml aborts
 * on errors. Once it is open, one thread alone may load, run and unload it, and the process ends
 * with that thread. */
#pragma once

#include "backend/module.h"
#include "model/vision/vision.h"

typedef struct image_worker image_worker;

typedef struct {
    device_facts device;
    uint64_t bytes; /* Of its memory, for the weights and the largest piece. */
    char arithmetic[96];
} image_worker_needs;

/* Asks whether the device can run it, and leaves nothing running. `options` are those that opened
 * the two models. An unknown device is BATON_ERROR_INVALID. */
image_worker *image_worker_open(const baton_options *options, const model *language,
                                const vision *source, const char *device, uint32_t threads,
                                baton_error *error);
/* It must be unloaded. NULL is allowed. */
void image_worker_close(image_worker *self);
/* From any thread. */
const image_worker_needs *image_worker_describe(const image_worker *self);

/* Starts the process, unless it runs. Setting `*interrupt` makes this or the next fail at once. A
 * failure of either unloads it. */
bool image_worker_load(image_worker *self, const atomic_bool *interrupt, baton_error *error);
/* As image_encoder_run. It loads first. */
float *image_worker_run(image_worker *self, const image_layout *layout, const float *pixels,
                        const atomic_bool *interrupt, baton_error *error);
void image_worker_unload(image_worker *self);

/* The worker's side. */
bool image_worker_serve(int descriptor, baton_error *error);
