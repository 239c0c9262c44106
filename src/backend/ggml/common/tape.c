#include "backend/ggml/common/tape.h"

#include "backend/ggml/common/arithmetic.h"

/* A page of a tape has its history, then the inputs of the guessed rows, and then a row for the
 * last guess to keep. Only the first part outlasts the next span. */
#define TAPE_SPARE_ROWS (RECURRENT_MAX_GUESSES + 1)

const page_id *span_pages(const batch *work, const step_span *span)
{
    return step_pages(work->work) + span->tables[tower_recurrent_group(work->options->tower)];
}

page_id span_start_page(const batch *work, const step_span *span)
{
    return rollback_plan_of(span).starts_empty ? limits_pages(work->options->limits, POOL_RECURRENT)
                                               : span_pages(work, span)[0];
}

typedef struct {
    const batch *work;
    uint32_t history;
    const step_span *span;
    rollback_plan plan;
    uint32_t first_read; /* Where the span's start, among the rows that are looked up in. */
    uint32_t first_row;
    uint32_t first_place;
    uint32_t first_time; /* Among the timelines, one after another. */
    uint32_t *numbers;   /* NULL to count them. */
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
    uint32_t read = list->history + list->plan.replayed;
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
    uint32_t replayed = list->plan.replayed;
    rollback_cuts cuts = list->plan.cuts;
    uint32_t kept = history + RECURRENT_MAX_GUESSES;
    switch (kind) {
    case LIST_READ:
        list_tape(list, span_start_page(list->work, span), 0, history + replayed);
        break;
    case LIST_WRITTEN:
        list_timeline(list, cuts.firm, history + cuts.places - cuts.firm);
        if (cuts.saved)
            list_timeline(list, cuts.saved, history);
        break;
    case LIST_DESTINATION:
        list_tape(list, pages[0], 0, history + cuts.places - cuts.firm);
        if (cuts.saved)
            list_tape(list, pages[1], 0, history);
        break;
    case LIST_PREVIOUS:
        list_timeline(list, history + replayed - 1, span->rows);
        break;
    case LIST_TIMELINES:
        list_timeline(list, 0, history + cuts.places);
        break;
    case LIST_PLACE_STARTS:
    case LIST_ROW_STARTS:
        for (uint32_t place = kind == LIST_ROW_STARTS ? replayed : 0; place < cuts.places; place++)
            list_add(list, list->first_time + place);
        break;
    case LIST_WINDOWS:
        for (uint32_t place = 0; place < cuts.places; place++)
            list_timeline(list, place, history + 1);
        break;
    case LIST_ROW_WINDOWS:
        for (uint32_t place = replayed; place < cuts.places; place++) {
            for (uint32_t age = 0; age <= history; age++)
                list_timeline(list, history + place - age, 1);
        }
        break;
    case LIST_OWN_PLACES:
        for (uint32_t row = 0; row < span->rows; row++)
            list_add(list, list->first_place + replayed + row);
        break;
    case LIST_GUESS_READ:
        list_tape(list, pages[0], span->guess > 1 ? kept : history + replayed - 1, 1);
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
        list.first_row += history + rollback_plan_of(span).replayed;
    for (list.span = spans; list.span < end; list.span++) {
        list.plan = rollback_plan_of(list.span);
        list_span(&list, kind);
        list.first_read += history + list.plan.replayed;
        list.first_row += list.span->rows;
        list.first_place += list.plan.cuts.places;
        list.first_time += history + list.plan.cuts.places;
    }
    return list.count;
}

static void write_list(const batch *work, const graph_input *input, void *bytes)
{
    list_all(work, input->number, input->detail, bytes);
}

node *list_of(translation *self, list_kind kind, uint32_t history)
{
    return input_of(self, (graph_input){write_list, .number = kind, .detail = history},
                    GGML_TYPE_I32, list_all(self->work, kind, history, NULL), 1);
}

node *looked_up(translation *self, node *rows, list_kind kind, uint32_t history)
{
    return ggml_get_rows(self->context, rows, list_of(self, kind, history));
}

/* Then its timeline is the rows that are looked up in, as they lie. */
static bool is_one_span(const batch *work)
{
    return work->run_count == 1 && work->runs->spans == 1;
}

static node *rows_written(translation *self, node *all, uint32_t history)
{
    rollback_cuts cuts = self->work->runs->cuts;
    return is_one_span(self->work) && !cuts.saved
               ? rows_slice(self, all, cuts.firm, history + cuts.places - cuts.firm)
               : looked_up(self, all, LIST_WRITTEN, history);
}

node *tape_advance(translation *self, node *tape, node *rows, uint32_t history)
{
    /* With no history, a step may have nothing to read or to write. */
    node *all = rows;
    if (list_all(self->work, LIST_READ, history, NULL) > 0) {
        run_now(self, rows); /* Or the reading would come between nodes that GPUs fuse. */
        all = ggml_concat(self->context, looked_up(self, tape, LIST_READ, history), rows, 1);
    }
    if (list_all(self->work, LIST_WRITTEN, history, NULL) > 0)
        run_now(self, ggml_set_rows(self->context, tape, rows_written(self, all, history),
                                    list_of(self, LIST_DESTINATION, history)));
    return all;
}

/* CUDA accepts any number of taps, and then aborts on most. */
bool tape_can_convolve(translation *self, node *timelines, uint32_t taps)
{
    node *square = ggml_new_tensor_2d(self->context, GGML_TYPE_F32, taps, timelines->ne[0]);
    return (taps == 3 || taps == 4) &&
           ggml_backend_dev_supports_op(self->weights->device,
                                        ggml_ssm_conv(self->context, square, square));
}

/* All the timelines go through as one, and what straddles two of them is dropped. */
node *tape_convolve(translation *self, node *timelines, node *filters, node *bias,
                    activation function, list_kind starts)
{
    struct ggml_context *context = self->context;
    uint32_t history = (uint32_t)filters->ne[0] - 1;
    if (!is_one_span(self->work))
        timelines = looked_up(self, timelines, LIST_TIMELINES, history);
    node *sums =
        ggml_ssm_conv(context, ggml_cont(context, ggml_transpose(context, timelines)), filters);
    sums = activated(context, function, bias ? ggml_add(context, sums, bias) : sums);
    return (size_t)sums->ne[1] == list_all(self->work, starts, history, NULL)
               ? sums
               : looked_up(self, sums, starts, history);
}

page_part tape_declare(device_state *state, size_t width, uint32_t history)
{
    return state_declare(state, tower_recurrent_group(state->options->tower), GGML_TYPE_F32, width,
                         history, TAPE_SPARE_ROWS);
}

void tape_plan(batch *work, uint32_t layer_number, const op *current)
{
    (void)layer_number;
    (void)current;
    batch_add_runs(work);
}
