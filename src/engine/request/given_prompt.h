/* Lays given rows into a prompt, whatever makes them. The prompt has a placeholder token for each
 * row. An input, such as an image, is one or more runs of rows, and has a name for the cache. */
#pragma once

#include "base/arena.h"
#include "sched/job.h"

typedef struct {
    baton_token placeholder;
    baton_token *tokens;
    uint32_t count;
    uint32_t at; /* The placeholders before this have their rows. */
    given_run *runs;
    uint32_t run_count;
    prefix_name *names;
    uint32_t name_count;
} given_prompt;

/* Copies the prompt into `memory`, which must outlive the job. False when that runs out. */
bool given_prompt_open(given_prompt *prompt, const job_spec *spec, baton_token placeholder,
                       size_t input_count, arena *memory);
/* Gives each of the next input's `run_count` sources the next `rows` placeholders, which must be
 * side by side; `columns` is as in given_run. False if the prompt lacks them, or ends with them. */
bool given_prompt_add(given_prompt *prompt, digest name, given_rows *sources, uint32_t run_count,
                      uint32_t rows, uint32_t columns);
/* Makes it the job's prompt. False if a placeholder is left over. */
bool given_prompt_finish(const given_prompt *prompt, job_spec *spec);
