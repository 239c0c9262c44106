/* OP_CARRY and OP_DELTA. Both need the inputs of the last few positions, and keep them on a tape.
 * In a step, a span's timeline is
 *
 *     history | accepted guesses | firm rows | guessed rows
 *
 * The first two are read from the tape and put before the step's rows. Then any part of any
 * timeline is a lookup, and so is what goes back on the tape. */
#include <math.h>

#include "backend/ggml/ops.h"
#include "backend/ggml/common/versions.h"
#include "compute/recurrent.h"

#define LARGEST_DELTA_HEAD 128 /* CUDA accepts a larger one, and then aborts. */

static const page_id *span_pages(const batch *work, const step_span *span)
{
    return step_pages(work->work) + span->tables[tower_recurrent_group(work->options->tower)];
}

/* A sequence starts from the spare page of zeros. */
static page_id span_start_page(const batch *work, const step_span *span)
{
    return span->position == span->accepted ? limits_pages(work->options->limits, POOL_RECURRENT)
                                            : span_pages(work, span)[0];
}

/* ---- The tape ---- */

typedef enum {
    LIST_READ,        /* The tape's rows that the timelines start with. */
    LIST_WRITTEN,     /* The rows that go back on the tape... */
    LIST_DESTINATION, /* ...and where. */
    LIST_PREVIOUS,    /* For each of the step's rows, the one before it. */
    LIST_WINDOWS,     /* For each place, its history and itself. */
    LIST_OWN_PLACES,  /* For each of the step's rows, its number among the places. */
    LIST_GUESS_READ,
    LIST_GUESS_KEPT,
} list_kind;

typedef struct {
    const batch *work;
    uint32_t history;
    const step_span *span;
    uint32_t first_read; /* Where the span's start, among the rows that are looked up in. */
    uint32_t first_row;
    uint32_t first_place;
    uint32_t *numbers; /* NULL to count them. */
    size_t count;
} listing;

static void list_add(listing *list, uint32_t number)
{
    if (list->numbers)
        list->numbers[list->count] = number;
    list->count++;
}

static void list_timeline(listing *list, uint32_t first, uint32_t count)
{
    uint32_t read = list->history + list->span->accepted;
    for (uint32_t at = first; at < first + count; at++)
        list_add(list, at < read ? list->first_read + at : list->first_row + at - read);
}

static void list_tape(listing *list, page_id page, uint32_t first, uint32_t count)
{
    for (uint32_t at = first; at < first + count; at++)
        list_add(list, page * (list->history + TAPE_SPARE_ROWS) + at);
}

static void list_span(listing *list, list_kind kind)
{
    const step_span *span = list->span;
    const page_id *pages = span_pages(list->work, span);
    uint32_t history = list->history;
    uint32_t kept = history + RECURRENT_MAX_GUESSES;
    switch (kind) {
    case LIST_READ:
        list_tape(list, span_start_page(list->work, span), 0, history + span->accepted);
        break;
    case LIST_WRITTEN:
        list_timeline(list, span->accepted + span->rows - span->guessed, history + span->guessed);
        if (span->save_at)
            list_timeline(list, span->save_at - (span->position - span->accepted), history);
        break;
    case LIST_DESTINATION:
        list_tape(list, pages[0], 0, history + span->guessed);
        if (span->save_at)
            list_tape(list, pages[1], 0, history);
        break;
    case LIST_PREVIOUS:
        list_timeline(list, history + span->accepted - 1, span->rows);
        break;
    case LIST_WINDOWS:
        for (uint32_t place = 0; place < span->accepted + span->rows; place++)
            list_timeline(list, place, history + 1);
        break;
    case LIST_OWN_PLACES:
        for (uint32_t row = 0; row < span->rows; row++)
            list_add(list, list->first_place + span->accepted + row);
        break;
    case LIST_GUESS_READ:
        list_tape(list, pages[0], span->guess > 1 ? kept : history + span->accepted - 1, 1);
        break;
    case LIST_GUESS_KEPT:
        list_tape(list, pages[0], kept, 1);
        break;
    }
}

static size_t list_all(const batch *work, list_kind kind, uint32_t history, uint32_t *numbers)
{
    const step_span *spans = step_spans(work->work);
    const step_span *end = spans + work->work->count.spans;
    listing list = {.work = work, .history = history, .numbers = numbers};
    for (const step_span *span = spans; span < end; span++)
        list.first_row += history + span->accepted;
    for (list.span = spans; list.span < end; list.span++) {
        list_span(&list, kind);
        list.first_read += history + list.span->accepted;
        list.first_row += list.span->rows;
        list.first_place += list.span->accepted + list.span->rows;
    }
    return list.count;
}

static void write_list(const batch *work, const graph_input *input, void *bytes)
{
    list_all(work, input->number, input->detail, bytes);
}

static node *list_of(translation *self, list_kind kind, uint32_t history)
{
    return input_of(self, (graph_input){write_list, .number = kind, .detail = history},
                    GGML_TYPE_I32, list_all(self->work, kind, history, NULL), 1);
}

static node *looked_up(translation *self, node *rows, list_kind kind, uint32_t history)
{
    return ggml_get_rows(self->context, rows, list_of(self, kind, history));
}

/* Moves the layer's tape on, and gives the rows that timelines are looked up in. */
static node *tape_advance(translation *self, node *rows, uint32_t history)
{
    node *tape = state_part(self->state, self->layer_number, PART_TAPE)->tensor;
    node *all = ggml_concat(self->context, looked_up(self, tape, LIST_READ, history), rows, 1);
    run_now(self, ggml_set_rows(self->context, tape, looked_up(self, all, LIST_WRITTEN, history),
                                list_of(self, LIST_DESTINATION, history)));
    return all;
}

void carry_translate(translation *self, const op *current)
{
    const carry_op *carry = &current->carry;
    node *tape = state_part(self->state, self->layer_number, PART_TAPE)->tensor;
    node *input = self->values[carry->input];
    if (!step_is_guess(self->work->work)) {
        self->values[carry->output] =
            looked_up(self, tape_advance(self, input, 1), LIST_PREVIOUS, 1);
    } else if (carry->keeps) {
        run_now(self, ggml_set_rows(self->context, tape, input, list_of(self, LIST_GUESS_KEPT, 1)));
    } else {
        self->values[carry->output] = looked_up(self, tape, LIST_GUESS_READ, 1);
        run_now(self, self->values[carry->output]);
    }
}

/* ---- The delta net ---- */

/* The strengths and decays pass through, as the newest tap alone. */
static void write_filters(const void *subject, uint32_t width, float *values)
{
    const delta_op *delta = subject;
    for (size_t tap = 0; tap < delta->taps; tap++) {
        weight_decode(delta->filters, tap, values + tap * width);
        for (size_t i = delta_channels(delta); i < width; i++)
            values[tap * width + i] = tap + 1 == delta->taps;
    }
}

static void write_rates(const void *subject, uint32_t heads, float *values)
{
    const delta_op *delta = subject;
    weight_decode(delta->rates, 0, values);
    for (uint32_t head = 0; delta->rates_are_logs && head < heads; head++)
        values[head] = -expf(values[head]);
}

/* A row for each place. */
static node *convolved(translation *self, const delta_op *delta)
{
    struct ggml_context *context = self->context;
    node *gates =
        ggml_concat(context, self->values[delta->strengths], self->values[delta->decays], 0);
    node *rows = ggml_concat(context, self->values[delta->mixed], gates, 0);
    uint32_t history = delta->taps - 1;
    uint32_t width = (uint32_t)rows->ne[0];
    node *taps = looked_up(self, tape_advance(self, rows, history), LIST_WINDOWS, history);
    taps = ggml_reshape_3d(context, taps, width, delta->taps, taps->ne[1] / delta->taps);
    taps =
        ggml_mul(context, taps,
                 weights_constant(self->weights, write_filters, delta, width, width, delta->taps));
    return heads_sum(self, taps);
}

enum {
    INPUT_QUERY,
    INPUT_KEY,
    INPUT_VALUE,
    INPUT_DECAY,
    INPUT_STRENGTH,
    INPUT_COUNT
};

/* Each is [size, heads, places]. */
typedef struct {
    node *inputs[INPUT_COUNT];
} delta_call;

/* Unit vectors times `scale`. ggml gives value heads the key heads in turn. */
static node *key_heads_of(translation *self, const delta_op *delta, node *channels, float scale)
{
    struct ggml_context *context = self->context;
    float key_size = (float)delta->key_size;
    node *heads = heads_split(self, ggml_silu(context, channels), delta->key_heads);
    heads = ggml_rms_norm(context, heads, (float)DELTA_EPSILON / key_size);
    heads = ggml_scale(context, heads, scale / sqrtf(key_size));
    size_t size = delta_head_size(delta);
    node *matrix = heads_merge(self, heads, size);
    uint32_t sharers = delta->value_heads / delta->key_heads;
    if (delta->heads_take_turns || sharers == 1)
        return heads_split(self, matrix, delta->key_heads);
    int64_t places = matrix->ne[1];
    heads = ggml_reshape_3d(context, matrix, (int64_t)size, 1, delta->key_heads * places);
    heads = ggml_repeat_4d(context, heads, heads->ne[0], sharers, heads->ne[2], 1);
    return ggml_reshape_3d(context, heads, (int64_t)size, delta->value_heads, places);
}

static delta_call delta_call_of(translation *self, const delta_op *delta, node *places)
{
    struct ggml_context *context = self->context;
    size_t keys = (size_t)delta->key_heads * delta->key_size;
    size_t channels = delta_channels(delta);
    uint32_t heads = delta->value_heads;
    size_t size = delta_head_size(delta);
    node *values = ggml_silu(context, columns_slice(self, places, 2 * keys, channels - 2 * keys));
    node *strengths = ggml_sigmoid(context, columns_slice(self, places, channels, heads));
    node *decays = ggml_add(context, columns_slice(self, places, channels + heads, heads),
                            weights_floats(self->weights, delta->decay_biases));
    decays = ggml_mul(context, ggml_softplus(context, decays),
                      weights_constant(self->weights, write_rates, delta, heads, heads, 1));
    /* ggml divides by the root of the padded size. */
    float query_scale = sqrtf((float)size / (float)delta->key_size);
    return (delta_call){{
        [INPUT_QUERY] =
            key_heads_of(self, delta, columns_slice(self, places, 0, keys), query_scale),
        [INPUT_KEY] = key_heads_of(self, delta, columns_slice(self, places, keys, keys), 1),
        [INPUT_VALUE] =
            heads_split(self, heads_merge(self, heads_split(self, values, heads), size), heads),
        [INPUT_DECAY] = heads_split(self, decays, heads),
        [INPUT_STRENGTH] = heads_split(self, strengths, heads),
    }};
}

enum {
    PAGES_OWN,
    PAGES_SAVED,
    PAGES_START
};

static void write_run_pages(const batch *work, const graph_input *input, void *bytes)
{
    const recurrent_run *run = &work->runs[input->number];
    for (uint32_t i = 0; i < run->spans; i++) {
        const step_span *span = &step_spans(work->work)[run->first_span + i];
        ((page_id *)bytes)[i] = input->detail == PAGES_START
                                    ? span_start_page(work, span)
                                    : span_pages(work, span)[input->detail];
    }
}

static node *run_pages(translation *self, uint32_t index, uint32_t which)
{
    return input_of(self, (graph_input){write_run_pages, .number = index, .detail = which},
                    GGML_TYPE_I32, self->work->runs[index].spans, 1);
}

/* Takes each span of the run through some of its places, and moves `matrices` on. The result is
 * [all heads, those places, spans]. */
static node *run_segment(translation *self, const delta_call *call, const recurrent_run *run,
                         index_range places, node **matrices)
{
    struct ggml_context *context = self->context;
    size_t first = places.first;
    for (const recurrent_run *earlier = self->work->runs; earlier < run; earlier++)
        first += (size_t)earlier->spans * earlier->places;
    node *parts[INPUT_COUNT];
    for (size_t i = 0; i < INPUT_COUNT; i++) {
        node *all = call->inputs[i];
        parts[i] = view_settle(self, ggml_view_4d(context, all, all->ne[0], all->ne[1],
                                                  places.count, run->spans, all->nb[1], all->nb[2],
                                                  run->places * all->nb[2], first * all->nb[2]));
    }
    node *both = delta_net(context, parts[INPUT_QUERY], parts[INPUT_KEY], parts[INPUT_VALUE],
                           parts[INPUT_DECAY], parts[INPUT_STRENGTH], *matrices);
    size_t span_bytes = places.count * both->nb[1];
    *matrices = view_settle(self, ggml_view_2d(context, both, (*matrices)->ne[0], run->spans,
                                               (*matrices)->nb[1], run->spans * span_bytes));
    /* A copy, so that the matrices' memory is soon free. */
    node *output = ggml_cont(context, ggml_view_3d(context, both, both->ne[0], places.count,
                                                   run->spans, both->nb[1], span_bytes, 0));
    run_now(self, output);
    return output;
}

static node *run_translate(translation *self, void *call, uint32_t index)
{
    struct ggml_context *context = self->context;
    const recurrent_run *run = &self->work->runs[index];
    node *stored = state_part(self->state, self->layer_number, PART_MATRICES)->tensor;
    node *matrices = ggml_get_rows(context, stored, run_pages(self, index, PAGES_START));
    node *output = NULL;
    for (uint32_t at = 0, end; !output || at < run->places; at = end) {
        end = at < run->saved ? run->saved : at < run->firm ? run->firm : run->places;
        node *segment = run_segment(self, call, run, (index_range){at, end - at}, &matrices);
        output = output ? ggml_concat(context, output, segment, 1) : segment;
        if (end == run->saved)
            run_now(self,
                    ggml_set_rows(context, stored, matrices, run_pages(self, index, PAGES_SAVED)));
        if (end == run->firm)
            run_now(self,
                    ggml_set_rows(context, stored, matrices, run_pages(self, index, PAGES_OWN)));
    }
    return ggml_reshape_2d(context, output, output->ne[0], (int64_t)run->places * run->spans);
}

void delta_translate(translation *self, const op *current)
{
    const delta_op *delta = &current->delta;
    if (delta_head_size(delta) > LARGEST_DELTA_HEAD)
        self->refusal = "a delta net whose heads are larger than 128";
    delta_call call = delta_call_of(self, delta, convolved(self, delta));
    node *output = rows_join(self, run_translate, &call, (index_range){0, self->work->run_count});
    if (output->ne[1] > self->work->row_count)
        output = looked_up(self, output, LIST_OWN_PLACES, 0);
    output = heads_merge(self, heads_split(self, output, delta->value_heads), delta->value_size);
    output = normalised(self, delta->norm, heads_split(self, output, delta->value_heads));
    self->values[delta->output] = ggml_swiglu_split(self->context, self->values[delta->gate],
                                                    heads_merge(self, output, delta->value_size));
}
