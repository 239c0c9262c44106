/* The settings of baton_sampling and its steps, by name. Requests, flags, Modelfiles and models'
 * files all spell them, and all go by these tables. */
#pragma once

#include "base/error.h"

#define DRY_LONGEST_REPEAT 1024 /* Tokens. A longer one counts as this long. */
#define DRY_MAX_BREAKERS 64
#define DRY_MAX_BREAKER_BYTES 2048 /* Of all together. */
#define SAMPLING_LARGEST_BIAS 1e9

typedef enum {
    SAMPLING_TEMPERATURE,
    SAMPLING_TOP_K,
    SAMPLING_TOP_P,
    SAMPLING_MIN_P,
    SAMPLING_REPEAT_PENALTY,
    SAMPLING_REPEAT_LAST_N,
    SAMPLING_PRESENCE_PENALTY,
    SAMPLING_FREQUENCY_PENALTY,
    SAMPLING_TYPICAL_P,
    SAMPLING_TOP_N_SIGMA,
    SAMPLING_XTC_PROBABILITY,
    SAMPLING_XTC_THRESHOLD,
    SAMPLING_MIN_KEEP,
    SAMPLING_DYNATEMP_RANGE,
    SAMPLING_DYNATEMP_EXPONENT,
    SAMPLING_DRY_MULTIPLIER,
    SAMPLING_DRY_BASE,
    SAMPLING_DRY_ALLOWED_LENGTH,
    SAMPLING_DRY_PENALTY_LAST_N,
    SAMPLING_NUMBER_COUNT,
} sampling_number;

typedef struct {
    const char *name;
    size_t offset;
    double lowest, highest;
    double usual;
    bool whole;
    bool clamped; /* llama-server takes a value out of range as the nearest one. */
} sampling_field;

extern const sampling_field sampling_fields[SAMPLING_NUMBER_COUNT];

/* For a model whose files say nothing. */
baton_sampling sampling_usual(void);
double sampling_get(const baton_sampling *sampling, sampling_number which);
/* `value` is in the field's range. As in llama-server and Ollama, a repeat penalty of 0 is off, and
 * a DRY base below 1 leaves the one in force. */
void sampling_set(baton_sampling *sampling, sampling_number which, double value);

/* ---- The order of the steps ---- */

#define SAMPLER_NAMES \
    "penalties, dry, top_n_sigma, top_k, typ_p, top_p, min_p, xtc, temperature and infill"

typedef struct {
    baton_sampler steps[BATON_MAX_SAMPLERS];
    size_t count;
} sampler_order;

extern const sampler_order sampler_order_of_transformers; /* The temperature before the filters. */
extern const sampler_order sampler_order_of_llama;        /* The temperature last. */

/* Whether the step would do anything. */
bool sampler_is_on(const baton_sampling *sampling, baton_sampler step);
/* For a request that names none. */
const sampler_order *sampler_order_usual(const baton_sampling *sampling);
const char *sampler_name(baton_sampler step);
/* Each of these appends, and is false for an unknown step or too many. A name is llama.cpp's, in
 * any case, with or without '_' and '-'. Those of its steps that baton lacks are passed over, since
 * their settings must be off. */
bool sampler_order_add(sampler_order *order, const char *name, size_t length);
/* With ';' or ',' between. */
bool sampler_order_add_names(sampler_order *order, const char *names);
bool sampler_order_add_letters(sampler_order *order, const char *letters);
