#include "model/source/ollama.h"

#include <fnmatch.h>
#include <string.h>

#include "base/numeric.h"

typedef struct {
    const char *theirs;
    const char *usual;
} renaming;

static const renaming architectures[] = {
    {"glm4moelite", "deepseek2"},
    {"gptoss", "gpt-oss"},
};

static const renaming keys[] = {
    {"norm_top_k_prob", "expert_weights_norm"},
    {"rope.global.freq_base", "rope.freq_base"},
    {"rope.local.freq_base", "rope.freq_base_swa"},
    {"rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast"},
    {"rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow"},
    {"rope.scaling.extrapolation_factor", "rope.scaling.yarn_ext_factor"},
    {"rope.scaling_beta", "attention.temperature_scale"},
    {"rope.scale_linear", "rope.scaling.factor"}, /* This one is from llama.cpp's first files. */
};

/* By the end of a name, after its layer. */
static const struct {
    const char *architecture; /* A shell pattern. */
    renaming name;
} tensors[] = {
    {"*", {"lm_head.weight", "output.weight"}},
    {"gemma4", {"ffn_gate_inp.per_expert_scale", "ffn_down_exps.scale"}},
    {"gptoss", {"attn_out.weight", "attn_output.weight"}},
    {"gptoss", {"attn_out.bias", "attn_output.bias"}},
    {"gptoss", {"attn_sinks", "attn_sinks.weight"}},
    {"gptoss", {"ffn_norm.weight", "post_attention_norm.weight"}},
    {"lfm2*", {"output_norm.weight", "token_embd_norm.weight"}},
    {"nemotron_h*", {"ffn_latent_in.weight", "ffn_latent_down.weight"}},
    {"nemotron_h*", {"ffn_latent_out.weight", "ffn_latent_up.weight"}},
    {"qwen3*", {"ssm_dt", "ssm_dt.bias"}},
};

/* It writes 0 or "" where a config has nothing, which none of these can mean. */
static const char *const zero_when_unset[] = {
    "attention.key_length",
    "attention.value_length",
    "rope.scaling.type",
    "rope.scaling.factor",
    "rope.scaling.yarn_beta_fast",
    "rope.scaling.yarn_beta_slow",
    "rope.scaling.original_context_length",
};

/* It leaves these out or has them wrong, and the rows of a tensor give them. */
static const struct {
    const char *architecture;
    const char *key;
    const char *tensor;
} widths[] = {
    {"gptoss", "expert_feed_forward_length", "blk.*.ffn_gate_exps.weight"},
    {"lfm2", "feed_forward_length", "blk.*.ffn_gate.weight"},
    {"nemotron_h_moe", "moe_latent_size", "blk.*.ffn_latent_down.weight"},
};

static const char *usual_name(const renaming *table, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(name, table[i].theirs) == 0)
            return table[i].usual;
    }
    return name;
}

const char *ollama_usual_key(const char *key)
{
    return usual_name(keys, COUNT_OF(keys), key);
}

static bool matches(const char *pattern, const char *text)
{
    return fnmatch(pattern, text, 0) == 0;
}

bool ollama_is_companion(const char *tensor_name)
{
    static const char *const patterns[] = {"v.*", "a.*", "mm.*", "vision_tower.*",
                                           "model.vision_tower.*"};
    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        if (matches(patterns[i], tensor_name))
            return true;
    }
    return false;
}

static const char *after_layer(const char *name)
{
    if (!matches("blk.[0-9]*.*", name))
        return name;
    return strchr(name + strlen("blk."), '.') + 1;
}

static bool rename_tensors(source *files)
{
    tensor_set *set = &files->gguf.tensors;
    for (size_t i = 0; i < COUNT_OF(tensors); i++) {
        if (!matches(tensors[i].architecture, files->architecture))
            continue;
        for (size_t at = 0; at < set->count; at++) {
            const char *name = set->items[at].name;
            const char *ending = after_layer(name);
            if (strcmp(ending, tensors[i].name.theirs) != 0)
                continue;
            name = arena_printf(&set->memory, "%.*s%s", (int)(ending - name), name,
                                tensors[i].name.usual);
            if (!name)
                return error_no_memory(files->error);
            set->items[at].name = name;
        }
    }
    return tensor_set_seal(set, files->error) || error_context(files->error, "%s", files->path);
}

static void drop_unset_settings(source *files)
{
    for (size_t i = 0; i < COUNT_OF(zero_when_unset); i++) {
        const char *key = zero_when_unset[i];
        json_object *value = json_member(files->settings, key);
        const char *text = json_member_string(files->settings, key);
        if (text ? *text != '\0' : !number_in_range(value, (number_range){0}))
            continue;
        source_setting(files, NAMES(NULL, key));
        json_object_object_del(files->settings, key);
    }
}

static void measure_widths(source *files)
{
    const tensor_set *set = &files->gguf.tensors;
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        size_t at = strcmp(widths[i].architecture, files->architecture) == 0 ? 0 : set->count;
        while (at < set->count && !matches(widths[i].tensor, set->items[at].name))
            at++;
        if (at < set->count)
            source_set(files, widths[i].key, json_object_new_uint64(set->items[at].shape[1]));
    }
}

bool ollama_translate(source *files)
{
    if (!rename_tensors(files))
        return false;
    drop_unset_settings(files);
    measure_widths(files);
    files->architecture = usual_name(architectures, COUNT_OF(architectures), files->architecture);
    return !files->failed;
}
