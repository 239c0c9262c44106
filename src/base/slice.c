#include "base/slice.h"

static bool is_among(char byte, const char *set)
{
    return byte && strchr(set, byte);
}

size_t slice_span(slice text, const char *set)
{
    size_t count = 0;
    while (count < text.length && is_among(text.bytes[count], set))
        count++;
    return count;
}

size_t slice_span_back(slice text, const char *set)
{
    size_t count = 0;
    while (count < text.length && is_among(text.bytes[text.length - 1 - count], set))
        count++;
    return count;
}

slice slice_trim(slice text, const char *set)
{
    text = slice_from(text, slice_span(text, set));
    text.length -= slice_span_back(text, set);
    return text;
}
