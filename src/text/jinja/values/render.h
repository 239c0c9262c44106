/* The state of one render, and its limits. Owned by jinja_render; not thread-safe.
 *
 * Templates make far more garbage than output, so the heap is collected. That happens only
 * between statements: an expression's results are pinned until its statement ends, and filters,
 * tests and methods, which run no statements, need take no care at all. */
#pragma once

#include <time.h>

#include "base/buffer.h"
#include "text/jinja/values/guard.h"
#include "text/jinja/values/value.h"

enum {
    LIMIT_STEPS = 1000 * 1000 * 1000,
    REVIEW_STEPS = 1000 * 1000,
    LIMIT_TEXT_BYTES = 128 << 20,
    LIMIT_HEAP_BYTES = 1 << 30,
    /* A step is about the work of evaluating one node, or of these: */
    BYTES_PER_STEP = 64,
    ITEMS_PER_STEP = 4,
};

struct render {
    guard guard;
    size_t steps;
    size_t most_steps;
    size_t review_at_steps;
    bool (*wanted)(void *context); /* May be NULL. */
    void *wanted_context;
    struct tm now;

    heap_object *objects;
    size_t heap_bytes;
    size_t collect_at_bytes;
    uint32_t collection_holds; /* No collection while this is above 0. */

    /* The roots. */
    list *pins;
    list *scope;
    text output;

    /* Held here so that a failure cannot leak them. */
    buffer scratch;
    struct json_object *parsed;
};

#define render_fail(run, ...) guard_fail(&(run)->guard, __VA_ARGS__)

/* Fails if the render is past its steps, or is no longer wanted. */
void render_review(render *run);

static inline void render_charge(render *run, size_t steps)
{
    run->steps += steps;
    if (run->steps > run->review_at_steps)
        render_review(run);
}

/* Fails unless the memory limit leaves this many bytes. */
void heap_check_room(render *run, size_t size);
/* Only the header is set. */
void *heap_allocate(render *run, size_t size, bool is_list);
/* Makes room for `count` items in all. */
void heap_reserve_items(render *run, list *items, size_t count);
/* Keeps a value alive until `run->pins->count` is set back, and returns it. */
value heap_pin(render *run, value subject);
/* Frees what the roots do not reach, if enough was allocated since the last time. */
void heap_collect(render *run);
void heap_free(render *run);
