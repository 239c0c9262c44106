/* A case's objects: the listed properties in their order and then any others, or all in any order.
 */
#include <stdlib.h>
#include <strings.h>

#include "base/numeric.h"
#include "text/grammar/schema/compiler.h"
#include "text/grammar/term/regex.h"

enum {
    MOST_PATTERNS = 64,
    MOST_DEMANDS = 8,
};

typedef struct {
    slice pattern;
    const shape *owner;
    shape *value;
} key_pattern;

typedef struct {
    compiler *c;
    const value_case *own;
    bool tagged;
    spelling key_style;
    term before_key, after_key, after_value, comma;
    term names;        /* What `propertyNames` allows. */
    count_range count; /* Of members. */
    property_list listed;
    uint32_t required_count;
    key_pattern *patterns;
    uint32_t pattern_count;
    bool wants_unlisted; /* Keys that are neither listed nor match a pattern. */
    term unlisted;       /* Any one member that is not listed. */
    term unlisted_key;   /* Keys that may all take `unlisted_value`. */
    term unlisted_value;
    const member_demand *demands[MOST_DEMANDS]; /* On members that are not listed. */
    term demanded_keys[MOST_DEMANDS];
    uint32_t demand_count;
    term *meeting; /* By a set of demands: a member that meets just those. */
} object_plan;

static int compare_names(const void *left, const void *right)
{
    return strcasecmp(((const property *)left)->name.bytes, ((const property *)right)->name.bytes);
}

static void listed_gather(object_plan *plan)
{
    plan->listed = case_properties(plan->c, plan->own);
    for (uint32_t i = 0; i < plan->listed.count; i++)
        plan->required_count += plan->listed.items[i].required;
    if (plan->c->style.sort_keys && plan->listed.count > 1)
        qsort(plan->listed.items, plan->listed.count, sizeof(property), compare_names);
}

static void patterns_gather(object_plan *plan, const shape *owner)
{
    compiler *c = plan->c;
    for (uint32_t i = 0; i < owner->pattern_properties.count; i++) {
        if (!plan->patterns)
            plan->patterns = arena_alloc(&c->pool.memory, MOST_PATTERNS, sizeof *plan->patterns);
        if (!plan->patterns || plan->pattern_count == MOST_PATTERNS) {
            term_store_fail(c->store, FAULT_SIZE);
            return;
        }
        const property *item = &owner->pattern_properties.items[i];
        plan->patterns[plan->pattern_count++] = (key_pattern){item->name, owner, item->value};
    }
}

static void plan_gather(object_plan *plan)
{
    compiler *c = plan->c;
    shape_list names = {0};
    bool lists = false, invites = false;
    for (uint32_t i = 0; i < plan->own->shapes.count; i++) {
        const shape *item = plan->own->shapes.items[i];
        count_narrow(&plan->count, item->member_count);
        patterns_gather(plan, item);
        lists |= item->lists_properties;
        invites |= item->other_properties != NULL;
        if (item->names)
            shape_list_add(&c->pool, &names, item->names);
        if (item->demand.kind == DEMAND_UNLISTED && plan->demand_count++ < MOST_DEMANDS)
            plan->demands[plan->demand_count - 1] = &item->demand;
    }
    listed_gather(plan);
    c->cut_short |= lists && !invites && plan->count.least > plan->required_count;
    plan->wants_unlisted =
        !lists || invites || c->thorough || plan->count.least > plan->listed.count;
    if (names.count > 0)
        plan->names = value_term(c, &names,
                                 plan->key_style == SPELLING_JSON ? ROLE_JSON_NAME : ROLE_RAW_NAME);
}

/* What follows a key. `name` is NULL for one that is not listed; `matches` has a bit a pattern,
 * and `met` a bit a demand. */
static term member_value_term(const object_plan *plan, const slice *name, uint64_t matches,
                              uint32_t met)
{
    compiler *c = plan->c;
    shape_list shapes = {0};
    for (uint32_t i = 0, pattern = 0; i < plan->own->shapes.count; i++) {
        const shape *item = plan->own->shapes.items[i];
        const property *listed = name ? property_find(&c->pool, &item->properties, *name) : NULL;
        uint32_t before = shapes.count;
        if (listed && listed->value)
            shape_list_add(&c->pool, &shapes, listed->value);
        for (; pattern < plan->pattern_count && plan->patterns[pattern].owner == item; pattern++) {
            if (matches >> pattern & 1)
                shape_list_add(&c->pool, &shapes, plan->patterns[pattern].value);
        }
        if (shapes.count == before && item->other_properties)
            shape_list_add(&c->pool, &shapes, item->other_properties);
    }
    for (uint32_t i = 0; met >> i; i++) {
        if (met >> i & 1 && plan->demands[i]->value)
            shape_list_add(&c->pool, &shapes, plan->demands[i]->value);
    }
    if (term_store_charge(c->store, plan->own->shapes.count) && plan->tagged &&
        c->style.tagged_schema)
        c->lookalikes = lookalikes_term(c, &shapes, name ? name->bytes : NULL);
    term value =
        value_term(c, &shapes, plan->tagged ? ROLE_TAGGED_MEMBER : role_within(plan->own->role));
    return term_sequence(c->store, plan->after_key, value, plan->after_value);
}

static bool keys_must_differ(const object_plan *plan)
{
    return role_within(plan->own->role) != ROLE_VALUE;
}

static term name_term(const object_plan *plan, slice name)
{
    return charset_text_term(plan->c->store, name.bytes, name.length, plan->key_style);
}

/* A key that would seem to end early. Where keys are bare it is quoted; between tags it cannot be
 * written. */
static term key_guard(const object_plan *plan, slice name, term key)
{
    term_store *store = plan->c->store;
    const notation *style = &plan->c->style;
    if (plan->tagged && style->after_key != TERM_EMPTY) {
        term ends = term_or(store, style->after_key, style->after_string_key);
        term unsafe = term_sequence(store, TERM_ANYTHING, ends, TERM_ANYTHING);
        return term_is_live(store, term_both(store, key, unsafe)) ? TERM_NOTHING : key;
    }
    if (plan->tagged || !style->bare_keys || (name.bytes[0] != '}' && !strchr(name.bytes, ':')))
        return key;
    return term_sequence(store, style->quote, key, style->quote);
}

static term listed_member_term(const object_plan *plan, slice name)
{
    term_store *store = plan->c->store;
    term key = name_term(plan, name);
    if (!term_is_live(store, term_both(store, key, plan->names)))
        return TERM_NOTHING;
    uint64_t matches = 0;
    for (uint32_t i = 0; i < plan->pattern_count; i++) {
        term pattern = pattern_term(plan->c, plan->patterns[i].pattern, plan->key_style, true);
        matches |= (uint64_t)term_is_live(store, term_both(store, key, pattern)) << i;
    }
    return term_sequence(store, plan->before_key, key_guard(plan, name, key),
                         member_value_term(plan, &name, matches, 0));
}

/* Splits the keys by which of the demands from `at` on they can meet. A member whose key can meet
 * one does so, and it then matters not if a key is repeated. */
static void members_add(object_plan *plan, term keys, uint64_t matches, uint32_t at, uint32_t met)
{
    term_store *store = plan->c->store;
    if (!term_is_live(store, keys))
        return;
    if (at < plan->demand_count) {
        term demanded = plan->demanded_keys[at];
        members_add(plan, term_both(store, keys, demanded), matches, at + 1, met | 1U << at);
        members_add(plan, term_except(store, keys, demanded), matches, at + 1, met);
        return;
    }
    term value = matches || plan->wants_unlisted ? member_value_term(plan, NULL, matches, met)
                                                 : TERM_NOTHING;
    if (value == TERM_NOTHING)
        return;
    term member = term_sequence(store, plan->before_key, keys, value);
    if (met)
        plan->meeting[met] = term_or(store, plan->meeting[met], member);
    /* Where keys are counted or compared, no later one may be the key that met a demand. */
    if (met && (plan->count.least > plan->required_count + 1 || keys_must_differ(plan)))
        return;
    plan->unlisted = term_or(store, plan->unlisted, member);
    plan->unlisted_key = keys;
    plan->unlisted_value = value;
}

/* Splits the keys by which of the patterns from `at` on they match. */
static void unlisted_add(object_plan *plan, term keys, uint32_t at, uint64_t matches)
{
    compiler *c = plan->c;
    term_store *store = c->store;
    if (!term_is_live(store, keys))
        return;
    if (at < plan->pattern_count) {
        slice pattern = plan->patterns[at].pattern;
        unlisted_add(plan, term_both(store, keys, pattern_term(c, pattern, plan->key_style, false)),
                     at + 1, matches | UINT64_C(1) << at);
        unlisted_add(plan,
                     term_except(store, keys, pattern_term(c, pattern, plan->key_style, true)),
                     at + 1, matches);
        return;
    }
    members_add(plan, keys, matches, 0, 0);
}

static bool may_have_unlisted(const object_plan *plan)
{
    return plan->pattern_count > 0 ||
           (plan->wants_unlisted && member_value_term(plan, NULL, 0, 0) != TERM_NOTHING);
}

static void unlisted_plan(object_plan *plan)
{
    compiler *c = plan->c;
    term_store *store = c->store;
    if (!may_have_unlisted(plan))
        return;
    term keys = c->style.raw_text;
    if (plan->tagged || c->style.bare_keys) {
        static const char word[] = "[\\w.$\\x80-\\U0010ffff-]{1,128}";
        regex_compile(store, word, sizeof word - 1, (regex_options){0}, &keys, NULL);
    } else if (plan->key_style == SPELLING_JSON) {
        keys = term_repeat(store, c->any_character[SPELLING_JSON], 0, UNBOUNDED);
    }
    size_t from = store->stack_count;
    for (uint32_t i = 0; i < plan->listed.count; i++)
        term_push(store, name_term(plan, plan->listed.items[i].name));
    keys = term_except(store, keys, term_join_choice(store, from));
    for (uint32_t i = 0; i < plan->demand_count; i++)
        plan->demanded_keys[i] = demand_keys_term(c, plan->demands[i], plan->key_style);
    if (plan->demand_count > 0 &&
        !(plan->meeting = shape_pool_alloc(&c->pool, 1U << plan->demand_count, sizeof(term))))
        return;
    unlisted_add(plan, term_both(store, keys, plan->names), 0, 0);
}

/* The members after the listed ones, of which `used` were written. */
static term unlisted_run_term(const object_plan *plan, uint32_t used)
{
    term_store *store = plan->c->store;
    count_range more = count_after(plan->count, used);
    term lead = used > 0 ? plan->comma : TERM_EMPTY;
    if (more.most == 0)
        return TERM_EMPTY;
    if (plan->own->role == ROLE_COUNTED)
        more.most = MAX(more.least, 1);
    term run;
    if (more.least > 1 || keys_must_differ(plan)) {
        /* A key that is repeated counts once, so these must differ. */
        if (term_count_texts(store, plan->unlisted_key, more.least) < more.least)
            return TERM_NOTHING;
        term separator = term_sequence(store, plan->unlisted_value, plan->comma, plan->before_key);
        run = term_sequence(store, lead, plan->before_key,
                            term_distinct(store, plan->unlisted_key, separator, more),
                            plan->unlisted_value);
    } else {
        term others = term_repeat(store, term_then(store, plan->comma, plan->unlisted), 0,
                                  count_after(more, 1).most);
        run = term_sequence(store, lead, plan->unlisted, others);
    }
    return more.least == 0 ? term_optional(store, run) : run;
}

/* The same, beginning with members that meet the demands which are not yet `met`, in turn. */
static term demanded_run_term(const object_plan *plan, uint32_t used, uint32_t met)
{
    term_store *store = plan->c->store;
    uint32_t all = (1U << plan->demand_count) - 1, next = ~met & (met + 1);
    if (met == all)
        return unlisted_run_term(plan, used);
    if (!plan->meeting || used >= plan->count.most || !term_store_charge(store, all))
        return TERM_NOTHING;
    size_t from = store->stack_count;
    for (uint32_t set = 1; set <= all; set++) {
        if (set & next && plan->meeting[set] != TERM_NOTHING)
            term_push(store, term_then(store, plan->meeting[set],
                                       demanded_run_term(plan, used + 1, met | set)));
    }
    term run = term_join_choice(store, from);
    return term_then(store, used > 0 ? plan->comma : TERM_EMPTY, run);
}

/* Works backwards. `rests[n]` is what may follow once n members are written; where no maximum
 * can be reached, the last stands for all higher counts too. */
static term members_term(const object_plan *plan)
{
    term_store *store = plan->c->store;
    bool capped = plan->count.most != UNBOUNDED;
    uint32_t last = MIN(capped ? plan->count.most : MAX(plan->count.least, 1), plan->listed.count);
    term *rests = arena_alloc(&plan->c->pool.memory, last + 1, sizeof *rests);
    if (!rests)
        return term_store_fail(store, FAULT_SIZE);
    for (uint32_t used = 0; used <= last; used++)
        rests[used] = demanded_run_term(plan, used, 0);
    for (uint32_t i = plan->listed.count; i-- > 0 && term_store_charge(store, last);) {
        const property *item = &plan->listed.items[i];
        const shape *blamed = plan->c->blamed;
        term member = listed_member_term(plan, item->name);
        if (!item->required)
            plan->c->blamed = blamed;
        for (uint32_t used = 0; used <= MIN(last, i); used++) {
            term after = used < last ? rests[used + 1] : capped ? TERM_NOTHING : rests[last];
            term with = term_sequence(store, used > 0 ? plan->comma : TERM_EMPTY, member, after);
            rests[used] = item->required ? with : term_or(store, with, rests[used]);
        }
    }
    return rests[0];
}

/* A minimum that the required members do not meet would need keys that are known to differ. */
static bool takes_any_order(const object_plan *plan)
{
    return plan->c->style.any_order && plan->listed.count > 0 && plan->demand_count == 0 &&
           !(keys_must_differ(plan) && may_have_unlisted(plan)) && plan->count.most > 0 &&
           plan->count.least <= MAX(plan->required_count, 1);
}

/* `lead` comes before each member, and the plan leaves it out of them so that they part sooner. */
static term any_order_term(const object_plan *plan, term lead)
{
    compiler *c = plan->c;
    term_member *members = arena_alloc(&c->pool.memory, plan->listed.count + 1, sizeof *members);
    if (!members)
        return term_store_fail(c->store, FAULT_SIZE);
    uint32_t count = 0;
    for (; count < plan->listed.count && !c->store->fault; count++) {
        const property *item = &plan->listed.items[count];
        const shape *blamed = c->blamed;
        members[count] = (term_member){listed_member_term(plan, item->name),
                                       item->required ? MEMBER_REQUIRED : MEMBER_OPTIONAL};
        if (!item->required)
            c->blamed = blamed;
    }
    if (plan->unlisted != TERM_NOTHING)
        members[count++] = (term_member){plan->unlisted, MEMBER_REPEATED};
    term separator = term_then(c->store, plan->comma, lead);
    term some = term_then(c->store, lead,
                          term_any_order(c->store, members, count, separator, plan->count.most));
    return plan->required_count + plan->count.least > 0 ? some : term_optional(c->store, some);
}

term object_term(compiler *c, const value_case *own)
{
    term_store *store = c->store;
    const notation *style = &c->style;
    term quote = style->bare_keys ? TERM_EMPTY : style->quote;
    object_plan plan = {.c = c,
                        .own = own,
                        .tagged = own->role == ROLE_TAGGED_ROOT,
                        .names = TERM_ANYTHING,
                        .count = {0, UNBOUNDED}};
    plan.key_style =
        plan.tagged || style->bare_keys || style->raw_text ? SPELLING_UTF8 : SPELLING_JSON;
    plan.before_key = plan.tagged ? style->before_key : quote;
    plan.after_key = plan.tagged ? TERM_EMPTY : term_then(store, quote, style->colon);
    plan.after_value = plan.tagged ? style->after_value : TERM_EMPTY;
    plan.comma = plan.tagged ? style->between : style->comma;
    plan_gather(&plan);
    if (MAX(plan.count.least, plan.required_count) > plan.count.most ||
        plan.demand_count > MOST_DEMANDS)
        return TERM_NOTHING;
    bool any_order = takes_any_order(&plan);
    term lead = plan.before_key;
    if (any_order)
        plan.before_key = TERM_EMPTY;
    const shape *blamed = c->blamed;
    if (plan.required_count < plan.count.most)
        unlisted_plan(&plan);
    c->blamed = blamed;
    term members = any_order ? any_order_term(&plan, lead) : members_term(&plan);
    if (plan.tagged)
        return members;
    return term_sequence(store, term_string(store, "{"), style->space, members, style->space,
                         term_string(store, "}"));
}
