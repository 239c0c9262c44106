/* From a schema's JSON to shapes, by a table of keywords. A key that is not in it only annotates.
 * A schema's shape is kept as the userdata of its JSON object. */
#include <math.h>
#include <stdio.h>

#include "base/numeric.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema/shape.h"

typedef struct {
    shape_pool *pool;
    json_object *root, *base;
    bool lenient;
    uint32_t depth;   /* Of schemas. */
    uint32_t nesting; /* Of the values that they describe, from 1. */
    baton_error *error;
} reader;

typedef struct keyword keyword;

/* One keyword of one schema. */
typedef struct {
    reader *in;
    shape *owner;
    const keyword *row;
    json_object *value;
} occurrence;

struct keyword {
    const char *name;
    bool (*read)(const occurrence *at);
    size_t offset; /* Of the field that it fills, for readers that serve several. */
    bool nested;   /* Its schemas describe a member or an item. */
};

#define for_each_member(entry, object)                                                       \
    for (struct lh_entry * (entry) = lh_table_head(json_object_get_object(object)); (entry); \
         (entry) = lh_entry_next(entry))

static shape *schema_read(reader *in, json_object *source, const char *place);

static void *field_of(const occurrence *at)
{
    return (char *)at->owner + at->row->offset;
}

/* A lenient reader goes on as if the keyword were not there. */
static bool refuse(const occurrence *at, const char *cause)
{
    return at->in->lenient || error_invalid(at->in->error, NULL, "\"%s\" at %s %s", at->row->name,
                                            at->owner->place, cause);
}

static bool is_number(json_object *value)
{
    return json_object_is_type(value, json_type_int) ||
           (json_object_is_type(value, json_type_double) &&
            isfinite(json_object_get_double(value)));
}

static bool is_schema(json_object *value)
{
    return json_object_is_type(value, json_type_object) ||
           json_object_is_type(value, json_type_boolean);
}

static bool is_list_of(json_object *value, json_type type)
{
    bool is_list = json_object_is_type(value, json_type_array);
    for (size_t i = 0; is_list && i < json_object_array_length(value); i++)
        is_list = json_object_is_type(json_object_array_get_idx(value, i), type);
    return is_list;
}

static text_span key_of(const struct lh_entry *entry)
{
    return (text_span){lh_entry_k(entry), strlen(lh_entry_k(entry))};
}

/* `step` is NULL for a keyword that holds one schema. */
static shape *child_read(const occurrence *at, json_object *source, const char *step)
{
    reader *in = at->in;
    const char *place = arena_printf(&in->pool->memory, "%s/%s%s%s", at->owner->place,
                                     at->row->name, step ? "/" : "", step ? step : "");
    if (!place) {
        term_store_fail(in->pool->terms, FAULT_SIZE);
        return NULL;
    }
    in->nesting += at->row->nested;
    shape *child = schema_read(in, source, place);
    in->nesting -= at->row->nested;
    return child;
}

static bool children_read(const occurrence *at, shape_list *list)
{
    if (!json_object_is_type(at->value, json_type_array))
        return refuse(at, "must be an array of schemas");
    for (size_t i = 0; i < json_object_array_length(at->value); i++) {
        char step[24];
        snprintf(step, sizeof step, "%zu", i);
        shape *child = child_read(at, json_object_array_get_idx(at->value, i), step);
        if (!child)
            return false;
        shape_list_add(at->in->pool, list, child);
    }
    return true;
}

/* A new shape that the owner's values must have too. */
static shape *part_add(const occurrence *at)
{
    shape *part = shape_make(at->in->pool, at->owner->place, TYPE_ANY);
    shape_list_add(at->in->pool, &at->owner->all, part);
    return part;
}

/* ---- Any type ---- */

static unsigned type_named(json_object *name)
{
    static const struct {
        const char *name;
        unsigned types;
    } rows[] = {{"null", TYPE_NULL},       {"boolean", TYPE_TRUE | TYPE_FALSE},
                {"integer", TYPE_INTEGER}, {"number", TYPE_NUMBER},
                {"string", TYPE_STRING},   {"array", TYPE_ARRAY},
                {"object", TYPE_OBJECT}};
    for (size_t i = 0; i < COUNT_OF(rows) && json_object_is_type(name, json_type_string); i++) {
        if (strcmp(rows[i].name, json_object_get_string(name)) == 0)
            return rows[i].types;
    }
    return 0;
}

static bool type_read(const occurrence *at)
{
    bool is_list = json_object_is_type(at->value, json_type_array);
    unsigned types = 0;
    for (size_t i = 0; i < (is_list ? json_object_array_length(at->value) : 1); i++) {
        unsigned named = type_named(is_list ? json_object_array_get_idx(at->value, i) : at->value);
        if (!named)
            return refuse(at, "must name null, boolean, integer, number, string, array or object");
        types |= named;
    }
    at->owner->types &= types;
    return true;
}

/* The shape that only this value has. */
static shape *constant_shape(shape_pool *pool, const char *place, json_object *value)
{
    shape *made = shape_make(pool, place, TYPE_NULL);
    if (json_object_is_type(value, json_type_boolean)) {
        made->types = json_object_get_boolean(value) ? TYPE_TRUE : TYPE_FALSE;
    } else if (json_object_is_type(value, json_type_array)) {
        uint32_t count = json_object_array_length(value);
        made->types = TYPE_ARRAY;
        made->item_count = (count_range){count, count};
        for (uint32_t i = 0; i < count; i++)
            shape_list_add(pool, &made->prefix,
                           constant_shape(pool, place, json_object_array_get_idx(value, i)));
    } else if (json_object_is_type(value, json_type_object)) {
        made->types = TYPE_OBJECT;
        made->member_count.most = (uint32_t)json_object_object_length(value);
        for_each_member(entry, value) property_add(
            pool, &made->properties,
            (property){key_of(entry), constant_shape(pool, place, lh_entry_v(entry)), true});
    } else if (json_object_is_type(value, json_type_string)) {
        made->types = TYPE_STRING;
        made->constant = value;
    } else if (value) {
        long double number = constant_number(value);
        made->types = !isfinite(number)          ? 0
                      : number == floorl(number) ? TYPE_INTEGER
                                                 : TYPE_FRACTION;
        made->constant = value;
    }
    return made;
}

static bool const_read(const occurrence *at)
{
    shape_pool *pool = at->in->pool;
    shape_list_add(pool, &at->owner->all, constant_shape(pool, at->owner->place, at->value));
    return true;
}

static bool enum_read(const occurrence *at)
{
    if (!json_object_is_type(at->value, json_type_array) || !json_object_array_length(at->value))
        return refuse(at, "must be an array of at least one value");
    shape_pool *pool = at->in->pool;
    shape *part = part_add(at);
    for (size_t i = 0; i < json_object_array_length(at->value); i++)
        shape_list_add(pool, &part->any,
                       constant_shape(pool, part->place, json_object_array_get_idx(at->value, i)));
    return true;
}

static bool unsupported_read(const occurrence *at)
{
    return refuse(at, "cannot be enforced");
}

/* ---- Combinations ---- */

static bool reference_read(const occurrence *at)
{
    reader *in = at->in;
    json_object *outer = in->base, *base = outer, *target;
    if (!json_object_is_type(at->value, json_type_string))
        return refuse(at, "must be a string");
    const char *reference = json_object_get_string(at->value);
    if (!reference_resolve(in->pool->terms, in->root, reference, &base, &target) ||
        !is_schema(target))
        return refuse(at, "points to no schema in this document");
    in->base = base;
    shape *found = schema_read(in, target, reference);
    in->base = outer;
    if (found && found->reading_at_nesting == in->nesting)
        return refuse(at, "leads back to itself without entering a member or an item");
    if (found)
        shape_list_add(in->pool, &at->owner->all, found);
    return found != NULL;
}

static bool all_read(const occurrence *at)
{
    return children_read(at, &at->owner->all);
}

static bool any_read(const occurrence *at)
{
    if (json_object_is_type(at->value, json_type_array) && !json_object_array_length(at->value))
        return refuse(at, "must hold at least one schema");
    return children_read(at, &part_add(at)->any);
}

static bool one_read(const occurrence *at)
{
    shape_pool *pool = at->in->pool;
    uint32_t parts = at->owner->all.count;
    if (!any_read(at) || pool->terms->fault)
        return false;
    if (at->owner->all.count == parts)
        return true;
    shape_list *branches = &at->owner->all.items[parts]->any, negations = {0};
    for (uint32_t i = 0; i < branches->count; i++)
        shape_list_add(pool, &negations, shape_not(pool, branches->items[i]));
    for (uint32_t i = 0; i < branches->count && term_store_charge(pool->terms, branches->count);
         i++) {
        shape *only = shape_make(pool, at->owner->place, TYPE_ANY);
        for (uint32_t other = 0; other < branches->count; other++)
            shape_list_add(pool, &only->all,
                           other == i ? branches->items[i] : negations.items[other]);
        branches->items[i] = only;
    }
    return true;
}

static bool single_read(const occurrence *at)
{
    if (!is_schema(at->value))
        return refuse(at, "must be a schema");
    shape **field = field_of(at);
    *field = child_read(at, at->value, NULL);
    return *field != NULL;
}

/* `then` and `otherwise` may be NULL. */
static void condition_add(const occurrence *at, shape *condition, shape *then, shape *otherwise)
{
    shape_pool *pool = at->in->pool;
    shape *part = part_add(at);
    shape *cases[2][2] = {{condition, then}, {shape_not(pool, condition), otherwise}};
    for (size_t i = 0; i < 2; i++) {
        shape *both = shape_make(pool, part->place, TYPE_ANY);
        for (size_t j = 0; j < 2 && cases[i][j]; j++)
            shape_list_add(pool, &both->all, cases[i][j]);
        shape_list_add(pool, &part->any, both);
    }
}

static bool if_read(const occurrence *at)
{
    static const keyword rows[] = {{.name = "if"}, {.name = "then"}, {.name = "else"}};
    shape *parts[COUNT_OF(rows)] = {0};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        occurrence own = {at->in, at->owner, &rows[i],
                          json_member(at->owner->source, rows[i].name)};
        parts[i] = own.value ? child_read(&own, own.value, NULL) : NULL;
        if (own.value && !parts[i])
            return false;
    }
    if (parts[0] && (parts[1] || parts[2]))
        condition_add(at, parts[0], parts[1], parts[2]);
    return true;
}

/* ---- Numbers and strings ---- */

static bool bound_read(const occurrence *at)
{
    bool is_low = at->row->offset == offsetof(shape, range.low), excludes = *at->row->name == 'e';
    if (excludes && json_object_is_type(at->value, json_type_boolean))
        return true; /* Draft 4's, which is read with its bound. */
    if (!is_number(at->value))
        return refuse(at, "must be a number");
    json_object *flag =
        json_member(at->owner->source, is_low ? "exclusiveMinimum" : "exclusiveMaximum");
    excludes |= json_object_is_type(flag, json_type_boolean) && json_object_get_boolean(flag);
    long double bound = constant_number(at->value), *field = field_of(at);
    if (excludes)
        bound = is_low ? number_above(bound) : number_below(bound);
    *field = is_low ? MAX(*field, bound) : MIN(*field, bound);
    return true;
}

static bool step_read(const occurrence *at)
{
    return (is_number(at->value) &&
            number_step_from(json_object_get_double(at->value), &at->owner->step)) ||
           refuse(at, "must be a positive number of at most nine digits");
}

static bool count_read(const occurrence *at)
{
    long double count = is_number(at->value) ? constant_number(at->value) : -1;
    if (count < 0 || count != floorl(count))
        return refuse(at, "must be an integer, 0 or more");
    *(uint32_t *)field_of(at) = (uint32_t)MIN(count, UNBOUNDED);
    return true;
}

/* `*usable` is false for one that a lenient reader skips. */
static bool regex_check(const occurrence *at, text_span text, bool *usable)
{
    baton_error cause;
    term unused;
    *usable = regex_compile(at->in->pool->terms, text.bytes, text.length,
                            (regex_options){.style = SPELLING_JSON}, &unused, &cause);
    if (!*usable)
        error_prepend(&cause, "cannot be enforced");
    return *usable || refuse(at, cause.message);
}

static bool pattern_read(const occurrence *at)
{
    if (!json_object_is_type(at->value, json_type_string))
        return refuse(at, "must be a string");
    bool usable, read = regex_check(at, constant_text(at->value), &usable);
    if (usable)
        at->owner->pattern = constant_text(at->value);
    return read;
}

static bool format_read(const occurrence *at)
{
    if (json_object_is_type(at->value, json_type_string))
        at->owner->format = format_find(json_object_get_string(at->value));
    return true;
}

static bool encoding_read(const occurrence *at)
{
    if (!at->owner->format && json_object_is_type(at->value, json_type_string) &&
        strcmp(json_object_get_string(at->value), "base64") == 0)
        at->owner->format = format_find("base64");
    return true;
}

/* ---- Arrays and objects ---- */

static bool prefix_read(const occurrence *at)
{
    return children_read(at, &at->owner->prefix);
}

static bool items_read(const occurrence *at)
{
    return json_object_is_type(at->value, json_type_array) ? prefix_read(at) : single_read(at);
}

static bool additional_items_read(const occurrence *at)
{
    return !json_object_is_type(json_member(at->owner->source, "items"), json_type_array) ||
           single_read(at);
}

static bool unique_read(const occurrence *at)
{
    if (!json_object_is_type(at->value, json_type_boolean))
        return refuse(at, "must be true or false");
    at->owner->unique = json_object_get_boolean(at->value);
    return true;
}

/* With nothing combined in, what is unevaluated is what is additional. */
static bool unevaluated_read(const occurrence *at)
{
    if (*(shape **)field_of(at) ||
        (json_object_is_type(at->value, json_type_boolean) && json_object_get_boolean(at->value)))
        return true;
    return at->owner->all.count == 0 ? single_read(at)
                                     : refuse(at, "cannot be enforced beside other schemas");
}

static bool properties_read(const occurrence *at)
{
    if (!json_object_is_type(at->value, json_type_object))
        return refuse(at, "must be an object of schemas");
    property_list *list = field_of(at);
    for_each_member(entry, at->value)
    {
        bool usable = true;
        if (list == &at->owner->pattern_properties && !regex_check(at, key_of(entry), &usable))
            return false;
        shape *value = child_read(at, lh_entry_v(entry), lh_entry_k(entry));
        if (!value)
            return false;
        if (usable)
            property_add(at->in->pool, list, (property){key_of(entry), value, false});
    }
    at->owner->lists_properties |= list->count > 0;
    return true;
}

static void names_require(shape_pool *pool, shape *owner, json_object *names)
{
    for (size_t i = 0; i < json_object_array_length(names); i++) {
        text_span name = constant_text(json_object_array_get_idx(names, i));
        property *known = property_find(pool, &owner->properties, name);
        if (known)
            known->required = true;
        else
            property_add(pool, &owner->properties, (property){name, NULL, true});
    }
}

static bool required_read(const occurrence *at)
{
    if (!is_list_of(at->value, json_type_string))
        return refuse(at, "must be an array of strings");
    names_require(at->in->pool, at->owner, at->value);
    return true;
}

static bool dependencies_read(const occurrence *at)
{
    if (!json_object_is_type(at->value, json_type_object))
        return refuse(at, "must be an object");
    shape_pool *pool = at->in->pool;
    const char *place = at->owner->place;
    for_each_member(entry, at->value)
    {
        bool lists_names = is_list_of(lh_entry_v(entry), json_type_string);
        shape *then = lists_names ? shape_make(pool, place, TYPE_ANY)
                                  : child_read(at, lh_entry_v(entry), lh_entry_k(entry));
        if (!then)
            return false;
        if (lists_names)
            names_require(pool, then, lh_entry_v(entry));
        condition_add(at, shape_with_property(pool, place, key_of(entry), NULL), then, NULL);
    }
    return true;
}

/* In the order of reading: `required` needs `properties`, and the unevaluated need all others. */
static const keyword keywords[] = {
    {"type", type_read, 0, false},
    {"$ref", reference_read, 0, false},
    {"allOf", all_read, 0, false},
    {"const", const_read, 0, false},
    {"enum", enum_read, 0, false},
    {"anyOf", any_read, 0, false},
    {"oneOf", one_read, 0, false},
    {"not", single_read, offsetof(shape, negated), false},
    {"if", if_read, 0, false},
    {"minimum", bound_read, offsetof(shape, range.low), false},
    {"maximum", bound_read, offsetof(shape, range.high), false},
    {"exclusiveMinimum", bound_read, offsetof(shape, range.low), false},
    {"exclusiveMaximum", bound_read, offsetof(shape, range.high), false},
    {"multipleOf", step_read, 0, false},
    {"minLength", count_read, offsetof(shape, length.least), false},
    {"maxLength", count_read, offsetof(shape, length.most), false},
    {"pattern", pattern_read, 0, false},
    {"format", format_read, 0, false},
    {"contentEncoding", encoding_read, 0, false},
    {"minItems", count_read, offsetof(shape, item_count.least), false},
    {"maxItems", count_read, offsetof(shape, item_count.most), false},
    {"prefixItems", prefix_read, 0, true},
    {"items", items_read, offsetof(shape, other_items), true},
    {"additionalItems", additional_items_read, offsetof(shape, other_items), true},
    {"uniqueItems", unique_read, 0, false},
    {"minProperties", count_read, offsetof(shape, member_count.least), false},
    {"maxProperties", count_read, offsetof(shape, member_count.most), false},
    {"properties", properties_read, offsetof(shape, properties), true},
    {"required", required_read, 0, false},
    {"patternProperties", properties_read, offsetof(shape, pattern_properties), true},
    {"additionalProperties", single_read, offsetof(shape, other_properties), true},
    {"propertyNames", single_read, offsetof(shape, names), true},
    {"dependencies", dependencies_read, 0, false},
    {"dependentRequired", dependencies_read, 0, false},
    {"dependentSchemas", dependencies_read, 0, false},
    {"unevaluatedItems", unevaluated_read, offsetof(shape, other_items), true},
    {"unevaluatedProperties", unevaluated_read, offsetof(shape, other_properties), true},
    {"contains", unsupported_read, 0, false},
    {"$dynamicRef", unsupported_read, 0, false},
    {"$recursiveRef", unsupported_read, 0, false},
};

static const keyword *keyword_find(const char *key)
{
    for (size_t i = 0; i < COUNT_OF(keywords); i++) {
        if (keywords[i].name[0] == key[0] && strcmp(keywords[i].name, key) == 0)
            return &keywords[i];
    }
    return NULL;
}

bool keyword_asserts(const char *key)
{
    return keyword_find(key) != NULL;
}

/* A keyword that is null counts as absent, as Go's encoder writes them, except for `const`. */
static bool keywords_read(reader *in, shape *owner)
{
    _Static_assert(COUNT_OF(keywords) <= 64, "a bit for each keyword");
    uint64_t present = 0;
    for_each_member(entry, owner->source)
    {
        const keyword *row = keyword_find(lh_entry_k(entry));
        if (row && (lh_entry_v(entry) || row->read == const_read))
            present |= UINT64_C(1) << (row - keywords);
    }
    for (size_t i = 0; i < COUNT_OF(keywords); i++) {
        if (!(present >> i & 1))
            continue;
        occurrence at = {in, owner, &keywords[i], json_member(owner->source, keywords[i].name)};
        if (!keywords[i].read(&at) || in->pool->terms->fault)
            return false;
    }
    return true;
}

static shape *schema_read(reader *in, json_object *source, const char *place)
{
    if (!is_schema(source) && !in->lenient) {
        error_invalid(in->error, NULL, "the schema at %s must be an object, true or false", place);
        return NULL;
    }
    if (!json_object_is_type(source, json_type_object)) {
        bool allows = !is_schema(source) || json_object_get_boolean(source);
        return shape_make(in->pool, place, allows ? TYPE_ANY : 0);
    }
    shape *made = json_object_get_userdata(source);
    if (made)
        return made;
    made = shape_make(in->pool, place, TYPE_ANY);
    if (in->depth >= SHAPE_MAX_DEPTH)
        term_store_fail(in->pool->terms, FAULT_DEPTH);
    if (in->pool->terms->fault)
        return NULL;
    json_object_set_userdata(source, made, NULL);
    made->source = source;
    made->reading_at_nesting = in->nesting;
    json_object *outer = in->base;
    in->base = reference_is_base(source) ? source : outer;
    in->depth++;
    bool read = keywords_read(in, made);
    in->depth--;
    in->base = outer;
    made->reading_at_nesting = 0;
    return read ? made : NULL;
}

shape *shape_read(shape_pool *pool, json_object *root, bool lenient, baton_error *error)
{
    reader in = {pool, root, root, lenient, 0, 1, error};
    return schema_read(&in, root, "#");
}
