#include "engine/speech/window.h"

#include "base/numeric.h"
#include "sample/transcript.h"

static transcript_rules rules_make(const speech_description *speech, const window_spec *window)
{
    transcript_rules rules = {.end = speech->end, .latest_start = speech->latest_start};
    if (speech->language_tokens) {
        rules.languages = (token_run){speech->language_tokens, speech->language_count};
        if (window->language)
            rules.languages =
                (token_run){speech->language_tokens + (window->language - speech->languages), 1};
        rules.forced[rules.forced_count++] =
            window->translates ? speech->translate : speech->transcribe;
    }
    if (window->has_timestamps)
        rules.first_timestamp = speech->no_timestamps + 1;
    else
        rules.forced[rules.forced_count++] = speech->no_timestamps;
    return rules;
}

static bool sampling_prepare(baton_engine *engine, baton_request *request,
                             const window_spec *window, transcript_rules form, baton_error *error)
{
    const engine_config *config = request->config;
    baton_params params;
    baton_params_init(engine, &params);
    params.sampling.temperature = window->temperature;
    token_rules rules = config->model->rules;
    rules.transcript = form;
    sampler_vocabulary vocabulary = config->vocabulary;
    vocabulary.rules = &rules;
    request->sampler = sampler_create(&params, window->seed, &vocabulary, error);
    if (!request->sampler)
        return false;
    params.batch_count = 1;
    request->stops = stop_set_create(NULL, 0, vocabulary.size, params.monitor, error);
    return request->stops && constraint_compile(&request->constraint, &params, vocabulary.words,
                                                &engine->grammar_tokens, error);
}

static bool job_add(baton_request *request, const window_spec *window, baton_error *error)
{
    const speech_description *speech = request->config->model->speech;
    uint32_t count = 0, rows = speech->window_rows;
    baton_token *tokens =
        arena_alloc(&request->job_memory, rows + window->prompt.count + 2, sizeof *tokens);
    if (!tokens)
        return error_no_memory(error);
    while (count < rows)
        tokens[count++] = ~speech->no_speech;
    if (window->prompt.count > 0)
        tokens[count++] = speech->earlier;
    for (size_t i = 0; i < window->prompt.count; i++)
        tokens[count++] = window->prompt.tokens[i];
    tokens[count++] = speech->start;
    job_spec spec = {.prompt = tokens,
                     .prompt_count = count,
                     .max_tokens = window->only_detects ? 1 : rows + speech->longest_text - count,
                     .choices = 1,
                     .scope = request_own_scope(request, 0),
                     .keep = RETAIN_NONE,
                     .whole = rows,
                     .boundary = rows,
                     .adapters = window->adapters,
                     .given = {window->rows, 1}};
    return request_add_job(request, spec, error);
}

baton_request *window_submit(baton_engine *engine, const window_spec *window, size_t *opening,
                             baton_error *error)
{
    baton_request *made = engine_new_request(engine, error);
    if (!made)
        return NULL;
    transcript_rules form = rules_make(engine->config.model->speech, window);
    *opening = transcript_opening_length(&form);
    made->is_sequel = window->is_sequel;
    bool built = sampling_prepare(engine, made, window, form, error) &&
                 job_add(made, window, error) && request_open_choices(made, 1, 1, error);
    return engine_launch(engine, made, built, window->tenant, error);
}
