/* What a model that transcribes adds to its description. The model owns it.
 *
 * Its encoder's input is a window of a spectrogram, as given rows of SPEECH_ROW_FRAMES frames each.
 * Its decoder's tokens are
 *
 *     [ earlier, a prompt ]  start  [ language, task ]  [ no_timestamps ]  text and timestamps  end
 *
 * Ids below `end` are text. Those after `no_timestamps` are timestamps, which count the rows. */
#pragma once

#include "baton.h"

#define SPEECH_ROW_FRAMES 2

typedef struct {
    const char *code; /* "de" */
    const char *name; /* "german" */
} spoken_language;

typedef struct {
    uint32_t bands;
    uint32_t window_rows;
    uint32_t longest_text; /* The decoder's positions. */

    baton_token earlier;
    baton_token start;
    baton_token end;
    baton_token transcribe; /* These two are only for a model with language tokens. */
    baton_token translate;
    baton_token no_speech;
    baton_token no_timestamps;

    /* One that knows only the first language, which is English, has no language tokens. */
    const spoken_language *languages;
    uint32_t language_count;
    const baton_token *language_tokens;
    const spoken_language *default_language; /* NULL to detect it. */

    uint32_t latest_start; /* The last row that a window's first timestamp may name. */
    bool always_timestamps;
} speech_description;
