#include "engine/speculation/grammar_source.h"

#include <stdlib.h>

#include "engine/engine.h"

enum {
    GRADE_INSIDE,
    GRADE_LAST, /* The model often joins the end of the forced text to what follows. */
};

typedef struct {
    proposer base;
    baton_engine *engine;
} forced_source;

/* The subject's grammar, which is not freed before grammar_return; or NULL, with nothing to return.
 */
static grammar *grammar_borrow(baton_engine *engine, const proposal_subject *subject,
                               grammar_cursor *at)
{
    pthread_mutex_lock(&engine->lock);
    const sequence *seq = speculation_sequence(engine, subject);
    baton_request *request = seq ? seq->parent->owner : NULL;
    grammar *rules = request ? request->form.syntax : NULL;
    if (rules) {
        *at = request->form.cursors[subject->choice];
        engine->sampling = request;
    }
    pthread_mutex_unlock(&engine->lock);
    return rules;
}

static void grammar_return(baton_engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    engine->sampling = NULL;
    pthread_cond_broadcast(&engine->sampled);
    pthread_mutex_unlock(&engine->lock);
}

uint32_t forced_count_allowed(void *context, const proposal *answer)
{
    grammar_cursor at;
    grammar *rules = grammar_borrow(context, answer->subject, &at);
    if (!rules)
        return answer->count;
    uint32_t count = grammar_count_allowed(rules, at, answer->tokens, answer->count);
    grammar_return(context);
    return count;
}

static void forced_propose(proposer *base, proposal *const *queries, uint32_t count,
                           double deadline_ms)
{
    (void)deadline_ms;
    baton_engine *engine = ((forced_source *)base)->engine;
    for (uint32_t i = 0; i < count; i++) {
        proposal *query = queries[i];
        grammar_cursor at;
        grammar *rules = grammar_borrow(engine, query->subject, &at);
        if (!rules)
            continue;
        query->count = grammar_forced(rules, at, query->tokens, query->max_count);
        grammar_return(engine);
        for (uint32_t token = 0; token < query->count; token++)
            query->grades[token] = token + 1 < query->count ? GRADE_INSIDE : GRADE_LAST;
        if (query->count > 0)
            query->outcome = PROPOSAL_OFFERED;
    }
}

static void forced_close(proposer *base)
{
    free(base);
}

proposer *forced_open(baton_engine *engine)
{
    forced_source *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (forced_source){{.name = "grammar",
                             .priors = {[GRADE_INSIDE] = 0.85F, [GRADE_LAST] = 0.55F},
                             .propose = forced_propose,
                             .close = forced_close},
                            engine};
    return &self->base;
}
