/* The languages that speech may be in. */
#pragma once

#include "model/builder/speech.h"

#define SPOKEN_LANGUAGE_COUNT 100

/* In the order of Whisper's tokens. Models before large-v3 lack the last. */
extern const spoken_language spoken_languages[SPOKEN_LANGUAGE_COUNT];

/* By "de", "de-AT", "<|de|>" or "German". NULL if the model does not know it. */
const spoken_language *language_find(const speech_description *speech, const char *given);
