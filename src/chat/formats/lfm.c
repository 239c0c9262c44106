/* LFM2 and 2.5: a Python list of calls. The first templates list tools, but render no call. */
#include "chat/formats/format.h"

const tool_format lfm_format = {
    .name = "lfm",
    .openings = {{"<|tool_call_start|>", "[" NAME "("}},
    .tail = ")",
    .next = ", " NAME "(",
    .close = "]<|tool_call_end|>",
    .syntax = ARGUMENTS_PYTHON,
    .clue = "\"List of tools: ",
    .keeps_results = true,
};
