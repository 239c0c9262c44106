/* Expressions. */
#include "text/jinja/builtins.h"
#include "text/jinja/interpreter.h"

static list *pinned_list(render *run)
{
    return heap_pin(run, value_holding(VALUE_LIST, list_new(run))).list;
}

static value evaluate_name(render *run, const node *variable)
{
    text name = variable->name;
    for (const list *scope = run->scope; scope; scope = scope->outer) {
        render_charge(run, 1);
        const value *found = dict_find(run, scope, value_string(name));
        if (found)
            return *found;
    }
    const builtin *function = builtin_find(global_functions, name);
    return function ? (value){.kind = VALUE_FUNCTION, .function = function} : value_undefined(name);
}

static value evaluate_constant(render *run, const node *constant)
{
    (void)run;
    return constant->constant;
}

static value evaluate_array(render *run, const node *array)
{
    list *items = pinned_list(run);
    for (const node *item = array->items; item; item = item->next)
        list_push(run, items, expression_evaluate(run, item));
    return value_holding(array->kind == NODE_LIST ? VALUE_LIST : VALUE_TUPLE, items);
}

static value evaluate_dict(render *run, const node *literal)
{
    const list *items = evaluate_array(run, literal).list;
    list *dict = list_new(run);
    for (size_t at = 0; at < items->count; at += 2)
        dict_set(run, dict, items->items[at], items->items[at + 1]);
    return value_holding(VALUE_DICT, dict);
}

static value evaluate_attribute(render *run, const node *access)
{
    return value_attribute(run, expression_evaluate(run, access->subject), access->name);
}

static value evaluate_item(render *run, const node *access)
{
    value owner = expression_evaluate(run, access->subject);
    return value_item(run, owner, expression_evaluate(run, access->operand));
}

static value evaluate_slice(render *run, const node *access)
{
    value owner = expression_evaluate(run, access->subject);
    const value *bounds = evaluate_array(run, access).list->items;
    return value_slice(run, owner, bounds[0], bounds[1], bounds[2]);
}

/* ---- Calls ---- */

static void add_named(render *run, list *named, value name, value argument)
{
    if (dict_find(run, named, name))
        render_fail(run, "argument '%.*s' is given twice", TEXT_SHOWN(name.text));
    dict_set(run, named, name, argument);
}

static void add_argument(render *run, const node *argument, list *positional, list *named)
{
    bool plain = argument->kind < NODE_KEYWORD;
    value given = expression_evaluate(run, plain ? argument : argument->operand);
    if (plain) {
        list_push(run, positional, given);
    } else if (argument->kind == NODE_KEYWORD) {
        add_named(run, named, value_string(argument->name), given);
    } else if (argument->kind == NODE_SPREAD) {
        list_extend(run, positional, value_items(run, given));
    } else if (given.kind == VALUE_DICT) {
        for (size_t at = 0; at < given.list->count; at += 2)
            add_named(run, named, value_string(value_as_text(run, given.list->items[at])),
                      given.list->items[at + 1]);
    } else {
        value_refuse(run, given, "a dict after '**'");
    }
}

static void add_arguments(render *run, const node *call, list *positional, list *named)
{
    for (const node *argument = call->items; argument; argument = argument->next)
        add_argument(run, argument, positional, named);
}

static value evaluate_call(render *run, const node *call)
{
    value callee = expression_evaluate(run, call->subject);
    list *positional = pinned_list(run);
    list *named = pinned_list(run);
    add_arguments(run, call, positional, named);
    if (call->body)
        add_named(run, named, value_string(TEXT("caller")),
                  (value){.kind = VALUE_MACRO, .list = run->scope, .macro = call->body});
    if (callee.kind == VALUE_MACRO)
        return macro_call(run, callee, positional, named);
    if (callee.kind == VALUE_LOOP && positional->count == 1 && named->count == 0)
        return loop_recurse(run, callee, positional->items[0]);
    if (callee.kind != VALUE_FUNCTION)
        value_refuse(run, callee, "something to call");
    value self = callee.list ? callee.list->items[0] : NONE;
    return builtin_call(run, callee.function, self, positional, named);
}

/* Applies a filter or a test. */
static value apply_builtin(render *run, const node *use, value subject)
{
    static const list nothing;
    if (!use->builtin)
        render_fail(run, "there is no %s named '%.*s'", use->kind == NODE_TEST ? "test" : "filter",
                    TEXT_SHOWN(use->name));
    if (!use->items)
        return builtin_call(run, use->builtin, subject, &nothing, &nothing);
    list *positional = pinned_list(run);
    list *named = pinned_list(run);
    add_arguments(run, use, positional, named);
    return builtin_call(run, use->builtin, subject, positional, named);
}

static value evaluate_builtin(render *run, const node *use)
{
    return apply_builtin(run, use, expression_evaluate(run, use->subject));
}

value expression_filter_block(render *run, const node *filter, value output)
{
    guard_check_stack(&run->guard);
    if (filter)
        output = apply_builtin(run, filter, expression_filter_block(run, filter->subject, output));
    return heap_pin(run, output);
}

/* ---- Operators ---- */

static value evaluate_not(render *run, const node *negation)
{
    return value_boolean(!value_is_true(expression_evaluate(run, negation->subject)));
}

static value evaluate_sign(render *run, const node *sign)
{
    value number = expression_evaluate(run, sign->subject);
    if (!value_is_number(number))
        value_refuse(run, number, "a number");
    return operator_apply(run, OPERATOR_MULTIPLY, number,
                          value_integer(sign->operation == OPERATOR_ADD ? 1 : -1));
}

static value evaluate_binary(render *run, const node *binary)
{
    value left = expression_evaluate(run, binary->subject);
    return operator_apply(run, binary->operation, left, expression_evaluate(run, binary->operand));
}

static value evaluate_comparison(render *run, const node *comparison)
{
    value left = expression_evaluate(run, comparison->subject);
    for (const node *link = comparison->items; link; link = link->next) {
        value right = expression_evaluate(run, link->operand);
        if (!value_is_true(operator_apply(run, link->operation, left, right)))
            return value_boolean(false);
        left = right;
    }
    return value_boolean(true);
}

static value evaluate_logical(render *run, const node *logical)
{
    value left = expression_evaluate(run, logical->subject);
    bool decided = value_is_true(left) == (logical->kind == NODE_OR);
    return decided ? left : expression_evaluate(run, logical->operand);
}

static value evaluate_conditional(render *run, const node *choice)
{
    bool holds = value_is_true(expression_evaluate(run, choice->condition));
    return expression_evaluate(run, holds ? choice->subject : choice->operand);
}

value expression_evaluate(render *run, const node *expression)
{
    static value (*const evaluators[])(render *, const node *) = {
        [NODE_CONSTANT] = evaluate_constant,
        [NODE_NAME] = evaluate_name,
        [NODE_LIST] = evaluate_array,
        [NODE_TUPLE] = evaluate_array,
        [NODE_DICT] = evaluate_dict,
        [NODE_ATTRIBUTE] = evaluate_attribute,
        [NODE_ITEM] = evaluate_item,
        [NODE_SLICE] = evaluate_slice,
        [NODE_CALL] = evaluate_call,
        [NODE_FILTER] = evaluate_builtin,
        [NODE_TEST] = evaluate_builtin,
        [NODE_NOT] = evaluate_not,
        [NODE_SIGN] = evaluate_sign,
        [NODE_BINARY] = evaluate_binary,
        [NODE_COMPARISON] = evaluate_comparison,
        [NODE_AND] = evaluate_logical,
        [NODE_OR] = evaluate_logical,
        [NODE_CONDITIONAL] = evaluate_conditional,
    };
    uint32_t outer_line = run->guard.line;
    run->guard.line = expression->line;
    guard_check_stack(&run->guard);
    render_charge(run, 1);
    value result = heap_pin(run, evaluators[expression->kind](run, expression));
    run->guard.line = outer_line;
    return result;
}
