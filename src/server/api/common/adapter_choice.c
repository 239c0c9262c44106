#include "server/api/common/adapter_choice.h"

static bool use_read(field use, size_t loaded, adapter_scales *scales)
{
    field id = field_member(&use, "id");
    int64_t number = 0;
    if (!field_require(use, json_type_object))
        return false;
    if (loaded == 0)
        return field_refuse(use, "names an adapter, but this model has none; see --lora");
    if (!id.value)
        return field_require(id, json_type_int);
    if (!field_integer(id, 0, (int64_t)loaded - 1, &number))
        return false;
    scales->of[number] = 0;
    return field_float(field_member(&use, "scale"), -BATON_MAX_ADAPTER_SCALE,
                       BATON_MAX_ADAPTER_SCALE, &scales->of[number]);
}

bool adapter_scales_read(const exchange *call, field list, adapter_scales *scales)
{
    *scales = (adapter_scales){{0}};
    if (!field_require(list, json_type_array))
        return false;
    for (size_t i = 0; i < field_length(list); i++) {
        if (!use_read(field_item(&list, i), call->entry->source->adapters.count, scales))
            return false;
    }
    return adapter_scales_check(scales, list.error);
}

static bool scales_choose(exchange *call, adapter_scales *scales)
{
    adapter_list adapters = call->entry->source->adapters;
    field listed = field_member(&call->body, "lora");
    bool is_empty = field_is(listed, json_type_array) || field_is(listed, json_type_string)
                        ? field_length(listed) == 0
                        : !listed.value;
    if (!is_empty)
        return adapter_scales_read(call, listed, scales);
    *scales = catalog_scales(call->entry);
    if (!call->adapter)
        return true;
    for (size_t id = 0; id < adapters.count; id++) {
        if (adapters.items[id].name)
            scales->of[id] = &adapters.items[id] == call->adapter ? call->adapter->scale : 0;
    }
    return adapter_scales_check(scales, &call->error);
}

bool adapters_choose(exchange *call)
{
    adapter_scales scales;
    if (!scales_choose(call, &scales))
        return false;
    call->request.params.adapters = call->adapters;
    call->request.params.adapter_count = adapter_scales_list(&scales, call->adapters);
    return true;
}
