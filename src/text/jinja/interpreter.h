/* Runs a template's tree. All state is the render's. */
#pragma once

#include "text/jinja/syntax.h"
#include "text/jinja/values/render.h"

/* How a body ended. */
typedef enum {
    FLOW_NORMAL,
    FLOW_BREAK,
    FLOW_CONTINUE,
} flow;

/* ---- evaluate.c: expressions. Each result is pinned. ---- */

value expression_evaluate(render *run, const node *expression);
/* Applies a block's chain of filters, which may be NULL, to its output. */
value expression_filter_block(render *run, const node *filter, value output);

/* ---- execute.c: statements ---- */

flow body_execute(render *run, const node *body);
/* Enters a new scope inside `outer`. Returns the scope to go back to, pinned. */
list *scope_enter(render *run, list *outer);
void target_assign(render *run, const node *target, value assigned);
/* Output goes to a new string, until capture_end is given what capture_begin returned. */
text capture_begin(render *run);
value capture_end(render *run, text outer);
/* Changes `named`. */
value macro_call(render *run, value macro, const list *positional, list *named);

/* ---- loop.c: `for`, and its variable `loop` ---- */

flow loop_execute(render *run, const node *statement);
/* VALUE_ABSENT if there is no such attribute. */
value loop_attribute(render *run, value owner, text name);
/* `loop(items)` in a recursive loop. */
value loop_recurse(render *run, value owner, value items);
