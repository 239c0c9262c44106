/* Filters, tests, methods and functions: constant tables, each ending in a row of zeros. */
#pragma once

#include "text/jinja/values/render.h"

enum {
    MAX_PARAMETERS = 4
};

typedef struct {
    value self;               /* What is filtered or tested, or a method's owner. */
    value at[MAX_PARAMETERS]; /* By parameter; VALUE_ABSENT if left out. */
    const list *rest;         /* With the parameters "*": all that are positional, */
    const list *named;        /* and a dict of the others. */
    int variant;
} arguments;

typedef struct builtin {
    const char *name;
    value (*apply)(render *run, const arguments *given);
    const char *parameters; /* Such as "old new count?", where the last is optional; or "*". */
    int variant;            /* Tells apart the rows that share a function. */
} builtin;

extern const builtin global_functions[];
extern const builtin string_methods[];
extern const builtin list_methods[];
extern const builtin tuple_methods[];
extern const builtin dict_methods[];
extern const builtin loop_methods[];
extern const builtin scalar_filters[];
extern const builtin sequence_filters[];
extern const builtin predicates[]; /* What Jinja calls tests. */

/* Each is NULL if there is none. */
const builtin *builtin_find(const builtin *table, text name);
const builtin *filter_find(text name);
const builtin *predicate_find(text name);
const builtin *method_find(value_kind owner, text name);

/* A function value that gets `self` when it is called. */
value builtin_bound(render *run, const builtin *function, value self);
value builtin_call(render *run, const builtin *function, value self, const list *positional,
                   const list *named);

/* ---- string_methods.c: what filters share with methods ---- */

/* Joins the items as they print. */
text string_join(render *run, text separator, const list *items);
/* A negative `limit` means none. */
list *string_split(render *run, value string, text separator, int64_t limit);
list *string_lines(render *run, value string, bool keep_ends);
text string_replace(render *run, text string, text old, text replacement, int64_t limit);
/* Whether it has cased characters, all of them CASE_LOWER or all CASE_UPPER. */
bool string_has_case(render *run, text string, text_case wanted);
