/* A part without assertions becomes a term as it is read. Anchors and lookaheads depend on what
 * follows them, so parts that hold any stay a tree, for regex_build.c. */
#include "text/grammar/term/regex.h"

#include <ctype.h>

#include "base/numeric.h"
#include "text/grammar/term/regex_reader.h"

enum {
    DEEPEST_GROUP = 200,
    MOST_UNROLLED = 64,
    TREE_LIMIT_BYTES = 32 << 20,
};

bool regex_take(regex_reader *in, const char *text)
{
    size_t length = strlen(text);
    bool found = (size_t)(in->end - in->at) >= length && memcmp(in->at, text, length) == 0;
    in->at += found ? length : 0;
    return found;
}

bool regex_read_count(const char **at, const char *end, uint32_t *count)
{
    const char *first = *at;
    uint64_t value = 0;
    for (; *at < end && isdigit((uint8_t) * *at); ++*at)
        value = MIN(value * 10 + (uint64_t)(**at - '0'), UNBOUNDED - 1);
    if (*at > first)
        *count = (uint32_t)value;
    return *at > first;
}

bool regex_read_counts(const char **at, const char *end, bool spaced, count_range *count)
{
    if (*at == end || **at != '{')
        return false;
    const char *next = *at + 1;
    count_range read = {0, UNBOUNDED};
    bool given = regex_read_count(&next, end, &read.least);
    if (next < end && *next == ',') {
        for (next++; spaced && next < end && *next == ' ';)
            next++;
        given |= regex_read_count(&next, end, &read.most);
    } else {
        read.most = read.least;
    }
    if (!given || next == end || *next != '}')
        return false;
    *at = next + 1;
    *count = read;
    return true;
}

bool regex_read_hex(const char **at, const char *end, int digits, uint32_t *value)
{
    *value = 0;
    for (int i = 0; i < digits; i++) {
        if (end - *at <= i || !isxdigit((uint8_t)(*at)[i]))
            return false;
        int digit = tolower((uint8_t)(*at)[i]);
        *value = *value * 16 + (uint32_t)(digit <= '9' ? digit - '0' : digit - 'a' + 10);
    }
    *at += digits;
    return true;
}

/* ---- Parts ---- */

static bool choice_read(regex_reader *in, part *out);

static const part *part_keep(regex_reader *in, const part *item)
{
    part *kept = arena_alloc(&in->memory, 1, sizeof *item);
    if (kept)
        *kept = *item;
    else
        term_store_fail(in->store, FAULT_SIZE);
    return kept;
}

/* False if the letter is no flag. */
static bool flag_set(regex_reader *in, char letter)
{
    if (!letter || !strchr(in->terminal ? "ismxu" : "is", letter))
        return false;
    in->modes.ignore_case |= letter == 'i';
    in->modes.dot_all |= letter == 's';
    in->modes.multiline |= letter == 'm';
    in->modes.verbose |= letter == 'x';
    return true;
}

/* Blanks and comments, where they are only layout. */
static void layout_skip(regex_reader *in)
{
    while (in->modes.verbose && in->at < in->end && (isspace((uint8_t)*in->at) || *in->at == '#')) {
        bool comment = *in->at++ == '#';
        while (comment && in->at < in->end && *in->at != '\n')
            in->at++;
    }
}

/* After "(?". `alone` is for flags that hold to the end of the enclosing group. */
static bool group_options_read(regex_reader *in, part_kind *kind, bool *alone)
{
    if (regex_take(in, "<=") || regex_take(in, "<!")) {
        *kind = PART_BEHIND;
        return in->modes.lenient || regex_refuse(in, "a lookbehind, which is not supported,");
    }
    if (in->modes.lenient && regex_take(in, ">"))
        return true;
    if (regex_take(in, "=") || regex_take(in, "!")) {
        if (in->terminal)
            return regex_refuse(in, "a lookahead, which a terminal cannot have,");
        *kind = in->at[-1] == '=' ? PART_AHEAD : PART_NOT_AHEAD;
        in->modes.generous ^= *kind == PART_NOT_AHEAD;
        in->modes.lenient &= *kind == PART_AHEAD;
        return true;
    }
    if (regex_take(in, "<") || regex_take(in, "P<")) {
        while (in->at < in->end && (isalnum((uint8_t)*in->at) || *in->at == '_'))
            in->at++;
        return regex_take(in, ">") || regex_refuse(in, "a bad group name");
    }
    while (in->at < in->end && flag_set(in, *in->at))
        in->at++;
    *alone = in->at[-1] != '?' && regex_take(in, ")");
    return *alone || regex_take(in, ":") ||
           regex_refuse(in, "a kind of group that is not supported");
}

static bool group_read(regex_reader *in, part *out)
{
    regex_modes outer = in->modes;
    part_kind kind = PART_TERM;
    bool alone = false;
    *out = (part){.plain = TERM_EMPTY};
    if (regex_take(in, "?") && !group_options_read(in, &kind, &alone))
        return false;
    if (alone)
        return true;
    if (++in->depth > DEEPEST_GROUP)
        return regex_refuse(in, "groups that are nested too deeply");
    if (!choice_read(in, out))
        return false;
    in->depth--;
    in->modes = outer;
    if (kind == PART_BEHIND)
        *out = (part){.plain = TERM_EMPTY};
    else if (kind != PART_TERM)
        *out = (part){.kind = kind, .inner = part_keep(in, out)};
    return regex_take(in, ")") || regex_refuse(in, "a ( that is not closed");
}

static bool quantifier_read(regex_reader *in, count_range *count)
{
    if (regex_take(in, "*") || regex_take(in, "+") || regex_take(in, "?")) {
        *count = (count_range){in->at[-1] == '+', in->at[-1] == '?' ? 1 : UNBOUNDED};
        return true;
    }
    return regex_read_counts(&in->at, in->end, false, count);
}

static bool end_take(regex_reader *in)
{
    return regex_take(in, "$") || regex_take(in, "\\Z") || regex_take(in, "\\z");
}

static bool backreference_take(regex_reader *in)
{
    bool found = in->end - in->at > 1 && *in->at == '\\' && in->at[1] >= '1' && in->at[1] <= '9';
    uint32_t number;
    in->at += found;
    return found && regex_read_count(&in->at, in->end, &number);
}

static bool atom_read(regex_reader *in, part *out)
{
    *out = (part){0};
    if (quantifier_read(in, &out->count))
        return regex_refuse(in, "a possessive repeat, or one with nothing to repeat,");
    if (regex_take(in, "("))
        return group_read(in, out);
    if (in->modes.multiline && (*in->at == '^' || *in->at == '$'))
        return regex_refuse(in, "an anchor of a line, which is not supported,");
    if (regex_take(in, "^") || regex_take(in, "\\A")) {
        out->kind = PART_START;
    } else if (end_take(in)) {
        out->kind = PART_END;
    } else if (!in->terminal && (regex_take(in, "\\b") || regex_take(in, "\\B"))) {
        out->kind = in->at[-1] == 'b' ? PART_BOUNDARY : PART_NOT_BOUNDARY;
        out->generous = in->modes.generous;
    } else if (in->modes.lenient && backreference_take(in)) {
        term any = charset_range_term(in->store, 0, CODE_POINT_LAST, in->style);
        out->plain = term_repeat(in->store, any, 0, UNBOUNDED);
    } else {
        charset set = {0};
        bool read = regex_read_set(in, &set);
        out->plain = read ? charset_finish(in->store, &set, in->style) : TERM_NOTHING;
        charset_free(&set);
        return read;
    }
    return true;
}

/* The number of characters that it takes, or UNBOUNDED unless that is plainly always the same. */
static uint32_t part_width(const term_store *store, const part *item)
{
    if (item->kind == PART_TERM) {
        count_range length = store->nodes[item->plain].length;
        return length.least == length.most ? length.most : UNBOUNDED;
    }
    if (item->kind != PART_SEQUENCE && item->kind != PART_CHOICE)
        return item->kind == PART_AHEAD || item->kind == PART_NOT_AHEAD ? 0 : UNBOUNDED;
    uint64_t sum = 0;
    count_range seen = {UNBOUNDED, 0};
    for (const part *inner = item->inner; inner; inner = inner->previous) {
        if (inner->kind == PART_TERM && inner->plain == TERM_NOTHING)
            continue;
        uint32_t width = part_width(store, inner);
        sum += width;
        seen = (count_range){MIN(seen.least, width), MAX(seen.most, width)};
    }
    if (item->kind == PART_CHOICE)
        return seen.least == seen.most ? seen.most : UNBOUNDED;
    return (uint32_t)MIN(sum, UNBOUNDED);
}

static bool end_is_next(const regex_reader *in)
{
    regex_reader ahead = *in;
    count_range count;
    return end_take(&ahead) && !quantifier_read(&ahead, &count);
}

/* What the part matches away from both ends of the text. False if it looks around. */
static bool middle_find(term_store *store, const part *item, term *middle)
{
    *middle = item->kind == PART_TERM ? item->plain : TERM_NOTHING;
    if (item->kind == PART_REPEAT || item->kind == PART_LONG_REPEAT) {
        bool found = middle_find(store, item->inner, middle);
        *middle = term_repeat(store, *middle, item->count.least, item->count.most);
        return found;
    }
    if (item->kind != PART_SEQUENCE && item->kind != PART_CHOICE)
        return item->kind == PART_TERM || item->kind == PART_START || item->kind == PART_END;
    *middle = item->kind == PART_SEQUENCE ? TERM_EMPTY : TERM_NOTHING;
    for (const part *inner = item->inner; inner; inner = inner->previous) {
        term own;
        if (!term_store_charge(store, 1) || !middle_find(store, inner, &own))
            return false;
        *middle = item->kind == PART_SEQUENCE ? term_then(store, own, *middle)
                                              : term_or(store, own, *middle);
    }
    return true;
}

static bool repeat_read(regex_reader *in, part *out)
{
    count_range count;
    term middle;
    if (!atom_read(in, out))
        return false;
    layout_skip(in);
    if (!quantifier_read(in, &count))
        return true;
    /* A lazy repeat matches the same texts, but would end a terminal early. */
    if (regex_take(in, "?") && in->terminal)
        return regex_refuse(in, "a lazy repeat, which a terminal cannot have,");
    if (in->modes.lenient)
        regex_take(in, "+");
    layout_skip(in);
    if (count.least > count.most)
        return regex_refuse(in, "a repeat whose least count exceeds its most");
    if (out->kind == PART_TERM)
        out->plain = term_repeat(in->store, out->plain, count.least, count.most);
    else if (count.most <= MOST_UNROLLED)
        *out = (part){.kind = PART_REPEAT, .count = count, .inner = part_keep(in, out)};
    else if (part_width(in->store, out) == 1 && end_is_next(in))
        *out = (part){PART_RUN, charset_range_term(in->store, 0, CODE_POINT_LAST, in->style),
                      .count = count, .inner = part_keep(in, out)};
    else if (count.least <= MOST_UNROLLED && middle_find(in->store, out, &middle))
        *out = (part){PART_LONG_REPEAT, middle, .count = count, .inner = part_keep(in, out)};
    else
        return regex_refuse(in, "a long repeat of an assertion, which is not supported,");
    return true;
}

/* Gathers the parts of a sequence or a choice, with each run of plain ones on the term stack. */
typedef struct {
    part whole;
    size_t from;
} gathering;

static void gathering_link(regex_reader *in, gathering *list, part item)
{
    item.previous = list->whole.inner;
    list->whole.inner = part_keep(in, &item);
}

static part gathering_join(regex_reader *in, const gathering *list)
{
    return (part){.plain = list->whole.kind == PART_CHOICE
                               ? term_join_choice(in->store, list->from)
                               : term_join_sequence(in->store, list->from)};
}

static void gathering_add(regex_reader *in, gathering *list, part item)
{
    if (item.kind == PART_TERM) {
        term_push(in->store, item.plain);
    } else {
        gathering_link(in, list, gathering_join(in, list));
        gathering_link(in, list, item);
    }
}

static part gathering_finish(regex_reader *in, gathering *list)
{
    if (!list->whole.inner)
        return gathering_join(in, list);
    gathering_link(in, list, gathering_join(in, list));
    return list->whole;
}

static bool choice_read(regex_reader *in, part *out)
{
    gathering choice = {{.kind = PART_CHOICE}, in->store->stack_count};
    do {
        gathering sequence = {{.kind = PART_SEQUENCE}, in->store->stack_count};
        layout_skip(in);
        while (in->at < in->end && *in->at != '|' && *in->at != ')') {
            if (!repeat_read(in, out) || in->store->fault)
                return false;
            gathering_add(in, &sequence, *out);
        }
        gathering_add(in, &choice, gathering_finish(in, &sequence));
    } while (regex_take(in, "|"));
    *out = gathering_finish(in, &choice);
    return !in->store->fault;
}

bool regex_compile(term_store *store, const char *text, size_t length, regex_options options,
                   term *result, baton_error *error)
{
    regex_reader in = {.store = store,
                       .start = text,
                       .at = text,
                       .end = text + length,
                       .style = options.style,
                       .terminal = options.terminal,
                       .modes = {.generous = options.generous, .lenient = options.lenient},
                       .memory.limit_bytes = TREE_LIMIT_BYTES,
                       .error = error};
    for (const char *flag = options.flags; flag && *flag; flag++)
        flag_set(&in, *flag);
    size_t from = store->stack_count;
    part whole;
    bool read =
        choice_read(&in, &whole) && (in.at == in.end || regex_refuse(&in, "a ) without a ("));
    store->stack_count = from;
    *result = read ? regex_build(store, &whole, options) : TERM_NOTHING;
    arena_free(&in.memory);
    return read || store->fault;
}
