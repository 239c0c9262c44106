#include "catalog/adapter_list.h"

#include "catalog/model_list.h"

adapter_scales adapter_list_scales(adapter_list adapters)
{
    adapter_scales scales = {{0}};
    for (size_t id = 0; id < adapters.count; id++) {
        const listed_adapter *item = &adapters.items[id];
        scales.of[id] = item->name || item->starts_off ? 0 : item->scale;
    }
    return scales;
}

const listed_adapter *adapter_list_find(adapter_list adapters, const char *name)
{
    for (size_t id = 0; name && id < adapters.count; id++) {
        const listed_adapter *item = &adapters.items[id];
        if (item->name && model_names_match(item->name, name))
            return item;
    }
    return NULL;
}

bool adapter_scales_check(const adapter_scales *scales, baton_error *error)
{
    size_t count = 0;
    for (size_t id = 0; id < BATON_MAX_ADAPTERS; id++)
        count += scales->of[id] != 0;
    return count <= BATON_MAX_MIXED_ADAPTERS ||
           error_invalid(error, "lora", "at most %d adapters can apply to one request",
                         BATON_MAX_MIXED_ADAPTERS);
}

size_t adapter_scales_list(const adapter_scales *scales,
                           baton_adapter_use uses[BATON_MAX_MIXED_ADAPTERS])
{
    size_t count = 0;
    for (uint32_t id = 0; id < BATON_MAX_ADAPTERS; id++) {
        if (scales->of[id] != 0)
            uses[count++] = (baton_adapter_use){id, scales->of[id]};
    }
    return count;
}
