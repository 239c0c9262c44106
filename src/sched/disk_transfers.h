/* The pages on their way between the pool and the disk tier. This part of the scheduler decides
 * what moves and when; the executor copies the bytes, and whoever owns the disk reads and writes.
 *
 * Each transfer has a staging buffer of the same number, which bounds the memory:
 *
 *     read    QUEUED -> AT_DISK -> LOADED -> MOVING into the pool
 *     write   MOVING out of the pool -> QUEUED -> AT_DISK
 *     touch   QUEUED -> AT_DISK
 */
#pragma once

#include "sched/job.h"

#define MIN_TRANSFERS 4
#define MAX_TRANSFERS 40
#define LARGE_TRANSFERS 2 /* Only the last ones carry recurrent state, which dwarfs a page. */

typedef enum {
    TRANSFER_READ,
    TRANSFER_WRITE,
    TRANSFER_TOUCH, /* The disk should have the page already, and only has to note its use. */
} transfer_kind;

typedef enum {
    TRANSFER_FREE,
    TRANSFER_QUEUED,
    TRANSFER_AT_DISK,
    TRANSFER_LOADED,
    TRANSFER_MOVING,
} transfer_state;

typedef struct {
    transfer_kind kind;
    transfer_state state;
    bool abandoned; /* A read that is at the disk, and that nobody waits for any more. */
    page_id page;
    page_label label;
    pool_kind pool;
} transfer;

/* Copies that the executor makes, in order, before the step that they come with. */
typedef struct {
    uint8_t *staging; /* One page's bytes for each transfer. Set by whoever submits the step. */
    uint32_t count;
    struct page_move {
        page_id page;
        uint32_t transfer;
        bool import; /* Into the pool. */
        pool_kind pool;
    } items[MAX_TRANSFERS];
} page_moves;

typedef struct {
    /* The disk's owner sets these, and may change all but the first at any time. */
    uint32_t capacity;   /* Transfers; 0 when there is no disk tier. */
    uint32_t min_tokens; /* A shorter prefix is neither saved nor looked for. */
    double read_ms; /* For one page. A prefix that is computed sooner than read is not saved. */
    bool readable;  /* Otherwise nobody waits for the disk. */
    bool flushing;  /* Save all that is due, not only what has been evicted. */

    transfer transfers[MAX_TRANSFERS];
    /* One sequence is restored at a time, so equal ones find the work done when their turn comes.
     */
    sequence *reader;
    page_label last_read; /* The furthest page that has been asked for. */
    uint32_t next_import; /* Indexes in its table. */
    uint32_t end_import;
    uint32_t turn_end;  /* From this index on, it makes way for another. */
    bool yielding;      /* `end_import` has been brought forward for that. */
    uint32_t next_slot; /* Where the search for the next reader starts. */
    bool found;         /* The disk has had something for it. */
    /* Once it has its pages, it seeks a checkpoint after them, from the last edge back. */
    bool seeking;
    bool asking; /* A read for that has not been settled. */
    uint32_t seek_edge;
    uint32_t seek_floor; /* Memory has this one. */

    uint64_t restored; /* Pages, in all. */
    uint64_t dropped;  /* Due, but overwritten while no buffer was free. */
} disk_transfers;

typedef struct scheduler scheduler;

/* ---- For the disk's owner ---- */

/* The queued transfer that should go next, or NULL. Set it TRANSFER_AT_DISK to take it. */
transfer *transfers_next(disk_transfers *disk);
/* For a read or a touch, `succeeded` says whether the disk had the page. */
void transfers_done(scheduler *sched, transfer *item, bool succeeded);
/* Pages that have yet to be written or touched. */
uint32_t transfers_unsaved(const scheduler *sched);
/* The executor has made these moves. */
void transfers_moved(scheduler *sched, const page_moves *moves);

/* ---- For the rest of the scheduler ---- */

/* A sequence has its pages. If the disk may have some, it is `restoring` until that is settled. */
void transfers_start(scheduler *sched, sequence *seq);
/* A sequence is about to give its pages back. Says whether they are worth saving. */
bool transfers_stop(scheduler *sched, sequence *seq);
/* The two ends of a plan: bring in what has been read, and then save what must or may be saved. */
void transfers_plan_imports(scheduler *sched, page_moves *moves);
void transfers_plan_exports(scheduler *sched, const step *work, page_moves *moves);
void transfers_state_lost(scheduler *sched);
