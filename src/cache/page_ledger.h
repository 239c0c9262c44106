/* Which pages the disk tier should have. An entry describes the bytes in a page, so it outlives
 * the page's eviction, up to the moment when a step overwrites them.
 * Owned by the prefix tree; not thread-safe. */
#pragma once

#include "base/digest.h"
#include "cache/page_heap.h"

/* What a whole page holds. */
typedef struct {
    /* Of the tag and tokens of every page up to it. It is secret: the keys of the page's files come
     * from it, and with their tokens those of the pages after it. */
    digest prefix;
    uint32_t index;  /* In its sequence's page table. */
    int64_t used_ns; /* The date of its last use. */
} page_label;

typedef struct {
    page_label label;
    bool stored; /* It came from the disk, or has been sent there. */
} ledger_entry;

typedef struct {
    ledger_entry *entries; /* By page. */
    /* The pages that have been used since the disk last heard of them: evicted ones first, and then
     * by index, since a page is of no use without those before it. */
    page_heap due;
    int64_t now_ns; /* The date, which whoever has a clock keeps current. */
} page_ledger;

/* What comes before the first page of a sequence. */
page_label label_root(void);
/* Moves a label on to the next page, which has this tag and these tokens. */
void label_advance(page_label *label, digest tag, const baton_token *tokens);

/* False when memory runs out; free it either way. */
bool ledger_init(page_ledger *ledger, uint32_t pages);
void ledger_free(page_ledger *ledger);

static inline bool ledger_is_due(const page_ledger *ledger, page_id page)
{
    return ledger->due.places[page] != 0;
}

/* Makes a page due, as used now. */
void ledger_use(page_ledger *ledger, page_id page, const page_label *label);
/* The tree has given the page up, so its bytes will not last. */
void ledger_evict(page_ledger *ledger, page_id page);
/* The first page that is due, if there is one. */
bool ledger_next(const page_ledger *ledger, bool evicted_only, page_id *page);
/* The page is on the disk or on its way there, and is due no longer. */
void ledger_settle(page_ledger *ledger, page_id page, const page_label *label);
/* The disk turns out to lack this label. If the page still holds it, it is due again. */
void ledger_missing(page_ledger *ledger, page_id page, const page_label *label);
/* The page's bytes are about to change, or are gone. */
void ledger_forget(page_ledger *ledger, page_id page);
