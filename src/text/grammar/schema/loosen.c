/* A lenient schema that contradicts itself gives up as little as will let some value through. */
#include "base/numeric.h"
#include "text/grammar/schema/compiler.h"

enum {
    PART_CONCESSIONS = 16 /* The last stands for all further parts too. */
};

/* Numbers of bits, from what is kept most gladly. */
typedef enum {
    CONCEDE_PARTS, /* What $ref, enum and the combinations have added. */
    CONCEDE_TYPES = CONCEDE_PARTS + PART_CONCESSIONS,
    CONCEDE_REQUIRED,
    CONCEDE_IMPOSSIBLE_REQUIRED,
    CONCEDE_AGREEMENT, /* Of the schemas for one member. */
    CONCEDE_NAMES,
    CONCEDE_NEGATION,
    CONCEDE_PATTERN,
    CONCEDE_RANGE,
    CONCEDE_COUNTS,
    CONCEDE_CONTAINS,
    CONCEDE_UNEVALUATED,
    CONCEDE_UNIQUE,
    CONCEDE_STEP,
    CONCEDE_FORMAT,
    CONCESSION_COUNT,
} concession;

static bool concedes(uint32_t concessions, uint32_t which)
{
    return concessions >> which & 1;
}

static void required_loosen(compiler *c, shape *loose, const shape *tight, uint32_t concessions)
{
    loose->properties = (property_list){0};
    for (uint32_t i = 0; i < tight->properties.count; i++) {
        property item = tight->properties.items[i];
        shape *value = item.value ? item.value : tight->other_properties;
        if (concedes(concessions, CONCEDE_REQUIRED))
            item.required = false;
        else if (item.required && concedes(concessions, CONCEDE_IMPOSSIBLE_REQUIRED))
            item.required = value_term(c, &(shape_list){&value, 1, 1}, ROLE_VALUE) != TERM_NOTHING;
        property_add(&c->pool, &loose->properties, item);
    }
}

static shape *shape_loosen(compiler *c, const shape *tight, uint32_t concessions)
{
    shape *loose = shape_make(&c->pool, tight->place, TYPE_ANY);
    const shape blank = *loose;
    *loose = *tight;
    loose->id = blank.id;
    loose->all = blank.all;
    for (uint32_t i = 0; i < tight->all.count; i++) {
        if (concedes(concessions, CONCEDE_PARTS + MIN(i, PART_CONCESSIONS - 1)))
            shape_open(&c->pool, loose);
        else
            shape_list_add(&c->pool, &loose->all, tight->all.items[i]);
    }
    required_loosen(c, loose, tight, concessions);
#define CONCEDE(which, field) \
    loose->field = concedes(concessions, which) ? blank.field : tight->field
    CONCEDE(CONCEDE_TYPES, types);
    CONCEDE(CONCEDE_NAMES, names);
    CONCEDE(CONCEDE_NEGATION, negated);
    CONCEDE(CONCEDE_PATTERN, pattern);
    CONCEDE(CONCEDE_RANGE, range);
    CONCEDE(CONCEDE_COUNTS, length);
    CONCEDE(CONCEDE_COUNTS, item_count);
    CONCEDE(CONCEDE_COUNTS, member_count);
    CONCEDE(CONCEDE_CONTAINS, contains);
    CONCEDE(CONCEDE_UNEVALUATED, unevaluated_items);
    CONCEDE(CONCEDE_UNEVALUATED, unevaluated_properties);
    CONCEDE(CONCEDE_UNIQUE, unique);
    CONCEDE(CONCEDE_STEP, step);
    CONCEDE(CONCEDE_FORMAT, format);
#undef CONCEDE
    return loose;
}

static term conceded_term(compiler *c, const shape *tight, shape *beside, value_role role,
                          uint32_t concessions)
{
    shape *both[] = {shape_loosen(c, tight, concessions), beside};
    c->reconciles = concedes(concessions, CONCEDE_AGREEMENT);
    term result = cases_term(c, both, COUNT_OF(both), role);
    c->reconciles = false;
    return result;
}

/* `false`, and {"not": {}} as zod writes it, are meant to allow nothing. */
static bool is_meant_to_forbid(const shape *item)
{
    const shape *negated = item->negated;
    if (!item->source)
        return true;
    if (negated && negated->types == TYPE_ANY &&
        (!negated->source || json_object_object_length(negated->source) == 0))
        return true;
    return item->all.count == 1 && item->all.items[0]->types == 0;
}

/* That several schemas have no value in common is usual, and is how the branches of a union are
 * told apart. */
term loosened_term(compiler *c, shape *const *shapes, uint32_t count, value_role role)
{
    shape *beside = count == 2 && shapes[1] == c->root_object ? shapes[1] : NULL;
    if (count != 1U + (beside != NULL) || !shapes[0] || is_meant_to_forbid(shapes[0]) ||
        c->store->fault)
        return TERM_NOTHING;
    const shape *tight = shapes[0];
    uint32_t concessions = (1U << CONCESSION_COUNT) - 1;
    term result = conceded_term(c, tight, beside, role, concessions);
    for (uint32_t i = 0; i < CONCESSION_COUNT && !c->store->fault; i++) {
        if (i >= tight->all.count && i < CONCEDE_TYPES)
            continue;
        term tighter = conceded_term(c, tight, beside, role, concessions & ~(1U << i));
        if (tighter != TERM_NOTHING) {
            concessions &= ~(1U << i);
            result = tighter;
        }
    }
    return result;
}

term reconciled_term(compiler *c, const shape_list *shapes, value_role role)
{
    size_t from = c->store->stack_count;
    for (uint32_t i = 0; i < shapes->count; i++) {
        if (shapes->items[i] && shapes->items[i]->source)
            term_push(c->store, value_term(c, &(shape_list){&shapes->items[i], 1, 1}, role));
    }
    return term_join_choice(c->store, from);
}
