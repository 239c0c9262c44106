/* A case's arrays. */
#include "base/numeric.h"
#include "text/grammar/schema/compiler.h"

enum {
    MOST_DEMANDS = 8,
    MOST_TALLIES = 1 << 16,
    FARTHEST_DEMANDED = 256,       /* Under a maxItems, demanded items come among so many... */
    FARTHEST_UNIQUE_DEMANDED = 16, /* ...and among unique items, they begin so early. */
};

typedef struct {
    compiler *c;
    const value_case *own;
    count_range count;
    uint32_t placed; /* So many items have shapes of their own. */
    const shape *unique;
    const item_demand *demands[MOST_DEMANDS];
    uint32_t demand_count;
} array_plan;

/* `meets` and `misses` have a bit a demand. */
static term item_term(const array_plan *plan, uint32_t at, uint32_t meets, uint32_t misses,
                      value_role role)
{
    compiler *c = plan->c;
    shape_list shapes = {0};
    for (uint32_t i = 0; i < plan->own->shapes.count; i++) {
        const shape *array = plan->own->shapes.items[i];
        shape *item = at < array->prefix.count ? array->prefix.items[at] : array->other_items;
        if (item)
            shape_list_add(&c->pool, &shapes, item);
    }
    for (uint32_t i = 0; i < plan->demand_count; i++) {
        const item_demand *demand = plan->demands[i];
        if (meets >> i & 1 && at < demand->from)
            return TERM_NOTHING;
        if (meets >> i & 1)
            shape_list_add(&c->pool, &shapes, demand->wanted);
        else if (at >= demand->from && (misses >> i & 1 || demand->count.most != UNBOUNDED))
            shape_list_add(&c->pool, &shapes, demand->unwanted);
    }
    return value_term(c, &shapes, role);
}

/* This and the two other kinds of list have one item or more. */
static term items_term(const array_plan *plan)
{
    term_store *store = plan->c->store;
    value_role role = role_within(plan->own->role);
    term comma = plan->c->style.comma, rest = TERM_EMPTY;
    uint32_t placed = MIN(MAX(plan->placed, 1), plan->count.most);
    if (placed < plan->count.most) {
        count_range more = count_after(plan->count, placed);
        term item = item_term(plan, placed, 0, 0, role);
        rest = term_repeat(store, term_then(store, comma, item), more.least, more.most);
    }
    for (uint32_t at = placed; at-- > 1 && !store->fault;) {
        rest = term_sequence(store, comma, item_term(plan, at, 0, 0, role), rest);
        if (at >= plan->count.least)
            rest = term_optional(store, rest);
    }
    return term_then(store, item_term(plan, 0, 0, 0, role), rest);
}

/* ---- Demands. A tally has a digit for each: how many items have met it, as far as that matters.
 * Terms are made from the last place backwards, one for each tally. ---- */

static uint64_t digit_base(const item_demand *demand)
{
    return (uint64_t)(demand->count.most == UNBOUNDED ? demand->count.least : demand->count.most) +
           1;
}

static bool tally_suffices(const array_plan *plan, uint64_t tally)
{
    for (uint32_t i = 0; i < plan->demand_count; tally /= digit_base(plan->demands[i++])) {
        if (tally % digit_base(plan->demands[i]) < plan->demands[i]->count.least)
            return false;
    }
    return true;
}

/* False if a digit would overflow. */
static bool tally_add(const array_plan *plan, uint32_t *tally, uint32_t meets)
{
    uint32_t unit = 1;
    for (uint32_t i = 0; i < plan->demand_count; i++) {
        uint32_t base = (uint32_t)digit_base(plan->demands[i]);
        if (meets >> i & 1 && *tally / unit % base == base - 1)
            return false;
        *tally += meets >> i & 1 ? unit : 0;
        unit *= base;
    }
    return true;
}

/* Any of the items from `first` on, and then what follows the tally that it leads to. */
static term step_term(const array_plan *plan, const term *items, uint32_t first, const term *rests,
                      uint32_t tally)
{
    term_store *store = plan->c->store;
    size_t from = store->stack_count;
    for (uint32_t meets = first; meets >> plan->demand_count == 0; meets++) {
        uint32_t next = tally;
        if (term_store_charge(store, 1) && tally_add(plan, &next, meets))
            term_push(store, term_then(store, items[meets], rests[next]));
    }
    return term_join_choice(store, from);
}

static void kinds_fill(const array_plan *plan, uint32_t at, term *items)
{
    for (uint32_t meets = 0; meets >> plan->demand_count == 0; meets++)
        items[meets] = item_term(plan, at, meets, 0, role_within(plan->own->role));
}

/* From `last` on, all places are alike. */
static void last_rests_fill(const array_plan *plan, uint32_t last, const term *items, term *rests,
                            uint32_t tallies)
{
    term_store *store = plan->c->store;
    term comma = plan->c->style.comma;
    count_range more = count_after(plan->count, last);
    term others = term_repeat(store, term_then(store, comma, items[0]), more.least, more.most);
    for (uint32_t tally = tallies; tally-- > 0;) {
        term end = tally_suffices(plan, tally) ? TERM_EMPTY : TERM_NOTHING;
        if (more.most == UNBOUNDED)
            end = term_or(store, end,
                          term_then(store, comma, step_term(plan, items, 1, rests, tally)));
        rests[tally] = term_then(store, others, end);
    }
}

static term demanded_items_term(const array_plan *plan)
{
    term_store *store = plan->c->store;
    uint64_t tallies = 1, needed = 0;
    uint32_t placed = MAX(plan->placed, 1);
    for (uint32_t i = 0; i < plan->demand_count; i++) {
        tallies = MIN(tallies * digit_base(plan->demands[i]), MOST_TALLIES);
        needed += plan->demands[i]->count.least;
        placed = MAX(placed, plan->demands[i]->from);
    }
    term *rests = shape_pool_alloc(&plan->c->pool, tallies, sizeof *rests);
    if (!rests || tallies == MOST_TALLIES)
        return term_store_fail(store, FAULT_SIZE);
    uint32_t last = plan->count.most == UNBOUNDED
                        ? MAX(placed, MIN(plan->count.least, FARTHEST_DEMANDED))
                        : (uint32_t)MIN(plan->count.most, placed + needed + FARTHEST_DEMANDED);
    term items[1 << MOST_DEMANDS] = {0};
    kinds_fill(plan, last, items);
    last_rests_fill(plan, last, items, rests, (uint32_t)tallies);
    for (uint32_t at = last; at-- > 0 && !store->fault;) {
        if (at < placed)
            kinds_fill(plan, at, items);
        for (uint32_t tally = 0; tally < tallies; tally++) {
            term rest = step_term(plan, items, 0, rests, tally);
            rest = term_then(store, at > 0 ? plan->c->style.comma : TERM_EMPTY, rest);
            bool may_end = at > 0 && at >= plan->count.least && tally_suffices(plan, tally);
            rests[tally] = may_end ? term_optional(store, rest) : rest;
        }
    }
    return rests[0];
}

/* ---- Unique items. Those that meet the demands stand together, from `start` on. ---- */

static term unique_item_term(const array_plan *plan, uint32_t start, uint32_t at, value_role role)
{
    uint32_t meets = 0, misses = at < start ? UINT32_MAX : 0;
    uint64_t end = start;
    for (uint32_t i = 0; i < plan->demand_count; i++) {
        meets |= (uint32_t)(at >= end && at < end + plan->demands[i]->count.least) << i;
        end += plan->demands[i]->count.least;
    }
    return item_term(plan, at, meets, misses, role);
}

/* Whether each place that must be filled has a value left, whatever came before it. */
static bool values_suffice(const array_plan *plan, uint32_t start, uint32_t placed, uint32_t least)
{
    compiler *c = plan->c;
    term *values = shape_pool_alloc(&c->pool, placed + 1, sizeof *values);
    const notation style = c->style;
    c->style.space = TERM_EMPTY;
    c->style.comma = term_string(c->store, ",");
    c->style.colon = term_string(c->store, ":");
    c->style.sort_keys = true;
    c->style.any_order = false;
    bool enough = values != NULL;
    for (uint32_t at = 0; enough && at < MIN(placed + 1, least); at++) {
        values[at] = unique_item_term(plan, start, at, ROLE_COUNTED);
        uint32_t needed = at < placed ? 1 : least - placed;
        for (uint32_t before = 0; before < at && !c->store->fault; before++)
            needed += term_is_live(c->store, term_both(c->store, values[before], values[at]));
        enough = term_count_texts(c->store, values[at], needed) == needed;
    }
    c->style = style;
    return enough;
}

static term unique_run_term(const array_plan *plan, uint32_t start, uint32_t demanded)
{
    compiler *c = plan->c;
    value_role role = plan->own->role == ROLE_COUNTED ? ROLE_COUNTED : ROLE_DISTINCT;
    count_range count = {MAX(plan->count.least, start + demanded), plan->count.most};
    uint32_t placed = MAX(plan->placed, start + demanded);
    for (uint32_t i = 0; i < plan->demand_count; i++)
        placed = MAX(placed, plan->demands[i]->from);
    term *places = shape_pool_alloc(&c->pool, (size_t)placed + 1, sizeof *places);
    if (!places || count.least > count.most)
        return TERM_NOTHING;
    for (uint32_t at = 0; at <= placed && !c->store->fault; at++) {
        places[at] = unique_item_term(plan, start, at, role);
        if (places[at] == TERM_NOTHING && at < count.least)
            return TERM_NOTHING;
    }
    if (count.least > 1 && !values_suffice(plan, start, placed, count.least))
        return TERM_NOTHING;
    return term_unique(c->store, places, placed + 1, c->style.comma, count);
}

static term unique_items_term(const array_plan *plan)
{
    term_store *store = plan->c->store;
    uint64_t demanded = 0;
    for (uint32_t i = 0; i < plan->demand_count; i++)
        demanded += plan->demands[i]->count.least;
    if (demanded >= MOST_TALLIES)
        return term_store_fail(store, FAULT_SIZE);
    size_t from = store->stack_count;
    for (uint32_t start = 0; start < (demanded > 0 ? FARTHEST_UNIQUE_DEMANDED : 1); start++)
        term_push(store, unique_run_term(plan, start, (uint32_t)demanded));
    return term_join_choice(store, from);
}

/* ---- The whole ---- */

static void plan_gather(array_plan *plan)
{
    for (uint32_t i = 0; i < plan->own->shapes.count; i++) {
        const shape *array = plan->own->shapes.items[i];
        count_narrow(&plan->count, array->item_count);
        plan->placed = MAX(plan->placed, array->prefix.count);
        plan->unique = array->unique ? array : plan->unique;
        if (!array->contains.wanted)
            continue;
        plan->count.least = MAX(plan->count.least, array->contains.count.least);
        if (array->contains.count.least > array->contains.count.most)
            plan->count = (count_range){1, 0};
        else if (plan->demand_count < MOST_DEMANDS)
            plan->demands[plan->demand_count++] = &array->contains;
        else
            term_store_fail(plan->c->store, FAULT_SIZE);
    }
}

static term list_term(const array_plan *plan)
{
    compiler *c = plan->c;
    if (plan->count.most == 0)
        return TERM_NOTHING;
    if (plan->unique && plan->count.most > 1) {
        if (c->style.comparable || item_term(plan, 0, 0, 0, ROLE_DISTINCT) != TERM_NOTHING)
            return unique_items_term(plan);
        if (!c->lenient)
            compiler_refuse(c, plan->unique, "uniqueItems",
                            "cannot be enforced on arrays or objects in this notation");
    }
    return plan->demand_count > 0 ? demanded_items_term(plan) : items_term(plan);
}

term array_term(compiler *c, const value_case *own)
{
    term_store *store = c->store;
    array_plan plan = {c, own, .count = {0, UNBOUNDED}};
    plan_gather(&plan);
    if (plan.count.least > plan.count.most)
        return TERM_NOTHING;
    term inside = term_sequence(store, c->style.space, list_term(&plan), c->style.space);
    return term_sequence(store, term_string(store, "["),
                         plan.count.least == 0 ? term_optional(store, inside) : inside,
                         term_string(store, "]"));
}
