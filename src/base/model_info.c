#include "base/model_info.h"

#include <stdlib.h>
#include <string.h>

#include "base/numeric.h"

baton_info *info_copy(baton_info info)
{
    const char **strings[] = {&info.name,          &info.family,       &info.weight_type,
                              &info.key_type,      &info.value_type,   &info.device,
                              &info.chat_template, &info.tool_template};
    size_t bytes = sizeof info;
    for (size_t i = 0; i < COUNT_OF(strings); i++)
        bytes += *strings[i] ? strlen(*strings[i]) + 1 : 0;
    baton_info *copy = malloc(bytes);
    if (!copy)
        return NULL;
    char *next = (char *)(copy + 1);
    for (size_t i = 0; i < COUNT_OF(strings); i++) {
        if (!*strings[i])
            continue;
        size_t size = strlen(*strings[i]) + 1;
        *strings[i] = memcpy(next, *strings[i], size);
        next += size;
    }
    *copy = info;
    return copy;
}
