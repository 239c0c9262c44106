/* A process may open and close engines for ever, so a closed one must leave nothing behind. The
 * sanitizers watch the heap; this watches what they do not. */
#include <dirent.h>
#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/os/locate.h"
#include "support/replies.h"
#include "support/testing.h"

static uint32_t entries_count(const char *path)
{
    DIR *folder = opendir(path);
    if (!folder)
        skip();
    uint32_t count = 0;
    while (folder && readdir(folder))
        count++;
    if (folder)
        closedir(folder);
    return count;
}

static bool file_is_mapped(const char *path)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    require(maps);
    bool found = false;
    for (char line[1024]; fgets(line, sizeof line, maps);)
        found |= strstr(line, strrchr(path, '/')) != NULL;
    fclose(maps);
    return found;
}

/* The last request is released while it runs. */
static void engine_use(baton_options options, baton_status expected)
{
    baton_engine *engine;
    assert_int_equal(baton_open(&options, &engine, NULL), expected);
    if (!engine)
        return;
    assert_int_equal(request_run(engine, params_of(engine, 0, 0, 300, 40)).ending,
                     BATON_EVENT_COMPLETED);
    baton_request *request = request_start(engine, params_of(engine, 1, 0, 30, 900));
    await(status_of(engine).generated_tokens > 50);
    baton_release(request);
    baton_close(engine);
}

static void expect_no_trace(baton_options options, baton_status expected)
{
    engine_use(tiny_options(), BATON_OK); /* A sanitizer starts a thread along with our first. */
    uint32_t descriptors = entries_count("/proc/self/fd");
    uint32_t threads = entries_count("/proc/self/task");
    for (int round = 0; round < 2; round++)
        engine_use(options, expected);
    assert_int_equal(entries_count("/proc/self/fd"), descriptors);
    await(entries_count("/proc/self/task") <=
          threads); /* A joined thread is listed a moment more. */
    assert_false(file_is_mapped(options.model_path));
    assert_true(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
}

static baton_options options_with_every_source(void)
{
    baton_options options = tiny_options();
    options.threads = 2;
    options.spec = "auto";
    options.spec_fixed = true;
    options.spec_max = 2;
    options.draft_model_path = options.model_path;
    options.spec_plugin = "/nonexistent/socket";
    return options;
}

static int file_remove(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

static void with_every_source_and_a_disk_cache(void **state)
{
    (void)state;
    char folder[] = "/tmp/baton-close-XXXXXX";
    baton_options options = options_with_every_source();
    options.disk_cache_path = mkdtemp(folder);
    require(options.disk_cache_path);
    expect_no_trace(options, BATON_OK);
    assert_int_equal(nftw(folder, file_remove, 8, FTW_DEPTH | FTW_PHYS), 0);
}

static void after_a_failure_late_in_opening(void **state)
{
    (void)state;
    baton_options options = options_with_every_source();
    options.spec = "plugin,draft,mtp";
    expect_no_trace(options, BATON_ERROR_INVALID);
}

static void with_stages(void **state)
{
    (void)state;
    baton_options options = tiny_options();
    options.stages = 2;
    expect_no_trace(options, BATON_OK);
}

static void with_hosts(void **state)
{
    (void)state;
    buffer path = {0};
    bool built = program_find("baton-stage", true, &path);
    buffer_free(&path);
    if (!built)
        skip();
    baton_options options = tiny_options();
    options.hosts = "localhost,localhost";
    expect_no_trace(options, BATON_OK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(with_every_source_and_a_disk_cache),
        cmocka_unit_test(after_a_failure_late_in_opening),
        cmocka_unit_test(with_stages),
        cmocka_unit_test(with_hosts),
    };
    return cmocka_run_group_tests(tests, tiny_setup, tiny_teardown);
}
