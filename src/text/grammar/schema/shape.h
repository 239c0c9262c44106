/* A schema as it has been read. References are pointers, so shapes may form cycles. Every
 * combination is reduced to three: all of, any of, and not. */
#pragma once

#include "base/arena.h"
#include "base/json_reader.h"
#include "text/grammar/schema/formats.h"
#include "text/grammar/term/charset.h"
#include "text/grammar/term/number.h"
#include "text/grammar/tokens/marked.h"

#define SHAPE_MAX_DEPTH 400

typedef enum {
    TYPE_NULL = 1,
    TYPE_TRUE = 2,
    TYPE_FALSE = 4,
    TYPE_INTEGER = 8,
    TYPE_FRACTION = 16,
    TYPE_STRING = 32,
    TYPE_ARRAY = 64,
    TYPE_OBJECT = 128,
    TYPE_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
    TYPE_ANY = 255,
} value_types;

typedef struct shape shape;

typedef struct {
    shape **items;
    uint32_t count, capacity;
} shape_list;

typedef struct {
    slice name;   /* A regular expression in `pattern_properties`. */
    shape *value; /* NULL for a name that is only required. */
    bool required;
} property;

typedef struct {
    property *items;
    uint32_t count, capacity;
} property_list;

/* So many of the items from `from` on must have a shape. */
typedef struct {
    shape *wanted; /* NULL for no demand. */
    shape *unwanted;
    count_range count;
    uint32_t from;
} item_demand;

typedef enum {
    DEMAND_NONE,
    DEMAND_ANY,      /* Some member must have such a key and value. */
    DEMAND_UNLISTED, /* It must be one that no shape lists. */
} demand_kind;

typedef struct {
    demand_kind kind;
    shape *key, *value;
    const property_list *other_than; /* May be NULL. Those that have a value. */
} member_demand;

/* A NULL shape allows anything.
 * NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): fields are grouped by JSON type. */
struct shape {
    uint32_t id;
    const char *place;   /* A JSON pointer. */
    json_object *source; /* NULL for a shape that was derived. */
    uint8_t types;
    bool relaxed; /* It lacks some of its source's keywords, so any value may fail those. */

    json_object *constant; /* A string or a number. */
    bool inverted;         /* The value must miss `constant`, `pattern` or `step`. */

    number_range range;
    number_step step;

    count_range length;
    slice pattern;
    const string_format *format;

    count_range item_count;
    shape_list prefix;
    shape *other_items;
    shape *unevaluated_items;
    item_demand contains;
    bool unique;

    count_range member_count;
    property_list properties;
    property_list pattern_properties;
    shape *other_properties;
    shape *unevaluated_properties;
    shape *names;
    member_demand demand;
    bool lists_properties; /* Generate no others unless some shape asks for them. */

    shape_list all;
    uint32_t leading_parts; /* Those of `all` that the source has before its properties. */
    shape_list any;         /* No constraint when it is empty. */
    shape *negated;
    bool last_resort; /* A branch that is taken only where no other leaves a value. */

    shape *negation, *complement; /* Made on first use. */
    struct compiled *compiled;    /* The combinations whose newest shape this is. */
    bool unvisited;               /* For case_parts. */
    uint32_t reading_at_nesting;  /* Not 0 while it is being read. */
};

typedef struct {
    int64_t steps, terms;
} shape_cost;

/* Owns the shapes of one schema. A failure to allocate fails `terms`, and yields `spare`. */
typedef struct {
    term_store *terms;
    arena memory;
    uint32_t count;
    shape spare;
    json_object *sources; /* An array of those that were read, and of their repairs. */
    /* The place of the innermost schema that took over half of the `allowance` and then failed. */
    const char *culprit;
    shape_cost allowance;
} shape_pool;

void shape_pool_free(shape_pool *pool);
/* Zeroed. NULL on failure. */
void *shape_pool_alloc(shape_pool *pool, size_t count, size_t item_size);
/* What the store has left. */
shape_cost shape_pool_reserves(const shape_pool *pool);
/* Call it when done with a schema, with the reserves from before. */
void shape_pool_account(shape_pool *pool, const char *place, shape_cost before);

/* A shape that allows any value of these types. */
shape *shape_make(shape_pool *pool, const char *place, unsigned types);
void shape_list_add(shape_pool *pool, shape_list *list, shape *item);
void property_add(shape_pool *pool, property_list *list, property item);
property *property_find(shape_pool *pool, const property_list *list, slice name);
/* Generates members that it does not list, unless it forbids them. */
void shape_open(shape_pool *pool, shape *owner);
shape *shape_not(shape_pool *pool, shape *negated);
/* Objects that have the property, or that lack it. */
shape *shape_with_property(shape_pool *pool, const char *place, slice name, shape *value);
shape *shape_without_property(shape_pool *pool, const char *place, slice name);
/* Values that fail the shape, with `negated` only further down. Those that could only fail by a
 * format, a duplicate or what is unevaluated are left out. */
shape *shape_complement(shape_pool *pool, shape *original);

long double constant_number(json_object *number);
slice constant_text(json_object *string);
bool constants_equal(json_object *a, json_object *b);

/* How much of a schema is read. A plain schema keeps only the keywords that cost little. */
typedef struct {
    bool lenient;            /* Repairs or skips the keywords that would be errors. */
    bool plain;              /* All schemas are. */
    const char *plain_place; /* This one is. May be NULL. */
    uint32_t most_nesting;   /* Deeper values may be anything; the root's is 1. 0 for no limit. */
} read_options;

/* Reads all that the root can reach. */
shape *shape_read(shape_pool *pool, json_object *root, read_options options, baton_error *error);
/* Whether the key is a keyword that restricts values. */
bool keyword_asserts(const char *key);
