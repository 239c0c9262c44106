/* GET and POST /lora-adapters: the scales of requests that choose no adapter. */
#include "base/json_writer.h"
#include "server/api/common/adapter_choice.h"
#include "server/api/common/model_choice.h"
#include "server/api/llama/llama.h"

bool llama_list_adapters(exchange *call)
{
    if (!model_choose(call, NEEDS_A_NAME))
        return false;
    buffer *out = &call->out;
    adapter_list adapters = call->entry->source->adapters;
    adapter_scales scales = catalog_scales(call->entry);
    json_open_array(out, NULL);
    for (size_t id = 0; id < adapters.count; id++) {
        json_open_object(out, NULL);
        json_write_integer(out, "id", (int64_t)id);
        json_write_string(out, "path", adapters.items[id].label);
        json_write_number(out, "scale", scales.of[id]);
        json_write_string(out, "name", adapters.items[id].name);
        json_write_string(out, "task_name", "");
        json_write_string(out, "prompt_prefix", "");
        json_close_object(out);
    }
    json_close_array(out);
    return true;
}

bool llama_set_adapters(exchange *call)
{
    adapter_scales scales;
    if (!model_choose(call, NEEDS_A_NAME) || !adapter_scales_read(call, call->body, &scales))
        return false;
    catalog_set_scales(call->entry, &scales);
    buffer_append_string(&call->out, "{\"success\":true}");
    return true;
}
