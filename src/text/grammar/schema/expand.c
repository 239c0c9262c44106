/* The keywords whose meaning depends on the other shapes of a case, in terms of plain ones. */
#include "base/numeric.h"
#include "text/grammar/schema/compiler.h"

/* ---- What is unevaluated is additional to all the parts that hold ---- */

static bool is_true(const shape *item, const char *key)
{
    json_object *value = json_member(item->source, key);
    return json_object_is_type(value, json_type_boolean) && json_object_get_boolean(value);
}

static void evaluated_add(compiler *c, property_list *list, const property_list *from)
{
    for (uint32_t i = 0; i < from->count && term_store_charge(c->store, 1); i++) {
        if (from->items[i].value && !property_find(&c->pool, list, from->items[i].name))
            property_add(&c->pool, list, (property){from->items[i].name, c->anything, false});
    }
}

static shape *unevaluated_expansion(compiler *c, const value_case *own, shape *whole)
{
    shape *made = shape_make(&c->pool, whole->place, TYPE_ANY);
    made->other_properties = whole->unevaluated_properties;
    made->other_items = whole->unevaluated_items;
    shape_list parts = case_parts(c, own, whole);
    for (uint32_t i = 0; i < parts.count; i++) {
        const shape *part = parts.items[i];
        bool inner = part != whole;
        if (!part->source)
            continue;
        if (part->other_properties || is_true(part, "unevaluatedProperties") ||
            (inner && part->unevaluated_properties))
            made->other_properties = NULL;
        if (part->other_items || is_true(part, "unevaluatedItems") ||
            (inner && part->unevaluated_items))
            made->other_items = NULL;
        if (made->other_properties) {
            evaluated_add(c, &made->properties, &part->properties);
            evaluated_add(c, &made->pattern_properties, &part->pattern_properties);
        }
        for (uint32_t at = made->prefix.count; made->other_items && at < part->prefix.count; at++)
            shape_list_add(&c->pool, &made->prefix, NULL);
    }
    return made;
}

/* ---- A demand is met by a listed member, or left to the others ---- */

term demand_keys_term(compiler *c, const member_demand *demand, spelling style)
{
    shape *key = demand->key;
    term keys = value_term(c, &(shape_list){&key, 1, 1},
                           style == SPELLING_JSON ? ROLE_JSON_NAME : ROLE_RAW_NAME);
    size_t from = c->store->stack_count;
    for (uint32_t i = 0; demand->other_than && i < demand->other_than->count; i++) {
        const property *item = &demand->other_than->items[i];
        if (item->value)
            term_push(c->store,
                      charset_text_term(c->store, item->name.bytes, item->name.length, style));
    }
    return term_except(c->store, keys, term_join_choice(c->store, from));
}

static shape *demand_expansion(compiler *c, const value_case *own, const shape *item)
{
    shape *choice = shape_make(&c->pool, item->place, TYPE_ANY);
    term keys = demand_keys_term(c, &item->demand, SPELLING_UTF8);
    property_list listed = case_properties(c, own);
    for (uint32_t i = 0; i < listed.count; i++) {
        slice name = listed.items[i].name;
        if (term_is_nullable(c->store, term_derive_bytes(c->store, keys, name.bytes, name.length)))
            shape_list_add(&c->pool, &choice->any,
                           shape_with_property(&c->pool, item->place, name, item->demand.value));
    }
    shape *unlisted = shape_make(&c->pool, item->place, TYPE_OBJECT);
    unlisted->demand = item->demand;
    unlisted->demand.kind = DEMAND_UNLISTED;
    shape_list_add(&c->pool, &choice->any, unlisted);
    return choice;
}

shape *shape_expansion(compiler *c, const value_case *own, shape *item)
{
    if (item->demand.kind == DEMAND_ANY)
        return demand_expansion(c, own, item);
    if (item->unevaluated_properties || item->unevaluated_items)
        return unevaluated_expansion(c, own, item);
    return NULL;
}
