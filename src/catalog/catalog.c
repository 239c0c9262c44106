#include "catalog/catalog.h"

#include <math.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/model_info.h"
#include "base/numeric.h"
#include "base/os/condition.h"
#include "base/os/pages.h"
#include "base/os/socket.h"

#define HANG_UP_CHECK_MS 100
#define READER_CHECK_MS 100
#define READER_PATIENCE_MS 500 /* Any reply is unread for a moment. */

typedef struct member member;

/* A request that waits for its model. It lies on its thread's stack. */
typedef struct waiter {
    TAILQ_ENTRY(waiter) link;
    member *wanted;
    bool answered; /* It has left the queue, and holds the model unless `error` is set. */
    baton_error error;
} waiter;

struct member {
    catalog_entry entry;
    catalog *owner;
    loaded_model contents; /* The keeper's own while it is not open. */
    bool drained;

    /* Under the lock. */
    bool open;
    bool loaded;    /* It is open, and its engine is not asleep. */
    bool resting;   /* Its engine is asleep for want of use, and it stays open. */
    bool leaving;   /* It serves those who hold it, and takes no more. */
    bool dismissed; /* It is to be unloaded once nobody holds it. */
    uint32_t holders;
    adapter_scales scales;
    double used_ms;
    double read_ms;  /* When it was last seen to have a holder that is not waiting for a reader. */
    waiter sleepers; /* Stands in the queue for holders that want it awake, when `wanted` is set. */
};

struct catalog {
    const server_options *options;
    uint64_t cap_bytes;
    uint64_t host_cap_bytes;
    double idle_ms;
    double rest_ms;
    baton_info *first_info; /* For a list that is not settled: its model can be unloaded too. */
    pthread_t keeper;
    pthread_mutex_t lock;
    pthread_cond_t demand; /* Wakes the keeper. */
    pthread_cond_t answer; /* Wakes the waiters. */
    TAILQ_HEAD(, waiter) queue;
    bool draining;
    bool has_several;
    size_t count;
    size_t listed; /* All but a twin, which is last. */
    member members[];
};

/* ---- The keeper's thread. It holds the lock unless it says otherwise. ---- */

/* A NULL `item` answers everybody. With no `failure`, each gets a hold. */
static void waiters_answer(catalog *self, member *item, const baton_error *failure)
{
    for (waiter *at = TAILQ_FIRST(&self->queue), *next; at; at = next) {
        next = TAILQ_NEXT(at, link);
        if (item && at->wanted != item)
            continue;
        TAILQ_REMOVE(&self->queue, at, link);
        at->answered = true;
        if (at == &at->wanted->sleepers)
            at->wanted = NULL;
        else if (failure)
            at->error = *failure;
        else
            at->wanted->holders++;
    }
    pthread_cond_broadcast(&self->answer);
}

static void member_load(catalog *self, member *item)
{
    baton_error error = {0};
    pthread_mutex_unlock(&self->lock);
    bool loaded =
        item->open ? baton_wake(item->contents.model.engine, &error) == BATON_OK
                   : loaded_model_open(&item->contents, item->entry.source, self->options, &error);
    pthread_mutex_lock(&self->lock);
    item->open |= loaded;
    item->loaded = loaded;
    item->used_ms = clock_ms();
    /* Its files may have been replaced while it rested. The next turns open it anew. */
    if (loaded || !item->resting)
        waiters_answer(self, item, loaded ? NULL : &error);
    item->resting = false;
}

/* True if that is a change. */
static bool sleepers_queue(catalog *self, member *item, bool queued)
{
    if (queued == (item->sleepers.wanted != NULL))
        return false;
    item->sleepers.wanted = queued ? item : NULL;
    if (queued)
        TAILQ_INSERT_TAIL(&self->queue, &item->sleepers, link);
    else
        TAILQ_REMOVE(&self->queue, &item->sleepers, link);
    return true;
}

static void member_unload(catalog *self, member *item)
{
    sleepers_queue(self, item, false);
    item->open = item->loaded = item->resting = item->leaving = item->dismissed = false;
    pthread_mutex_unlock(&self->lock);
    loaded_model_close(&item->contents);
    pages_trim_heap();
    log_line(LOG_INFO, "unloaded %s", item->entry.name);
    pthread_mutex_lock(&self->lock);
}

static void member_sleep(catalog *self, member *item)
{
    item->loaded = item->leaving = false;
    pthread_mutex_unlock(&self->lock);
    baton_sleep(item->contents.model.engine);
    pages_trim_heap();
    log_line(LOG_INFO, "unloaded %s until %s", item->entry.name,
             item->resting ? "it is asked for" : "its replies are read");
    pthread_mutex_lock(&self->lock);
}

/* For one that is held, and is leaving or asleep. True if it has changed anything. */
static bool readers_check(catalog *self, member *item)
{
    baton_engine_status status;
    baton_get_status(item->contents.model.engine, &status);
    if (status.has_work || status.held != item->holders)
        item->read_ms = clock_ms();
    if (item->loaded && clock_ms() >= item->read_ms + READER_PATIENCE_MS) {
        member_sleep(self, item);
        return true;
    }
    return sleepers_queue(self, item, !item->loaded && status.has_work);
}

static member *longest_wanted(const catalog *self)
{
    const waiter *at = TAILQ_FIRST(&self->queue);
    while (at && at->wanted->loaded)
        at = TAILQ_NEXT(at, link);
    return at ? at->wanted : NULL;
}

/* An idle model goes before one in use, and then the one that was used least recently. */
static bool is_missed_less(const member *item, const member *other)
{
    if ((item->holders > 0) != (other->holders > 0))
        return item->holders == 0;
    return item->used_ms < other->used_ms;
}

/* The next that must leave for `wanted` to fit, or NULL. */
static member *next_to_leave(catalog *self, const member *wanted)
{
    uint64_t bytes = listed_model_capped_bytes(wanted->entry.source);
    uint64_t host_bytes = listed_model_host_bytes(wanted->entry.source);
    member *found = NULL;
    for (member *item = self->members; item < self->members + self->count; item++) {
        if (!item->loaded || item->leaving)
            continue;
        bytes += listed_model_capped_bytes(item->entry.source);
        host_bytes += listed_model_host_bytes(item->entry.source);
        if (!found || is_missed_less(item, found))
            found = item;
    }
    return bytes > self->cap_bytes || host_bytes > self->host_cap_bytes ? found : NULL;
}

/* For one that is open, and that nobody holds. Returns 0 if it has changed anything, or else when
 * to look again. */
static double unused_check(catalog *self, member *item)
{
    double unload_ms = item->dismissed ? 0 : item->used_ms + self->idle_ms;
    double rest_ms = item->resting ? INFINITY : item->used_ms + self->rest_ms;
    if (item->leaving || (!item->loaded && !item->resting) || clock_ms() >= unload_ms) {
        member_unload(self, item);
        return 0;
    }
    if (clock_ms() < rest_ms)
        return fmin(unload_ms, rest_ms);
    item->resting = true;
    member_sleep(self, item);
    return 0;
}

/* Loads or unloads one model and returns 0, or returns when to look again. */
static double keeper_turn(catalog *self)
{
    member *wanted = longest_wanted(self);
    for (member *item; wanted && (item = next_to_leave(self, wanted));) {
        item->leaving = true;
        item->read_ms = clock_ms();
    }
    bool room = true;
    double next_ms = INFINITY;
    for (member *item = self->members; item < self->members + self->count; item++) {
        if (item->leaving && !wanted) {
            item->leaving = false;
            waiters_answer(self, item, NULL);
        }
        room = room && !item->leaving;
        if (item->holders > 0 && (item->leaving || !item->loaded)) {
            if (readers_check(self, item))
                return 0;
            next_ms = fmin(next_ms, clock_ms() + READER_CHECK_MS);
        }
        if (item->open && item->holders == 0)
            next_ms = fmin(next_ms, unused_check(self, item));
        if (next_ms == 0)
            return 0;
    }
    if (!wanted || !room)
        return next_ms;
    member_load(self, wanted);
    return 0;
}

static void *keeper_loop(void *argument)
{
    catalog *self = argument;
    pthread_mutex_lock(&self->lock);
    while (!self->draining) {
        double next_ms = keeper_turn(self);
        if (next_ms > 0)
            condition_wait_until(&self->demand, &self->lock, next_ms);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

/* ---- Holding ---- */

/* Needs the lock. */
static bool await_load(catalog *self, member *item, int client, baton_error *error)
{
    if (self->draining)
        return error_shutting_down(error);
    double patience_ms = item->entry.source->options.admission_timeout_ms;
    /* With no wait at all, the keeper would never see the demand. */
    double deadline_ms = clock_ms() + fmax(patience_ms, HANG_UP_CHECK_MS);
    waiter own = {.wanted = item};
    TAILQ_INSERT_TAIL(&self->queue, &own, link);
    pthread_cond_signal(&self->demand);
    while (!own.answered && clock_ms() < deadline_ms && !socket_has_hung_up(client))
        condition_wait_until(&self->answer, &self->lock, clock_ms() + HANG_UP_CHECK_MS);
    if (!own.answered) {
        TAILQ_REMOVE(&self->queue, &own, link);
        pthread_cond_signal(&self->demand);
        return error_set(error, BATON_ERROR_BUSY,
                         "Timed out after %g s waiting for %s to be loaded. Try again later.",
                         patience_ms / 1e3, item->entry.name);
    }
    if (own.error.status == BATON_OK)
        return true;
    if (self->draining)
        return error_shutting_down(error);
    log_line(LOG_ERROR, "%s", own.error.message);
    return error_set(error, BATON_ERROR_IO, "%s could not be loaded; the server's log says why",
                     item->entry.name);
}

const loaded_model *catalog_acquire(catalog_entry *entry, int client, baton_error *error)
{
    member *item = (member *)entry;
    pthread_mutex_lock(&item->owner->lock);
    bool ready = item->loaded && !item->leaving && !item->owner->draining;
    item->holders += ready;
    item->dismissed = false;
    ready = ready || await_load(item->owner, item, client, error);
    pthread_mutex_unlock(&item->owner->lock);
    return ready ? &item->contents : NULL;
}

const loaded_model *catalog_peek(catalog_entry *entry)
{
    member *item = (member *)entry;
    pthread_mutex_lock(&item->owner->lock);
    bool answers = item->loaded || item->resting;
    item->holders += answers;
    pthread_mutex_unlock(&item->owner->lock);
    return answers ? &item->contents : NULL;
}

bool catalog_is_sleeping(catalog_entry *entry)
{
    member *item = (member *)entry;
    pthread_mutex_lock(&item->owner->lock);
    bool resting = item->resting;
    pthread_mutex_unlock(&item->owner->lock);
    return resting;
}

const char *catalog_state(catalog_entry *entry)
{
    member *item = (member *)entry;
    pthread_mutex_lock(&item->owner->lock);
    const waiter *at = TAILQ_FIRST(&item->owner->queue);
    while (at && at->wanted != item)
        at = TAILQ_NEXT(at, link);
    const char *state = item->resting ? "sleeping" : "unloaded";
    state = item->loaded ? "loaded" : at ? "loading" : state;
    pthread_mutex_unlock(&item->owner->lock);
    return state;
}

void catalog_release(catalog_entry *entry, bool used)
{
    member *item = (member *)entry;
    catalog *self = item->owner;
    pthread_mutex_lock(&self->lock);
    if (used)
        item->used_ms = clock_ms();
    bool is_timed = isfinite(self->idle_ms) || isfinite(self->rest_ms);
    if (--item->holders == 0 && (item->leaving || item->dismissed || !item->loaded || is_timed))
        pthread_cond_signal(&self->demand);
    pthread_mutex_unlock(&self->lock);
}

void catalog_dismiss(catalog_entry *entry)
{
    member *item = (member *)entry;
    pthread_mutex_lock(&item->owner->lock);
    item->dismissed = item->open;
    pthread_cond_signal(&item->owner->demand);
    pthread_mutex_unlock(&item->owner->lock);
}

/* ---- Adapters ---- */

static adapter_scales *scales_of(catalog_entry *entry)
{
    member *item = (member *)entry;
    return entry->source->is_twin ? &item->owner->members[0].scales : &item->scales;
}

adapter_scales catalog_scales(catalog_entry *entry)
{
    catalog *self = ((member *)entry)->owner;
    if (entry->source->adapters.count == 0)
        return (adapter_scales){{0}};
    pthread_mutex_lock(&self->lock);
    adapter_scales scales = *scales_of(entry);
    pthread_mutex_unlock(&self->lock);
    return scales;
}

void catalog_set_scales(catalog_entry *entry, const adapter_scales *scales)
{
    catalog *self = ((member *)entry)->owner;
    pthread_mutex_lock(&self->lock);
    *scales_of(entry) = *scales;
    pthread_mutex_unlock(&self->lock);
}

/* Only the first model's adapters can have names. */
static bool adapter_names_check(catalog *self, baton_error *error)
{
    adapter_list adapters = self->members[0].entry.source->adapters;
    for (size_t id = 0; id < adapters.count; id++) {
        const char *name = adapters.items[id].name;
        self->has_several |= name != NULL;
        for (const member *item = self->members; name && item < self->members + self->listed;
             item++) {
            if (model_names_match(item->entry.name, name) ||
                listed_model_has_alias(item->entry.source, name))
                return error_invalid(error, "lora",
                                     "an adapter and a model are both named '%.200s'", name);
        }
    }
    return true;
}

/* ---- The list ---- */

bool catalog_has_several(const catalog *self)
{
    return self->has_several;
}

catalog_entry *catalog_twin(const catalog *self, const catalog_entry *entry)
{
    bool has_one = self->listed < self->count && entry == &self->members[0].entry;
    return has_one ? (catalog_entry *)&self->members[self->listed].entry : NULL;
}

catalog_entry *catalog_at(const catalog *self, size_t index)
{
    return index < self->listed ? (catalog_entry *)&self->members[index].entry : NULL;
}

catalog_entry *catalog_find(const catalog *self, const char *name)
{
    for (size_t i = 0; i < self->listed; i++) {
        if (model_names_match(self->members[i].entry.name, name))
            return catalog_at(self, i);
    }
    for (size_t i = 0; i < self->listed; i++) {
        const listed_model *source = self->members[i].entry.source;
        if (listed_model_has_alias(source, name) || adapter_list_find(source->adapters, name))
            return catalog_at(self, i);
    }
    catalog_entry *found = NULL;
    unsigned best = 0;
    for (size_t i = 0; i < self->listed; i++) {
        unsigned fit = listed_model_match_origin(self->members[i].entry.source, name);
        if (fit >= best)
            found = fit > best ? catalog_at(self, i) : NULL;
        best = MAX(best, fit);
    }
    return found;
}

/* ---- Opening and closing ---- */

static void catalog_free(catalog *self)
{
    for (size_t i = 0; i < self->count; i++) {
        if (self->members[i].open)
            loaded_model_close(&self->members[i].contents);
    }
    pthread_cond_destroy(&self->demand);
    pthread_cond_destroy(&self->answer);
    pthread_mutex_destroy(&self->lock);
    free(self->first_info);
    free(self);
}

static bool catalog_fill(catalog *self, const model_list *models, baton_error *error)
{
    member *first = &self->members[0];
    first->open = first->loaded =
        loaded_model_open(&first->contents, &models->items[0], self->options, error);
    if (!first->loaded)
        return false;
    first->used_ms = clock_ms();
    self->first_info = info_copy(*first->contents.model.info);
    if (!self->first_info)
        return error_no_memory(error);
    for (size_t i = 0; i < models->count; i++) {
        member *item = &self->members[i];
        item->owner = self;
        item->entry.source = &models->items[i];
        item->entry.info = item->entry.source->info ? item->entry.source->info : self->first_info;
        item->entry.name =
            item->entry.source->name ? item->entry.source->name : item->entry.info->name;
        item->entry.listed_at = time(NULL);
        item->scales = adapter_list_scales(item->entry.source->adapters);
    }
    if (!adapter_names_check(self, error))
        return false;
    return pthread_create(&self->keeper, NULL, keeper_loop, self) == 0 ||
           error_set(error, BATON_ERROR_INTERNAL, "cannot start a thread");
}

catalog *catalog_open(const model_list *models, const server_options *options, baton_error *error)
{
    catalog *self = calloc(1, sizeof *self + models->count * sizeof *self->members);
    if (!self) {
        (void)error_no_memory(error);
        return NULL;
    }
    self->options = options;
    self->cap_bytes = models->cap_bytes ? models->cap_bytes : UINT64_MAX;
    self->host_cap_bytes = models->host_cap_bytes;
    self->idle_ms = options->idle_unload_s > 0 ? options->idle_unload_s * 1e3 : INFINITY;
    self->rest_ms = options->idle_sleep_s > 0 ? options->idle_sleep_s * 1e3 : INFINITY;
    self->count = models->count;
    self->listed = models->count - models->items[models->count - 1].is_twin;
    self->has_several = models->offered > 1;
    TAILQ_INIT(&self->queue);
    pthread_mutex_init(&self->lock, NULL);
    condition_init(&self->demand);
    condition_init(&self->answer);
    if (catalog_fill(self, models, error))
        return self;
    catalog_free(self);
    return NULL;
}

static void keeper_stop(catalog *self)
{
    baton_error error;
    (void)error_shutting_down(&error);
    pthread_mutex_lock(&self->lock);
    bool running = !self->draining;
    self->draining = true;
    waiters_answer(self, NULL, &error);
    pthread_cond_signal(&self->demand);
    pthread_mutex_unlock(&self->lock);
    if (running)
        pthread_join(self->keeper, NULL);
}

static void member_drain(member *item, double deadline_ms)
{
    baton_drain(item->contents.model.engine, fmax(deadline_ms - clock_ms(), 0));
    item->drained = true;
}

/* In the keeper's place. All that are loaded have drained, so they may as well make room. */
static void sleeper_drain(catalog *self, member *item, double deadline_ms)
{
    pthread_mutex_lock(&self->lock);
    if (item->holders > 0 && clock_ms() < deadline_ms) {
        for (member *other = self->members; other < self->members + self->count; other++) {
            if (other->loaded)
                member_sleep(self, other);
        }
        member_load(self, item);
    }
    pthread_mutex_unlock(&self->lock);
    member_drain(item, deadline_ms);
}

void catalog_drain(catalog *self, double grace_ms)
{
    double deadline_ms = clock_ms() + grace_ms;
    keeper_stop(self);
    for (member *item = self->members; item < self->members + self->count; item++) {
        if (item->loaded)
            member_drain(item, deadline_ms);
    }
    for (member *item = self->members; item < self->members + self->count; item++) {
        if (item->open && !item->drained)
            sleeper_drain(self, item, deadline_ms);
    }
}

bool catalog_is_draining(catalog *self)
{
    pthread_mutex_lock(&self->lock);
    bool draining = self->draining;
    pthread_mutex_unlock(&self->lock);
    return draining;
}

void catalog_close(catalog *self)
{
    if (!self)
        return;
    keeper_stop(self);
    catalog_free(self);
}
