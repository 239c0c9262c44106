/* How the front end knows that a stage has the same model. A stage hashes only the weights that it
 * is about to load, and not even those if it has mapped the very files that the front end has. */
#pragma once

#include "base/digest.h"
#include "model/model.h"

/* Of all that decides the results, apart from the bytes of the base model's weights. */
digest identity_of_shape(const tower *shape);
digest identity_of_files(const mapped_file *files);

/* The weights that have been hashed. Start from {0}, and free `items`. */
typedef struct {
    struct weight_hash {
        const weight *source;
        uint64_t hash;
    } * items;
    size_t count;
    size_t capacity;
} weight_hashes;

/* Of every byte of the weights that a range of layers uses, with the head's if `with_head`. */
digest identity_of_weights(weight_hashes *known, const tower *shape, uint32_t first_layer,
                           uint32_t end_layer, bool with_head);
