/* A step is committed in passes: list the rows that can be sampled now, sample them in parallel
 * without the lock, and commit them in order. One pass does for most steps. A row after a guess is
 * sampled as if the guess were accepted, since nothing else about it matters; but a request's
 * grammar has state, so it takes a pass for each row. */
#include "engine/loop/commit.h"

#include <stdlib.h>

#include "base/clock.h"
#include "engine/loop/sampling.h"

/* The output rows of a span that have yet to be committed. */
typedef struct {
    const float *logits;
    uint32_t left;
    uint32_t listed;   /* Of those, the first ones are in this pass... */
    atomic_uint sound; /* ...and no more than this many follow only accepted guesses. */
} span_rows;

typedef struct {
    sampled_row sample;
    uint32_t span;
    uint32_t depth; /* Among its span's in this pass. */
} pass_row;

struct committer {
    const engine_config *config;
    engine_lock *lock;
    sampler_pool *samplers;
    speculation *speculating;
    span_rows *spans;
    pass_row *rows;
    uint32_t row_count;
    buffer text; /* For the next event. */
};

committer *committer_create(const engine_config *config, engine_lock *lock, sampler_pool *samplers,
                            speculation *speculating)
{
    committer *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (committer){config,
                        lock,
                        samplers,
                        speculating,
                        .spans = calloc(plan_most_spans(&config->sizes), sizeof *self->spans),
                        .rows = calloc(config->sizes.step_outputs, sizeof *self->rows)};
    if (self->spans && self->rows)
        return self;
    committer_free(self);
    return NULL;
}

void committer_free(committer *self)
{
    if (!self)
        return;
    free(self->spans);
    free(self->rows);
    buffer_free(&self->text);
    free(self);
}

/* ---- Text and ends ---- */

/* Collects the text that the sequence's last token makes final. True if it completes a stop. */
static bool text_advance(committer *self, const sequence *seq, size_t *hidden_bytes)
{
    const tokenizer *words = self->config->model->tokenizer;
    stop_matcher *matcher = choice_of(seq)->matcher;
    baton_token token = seq->tokens[seq->known - 1];
    size_t length;
    const char *bytes = tokenizer_bytes(words, token, &length);
    stop_matcher_mute(matcher, sequence_generated(seq) <= request_of(seq)->min_tokens);
    *hidden_bytes = length;
    if (tokenizer_kind(words, token) == TOKEN_CONTROL)
        return stop_matcher_push_hidden(matcher, token, bytes, length, &self->text);
    size_t skipped =
        bytes[0] == ' ' && tokenizer_adds_space_after(words, seq->tokens[seq->known - 2]);
    *hidden_bytes = skipped;
    return stop_matcher_push(matcher, token, bytes + skipped, length - skipped, &self->text);
}

/* Follows a generated token, just committed, through the end, stop and length checks. */
static void token_deliver(committer *self, engine_state *state, sequence *seq, baton_event *event)
{
    baton_request *request = request_of(seq);
    state->status.generated_tokens++;
    prompt_times *times = &request->times[seq->parent->spec.number];
    if (times->first_token_ms == 0)
        times->first_token_ms = clock_ms();
    if (tokenizer_is_end(self->config->model->tokenizer, event->token)) {
        request_end_choice(state, seq, BATON_FINISH_END_TOKEN, event, &self->text);
        return;
    }
    if (request->reports_progress)
        event->usage = request_usage(state, request);
    bool stopped = text_advance(self, seq, &event->hidden_bytes);
    if (!request_emit_text(state, request, event, &self->text))
        return;
    if (stopped || request->constraint.cursors[event->choice].finished)
        request_end_choice(state, seq, stopped ? BATON_FINISH_STOP : BATON_FINISH_END_TOKEN, NULL,
                           &self->text);
    else if (sequence_tokens_left(seq) == 0)
        request_end_choice(state, seq, BATON_FINISH_LENGTH, NULL, &self->text);
}

/* ---- Passes ---- */

static size_t row_floats(const committer *self)
{
    return tower_result_width(&self->config->model->tower);
}

/* Drops the rows of sequences that have left their slots, and ends those that may generate none. */
static void spans_review(committer *self, engine_state *state, const plan *batch)
{
    for (uint32_t span = 0; span < batch->work->count.spans; span++) {
        span_rows *rows = &self->spans[span];
        sequence *seq = rows->left > 0 ? scheduler_span_owner(&state->sched, batch, span) : NULL;
        bool is_spent = seq && !sequence_is_scoring(seq) && sequence_tokens_left(seq) == 0;
        if (is_spent)
            request_end_choice(state, seq, BATON_FINISH_LENGTH, NULL, &self->text);
        if (!seq || is_spent)
            rows->left = 0;
        rows->listed = 0;
        rows->sound = rows->left;
    }
}

/* Adds the span's next row to the pass, unless that has to wait for another. */
static void row_list(committer *self, engine_state *state, const sequence *seq, uint32_t span)
{
    span_rows *rows = &self->spans[span];
    const job_spec *spec = &seq->parent->spec;
    uint32_t length = seq->wanted + rows->listed + 1; /* Of the sequence, up to this row. */
    uint32_t start = spec->boundary;                  /* Penalties skip an encoder's input. */
    pass_row *row = &self->rows[self->row_count];
    sampled_row *sample = &row->sample;
    sample->request = request_of(seq);
    sample->scores_prompt = length < seq->known;
    if ((!sample->scores_prompt && sequence_tokens_left(seq) == 0) ||
        (row_uses_grammar(sample) && sample->request->borrowers > 0))
        return;
    sample->logits = rows->logits + rows->listed * row_floats(self);
    sample->history = (sampler_history){seq->tokens + start, length - start,
                                        spec->prompt_count - start, choice_number(seq)};
    sample->next = length < seq->known + seq->drafted ? seq->tokens[length] : TOKEN_NONE;
    request_borrow(state, sample->request);
    row->span = span;
    row->depth = rows->listed++;
    self->row_count++;
}

/* Every span's first row comes before any second one, which is less likely to be of use. */
static bool pass_list(committer *self, engine_state *state, const plan *batch)
{
    spans_review(self, state, batch);
    self->row_count = 0;
    for (uint32_t depth = 0, before = UINT32_MAX; self->row_count != before; depth++) {
        before = self->row_count;
        for (uint32_t span = 0; span < batch->work->count.spans; span++) {
            const span_rows *rows = &self->spans[span];
            const sequence *seq = rows->listed == depth && depth < rows->left
                                      ? scheduler_span_owner(&state->sched, batch, span)
                                      : NULL;
            if (seq)
                row_list(self, state, seq, span);
        }
    }
    return self->row_count > 0;
}

/* Skips a row that is known to follow a rejected guess. */
static void pass_sample(void *context, uint32_t index, sampler_scratch *scratch)
{
    const committer *self = context;
    pass_row *row = &self->rows[index];
    atomic_uint *sound = &self->spans[row->span].sound;
    if (row->depth >= *sound)
        return;
    row_sample(&row->sample, scratch);
    /* Of two rows that race here, the later may win, and then some are sampled in vain. */
    if (!row->sample.valid || row->sample.event.token != row->sample.next)
        *sound = row->depth + 1;
}

/* False when the span's other rows are void. */
static bool row_commit(committer *self, engine_state *state, sequence *seq, sampled_row *row)
{
    if (!row->scores_prompt && choice_of(seq)->is_unwanted) {
        request_end_choice(state, seq, BATON_FINISH_CALLER, NULL, &self->text);
        return false;
    }
    if (!row->valid) {
        request_fail(state, row->request, &row->error);
        return false;
    }
    if (row_uses_grammar(row))
        row->request->constraint.cursors[row->event.choice] = row->cursor;
    uint32_t drafted = seq->drafted;
    bool continues = scheduler_commit(&state->sched, seq, row->event.token);
    if (row->scores_prompt) {
        request_emit(state, row->request, &row->event);
    } else {
        speculation_commit(self->speculating, state, seq, drafted, continues);
        token_deliver(self, state, seq, &row->event);
    }
    return continues;
}

static void pass_commit(committer *self, engine_state *state, const plan *batch)
{
    for (pass_row *row = self->rows; row < self->rows + self->row_count; row++) {
        span_rows *rows = &self->spans[row->span];
        sequence *seq = scheduler_span_owner(&state->sched, batch, row->span);
        bool continues = seq && rows->left > 0 && row_commit(self, state, seq, &row->sample);
        rows->left = continues ? rows->left - 1 : 0;
        rows->logits += row_floats(self);
        request_return(state, row->sample.request);
    }
}

void commit_tokens(committer *self, engine_state *state, const plan *batch, const float *logits)
{
    for (uint32_t span = 0; span < batch->work->count.spans; span++) {
        const sequence *seq = scheduler_span_owner(&state->sched, batch, span);
        state->status.spec_drafts += seq && seq->drafted > 0;
        self->spans[span].logits = logits;
        self->spans[span].left = step_spans(batch->work)[span].outputs;
        logits += self->spans[span].left * row_floats(self);
    }
    while (pass_list(self, state, batch)) {
        state_unlock(state);
        sampler_pool_run(self->samplers, self->row_count, pass_sample, self);
        state = state_lock(self->lock);
        pass_commit(self, state, batch);
    }
}
