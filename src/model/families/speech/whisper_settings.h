/* Whisper's special tokens, and what its files say about hearing and decoding. */
#pragma once

#include "model/builder/builder.h"

/* Fills in all but the sizes. `logits` is how many the head gives. */
void whisper_settings_read(source *files, uint32_t logits, speech_description *speech);
