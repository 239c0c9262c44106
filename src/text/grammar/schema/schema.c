/* A schema's way to a term: its options, its shapes, and the error when it allows nothing. */
#include "text/grammar/schema/schema.h"

#include "text/grammar/schema/compiler.h"

enum {
    SHAPES_LIMIT_BYTES = 64 << 20,
    WIDEST_INDENT = 32,
};

void compiler_refuse(compiler *c, const shape *owner, const char *keyword, const char *cause)
{
    if (!c->refused)
        error_invalid(c->error, NULL, "\"%s\" at %s %s", keyword, owner->place, cause);
    c->refused = true;
}

/* ---- Notation ---- */

static bool option_is_set(json_object *options, const char *key)
{
    return json_object_get_boolean(json_member(options, key));
}

static text_span option_text(json_object *options, const char *key)
{
    return json_member_string(options, key) ? constant_text(json_member(options, key))
                                            : (text_span){0};
}

static term option_term(compiler *c, const token_index *index, json_object *options,
                        const char *key, term otherwise)
{
    text_span text = option_text(options, key);
    return text.bytes ? marked_term(c->store, index, text) : otherwise;
}

/* Nothing, a space, or a new line with its indent. */
static term space_term(term_store *store)
{
    term blank = term_or(store, term_string(store, " "), term_string(store, "\t"));
    term line =
        term_then(store, term_string(store, "\n"), term_repeat(store, blank, 0, WIDEST_INDENT));
    return term_optional(store, term_or(store, term_string(store, " "), line));
}

static void notation_read(compiler *c, const token_index *index, json_object *source,
                          json_object *options)
{
    term_store *store = c->store;
    notation *style = &c->style;
    bool exact = json_member(options, "comma") || json_member(options, "colon");
    style->space = exact ? TERM_EMPTY : space_term(store);
    term comma = term_then(store, term_string(store, ","), style->space);
    term colon = term_then(store, term_string(store, ":"), style->space);
    style->comma = option_term(c, index, options, "comma", comma);
    style->colon = option_term(c, index, options, "colon", colon);
    style->quote = option_term(c, index, options, "quote", term_string(store, "\""));
    if (option_text(options, "quote").bytes)
        style->raw_text = marked_raw_term(store, index, option_text(options, "quote"));
    style->bare_keys = option_is_set(options, "bare_keys");
    style->sort_keys = option_is_set(options, "sort_keys");
    style->any_order = option_is_set(options, "any_order");

    json_object *tags = json_member(options, "tags");
    if (!tags)
        return;
    style->tagged = true;
    style->python = option_is_set(tags, "python");
    style->before_key = option_term(c, index, tags, "before_key", TERM_EMPTY);
    style->after_key = option_term(c, index, tags, "after_key", TERM_EMPTY);
    style->after_string_key = option_term(c, index, tags, "after_string_key", style->after_key);
    style->after_value = option_term(c, index, tags, "after_value", TERM_EMPTY);
    style->tagged_schema = json_member(tags, "after_string_key") ? NULL : source;
    style->between = option_term(c, index, tags, "between", TERM_EMPTY);
    style->tagged_text = marked_raw_term(store, index, option_text(tags, "after_value"));
}

/* ---- Compiling ---- */

static bool emptiness_report(const compiler *c, const shape *root)
{
    const shape *owner = c->blamed ? c->blamed : root;
    buffer keywords = {0};
    if (owner->source) {
        for (struct lh_entry *entry = lh_table_head(json_object_get_object(owner->source)); entry;
             entry = lh_entry_next(entry)) {
            if (keyword_asserts(lh_entry_k(entry)))
                buffer_printf(&keywords, "%s\"%s\"", keywords.length ? ", " : "",
                              (const char *)lh_entry_k(entry));
        }
    }
    error_invalid(c->error, NULL, "no value that can be generated satisfies %s at %s",
                  keywords.length ? buffer_string(&keywords) : "the schema", owner->place);
    buffer_free(&keywords);
    return false;
}

static term root_term(compiler *c, shape *root, bool is_object)
{
    shape *object = shape_make(&c->pool, root->place, TYPE_OBJECT);
    /* Below the root, an empty list of properties usually means that any will do. */
    object->lists_properties = json_member(root->source, "properties") != NULL;
    shape *both[] = {root, object};
    shape_list shapes = {both, is_object ? 2 : 1, 2};
    return value_term(c, &shapes, c->style.tagged ? ROLE_TAGGED_ROOT : ROLE_VALUE);
}

static bool root_compile(compiler *c, json_object *source, bool is_object, term *result)
{
    shape *root = shape_read(&c->pool, source, c->lenient, c->error);
    if (!root || c->store->fault)
        return false;
    term first = (term)c->store->count;
    *result = root_term(c, root, is_object);
    if (c->refused)
        return false;
    term_store_seal(c->store, first);
    if (term_is_live(c->store, *result))
        return true;
    if (!c->lenient)
        return emptiness_report(c, root);
    *result = root_term(c, c->anything, is_object);
    return true;
}

bool schema_compile(term_store *store, const token_index *index, json_object *source,
                    json_object *options, term *result, baton_error *error)
{
    compiler c = {.pool = {.terms = store, .memory.limit_bytes = SHAPES_LIMIT_BYTES},
                  .store = store,
                  .lenient = option_is_set(options, "lenient"),
                  .error = error};
    c.anything = shape_make(&c.pool, "#", TYPE_ANY);
    c.any_json_character = charset_any_json_term(store);
    for (spelling style = 0; style < SPELLING_COUNT; style++)
        c.any_character[style] = charset_range_term(store, 0, CODE_POINT_LAST, style);
    notation_read(&c, index, source, options);
    *result = TERM_NOTHING;
    bool compiled =
        root_compile(&c, source, c.style.tagged || option_is_set(options, "object"), result);
    arena_free(&c.pool.memory);
    return compiled || store->fault;
}
