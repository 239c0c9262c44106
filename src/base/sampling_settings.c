#include "base/sampling_settings.h"

#include <ctype.h>

#include "base/numeric.h"

#define IS_WHOLE(value) _Generic(value, int32_t : true, float : false)
#define FIELD(field, low, high, value)                                                             \
    .name = #field, .offset = offsetof(baton_sampling, field), .lowest = (low), .highest = (high), \
    .usual = (value), .whole = IS_WHOLE((baton_sampling){0}.field)
#define CLAMPED .clamped = true

const sampling_field sampling_fields[SAMPLING_NUMBER_COUNT] = {
    /* At 1, with no filter, a small model often wanders off the question. */
    [SAMPLING_TEMPERATURE] = {FIELD(temperature, 0, 100, 0.6), CLAMPED},
    [SAMPLING_TOP_K] = {FIELD(top_k, -1, INT32_MAX, 0), CLAMPED},
    [SAMPLING_TOP_P] = {FIELD(top_p, 0, 1, 1), CLAMPED},
    [SAMPLING_MIN_P] = {FIELD(min_p, 0, 1, 0), CLAMPED},
    [SAMPLING_REPEAT_PENALTY] = {FIELD(repeat_penalty, 0, 100, 1)},
    [SAMPLING_REPEAT_LAST_N] = {FIELD(repeat_last_n, -1, INT32_MAX, 64)},
    [SAMPLING_PRESENCE_PENALTY] = {FIELD(presence_penalty, -100, 100, 0)},
    [SAMPLING_FREQUENCY_PENALTY] = {FIELD(frequency_penalty, -100, 100, 0)},
    [SAMPLING_TYPICAL_P] = {FIELD(typical_p, 0, 1, 1), CLAMPED},
    [SAMPLING_TOP_N_SIGMA] = {FIELD(top_n_sigma, -1, 1000, -1), CLAMPED},
    [SAMPLING_XTC_PROBABILITY] = {FIELD(xtc_probability, 0, 1, 0), CLAMPED},
    [SAMPLING_XTC_THRESHOLD] = {FIELD(xtc_threshold, 0, 1, 0.1), CLAMPED},
    [SAMPLING_MIN_KEEP] = {FIELD(min_keep, 0, INT32_MAX, 0)},
    [SAMPLING_DYNATEMP_RANGE] = {FIELD(dynatemp_range, 0, 100, 0), CLAMPED},
    [SAMPLING_DYNATEMP_EXPONENT] = {FIELD(dynatemp_exponent, 0, 100, 1)},
    [SAMPLING_DRY_MULTIPLIER] = {FIELD(dry_multiplier, 0, 1e6, 0)},
    [SAMPLING_DRY_BASE] = {FIELD(dry_base, 0, 1e6, 1.75)},
    [SAMPLING_DRY_ALLOWED_LENGTH] = {FIELD(dry_allowed_length, 0, DRY_LONGEST_REPEAT, 2)},
    [SAMPLING_DRY_PENALTY_LAST_N] = {FIELD(dry_penalty_last_n, -1, INT32_MAX, 64)},
};

baton_sampling sampling_usual(void)
{
    baton_sampling sampling = {0};
    for (sampling_number which = 0; which < SAMPLING_NUMBER_COUNT; which++)
        sampling_set(&sampling, which, sampling_fields[which].usual);
    return sampling;
}

double sampling_get(const baton_sampling *sampling, sampling_number which)
{
    const void *place = (const char *)sampling + sampling_fields[which].offset;
    return sampling_fields[which].whole ? (double)*(const int32_t *)place
                                        : (double)*(const float *)place;
}

void sampling_set(baton_sampling *sampling, sampling_number which, double value)
{
    void *place = (char *)sampling + sampling_fields[which].offset;
    if (which == SAMPLING_DRY_BASE && value < 1)
        return;
    if (which == SAMPLING_REPEAT_PENALTY && value == 0)
        value = 1;
    if (sampling_fields[which].whole)
        *(int32_t *)place = (int32_t)value;
    else
        *(float *)place = (float)value;
}

/* ---- The order of the steps ---- */

const sampler_order sampler_order_of_transformers = {
    {BATON_SAMPLER_PENALTIES, BATON_SAMPLER_DRY, BATON_SAMPLER_TEMPERATURE,
     BATON_SAMPLER_TOP_N_SIGMA, BATON_SAMPLER_TOP_K, BATON_SAMPLER_TOP_P, BATON_SAMPLER_MIN_P,
     BATON_SAMPLER_TYPICAL_P, BATON_SAMPLER_XTC},
    9};

const sampler_order sampler_order_of_llama = {
    {BATON_SAMPLER_PENALTIES, BATON_SAMPLER_DRY, BATON_SAMPLER_TOP_N_SIGMA, BATON_SAMPLER_TOP_K,
     BATON_SAMPLER_TYPICAL_P, BATON_SAMPLER_TOP_P, BATON_SAMPLER_MIN_P, BATON_SAMPLER_XTC,
     BATON_SAMPLER_TEMPERATURE},
    9};

bool sampler_is_on(const baton_sampling *sampling, baton_sampler step)
{
    switch (step) {
    case BATON_SAMPLER_PENALTIES:
        return sampling->repeat_penalty != 1 || sampling->presence_penalty != 0 ||
               sampling->frequency_penalty != 0;
    case BATON_SAMPLER_TEMPERATURE:
        return sampling->temperature != 1 || sampling->dynatemp_range > 0;
    case BATON_SAMPLER_TOP_K:
        return sampling->top_k > 0;
    case BATON_SAMPLER_TOP_P:
        return sampling->top_p < 1;
    case BATON_SAMPLER_MIN_P:
        return sampling->min_p > 0;
    case BATON_SAMPLER_DRY:
        return sampling->dry_multiplier > 0 && sampling->dry_base >= 1 &&
               sampling->dry_penalty_last_n != 0;
    case BATON_SAMPLER_TOP_N_SIGMA:
        return sampling->top_n_sigma > 0;
    case BATON_SAMPLER_TYPICAL_P:
        return sampling->typical_p > 0 && sampling->typical_p < 1;
    case BATON_SAMPLER_XTC:
        return sampling->xtc_probability > 0 && sampling->xtc_threshold <= 0.5f;
    default:
        return true;
    }
}

/* llama.cpp's filters are tuned for chances that no temperature has touched. */
const sampler_order *sampler_order_usual(const baton_sampling *sampling)
{
    bool as_llama = sampler_is_on(sampling, BATON_SAMPLER_TOP_N_SIGMA) ||
                    sampler_is_on(sampling, BATON_SAMPLER_TYPICAL_P) ||
                    sampler_is_on(sampling, BATON_SAMPLER_XTC) || sampling->dynatemp_range > 0;
    return as_llama ? &sampler_order_of_llama : &sampler_order_of_transformers;
}

/* By baton_sampler, and then those that baton lacks. */
static const struct {
    char letter;
    const char *names[4];
} steps[] = {
    [BATON_SAMPLER_PENALTIES] = {'e', {"penalties"}},
    [BATON_SAMPLER_TEMPERATURE] = {'t', {"temperature", "temp"}},
    [BATON_SAMPLER_TOP_K] = {'k', {"top_k"}},
    [BATON_SAMPLER_TOP_P] = {'p', {"top_p", "nucleus"}},
    [BATON_SAMPLER_MIN_P] = {'m', {"min_p"}},
    [BATON_SAMPLER_INFILL] = {'i', {"infill"}},
    [BATON_SAMPLER_DRY] = {'d', {"dry"}},
    [BATON_SAMPLER_TOP_N_SIGMA] = {'s', {"top_n_sigma"}},
    [BATON_SAMPLER_TYPICAL_P] = {'y', {"typ_p", "typ", "typical_p", "typical"}},
    [BATON_SAMPLER_XTC] = {'x', {"xtc"}},
    {'f', {"tfs_z", "tfs"}},
    {'a', {"adaptive_p"}},
};

const char *sampler_name(baton_sampler step)
{
    return steps[step].names[0];
}

static bool order_append(sampler_order *order, size_t step)
{
    if (step > BATON_SAMPLER_XTC)
        return step < COUNT_OF(steps);
    if (order->count == BATON_MAX_SAMPLERS)
        return false;
    order->steps[order->count++] = (baton_sampler)step;
    return true;
}

static bool is_spelt(const char *known, const char *name, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (name[i] == '_' || name[i] == '-' || name[i] == ' ')
            continue;
        known += *known == '_';
        if (!*known || *known++ != tolower((unsigned char)name[i]))
            return false;
    }
    return !*known;
}

bool sampler_order_add(sampler_order *order, const char *name, size_t length)
{
    for (size_t step = 0; step < COUNT_OF(steps); step++) {
        for (size_t i = 0; i < COUNT_OF(steps->names) && steps[step].names[i]; i++) {
            if (is_spelt(steps[step].names[i], name, length))
                return order_append(order, step);
        }
    }
    return false;
}

bool sampler_order_add_names(sampler_order *order, const char *names)
{
    for (size_t length; *(names += strspn(names, ";, ")); names += length) {
        length = strcspn(names, ";,");
        if (!sampler_order_add(order, names, length))
            return false;
    }
    return true;
}

bool sampler_order_add_letters(sampler_order *order, const char *letters)
{
    for (; *letters; letters++) {
        size_t step = 0;
        while (step < COUNT_OF(steps) && steps[step].letter != *letters)
            step++;
        if (!order_append(order, step))
            return false;
    }
    return true;
}
