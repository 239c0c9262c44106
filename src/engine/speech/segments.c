#include "engine/speech/segments.h"

static bool is_timestamp(const window_text *window, size_t at)
{
    return at < window->text.count && window->text.tokens[at] >= window->first_timestamp;
}

/* 0 for text. */
static uint32_t time_at(const window_text *window, size_t at)
{
    return is_timestamp(window, at) ? (uint32_t)(window->text.tokens[at] - window->first_timestamp)
                                    : 0;
}

/* The first place after `from` that lies between two timestamps, or 0. */
static size_t cut_after(const window_text *window, size_t from)
{
    for (size_t at = from + 1; at < window->text.count; at++) {
        if (is_timestamp(window, at - 1) && is_timestamp(window, at))
            return at;
    }
    return 0;
}

/* A timestamp that ends the text by itself says that nothing more is spoken in the window. */
static bool is_finished(const window_text *window)
{
    size_t count = window->text.count;
    return count >= 2 && is_timestamp(window, count - 1) && !is_timestamp(window, count - 2);
}

/* Text with no cut in it starts with the window, whatever its first timestamp says. */
static window_segment segment_of_all(const window_text *window)
{
    size_t last = window->text.count;
    while (last > 0 && !is_timestamp(window, last - 1))
        last--;
    uint32_t end = last > 0 ? time_at(window, last - 1) : 0;
    return (window_segment){.tokens = window->text, .end = end > 0 ? end : window->rows};
}

bool segment_next(const window_text *window, size_t *at, window_segment *segment)
{
    size_t first = *at, cut = cut_after(window, first);
    if (first >= window->text.count || (first > 0 && cut == 0 && !is_finished(window)))
        return false;
    *at = cut > 0 ? cut : window->text.count;
    if (first == 0 && cut == 0)
        *segment = segment_of_all(window);
    else
        *segment = (window_segment){{window->text.tokens + first, *at - first},
                                    time_at(window, first),
                                    time_at(window, *at - 1)};
    return true;
}

uint32_t segment_left_over(const window_text *window)
{
    size_t last = 0;
    for (size_t cut = cut_after(window, 0); cut > 0; cut = cut_after(window, cut))
        last = cut;
    return last == 0 || is_finished(window) ? 0 : time_at(window, last - 1);
}
