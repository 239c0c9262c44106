/* GGUF keeps a model's maths under the architecture's name, so an unknown key there is refused.
 * config.json holds all kinds of notes, which transformers ignores, so only known keys are. */
#include "model/source/unread.h"

#include <fnmatch.h>
#include <math.h>

#include "base/numeric.h"

#define ANY NAN

typedef struct {
    const char *pattern;
    double neutral; /* The value that changes nothing; true is 1. */
    bool zero_is_unset;
} neutral_value;

/* The first match counts. */
static const neutral_value gguf_keys[] = {
    /* The tensors' names and shapes say these again, and are checked. */
    {"vocab_size*", .neutral = ANY},
    {"context_length", .neutral = ANY},
    {"embedding_length_out", .neutral = ANY},
    {"*feed_forward_length", .neutral = ANY},
    {"expert_count", .neutral = ANY},
    {"expert_used_count", .neutral = ANY},
    {"expert_shared_count", .neutral = ANY},
    {"attention.head_count_kv", .neutral = ANY},
    {"attention.head_dim", .neutral = ANY},
    {"attention.key_length*", .neutral = ANY},
    {"attention.value_length*", .neutral = ANY},
    {"full_attention_interval", .neutral = ANY},
    {"classifier.output_labels", .neutral = ANY},
    {"dense_?_feat_*", .neutral = ANY},
    /* These are about a norm, a RoPE, a head or a kind of scaling that this model does not have. */
    {"classifier.activation", .neutral = ANY},
    {"classifier.pooling_type", .neutral = ANY},
    {"attention.layer_norm*_epsilon", .neutral = ANY},
    {"rope.freq_base", .neutral = ANY},
    {"rope.scaling.type", .neutral = ANY},
    {"rope.scaling.finetuned", .neutral = ANY},
    {"rope.scaling.original_context_length", .neutral = ANY},
    {"rope.scaling.yarn_beta_*", .neutral = ANY},
    {"rope.scaling.yarn_truncate", .neutral = ANY},
    /* These are about images and sound. */
    {"vision.*", .neutral = ANY},
    {"audio.*", .neutral = ANY},
    {"mm.*", .neutral = ANY},
    {"*_token_id", .neutral = ANY},
    {"image_token_index", .neutral = ANY},
    {"spatial_merge_size", .neutral = ANY},
    {"*mrope_section*", .neutral = ANY},
    {"rope.dimension_sections", .neutral = ANY},

    {"attention.causal", .neutral = true},
    {"attention.rope_pattern", .neutral = true},
    {"expert_weights_norm", .neutral = true},
    {"pooling_layer", .neutral = true},
    {"rope.mrope_interleaved", .neutral = true},
    {"ssm.v_head_reordered", .neutral = true},
    {"rope.scaling.yarn_ext_factor", .neutral = 1},
    {"expert_gating_func", 1, true}, /* Softmax. */
    {"expert_group_count", 1, true},
    {"expert_group_used_count", 1, true},
    {"num_loops", 1, true},
    {"rope.scaling.factor", 1, true},
    {"*_scale", 1, true},
    {"*", .neutral = 0},
};

static const neutral_value config_keys[] = {
    {"*_logit_softcapping", .neutral = 0},
    {"alibi", .neutral = false},
    {"use_alibi", .neutral = false},
    {"attention_chunk_size", .neutral = 0},
    {"attention_multiplier", .neutral = 0},
    {"clip_qkv", .neutral = 0},
    {"llama_4_scaling_beta", .neutral = 0},
    {"per_layer_config", .neutral = 0},
    {"rope_interleaved", .neutral = false},
    {"scale_depth", .neutral = 0},
    {"use_bidirectional_attention", .neutral = false},
    {"use_parallel_residual", .neutral = false},
    {"embedding_multiplier", .neutral = 1},
    {"logit_scale", .neutral = 1},
    {"logits_scaling", .neutral = 1},
    {"n_group", .neutral = 1},
    {"no_rope_layers", .neutral = 1},
    {"residual_multiplier", .neutral = 1},
    {"routed_scaling_factor", .neutral = 1},
    {"scale_emb", .neutral = 1},
    {"*", .neutral = ANY},
};

static bool is_neutral(json_object *value, const neutral_value *rule)
{
    return setting_is_neutral(value, rule->neutral) ||
           (rule->zero_is_unset && setting_is_neutral(value, 0));
}

/* Text is a publisher's note, unless it names a function or lies in a group such as "rope.". */
static bool is_note(const char *key, const json_object *value)
{
    return json_object_is_type(value, json_type_string) && !strchr(key, '.') &&
           !strstr(key, "activation") && !strstr(key, "_func");
}

/* In GGUF, NULL stands for a value that is too long or too deep to be a setting. */
static bool is_harmless(const source *files, const char *key, json_object *value)
{
    const neutral_value *rule = files->is_gguf ? gguf_keys : config_keys;
    while (fnmatch(rule->pattern, key, 0) != 0)
        rule++;
    return isnan(rule->neutral) || is_neutral(value, rule) ||
           (files->is_gguf ? is_note(key, value) : !value);
}

bool unread_settings_check(source *files)
{
    if (!files->unread)
        return !files->failed;
    json_object_iter member;
    json_object_object_foreachC(files->unread, member)
    {
        if (!is_harmless(files, member.key, member.val))
            return source_fail(files, BATON_ERROR_UNSUPPORTED,
                               "it sets %.100s to %.60s, which baton does not apply to a %s model; "
                               "the results would be wrong without it",
                               member.key,
                               member.val ? json_object_to_json_string(member.val) : "a long list",
                               files->architecture);
    }
    return !files->failed;
}
