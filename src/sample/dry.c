#include "sample/dry.h"

#include "base/numeric.h"
#include "base/sampling_settings.h"

struct dry_breakers {
    uint32_t vocabulary_size;
    uint32_t count;
    uint16_t starts[DRY_MAX_BREAKERS + 1]; /* In `text`. */
    char text[DRY_MAX_BREAKER_BYTES];
    uint64_t ending_in[UINT8_MAX + 1]; /* By byte: the set of breakers that end with it. */
    uint64_t holders[];                /* A bit for each token that has a whole breaker in it. */
};

_Static_assert(DRY_MAX_BREAKERS <= 64, "a set of them is one word");

/* ---- Breakers ---- */

bool dry_measure(const baton_params *params, uint32_t vocabulary_size, size_t *bytes,
                 baton_error *error)
{
    *bytes = 0;
    if (!sampler_is_on(&params->sampling, BATON_SAMPLER_DRY))
        return true;
    size_t count = params->dry_breakers ? params->dry_breaker_count : 0, length = 0;
    for (size_t i = 0; i < count; i++)
        length += strlen(params->dry_breakers[i]);
    if (count > DRY_MAX_BREAKERS || length > DRY_MAX_BREAKER_BYTES)
        return error_invalid(error, "dry_sequence_breakers",
                             "dry_sequence_breakers may hold %d texts, of %d bytes in all",
                             DRY_MAX_BREAKERS, DRY_MAX_BREAKER_BYTES);
    *bytes = sizeof(dry_breakers) + divide_up(vocabulary_size, 64) * sizeof(uint64_t);
    return true;
}

static void breaker_add(dry_breakers *breakers, const char *text)
{
    size_t length = strlen(text), start = breakers->starts[breakers->count];
    if (length == 0)
        return;
    memcpy(breakers->text + start, text, length);
    breakers->ending_in[(uint8_t)text[length - 1]] |= 1ULL << breakers->count;
    breakers->starts[++breakers->count] = (uint16_t)(start + length);
}

/* Takes the lowest member out of a set of breakers. */
static const char *breaker_take(const dry_breakers *breakers, uint64_t *set, size_t *length)
{
    int index = __builtin_ctzll(*set);
    *set &= *set - 1;
    *length = (size_t)(breakers->starts[index + 1] - breakers->starts[index]);
    return breakers->text + breakers->starts[index];
}

static bool holds_breaker(const dry_breakers *breakers, const char *bytes, size_t length)
{
    for (size_t end = 1; end <= length; end++) {
        for (uint64_t set = breakers->ending_in[(uint8_t)bytes[end - 1]]; set;) {
            size_t size;
            const char *text = breaker_take(breakers, &set, &size);
            if (size <= end && memcmp(bytes + end - size, text, size) == 0)
                return true;
        }
    }
    return false;
}

void dry_fill(dry_breakers *breakers, const baton_params *params, const tokenizer *words,
              uint32_t vocabulary_size)
{
    static const char *const usual[] = {"\n", ":", "\"", "*"};
    size_t count = params->dry_breakers ? params->dry_breaker_count : COUNT_OF(usual);
    for (size_t i = 0; i < count; i++)
        breaker_add(breakers, (params->dry_breakers ? params->dry_breakers : usual)[i]);
    breakers->vocabulary_size = vocabulary_size;
    for (uint32_t token = 0; breakers->count > 0 && token < vocabulary_size; token++) {
        size_t length = 0;
        const char *bytes = tokenizer_bytes(words, (baton_token)token, &length);
        if (bytes && holds_breaker(breakers, bytes, length))
            breakers->holders[token / 64] |= 1ULL << token % 64;
    }
}

/* An image's rows have no token, and nothing is a repeat of them. */
static bool is_breaker(const dry_breakers *breakers, baton_token token)
{
    uint32_t id = (uint32_t)token;
    return id >= breakers->vocabulary_size || (breakers->holders[id / 64] >> id % 64 & 1);
}

static bool ends_with(const tokenizer *words, baton_run run, const char *text, size_t length)
{
    while (length > 0 && run.count > 0) {
        size_t size = 0;
        const char *bytes = tokenizer_bytes(words, run.tokens[--run.count], &size);
        size_t part = bytes ? MIN(size, length) : 0;
        if (part == 0 || memcmp(bytes + size - part, text + length - part, part) != 0)
            return false;
        length -= part;
    }
    return length == 0;
}

/* Whether its last token holds a breaker, or ends one that began in the tokens before. */
static bool is_broken(const dry_breakers *breakers, const tokenizer *words, baton_run run)
{
    baton_token last = run.tokens[run.count - 1];
    if (is_breaker(breakers, last))
        return true;
    size_t size = 0;
    const char *bytes = breakers->count > 0 ? tokenizer_bytes(words, last, &size) : NULL;
    for (uint64_t set = bytes && size ? breakers->ending_in[(uint8_t)bytes[size - 1]] : 0; set;) {
        size_t length;
        const char *text = breaker_take(breakers, &set, &length);
        if (ends_with(words, run, text, length))
            return true;
    }
    return false;
}

/* ---- Repeats ---- */

/* How many of the last tokens a repeat may take in. */
static size_t unbroken_length(const dry_breakers *breakers, const tokenizer *words,
                              baton_run window)
{
    size_t length = 0;
    while (length < MIN(window.count, DRY_LONGEST_REPEAT) &&
           !is_broken(breakers, words, (baton_run){window.tokens, window.count - length}))
        length++;
    return length;
}

/* The Z algorithm, run from the end. For each shift it finds how many of the last tokens also come
 * that much earlier. No repeat is longer than `longest`, so only so many answers are read again. */
void dry_find_repeats(const dry_breakers *breakers, const tokenizer *words, baton_run window,
                      uint32_t allowed_length, uint32_t *lengths)
{
    size_t longest = unbroken_length(breakers, words, window);
    if (longest < allowed_length || window.count == 0)
        return;
    const baton_token *last = window.tokens + window.count - 1;
    uint16_t by_shift[DRY_LONGEST_REPEAT] = {0};
    size_t known_shift = 0, known_end = 0; /* Of the repeat that reaches furthest back. */
    for (size_t shift = 1; shift < window.count; shift++) {
        size_t length = 0;
        if (shift < known_end)
            length = MIN(by_shift[shift - known_shift], known_end - shift);
        while (length < longest && shift + length < window.count &&
               *(last - length) == *(last - shift - length))
            length++;
        if (shift + length > known_end) {
            known_shift = shift;
            known_end = shift + length;
        }
        if (shift < longest)
            by_shift[shift] = (uint16_t)length;
        baton_token next = *(last - shift + 1);
        if (length >= allowed_length && !is_breaker(breakers, next))
            lengths[next] = MAX(lengths[next], (uint32_t)length + 1);
    }
}

double dry_penalty(const baton_sampling *sampling, uint32_t length)
{
    double penalty = sampling->dry_multiplier, square = sampling->dry_base;
    for (uint32_t power = length - (uint32_t)sampling->dry_allowed_length; power > 0; power /= 2) {
        penalty *= power % 2 ? square : 1;
        square *= square;
    }
    return penalty;
}
