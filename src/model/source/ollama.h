/* Ollama has a converter of its own, whose files name some things otherwise than llama.cpp's. */
#pragma once

#include "model/source/source.h"

/* The usual name of a setting, given without its architecture. Most have no other. */
const char *ollama_usual_key(const char *key);
/* Gives an open GGUF file's architecture, tensors and settings the form that llama.cpp's converter
 * does. A file that has that form is left as it is. */
bool ollama_translate(source *files);
/* Whether it belongs to an encoder of images or sound, which Ollama keeps in the model's file. */
bool ollama_is_companion(const char *tensor_name);
