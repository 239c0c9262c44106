#include "chat/rewrite/plain_schema.h"

#include <stdio.h>
#include <string.h>

#include "base/json_reader.h"
#include "base/numeric.h"
#include "base/text_list.h"
#include "base/utf8.h"
#include "text/json_schema/repair.h"

enum {
    DEEPEST_SCHEMA = 48,
    MOST_BYTES = 1 << 20,
    /* Beyond this a definition is only named, so references that fan out stay small. */
    MOST_REPEATED_BYTES = 4096,
    KEYWORD_BYTES = 8,
    LONGEST_NAME = 100,
};

typedef struct {
    json_object *root;
    json_object *copies; /* By a target's address: the first schema that it went into. */
    json_object *open[DEEPEST_SCHEMA + 1]; /* The sources on the way here. */
    size_t depth;
    size_t repeating; /* How many of those have been inlined before. */
    size_t repeated_bytes;
    plain_schema *plain;
    bool failed;
} flattener;

static void merge(flattener *self, json_object *out, json_object *source);

static bool is(json_object *value, json_type type)
{
    return json_object_is_type(value, type);
}

keyword_content plain_schema_content(const char *key, json_object *value)
{
    static const char *const singles[] = {"items",
                                          "additionalItems",
                                          "additionalProperties",
                                          "contains",
                                          "propertyNames",
                                          "not",
                                          "if",
                                          "then",
                                          "else"};
    static const char *const lists[] = {"allOf", "anyOf", "oneOf", "prefixItems", "items"};
    static const char *const maps[] = {"properties", "patternProperties", "dependentSchemas",
                                       "$defs", "definitions"};
    if (is(value, json_type_array))
        return list_holds(key, lists, COUNT_OF(lists)) ? HOLDS_SCHEMA_LIST : HOLDS_NO_SCHEMA;
    if (!is(value, json_type_object))
        return HOLDS_NO_SCHEMA;
    if (list_holds(key, singles, COUNT_OF(singles)))
        return HOLDS_SCHEMA;
    return list_holds(key, maps, COUNT_OF(maps)) ? HOLDS_SCHEMA_MAP : HOLDS_NO_SCHEMA;
}

bool plain_schema_describe(json_object *object, const char *words)
{
    const char *before = json_member_string(object, "description");
    if (before && strcmp(before, words) == 0)
        return true;
    buffer text = {0};
    buffer_printf(&text, "%s%s%s", before ? before : "", before && *before ? " " : "", words);
    bool ok = json_adopt(object, "description", json_string_of(&text), NULL);
    buffer_free(&text);
    return ok;
}

/* ---- Building ---- */

static void charge(flattener *self, size_t bytes)
{
    self->plain->bytes += bytes;
    self->repeated_bytes += self->repeating > 0 ? bytes : 0;
}

static size_t weigh(json_object *value)
{
    size_t bytes = KEYWORD_BYTES + (size_t)json_object_get_string_len(value);
    for (size_t i = 0; i < json_item_count(value); i++)
        bytes += weigh(json_object_array_get_idx(value, i));
    if (is(value, json_type_object)) {
        json_object_object_foreach(value, key, member) bytes += strlen(key) + weigh(member);
    }
    return bytes;
}

/* Of two schemas that both say something, the first is believed. */
static void share(flattener *self, json_object *out, const char *key, json_object *value)
{
    if (value && !json_member(out, key))
        json_put(&self->failed, out, key, json_object_get(value));
}

static json_object *object_at(flattener *self, json_object *out, const char *key)
{
    json_object *known = json_member(out, key);
    return is(known, json_type_object)
               ? known
               : json_put(&self->failed, out, key, json_object_new_object());
}

static void describe(flattener *self, json_object *out, const char *words)
{
    charge(self, (size_t)json_object_get_string_len(json_member(out, "description")));
    self->failed = self->failed || !plain_schema_describe(out, words);
}

static void allow_null(flattener *self, json_object *out)
{
    json_put(&self->failed, out, "nullable", json_object_new_boolean(true));
}

/* ---- Keywords ---- */

static bool names_null(json_object *type)
{
    if (json_item_count(type) == 1)
        type = json_object_array_get_idx(type, 0);
    return is(type, json_type_string) && strcmp(json_object_get_string(type), "null") == 0;
}

/* The list's only item that does not stand for null, or else NULL. */
static json_object *only_other(json_object *list, bool of_schemas)
{
    json_object *found = NULL;
    for (size_t i = 0; i < json_item_count(list); i++) {
        json_object *item = json_object_array_get_idx(list, i);
        if (names_null(of_schemas ? json_member(item, "type") : item))
            continue;
        if (found)
            return NULL;
        found = item;
    }
    return found;
}

static void merge_type(flattener *self, json_object *out, json_object *type)
{
    json_object *only =
        json_item_count(type) == 1 ? json_object_array_get_idx(type, 0) : only_other(type, false);
    if (only && json_item_count(type) > 1)
        allow_null(self, out);
    share(self, out, "type", only ? only : type);
}

static void merge_required(flattener *self, json_object *out, json_object *names)
{
    if (json_item_count(names) > 0 && !json_member(out, "required"))
        json_put(&self->failed, out, "required", json_object_new_array());
    for (size_t i = 0; i < json_item_count(names); i++)
        json_put(&self->failed, json_member(out, "required"), NULL,
                 json_object_get(json_object_array_get_idx(names, i)));
}

static void merge_list(flattener *self, json_object *out, const char *key, json_object *list)
{
    if (json_member(out, key)) {
        self->plain->is_partial = true;
        return;
    }
    json_object *made = json_put(&self->failed, out, key, json_object_new_array());
    for (size_t i = 0; i < json_item_count(list); i++)
        merge(self, json_put(&self->failed, made, NULL, json_object_new_object()),
              json_object_array_get_idx(list, i));
}

static void merge_map(flattener *self, json_object *made, json_object *map)
{
    json_object_object_foreach(map, name, schema)
    {
        charge(self, strlen(name));
        merge(self, object_at(self, made, name), schema);
    }
}

static bool is_union(const char *key)
{
    return strcmp(key, "anyOf") == 0 || strcmp(key, "oneOf") == 0;
}

/* All but those that bring in another schema's keywords. */
static void merge_keyword(flattener *self, json_object *out, const char *key, json_object *value)
{
    static const char *const dropped[] = {"$ref",    "allOf",        "$defs", "definitions",
                                          "$anchor", "$schema",      "$id",   "$comment",
                                          "title",   "discriminator"};
    keyword_content content = plain_schema_content(key, value);
    if (!value || list_holds(key, dropped, COUNT_OF(dropped)) ||
        (is_union(key) && only_other(value, true)))
        return;
    charge(self, strlen(key) + (content == HOLDS_NO_SCHEMA ? weigh(value) : KEYWORD_BYTES));
    if (content == HOLDS_SCHEMA) {
        merge(self, object_at(self, out, key), value);
    } else if (content == HOLDS_SCHEMA_LIST) {
        merge_list(self, out, strcmp(key, "items") == 0 ? "prefixItems" : key, value);
    } else if (content == HOLDS_SCHEMA_MAP) {
        merge_map(self, object_at(self, out, key), value);
    } else if (strcmp(key, "description") == 0) {
        describe(self, out, json_object_get_string(value));
    } else if (strcmp(key, "type") == 0) {
        merge_type(self, out, value);
    } else if (strcmp(key, "required") == 0) {
        merge_required(self, out, value);
    } else if (strcmp(key, "const") == 0) {
        json_put(&self->failed, json_put(&self->failed, out, "enum", json_object_new_array()), NULL,
                 json_object_get(value));
    } else if (strcmp(key, "properties") == 0) {
        self->plain->is_partial = true;
    } else {
        share(self, out, key, value);
    }
}

/* Templates show the values of an enumeration only where they are told that those are strings. */
static void infer_type(flattener *self, json_object *out)
{
    json_object *values = json_member(out, "enum");
    bool all_strings = json_item_count(values) > 0;
    for (size_t i = 0; all_strings && i < json_item_count(values); i++)
        all_strings = is(json_object_array_get_idx(values, i), json_type_string);
    const char *type = all_strings                      ? "string"
                       : json_member(out, "properties") ? "object"
                       : json_member(out, "items")      ? "array"
                                                        : NULL;
    if (type && !json_member(out, "type"))
        json_put(&self->failed, out, "type", json_object_new_string(type));
    /* Gemma's takes the keywords of an object that lists no properties for its properties. */
    if (is(json_member(out, "additionalProperties"), json_type_object))
        object_at(self, out, "properties");
}

/* ---- References ---- */

static void say(flattener *self, json_object *out, const char *verb, const char *reference)
{
    const char *name = strrchr(reference, '/');
    name = name ? name + 1 : "the tool's arguments";
    int shown = (int)utf8_valid_length(name, strnlen(name, LONGEST_NAME));
    buffer words = {0};
    buffer_printf(&words, "(%s %.*s.)", verb, shown, name);
    const char *known = json_member_string(out, "description");
    size_t length = (size_t)json_object_get_string_len(json_member(out, "description"));
    if (!known || length < words.length ||
        strcmp(known + length - words.length, buffer_string(&words)) != 0)
        describe(self, out, buffer_string(&words));
    self->failed |= words.failed;
    charge(self, words.length);
    buffer_free(&words);
}

static bool is_open(const flattener *self, json_object *target)
{
    for (size_t i = 0; i < self->depth; i++) {
        if (self->open[i] == target)
            return true;
    }
    return false;
}

static void merge_reference(flattener *self, json_object *out, const char *reference)
{
    json_object *target = NULL;
    if (*reference != '#' || json_pointer_get(self->root, reference + 1, &target) != 0 || !target) {
        self->plain->is_partial |=
            json_member(self->root, "$defs") || json_member(self->root, "definitions");
        return;
    }
    char address[32];
    snprintf(address, sizeof address, "%p", (void *)target);
    json_object *copy = json_member(self->copies, address);
    if (is_open(self, target) || (copy && self->repeated_bytes > MOST_REPEATED_BYTES)) {
        charge(self, weigh(json_member(target, "type")));
        merge_type(self, out, json_member(target, "type"));
        say(self, out, "Shaped like", reference);
        if (copy)
            say(self, copy, "This shape is", reference);
        return;
    }
    if (!copy)
        json_put(&self->failed, self->copies, address, json_object_get(out));
    self->repeating += copy != NULL;
    merge(self, out, target);
    self->repeating -= copy != NULL;
}

/* ---- Schemas ---- */

static void merge_object(flattener *self, json_object *out, json_object *schema)
{
    json_object_object_foreach(schema, key, value) merge_keyword(self, out, key, value);
    const char *reference = json_member_string(schema, "$ref");
    if (reference)
        merge_reference(self, out, reference);
    json_object *all = json_member(schema, "allOf");
    for (size_t i = 0; i < json_item_count(all); i++)
        merge(self, out, json_object_array_get_idx(all, i));
    json_object *const unions[] = {json_member(schema, "anyOf"), json_member(schema, "oneOf")};
    for (size_t i = 0; i < COUNT_OF(unions); i++) {
        json_object *only = only_other(unions[i], true);
        if (only && json_item_count(unions[i]) > 1)
            allow_null(self, out);
        if (only)
            merge(self, out, only);
    }
    infer_type(self, out);
}

static void merge(flattener *self, json_object *out, json_object *source)
{
    charge(self, KEYWORD_BYTES);
    bool fits = self->depth <= DEEPEST_SCHEMA && self->plain->bytes <= MOST_BYTES;
    self->plain->is_partial |= !fits;
    if (self->failed || !fits || !source)
        return;
    json_object *schema = schema_repair(source);
    self->failed |= !schema;
    self->open[self->depth++] = source;
    if (is(schema, json_type_object))
        merge_object(self, out, schema);
    else if (!json_object_get_boolean(schema))
        object_at(self, out, "not");
    self->depth--;
    json_object_put(schema);
}

bool plain_schema_make(json_object *source, plain_schema *plain)
{
    *plain = (plain_schema){.schema = json_object_new_object()};
    flattener self = {.root = source, .copies = json_object_new_object(), .plain = plain};
    self.failed = !plain->schema || !self.copies;
    merge(&self, plain->schema, source);
    json_object_put(self.copies);
    return !self.failed;
}
