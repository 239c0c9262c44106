/* A schema's way to a term: its options, its shapes, and the error when it allows nothing. A
 * lenient one is tried again with less of it, until it fits. */
#include "text/grammar/schema/schema.h"

#include <stdlib.h>

#include "base/numeric.h"
#include "text/grammar/schema/compiler.h"

enum {
    SHAPES_LIMIT_BYTES = 64 << 20,
    WIDEST_INDENT = 32,
    THOROUGH_STEPS = 2000000,
    /* For the loosest form of each lenient schema, and the grammar around them. */
    RESERVED_STEPS = 6000000,
    RESERVED_TERMS = TERM_MAX_COUNT / 8,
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

static slice option_text(json_object *options, const char *key)
{
    return json_member_string(options, key) ? constant_text(json_member(options, key)) : (slice){0};
}

/* Whether it is absent, or is the mark with only spaces after it. */
static bool option_is_spaced(json_object *options, const char *key, const char *mark)
{
    slice text = option_text(options, key);
    return !text.bytes || (*text.bytes == *mark && 1 + strspn(text.bytes + 1, " ") == text.length);
}

static term option_term(compiler *c, const token_index *index, json_object *options,
                        const char *key, term otherwise)
{
    slice text = option_text(options, key);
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

    bool quotes_by_token = store->nodes[style->quote].kind == NODE_RANGE &&
                           store->nodes[style->quote].a >= SYMBOL_FIRST_TOKEN;
    style->comparable = (!style->raw_text || quotes_by_token) &&
                        option_is_spaced(options, "comma", ",") &&
                        option_is_spaced(options, "colon", ":");

    json_object *tags = json_member(options, "tags");
    if (!tags)
        return;
    style->tagged = true;
    style->python = option_is_set(tags, "python");
    style->before_key = option_term(c, index, tags, "before_key", TERM_EMPTY);
    style->after_key = option_term(c, index, tags, "after_key", TERM_EMPTY);
    style->after_string_key = option_term(c, index, tags, "after_string_key", style->after_key);
    style->after_value = option_term(c, index, tags, "after_value", TERM_EMPTY);
    style->between = option_term(c, index, tags, "between", TERM_EMPTY);
    style->literals = option_is_set(tags, "literals");
    if (style->literals)
        return;
    style->tagged_schema = json_member(tags, "after_string_key") ? NULL : source;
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
    c->root_object = shape_make(&c->pool, root->place, TYPE_OBJECT);
    /* Below the root, an empty list of properties usually means that any will do. */
    c->root_object->lists_properties =
        json_object_is_type(json_member(root->source, "properties"), json_type_object);
    shape *both[] = {root, c->root_object};
    shape_list shapes = {both, is_object ? 2 : 1, 2};
    return value_term(c, &shapes, c->style.tagged ? ROLE_TAGGED_ROOT : ROLE_VALUE);
}

/* One way to compile a schema, and how it went. */
typedef struct {
    json_object *source;
    bool is_object;
    read_options reading;
    bool ends_recursion;
    char *culprit; /* See shape_pool. On the heap. */
    bool is_empty;
} attempt;

static bool root_compile(compiler *c, attempt *own, term *result)
{
    c->anything = shape_make(&c->pool, "#", TYPE_ANY);
    shape *root = shape_read(&c->pool, own->source, own->reading, c->error);
    if (!root || c->store->fault)
        return false;
    term first = (term)c->store->count;
    *result = root_term(c, root, own->is_object);
    if (c->refused)
        return false;
    term_store_seal(c->store, first);
    own->is_empty = !term_is_live(c->store, *result) && !c->store->fault;
    return own->is_empty ? emptiness_report(c, root) : !c->store->fault;
}

/* Works on its own copy of the compiler. */
static bool attempt_run(compiler c, attempt *own, term *result)
{
    c.pool = (shape_pool){.terms = c.store, .memory.limit_bytes = SHAPES_LIMIT_BYTES};
    c.pool.allowance = shape_pool_reserves(&c.pool);
    c.lenient = own->reading.lenient;
    c.ends_recursion = own->ends_recursion;
    own->is_empty = false;
    bool compiled = root_compile(&c, own, result);
    if (c.pool.culprit && !own->culprit)
        own->culprit = strdup(c.pool.culprit);
    shape_pool_free(&c.pool);
    return compiled;
}

/* Spends at most half of what the store can spare, as a grammar may have other schemas. A failure
 * leaves no terms, and no fault unless memory has run out or the monitor has refused. */
static bool attempt_run_within_half(const compiler *c, attempt *own, term *result)
{
    term_store *store = c->store;
    size_t first = store->count, most = store->most, pushed = store->stack_count;
    /* Rewinding visits every term. */
    int64_t steps = (store->credit - RESERVED_STEPS - (int64_t)first) / 2;
    if (steps <= 0 || first + RESERVED_TERMS >= most)
        return false;
    int64_t held = store->credit - steps;
    store->credit = steps;
    store->most = first + (most - RESERVED_TERMS - first) / 2;
    bool compiled = attempt_run(*c, own, result);
    store->credit = MAX(store->credit, 0) + held;
    store->most = most;
    if (!compiled && store->fault != FAULT_MEMORY && store->fault != FAULT_REFUSED) {
        store->stack_count = pushed;
        term_store_rewind(store, (term)first);
        term_store_charge(store, first);
    }
    return compiled;
}

/* False when there is nothing left to give up. */
static bool attempt_loosen(attempt *own)
{
    read_options *reading = &own->reading;
    if (own->is_empty && !own->ends_recursion)
        own->ends_recursion = true;
    else if (own->culprit && !reading->plain_place && !reading->plain)
        reading->plain_place = own->culprit;
    else if (!reading->plain)
        reading->plain = true;
    else if (!reading->most_nesting)
        reading->most_nesting = 2;
    else
        return false;
    return true;
}

static bool lenient_compile(compiler c, attempt *own, term *result)
{
    c.error = NULL;
    do {
        if (attempt_run_within_half(&c, own, result))
            return true;
    } while (!c.store->fault && attempt_loosen(own));
    own->source = NULL;
    return !c.store->fault && attempt_run(c, own, result);
}

bool schema_compile(term_store *store, const token_index *index, json_object *source,
                    json_object *options, term *result, baton_error *error)
{
    compiler c = {.store = store, .thorough_steps = THOROUGH_STEPS, .error = error};
    c.any_json_character = charset_any_json_term(store);
    for (spelling style = 0; style < SPELLING_COUNT; style++)
        c.any_character[style] = charset_range_term(store, 0, CODE_POINT_LAST, style);
    notation_read(&c, index, source, options);
    attempt own = {.source = source,
                   .is_object = c.style.tagged || option_is_set(options, "object"),
                   .reading.lenient = option_is_set(options, "lenient")};
    *result = TERM_NOTHING;
    bool compiled =
        own.reading.lenient ? lenient_compile(c, &own, result) : attempt_run(c, &own, result);
    free(own.culprit);
    return compiled || store->fault;
}
