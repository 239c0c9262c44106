#include "propose/lookup.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/numeric.h"
#include "propose/session_texts.h"
#include "propose/suffix_index.h"

#define COPYING_LENGTH 10 /* A match this long means that a text is being copied. */
#define EDIT_TOKENS 32    /* How far the reply and the text may each stray and still rejoin. */
#define REJOIN_BONUS 5    /* What lying just after the last copy is worth, in matched tokens. */
#define EXPECTED_REPLY 4096

/* The grades: by the length of a match, for a plain one, a contested one, and a rejoining one. */
enum {
    LENGTH_GRADES = 8,
    GRADE_CONTESTED = LENGTH_GRADES,
    GRADE_REJOINED = 2 * LENGTH_GRADES,
    REJOIN_GRADES = GUESS_GRADES - GRADE_REJOINED,
};

static const uint32_t graded_lengths[LENGTH_GRADES] = {2, 3, 4, 6, 9, 15, 31, UINT32_MAX};
static const uint32_t graded_rejoins[REJOIN_GRADES] = {1, 2, 4, UINT32_MAX};
static const float priors[GUESS_GRADES] = {
    0.15F, 0.3F,  0.45F, 0.6F, 0.7F, 0.8F, 0.9F, 0.96F, /* Plain. */
    0.1F,  0.15F, 0.25F, 0.3F, 0.4F, 0.5F, 0.6F, 0.7F,  /* Contested. */
    0.5F,  0.7F,  0.8F,  0.9F,                          /* Rejoined. */
};

typedef struct {
    proposer base;
    uint32_t vocabulary_size;
    session_texts *sessions; /* NULL when it looks in predictions. */
} lookup;

typedef struct {
    const suffix_index *text; /* The prediction, or the history. */
    suffix_index history;
    uint32_t added; /* Of the sequence's tokens, to the history. */
    /* When the sequence was `copied_at` long, it was copying the text from `copied_from`. */
    uint32_t copied_at;
    uint32_t copied_from;
} lookup_state;

static void state_free(lookup_state *state)
{
    if (state)
        suffix_index_free(&state->history);
    free(state);
}

static lookup_state *state_open(const lookup *self, const proposal_subject *subject)
{
    lookup_state *state = calloc(1, sizeof *state);
    if (!state)
        return NULL;
    if (!self->sessions) {
        /* A prediction goes on from the prompt, as if it were being copied already. */
        *state = (lookup_state){&subject->expected->text, .copied_at = subject->prompt_count,
                                .copied_from = 1};
        return state;
    }
    const session_text *earlier = session_texts_find(self->sessions, subject->session);
    size_t first_count = earlier ? earlier->count : 0;
    size_t capacity = first_count + subject->capacity;
    size_t expected = first_count + subject->count + EXPECTED_REPLY;
    if (!suffix_index_init(&state->history, capacity, MIN(capacity, expected))) {
        state_free(state);
        return NULL;
    }
    if (earlier)
        suffix_index_add(&state->history, earlier->tokens, earlier->count);
    state->text = &state->history;
    return state;
}

/* Moves the mark of the last copy on, over the tokens that have followed it since. */
static void copy_follow(lookup_state *state, const proposal_subject *subject)
{
    while (state->copied_at > 0 && state->copied_at < subject->count &&
           state->copied_from < state->text->count &&
           state->text->tokens[state->copied_from] == subject->tokens[state->copied_at]) {
        state->copied_at++;
        state->copied_from++;
    }
}

/* After an edit, a copy most often goes on a little after where it broke off. */
static suffix_match rejoin_find(const lookup_state *state, const proposal_subject *subject)
{
    suffix_match best = {0};
    if (state->copied_at == 0 || subject->count - state->copied_at > EDIT_TOKENS)
        return best;
    for (uint32_t next = state->copied_from; next <= state->copied_from + EDIT_TOKENS; next++) {
        uint32_t length = suffix_index_measure(state->text, next, subject->tokens, subject->count);
        if (length > best.length)
            best = (suffix_match){next, length, false};
    }
    return best;
}

static uint8_t grade_of(const uint32_t *limits, uint32_t length)
{
    uint8_t grade = 0;
    while (length > limits[grade])
        grade++;
    return grade;
}

static void answer_fill(const lookup *self, proposal *answer, suffix_match match, bool rejoined)
{
    const suffix_index *text = ((lookup_state *)answer->state)->text;
    for (uint32_t i = 0; i < answer->max_count; i++) {
        uint32_t at = match.next + i;
        if (at >= text->count && !self->sessions)
            break;
        /* The sequence ends the text, so a match that runs off the end repeats itself. */
        baton_token token = at < text->count ? text->tokens[at] : answer->tokens[at - text->count];
        if ((uint32_t)token >= self->vocabulary_size)
            break;
        uint32_t length = match.length + i;
        answer->tokens[answer->count++] = token;
        answer->grades[i] =
            rejoined && length < COPYING_LENGTH
                ? GRADE_REJOINED + grade_of(graded_rejoins, length)
                : grade_of(graded_lengths, length) + (match.contested && i == 0) * GRADE_CONTESTED;
        answer->outcome = PROPOSAL_OFFERED;
    }
}

static void query_answer(const lookup *self, proposal *query)
{
    const proposal_subject *subject = query->subject;
    lookup_state *state = query->state;
    if (self->sessions) {
        suffix_index_add(&state->history, subject->tokens + state->added,
                         subject->count - state->added);
        state->added = subject->count;
    }
    copy_follow(state, subject);
    uint32_t favourite = state->copied_from + subject->count - state->copied_at;
    suffix_match match = suffix_index_find(state->text, subject->tokens, subject->count, favourite);
    suffix_match near = rejoin_find(state, subject);
    bool rejoined = near.length > 0 && near.length < COPYING_LENGTH &&
                    near.length + REJOIN_BONUS > match.length;
    if (rejoined)
        match = near;
    if (match.length >= COPYING_LENGTH) {
        state->copied_at = subject->count;
        state->copied_from = match.next;
    }
    if (match.length > 0)
        answer_fill(self, query, match, rejoined);
}

static void lookup_propose(proposer *base, proposal *const *queries, uint32_t count,
                           double deadline_ms)
{
    (void)deadline_ms;
    const lookup *self = (lookup *)base;
    for (uint32_t i = 0; i < count; i++) {
        proposal *query = queries[i];
        if (!self->sessions && !query->subject->expected)
            continue;
        if (!query->state)
            query->state = state_open(self, query->subject);
        if (query->state) {
            query_answer(self, query);
        } else {
            log_line(LOG_WARNING, "speculation: %s: out of memory", base->name);
            query->outcome = PROPOSAL_FAILED;
        }
    }
}

static void lookup_leave(proposer *base, proposal *about, bool completed)
{
    const lookup *self = (lookup *)base;
    const proposal_subject *subject = about->subject;
    if (self->sessions && completed && subject->session)
        session_texts_add(self->sessions, subject->session, subject->tokens, subject->count);
    state_free(about->state);
}

static void lookup_close(proposer *base)
{
    lookup *self = (lookup *)base;
    if (self->sessions)
        session_texts_free(self->sessions);
    free(self->sessions);
    free(self);
}

static proposer *lookup_open(const char *name, uint32_t vocabulary_size, session_texts *sessions)
{
    lookup *self = malloc(sizeof *self);
    if (!self) {
        free(sessions);
        return NULL;
    }
    *self = (lookup){
        {.name = name, .propose = lookup_propose, .leave = lookup_leave, .close = lookup_close},
        vocabulary_size,
        sessions};
    memcpy(self->base.priors, priors, sizeof priors);
    return &self->base;
}

proposer *lookup_open_history(uint32_t vocabulary_size)
{
    session_texts *sessions = calloc(1, sizeof *sessions);
    return sessions ? lookup_open("ngram", vocabulary_size, sessions) : NULL;
}

proposer *lookup_open_prediction(uint32_t vocabulary_size)
{
    return lookup_open("prediction", vocabulary_size, NULL);
}
