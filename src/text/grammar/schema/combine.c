/* From the shapes that a value must have to the cases that they allow. */
#include <stdlib.h>

#include "base/numeric.h"
#include "text/grammar/schema/compiler.h"

/* The rule for a set of shapes. A set that recurs finds its own rule, which ends the recursion. */
typedef struct compiled {
    struct compiled *next;
    term result;
    value_role role;
    bool open;    /* It is being compiled. */
    bool partial; /* It was given up on, and is not for other uses. */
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

bool case_add(compiler *c, value_case *own, shape *item)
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

/* ---- Multiplying out ---- */

/* On being thorough. The cases that remain are then left out. */
static bool has_given_up(const compiler *c)
{
    return c->store->credit < c->thorough_floor;
}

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
    for (uint32_t i = 0; i < branches->count && !has_given_up(c) && depth_enter(c); i++) {
        shape *branch = branches->items[i];
        if (!(branch->last_resort && shortcut_take(c)) && case_add(c, own, branch) &&
            case_check_shallowly(c, own, before.shapes.count))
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
    if (has_given_up(c) || !depth_enter(c))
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

/* A value that the shortcuts leave empty is tried again without them, while steps for that last. */
term cases_term(compiler *c, shape *const *shapes, uint32_t count, value_role role)
{
    bool thorough = c->thorough, cut_short = c->cut_short;
    c->thorough = c->cut_short = false;
    term result = cases_try(c, shapes, count, role);
    c->thorough = true;
    if (result == TERM_NOTHING && c->cut_short && c->thorough_steps > 0) {
        int64_t floor = c->thorough_floor, own_floor = c->store->credit - c->thorough_steps;
        c->thorough_floor = MAX(floor, own_floor);
        result = cases_try(c, shapes, count, role);
        c->thorough_steps = c->store->credit - own_floor;
        c->thorough_floor = floor;
    }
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
    if (body == TERM_NOTHING && c->lenient && !has_given_up(c))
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
        if (known->partial || !sets_equal(known, entry))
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
    entry->partial = has_given_up(c);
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
