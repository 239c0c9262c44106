#include "text/jinja/builtins.h"

#include <string.h>

const builtin *builtin_find(const builtin *table, text name)
{
    for (; table->name && name.length > 0; table++)
        if (table->name[0] == name.bytes[0] && text_is(name, table->name))
            return table;
    return NULL;
}

const builtin *filter_find(text name)
{
    const builtin *filter = builtin_find(scalar_filters, name);
    return filter ? filter : builtin_find(sequence_filters, name);
}

const builtin *predicate_find(text name)
{
    return builtin_find(predicates, name);
}

const builtin *method_find(value_kind owner, text name)
{
    static const builtin *const tables[VALUE_FUNCTION + 1] = {
        [VALUE_STRING] = string_methods, [VALUE_LIST] = list_methods, [VALUE_TUPLE] = tuple_methods,
        [VALUE_RANGE] = tuple_methods,   [VALUE_DICT] = dict_methods, [VALUE_LOOP] = loop_methods,
    };
    return tables[owner] ? builtin_find(tables[owner], name) : NULL;
}

value builtin_bound(render *run, const builtin *function, value self)
{
    value bound = {.kind = VALUE_FUNCTION, .list = list_new(run), .function = function};
    list_push(run, bound.list, self);
    return bound;
}

static void bind_arguments(render *run, const builtin *function, arguments *given)
{
    size_t index = 0;
    size_t named_count = 0;
    for (const char *at = function->parameters; *at; at += strspn(at, "? "), index++) {
        text name = text_constant(at, strcspn(at, "? "));
        at += name.length;
        const value *named = dict_find(run, given->named, value_string(name));
        if (index < given->rest->count) {
            given->at[index] = given->rest->items[index];
        } else if (named) {
            given->at[index] = *named;
            named_count++;
        } else if (*at != '?') {
            render_fail(run, "'%s' needs argument '%.*s'", function->name, TEXT_SHOWN(name));
        }
    }
    if (index < given->rest->count || named_count < given->named->count / 2)
        render_fail(run, "'%s' is given an argument too many; it takes (%s)", function->name,
                    function->parameters);
}

value builtin_call(render *run, const builtin *function, value self, const list *positional,
                   const list *named)
{
    guard_check_stack(&run->guard);
    render_charge(run, 2);
    arguments given = {
        .self = self, .rest = positional, .named = named, .variant = function->variant};
    if (function->parameters[0] != '*')
        bind_arguments(run, function, &given);
    return function->apply(run, &given);
}
