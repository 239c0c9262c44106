/* The energy in bands of Slaney's mel scale, for frames of 25 ms under a Hann window, 10 ms apart.
 * The same samples give the same bits on every machine. */
#pragma once

#include "base/error.h"

#define MEL_RATE 16000
#define MEL_FRAME_SAMPLES 400
#define MEL_HOP_SAMPLES 160
#define MEL_FRAMES_A_SECOND 100
#define MEL_MOST_BANDS 256

#define MEL_BATCH 16 /* Frames are worked on side by side. */
#define MEL_BATCH_SAMPLES ((MEL_BATCH - 1) * MEL_HOP_SAMPLES + MEL_FRAME_SAMPLES)

typedef struct mel_bank mel_bank;

/* NULL when memory runs out. Free it with free. */
mel_bank *mel_bank_create(uint32_t bands);
/* Writes the bands of MEL_BATCH frames, frame after frame. */
void mel_bank_apply(mel_bank *self, const float samples[MEL_BATCH_SAMPLES], float *energies);
