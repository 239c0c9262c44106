/* Python's two ways to fill in a string: `%` and `.format()`. */
#include <inttypes.h>
#include <math.h>

#include "text/jinja/values/render.h"

enum {
    MAX_PRECISION = 100
};

typedef struct {
    text fill;
    char align; /* One of "<>^=", or 0 for the type's own. */
    char sign;  /* '+' or ' ' to put before a number that is not negative, or 0. */
    bool grouped;
    int64_t width;
    int64_t precision; /* -1 if not given. */
    char type;
} field_style;

typedef struct {
    render *run;
    text pattern;
    size_t at;
} cursor;

/* Takes the next byte if it is one of `set`; otherwise 0. */
static char take(cursor *in, const char *set)
{
    if (in->at == in->pattern.length || !character_is_one_of(in->pattern.bytes[in->at], set))
        return 0;
    render_charge(in->run, 1);
    return in->pattern.bytes[in->at++];
}

/* Takes all up to the first byte of `set`, or the end. */
static text take_until(cursor *in, const char *set)
{
    size_t start = in->at;
    while (in->at < in->pattern.length && !character_is_one_of(in->pattern.bytes[in->at], set))
        in->at++;
    render_charge(in->run, in->at - start);
    return text_slice(in->run, in->pattern, start, in->at);
}

static text last_taken(cursor *in)
{
    return text_slice(in->run, in->pattern, in->at - 1, in->at);
}

static int64_t take_number(cursor *in)
{
    int64_t number = 0;
    for (char digit; (digit = take(in, "0123456789"));)
        number = MIN(number * 10 + digit - '0', INT32_MAX);
    return number;
}

static _Noreturn void fail_pattern(cursor *in)
{
    render_fail(in->run, "bad format string '%.*s'", TEXT_SHOWN(in->pattern));
}

static text group_thousands(render *run, text digits)
{
    size_t whole = take_until(&(cursor){run, digits, 0}, ".e%").length;
    text out = TEXT("");
    size_t done = 0;
    for (size_t end = (whole + 2) % 3 + 1; end < whole; done = end, end += 3) {
        text_append(run, &out, text_slice(run, digits, done, end));
        text_append(run, &out, TEXT(","));
    }
    text_append(run, &out, text_slice(run, digits, done, digits.length));
    return out;
}

static text spell_magnitude(render *run, value number, const field_style *style)
{
    text digits = TEXT("");
    double size = fabs(value_as_real(run, number));
    int precision = style->precision < 0 ? 6 : (int)style->precision;
    char type = style->type;
    if (precision > MAX_PRECISION)
        render_fail(run, "a number's precision is at most %d", MAX_PRECISION);
    if (!type && number.kind == VALUE_FLOAT)
        return value_repr(run, value_float(size));
    if (!type || strchr("dxXo", type)) {
        if (!value_is_whole(number))
            value_refuse(run, number, "an integer");
        const char *format = type == 'x'   ? "%.*" PRIx64
                             : type == 'X' ? "%.*" PRIX64
                             : type == 'o' ? "%.*" PRIo64
                                           : "%.*" PRIu64;
        text_printf(run, &digits, format, (int)MAX(style->precision, 1),
                    (uint64_t)(number.integer < 0 ? -number.integer : number.integer));
    } else if (type == '%') {
        text_printf(run, &digits, "%.*f%%", precision, size * 100);
    } else {
        text_printf(run, &digits, (char[]){'%', '.', '*', type, 0}, precision, size);
    }
    return digits;
}

static text format_field(render *run, value subject, const field_style *style)
{
    text sign = TEXT("");
    text body;
    char align = style->align;
    if (style->type == 's') {
        body = value_as_text(run, subject);
        if (style->precision >= 0 && style->precision < body.characters)
            body = text_slice(run, body, 0, text_position(run, body, (size_t)style->precision));
        align = align ? align : '<';
    } else {
        body = spell_magnitude(run, subject, style);
        body = style->grouped ? group_thousands(run, body) : body;
        double number = value_as_real(run, subject);
        if (signbit(number) && !isnan(number))
            sign = TEXT("-");
        else if (style->sign)
            sign = style->sign == '+' ? TEXT("+") : TEXT(" ");
    }
    int64_t missing = style->width - sign.characters - body.characters;
    int64_t before = align == '<' || align == '=' ? 0 : align == '^' ? missing / 2 : missing;
    int64_t between = align == '=' ? missing : 0;
    text out = TEXT("");
    text_repeat(run, &out, style->fill, before);
    text_append(run, &out, sign);
    text_repeat(run, &out, style->fill, between);
    text_append(run, &out, body);
    text_repeat(run, &out, style->fill, missing - before - between);
    return out;
}

/* ---- pattern % operand ---- */

static field_style take_percent_style(cursor *in)
{
    field_style style = {.fill = TEXT(" "), .align = '>'};
    bool zeros = false;
    for (char flag; (flag = take(in, "-+ 0"));) {
        zeros |= flag == '0';
        if (flag == '-')
            style.align = '<';
        else if (flag != '0' && style.sign != '+')
            style.sign = flag;
    }
    style.width = take_number(in);
    style.precision = take(in, ".") ? take_number(in) : -1;
    style.type = take(in, "srdixXoeEfFgG");
    if (!style.type)
        fail_pattern(in);
    if (zeros && style.align == '>' && !strchr("sr", style.type)) {
        style.align = '=';
        style.fill = TEXT("0");
    }
    return style;
}

static text format_percent_field(cursor *in, value subject, bool safe)
{
    render *run = in->run;
    field_style style = take_percent_style(in);
    if (strchr("sr", style.type)) {
        subject = style.type == 'r' ? value_string(value_repr(run, subject)) : subject;
        subject = safe ? value_escaped(run, subject) : value_string(value_text(run, subject));
        style.type = 's';
    } else if (strchr("di", style.type)) {
        subject = subject.kind == VALUE_FLOAT ? value_truncated(run, subject.real) : subject;
        style.type = 'd';
    }
    return format_field(run, subject, &style);
}

static value take_percent_key(cursor *in, value operand)
{
    if (operand.kind != VALUE_DICT)
        value_refuse(in->run, operand, "a dict to format with");
    const value *found = dict_find(in->run, operand.list, value_string(take_until(in, ")")));
    if (!found || !take(in, ")"))
        fail_pattern(in);
    return *found;
}

value format_percent(render *run, value pattern, value operand)
{
    const list *operands =
        operand.kind == VALUE_TUPLE ? operand.list : &(list){.items = &operand, .count = 1};
    size_t used = 0;
    cursor in = {run, pattern.text, 0};
    text out = take_until(&in, "%");
    for (; take(&in, "%"); text_append(run, &out, take_until(&in, "%"))) {
        if (take(&in, "%")) {
            text_append(run, &out, last_taken(&in));
            continue;
        }
        bool keyed = take(&in, "(");
        if (!keyed && used >= operands->count)
            render_fail(run, "too few values for the format string");
        value subject = keyed ? take_percent_key(&in, operand) : operands->items[used];
        used++;
        text_append(run, &out, format_percent_field(&in, subject, pattern.safe));
    }
    /* Python lets anything that can be indexed go unused, taking it for a dict. */
    bool indexable = operand.kind == VALUE_UNDEFINED || operand.kind == VALUE_LIST ||
                     operand.kind == VALUE_RANGE || operand.kind == VALUE_DICT;
    if (used < operands->count && !indexable)
        render_fail(run, "too many values for the format string");
    return value_string_like(pattern, out);
}

/* ---- pattern.format(...) ---- */

static field_style read_brace_style(render *run, text specification, bool for_number)
{
    field_style style = {.fill = TEXT(" ")};
    cursor in = {run, specification, 0};
    text_next(run, specification, &in.at);
    text first = text_slice(run, specification, 0, in.at);
    bool filled = (style.align = take(&in, "<>^="));
    if (filled) {
        style.fill = first;
    } else {
        in.at = 0;
        style.align = take(&in, "<>^=");
    }
    char sign = for_number ? take(&in, "+- ") : 0;
    style.sign = sign == '-' ? 0 : sign;
    if (!filled && take(&in, "0")) {
        style.fill = TEXT("0");
        style.align = style.align || !for_number ? style.align : '=';
    }
    style.width = take_number(&in);
    style.grouped = for_number && take(&in, ",");
    style.precision = take(&in, ".") ? take_number(&in) : -1;
    style.type = take(&in, for_number ? "dxXoeEfFgG%" : "s");
    if (in.at < specification.length)
        fail_pattern(&in);
    if (!style.type)
        style.type = !for_number ? 's' : style.precision >= 0 ? 'g' : 0;
    return style;
}

/* A name, or a number as an integer. */
static value take_field_key(cursor *in, const char *ends)
{
    cursor digits = {in->run, take_until(in, ends), 0};
    int64_t number = take_number(&digits);
    bool numeric = digits.at > 0 && digits.at == digits.pattern.length;
    return numeric ? value_integer(number) : value_string(digits.pattern);
}

static value take_brace_subject(cursor *in, const list *positional, const list *named, size_t *next)
{
    render *run = in->run;
    value key = take_field_key(in, ".[!:}");
    if (key.kind == VALUE_STRING && key.text.length == 0)
        key = value_integer((*next)++);
    const value *found = key.kind == VALUE_STRING          ? dict_find(run, named, key)
                         : key.integer < positional->count ? &positional->items[key.integer]
                                                           : NULL;
    if (!found)
        render_fail(run, "too few values for the format string");
    value subject = *found;
    for (char step; (step = take(in, ".["));) {
        subject = step == '.' ? value_attribute(run, subject, take_until(in, ".[!:}"))
                              : value_item(run, subject, take_field_key(in, "]"));
        if (step == '[' && !take(in, "]"))
            fail_pattern(in);
    }
    if (!take(in, "!"))
        return subject;
    char conversion = take(in, "rs");
    if (!conversion)
        fail_pattern(in);
    return value_string((conversion == 'r' ? value_repr : value_text)(run, subject));
}

value format_braces(render *run, value pattern, const list *positional, const list *named)
{
    size_t next = 0;
    cursor in = {run, pattern.text, 0};
    text out = take_until(&in, "{}");
    for (char brace; (brace = take(&in, "{}")); text_append(run, &out, take_until(&in, "{}"))) {
        if (take(&in, brace == '{' ? "{" : "}")) {
            text_append(run, &out, last_taken(&in));
            continue;
        }
        if (brace == '}')
            fail_pattern(&in);
        value subject = take_brace_subject(&in, positional, named, &next);
        text specification = take(&in, ":") ? take_until(&in, "}") : TEXT("");
        if (!take(&in, "}"))
            fail_pattern(&in);
        if (specification.length > 0) {
            field_style style = read_brace_style(run, specification, value_is_number(subject));
            subject = value_string(format_field(run, subject, &style));
        }
        text_append(run, &out,
                    value_text(run, pattern.safe ? value_escaped(run, subject) : subject));
    }
    return value_string_like(pattern, out);
}
