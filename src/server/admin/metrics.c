#include "server/admin/metrics.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/numeric.h"
#include "server/admin/llama_metrics.h"

/* One model at one moment. */
typedef struct {
    const catalog_entry *entry;
    buffer labels;
    bool loaded;
    baton_info info; /* These three are zero unless it is loaded or sleeps. */
    baton_engine_status status;
    baton_topology topology;
    llama_reading as_llama;
} reading;

typedef enum {
    OF_BOOL,
    OF_32_BITS,
    OF_64_BITS,
    OF_MILLISECONDS,
} source_type;

/* One whose name ends in "_total" is a counter. */
typedef struct {
    const char *name;
    const char *help;
    source_type type;
    size_t offset;
} metric;

#define FIELD(owner, field)            \
    _Generic(((owner *)0)->field, bool \
             : OF_BOOL, uint32_t       \
             : OF_32_BITS, uint64_t    \
             : OF_64_BITS, double      \
             : OF_MILLISECONDS),       \
        offsetof(owner, field)
#define MODEL(field) FIELD(reading, field)
#define STAGE(field) FIELD(baton_stage, field)

static const metric model_metrics[] = {
    {"model_loaded", "Whether it is in memory.", MODEL(loaded)},
    {"healthy", "Whether it is loaded and can serve.", MODEL(status.healthy)},
    {"weight_bytes", "The size of its weights.", MODEL(info.weight_bytes)},
    {"expert_bytes", "The size of all its routed experts.", MODEL(info.expert_bytes)},
    {"expert_resident_bytes", "Streamed experts that are in memory.",
     MODEL(status.expert_resident_bytes)},
    {"expert_uses_total", "Streamed experts that steps used.", MODEL(status.expert_uses)},
    {"expert_hits_total", "Those that were in memory.", MODEL(status.expert_hits)},
    {"expert_read_bytes_total", "Read from files for the others.", MODEL(status.expert_read_bytes)},
    {"slots", "Sequences that may run at once.", MODEL(status.slots)},
    {"running_sequences", "Sequences in a slot.", MODEL(status.running)},
    {"waiting_requests", "Requests that are queued or paused.", MODEL(status.waiting)},
    {"kv_capacity_tokens", "The size of the KV pool.", MODEL(info.kv_tokens)},
    {"kv_used_tokens", "KV that sequences hold.", MODEL(status.kv_tokens_used)},
    {"kv_reserved_tokens", "KV that admission has promised.", MODEL(status.kv_tokens_reserved)},
    {"kv_idle_tokens", "KV that only the cache holds.", MODEL(status.kv_tokens_idle)},
    {"checkpoint_bytes", "Window and recurrent state in the cache.",
     MODEL(status.checkpoint_bytes)},
    {"kv_window_tokens", "KV of sliding-window layers, held or cached.",
     MODEL(status.window_tokens)},
    {"steps_total", "Batches run.", MODEL(status.steps)},
    {"prompt_tokens_total", "Prompt tokens admitted.", MODEL(status.prompt_tokens)},
    {"cached_tokens_total", "Prompt tokens reused.", MODEL(status.cached_tokens)},
    {"computed_tokens_total", "Rows that the model ran.", MODEL(status.computed_tokens)},
    {"generated_tokens_total", "Tokens generated.", MODEL(status.generated_tokens)},
    {"pauses_total", "Times that a sequence gave up its KV.", MODEL(status.pauses)},
    {"disk_written_pages_total", "KV pages saved.", MODEL(status.disk_pages_written)},
    {"disk_restored_pages_total", "KV pages read back.", MODEL(status.disk_pages_restored)},
    {"disk_rejected_pages_total", "KV pages found damaged.", MODEL(status.disk_pages_rejected)},
    {"disk_dropped_pages_total", "KV pages not saved.", MODEL(status.disk_pages_dropped)},
    {"spec_proposed_tokens_total", "Guesses checked.", MODEL(status.spec_proposed_tokens)},
    {"spec_accepted_tokens_total", "Guesses that were right.", MODEL(status.spec_accepted_tokens)},
    {"spec_late_total", "Queries for guesses with no answer in time.", MODEL(status.spec_late)},
    {"spec_failures_total", "Errors from sources of guesses.", MODEL(status.spec_failures)},
    {"image_tokens_encoded_total", "Rows made from images.", MODEL(status.image_tokens_encoded)},
    {"pipeline_launches_total", "Launches of its stages.", MODEL(topology.launches)},
};

static const metric stage_metrics[] = {
    {"stage_first_layer", "The first layer that it holds.", STAGE(first_layer)},
    {"stage_end_layer", "One past its last layer.", STAGE(end_layer)},
    {"stage_steps_total", "Batches run.", STAGE(steps)},
    {"stage_compute_seconds_total", "Time spent computing.", STAGE(compute_ms)},
    {"stage_gather_seconds_total", "The part of that spent on other ranks.", STAGE(gather_ms)},
    {"stage_write_seconds_total", "Time spent sending to the next stage.", STAGE(write_ms)},
    {"stage_wait_seconds_total", "Time that its output waited there.", STAGE(wait_ms)},
};

static const struct {
    const char *name;
    const char *help;
    size_t offset;
} histograms[] = {
    {"baton_queue_seconds", "From a request's arrival to its admission.",
     offsetof(catalog_entry, queue_time)},
    {"baton_first_token_seconds", "From a request's arrival to its first token.",
     offsetof(catalog_entry, first_token_time)},
    {"baton_token_gap_seconds", "Between the tokens of a request's first choice.",
     offsetof(catalog_entry, token_gap)},
};

static double metric_value(const metric *row, const void *owner)
{
    const void *at = (const char *)owner + row->offset;
    switch (row->type) {
    case OF_BOOL:
        return *(const bool *)at;
    case OF_32_BITS:
        return *(const uint32_t *)at;
    case OF_64_BITS:
        return (double)*(const uint64_t *)at;
    default:
        return *(const double *)at / 1e3;
    }
}

static void write_heading(buffer *out, const char *name, const char *help)
{
    buffer_printf(out, "# HELP baton_%s %s\n# TYPE baton_%s %s\n", name, help, name,
                  strstr(name, "_total") ? "counter" : "gauge");
}

static void write_label(buffer *out, const char *name, const char *value)
{
    buffer_printf(out, "%s=\"", name);
    for (; *value; value++) {
        if (strchr("\\\"\n", *value))
            buffer_append_byte(out, '\\');
        buffer_append_byte(out, *value == '\n' ? 'n' : *value);
    }
    buffer_append_byte(out, '"');
}

static void reading_take(reading *model, catalog_entry *entry)
{
    model->entry = entry;
    write_label(&model->labels, "model", entry->name);
    const loaded_model *loaded = catalog_peek(entry);
    if (!loaded)
        return;
    model->loaded = !catalog_is_sleeping(entry);
    model->info = *loaded->model.info;
    baton_get_status(loaded->model.engine, &model->status);
    baton_get_topology(loaded->model.engine, &model->topology);
    model->as_llama = llama_reading_take(entry, &model->status);
    catalog_release(entry, false);
}

static void write_models(buffer *out, const reading *models, size_t count)
{
    for (const metric *row = model_metrics; row < model_metrics + COUNT_OF(model_metrics); row++) {
        write_heading(out, row->name, row->help);
        for (const reading *model = models; model < models + count; model++)
            buffer_printf(out, "baton_%s{%s} %.15g\n", row->name, buffer_string(&model->labels),
                          metric_value(row, model));
    }
    for (size_t i = 0; i < COUNT_OF(histograms); i++) {
        const char *name = histograms[i].name;
        buffer_printf(out, "# HELP %s %s\n# TYPE %s histogram\n", name, histograms[i].help, name);
        for (const reading *model = models; model < models + count; model++)
            histogram_write((const histogram *)((const char *)model->entry + histograms[i].offset),
                            name, buffer_string(&model->labels), out);
    }
}

/* With a NULL `row`, whether each is ready. */
static void write_stages(buffer *out, const metric *row, const reading *models, size_t count)
{
    const char *name = row ? row->name : "stage_ready";
    write_heading(out, name, row ? row->help : "Whether it has loaded its layers.");
    for (const reading *model = models; model < models + count; model++) {
        for (uint32_t i = 0; i < model->topology.stage_count; i++) {
            const baton_stage *stage = &model->topology.stages[i];
            buffer_printf(out, "baton_%s{%s,stage=\"%u\",", name, buffer_string(&model->labels), i);
            write_label(out, "host", stage->host);
            buffer_printf(out, "} %.15g\n",
                          row ? metric_value(row, stage) : stage->state == BATON_STAGE_READY);
        }
    }
}

/* llama-server has one model, and no label for it. */
static void write_as_llama(buffer *out, const reading *models, size_t count)
{
    for (size_t i = 0; i < LLAMA_METRIC_COUNT; i++) {
        llama_metric_write_heading(i, out);
        for (const reading *model = models; model < models + count; model++)
            llama_metric_write(i, &model->as_llama,
                               count > 1 ? buffer_string(&model->labels) : NULL, out);
    }
}

static void write_server(buffer *out, const http_totals *totals)
{
    write_heading(out, "build_info", "The version, as a label.");
    buffer_append_string(out, "baton_build_info{version=\"" BATON_VERSION "\"} 1\n");
    write_heading(out, "http_connections", "Open connections.");
    buffer_printf(out, "baton_http_connections %u\n", totals->connections);
    write_heading(out, "http_request_bytes", "What counts against --request-memory-mib.");
    buffer_printf(out, "baton_http_request_bytes %.15g\n",
                  (double)totals->request_memory.used_bytes);
    write_heading(out, "http_requests_total", "Requests ended; 499 means that the client left.");
    for (unsigned status = 0; status < HTTP_STATUS_LIMIT; status++) {
        double count = (double)totals->replies[status];
        if (count > 0 || status == HTTP_OK || status == HTTP_SERVER_ERROR)
            buffer_printf(out, "baton_http_requests_total{code=\"%u\"} %.15g\n", status, count);
    }
}

bool metrics_serve(exchange *call)
{
    size_t count = 1;
    while (catalog_at(call->models, count))
        count++;
    reading *models = calloc(count, sizeof *models);
    if (!models)
        return error_no_memory(&call->error);
    for (size_t i = 0; i < count; i++)
        reading_take(&models[i], catalog_at(call->models, i));
    write_server(&call->out, call->totals);
    write_models(&call->out, models, count);
    write_stages(&call->out, NULL, models, count);
    for (size_t i = 0; i < COUNT_OF(stage_metrics); i++)
        write_stages(&call->out, &stage_metrics[i], models, count);
    if (call->options->llama_metrics)
        write_as_llama(&call->out, models, count);
    for (size_t i = 0; i < count; i++) {
        call->out.failed |= models[i].labels.failed;
        buffer_free(&models[i].labels);
    }
    free(models);
    call->content_type = "text/plain; version=0.0.4; charset=utf-8";
    snprintf(call->counted_since, sizeof call->counted_since, "%lld",
             (long long)catalog_at(call->models, 0)->listed_at);
    call->routine = true;
    return true;
}
