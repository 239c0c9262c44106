/* Statements. Each function starts after its keyword and stops before its last "%}". */
#include "text/jinja/parser.h"

static node *parse_statement(parser *in);

static bool sees_body_end(const parser *in)
{
    text word = in->ahead->spelling;
    return parser_sees(in, "elif") || parser_sees(in, "else") ||
           (in->ahead->kind == LEXEME_NAME && word.length > 3 && !memcmp(word.bytes, "end", 3));
}

/* Stops at the end of the template, or at the keyword of a tag that ends a body. */
static const node *parse_statements(parser *in)
{
    guard_check_stack(in->guard);
    const node *first = NULL;
    for (const node **tail = &first; in->ahead->kind != LEXEME_END;) {
        node *statement;
        if (parser_take(in, "{%")) {
            if (sees_body_end(in))
                break;
            statement = parse_statement(in);
            parser_expect(in, "%}");
        } else if (parser_take(in, "{{")) {
            statement = parser_node(in, NODE_PRINT);
            statement->operand = parse_tuple(in, parse_expression);
            parser_expect(in, "}}");
        } else {
            node *data = parser_node(in, NODE_CONSTANT);
            data->constant = value_string(in->ahead->spelling);
            statement = parser_node(in, NODE_PRINT);
            statement->operand = data;
            in->ahead = in->ahead->next;
        }
        tail = parser_link(tail, statement);
    }
    return first;
}

static const node *parse_body(parser *in)
{
    parser_take(in, ":");
    parser_expect(in, "%}");
    return parse_statements(in);
}

static const node *parse_body_until(parser *in, const char *end)
{
    const node *body = parse_body(in);
    parser_expect(in, end);
    return body;
}

static node *parse_target(parser *in)
{
    static const char *const constants[] = {"true", "True", "false", "False", "none", "None"};
    guard_check_stack(in->guard);
    if (parser_take(in, "(")) {
        node *inside = parse_tuple(in, parse_target);
        parser_expect(in, ")");
        return inside;
    }
    for (size_t i = 0; i < COUNT_OF(constants); i++)
        if (parser_sees(in, constants[i]))
            parser_refuse(in, "a variable");
    node *target = parser_node(in, NODE_NAME);
    target->name = parser_expect_name(in);
    return target;
}

static node *parse_set_target(parser *in)
{
    node *target = parse_target(in);
    if (target->kind != NODE_NAME || !parser_take(in, "."))
        return target;
    node *field = parser_node(in, NODE_ATTRIBUTE);
    field->subject = target;
    field->name = parser_expect_name(in);
    return field;
}

static void parse_if(parser *in, node *statement)
{
    for (;;) {
        statement->condition = parse_tuple(in, parse_or);
        statement->body = parse_body(in);
        if (!parser_take(in, "elif"))
            break;
        node *branch = parser_node(in, NODE_IF);
        statement->otherwise = branch;
        statement = branch;
    }
    if (parser_take(in, "else"))
        statement->otherwise = parse_body(in);
    parser_expect(in, "endif");
}

static void parse_for(parser *in, node *statement)
{
    statement->subject = parse_tuple(in, parse_target);
    parser_expect(in, "in");
    statement->operand = parse_tuple(in, parse_or);
    if (parser_take(in, "if"))
        statement->condition = parse_expression(in);
    statement->recursive = parser_take(in, "recursive");
    bool in_outer_loop = in->in_loop;
    in->in_loop = true;
    statement->body = parse_body(in);
    in->in_loop = in_outer_loop && !statement->recursive;
    if (parser_take(in, "else"))
        statement->otherwise = parse_body(in);
    in->in_loop = in_outer_loop;
    parser_expect(in, "endfor");
}

static void parse_loop_control(parser *in, node *statement)
{
    if (!in->in_loop)
        guard_fail(in->guard, "'%s' is outside a loop",
                   statement->kind == NODE_BREAK ? "break" : "continue");
}

static void parse_filtered_body(parser *in, node *statement, const char *end)
{
    while (parser_take(in, "|"))
        statement->operand = parse_filter(in, statement->operand);
    statement->body = parse_body_until(in, end);
}

static void parse_set(parser *in, node *statement)
{
    statement->subject = parse_tuple(in, parse_set_target);
    if (parser_take(in, "=")) {
        statement->operand = parse_tuple(in, parse_expression);
    } else {
        statement->kind = NODE_BLOCK;
        parse_filtered_body(in, statement, "endset");
    }
}

static void parse_filter_block(parser *in, node *statement)
{
    statement->operand = parse_filter(in, NULL);
    parse_filtered_body(in, statement, "endfilter");
}

static void parse_generation(parser *in, node *statement)
{
    statement->body = parse_body_until(in, "endgeneration");
}

static void parse_with(parser *in, node *statement)
{
    for (const node **tail = &statement->items; !parser_sees(in, "%}");) {
        if (statement->items)
            parser_expect(in, ",");
        node *binding = parser_node(in, NODE_SET);
        binding->subject = parse_tuple(in, parse_target);
        parser_expect(in, "=");
        binding->operand = parse_expression(in);
        tail = parser_link(tail, binding);
    }
    statement->body = parse_body_until(in, "endwith");
}

static void parse_do(parser *in, node *statement)
{
    statement->operand = parse_tuple(in, parse_expression);
}

/* After the opening bracket. */
static void parse_parameters(parser *in, node *macro)
{
    bool has_defaults = false;
    for (const node **tail = &macro->items; !parser_take(in, ")");) {
        if (macro->items)
            parser_expect(in, ",");
        node *parameter = parser_node(in, NODE_KEYWORD);
        parameter->name = parser_expect_name(in);
        if (parser_take(in, "="))
            parameter->operand = parse_expression(in);
        else if (has_defaults)
            parser_refuse(in, "a default, as the parameter before has one");
        has_defaults = parameter->operand;
        tail = parser_link(tail, parameter);
    }
}

static void parse_macro_body(parser *in, node *macro, const char *end)
{
    parser outer = *in;
    in->in_loop = false;
    in->reads = 0;
    macro->body = parse_body_until(in, end);
    macro->reads = in->reads;
    in->in_loop = outer.in_loop;
    in->reads |= outer.reads;
}

static void parse_macro(parser *in, node *statement)
{
    statement->name = parser_expect_name(in);
    parser_expect(in, "(");
    parse_parameters(in, statement);
    parse_macro_body(in, statement, "endmacro");
}

static void parse_call_block(parser *in, node *statement)
{
    node *caller = parser_node(in, NODE_MACRO);
    caller->name = TEXT("caller");
    if (parser_take(in, "("))
        parse_parameters(in, caller);
    node *call = parse_expression(in);
    if (call->kind != NODE_CALL)
        parser_refuse(in, "a call");
    parse_macro_body(in, caller, "endcall");
    call->body = caller;
    statement->operand = call;
}

static node *parse_statement(parser *in)
{
    static const struct {
        const char *keyword;
        node_kind kind;
        void (*parse)(parser *in, node *statement);
    } statements[] = {
        {"if", NODE_IF, parse_if},
        {"for", NODE_FOR, parse_for},
        {"set", NODE_SET, parse_set},
        {"macro", NODE_MACRO, parse_macro},
        {"call", NODE_PRINT, parse_call_block},
        {"filter", NODE_BLOCK, parse_filter_block},
        {"generation", NODE_WITH, parse_generation},
        {"with", NODE_WITH, parse_with},
        {"do", NODE_DO, parse_do},
        {"break", NODE_BREAK, parse_loop_control},
        {"continue", NODE_CONTINUE, parse_loop_control},
    };
    for (size_t i = 0; i < COUNT_OF(statements); i++) {
        if (parser_take(in, statements[i].keyword)) {
            node *statement = parser_node(in, statements[i].kind);
            statements[i].parse(in, statement);
            return statement;
        }
    }
    parser_refuse(in, "a supported statement");
}

const node *parse_template(parser *in)
{
    const node *body = parse_statements(in);
    if (in->ahead->kind != LEXEME_END)
        guard_fail(in->guard, "'%.*s' closes nothing", TEXT_SHOWN(in->ahead->spelling));
    return body;
}
