/* Muse Glimmer. A call is a message to its tool, and names it again inside. */
#include "chat/formats/format.h"

#define HEAD NAME "<|message|><atem:function_calls>\n<atem:invoke name=\"" NAME "\">\n"

const tool_format muse_format = {
    .name = "muse",
    .openings = {{"to=", HEAD}},
    .anchored = true,
    .tail = "</atem:invoke>\n</atem:function_calls>",
    .next = "<|eom|><|start|>assistant to=" HEAD,
    .syntax = ARGUMENTS_TAGGED,
    .before_key = "<atem:parameter name=\"",
    .after_key = "\">",
    .after_value = "</atem:parameter>\n",
    .text_is_reasoning = true,
};
