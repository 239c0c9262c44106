/* Following a $ref within its own document. Nothing is ever fetched. */
#include <stdlib.h>
#include <string.h>

#include "base/numeric.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema/shape.h"

bool reference_is_base(json_object *schema)
{
    const char *id = json_member_string(schema, "$id");
    return id && *id && *id != '#';
}

static bool member_is(json_object *schema, const char *key, const char *text, size_t length)
{
    const char *value = json_member_string(schema, key);
    return value && strncmp(value, text, length) == 0 &&
           (!value[length] || strcmp(value + length, "#") == 0);
}

/* What a JSON value is to the schema that holds it. */
typedef enum {
    HOLDS_SCHEMAS, /* One, or an array of them. */
    HOLDS_NAMED_SCHEMAS,
    HOLDS_UNKNOWN,
} holding;

static holding keyword_holding(const char *key)
{
    static const char *const maps[] = {"$defs",        "definitions",      "properties",
                                       "dependencies", "dependentSchemas", "patternProperties"};
    for (size_t i = 0; i < COUNT_OF(maps); i++) {
        if (strcmp(key, maps[i]) == 0)
            return HOLDS_NAMED_SCHEMAS;
    }
    bool applies = keyword_asserts(key) || strcmp(key, "then") == 0 || strcmp(key, "else") == 0;
    return applies && strcmp(key, "const") != 0 && strcmp(key, "enum") != 0 ? HOLDS_SCHEMAS
                                                                            : HOLDS_UNKNOWN;
}

typedef struct {
    term_store *store;
    const char *key;
    text_span text;
    bool anywhere; /* Also where no keyword says that a value is a schema. */
} search;

static json_object *value_search(const search *wanted, json_object *value, holding held);

/* An anchor belongs to the nearest $id. */
static json_object *child_search(const search *wanted, json_object *child, holding held)
{
    bool hidden = strcmp(wanted->key, "$anchor") == 0 && reference_is_base(child);
    return hidden || (held == HOLDS_UNKNOWN && !wanted->anywhere)
               ? NULL
               : value_search(wanted, child, held);
}

static json_object *value_search(const search *wanted, json_object *value, holding held)
{
    if (!term_store_charge(wanted->store, 2))
        return NULL;
    if (member_is(value, wanted->key, wanted->text.bytes, wanted->text.length))
        return value;
    json_object *found = NULL;
    if (json_object_is_type(value, json_type_array)) {
        for (size_t i = 0; !found && i < json_object_array_length(value); i++)
            found = child_search(wanted, json_object_array_get_idx(value, i), held);
    } else if (json_object_is_type(value, json_type_object)) {
        for (struct lh_entry *entry = lh_table_head(json_object_get_object(value)); entry && !found;
             entry = lh_entry_next(entry))
            found = child_search(wanted, lh_entry_v(entry),
                                 held == HOLDS_NAMED_SCHEMAS ? HOLDS_SCHEMAS
                                                             : keyword_holding(lh_entry_k(entry)));
    }
    return found;
}

/* The schema below `root` whose member `key` is the text. One that only looks like it, in an
 * example or under an unknown keyword, counts when there is no other. */
static json_object *schema_search(term_store *store, json_object *root, const char *key,
                                  const char *text, size_t length)
{
    search wanted = {store, key, {text, length}, false};
    json_object *found = value_search(&wanted, root, HOLDS_SCHEMAS);
    wanted.anywhere = true;
    return found ? found : value_search(&wanted, root, HOLDS_SCHEMAS);
}

/* Reads up to the next slash, without the escapes of a URI or of a pointer. */
static void segment_read(const char **at, buffer *out)
{
    const char *end = *at + strcspn(*at, "/");
    while (*at < end) {
        uint32_t byte = (uint8_t) * (*at)++, escaped;
        if (byte == '%' && regex_read_hex(at, end, 2, &escaped))
            byte = escaped;
        else if (byte == '~' && (**at == '0' || **at == '1'))
            byte = *(*at)++ == '0' ? '~' : '/';
        buffer_append_byte(out, (char)byte);
    }
}

static bool segment_follow(const char *segment, json_object **value)
{
    if (!json_object_is_type(*value, json_type_array))
        return json_object_object_get_ex(*value, segment, value);
    char *end;
    size_t index = strtoul(segment, &end, 10);
    if (end == segment || *end || index >= json_object_array_length(*value))
        return false;
    *value = json_object_array_get_idx(*value, index);
    return true;
}

/* `fragment` is empty, or starts with '#'. */
static bool fragment_follow(term_store *store, const char *fragment, json_object **base,
                            json_object **target)
{
    const char *at = fragment + (*fragment == '#');
    *target = *base;
    if (*at && *at != '/') {
        *target = schema_search(store, *base, "$anchor", at, strlen(at));
        if (!*target)
            *target = schema_search(store, *base, "$id", fragment, strlen(fragment));
        return *target != NULL;
    }
    buffer segment = {0};
    bool found = true;
    while (found && *at++ == '/') {
        buffer_truncate(&segment, 0);
        segment_read(&at, &segment);
        found = !segment.failed && segment_follow(buffer_string(&segment), target);
        if (found && reference_is_base(*target))
            *base = *target;
    }
    buffer_free(&segment);
    return found;
}

bool reference_resolve(term_store *store, json_object *root, const char *reference,
                       json_object **base, json_object **target)
{
    size_t length = strcspn(reference, "#");
    if (length > 0) {
        *base = schema_search(store, root, "$id", reference, length);
        return *base && fragment_follow(store, reference + length, base, target);
    }
    if (fragment_follow(store, reference, base, target))
        return true;
    /* Generators give parts an $id, and still point from the root. */
    *base = root;
    return fragment_follow(store, reference, base, target);
}
