/* An input chooses a model and a pipeline with its first two bytes. Each command after them adds to
 * a step, sends it, or damages a message that is yet to cross a link. Whatever arrives is given to
 * real stages and their backends, and what comes back to the front end's reader. */
#include <stdio.h>

#include "base/arena.h"
#include "exec/pipeline/pipeline_executor.h"
#include "exec/stage/identity.h"
#include "exec/stage/layer_range.h"
#include "fuzz/support/fuzzing.h"

#define MOST_PARTS 4
#define MOST_ROWS 40
#define TABLE_PAGES 4

typedef struct {
    uint8_t kind;
    uint8_t values[7];
} command;

enum {
    COMMAND_SPAN,
    COMMAND_COPY,
    COMMAND_MOVE,
    COMMAND_DISCARD,
    COMMAND_SEND,
    COMMAND_DAMAGE,
    COMMAND_KINDS,
};

static const step_limits limits = {.rows = MOST_ROWS, .outputs = 4, .pages = TABLE_PAGES};
static const char *const names[] = {"window-model", "recurrent-model", "embedding-model",
                                    "t5-model"};
static model *models[COUNT_OF(names)];
static wakeup answered;

void target_open(void)
{
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        path_text path = data_path(names[i]);
        models[i] = model_open(&(model_options){.path = path.text, .mtp = true}, NULL);
        require(models[i]);
    }
    require(wakeup_open(&answered, NULL));
}

typedef struct {
    const tower *shape;
    const command *commands;
    size_t command_count;
    pipeline_executor front;
    layer_range ranges[2];
    uint32_t crossings;
    bool broken;
    arena memory;
} pipeline;

/* ---- Links ---- */

typedef struct {
    stage_link base;
    const buffer *bytes;
    size_t taken;
} memory_link;

static ssize_t memory_read(stage_link *base, void *bytes, size_t size)
{
    memory_link *self = (memory_link *)base;
    size_t count = MIN(size, self->bytes->length - self->taken);
    memcpy(bytes, self->bytes->bytes + self->taken, count);
    self->taken += count;
    return count > 0 ? (ssize_t)count : LINK_CLOSED;
}

/* Its values are the crossing, the index of a word, and that word. Past the end it cuts instead. */
static void damage(message *item, const uint8_t *values)
{
    size_t at = (values[1] | values[2] << 8) * sizeof(uint32_t);
    if (at + sizeof(uint32_t) <= item->bytes.length) {
        memcpy(item->bytes.bytes + at, values + 3, sizeof(uint32_t));
    } else {
        message_frame(item)->size = at % (item->bytes.length - sizeof(frame) + 1);
        item->bytes.length = sizeof(frame) + message_frame(item)->size;
    }
}

/* What arrives has no byte to spare, so that a sanitizer sees any read past its end. */
static message *cross(pipeline *self, message *item)
{
    for (size_t i = 0; i < self->command_count; i++) {
        const command *each = &self->commands[i];
        if (each->kind % COMMAND_KINDS == COMMAND_DAMAGE && each->values[0] % 32 == self->crossings)
            damage(item, each->values);
    }
    self->crossings++;
    memory_link link = {{.read = memory_read}, &item->bytes, 0};
    channel peer = {.link = &link.base, .pool = &self->front.pool};
    message *arrived;
    self->broken |= !channel_receive(&peer, &arrived, NULL);
    channel_clear(&peer);
    message_release(peer.pool, item);
    if (arrived) {
        arrived->bytes.capacity = arrived->bytes.length;
        arrived->bytes.bytes = realloc(arrived->bytes.bytes, arrived->bytes.length);
        require(arrived->bytes.bytes);
    }
    return arrived;
}

static void front_take(pipeline *self, message *item)
{
    uint32_t count = self->front.stage_count;
    message_kind kind = message_frame(item)->kind;
    if (kind == MESSAGE_RESULT) {
        stage_times times[COUNT_OF(self->ranges)];
        if (pipeline_executor_answer(&self->front, item, times, NULL))
            pipeline_executor_deliver(&self->front);
        else
            self->broken = true;
        return;
    }
    if (kind == MESSAGE_FAULT)
        wire_fault_read(item, count, NULL);
    self->broken |= kind != MESSAGE_READY || !wire_ready_read(item, count, NULL);
    message_release(&self->front.pool, item);
}

static void pass_on(pipeline *self, uint32_t sender, message *item);

static void stage_take(pipeline *self, uint32_t number, message *item)
{
    if (!(item = cross(self, item)))
        return;
    pass_on(self, number, layer_range_process(&self->ranges[number], item));
    pass_on(self, number, layer_range_follow_up(&self->ranges[number]));
}

static void pass_on(pipeline *self, uint32_t sender, message *item)
{
    if (!item)
        return;
    message_kind kind = message_frame(item)->kind;
    if (kind != MESSAGE_RESULT && kind != MESSAGE_READY && kind != MESSAGE_FAULT)
        stage_take(self, (sender + 1) % self->front.stage_count, item);
    else if ((item = cross(self, item)))
        front_take(self, item);
}

/* ---- Setting up ---- */

static message *setup_make(pipeline *self, const char *name, uint8_t choice)
{
    uint32_t count = self->front.stage_count, layers = self->shape->layer_count;
    message *item = message_make(&self->front.pool, MESSAGE_SETUP, NULL, wire_setup_bytes(count));
    require(item);
    wire_setup *setup = memset(message_body(item), 0, wire_setup_bytes(count));
    snprintf(setup->build, sizeof setup->build, "%s", build_name);
    setup->timeout_ms = 1000;
    setup->shape = identity_of_shape(self->shape);
    setup->limits = limits;
    setup->reading.mtp = true;
    setup->stage_count = count;
    setup->shared_logits = choice & 2 && count > 1 && head_can_be_shared(self->shape) ? 64 : 0;
    setup->reading.key_type = setup->reading.value_type = choice & 4 ? KV_Q8_0 : KV_F16;
    uint32_t cut = choice & 8 && self->shape->layers[0].may_end_stage;
    for (uint32_t i = 0; i < count; i++) {
        stage_order *order = &setup->orders[i];
        order->first_layer = i > 0 ? cut : 0;
        order->end_layer = i + 1 < count ? cut : layers;
        order->threads = 1;
        snprintf(order->device, sizeof order->device, "%s", choice & 16 ? "reference" : "cpu");
        memcpy(order->model_path, data_path(name).text, strlen(data_path(name).text));
    }
    return item;
}

static void pipeline_form(pipeline *self, const char *name, uint8_t choice)
{
    pipeline_executor *front = &self->front;
    require(pipeline_executor_init(front, self->shape, COUNT_OF(self->ranges), &answered, NULL));
    front->stage_count = 1 + (choice & 1);
    if (choice & 32)
        pipeline_executor_share_logits(front, limits);
    for (uint32_t i = 0; i < front->stage_count; i++) {
        layer_range *range = &self->ranges[i];
        *range = (layer_range){i, front->stage_count, &front->pool, .logits = front->logits};
        stage_take(self, i, setup_make(self, name, choice));
        for (uint32_t group = 0; range->device && group < self->shape->group_count; group++) {
            size_t *bytes = &front->base.pool_bytes[group_pool(&self->shape->groups[group])];
            *bytes += front->page_bytes[i][group] = range->device->page_bytes[group];
            front->base.page_bytes = MAX(front->base.page_bytes, *bytes);
        }
    }
}

/* ---- Steps ---- */

typedef struct {
    step_span spans[MOST_PARTS];
    step_copy copies[MOST_PARTS];
    step_counts count;
    page_moves moves;
} step_draft;

static void span_add(step_draft *draft, const uint8_t *values)
{
    uint32_t table = values[3] % TABLE_PAGES;
    step_span span = {.sequence = table,
                      .position = values[0] % 80,
                      .rows = 1 + values[1] % (MOST_ROWS - 1),
                      .outputs = values[2] % 4,
                      .guessed = values[4] % 16,
                      .accepted = values[4] / 16,
                      .save_at = values[5],
                      .guess = values[2] / 64,
                      .boundary = values[6]};
    for (uint32_t group = 0; group < TOWER_MAX_GROUPS; group++)
        span.tables[group] = table;
    draft->spans[draft->count.spans++] = span;
    draft->count.rows += span.rows;
}

/* With `extras`, rows have places, and the first one's stream is given. */
static step *step_make(pipeline *self, step_draft *draft, bool extras)
{
    step_counts count = draft->count;
    extras &= count.rows > 0;
    count.pages = 2 * TABLE_PAGES;
    count.places = extras ? count.rows : 0;
    count.given_floats = extras ? (uint32_t)tower_stream_width(self->shape) : 0;
    step *work = arena_alloc(&self->memory, 1, step_bytes(count));
    draft->moves.staging = arena_alloc(&self->memory, MOST_PARTS, self->front.base.page_bytes);
    require(work && draft->moves.staging);
    work->count = count;
    memcpy(step_spans(work), draft->spans, count.spans * sizeof(step_span));
    memcpy(step_copies(work), draft->copies, count.copies * sizeof(step_copy));
    for (uint32_t row = 0; row < count.rows; row++)
        step_tokens(work)[row] = extras && row == 0 ? -1 : (baton_token)(row % 64);
    for (uint32_t i = 0; i < count.pages; i++)
        step_pages(work)[i] = i % TABLE_PAGES;
    return work;
}

static void step_send(pipeline *self, step_draft *draft, bool extras)
{
    executor *front = &self->front.base;
    step *work = step_make(self, draft, extras);
    front->submit(front, work, &draft->moves);
    message_queue out = {0};
    require(pipeline_executor_send(&self->front, &out, NULL));
    while (out.first)
        stage_take(self, 0, message_pop(&out));
    step_result result;
    self->broken |= front->poll(front, &result) != STEP_DONE;
    if (!self->broken && step_outputs(work) <= limits.outputs) {
        size_t bytes = step_outputs(work) * tower_result_width(self->shape) * sizeof(float);
        require(arena_copy(&self->memory, result.logits, bytes));
    }
    *draft = (step_draft){0};
}

static void command_run(pipeline *self, step_draft *draft, const command *each)
{
    const uint8_t *values = each->values;
    uint8_t kind = each->kind % COMMAND_KINDS;
    uint32_t group = values[0] % self->shape->group_count, page = values[1] % TABLE_PAGES;
    pool_kind pool = group_pool(&self->shape->groups[group]);
    page_moves *moves = &draft->moves;
    if (kind == COMMAND_SPAN && draft->count.spans < MOST_PARTS) {
        span_add(draft, values);
    } else if (kind == COMMAND_COPY && draft->count.copies < MOST_PARTS) {
        draft->copies[draft->count.copies++] = (step_copy){group, page, values[2] % TABLE_PAGES};
    } else if (kind == COMMAND_MOVE && moves->count < MOST_PARTS) {
        moves->items[moves->count] = (struct page_move){
            .page = page, .transfer = moves->count, .import = values[2] % 2, .pool = pool};
        moves->count++;
    } else if (kind == COMMAND_DISCARD) {
        self->front.base.discard(&self->front.base, pool, page);
    } else if (kind == COMMAND_SEND) {
        step_send(self, draft, values[0] % 2);
    }
}

void target_run(const char *bytes, size_t length)
{
    if (length < 2)
        return;
    size_t which = (uint8_t)bytes[0] % COUNT_OF(names);
    pipeline self = {.shape = &models[which]->tower,
                     .commands = (const command *)(bytes + 2),
                     .command_count = (length - 2) / sizeof(command)};
    pipeline_form(&self, names[which], (uint8_t)bytes[1]);
    step_draft draft = {0};
    for (size_t i = 0; i < self.command_count && !self.broken; i++)
        command_run(&self, &draft, &self.commands[i]);
    for (uint32_t i = 0; i < self.front.stage_count; i++)
        layer_range_close(&self.ranges[i]);
    pipeline_executor_free(&self.front);
    arena_free(&self.memory);
}
