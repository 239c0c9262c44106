/* GGUF stores no split pattern, only a name for one in tokenizer.ggml.pre. This is what the names
 * mean. No state. */
#pragma once

#include "format/gguf.h"

#define PRESET_MAX_PATTERNS 6

typedef struct {
    const char *names; /* With a space between them. */
    const char *patterns[PRESET_MAX_PATTERNS];
    bool nfc;
    bool whole_words;
    bool add_bos; /* Unless the file says otherwise. */
} preset;

/* NULL for a name that is not known. */
const preset *preset_find(slice name);
/* The preset of the published vocabulary that these tokens are, or extend. NULL for any other. */
const preset *preset_recognise(const gguf_value *tokens);
/* That of a GGUF architecture whose published models all have the same one. Or NULL. */
const preset *preset_of_architecture(slice architecture);
