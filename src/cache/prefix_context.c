#include "cache/prefix_context.h"

digest page_tag(const prefix_context *context, uint32_t index)
{
    const prefix_name *names = context->names.items;
    uint32_t first = 0;
    for (uint32_t end = context->names.count; first < end;) {
        uint32_t middle = first + (end - first) / 2;
        if (names[middle].position / PAGE_TOKENS < index)
            first = middle + 1;
        else
            end = middle;
    }
    digest tag = context->scope;
    for (; first < context->names.count && names[first].position / PAGE_TOKENS == index; first++)
        tag = digest_extend(tag, &names[first].name, sizeof(digest));
    return tag;
}
