#include "text/json_schema/repair.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/json_reader.h"
#include "base/numeric.h"

enum {
    LONGEST_SCALAR = 64, /* Of a number or a boolean between quotes. */
    LONGEST_TYPE = 256,
};

/* `schema` is the source until the first change, and then a copy of it. */
typedef struct {
    json_object *source, *schema;
    bool failed;
} repair;

static bool is(json_object *value, json_type type)
{
    return json_object_is_type(value, type);
}

/* ---- Building. Each takes over `value`, for which NULL is JSON's null. ---- */

static json_object *checked(repair *work, json_object *made)
{
    work->failed |= !made;
    return made;
}

/* A NULL key appends to an array. Returns the parent. */
static json_object *put(repair *work, json_object *parent, const char *key, json_object *value)
{
    if (!parent || (key ? json_object_object_add(parent, key, value)
                        : json_object_array_add(parent, value)) != 0) {
        json_object_put(value);
        work->failed = true;
    }
    return parent;
}

static json_object *list_of(repair *work, json_object *value)
{
    return put(work, json_object_new_array(), NULL, value);
}

static json_object *object_of(repair *work, const char *key, json_object *value)
{
    return put(work, json_object_new_object(), key, value);
}

static json_object *members_add(repair *work, json_object *to, json_object *from, const char *but)
{
    json_object_object_foreach(from, key, value)
    {
        if (!but || strcmp(key, but) != 0)
            put(work, to, key, json_object_get(value));
    }
    return to;
}

static json_object *copy_of(repair *work, json_object *object, const char *but)
{
    return members_add(work, checked(work, json_object_new_object()), object, but);
}

/* A keyword that is null counts as absent. */
static void set(repair *work, const char *key, json_object *value)
{
    if (work->schema == work->source)
        work->schema = copy_of(work, work->source, NULL);
    put(work, work->schema, key, value);
}

/* ---- Scalars ---- */

/* The number or boolean that a string spells, or NULL. */
static json_object *scalar_spelt(json_object *string)
{
    size_t length = (size_t)json_object_get_string_len(string);
    char text[LONGEST_SCALAR] = "";
    json_object *value;
    if (length == 0 || length > sizeof text)
        return NULL;
    for (size_t i = 0; i < length; i++)
        text[i] = (char)tolower((unsigned char)json_object_get_string(string)[i]);
    return !strchr("\"[{", *text) && json_parse(text, length, &value, NULL) ? value : NULL;
}

static bool is_true(json_object *value)
{
    return is(value, json_type_boolean)
               ? json_object_get_boolean(value)
               : is(value, json_type_string) && !strcasecmp(json_object_get_string(value), "true");
}

static void scalars_repair(repair *work)
{
    static const char *const keys[] = {
        "minimum",   "maximum",     "exclusiveMinimum",    "exclusiveMaximum", "multipleOf",
        "minLength", "maxLength",   "minProperties",       "maxProperties",    "minItems",
        "maxItems",  "uniqueItems", "additionalProperties"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        json_object *value = scalar_spelt(json_member(work->schema, keys[i]));
        if (value)
            set(work, keys[i], value);
    }
}

/* As Google's Python library writes them. */
static void names_repair(repair *work)
{
    static const char *const names[][2] = {{"any_of", "anyOf"},
                                           {"min_items", "minItems"},
                                           {"max_items", "maxItems"},
                                           {"min_length", "minLength"},
                                           {"max_length", "maxLength"}};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        json_object *value = json_member(work->schema, names[i][0]);
        if (value && !json_member(work->schema, names[i][1]))
            set(work, names[i][1], json_object_get(value));
    }
}

/* ---- Types ---- */

enum {
    NAMES_NULL = 1,
    NAMES_BOOLEAN = 2,
    NAMES_INTEGER = 4,
    NAMES_NUMBER = 8,
    NAMES_STRING = 16,
    NAMES_ARRAY = 32,
    NAMES_OBJECT = 64,
    NAMES_ANY = 127,
};

/* By bit. The first spelling is JSON Schema's. */
static const char *const type_names[][8] = {
    {"null", "none", "nonetype", "nil"},
    {"boolean", "bool"},
    {"integer", "int", "long", "short", "int32", "int64", "bigint"},
    {"number", "float", "double", "decimal", "float32", "float64"},
    {"string", "str", "text", "char"},
    {"array", "list", "tuple", "set", "arraylist", "sequence"},
    {"object", "dict", "dictionary", "map", "hashmap", "mapping", "record"},
};

static bool word_is(const char *text, size_t length, const char *word)
{
    return word && strlen(word) == length && strncasecmp(text, word, length) == 0;
}

static unsigned types_spelt(const char *text, const char *end);

/* "int", "List[str]", "string[]", "str, optional" or "Optional[int]". */
static unsigned alternative_spelt(const char *text, const char *end)
{
    while (text < end && *text == ' ')
        text++;
    while (end > text && end[-1] == ' ')
        end--;
    size_t length = 0, rest = (size_t)(end - text);
    for (; rest > 0 && isalnum((unsigned char)text[length]); rest--)
        length++;
    const char *after = text + length;
    if (word_is(text, length, "optional") && rest > 2 && *after == '[')
        return NAMES_NULL | types_spelt(after + 1, end - 1);
    if (rest >= 2 && memcmp(end - 2, "[]", 2) == 0)
        return NAMES_ARRAY;
    if (rest > 0 && *after != '[' && *after != '<' && !word_is(after, rest, ", optional"))
        return NAMES_ANY;
    for (size_t i = 0; i < COUNT_OF(type_names); i++) {
        for (size_t j = 0; j < COUNT_OF(*type_names); j++) {
            if (word_is(text, length, type_names[i][j]))
                return 1U << i;
        }
    }
    return NAMES_ANY;
}

/* Alternatives stand between bars. */
static unsigned types_spelt(const char *text, const char *end)
{
    unsigned types = 0;
    int depth = 0;
    for (const char *at = text; at < end; at++) {
        depth += (*at == '[' || *at == '<') - (*at == ']' || *at == '>');
        if (*at == '|' && depth == 0) {
            types |= alternative_spelt(text, at);
            text = at + 1;
        }
    }
    return types | alternative_spelt(text, end);
}

static unsigned types_named(json_object *type)
{
    if (is(type, json_type_string) && json_object_get_string_len(type) <= LONGEST_TYPE) {
        const char *text = json_object_get_string(type);
        return types_spelt(text, text + strlen(text));
    }
    unsigned types = json_item_count(type) > 0 ? 0 : NAMES_ANY;
    for (size_t i = 0; i < json_item_count(type); i++) {
        json_object *name = json_object_array_get_idx(type, i);
        types |= name ? types_named(name) : NAMES_NULL;
    }
    return types;
}

static json_object *types_list(repair *work, unsigned types)
{
    json_object *list = checked(work, json_object_new_array());
    for (size_t i = 0; i < COUNT_OF(type_names); i++) {
        if (types >> i & 1)
            put(work, list, NULL, checked(work, json_object_new_string(type_names[i][0])));
    }
    return list;
}

/* A name that is not understood stays, for the reader to find fault with. */
static void type_repair(repair *work)
{
    json_object *type = json_member(work->schema, "type");
    unsigned types = types_named(type);
    for (size_t i = 0; i < COUNT_OF(type_names) && is(type, json_type_string); i++) {
        if (strcmp(json_object_get_string(type), type_names[i][0]) == 0)
            return;
    }
    if (types != NAMES_ANY)
        set(work, "type", types_list(work, types));
}

/* ---- Enumerations ---- */

/* The names of the types that may hold the value. */
static unsigned types_holding(json_object *value)
{
    static const unsigned names[] = {
        [json_type_null] = NAMES_NULL,
        [json_type_boolean] = NAMES_BOOLEAN,
        [json_type_int] = NAMES_INTEGER | NAMES_NUMBER,
        [json_type_double] = NAMES_INTEGER | NAMES_NUMBER,
        [json_type_string] = NAMES_STRING,
        [json_type_array] = NAMES_ARRAY,
        [json_type_object] = NAMES_OBJECT,
    };
    return names[json_object_get_type(value)];
}

/* The value as one of the types spells it, or NULL. */
static json_object *value_convert(repair *work, json_object *value, unsigned types)
{
    if (types & NAMES_STRING && types_holding(value) & (NAMES_NUMBER | NAMES_BOOLEAN))
        return checked(work, json_object_new_string(json_object_to_json_string(value)));
    json_object *scalar = scalar_spelt(value);
    if (scalar && types_holding(scalar) & types)
        return scalar;
    json_object_put(scalar);
    return NULL;
}

static void enum_move_to_items(repair *work, json_object *values)
{
    json_object *items = json_member(work->schema, "items");
    items = is(items, json_type_object) ? copy_of(work, items, NULL)
                                        : checked(work, json_object_new_object());
    if (!json_member(items, "enum"))
        put(work, items, "enum", json_object_get(values));
    set(work, "items", items);
    set(work, "enum", NULL);
}

/* Values that miss their type are meant for an array's items, or are spelt as another type's, as
 * Gemini does with integers. Otherwise they are believed rather than the type. */
static void enum_repair(repair *work)
{
    json_object *values = json_member(work->schema, "enum");
    if (values && !is(values, json_type_array) && !is(values, json_type_object) &&
        !strpbrk(json_object_get_string(values), ",|["))
        set(work, "enum", list_of(work, json_object_get(values)));
    values = json_member(work->schema, "enum");
    unsigned types = types_named(json_member(work->schema, "type")), held = 0;
    for (size_t i = 0; i < json_item_count(values); i++)
        held |= types_holding(json_object_array_get_idx(values, i));
    held &= ~NAMES_NULL;
    if (!held || held & types)
        return;
    if (types & NAMES_ARRAY) {
        enum_move_to_items(work, values);
        return;
    }
    json_object *converted = checked(work, json_object_new_array());
    bool evident = true;
    for (size_t i = 0; evident && i < json_item_count(values); i++) {
        json_object *old = json_object_array_get_idx(values, i);
        json_object *value = value_convert(work, old, types);
        evident = value || !old;
        put(work, converted, NULL, value);
    }
    set(work, evident ? "enum" : "type", evident ? json_object_get(converted) : NULL);
    json_object_put(converted);
}

/* ---- Objects ---- */

/* A list of names, of schemas that have a name, or of pieces of the map. */
static json_object *properties_from_list(repair *work, json_object *list)
{
    json_object *map = checked(work, json_object_new_object());
    for (size_t i = 0; i < json_item_count(list); i++) {
        json_object *item = json_object_array_get_idx(list, i);
        if (is(item, json_type_string))
            put(work, map, json_object_get_string(item), NULL);
        else if (json_member_string(item, "name"))
            put(work, map, json_member_string(item, "name"), json_object_get(item));
        else if (is(item, json_type_object))
            members_add(work, map, item, NULL);
    }
    return map;
}

static void properties_repair(repair *work)
{
    json_object *properties = json_member(work->schema, "properties");
    if (is(properties, json_type_array))
        set(work, "properties", properties_from_list(work, properties));
    properties = json_member(work->schema, "properties");
    json_object *misplaced = json_member(properties, "required");
    if (is(misplaced, json_type_array) &&
        (json_item_count(misplaced) == 0 || types_named(misplaced) == NAMES_ANY)) {
        if (!json_member(work->schema, "required"))
            set(work, "required", json_object_get(misplaced));
        set(work, "properties", copy_of(work, properties, "required"));
    }
}

/* Takes a name alone too, and draft 3's `"required": true` inside a property. */
static void required_repair(repair *work)
{
    json_object *required = json_member(work->schema, "required");
    json_object *properties = json_member(work->schema, "properties");
    if (!required && !properties)
        return;
    json_object *names = checked(work, json_object_new_array());
    if (is(required, json_type_string) && json_member(properties, json_object_get_string(required)))
        put(work, names, NULL, json_object_get(required));
    for (size_t i = 0; i < json_item_count(required); i++) {
        if (is(json_object_array_get_idx(required, i), json_type_string))
            put(work, names, NULL, json_object_get(json_object_array_get_idx(required, i)));
    }
    if (is(properties, json_type_object)) {
        json_object_object_foreach(properties, key, value)
        {
            if (is_true(json_member(value, "required")))
                put(work, names, NULL, checked(work, json_object_new_string(key)));
        }
    }
    set(work, "required", names);
}

/* ---- The whole ---- */

static void combinations_repair(repair *work)
{
    static const char *const keys[] = {"allOf", "anyOf", "oneOf"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        json_object *value = json_member(work->schema, keys[i]);
        if (is(value, json_type_object))
            set(work, keys[i], list_of(work, json_object_get(value)));
    }
}

static json_object *nullable_repair(repair *work)
{
    json_object *branches = list_of(work, copy_of(work, work->source, "nullable"));
    put(work, branches, NULL, object_of(work, "type", types_list(work, NAMES_NULL)));
    return object_of(work, "anyOf", branches);
}

static json_object *object_repair(repair *work)
{
    static void (*const steps[])(repair *) = {
        names_repair,      scalars_repair,  type_repair,        enum_repair,
        properties_repair, required_repair, combinations_repair};
    for (size_t i = 0; i < COUNT_OF(steps) && !work->failed; i++)
        steps[i](work);
    return work->schema == work->source ? json_object_get(work->source) : work->schema;
}

json_object *schema_repair(json_object *source)
{
    repair work = {source, source, false};
    json_object *result;
    if (is(source, json_type_boolean))
        result = json_object_get(source);
    else if (!is(source, json_type_object))
        result = object_of(&work, "type", types_list(&work, types_named(source)));
    else if (is_true(json_member(source, "nullable")))
        result = nullable_repair(&work);
    else
        result = object_repair(&work);
    if (!work.failed)
        return result;
    json_object_put(result);
    return NULL;
}
