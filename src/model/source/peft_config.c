#include "model/source/peft_config.h"

#include <math.h>
#include <pcre2.h>
#include <stdlib.h>

#include "base/numeric.h"
#include "model/source/source.h"

#define PEFT_DEFAULT 8 /* Of both r and lora_alpha. */
#define MATCH_LIMIT 100000

/* ---- What is refused ---- */

/* These are read below, show in the tensors, or matter only in training. With fan_in_fan_out the
 * model's matrix is transposed, but the factors are not. */
static const char *const harmless[] = {
    "peft_type",
    "r",
    "lora_alpha",
    "rank_pattern",
    "alpha_pattern",
    "use_rslora",
    "target_modules",
    "exclude_modules",
    "layers_to_transform",
    "layers_pattern",
    "fan_in_fan_out",
    "ensure_weight_tying",
    "auto_mapping",
    "base_model_name_or_path",
    "revision",
    "task_type",
    "inference_mode",
    "peft_version",
    "lora_dropout",
    "megatron_config",
    "megatron_core",
    "qalora_group_size",
    "runtime_config",
    "eva_config",
    "velora_config",
    "merge_weights",
    "loftq_config",
    "corda_config",
    "astra_config",
    "lora_ga_config",
};

static const struct {
    const char *key;
    const char *feature;
} features[] = {
    {"use_dora", "DoRA"},
    {"alora_invocation_tokens", "aLoRA"},
    {"invocation_string", "aLoRA"},
    {"use_qalora", "QA-LoRA"},
    {"modules_to_save", "modules that were trained whole"},
    {"trainable_token_indices", "tokens that were trained whole"},
    {"bias", "trained biases"},
    {"lora_bias", "trained biases"},
    {"layer_replication", "repeated layers"},
    {"target_parameters", "adapters of experts"},
    {"init_lora_weights", "an adapter whose start also changed the model's weights"},
};

static bool is_listed(const char *name, const char *const *list, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(name, list[i]) == 0)
            return true;
    }
    return false;
}

static bool is_off(const char *key, json_object *value)
{
    static const char *const plain_starts[] = {"true", "gaussian", "eva", "orthogonal", "mica"};
    if (json_object_is_type(value, json_type_array))
        return json_object_array_length(value) == 0;
    if (!value || setting_is_neutral(value, 0))
        return true;
    const char *text = json_object_get_string(value);
    if (strcmp(key, "init_lora_weights") == 0)
        return is_listed(text, plain_starts, COUNT_OF(plain_starts));
    return strcmp(text, "none") == 0;
}

bool peft_config_check(json_object *config, baton_error *error)
{
    const char *type = json_member_string(config, "peft_type");
    if (!type || strcmp(type, "LORA") != 0)
        return error_set(error, BATON_ERROR_UNSUPPORTED, "peft_type is %.40s, and baton runs LORA",
                         type ? type : "missing");
    json_object_iter member;
    json_object_object_foreachC(config, member)
    {
        if (is_listed(member.key, harmless, COUNT_OF(harmless)) || is_off(member.key, member.val))
            continue;
        const char *feature = "that";
        for (size_t i = 0; i < COUNT_OF(features); i++)
            feature = strcmp(member.key, features[i].key) == 0 ? features[i].feature : feature;
        return error_set(error, BATON_ERROR_UNSUPPORTED,
                         "%.80s is %.80s, and baton does not run %s; merge the adapter into its "
                         "model",
                         member.key, json_object_to_json_string(member.val), feature);
    }
    return true;
}

/* ---- Scales ---- */

typedef struct {
    const char *usual_key;
    const char *pattern_key;
    number_range range;
} patterned_setting;

static bool number_check(json_object *value, const char *key, number_range range,
                         baton_error *error)
{
    return number_in_range(value, range) ||
           error_set(error, BATON_ERROR_MODEL, "%s has %.40s, where a number from %g to %g belongs",
                     key, json_object_to_json_string(value), range.least, range.most);
}

/* Gives the number to each module that has none yet, and whose last parts match the pattern. */
static bool pattern_apply(const char *pattern, double number, const adapter_entry *entries,
                          uint32_t count, double *numbers, baton_error *error)
{
    buffer text = {0};
    buffer_printf(&text, "(.*\\.)?(%s)$", pattern);
    int code;
    PCRE2_SIZE offset;
    pcre2_code *compiled = pcre2_compile((PCRE2_SPTR)buffer_string(&text), text.length,
                                         PCRE2_ANCHORED, &code, &offset, NULL);
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    pcre2_match_context *limits = pcre2_match_context_create(NULL);
    bool has_memory = !text.failed && match && limits;
    bool ok = has_memory && compiled && pcre2_set_match_limit(limits, MATCH_LIMIT) == 0;
    for (uint32_t i = 0; ok && i < count; i++) {
        if (!isnan(numbers[i]))
            continue;
        int result = pcre2_match(compiled, (PCRE2_SPTR)entries[i].module, PCRE2_ZERO_TERMINATED, 0,
                                 0, match, limits);
        numbers[i] = result >= 0 ? number : NAN;
        ok = result >= PCRE2_ERROR_NOMATCH;
    }
    pcre2_match_context_free(limits);
    pcre2_match_data_free(match);
    pcre2_code_free(compiled);
    buffer_free(&text);
    if (!has_memory)
        return error_no_memory(error);
    return ok || error_set(error, BATON_ERROR_MODEL,
                           "the pattern \"%.80s\" is malformed, or too costly to match", pattern);
}

/* By entry. The first pattern that matches wins. */
static bool numbers_read(json_object *config, patterned_setting setting,
                         const adapter_entry *entries, uint32_t count, double *numbers,
                         baton_error *error)
{
    json_object *usual = json_member(config, setting.usual_key);
    json_object *patterns = json_member(config, setting.pattern_key);
    if (usual && !number_check(usual, setting.usual_key, setting.range, error))
        return false;
    if (patterns && !json_object_is_type(patterns, json_type_object))
        return error_set(error, BATON_ERROR_MODEL, "%s is not an object", setting.pattern_key);
    for (uint32_t i = 0; i < count; i++)
        numbers[i] = NAN;
    json_object_iter member;
    if (patterns) {
        json_object_object_foreachC(patterns, member)
        {
            if (!number_check(member.val, setting.pattern_key, setting.range, error) ||
                !pattern_apply(member.key, json_object_get_double(member.val), entries, count,
                               numbers, error))
                return false;
        }
    }
    for (uint32_t i = 0; i < count; i++) {
        if (isnan(numbers[i]))
            numbers[i] = usual ? json_object_get_double(usual) : PEFT_DEFAULT;
    }
    return true;
}

bool peft_config_scale(json_object *config, adapter_entry *entries, uint32_t count,
                       baton_error *error)
{
    static const patterned_setting rank = {"r", "rank_pattern", {1, UINT32_MAX, true}};
    static const patterned_setting alpha = {
        "lora_alpha", "alpha_pattern", {-PEFT_MAX_ALPHA, PEFT_MAX_ALPHA, false}};
    double *ranks = calloc(2 * (size_t)count + 1, sizeof *ranks);
    if (!ranks)
        return error_no_memory(error);
    double *alphas = ranks + count;
    bool is_stabilised = json_object_get_boolean(json_member(config, "use_rslora"));
    bool ok = numbers_read(config, rank, entries, count, ranks, error) &&
              numbers_read(config, alpha, entries, count, alphas, error);
    for (uint32_t i = 0; ok && i < count; i++) {
        low_rank *term = &entries[i].term;
        if (entries[i].copy)
            continue;
        term->scale = (float)(alphas[i] / (is_stabilised ? sqrt(ranks[i]) : ranks[i]));
        ok = ranks[i] == low_rank_size(term) ||
             error_set(error, BATON_ERROR_MODEL, "gives %s rank %.0f, but its tensors have %u",
                       entries[i].module, ranks[i], low_rank_size(term));
    }
    free(ranks);
    return ok;
}
