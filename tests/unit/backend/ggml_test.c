/* The ggml module: on each of its devices, random steps give what the reference gives.
 *
 *     ggml_test [DEVICE [TEST]]
 *
 * A software GPU spends seconds compiling each kind of kernel, so unless it is named it takes only
 * some of the towers. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "backend/module.h"
#include "base/numeric.h"
#include "support/convolving_tower.h"
#include "support/depth_tower.h"
#include "support/encoder_tower.h"
#include "support/latent_tower.h"
#include "support/mixture_tower.h"
#include "support/recurrent_tower.h"
#include "support/sparse_tower.h"

enum {
    SEQUENCES = 4,
    SEQUENCE_PAGES = 20,
    POOL_PAGES = 301,
    STATES = 2 * SEQUENCES + 1, /* To run in and to save to, which swap; and one to move to. */
    MOST_ROWS = 700,
    EXIT_SKIPPED = 77,
};

/* On each row's root mean square error, relative to the size of the step's rows. */
#define FLOAT_TOLERANCE 2e-3
#define HALF_TOLERANCE 4e-2 /* Where activations or sums are 16-bit floats. */
#define Q8_KV_TOLERANCE 6e-2
#define Q4_KV_TOLERANCE 1.5e-1     /* An element that rounds the other way moves by a whole step. */
#define QUANTISED_TOLERANCE 1.5e-1 /* Such weights meet 8-bit activations. */

#define FLOATS .types = {TYPE_F32, TYPE_F32, TYPE_F32}

typedef struct {
    arena memory;
    random_source random;
    const char *device;
    bool is_slow;
    backend_options whole;
    double tolerance;
    double worst;
    backend *oracle;
    backend *stages[2]; /* The first layer, and the rest with the head. */

    step_span spans[SEQUENCES]; /* Each sequence's next, or last. */
    page_id tables[SEQUENCES][SEQUENCE_PAGES];
    page_id states[SEQUENCES][2];
    page_id spare[POOL_COUNT];
    step_copy copies[TOWER_MAX_GROUPS];
    uint32_t copy_count;
    bool has_images; /* Some rows are given, and all have places. */
} scene;

static const char *only_device;

static void *take(scene *self, size_t count, size_t size)
{
    void *taken = arena_alloc(&self->memory, count, size);
    require(taken);
    return taken;
}

static uint32_t below(scene *self, uint32_t bound)
{
    return random_below(&self->random, bound);
}

static backend *range_open(scene *self, const char *device, uint32_t first, uint32_t end,
                           head_place head)
{
    backend_options options = self->whole;
    options.first_layer = first;
    options.end_layer = end;
    options.head = head;
    baton_error error = {0};
    backend *opened = backend_open(device, &options, &error);
    if (!opened)
        fail_msg("%s", error.message);
    require(opened);
    /* As a state may be that another sequence has left. */
    uint32_t group = tower_recurrent_group(options.tower);
    for (page_id page = 0; group < options.tower->group_count && page < STATES; page++) {
        size_t bytes = opened->page_bytes[group];
        page_import(opened, group, page, memset(take(self, 1, bytes), 0xFF, bytes));
    }
    return opened;
}

/* GPUs multiply in them, and before ggml 1 its CPU device summed attention in them. */
static bool uses_halves(const char *device)
{
    return strcmp(device, MODULE_CPU_DEVICE) != 0 || module_load(NULL)->version()[0] == '0';
}

/* The even sequences' pages lie together, and are read in place. The odd ones' are far apart. */
static void scene_start(scene *self, const tower *model, head_place head, double tolerance)
{
    self->whole.tower = model;
    self->whole.threads = 2;
    self->whole.limits = (step_limits){MOST_ROWS, MOST_ROWS, POOL_PAGES, .recurrent_pages = STATES};
    self->tolerance = fmax(tolerance, uses_halves(self->device) ? HALF_TOLERANCE : 0);
    self->oracle = range_open(self, "reference", 0, model->layer_count, HEAD_FOLLOWS);
    uint32_t cut = head == HEAD_APART && model->layers[0].may_end_stage;
    self->stages[0] = cut ? range_open(self, self->device, 0, 1, HEAD_ELSEWHERE) : NULL;
    self->stages[1] = range_open(self, self->device, cut, model->layer_count, head);
    for (uint32_t i = 0; i < SEQUENCES; i++) {
        self->spans[i] = (step_span){.sequence = i, .is_long = i % 3 == 1};
        for (uint32_t page = 0; page < SEQUENCE_PAGES; page++)
            self->tables[i][page] =
                i % 2 ? 50 + page * 7 % SEQUENCE_PAGES * 12 + i : 9 + i / 2 * SEQUENCE_PAGES + page;
        self->states[i][0] = 2 * i;
        self->states[i][1] = 2 * i + 1;
    }
    self->spare[POOL_PAGED] = POOL_PAGES - 1;
    self->spare[POOL_RECURRENT] = STATES - 1;
}

static void scene_finish(scene *self)
{
    print_message("%s: off by %.1e at most, of %.1e\n", self->device, self->worst, self->tolerance);
    assert_true(self->worst > 0);
    backend *const opened[] = {self->oracle, self->stages[0], self->stages[1]};
    for (size_t i = 0; i < COUNT_OF(opened); i++) {
        if (opened[i])
            opened[i]->close(opened[i]);
    }
    arena_free(&self->memory);
    *self = (scene){.random = self->random, .device = self->device, .is_slow = self->is_slow};
}

static void rows_fill(scene *self, step *work)
{
    uint32_t vocabulary = self->whole.tower->input.ops->embed.table->rows;
    for (uint32_t row = 0; row < work->count.rows; row++) {
        baton_token token = (baton_token)below(self, vocabulary);
        step_tokens(work)[row] = self->has_images && row % 2 ? ~token : token;
    }
    for (uint32_t row = 0; row < work->count.places; row++)
        step_places(work)[row] = (step_place){{below(self, 99), below(self, 99), below(self, 99)}};
    for (uint32_t i = 0; i < work->count.given_floats; i++)
        step_given(work)[i] = 2 * random_float(&self->random);
}

/* Of the spans that have rows. */
static step *step_make(scene *self)
{
    const tower *model = self->whole.tower;
    step_counts count = {.copies = self->copy_count, .pages = SEQUENCES * (SEQUENCE_PAGES + 2)};
    for (uint32_t i = 0; i < SEQUENCES; i++) {
        count.spans += self->spans[i].rows > 0;
        count.rows += self->spans[i].rows;
    }
    count.places = self->has_images ? count.rows : 0;
    count.given_floats = count.places / 2 * (uint32_t)tower_stream_width(model);
    step *work = take(self, 1, step_bytes(count));
    work->count = count;
    memcpy(step_copies(work), self->copies, count.copies * sizeof(step_copy));
    memcpy(step_pages(work), self->tables, sizeof self->tables);
    memcpy(step_pages(work) + SEQUENCES * SEQUENCE_PAGES, self->states, sizeof self->states);
    step_span *next = step_spans(work);
    for (uint32_t i = 0; i < SEQUENCES; i++) {
        for (uint32_t group = 0; group < model->group_count; group++)
            self->spans[i].tables[group] = model->groups[group].kind == STATE_RECURRENT
                                               ? SEQUENCES * SEQUENCE_PAGES + 2 * i
                                               : i * SEQUENCE_PAGES;
        if (self->spans[i].rows > 0)
            *next++ = self->spans[i];
    }
    rows_fill(self, work);
    self->copy_count = 0;
    return work;
}

static float *stage_run(scene *self, backend *stage, const step *work, uint32_t head_rows,
                        const float *input)
{
    const tower *model = self->whole.tower;
    size_t width = MAX(tower_cut_width(model, 0), tower_result_width(model));
    float *output = take(self, (work ? work->count.rows : head_rows) * width, sizeof(float));
    baton_error error = {0};
    if (!(work ? stage->run(stage, work, input, output, &error)
               : stage->run_head(stage, NULL, head_rows, input, output, &error)))
        fail_msg("%s", error.message);
    return output;
}

static void step_compare(scene *self, head_place head)
{
    const step *work = step_make(self);
    uint32_t outputs = step_outputs(work);
    const float *expected = stage_run(self, self->oracle, work, 0, NULL);
    const float *actual = self->stages[0] ? stage_run(self, self->stages[0], work, 0, NULL) : NULL;
    actual = stage_run(self, self->stages[1], work, 0, actual);
    if (head == HEAD_APART)
        actual = stage_run(self, self->stages[1], NULL, outputs, actual);
    size_t width = tower_result_width(self->whole.tower);
    double squares = 0;
    for (size_t i = 0; i < outputs * width; i++)
        squares += pow(expected[i], 2) / outputs;
    for (size_t row = 0; row < outputs; row++) {
        double errors = 0;
        for (size_t i = row * width; i < (row + 1) * width; i++)
            errors += pow(actual[i] - expected[i], 2);
        double error = sqrt(errors / squares);
        if (!(error <= self->tolerance))
            fail_msg("%s is off by %g in output %zu of %u, in a step of %u rows", self->device,
                     error, row, outputs, work->count.rows);
        self->worst = fmax(self->worst, error);
    }
}

/* ---- Sequences that come in chunks ---- */

/* The sequence goes on from another page of the pool, which is filled by a step's copy or by export
 * and import. */
static void page_move(scene *self, pool_kind pool, page_id *page, bool by_copy)
{
    const tower *model = self->whole.tower;
    backend *const holders[] = {self->oracle, self->stages[0], self->stages[1]};
    for (uint32_t group = 0; group < model->group_count; group++) {
        if ((model->groups[group].kind == STATE_RECURRENT) != (pool == POOL_RECURRENT))
            continue;
        if (by_copy)
            self->copies[self->copy_count++] = (step_copy){group, *page, self->spare[pool]};
        for (size_t i = 0; !by_copy && i < COUNT_OF(holders); i++) {
            if (!holders[i])
                continue;
            void *bytes = take(self, 1, holders[i]->page_bytes[group]);
            page_export(holders[i], group, *page, bytes);
            page_import(holders[i], group, self->spare[pool], bytes);
        }
    }
    page_id freed = *page;
    *page = self->spare[pool];
    self->spare[pool] = freed;
}

/* Takes in some of the last span's guesses, or goes back to its checkpoint. */
static void span_settle(scene *self, uint32_t number)
{
    step_span *span = &self->spans[number];
    page_id *states = self->states[number];
    if (span->rows == 0)
        return;
    span->accepted = below(self, span->guessed + 1);
    span->position += span->rows - span->guessed + span->accepted;
    if (span->save_at && below(self, 2)) {
        span->position = span->save_at;
        span->accepted = 0;
        memcpy(states, (page_id[]){states[1], states[0]}, sizeof self->states[0]);
    }
}

static void span_choose(scene *self, step_span *span, uint32_t rows, bool is_plain)
{
    span->rows = MIN(rows, SEQUENCE_PAGES * PAGE_TOKENS - span->position);
    bool varies = span->rows > 0 && !is_plain;
    span->guessed = varies ? below(self, MIN(span->rows, RECURRENT_MAX_GUESSES + 1)) : 0;
    span->outputs = varies && below(self, 2) ? below(self, span->rows + 1) : span->rows;
    span->save_at = varies && below(self, 2)
                        ? span->position - span->accepted + 1 +
                              below(self, span->accepted + span->rows - span->guessed)
                        : 0;
}

/* A software GPU compiles its products afresh for most numbers of rows, but once for 9 to 32. */
static const uint32_t brief_rows[][SEQUENCES] = {
    {2, 29, 1, 0}, {0, 7, 0, 3}, {5, 0, 5, 0}, {3, 3, 3, 3}, {0, 1, 0, 0}, {0, 1, 0, 0},
};

/* A long prompt, then rounds of ragged steps and of decoding, in which a graph runs again. */
static void turn_choose(scene *self, uint32_t turn, uint32_t number)
{
    step_span *span = &self->spans[number];
    bool decodes = turn % 6 >= 3;
    uint32_t rows = self->is_slow              ? brief_rows[turn][number]
                    : decodes                  ? turn % 12 < 6 || number == 1
                    : turn == 0 && number == 1 ? 530
                                               : below(self, below(self, 3) ? 6 : 50);
    span_settle(self, number);
    span_choose(self, span, rows, decodes || turn == 0);
    span->outputs = self->is_slow ? span->rows - (turn == 0 && span->rows > 1) : span->outputs;
}

static void chunks_compare(scene *self, head_place head)
{
    for (uint32_t turn = 0; turn < (self->is_slow ? COUNT_OF(brief_rows) : 36); turn++) {
        for (uint32_t i = 0; i < SEQUENCES; i++)
            turn_choose(self, turn, i);
        uint32_t moved = below(self, SEQUENCES);
        const step_span *span = &self->spans[moved];
        if (span->position % PAGE_TOKENS && turn % 2)
            page_move(self, POOL_PAGED, &self->tables[moved][span->position / PAGE_TOKENS],
                      turn % 4 == 1);
        if (span->position > 0 && span->accepted == 0 && turn % 2 == 0)
            page_move(self, POOL_RECURRENT, &self->states[moved][0], turn % 4 == 0);
        step_compare(self, head);
    }
    scene_finish(self);
}

static void chunks_check(scene *self, const tower *model, head_place head, double tolerance)
{
    scene_start(self, model, head, tolerance);
    chunks_compare(self, head);
}

static void check_dense(scene *self)
{
    tower_shape shape = {32, 32, self->is_slow ? 4 : 2, 2,     self->is_slow ? 32 : 64,
                         37, 20, !self->is_slow,        FLOATS};
    chunks_check(self, random_tower(&self->memory, 1, shape), HEAD_APART, FLOAT_TOLERANCE);
}

static void check_weight_types(scene *self)
{
    tower_shape halves = {50, 70, 6, 2, 20, 45, 0, false, {TYPE_F32, TYPE_F16, TYPE_BF16}};
    chunks_check(self, random_tower(&self->memory, 2, halves), HEAD_FOLLOWS, HALF_TOLERANCE);
    tower_shape blocks = {64, 96, 4, 2, 16, 48, 0, true, {TYPE_Q8_0, TYPE_Q4_0, TYPE_Q5_1}};
    chunks_check(self, random_tower(&self->memory, 3, blocks), HEAD_FOLLOWS, QUANTISED_TOLERANCE);
}

static void check_quantised_kv(scene *self)
{
    tower_shape shape = {32, 48, 2, 1, 40, 33, 21, true, FLOATS};
    for (kv_type values = KV_F16; values <= KV_Q8_0; values++) {
        self->whole = (backend_options){.key_type = KV_Q8_0, .value_type = values};
        chunks_check(self, random_tower(&self->memory, 4, shape), HEAD_FOLLOWS, Q8_KV_TOLERANCE);
    }
}

static void check_four_bit_kv(scene *self)
{
    tower_shape shape = {32, 48, 2, 1, 64, 33, 21, true, FLOATS};
    for (kv_type keys = KV_Q8_0; keys <= KV_Q4_0; keys++) {
        self->whole = (backend_options){.key_type = keys, .value_type = KV_Q4_0};
        chunks_check(self, uneven_tower(&self->memory, 4, shape, keys == KV_Q4_0 ? 64 : 40),
                     HEAD_FOLLOWS, Q4_KV_TOLERANCE);
    }
}

static void check_uneven_heads(scene *self)
{
    tower_shape shape = {32, 48, 4, 2, 96, 33, 21, false, FLOATS};
    chunks_check(self, uneven_tower(&self->memory, 8, shape, 64), HEAD_FOLLOWS, FLOAT_TOLERANCE);
    shape = (tower_shape){32, 48, 2, 1, 16, 33, 0, true, FLOATS};
    self->whole = (backend_options){.key_type = KV_Q8_0, .value_type = KV_Q8_0};
    chunks_check(self, uneven_tower(&self->memory, 9, shape, 40), HEAD_FOLLOWS, Q8_KV_TOLERANCE);
}

static void check_latents(scene *self)
{
    tower_shape shape = {32, 48, 3, 1, 40, 33, 0, true, FLOATS};
    chunks_check(self, latent_tower(&self->memory, 10, shape, 64, 8), HEAD_APART, FLOAT_TOLERANCE);
    shape.heads = 1;
    self->whole = (backend_options){.key_type = KV_Q8_0};
    chunks_check(self, latent_tower(&self->memory, 11, shape, 32, 0), HEAD_FOLLOWS,
                 Q8_KV_TOLERANCE);
    self->whole = (backend_options){.key_type = KV_Q4_0};
    /* An element that rounds the other way moves a key and a value, and later layers magnify it. */
    tower shallow = *latent_tower(&self->memory, 12, shape, 64, 16);
    shallow.layer_count = 1;
    chunks_check(self, &shallow, HEAD_FOLLOWS, Q4_KV_TOLERANCE);
}

static void check_sparse_attention(scene *self)
{
    chunks_check(self, sparse_tower(&self->memory, &self->random, 37, 70), HEAD_APART,
                 FLOAT_TOLERANCE);
    self->whole = (backend_options){.key_type = KV_Q4_0, .value_type = KV_Q8_0};
    chunks_check(self, sparse_tower(&self->memory, &self->random, 37, 3), HEAD_FOLLOWS,
                 Q4_KV_TOLERANCE);
}

static void check_images(scene *self)
{
    static const uint8_t axes[] = {0, 1, 2, 0, 1, 2, 0, 0};
    tower_shape shape = {32, 48, 2, 2, 2 * COUNT_OF(axes), 37, 0, false, FLOATS};
    const tower *model = random_tower(&self->memory, 5, shape);
    for (uint32_t i = 1; i < model->layer_count; i++)
        ((rope *)op_rope(&model->layers[i].ops.ops[1]))->axes = axes;
    self->has_images = true;
    chunks_check(self, model, HEAD_FOLLOWS, FLOAT_TOLERANCE);
}

/* A sequence overflows in a page that lies among another's, which are read in place. */
static void overflow_check(scene *self, const tower *model, float factor)
{
    op *start = (op *)model->layers[0].ops.ops;
    start->project.norm.kind = NORM_NONE;
    scene_start(self, model, HEAD_FOLLOWS, FLOAT_TOLERANCE);
    self->tables[0][0] = self->tables[2][0] - 1;
    self->has_images = true;
    self->spans[0].rows = 12;
    step *work = step_make(self);
    for (uint32_t i = 0; i < work->count.given_floats; i++)
        step_given(work)[i] *= factor;
    stage_run(self, self->stages[1], work, 0, NULL);
    self->spans[0].rows = 0;
    self->spans[2].outputs = self->spans[2].rows = self->is_slow ? 12 : 70;
    step_compare(self, HEAD_FOLLOWS);
    scene_finish(self);
}

static void last_gain_set(row_norm norm, float gain)
{
    memcpy((char *)norm.gain->data + (norm.gain->columns - 1) * sizeof gain, &gain, sizeof gain);
}

static void check_overflow(scene *self)
{
    const float factors[] = {1e6f, INFINITY};
    tower_shape shape = {32, 32, 2, 1, 64, 37, 0, false, FLOATS};
    for (size_t i = 0; i < 2 * COUNT_OF(factors); i++) {
        shape.extras = i % 2;
        const tower *model = random_tower(&self->memory, 7, shape);
        overflow_check(self, model, factors[i / 2]);
    }
    /* A bias on the queries alone, so that they take a product of their own. */
    shape.extras = false;
    const tower *model = random_tower(&self->memory, 7, shape);
    ((op *)model->layers[0].ops.ops)->project.parts[0].bias =
        random_weight(&self->memory, &self->random, TYPE_F32, 1, 2 * shape.head_size, 1);
    overflow_check(self, model, INFINITY);
    /* The norm itself takes keys out of range, in an element that no query looks at. */
    shape.extras = true;
    model = random_tower(&self->memory, 7, shape);
    last_gain_set(model->layers[0].ops.ops[1].attend.query_norm, 0);
    last_gain_set(model->layers[0].ops.ops[1].attend.key_norm, 1e6f);
    overflow_check(self, model, 1);
}

/* Its scores are made to differ, since a device may break a tie either way. */
static const tower *untied_mixture(scene *self, tower_shape shape, bool shares_kv)
{
    /* Metal has no kernel for choosing 3. */
    const tower *model = mixture_tower(&self->memory, 6, shape, 4, shares_kv);
    for (uint32_t i = 0; i < model->layer_count; i++) {
        const weight *table = model->layers[i].ops.ops[3].embed.table;
        for (size_t at = 0; at < (size_t)table->rows * table->columns; at++) {
            float score;
            uint8_t *bytes = (uint8_t *)table->data + at * sizeof score;
            memcpy(&score, bytes, sizeof score);
            score += (float)(at % table->columns) / 16;
            memcpy(bytes, &score, sizeof score);
        }
    }
    return model;
}

/* No GPU fuses attention for heads of 12, so sinks and caps go through plain products there. */
static void check_experts(scene *self)
{
    tower_shape shape = {32, 48, 4, 2, 12, 37, 50, true, FLOATS};
    chunks_check(self, untied_mixture(self, shape, true), HEAD_APART, FLOAT_TOLERANCE);
}

/* These are the sizes at which every device fuses a cap, and a clamped swish. */
static void check_fused_experts(scene *self)
{
    tower_shape shape = {32, 32, 2, 1, 128, 37, 50, false, FLOATS};
    const tower *model = untied_mixture(self, shape, false);
    ((op *)model->layers[1].ops.ops)[5].experts.activation.limit = 7;
    chunks_check(self, model, HEAD_FOLLOWS, FLOAT_TOLERANCE);
}

static void check_quantised_experts(scene *self)
{
    tower_shape shape = {32, 64, 2, 1, 16, 48, 21, false, {TYPE_MXFP4, TYPE_Q8_0, TYPE_Q4_0}};
    chunks_check(self, untied_mixture(self, shape, false), HEAD_FOLLOWS, QUANTISED_TOLERANCE);
}

/* In the first layer the sum is a value of its own, and in the second it is added to the stream.
 * The third, whose experts see only the output rows, is on the device the first time. */
static void check_cpu_experts(scene *self)
{
    tower_shape shape = {32, 32, 4, 2, 32, 37, 0, true, FLOATS};
    for (uint32_t end = self->is_slow ? 3 : 2; end <= 3; end++) {
        self->whole.cpu_experts_end = end;
        const tower *model = untied_mixture(self, shape, false);
        scene_start(self, model, end == 2 ? HEAD_APART : HEAD_FOLLOWS, FLOAT_TOLERANCE);
        require(self->stages[1]->cpu_experts);
        chunks_compare(self, end == 2 ? HEAD_APART : HEAD_FOLLOWS);
    }
}

/* Each affinity, in groups and not, with an epsilon that counts and one that does not. */
static void check_routes(scene *self)
{
    tower_shape shape = {32, 32, 2, 1, 32, 37, 0, false, FLOATS};
    for (uint32_t kind = 0; kind < 6; kind++) {
        const tower *model = untied_mixture(self, shape, false);
        for (uint32_t i = 0; i < model->layer_count; i++) {
            route_op *route = &((op *)model->layers[i].ops.ops)[4].route;
            route->affinity = kind % 3;
            route->groups = kind < 3 ? 1 : route->count;
            route->groups_chosen = kind < 3 ? 1 : route->chosen + 1;
            route->epsilon = i == 1 ? 1e-20f : 0.5f;
            route->scale = 1.5f * (float)(kind % 2);
        }
        scene_start(self, model, HEAD_FOLLOWS, FLOAT_TOLERANCE);
        self->spans[0].outputs = self->spans[0].rows = 12;
        step_compare(self, HEAD_FOLLOWS);
        scene_finish(self);
    }
}

static void recurrence_check(scene *self, delta_op delta, head_place head)
{
    tower_shape shape = {32, 48, 4, 2, 32, 40, FLOATS};
    chunks_check(self, recurrent_tower(&self->memory, &self->random, shape, delta), head,
                 FLOAT_TOLERANCE);
}

static void check_recurrence(scene *self)
{
    delta_op delta = {
        .key_heads = 2, .value_heads = 4, .key_size = 16, .value_size = 24, .taps = 4};
    recurrence_check(self, delta, HEAD_FOLLOWS);
}

static void check_heads_that_take_turns(scene *self)
{
    delta_op delta = {
        .key_heads = 2, .value_heads = 6, .key_size = 32, .value_size = 32, .taps = 2};
    delta.heads_take_turns = true;
    recurrence_check(self, delta, HEAD_APART);
}

static void check_scan(scene *self)
{
    scan_op scan = {.heads = 6, .head_size = 21, .groups = 2, .state_size = 12};
    scan.norm = (row_norm){NORM_RMS, .epsilon = 1e-5f};
    tower_shape shape = {32, 48, 4, 2, 32, 40, FLOATS};
    chunks_check(self, scan_tower(&self->memory, &self->random, shape, scan), HEAD_FOLLOWS,
                 FLOAT_TOLERANCE);
}

static void check_decays_by_key(scene *self)
{
    delta_op delta = {
        .key_heads = 2, .value_heads = 2, .key_size = 20, .value_size = 24, .taps = 4};
    delta.decays_by_key = delta.gate_is_sigmoid = true;
    delta.least_decay = -0.5f;
    recurrence_check(self, delta, HEAD_FOLLOWS);
}

static void check_many_states(scene *self)
{
    delta_op delta = {
        .key_heads = 1, .value_heads = 2, .key_size = 16, .value_size = 24, .taps = 3};
    tower_shape shape = {32, 48, 4, 2, 32, 40, FLOATS};
    chunks_check(self, many_states_tower(&self->memory, &self->random, shape, delta), HEAD_APART,
                 FLOAT_TOLERANCE);
}

static void check_depth(scene *self)
{
    tower_shape shape = {32, 48, 4, 2, 32, 40, 21, FLOATS};
    chunks_check(self, depth_tower(&self->memory, &self->random, shape), HEAD_APART,
                 FLOAT_TOLERANCE);
}

static void check_convolutions(scene *self)
{
    tower_shape shape = {32, 48, 4, 2, 32, 40, FLOATS};
    chunks_check(self, convolving_tower(&self->memory, &self->random, shape), HEAD_FOLLOWS,
                 FLOAT_TOLERANCE);
}

/* ---- Whole inputs ---- */

static void inputs_choose(scene *self, bool pools)
{
    const uint32_t lengths[SEQUENCES] = {7, 1, self->is_slow ? 9 : 33, self->is_slow ? 10 : 530};
    for (uint32_t i = 0; i < SEQUENCES; i++)
        self->spans[i] = (step_span){.sequence = i,
                                     .rows = lengths[i],
                                     .outputs = pools ? MIN(lengths[i], 2) : 0,
                                     .boundary = lengths[i] / (pools ? 2 : 1)};
}

static void check_pooling(scene *self)
{
    for (pooling_kind kind = POOLING_FIRST; kind <= POOLING_MAX; kind++) {
        const tower *model = encoder_tower(&self->memory, &self->random, FEED_WHOLE, &kind);
        if (kind == POOLING_MEAN) /* With no bias, attention may be fused. */
            ((op *)model->layers[0].ops.ops)[1].attend_whole.bias.values = NULL;
        scene_start(self, model, HEAD_FOLLOWS, FLOAT_TOLERANCE);
        inputs_choose(self, true);
        step_compare(self, HEAD_FOLLOWS);
        self->spans[0].rows = self->spans[2].outputs = 2;
        self->spans[2].rows += 5;
        step_compare(self, HEAD_FOLLOWS);
        scene_finish(self);
    }
}

static void check_unfolding(scene *self)
{
    scene_start(self, unfolding_encoder_tower(&self->memory, &self->random), HEAD_FOLLOWS,
                FLOAT_TOLERANCE);
    inputs_choose(self, true);
    step_compare(self, HEAD_FOLLOWS);
    scene_finish(self);
}

static void check_windowed_encoder(scene *self)
{
    for (uint32_t has_bias = 0; has_bias < 2; has_bias++) {
        const tower *model = windowed_encoder_tower(&self->memory, &self->random, 5);
        if (!has_bias)
            ((op *)model->layers[0].ops.ops)[1].attend_whole.bias.values = NULL;
        scene_start(self, model, HEAD_FOLLOWS, FLOAT_TOLERANCE);
        inputs_choose(self, true);
        for (uint32_t i = 0; i < SEQUENCES; i++)
            self->spans[i].outputs = self->spans[i].rows;
        step_compare(self, HEAD_FOLLOWS);
        scene_finish(self);
    }
}

static void check_encoder_and_decoder(scene *self)
{
    scene_start(self, encoder_tower(&self->memory, &self->random, FEED_ENCODER_FIRST, NULL),
                HEAD_FOLLOWS, FLOAT_TOLERANCE);
    inputs_choose(self, false);
    for (uint32_t turn = 0; turn < 5; turn++) {
        step_compare(self, HEAD_FOLLOWS);
        for (step_span *span = self->spans; span < self->spans + SEQUENCES; span++) {
            span->position += span->rows;
            span->outputs = span->rows = turn < 2 ? 1 + below(self, self->is_slow ? 8 : 40) : 1;
        }
    }
    scene_finish(self);
}

/* ---- Sizes and refusals ---- */

static backend_options small_options(scene *self, delta_op delta)
{
    tower_shape shape = {32, 48, 4, 2, 32, 40, FLOATS};
    const tower *model = recurrent_tower(&self->memory, &self->random, shape, delta);
    return (backend_options){model, 0, model->layer_count,
                             .limits = {64, 8, 16, .recurrent_pages = 2}};
}

static device_needs needs_of(const scene *self, backend_options options)
{
    device_needs needs = {0};
    baton_error error = {0};
    if (!module_load(NULL)->assess(self->device, &options, &needs, &error))
        fail_msg("%s", error.message);
    return needs;
}

static void check_needs(scene *self)
{
    delta_op delta = {
        .key_heads = 1, .value_heads = 2, .key_size = 32, .value_size = 32, .taps = 4};
    backend_options options = small_options(self, delta);
    device_needs whole = needs_of(self, options);
    assert_int_equal(whole.page_bytes[POOL_PAGED],
                     tower_page_bytes(options.tower, 0, 3, POOL_PAGED, KV_F16, KV_F16));
    backend *opened = backend_open(self->device, &options, NULL);
    require(opened);
    assert_int_equal(opened->weight_bytes, whole.weight_bytes);
    assert_int_equal(opened->page_bytes[0], whole.page_bytes[POOL_PAGED]);
    assert_in_range(opened->page_bytes[1], 2 * 32 * 32 * sizeof(float),
                    whole.page_bytes[POOL_RECURRENT]);
    opened->close(opened);

    uint64_t sum = 0;
    for (uint32_t i = 0; i <= 3; i++) {
        backend_options part = options;
        part.first_layer = i;
        part.end_layer = MIN(i + 1, 3);
        part.head = i < 3 ? HEAD_ELSEWHERE : HEAD_APART;
        sum += needs_of(self, part).weight_bytes;
    }
    assert_int_equal(sum, whole.weight_bytes);
    options.limits = (step_limits){1, 1, 1024, .recurrent_pages = 2};
    /* Nearly a third of a layer's pages may be gathered. */
    assert_true(needs_of(self, options).work_bytes > 330 * whole.page_bytes[POOL_PAGED]);
    arena_free(&self->memory);
}

static void assert_refused(const scene *self, backend_options options, baton_status status,
                           const char *reason)
{
    baton_error error = {0};
    assert_null(backend_open(self->device, &options, &error));
    assert_contains(error.message, self->device);
    assert_contains(error.message, reason);
    assert_int_equal(error.status, status);
}

/* AddressSanitizer reads this. It would otherwise abort on the pool that is too large. */
BATON_API const char *__asan_default_options(void)
{
    return "allocator_may_return_null=1";
}

static void check_refusals(scene *self)
{
    delta_op delta = {
        .key_heads = 1, .value_heads = 1, .key_size = 8, .value_size = 200, .taps = 4};
    backend_options options = small_options(self, delta);
    assert_refused(self, options, BATON_ERROR_UNSUPPORTED, "delta net");
    options.first_layer = 1;
    assert_true(needs_of(self, options).weight_bytes > 0);

    /* More than can be addressed. A GPU's kernels refuse tensors that large before that. */
    if (strcmp(self->device, MODULE_CPU_DEVICE) == 0) {
        delta.key_size = delta.value_size = 128;
        delta.value_heads = 16;
        options = small_options(self, delta);
        options.limits.recurrent_pages = 1U << 28;
        assert_refused(self, options, BATON_ERROR_MEMORY, "TiB of KV pool");
    } else if (self->is_slow) {
        options.limits.pages = 1U << 20;
        assert_refused(self, options, BATON_ERROR_UNSUPPORTED, "cannot run SET_ROWS");
    }
    arena_free(&self->memory);
}

typedef struct {
    const char *name;
    void (*check)(scene *self);
    bool on_software;
} test_case;

static const test_case cases[] = {
    {"dense", check_dense, true},
    {"weight types", check_weight_types, false},
    {"quantised KV", check_quantised_kv, false},
    {"four-bit KV", check_four_bit_kv, false},
    {"uneven heads", check_uneven_heads, false},
    {"latents", check_latents, false},
    {"sparse attention", check_sparse_attention, false},
    {"images", check_images, false},
    {"overflow", check_overflow, false},
    {"experts", check_experts, false},
    {"fused experts", check_fused_experts, false},
    {"quantised experts", check_quantised_experts, false},
    {"experts on the CPU", check_cpu_experts, false},
    {"routes", check_routes, false},
    {"recurrence", check_recurrence, true},
    {"heads that take turns", check_heads_that_take_turns, false},
    {"scan", check_scan, false},
    {"decays by key", check_decays_by_key, false},
    {"many states", check_many_states, false},
    {"depth", check_depth, false},
    {"convolutions", check_convolutions, false},
    {"pooling", check_pooling, false},
    {"unfolding", check_unfolding, false},
    {"windowed encoder", check_windowed_encoder, false},
    {"encoder and decoder", check_encoder_and_decoder, false},
    {"needs", check_needs, true},
    {"refusals", check_refusals, true},
};

static void case_run(void **state)
{
    const test_case *own = *state;
    baton_error error = {0};
    const backend_module *module = module_load(&error);
    if (!module)
        fail_msg("%s", error.message);
    require(module);
    uint32_t tested = 0;
    device_facts facts;
    for (size_t i = 0; module->describe(i, &facts); i++) {
        scene self = {.device = facts.name, .is_slow = facts.kind == DEVICE_SOFTWARE};
        if (only_device ? strcmp(only_device, facts.name) != 0 : self.is_slow && !own->on_software)
            continue;
        own->check(&self);
        tested++;
    }
    assert_true(tested > 0);
}

int main(int count, char **arguments)
{
    if (!module_is_present()) {
        puts("skipped: baton was built without ggml");
        return EXIT_SKIPPED;
    }
    only_device = count > 1 ? arguments[1] : NULL;
    setenv("GGML_VK_VISIBLE_DEVICES", "0", false); /* Or ggml hides a software GPU. */
    setenv("OMP_WAIT_POLICY", "passive", false);   /* Spinning starves the other tests. */
    setenv("KMP_BLOCKTIME", "0", false);           /* Or ggml asks for it, whatever the policy. */
    if (count > 2)
        cmocka_set_test_filter(arguments[2]);
    struct CMUnitTest tests[COUNT_OF(cases)];
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        tests[i] = (struct CMUnitTest){cases[i].name, case_run, .initial_state = (void *)&cases[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
