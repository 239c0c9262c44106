/* baton plan: shows where a model's layers would go. */
#include "base/units.h"
#include "cli/commands/commands.h"
#include "cli/settings/model_path.h"
#include "server/admin/topology.h"

static void table_write(const baton_topology *topology, buffer *out)
{
    bool assumed = false;
    buffer_printf(out, "%-5s  %-20s  %-10s  %-9s  %9s  %9s  %9s  %7s  %7s\n", "stage", "host",
                  "device", "layers", "weights", "KV", "free", "threads", "GB/s");
    for (uint32_t i = 0; i < topology->stage_count; i++) {
        const baton_stage *stage = &topology->stages[i];
        char layers[24] = "the head";
        char speed[24] = "-";
        if (stage->end_layer > 0)
            snprintf(layers, sizeof layers, "%u-%u", stage->first_layer, stage->end_layer);
        if (stage->speed > 0)
            snprintf(speed, sizeof speed, "%.1f", stage->speed);
        buffer_printf(out, "%-5u  %-20s  %-10s  %-9s  %9s  %9s  %9s  %7u  %7s%s\n", i, stage->host,
                      stage->device, layers, format_bytes(stage->weight_bytes).text,
                      format_bytes(stage->kv_bytes).text, format_bytes(stage->memory_bytes).text,
                      stage->threads, speed, stage->assumed ? " *" : "");
        assumed |= stage->assumed;
    }
    for (uint32_t i = 0, notes = 0; i < topology->stage_count; i++) {
        const baton_stage *stage = &topology->stages[i];
        if (stage->reason[0])
            buffer_printf(out, "%sStage %u is not on a GPU: %s.\n", notes++ ? "" : "\n", i,
                          stage->reason);
        if (stage->cpu_experts_end > 0)
            buffer_printf(out, "%sStage %u leaves the experts of layers %u-%u to the CPU: %s.\n",
                          notes++ ? "" : "\n", i, stage->first_layer, stage->cpu_experts_end,
                          format_bytes(stage->cpu_expert_bytes).text);
    }
    for (uint32_t i = 0, notes = 0; i < topology->stage_count; i++) {
        if (topology->stages[i].streamed_bytes > 0)
            buffer_printf(out, "%sStage %u reads a further %s of experts from disk.\n",
                          notes++ ? "" : "\n", i,
                          format_bytes(topology->stages[i].streamed_bytes).text);
    }
    if (assumed)
        buffer_append_string(out, "\n* Taken to be like this machine; --measure asks the hosts.\n");
}

bool command_plan(const cli_settings *settings, baton_error *error)
{
    baton_options options = settings->engine;
    options.join_timeout_ms = 0;
    found_models found;
    baton_topology topology;
    if (!model_find(settings, settings->model, HUB_MISSING, &found, &options, error) ||
        baton_plan(&options, settings->measure, &topology, error) != BATON_OK)
        return false;
    buffer text = {0};
    (settings->json ? topology_write : table_write)(&topology, &text);
    buffer_append_string(&text, settings->json ? "\n" : "");
    bool ok = command_print(&text, error);
    buffer_free(&text);
    return ok;
}
