#include "engine/disk/disk_tier.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/numeric.h"
#include "base/os/pages.h"
#include "cache/fingerprint.h"
#include "engine/state/status.h"

#define STAGING_BYTES (128 << 20)
#define CHOSEN_MIN_TOKENS 256
#define ASSUMED_BYTES_PER_MS 200e3 /* Until reads have been timed. */
#define READS_AVERAGED 32
#define IDLE_MS 250      /* A shorter gap between requests is no time to be writing. */
#define PATIENCE_MS 5000 /* When one transfer takes longer, requests stop waiting for the disk. */

struct disk_tier {
    /* Fixed once it is open. */
    const engine_config *config;
    engine_lock *lock;
    fingerprinter *hashes;
    char *page_format; /* A copy, since the executor may go first. */
    uint8_t *staging;
    size_t pool_bytes[POOL_COUNT];
    size_t page_bytes;
    pthread_t thread;
    pthread_cond_t queued;

    /* The thread's own. */
    disk_store store;
    digest content;  /* Of the model's files. */
    digest identity; /* Of all that decides a page's bits, apart from its tokens. */
    bool identified; /* These two are known, and still true. */
    bool warned;

    /* Under the lock. */
    double taken_ms;  /* When the thread took its transfer; INFINITY while it has none. */
    double active_ms; /* When a sequence last ran. */
    bool stopping;
    bool paused; /* The executor's pages are not those of `identity`. */
};

/* ---- What the pages are pages of ---- */

static bool identity_make(disk_tier *tier)
{
    buffer text = {0};
    buffer_printf(&text, "format %d\narithmetic %d\ndevice %s\nkeys %s\nvalues %s\n",
                  DISK_FORMAT_VERSION, ARITHMETIC_VERSION, tier->page_format,
                  tier->config->info.key_type, tier->config->info.value_type);
    tower_describe(&tier->config->model->tower, &text);
    tier->identity = digest_extend(tier->content, text.bytes, text.length);
    bool made = !text.failed;
    buffer_free(&text);
    return made;
}

static void model_identify(disk_tier *tier)
{
    const mapped_file *files = tier->config->model->files;
    tier->identified =
        fingerprinter_hash_files(tier->hashes, &tier->content) && identity_make(tier);
    if (tier->identified)
        fingerprint_remember(&tier->store, files, tier->content);
    else if (!fingerprinter_is_stopping(tier->hashes))
        log_line(LOG_WARNING, "the disk cache is off: the model's files could not be hashed");
}

/* Some weights are read from the files as they are needed, so a change there reaches the KV. */
static bool identity_holds(disk_tier *tier)
{
    if (tier->identified && !(fingerprint_holds(tier->config->model->files) &&
                              config_check_files(tier->config, NULL))) {
        log_line(LOG_WARNING, "the disk cache is off: the model's files have changed");
        tier->identified = false;
    }
    return tier->identified;
}

/* ---- The thread ---- */

static bool page_write(disk_tier *tier, const disk_entry *entry)
{
    baton_error error;
    if (disk_store_write(&tier->store, entry, &error))
        return true;
    log_line(tier->warned ? LOG_DEBUG : LOG_WARNING, "cannot write to the disk cache: %s",
             error.message);
    tier->warned = true;
    return false;
}

/* Runs without the lock: nobody changes the kind or label of a transfer that is at the disk. */
static disk_outcome transfer_run(disk_tier *tier, const transfer *item, size_t number)
{
    disk_entry entry = disk_entry_of(tier->identity, &item->label, item->pool);
    entry.bytes = tier->staging + number * tier->page_bytes;
    entry.size = tier->pool_bytes[item->pool];
    if (!identity_holds(tier))
        return DISK_ABSENT;
    if (item->kind == TRANSFER_READ)
        return disk_store_read(&tier->store, &entry);
    bool done = item->kind == TRANSFER_WRITE ? page_write(tier, &entry)
                                             : disk_store_touch(&tier->store, &entry);
    return done ? DISK_DONE : DISK_ABSENT;
}

static void transfer_report(disk_tier *tier, engine_state *state, transfer *item,
                            disk_outcome outcome, double ms)
{
    disk_transfers *disk = &state->sched.disk;
    bool done = outcome == DISK_DONE;
    if (item->kind == TRANSFER_READ && item->pool == POOL_PAGED && done &&
        tier->config->options.disk_cache_min_tokens == 0)
        disk->read_ms += (ms - disk->read_ms) / READS_AVERAGED;
    state->status.disk_pages_written += item->kind == TRANSFER_WRITE && done;
    state->status.disk_pages_dropped += item->kind == TRANSFER_WRITE && !done;
    state->status.disk_pages_rejected += outcome == DISK_REJECTED;
    tier->taken_ms = INFINITY;
    state->status.disk_ready = tier->identified;
    disk->readable = tier->identified && !tier->paused;
    transfers_done(&state->sched, item, done);
    wakeup_raise(&tier->config->work);
}

static void *tier_run(void *argument)
{
    disk_tier *tier = argument;
    /* Otherwise a limit on file sizes would kill the process, rather than fail the write. */
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    if (!tier->identified)
        model_identify(tier);
    engine_state *state = state_lock(tier->lock);
    state->status.disk_ready = tier->identified;
    state->sched.disk.readable = tier->identified && !tier->paused;
    state_unlock(state);
    if (tier->identified)
        log_line(LOG_DEBUG, "the disk cache is ready");

    state = state_lock(tier->lock);
    while (!tier->stopping) {
        transfer *item = transfers_next(&state->sched.disk);
        if (!item) {
            state_wait(state, &tier->queued);
            continue;
        }
        item->state = TRANSFER_AT_DISK;
        tier->taken_ms = clock_ms();
        size_t number = (size_t)(item - state->sched.disk.transfers);
        state_unlock(state);
        disk_outcome outcome = transfer_run(tier, item, number);
        double end_ms = clock_ms();
        state = state_lock(tier->lock);
        transfer_report(tier, state, item, outcome, end_ms - tier->taken_ms);
    }
    state_unlock(state);
    /* Again, or it would be the oldest entry, and go before the pages that need it. */
    if (tier->identified)
        fingerprint_remember(&tier->store, tier->config->model->files, tier->content);
    return NULL;
}

/* ---- The engine's side ---- */

static uint32_t least_tokens(const baton_options *options)
{
    return options->disk_cache_min_tokens ? options->disk_cache_min_tokens : CHOSEN_MIN_TOKENS;
}

/* The format changes only with a loss of all pages, so none that is due has the other one. */
static void format_follow(disk_tier *tier, engine_state *state)
{
    if (tier->paused == state->layers_moved)
        return;
    tier->paused = !tier->paused;
    state->sched.disk.min_tokens = tier->paused ? UINT32_MAX : least_tokens(&tier->config->options);
    if (tier->paused)
        log_line(LOG_WARNING, "the disk cache is off while the layers are not where they started");
}

double disk_tier_update(disk_tier *tier, engine_state *state, double now_ms)
{
    scheduler *sched = &state->sched;
    if (!tier)
        return INFINITY;
    format_follow(tier, state);
    if (sched->running_count > 0)
        tier->active_ms = now_ms;
    int64_t now_ns = clock_date_ns();
    for (pool_kind pool = 0; pool < POOL_COUNT; pool++)
        sched->cache.pools[pool].ledger.now_ns = now_ns;
    sched->disk.flushing = isfinite(state->stop_by_ms) || now_ms >= tier->active_ms + IDLE_MS;
    sched->disk.readable =
        state->status.disk_ready && !tier->paused && now_ms < tier->taken_ms + PATIENCE_MS;
    return sched->disk.flushing ? INFINITY : tier->active_ms + IDLE_MS;
}

void disk_tier_notify(disk_tier *tier, engine_state *state)
{
    if (tier && transfers_next(&state->sched.disk))
        pthread_cond_signal(&tier->queued);
}

uint8_t *disk_tier_staging(const disk_tier *tier)
{
    return tier ? tier->staging : NULL;
}

static void tier_free(disk_tier *tier)
{
    if (!tier)
        return;
    pages_free(tier->staging, MAX_TRANSFERS * tier->page_bytes);
    free(tier->page_format);
    disk_store_close(&tier->store);
    pthread_cond_destroy(&tier->queued);
    free(tier);
}

static bool store_open(disk_tier *tier, const executor *pages, const char *path, baton_error *error)
{
    tier->page_bytes = pages->page_bytes;
    memcpy(tier->pool_bytes, pages->pool_bytes, sizeof tier->pool_bytes);
    pthread_cond_init(&tier->queued, NULL);
    uint64_t limit_bytes = (uint64_t)tier->config->options.disk_cache_mib << 20;
    if (!disk_store_open(&tier->store, path, limit_bytes, error))
        return false;
    tier->staging = pages_reserve(MAX_TRANSFERS * tier->page_bytes);
    tier->page_format = strdup(pages->page_format);
    if (!tier->staging || !tier->page_format || tier->page_bytes > UINT32_MAX)
        return error_no_memory(error);

    /* Here, so that the very first request can be restored. */
    tier->identified =
        fingerprint_recall(&tier->store, tier->config->model->files, &tier->content) &&
        identity_make(tier);
    if (tier->identified)
        fingerprinter_recall_files(tier->hashes, tier->content);
    return true;
}

static bool tier_start(disk_tier *tier, baton_error *error)
{
    const baton_options *options = &tier->config->options;
    bool chooses = options->disk_cache_min_tokens == 0;
    const size_t *sizes = tier->pool_bytes;
    size_t affordable = STAGING_BYTES / MAX(MAX(sizes[POOL_PAGED], sizes[POOL_WINDOW]), 1);
    bool identified = tier->identified; /* It is about to be the thread's. */
    engine_state *state = state_lock(tier->lock);
    bool started = pthread_create(&tier->thread, NULL, tier_run, tier) == 0;
    if (started) {
        state->sched.disk = (disk_transfers){
            .capacity = MAX(MIN_TRANSFERS, MIN(affordable, MAX_TRANSFERS)),
            .min_tokens = least_tokens(options),
            .read_ms = chooses ? (double)sizes[POOL_PAGED] / ASSUMED_BYTES_PER_MS : 0,
            .readable = identified,
        };
        state->status.disk_ready = identified;
    }
    state_unlock(state);
    return started || error_set(error, BATON_ERROR_MEMORY, "cannot start its thread");
}

disk_tier *disk_tier_open(const engine_config *config, engine_lock *lock, const executor *pages,
                          fingerprinter *hashes, const char *path)
{
    if (!path)
        return NULL;
    disk_folder_remove_plain(path);
    /* An executor with no pages to move has no state. */
    if (config->options.kv_reuse == BATON_REUSE_OFF || pages->page_bytes == 0 ||
        !model_is_decoder(config->model))
        return NULL;
    baton_error error;
    disk_tier *tier = malloc(sizeof *tier);
    if (tier)
        *tier = (disk_tier){config, lock, hashes, .taken_ms = INFINITY};
    if (tier ? store_open(tier, pages, path, &error) && tier_start(tier, &error)
             : error_no_memory(&error))
        return tier;
    log_line(LOG_WARNING, "the disk cache is off: %s", error.message);
    tier_free(tier);
    return NULL;
}

void disk_tier_close(disk_tier *tier)
{
    if (!tier)
        return;
    engine_state *state = state_lock(tier->lock);
    tier->stopping = true;
    pthread_cond_signal(&tier->queued);
    state_unlock(state);
    pthread_join(tier->thread, NULL);
    tier_free(tier);
}

/* ---- Without an engine ---- */

baton_status baton_cache_measure(const char *path, baton_cache_usage *usage, baton_error *error)
{
    baton_error cause = {0};
    return status_report(disk_folder_survey(path, false, usage, &cause), &cause, error);
}

baton_status baton_cache_clear(const char *path, baton_cache_usage *removed, baton_error *error)
{
    baton_error cause = {0};
    return status_report(disk_folder_survey(path, true, removed, &cause), &cause, error);
}
