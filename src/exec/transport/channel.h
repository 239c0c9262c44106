/* Whole messages over a link, in order. wire.h says what is inside them. */
#pragma once

#include <poll.h>
#include <pthread.h>

#include "base/buffer.h"
#include "exec/transport/link.h"

/* Raise it with any change to a frame or to wire.h. Numbers are in the hosts' byte order. */
#define WIRE_VERSION 4
#define WIRE_MAGIC 0x6e746162U
#define WIRE_MAX_BYTES (UINT64_C(1) << 32)

/* The stages form a ring, and the first is also joined to the front end. Every rank of a stage has
 * a place and a number of its own in the ring, where all but rank 0 only pass steps on. */
typedef enum {
    MESSAGE_BEAT,  /* To the next stage, and from the first to the front end. */
    MESSAGE_STOP,  /* Once round, when the front end has gone. */
    MESSAGE_SETUP, /* These three go from the front end through each stage to the last. */
    MESSAGE_DISCARD,
    MESSAGE_STEP,
    MESSAGE_RETURN, /* What the last stage makes of a step, for the head on the first... */
    MESSAGE_RESULT, /* ...and what that, or a lone stage, makes for the front end. */
    MESSAGE_READY,  /* These two go from any stage on round the ring to the front end. */
    MESSAGE_FAULT,
    MESSAGE_SHARE,   /* The last stage's part of the logits, after a return. */
    MESSAGE_INQUIRY, /* These two are between the front end and a worker that is no stage. */
    MESSAGE_GPUS,
    MESSAGE_KINDS,
} message_kind;

typedef struct {
    uint32_t magic;
    uint16_t version;
    uint16_t kind;
    uint64_t size; /* Of the body that follows. */
} frame;

typedef struct message {
    struct message *next;
    buffer bytes;    /* The frame and the body. */
    double begun_ms; /* When its first and last bytes came. */
    double arrived_ms;
} message;

static inline frame *message_frame(const message *item)
{
    return (frame *)item->bytes.bytes;
}

/* Aligned for any scalar. */
static inline void *message_body(const message *item)
{
    return message_frame(item) + 1;
}

/* Start from {0}. */
typedef struct {
    message *first;
    message *last;
} message_queue;

void message_push(message_queue *queue, message *item);
/* NULL when it is empty. */
message *message_pop(message_queue *queue);
void message_queue_free(message_queue *queue);

/* Keeps a few used messages, so that a steady pipeline allocates nothing. Thread-safe. */
typedef struct {
    pthread_mutex_t lock;
    message_queue spares;
    uint32_t spare_count;
} message_pool;

#define MESSAGE_POOL_EMPTY ((message_pool){.lock = PTHREAD_MUTEX_INITIALIZER})

/* Its body is a copy of `body`, or left to be filled if that is NULL. NULL without memory. */
message *message_make(message_pool *pool, message_kind kind, const void *body, size_t size);
/* NULL is allowed. */
void message_release(message_pool *pool, message *item);

/* Set the first two, and zero the rest. One thread owns it. */
typedef struct {
    stage_link *link;
    message_pool *pool;
    message_queue outgoing; /* Push here to send. */
    size_t sent_bytes;      /* Of the first of those. */
    message *incoming;
    double listened_ms; /* When it last tried to receive. */
    double silent_ms;   /* How long it has tried in vain. Time when we did not run is left out. */
    double active_ms;   /* When part of anything but a beat last moved. */
    bool heard;         /* Something has come. */
} channel;

/* These do what they can without waiting. False when the link has closed, which is
 * BATON_ERROR_UNAVAILABLE, or when what came is no frame of ours. `*item` may be NULL. */
bool channel_flush(channel *self, baton_error *error);
bool channel_receive(channel *self, message **item, baton_error *error);
/* The silence to bear. The first word gets longer, since its program may be on a cold disk. */
double channel_patience_ms(const channel *self, double timeout_ms);
/* Whether a message is partly sent or partly received. */
bool channel_is_moving(const channel *self);
#define CHANNEL_WATCHES 2
/* Fills that many entries with what to wait for. Its link may be NULL. */
void channel_watch(const channel *self, struct pollfd *watched);
/* Frees the messages that it holds. */
void channel_clear(channel *self);
