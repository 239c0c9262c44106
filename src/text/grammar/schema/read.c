/* From a schema's JSON to shapes, by tables of keywords: here, those that apply to any value. A key
 * that is in no table only annotates. A schema's shape is kept as the userdata of its JSON object.
 */
#include <math.h>
#include <stdio.h>

#include "base/numeric.h"
#include "text/grammar/schema/keywords.h"
#include "text/json_schema/repair.h"

enum {
    MOST_PLAIN_CONSTANTS = 256
};

static shape *schema_read(schema_reader *in, json_object *source, const char *place);

static void keyword_skip(const occurrence *at)
{
    at->owner->relaxed = true;
    if (at->row->traits & KEYWORD_MEMBERS)
        shape_open(at->in->pool, at->owner);
}

bool keyword_refuse(const occurrence *at, const char *cause)
{
    keyword_skip(at);
    return at->in->options.lenient || error_invalid(at->in->error, NULL, "\"%s\" at %s %s",
                                                    at->row->name, at->owner->place, cause);
}

static bool is_schema(json_object *value)
{
    return json_object_is_type(value, json_type_object) ||
           json_object_is_type(value, json_type_boolean);
}

shape *keyword_read_child(const occurrence *at, json_object *source, const char *step)
{
    schema_reader *in = at->in;
    const char *place = arena_printf(&in->pool->memory, "%s/%s%s%s", at->owner->place,
                                     at->row->name, step ? "/" : "", step ? step : "");
    if (!place) {
        term_store_fail(in->pool->terms, FAULT_SIZE);
        return NULL;
    }
    schema_reader inner = *in;
    if (at->row->traits & KEYWORD_NESTED) {
        inner.nesting++;
        inner.plain = in->options.plain;
    }
    return schema_read(&inner, source, place);
}

bool keyword_read_children(const occurrence *at, shape_list *list)
{
    if (!json_object_is_type(at->value, json_type_array))
        return keyword_refuse(at, "must be an array of schemas");
    for (size_t i = 0; i < json_object_array_length(at->value); i++) {
        char step[24];
        snprintf(step, sizeof step, "%zu", i);
        shape *child = keyword_read_child(at, json_object_array_get_idx(at->value, i), step);
        if (!child)
            return false;
        shape_list_add(at->in->pool, list, child);
    }
    return true;
}

shape *keyword_add_part(const occurrence *at)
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
            return keyword_refuse(
                at, "must name null, boolean, integer, number, string, array or object");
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
        return keyword_refuse(at, "must be an array of at least one value");
    if (at->in->plain && json_object_array_length(at->value) > MOST_PLAIN_CONSTANTS)
        return keyword_refuse(at, "is too long");
    shape_pool *pool = at->in->pool;
    shape *part = keyword_add_part(at);
    for (size_t i = 0; i < json_object_array_length(at->value); i++)
        shape_list_add(pool, &part->any,
                       constant_shape(pool, part->place, json_object_array_get_idx(at->value, i)));
    return true;
}

/* ---- Combinations ---- */

static bool reference_read(const occurrence *at)
{
    schema_reader *in = at->in;
    json_object *outer = in->base, *base = outer, *target;
    if (!json_object_is_type(at->value, json_type_string))
        return keyword_refuse(at, "must be a string");
    const char *reference = json_object_get_string(at->value);
    if (!document_resolve(in->document, reference, &base, &target) || !is_schema(target))
        return keyword_refuse(at, "points to no schema in this document");
    in->base = base;
    shape *found = schema_read(in, target, reference);
    in->base = outer;
    if (found && found->reading_at_nesting == in->nesting)
        return keyword_refuse(at, "leads back to itself without entering a member or an item");
    if (found)
        shape_list_add(in->pool, &at->owner->all, found);
    return found != NULL;
}

/* Where there is one base, the way to a dynamic reference cannot change its target. */
static bool dynamic_reference_read(const occurrence *at)
{
    return document_has_one_base(at->in->document)
               ? reference_read(at)
               : keyword_refuse(at, "cannot be enforced where a schema within has an $id");
}

static bool all_read(const occurrence *at)
{
    return keyword_read_children(at, &at->owner->all);
}

static bool any_read(const occurrence *at)
{
    if (json_object_is_type(at->value, json_type_array) && !json_object_array_length(at->value))
        return keyword_refuse(at, "must hold at least one schema");
    return keyword_read_children(at, &keyword_add_part(at)->any);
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

bool keyword_read_single(const occurrence *at)
{
    if (!is_schema(at->value) && !at->in->options.lenient)
        return keyword_refuse(at, "must be a schema");
    shape **field = field_of(at);
    *field = keyword_read_child(at, at->value, NULL);
    return *field != NULL;
}

void keyword_add_condition(const occurrence *at, shape *condition, shape *then, shape *otherwise)
{
    shape_pool *pool = at->in->pool;
    shape *part = keyword_add_part(at);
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
        parts[i] = own.value ? keyword_read_child(&own, own.value, NULL) : NULL;
        if (own.value && !parts[i])
            return false;
    }
    if (parts[0] && (parts[1] || parts[2]))
        keyword_add_condition(at, parts[0], parts[1], parts[2]);
    return true;
}

/* In the order of reading, which is also that of the properties that they bring. */
static const keyword keywords[] = {
    {"type", type_read, 0, KEYWORD_PLAIN},
    {"$ref", reference_read, 0, KEYWORD_PLAIN | KEYWORD_MEMBERS},
    {"$dynamicRef", dynamic_reference_read, 0, KEYWORD_MEMBERS},
    {"$recursiveRef", dynamic_reference_read, 0, KEYWORD_MEMBERS},
    {"allOf", all_read, 0, KEYWORD_MEMBERS},
    {"const", const_read, 0, 0},
    {"enum", enum_read, 0, KEYWORD_PLAIN},
    {"anyOf", any_read, 0, KEYWORD_MEMBERS},
    {"oneOf", one_read, 0, KEYWORD_MEMBERS},
    {"not", keyword_read_single, offsetof(shape, negated), 0},
    {"if", if_read, 0, KEYWORD_MEMBERS},
};

static const keyword *keyword_at(size_t index)
{
    return index < COUNT_OF(keywords) ? &keywords[index]
                                      : &typed_keywords[index - COUNT_OF(keywords)];
}

/* The index for keyword_at, or -1. */
static int keyword_find(const char *key)
{
    for (size_t i = 0; i < COUNT_OF(keywords) + typed_keyword_count; i++) {
        const char *name = keyword_at(i)->name;
        if (name[0] == key[0] && strcmp(name, key) == 0)
            return (int)i;
    }
    return -1;
}

bool keyword_asserts(const char *key)
{
    return keyword_find(key) >= 0;
}

/* Bits, by keyword_find. */
typedef struct {
    uint64_t present, before_properties;
} keyword_set;

/* A keyword that is null counts as absent, as Go's encoder writes them, except for `const`. */
static keyword_set keywords_gather(const schema_reader *in, json_object *source)
{
    keyword_set set = {0};
    bool alone = in->document->ignores_siblings && json_member_string(source, "$ref");
    for_each_member(entry, source)
    {
        const char *key = lh_entry_k(entry);
        int index = alone && strcmp(key, "$ref") != 0 ? -1 : keyword_find(key);
        if (strcmp(key, "properties") == 0)
            set.before_properties = set.present;
        if (index >= 0 && (lh_entry_v(entry) || keyword_at(index)->read == const_read))
            set.present |= UINT64_C(1) << index;
    }
    return set;
}

static bool keywords_read(schema_reader *in, shape *owner)
{
    keyword_set set = keywords_gather(in, owner->source);
    for (size_t i = 0; set.present >> i; i++) {
        if (!(set.present >> i & 1))
            continue;
        const keyword *row = keyword_at(i);
        occurrence at = {in, owner, row, json_member(owner->source, row->name)};
        if (in->plain && !(row->traits & KEYWORD_PLAIN))
            keyword_skip(&at);
        else if (!row->read(&at) || in->pool->terms->fault)
            return false;
        if (set.before_properties >> i & 1 &&
            (row->read == reference_read || row->read == all_read))
            owner->leading_parts = owner->all.count;
    }
    return true;
}

/* The pool keeps the schema, which it takes over. */
static bool source_keep(shape_pool *pool, json_object *source)
{
    if (!pool->sources)
        pool->sources = json_object_new_array();
    if (pool->sources)
        return json_adopt(pool->sources, NULL, source, NULL) ||
               term_store_fail(pool->terms, FAULT_MEMORY);
    json_object_put(source);
    return term_store_fail(pool->terms, FAULT_MEMORY);
}

static bool source_attach(schema_reader *in, shape *owner, json_object *source)
{
    if (json_object_is_type(source, json_type_object)) {
        if (!source_keep(in->pool, json_object_get(source)))
            return false;
        json_object_set_userdata(source, owner, NULL);
    }
    owner->source = in->options.lenient ? schema_repair(source) : json_object_get(source);
    return source_keep(in->pool, owner->source);
}

static bool shape_fill(schema_reader *in, shape *made, json_object *source)
{
    const schema_reader outer = *in;
    const char *plain_place = in->options.plain_place;
    shape_cost before = shape_pool_reserves(in->pool);
    made->reading_at_nesting = in->nesting;
    in->plain |= plain_place && strcmp(plain_place, made->place) == 0;
    in->base = document_is_base(in->document, source) ? source : in->base;
    in->depth++;
    bool read = source_attach(in, made, source) && keywords_read(in, made);
    *in = outer;
    made->reading_at_nesting = 0;
    shape_pool_account(in->pool, made->place, before);
    return read;
}

static shape *schema_read(schema_reader *in, json_object *source, const char *place)
{
    if (!is_schema(source) && !in->options.lenient) {
        error_invalid(in->error, NULL, "the schema at %s must be an object, true or false", place);
        return NULL;
    }
    if (json_object_is_type(source, json_type_boolean))
        return shape_make(in->pool, place, json_object_get_boolean(source) ? TYPE_ANY : 0);
    if (json_object_is_type(source, json_type_object) && json_object_get_userdata(source))
        return json_object_get_userdata(source);
    shape *made = shape_make(in->pool, place, TYPE_ANY);
    made->relaxed = in->depth >= SHAPE_MAX_DEPTH ||
                    (in->options.most_nesting && in->nesting > in->options.most_nesting);
    if (made->relaxed && !in->options.lenient)
        term_store_fail(in->pool->terms, FAULT_DEPTH);
    return !in->pool->terms->fault && (made->relaxed || shape_fill(in, made, source)) ? made : NULL;
}

shape *shape_read(shape_pool *pool, json_object *root, read_options options, baton_error *error)
{
    schema_document document = document_open(pool, root);
    schema_reader in = {pool, &document, root, options, options.plain, 0, 1, error};
    return schema_read(&in, root, "#");
}
