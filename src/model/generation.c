/* Beam search and limits on a reply's length are the caller's business, so those keys are not read.
 */
#include "model/generation.h"

#include "base/numeric.h"

#define SAMPLING(folder, gguf)           \
    {                                    \
        folder, "general.sampling." gguf \
    }

static json_object *setting(const source *files, names key)
{
    const char *name = source_name(files, key);
    return name ? json_member(files->generation, name) : NULL;
}

static void refuse(source *files, baton_status status, names key, const char *problem)
{
    if (!files->failed)
        error_set(files->error, status, "%s: %s is %.60s, %s", files->generation_path,
                  source_name(files, key), json_object_to_json_string(setting(files, key)),
                  problem);
    files->failed = true;
}

static double read_number(source *files, names key, double fallback, number_range range)
{
    json_object *value = setting(files, key);
    if (number_in_range(value, range))
        return json_object_get_double(value);
    if (value)
        refuse(files, BATON_ERROR_MODEL, key, "which it cannot be; correct it or remove it");
    return fallback;
}

static uint32_t read_count(source *files, const char *key)
{
    return (uint32_t)read_number(files, NAMES(key, NULL), 0, (number_range){0, INT32_MAX, true});
}

/* ---- Sampling defaults ---- */

static baton_sampling read_sampling(source *files)
{
    static const names keys[SAMPLING_NUMBER_COUNT] = {
        [SAMPLING_TEMPERATURE] = SAMPLING("temperature", "temp"),
        [SAMPLING_TOP_K] = SAMPLING("top_k", "top_k"),
        [SAMPLING_TOP_P] = SAMPLING("top_p", "top_p"),
        [SAMPLING_MIN_P] = SAMPLING("min_p", "min_p"),
        [SAMPLING_REPEAT_PENALTY] = SAMPLING("repetition_penalty", "penalty_repeat"),
        [SAMPLING_REPEAT_LAST_N] = SAMPLING(NULL, "penalty_last_n"),
        [SAMPLING_TYPICAL_P] = {"typical_p", NULL},
        [SAMPLING_XTC_PROBABILITY] = SAMPLING(NULL, "xtc_probability"),
        [SAMPLING_XTC_THRESHOLD] = SAMPLING(NULL, "xtc_threshold"),
    };
    baton_sampling sampling = sampling_usual();
    for (sampling_number which = 0; which < SAMPLING_NUMBER_COUNT; which++) {
        const sampling_field *row = &sampling_fields[which];
        number_range range = {row->lowest, row->highest, row->whole};
        if (which == SAMPLING_REPEAT_PENALTY)
            range.least = 0.01; /* In a model's files 0 is a mistake. */
        sampling_set(&sampling, which, read_number(files, keys[which], row->usual, range));
    }
    /* transformers' repetition penalty looks at the whole sequence. */
    if (sampling.repeat_penalty != 1 && !setting(files, keys[SAMPLING_REPEAT_LAST_N]))
        sampling.repeat_last_n = -1;
    names key = NAMES("do_sample", NULL);
    json_object *samples = setting(files, key);
    if (samples && !json_object_is_type(samples, json_type_boolean))
        refuse(files, BATON_ERROR_MODEL, key, "and must be true or false");
    else if (samples && !json_object_get_boolean(samples))
        sampling.temperature = 0;
    return sampling;
}

static sampler_order read_order(source *files, const baton_sampling *sampling)
{
    names key = SAMPLING(NULL, "sequence");
    json_object *list = setting(files, key);
    sampler_order order = {0};
    if (list && !sampler_order_add_names(&order, json_object_get_string(list)))
        refuse(files, BATON_ERROR_UNSUPPORTED, key, "and baton's samplers are " SAMPLER_NAMES);
    return sampling->typical_p < 1 ? sampler_order_of_transformers : order;
}

/* ---- Tokens ---- */

static size_t list_length(source *files, names key, json_object *list)
{
    if (json_object_is_type(list, json_type_array))
        return json_object_array_length(list);
    if (list)
        refuse(files, BATON_ERROR_MODEL, key, "where a list is needed");
    return 0;
}

static void *allocate(source *files, size_t count, size_t item_size)
{
    return count ? source_need(files, arena_alloc(&files->memory, count, item_size)) : NULL;
}

/* An id may lie beyond the vocabulary, and is then never sampled anyway. */
static token_run read_tokens(source *files, names key, json_object *list)
{
    size_t count = list_length(files, key, list);
    baton_token *tokens = allocate(files, count, sizeof *tokens);
    for (size_t i = 0; tokens && i < count; i++) {
        json_object *id = json_object_array_get_idx(list, i);
        if (!number_in_range(id, (number_range){INT32_MIN, INT32_MAX, true}))
            refuse(files, BATON_ERROR_MODEL, key, "which holds something other than a token id");
        tokens[i] = json_object_get_int(id);
    }
    return (token_run){tokens, tokens ? count : 0};
}

/* In GGUF the list may be too long to be among the settings. */
static token_run read_suppressed(source *files)
{
    names key = NAMES("suppress_tokens", NULL);
    const gguf_value *list =
        files->is_gguf ? gguf_find(&files->gguf, "tokenizer.ggml.suppress_tokens") : NULL;
    if (!list)
        return read_tokens(files, key, setting(files, key));
    baton_token *tokens = allocate(files, list->count, sizeof *tokens);
    size_t count = 0;
    for (int64_t id; tokens && gguf_integer(list, count, &id); count++)
        tokens[count] = id >= 0 && id <= INT32_MAX ? (baton_token)id : TOKEN_NONE;
    if (count < list->count)
        source_fail(files, BATON_ERROR_MODEL, "%s must list token ids", list->key);
    return (token_run){tokens, count};
}

/* As in transformers, an end token by itself is not banned. */
static void read_bad_words(token_rules *rules, source *files)
{
    names key = NAMES("bad_words_ids", NULL);
    json_object *list = setting(files, key);
    size_t count = list_length(files, key, list);
    token_run *words = allocate(files, count, sizeof *words);
    for (size_t i = 0; words && i < count; i++) {
        token_run word = read_tokens(files, key, json_object_array_get_idx(list, i));
        if (word.count > 1 ||
            (word.count == 1 && !tokenizer_is_end(files->tokenizer, *word.tokens)))
            words[rules->bad_word_count++] = word;
    }
    rules->bad_words = words;
}

static token_run read_forced(const model *self, source *files)
{
    number_range ids = {0, self->vocabulary_size - 1.0, true};
    double id = read_number(files, NAMES("forced_bos_token_id", NULL), TOKEN_NONE, ids);
    baton_token *token = allocate(files, id != TOKEN_NONE, sizeof *token);
    if (token)
        *token = (baton_token)id;
    return (token_run){token, token != NULL};
}

static token_rules read_rules(const model *self, source *files)
{
    names not_first = NAMES("begin_suppress_tokens", NULL);
    token_rules rules = {.not_first = read_tokens(files, not_first, setting(files, not_first)),
                         .second = read_forced(self, files),
                         .least_generated = read_count(files, "min_new_tokens"),
                         .unique_ngram = read_count(files, "no_repeat_ngram_size")};
    if (!setting(files, NAMES("min_new_tokens", NULL)))
        rules.least_length = read_count(files, "min_length");
    read_bad_words(&rules, files);
    return rules;
}

/* Publishers list their end tokens here too. */
static void read_stop_strings(source *files)
{
    names key = NAMES("stop_strings", NULL);
    json_object *stops = setting(files, key);
    bool is_one = json_object_is_type(stops, json_type_string);
    for (size_t i = 0, count = is_one ? 1 : list_length(files, key, stops); i < count; i++) {
        const char *text =
            json_object_get_string(is_one ? stops : json_object_array_get_idx(stops, i));
        baton_token token =
            text ? tokenizer_find(files->tokenizer, text, strlen(text)) : TOKEN_NONE;
        token_kind kind = tokenizer_kind(files->tokenizer, token);
        if (kind == TOKEN_CONTROL || kind == TOKEN_ADDED)
            tokenizer_add_end_token(files->tokenizer, token);
        else
            refuse(files, BATON_ERROR_UNSUPPORTED, key,
                   "and baton takes only added tokens there; remove it, and send `stop` with "
                   "requests");
    }
}

/* ---- What baton does not apply ---- */

static void refuse_others(source *files)
{
    static const struct {
        names key;
        double neutral;
    } others[] = {
        {{"top_h", NULL}, 1},
        {{"epsilon_cutoff", NULL}, 0},
        {{"eta_cutoff", NULL}, 0},
        {{"encoder_repetition_penalty", NULL}, 1},
        {{"encoder_no_repeat_ngram_size", NULL}, 0},
        {{"exponential_decay_length_penalty", NULL}, 0},
        {{"sequence_bias", NULL}, 0},
        {{"force_words_ids", NULL}, 0},
        {{"guidance_scale", NULL}, 1},
        {{"token_healing", NULL}, false},
        {{"watermarking_config", NULL}, 0},
        {{NULL, "general.sampling.mirostat"}, 0},
    };
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        json_object *value = setting(files, others[i].key);
        if (value && !setting_is_neutral(value, others[i].neutral))
            refuse(files, BATON_ERROR_UNSUPPORTED, others[i].key,
                   "which baton does not apply; remove it to sample without it");
    }
}

bool generation_read(model *self, source *files)
{
    if (!model_samples(self)) {
        json_object_put(files->generation);
        files->generation = NULL;
    }
    self->sampling = read_sampling(files);
    self->order = read_order(files, &self->sampling);
    token_run suppressed = read_suppressed(files);
    self->suppressed = suppressed.tokens;
    self->suppressed_count = suppressed.count;
    read_stop_strings(files);
    self->rules = read_rules(self, files);
    refuse_others(files);
    return !files->failed;
}
