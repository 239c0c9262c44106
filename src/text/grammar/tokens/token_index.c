#include "text/grammar/tokens/token_index.h"

#include <stdlib.h>

#include "base/numeric.h"
#include "base/utf8.h"
#include "text/tokenizer/vocabulary.h"

typedef enum {
    TRIE_PLAIN,
    TRIE_OTHER,
    TRIE_CONTROL,
    TRIE_NONE,
} trie_kind;

typedef struct {
    const char *bytes;
    baton_token token;
    uint16_t length;
    uint8_t characters;
    uint8_t trie;
} entry;

static uint8_t plain_characters(const char *bytes, size_t length)
{
    size_t count = 0;
    for (size_t i = 0; i < length; i++) {
        uint8_t byte = (uint8_t)bytes[i];
        if (byte < 0x80 && !ascii_is_plain(byte))
            return UINT8_MAX;
        count += (byte & 0xC0) != 0x80;
    }
    bool plain = count <= PLAIN_MOST_CHARACTERS && utf8_valid_length(bytes, length) == length;
    return plain ? (uint8_t)count : UINT8_MAX;
}

static entry entry_make(const tokenizer *words, baton_token token)
{
    size_t length;
    const char *bytes = tokenizer_bytes(words, token, &length);
    entry made = {bytes, token, (uint16_t)length, UINT8_MAX, TRIE_NONE};
    token_kind kind = tokenizer_kind(words, token);
    if (length == 0 || kind == TOKEN_UNUSED)
        return made;
    if (kind == TOKEN_CONTROL || tokenizer_is_end(words, token)) {
        made.trie = TRIE_CONTROL;
    } else {
        made.characters = plain_characters(bytes, length);
        made.trie = made.characters == UINT8_MAX ? TRIE_OTHER : TRIE_PLAIN;
    }
    return made;
}

/* Of two with the same bytes the later id comes first: a byte token is only a fallback, and
 * vocabularies list those early. */
static int compare_entries(const void *left, const void *right)
{
    const entry *a = left, *b = right;
    if (a->trie != b->trie)
        return a->trie - b->trie;
    int order = memcmp(a->bytes, b->bytes, MIN(a->length, b->length));
    return order ? order : a->length != b->length ? a->length - b->length : b->token - a->token;
}

static size_t shared_length(const entry *entries, size_t at)
{
    size_t shared = 0, most = at > 0 ? MIN(entries[at - 1].length, entries[at].length) : 0;
    while (shared < most && entries[at - 1].bytes[shared] == entries[at].bytes[shared])
        shared++;
    return shared;
}

static bool trie_build(token_index *index, token_trie *trie, const entry *entries, size_t count)
{
    size_t node_count = 0;
    for (size_t i = 0; i < count; i++)
        node_count += entries[i].length - shared_length(entries, i);
    trie->nodes = calloc(node_count + 1, sizeof *trie->nodes);
    if (!trie->nodes)
        return false;
    uint32_t path[VOCABULARY_MAX_SPELLING] = {0};
    for (size_t i = 0; i < count; i++) {
        const entry *item = &entries[i];
        for (size_t depth = shared_length(entries, i); depth < item->length; depth++) {
            path[depth] = trie->count++;
            trie->nodes[path[depth]] =
                (trie_node){.token = TOKEN_NONE, .depth = depth, .byte = item->bytes[depth]};
        }
        for (size_t depth = 0; depth < item->length; depth++) {
            trie_node *node = &trie->nodes[path[depth]];
            node->after = trie->count;
            node->characters = MAX(node->characters, item->characters);
        }
        trie_node *last = &trie->nodes[path[item->length - 1]];
        if (last->token == TOKEN_NONE)
            last->token = item->token;
        else if (item->trie != TRIE_CONTROL)
            index->twins[index->twin_count++] = (token_twin){item->token, last->token};
    }
    return true;
}

static bool index_fill(token_index *index, entry *entries)
{
    for (uint32_t token = 0; token < index->size; token++) {
        entries[token] = entry_make(index->words, (baton_token)token);
        for (size_t most = entries[token].characters; most <= PLAIN_MOST_CHARACTERS; most++)
            mask_put(index->plain_masks + most * index->mask_words, token, true);
        if (tokenizer_is_end(index->words, (baton_token)token))
            index->end_tokens[index->end_count++] = (baton_token)token;
    }
    qsort(entries, index->size, sizeof *entries, compare_entries);
    token_trie *tries[] = {&index->plain, &index->other, &index->control};
    for (size_t own = 0, first = 0, end = 0; own < COUNT_OF(tries); own++, first = end) {
        while (end < index->size && entries[end].trie == own)
            end++;
        if (!trie_build(index, tries[own], entries + first, end - first))
            return false;
    }
    return true;
}

token_index *token_index_create(const tokenizer *words)
{
    token_index *index = calloc(1, sizeof *index);
    if (!index)
        return NULL;
    index->words = words;
    index->size = tokenizer_size(words);
    index->mask_words = divide_up(index->size, 64);
    index->plain_masks = calloc(PLAIN_MOST_CHARACTERS + 1, index->mask_words * sizeof(uint64_t));
    index->twins = calloc(index->size, sizeof *index->twins);
    index->end_tokens = calloc(index->size, sizeof *index->end_tokens);
    entry *entries = calloc(index->size, sizeof *entries);
    bool built = index->plain_masks && index->twins && index->end_tokens && entries &&
                 index_fill(index, entries);
    free(entries);
    if (!built)
        token_index_free(index);
    return built ? index : NULL;
}

void token_index_free(token_index *index)
{
    if (!index)
        return;
    free(index->plain.nodes);
    free(index->other.nodes);
    free(index->control.nodes);
    free(index->plain_masks);
    free(index->twins);
    free(index->end_tokens);
    free(index);
}

baton_token token_trie_match(const token_trie *trie, const char *text, size_t length,
                             size_t *matched)
{
    baton_token longest = TOKEN_NONE;
    *matched = 0;
    for (uint32_t at = 0, end = trie->count; at < end && trie->nodes[at].depth < length;) {
        const trie_node *node = &trie->nodes[at];
        if (node->byte != (uint8_t)text[node->depth]) {
            at = node->after;
            continue;
        }
        if (node->token != TOKEN_NONE) {
            longest = node->token;
            *matched = node->depth + 1U;
        }
        end = node->after;
        at++;
    }
    return longest;
}
