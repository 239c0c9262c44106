#include "text/tokenizer/merge.h"

#include <stdlib.h>

#include "base/numeric.h"

enum {
    MAX_RULES = 1 << 26,
    SHOWN_BYTES = 100, /* Of a spelling, in an error. */
};

/* ---- The rules ---- */

static bool add_rule(merge_table *table, merge_rule rule, baton_error *error)
{
    if (table->count == MAX_RULES)
        return error_set(error, BATON_ERROR_MODEL, "there are more than %d merges", MAX_RULES);
    if (!array_reserve(&table->rules, &table->capacity, table->count + 1, sizeof rule))
        return error_no_memory(error);
    table->rules[table->count++] = rule;
    return true;
}

static bool find_part(const merge_table *table, const vocabulary *v, const char *spelling,
                      size_t length, baton_token *token, baton_error *error)
{
    *token = vocabulary_find(v, spelling, length);
    return *token != TOKEN_NONE ||
           error_set(error, BATON_ERROR_MODEL,
                     "merge %zu needs the token \"%.*s\", which is not in the vocabulary",
                     table->count, (int)MIN(length, SHOWN_BYTES), spelling);
}

bool merge_table_add_pair(merge_table *table, const vocabulary *v, const char *left,
                          size_t left_length, const char *right, size_t right_length,
                          baton_error *error)
{
    merge_rule rule = {.rank = (uint32_t)table->count};
    if (!find_part(table, v, left, left_length, &rule.left, error) ||
        !find_part(table, v, right, right_length, &rule.right, error))
        return false;
    char joined[2 * VOCABULARY_MAX_SPELLING];
    memcpy(joined, left, left_length);
    memcpy(joined + left_length, right, right_length);
    return find_part(table, v, joined, left_length + right_length, &rule.result, error) &&
           add_rule(table, rule, error);
}

bool merge_table_add_line(merge_table *table, const vocabulary *v, const char *line, size_t length,
                          baton_error *error)
{
    /* The left half may itself be a space. */
    const char *space = length ? memchr(line + 1, ' ', length - 1) : NULL;
    if (!space)
        return error_set(error, BATON_ERROR_MODEL,
                         "merge %zu, \"%.*s\", is not two tokens with a space between them",
                         table->count, (int)MIN(length, SHOWN_BYTES), line);
    size_t left = (size_t)(space - line);
    return merge_table_add_pair(table, v, line, left, space + 1, length - left - 1, error);
}

/* A rank that falls as the score rises. Adding 0 makes the two zeros equal. */
static uint32_t rank_of_score(float score)
{
    uint32_t bits = float_to_bits(score + 0.0f);
    return bits >> 31 ? bits : INT32_MAX - bits;
}

bool merge_table_add_scored(merge_table *table, const vocabulary *v, baton_token token, float score,
                            baton_error *error)
{
    const char *spelling = vocabulary_spelling(v, token);
    size_t length = v->entries[token].spelling_length;
    merge_rule rule = {.result = token, .rank = rank_of_score(score)};
    for (size_t cut = 1; cut < length; cut++) {
        bool inside_character = (spelling[cut] & 0xC0) == 0x80;
        rule.left = inside_character ? TOKEN_NONE : vocabulary_find(v, spelling, cut);
        if (rule.left == TOKEN_NONE)
            continue;
        rule.right = vocabulary_find(v, spelling + cut, length - cut);
        if (rule.right != TOKEN_NONE && !add_rule(table, rule, error))
            return false;
    }
    return true;
}

/* The slot that holds this pair, or else the empty one where it belongs. */
static uint32_t *find_slot(const merge_table *table, baton_token left, baton_token right)
{
    for (size_t at = mix64((uint64_t)left << 32 | (uint32_t)right);; at++) {
        uint32_t *slot = &table->slots[at & table->slot_mask];
        if (*slot == 0 ||
            (table->rules[*slot - 1].left == left && table->rules[*slot - 1].right == right))
            return slot;
    }
}

bool merge_table_seal(merge_table *table, baton_error *error)
{
    table->slot_mask = hash_slot_count(table->count) - 1;
    table->slots = calloc(table->slot_mask + 1, sizeof *table->slots);
    if (!table->slots)
        return error_no_memory(error);
    for (uint32_t i = 0; i < table->count; i++)
        *find_slot(table, table->rules[i].left, table->rules[i].right) = i + 1;
    return true;
}

void merge_table_free(merge_table *table)
{
    free(table->rules);
    free(table->slots);
}

/* ---- The queue of candidate merges: a binary min-heap of rank << 32 | position ---- */

static void queue_push(merge_scratch *scratch, uint64_t key)
{
    uint64_t *queue = scratch->queue;
    size_t at = scratch->queue_count++;
    for (; at > 0 && queue[(at - 1) / 2] > key; at = (at - 1) / 2)
        queue[at] = queue[(at - 1) / 2];
    queue[at] = key;
}

static uint64_t queue_pop(merge_scratch *scratch)
{
    uint64_t *queue = scratch->queue;
    uint64_t least = queue[0];
    size_t count = --scratch->queue_count;
    size_t at = 0;
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && queue[child + 1] < queue[child];
        if (queue[child] >= queue[count])
            break;
        queue[at] = queue[child];
    }
    queue[at] = queue[count];
    return least;
}

/* ---- One word, as a list from which each merge unlinks its right half ---- */

struct merge_link {
    int32_t previous;       /* -1 at the start. */
    int32_t next;           /* The word's length at the end. */
    const merge_rule *rule; /* What joins this token to the next, or NULL. */
};

typedef struct {
    const merge_table *table;
    const vocabulary *vocabulary;
    merge_scratch *scratch;
    baton_token *tokens;
    int32_t length;
} word;

/* Looks again at the pair that starts at `at`. Older entries for it stay in the queue, stale. */
static void offer_pair(word *w, int32_t at)
{
    struct merge_link *link = &w->scratch->links[at];
    link->rule = NULL;
    if (link->next == w->length)
        return;
    uint32_t slot = *find_slot(w->table, w->tokens[at], w->tokens[link->next]);
    if (slot == 0)
        return;
    const merge_rule *rule = &w->table->rules[slot - 1];
    if (token_is_reserved(&w->vocabulary->entries[rule->result]))
        return;
    link->rule = rule;
    queue_push(w->scratch, (uint64_t)rule->rank << 32 | (uint32_t)at);
}

static void join_pair(word *w, int32_t at)
{
    struct merge_link *links = w->scratch->links;
    struct merge_link *right = &links[links[at].next];
    w->tokens[at] = links[at].rule->result;
    links[at].next = right->next;
    right->rule = NULL;
    if (right->next < w->length)
        links[right->next].previous = at;
    offer_pair(w, at);
    if (links[at].previous >= 0)
        offer_pair(w, links[at].previous);
}

bool merge_word(const merge_table *table, const vocabulary *v, merge_scratch *scratch, pacer *pace,
                baton_token *tokens, size_t *count)
{
    if (*count < 2)
        return true;
    /* Each pair is queued once, and each merge takes one entry and adds at most two. */
    if (!array_reserve(&scratch->queue, &scratch->queue_capacity, 2 * *count, sizeof(uint64_t)) ||
        !array_reserve(&scratch->links, &scratch->link_capacity, *count, sizeof *scratch->links))
        return false;
    word w = {table, v, scratch, tokens, (int32_t)*count};
    for (int32_t at = 0; at < w.length; at++) {
        scratch->links[at] = (struct merge_link){.previous = at - 1, .next = at + 1};
        offer_pair(&w, at);
        if (!pacer_step(pace, 1))
            return false;
    }
    while (scratch->queue_count > 0) {
        if (!pacer_step(pace, 1))
            return false;
        uint64_t key = queue_pop(scratch);
        int32_t at = (int32_t)(key & INT32_MAX);
        const merge_rule *rule = scratch->links[at].rule;
        if (rule && rule->rank == key >> 32)
            join_pair(&w, at);
    }
    *count = 0;
    for (int32_t at = 0; at < w.length; at = scratch->links[at].next)
        tokens[(*count)++] = tokens[at];
    return true;
}

void merge_scratch_free(merge_scratch *scratch)
{
    free(scratch->links);
    free(scratch->queue);
}
