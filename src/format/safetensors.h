/* The safetensors weights in a Hugging Face model folder. */
#pragma once

#include "format/tensor_set.h"

/* Maps model.safetensors, or else the shards that model.safetensors.index.json names, and seals
 * the set. Errors name the file. After a failure there is nothing to close. */
bool safetensors_open(tensor_set *set, const char *folder, baton_error *error);
