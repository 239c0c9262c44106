/* Making shapes, and turning them inside out. */
#include "text/grammar/schema/shape.h"

#include <math.h>

#include "base/numeric.h"

void shape_pool_free(shape_pool *pool)
{
    for (size_t i = 0; pool->sources && i < json_object_array_length(pool->sources); i++) {
        json_object *source = json_object_array_get_idx(pool->sources, i);
        if (json_object_is_type(source, json_type_object))
            json_object_set_userdata(source, NULL, NULL);
    }
    json_object_put(pool->sources);
    arena_free(&pool->memory);
}

void *shape_pool_alloc(shape_pool *pool, size_t count, size_t item_size)
{
    void *items = arena_alloc(&pool->memory, MAX(count, 1), item_size);
    if (!items)
        term_store_fail(pool->terms, FAULT_SIZE);
    return items;
}

shape_cost shape_pool_reserves(const shape_pool *pool)
{
    return (shape_cost){pool->terms->credit,
                        (int64_t)pool->terms->most - (int64_t)pool->terms->count};
}

void shape_pool_account(shape_pool *pool, const char *place, shape_cost before)
{
    shape_cost left = shape_pool_reserves(pool);
    if (pool->terms->fault && !pool->culprit &&
        (before.steps - left.steps > pool->allowance.steps / 2 ||
         before.terms - left.terms > pool->allowance.terms / 2))
        pool->culprit = place;
}

shape *shape_make(shape_pool *pool, const char *place, unsigned types)
{
    shape *made =
        term_store_charge(pool->terms, 8) ? arena_alloc(&pool->memory, 1, sizeof *made) : NULL;
    if (!made) {
        term_store_fail(pool->terms, FAULT_SIZE);
        made = &pool->spare;
    }
    count_range any = {0, UNBOUNDED};
    *made = (shape){.id = ++pool->count,
                    .place = place,
                    .types = types,
                    .range = {-INFINITY, INFINITY},
                    .length = any,
                    .item_count = any,
                    .member_count = any};
    return made;
}

/* The items, moved if need be to where there is room for one more. NULL on failure. */
static void *list_grow(shape_pool *pool, void *items, uint32_t count, uint32_t *capacity,
                       size_t item_size)
{
    if (count < *capacity)
        return items;
    void *larger = shape_pool_alloc(pool, 2 * count + 2, item_size);
    if (!larger)
        return NULL;
    *capacity = 2 * count + 2;
    return count > 0 ? memcpy(larger, items, count * item_size) : larger;
}

void shape_list_add(shape_pool *pool, shape_list *list, shape *item)
{
    shape **items = list_grow(pool, list->items, list->count, &list->capacity, sizeof(shape *));
    if (items) {
        list->items = items;
        items[list->count++] = item;
    }
}

void property_add(shape_pool *pool, property_list *list, property item)
{
    property *items = list_grow(pool, list->items, list->count, &list->capacity, sizeof item);
    if (items) {
        list->items = items;
        items[list->count++] = item;
    }
}

property *property_find(shape_pool *pool, const property_list *list, slice name)
{
    uint32_t count = term_store_charge(pool->terms, list->count / 16) ? list->count : 0;
    for (uint32_t i = 0; i < count; i++) {
        if (slice_equals(list->items[i].name, name))
            return &list->items[i];
    }
    return NULL;
}

void shape_open(shape_pool *pool, shape *owner)
{
    if (!owner->other_properties)
        owner->other_properties = shape_make(pool, owner->place, TYPE_ANY);
}

shape *shape_not(shape_pool *pool, shape *negated)
{
    if (!negated->negation) {
        shape *made = shape_make(pool, negated->place, TYPE_ANY);
        made->negated = negated;
        return negated->negation = made;
    }
    return negated->negation;
}

shape *shape_with_property(shape_pool *pool, const char *place, slice name, shape *value)
{
    shape *made = shape_make(pool, place, TYPE_OBJECT);
    property_add(pool, &made->properties, (property){name, value, true});
    return made;
}

shape *shape_without_property(shape_pool *pool, const char *place, slice name)
{
    shape *made = shape_make(pool, place, TYPE_OBJECT);
    property_add(pool, &made->properties, (property){name, shape_make(pool, place, 0), false});
    return made;
}

/* ---- Constants ---- */

long double constant_number(json_object *number)
{
    if (json_object_is_type(number, json_type_double))
        return json_object_get_double(number);
    int64_t value = json_object_get_int64(number);
    return value < 0 ? (long double)value : (long double)json_object_get_uint64(number);
}

slice constant_text(json_object *string)
{
    return (slice){json_object_get_string(string), (size_t)json_object_get_string_len(string)};
}

bool constants_equal(json_object *a, json_object *b)
{
    bool is_text = json_object_is_type(a, json_type_string);
    if (is_text != json_object_is_type(b, json_type_string))
        return false;
    return is_text ? slice_equals(constant_text(a), constant_text(b))
                   : constant_number(a) == constant_number(b);
}

/* ---- Complements: each keyword adds the ways to fail it ---- */

typedef struct {
    shape_pool *pool;
    const shape *original;
    shape_list ways;
} failures;

static shape *way_add(failures *list, unsigned types)
{
    shape *way = shape_make(list->pool, list->original->place, types);
    if (types & list->original->types)
        shape_list_add(list->pool, &list->ways, way);
    return way;
}

static void count_fail(failures *list, unsigned type, size_t offset)
{
    count_range count = *(const count_range *)((const char *)list->original + offset);
    if (count.least > 0)
        ((count_range *)((char *)way_add(list, type) + offset))->most = count.least - 1;
    if (count.most != UNBOUNDED)
        ((count_range *)((char *)way_add(list, type) + offset))->least = count.most + 1;
}

static void scalar_fail(failures *list)
{
    const shape *original = list->original;
    if (original->pattern.bytes) {
        shape *way = way_add(list, TYPE_STRING);
        way->pattern = original->pattern;
        way->inverted = !original->inverted;
    }
    if (original->step.digits) {
        shape *way = way_add(list, TYPE_NUMBER);
        way->step = original->step;
        way->inverted = !original->inverted;
    }
    if (isfinite(original->range.low))
        way_add(list, TYPE_NUMBER)->range.high = number_below(original->range.low);
    if (isfinite(original->range.high))
        way_add(list, TYPE_NUMBER)->range.low = number_above(original->range.high);
    count_fail(list, TYPE_STRING, offsetof(shape, length));
}

static void contains_fail(failures *list)
{
    item_demand demand = list->original->contains;
    count_range count = demand.count;
    demand.count = (count_range){0, count.least - 1};
    if (count.least > 0)
        way_add(list, TYPE_ARRAY)->contains = demand;
    demand.count = (count_range){count.most + 1, UNBOUNDED};
    if (count.most != UNBOUNDED)
        way_add(list, TYPE_ARRAY)->contains = demand;
}

static void array_fail(failures *list)
{
    const shape *original = list->original;
    count_fail(list, TYPE_ARRAY, offsetof(shape, item_count));
    for (uint32_t i = 0; i <= original->prefix.count && !list->pool->terms->fault; i++) {
        shape *item =
            i < original->prefix.count ? original->prefix.items[i] : original->other_items;
        if (!item)
            continue;
        shape *way = way_add(list, TYPE_ARRAY);
        way->item_count.least = i + 1;
        for (uint32_t before = 0; before < i; before++)
            shape_list_add(list->pool, &way->prefix, NULL);
        shape_list_add(list->pool, &way->prefix, shape_not(list->pool, item));
    }
    if (original->other_items) {
        shape *way = way_add(list, TYPE_ARRAY);
        way->contains = (item_demand){shape_not(list->pool, original->other_items),
                                      original->other_items,
                                      {1, UNBOUNDED},
                                      original->prefix.count};
        way->last_resort = true;
    }
    if (original->contains.wanted)
        contains_fail(list);
}

static void demand_add(failures *list, shape *key, shape *failed, const property_list *other_than)
{
    shape *way = way_add(list, TYPE_OBJECT);
    way->demand =
        (member_demand){DEMAND_ANY, key, failed ? shape_not(list->pool, failed) : NULL, other_than};
    way->last_resort = true;
}

static shape *pattern_shape(const failures *list, slice pattern, bool inverted)
{
    shape *made = shape_make(list->pool, list->original->place, TYPE_STRING);
    made->pattern = pattern;
    made->inverted = inverted;
    return made;
}

static void unlisted_fail(failures *list)
{
    const shape *original = list->original;
    const property_list *patterns = &original->pattern_properties;
    for (uint32_t i = 0; i < patterns->count; i++)
        demand_add(list, pattern_shape(list, patterns->items[i].name, false),
                   patterns->items[i].value, NULL);
    if (original->names)
        demand_add(list, shape_not(list->pool, original->names), NULL, NULL);
    if (!original->other_properties)
        return;
    shape *key = shape_make(list->pool, original->place, TYPE_STRING);
    for (uint32_t i = 0; i < patterns->count; i++)
        shape_list_add(list->pool, &key->all, pattern_shape(list, patterns->items[i].name, true));
    demand_add(list, key, original->other_properties, &original->properties);
}

static void object_fail(failures *list)
{
    shape_pool *pool = list->pool;
    const shape *original = list->original;
    count_fail(list, TYPE_OBJECT, offsetof(shape, member_count));
    for (uint32_t i = 0; i < original->properties.count; i++) {
        property own = original->properties.items[i];
        if (own.required)
            shape_list_add(pool, &list->ways,
                           shape_without_property(pool, original->place, own.name));
        if (own.value)
            shape_list_add(
                pool, &list->ways,
                shape_with_property(pool, original->place, own.name, shape_not(pool, own.value)));
    }
}

static void combination_fail(failures *list)
{
    shape_pool *pool = list->pool;
    const shape *original = list->original;
    for (uint32_t i = 0; i < original->all.count; i++)
        shape_list_add(pool, &list->ways, shape_not(pool, original->all.items[i]));
    if (original->any.count > 0) {
        shape *none = way_add(list, TYPE_ANY);
        for (uint32_t i = 0; i < original->any.count; i++)
            shape_list_add(pool, &none->all, shape_not(pool, original->any.items[i]));
    }
    if (original->negated)
        shape_list_add(pool, &list->ways, original->negated);
}

shape *shape_complement(shape_pool *pool, shape *original)
{
    if (original->complement)
        return original->complement;
    if (original->relaxed)
        return original->complement = shape_make(pool, original->place, TYPE_ANY);
    failures list = {pool, original, {0}};
    shape *made = shape_make(pool, original->place, TYPE_ANY & ~original->types);
    if (original->constant) {
        made->types = TYPE_ANY;
        made->constant = original->constant;
        made->inverted = !original->inverted;
        return original->complement = made;
    }
    if (made->types)
        shape_list_add(pool, &list.ways, made);
    scalar_fail(&list);
    array_fail(&list);
    object_fail(&list);
    unlisted_fail(&list);
    combination_fail(&list);
    if (list.ways.count == 1 && !list.ways.items[0]->last_resort) {
        made = list.ways.items[0];
    } else if (list.ways.count > 0) {
        made = shape_make(pool, original->place, TYPE_ANY);
        made->any = list.ways;
    }
    return original->complement = made;
}
