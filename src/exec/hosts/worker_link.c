#include "exec/hosts/worker_link.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/os/wait.h"
#include "exec/hosts/workers.h"

#define POLL_MS 20
#define IDLE_MS 60000

static void channel_wait(const channel *peer, double most_ms)
{
    struct pollfd watched[CHANNEL_WATCHES];
    channel_watch(peer, watched);
    descriptors_wait(watched, CHANNEL_WATCHES, most_ms);
}

bool worker_link_start(worker_link *self, const char *command, baton_error *error)
{
    int ends[2];
    if (!link_make_pair(ends, error))
        return false;
    *self = (worker_link){.link = link_over_socket(ends[0]),
                          .peer = {.link = &self->link, .pool = &self->pool},
                          .pool = MESSAGE_POOL_EMPTY};
    bool started =
        worker_start(&self->process, (const char *const[]){command, NULL}, &ends[1], 1, error);
    close(ends[1]);
    return started;
}

bool worker_link_ask(worker_link *self, message_kind kind, const void *body, size_t size,
                     double patience_ms, baton_error *error)
{
    message *item = message_make(&self->pool, kind, body, size);
    if (!item)
        return error_no_memory(error);
    message_push(&self->peer.outgoing, item);
    self->peer.listened_ms = clock_ms();
    self->patience_ms = patience_ms;
    /* What it wrote for an earlier question explains no failure of this one. */
    child_poll(&self->process);
    if (self->peer.heard)
        buffer_truncate(&self->process.written, 0);
    return true;
}

static bool fault_take(worker_link *self, message **item, baton_error *error)
{
    const wire_fault *fault = wire_fault_read(*item, 1, error);
    if (fault)
        *error = fault->error;
    message_release(&self->pool, *item);
    *item = NULL;
    worker_quote_ggml(&self->process, error);
    return false;
}

bool worker_link_poll(worker_link *self, message **answer, baton_error *error)
{
    *answer = NULL;
    child_poll(&self->process);
    bool open = channel_flush(&self->peer, error) && channel_receive(&self->peer, answer, error);
    if (*answer)
        return message_frame(*answer)->kind != MESSAGE_FAULT || fault_take(self, answer, error);
    if (open && self->peer.silent_ms <= self->patience_ms)
        return true;
    if (!open && error->status != BATON_ERROR_UNAVAILABLE)
        return false;
    if (!open)
        workers_find_culprit(&self->process, 1);
    worker_explain(&self->process, error);
    return false;
}

void worker_link_wait(const worker_link *self)
{
    channel_wait(&self->peer, POLL_MS);
}

void worker_link_stop(worker_link *self)
{
    if (!self->peer.link)
        return;
    close(self->link.descriptor);
    channel_clear(&self->peer);
    message_queue_free(&self->pool.spares);
    child_close(&self->process, 0);
    self->peer.link = NULL;
}

/* ---- The worker's side ---- */

static bool question_answer(channel *peer, message *question, worker_answerer *answer,
                            void *context, baton_error *error)
{
    baton_error cause = {0};
    message *reply = answer(context, question, peer->pool, &cause);
    message_release(peer->pool, question);
    if (!reply && !(reply = wire_fault_make(peer->pool, 0, &cause)))
        return error_no_memory(error);
    message_push(&peer->outgoing, reply);
    return true;
}

bool worker_link_serve(int descriptor, worker_answerer *answer, void *context, baton_error *error)
{
    message_pool pool = MESSAGE_POOL_EMPTY;
    stage_link link = link_over_socket(descriptor);
    channel peer = {.link = &link, .pool = &pool};
    for (message *item; channel_flush(&peer, error) && channel_receive(&peer, &item, error);) {
        if (!item)
            channel_wait(&peer, IDLE_MS);
        else if (!question_answer(&peer, item, answer, context, error))
            break;
    }
    channel_clear(&peer);
    message_queue_free(&pool.spares);
    return error->status == BATON_ERROR_UNAVAILABLE;
}

bool worker_link_check_build(const message *question, size_t size, baton_error *error)
{
    return (message_frame(question)->size == size &&
            strncmp(message_body(question), build_name, BUILD_NAME_BYTES) == 0) ||
           error_set(error, BATON_ERROR_UNSUPPORTED,
                     WORKER_PROGRAM " is of another build than baton; build or install them "
                                    "together");
}
