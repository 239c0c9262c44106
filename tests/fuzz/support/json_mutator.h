/* Mutates text that is, or holds, JSON, and mostly keeps it well formed, so that inputs get past
 * the JSON reader to the code that gives them meaning. It works on the text and not on a tree, so
 * it also serves a request with a path before it, or several files in one input. */
#pragma once

#include "fuzz/support/fuzzing.h"

/* New keys and strings come from the dictionary that seeds/ wrote for this target. */
void json_mutator_open(const char *target);
size_t json_mutate(uint8_t *bytes, size_t length, size_t capacity, unsigned seed);
