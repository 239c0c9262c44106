/* Runs a vision model's towers on backends of their own. One thread at a time may call it. */
#pragma once

#include "compute/backend.h"
#include "model/vision/vision.h"

typedef struct image_encoder image_encoder;

#define error_abandoned(error) \
    error_set(error, BATON_ERROR_UNAVAILABLE, "nobody waits for the image")

/* Loads the weights. `device` is as for backend_open. Setting `*abandon` makes this, or a later
 * piece, fail at once. */
image_encoder *image_encoder_open(const vision *source, const char *device, uint32_t threads,
                                  const atomic_bool *abandon, baton_error *error);
void image_encoder_close(image_encoder *self);
/* The rows of one piece, which the caller frees. They depend on nothing but its pixels. */
float *image_encoder_run(image_encoder *self, const image_layout *layout,
                         const prepared_image *image, uint32_t piece, baton_error *error);
