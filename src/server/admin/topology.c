#include "server/admin/topology.h"

#include "base/json_writer.h"
#include "server/api/common/model_choice.h"

static void text_write(buffer *out, const char *key, const char *text)
{
    json_write_string(out, key, text[0] ? text : NULL);
}

static void timings_write(buffer *out, const baton_stage *stage)
{
    json_open_object(out, "timings");
    json_write_integer(out, "steps", (int64_t)stage->steps);
    json_write_number(out, "compute_ms", stage->compute_ms);
    json_write_number(out, "gather_ms", stage->gather_ms);
    json_write_number(out, "write_ms", stage->write_ms);
    json_write_number(out, "wait_ms", stage->wait_ms);
    json_write_number(out, "longest_wait_ms", stage->longest_wait_ms);
    json_close_object(out);
}

static void stage_write(buffer *out, const baton_stage *stage, bool with_timings)
{
    static const char *const states[] = {
        [BATON_STAGE_ABSENT] = "absent",
        [BATON_STAGE_PLACED] = "placed",
        [BATON_STAGE_READY] = "ready",
    };
    json_open_object(out, NULL);
    json_write_string(out, "host", stage->host);
    json_write_string(out, "device", stage->device);
    json_write_string(out, "state", states[stage->state]);
    if (stage->state == BATON_STAGE_ABSENT) {
        text_write(out, "problem", stage->problem);
        json_close_object(out);
        return;
    }
    json_write_integer(out, "first_layer", stage->first_layer);
    json_write_integer(out, "end_layer", stage->end_layer);
    json_write_integer(out, "rank", stage->rank);
    json_write_number(out, "share", stage->share);
    json_write_bool(out, "offloaded", stage->offloaded);
    text_write(out, "reason", stage->reason);
    json_write_integer(out, "threads", stage->threads);
    json_write_number(out, "speed", stage->speed);
    json_write_bool(out, "assumed", stage->assumed);
    json_write_integer(out, "memory_bytes", (int64_t)(stage->memory_bytes & INT64_MAX));
    json_write_integer(out, "weight_bytes", (int64_t)stage->weight_bytes);
    json_write_integer(out, "streamed_bytes", (int64_t)stage->streamed_bytes);
    json_write_integer(out, "kv_bytes", (int64_t)stage->kv_bytes);
    json_write_integer(out, "cpu_experts_end", stage->cpu_experts_end);
    json_write_integer(out, "cpu_expert_bytes", (int64_t)stage->cpu_expert_bytes);
    if (stage->state == BATON_STAGE_READY) {
        json_write_integer(out, "process_id", stage->process_id);
        if (with_timings)
            timings_write(out, stage);
    }
    json_close_object(out);
}

static void forecast_write(buffer *out, const baton_topology *topology)
{
    json_open_object(out, "links");
    json_write_number(out, "latency_ms", topology->link_latency_ms);
    json_write_number(out, "gbit", topology->link_gbit);
    json_close_object(out);
    json_open_array(out, "layouts");
    for (uint32_t i = 0; i < topology->layout_count; i++) {
        const baton_layout *layout = &topology->layouts[i];
        json_open_object(out, NULL);
        json_write_integer(out, "replicas", layout->replicas);
        json_write_integer(out, "stages", layout->stages);
        json_write_integer(out, "ranks", layout->ranks);
        json_write_bool(out, "fits", layout->fits);
        if (layout->fits) {
            json_write_number(out, "one_stream", layout->one_stream);
            json_write_number(out, "many_streams", layout->many_streams);
            json_write_number(out, "prefill", layout->prefill);
        }
        json_close_object(out);
    }
    json_close_array(out);
}

/* The timings count steps, and so the tokens of whoever is being served. */
static void pipeline_write(const baton_topology *topology, bool with_timings, buffer *out)
{
    static const char *const states[] = {
        [BATON_PIPELINE_READY] = "ready",
        [BATON_PIPELINE_STARTING] = "starting",
        [BATON_PIPELINE_RECOVERING] = "recovering",
        [BATON_PIPELINE_DOWN] = "down",
    };
    json_open_object(out, NULL);
    json_write_string(out, "state", states[topology->state]);
    text_write(out, "awaiting", topology->awaiting);
    json_write_integer(out, "layers", topology->layer_count);
    json_write_integer(out, "launches", (int64_t)topology->launches);
    json_open_array(out, "stages");
    for (uint32_t i = 0; i < topology->stage_count; i++)
        stage_write(out, &topology->stages[i], with_timings);
    json_close_array(out);
    if (topology->layout_count > 0)
        forecast_write(out, topology);
    json_close_object(out);
}

void topology_write(const baton_topology *topology, buffer *out)
{
    pipeline_write(topology, true, out);
}

bool topology_show(exchange *call)
{
    baton_topology topology;
    if (call->models) {
        if (!model_choose(call, NEEDS_A_LOOK))
            return false;
        baton_get_topology(call->loaded->model.engine, &topology);
    } else {
        topology_notice_read(call->starting, &topology);
    }
    call->routine = true;
    pipeline_write(&topology, call->sender.sees_totals, &call->out);
    return !call->out.failed || error_no_memory(&call->error);
}
