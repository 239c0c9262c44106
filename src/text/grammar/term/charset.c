#include "text/grammar/term/charset.h"

#include <pthread.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/json_writer.h"
#include "base/numeric.h"
#include "base/utf8.h"

enum {
    MOST_CATEGORY_RUNS = 8192, /* Unicode 15 has about 3,300. */
    LAST_CASED = 0x1E943,
};

/* ---- Sets ---- */

void charset_add(term_store *store, charset *set, uint32_t low, uint32_t high)
{
    if (!term_store_charge(store, 1))
        return;
    if (array_reserve(&set->ranges, &set->capacity, set->count + 1, sizeof *set->ranges))
        set->ranges[set->count++] = (code_range){low, high};
    else
        term_store_fail(store, FAULT_MEMORY);
}

void charset_add_all(term_store *store, charset *set, const charset *other)
{
    for (size_t i = 0; i < other->count; i++)
        charset_add(store, set, other->ranges[i].low, other->ranges[i].high);
}

/* Filled once: where each run of one category starts. */
static uint32_t run_starts[MOST_CATEGORY_RUNS + 1];
static size_t run_count;

static void runs_find(void)
{
    int category = -1;
    for (int32_t point = 0; point <= (int32_t)CODE_POINT_LAST; point++) {
        int own = (int)utf8proc_category(point);
        if (own != category && run_count < MOST_CATEGORY_RUNS)
            run_starts[run_count++] = (uint32_t)point;
        category = own;
    }
    run_starts[run_count] = CODE_POINT_LAST + 1;
}

bool charset_add_category(term_store *store, charset *set, const char *name, size_t length)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, runs_find);
    bool known = false;
    if (length < 1 || length > 2)
        return false;
    if (!term_store_charge(store, run_count))
        return true;
    for (size_t i = 0; i < run_count; i++) {
        if (memcmp(utf8proc_category_string((int32_t)run_starts[i]), name, length) == 0) {
            charset_add(store, set, run_starts[i], run_starts[i + 1] - 1);
            known = true;
        }
    }
    return known;
}

void charset_add_other_cases(term_store *store, charset *set)
{
    for (size_t i = 0, count = set->count; i < count; i++) {
        code_range range = set->ranges[i];
        for (uint32_t point = range.low;
             point <= MIN(range.high, LAST_CASED) && term_store_charge(store, 1); point++) {
            uint32_t lower = (uint32_t)utf8proc_tolower((int32_t)point);
            uint32_t other = lower != point ? lower : (uint32_t)utf8proc_toupper((int32_t)point);
            if (other != point)
                charset_add(store, set, other, other);
        }
    }
}

static int compare_ranges(const void *left, const void *right)
{
    const code_range *a = left, *b = right;
    return (a->low > b->low) - (a->low < b->low);
}

void charset_tidy(charset *set)
{
    if (set->count < 2)
        return;
    qsort(set->ranges, set->count, sizeof *set->ranges, compare_ranges);
    code_range *last = set->ranges;
    for (size_t i = 1; i < set->count; i++) {
        if (set->ranges[i].low <= last->high + 1)
            last->high = MAX(last->high, set->ranges[i].high);
        else
            *++last = set->ranges[i];
    }
    set->count = (size_t)(last - set->ranges) + 1;
}

void charset_invert(term_store *store, charset *set, uint32_t last)
{
    charset_tidy(set);
    charset gaps = {0};
    uint32_t next = 0;
    for (size_t i = 0; i < set->count; i++) {
        if (set->ranges[i].low > next)
            charset_add(store, &gaps, next, set->ranges[i].low - 1);
        next = set->ranges[i].high + 1;
    }
    if (next <= last)
        charset_add(store, &gaps, next, last);
    charset_free(set);
    *set = gaps;
}

void charset_free(charset *set)
{
    free(set->ranges);
    *set = (charset){0};
}

/* ---- Spelling ---- */

/* The values from `low` to `high` as a byte with the `marker` bits, and `more` bytes after it. */
static term utf8_term(term_store *store, uint32_t low, uint32_t high, uint32_t marker, int more)
{
    int shift = 6 * more;
    uint32_t mask = (1U << shift) - 1;
    size_t from = store->stack_count;
    while (low <= high) {
        bool whole = (low & mask) == 0 && (low | mask) <= high;
        uint32_t last = whole ? ((high + 1) & ~mask) - 1 : MIN(high, low | mask);
        term first =
            term_range(store, marker | low >> shift, marker | last >> shift, marker != 0x80);
        term rest = more ? utf8_term(store, low & mask, last & mask, 0x80, more - 1) : TERM_EMPTY;
        term_push(store, term_then(store, first, rest));
        low = last + 1;
    }
    return term_join_choice(store, from);
}

/* An escape is one character, however many bytes it has. */
static term escape_term(term_store *store, const char *escape)
{
    size_t from = store->stack_count;
    for (const char *at = escape; *at; at++)
        term_push(store, term_range(store, (uint8_t)*at, (uint8_t)*at, at == escape));
    return term_join_sequence(store, from);
}

static bool needs_escape(uint32_t point, spelling style)
{
    return style == SPELLING_JSON && (point < ' ' || point == '"' || point == '\\');
}

static term escaped_term(term_store *store, uint32_t point)
{
    buffer escape = {0};
    json_escape(&escape, &(char){(char)point}, 1, false);
    if (escape.failed)
        term_store_fail(store, FAULT_MEMORY);
    term result = escape_term(store, buffer_string(&escape));
    buffer_free(&escape);
    return result;
}

static void range_push(term_store *store, uint32_t low, uint32_t high, spelling style)
{
    static const struct {
        uint32_t low, high, marker;
        int more;
    } forms[] = {
        {0, 0x7F, 0, 0},
        {0x80, 0x7FF, 0xC0, 1},
        {0x800, 0xD7FF, 0xE0, 2},
        {0xE000, 0xFFFF, 0xE0, 2},
        {0x10000, CODE_POINT_LAST, 0xF0, 3},
    };
    for (uint32_t point = low; point <= MIN(high, '\\'); point++) {
        if (!needs_escape(point, style))
            continue;
        if (low < point)
            term_push(store, term_range(store, low, point - 1, 1));
        term_push(store, escaped_term(store, point));
        low = point + 1;
    }
    for (size_t i = 0; i < COUNT_OF(forms); i++)
        term_push(store, utf8_term(store, MAX(low, forms[i].low), MIN(high, forms[i].high),
                                   forms[i].marker, forms[i].more));
}

term charset_finish(term_store *store, charset *set, spelling style)
{
    size_t from = store->stack_count;
    charset_tidy(set);
    for (size_t i = 0; i < set->count; i++)
        range_push(store, set->ranges[i].low, set->ranges[i].high, style);
    charset_free(set);
    return term_join_choice(store, from);
}

term charset_range_term(term_store *store, uint32_t low, uint32_t high, spelling style)
{
    size_t from = store->stack_count;
    range_push(store, low, high, style);
    return term_join_choice(store, from);
}

term charset_text_term(term_store *store, const char *text, size_t length, spelling style)
{
    size_t from = store->stack_count;
    for (size_t i = 0; i < length && !store->fault; i++) {
        uint8_t byte = (uint8_t)text[i];
        term_push(store, needs_escape(byte, style) ? escaped_term(store, byte)
                                                   : term_bytes(store, text + i, 1));
    }
    return term_join_sequence(store, from);
}

/* `pairs` lists the first and last byte of each range. */
static term inner_bytes_term(term_store *store, const char *pairs)
{
    size_t from = store->stack_count;
    for (; *pairs; pairs += 2)
        term_push(store, term_range(store, (uint8_t)pairs[0], (uint8_t)pairs[1], 0));
    return term_join_choice(store, from);
}

term charset_any_json_term(term_store *store)
{
    term hex = inner_bytes_term(store, "09afAF"), d = inner_bytes_term(store, "ddDD");
    term basic = term_or(store, term_then(store, inner_bytes_term(store, "09acACefEF"), hex),
                         term_then(store, d, inner_bytes_term(store, "07")));
    term pair = term_sequence(store, d, inner_bytes_term(store, "89abAB"), hex, hex,
                              inner_bytes_term(store, "\\\\"), inner_bytes_term(store, "uu"), d,
                              inner_bytes_term(store, "cfCF"));
    size_t from = store->stack_count;
    range_push(store, 0, CODE_POINT_LAST, SPELLING_JSON);
    term_push(store, escape_term(store, "\\/"));
    term_push(store, term_sequence(store, escape_term(store, "\\u"), term_or(store, basic, pair),
                                   hex, hex));
    return term_join_choice(store, from);
}
