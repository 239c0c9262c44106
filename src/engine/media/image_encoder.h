/* Runs a vision model's towers on backends of their own. One thread at a time may call it. */
#pragma once

#include "backend/module.h"
#include "model/vision/vision.h"

typedef struct image_encoder image_encoder;

#define error_abandoned(error) \
    error_set(error, BATON_ERROR_UNAVAILABLE, "nobody waits for the image")

/* Loads the weights. `device` is as for backend_open. Setting `*abandon` makes this, or a later
 * piece, fail at once. */
image_encoder *image_encoder_open(const vision *source, const char *device, uint32_t threads,
                                  const atomic_bool *abandon, baton_error *error);
void image_encoder_close(image_encoder *self);
/* The memory that it would take on one of the module's devices, or why that cannot run it. */
bool image_encoder_assess(const vision *source, const backend_module *module, const char *device,
                          uint64_t *bytes, baton_error *error);

/* What image_read_patches gives for one piece. */
size_t image_encoder_pixel_floats(const vision *source, const image_layout *layout);
/* The rows of one piece, which the caller frees. They depend on nothing but those pixels. */
float *image_encoder_run(image_encoder *self, const image_layout *layout, const float *pixels,
                         baton_error *error);
