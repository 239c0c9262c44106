/* Fitting random models to random GPUs: no layout may ask a GPU for what it does not have. */
#include <math.h>

#include "backend/cost.h"
#include "exec/placement/offload.h"
#include "support/testing.h"

#define MAX_LAYERS 150
#define MAX_TARGETS 3
#define PAGES 10
#define WORK_BYTES 500
#define PROCESS_BYTES 70
#define EXPERT_BYTES 1024

typedef struct {
    layer layers[MAX_LAYERS];
    tower shape;
    backend_options whole;
    part_needs parts[MAX_TARGETS][MAX_LAYERS + 1];
    offload_request request;
} problem;

static void problem_make(problem *out, random_source *random)
{
    uint32_t count = 1 + random_below(random, random_below(random, 4) ? 12 : MAX_LAYERS);
    *out = (problem){.shape = {.layers = out->layers, .layer_count = count},
                     .whole = {.tower = &out->shape, .limits = {.pages = PAGES}},
                     .request = {.whole = &out->whole, .asked_pages = PAGES}};
    for (uint32_t i = 0; i < count; i++)
        out->layers[i].may_end_stage = random_below(random, 8) > 0;
    out->request.target_count = random_below(random, MAX_TARGETS + 1);
    out->request.most_layers = random_below(random, 4) ? OFFLOAD_ANY : random_below(random, count);
    uint32_t lack_odds = random_below(random, 2) ? 2 : 1000;
    for (uint32_t target = 0; target < out->request.target_count; target++) {
        for (uint32_t i = 0; i <= count; i++) {
            if (i < count && !tower_may_be_cut(&out->shape, i + 1))
                continue;
            part_needs *part = &out->parts[target][i];
            *part = (part_needs){
                .needs = {100 + random_below(random, 900), {i < count ? 20 : 0}, WORK_BYTES},
                .most_pages = PAGES};
            part->lack[0] = random_below(random, lack_odds) ? '\0' : 'x';
        }
        out->request.targets[target] =
            (offload_target){"gpu",
                             out->parts[target],
                             random_below(random, 1500 * (count + 1)),
                             PROCESS_BYTES,
                             random_below(random, 4) ? INFINITY : random_below(random, 750 * count),
                             false};
    }
}

static const weight expert = {.run_type = TYPE_F32, .rows = 32, .columns = 32};
static const op experts = {OP_EXPERTS,
                           .experts = {.count = 2, .chosen = 1, .up.matrices = &expert}};

/* Gives most layers experts, which take EXPERT_BYTES on every target. */
static void experts_add(problem *task, random_source *random)
{
    uint32_t count = task->shape.layer_count;
    for (uint32_t i = 0; i < count; i++)
        task->layers[i].ops = (op_list){&experts, random_below(random, 5) > 0};
    for (uint32_t target = 0; target < task->request.target_count; target++) {
        for (uint32_t i = 0, bytes = 0; i < count; i++) {
            bytes += task->layers[i].ops.count * EXPERT_BYTES;
            if (!tower_may_be_cut(&task->shape, i + 1))
                continue;
            part_needs *part = &task->parts[target][i];
            part->lacks_experts = random_below(random, 30) == 0;
            part->expert_bytes = part->lacks_experts ? 0 : bytes;
            part->needs.weight_bytes += part->expert_bytes;
            bytes = 0;
        }
    }
    task->whole.cpu_experts_end = random_below(random, 3) ? 0 : random_below(random, count + 2);
    task->request.host_bytes = INFINITY;
}

static bool experts_must_stay(const problem *task, const offload_target *given, uint32_t number)
{
    uint32_t last = number;
    while (!tower_may_be_cut(&task->shape, last + 1))
        last++;
    return given->parts[last].lacks_experts || number < task->whole.cpu_experts_end;
}

/* Returns the bytes of those that are on the target. */
static uint64_t experts_check(const problem *task, const offload_target *given,
                              const baton_stage *place)
{
    uint64_t kept = 0;
    uint64_t left = 0;
    for (uint32_t i = place->first_layer; i < place->end_layer; i++) {
        if (task->layers[i].ops.count == 0)
            continue;
        *(i < place->cpu_experts_end ? &left : &kept) += 1;
        assert_true(i < place->cpu_experts_end || !experts_must_stay(task, given, i));
    }
    tower_cost one = {0};
    cost_add_ops(&one, (op_list){&experts, 1});
    assert_int_equal(place->cpu_expert_bytes, left * (uint64_t)one.weight_bytes);
    assert_true(place->cpu_experts_end <= (left ? place->end_layer : 0));
    return kept * EXPERT_BYTES;
}

/* Returns the layers that the target has. */
static uint32_t target_check(const problem *task, uint32_t target, const placement *layout,
                             const uint32_t *owners)
{
    const offload_target *given = &task->request.targets[target];
    const part_needs *head = &given->parts[task->shape.layer_count];
    double bytes = -PROCESS_BYTES;
    double held = 0;
    bool wants_experts = false;
    uint32_t layers = 0;
    for (uint32_t stage = 0; stage < layout->count; stage++) {
        const baton_stage *place = &layout->stages[stage];
        if (owners[stage] != target)
            continue;
        uint64_t own = stage == 0 ? head->needs.weight_bytes : 0;
        assert_false(stage == 0 && head->lack[0]);
        for (uint32_t i = place->first_layer; i < place->end_layer; i++, layers++) {
            assert_false(given->parts[i].lack[0]);
            own += given->parts[i].needs.weight_bytes - given->parts[i].expert_bytes +
                   PAGES * given->parts[i].needs.page_bytes[0];
        }
        own += experts_check(task, given, place);
        held += (double)own;
        wants_experts |= place->cpu_experts_end > 0 &&
                         !experts_must_stay(task, given, place->cpu_experts_end - 1);
        assert_int_equal(place->weight_bytes + place->kv_bytes, own);
        bytes += (double)own + WORK_BYTES + PROCESS_BYTES;
    }
    double spare = fmin(given->memory_bytes - bytes, given->most_bytes - held);
    assert_true(spare >= 0 && (!wants_experts || spare < EXPERT_BYTES));
    return layers;
}

static void every_layout_is_whole_and_within_bounds(void **state)
{
    (void)state;
    static problem task;
    static placement layout;
    random_source random = {9};
    uint32_t outcomes[3] = {0}; /* No layers offloaded, some, and all. */
    uint32_t most_stages = 0;
    for (int trial = 0; trial < 2000; trial++) {
        uint32_t owners[BATON_MAX_STAGES];
        problem_make(&task, &random);
        offload_make(&task.request, &layout, owners);
        require(layout.count >= 1 && layout.count <= BATON_MAX_STAGES);
        uint32_t next = 0;
        for (uint32_t stage = 0; stage < layout.count; stage++) {
            const baton_stage *place = &layout.stages[stage];
            require(place->first_layer == next && place->end_layer >= next + (stage > 0));
            next = place->end_layer;
            assert_true(tower_may_be_cut(&task.shape, next));
            assert_true(owners[stage] == OFFLOAD_CPU
                            ? place->reason[0] || task.request.target_count == 0
                            : !place->reason[0]);
        }
        assert_int_equal(next, task.shape.layer_count);
        uint32_t offloaded = 0;
        for (uint32_t target = 0; target < task.request.target_count; target++)
            offloaded += target_check(&task, target, &layout, owners);
        assert_true(offloaded <= task.request.most_layers && (offloaded > 0 || layout.count == 1));
        outcomes[(offloaded > 0) + (offloaded == next)]++;
        most_stages = layout.count > most_stages ? layout.count : most_stages;
    }
    assert_true(outcomes[0] > 100 && outcomes[1] > 100 && outcomes[2] > 100);
    assert_int_equal(most_stages, BATON_MAX_STAGES);
}

static uint32_t layers_offloaded(const problem *task, placement *layout)
{
    uint32_t owners[BATON_MAX_STAGES];
    uint32_t offloaded = 0;
    offload_make(&task->request, layout, owners);
    for (uint32_t target = 0; target < task->request.target_count; target++)
        offloaded += target_check(task, target, layout, owners);
    return offloaded;
}

static void experts_fill_what_is_left_and_cost_no_layer_its_place(void **state)
{
    (void)state;
    static problem task;
    static placement layout;
    random_source random = {10};
    uint32_t outcomes[3] = {0}; /* The first stage leaves no experts to the CPU, some, and all. */
    for (int trial = 0; trial < 600; trial++) {
        problem_make(&task, &random);
        uint32_t without = layers_offloaded(&task, &layout);
        experts_add(&task, &random);
        assert_int_equal(layers_offloaded(&task, &layout), without);
        uint32_t end = layout.stages[0].cpu_experts_end;
        outcomes[(end > 0) + (end == layout.stages[0].end_layer)] += without > 0;
    }
    assert_true(outcomes[0] > 20 && outcomes[1] > 20 && outcomes[2] > 20);
}

/* Were the layers dealt out by their other weights, the head would leave the first GPU few. */
static void two_gpus_both_get_experts(void **state)
{
    (void)state;
    static problem task;
    static placement layout;
    task.shape = (tower){.layers = task.layers, .layer_count = 20};
    task.whole = (backend_options){.tower = &task.shape, .limits = {.pages = PAGES}};
    for (uint32_t i = 0; i < 20; i++) {
        task.layers[i] = (layer){{&experts, 1}, .may_end_stage = true};
        task.parts[0][i] =
            (part_needs){{EXPERT_BYTES + 10, {0}, WORK_BYTES}, PAGES, .expert_bytes = EXPERT_BYTES};
    }
    task.parts[0][20] = (part_needs){{200, {0}, WORK_BYTES}, .most_pages = PAGES};
    offload_target gpu = {"gpu",         task.parts[0], WORK_BYTES + 400 + 8 * EXPERT_BYTES,
                          PROCESS_BYTES, INFINITY,      false};
    task.request = (offload_request){&task.whole, PAGES, {gpu, gpu}, 2, OFFLOAD_ANY, INFINITY};
    assert_int_equal(layers_offloaded(&task, &layout), 20);
    require(layout.count == 2);
    for (const baton_stage *place = layout.stages; place < layout.stages + 2; place++)
        assert_int_equal(place->end_layer - place->cpu_experts_end, 8);

    /* Those of an integrated GPU would take the memory in which the CPU keeps the most used. */
    task.request.target_count = 1;
    task.request.targets[0].is_shared = true;
    for (int is_short = 0; is_short < 2; is_short++) {
        uint32_t owners[BATON_MAX_STAGES];
        task.request.host_bytes = is_short ? STAGE_WORKING_BYTES : INFINITY;
        offload_make(&task.request, &layout, owners);
        assert_int_equal(layout.stages[0].cpu_experts_end, is_short ? 20 : 12);
    }
}

static void the_experts_that_the_host_cannot_hold_are_streamed(void **state)
{
    (void)state;
    static problem task;
    static placement layout;
    task.shape = (tower){.layers = task.layers, .layer_count = 10};
    for (uint32_t i = 0; i < 10; i++) {
        task.layers[i] = (layer){{&experts, 1}, .may_end_stage = true};
        task.parts[0][i] =
            (part_needs){{EXPERT_BYTES + 10, {0}, 0}, PAGES, .expert_bytes = EXPERT_BYTES};
    }
    double each = cost_of_experts(&task.shape, 0).weight_bytes;
    const struct {
        double host; /* These three are in layers' experts. */
        double cap;
        double resident;
        bool no_repack;
    } trials[] = {{10, 0, 10, false},
                  {5, 0, 5 * STREAMING_SHARE, false},
                  {10, 3, 3, false},
                  {5, 0, 10, true}};
    for (size_t i = 0; i < sizeof trials / sizeof *trials; i++) {
        task.whole = (backend_options){.tower = &task.shape,
                                       .limits = {.pages = PAGES},
                                       .weights_in_place = trials[i].no_repack,
                                       .memory_limit = (uint64_t)(trials[i].cap * each)};
        offload_target gpu = {"gpu", task.parts[0], 60, 0, INFINITY, false};
        double host_bytes = 2.0 * STAGE_WORKING_BYTES + trials[i].host * each;
        task.request = (offload_request){&task.whole, PAGES, {gpu}, 1, OFFLOAD_ANY, host_bytes};
        uint32_t owners[BATON_MAX_STAGES];
        offload_make(&task.request, &layout, owners);
        const baton_stage *on_gpu = &layout.stages[0];
        const baton_stage *on_cpu = &layout.stages[1];
        require(layout.count == 2 && on_gpu->cpu_experts_end == 6);
        assert_int_equal(layout.weights_in_place, trials[i].no_repack);
        assert_int_equal(on_gpu->cpu_expert_bytes + on_gpu->streamed_bytes, 6 * each);
        assert_int_equal(on_cpu->weight_bytes + on_cpu->streamed_bytes, 4 * each);
        double resident = trials[i].resident * each - (trials[i].cap > 0 ? 60 : 0);
        assert_true(fabs((double)on_gpu->cpu_expert_bytes - 0.6 * resident) <= 1);
        assert_true(fabs((double)on_cpu->weight_bytes - 0.4 * resident) <= 1);
    }
}

static void an_integrated_gpu_leaves_the_cpu_less_memory(void **state)
{
    (void)state;
    static problem task = {.layers = {{.may_end_stage = true}, {.may_end_stage = true}}};
    static placement layout;
    task.shape = (tower){.layers = task.layers, .layer_count = 2};
    task.whole = (backend_options){.tower = &task.shape, .limits = {.pages = PAGES}};
    for (uint32_t i = 0; i <= 2; i++)
        task.parts[0][i] =
            (part_needs){.needs = {1000, {i < 2 ? 20 : 0}, WORK_BYTES}, .most_pages = PAGES};
    const double taken = 2 * 1000 + PAGES * 20 + WORK_BYTES; /* The head and one layer. */
    for (int trial = 0; trial < 4; trial++) {
        bool is_shared = trial % 2;
        bool is_short = trial / 2;
        task.request = (offload_request){
            .whole = &task.whole,
            .asked_pages = PAGES,
            .targets = {{"gpu", task.parts[0], taken, PROCESS_BYTES, INFINITY, is_shared}},
            .target_count = 1,
            .most_layers = OFFLOAD_ANY,
            .host_bytes = STAGE_WORKING_BYTES + taken - is_short};
        uint32_t owners[BATON_MAX_STAGES];
        offload_make(&task.request, &layout, owners);
        require(layout.count == 2 && layout.stages[0].end_layer == 1);
        assert_int_equal(layout.weights_in_place, is_shared && is_short);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_layout_is_whole_and_within_bounds),
        cmocka_unit_test(experts_fill_what_is_left_and_cost_no_layer_its_place),
        cmocka_unit_test(two_gpus_both_get_experts),
        cmocka_unit_test(the_experts_that_the_host_cannot_hold_are_streamed),
        cmocka_unit_test(an_integrated_gpu_leaves_the_cpu_less_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
