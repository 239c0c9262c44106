/* KV that comes back from the disk gives the same bits, and nothing else ever comes back. Each
 * reply is compared with one from an engine that has no cache, and counters show what really
 * happened. */
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/file.h"
#include "base/numeric.h"
#include "engine/engine.h"
#include "support/replies.h"
#include "support/saved_pages.h"
#include "support/testing.h"

#define FOLDER_TEMPLATE "/tmp/baton-disk-XXXXXX"
#define LENGTH 330 /* Ten whole pages, with or without the reply. */
#define PAGES 10
#define SMALL_FILE 1024 /* No page is smaller, and no fingerprint larger. */

static char folder[sizeof FOLDER_TEMPLATE];

static int folder_setup(void **state)
{
    (void)state;
    return !mkdtemp(memcpy(folder, FOLDER_TEMPLATE, sizeof folder));
}

static int file_remove(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static int folder_teardown(void **state)
{
    (void)state;
    return nftw(folder, file_remove, 8, FTW_DEPTH | FTW_PHYS);
}

static baton_options disk_options(void)
{
    baton_options options = tiny_options();
    options.disk_cache_path = folder;
    options.disk_cache_min_tokens = 64;
    return options;
}

static baton_engine *engine_ready(baton_options options)
{
    baton_engine *engine = engine_start(options);
    await(status_of(engine).disk_ready);
    return engine;
}

static void await_saved(baton_engine *engine)
{
    await(status_of(engine).disk_pages_unsaved == 0);
}

static baton_params prompt(const baton_engine *engine, uint32_t topic)
{
    return params_of(engine, topic, 0, LENGTH, 8);
}

/* Returns the tokens that were cached. */
static uint32_t expect_exact(baton_options options, baton_request *request, baton_params params)
{
    reply got = request_finish(request);
    options.disk_cache_path = NULL;
    options.batch_wait_ms = 0;
    baton_engine *plain = engine_start(options);
    reply expected = request_run(plain, params);
    baton_close(plain);
    assert_true(replies_equal(&got, &expected));
    return got.usage.cached_tokens;
}

static uint32_t run_exact(baton_options options, baton_engine *engine, baton_params params)
{
    return expect_exact(options, request_start(engine, params), params);
}

/* An engine's whole life, for one request. */
static uint32_t visit_as(baton_options options, uint32_t topic, const char *salt,
                         const char *session)
{
    baton_engine *engine = engine_ready(options);
    baton_params params = prompt(engine, topic);
    params.cache_salt = salt;
    params.session_id = session;
    uint32_t cached = run_exact(options, engine, params);
    assert_int_equal(status_of(engine).disk_pages_restored * PAGE_TOKENS, cached);
    baton_close(engine);
    return cached / PAGE_TOKENS;
}

/* Returns the pages that were restored. */
static uint32_t visit(baton_options options, uint32_t topic)
{
    return visit_as(options, topic, NULL, NULL);
}

typedef struct {
    char text[256];
} path_text;

static path_text path_in_folder(const char *name)
{
    path_text path;
    snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    return path;
}

/* The file of this page of a topic's prompt. All pages in the folder must be of one model. */
static path_text page_file(baton_engine *engine, uint32_t topic, uint32_t index)
{
    /* That of no tenant and no salt. */
    digest scope = digest_extend(digest_extend(digest_start("tenant"), "", 0), "", 0);
    page_label label = label_root();
    for (size_t at = 0; at <= index; at++)
        label_advance(&label, scope, prompt(engine, topic).prompt + at * PAGE_TOKENS);
    disk_entry entry = disk_entry_of(saved_model_identity(folder), &label, POOL_PAGED);
    char name[sizeof "kv/" + sizeof(file_name)];
    snprintf(name, sizeof name, "kv/%s", disk_entry_name(&entry).text);
    return path_in_folder(name);
}

static void bit_flip(const char *path, off_t offset)
{
    uint8_t byte;
    int file = open(path, O_RDWR);
    require(file >= 0 && pread(file, &byte, 1, offset) == 1);
    byte ^= 0x10;
    require(pwrite(file, &byte, 1, offset) == 1 && close(file) == 0);
}

static off_t size_of(const char *path)
{
    struct stat status;
    require(stat(path, &status) == 0);
    return status.st_size;
}

static baton_cache_usage usage_now(void)
{
    baton_cache_usage usage;
    require(baton_cache_measure(folder, &usage, NULL) == BATON_OK);
    return usage;
}

/* ---- Restoring ---- */

static void a_restart_restores_at_once_and_writes_nothing_again(void **state)
{
    (void)state;
    baton_options options = disk_options();
    assert_int_equal(visit(options, 0), 0);
    assert_int_equal(usage_now().files, PAGES + 1);
    baton_engine *engine = engine_start(options);
    assert_int_equal(run_exact(options, engine, prompt(engine, 0)), 320);
    await_saved(engine);
    baton_engine_status status = status_of(engine);
    assert_int_equal(status.disk_pages_restored, PAGES);
    assert_int_equal(status.computed_tokens, 10 + 7);
    assert_int_equal(status.disk_pages_written + status.disk_pages_rejected, 0);
    baton_close(engine);
}

static void shorter_longer_and_diverging_prompts_take_what_they_can(void **state)
{
    (void)state;
    const struct {
        uint32_t topic, common, count, cached;
    } turns[] = {{0, 1500, 1500, 0},    {0, 1500, 1024, 1023}, {0, 1500, 1025, 1024},
                 {1, 1500, 2000, 1472}, {2, 100, 300, 96},     {0, 1500, 63, 0}};
    baton_options options = disk_options();
    for (size_t i = 0; i < COUNT_OF(turns); i++) {
        baton_engine *engine = engine_ready(options);
        baton_params params = params_of(engine, turns[i].topic, turns[i].common, turns[i].count, 3);
        assert_int_equal(run_exact(options, engine, params), turns[i].cached);
        baton_close(engine);
    }
}

static void equal_requests_restore_once(void **state)
{
    (void)state;
    baton_options options = disk_options();
    visit(options, 0);
    options.slots = 6;
    options.batch_wait_ms = 60000; /* Ends when the slots are full. */
    baton_engine *engine = engine_ready(options);
    baton_request *requests[6];
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        requests[i] = request_start(engine, prompt(engine, 0));
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        assert_in_range(expect_exact(options, requests[i], prompt(engine, 0)), 320, LENGTH - 1);
    assert_int_equal(status_of(engine).disk_pages_restored, PAGES);
    baton_close(engine);
}

static void evicted_pages_are_saved_and_come_back_beside_a_stream(void **state)
{
    (void)state;
    baton_options options = disk_options();
    options.kv_tokens = 640;
    baton_engine *engine = engine_ready(options);
    /* This one stays admitted, unread, so the engine is never idle and only eviction saves. */
    baton_request *stream = request_start(engine, params_of(engine, 9, 0, 4, 280));
    await(status_of(engine).generated_tokens == 255);
    assert_int_equal(run_exact(options, engine, prompt(engine, 0)), 0);
    assert_int_equal(status_of(engine).disk_pages_written, 0);
    assert_int_equal(run_exact(options, engine, prompt(engine, 1)), 0);
    await(status_of(engine).disk_pages_written == PAGES);
    assert_int_equal(run_exact(options, engine, prompt(engine, 0)), 320);
    assert_int_equal(status_of(engine).disk_pages_restored, PAGES);
    await(status_of(engine).disk_pages_written == 2 * PAGES);
    assert_int_equal(run_exact(options, engine, prompt(engine, 1)), 320);
    assert_int_equal(status_of(engine).disk_pages_dropped + status_of(engine).pauses, 0);
    expect_exact(options, stream, params_of(engine, 9, 0, 4, 280));
    baton_close(engine);
}

/* ---- What must miss ---- */

static void each_setting_that_changes_the_bits_misses(void **state)
{
    (void)state;
    baton_options options[4] = {disk_options(), disk_options(), disk_options(), disk_options()};
    options[1].key_type = !options[1].key_type;
    options[2].value_type = !options[2].value_type;
    options[3].device = "reference";
    for (size_t i = 0; i < COUNT_OF(options); i++)
        assert_int_equal(visit(options[i], 0), 0);
    assert_int_equal(usage_now().files, COUNT_OF(options) * PAGES + 1);
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        options[i].threads = 2;
        options[i].kv_tokens = 999;
        assert_int_equal(visit(options[i], 0), PAGES);
    }
}

static void the_model_counts_by_content_and_not_by_path(void **state)
{
    (void)state;
    baton_options options = disk_options();
    visit(options, 0);
    path_text copy = path_in_folder("model-XXXXXX");
    tiny_model_write(copy.text);
    options.model_path = copy.text;
    assert_int_equal(visit(options, 0), PAGES);

    struct stat before;
    require(stat(copy.text, &before) == 0);
    off_t weight_byte = before.st_size / 2 / 4 * 4;
    bit_flip(copy.text, weight_byte);
    require(utimensat(AT_FDCWD, copy.text, (struct timespec[]){before.st_atim, before.st_mtim},
                      0) == 0);
    assert_int_equal(visit(options, 0), 0);

    /* Nothing is saved after a write that hides from the running engine by restoring the time. */
    baton_engine *engine = engine_ready(options);
    bit_flip(copy.text, weight_byte);
    require(utimensat(AT_FDCWD, copy.text, (struct timespec[]){before.st_atim, before.st_mtim},
                      0) == 0);
    request_run(engine, prompt(engine, 1));
    await_saved(engine);
    assert_int_equal(status_of(engine).disk_pages_dropped, PAGES);
    assert_false(status_of(engine).disk_ready);
    baton_close(engine);
}

static void salts_and_reuse_modes_bound_restores(void **state)
{
    (void)state;
    const struct {
        baton_kv_reuse mode;
        uint32_t pages;
        const char *salt, *session;
    } turns[] = {
        {BATON_REUSE_SESSION, 0, NULL, NULL},   {BATON_REUSE_SESSION, 0, NULL, NULL},
        {BATON_REUSE_PREFIX, 0, "a", NULL},     {BATON_REUSE_PREFIX, PAGES, "a", "x"},
        {BATON_REUSE_PREFIX, 0, "b", NULL},     {BATON_REUSE_PREFIX, 0, NULL, NULL},
        {BATON_REUSE_SESSION, 0, NULL, NULL},   {BATON_REUSE_SESSION, 0, NULL, "a"},
        {BATON_REUSE_SESSION, 0, "a", "x"},     {BATON_REUSE_SESSION, 0, "a", "y"},
        {BATON_REUSE_SESSION, PAGES, "a", "x"}, {BATON_REUSE_PREFIX, 0, "ax", NULL},
    };
    baton_options options = disk_options();
    for (size_t i = 0; i < COUNT_OF(turns); i++) {
        options.kv_reuse = turns[i].mode;
        assert_int_equal(visit_as(options, 0, turns[i].salt, turns[i].session), turns[i].pages);
    }
    assert_int_equal(usage_now().files, 7 * PAGES + 1);
    options.kv_reuse = BATON_REUSE_OFF;
    baton_engine *engine = engine_start(options);
    assert_false(baton_get_info(engine)->disk_cache);
    assert_int_equal(run_exact(options, engine, prompt(engine, 0)), 0);
    baton_close(engine);
}

/* ---- Faults ---- */

static void page_damage(baton_engine *engine, uint32_t index, uint32_t kind, random_source *random)
{
    path_text path = page_file(engine, 0, index);
    off_t size = size_of(path.text);
    if (kind == 0)
        bit_flip(path.text, random_below(random, SAVED_HEADER_BYTES));
    else if (kind == 1)
        bit_flip(path.text, random_below(random, size));
    else if (kind == 2)
        require(truncate(path.text, random_below(random, size)) == 0);
    else if (kind == 3)
        require(truncate(path.text, size + 1) == 0);
    else if (kind == 4) /* Whole and valid, but another page. */
        require(rename(page_file(engine, 0, index + 1).text, path.text) == 0);
    else
        require(unlink(path.text) == 0 && mkfifo(path.text, 0600) == 0);
}

static void a_damaged_page_is_rejected_and_then_replaced(void **state)
{
    (void)state;
    baton_options options = disk_options();
    random_source random = {options.key_type};
    visit(options, 0);
    for (uint32_t round = 0; round < 24; round++) {
        uint32_t index = random_below(&random, PAGES - 1);
        baton_engine *engine = engine_ready(options);
        page_damage(engine, index, round % 6, &random);
        assert_int_equal(run_exact(options, engine, prompt(engine, 0)), index * PAGE_TOKENS);
        assert_int_equal(status_of(engine).disk_pages_rejected, 1);
        baton_close(engine);
    }
    assert_int_equal(visit(options, 0), PAGES);
}

static void a_full_disk_costs_only_the_pages_until_there_is_room(void **state)
{
    (void)state;
    baton_options options = disk_options();
    baton_engine *engine = engine_ready(options);
    struct rlimit usual;
    require(getrlimit(RLIMIT_FSIZE, &usual) == 0);
    require(setrlimit(RLIMIT_FSIZE, &(struct rlimit){SMALL_FILE, usual.rlim_max}) == 0);
    request_run(engine, prompt(engine, 0));
    await_saved(engine);
    require(setrlimit(RLIMIT_FSIZE, &usual) == 0);
    assert_int_equal(status_of(engine).disk_pages_dropped, PAGES);
    assert_int_equal(usage_now().files, 1);
    assert_int_equal(run_exact(options, engine, prompt(engine, 0)), LENGTH - 1);
    baton_close(engine);
    assert_int_equal(visit(options, 0), PAGES);
}

static void the_limit_holds_and_the_least_recently_used_go(void **state)
{
    (void)state;
    baton_options options = disk_options();
    options.disk_cache_mib = 1;
    for (uint32_t topic = 0; topic < 30; topic++) {
        assert_int_equal(visit(options, topic), 0);
        assert_in_range(usage_now().bytes, 1, 1 << 20);
        if (topic % 4 == 3)
            assert_int_equal(visit(options, 0), PAGES);
    }
    assert_true(usage_now().bytes > 3 << 18);
    assert_int_equal(visit(options, 29), PAGES);
    assert_int_equal(visit(options, 1), 0);
}

/* As after the clock has been set back. */
static void files_from_the_future_do_not_stay_for_ever(void **state)
{
    (void)state;
    baton_options options = disk_options();
    options.disk_cache_mib = 1;
    visit(options, 0);
    baton_engine *engine = engine_ready(options);
    struct timespec later = {time(NULL) + 1000000, 0};
    for (uint32_t index = 0; index < PAGES; index++)
        require(!utimensat(AT_FDCWD, page_file(engine, 0, index).text,
                           (struct timespec[]){later, later}, 0));
    for (uint32_t topic = 1; topic < 20; topic++) {
        request_run(engine, prompt(engine, topic));
        await_saved(engine);
    }
    baton_close(engine);
    assert_int_equal(visit(options, 0), 0);
}

/* Pages come in whole blocks of the cipher, but nothing says that they must. */
static void an_entry_of_any_size_comes_back_and_no_byte_can_be_changed(void **state)
{
    (void)state;
    disk_store store;
    require(disk_store_open(&store, folder, 1 << 20, NULL));
    for (uint32_t size = 1; size < 50; size += 3) {
        uint8_t plain[50], bytes[50];
        for (uint32_t i = 0; i < size; i++)
            plain[i] = bytes[i] = i * size;
        disk_entry entry = {{{size}}, .bytes = bytes, .size = size};
        char name[sizeof "kv/" + sizeof(file_name)];
        snprintf(name, sizeof name, "kv/%s", disk_entry_name(&entry).text);
        assert_true(disk_store_write(&store, &entry, NULL));
        for (off_t at = 0; at < (off_t)(SAVED_HEADER_BYTES + size); at++) {
            bit_flip(path_in_folder(name).text, at);
            assert_int_equal(disk_store_read(&store, &entry), DISK_REJECTED);
            bit_flip(path_in_folder(name).text, at);
        }
        assert_int_equal(disk_store_read(&store, &entry), DISK_DONE);
        assert_memory_equal(bytes, plain, size);
    }
    disk_store_close(&store);
}

static void trimming_takes_a_prefix_from_its_end(void **state)
{
    (void)state;
    baton_options options = disk_options();
    options.device = "cpu-portable"; /* Wider vectors would pad the pages. */
    options.disk_cache_mib = 1;      /* Room for the 62 pages of one such prompt, but not of two. */
    const uint32_t topics[] = {0, 1, 2, 1};
    uint32_t cached = 0;
    for (size_t i = 0; i < COUNT_OF(topics); i++) {
        baton_engine *engine = engine_ready(options);
        cached = request_run(engine, params_of(engine, topics[i], 0, 2000, 1)).usage.cached_tokens;
        baton_close(engine);
    }
    assert_in_range(cached / PAGE_TOKENS, 40, 61);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, folder_setup, folder_teardown)
    const struct CMUnitTest exact[] = {
        TEST(a_restart_restores_at_once_and_writes_nothing_again),
        TEST(shorter_longer_and_diverging_prompts_take_what_they_can),
        TEST(equal_requests_restore_once),
        TEST(evicted_pages_are_saved_and_come_back_beside_a_stream),
        TEST(a_damaged_page_is_rejected_and_then_replaced),
    };
    const struct CMUnitTest conduct[] = {
        TEST(each_setting_that_changes_the_bits_misses),
        TEST(the_model_counts_by_content_and_not_by_path),
        TEST(salts_and_reuse_modes_bound_restores),
        TEST(a_full_disk_costs_only_the_pages_until_there_is_room),
        TEST(the_limit_holds_and_the_least_recently_used_go),
        TEST(files_from_the_future_do_not_stay_for_ever),
        TEST(an_entry_of_any_size_comes_back_and_no_byte_can_be_changed),
        TEST(trimming_takes_a_prefix_from_its_end),
    };
    return cmocka_run_group_tests_name("f16", exact, tiny_setup, tiny_teardown) +
           cmocka_run_group_tests_name("q8_0", exact, tiny_setup_q8_0, tiny_teardown) +
           cmocka_run_group_tests(conduct, tiny_setup, tiny_teardown);
}
