/* What the files that turn shapes into terms share.
 *
 * A value must have several shapes at once. combine.c multiplies their choices out into cases, in
 * which only plain keywords are left; the other files write one type's values for one case. */
#pragma once

#include "text/grammar/schema/shape.h"

/* How values are written. */
typedef struct {
    term space; /* Inside brackets. */
    term comma, colon;
    term quote;
    term raw_text; /* What quotes may hold unescaped; TERM_NOTHING where strings are JSON's. */
    bool bare_keys, sort_keys, any_order;
    bool comparable; /* term_equals can take its arrays and objects apart. */

    /* The root object may be a run of tagged members instead. */
    bool tagged, python;
    bool literals; /* Their values are Python's, with strings in quotes. */
    term before_key, after_key, after_string_key, after_value, between;
    term tagged_text;
    json_object *tagged_schema; /* Where only this tells a string from JSON; otherwise NULL. */
} notation;

typedef enum {
    ROLE_VALUE,
    ROLE_DISTINCT, /* In an item that must be unique, and is spelt so that term_equals can tell. */
    ROLE_COUNTED,  /* Some of those, without rules and in one spelling each. */
    ROLE_TAGGED_ROOT,
    ROLE_TAGGED_MEMBER, /* With the tag that comes before it. */
    ROLE_JSON_NAME,     /* A key's characters alone. */
    ROLE_RAW_NAME,
} value_role;

typedef struct {
    shape_list shapes; /* On the heap. */
    unsigned types;
    json_object *constant;
    value_role role;
    uint32_t expanded; /* The shapes before this have had their expansions added. */
} value_case;

typedef struct {
    shape_pool pool;
    term_store *store;
    notation style;
    bool lenient;
    bool thorough;          /* Takes no shortcut that leaves out values, for the value at hand... */
    bool cut_short;         /* ...or has taken one. */
    int64_t thorough_steps; /* Those that are left for being thorough... */
    int64_t thorough_floor; /* ...and the credit at which the value at hand has used them up. */
    bool ends_recursion;    /* A value that holds its own kind may hold null there. */
    bool reconciles;        /* A member or an item whose shapes contradict may have any one. */
    uint32_t depth;
    shape *anything;
    shape *root_object;  /* The demand that the root be an object. */
    term lookalikes;     /* For the tagged member that is being written. */
    const shape *blamed; /* The innermost shape that is known to have left no value. */
    bool refused;        /* `error` is filled. */
    baton_error *error;
    term any_character[SPELLING_COUNT], any_json_character;
} compiler;

/* Values that have all the shapes, of which any may be NULL. */
term value_term(compiler *c, const shape_list *shapes, value_role role);
/* The same, without keeping the result or loosening the shapes. */
term cases_term(compiler *c, shape *const *shapes, uint32_t count, value_role role);
/* For a lenient compiler, and shapes that allow no value (loosen.c). The first gives up the least
 * of a schema that contradicts itself; the second, that several agree. */
term loosened_term(compiler *c, shape *const *shapes, uint32_t count, value_role role);
term reconciled_term(compiler *c, const shape_list *shapes, value_role role);
/* Records the first error. */
void compiler_refuse(compiler *c, const shape *owner, const char *keyword, const char *cause);

/* These three are false when the case plainly has no value left. The second adds a way to fail the
 * shape, and the third what plainly follows from the shapes from `first` on (shallow_checks.c). */
bool case_add(compiler *c, value_case *own, shape *item);
bool case_negate(compiler *c, value_case *own, shape *negated);
bool case_check_shallowly(compiler *c, value_case *own, uint32_t first);
/* The shapes of the case that `whole` is made of, itself too, in the order of the document. */
shape_list case_parts(compiler *c, const value_case *own, shape *whole);
/* What follows from a shape once the rest of the case is known, or NULL (expand.c). */
shape *shape_expansion(compiler *c, const value_case *own, shape *item);
/* The keys, without quotes, that can meet the demand. */
term demand_keys_term(compiler *c, const member_demand *demand, spelling style);
/* The properties that any of the shapes lists, in the order of their declarations (order.c). */
property_list case_properties(compiler *c, const value_case *own);

term scalars_term(compiler *c, const value_case *own);
/* A string's characters, without quotes. */
term characters_term(compiler *c, const value_case *own, spelling style);
/* Texts in which the regular expression occurs; see regex_options. */
term pattern_term(compiler *c, slice pattern, spelling style, bool generous);
/* The matches of a valid expression that is a literal of the program. */
term noted_regex_term(compiler *c, const char *regex, spelling style);
/* Raw strings that could be read back as JSON which does not have the shapes. `key` is a tagged
 * member's, or NULL for one that is not listed. */
term lookalikes_term(compiler *c, const shape_list *shapes, const char *key);
term array_term(compiler *c, const value_case *own);
term object_term(compiler *c, const value_case *own);

/* Whether values may be left out to save work. */
static inline bool shortcut_take(compiler *c)
{
    c->cut_short = true;
    return !c->thorough;
}

/* The role of the members or items of a value. */
static inline value_role role_within(value_role role)
{
    return role == ROLE_DISTINCT || role == ROLE_COUNTED ? role : ROLE_VALUE;
}

static inline void count_narrow(count_range *count, count_range by)
{
    count->least = by.least > count->least ? by.least : count->least;
    count->most = by.most < count->most ? by.most : count->most;
}

/* What is left of a count after `used`, which is at most `most`. */
static inline count_range count_after(count_range count, uint32_t used)
{
    return (count_range){count.least > used ? count.least - used : 0,
                         count.most == UNBOUNDED ? UNBOUNDED : count.most - used};
}
