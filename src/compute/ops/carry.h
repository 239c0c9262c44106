/* Handing a row on to the next position, as an MTP head needs. */
#pragma once

#include "compute/parts/declaration.h"

/* output = the input of the sequence's previous position, which waits in the tower's recurrent
 * group; zeros at position 0. A guess after a sequence's first gets what was last kept instead. */
typedef struct {
    value_id input;
    value_id output; /* Another value, as wide. */
    bool keeps;      /* In a guess: it only keeps its input, for the next guess. */
} carry_op;
