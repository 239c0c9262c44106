/* Gemma 4 and FunctionGemma. The templates of earlier Gemmas have no tools. */
#include "chat/formats/format.h"

const tool_format gemma_format = {
    .name = "gemma",
    .openings = {{"<|tool_call>", "call:" NAME}},
    .tail = "<tool_call|>",
    .next = "<|tool_call>call:" NAME,
    .syntax = ARGUMENTS_QUOTED,
    .quote = "<|\"|>",
    .sorts_keys = true,
    .python_words = true,
    .text_is_reasoning = true,
};

const tool_format function_gemma_format = {
    .name = "function-gemma",
    .openings = {{"<start_function_call>", "call:" NAME}},
    .tail = "<end_function_call>",
    .next = "<start_function_call>call:" NAME,
    .syntax = ARGUMENTS_QUOTED,
    .quote = "<escape>",
    .sorts_keys = true,
    .python_words = true,
};
