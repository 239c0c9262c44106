#include "catalog/system_fingerprint.h"

#include <stdio.h>
#include <time.h>

#include "base/numeric.h"

/* Hashing this much takes about as long as a short reply. Larger models' replies do not wait. */
#define AWAITED_BYTES (512 << 20)
#define SHOWN_BYTES 8

#define APPEND(out, value) buffer_append(out, &(value), sizeof(value))

/* With its size, so that no two lists run together. */
static void append_list(buffer *out, const void *items, size_t bytes)
{
    APPEND(out, bytes);
    buffer_append(out, items, bytes);
}

static void append_text(buffer *out, const char *text)
{
    append_list(out, text, text ? strlen(text) + 1 : 0);
}

/* Not the seed, which is the request's to match. */
static void append_defaults(const baton_params *params, buffer *out)
{
    APPEND(out, params->sampling);
    APPEND(out, params->max_tokens);
    APPEND(out, params->ignore_eos);
    append_list(out, params->samplers, params->sampler_count * sizeof *params->samplers);
    append_list(out, params->biases, params->bias_count * sizeof *params->biases);
    APPEND(out, params->dry_breaker_count);
    for (size_t i = 0; i < params->dry_breaker_count; i++)
        append_text(out, params->dry_breakers[i]);
    /* An empty list of either is not the same as none. */
    buffer_append_byte(out, (char)(!params->samplers + 2 * !params->dry_breakers));
    APPEND(out, params->stop_count);
    for (const baton_stop *stop = params->stops; stop < params->stops + params->stop_count; stop++)
        append_list(out, stop->bytes, stop->length);
}

static void append_chat_options(const chat_options *options, buffer *out)
{
    const int64_t numbers[] = {options->thinking,        options->thinking_budget,
                               options->reasoning_place, options->call_format,
                               options->prefill,         options->output.is_schema};
    APPEND(out, numbers);
    append_text(out, options->variables);
    append_text(out, options->output.text);
    append_text(out, options->preamble.system);
    for (size_t i = 0; i < options->preamble.example_count; i++) {
        append_text(out, options->preamble.examples[i].role);
        append_text(out, options->preamble.examples[i].content);
    }
}

/* An image that is not allowed may become a note in the prompt. */
static void append_image_limits(const chat_options *options, buffer *out)
{
    APPEND(out, options->max_images);
    APPEND(out, options->fetches_images);
    append_text(out, options->media_folder);
}

static bool reads_date(const char *source)
{
    static const char *const names[] = {"strftime_now", "date_string", "datetime",
                                        "current_date", "currentDate", "yesterdayDate"};
    for (size_t i = 0; source && i < COUNT_OF(names); i++) {
        if (strstr(source, names[i]))
            return true;
    }
    return false;
}

bool system_fingerprint_prepare(loaded_model *loaded, const server_options *options,
                                baton_error *error)
{
    const baton_info *info = loaded->model.info;
    chat_request request;
    buffer text = {0};
    loaded_model_init_request(loaded, &request);
    append_defaults(&request.params, &text);
    chat_request_free(&request);
    APPEND(&text, options->max_tokens); /* It also holds for a request that says -1. */
    append_chat_options(&loaded->model.options, &text);
    if (info->reads_images)
        append_image_limits(&loaded->model.options, &text);
    append_text(&text, info->chat_template);
    append_text(&text, info->tool_template);
    loaded->defaults = digest_extend(digest_start("served defaults"), text.bytes, text.length);
    loaded->is_dated = reads_date(info->chat_template) || reads_date(info->tool_template);
    bool made = !text.failed;
    buffer_free(&text);
    if (info->purpose == BATON_PURPOSE_GENERATE)
        baton_get_fingerprint(loaded->model.engine, false, &(baton_fingerprint){{0}});
    return made || error_no_memory(error);
}

system_fingerprint system_fingerprint_of(const loaded_model *loaded, const baton_params *params)
{
    system_fingerprint result = {""};
    baton_fingerprint of_engine;
    if (!baton_get_fingerprint(loaded->model.engine,
                               loaded->model.info->whole_weight_bytes <= AWAITED_BYTES, &of_engine))
        return result;
    digest whole = digest_extend(loaded->defaults, &of_engine, sizeof of_engine);
    if (params->adapter_count > 0)
        whole = digest_extend(whole, params->adapters,
                              params->adapter_count * sizeof *params->adapters);
    if (loaded->is_dated) {
        struct tm now;
        localtime_r(&(time_t){time(NULL)}, &now);
        whole = digest_extend(whole, (int[]){now.tm_year, now.tm_yday}, 2 * sizeof(int));
    }
    size_t length = (size_t)snprintf(result.text, sizeof result.text, "baton-" BATON_VERSION "-");
    for (size_t i = 0; i < SHOWN_BYTES; i++, length += 2)
        snprintf(result.text + length, sizeof result.text - length, "%02x", whole.bytes[i]);
    return result;
}
