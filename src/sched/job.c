#include "sched/job.h"

#include <stdlib.h>

#include "base/numeric.h"

job *job_create(const job_spec *spec, void *owner)
{
    /* Most of a long allowance is never touched, so it takes no memory. */
    size_t length = (size_t)spec->prompt_count + spec->max_tokens;
    size_t pages = divide_up(length, PAGE_TOKENS);
    job *item = malloc(sizeof *item + spec->choices * sizeof(sequence));
    baton_token *tokens = malloc(spec->choices * length * sizeof *tokens);
    page_id *ids = malloc(spec->choices * pages * sizeof *ids);
    if (!item || !tokens || !ids) {
        free(item);
        free(tokens);
        free(ids);
        return NULL;
    }
    *item = (job){.spec = *spec, .owner = owner, .lead = item};
    item->spec.prompt = memcpy(tokens, spec->prompt, spec->prompt_count * sizeof *tokens);
    uint32_t choice = 0;
    do {
        item->sequences[choice] = (sequence){
            .parent = item,
            .choice = choice,
            .tokens = tokens + choice * length,
            .known = spec->prompt_count,
            .wanted = choice == 0 && spec->scores_prompt ? 0 : spec->prompt_count - 1,
            .pages = {.ids = ids + choice * pages},
        };
    } while (++choice < spec->choices);
    return item;
}

void job_free(job *item)
{
    if (!item)
        return;
    free(item->sequences[0].tokens);
    free(item->sequences[0].pages.ids);
    free(item);
}

baton_slot_phase sequence_phase(const sequence *seq)
{
    if (seq->computed == 0)
        return BATON_SLOT_ADMITTED;
    bool decoding = sequence_generated(seq) > 0 && seq->computed + 1 >= seq->known;
    return decoding ? BATON_SLOT_DECODE : BATON_SLOT_PREFILL;
}
