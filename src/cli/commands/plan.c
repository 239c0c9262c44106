/* baton plan: shows where a model's layers would go. */
#include "base/units.h"
#include "cli/commands/commands.h"
#include "cli/settings/model_path.h"
#include "server/admin/topology.h"

#define CLEAR_GAIN 1.1

typedef struct {
    char text[64];
} layout_name;

static layout_name layout_name_of(const baton_layout *layout)
{
    layout_name name = {"one process"};
    if (layout->replicas > 1)
        snprintf(name.text, sizeof name.text, "%u replicas", layout->replicas);
    else if (layout->stages > 1 && layout->ranks > 1)
        snprintf(name.text, sizeof name.text, "%u stages of --tensor-parallel %u", layout->stages,
                 layout->ranks);
    else if (layout->stages > 1)
        snprintf(name.text, sizeof name.text, "%u stages", layout->stages);
    else if (layout->ranks > 1)
        snprintf(name.text, sizeof name.text, "--tensor-parallel %u", layout->ranks);
    return name;
}

/* The layouts go from the simplest on, and a later one has to be clearly faster. */
static void advice_write(const baton_topology *topology, buffer *out)
{
    const baton_layout *one = NULL;
    const baton_layout *many = NULL;
    for (const baton_layout *layout = topology->layouts;
         layout < topology->layouts + topology->layout_count; layout++) {
        if (layout->fits && (!one || layout->one_stream > CLEAR_GAIN * one->one_stream))
            one = layout;
        if (layout->fits && (!many || layout->many_streams > CLEAR_GAIN * many->many_streams))
            many = layout;
    }
    if (one && many)
        buffer_printf(out, "\nFor one stream, use %s. For many, use %s.\n",
                      one->replicas > 1 ? "one host" : layout_name_of(one).text,
                      layout_name_of(many).text);
}

static void forecast_write(const baton_topology *topology, buffer *out)
{
    if (topology->layout_count > 1)
        buffer_printf(out, "\nLinks: %.3g ms, %.3g Gbit/s.\n", topology->link_latency_ms,
                      topology->link_gbit);
    buffer_printf(out, "\n%-36s  %10s  %12s  %9s\n", "expected tokens a second", "one stream",
                  "8 for a host", "prefill");
    for (const baton_layout *layout = topology->layouts;
         layout < topology->layouts + topology->layout_count; layout++) {
        buffer_printf(out, "%-36s  ", layout_name_of(layout).text);
        if (layout->fits)
            buffer_printf(out, "%10.1f  %12.1f  %9.0f\n", layout->one_stream, layout->many_streams,
                          layout->prefill);
        else
            buffer_append_string(out, "does not fit\n");
    }
    if (topology->layout_count > 1)
        advice_write(topology, out);
}

static void table_write(const baton_topology *topology, buffer *out)
{
    bool assumed = false;
    buffer_printf(out, "%-5s  %-20s  %-10s  %-9s  %9s  %9s  %9s  %7s  %7s\n", "stage", "host",
                  "device", "layers", "weights", "KV", "free", "threads", "GB/s");
    for (uint32_t i = 0, stages = 0; i < topology->stage_count; i++) {
        const baton_stage *stage = &topology->stages[i];
        stages += stage->rank == 0;
        char name[24];
        if (stage->share < 1)
            snprintf(name, sizeof name, "%u.%u", stages - 1, stage->rank);
        else
            snprintf(name, sizeof name, "%u", stages - 1);
        char layers[24] = "the head";
        char speed[24] = "-";
        if (stage->end_layer > 0)
            snprintf(layers, sizeof layers, "%u-%u", stage->first_layer, stage->end_layer);
        if (stage->speed > 0)
            snprintf(speed, sizeof speed, "%.1f", stage->speed);
        buffer_printf(out, "%-5s  %-20s  %-10s  %-9s  %9s  %9s  %9s  %7u  %7s%s\n", name,
                      stage->host, stage->device, layers, format_bytes(stage->weight_bytes).text,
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
    if (topology->layout_count > 0)
        forecast_write(topology, out);
}

bool command_plan(const cli_settings *settings, baton_error *error)
{
    baton_options options = settings->engine;
    options.join_timeout_ms = 0;
    found_models found;
    baton_topology topology;
    if (!model_find(settings, settings->model, HUB_MISSING, &found, &options, error) ||
        !model_add_stored_adapter(&found, &options, error) ||
        baton_plan(&options, settings->measure, &topology, error) != BATON_OK)
        return false;
    buffer text = {0};
    (settings->json ? topology_write : table_write)(&topology, &text);
    buffer_append_string(&text, settings->json ? "\n" : "");
    bool ok = command_print(&text, error);
    buffer_free(&text);
    return ok;
}
