/* Other servers' fields that would change the reply, and that baton does not honour. */
#include "base/numeric.h"
#include "server/api/common/settings/settings.h"

#define HERE " on this route"
#define SEE(name) "; see '" name "'"

static const struct {
    unsupported_field row;
    unsigned honoured_by; /* A set of api_kind. */
    const char *twin;     /* Clients that suit several servers send this too, to the same effect. */
} refusals[] = {
    /* Samplers */
    {.row = {"tfs_z", "1|0", ""}},
    {.row = {"tfs", "1|0", ""}},
    {.row = {"top_a", "0", SEE("min_p")}},
    {.row = {"top_h", "1", ""}},
    {.row = {"epsilon_cutoff", "0", ""}},
    {.row = {"eta_cutoff", "0", ""}},
    {.row = {"smoothing_factor", "0", ""}},
    {.row = {"skew", "0", ""}},
    {.row = {"mirostat", "0|false", ""}},
    {.row = {"mirostat_mode", "0", ""}},
    {.row = {"adaptive_target", "<0", ""}},
    {.row = {"dynamic_temperature", "false", SEE("dynatemp_range")}, .twin = "dynatemp_range"},
    {.row = {"dynatemp_max", "0", SEE("dynatemp_range")}, .twin = "dynatemp_range"},
    {.row = {"max_temp", "0|1", SEE("dynatemp_range")}, .twin = "dynatemp_range"},
    {.row = {"sampler_order", "[]", SEE("samplers")}, .twin = "samplers"},
    {.row = {"sampler_priority", "[]", SEE("samplers")}, .twin = "samplers"},
    {.row = {"use_beam_search", "false", ""}},
    {.row = {"num_beams", "1|0", ""}},
    {.row = {"penalty_alpha", "0", ""}},
    {.row = {"guidance_scale", "1", ""}},
    {.row = {"cfg_scale", "1", ""}},
    {.row = {"dola_layers", "[]", ""}},
    {.row = {"token_healing", "false", ""}},
    {.row = {"logits_processors", "[]", ""}},
    {.row = {"custom_logit_processor", NULL, ""}},
    {.row = {"watermarking", "false", ""}},
    {.row = {"watermark", "false", ""}},
    {.row = {"vllm_xargs", "{}", ""}},
    {.row = {"lora", "[]", "; name the adapter as the model"},
     .honoured_by = API_OPENAI | API_RESPONSES | API_ANTHROPIC | API_LLAMA},
    {.row = {"lora_path", "[]", "; name an adapter of --lora as the model"}},

    /* Penalties and bans. Servers differ on whether a range of 0 is all or nothing. */
    {.row = {"rep_pen_range", "0", SEE("repeat_last_n")}, .twin = "repeat_last_n"},
    {.row = {"repetition_penalty_range", "0", SEE("repeat_last_n")}, .twin = "repeat_last_n"},
    {.row = {"penalty_range", "-1|0", SEE("repeat_last_n")}, .twin = "repeat_last_n"},
    {.row = {"dry_range", "0", SEE("dry_penalty_last_n")}, .twin = "dry_penalty_last_n"},
    {.row = {"rep_pen_slope", "0|1", SEE("repeat_last_n")}, .twin = "repeat_last_n"},
    {.row = {"repetition_decay", "0", ""}},
    {.row = {"encoder_repetition_penalty", "1", ""}},
    {.row = {"no_repeat_ngram_size", "0", SEE("dry_multiplier")}},
    {.row = {"exponential_decay_length_penalty", "[]", ""}},
    {.row = {"banned_strings", "[]", SEE("bad_words")}},
    {.row = {"banned_tokens", "[]", SEE("logit_bias")}},
    {.row = {"custom_token_bans", "[]", SEE("logit_bias")}, .twin = "logit_bias"},
    {.row = {"suppress_tokens", "[]", SEE("logit_bias")}},
    {.row = {"sequence_bias", "[]|{}", SEE("logit_bias")}},
    {.row = {"bad_words_ids", "[]", SEE("bad_words")}},
    {.row = {"force_words_ids", "[]", SEE("grammar")}},
    {.row = {"allowed_tokens", "[]", SEE("allowed_token_ids")}},

    /* Stopping. Servers differ on whether a length counts the prompt. */
    {.row = {"min_length", "0", SEE("min_tokens")}, .twin = "min_tokens"},
    {.row = {"max_length", "0", SEE("max_tokens")}, .twin = "max_tokens"},
    {.row = {"stop_regex", "[]", SEE("stop")}},
    {.row = {"bypass_eos", "false", SEE("ignore_eos")}},
    {.row = {"repetition_detection", "{}", ""}},
    {.row = {"n_indent", "0", HERE}, .honoured_by = API_LLAMA},
    {.row = {"t_max_predict_ms", "-1|0", HERE}, .honoured_by = API_LLAMA},

    /* Prompts */
    {.row = {"chat_template", NULL, "; start the server with --chat-template-file"}},
    {.row = {"truncate_prompt_tokens", "0|-1", "; a prompt is never cut"}},
    {.row = {"prompt_embeds", "[]", ""}},
    {.row = {"previous_input_messages", "[]", ""}},
    {.row = {"image_data", "[]", "; send images in a chat's messages"}},
    {.row = {"mm_processor_kwargs", "{}", "; see --image-max-tokens"}},
    {.row = {"media_io_kwargs", "{}", ""}},
    {.row = {"add_special_tokens", NULL, HERE}, .honoured_by = API_OPENAI},

    /* Shapes and reasoning */
    {.row = {"grammar_string", NULL, SEE("grammar")}, .twin = "grammar"},
    {.row = {"grammar_lazy", "false", ""}},
    {.row = {"structural_tag", NULL, ""}},
    {.row = {"guided_whitespace_pattern", NULL, ""}},
    {.row = {"reasoning_budget_message", NULL, ""}},
    {.row = {"reasoning_budget_start_tag", NULL, "; the template gives the tags"}},

    /* The reply's form */
    {.row = {"n", "1|0", HERE}, .honoured_by = API_OPENAI | API_LLAMA},
    {.row = {"n_cmpl", "1|0", HERE}, .honoured_by = API_OPENAI | API_LLAMA},
    {.row = {"num_return_sequences", "1", SEE("n")}},
    {.row = {"best_of", "1|0", HERE}, .honoured_by = API_OPENAI},
    {.row = {"echo", "false", HERE}, .honoured_by = API_OPENAI},
    {.row = {"n_probs", "0", HERE}, .honoured_by = API_OPENAI | API_LLAMA},
    {.row = {"prompt_logprobs", NULL, HERE}, .honoured_by = API_OPENAI},
    {.row = {"response_fields", "[]", HERE}, .honoured_by = API_LLAMA},
    {.row = {"post_sampling_probs", "false", HERE}, .honoured_by = API_LLAMA},
    {.row = {"logprob_token_ids", "[]", ""}},
    {.row = {"skip_special_tokens", "true", "; logprobs show control tokens"}},
    {.row = {"preserved_tokens", "[]", "; logprobs show control tokens"}},
    {.row = {"return_tokens_as_token_ids", "false", "; /completion gives ids"}},
    {.row = {"return_token_ids", "false", "; /completion gives ids"}},
    {.row = {"return_token_offsets", "false", ""}},
    {.row = {"return_hidden_states", "false", ""}},
    {.row = {"return_prompt_text", "false", "; see /apply-template"}},
    {.row = {"_debug_render_only", "false", "; see /apply-template"}},
    {.row = {"moderation", NULL, ""}},
};

bool extensions_refuse(const field *object, api_kind api)
{
    for (size_t i = 0; i < COUNT_OF(refusals); i++) {
        const char *twin = refusals[i].twin;
        if (!(refusals[i].honoured_by & api) && !(twin && settings_member(object, twin).value) &&
            !settings_refuse(object, &refusals[i].row, 1))
            return false;
    }
    return true;
}
