#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/numeric.h"
#include "base/os/condition.h"
#include "base/os/pages.h"
#include "cache/fingerprint.h"
#include "engine/engine.h"

#define STAGING_BYTES (128 << 20)
#define CHOSEN_MIN_TOKENS 256
#define ASSUMED_BYTES_PER_MS 200e3 /* Until reads have been timed. */
#define READS_AVERAGED 32
#define IDLE_MS 250      /* A shorter gap between requests is no time to be writing. */
#define PATIENCE_MS 5000 /* When one transfer takes longer, requests stop waiting for the disk. */

struct disk_tier {
    /* Fixed once it is open. */
    char *page_format; /* A copy, since the executor may go first. */
    uint8_t *staging;
    size_t pool_bytes[POOL_COUNT];
    size_t page_bytes;
    pthread_t thread;
    pthread_cond_t queued;
    atomic_bool stopping;

    /* The thread's own. */
    disk_store store;
    digest content;  /* Of the model's files. */
    digest identity; /* Of all that decides a page's bits, apart from its tokens. */
    bool identified; /* These two are known, and still true. */
    bool warned;

    /* Under the lock. */
    double taken_ms;  /* When the thread took its transfer; INFINITY while it has none. */
    double active_ms; /* When a sequence last ran. */
    bool paused;      /* The executor's pages are not those of `identity`. */
};

/* ---- What the pages are pages of ---- */

static bool identity_make(const baton_engine *engine, digest content, digest *identity)
{
    buffer text = {0};
    buffer_printf(&text, "format %d\narithmetic %d\ndevice %s\nkeys %s\nvalues %s\n",
                  DISK_FORMAT_VERSION, ARITHMETIC_VERSION, engine->tier->page_format,
                  engine->info.key_type, engine->info.value_type);
    tower_describe(&engine->source->tower, &text);
    *identity = digest_extend(content, text.bytes, text.length);
    bool made = !text.failed;
    buffer_free(&text);
    return made;
}

static void model_identify(baton_engine *engine, disk_tier *tier)
{
    const mapped_file *files = engine->source->files;
    tier->identified = signature_hash_files(engine, &tier->content) &&
                       identity_make(engine, tier->content, &tier->identity);
    if (tier->identified)
        fingerprint_remember(&tier->store, files, tier->content);
    else if (!engine->signing.stopping)
        log_line(LOG_WARNING, "the disk cache is off: the model's files could not be hashed");
}

/* Some weights are read from the files as they are needed, so a change there reaches the KV. */
static bool identity_holds(const baton_engine *engine, disk_tier *tier)
{
    if (tier->identified &&
        !(fingerprint_holds(engine->source->files) && recovery_check_files(engine, NULL))) {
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
static disk_outcome transfer_run(baton_engine *engine, disk_tier *tier, const transfer *item)
{
    disk_entry entry = disk_entry_of(tier->identity, &item->label, item->pool);
    entry.bytes = tier->staging + (size_t)(item - engine->sched.disk.transfers) * tier->page_bytes;
    entry.size = tier->pool_bytes[item->pool];
    if (!identity_holds(engine, tier))
        return DISK_ABSENT;
    if (item->kind == TRANSFER_READ)
        return disk_store_read(&tier->store, &entry);
    bool done = item->kind == TRANSFER_WRITE ? page_write(tier, &entry)
                                             : disk_store_touch(&tier->store, &entry);
    return done ? DISK_DONE : DISK_ABSENT;
}

static void transfer_report(baton_engine *engine, transfer *item, disk_outcome outcome, double ms)
{
    disk_transfers *disk = &engine->sched.disk;
    bool done = outcome == DISK_DONE;
    if (item->kind == TRANSFER_READ && item->pool == POOL_PAGED && done &&
        engine->options.disk_cache_min_tokens == 0)
        disk->read_ms += (ms - disk->read_ms) / READS_AVERAGED;
    engine->status.disk_pages_written += item->kind == TRANSFER_WRITE && done;
    engine->status.disk_pages_dropped += item->kind == TRANSFER_WRITE && !done;
    engine->status.disk_pages_rejected += outcome == DISK_REJECTED;
    engine->tier->taken_ms = INFINITY;
    engine->status.disk_ready = engine->tier->identified;
    disk->readable = engine->tier->identified && !engine->tier->paused;
    transfers_done(&engine->sched, item, done);
    wakeup_raise(&engine->work);
}

static void *tier_run(void *argument)
{
    baton_engine *engine = argument;
    disk_tier *tier = engine->tier;
    /* Otherwise a limit on file sizes would kill the process, rather than fail the write. */
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    if (!tier->identified)
        model_identify(engine, tier);
    pthread_mutex_lock(&engine->lock);
    engine->status.disk_ready = tier->identified;
    engine->sched.disk.readable = tier->identified && !tier->paused;
    pthread_mutex_unlock(&engine->lock);
    if (tier->identified)
        log_line(LOG_DEBUG, "the disk cache is ready");

    pthread_mutex_lock(&engine->lock);
    while (!tier->stopping) {
        transfer *item = transfers_next(&engine->sched.disk);
        if (!item) {
            pthread_cond_wait(&tier->queued, &engine->lock);
            continue;
        }
        item->state = TRANSFER_AT_DISK;
        tier->taken_ms = clock_ms();
        pthread_mutex_unlock(&engine->lock);
        disk_outcome outcome = transfer_run(engine, tier, item);
        double end_ms = clock_ms();
        pthread_mutex_lock(&engine->lock);
        transfer_report(engine, item, outcome, end_ms - tier->taken_ms);
    }
    pthread_mutex_unlock(&engine->lock);
    /* Again, or it would be the oldest entry, and go before the pages that need it. */
    if (tier->identified)
        fingerprint_remember(&tier->store, engine->source->files, tier->content);
    return NULL;
}

/* ---- The engine's side ---- */

static uint32_t least_tokens(const baton_options *options)
{
    return options->disk_cache_min_tokens ? options->disk_cache_min_tokens : CHOSEN_MIN_TOKENS;
}

/* The format changes only with a loss of all pages, so none that is due has the other one. */
static void format_follow(baton_engine *engine, disk_tier *tier)
{
    bool foreign = engine->runner_status.pages_foreign ||
                   strcmp(engine->runner->page_format, tier->page_format) != 0;
    if (tier->paused == foreign)
        return;
    tier->paused = !tier->paused;
    engine->sched.disk.min_tokens = tier->paused ? UINT32_MAX : least_tokens(&engine->options);
    if (tier->paused)
        log_line(LOG_WARNING, "the disk cache is off while the layers are not where they started");
}

double disk_tier_update(baton_engine *engine, double now_ms)
{
    disk_tier *tier = engine->tier;
    scheduler *sched = &engine->sched;
    if (!tier)
        return INFINITY;
    format_follow(engine, tier);
    if (sched->running_count > 0)
        tier->active_ms = now_ms;
    int64_t now_ns = clock_date_ns();
    for (pool_kind pool = 0; pool < POOL_COUNT; pool++)
        sched->cache.pools[pool].ledger.now_ns = now_ns;
    sched->disk.flushing = isfinite(engine->stop_by_ms) || now_ms >= tier->active_ms + IDLE_MS;
    sched->disk.readable =
        engine->status.disk_ready && !tier->paused && now_ms < tier->taken_ms + PATIENCE_MS;
    return sched->disk.flushing ? INFINITY : tier->active_ms + IDLE_MS;
}

void disk_tier_notify(baton_engine *engine)
{
    if (transfers_next(&engine->sched.disk))
        pthread_cond_signal(&engine->tier->queued);
}

static void tier_free(baton_engine *engine)
{
    disk_tier *tier = engine->tier;
    if (tier) {
        pages_free(tier->staging, MAX_TRANSFERS * tier->page_bytes);
        free(tier->page_format);
        disk_store_close(&tier->store);
        pthread_cond_destroy(&tier->queued);
    }
    free(tier);
    engine->tier = NULL;
}

static bool tier_start(baton_engine *engine, disk_tier *tier, const char *path, baton_error *error)
{
    const baton_options *options = &engine->options;
    tier->page_bytes = engine->runner->page_bytes;
    memcpy(tier->pool_bytes, engine->runner->pool_bytes, sizeof tier->pool_bytes);
    tier->taken_ms = INFINITY;
    pthread_cond_init(&tier->queued, NULL);
    if (!disk_store_open(&tier->store, path, (uint64_t)options->disk_cache_mib << 20, error))
        return false;
    tier->staging = pages_reserve(MAX_TRANSFERS * tier->page_bytes);
    tier->page_format = strdup(engine->runner->page_format);
    if (!tier->staging || !tier->page_format || tier->page_bytes > UINT32_MAX)
        return error_no_memory(error);
    for (uint32_t i = 0; i < engine->runner->depth; i++)
        engine->plans[i].moves.staging = tier->staging;

    /* Here, so that the very first request can be restored. */
    tier->identified = fingerprint_recall(&tier->store, engine->source->files, &tier->content) &&
                       identity_make(engine, tier->content, &tier->identity);
    if (tier->identified)
        signature_recall_files(engine, tier->content);
    bool chooses = options->disk_cache_min_tokens == 0;
    const size_t *sizes = engine->runner->pool_bytes;
    size_t affordable = STAGING_BYTES / MAX(MAX(sizes[POOL_PAGED], sizes[POOL_WINDOW]), 1);
    engine->sched.disk = (disk_transfers){
        .capacity = MAX(MIN_TRANSFERS, MIN(affordable, MAX_TRANSFERS)),
        .min_tokens = least_tokens(options),
        .read_ms = chooses ? (double)sizes[POOL_PAGED] / ASSUMED_BYTES_PER_MS : 0,
        .readable = tier->identified,
    };
    engine->status.disk_ready = tier->identified;
    if (pthread_create(&tier->thread, NULL, tier_run, engine) == 0)
        return true;
    engine->sched.disk = (disk_transfers){0};
    engine->status.disk_ready = false;
    return error_set(error, BATON_ERROR_MEMORY, "cannot start its thread");
}

void disk_tier_open(baton_engine *engine, const char *path)
{
    if (!path)
        return;
    disk_folder_remove_plain(path);
    /* An executor with no pages to move has no state. */
    if (engine->options.kv_reuse == BATON_REUSE_OFF || engine->runner->page_bytes == 0 ||
        !model_is_decoder(engine->source))
        return;
    baton_error error;
    engine->tier = calloc(1, sizeof *engine->tier);
    engine->info.disk_cache =
        engine->tier ? tier_start(engine, engine->tier, path, &error) : error_no_memory(&error);
    if (engine->info.disk_cache)
        return;
    log_line(LOG_WARNING, "the disk cache is off: %s", error.message);
    tier_free(engine);
}

void disk_tier_close(baton_engine *engine)
{
    if (!engine->tier)
        return;
    pthread_mutex_lock(&engine->lock);
    engine->tier->stopping = true;
    pthread_cond_signal(&engine->tier->queued);
    pthread_mutex_unlock(&engine->lock);
    pthread_join(engine->tier->thread, NULL);
    tier_free(engine);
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
