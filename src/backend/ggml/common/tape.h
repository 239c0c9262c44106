/* An op that needs the inputs of the last few positions keeps them on a tape, as a part of its
 * state. In a step, a span's timeline is
 *
 *     history | accepted guesses | firm rows | guessed rows
 *
 * The first two are read from the tape and put before the step's rows. Then any part of any
 * timeline is a lookup, and so is what goes back on the tape. */
#pragma once

#include "backend/ggml/common/graph.h"

typedef enum {
    LIST_READ,         /* The tape's rows that the timelines start with. */
    LIST_WRITTEN,      /* The rows that go back on the tape... */
    LIST_DESTINATION,  /* ...and where. */
    LIST_PREVIOUS,     /* For each of the step's rows, the one before it. */
    LIST_TIMELINES,    /* One after another. */
    LIST_PLACE_STARTS, /* For each place, where its history starts among those... */
    LIST_ROW_STARTS,   /* ...and the same for each of the step's rows. */
    LIST_WINDOWS,      /* For each place, its history and itself. */
    LIST_ROW_WINDOWS,  /* For each of the step's rows, itself and then its history, backwards. */
    LIST_OWN_PLACES,   /* For each of the step's rows, its number among the places. */
    LIST_GUESS_READ,
    LIST_GUESS_KEPT,
} list_kind;

page_part tape_declare(device_state *state, size_t width, uint32_t history);
/* For an op_translator. */
void tape_plan(batch *work, uint32_t layer_number, const op *current);

/* Moves the tape on, and gives the rows that timelines are looked up in. */
node *tape_advance(translation *self, node *tape, node *rows, uint32_t history);
node *list_of(translation *self, list_kind kind, uint32_t history);
node *looked_up(translation *self, node *rows, list_kind kind, uint32_t history);

/* Whether the device has a kernel that convolves these timelines. */
bool tape_can_convolve(translation *self, node *timelines, uint32_t taps);
/* `filters` has a row for each channel, with the oldest tap first, and `bias` may be NULL. The
 * result has a row for each of the `starts`: LIST_PLACE_STARTS or LIST_ROW_STARTS. */
node *tape_convolve(translation *self, node *timelines, node *filters, node *bias,
                    activation function, list_kind starts);

/* A span's own recurrent page, and the one that it saves to. */
const page_id *span_pages(const batch *work, const step_span *span);
/* The one that it reads: a sequence starts from the spare page of zeros. */
page_id span_start_page(const batch *work, const step_span *span);
