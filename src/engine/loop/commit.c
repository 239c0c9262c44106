/* From a step's logits to its requests' events. Runs on the engine's thread. */
#include "base/clock.h"
#include "base/numeric.h"
#include "engine/engine.h"
#include "sample/logprobs.h"

/* What one row of logits says. */
typedef struct {
    baton_event event;
    baton_logprob top[BATON_MAX_TOP_LOGPROBS];
    grammar_cursor cursor; /* After the token. */
    baton_error error;
} verdict;

static bool token_pick(baton_engine *engine, baton_request *request, const float *logits,
                       const sampler_history *history, verdict *out)
{
    if (!request->form.syntax)
        return sampler_pick(request->rules, engine->scratch, logits, history, &out->event.token,
                            &out->error);
    grammar_collect(request->form.syntax, request->form.cursors, request->choice_count);
    out->cursor = request->form.cursors[history->choice];
    return sampler_pick_allowed(request->rules, engine->scratch, logits, history,
                                request->form.syntax, &out->cursor, &out->event.token, &out->error);
}

/* Scores the prompt's next token, or samples a new one. The lock is let go meanwhile, so the
 * sequence may have left its slot when this returns; it has not been freed. */
static bool row_read(baton_engine *engine, const sequence *seq, const float *logits, verdict *out)
{
    baton_request *request = seq->parent->owner;
    bool scoring = sequence_is_scoring(seq);
    uint32_t choice = choice_number(seq);
    uint32_t start = seq->parent->spec.boundary; /* Penalties do not look at an encoder's input. */
    sampler_history history = {seq->tokens + start, seq->known - start,
                               seq->parent->spec.prompt_count - start, choice};
    baton_event *event = &out->event;
    *event = (baton_event){.kind = scoring ? BATON_EVENT_PROMPT_TOKEN : BATON_EVENT_TOKEN,
                           .choice = choice,
                           .token = scoring ? seq->tokens[seq->wanted + 1] : 0,
                           .top = out->top};
    out->cursor = request->form.cursors[choice];
    engine->sampling = request;
    pthread_mutex_unlock(&engine->lock);

    bool valid = scoring || token_pick(engine, request, logits, &history, out);
    if (valid && !scoring && request->logprobs && request->sampled_logprobs) {
        event->top_count = sampler_last_logprobs(engine->scratch, event->token, &event->logprob,
                                                 out->top, request->top_logprobs);
    } else if (valid && (scoring || request->logprobs)) {
        event->top_count = MIN(request->top_logprobs, engine->vocabulary.size);
        valid = logprobs_compute(logits, engine->vocabulary.size, event->token, &event->logprob,
                                 out->top, event->top_count, &out->error);
    }
    if (scoring)
        event->rank = logprobs_rank(logits, engine->vocabulary.size, event->token);

    pthread_mutex_lock(&engine->lock);
    engine->sampling = NULL;
    pthread_cond_broadcast(&engine->sampled);
    return valid;
}

/* Emits the event with the text that has been collected for it. */
static bool text_emit(baton_engine *engine, baton_request *request, baton_event *event)
{
    if (engine->text.failed) {
        baton_error error;
        error_no_memory(&error);
        buffer_free(&engine->text);
        request_fail(request, &error);
        return false;
    }
    event->text = engine->text.bytes;
    event->text_length = engine->text.length;
    bool emitted = request_emit(request, event);
    buffer_truncate(&engine->text, 0);
    return emitted;
}

/* `end_token` is the event of the one that was sampled, or NULL. */
static void choice_end(baton_engine *engine, sequence *seq, baton_finish finish,
                       const baton_event *end_token)
{
    baton_request *request = seq->parent->owner;
    stop_matcher **matcher = &choice_of(seq)->matcher;
    baton_event event = end_token ? *end_token : (baton_event){.token = -1};
    event.kind = BATON_EVENT_CHOICE_END;
    event.choice = choice_number(seq);
    event.finish = finish;
    event.stop = finish == BATON_FINISH_STOP ? (uint32_t)stop_matcher_matched(*matcher) : 0;
    stop_matcher_finish(*matcher, &engine->text);
    stop_matcher_free(*matcher);
    *matcher = NULL;
    if (text_emit(engine, request, &event))
        request_complete(request, seq);
}

/* Collects the text that the sequence's last token makes final. True if it completes a stop. */
static bool text_advance(baton_engine *engine, const sequence *seq, size_t *hidden_bytes)
{
    const tokenizer *words = engine->source->tokenizer;
    stop_matcher *matcher = choice_of(seq)->matcher;
    baton_token token = seq->tokens[seq->known - 1];
    size_t length;
    const char *bytes = tokenizer_bytes(words, token, &length);
    const baton_request *request = seq->parent->owner;
    stop_matcher_mute(matcher, seq->known - seq->parent->spec.prompt_count <= request->min_tokens);
    *hidden_bytes = length;
    if (tokenizer_kind(words, token) == TOKEN_CONTROL)
        return stop_matcher_push_hidden(matcher, token, bytes, length, &engine->text);
    size_t skipped =
        bytes[0] == ' ' && tokenizer_adds_space_after(words, seq->tokens[seq->known - 2]);
    *hidden_bytes = skipped;
    return stop_matcher_push(matcher, token, bytes + skipped, length - skipped, &engine->text);
}

/* Follows a generated token, just committed, through the end, stop and length checks. */
static void token_deliver(baton_engine *engine, sequence *seq, baton_event *event)
{
    baton_request *request = seq->parent->owner;
    engine->status.generated_tokens++;
    prompt_times *times = &request->times[seq->parent->spec.number];
    if (times->first_token_ms == 0)
        times->first_token_ms = clock_ms();
    if (tokenizer_is_end(engine->source->tokenizer, event->token)) {
        choice_end(engine, seq, BATON_FINISH_END_TOKEN, event);
        return;
    }
    if (request->reports_progress)
        event->usage = request_usage(request);
    bool stopped = text_advance(engine, seq, &event->hidden_bytes);
    if (!text_emit(engine, request, event))
        return;
    if (stopped || request->form.cursors[event->choice].finished)
        choice_end(engine, seq, stopped ? BATON_FINISH_STOP : BATON_FINISH_END_TOKEN, NULL);
    else if (sequence_tokens_left(seq) == 0)
        choice_end(engine, seq, BATON_FINISH_LENGTH, NULL);
}

/* False when the span's other rows are void. */
static bool row_commit(baton_engine *engine, const plan *batch, uint32_t span, const float *logits)
{
    sequence *seq = scheduler_span_owner(&engine->sched, batch, span);
    if (!seq)
        return false;
    if (!sequence_is_scoring(seq) && sequence_tokens_left(seq) == 0) {
        choice_end(engine, seq, BATON_FINISH_LENGTH, NULL);
        return false;
    }
    verdict row;
    bool valid = row_read(engine, seq, logits, &row);
    if (!scheduler_span_owner(&engine->sched, batch, span))
        return false;
    if (!valid) {
        request_fail(seq->parent->owner, &row.error);
        return false;
    }
    uint32_t drafted = seq->drafted;
    ((baton_request *)seq->parent->owner)->form.cursors[row.event.choice] = row.cursor;
    bool continues = scheduler_commit(&engine->sched, seq, row.event.token);
    if (row.event.kind == BATON_EVENT_PROMPT_TOKEN) {
        request_emit(seq->parent->owner, &row.event);
    } else {
        speculation_commit(engine, seq, drafted, continues);
        token_deliver(engine, seq, &row.event);
    }
    return continues;
}

void engine_commit(baton_engine *engine, const plan *batch, const float *logits)
{
    const tower *shape = &engine->source->tower;
    size_t width = shape->value_widths[shape->result];
    for (uint32_t span = 0; span < batch->work->count.spans; span++) {
        uint32_t outputs = step_spans(batch->work)[span].outputs;
        const sequence *seq = scheduler_span_owner(&engine->sched, batch, span);
        engine->status.spec_drafts += seq && seq->drafted > 0;
        for (uint32_t row = 0; row < outputs; row++) {
            if (!row_commit(engine, batch, span, logits + row * width))
                break;
        }
        logits += outputs * width;
    }
}
