/* From a tree of parts with assertions to a term, from the end backwards. Each part gets the terms
 * for the rest of the text, one for each kind of character that may stand before that rest. */
#include "base/numeric.h"
#include "text/grammar/term/regex_reader.h"

/* What is on one side of a place in the text. */
typedef enum {
    SIDE_EDGE, /* The text's start or end. */
    SIDE_OTHER,
    SIDE_WORD,
    SIDE_DISPUTED, /* Beyond ASCII, where dialects differ on what a word holds. */
    SIDE_COUNT,
} side;

typedef struct {
    term after[SIDE_COUNT];
} ending;

typedef struct {
    term_store *store;
    spelling style;
    term characters[SIDE_COUNT]; /* Made on first use. */
} builder;

static term side_term(builder *self, side kind)
{
    static const code_range word[] = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    if (self->characters[kind])
        return self->characters[kind];
    charset set = {0};
    for (size_t i = 0; i < COUNT_OF(word) && kind != SIDE_DISPUTED; i++)
        charset_add(self->store, &set, word[i].low, word[i].high);
    if (kind == SIDE_OTHER)
        charset_invert(self->store, &set, 0x7F);
    if (kind == SIDE_DISPUTED)
        charset_add(self->store, &set, 0x80, CODE_POINT_LAST);
    return self->characters[kind] = charset_finish(self->store, &set, self->style);
}

static term text_term(const builder *self)
{
    term any = charset_range_term(self->store, 0, CODE_POINT_LAST, self->style);
    return term_repeat(self->store, any, 0, UNBOUNDED);
}

/* ---- Endings ---- */

static ending ending_of(term t)
{
    return (ending){{t, t, t, t}};
}

static ending ending_join(term_store *store, term (*join)(term_store *, term, term), ending a,
                          ending b)
{
    ending both;
    for (side i = 0; i < SIDE_COUNT; i++) {
        bool same = i > 0 && a.after[i] == a.after[i - 1] && b.after[i] == b.after[i - 1];
        both.after[i] = same ? both.after[i - 1] : join(store, a.after[i], b.after[i]);
    }
    return both;
}

static bool ending_sees_words(ending rest)
{
    return rest.after[SIDE_WORD] != rest.after[SIDE_OTHER] ||
           rest.after[SIDE_DISPUTED] != rest.after[SIDE_OTHER];
}

static ending ending_prepend(builder *self, term head, ending rest)
{
    term_store *store = self->store;
    bool nullable = term_is_nullable(store, head);
    if (head == TERM_EMPTY)
        return rest;
    if (!ending_sees_words(rest)) {
        ending built = ending_of(term_then(store, head, rest.after[SIDE_OTHER]));
        if (nullable && rest.after[SIDE_EDGE] != rest.after[SIDE_OTHER]) {
            term some = term_except(store, head, TERM_EMPTY);
            built.after[SIDE_EDGE] = term_or(store, term_then(store, some, rest.after[SIDE_OTHER]),
                                             rest.after[SIDE_EDGE]);
        }
        return built;
    }
    term moved = TERM_NOTHING;
    for (side last = SIDE_OTHER; last < SIDE_COUNT; last++) {
        term ends_so = term_then(store, text_term(self), side_term(self, last));
        term some = term_prune(store, term_both(store, head, ends_so));
        moved = term_or(store, moved, term_then(store, some, rest.after[last]));
    }
    return nullable ? ending_join(store, term_or, ending_of(moved), rest) : ending_of(moved);
}

/* ---- Parts ---- */

static ending part_build(builder *self, const part *item, ending rest);

static bool boundary_holds(const part *item, side before, side next)
{
    bool wanted = item->kind == PART_BOUNDARY;
    /* Python finds no \B in an empty text. */
    if (before == SIDE_DISPUTED || next == SIDE_DISPUTED ||
        (!wanted && before == SIDE_EDGE && next == SIDE_EDGE))
        return item->generous;
    return ((before == SIDE_WORD) != (next == SIDE_WORD)) == wanted;
}

static ending boundary_build(builder *self, const part *item)
{
    ending built = ending_of(TERM_NOTHING);
    for (side next = 0; next < SIDE_COUNT; next++) {
        term starts_so = next == SIDE_EDGE
                             ? TERM_EMPTY
                             : term_then(self->store, side_term(self, next), TERM_ANYTHING);
        for (side before = 0; before < SIDE_COUNT; before++) {
            if (boundary_holds(item, before, next))
                built.after[before] = term_or(self->store, built.after[before], starts_so);
        }
    }
    return built;
}

static ending repeat_build(builder *self, const part *inner, count_range count, ending rest)
{
    ending built = rest;
    for (uint32_t left = count.most; left > 0; left--) {
        built = part_build(self, inner, built);
        if (left > count.least)
            built = ending_join(self->store, term_or, built, rest);
    }
    return built;
}

/* Of the optional rounds that take characters, only the first and the last can meet an anchor. */
static ending long_repeat_build(builder *self, const part *item, ending rest)
{
    const count_range optional = {0, 1};
    uint32_t least = item->count.least, more = item->count.most - least;
    ending built = repeat_build(self, item->inner, optional, rest);
    if (more > 1) {
        uint32_t most = item->count.most == UNBOUNDED ? UNBOUNDED : more - 2;
        built = ending_prepend(self, term_repeat(self->store, item->plain, 0, most), built);
        built = repeat_build(self, item->inner, optional, built);
    }
    return repeat_build(self, item->inner, (count_range){least, least}, built);
}

/* Texts in which the step, which takes one character, matches at every character. Its assertions
 * are lookaheads. */
static ending run_build(builder *self, const part *run, ending rest)
{
    term_store *store = self->store;
    ending step = part_build(self, run->inner, ending_of(TERM_ANYTHING));
    term head = term_repeat(store, run->plain, MAX(run->count.least, 1), run->count.most);
    for (side last = SIDE_OTHER; last < (ending_sees_words(step) ? SIDE_COUNT : SIDE_WORD);
         last++) {
        term some = ending_sees_words(step)
                        ? term_then(store, text_term(self), side_term(self, last))
                        : term_repeat(store, run->plain, 1, UNBOUNDED);
        /* With an open end, a text that has gone wrong is seen to be dead without a search. */
        term fault =
            term_except(store, term_then(store, run->plain, TERM_ANYTHING), step.after[last]);
        head = term_except(store, head, term_then(store, some, fault));
    }
    ending built;
    for (side i = 0; i < SIDE_COUNT; i++)
        built.after[i] =
            ending_prepend(self, term_both(store, head, step.after[i]), rest).after[SIDE_OTHER];
    return run->count.least == 0 ? ending_join(store, term_or, built, rest) : built;
}

static ending part_build(builder *self, const part *item, ending rest)
{
    term_store *store = self->store;
    ending built = ending_of(TERM_NOTHING);
    if (!term_store_charge(store, 1))
        return built;
    switch (item->kind) {
    case PART_TERM:
        return ending_prepend(self, item->plain, rest);
    case PART_BEHIND:
        return rest;
    case PART_START:
        built.after[SIDE_EDGE] = rest.after[SIDE_EDGE];
        return built;
    case PART_END:
        return ending_join(store, term_both, rest, ending_of(TERM_EMPTY));
    case PART_BOUNDARY:
    case PART_NOT_BOUNDARY:
        return ending_join(store, term_both, rest, boundary_build(self, item));
    case PART_AHEAD:
    case PART_NOT_AHEAD:
        built = part_build(self, item->inner, ending_of(TERM_ANYTHING));
        return ending_join(store, item->kind == PART_AHEAD ? term_both : term_except, rest, built);
    case PART_REPEAT:
        return repeat_build(self, item->inner, item->count, rest);
    case PART_LONG_REPEAT:
        return long_repeat_build(self, item, rest);
    case PART_RUN:
        return run_build(self, item, rest);
    case PART_SEQUENCE:
        for (const part *inner = item->inner; inner; inner = inner->previous)
            rest = part_build(self, inner, rest);
        return rest;
    case PART_CHOICE:
        for (const part *inner = item->inner; inner; inner = inner->previous)
            built = ending_join(store, term_or, built, part_build(self, inner, rest));
        return built;
    }
    return built;
}

term regex_build(term_store *store, const part *whole, regex_options options)
{
    builder self = {.store = store, .style = options.style};
    ending built = part_build(&self, whole, ending_of(options.search ? TERM_ANYTHING : TERM_EMPTY));
    if (options.search && (built.after[SIDE_OTHER] != TERM_NOTHING || ending_sees_words(built)))
        built = ending_prepend(&self, text_term(&self), built);
    return built.after[SIDE_EDGE];
}
