#include "text/tokenizer/added.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "base/numeric.h"
#include "base/utf8.h"

static int compare_tokens(const void *first, const void *second)
{
    const added_token *a = first;
    const added_token *b = second;
    int order = memcmp(a->spelling, b->spelling, MIN(a->length, b->length));
    if (order != 0)
        return order;
    return a->length != b->length ? (int)a->length - (int)b->length : a->token - b->token;
}

static bool normalise_spelling(added_index *index, const normaliser *n, added_token *item,
                               baton_error *error)
{
    buffer text = {0}, spare = {0};
    utf8_append_mended(&text, (const char *)item->spelling, item->length);
    bool ok = normaliser_run(n, &text, &spare, error);
    item->length = ok && text.length <= VOCABULARY_MAX_SPELLING ? (uint32_t)text.length : 0;
    item->spelling =
        (const uint8_t *)arena_copy(&index->spellings, buffer_string(&text), item->length);
    buffer_free(&text);
    buffer_free(&spare);
    return ok && (item->spelling || error_no_memory(error));
}

bool added_index_build(added_index *index, const vocabulary *v, const normaliser *n,
                       baton_error *error)
{
    size_t count = 0;
    size_t capacity = 0;
    *index = (added_index){.is_normalised = n != NULL};
    for (baton_token token = 0; token < (baton_token)v->count; token++) {
        const token_entry *entry = &v->entries[token];
        if (!token_is_added(entry) || (n && !entry->is_normalised))
            continue;
        if (!array_reserve(&index->tokens, &capacity, count + 1, sizeof *index->tokens))
            return error_no_memory(error);
        added_token item = {(const uint8_t *)vocabulary_spelling(v, token), entry->spelling_length,
                            token};
        if (n && !normalise_spelling(index, n, &item, error))
            return false;
        if (item.length == 0)
            continue;
        index->tokens[count++] = item;
        index->first[item.spelling[0] + 1]++;
    }
    for (size_t byte = 1; byte < COUNT_OF(index->first); byte++)
        index->first[byte] += index->first[byte - 1];
    if (count > 0)
        qsort(index->tokens, count, sizeof *index->tokens, compare_tokens);
    return true;
}

void added_index_free(added_index *index)
{
    free(index->tokens);
    arena_free(&index->spellings);
}

/* ---- Matching ---- */

/* Among tokens that agree before `depth`, the first whose byte there is at least `byte`. */
static uint32_t first_at_least(const added_token *tokens, uint32_t low, uint32_t high, size_t depth,
                               int byte)
{
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (tokens[middle].length <= depth || tokens[middle].spelling[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* A plain range has no place in normalised text, so a reserved token is matched before that. */
static bool may_match(const added_index *index, const token_entry *entry, const baton_text *text,
                      bool is_plain)
{
    if (token_is_reserved(entry))
        return !index->is_normalised && !is_plain &&
               (text->parse_special || entry->kind != TOKEN_CONTROL);
    return entry->is_normalised == index->is_normalised;
}

/* The longest token at `at`. Only an ordinary one may reach beyond `plain_start`. */
static const added_token *longest_at(const added_index *index, const vocabulary *v,
                                     const baton_text *text, size_t at, size_t plain_start)
{
    const uint8_t *bytes = (const uint8_t *)text->bytes + at;
    const added_token *longest = NULL;
    uint32_t low = index->first[bytes[0]];
    uint32_t high = index->first[bytes[0] + 1];
    for (size_t depth = 1; low < high; depth++) {
        const added_token *shortest = &index->tokens[low];
        if (shortest->length == depth &&
            may_match(index, &v->entries[shortest->token], text, at + depth > plain_start))
            longest = shortest;
        if (at + depth == text->length)
            break;
        low = first_at_least(index->tokens, low, high, depth, bytes[depth]);
        high = first_at_least(index->tokens, low, high, depth, bytes[depth] + 1);
    }
    return longest;
}

/* Where the first range that holds a byte at or after `at` starts. */
static size_t next_plain_start(const baton_text *text, size_t at, size_t *range)
{
    for (; *range < text->plain_count; ++*range) {
        const baton_range *plain = &text->plain[*range];
        if (plain->end > at && plain->end > plain->start)
            return plain->start;
    }
    return SIZE_MAX;
}

bool added_find(const added_index *index, const vocabulary *v, const baton_text *text, size_t from,
                size_t *range, added_match *match)
{
    for (size_t at = from; index->tokens && at < text->length; at++) {
        const added_token *found =
            longest_at(index, v, text, at, next_plain_start(text, at, range));
        if (!found)
            continue;
        *match = (added_match){found->token, at, at + found->length};
        if (v->entries[found->token].strips_left)
            match->start = whitespace_skip_back(text->bytes, from, at);
        if (v->entries[found->token].strips_right)
            match->end = whitespace_skip(text->bytes, match->end, text->length);
        return true;
    }
    return false;
}

/* Whether the text is only letters, numbers and whitespace, which any message may hold. */
static bool is_prose(const char *text, size_t length)
{
    for (size_t at = 0; at < length;) {
        int32_t character;
        at += utf8_decode(text + at, length - at, &character);
        utf8proc_category_t category = utf8proc_category(character);
        bool in_word = category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NO;
        if (!in_word && !character_is_whitespace(character))
            return false;
    }
    return true;
}

void added_mark(const added_index *index, vocabulary *v, const char *source)
{
    baton_text text = {.bytes = source, .length = strlen(source), .parse_special = true};
    size_t range = 0;
    for (added_match match = {0}; added_find(index, v, &text, match.end, &range, &match);)
        if (!is_prose(source + match.start, match.end - match.start))
            v->entries[match.token].is_marker = true;
}
