/* The keywords that restrict the values of one type, and let all others pass. */
#include <math.h>

#include "base/numeric.h"
#include "text/grammar/schema/keywords.h"
#include "text/grammar/term/regex.h"

static bool is_number(json_object *value)
{
    return json_object_is_type(value, json_type_int) ||
           (json_object_is_type(value, json_type_double) &&
            isfinite(json_object_get_double(value)));
}

static bool is_list_of(json_object *value, json_type type)
{
    bool is_list = json_object_is_type(value, json_type_array);
    for (size_t i = 0; is_list && i < json_object_array_length(value); i++)
        is_list = json_object_is_type(json_object_array_get_idx(value, i), type);
    return is_list;
}

/* ---- Numbers and strings ---- */

static bool bound_read(const occurrence *at)
{
    bool is_low = at->row->offset == offsetof(shape, range.low), excludes = *at->row->name == 'e';
    if (excludes && json_object_is_type(at->value, json_type_boolean))
        return true; /* Draft 4's, which is read with its bound. */
    if (!is_number(at->value))
        return keyword_refuse(at, "must be a number");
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
           keyword_refuse(at, "must be a positive number of at most nine digits");
}

static bool count_read(const occurrence *at)
{
    long double count = is_number(at->value) ? constant_number(at->value) : -1;
    if (count < 0 || count != floorl(count))
        return keyword_refuse(at, "must be an integer, 0 or more");
    *(uint32_t *)field_of(at) = (uint32_t)MIN(count, UNBOUNDED);
    return true;
}

/* A lenient reader asks for no `cause`, and learns whether it can match more instead. */
static bool regex_check(const occurrence *at, slice text, baton_error *cause)
{
    term unused;
    regex_options options = {.style = SPELLING_JSON, .lenient = !cause};
    if (regex_compile(at->in->pool->terms, text.bytes, text.length, options, &unused, cause))
        return true;
    if (cause)
        error_prepend(cause, "cannot be enforced");
    return false;
}

static bool pattern_read(const occurrence *at)
{
    if (!json_object_is_type(at->value, json_type_string))
        return keyword_refuse(at, "must be a string");
    slice text = constant_text(at->value);
    baton_error cause;
    bool exact = regex_check(at, text, &cause);
    if (!exact && !keyword_refuse(at, cause.message))
        return false;
    if (exact || regex_check(at, text, NULL))
        at->owner->pattern = text;
    return true;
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
    return keyword_read_children(at, &at->owner->prefix);
}

static bool items_read(const occurrence *at)
{
    return json_object_is_type(at->value, json_type_array) ? prefix_read(at)
                                                           : keyword_read_single(at);
}

static bool additional_items_read(const occurrence *at)
{
    return !json_object_is_type(json_member(at->owner->source, "items"), json_type_array) ||
           keyword_read_single(at);
}

static bool unique_read(const occurrence *at)
{
    if (!json_object_is_type(at->value, json_type_boolean))
        return keyword_refuse(at, "must be true or false");
    at->owner->unique = json_object_get_boolean(at->value);
    return true;
}

static bool contains_read(const occurrence *at)
{
    item_demand *demand = &at->owner->contains;
    if (!keyword_read_single(at))
        return false;
    demand->unwanted = shape_not(at->in->pool, demand->wanted);
    demand->count = (count_range){1, UNBOUNDED};
    return true;
}

static bool unevaluated_read(const occurrence *at)
{
    bool allows =
        json_object_is_type(at->value, json_type_boolean) && json_object_get_boolean(at->value);
    if (at->owner->relaxed)
        return keyword_refuse(at, "would apply to what has been skipped");
    return allows || keyword_read_single(at);
}

static bool properties_read(const occurrence *at)
{
    if (!json_object_is_type(at->value, json_type_object))
        return keyword_refuse(at, "must be an object of schemas");
    property_list *list = field_of(at);
    for_each_member(entry, at->value)
    {
        baton_error cause;
        bool usable = list == &at->owner->properties || regex_check(at, key_of(entry), &cause);
        if (!usable && !keyword_refuse(at, cause.message))
            return false;
        shape *value = keyword_read_child(at, lh_entry_v(entry), lh_entry_k(entry));
        if (!value)
            return false;
        if (usable)
            property_add(at->in->pool, list, (property){key_of(entry), value, false});
    }
    at->owner->lists_properties |= list->count > 0;
    return true;
}

static bool is_read_in_part(const shape *owner, const char *key, const property_list *list)
{
    json_object *map = json_member(owner->source, key);
    return map && (!json_object_is_type(map, json_type_object) ||
                   list->count < (uint32_t)json_object_object_length(map));
}

static bool others_read(const occurrence *at)
{
    const shape *owner = at->owner;
    if (is_read_in_part(owner, "properties", &owner->properties) ||
        is_read_in_part(owner, "patternProperties", &owner->pattern_properties))
        return keyword_refuse(at, "would apply to members that have been skipped");
    return keyword_read_single(at);
}

static void names_require(shape_pool *pool, shape *owner, json_object *names)
{
    for (size_t i = 0; i < json_object_array_length(names); i++) {
        slice name = constant_text(json_object_array_get_idx(names, i));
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
        return keyword_refuse(at, "must be an array of strings");
    names_require(at->in->pool, at->owner, at->value);
    return true;
}

static bool dependencies_read(const occurrence *at)
{
    if (!json_object_is_type(at->value, json_type_object))
        return keyword_refuse(at, "must be an object");
    shape_pool *pool = at->in->pool;
    const char *place = at->owner->place;
    for_each_member(entry, at->value)
    {
        bool lists_names = is_list_of(lh_entry_v(entry), json_type_string);
        shape *then = lists_names ? shape_make(pool, place, TYPE_ANY)
                                  : keyword_read_child(at, lh_entry_v(entry), lh_entry_k(entry));
        if (!then)
            return false;
        if (lists_names)
            names_require(pool, then, lh_entry_v(entry));
        keyword_add_condition(at, shape_with_property(pool, place, key_of(entry), NULL), then,
                              NULL);
    }
    return true;
}

/* `required` needs `properties`, the counts of `contains` need it, and the unevaluated need all. */
const keyword typed_keywords[] = {
    {"minimum", bound_read, offsetof(shape, range.low), 0},
    {"maximum", bound_read, offsetof(shape, range.high), 0},
    {"exclusiveMinimum", bound_read, offsetof(shape, range.low), 0},
    {"exclusiveMaximum", bound_read, offsetof(shape, range.high), 0},
    {"multipleOf", step_read, 0, 0},
    {"minLength", count_read, offsetof(shape, length.least), 0},
    {"maxLength", count_read, offsetof(shape, length.most), 0},
    {"pattern", pattern_read, 0, 0},
    {"format", format_read, 0, 0},
    {"contentEncoding", encoding_read, 0, 0},
    {"minItems", count_read, offsetof(shape, item_count.least), 0},
    {"maxItems", count_read, offsetof(shape, item_count.most), 0},
    {"prefixItems", prefix_read, 0, KEYWORD_NESTED | KEYWORD_PLAIN},
    {"items", items_read, offsetof(shape, other_items), KEYWORD_NESTED | KEYWORD_PLAIN},
    {"additionalItems", additional_items_read, offsetof(shape, other_items), KEYWORD_NESTED},
    {"uniqueItems", unique_read, 0, 0},
    {"contains", contains_read, offsetof(shape, contains.wanted), KEYWORD_NESTED},
    {"minContains", count_read, offsetof(shape, contains.count.least), 0},
    {"maxContains", count_read, offsetof(shape, contains.count.most), 0},
    {"minProperties", count_read, offsetof(shape, member_count.least), 0},
    {"maxProperties", count_read, offsetof(shape, member_count.most), 0},
    {"properties", properties_read, offsetof(shape, properties),
     KEYWORD_NESTED | KEYWORD_PLAIN | KEYWORD_MEMBERS},
    {"required", required_read, 0, KEYWORD_PLAIN},
    {"patternProperties", properties_read, offsetof(shape, pattern_properties),
     KEYWORD_NESTED | KEYWORD_MEMBERS},
    {"additionalProperties", others_read, offsetof(shape, other_properties),
     KEYWORD_NESTED | KEYWORD_PLAIN},
    {"propertyNames", keyword_read_single, offsetof(shape, names), KEYWORD_NESTED},
    {"dependencies", dependencies_read, 0, KEYWORD_MEMBERS},
    {"dependentRequired", dependencies_read, 0, 0},
    {"dependentSchemas", dependencies_read, 0, KEYWORD_MEMBERS},
    {"unevaluatedItems", unevaluated_read, offsetof(shape, unevaluated_items), KEYWORD_NESTED},
    {"unevaluatedProperties", unevaluated_read, offsetof(shape, unevaluated_properties),
     KEYWORD_NESTED},
};

const size_t typed_keyword_count = COUNT_OF(typed_keywords);
_Static_assert(COUNT_OF(typed_keywords) <= 48, "with the others, a bit for each keyword");
