/* llama-server's -ot, where it says what --cpu-moe or --n-cpu-moe would. People spell that in many
 * ways, so a pattern is judged by the names of GGUF tensors that it matches. */
#include <pcre2.h>
#include <stdio.h>
#include <strings.h>

#include "base/numeric.h"
#include "base/text_list.h"
#include "cli/settings/compat_values.h"

#define TRIED_LAYERS 100 /* Patterns for "all" often take any number of one or two digits. */
#define BUFFER_SUFFIX "=CPU"

static const char *const expert_stems[] = {"ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"};
static const char *const other_stems[] = {
    "attn_norm",   "attn_q",       "attn_k",       "attn_v",         "attn_qkv",
    "attn_output", "ssm_out",      "ffn_norm",     "ffn_gate",       "ffn_up",
    "ffn_down",    "ffn_gate_inp", "ffn_up_shexp", "ffn_gate_shexp", "ffn_down_shexp"};
static const char *const outer_names[] = {"token_embd.weight", "per_layer_token_embd.weight",
                                          "output.weight"};

enum {
    ALL_STEMS = (1 << COUNT_OF(expert_stems)) - 1
};

typedef struct {
    pcre2_code *code;
    pcre2_match_data *found;
} pattern;

static bool name_matches(pattern given, const char *name)
{
    return pcre2_match(given.code, (PCRE2_SPTR)name, PCRE2_ZERO_TERMINATED, 0, 0, given.found,
                       NULL) >= 0;
}

/* A bit for each. */
static uint32_t stems_matched(pattern given, uint32_t layer, const char *const *stems, size_t count)
{
    uint32_t matched = 0;
    for (size_t i = 0; i < count; i++) {
        char name[64];
        snprintf(name, sizeof name, "blk.%u.%s.weight", layer, stems[i]);
        matched |= (uint32_t)name_matches(given, name) << i;
    }
    return matched;
}

/* Adds the experts' stems that PATTERN=CPU matches to those of each layer. False if it is of
 * another form, or matches anything else. */
static bool override_read(const char *text, size_t length, uint32_t *stems)
{
    size_t suffix = strlen(BUFFER_SUFFIX);
    if (length <= suffix || strncasecmp(text + length - suffix, BUFFER_SUFFIX, suffix) != 0)
        return false;
    int problem;
    PCRE2_SIZE place;
    pattern given = {pcre2_compile((PCRE2_SPTR)text, length - suffix, 0, &problem, &place, NULL),
                     pcre2_match_data_create(1, NULL)};
    bool ok = given.code && given.found;
    for (size_t i = 0; ok && i < COUNT_OF(outer_names); i++)
        ok = !name_matches(given, outer_names[i]);
    for (uint32_t layer = 0; ok && layer < TRIED_LAYERS; layer++) {
        stems[layer] |= stems_matched(given, layer, expert_stems, COUNT_OF(expert_stems));
        ok = stems_matched(given, layer, other_stems, COUNT_OF(other_stems)) == 0;
    }
    pcre2_match_data_free(given.found);
    pcre2_code_free(given.code);
    return ok;
}

/* How many first layers have all their experts named, if nothing else is; or else 0. */
static uint32_t first_layers_named(const char *overrides)
{
    uint32_t stems[TRIED_LAYERS] = {0};
    size_t length;
    for (const char *item; (item = list_next(&overrides, &length));) {
        if (!override_read(item, length, stems))
            return 0;
    }
    uint32_t count = 0;
    while (count < TRIED_LAYERS && stems[count] == ALL_STEMS)
        count++;
    for (uint32_t layer = count; layer < TRIED_LAYERS; layer++) {
        if (stems[layer] != 0)
            return 0;
    }
    return count;
}

bool translate_overrides(const char *value, cli_settings *settings, baton_error *error)
{
    (void)error;
    baton_options *engine = &settings->engine;
    uint32_t count = first_layers_named(value);
    if (count == TRIED_LAYERS)
        engine->cpu_experts = true;
    else
        engine->cpu_expert_layers = MAX(engine->cpu_expert_layers, count);
    return count > 0 || compat_ignore("--override-tensor", settings);
}
