/* The numbers, the order of the samplers, the seed and the limits, under every server's names. */
#include <math.h>

#include "base/numeric.h"
#include "base/sampling_settings.h"
#include "server/api/common/settings/biases.h"
#include "server/api/common/settings/settings.h"

enum {
    OPENAI_LARGEST_PENALTY = 2,
    LONGEST_SAMPLER_LIST = 512,
    UNTIL_CONTEXT_IS_FULL = -2,
};

/* ---- Numbers ---- */

/* Of two names for one setting the later here wins, and its own name wins over these. */
static const struct {
    const char *name;
    sampling_number which;
} synonyms[] = {
    {"rep_pen", SAMPLING_REPEAT_PENALTY},
    {"repetition_penalty", SAMPLING_REPEAT_PENALTY},
    {"repetition_context_size", SAMPLING_REPEAT_LAST_N},
    {"typical", SAMPLING_TYPICAL_P},
    {"typ_p", SAMPLING_TYPICAL_P},
    {"nsigma", SAMPLING_TOP_N_SIGMA},
    {"top_nsigma", SAMPLING_TOP_N_SIGMA},
};

/* llama-server and Ollama drop the fraction of what should be an integer. */
static double lenient_number(field given, bool whole)
{
    double value = field_number(given);
    return whole ? trunc(value) : value;
}

static bool read_number(field given, sampling_number which, api_kind api, baton_sampling *sampling)
{
    sampling_field row = sampling_fields[which];
    if (!given.value)
        return true;
    if (api_is_llama_like(api)) {
        double value = lenient_number(given, row.whole);
        if (row.clamped && !isnan(value))
            value = MAX(row.lowest, MIN(value, row.highest));
        /* To llama-server this is not off: it keeps one token. */
        if (api == API_LLAMA && which == SAMPLING_TYPICAL_P && value == 0)
            value = 1e-30;
        if (value >= row.lowest && value <= row.highest) {
            sampling_set(sampling, which, value);
            return true;
        }
    } else if (which == SAMPLING_PRESENCE_PENALTY || which == SAMPLING_FREQUENCY_PENALTY) {
        row.lowest = -OPENAI_LARGEST_PENALTY;
        row.highest = OPENAI_LARGEST_PENALTY;
    }
    int64_t whole = 0;
    float real = 0;
    if (row.whole ? !field_integer(given, (int64_t)row.lowest, (int64_t)row.highest, &whole)
                  : !field_float(given, row.lowest, row.highest, &real))
        return false;
    sampling_set(sampling, which, field_number(given));
    return true;
}

static bool read_numbers(const field *object, api_kind api, baton_sampling *sampling)
{
    /* vLLM's and transformers' penalty has no window. */
    if (settings_member(object, "repetition_penalty").value &&
        !settings_member(object, "repeat_penalty").value)
        sampling->repeat_last_n = -1;
    for (size_t i = 0; i < COUNT_OF(synonyms); i++) {
        if (!read_number(settings_member(object, synonyms[i].name), synonyms[i].which, api,
                         sampling))
            return false;
    }
    for (sampling_number which = 0; which < SAMPLING_NUMBER_COUNT; which++) {
        if (!read_number(settings_member(object, sampling_fields[which].name), which, api,
                         sampling))
            return false;
    }
    return true;
}

/* ---- Steps ---- */

static bool order_use(sampler_order order, chat_request *request, baton_error *error)
{
    baton_sampler *steps = arena_alloc(&request->memory, BATON_MAX_SAMPLERS, sizeof *steps);
    if (!steps)
        return error_no_memory(error);
    request->params.samplers = memcpy(steps, order.steps, sizeof order.steps);
    request->params.sampler_count = order.count;
    return true;
}

/* An array of names, a string of them as --samplers takes it, or a string of letters. */
static bool read_samplers(field list, chat_request *request)
{
    sampler_order order = {0};
    const char *text = "";
    bool known = true;
    if (field_is(list, json_type_string)) {
        if (!field_name(list, LONGEST_SAMPLER_LIST, &text))
            return false;
        known = strpbrk(text, ";,") ? sampler_order_add_names(&order, text)
                                    : sampler_order_add_letters(&order, text);
    } else if (!list.value || !field_require(list, json_type_array)) {
        return !list.value;
    }
    for (size_t i = 0; known && field_is(list, json_type_array) && i < field_length(list); i++) {
        if (!field_require(field_item(&list, i), json_type_string) ||
            !field_name(field_item(&list, i), LONGEST_SAMPLER_LIST, &text))
            return false;
        known = sampler_order_add(&order, text, strlen(text));
    }
    return known ? order_use(order, request, list.error)
                 : field_refuse(list, "may name up to %d of " SAMPLER_NAMES, BATON_MAX_SAMPLERS);
}

static bool read_steps(const field *object, chat_request *request)
{
    static const sampler_order greedy = {
        {BATON_SAMPLER_PENALTIES, BATON_SAMPLER_DRY, BATON_SAMPLER_TEMPERATURE}, 3};
    baton_sampling *sampling = &request->params.sampling;
    field wish = settings_member(object, "do_sample");
    bool samples = true, temperature_last = false;
    if (!field_bool(wish, &samples) ||
        !field_bool(settings_member(object, "temperature_last"), &temperature_last) ||
        (temperature_last && !order_use(sampler_order_of_llama, request, object->error)) ||
        !read_samplers(settings_member(object, "samplers"), request))
        return false;
    /* It overrules a default that is greedy, with transformers' own. */
    if (wish.value && sampling->temperature == 0 && !settings_member(object, "temperature").value)
        sampling->temperature = 1;
    if (!samples)
        sampling->temperature = sampling->dynatemp_range = 0;
    return samples || order_use(greedy, request, object->error);
}

static bool read_breaker_list(field list, chat_request *request)
{
    const char **texts = arena_alloc(&request->memory, DRY_MAX_BREAKERS, sizeof *texts);
    if (!texts)
        return error_no_memory(list.error);
    if (!field_is(list, json_type_array))
        return field_refuse(list, "must be an array of strings");
    size_t count = 0;
    for (size_t i = 0; i < field_length(list); i++) {
        const char *text = "";
        if (!field_name(field_item(&list, i), DRY_MAX_BREAKER_BYTES, &text))
            return false;
        size_t same = 0;
        while (same < count && strcmp(texts[same], text) != 0)
            same++;
        if (!*text || same < count)
            continue;
        if (count == DRY_MAX_BREAKERS)
            return field_refuse(list, "may hold %d different texts", DRY_MAX_BREAKERS);
        if (!(texts[count++] = arena_copy(&request->memory, text, strlen(text))))
            return error_no_memory(list.error);
    }
    request->params.dry_breakers = texts;
    request->params.dry_breaker_count = count;
    return true;
}

/* SillyTavern and text-generation-webui send the array's JSON as a string, the latter without its
 * brackets. Clients send it while DRY is off too, and then it is not looked at. */
static bool read_breakers(field list, chat_request *request)
{
    const char *text = "";
    if (!list.value || request->params.sampling.dry_multiplier == 0)
        return true;
    if (!field_is(list, json_type_string))
        return read_breaker_list(list, request);
    if (!field_name(list, 8 * (size_t)DRY_MAX_BREAKER_BYTES, &text))
        return false;
    if (text[strspn(text, " ")] != '[' && !(text = arena_printf(&request->memory, "[%s]", text)))
        return error_no_memory(list.error);
    json_parse(text, strlen(text), &list.value, NULL);
    bool ok = read_breaker_list(list, request);
    json_object_put(list.value);
    return ok;
}

/* ---- The seed and the limits ---- */

static bool read_seed(field seed, bool as_llama, baton_params *params)
{
    if (!seed.value)
        return true;
    double whole = lenient_number(seed, true);
    if (as_llama && field_is(seed, json_type_double) && fabs(whole) < 0x1p63)
        params->seed = (uint64_t)(int64_t)whole;
    else if (!field_bits(seed, &params->seed))
        return false;
    params->has_seed = !as_llama || (params->seed != UINT64_MAX && params->seed != UINT32_MAX);
    return true;
}

/* Mistral's name, SGLang's, and KoboldCpp's, for which -1 is random on any route. */
static bool read_seeds(const field *object, api_kind api, baton_params *params)
{
    return read_seed(settings_member(object, "random_seed"), false, params) &&
           read_seed(settings_member(object, "sampling_seed"), false, params) &&
           read_seed(settings_member(object, "seed"), api_is_llama_like(api), params) &&
           read_seed(settings_member(object, "sampler_seed"), true, params);
}

static bool read_num_predict(field limit, baton_params *params)
{
    bool ok = field_integer(limit, UNTIL_CONTEXT_IS_FULL, INT64_MAX, &params->max_tokens);
    /* Ollama heeds only a limit above 0. */
    if (limit.value && params->max_tokens < 1)
        params->max_tokens = -1;
    return ok;
}

/* Of two names the later wins, and Ollama's on its own routes. */
static bool read_limits(const field *object, api_kind api, baton_params *params)
{
    static const char *const names[] = {"max_output_tokens", "max_new_tokens", "n_predict",
                                        "max_tokens", "max_completion_tokens"};
    field num_predict = settings_member(object, "num_predict");
    int64_t least = params->min_tokens;
    bool ok = read_num_predict(num_predict, params);
    for (size_t i = 0; ok && i < COUNT_OF(names); i++)
        ok = settings_read_length(field_member(object, names[i]), params);
    ok = ok && (api != API_OLLAMA || read_num_predict(num_predict, params)) &&
         field_integer(settings_member(object, "min_new_tokens"), 0, INT32_MAX, &least) &&
         field_integer(settings_member(object, "min_tokens"), 0, INT32_MAX, &least) &&
         field_bool(settings_member(object, "ban_eos_token"), &params->ignore_eos) &&
         field_bool(settings_member(object, "ignore_eos"), &params->ignore_eos);
    params->min_tokens = (uint32_t)least;
    return ok;
}

static bool read_place(const field *object, api_kind api, chat_request *request)
{
    baton_params *params = &request->params;
    return extensions_refuse(object, api) && read_numbers(object, api, &params->sampling) &&
           read_steps(object, request) && read_seeds(object, api, params) &&
           read_limits(object, api, params) && biases_read(object, api, request);
}

bool settings_read_sampling(const field *body, api_kind api, chat_request *request)
{
    field options = field_member(body, "options");
    const field *own = api == API_OLLAMA ? &options : body;
    const field *other = api == API_OLLAMA ? body : &options;
    field breakers = settings_member(own, "dry_sequence_breakers");
    /* Not as Ollama's: out of its place, an empty list must not drop a Modelfile's stops. */
    return read_place(other, API_OLLAMA, request) && read_place(own, api, request) &&
           settings_read_stops(other, API_OPENAI, request) &&
           settings_read_stops(own, api, request) &&
           read_breakers(breakers.value ? breakers
                                        : settings_member(other, "dry_sequence_breakers"),
                         request);
}
