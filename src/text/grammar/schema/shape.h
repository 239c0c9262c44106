/* A schema as it has been read. References are pointers, so shapes may form cycles. Every
 * combination is reduced to three: all of, any of, and not. */
#pragma once

#include "base/arena.h"
#include "base/json_reader.h"
#include "text/grammar/charset.h"
#include "text/grammar/formats.h"
#include "text/grammar/marked.h"
#include "text/grammar/number.h"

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
    text_span name; /* A regular expression in `pattern_properties`. */
    shape *value;   /* NULL for a name that is only required. */
    bool required;
} property;

typedef struct {
    property *items;
    uint32_t count, capacity;
} property_list;

/* A NULL shape allows anything.
 * NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): fields are grouped by JSON type. */
struct shape {
    uint32_t id;
    const char *place;   /* A JSON pointer. */
    json_object *source; /* NULL for a shape that was derived. */
    uint8_t types;

    json_object *constant; /* A string or a number. */
    bool inverted;         /* The value must differ from `constant`, or not match `pattern`. */

    number_range range;
    number_step step;

    count_range length;
    text_span pattern;
    const string_format *format;

    count_range item_count;
    shape_list prefix;
    shape *other_items;
    bool unique;

    count_range member_count;
    property_list properties;
    property_list pattern_properties;
    shape *other_properties;
    shape *names;
    bool lists_properties; /* Generate no others unless some shape asks for them. */

    shape_list all;
    shape_list any; /* No constraint when it is empty. */
    shape *negated;

    shape *complement;           /* Made on first use. */
    struct compiled *compiled;   /* The combinations whose newest shape this is. */
    uint32_t reading_at_nesting; /* Not 0 while it is being read. */
};

/* Owns the shapes of one schema. A failure to allocate fails `terms`, and yields `spare`. */
typedef struct {
    term_store *terms;
    arena memory;
    uint32_t count;
    shape spare;
} shape_pool;

/* A shape that allows any value of these types. */
shape *shape_make(shape_pool *pool, const char *place, unsigned types);
void shape_list_add(shape_pool *pool, shape_list *list, shape *item);
void property_add(shape_pool *pool, property_list *list, property item);
property *property_find(shape_pool *pool, const property_list *list, text_span name);
shape *shape_not(shape_pool *pool, shape *negated);
/* Objects that have the property, or that lack it. */
shape *shape_with_property(shape_pool *pool, const char *place, text_span name, shape *value);
shape *shape_without_property(shape_pool *pool, const char *place, text_span name);
/* Values that fail the shape, with `negated` only further down. Those that could only fail by a
 * format, a step, a duplicate or an unlisted member or item are left out. */
shape *shape_complement(shape_pool *pool, shape *original);

long double constant_number(json_object *number);
text_span constant_text(json_object *string);
bool constants_equal(json_object *a, json_object *b);

/* Reads all that the root can reach. `lenient` skips the keywords that would be errors. */
shape *shape_read(shape_pool *pool, json_object *root, bool lenient, baton_error *error);
/* Whether the key is a keyword that restricts values. */
bool keyword_asserts(const char *key);
/* The target of a $ref, and the schema that references within it start from. */
bool reference_resolve(term_store *store, json_object *root, const char *reference,
                       json_object **base, json_object **target);
/* Whether the schema is the start for references within it. */
bool reference_is_base(json_object *schema);
