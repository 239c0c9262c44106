#include "sample/settings.h"

#include <float.h>
#include <math.h>

#include "base/numeric.h"

static bool numbers_check(const baton_sampling *sampling, baton_error *error)
{
    for (sampling_number which = 0; which < SAMPLING_NUMBER_COUNT; which++) {
        const sampling_field *row = &sampling_fields[which];
        double value = sampling_get(sampling, which);
        /* These two go further in a program than in a request. */
        bool divides = which == SAMPLING_REPEAT_PENALTY;
        double lowest = divides ? FLT_TRUE_MIN : row->lowest;
        double highest = divides || which == SAMPLING_TEMPERATURE ? FLT_MAX : row->highest;
        if (!(value >= lowest && value <= highest))
            return error_invalid(error, row->name, "%s is %g, but must be from %g to %g", row->name,
                                 value, lowest, highest);
    }
    return true;
}

bool sampling_check(const baton_params *params, uint32_t size, baton_error *error)
{
    if (params->top_logprobs > BATON_MAX_TOP_LOGPROBS)
        return error_invalid(error, "top_logprobs", "top_logprobs is %u, but must be at most %d",
                             params->top_logprobs, BATON_MAX_TOP_LOGPROBS);
    for (size_t i = 0; i < params->bias_count; i++) {
        baton_bias entry = params->biases[i];
        if ((uint32_t)entry.token >= size)
            return error_invalid(error, "logit_bias",
                                 "logit_bias names token %d, but ids run from 0 to %u", entry.token,
                                 size - 1);
        if (!(fabsf(entry.bias) <= SAMPLING_LARGEST_BIAS || entry.bias == -INFINITY))
            return error_invalid(
                error, "logit_bias", "logit_bias for token %d is %g, but must be from -%g to %g",
                entry.token, entry.bias, SAMPLING_LARGEST_BIAS, SAMPLING_LARGEST_BIAS);
    }
    if (params->samplers && params->sampler_count > BATON_MAX_SAMPLERS)
        return error_invalid(error, "samplers", "samplers may have %d steps", BATON_MAX_SAMPLERS);
    for (size_t i = 0; params->samplers && i < params->sampler_count; i++) {
        if ((uint32_t)params->samplers[i] > BATON_SAMPLER_XTC)
            return error_invalid(error, "samplers", "samplers holds an unknown step");
    }
    return numbers_check(&params->sampling, error);
}

sampler_order sampling_steps(const baton_params *params)
{
    const sampler_order *usual = sampler_order_usual(&params->sampling);
    const baton_sampler *steps = params->samplers ? params->samplers : usual->steps;
    size_t count = params->samplers ? params->sampler_count : usual->count;
    sampler_order order = {0};
    for (size_t i = 0; i < count; i++) {
        if (sampler_is_on(&params->sampling, steps[i]))
            order.steps[order.count++] = steps[i];
    }
    return order;
}
