/* What can be seen of a case without compiling it. Multiplying everything out would make a oneOf of
 * n branches, or n conditions on one property, cost 2^n. */
#include "text/grammar/schema/compiler.h"

enum {
    SHALLOW_DEPTH = 6
};

/* Whether a shallow check shows that no value has both shapes. */
static bool shapes_are_apart(compiler *c, const shape *a, const shape *b, uint32_t depth)
{
    if (!(a->types & b->types))
        return true;
    if (a->constant && b->constant)
        return !a->inverted && !b->inverted && !constants_equal(a->constant, b->constant);
    if (depth == SHALLOW_DEPTH || !term_store_charge(c->store, 1))
        return false;
    if (a->all.count == 0 && a->any.count == 0) {
        const shape *plain = a;
        a = b;
        b = plain;
    }
    bool apart = a->any.count > 0;
    for (uint32_t i = 0; apart && i < a->any.count; i++)
        apart = shapes_are_apart(c, a->any.items[i], b, depth + 1);
    for (uint32_t i = 0; !apart && i < a->all.count; i++)
        apart = shapes_are_apart(c, a->all.items[i], b, depth + 1);
    return apart;
}

/* ---- Negations: a case first looks for one plain reason why its values fail the shape ---- */

/* From the best. */
typedef enum {
    REASON_HOLDS,   /* Every value of the case fails already. */
    REASON_OMIT,    /* It would, without a property that it does not list. */
    REASON_INCLUDE, /* It would, with one of its optional properties. */
    REASON_DIFFER,  /* It would, if a required property missed their pattern as it has its own. */
    REASON_NONE,
} reason_kind;

typedef struct {
    reason_kind kind;
    slice name;
    shape *theirs; /* The property's. */
} reason;

static bool patterns_differ(const shape *a, const shape *b)
{
    return a && b && a->pattern.bytes && b->pattern.bytes &&
           strcmp(a->pattern.bytes, b->pattern.bytes) != 0;
}

static reason_kind property_reason(compiler *c, const value_case *own, const property *theirs)
{
    bool listed = false, required = theirs->required, apart = false, patterned = false;
    for (uint32_t i = 0; i < own->shapes.count; i++) {
        const shape *item = own->shapes.items[i];
        const property *ours = property_find(&c->pool, &item->properties, theirs->name);
        listed |= ours && (ours->required || (ours->value && ours->value->types));
        required |= ours && ours->required;
        apart |= ours && ours->value && theirs->value &&
                 shapes_are_apart(c, ours->value, theirs->value, 0);
        patterned |= ours && ours->required && patterns_differ(ours->value, theirs->value);
    }
    if (apart && (required || listed))
        return required ? REASON_HOLDS : REASON_INCLUDE;
    if (patterned)
        return REASON_DIFFER;
    return !listed && theirs->required ? REASON_OMIT : REASON_NONE;
}

/* A closed shape is failed by any property that it does not list. */
static void strangers_find(compiler *c, const value_case *own, const shape *closed, reason *best)
{
    for (uint32_t i = 0; i < own->shapes.count; i++) {
        const property_list *list = &own->shapes.items[i]->properties;
        for (uint32_t j = 0; j < list->count; j++) {
            const property *ours = &list->items[j];
            reason_kind kind = ours->required ? REASON_HOLDS : REASON_INCLUDE;
            if (kind < best->kind && (!ours->value || ours->value->types) &&
                !property_find(&c->pool, &closed->properties, ours->name))
                *best = (reason){kind, ours->name, NULL};
        }
    }
}

static void reason_find(compiler *c, const value_case *own, const shape *negated, uint32_t depth,
                        reason *best)
{
    if (!(own->types & negated->types) ||
        (own->constant && negated->constant && !constants_equal(own->constant, negated->constant)))
        best->kind = REASON_HOLDS;
    if (depth == SHALLOW_DEPTH || !term_store_charge(c->store, 1))
        return;
    if (own->types == TYPE_OBJECT) {
        for (uint32_t i = 0; i < negated->properties.count && best->kind != REASON_HOLDS &&
                             term_store_charge(c->store, own->shapes.count / 4);
             i++) {
            const property *theirs = &negated->properties.items[i];
            reason_kind kind = property_reason(c, own, theirs);
            if (kind < best->kind)
                *best = (reason){kind, theirs->name, theirs->value};
        }
        if (negated->other_properties && !negated->other_properties->types &&
            negated->pattern_properties.count == 0 && best->kind != REASON_HOLDS)
            strangers_find(c, own, negated, best);
    }
    for (uint32_t i = 0; i < negated->all.count && best->kind != REASON_HOLDS; i++)
        reason_find(c, own, negated->all.items[i], depth + 1, best);
}

bool case_negate(compiler *c, value_case *own, shape *negated)
{
    reason best = {.kind = REASON_NONE};
    reason_find(c, own, negated, 0, &best);
    if (best.kind != REASON_HOLDS && best.kind != REASON_NONE && !shortcut_take(c))
        best.kind = REASON_NONE;
    switch (best.kind) {
    case REASON_HOLDS:
        return true;
    case REASON_OMIT:
        return case_add(c, own, shape_without_property(&c->pool, negated->place, best.name));
    case REASON_INCLUDE:
        return case_add(c, own, shape_with_property(&c->pool, negated->place, best.name, NULL));
    case REASON_DIFFER:
        return case_add(c, own,
                        shape_with_property(&c->pool, negated->place, best.name,
                                            shape_not(&c->pool, best.theirs)));
    default:
        return case_add(c, own, shape_complement(&c->pool, negated));
    }
}

/* ---- Branches that leave no object ---- */

static bool property_is_impossible(compiler *c, const value_case *own, slice name)
{
    bool required = false, apart = false;
    const shape *previous = NULL;
    term_store_charge(c->store, own->shapes.count / 4);
    for (uint32_t i = 0; i < own->shapes.count; i++) {
        const property *ours = property_find(&c->pool, &own->shapes.items[i]->properties, name);
        required |= ours && ours->required;
        if (apart || !ours || !ours->value || ours->value->negated)
            continue;
        apart = previous && shapes_are_apart(c, previous, ours->value, 0);
        previous = ours->value;
    }
    return required && apart;
}

/* As a failed condition on one property has. */
static shape *only_way_to_fail(compiler *c, shape *negated)
{
    if (!negated || negated->properties.count != 1 || negated->properties.items->required)
        return NULL;
    shape *complement = shape_complement(&c->pool, negated);
    return complement->any.count == 0 ? complement : NULL;
}

bool case_check_shallowly(compiler *c, value_case *own, uint32_t first)
{
    for (uint32_t i = first; i < own->shapes.count && !c->store->fault; i++) {
        const shape *item = own->shapes.items[i];
        shape *failure = only_way_to_fail(c, item->negated);
        if (failure && !case_add(c, own, failure))
            return false;
        for (uint32_t j = 0; j < item->properties.count && own->types & TYPE_OBJECT; j++) {
            if (!property_is_impossible(c, own, item->properties.items[j].name))
                continue;
            /* As in case_term, an object is meant. */
            if (own->types == TYPE_ANY && shortcut_take(c))
                return false;
            own->types &= ~TYPE_OBJECT;
        }
    }
    return own->types != 0;
}
