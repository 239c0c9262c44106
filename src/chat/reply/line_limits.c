#include "chat/reply/line_limits.h"

#include "base/clock.h"

bool line_limits_reached(const line_limits *limits, line_state *state, const char *text,
                         size_t *length)
{
    if (state->started_ms == 0)
        state->started_ms = clock_ms();
    bool ends_line = false;
    for (size_t at = 0; at < *length; at++) {
        if (state->indenting && (text[at] == ' ' || text[at] == '\t')) {
            state->indent++;
        } else if (state->indenting && state->indent < limits->least_indent) {
            *length = at;
            return true;
        } else {
            state->indenting = text[at] == '\n';
            state->indent = 0;
            ends_line |= state->indenting;
        }
    }
    return ends_line && limits->most_ms > 0 &&
           clock_ms() - state->started_ms > (double)limits->most_ms;
}
