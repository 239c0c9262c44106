#include "text/grammar/schema/reference.h"

#include <stdlib.h>
#include <string.h>

#include "base/numeric.h"
#include "text/grammar/term/regex.h"

schema_document document_open(shape_pool *pool, json_object *root)
{
    const char *dialect = json_member_string(root, "$schema");
    const char *draft = dialect ? strstr(dialect, "json-schema.org/draft-0") : NULL;
    bool before_6 = draft && draft[strlen("json-schema.org/draft-0")] < '6';
    return (schema_document){pool, root, before_6 ? "id" : "$id", draft != NULL, NULL};
}

bool document_is_base(const schema_document *document, json_object *schema)
{
    const char *id = json_member_string(schema, document->id_key);
    return id && *id && *id != '#' &&
           !(document->ignores_siblings && schema != document->root && json_member(schema, "$ref"));
}

/* ---- Searching ---- */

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

static holding member_holding(holding held, const char *key)
{
    if (held == HOLDS_NAMED_SCHEMAS)
        return HOLDS_SCHEMAS;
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
    const schema_document *document;
    const char *key;
    slice text;
    bool is_anchor;
    bool anywhere; /* Also where no keyword says that a value is a schema. */
} search;

static json_object *value_search(const search *wanted, json_object *value, holding held);

/* An anchor belongs to the nearest $id. */
static json_object *child_search(const search *wanted, json_object *child, holding held)
{
    bool hidden = wanted->is_anchor && document_is_base(wanted->document, child);
    return hidden || (held == HOLDS_UNKNOWN && !wanted->anywhere)
               ? NULL
               : value_search(wanted, child, held);
}

static json_object *value_search(const search *wanted, json_object *value, holding held)
{
    if (!term_store_charge(wanted->document->pool->terms, 2))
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
            found =
                child_search(wanted, lh_entry_v(entry), member_holding(held, lh_entry_k(entry)));
    }
    return found;
}

/* The schema below `root` that has the text as one of the keys, which end with NULL. One that only
 * looks like it, in an example or under an unknown keyword, counts when there is no other. */
static json_object *schema_search(search wanted, json_object *root, const char *const *keys)
{
    json_object *found = NULL;
    for (int pass = 0; pass < 2 && !found; pass++) {
        wanted.anywhere = pass;
        for (size_t i = 0; keys[i] && !found; i++) {
            wanted.key = keys[i];
            found = value_search(&wanted, root, HOLDS_SCHEMAS);
        }
    }
    return found;
}

static const char *const id_keys[] = {"$id", "id", NULL};

static json_object *anchor_search(const schema_document *document, json_object *base,
                                  const char *fragment)
{
    static const char *const anchor_keys[] = {"$anchor", "$dynamicAnchor", NULL};
    search anchor = {document, .text = {fragment + 1, strlen(fragment + 1)}, .is_anchor = true};
    search id = {document, .text = {fragment, strlen(fragment)}, .is_anchor = true};
    json_object *found = schema_search(anchor, base, anchor_keys);
    found = found ? found : schema_search(id, base, id_keys);
    id.is_anchor = false;
    return found ? found : schema_search(id, base, id_keys);
}

/* ---- Resources ---- */

static size_t scheme_length(const char *uri)
{
    size_t length = strcspn(uri, ":/?#");
    return uri[length] == ':' ? length + 1 : 0;
}

/* Up to the path. */
static size_t origin_length(const char *uri)
{
    size_t length = scheme_length(uri);
    return strncmp(uri + length, "//", 2) == 0 ? length + 2 + strcspn(uri + length + 2, "/?")
                                               : length;
}

static void dot_segments_remove(char *uri)
{
    char *path = uri + origin_length(uri), *out = path + (*path == '/');
    const char *first = out;
    for (const char *at = out; *at;) {
        size_t length = strcspn(at, "/"), whole = length + (at[length] == '/');
        bool dots = length > 0 && length <= 2 && strspn(at, ".") == length;
        if (!dots) {
            memmove(out, at, whole);
            out += whole;
        } else if (length == 2 && out > first) {
            for (out--; out > first && out[-1] != '/';)
                out--;
        }
        at += whole;
    }
    *out = '\0';
}

/* As in RFC 3986, without the reference's fragment. Empty on a failure. */
static const char *uri_join(shape_pool *pool, const char *base, const char *reference)
{
    size_t origin = origin_length(base), kept = strcspn(base, "?");
    const char *slash = "";
    if (scheme_length(reference) > 0) {
        kept = 0;
    } else if (*reference == '/') {
        kept = reference[1] == '/' ? scheme_length(base) : origin;
    } else if (*reference != '?') {
        while (kept > origin && base[kept - 1] != '/')
            kept--;
        slash = kept == origin && origin > scheme_length(base) ? "/" : "";
    }
    char *uri = arena_printf(&pool->memory, "%.*s%s%.*s", (int)kept, base, slash,
                             (int)strcspn(reference, "#"), reference);
    if (!uri || !term_store_charge(pool->terms, strlen(uri) / 8)) {
        term_store_fail(pool->terms, FAULT_SIZE);
        return "";
    }
    dot_segments_remove(uri);
    return uri;
}

static void resources_add(schema_document *document, json_object *value, holding held,
                          const char *uri)
{
    shape_pool *pool = document->pool;
    if (held == HOLDS_UNKNOWN || !term_store_charge(pool->terms, 2))
        return;
    bool is_base = held == HOLDS_SCHEMAS && document_is_base(document, value);
    if (is_base)
        uri = uri_join(pool, uri, json_member_string(value, document->id_key));
    if (is_base || value == document->root) {
        resource *added = arena_alloc(&pool->memory, 1, sizeof *added);
        if (!added) {
            term_store_fail(pool->terms, FAULT_SIZE);
            return;
        }
        *added = (resource){document->resources, value, uri};
        document->resources = added;
    }
    if (json_object_is_type(value, json_type_array)) {
        for (size_t i = 0; i < json_object_array_length(value); i++)
            resources_add(document, json_object_array_get_idx(value, i), held, uri);
    } else if (json_object_is_type(value, json_type_object)) {
        for (struct lh_entry *entry = lh_table_head(json_object_get_object(value)); entry;
             entry = lh_entry_next(entry))
            resources_add(document, lh_entry_v(entry), member_holding(held, lh_entry_k(entry)),
                          uri);
    }
}

static const resource *resources_list(schema_document *document)
{
    if (!document->resources)
        resources_add(document, document->root, HOLDS_SCHEMAS, "");
    return document->resources;
}

bool document_has_one_base(schema_document *document)
{
    return resources_list(document) && !document->resources->next;
}

/* Failing that, a schema whose $id is spelt as the reference is. */
static json_object *resource_find(schema_document *document, json_object *base,
                                  const char *reference)
{
    term_store *store = document->pool->terms;
    const resource *own = resources_list(document);
    while (own && own->next && own->schema != base && term_store_charge(store, 1))
        own = own->next;
    const char *uri = uri_join(document->pool, own ? own->uri : "", reference);
    json_object *found = NULL;
    for (own = document->resources; own && term_store_charge(store, 1 + strlen(uri) / 64);
         own = own->next)
        found = strcmp(own->uri, uri) == 0 ? own->schema : found;
    search spelt = {document, .text = {reference, strcspn(reference, "#")}};
    return found ? found : schema_search(spelt, document->root, id_keys);
}

/* ---- Fragments ---- */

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
static bool fragment_follow(const schema_document *document, const char *fragment,
                            json_object **base, json_object **target)
{
    const char *at = fragment + (*fragment == '#');
    *target = *base;
    if (*at && *at != '/') {
        *target = anchor_search(document, *base, fragment);
        return *target != NULL;
    }
    buffer segment = {0};
    bool found = true;
    while (found && *at++ == '/') {
        buffer_truncate(&segment, 0);
        segment_read(&at, &segment);
        found = !segment.failed && segment_follow(buffer_string(&segment), target);
        if (found && document_is_base(document, *target))
            *base = *target;
    }
    buffer_free(&segment);
    return found;
}

bool document_resolve(schema_document *document, const char *reference, json_object **base,
                      json_object **target)
{
    size_t length = strcspn(reference, "#");
    if (length > 0) {
        *base = resource_find(document, *base, reference);
        return *base && fragment_follow(document, reference + length, base, target);
    }
    if (fragment_follow(document, reference, base, target))
        return true;
    /* Generators give parts an $id, and still point from the root. */
    *base = document->root;
    return fragment_follow(document, reference, base, target);
}
