/* The part of GET /metrics that is under llama-server's names, for the dashboards made for it. */
#include "server/admin/llama_metrics.h"

#include "base/numeric.h"

enum {
    PROMPT_TOKENS,
    CACHED_TOKENS,
    PROMPT_SECONDS,
    PREDICTED_TOKENS,
    PREDICTED_SECONDS,
    STEPS,
    LONGEST,
    DRAFT_TOKENS,
    ACCEPTED_TOKENS,
    DRAFTS,
    FIRST_GAUGE,
    PROMPT_RATE = FIRST_GAUGE,
    PREDICTED_RATE,
    PROCESSING,
    DEFERRED,
    BUSY_SLOTS,
    METRIC_COUNT,
};

_Static_assert(METRIC_COUNT == LLAMA_METRIC_COUNT, "a reading has room for each");

static const struct {
    const char *name;
    const char *help;
} metrics[METRIC_COUNT] = {
    [PROMPT_TOKENS] = {"prompt_tokens_total", "Prompt tokens computed."},
    [CACHED_TOKENS] = {"prompt_tokens_cached_total", "Prompt tokens reused."},
    [PROMPT_SECONDS] = {"prompt_seconds_total", "Time that requests spent in prefill."},
    [PREDICTED_TOKENS] = {"tokens_predicted_total", "Tokens generated."},
    [PREDICTED_SECONDS] = {"tokens_predicted_seconds_total", "Time that requests spent decoding."},
    [STEPS] = {"n_decode_total", "Batches run."},
    [LONGEST] = {"n_tokens_max", "The longest sequence so far."},
    [DRAFT_TOKENS] = {"spec_decode_num_draft_tokens_total", "Guesses checked."},
    [ACCEPTED_TOKENS] = {"spec_decode_num_accepted_tokens_total", "Guesses that were right."},
    [DRAFTS] = {"spec_decode_num_drafts_total", "Runs of guesses checked."},
    [PROMPT_RATE] = {"prompt_tokens_seconds", "Prefill tokens a second, since the last scrape."},
    [PREDICTED_RATE] = {"predicted_tokens_seconds", "Decoded tokens a second, likewise."},
    [PROCESSING] = {"requests_processing", "Sequences in a slot."},
    [DEFERRED] = {"requests_deferred", "Requests that are queued or paused."},
    [BUSY_SLOTS] = {"n_busy_slots_per_decode", "Sequences in a batch, on average."},
};

/* A model that has been loaded again counts from 0. */
static double rate_since(scrape_mark *last, uint64_t tokens, double ms)
{
    uint64_t last_tokens = atomic_exchange(&last->tokens, tokens);
    double last_ms = atomic_exchange(&last->ms, ms);
    if (tokens < last_tokens || ms < last_ms)
        return ms > 0 ? (double)tokens * 1e3 / ms : 0;
    return ms > last_ms ? (double)(tokens - last_tokens) * 1e3 / (ms - last_ms) : 0;
}

llama_reading llama_reading_take(catalog_entry *entry, const baton_engine_status *status)
{
    return (llama_reading){{
        [PROMPT_TOKENS] = (double)status->prefill_tokens,
        [CACHED_TOKENS] = (double)status->cached_tokens,
        [PROMPT_SECONDS] = status->prefill_ms / 1e3,
        [PREDICTED_TOKENS] = (double)status->generated_tokens,
        [PREDICTED_SECONDS] = status->decode_ms / 1e3,
        [STEPS] = (double)status->steps,
        [LONGEST] = status->longest_sequence,
        [DRAFT_TOKENS] = (double)status->spec_proposed_tokens,
        [ACCEPTED_TOKENS] = (double)status->spec_accepted_tokens,
        [DRAFTS] = (double)status->spec_drafts,
        [PROMPT_RATE] =
            rate_since(&entry->prefill_scraped, status->prefill_tokens, status->prefill_ms),
        [PREDICTED_RATE] =
            rate_since(&entry->decode_scraped, status->decode_tokens, status->decode_ms),
        [PROCESSING] = status->running,
        [DEFERRED] = status->waiting,
        [BUSY_SLOTS] = (double)status->step_sequences / (double)MAX(status->steps, 1),
    }};
}

void llama_metric_write_heading(size_t index, buffer *out)
{
    const char *name = metrics[index].name;
    buffer_printf(out, "# HELP llamacpp:%s %s\n# TYPE llamacpp:%s %s\n", name, metrics[index].help,
                  name, index < FIRST_GAUGE ? "counter" : "gauge");
}

void llama_metric_write(size_t index, const llama_reading *reading, const char *labels, buffer *out)
{
    buffer_printf(out, "llamacpp:%s", metrics[index].name);
    if (labels)
        buffer_printf(out, "{%s}", labels);
    buffer_printf(out, " %.15g\n", reading->values[index]);
}
