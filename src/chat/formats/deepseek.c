/* DeepSeek V3 and R1, V3.1, and the markup of V3.2 and V4. */
#include "chat/formats/format.h"

#define TOKEN(words) "<\uFF5Ctool\u2581" words "\uFF5C>"
#define R1_HEAD TOKEN("call\u2581begin") "function" TOKEN("sep") NAME "\n```json\n"
#define V31_HEAD TOKEN("call\u2581begin") NAME TOKEN("sep")

const tool_format deepseek_r1_format = {
    .name = "deepseek-r1",
    .openings = {{TOKEN("calls\u2581begin"), R1_HEAD}},
    .tail = "\n```" TOKEN("call\u2581end"),
    .next = GAP R1_HEAD,
    .close = TOKEN("calls\u2581end"),
};

const tool_format deepseek_v31_format = {
    .name = "deepseek-v3.1",
    .openings = {{TOKEN("calls\u2581begin"), V31_HEAD}},
    .tail = TOKEN("call\u2581end"),
    .next = V31_HEAD,
    .close = TOKEN("calls\u2581end"),
};

#define DSML "\uFF5CDSML\uFF5C"
#define INVOKE "\n<" DSML "invoke name=\"" NAME "\">\n"
#define MARKUP(block)                                                                    \
    .openings = {{"<" DSML block ">", INVOKE}}, .tail = MAYBE("\n") "</" DSML "invoke>", \
    .next = INVOKE, .close = "\n</" DSML block ">", .syntax = ARGUMENTS_TAGGED,          \
    .before_key = "<" DSML "parameter name=\"", .after_key = "\" string=\"false\">",     \
    .after_string_key = "\" string=\"true\">", .after_value = "</" DSML "parameter>\n"

const tool_format deepseek_v32_format = {.name = "deepseek-v3.2", MARKUP("function_calls")};
const tool_format deepseek_v4_format = {.name = "deepseek-v4", MARKUP("tool_calls")};
