#include "cache/prefix_context.h"

digest page_tag(const prefix_context *context, uint32_t index)
{
    const prefix_image *images = context->images.items;
    uint32_t first = 0;
    for (uint32_t end = context->images.count; first < end;) {
        uint32_t middle = first + (end - first) / 2;
        if (images[middle].position / PAGE_TOKENS < index)
            first = middle + 1;
        else
            end = middle;
    }
    digest tag = context->scope;
    for (; first < context->images.count && images[first].position / PAGE_TOKENS == index; first++)
        tag = digest_extend(tag, &images[first].name, sizeof(digest));
    return tag;
}
