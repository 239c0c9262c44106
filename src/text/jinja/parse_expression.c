/* Expressions, from the tightest binding to the loosest. */
#include <assert.h>

#include "text/jinja/builtins.h"
#include "text/jinja/parser.h"

node *parser_node(parser *in, node_kind kind)
{
    in->guard->line = in->ahead->line;
    node *added = guard_memory(in->guard, arena_alloc(in->memory, 1, sizeof *added));
    *added = (node){.kind = kind, .line = in->ahead->line};
    return added;
}

const node **parser_link(const node **tail, node *item)
{
    assert(tail && item);
    *tail = item;
    return &item->next;
}

static bool is_spelt(const lexeme *word, const char *spelling)
{
    return (word->kind == LEXEME_NAME || word->kind == LEXEME_SYMBOL) &&
           text_is(word->spelling, spelling);
}

bool parser_sees(const parser *in, const char *spelling)
{
    return is_spelt(in->ahead, spelling);
}

static const lexeme *advance(parser *in)
{
    const lexeme *taken = in->ahead;
    in->guard->line = taken->line;
    in->ahead = taken->next;
    return taken;
}

bool parser_take(parser *in, const char *spelling)
{
    return parser_sees(in, spelling) && advance(in);
}

void parser_refuse(parser *in, const char *wanted)
{
    in->guard->line = in->ahead->line;
    if (in->ahead->kind == LEXEME_END)
        guard_fail(in->guard, "expected %s, found the end of the template", wanted);
    guard_fail(in->guard, "expected %s, found '%.*s'", wanted, TEXT_SHOWN(in->ahead->spelling));
}

void parser_expect(parser *in, const char *spelling)
{
    if (!parser_take(in, spelling))
        parser_refuse(in, guard_memory(in->guard, arena_printf(in->memory, "'%s'", spelling)));
}

text parser_expect_name(parser *in)
{
    if (in->ahead->kind != LEXEME_NAME)
        parser_refuse(in, "a name");
    return advance(in)->spelling;
}

static node *wrap(parser *in, node_kind kind, const node *subject)
{
    node *outer = parser_node(in, kind);
    outer->subject = subject;
    return outer;
}

static node *constant_node(parser *in, value constant)
{
    node *added = parser_node(in, NODE_CONSTANT);
    added->constant = constant;
    return added;
}

/* Whether another item follows in brackets; if not, takes the closing one. */
static bool has_item(parser *in, bool is_first, const char *closer)
{
    if (!is_first && !parser_take(in, ",")) {
        parser_expect(in, closer);
        return false;
    }
    return !parser_take(in, closer);
}

/* Adjacent strings are one. */
static node *parse_literal(parser *in)
{
    node *literal = constant_node(in, in->ahead->literal);
    if (literal->constant.kind != VALUE_STRING) {
        advance(in);
        return literal;
    }
    size_t length = 0;
    for (const lexeme *part = in->ahead; part->literal.kind == VALUE_STRING; part = part->next)
        length += part->literal.text.length;
    char *bytes = guard_memory(in->guard, arena_alloc(in->memory, length + 1, 1));
    for (char *out = bytes; in->ahead->literal.kind == VALUE_STRING;) {
        text part = advance(in)->literal.text;
        memcpy(out, part.bytes, part.length);
        out += part.length;
    }
    literal->constant.text = text_constant(bytes, length);
    return literal;
}

static node *parse_name(parser *in)
{
    if (parser_take(in, "true") || parser_take(in, "True"))
        return constant_node(in, value_boolean(true));
    if (parser_take(in, "false") || parser_take(in, "False"))
        return constant_node(in, value_boolean(false));
    if (parser_take(in, "none") || parser_take(in, "None"))
        return constant_node(in, NONE);
    in->reads |= parser_sees(in, "varargs") * READS_VARARGS |
                 parser_sees(in, "kwargs") * READS_KWARGS |
                 parser_sees(in, "caller") * READS_CALLER;
    node *name = parser_node(in, NODE_NAME);
    name->name = advance(in)->spelling;
    return name;
}

static node *parse_collection(parser *in, node_kind kind, const char *closer)
{
    node *collection = parser_node(in, kind);
    for (const node **tail = &collection->items; has_item(in, !collection->items, closer);) {
        tail = parser_link(tail, parse_expression(in));
        if (kind == NODE_DICT) {
            parser_expect(in, ":");
            tail = parser_link(tail, parse_expression(in));
        }
    }
    return collection;
}

static node *parse_primary(parser *in)
{
    if (in->ahead->kind == LEXEME_NAME)
        return parse_name(in);
    if (in->ahead->kind == LEXEME_LITERAL)
        return parse_literal(in);
    if (parser_take(in, "["))
        return parse_collection(in, NODE_LIST, "]");
    if (parser_take(in, "{"))
        return parse_collection(in, NODE_DICT, "}");
    if (!parser_take(in, "("))
        parser_refuse(in, "an expression");
    node *inside =
        parser_sees(in, ")") ? parser_node(in, NODE_TUPLE) : parse_tuple(in, parse_expression);
    parser_expect(in, ")");
    return inside;
}

static node *parse_argument(parser *in)
{
    node *argument;
    if (parser_take(in, "*")) {
        argument = parser_node(in, NODE_SPREAD);
    } else if (parser_take(in, "**")) {
        argument = parser_node(in, NODE_SPREAD_KEYWORDS);
    } else if (in->ahead->kind == LEXEME_NAME && is_spelt(in->ahead->next, "=")) {
        argument = parser_node(in, NODE_KEYWORD);
        argument->name = advance(in)->spelling;
        advance(in);
    } else {
        return parse_expression(in);
    }
    argument->operand = parse_expression(in);
    return argument;
}

/* After the opening bracket. */
static node *parse_arguments(parser *in, node *call)
{
    bool positional_ended = false;
    for (const node **tail = &call->items; has_item(in, !call->items, ")");) {
        node *argument = parse_argument(in);
        if (positional_ended && argument->kind < NODE_KEYWORD)
            guard_fail(in->guard, "a positional argument follows a named one");
        positional_ended = argument->kind >= NODE_KEYWORD;
        tail = parser_link(tail, argument);
    }
    return call;
}

static node *parse_slice_bound(parser *in)
{
    return parser_sees(in, ":") || parser_sees(in, "]") ? constant_node(in, NONE)
                                                        : parse_expression(in);
}

static node *parse_subscript(parser *in, const node *subject)
{
    node *subscript = wrap(in, NODE_ITEM, subject);
    node *first =
        parser_sees(in, ":") ? constant_node(in, NONE) : parse_tuple(in, parse_expression);
    if (parser_take(in, ":")) {
        subscript->kind = NODE_SLICE;
        const node **tail = parser_link(&subscript->items, first);
        tail = parser_link(tail, parse_slice_bound(in));
        parser_take(in, ":");
        parser_link(tail, parse_slice_bound(in));
    } else {
        subscript->operand = first;
    }
    parser_expect(in, "]");
    return subscript;
}

static node *parse_postfix(parser *in, node *subject)
{
    for (;;) {
        if (parser_take(in, "[")) {
            subject = parse_subscript(in, subject);
        } else if (parser_take(in, "(")) {
            subject = parse_arguments(in, wrap(in, NODE_CALL, subject));
        } else if (!parser_take(in, ".")) {
            return subject;
        } else if (in->ahead->literal.kind == VALUE_INTEGER) {
            subject = wrap(in, NODE_ITEM, subject);
            subject->operand = parse_literal(in);
        } else {
            subject = wrap(in, NODE_ATTRIBUTE, subject);
            subject->name = parser_expect_name(in);
        }
    }
}

node *parse_filter(parser *in, const node *subject)
{
    node *filter = wrap(in, NODE_FILTER, subject);
    filter->name = parser_expect_name(in);
    filter->builtin = filter_find(filter->name);
    return parser_take(in, "(") ? parse_arguments(in, filter) : filter;
}

/* A test takes one argument without brackets, as in `x is divisibleby 3`. */
static bool sees_bare_argument(const parser *in)
{
    if (in->ahead->kind == LEXEME_NAME)
        return !parser_sees(in, "else") && !parser_sees(in, "or") && !parser_sees(in, "and");
    return in->ahead->kind == LEXEME_LITERAL || parser_sees(in, "[") || parser_sees(in, "{");
}

static node *parse_test(parser *in, const node *subject)
{
    bool negated = parser_take(in, "not");
    node *test = wrap(in, NODE_TEST, subject);
    test->name = parser_expect_name(in);
    test->builtin = predicate_find(test->name);
    if (parser_take(in, "("))
        parse_arguments(in, test);
    else if (sees_bare_argument(in))
        test->items = parse_postfix(in, parse_primary(in));
    return negated ? wrap(in, NODE_NOT, test) : test;
}

static node *parse_signed(parser *in)
{
    guard_check_stack(in->guard);
    bool negative = parser_take(in, "-");
    if (!negative && !parser_take(in, "+"))
        return parse_postfix(in, parse_primary(in));
    node *sign = wrap(in, NODE_SIGN, parse_signed(in));
    sign->operation = negative ? OPERATOR_SUBTRACT : OPERATOR_ADD;
    return sign;
}

static node *parse_filtered(parser *in)
{
    for (node *subject = parse_signed(in);;) {
        if (parser_take(in, "|"))
            subject = parse_filter(in, subject);
        else if (parser_take(in, "is"))
            subject = parse_test(in, subject);
        else if (parser_take(in, "("))
            subject = parse_arguments(in, wrap(in, NODE_CALL, subject));
        else
            return subject;
    }
}

static bool take_operator(parser *in, operator_kind first, operator_kind last, operator_kind *taken)
{
    for (*taken = first; *taken <= last; ++*taken)
        if (parser_take(in, operator_spellings[*taken]))
            return true;
    return false;
}

/* All group from the left, `**` too. */
static node *parse_binary(parser *in, size_t level)
{
    static const operator_kind levels[][2] = {
        {OPERATOR_ADD, OPERATOR_SUBTRACT},
        {OPERATOR_CONCATENATE, OPERATOR_CONCATENATE},
        {OPERATOR_MULTIPLY, OPERATOR_MODULO},
        {OPERATOR_POWER, OPERATOR_POWER},
    };
    if (level == COUNT_OF(levels))
        return parse_filtered(in);
    node *left = parse_binary(in, level + 1);
    for (operator_kind taken; take_operator(in, levels[level][0], levels[level][1], &taken);) {
        left = wrap(in, NODE_BINARY, left);
        left->operation = taken;
        left->operand = parse_binary(in, level + 1);
    }
    return left;
}

static bool take_comparison(parser *in, operator_kind *taken)
{
    if (!parser_sees(in, "not") || !is_spelt(in->ahead->next, "in"))
        return take_operator(in, OPERATOR_EQUAL, OPERATOR_IN, taken);
    advance(in);
    advance(in);
    *taken = OPERATOR_NOT_IN;
    return true;
}

static node *parse_comparison(parser *in)
{
    node *first = parse_binary(in, 0);
    operator_kind taken;
    if (!take_comparison(in, &taken))
        return first;
    node *comparison = wrap(in, NODE_COMPARISON, first);
    const node **tail = &comparison->items;
    do {
        node *link = parser_node(in, NODE_BINARY);
        link->operation = taken;
        link->operand = parse_binary(in, 0);
        tail = parser_link(tail, link);
    } while (take_comparison(in, &taken));
    return comparison;
}

static node *parse_not(parser *in)
{
    guard_check_stack(in->guard);
    return parser_take(in, "not") ? wrap(in, NODE_NOT, parse_not(in)) : parse_comparison(in);
}

static node *parse_logical(parser *in, node_kind kind, const char *word,
                           node *(*parse_side)(parser *))
{
    node *left = parse_side(in);
    while (parser_take(in, word)) {
        left = wrap(in, kind, left);
        left->operand = parse_side(in);
    }
    return left;
}

static node *parse_and(parser *in)
{
    return parse_logical(in, NODE_AND, "and", parse_not);
}

node *parse_or(parser *in)
{
    return parse_logical(in, NODE_OR, "or", parse_and);
}

node *parse_expression(parser *in)
{
    node *result = parse_or(in);
    while (parser_take(in, "if")) {
        result = wrap(in, NODE_CONDITIONAL, result);
        result->condition = parse_or(in);
        result->operand = parser_take(in, "else")
                              ? parse_expression(in)
                              : constant_node(in, value_undefined(TEXT("an if without else")));
    }
    return result;
}

node *parse_tuple(parser *in, node *(*parse_item)(parser *))
{
    node *first = parse_item(in);
    if (!parser_sees(in, ","))
        return first;
    node *tuple = parser_node(in, NODE_TUPLE);
    const node **tail = parser_link(&tuple->items, first);
    while (parser_take(in, ",") && !parser_sees(in, ")") && !parser_sees(in, "}}") &&
           !parser_sees(in, "%}"))
        tail = parser_link(tail, parse_item(in));
    return tuple;
}
