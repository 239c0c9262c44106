/* Inkling 2. A call is a message under its tool's name, and names it again inside. */
#include "chat/formats/format.h"

#define HEAD NAME "<|content_invoke_tool_json|>{\"name\":\"" NAME "\",\"args\":"

const tool_format inkling_format = {
    .name = "inkling",
    .openings = {{"<|message_model|>", HEAD}},
    .anchored = true,
    .tail = "}<|end_message|>",
    .next = "<|message_model|>" HEAD,
    .free_spacing = true,
    .sorts_keys = true,
};
