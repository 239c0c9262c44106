/* From the shapes that a value must have to the cases that they allow. */
#include <stdlib.h>

#include "base/numeric.h"
#include "text/grammar/schema/compiler.h"

enum {
    DEEPEST_GLANCE = 6
};

/* The rule for a set of shapes. A set that recurs finds its own rule, which ends the recursion. */
typedef struct compiled {
    struct compiled *next;
    term result;
    value_role role;
    bool open; /* It is being compiled. */
    uint32_t count;
    shape *shapes[];
} compiled;

/* ---- Gathering a case ---- */

static bool list_holds(shape *const *items, uint32_t count, const shape *item)
{
    for (uint32_t i = 0; i < count; i++) {
        if (items[i] == item)
            return true;
    }
    return false;
}

static bool depth_enter(compiler *c)
{
    if (c->depth >= 3 * SHAPE_MAX_DEPTH)
        return term_store_fail(c->store, FAULT_DEPTH);
    c->depth += term_store_charge(c->store, 1);
    return !c->store->fault;
}

static bool case_append(compiler *c, value_case *own, shape *item)
{
    size_t capacity = own->shapes.capacity;
    if (!array_reserve(&own->shapes.items, &capacity, own->shapes.count + 1, sizeof(shape *)))
        return term_store_fail(c->store, FAULT_MEMORY);
    own->shapes.capacity = (uint32_t)capacity;
    own->shapes.items[own->shapes.count++] = item;
    return true;
}

/* False when that plainly leaves no value. */
static bool case_add(compiler *c, value_case *own, shape *item)
{
    if (item->all.count > 0 || item->any.count > 0 || item->negated) {
        term_store_charge(c->store, own->shapes.count / 32);
        if (list_holds(own->shapes.items, own->shapes.count, item))
            return true;
    }
    own->types &= item->types;
    if (item->constant && !item->inverted) {
        if (own->constant && !constants_equal(own->constant, item->constant))
            return false;
        own->constant = item->constant;
    }
    if (!own->types || !case_append(c, own, item) || !depth_enter(c))
        return false;
    bool possible = true;
    for (uint32_t i = 0; possible && i < item->all.count; i++)
        possible = case_add(c, own, item->all.items[i]);
    c->depth--;
    return possible;
}

/* ---- Negations. Multiplying out each complement would make a oneOf of n branches cost 2^n, so
 * a case first looks for one plain reason why its values fail the negated shape. ---- */

/* Whether a glance shows that no value has both shapes. */
static bool shapes_are_apart(compiler *c, const shape *a, const shape *b, uint32_t depth)
{
    if (!(a->types & b->types))
        return true;
    if (a->constant && b->constant)
        return !a->inverted && !b->inverted && !constants_equal(a->constant, b->constant);
    if (depth == DEEPEST_GLANCE || !term_store_charge(c->store, 1))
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

/* From the best. */
typedef enum {
    REASON_HOLDS,   /* Every value of the case fails already. */
    REASON_OMIT,    /* It would, without a property that it does not list. */
    REASON_INCLUDE, /* It would, with one of its optional properties. */
    REASON_NONE,
} reason_kind;

typedef struct {
    reason_kind kind;
    text_span name;
} reason;

static reason_kind property_reason(compiler *c, const value_case *own, const property *theirs)
{
    bool listed = false, required = theirs->required, apart = false;
    for (uint32_t i = 0; i < own->shapes.count; i++) {
        const shape *item = own->shapes.items[i];
        const property *ours = property_find(&c->pool, &item->properties, theirs->name);
        listed |= ours && (ours->required || (ours->value && ours->value->types));
        required |= ours && ours->required;
        apart |= ours && ours->value && theirs->value &&
                 shapes_are_apart(c, ours->value, theirs->value, 0);
    }
    if (apart && (required || listed))
        return required ? REASON_HOLDS : REASON_INCLUDE;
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
                *best = (reason){kind, ours->name};
        }
    }
}

static void reason_find(compiler *c, const value_case *own, const shape *negated, uint32_t depth,
                        reason *best)
{
    if (!(own->types & negated->types) ||
        (own->constant && negated->constant && !constants_equal(own->constant, negated->constant)))
        best->kind = REASON_HOLDS;
    if (depth == DEEPEST_GLANCE || !term_store_charge(c->store, 1))
        return;
    if (own->types == TYPE_OBJECT) {
        for (uint32_t i = 0; i < negated->properties.count && best->kind != REASON_HOLDS &&
                             term_store_charge(c->store, own->shapes.count / 4);
             i++) {
            const property *theirs = &negated->properties.items[i];
            reason_kind kind = property_reason(c, own, theirs);
            if (kind < best->kind)
                *best = (reason){kind, theirs->name};
        }
        if (negated->other_properties && !negated->other_properties->types &&
            negated->pattern_properties.count == 0 && best->kind != REASON_HOLDS)
            strangers_find(c, own, negated, best);
    }
    for (uint32_t i = 0; i < negated->all.count && best->kind != REASON_HOLDS; i++)
        reason_find(c, own, negated->all.items[i], depth + 1, best);
}

/* Whether values may be left out to save work. */
static bool shortcut_take(compiler *c)
{
    c->cut_short = true;
    return !c->thorough;
}

static bool case_negate(compiler *c, value_case *own, shape *negated)
{
    reason best = {REASON_NONE, {0}};
    reason_find(c, own, negated, 0, &best);
    if (best.kind == REASON_OMIT || best.kind == REASON_INCLUDE)
        best.kind = shortcut_take(c) ? best.kind : REASON_NONE;
    switch (best.kind) {
    case REASON_HOLDS:
        return true;
    case REASON_OMIT:
        return case_add(c, own, shape_without_property(&c->pool, negated->place, best.name));
    case REASON_INCLUDE:
        return case_add(c, own, shape_with_property(&c->pool, negated->place, best.name, NULL));
    default:
        return case_add(c, own, shape_complement(&c->pool, negated));
    }
}

/* ---- Multiplying out ---- */

static term case_term(compiler *c, value_case own)
{
    if (own.role == ROLE_JSON_NAME || own.role == ROLE_RAW_NAME)
        return characters_term(c, &own, own.role == ROLE_JSON_NAME ? SPELLING_JSON : SPELLING_UTF8);
    /* Whoever lists properties and forgets the type means an object. */
    for (uint32_t i = 0; own.types == TYPE_ANY && i < own.shapes.count; i++) {
        if (own.shapes.items[i]->lists_properties && shortcut_take(c))
            own.types = TYPE_OBJECT;
    }
    term scalars = scalars_term(c, &own), containers = TERM_NOTHING;
    if (role_within(own.role) != ROLE_VALUE && !c->style.comparable)
        return scalars;
    if (own.types & TYPE_ARRAY)
        containers = array_term(c, &own);
    if (own.types & TYPE_OBJECT)
        containers = term_or(c->store, containers, object_term(c, &own));
    if (own.role == ROLE_TAGGED_MEMBER)
        containers = term_then(c->store, c->style.after_key, containers);
    return term_or(c->store, scalars, containers);
}

/* Pushes a term for each case. The choices before `chosen` and the negations before `negated`
 * are settled; choices go first, since they may make a negation plain. */
static void cases_push(compiler *c, value_case *own, uint32_t chosen, uint32_t negated)
{
    const shape_list *shapes = &own->shapes;
    for (;;) {
        while (chosen < shapes->count && shapes->items[chosen]->any.count == 0)
            chosen++;
        if (chosen < shapes->count)
            break;
        if (negated < shapes->count) {
            shape *unwanted = shapes->items[negated++]->negated;
            if (unwanted && !case_negate(c, own, unwanted))
                return;
        } else if (own->expanded < shapes->count) {
            shape *more = shape_expansion(c, own, shapes->items[own->expanded++]);
            if (more && !case_add(c, own, more))
                return;
        } else {
            term_store_charge(c->store, shapes->count);
            term_push(c->store, case_term(c, *own));
            return;
        }
    }
    const shape_list *branches = &shapes->items[chosen]->any;
    value_case before = *own;
    for (uint32_t i = 0; i < branches->count && depth_enter(c); i++) {
        shape *branch = branches->items[i];
        if (!(branch->last_resort && shortcut_take(c)) && case_add(c, own, branch))
            cases_push(c, own, chosen + 1, negated);
        c->depth--;
        own->shapes.count = before.shapes.count;
        own->types = before.types;
        own->constant = before.constant;
        own->expanded = before.expanded;
    }
}

static term cases_try(compiler *c, shape *const *shapes, uint32_t count, value_role role)
{
    bool is_name = role == ROLE_JSON_NAME || role == ROLE_RAW_NAME;
    value_case own = {.types = is_name ? TYPE_STRING : TYPE_ANY, .role = role};
    const shape *blamed = c->blamed;
    size_t from = c->store->stack_count;
    if (!depth_enter(c))
        return TERM_NOTHING;
    bool possible = true;
    for (uint32_t i = 0; possible && i < count; i++)
        possible = !shapes[i] || case_add(c, &own, shapes[i]);
    if (possible)
        cases_push(c, &own, 0, 0);
    c->depth--;
    free(own.shapes.items);
    term result = term_join_choice(c->store, from);
    if (result != TERM_NOTHING)
        c->blamed = blamed;
    for (uint32_t i = 0; result == TERM_NOTHING && !c->blamed && i < count; i++)
        c->blamed = shapes[i] && shapes[i]->source ? shapes[i] : NULL;
    return result;
}

term cases_term(compiler *c, shape *const *shapes, uint32_t count, value_role role)
{
    bool thorough = c->thorough, cut_short = c->cut_short;
    c->thorough = c->cut_short = false;
    term result = cases_try(c, shapes, count, role);
    c->thorough = true;
    if (result == TERM_NOTHING && c->cut_short)
        result = cases_try(c, shapes, count, role);
    c->thorough = thorough;
    c->cut_short = cut_short;
    return result;
}

static bool sets_equal(const compiled *a, const compiled *b)
{
    bool equal = a->count == b->count && a->role == b->role;
    for (uint32_t i = 0; equal && i < a->count; i++)
        equal = list_holds(b->shapes, b->count, a->shapes[i]);
    return equal;
}

static term body_term(compiler *c, shape *const *shapes, uint32_t count, value_role role)
{
    shape_cost before = shape_pool_reserves(&c->pool);
    term body = cases_term(c, shapes, count, role);
    if (body == TERM_NOTHING && c->lenient)
        body = loosened_term(c, shapes, count, role);
    if (count > 0 && shapes[0])
        shape_pool_account(&c->pool, shapes[0]->place, before);
    return body;
}

static term rule_term(compiler *c, const shape_list *shapes, value_role role)
{
    compiled *entry =
        arena_alloc(&c->pool.memory, 1, sizeof *entry + shapes->count * sizeof(shape *));
    if (!entry || !term_store_charge(c->store, (size_t)shapes->count * shapes->count / 16))
        return term_store_fail(c->store, FAULT_SIZE);
    entry->role = role;
    shape *newest = c->anything;
    for (uint32_t i = 0; i < shapes->count; i++) {
        shape *item = shapes->items[i];
        if (item && !list_holds(entry->shapes, entry->count, item)) {
            entry->shapes[entry->count++] = item;
            newest = item->id > newest->id ? item : newest;
        }
    }
    for (const compiled *known = newest->compiled; known && term_store_charge(c->store, 1);
         known = known->next) {
        if (!sets_equal(known, entry))
            continue;
        bool ends = known->open && c->ends_recursion;
        return ends ? term_or(c->store, known->result, term_string(c->store, "null"))
                    : known->result;
    }
    entry->next = newest->compiled;
    newest->compiled = entry;
    entry->result = role == ROLE_COUNTED ? TERM_NOTHING : term_rule(c->store);
    entry->open = true;
    term body = body_term(c, entry->shapes, entry->count, role);
    entry->open = false;
    if (entry->result != TERM_NOTHING)
        term_define(c->store, entry->result, body);
    if (entry->result == TERM_NOTHING || body == TERM_NOTHING)
        entry->result = body;
    return entry->result;
}

term value_term(compiler *c, const shape_list *shapes, value_role role)
{
    bool reconciles = c->reconciles;
    c->reconciles = false;
    term result = role == role_within(role) ? rule_term(c, shapes, role)
                                            : body_term(c, shapes->items, shapes->count, role);
    if (result == TERM_NOTHING && reconciles)
        result = reconciled_term(c, shapes, role);
    c->reconciles = reconciles;
    return result;
}
