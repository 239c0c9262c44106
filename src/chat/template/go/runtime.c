/* The Jinja around a translation, which is the body of the macro `body(root, last)`: Go's way of
 * printing, and Ollama's way of handing over a conversation. */
#include "chat/template/go/gotemplate.h"
#include "chat/template/go/translator.h"

/* clang-format off */
const char go_prologue[] =
    "{% macro as_json(x) %}{{ x | tojson(separators=(',', ':')) }}{% endmacro %}"

    "{% macro show(x) %}"
      "{% if x is string %}{{ x }}"
      "{% elif x is undefined or x is none %}<no value>"
      "{% elif x is boolean or x is number %}{{ x | tojson }}"
      "{% elif x is mapping %}map["
        "{% for key, item in x | dictsort(true) %}"
          "{{ ' ' if not loop.first }}{{ key }}:{{ show_item(item) }}"
        "{% endfor %}]"
      "{% else %}["
        "{% for item in x %}{{ ' ' if not loop.first }}{{ show_item(item) }}{% endfor %}]"
      "{% endif %}"
    "{% endmacro %}"

    "{% macro show_item(x) %}{{ '<nil>' if x is none else show(x) }}{% endmacro %}"

    "{% macro show_names(x) %}{{ show(x) if x | length > 1 else x | join }}{% endmacro %}"

    "{% macro show_all(items) %}"
      "{% for x in items %}"
        "{{ ' ' if not loop.first and x is not string and loop.previtem is not string }}"
        "{{ show_item(x) }}"
      "{% endfor %}"
    "{% endmacro %}"

    "{% macro show_line(items) %}"
      "{% for x in items %}{{ ' ' if not loop.first }}{{ show_item(x) }}{% endfor %}{{ '\\n' }}"
    "{% endmacro %}"

    "{% macro typescript(schema) %}"
      "{% set names = {'string': 'string', 'number': 'number', 'integer': 'number', "
        "'boolean': 'boolean', 'array': 'any[]', 'object': 'Record<string, any>', 'null': 'null'} %}"
      "{% set types = [schema.type] if schema.type is string else schema.type or ['any'] %}"
      "{% for x in schema.anyOf or types %}"
        "{{ ' | ' if not loop.first }}{{ typescript(x) if schema.anyOf else names.get(x, 'any') }}"
      "{% endfor %}"
    "{% endmacro %}"

    "{% macro yesterday() %}"
      "{% set y, m, d = strftime_now('%Y %m %d').split() | map('int') | list %}"
      "{% set leap = y % 4 == 0 and (y % 100 != 0 or y % 400 == 0) %}"
      "{% set days = [31, 31, 29 if leap else 28, 31, 30, 31, 30, 31, 31, 30, 31, 30][m - 1] %}"
      "{{ '%d-%02d-%02d' % ((y, m, d - 1) if d > 1 else (y, m - 1, days) if m > 1 "
        "else (y - 1, 12, days)) }}"
    "{% endmacro %}"

    "{% set v = namespace() %}{% macro body(root, last) %}";

static const char fill_or_chat[] =
    "{% if messages is not defined %}"
      "{{ body(dict(prompt=" GOTEMPLATE_PREFIX ", suffix=" GOTEMPLATE_SUFFIX "), false) }}"
    "{% else %}";

/* Neighbours of one role become one message. It ends with the inputs that both forms have. */
static const char collation[] =
    "{% if add_generation_prompt is false %}"
      "{{ raise_exception('an Ollama template has no add_generation_prompt to turn off') }}"
    "{% endif %}"
    "{% set turns, systems = [], [] %}"
    "{% for m in messages %}"
      "{% set text = m.content if m.content is string "
        "else (m.content or []) | selectattr('text') | join(attribute='text') %}"
      "{% if m.role == 'system' %}{% do systems.append(text) %}{% endif %}"
      "{% if turns and turns[-1].role == m.role != 'tool' "
          "and not (m.tool_calls or turns[-1].tool_calls) %}"
        "{% set before = turns.pop() %}"
        "{% do turns.append(dict(before, content=before.content ~ '\\n\\n' ~ text)) %}"
      "{% else %}"
        "{% do turns.append(dict(m, content=text)) %}"
      "{% endif %}"
    "{% endfor %}"
    "{% set think = enable_thinking | default(thinks) %}"
    "{% set common = dict(think=think, told=thinks or enable_thinking is defined, "
      "level=(reasoning_effort | default('medium')) if think else '') %}";

static const char all_at_once[] =
    "{{ body(dict(common, system=systems | join('\\n\\n'), messages=turns, tools=tools), false) }}";

/* A template without `.Messages` is run for each exchange, and the last ends at `.Response`. */
static const char exchange_by_exchange[] =
    "{% set open = namespace(texts={}) %}"
    "{% for m in turns if m.role != 'tool' %}"
      "{% set key = {'system': 'system', 'user': 'prompt', 'assistant': 'response'}[m.role] %}"
      "{% if 'response' in open.texts or (key == 'system' and 'prompt' in open.texts) %}"
        "{{ body(dict(common, **open.texts), false) }}{% set open.texts = {} %}"
      "{% endif %}"
      "{% set open.texts = dict(open.texts, **{key: m.content}) %}"
    "{% endfor %}"
    "{{ body(dict(common, **open.texts), true) }}";
/* clang-format on */

void go_write_epilogue(translator *self)
{
    if (!self->reads_messages && self->responses == 0)
        buffer_append_string(&self->out, "{{ root.response }}");
    /* Ollama has a model think unless told not to, if its template shows reasoning. */
    buffer_printf(&self->out, "{%% endmacro %%}{%% set thinks = %s %%}%s%s%s{%% endif %%}",
                  self->reads_thinking ? "true" : "false", fill_or_chat, collation,
                  self->reads_messages ? all_at_once : exchange_by_exchange);
}
