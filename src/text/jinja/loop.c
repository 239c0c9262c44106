/* The `for` statement, and its variable `loop`.
 *
 * A loop's condition may read what its body sets, so as in Jinja an item is tested only when it
 * is needed: at its turn, or earlier if the body asks for `loop.last` or `loop.length`. */
#include "text/jinja/builtins.h"
#include "text/jinja/interpreter.h"

typedef struct {
    list passed; /* Items that met the condition. `outer` is the scope, `aside` all the items. */
    const node *statement;
    size_t tested;
    size_t index;
    size_t depth;
} loop;

static bool meets_condition(render *run, const loop *state, value item)
{
    if (!state->statement->condition)
        return true;
    size_t pinned = run->pins->count;
    list *previous = scope_enter(run, state->passed.outer);
    target_assign(run, state->statement->subject, heap_pin(run, item));
    heap_collect(run);
    bool holds = value_is_true(expression_evaluate(run, state->statement->condition));
    run->scope = previous;
    run->pins->count = pinned;
    return holds;
}

static bool has_item(render *run, loop *state, size_t index)
{
    const list *all = state->passed.aside;
    while (index >= state->passed.count && state->tested < all->count) {
        render_charge(run, 1);
        value item = all->items[state->tested++];
        if (meets_condition(run, state, item))
            list_push(run, &state->passed, item);
    }
    return index < state->passed.count;
}

/* A filter can ask for an attribute too, and filters do not pin what they hold. */
static bool look_ahead(render *run, loop *state, size_t index)
{
    run->collection_holds++;
    bool found = has_item(run, state, index);
    run->collection_holds--;
    return found;
}

static flow run_loop(render *run, const node *statement, value items, list *scope, size_t depth)
{
    list *all = value_items(run, items);
    loop *state = heap_allocate(run, sizeof *state, true);
    *state = (loop){.passed = {.header = state->passed.header, .outer = scope, .aside = all},
                    .statement = statement,
                    .depth = depth};
    value variable = heap_pin(run, value_holding(VALUE_LOOP, &state->passed));
    size_t pinned = run->pins->count;
    bool finished_a_turn = false; /* Jinja runs `else` unless the body once reached its end. */
    flow ending = FLOW_NORMAL;
    for (size_t index = 0; ending != FLOW_BREAK && has_item(run, state, index); index++) {
        state->index = index;
        list *previous = scope_enter(run, scope);
        dict_set(run, run->scope, value_string(TEXT("loop")), variable);
        target_assign(run, statement->subject, state->passed.items[index]);
        heap_collect(run);
        ending = body_execute(run, statement->body);
        finished_a_turn |= ending == FLOW_NORMAL;
        run->scope = previous;
        run->pins->count = pinned;
    }
    if (finished_a_turn || !statement->otherwise)
        return FLOW_NORMAL;
    list *previous = scope_enter(run, scope);
    ending = body_execute(run, statement->otherwise);
    run->scope = previous;
    return ending;
}

flow loop_execute(render *run, const node *statement)
{
    return run_loop(run, statement, expression_evaluate(run, statement->operand), run->scope, 0);
}

value loop_recurse(render *run, value owner, value items)
{
    const loop *state = (loop *)owner.list;
    if (!state->statement->recursive)
        render_fail(run, "only a loop marked 'recursive' can be called");
    text outer = capture_begin(run);
    run_loop(run, state->statement, items, state->passed.outer, state->depth + 1);
    return capture_end(run, outer);
}

value loop_attribute(render *run, value owner, text name)
{
    loop *state = (loop *)owner.list;
    size_t index = state->index;
    if (text_is(name, "index") || text_is(name, "index0"))
        return value_integer(index + text_is(name, "index"));
    if (text_is(name, "depth") || text_is(name, "depth0"))
        return value_integer(state->depth + text_is(name, "depth"));
    if (text_is(name, "first"))
        return value_boolean(index == 0);
    if (text_is(name, "last"))
        return value_boolean(!look_ahead(run, state, index + 1));
    if (text_is(name, "previtem") && index > 0)
        return state->passed.items[index - 1];
    if (text_is(name, "nextitem") && look_ahead(run, state, index + 1))
        return state->passed.items[index + 1];
    if (!text_is(name, "length") && !text_is(name, "revindex") && !text_is(name, "revindex0"))
        return (value){0};
    look_ahead(run, state, SIZE_MAX);
    size_t behind = text_is(name, "length") ? 0 : index + text_is(name, "revindex0");
    return value_integer(state->passed.count - behind);
}

static value loop_cycle(render *run, const arguments *given)
{
    if (given->rest->count == 0)
        render_fail(run, "'cycle' needs items");
    return given->rest->items[((loop *)given->self.list)->index % given->rest->count];
}

const builtin loop_methods[] = {
    {"cycle", loop_cycle, "*", 0},
    {0},
};
