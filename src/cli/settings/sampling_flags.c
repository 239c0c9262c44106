#include "cli/settings/sampling_flags.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#include "cli/settings/reply_flags.h"

static bool settle_order(cli_settings *settings, baton_error *error)
{
    sampling_defaults *chosen = &settings->http.sampling;
    const char *names = settings->sampler_names, *letters = settings->sampler_letters;
    chosen->has_order = names || letters;
    if (names && letters)
        return error_invalid(error, "sampling-seq", "cannot be combined with --samplers");
    if (names && !sampler_order_add_names(&chosen->order, names))
        return error_invalid(error, "samplers", "may name up to %d of " SAMPLER_NAMES,
                             BATON_MAX_SAMPLERS);
    return !letters || sampler_order_add_letters(&chosen->order, letters) ||
           error_invalid(error, "sampling-seq", "may have up to %d of the letters edskypmxti",
                         BATON_MAX_SAMPLERS);
}

static bool settle_breakers(cli_settings *settings, baton_error *error)
{
    sampling_defaults *chosen = &settings->http.sampling;
    const text_list *given = &settings->dry_breakers;
    if (given->count == 0)
        return true;
    const char **texts = arena_alloc(&settings->memory, given->count, sizeof *texts);
    if (!texts)
        return error_no_memory(error);
    size_t count = 0, bytes = 0;
    for (size_t i = 0; i < given->count; i++) {
        size_t length = 0;
        if (strcmp(given->items[i], "none") == 0)
            count = bytes = 0;
        else if (!(texts[count++] = reply_flags_unescape(settings, given->items[i], &length)))
            return error_no_memory(error);
        bytes += length;
    }
    chosen->dry_breakers = texts;
    chosen->dry_breaker_count = count;
    return (count <= DRY_MAX_BREAKERS && bytes <= DRY_MAX_BREAKER_BYTES) ||
           error_invalid(error, "dry-sequence-breaker", "may give %d texts, of %d bytes in all",
                         DRY_MAX_BREAKERS, DRY_MAX_BREAKER_BYTES);
}

static bool parse_bias(const char *text, baton_bias *entry)
{
    char *sign, *end;
    long long token = strtoll(text, &sign, 10);
    double bias = strtod(sign, &end);
    if (!isdigit((unsigned char)*text) || token > INT32_MAX || (*sign != '+' && *sign != '-') ||
        *end || !(fabs(bias) <= SAMPLING_LARGEST_BIAS || bias == -INFINITY))
        return false;
    *entry = (baton_bias){(baton_token)token, (float)bias};
    return true;
}

static bool settle_biases(cli_settings *settings, baton_error *error)
{
    const text_list *given = &settings->biases;
    baton_bias *biases = arena_alloc(&settings->memory, given->count + 1, sizeof *biases);
    if (!biases)
        return error_no_memory(error);
    for (size_t i = 0; i < given->count; i++) {
        if (!parse_bias(given->items[i], &biases[i]))
            return error_invalid(error, "logit-bias",
                                 "'%s' is not a token id and a signed bias, such as 15043+1 or "
                                 "15043-inf",
                                 given->items[i]);
    }
    settings->http.sampling.biases = biases;
    settings->http.sampling.bias_count = given->count;
    return true;
}

bool sampling_flags_settle(cli_settings *settings, baton_error *error)
{
    return settle_order(settings, error) && settle_breakers(settings, error) &&
           settle_biases(settings, error);
}
