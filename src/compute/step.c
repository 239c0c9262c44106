#include "compute/step.h"

#include "base/numeric.h"

static bool refuse(baton_error *error, const char *reason)
{
    return error_set(error, BATON_ERROR_INTERNAL, "malformed step: %s", reason);
}

/* The entries from `first` to `end` - 1 of a table. */
static bool check_table(const step *work, uint64_t table, uint64_t first, uint64_t end,
                        uint32_t pages, baton_error *error)
{
    if (table + end > work->count.pages)
        return refuse(error, "a page table is too short");
    for (uint64_t index = first; index < end; index++) {
        if (step_pages(work)[table + index] >= pages)
            return refuse(error, "a page is outside the pool");
    }
    return true;
}

static bool check_recurrence(const step *work, const step_span *span, uint32_t group,
                             uint32_t pages, baton_error *error)
{
    /* A guess stands that many positions, less one, after the state and what was accepted. */
    uint64_t behind = (uint64_t)span->accepted + (span->guess ? span->guess - 1 : 0);
    if (MAX(span->guessed, span->accepted) > RECURRENT_MAX_GUESSES || span->guessed >= span->rows ||
        behind > span->position)
        return refuse(error, "a span's guesses are out of range");
    if (span->save_at && (span->save_at <= span->position - span->accepted ||
                          span->save_at > span->position + span->rows - span->guessed))
        return refuse(error, "a checkpoint is outside its span");
    return check_table(work, span->tables[group], 0, span->save_at ? 2 : 1, pages, error);
}

static bool check_state(const step *work, const step_span *span, const tower *model,
                        step_limits limits, baton_error *error)
{
    uint64_t end = divide_up((uint64_t)span->position + span->rows, PAGE_TOKENS);
    bool ok = true;
    for (uint32_t group = 0; ok && group < model->group_count; group++) {
        const state_group *state = &model->groups[group];
        uint32_t pages = limits_pages(limits, group_pool(state));
        uint32_t first = group_first_visible(state, span->position) / PAGE_TOKENS;
        ok = state->kind == STATE_RECURRENT
                 ? check_recurrence(work, span, group, pages, error)
                 : check_table(work, span->tables[group], first, end, pages, error);
    }
    return ok;
}

static bool feed_allows(tower_feed feed, const step *work, const step_span *span)
{
    if (feed != FEED_ENCODER_FIRST)
        return feed == FEED_CHUNKS || span->position == 0;
    if (step_spans(work)->position == 0)
        return span->position == 0 && span->rows == span->boundary && span->outputs == 0;
    return span->boundary > 0 && span->position >= span->boundary;
}

static bool check_spans(const step *work, const tower *model, step_limits limits,
                        baton_error *error)
{
    uint64_t rows = 0;
    uint64_t outputs = 0;
    for (uint32_t i = 0; i < work->count.spans; i++) {
        const step_span *span = &step_spans(work)[i];
        uint64_t end = (uint64_t)span->position + span->rows;
        if (span->rows == 0 || span->outputs > span->rows || end > INT32_MAX)
            return refuse(error, "a span's rows are out of range");
        if (step_is_guess(work) ? span->guess == 0 || span->rows > 1 || span->outputs == 0
                                : span->guess > 0)
            return refuse(error, "it mixes guesses with other rows");
        if (!feed_allows(model->feed, work, span))
            return refuse(error, "an encoder's input is not whole, or is mixed with other rows");
        if (!mix_is_sound(&span->adapters, model->adapter_count))
            return refuse(error, "a span's adapters are out of range");
        if (!check_state(work, span, model, limits, error))
            return false;
        rows += span->rows;
        outputs += span->outputs;
    }
    if (rows != work->count.rows)
        return refuse(error, "the spans do not add up to its rows");
    return (rows <= limits.rows && outputs <= limits.outputs) ||
           refuse(error, "too many rows or outputs");
}

static baton_token plain_token(baton_token token)
{
    return token < 0 ? ~token : token;
}

static size_t count_given(const step *work)
{
    size_t count = 0;
    for (uint32_t row = 0; row < work->count.rows; row++)
        count += step_tokens(work)[row] < 0;
    return count;
}

static bool check_input(const step *work, const op *input, baton_error *error)
{
    const baton_token *token = step_tokens(work);
    for (uint32_t i = 0; i < work->count.spans; i++) {
        const step_span *span = &step_spans(work)[i];
        for (uint32_t row = 0; row < span->rows; row++) {
            step_row place = {
                .span = span, .position = span->position + row, .token = plain_token(*token++)};
            const char *reason = op_refuse_row(input, &place);
            if (reason)
                return refuse(error, reason);
        }
    }
    return true;
}

/* A table in a layer has a row for every token that those of the input ops have. */
static bool check_tokens(const step *work, const tower *model, baton_error *error)
{
    if (count_given(work) * tower_given_width(model) != work->count.given_floats)
        return refuse(error, "a token is outside the vocabulary, and its row is not given");
    if (work->count.places != 0 && work->count.places != work->count.rows)
        return refuse(error, "only some of its rows have places");
    for (uint32_t i = 0; i < model->input.count; i++) {
        const op *input = &model->input.ops[i];
        if (work->count.spans > 0 && step_runs(work, input) && !check_input(work, input, error))
            return false;
    }
    return true;
}

bool step_check(const step *work, const tower *model, step_limits limits, baton_error *error)
{
    for (uint32_t i = 0; i < work->count.copies; i++) {
        const step_copy *copy = &step_copies(work)[i];
        if (copy->group >= model->group_count ||
            MAX(copy->from, copy->to) >=
                limits_pages(limits, group_pool(&model->groups[copy->group])))
            return refuse(error, "a copy is outside the pool");
    }
    return check_spans(work, model, limits, error) && check_tokens(work, model, error);
}

layer_op step_last_op_on_all_rows(const step *work, const tower *model, uint32_t first_layer)
{
    for (uint32_t number = model->layer_count; number-- > first_layer;) {
        op_list list = step_layer_ops(work, &model->layers[number]);
        while (list.count-- > 0) {
            const op *item = &list.ops[list.count];
            op_state state = op_state_of(item, model->value_widths);
            bool stores = state_exists(state) && !state.is_read_only;
            if (step_runs(work, item) && (stores || op_declaration_of(item->kind)->joins_rows))
                return (layer_op){number, item};
        }
    }
    return (layer_op){0};
}

/* Of one span's rows. */
static void find_given_ends(step_row *rows, uint32_t count)
{
    for (uint32_t at = count, end = 0; at-- > 0;) {
        end = !rows[at].given ? 0 : MAX(end, rows[at].position + 1);
        rows[at].given_end = end;
    }
}

/* `nth` counts within the row's span, whose rows before it are listed already. */
static void find_earlier(const step *work, step_row *row, uint32_t nth)
{
    for (uint32_t age = 1; age <= SPAN_HISTORY; age++) {
        if (age <= nth) {
            row->earlier[age - 1] = (row - age)->token;
            row->earlier_places[age - 1] = (row - age)->place;
            continue;
        }
        row->earlier[age - 1] = plain_token(row->span->earlier[age - nth - 1]);
        row->earlier_places[age - 1] = work->count.places ? row->span->earlier_places[age - nth - 1]
                                                          : plain_place(row->position - age);
    }
}

uint32_t step_list_rows(const step *work, step_row *rows)
{
    uint32_t outputs = 0;
    uint32_t at = 0;
    const float *given = step_given(work);
    size_t given_width = work->count.given_floats / MAX(count_given(work), 1);
    for (uint32_t i = 0; i < work->count.spans; i++) {
        const step_span *span = &step_spans(work)[i];
        for (uint32_t row = 0; row < span->rows; row++, at++) {
            baton_token token = step_tokens(work)[at];
            uint32_t position = span->position + row;
            rows[at] = (step_row){.span = span,
                                  .position = position,
                                  .is_output = row >= span->rows - span->outputs,
                                  .token = plain_token(token),
                                  .place = work->count.places ? step_places(work)[at]
                                                              : plain_place(position),
                                  .given = token < 0 ? given : NULL};
            find_earlier(work, &rows[at], row);
            given += token < 0 ? given_width : 0;
        }
        find_given_ends(rows + at - span->rows, span->rows);
        outputs += span->outputs;
    }
    return outputs;
}

void step_list_outputs(const step *work, uint32_t count, step_row *rows)
{
    static const step_span plain;
    uint32_t at = 0;
    for (uint32_t i = 0; work && i < work->count.spans; i++) {
        const step_span *span = &step_spans(work)[i];
        for (uint32_t row = 0; row < span->outputs && at < count; row++)
            rows[at++] = (step_row){.span = span, .is_output = true};
    }
    while (at < count)
        rows[at++] = (step_row){.span = &plain, .is_output = true};
}
