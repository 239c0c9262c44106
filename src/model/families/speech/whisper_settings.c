#include "model/families/speech/whisper_settings.h"

#include <stdio.h>

#include "base/file.h"
#include "base/numeric.h"
#include "media/audio/mel.h"
#include "model/builder/languages.h"

/* Models with fewer know only English. It counts where their files do not say. */
#define LEAST_MULTILINGUAL_TOKENS 51865

static baton_token token_find(const source *files, const char *name)
{
    char spelling[32];
    int length = snprintf(spelling, sizeof spelling, "<|%s|>", name);
    return tokenizer_find(files->tokenizer, spelling, (size_t)length);
}

static baton_token token_require(source *files, const char *name, uint32_t logits)
{
    baton_token token = token_find(files, name);
    if ((uint32_t)token < logits)
        return token;
    source_fail(files, BATON_ERROR_MODEL, "its vocabulary has no token <|%s|>", name);
    return 0;
}

static void refuse(source *files, const char *path, const char *key, json_object *value,
                   const char *problem)
{
    if (!files->failed)
        error_set(files->error, BATON_ERROR_UNSUPPORTED, "%s: %s is %.60s, %s", path, key,
                  json_object_to_json_string(value), problem);
    files->failed = true;
}

static void read_tokens(source *files, uint32_t logits, speech_description *speech)
{
    speech->earlier = token_require(files, "startofprev", logits);
    speech->start = token_require(files, "startoftranscript", logits);
    speech->end = token_require(files, "endoftext", logits);
    speech->no_timestamps = token_require(files, "notimestamps", logits);
    speech->no_speech = speech->no_timestamps - 1; /* Its spelling varies. */
    tokenizer_add_end_token(files->tokenizer, speech->end);
    if (speech->end >= speech->no_speech)
        source_fail(files, BATON_ERROR_MODEL, "its special tokens are not in Whisper's order");
    if (tokenizer_size(files->tokenizer) < logits ||
        token_find(files, "0.00") != speech->no_timestamps + 1)
        source_fail(files, BATON_ERROR_MODEL,
                    "its tokenizer.json lacks the timestamp tokens; take that of the model that it "
                    "was made from");
}

static void read_languages(source *files, uint32_t logits, speech_description *speech)
{
    json_object *many = json_member(files->generation, "is_multilingual");
    speech->languages = spoken_languages;
    speech->language_count = 1;
    if (many ? !json_object_get_boolean(many) : logits < LEAST_MULTILINGUAL_TOKENS)
        return;
    speech->transcribe = token_require(files, "transcribe", logits);
    speech->translate = token_require(files, "translate", logits);
    baton_token *tokens =
        source_need(files, arena_alloc(&files->memory, SPOKEN_LANGUAGE_COUNT, sizeof *tokens));
    if (!tokens)
        return;
    speech->language_tokens = tokens;
    tokens[0] = token_require(files, spoken_languages[0].code, logits);
    for (; speech->language_count < SPOKEN_LANGUAGE_COUNT; speech->language_count++) {
        baton_token token = token_find(files, spoken_languages[speech->language_count].code);
        if ((uint32_t)token >= logits)
            break;
        tokens[speech->language_count] = token;
    }
}

/* Older fine-tunes name their language only as the token that is forced first. */
static const spoken_language *forced_language(source *files, const speech_description *speech)
{
    json_object *pairs = json_member(files->generation, "forced_decoder_ids");
    pairs = pairs ? pairs : source_setting(files, NAMES("forced_decoder_ids", NULL));
    json_object *first =
        json_object_is_type(pairs, json_type_array) ? json_object_array_get_idx(pairs, 0) : NULL;
    json_object *token =
        json_object_is_type(first, json_type_array) ? json_object_array_get_idx(first, 1) : NULL;
    if (!token || !speech->language_tokens || json_member(files->generation, "task"))
        return NULL;
    for (uint32_t i = 0; i < speech->language_count; i++) {
        if (speech->language_tokens[i] == json_object_get_int(token))
            return &speech->languages[i];
    }
    return NULL;
}

static void read_decoding(source *files, speech_description *speech)
{
    static const char *const unapplied[] = {"condition_on_prev_tokens", "no_speech_threshold",
                                            "logprob_threshold", "compression_ratio_threshold"};
    const char *path = files->generation_path;
    json_object *language = json_member(files->generation, "language");
    speech->default_language = language ? language_find(speech, json_object_get_string(language))
                                        : forced_language(files, speech);
    if (language && !speech->default_language)
        refuse(files, path, "language", language, "which the model does not know");
    json_object *latest = json_member(files->generation, "max_initial_timestamp_index");
    if (latest && !number_in_range(latest, (number_range){0, INT32_MAX, true}))
        refuse(files, path, "max_initial_timestamp_index", latest, "and must be a count");
    speech->latest_start = latest ? (uint32_t)json_object_get_int(latest) : INT32_MAX;
    speech->always_timestamps =
        json_object_get_boolean(json_member(files->generation, "return_timestamps"));
    for (size_t i = 0; i < COUNT_OF(unapplied); i++) {
        json_object *value = json_member(files->generation, unapplied[i]);
        if (value && !setting_is_neutral(value, 0))
            refuse(files, path, unapplied[i], value, "which baton does not apply; remove it");
    }
}

/* The spectrogram is the same for every published Whisper, but for its number of bands. */
static void check_features(source *files, const speech_description *speech)
{
    const struct {
        const char *key;
        double value;
    } fixed[] = {{"sampling_rate", MEL_RATE},
                 {"n_fft", MEL_FRAME_SAMPLES},
                 {"hop_length", MEL_HOP_SAMPLES},
                 {"feature_size", speech->bands},
                 {"padding_value", 0},
                 {"dither", 0}};
    const char *path = source_need(
        files, arena_printf(&files->memory, "%s/preprocessor_config.json", files->path));
    if (files->failed || !file_exists(path))
        return;
    json_object *features = json_read_object(path, files->error);
    files->failed = !features;
    for (size_t i = 0; i < COUNT_OF(fixed); i++) {
        json_object *value = json_member(features, fixed[i].key);
        char problem[64];
        snprintf(problem, sizeof problem, "and baton runs this model with %g", fixed[i].value);
        if (value && !setting_is_neutral(value, fixed[i].value))
            refuse(files, path, fixed[i].key, value, problem);
    }
    json_object_put(features);
}

void whisper_settings_read(source *files, uint32_t logits, speech_description *speech)
{
    read_tokens(files, logits, speech);
    read_languages(files, logits, speech);
    read_decoding(files, speech);
    check_features(files, speech);
}
