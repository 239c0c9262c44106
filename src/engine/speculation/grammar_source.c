#include "engine/speculation/grammar_source.h"

#include <stdlib.h>

#include "engine/speculation/tracked_sequence.h"

enum {
    GRADE_INSIDE,
    GRADE_LAST, /* The model often joins the end of the required text to what follows. */
};

typedef struct {
    proposer base;
    engine_lock *lock;
} grammar_source;

/* Borrows the subject's request if it has a grammar; otherwise NULL. */
static baton_request *grammar_borrow(engine_lock *lock, const proposal_subject *subject)
{
    engine_state *state = state_lock(lock);
    const sequence *seq = subject_sequence(state, subject);
    baton_request *request = seq && request_of(seq)->constraint.grammar ? request_of(seq) : NULL;
    if (request)
        request_borrow(state, request);
    state_unlock(state);
    return request;
}

static void grammar_return(baton_request *request)
{
    engine_state *state = state_lock(request->lock);
    request_return(state, request);
    state_unlock(state);
}

uint32_t grammar_filter(void *context, const proposal *answer)
{
    baton_request *request = grammar_borrow(context, answer->subject);
    if (!request)
        return answer->count;
    const constraint *own = &request->constraint;
    uint32_t count = grammar_count_allowed(own->grammar, own->cursors[answer->subject->choice],
                                           answer->tokens, answer->count);
    grammar_return(request);
    return count;
}

static void source_propose(proposer *base, proposal *const *queries, uint32_t count,
                           double deadline_ms)
{
    (void)deadline_ms;
    for (uint32_t i = 0; i < count; i++) {
        proposal *query = queries[i];
        baton_request *request = grammar_borrow(((grammar_source *)base)->lock, query->subject);
        if (!request)
            continue;
        const constraint *own = &request->constraint;
        query->count = grammar_forced(own->grammar, own->cursors[query->subject->choice],
                                      query->tokens, query->max_count);
        grammar_return(request);
        for (uint32_t token = 0; token < query->count; token++)
            query->grades[token] = token + 1 < query->count ? GRADE_INSIDE : GRADE_LAST;
        if (query->count > 0)
            query->outcome = PROPOSAL_OFFERED;
    }
}

static void source_close(proposer *base)
{
    free(base);
}

proposer *grammar_source_open(engine_lock *lock)
{
    grammar_source *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (grammar_source){{.name = "grammar",
                              .priors = {[GRADE_INSIDE] = 0.85F, [GRADE_LAST] = 0.55F},
                              .propose = source_propose,
                              .close = source_close},
                             lock};
    return &self->base;
}
