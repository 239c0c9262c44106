/* Pins the bits that the CPU backends compute, since the disk tier keeps them across releases.
 * When this fails on purpose, raise ARITHMETIC_VERSION, and only then copy the new hashes here. */
#include <xxhash.h>

#include "base/numeric.h"
#include "support/random_tower.h"

#define PINNED_VERSION 1

enum {
    LENGTH = 576, /* Whole pages, and past the point where attention is cut into parts. */
    PAGES = LENGTH / PAGE_TOKENS,
    OUTPUTS = 8,
};

static const struct {
    const char *device;
    uint64_t logits;
    uint64_t pages;
} pinned[] = {
    {"cpu-portable", 0x077791428001b810, 0x9098302be6393ea0},
    {"cpu-avx2", 0x9e870292a4009e7a, 0x041f5771a9b5261d},
    {"cpu-avx512", 0x827dfd326f010da0, 0x03570759bcfa6804},
};

static const struct {
    tower_shape shape;
    kv_type kv;
    tensor_type on_load; /* What the first layer's first matrix is converted to. */
} variants[] = {
    {{64, 96, 4, 2, 16, 50, 70, true, {TYPE_F32, TYPE_F16, TYPE_BF16}}, KV_F16, TYPE_Q8_0},
    {{64, 96, 2, 1, 32, 50, 0, false, {TYPE_BF16, TYPE_Q8_0, TYPE_Q4_0}}, KV_Q8_0, TYPE_Q4_0},
    {{256, 256, 4, 1, 64, 40, 0, false, {TYPE_Q6_K, TYPE_Q4_K, TYPE_Q5_K}}, KV_F16, TYPE_Q6_K},
};

static void variant_hash(size_t index, const char *device, uint64_t *logits_hash,
                         uint64_t *pages_hash)
{
    arena memory = {0};
    random_source random = {index};
    const tower *model = random_tower(&memory, index, variants[index].shape);
    for (const op *item = model->layers[0].ops.ops; item->kind == OP_PROJECT; item++)
        ((weight *)item->project.parts[0].matrix)->run_type = variants[index].on_load;
    baton_token tokens[LENGTH];
    page_id pages[PAGES];
    for (uint32_t i = 0; i < LENGTH; i++) {
        tokens[i] = (baton_token)random_below(&random, variants[index].shape.vocabulary);
        pages[i / PAGE_TOKENS] = i / PAGE_TOKENS;
    }
    backend_options options = {.tower = model,
                               .end_layer = model->layer_count,
                               .limits = {LENGTH, OUTPUTS, .pages = PAGES},
                               .threads = 1,
                               .key_type = variants[index].kv,
                               .value_type = variants[index].kv};
    backend *opened = backend_open(device, &options, NULL);
    size_t size = sizeof(float) * OUTPUTS * variants[index].shape.vocabulary;
    float *logits = arena_alloc(&memory, 1, size);
    test_span span = {tokens, pages, 0, LENGTH, OUTPUTS};
    require(opened && logits &&
            opened->run(opened, make_step(&memory, &span, 1), NULL, logits, NULL));
    *logits_hash = XXH3_64bits_withSeed(logits, size, *logits_hash);
    for (uint32_t group = 0; group < model->group_count; group++) {
        void *bytes = arena_alloc(&memory, 1, opened->page_bytes[group]);
        require(bytes);
        opened->export_page(opened, group, PAGES - 1, bytes);
        *pages_hash = XXH3_64bits_withSeed(bytes, opened->page_bytes[group], *pages_hash);
    }
    opened->close(opened);
    arena_free(&memory);
}

static bool device_is_here(const char *name)
{
    size_t index = 0;
    while (backend_device(index) && strcmp(backend_device(index), name) != 0)
        index++;
    return backend_device(index) != NULL;
}

static void the_bits_change_only_with_the_version(void **state)
{
    (void)state;
    bool same = true;
    for (size_t row = 0; row < COUNT_OF(pinned); row++) {
        uint64_t logits = 0;
        uint64_t pages = 0;
        if (!device_is_here(pinned[row].device))
            continue;
        for (size_t index = 0; index < COUNT_OF(variants); index++)
            variant_hash(index, pinned[row].device, &logits, &pages);
        print_message("{\"%s\", 0x%016llx, 0x%016llx},\n", pinned[row].device,
                      (unsigned long long)logits, (unsigned long long)pages);
        same &= logits == pinned[row].logits && pages == pinned[row].pages;
    }
    if (!same)
        fail_msg("the arithmetic has changed: raise ARITHMETIC_VERSION, and pin the hashes above");
    assert_int_equal(ARITHMETIC_VERSION, PINNED_VERSION);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_bits_change_only_with_the_version)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
