#include "cache/page_ledger.h"

#include <stdlib.h>

/* Added to an index, it puts a page behind all the evicted ones. */
#define STILL_CACHED (UINT64_C(1) << 32)

page_label label_root(void)
{
    return (page_label){.prefix = digest_start("prefix"), .index = UINT32_MAX};
}

void label_advance(page_label *label, digest tag, const baton_token *tokens)
{
    label->prefix = digest_extend(label->prefix, &tag, sizeof tag);
    label->prefix = digest_extend(label->prefix, tokens, PAGE_TOKENS * sizeof *tokens);
    label->index++;
}

bool ledger_init(page_ledger *ledger, uint32_t pages)
{
    *ledger = (page_ledger){.entries = calloc(pages, sizeof *ledger->entries)};
    return page_heap_init(&ledger->due, pages) && ledger->entries;
}

void ledger_free(page_ledger *ledger)
{
    free(ledger->entries);
    page_heap_free(&ledger->due);
}

static void due_place(page_ledger *ledger, page_id page, uint64_t delay)
{
    page_heap_remove(&ledger->due, page);
    page_heap_add(&ledger->due, page, delay + ledger->entries[page].label.index);
}

void ledger_use(page_ledger *ledger, page_id page, const page_label *label)
{
    ledger->entries[page].label = *label;
    ledger->entries[page].label.used_ns = ledger->now_ns;
    due_place(ledger, page, STILL_CACHED);
}

void ledger_evict(page_ledger *ledger, page_id page)
{
    if (ledger_is_due(ledger, page))
        due_place(ledger, page, 0);
}

bool ledger_next(const page_ledger *ledger, bool evicted_only, page_id *page)
{
    const page_heap_entry *first = &ledger->due.entries[0];
    *page = first->page;
    return ledger->due.count > 0 && !(evicted_only && first->key >= STILL_CACHED);
}

void ledger_settle(page_ledger *ledger, page_id page, const page_label *label)
{
    ledger->entries[page] = (ledger_entry){*label, .stored = true};
    page_heap_remove(&ledger->due, page);
}

void ledger_missing(page_ledger *ledger, page_id page, const page_label *label)
{
    ledger_entry *entry = &ledger->entries[page];
    if (!entry->stored || !digest_equals(entry->label.prefix, label->prefix))
        return;
    entry->stored = false;
    due_place(ledger, page, 0);
}

void ledger_forget(page_ledger *ledger, page_id page)
{
    ledger->entries[page].stored = false;
    page_heap_remove(&ledger->due, page);
}
