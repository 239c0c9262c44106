/* Ollama keeps a vision tower in the model's own GGUF file, under names of its own. No state. */
#pragma once

#include "model/source/source.h"

/* Makes an open model's file look like an mmproj file: it keeps only the tower's tensors, by their
 * usual names. False, with no failure, if it has none. */
bool ollama_keep_vision(source *files);
