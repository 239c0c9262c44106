/* Between tags a string has no quotes, so its reader takes "7" for a number wherever the schema
 * allows one. The number must then be valid, or the string must not be written. */
#include "base/numeric.h"
#include "text/grammar/schema/compiler.h"
#include "text/json_schema/types.h"

enum {
    SHALLOW_DEPTH = 6
};

static bool is_free(const shape *item)
{
    return !item || (item->types == TYPE_ANY &&
                     (!item->source || json_object_object_length(item->source) == 0));
}

static bool is_any_count(count_range count)
{
    return count.least == 0 && count.most == UNBOUNDED;
}

/* Whether a shallow check shows that every array, or every object, has the shape. */
static bool takes_all(compiler *c, const shape *item, unsigned type, uint32_t depth)
{
    bool plain = type == TYPE_ARRAY
                     ? is_any_count(item->item_count) && item->prefix.count == 0 && !item->unique &&
                           !item->contains.wanted && !item->unevaluated_items &&
                           is_free(item->other_items)
                     : is_any_count(item->member_count) && item->properties.count == 0 &&
                           item->pattern_properties.count == 0 && is_free(item->names) &&
                           is_free(item->other_properties) && !item->unevaluated_properties;
    if (!plain || !(item->types & type) || item->negated || depth == SHALLOW_DEPTH ||
        !term_store_charge(c->store, 1))
        return false;
    bool all = item->any.count == 0;
    for (uint32_t i = 0; !all && i < item->any.count; i++)
        all = takes_all(c, item->any.items[i], type, depth + 1);
    for (uint32_t i = 0; all && i < item->all.count; i++)
        all = takes_all(c, item->all.items[i], type, depth + 1);
    return all;
}

#define INTEGER "-?(?:0|[1-9]\\d*)"
#define NUMBER INTEGER "(?:\\.\\d+)?(?:[eE][+-]?\\d+)?"

/* A container is known by its start. A model that begins one is then led by its schema, and does
 * not learn at the end that it cannot close what it has written. */
term lookalikes_term(compiler *c, const shape_list *shapes, const char *key)
{
    static const struct {
        json_type type;
        unsigned container;
        bool python;
        const char *regex;
    } rows[] = {
        {json_type_null, 0, false, "null"},
        {json_type_null, 0, true, "None"},
        {json_type_boolean, 0, false, "true|false"},
        {json_type_boolean, 0, true, "True|False"},
        {json_type_int, 0, false, INTEGER},
        {json_type_double, 0, false, NUMBER},
        {json_type_array, TYPE_ARRAY, false,
         "(?s)\\[(?:\\]|[\\s\\[{\"].*|(?:" NUMBER "|true|false|null)(?:\\s*\\]|\\s*,.*))"},
        {json_type_object, TYPE_OBJECT, false, "(?s)\\{(?:\\}|[\\s\"].*)"},
    };
    size_t steps;
    unsigned types =
        schema_member_types(c->style.tagged_schema, key ? key : schema_unlisted_key, &steps);
    term_store_charge(c->store, steps);
    size_t from = c->store->stack_count;
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        bool harmless = rows[i].container != 0;
        for (uint32_t at = 0; harmless && at < shapes->count; at++)
            harmless = takes_all(c, shapes->items[at], rows[i].container, 0);
        if (types & TYPE_BIT(rows[i].type) && !harmless && (!rows[i].python || c->style.python))
            term_push(c->store, noted_regex_term(c, rows[i].regex, SPELLING_UTF8));
    }
    return term_join_choice(c->store, from);
}
