#include "cli/settings/compat_values.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/json_reader.h"
#include "base/numeric.h"
#include "base/text_list.h"
#include "chat/template/named_templates.h"

static bool assign_copy(const char *name, const char *text, cli_settings *settings,
                        baton_error *error)
{
    const char *copy = arena_printf(&settings->memory, "%s", text);
    return copy ? flag_assign(flag_named(name), copy, settings, error) : error_no_memory(error);
}

/* vLLM takes a file or the template itself; llama-server, that or the name of one of its own. */
bool translate_template(const char *value, cli_settings *settings, baton_error *error)
{
    if (file_exists(value))
        return flag_assign(flag_named("chat-template-file"), value, settings, error);
    settings->chat_template_file = NULL;
    settings->chat_template = value;
    if (strchr(value, '{') || named_template_find(value))
        return true;
    buffer names = {0};
    named_templates_list(&names);
    error_invalid(
        error, NULL,
        "'%.200s' is neither a file nor a template; leave the flag out to use the model's "
        "own, or name one of %s",
        value, buffer_string(&names));
    buffer_free(&names);
    return false;
}

bool translate_speculation(const char *value, cli_settings *settings, baton_error *error)
{
    json_object *config = NULL;
    if (!json_parse(value, strlen(value), &config, error))
        return false;
    const char *method = json_member_string(config, "method");
    const char *model = json_member_string(config, "model");
    json_object *count = json_member(config, "num_speculative_tokens");
    if (!method)
        method = model && strcmp(model, "ngram") != 0 ? "draft_model" : model;
    bool ok;
    if (method && (strcmp(method, "ngram") == 0 || strcmp(method, "suffix") == 0))
        ok = assign_copy("spec", "ngram", settings, error);
    else if (method && strstr(method, "mtp"))
        ok = assign_copy("spec", "mtp", settings, error);
    else if (method && model && strcmp(method, "draft_model") == 0)
        ok = assign_copy("model-draft", model, settings, error);
    else
        ok = error_invalid(error, NULL, "needs a draft model, or the method ngram, suffix or mtp");
    ok = ok && (!count || assign_copy("spec-max", json_object_get_string(count), settings, error));
    json_object_put(config);
    return ok;
}

bool translate_cache_type(const char *value, cli_settings *settings, baton_error *error)
{
    const char *type = strcmp(value, "auto") == 0 || strcmp(value, "float16") == 0 ? "f16" : value;
    return flag_assign(flag_named("cache-type-k"), type, settings, error) &&
           flag_assign(flag_named("cache-type-v"), type, settings, error);
}

/* To vLLM, 32k is 32,000 and 32K is 32,768. */
bool translate_length(const char *value, cli_settings *settings, baton_error *error)
{
    static const char units[] = "kKmM";
    static const uint32_t factors[] = {1000, 1 << 10, 1000 * 1000, 1 << 20};
    size_t digits = strspn(value, "0123456789");
    const char *unit =
        digits > 0 && strlen(value) == digits + 1 ? strchr(units, value[digits]) : NULL;
    char plain[32];
    if (unit)
        snprintf(plain, sizeof plain, "%.0f", strtod(value, NULL) * factors[unit - units]);
    return flag_assign(flag_named("max-model-len"), unit ? plain : value, settings, error);
}

static bool is_whole_number(const char *value)
{
    return !value[strspn(value, "0123456789")];
}

/* More guesses than baton makes would change no reply. */
bool translate_guesses(const char *value, cli_settings *settings, baton_error *error)
{
    if (!is_whole_number(value) || strtod(value, NULL) <= BATON_MAX_PROPOSAL)
        return flag_assign(flag_named("spec-max"), value, settings, error);
    settings->engine.spec_max = BATON_MAX_PROPOSAL;
    return true;
}

bool translate_verbosity(const char *value, cli_settings *settings, baton_error *error)
{
    static const log_level levels[] = {LOG_ERROR, LOG_ERROR, LOG_WARNING, LOG_INFO, LOG_DEBUG};
    if (!is_whole_number(value))
        return error_invalid(error, NULL, "'%s' is not a level from 0 up", value);
    settings->log_level = levels[MIN(strtoul(value, NULL, 10), COUNT_OF(levels) - 1)];
    return true;
}

bool translate_projector_offload(const char *value, cli_settings *settings, baton_error *error)
{
    /* It undoes --no-mmproj-offload, and leaves a GPU that was named. */
    const char *device = settings->engine.projector_device;
    bool is_off = device && (strcmp(device, "cpu") == 0 || strcmp(device, "none") == 0);
    return !is_off || flag_assign(flag_named("mmproj-device"), value, settings, error);
}

bool translate_token(const char *value, cli_settings *settings, baton_error *error)
{
    const char *token = flag_conceal(value, &settings->memory);
    return (token && setenv("HF_TOKEN", token, 1) == 0) || error_no_memory(error);
}

/* baton has one source of each kind, where llama-server has several. */
bool translate_spec_type(const char *value, cli_settings *settings, baton_error *error)
{
    static const char *const sources[][2] = {
        {"none", ""}, {"ngram-*", "ngram"}, {"draft-simple", "draft"}, {"draft-mtp", "mtp"}};
    buffer chosen = {0};
    bool ok = true;
    size_t length;
    for (const char *item; ok && (item = list_next(&value, &length));) {
        char type[32];
        snprintf(type, sizeof type, "%.*s", (int)length, item);
        size_t i = 0;
        while (i < COUNT_OF(sources) && fnmatch(sources[i][0], type, 0) != 0)
            i++;
        if (i == COUNT_OF(sources))
            ok = error_invalid(
                error, NULL, "baton has no '%s'; it has none, ngram-*, draft-simple and draft-mtp",
                type);
        else if (!strstr(buffer_string(&chosen), sources[i][1]))
            buffer_printf(&chosen, "%s%s", chosen.length ? "," : "", sources[i][1]);
    }
    ok = ok && assign_copy("spec", chosen.length ? chosen.bytes : "off", settings, error);
    buffer_free(&chosen);
    return ok;
}

/* Near its default it says only "what is there". Below that it keeps room for another program. */
bool check_gpu_share(const char *value, baton_error *error)
{
    return strtod(value, NULL) >= 0.8 ||
           error_invalid(error, NULL,
                         "baton cannot keep to a share of %s; leave it out, and bound the GPU's "
                         "memory with -c and -ngl",
                         value);
}

static bool refuse_gpu_choice(const char *value, baton_error *error)
{
    return error_invalid(error, NULL,
                         "'%s' keeps some GPUs free; leave it out, and name the others in --device",
                         value);
}

bool check_gpu_split(const char *value, baton_error *error)
{
    for (const char *at = value; *at; at += strcspn(at, ",/"), at += *at != '\0') {
        if (strtod(at, NULL) <= 0)
            return refuse_gpu_choice(value, error);
    }
    return true;
}

bool check_split_mode(const char *value, baton_error *error)
{
    return strcmp(value, "none") != 0 || refuse_gpu_choice(value, error);
}
