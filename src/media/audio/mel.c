/* A frame's transform is two rounds of RADIX points each. Every inner loop runs across the frames
 * of a batch, so it is vectorised without changing the order of any sum. */
#include "media/audio/mel.h"

#include <math.h>
#include <stdlib.h>

#include "base/elementary.h"
#include "base/numeric.h"

#define RADIX 20
#define HALF_RADIX 10
#define BINS (MEL_FRAME_SAMPLES / 2 + 1)

/* The scale is linear up to this knee, and then 27 mels multiply the frequency by 6.4. */
#define KNEE_HERTZ 1000.0
#define KNEE_MELS 15.0

typedef float lanes[MEL_BATCH];

typedef struct {
    lanes real;
    lanes imaginary;
} complex_lanes;

struct mel_bank {
    uint32_t bands;
    float cosines[MEL_FRAME_SAMPLES];
    float sines[MEL_FRAME_SAMPLES];
    float weights[MEL_MOST_BANDS][BINS];
    uint32_t first_bins[MEL_MOST_BANDS]; /* Outside these two, a band's weights are zero. */
    uint32_t end_bins[MEL_MOST_BANDS];

    lanes windowed[MEL_FRAME_SAMPLES];
    complex_lanes parts[RADIX][RADIX]; /* By bin, and by the first of every RADIX-th sample. */
    lanes powers[BINS];
};

/* Band b rises from edge b, peaks at the next, and ends at the one after. */
static double edge_hertz(uint32_t edge, uint32_t bands)
{
    double step = log_f64(6.4) / 27;
    double mels = (KNEE_MELS + log_f64(MEL_RATE / 2.0 / KNEE_HERTZ) / step) * edge / (bands + 1);
    return KNEE_HERTZ * (mels < KNEE_MELS ? mels / KNEE_MELS : exp_f64((mels - KNEE_MELS) * step));
}

mel_bank *mel_bank_create(uint32_t bands)
{
    mel_bank *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->bands = bands;
    for (uint32_t i = 0; i < MEL_FRAME_SAMPLES; i++) {
        unit_point turn = sincos_f64(2 * M_PI * i / MEL_FRAME_SAMPLES);
        self->cosines[i] = (float)turn.cosine;
        self->sines[i] = (float)turn.sine;
    }
    for (uint32_t band = 0; band < bands; band++) {
        double low = edge_hertz(band, bands), peak = edge_hertz(band + 1, bands);
        double high = edge_hertz(band + 2, bands);
        for (uint32_t bin = 0; bin < BINS; bin++) {
            double hertz = (double)bin * MEL_RATE / MEL_FRAME_SAMPLES;
            double height = MIN((hertz - low) / (peak - low), (high - hertz) / (high - peak));
            if (height <= 0)
                continue;
            self->weights[band][bin] = (float)(height * 2 / (high - low));
            if (self->end_bins[band] == 0)
                self->first_bins[band] = bin;
            self->end_bins[band] = bin + 1;
        }
    }
    return self;
}

/* The samples are real, so the upper bins mirror the lower ones. */
static void parts_transform(mel_bank *self)
{
    for (size_t bin = 0; bin <= HALF_RADIX; bin++) {
        for (size_t first = 0; first < RADIX; first++) {
            complex_lanes sum = {0};
            for (size_t i = 0; i < RADIX; i++) {
                size_t turn = i * bin % RADIX * RADIX;
                const float *input = self->windowed[first + i * RADIX];
                for (size_t lane = 0; lane < MEL_BATCH; lane++) {
                    sum.real[lane] += input[lane] * self->cosines[turn];
                    sum.imaginary[lane] += input[lane] * self->sines[turn];
                }
            }
            self->parts[bin][first] = sum;
            if (bin == 0 || bin == HALF_RADIX)
                continue;
            for (size_t lane = 0; lane < MEL_BATCH; lane++)
                sum.imaginary[lane] = -sum.imaginary[lane];
            self->parts[RADIX - bin][first] = sum;
        }
    }
}

static void powers_find(mel_bank *self)
{
    for (size_t bin = 0; bin < BINS; bin++) {
        complex_lanes sum = {0};
        for (size_t first = 0; first < RADIX; first++) {
            const complex_lanes *part = &self->parts[bin % RADIX][first];
            float cosine = self->cosines[first * bin % MEL_FRAME_SAMPLES];
            float sine = self->sines[first * bin % MEL_FRAME_SAMPLES];
            for (size_t lane = 0; lane < MEL_BATCH; lane++) {
                sum.real[lane] += part->real[lane] * cosine - part->imaginary[lane] * sine;
                sum.imaginary[lane] += part->real[lane] * sine + part->imaginary[lane] * cosine;
            }
        }
        for (size_t lane = 0; lane < MEL_BATCH; lane++)
            self->powers[bin][lane] =
                sum.real[lane] * sum.real[lane] + sum.imaginary[lane] * sum.imaginary[lane];
    }
}

void mel_bank_apply(mel_bank *self, const float samples[MEL_BATCH_SAMPLES], float *energies)
{
    for (size_t i = 0; i < MEL_FRAME_SAMPLES; i++) {
        float window = 0.5f - 0.5f * self->cosines[i];
        for (size_t lane = 0; lane < MEL_BATCH; lane++)
            self->windowed[i][lane] = samples[lane * MEL_HOP_SAMPLES + i] * window;
    }
    parts_transform(self);
    powers_find(self);
    for (size_t band = 0; band < self->bands; band++) {
        lanes sum = {0};
        for (size_t bin = self->first_bins[band]; bin < self->end_bins[band]; bin++) {
            for (size_t lane = 0; lane < MEL_BATCH; lane++)
                sum[lane] += self->powers[bin][lane] * self->weights[band][bin];
        }
        for (size_t lane = 0; lane < MEL_BATCH; lane++)
            energies[lane * self->bands + band] = sum[lane];
    }
}
