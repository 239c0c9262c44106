/* Go's functions, and those that Ollama adds. */
#include "base/numeric.h"
#include "chat/template/go/translator.h"

typedef struct {
    const go_value *at;
    size_t count;
    const char *word; /* Tells apart the rows that share a function. */
} arguments;

/* The arguments from `first` on, with `separator` between. */
static const char *join(translator *self, arguments given, size_t first, const char *separator)
{
    const char *code = given.at[first].code;
    for (size_t i = first + 1; i < given.count; i++)
        code = go_code(self, "%s %s %s", code, separator, given.at[i].code);
    return code;
}

static go_value call_operator(translator *self, arguments given)
{
    return (go_value){.code = go_code(self, "(%s)", join(self, given, 0, given.word))};
}

static go_value call_logic(translator *self, arguments given)
{
    go_value result = call_operator(self, given);
    result.type = given.at[0].type;
    for (size_t i = 1; i < given.count; i++)
        result.type = given.at[i].type == result.type ? result.type : GO_CONDITION;
    return result;
}

static go_value call_eq(translator *self, arguments given)
{
    return (go_value){
        .code = go_code(self, "(%s in [%s])", given.at[0].code, join(self, given, 1, ","))};
}

static go_value call_macro(translator *self, arguments given)
{
    return (go_value){.code = go_code(self, "(%s(%s))", given.word, given.at[0].code)};
}

static go_value call_constant(translator *self, arguments given)
{
    (void)self;
    return (go_value){.code = given.word};
}

static go_value call_len(translator *self, arguments given)
{
    go_value subject = given.at[0];
    return (go_value){.code = subject.length ? subject.length
                                             : go_code(self, "(%s | length)", subject.code)};
}

static go_value call_index(translator *self, arguments given)
{
    go_value result = given.at[0];
    for (size_t i = 1; i < given.count; i++)
        result = (go_value){.code = go_code(self, "%s[%s]", result.code, given.at[i].code),
                            .type = go_element_type(self, result.type)};
    return result;
}

static go_value call_slice(translator *self, arguments given)
{
    go_value whole = given.at[0];
    const char *start = given.count > 1 ? given.at[1].code : "0";
    const char *end = given.count > 2 ? given.at[2].code : "";
    go_value part = {.code = go_code(self, "%s[%s:%s]", whole.code, start, end),
                     .type = whole.type};
    /* Templates find the last message so, and a copy for each would take quadratic time. */
    if (given.count < 3)
        part.length = go_code(self, "(%s | length - %s)", whole.code, start);
    return part;
}

static go_value call_json(translator *self, arguments given)
{
    return (go_value){.code = go_json(self, given.at[0])};
}

static go_value call_print(translator *self, arguments given)
{
    const char *items = "";
    for (size_t i = 0; i < given.count; i++) {
        go_value item = given.at[i];
        items = go_code(self, "%s%s, ", items,
                        item.type == GO_VALUE ? item.code : go_print(self, item));
    }
    return (go_value){.code = go_code(self, "%s([%s])", given.word, items)};
}

/* Reads the verb at `*verb`, and takes its arguments from `*next` on. */
static const char *format_verb(translator *self, const char **verb, arguments given, size_t *next)
{
    bool padded = **verb == '*';
    char letter = (*verb)[padded];
    *verb += padded + (letter != '\0');
    if (letter == '%' && !padded)
        return "'%'";
    if (!letter || !strchr("svdq", letter) || *next + padded >= given.count) {
        go_fail(self, "'printf' supports %%s, %%v, %%d, %%q and %%*s, each with its argument");
        return "";
    }
    const char *width = padded ? given.at[(*next)++].code : "0";
    const char *text = (letter == 'q' ? go_json : go_print)(self, given.at[(*next)++]);
    return padded ? go_code(self, "%s.rjust(%s)", text, width) : text;
}

static go_value call_printf(translator *self, arguments given)
{
    const char *format = given.at[0].code, *code = "''";
    size_t next = 1;
    if (*format != '"' || format[strlen(format) - 1] != '"') {
        go_fail(self, "'printf' needs a format that is written out");
        return (go_value){.code = ""};
    }
    const char *rest = go_code(self, "%.*s", (int)strlen(format) - 2, format + 1);
    while (*rest && !self->failed) {
        size_t length = strcspn(rest, "%");
        const char *text = rest;
        rest += MAX(length, 1);
        code = go_code(self, "%s ~ %s", code,
                       length > 0 ? go_code(self, "\"%.*s\"", (int)length, text)
                                  : format_verb(self, &rest, given, &next));
    }
    if (next < given.count)
        go_fail(self, "'printf' has more arguments than its format takes");
    return (go_value){.code = go_code(self, "(%s)", code)};
}

static const struct {
    const char *name;
    go_value (*call)(translator *self, arguments given);
    size_t least, most;
    const char *word;
} functions[] = {
    {"and", call_logic, 1, SIZE_MAX, "and"},
    {"or", call_logic, 1, SIZE_MAX, "or"},
    {"not", call_macro, 1, 1, "not"},
    {"eq", call_eq, 2, SIZE_MAX, NULL},
    {"ne", call_operator, 2, 2, "!="},
    {"lt", call_operator, 2, 2, "<"},
    {"le", call_operator, 2, 2, "<="},
    {"gt", call_operator, 2, 2, ">"},
    {"ge", call_operator, 2, 2, ">="},
    {"len", call_len, 1, 1, NULL},
    {"index", call_index, 1, SIZE_MAX, NULL},
    {"slice", call_slice, 1, 3, NULL},
    {"print", call_print, 0, SIZE_MAX, "show_all"},
    {"println", call_print, 0, SIZE_MAX, "show_line"},
    {"printf", call_printf, 1, SIZE_MAX, NULL},
    {"json", call_json, 1, 1, NULL},
    {"toTypeScriptType", call_macro, 1, 1, "typescript"},
    /* Ollama takes a format for these two, and ignores it. */
    {"currentDate", call_constant, 0, SIZE_MAX, "strftime_now('%Y-%m-%d')"},
    {"yesterdayDate", call_constant, 0, SIZE_MAX, "yesterday()"},
};

go_value go_call(translator *self, slice name, const go_value *given, size_t count)
{
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        if (!slice_is(name, functions[i].name))
            continue;
        if (count >= functions[i].least && count <= functions[i].most)
            return functions[i].call(self, (arguments){given, count, functions[i].word});
        go_fail(self, "'%s' cannot take %zu arguments", functions[i].name, count);
    }
    go_fail(self, "'%.*s' is not supported", (int)MIN(name.length, 40), name.bytes);
    return (go_value){.code = ""};
}
