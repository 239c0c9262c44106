#include "propose/plugin.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/numeric.h"
#include "base/os/condition.h"

#define CLOSE_WAIT_MS 2000

typedef enum {
    CALL_PROPOSE,
    CALL_REPORT,
    CALL_DISCARD,
    CALL_END,
} call_kind;

typedef enum {
    QUERY_QUEUED,
    QUERY_RUNNING,
    QUERY_ANSWERED,
    QUERY_ABANDONED, /* Its deadline passed while it ran. The thread settles it. */
} query_phase;

typedef struct dialogue dialogue;

/* A query comes back into the queue as its own report or discard, so settling cannot fail. The
 * thread frees a call once it is made, unless it is a query that the engine still waits for. */
typedef struct call {
    struct call *next;
    call_kind kind;
    dialogue *about;
    query_phase phase;
    double deadline_ms;
    baton_proposal_query query;
    baton_proposal answer;
    bool succeeded;
    baton_proposal_receipt receipt;
    baton_token committed[BATON_MAX_PROPOSAL + 1];
    baton_discard_reason reason;
    baton_token fresh[];
} call;

/* About one sequence. The thread frees it with its `ending`, which follows all its other calls. */
struct dialogue {
    call *ending;
    call *open;    /* The query that is being asked, or whose decision is unsettled. */
    uint32_t told; /* Positions that the plug-in has been given. */
    bool failed;   /* Under the lock. */
    uint64_t request_id;
    uint32_t choice;
    char session_id[];
};

typedef struct {
    proposer base;
    plugin_callbacks callbacks;
    pthread_t thread;

    pthread_mutex_t lock;
    pthread_cond_t queued;
    pthread_cond_t finished; /* A call has, or the thread. */
    proposal_counters *counters;
    call *first;
    call *last;
    bool behind; /* It has missed a deadline, and is asked nothing until its queue is empty. */
    bool closing;
    bool given_up; /* No more calls are made. */
    bool orphaned; /* The thread frees the plug-in. */
    bool exited;
} plugin;

static void call_enqueue(plugin *self, call *item)
{
    item->next = NULL;
    *(self->first ? &self->last->next : &self->first) = item;
    self->last = item;
    pthread_cond_signal(&self->queued);
}

static void call_withdraw(plugin *self, const call *item)
{
    self->last = NULL;
    for (call **link = &self->first; *link;) {
        if (*link == item) {
            *link = item->next;
        } else {
            self->last = *link;
            link = &self->last->next;
        }
    }
}

static void call_free(call *item)
{
    if (item->kind == CALL_END)
        free(item->about);
    free(item);
}

static void plugin_free(plugin *self)
{
    if (self->callbacks.release)
        self->callbacks.release(self->callbacks.calls.context);
    pthread_cond_destroy(&self->queued);
    pthread_cond_destroy(&self->finished);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

/* ---- The plug-in's thread ---- */

static bool query_make(const baton_proposer *calls, call *item)
{
    baton_proposal *answer = &item->answer;
    item->query.time_left_ms = fmax(item->deadline_ms - clock_ms(), 0);
    bool succeeded = calls->propose(calls->context, &item->query, answer);
    answer->outcome[sizeof answer->outcome - 1] = '\0';
    if (!succeeded || answer->outcome[0] || answer->elapsed_ms > 0)
        log_line(succeeded ? LOG_DEBUG : LOG_WARNING,
                 "speculation: plugin, request %" PRIu64 ".%u at %u: %s \"%s\" after %.2f ms",
                 item->query.request_id, item->query.choice, item->query.committed_count,
                 succeeded ? "says" : "failed with", answer->outcome, answer->elapsed_ms);
    return succeeded;
}

static bool call_make(const baton_proposer *calls, call *item)
{
    uint64_t decision = item->answer.decision;
    switch (item->kind) {
    case CALL_PROPOSE:
        return query_make(calls, item);
    case CALL_REPORT:
        return !calls->report || calls->report(calls->context, decision, &item->receipt);
    case CALL_DISCARD:
        return !calls->discard || calls->discard(calls->context, decision, item->reason);
    case CALL_END:
        if (calls->end && item->about->told > 0)
            calls->end(calls->context, item->about->request_id, item->about->choice);
        break;
    }
    return true;
}

/* Under the lock. True if the call must be made again, as a discard. */
static bool call_conclude(plugin *self, call *item)
{
    if (item->kind == CALL_PROPOSE && item->phase == QUERY_RUNNING) {
        item->phase = QUERY_ANSWERED;
        pthread_cond_broadcast(&self->finished);
        return false;
    }
    if (item->kind == CALL_PROPOSE && item->succeeded && item->answer.count > 0) {
        self->counters->decisions++;
        self->counters->discards++;
        item->kind = CALL_DISCARD;
        item->reason = BATON_DISCARD_LATE;
        return true;
    }
    if (item->kind == CALL_PROPOSE) {
        item->about->failed = !item->succeeded;
    } else if (!item->succeeded) {
        self->counters->failures++;
        log_line(LOG_WARNING, "speculation: plugin, request %" PRIu64 ".%u: a %s failed",
                 item->about->request_id, item->about->choice,
                 item->kind == CALL_REPORT ? "report" : "discard");
    }
    call_free(item);
    return false;
}

static void call_serve(plugin *self, call *item)
{
    item->phase = QUERY_RUNNING;
    while (!self->given_up) {
        pthread_mutex_unlock(&self->lock);
        bool succeeded = call_make(&self->callbacks.calls, item);
        pthread_mutex_lock(&self->lock);
        item->succeeded = succeeded;
        if (!self->given_up && !call_conclude(self, item))
            return;
    }
    call_free(item);
}

static void *plugin_serve(void *argument)
{
    plugin *self = argument;
    pthread_mutex_lock(&self->lock);
    while (self->first || !self->closing) {
        call *item = self->first;
        if (item) {
            self->first = item->next;
            call_serve(self, item);
        } else {
            self->behind = false;
            pthread_cond_wait(&self->queued, &self->lock);
        }
    }
    self->exited = true;
    bool orphaned = self->orphaned;
    pthread_cond_broadcast(&self->finished);
    pthread_mutex_unlock(&self->lock);
    if (orphaned)
        plugin_free(self);
    return NULL;
}

/* ---- The engine's thread ---- */

static dialogue *dialogue_open(const proposal_subject *subject)
{
    const char *name = subject->session_id ? subject->session_id : "";
    size_t name_bytes = strlen(name) + 1;
    dialogue *made = malloc(sizeof *made + name_bytes);
    call *ending = malloc(sizeof *ending);
    if (!made || !ending) {
        free(made);
        free(ending);
        return NULL;
    }
    *ending = (call){.kind = CALL_END, .about = made};
    *made = (dialogue){ending, .request_id = subject->request_id, .choice = subject->choice};
    memcpy(made->session_id, name, name_bytes);
    return made;
}

static call *query_create(const proposal *query, double deadline_ms)
{
    const proposal_subject *subject = query->subject;
    dialogue *about = query->state;
    uint32_t fresh_count = subject->count - about->told;
    call *item = malloc(sizeof *item + fresh_count * sizeof(baton_token));
    if (!item)
        return NULL;
    *item = (call){.kind = CALL_PROPOSE,
                   .about = about,
                   .deadline_ms = deadline_ms,
                   .query = {.request_id = subject->request_id,
                             .choice = subject->choice,
                             .session_id = about->session_id[0] ? about->session_id : NULL,
                             .prompt_count = subject->prompt_count,
                             .decode_step = subject->decode_step,
                             .committed_count = subject->count,
                             .tokens_left = subject->capacity - subject->count,
                             .max_count = query->max_count,
                             .fresh = item->fresh,
                             .fresh_count = fresh_count},
                   .answer.position = subject->count};
    memcpy(item->fresh, subject->tokens + about->told, fresh_count * sizeof(baton_token));
    return item;
}

/* NULL when the plug-in cannot be asked. */
static call *query_post(plugin *self, proposal *query, double deadline_ms)
{
    if (!query->state)
        query->state = dialogue_open(query->subject);
    dialogue *about = query->state;
    call *item = about && !about->failed ? query_create(query, deadline_ms) : NULL;
    if (!item) {
        query->outcome = PROPOSAL_FAILED;
        return NULL;
    }
    about->open = item;
    call_enqueue(self, item);
    return item;
}

static void query_collect(plugin *self, proposal *query)
{
    dialogue *about = query->state;
    call *item = about->open;
    const baton_proposal *answer = &item->answer;
    about->open = NULL;
    if (item->phase != QUERY_QUEUED)
        about->told = query->subject->count;
    if (item->phase != QUERY_ANSWERED) {
        query->outcome = PROPOSAL_LATE;
        self->behind = true;
        if (item->phase == QUERY_RUNNING) {
            item->phase = QUERY_ABANDONED;
            return;
        }
        call_withdraw(self, item);
        pthread_cond_signal(&self->queued);
    } else if (!item->succeeded) {
        query->outcome = PROPOSAL_FAILED;
    } else if (answer->count > 0) {
        query->outcome =
            answer->position == query->subject->count ? PROPOSAL_OFFERED : PROPOSAL_MISPLACED;
        query->count = answer->count;
        memcpy(query->tokens, answer->tokens, sizeof query->tokens);
        for (uint32_t i = 0; i < BATON_MAX_PROPOSAL; i++)
            query->grades[i] = MIN(i, 2); /* The first guesses of a run fail most. */
        about->open = item;
        return;
    }
    free(item);
}

static void plugin_propose(proposer *base, proposal *const *queries, uint32_t count,
                           double deadline_ms)
{
    plugin *self = (plugin *)base;
    double start_ms = clock_ms();
    const call *last = NULL;
    pthread_mutex_lock(&self->lock);
    for (uint32_t i = 0; i < count && !self->behind; i++) {
        const call *item = query_post(self, queries[i], deadline_ms);
        last = item ? item : last;
    }
    while (last && last->phase != QUERY_ANSWERED &&
           condition_wait_until(&self->finished, &self->lock, floor(deadline_ms)))
        continue;
    for (uint32_t i = 0; last && i < count; i++) {
        if (queries[i]->outcome != PROPOSAL_FAILED)
            query_collect(self, queries[i]);
    }
    pthread_mutex_unlock(&self->lock);
    if (last)
        base->call_ms += (clock_ms() - start_ms - base->call_ms) / 4;
}

static void call_post(plugin *self, call *item)
{
    pthread_mutex_lock(&self->lock);
    call_enqueue(self, item);
    pthread_mutex_unlock(&self->lock);
}

static call *decision_take(const proposal *answer, call_kind kind)
{
    dialogue *about = answer->state;
    call *item = about->open;
    about->open = NULL;
    item->kind = kind;
    return item;
}

static void plugin_report(proposer *base, proposal *answer, const baton_proposal_receipt *receipt)
{
    call *item = decision_take(answer, CALL_REPORT);
    item->receipt = *receipt;
    item->receipt.committed =
        memcpy(item->committed, receipt->committed, receipt->verified_rows * sizeof(baton_token));
    call_post((plugin *)base, item);
}

static void plugin_discard(proposer *base, proposal *answer, baton_discard_reason reason)
{
    call *item = decision_take(answer, CALL_DISCARD);
    item->reason = reason;
    call_post((plugin *)base, item);
}

static void plugin_leave(proposer *base, proposal *about, bool completed)
{
    (void)completed;
    if (about->state)
        call_post((plugin *)base, ((dialogue *)about->state)->ending);
}

static void plugin_close(proposer *base)
{
    plugin *self = (plugin *)base;
    double deadline_ms = clock_ms() + CLOSE_WAIT_MS;
    pthread_t thread = self->thread;
    pthread_mutex_lock(&self->lock);
    self->closing = true;
    pthread_cond_signal(&self->queued);
    while (!self->exited && condition_wait_until(&self->finished, &self->lock, deadline_ms))
        continue;
    bool stuck = self->given_up = !self->exited;
    bool orphaned = self->orphaned = stuck && !self->callbacks.interrupt;
    pthread_mutex_unlock(&self->lock);
    if (stuck)
        log_line(LOG_WARNING, "speculation: the plug-in does not answer; closing without it");
    if (orphaned) {
        pthread_detach(thread);
        return;
    }
    if (stuck)
        self->callbacks.interrupt(self->callbacks.calls.context);
    pthread_join(thread, NULL);
    plugin_free(self);
}

proposer *plugin_open(const plugin_callbacks *callbacks, proposal_counters *counters,
                      baton_error *error)
{
    plugin *self = malloc(sizeof *self);
    if (!self) {
        if (callbacks->release)
            callbacks->release(callbacks->calls.context);
        error_no_memory(error);
        return NULL;
    }
    *self = (plugin){.base = {.name = "plugin",
                              .priors = {0.75F, 0.8F, 0.85F},
                              .costly = true,
                              .propose = plugin_propose,
                              .report = plugin_report,
                              .discard = plugin_discard,
                              .leave = plugin_leave,
                              .close = plugin_close},
                     .callbacks = *callbacks,
                     .counters = counters};
    pthread_mutex_init(&self->lock, NULL);
    condition_init(&self->queued);
    condition_init(&self->finished);
    if (pthread_create(&self->thread, NULL, plugin_serve, self) == 0)
        return &self->base;
    plugin_free(self);
    error_fill(error, BATON_ERROR_MEMORY, NULL, "cannot start the plug-in's thread");
    return NULL;
}
