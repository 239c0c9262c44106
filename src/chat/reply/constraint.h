/* Writes the one grammar that binds a reply: its reasoning, its calls and its answer. It allows
 * exactly the structure that the parser reads. */
#pragma once

#include "base/buffer.h"
#include "chat/reply/output.h"
#include "chat/reply/reading.h"

typedef struct {
    const chat_output *output;
    bool must_call;
    uint32_t max_calls; /* At least 1, where there are calls. UINT32_MAX is no limit. */
    const tool_format *banned_calls; /* For a model that is shown tools, and may call none. */
    int64_t thinking_budget;         /* -1 is no limit. */
} chat_demands;

/* Appends GBNF, or nothing when the reply is free. */
void constraint_write(const chat_reading *reading, const chat_demands *demands, buffer *out);
