#include "base/numeric.h"
#include "sched/scheduler.h"

/* Reads may take half of the transfers, and saves that could wait a quarter. So some are always
 * left, or soon will be, for the pages that are about to be overwritten. */
#define READ_SHARE 2
#define SAVE_SHARE 4

static page_ledger *ledger_of(scheduler *sched, pool_kind pool)
{
    return &sched->cache.pools[pool].ledger;
}

/* ---- Transfers ---- */

static uint32_t transfers_count(const disk_transfers *disk, bool reads)
{
    uint32_t count = 0;
    for (const transfer *item = disk->transfers; item < disk->transfers + disk->capacity; item++)
        count += item->state != TRANSFER_FREE && (item->kind == TRANSFER_READ) == reads;
    return count;
}

/* The lowest, so that the other buffers take no memory until they are needed. */
static transfer *transfer_find_free(disk_transfers *disk, pool_kind pool)
{
    uint32_t first = pool == POOL_RECURRENT ? disk->capacity - LARGE_TRANSFERS : 0;
    for (transfer *item = disk->transfers + first; item < disk->transfers + disk->capacity;
         item++) {
        if (item->state == TRANSFER_FREE)
            return item;
    }
    return NULL;
}

static void transfer_move(disk_transfers *disk, transfer *item, page_moves *moves)
{
    item->state = TRANSFER_MOVING;
    moves->items[moves->count++] = (struct page_move){item->page, item - disk->transfers,
                                                      item->kind == TRANSFER_READ, item->pool};
}

/* Reads come first, since a request waits for them, and then the pages that others depend on. */
static uint64_t transfer_rank(const transfer *item)
{
    return (uint64_t)(item->kind != TRANSFER_READ) << 32 | item->label.index;
}

transfer *transfers_next(disk_transfers *disk)
{
    transfer *best = NULL;
    for (transfer *item = disk->transfers; item < disk->transfers + disk->capacity; item++) {
        if (item->state == TRANSFER_QUEUED && (!best || transfer_rank(item) < transfer_rank(best)))
            best = item;
    }
    return best;
}

/* ---- Saving ---- */

/* The page must be due. False when no transfer is free. */
static bool page_save(scheduler *sched, pool_kind pool, page_id page, page_moves *moves)
{
    page_ledger *ledger = ledger_of(sched, pool);
    const ledger_entry *entry = &ledger->entries[page];
    transfer *item = transfer_find_free(&sched->disk, entry->stored ? POOL_PAGED : pool);
    if (!item)
        return false;
    *item = (transfer){entry->stored ? TRANSFER_TOUCH : TRANSFER_WRITE, TRANSFER_QUEUED,
                       .page = page, .label = entry->label, .pool = pool};
    if (item->kind == TRANSFER_WRITE)
        transfer_move(&sched->disk, item, moves);
    ledger_settle(ledger, page, &item->label);
    return true;
}

/* A step never waits for the disk: what cannot be saved now is lost. */
static void page_overwrite(scheduler *sched, pool_kind pool, page_id page, page_moves *moves)
{
    page_ledger *ledger = ledger_of(sched, pool);
    if (ledger_is_due(ledger, page) && !page_save(sched, pool, page, moves))
        sched->disk.dropped += !ledger->entries[page].stored;
    ledger_forget(ledger, page);
}

/* Backwards, since pages are evicted from the end of a prefix, and its start matters most. */
static void span_overwrite(scheduler *sched, const step *work, const step_span *span,
                           page_moves *moves)
{
    const sequence *seq = sched->slots[span->sequence].holder;
    uint32_t end = divide_up(span->position + span->rows, PAGE_TOKENS);
    for (uint32_t index = end; index-- > span->position / PAGE_TOKENS;)
        page_overwrite(sched, POOL_PAGED, seq->pages.ids[index], moves);
    for (uint32_t group = 0; group < sched->options.state_groups; group++) {
        pool_kind pool = sched->options.group_pools[group];
        const page_id *table = step_pages(work) + span->tables[group];
        for (uint32_t index = end; pool == POOL_WINDOW && index-- > span->position / PAGE_TOKENS;)
            page_overwrite(sched, pool, table[index], moves);
        for (uint32_t index = 0; pool == POOL_RECURRENT && index <= (span->save_at > 0); index++)
            page_overwrite(sched, pool, table[index], moves);
    }
}

void transfers_plan_exports(scheduler *sched, const step *work, page_moves *moves)
{
    disk_transfers *disk = &sched->disk;
    if (disk->capacity == 0)
        return;
    for (const step_copy *copy = step_copies(work); copy < step_copies(work) + work->count.copies;
         copy++)
        page_overwrite(sched, sched->options.group_pools[copy->group], copy->to, moves);
    for (uint32_t i = 0; i < work->count.spans; i++)
        span_overwrite(sched, work, &step_spans(work)[i], moves);
    for (pool_kind pool = 0; pool < POOL_COUNT; pool++) {
        page_id page;
        while (ledger_next(ledger_of(sched, pool), !disk->flushing, &page) &&
               transfers_count(disk, false) < disk->capacity / SAVE_SHARE &&
               page_save(sched, pool, page, moves))
            continue;
    }
}

uint32_t transfers_unsaved(const scheduler *sched)
{
    uint32_t count = transfers_count(&sched->disk, false);
    for (pool_kind pool = 0; pool < POOL_COUNT; pool++)
        count += sched->cache.pools[pool].ledger.due.count;
    return count;
}

static bool prefix_is_worth_saving(const scheduler *sched, uint32_t tokens)
{
    const chunk_policy *chunks = &sched->options.chunks;
    uint32_t pages = tokens / PAGE_TOKENS;
    double compute_ms = chunks->ms_per_work * chunk_policy_work(chunks, 0, pages * PAGE_TOKENS);
    bool untimed = chunks->ms_per_work == 0;
    return tokens >= sched->disk.min_tokens &&
           (untimed || compute_ms > pages * sched->disk.read_ms);
}

/* ---- Restoring ---- */

/* Whether the disk could spare it a page or more that the pool cannot. */
static bool restore_could_help(const scheduler *sched, const sequence *seq)
{
    if (!sched->disk.readable || seq->parent->spec.keep == RETAIN_NONE ||
        seq->wanted + 1 < sched->disk.min_tokens)
        return false;
    prefix_match match =
        prefix_tree_match(&sched->cache, &seq->pages.context, seq->tokens, seq->wanted);
    return match.cached + PAGE_TOKENS <= seq->wanted;
}

/* Gives up the reader's pages from this index on. */
static void reads_cut(disk_transfers *disk, uint32_t index)
{
    disk->end_import = index;
    disk->yielding = false;
    for (transfer *item = disk->transfers; item < disk->transfers + disk->capacity; item++) {
        if (item->kind != TRANSFER_READ || item->label.index < index)
            continue;
        if (item->state == TRANSFER_AT_DISK)
            item->abandoned = true;
        else if (item->state != TRANSFER_MOVING)
            item->state = TRANSFER_FREE;
    }
}

static void reader_dismiss(scheduler *sched)
{
    disk_transfers *disk = &sched->disk;
    disk->reader->restoring = disk->yielding;
    reads_cut(disk, 0);
    resume_hold(sched, disk->reader, 0, 0);
    disk->reader = NULL;
    disk->found = disk->seeking = disk->asking = false;
}

static void label_advance_along(page_label *label, const sequence *seq)
{
    uint32_t next = label->index + 1;
    label_advance(label, page_tag(&seq->pages.context, next),
                  seq->tokens + (size_t)next * PAGE_TOKENS);
}

static uint32_t slots_until_turn(const disk_transfers *disk, const sequence *seq)
{
    return (seq->slot + BATON_MAX_SLOTS - disk->next_slot) % BATON_MAX_SLOTS;
}

/* The sequence whose turn is next, or NULL. Turns go round the slots. */
static sequence *waiter_find(const scheduler *sched)
{
    const disk_transfers *disk = &sched->disk;
    sequence *next = NULL;
    for (uint32_t i = 0; i < sched->running_count; i++) {
        sequence *seq = sched->running[i];
        if (seq->restoring && seq != disk->reader &&
            (!next || slots_until_turn(disk, seq) < slots_until_turn(disk, next)))
            next = seq;
    }
    return next;
}

/* Gives the turn to the next sequence that still has a use for it. */
static void reader_choose(scheduler *sched)
{
    disk_transfers *disk = &sched->disk;
    for (sequence *seq; !disk->reader && (seq = waiter_find(sched));) {
        seq->restoring = restore_could_help(sched, seq);
        if (!seq->restoring)
            continue;
        disk->reader = seq;
        disk->next_slot = seq->slot + 1;
        disk->next_import = prefix_tree_written(&sched->cache, &seq->pages, 0) / PAGE_TOKENS;
        disk->turn_end = disk->next_import + disk->capacity;
        /* A page that ends in the wanted position is read too, and that one computed again. */
        disk->end_import = (seq->wanted + 1) / PAGE_TOKENS;
        disk->last_read = label_root();
        for (uint32_t index = 0; index < disk->next_import; index++)
            label_advance_along(&disk->last_read, seq);
    }
}

/* ---- Seeking a checkpoint ----
 * The reader gathers the window pages before `seek_edge` from the last back, and holds those that
 * it has. The recurrent state comes last. Whatever is missing moves the edge back before it. */

static void seek_start(scheduler *sched)
{
    disk_transfers *disk = &sched->disk;
    const sequence *seq = disk->reader;
    disk->seeking = true;
    disk->seek_floor = resume_position(sched, seq) / PAGE_TOKENS;
    disk->seek_edge = prefix_tree_written(&sched->cache, &seq->pages, 0) / PAGE_TOKENS;
    page_label label = label_root();
    for (uint32_t index = 0; index < disk->seek_edge; index++) {
        label_advance_along(&label, seq);
        sched->reader_names[index] = label.prefix;
    }
    resume_hold(sched, disk->reader, disk->seek_edge, disk->seek_edge);
}

static void seek_ask(scheduler *sched, pool_kind pool, uint32_t index)
{
    disk_transfers *disk = &sched->disk;
    transfer *item = transfer_find_free(disk, pool);
    if (!item)
        return;
    *item = (transfer){TRANSFER_READ, TRANSFER_QUEUED, .pool = pool,
                       .label = {.prefix = sched->reader_names[index], .index = index}};
    disk->asking = true;
}

static void seek_miss(scheduler *sched, uint32_t index)
{
    sequence *seq = sched->disk.reader;
    sched->disk.asking = false;
    sched->disk.seek_edge = index;
    resume_hold(sched, seq, MIN(seq->resume.window_first, index), index);
}

/* False when the search is over. */
static bool seek_advance(scheduler *sched)
{
    disk_transfers *disk = &sched->disk;
    sequence *seq = disk->reader;
    const checkpoint_options *needs = &sched->options.checkpoints;
    if (!checkpoints_are_needed(needs))
        return false;
    if (!disk->seeking)
        seek_start(sched);
    uint32_t edge = disk->seek_edge;
    if (disk->asking || edge <= disk->seek_floor)
        return disk->asking;
    const node_state *states = sched->cache.checkpoints.nodes;
    while (needs->window_reach > 0 &&
           seq->resume.window_first > edge - MIN(edge, needs->window_reach)) {
        uint32_t index = seq->resume.window_first - 1;
        if (!states[seq->pages.ids[index]].window_whole) {
            seek_ask(sched, POOL_WINDOW, index);
            return true;
        }
        resume_hold(sched, seq, index, edge);
    }
    page_id node = seq->pages.ids[edge - 1];
    if (states[node].rank)
        return false;
    if (needs->recurrent)
        seek_ask(sched, POOL_RECURRENT, edge - 1);
    else
        checkpoint_make(&sched->cache, node, CHECKPOINT_LIKELY);
    return needs->recurrent;
}

/* Returns the page that the transfer is to fill, or PAGE_NONE if there is no need or no room. */
static page_id seek_place(scheduler *sched, const transfer *item)
{
    sequence *seq = sched->disk.reader;
    page_id node = seq->pages.ids[item->label.index];
    node_state *state = &sched->cache.checkpoints.nodes[node];
    if (item->pool == POOL_WINDOW) {
        resume_hold(sched, seq, item->label.index, sched->disk.seek_edge);
        state->window_whole = true;
        return state->window;
    }
    sched->disk.seek_floor = sched->disk.seek_edge;
    bool made = !state->rank && checkpoint_make(&sched->cache, node, CHECKPOINT_LIKELY);
    return made ? state->state : PAGE_NONE;
}

static void seek_import(scheduler *sched, transfer *item, page_moves *moves)
{
    sched->disk.asking = false;
    item->page = seek_place(sched, item);
    if (item->page == PAGE_NONE) {
        item->state = TRANSFER_FREE;
        return;
    }
    page_overwrite(sched, item->pool, item->page, moves);
    transfer_move(&sched->disk, item, moves);
    ledger_settle(ledger_of(sched, item->pool), item->page, &item->label);
}

/* ---- The reader's progress ---- */

static bool reader_is_done(scheduler *sched)
{
    const disk_transfers *disk = &sched->disk;
    return !disk->readable ||
           (disk->next_import == disk->end_import && (disk->yielding || !seek_advance(sched)));
}

/* A long restore stops where it is once it has had its turn, and goes on after the others. */
static void turn_shorten(scheduler *sched)
{
    disk_transfers *disk = &sched->disk;
    uint32_t asked = disk->last_read.index + 1;
    if (asked >= disk->turn_end && asked < disk->end_import && asked > disk->next_import &&
        waiter_find(sched)) {
        disk->end_import = asked;
        disk->yielding = true;
    }
}

/* Passes the turn on when it is over, and asks for as many pages ahead as there is room for. */
static void restore_advance(scheduler *sched)
{
    disk_transfers *disk = &sched->disk;
    for (reader_choose(sched); disk->reader && reader_is_done(sched); reader_choose(sched))
        reader_dismiss(sched);
    if (disk->reader)
        turn_shorten(sched);
    transfer *item;
    while (disk->reader && disk->last_read.index + 1 < disk->end_import &&
           transfers_count(disk, true) < disk->capacity / READ_SHARE &&
           (item = transfer_find_free(disk, POOL_PAGED))) {
        label_advance_along(&disk->last_read, disk->reader);
        *item = (transfer){TRANSFER_READ, TRANSFER_QUEUED,
                           .page = disk->reader->pages.ids[disk->last_read.index],
                           .label = disk->last_read};
    }
}

/* False when it has to wait until what the page holds now can be saved. */
static bool page_import(scheduler *sched, transfer *item, page_moves *moves)
{
    const sequence *seq = sched->disk.reader;
    page_ledger *ledger = ledger_of(sched, POOL_PAGED);
    uint32_t start = item->label.index * PAGE_TOKENS;
    uint32_t written = prefix_tree_written(&sched->cache, &seq->pages, start);
    uint32_t end = MIN(start + PAGE_TOKENS, seq->wanted);
    if (written >= end) { /* Another holder has computed it meanwhile. */
        item->state = TRANSFER_FREE;
        return true;
    }
    if (ledger_is_due(ledger, item->page) && !page_save(sched, POOL_PAGED, item->page, moves))
        return false;
    transfer_move(&sched->disk, item, moves);
    prefix_tree_write(&sched->cache, &seq->pages, seq->tokens, written, end);
    if (end == start + PAGE_TOKENS)
        ledger_settle(ledger, item->page, &item->label);
    else
        ledger_forget(ledger, item->page);
    return true;
}

static transfer *import_find_next(disk_transfers *disk)
{
    for (transfer *item = disk->transfers; item < disk->transfers + disk->capacity; item++) {
        if (item->state == TRANSFER_LOADED &&
            (disk->seeking || item->label.index == disk->next_import))
            return item;
    }
    return NULL;
}

void transfers_plan_imports(scheduler *sched, page_moves *moves)
{
    disk_transfers *disk = &sched->disk;
    moves->count = 0;
    for (transfer *item; disk->readable && (item = import_find_next(disk));) {
        if (disk->seeking)
            seek_import(sched, item, moves);
        else if (page_import(sched, item, moves))
            disk->next_import++;
        else
            break;
    }
    restore_advance(sched);
}

/* ---- Events ---- */

void transfers_start(scheduler *sched, sequence *seq)
{
    seq->restoring = restore_could_help(sched, seq);
    if (seq->restoring)
        restore_advance(sched);
}

bool transfers_stop(scheduler *sched, sequence *seq)
{
    if (sched->disk.reader == seq)
        reader_dismiss(sched);
    seq->restoring = false;
    return sched->disk.capacity > 0 && seq->parent->spec.keep != RETAIN_NONE &&
           prefix_is_worth_saving(sched, prefix_tree_written(&sched->cache, &seq->pages, 0));
}

void transfers_done(scheduler *sched, transfer *item, bool succeeded)
{
    bool awaited = item->kind == TRANSFER_READ && !item->abandoned;
    item->state = awaited && succeeded ? TRANSFER_LOADED : TRANSFER_FREE;
    sched->disk.found |= awaited && succeeded;
    if (awaited && !succeeded && sched->disk.seeking)
        seek_miss(sched, item->label.index);
    else if (awaited && !succeeded)
        reads_cut(&sched->disk, item->label.index);
    if (item->kind == TRANSFER_TOUCH && !succeeded)
        ledger_missing(ledger_of(sched, item->pool), item->page, &item->label);
    restore_advance(sched);
}

void transfers_moved(scheduler *sched, const page_moves *moves)
{
    for (const struct page_move *move = moves->items; move < moves->items + moves->count; move++) {
        sched->disk.transfers[move->transfer].state =
            move->import ? TRANSFER_FREE : TRANSFER_QUEUED;
        sched->disk.restored += move->import;
    }
}

void transfers_state_lost(scheduler *sched)
{
    disk_transfers *disk = &sched->disk;
    for (transfer *item = disk->transfers; item < disk->transfers + disk->capacity; item++) {
        if (item->state == TRANSFER_MOVING)
            item->state = TRANSFER_FREE;
    }
    for (pool_kind pool = 0; disk->capacity > 0 && pool < POOL_COUNT; pool++) {
        for (page_id page = 0; page < sched->cache.pools[pool].touched_count; page++)
            ledger_forget(ledger_of(sched, pool), page);
    }
}
