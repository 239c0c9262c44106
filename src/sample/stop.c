#include "sample/stop.h"

#include <stdlib.h>

#include "base/arena.h"
#include "base/monitor.h"
#include "base/numeric.h"
#include "base/utf8.h"

/* A stop, ready for Knuth-Morris-Pratt matching over bytes or over tokens. */
typedef struct {
    bool of_tokens;
    uint32_t length;
    const void *symbols;
    uint16_t *fallback; /* By symbols matched: how many still match when the next does not. */
} pattern;

_Static_assert(STOP_MAX_LENGTH - 1 <= UINT16_MAX, "a fallback is shorter than its stop");

struct stop_set {
    arena memory;
    size_t count;
    pattern patterns[];
};

struct stop_matcher {
    const stop_set *set;
    buffer text;          /* Every byte pushed, less a stop and what followed it. */
    buffer hidden;        /* By byte of `text`, up to the last hidden one: 1 if it is hidden. */
    size_t released;      /* Of `text`. */
    size_t *token_starts; /* By token pushed: where its bytes start in `text`. */
    size_t token_count;
    size_t token_capacity;
    bool muted;
    uint32_t matched[]; /* By pattern: how many of its symbols end the input so far. */
};

static int32_t symbol_at(const pattern *stop, uint32_t at)
{
    return stop->of_tokens ? ((const baton_token *)stop->symbols)[at]
                           : ((const uint8_t *)stop->symbols)[at];
}

static uint32_t pattern_advance(const pattern *stop, uint32_t matched, int32_t symbol)
{
    while (matched > 0 && symbol_at(stop, matched) != symbol)
        matched = stop->fallback[matched];
    return matched + (symbol_at(stop, matched) == symbol);
}

static bool stop_validate(const baton_stop *stop, uint32_t vocabulary_size, baton_error *error)
{
    if (stop->length == 0 || (!stop->bytes && !stop->tokens))
        return error_invalid(error, "stop", "a stop must not be empty");
    if (stop->length > STOP_MAX_LENGTH)
        return error_invalid(error, "stop", "a stop has a length of %zu, but the limit is %d",
                             stop->length, STOP_MAX_LENGTH);
    if (stop->bytes && utf8_valid_length(stop->bytes, stop->length) < stop->length)
        return error_invalid(error, "stop", "a stop string is not valid UTF-8");
    for (size_t i = 0; !stop->bytes && i < stop->length; i++) {
        if ((uint32_t)stop->tokens[i] >= vocabulary_size)
            return error_invalid(error, "stop", "a stop names token %d, but ids run from 0 to %u",
                                 stop->tokens[i], vocabulary_size - 1);
    }
    return true;
}

static bool pattern_compile(pattern *out, const baton_stop *stop, arena *memory,
                            baton_monitor monitor, baton_error *error)
{
    size_t bytes = stop->bytes ? stop->length : stop->length * sizeof *stop->tokens;
    if (!monitor_allows(monitor, bytes + stop->length * sizeof *out->fallback, error))
        return false;
    out->of_tokens = !stop->bytes;
    out->length = (uint32_t)stop->length;
    out->symbols =
        arena_copy(memory, out->of_tokens ? (const void *)stop->tokens : stop->bytes, bytes);
    out->fallback = arena_alloc(memory, stop->length, sizeof *out->fallback);
    if (!out->symbols || !out->fallback)
        return error_no_memory(error);
    for (uint32_t i = 2; i < out->length; i++)
        out->fallback[i] =
            (uint16_t)pattern_advance(out, out->fallback[i - 1], symbol_at(out, i - 1));
    return true;
}

bool stop_count_check(size_t count, baton_error *error)
{
    return count <= STOP_MAX_COUNT ||
           error_invalid(error, "stop", "there are %zu stops, but the limit is %d", count,
                         STOP_MAX_COUNT);
}

stop_set *stop_set_create(const baton_stop *stops, size_t count, uint32_t vocabulary_size,
                          baton_monitor monitor, baton_error *error)
{
    if (!stop_count_check(count, error))
        return NULL;
    stop_set *set = calloc(1, sizeof *set + count * sizeof(pattern));
    if (!set) {
        error_no_memory(error);
        return NULL;
    }
    set->count = count;
    for (size_t i = 0; i < count; i++) {
        if (!stop_validate(&stops[i], vocabulary_size, error) ||
            !pattern_compile(&set->patterns[i], &stops[i], &set->memory, monitor, error)) {
            stop_set_free(set);
            return NULL;
        }
    }
    return set;
}

void stop_set_free(stop_set *set)
{
    if (set)
        arena_free(&set->memory);
    free(set);
}

stop_matcher *stop_matcher_create(const stop_set *set)
{
    stop_matcher *matcher = calloc(1, sizeof *matcher + set->count * sizeof(uint32_t));
    if (matcher)
        matcher->set = set;
    return matcher;
}

void stop_matcher_free(stop_matcher *matcher)
{
    if (!matcher)
        return;
    buffer_free(&matcher->text);
    buffer_free(&matcher->hidden);
    free(matcher->token_starts);
    free(matcher);
}

void stop_matcher_mute(stop_matcher *matcher, bool muted)
{
    matcher->muted = muted;
}

/* Where in the text the part of a pattern that is matched starts, if that part ends at `end`. */
static size_t match_start(const stop_matcher *matcher, size_t index, size_t end)
{
    uint32_t matched = matcher->matched[index];
    if (matched > 0 && matcher->set->patterns[index].of_tokens)
        return matcher->token_starts[matcher->token_count - matched];
    return end - matched;
}

/* Feeds a byte or a token that ends at `end` to the patterns of its kind. Returns where the
 * longest stop that it completes starts, or SIZE_MAX. */
static size_t feed(stop_matcher *matcher, bool is_token, int32_t symbol, size_t end)
{
    size_t start = SIZE_MAX;
    for (size_t i = 0; i < matcher->set->count; i++) {
        const pattern *stop = &matcher->set->patterns[i];
        if (stop->of_tokens != is_token)
            continue;
        matcher->matched[i] = pattern_advance(stop, matcher->matched[i], symbol);
        if (matcher->matched[i] < stop->length)
            continue;
        if (matcher->muted) /* Its end may be the start of another. */
            matcher->matched[i] =
                stop->length == 1 ? 0
                                  : pattern_advance(stop, stop->fallback[stop->length - 1], symbol);
        else
            start = MIN(start, match_start(matcher, i, end));
    }
    return start;
}

/* Feeds the token that was appended last. Returns as `feed` does. */
static size_t find_stop(stop_matcher *matcher, baton_token token)
{
    size_t at = matcher->token_starts[matcher->token_count - 1];
    size_t start = SIZE_MAX;
    for (; at < matcher->text.length && start == SIZE_MAX; at++)
        start = feed(matcher, false, (uint8_t)matcher->text.bytes[at], at + 1);
    if (at < matcher->text.length)
        return start;
    size_t run_start = feed(matcher, true, token, at);
    return MIN(start, run_start);
}

/* The end of the text that no stop and no further byte can change. */
static size_t settled_length(const stop_matcher *matcher)
{
    size_t end = matcher->text.length;
    for (size_t i = 0; i < matcher->set->count; i++)
        end = MIN(end, match_start(matcher, i, matcher->text.length));
    return end - utf8_unfinished_length(buffer_string(&matcher->text), end);
}

static void release(stop_matcher *matcher, size_t end, buffer *out)
{
    const char *text = buffer_string(&matcher->text);
    for (size_t at = matcher->released; at < MIN(end, matcher->hidden.length); at++) {
        if (matcher->hidden.bytes[at]) {
            utf8_append_mended(out, text + matcher->released, at - matcher->released);
            matcher->released = at + 1;
        }
    }
    utf8_append_mended(out, text + matcher->released, end - matcher->released);
    matcher->released = end;
}

bool stop_matcher_push(stop_matcher *matcher, baton_token token, const char *bytes, size_t length,
                       buffer *out)
{
    if (!buffer_reserve(&matcher->text, length) ||
        !array_reserve(&matcher->token_starts, &matcher->token_capacity, matcher->token_count + 1,
                       sizeof *matcher->token_starts)) {
        out->failed = true;
        return false;
    }
    matcher->token_starts[matcher->token_count++] = matcher->text.length;
    buffer_append(&matcher->text, bytes, length);
    size_t start = find_stop(matcher, token);
    if (start == SIZE_MAX) {
        release(matcher, settled_length(matcher), out);
        return false;
    }
    buffer_truncate(&matcher->text, start);
    stop_matcher_finish(matcher, out);
    return true;
}

bool stop_matcher_push_hidden(stop_matcher *matcher, baton_token token, const char *bytes,
                              size_t length, buffer *out)
{
    for (size_t at = matcher->hidden.length; at < matcher->text.length + length; at++)
        buffer_append_byte(&matcher->hidden, at >= matcher->text.length);
    out->failed |= matcher->hidden.failed;
    return stop_matcher_push(matcher, token, bytes, length, out);
}

size_t stop_matcher_matched(const stop_matcher *matcher)
{
    size_t found = 0;
    uint32_t longest = 0;
    for (size_t i = 0; i < matcher->set->count; i++) {
        if (matcher->matched[i] == matcher->set->patterns[i].length &&
            matcher->matched[i] > longest) {
            longest = matcher->matched[i];
            found = i;
        }
    }
    return found;
}

void stop_matcher_finish(stop_matcher *matcher, buffer *out)
{
    release(matcher, matcher->text.length, out);
}
