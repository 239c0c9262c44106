#include "propose/draft_pool.h"

#include <stdlib.h>

#include "base/numeric.h"

bool draft_pool_init(draft_pool *pool, uint32_t pages)
{
    *pool = (draft_pool){.free_ids = malloc(pages * sizeof(page_id))};
    for (; pool->free_ids && pool->free_count < pages; pool->free_count++)
        pool->free_ids[pool->free_count] = pages - 1 - pool->free_count;
    return pool->free_ids != NULL;
}

static void lane_free(draft_pool *pool, lane *path)
{
    while (path->page_count > 0)
        pool->free_ids[pool->free_count++] = path->pages[--path->page_count];
    free(path->tokens);
    free(path->pages);
    free(path);
}

static lane *idle_remove(draft_pool *pool, uint32_t index)
{
    lane *path = pool->idle[index];
    pool->idle_count--;
    for (uint32_t i = index; i < pool->idle_count; i++)
        pool->idle[i] = pool->idle[i + 1];
    return path;
}

void draft_pool_lose(draft_pool *pool)
{
    while (pool->idle_count > 0)
        lane_free(pool, idle_remove(pool, 0));
    pool->losses++;
}

void draft_pool_free(draft_pool *pool)
{
    draft_pool_lose(pool);
    free(pool->free_ids);
}

static uint32_t common_count(const lane *path, uint32_t from, const baton_token *tokens,
                             uint32_t count)
{
    while (from < MIN(path->count, count) && path->tokens[from] == tokens[from])
        from++;
    return from;
}

/* Takes over the pages of the idle lane that saves the most, unless more of it would be lost. */
static void lane_inherit(draft_pool *pool, lane *path, const baton_token *tokens, uint32_t count)
{
    uint32_t best = 0;
    for (uint32_t i = 0; i < pool->idle_count; i++) {
        const lane *idle = pool->idle[i];
        uint32_t common =
            digest_equals(idle->scope, path->scope) ? common_count(idle, 0, tokens, count) : 0;
        if (common > path->count && 2 * common >= idle->count) {
            best = i;
            path->count = common;
        }
    }
    if (path->count == 0)
        return;
    lane *old = idle_remove(pool, best);
    path->page_count = divide_up(path->count, PAGE_TOKENS);
    memcpy(path->tokens, tokens, path->count * sizeof *tokens);
    memcpy(path->pages, old->pages, path->page_count * sizeof(page_id));
    old->page_count -= path->page_count;
    memmove(old->pages, old->pages + path->page_count, old->page_count * sizeof(page_id));
    lane_free(pool, old);
}

lane *lane_take(draft_pool *pool, digest scope, const baton_token *tokens, uint32_t count,
                uint32_t capacity)
{
    lane *path = malloc(sizeof *path);
    if (!path)
        return NULL;
    *path = (lane){.scope = scope,
                   .losses = pool->losses,
                   .tokens = malloc(capacity * sizeof *tokens),
                   .pages = malloc(divide_up(capacity, PAGE_TOKENS) * sizeof(page_id))};
    if (!path->tokens || !path->pages) {
        lane_free(pool, path);
        return NULL;
    }
    lane_inherit(pool, path, tokens, count);
    return path;
}

void lane_give_back(draft_pool *pool, lane *path)
{
    if (path->losses != pool->losses) {
        lane_free(pool, path);
        return;
    }
    if (pool->idle_count == IDLE_LANES)
        lane_free(pool, idle_remove(pool, 0));
    pool->idle[pool->idle_count++] = path;
}

void lane_rewind(const draft_pool *pool, lane *path, const baton_token *tokens, uint32_t count)
{
    if (path->losses != pool->losses)
        path->count = path->agreed = 0;
    path->losses = pool->losses;
    path->count = path->agreed = common_count(path, path->agreed, tokens, count - 1);
}

bool lane_grow(draft_pool *pool, lane *path, uint32_t count)
{
    size_t wanted = divide_up(count, PAGE_TOKENS);
    while (path->page_count + pool->free_count < wanted && pool->idle_count > 0)
        lane_free(pool, idle_remove(pool, 0));
    if (path->page_count + pool->free_count < wanted)
        return false;
    while (path->page_count < wanted)
        path->pages[path->page_count++] = pool->free_ids[--pool->free_count];
    return true;
}
