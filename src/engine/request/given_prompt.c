#include "engine/request/given_prompt.h"

static size_t placeholders_left(const given_prompt *prompt)
{
    size_t count = 0;
    for (uint32_t i = prompt->at; i < prompt->count; i++)
        count += prompt->tokens[i] == prompt->placeholder;
    return count;
}

bool given_prompt_open(given_prompt *prompt, const job_spec *spec, baton_token placeholder,
                       size_t input_count, arena *memory)
{
    *prompt = (given_prompt){.placeholder = placeholder, .count = spec->prompt_count};
    prompt->tokens = (baton_token *)(void *)arena_copy(memory, spec->prompt,
                                                       prompt->count * sizeof(baton_token));
    if (!prompt->tokens)
        return false;
    prompt->runs = arena_alloc(memory, placeholders_left(prompt) + 1, sizeof *prompt->runs);
    prompt->names = arena_alloc(memory, input_count, sizeof *prompt->names);
    return prompt->runs && prompt->names;
}

static bool run_add(given_prompt *prompt, given_run run)
{
    while (prompt->at < prompt->count && prompt->tokens[prompt->at] != prompt->placeholder)
        prompt->at++;
    run.position = prompt->at;
    for (uint32_t row = 0; row < run.rows; row++) {
        if (prompt->at + 1 >= prompt->count || prompt->tokens[prompt->at] != prompt->placeholder)
            return false;
        prompt->tokens[prompt->at++] = ~prompt->placeholder;
    }
    prompt->runs[prompt->run_count++] = run;
    return true;
}

bool given_prompt_add(given_prompt *prompt, digest name, given_rows *sources, uint32_t run_count,
                      uint32_t rows, uint32_t columns)
{
    uint32_t first = prompt->run_count;
    for (uint32_t i = 0; i < run_count; i++) {
        if (!run_add(prompt, (given_run){.rows = rows, .columns = columns, .source = &sources[i]}))
            return false;
    }
    prompt->names[prompt->name_count++] = (prefix_name){prompt->runs[first].position, name};
    return true;
}

bool given_prompt_finish(const given_prompt *prompt, job_spec *spec)
{
    spec->prompt = prompt->tokens;
    spec->given = (given_runs){prompt->runs, prompt->run_count};
    spec->given_names = (prefix_names){prompt->names, prompt->name_count};
    return placeholders_left(prompt) == 0;
}
