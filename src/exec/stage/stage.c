#include "exec/stage/stage.h"

#include <math.h>
#include <stdlib.h>

#include "base/numeric.h"
#include "base/os/child_process.h"
#include "base/os/wait.h"
#include "base/os/wakeup.h"
#include "exec/stage/layer_range.h"

#define TIMEOUT_BEFORE_SETUP_MS 60000
#define BEATS_A_TIMEOUT 8
#define STOP_MS 2000
#define TICK_MS 100 /* Between looks at the clock, when every link has a descriptor. */

/* A link with no descriptor is asked ever more rarely, so that a wait grows by a fixed share. */
#define SHORTEST_SLEEP_MS 0.05
#define LONGEST_SLEEP_MS 4.0
#define SLEEP_SHARE 128

struct stage {
    message_pool pool;
    wakeup finished; /* Raised when the worker has finished something. */
    pthread_t worker;
    layer_range range; /* The worker's own, but for its first five fields, which are fixed. */

    /* The caller's own. A channel's link may be NULL. */
    channel ring;
    channel front;
    double timeout_ms;
    double beat_due_ms; /* INFINITY until the set-up. */
    double worked_ms;   /* When the worker last finished something. */
    double give_up_ms;  /* INFINITY while all is well. */
    bool accused;
    bool stopping; /* It has sent the stop on. */
    bool stopped;

    /* Under the lock. */
    pthread_mutex_t lock;
    pthread_cond_t given;
    message_queue returns; /* These go first: a stream is waiting for each. */
    message_queue tasks;
    message_queue done;
    uint32_t unfinished;
    bool has_worked; /* Since the caller last looked. */
    bool closing;
};

/* ---- The worker ---- */

static void worker_hand_over(stage *self, message *reply, bool finished)
{
    pthread_mutex_lock(&self->lock);
    if (reply)
        message_push(&self->done, reply);
    self->has_worked = true;
    self->unfinished -= finished;
    pthread_mutex_unlock(&self->lock);
    wakeup_raise(&self->finished);
}

/* In a pipeline, the first rank's output comes by soon after each call. */
static void worker_follow(stage *self)
{
    while (layer_range_follows(&self->range) && !self->range.failed) {
        message *fault = layer_range_follow(&self->range);
        if (fault || !layer_range_is_alone(&self->range))
            worker_hand_over(self, fault, false);
    }
}

static void *worker_run(void *argument)
{
    stage *self = argument;
    pthread_mutex_lock(&self->lock);
    while (!self->closing) {
        /* A result that lacks only the other part of its logits must not wait behind a chunk. */
        bool homecoming = self->returns.first || self->range.unjoined;
        message *item = message_pop(homecoming ? &self->returns : &self->tasks);
        if (!item) {
            pthread_cond_wait(&self->given, &self->lock);
            continue;
        }
        pthread_mutex_unlock(&self->lock);
        worker_hand_over(self, layer_range_process(&self->range, item), false);
        worker_hand_over(self, layer_range_follow_up(&self->range), true);
        worker_follow(self);
        pthread_mutex_lock(&self->lock);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

static void worker_give(stage *self, message *item)
{
    message_kind kind = message_frame(item)->kind;
    pthread_mutex_lock(&self->lock);
    message_push(kind == MESSAGE_RETURN || kind == MESSAGE_SHARE ? &self->returns : &self->tasks,
                 item);
    self->unfinished++;
    pthread_mutex_unlock(&self->lock);
    pthread_cond_signal(&self->given);
}

/* ---- Routing ---- */

/* If there was no memory for the message, the others will find us silent or stalled. */
static void route(stage *self, message *item)
{
    if (!item)
        return;
    message_kind kind = message_frame(item)->kind;
    bool homeward = kind == MESSAGE_RESULT || kind == MESSAGE_READY || kind == MESSAGE_FAULT;
    if (homeward && self->range.stage == 0)
        message_push(&self->front.outgoing, item);
    else if (self->ring.link)
        message_push(&self->ring.outgoing, item);
    else
        message_release(&self->pool, item);
}

/* It is passed on at once, so that all stages load together. The worker reports a bad one. */
static void setup_note(stage *self, const message *item)
{
    const wire_setup *setup = wire_setup_read(item, NULL);
    if (setup)
        self->timeout_ms = setup->timeout_ms;
    self->beat_due_ms = 0;
    self->ring.silent_ms = 0;
    if (self->range.stage + 1 < self->range.stage_count)
        route(self, message_make(&self->pool, MESSAGE_SETUP, message_body(item),
                                 message_frame(item)->size));
}

static void stop_begin(stage *self)
{
    self->stopping = true;
    self->front.link = NULL;
    self->beat_due_ms = INFINITY;
    self->give_up_ms = clock_ms() + STOP_MS;
    self->stopped = self->range.stage > 0 || !self->ring.link;
    if (self->ring.link)
        route(self, message_make(&self->pool, MESSAGE_STOP, NULL, 0));
}

static void take_in(stage *self, message *item)
{
    message_kind kind = message_frame(item)->kind;
    if (kind == MESSAGE_SETUP)
        setup_note(self, item);
    if (kind == MESSAGE_STOP && self->range.stage == 0)
        self->stopped = true;
    else if (kind == MESSAGE_STOP)
        stop_begin(self);

    if (kind == MESSAGE_BEAT || kind == MESSAGE_STOP)
        message_release(&self->pool, item);
    else if (kind == MESSAGE_READY || kind == MESSAGE_FAULT ||
             (kind != MESSAGE_SETUP && layer_range_follows(&self->range)))
        route(self, item);
    else
        worker_give(self, item);
}

static bool exchange(stage *self, channel *peer, baton_error *error)
{
    if (!peer->link)
        return true;
    for (message *item; channel_flush(peer, error) && channel_receive(peer, &item, error);) {
        if (!item)
            return true;
        take_in(self, item);
        if (self->stopped)
            return channel_flush(peer, error);
    }
    return false;
}

/* ---- Heartbeats ---- */

static void beats_send(stage *self)
{
    if (clock_ms() < self->beat_due_ms)
        return;
    self->beat_due_ms = clock_ms() + self->timeout_ms / BEATS_A_TIMEOUT;
    channel *peers[] = {&self->ring, &self->front};
    for (int i = 0; i < 2; i++) {
        bool due = peers[i]->link && !peers[i]->outgoing.first;
        message *beat = due ? message_make(&self->pool, MESSAGE_BEAT, NULL, 0) : NULL;
        if (beat)
            message_push(&peers[i]->outgoing, beat);
    }
}

/* Each stage watches the one before it. It stays a while, so that its word can get round. */
static void silence_check(stage *self)
{
    double patience_ms = channel_patience_ms(&self->ring, self->timeout_ms);
    if (self->accused || self->ring.silent_ms <= patience_ms)
        return;
    baton_error cause;
    error_fill(&cause, BATON_ERROR_UNAVAILABLE, NULL, "it has been silent for %g s",
               patience_ms / 1000);
    uint32_t count = self->range.stage_count;
    route(self, wire_fault_make(&self->pool, (self->range.stage + count - 1) % count, &cause));
    self->accused = true;
    self->give_up_ms = fmin(self->give_up_ms, clock_ms() + self->timeout_ms);
}

/* ---- The loop ---- */

/* Returns whether the worker has more to do. */
static bool work_collect(stage *self)
{
    wakeup_clear(&self->finished);
    pthread_mutex_lock(&self->lock);
    message_queue done = self->done;
    self->done = (message_queue){0};
    bool busy = self->unfinished > 0;
    self->worked_ms = self->has_worked ? clock_ms() : self->worked_ms;
    self->has_worked = false;
    pthread_mutex_unlock(&self->lock);
    for (message *item; (item = message_pop(&done));) {
        /* Nothing may follow a stop. */
        if (self->stopping)
            message_release(&self->pool, item);
        else
            route(self, item);
    }
    return busy;
}

static double rest_ms(const stage *self, bool worker_busy)
{
    if (!self->ring.link || self->ring.link->descriptor >= 0)
        return fmin(fmax(self->beat_due_ms - clock_ms(), 0), TICK_MS);
    /* The ranks of a lone stage send no steps round the ring. */
    if ((worker_busy || layer_range_is_alone(&self->range)) && !channel_is_moving(&self->ring))
        return LONGEST_SLEEP_MS;
    double quiet_ms = clock_ms() - fmax(self->ring.active_ms, self->worked_ms);
    return fmin(fmax(quiet_ms / SLEEP_SHARE, SHORTEST_SLEEP_MS), LONGEST_SLEEP_MS);
}

static void rest(stage *self, bool worker_busy)
{
    struct pollfd watched[1 + 2 * CHANNEL_WATCHES] = {
        {.fd = self->finished.read_end, .events = POLLIN}};
    channel_watch(&self->ring, watched + 1);
    channel_watch(&self->front, watched + 1 + CHANNEL_WATCHES);
    descriptors_wait(watched, COUNT_OF(watched), rest_ms(self, worker_busy));
}

static bool is_finished(const stage *self)
{
    return self->stopped && !self->ring.outgoing.first;
}

bool stage_run(stage *self, baton_error *error)
{
    while (!is_finished(self)) {
        if (clock_ms() >= self->give_up_ms)
            return error_set(error, BATON_ERROR_UNAVAILABLE, "the ring of stages is broken");
        bool worker_busy = work_collect(self);
        beats_send(self);
        silence_check(self);
        if (!exchange(self, &self->ring, error))
            return false;
        if (!exchange(self, &self->front, error)) {
            if (error->status != BATON_ERROR_UNAVAILABLE)
                return false;
            stop_begin(self);
        }
        if (!is_finished(self))
            rest(self, worker_busy);
    }
    return true;
}

static void stage_free(stage *self)
{
    layer_range_close(&self->range);
    channel_clear(&self->ring);
    channel_clear(&self->front);
    message_queue_free(&self->returns);
    message_queue_free(&self->tasks);
    message_queue_free(&self->done);
    message_queue_free(&self->pool.spares);
    wakeup_close(&self->finished);
    free(self);
}

void stage_prepare_process(void)
{
    child_follow_parent();
    /* Before it aborts, ggml would run a debugger, and bury its message under the trace. */
    setenv("GGML_NO_BACKTRACE", "1", 0);
}

stage *stage_open(uint32_t number, uint32_t count, stage_link *ring, stage_link *front,
                  collective *ranks, shared_logits logits, baton_error *error)
{
    stage *self = malloc(sizeof *self);
    if (!self) {
        error_no_memory(error);
        return NULL;
    }
    *self = (stage){.pool = MESSAGE_POOL_EMPTY,
                    .range = {.stage = number,
                              .stage_count = count,
                              .pool = &self->pool,
                              .logits = logits,
                              .ranks = ranks},
                    .ring = {.link = ring, .pool = &self->pool},
                    .front = {.link = front, .pool = &self->pool},
                    .timeout_ms = TIMEOUT_BEFORE_SETUP_MS,
                    .beat_due_ms = INFINITY,
                    .give_up_ms = INFINITY,
                    .lock = PTHREAD_MUTEX_INITIALIZER,
                    .given = PTHREAD_COND_INITIALIZER};
    if (wakeup_open(&self->finished, error) &&
        (pthread_create(&self->worker, NULL, worker_run, self) == 0 ||
         error_set(error, BATON_ERROR_MEMORY, "cannot start a stage's thread")))
        return self;
    stage_free(self);
    return NULL;
}

void stage_close(stage *self)
{
    pthread_mutex_lock(&self->lock);
    self->closing = true;
    pthread_cond_signal(&self->given);
    pthread_mutex_unlock(&self->lock);
    if (self->range.ranks)
        self->range.ranks->abandoned = true;
    pthread_join(self->worker, NULL);
    stage_free(self);
}
