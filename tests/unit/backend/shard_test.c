/* A tower that is split among ranks has the bits of the whole one, in its logits and its pages. */
#include "backend/cost.h"
#include "support/convolving_tower.h"
#include "support/depth_tower.h"
#include "support/encoder_tower.h"
#include "support/latent_tower.h"
#include "support/mixture_tower.h"
#include "support/rank_threads.h"
#include "support/recurrent_tower.h"
#include "support/sparse_tower.h"

enum {
    LENGTH = 96,
    PAGES = LENGTH / PAGE_TOKENS,
    VOCABULARY = 29,
    MOST_OUTPUTS = 5,
    TRIALS = 3,
};

static const page_id pages[PAGES] = {1, 2, 0};

static rank_shares random_shares(random_source *random, uint32_t most)
{
    rank_shares made = {.count = 2 + random_below(random, most - 1)};
    for (uint32_t rank = 0; rank < made.count; rank++)
        made.shares[rank] = 1 + random_below(random, 1U << random_below(random, 8));
    return made;
}

static void expect_a_cover(const division *made, uint32_t items)
{
    assert_int_equal(made->parts[0].first, 0);
    assert_int_equal(made->parts[made->count - 1].end, items);
    for (const index_range *part = made->parts; part < made->parts + made->count; part++) {
        assert_true(part->first < part->end);
        bool repeats = part > made->parts && memcmp(part, part - 1, sizeof *part) == 0;
        assert_true(part == made->parts || part->first == part[-1].end || repeats);
        assert_true(!repeats || items < made->count * (range_size(*part) + 1));
    }
}

static void test_every_rank_gets_something_and_nothing_is_left_out(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 3000; seed++) {
        random_source random = {seed};
        rank_shares ranks = random_shares(&random, seed % 8 ? 6 : MAX_RANKS);
        uint32_t rows = 1 + random_below(&random, 1U << random_below(&random, 18));
        division by_rows = divide_rows(&ranks, rows);
        expect_a_cover(&by_rows, rows);

        uint32_t kv_heads = 1 + random_below(&random, 12);
        uint32_t group = 1 + random_below(&random, 12);
        division queries = divide_queries(&ranks, kv_heads * group, kv_heads);
        division stored = divide_items(&ranks, kv_heads);
        expect_a_cover(&stored, kv_heads);
        assert_int_equal(queries.parts[ranks.count - 1].end, kv_heads * group);
        for (uint32_t rank = 0, next = 0; rank < ranks.count; next = queries.parts[rank++].end) {
            index_range own = queries.parts[rank];
            assert_true(own.first <= next && own.first < own.end);
            assert_int_equal(own.first / group, stored.parts[rank].first);
            assert_int_equal((own.end - 1) / group + 1, stored.parts[rank].end);
            assert_int_equal(range_size(own) % range_size(stored.parts[rank]), 0);
        }
    }
    division uneven = divide_rows(&(rank_shares){2, {3, 1}}, 2048 + 7);
    assert_memory_equal(uneven.parts, ((index_range[]){{0, 1536}, {1536, 2055}}), 16);
}

static void *take(arena *memory, size_t bytes)
{
    void *taken = arena_alloc(memory, 1, bytes + 1);
    require(taken);
    return taken;
}

static void expect_the_same_step(arena *memory, const tower *shape, backend *const both[2],
                                 test_span span)
{
    step *work = make_step(memory, &span, 1);
    size_t bytes = span.outputs * tower_result_width(shape) * sizeof(float);
    float *logits[] = {take(memory, bytes), take(memory, bytes)};
    for (int i = 0; i < 2; i++)
        require(both[i]->run(both[i], work, NULL, logits[i], NULL));
    assert_true(span.outputs == 0 || logits[0][0] != 0);
    assert_memory_equal(logits[0], logits[1], bytes);
}

static void pages_hand_over(arena *memory, const tower *shape, backend *from, backend *to)
{
    for (uint32_t group = 0; group < shape->group_count; group++) {
        assert_int_equal(from->page_bytes[group], to->page_bytes[group]);
        void *bytes = take(memory, from->page_bytes[group]);
        for (page_id page = 0; page < PAGES; page++) {
            page_export(from, group, page, bytes);
            page_import(to, group, page, bytes);
        }
    }
}

static void expect_the_same_pages(arena *memory, const tower *shape, backend *const both[2])
{
    for (uint32_t group = 0; group < shape->group_count; group++) {
        size_t size = both[0]->page_bytes[group];
        void *bytes[] = {take(memory, size), take(memory, size)};
        for (page_id page = 0; page < PAGES; page++) {
            for (int i = 0; i < 2; i++)
                page_export(both[i], group, page, bytes[i]);
            assert_memory_equal(bytes[0], bytes[1], size);
        }
    }
}

static backend *split_open(random_source *random, const backend_options *whole)
{
    backend_options own = *whole;
    own.threads = 1 + random_below(random, 2);
    own.weights_in_place = random_below(random, 4) == 0;
    rank_shares shares = random_shares(random, 5);
    return rank_threads_open("cpu", &own, &shares, 2048 + 4 * random_below(random, 1 << 15), NULL);
}

/* Half way, other ranks take over from the whole one's pages. */
static void expect_the_same_bits(arena *memory, random_source *random, const tower *shape)
{
    baton_token tokens[LENGTH];
    for (uint32_t i = 0; i < LENGTH; i++)
        tokens[i] = (baton_token)random_below(random, VOCABULARY);
    backend_options whole = {.tower = shape,
                             .end_layer = shape->layer_count,
                             .limits = {LENGTH, MOST_OUTPUTS, .pages = PAGES},
                             .threads = 1,
                             .key_type = random_below(random, KV_Q4_0 + 1),
                             .value_type = random_below(random, KV_Q4_0 + 1)};
    backend *both[] = {backend_open("cpu", &whole, NULL), split_open(random, &whole)};
    require(both[0]);
    const uint32_t ends[] = {40, 41, 64, 95, LENGTH};
    for (uint32_t i = 0, at = 0; i < COUNT_OF(ends); at = ends[i++]) {
        uint32_t rows = ends[i] - at;
        uint32_t outputs = i == 0 ? 0 : 1 + random_below(random, MIN(rows, MOST_OUTPUTS));
        expect_the_same_step(memory, shape, both,
                             shape->feed == FEED_WHOLE
                                 ? (test_span){tokens, pages, 0, rows, MAX(outputs, 1)}
                                 : (test_span){tokens, pages, at, rows, outputs});
        if (ends[i] != 64)
            continue;
        expect_the_same_pages(memory, shape, both);
        both[1]->close(both[1]);
        both[1] = split_open(random, &whole);
        pages_hand_over(memory, shape, both[0], both[1]);
    }
    expect_the_same_pages(memory, shape, both);
    for (int i = 0; i < 2; i++)
        both[i]->close(both[i]);
}

static const tower *tower_make(arena *memory, random_source *random, uint32_t kind)
{
    uint32_t kv_heads = 1 + random_below(random, 4);
    tower_shape shape = {.width = 32 * (1 + random_below(random, 4)),
                         .hidden = 32 * (1 + random_below(random, 6)),
                         .heads = kv_heads * (1 + random_below(random, 3)),
                         .kv_heads = kv_heads,
                         .head_size = 32,
                         .vocabulary = VOCABULARY + random_below(random, 200),
                         .window = 40 * random_below(random, 2),
                         .extras = random_below(random, 2),
                         .types = {TYPE_Q8_0, TYPE_F16, TYPE_Q4_0}};
    delta_op delta = {
        .key_heads = 2, .value_heads = 2, .key_size = 32, .value_size = 32, .taps = 4};
    uint64_t seed = random_bits(random);
    switch (kind) {
    case 0:
        return uneven_tower(memory, seed, shape, 64);
    case 1:
        return mixture_tower(memory, seed, shape, 2, random_below(random, 2));
    case 2:
        shape.kv_heads = 1;
        shape.head_size = 32 + 8;
        return latent_tower(memory, seed, shape, 64, 8);
    case 3:
        return many_states_tower(memory, random, shape, delta);
    case 4:
        return convolving_tower(memory, random, shape);
    case 5:
        return depth_tower(memory, random, shape);
    case 6:
        return sparse_tower(memory, random, VOCABULARY, 6);
    case 7:
        return windowed_encoder_tower(memory, random, 9);
    case 8:
        return encoder_tower(memory, random, FEED_WHOLE, &(pooling_kind){POOLING_MEAN});
    default:
        return NULL;
    }
}

static void test_ranks_give_the_bits_of_one_backend(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < TRIALS; seed++) {
        arena memory = {0};
        random_source random = {seed};
        const tower *shape;
        for (uint32_t kind = 0; (shape = tower_make(&memory, &random, kind)); kind++)
            expect_the_same_bits(&memory, &random, shape);
        arena_free(&memory);
    }
}

static void test_a_rank_has_its_share_and_four_gathers_a_layer(void **state)
{
    (void)state;
    arena memory = {0};
    const tower *shape = random_tower(
        &memory, 1,
        (tower_shape){128, 256, 8, 4, 32, 512, 0, true, {TYPE_F16, TYPE_F16, TYPE_F16}});
    backend_options whole = {.tower = shape, .end_layer = shape->layer_count};
    tower_shard shard;
    require(shard_make(&shard, &whole, &(rank_shares){2, {3, 1}}, 1, NULL));
    assert_true(4 * tower_measure(&shard.shape).weight_bytes == tower_measure(shape).weight_bytes);
    assert_int_equal(4 * tower_page_bytes(&shard.shape, 0, 3, POOL_PAGED, KV_F16, KV_F16),
                     tower_page_bytes(shape, 0, 3, POOL_PAGED, KV_F16, KV_F16));
    for (uint32_t number = 0; number < shape->layer_count; number++) {
        op_list list = shard.shape.layers[number].ops;
        uint32_t values = 0;
        for (const op *item = list.ops; item < list.ops + list.count; item++)
            values += shard_gathers(&shard, item)->count;
        assert_int_equal(values, 4);
    }
    shard_free(&shard);
    arena_free(&memory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_rank_gets_something_and_nothing_is_left_out),
        cmocka_unit_test(test_ranks_give_the_bits_of_one_backend),
        cmocka_unit_test(test_a_rank_has_its_share_and_four_gathers_a_layer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
