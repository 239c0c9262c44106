#include "text/json_schema/types.h"

#include <string.h>

#include "base/json_reader.h"
#include "base/numeric.h"
#include "text/json_schema/repair.h"

#define ANY_TYPE (~0U)
#define NUMBER_TYPES (TYPE_BIT(json_type_int) | TYPE_BIT(json_type_double))

enum {
    MAX_DEPTH = 64,
    MAX_STEPS = 200000,
    VISIT_STEPS = 10,
    KEYWORD_STEPS = 4, /* A repair may copy them all. */
};

typedef struct {
    json_object *root;
    size_t steps;
    unsigned branches; /* Of anyOf and oneOf, on the way here. */
} walk;

static size_t size_of(json_object *value)
{
    return json_object_is_type(value, json_type_object) ? (size_t)json_object_object_length(value)
                                                        : json_item_count(value);
}

static unsigned type_of_value(json_object *value)
{
    unsigned bit = TYPE_BIT(json_object_get_type(value));
    return bit & NUMBER_TYPES ? NUMBER_TYPES : bit;
}

static unsigned type_named(json_object *name)
{
    static const struct {
        const char *name;
        unsigned types;
    } rows[] = {
        {"string", TYPE_BIT(json_type_string)},
        {"integer", TYPE_BIT(json_type_int)},
        {"number", NUMBER_TYPES},
        {"null", TYPE_BIT(json_type_null)},
        {"boolean", TYPE_BIT(json_type_boolean)},
        {"array", TYPE_BIT(json_type_array)},
        {"object", TYPE_BIT(json_type_object)},
    };
    for (size_t i = 0; i < COUNT_OF(rows) && json_object_is_type(name, json_type_string); i++) {
        if (strcmp(json_object_get_string(name), rows[i].name) == 0)
            return rows[i].types;
    }
    return ANY_TYPE;
}

static unsigned any_of(json_object *list, unsigned (*types_of)(json_object *))
{
    unsigned types = json_item_count(list) > 0 ? 0 : ANY_TYPE;
    for (size_t i = 0; i < json_item_count(list); i++)
        types |= types_of(json_object_array_get_idx(list, i));
    return types;
}

static unsigned own_types(json_object *schema)
{
    json_object *type = json_member(schema, "type");
    json_object *constant;
    unsigned types = type_named(type) & any_of(type, type_named) &
                     any_of(json_member(schema, "enum"), type_of_value);
    return json_object_object_get_ex(schema, "const", &constant) ? types & type_of_value(constant)
                                                                 : types;
}

/* No valid text is this key. */
const char schema_unlisted_key[] = "\xFF";

static unsigned types_in(walk *state, json_object *source, const char *key, unsigned depth);

static unsigned keywords_types(walk *state, json_object *schema, const char *key, unsigned depth)
{
    unsigned types;
    if (key) {
        json_object *member = json_member(json_member(schema, "properties"), key);
        if (!member && !json_member(schema, "patternProperties"))
            member = json_member(schema, "additionalProperties");
        types = types_in(state, member, NULL, depth);
        /* What one branch does not list, another may. */
        if (key == schema_unlisted_key && state->branches > 0 && json_member(schema, "properties"))
            types = ANY_TYPE;
    } else {
        types = own_types(schema);
    }
    const char *reference = json_member_string(schema, "$ref");
    json_object *target;
    if (reference && reference[0] == '#' &&
        json_pointer_get(state->root, reference + 1, &target) == 0)
        types &= types_in(state, target, key, depth);
    json_object *all = json_member(schema, "allOf");
    for (size_t i = 0; i < json_item_count(all); i++)
        types &= types_in(state, json_object_array_get_idx(all, i), key, depth);
    json_object *const choices[] = {json_member(schema, "anyOf"), json_member(schema, "oneOf")};
    for (size_t list = 0; list < COUNT_OF(choices); list++) {
        unsigned some = json_item_count(choices[list]) > 0 ? 0 : ANY_TYPE;
        state->branches++;
        for (size_t i = 0; i < json_item_count(choices[list]); i++)
            some |= types_in(state, json_object_array_get_idx(choices[list], i), key, depth);
        state->branches--;
        types &= some;
    }
    return types;
}

/* A visit reads each keyword, and the items of some. */
static size_t visit_steps(json_object *source)
{
    static const char *const lists[] = {"type",  "enum",  "properties", "required", "allOf",
                                        "anyOf", "oneOf", "any_of",     "items"};
    size_t steps = VISIT_STEPS + KEYWORD_STEPS * size_of(source) +
                   (size_t)json_object_get_string_len(json_member(source, "$ref")) / 8;
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        steps += size_of(json_member(source, lists[i]));
    return steps;
}

/* Those of the member `key`, or with NULL of the value itself. */
static unsigned types_in(walk *state, json_object *source, const char *key, unsigned depth)
{
    if (json_object_is_type(source, json_type_boolean))
        return json_object_get_boolean(source) ? ANY_TYPE : 0;
    if (!source || depth > MAX_DEPTH || state->steps > MAX_STEPS)
        return ANY_TYPE;
    state->steps += visit_steps(source);
    json_object *schema = schema_repair(source);
    unsigned types = keywords_types(state, schema, key, depth + 1);
    json_object_put(schema);
    return types;
}

unsigned schema_member_types(json_object *schema, const char *key, size_t *steps)
{
    walk state = {.root = schema};
    unsigned types = types_in(&state, schema, key, 0);
    if (steps)
        *steps = state.steps;
    return types;
}
