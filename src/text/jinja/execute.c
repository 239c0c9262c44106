/* Statements, scopes and macros. */
#include "text/jinja/interpreter.h"

list *scope_enter(render *run, list *outer)
{
    list *previous = heap_pin(run, value_holding(VALUE_DICT, run->scope)).list;
    run->scope = list_new(run);
    run->scope->outer = outer;
    return previous;
}

static void define(render *run, text name, value assigned)
{
    dict_set(run, run->scope, value_string(name), assigned);
}

void target_assign(render *run, const node *target, value assigned)
{
    if (target->kind == NODE_NAME) {
        define(run, target->name, assigned);
        return;
    }
    if (target->kind == NODE_ATTRIBUTE) {
        value owner = expression_evaluate(run, target->subject);
        /* Templates that were written for llama.cpp assign to their messages. */
        if (owner.kind != VALUE_NAMESPACE && owner.kind != VALUE_DICT)
            value_refuse(run, owner, "a namespace to set a field of");
        dict_set(run, owner.list, value_string(target->name), assigned);
        return;
    }
    guard_check_stack(&run->guard);
    const list *items = value_items(run, assigned);
    const node *part = target->items;
    size_t used = 0;
    for (; part && used < items->count; part = part->next)
        target_assign(run, part, items->items[used++]);
    if (part || used < items->count)
        render_fail(run, "too %s values to unpack", part ? "few" : "many");
}

text capture_begin(render *run)
{
    text outer = heap_pin(run, value_string(run->output)).text;
    run->output = TEXT("");
    return outer;
}

value capture_end(render *run, text outer)
{
    value captured = value_string(run->output);
    run->output = outer;
    return captured;
}

/* Removes the argument from `named`; VALUE_ABSENT if it is not there. */
static value take_named(render *run, list *named, text name)
{
    const value *found = dict_find(run, named, value_string(name));
    if (!found)
        return (value){0};
    size_t at = (size_t)(found - named->items) - 1;
    list_remove(run, named, at);
    return list_remove(run, named, at);
}

static void bind_surplus(render *run, const node *macro, list *positional, list *named)
{
    text caller = TEXT("caller");
    if (macro->reads & READS_CALLER && !dict_find(run, run->scope, value_string(caller)))
        define(run, caller, value_or(take_named(run, named, caller), value_undefined(caller)));
    if (macro->reads & READS_KWARGS)
        define(run, TEXT("kwargs"), value_holding(VALUE_DICT, named));
    else if (named->count > 0)
        render_fail(run, "macro '%.*s' cannot take argument '%.*s'", TEXT_SHOWN(macro->name),
                    TEXT_SHOWN(named->items[0].text));
    if (macro->reads & READS_VARARGS)
        define(run, TEXT("varargs"), value_holding(VALUE_TUPLE, positional));
    else if (positional->count > 0)
        render_fail(run, "macro '%.*s' is given too many arguments", TEXT_SHOWN(macro->name));
}

/* Defaults come last, since they may use the other parameters. */
static void bind_parameters(render *run, const node *macro, const list *positional, list *named)
{
    list *given = heap_pin(run, value_holding(VALUE_LIST, list_copy(run, positional))).list;
    size_t index = 0;
    for (const node *parameter = macro->items; parameter; parameter = parameter->next, index++) {
        if (index == given->count)
            list_push(run, given, take_named(run, named, parameter->name));
        define(run, parameter->name,
               value_or(given->items[index], value_undefined(parameter->name)));
    }
    list *surplus = list_new(run);
    for (; index < given->count; index++)
        list_push(run, surplus, given->items[index]);
    bind_surplus(run, macro, surplus, named);
    index = 0;
    for (const node *parameter = macro->items; parameter; parameter = parameter->next, index++)
        if (given->items[index].kind == VALUE_ABSENT && parameter->operand)
            define(run, parameter->name, expression_evaluate(run, parameter->operand));
}

value macro_call(render *run, value macro, const list *positional, list *named)
{
    list *previous = scope_enter(run, macro.list);
    bind_parameters(run, macro.macro, positional, named);
    text outer = capture_begin(run);
    body_execute(run, macro.macro->body);
    run->scope = previous;
    return capture_end(run, outer);
}

static flow execute_print(render *run, const node *statement)
{
    text printed = value_text(run, expression_evaluate(run, statement->operand));
    text_append(run, &run->output, printed);
    return FLOW_NORMAL;
}

static flow execute_do(render *run, const node *statement)
{
    expression_evaluate(run, statement->operand);
    return FLOW_NORMAL;
}

static flow execute_if(render *run, const node *statement)
{
    bool holds = value_is_true(expression_evaluate(run, statement->condition));
    return body_execute(run, holds ? statement->body : statement->otherwise);
}

static flow execute_set(render *run, const node *statement)
{
    target_assign(run, statement->subject, expression_evaluate(run, statement->operand));
    return FLOW_NORMAL;
}

static flow execute_block(render *run, const node *statement)
{
    list *previous = scope_enter(run, run->scope);
    text outer = capture_begin(run);
    flow ending = body_execute(run, statement->body);
    value output = capture_end(run, outer);
    if (ending == FLOW_NORMAL)
        output = expression_filter_block(run, statement->operand, output);
    run->scope = previous;
    if (ending == FLOW_NORMAL && statement->subject)
        target_assign(run, statement->subject, output);
    else if (ending == FLOW_NORMAL)
        text_append(run, &run->output, value_as_text(run, output));
    return ending;
}

/* The values are worked out in the scope outside. */
static flow execute_with(render *run, const node *statement)
{
    list *previous = scope_enter(run, run->scope);
    list *inner = heap_pin(run, value_holding(VALUE_DICT, run->scope)).list;
    for (const node *binding = statement->items; binding; binding = binding->next) {
        run->scope = previous;
        value assigned = expression_evaluate(run, binding->operand);
        run->scope = inner;
        target_assign(run, binding->subject, assigned);
    }
    flow ending = body_execute(run, statement->body);
    run->scope = previous;
    return ending;
}

static flow execute_macro(render *run, const node *statement)
{
    define(run, statement->name,
           (value){.kind = VALUE_MACRO, .list = run->scope, .macro = statement});
    return FLOW_NORMAL;
}

static flow execute_loop_control(render *run, const node *statement)
{
    (void)run;
    return statement->kind == NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
}

flow body_execute(render *run, const node *body)
{
    static flow (*const executors[])(render *, const node *) = {
        [NODE_PRINT] = execute_print,
        [NODE_DO] = execute_do,
        [NODE_IF] = execute_if,
        [NODE_FOR] = loop_execute,
        [NODE_SET] = execute_set,
        [NODE_BLOCK] = execute_block,
        [NODE_WITH] = execute_with,
        [NODE_MACRO] = execute_macro,
        [NODE_BREAK] = execute_loop_control,
        [NODE_CONTINUE] = execute_loop_control,
    };
    guard_check_stack(&run->guard);
    uint32_t outer_line = run->guard.line;
    size_t pinned = run->pins->count;
    flow ending = FLOW_NORMAL;
    for (; body && ending == FLOW_NORMAL; body = body->next) {
        run->guard.line = body->line;
        render_charge(run, 1);
        heap_collect(run);
        ending = executors[body->kind](run, body);
        run->pins->count = pinned;
    }
    run->guard.line = outer_line;
    return ending;
}
