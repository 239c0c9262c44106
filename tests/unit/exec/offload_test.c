/* Fitting random models to random GPUs: no layout may ask a GPU for what it does not have. */
#include "exec/placement/offload.h"
#include "support/testing.h"

#define MAX_LAYERS 150
#define MAX_TARGETS 3
#define PAGES 10
#define WORK_BYTES 500
#define PROCESS_BYTES 70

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
                             random_below(random, 4) ? OFFLOAD_ANY : random_below(random, count),
                             false};
    }
}

/* Returns the layers that the target has. */
static uint32_t target_check(const problem *task, uint32_t target, const placement *layout,
                             const uint32_t *owners)
{
    const offload_target *given = &task->request.targets[target];
    const part_needs *head = &given->parts[task->shape.layer_count];
    double bytes = -PROCESS_BYTES;
    uint32_t layers = 0;
    for (uint32_t stage = 0; stage < layout->count; stage++) {
        const baton_stage *place = &layout->stages[stage];
        if (owners[stage] != target)
            continue;
        uint64_t own = stage == 0 ? head->needs.weight_bytes : 0;
        assert_false(stage == 0 && head->lack[0]);
        for (uint32_t i = place->first_layer; i < place->end_layer; i++, layers++) {
            assert_false(given->parts[i].lack[0]);
            own += given->parts[i].needs.weight_bytes + PAGES * given->parts[i].needs.page_bytes[0];
        }
        assert_int_equal(place->weight_bytes + place->kv_bytes, own);
        bytes += (double)own + WORK_BYTES + PROCESS_BYTES;
    }
    assert_true(bytes <= given->memory_bytes && layers <= given->most_layers);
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
            .targets = {{"gpu", task.parts[0], taken, PROCESS_BYTES, OFFLOAD_ANY, is_shared}},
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
        cmocka_unit_test(an_integrated_gpu_leaves_the_cpu_less_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
