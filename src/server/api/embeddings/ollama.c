/* Ollama's /api/embed and older /api/embeddings. */
#include <math.h>

#include "base/json_writer.h"
#include "base/numeric.h"
#include "server/api/embeddings/embeddings.h"
#include "server/api/embeddings/vectors.h"

/* As in Ollama, `dimensions` beyond the model's are all of them, and inputs are cut at `num_ctx`.
 */
static bool read_limits(embed_batch *batch)
{
    baton_embed_params *params = &batch->params;
    field options = field_member(&batch->call->body, "options");
    params->dimensions = MIN(params->dimensions, batch->call->loaded->model.info->dimensions);
    return params->truncate_to == 0 ||
           batch_read_limit(field_member(&options, "num_ctx"), &params->truncate_to);
}

static bool answer(exchange *call, field input, double norm, batch_writer *write)
{
    /* An empty input is how its clients ask for a model of any kind to be loaded. */
    bool has_length = field_is(input, json_type_string) || field_is(input, json_type_array);
    if (!input.value || (has_length && field_length(input) == 0))
        return write(&(embed_batch){.call = call}, &call->out);
    embed_batch *batch = batch_start(call, (batch_defaults){.cuts = true, .norm = norm});
    return batch && batch_check_pooled(batch) && read_limits(batch) &&
           batch_read_inputs(batch, input, BATON_MAX_INPUTS) && batch_answer(batch, write);
}

static bool write_many(const embed_batch *batch, buffer *out)
{
    const exchange *call = batch->call;
    const char *asked = json_member_string(call->body.value, "model");
    json_open_object(out, NULL);
    json_write_string(out, "model", asked ? asked : call->loaded->model_name);
    vectors_write(batch, 0, batch->params.input_count, PLAIN_FLOATS, "embeddings", out);
    json_write_integer(out, "total_duration",
                       (int64_t)((batch->usage.queue_ms + batch->usage.prefill_ms) * 1e6));
    json_write_integer(out, "load_duration", 0);
    json_write_integer(out, "prompt_eval_count", batch->usage.prompt_tokens);
    batch_write_cuts(batch, out);
    json_close_object(out);
    return true;
}

bool ollama_embed(exchange *call)
{
    return answer(call, field_member(&call->body, "input"), NORM_EUCLIDEAN, write_many);
}

static bool write_one(const embed_batch *batch, buffer *out)
{
    json_open_object(out, NULL);
    if (batch->params.input_count == 0)
        vectors_write(batch, 0, 0, PLAIN_FLOATS, "embedding", out);
    else
        vector_write(batch, 0, PLAIN_FLOATS, "embedding", out);
    batch_write_cuts(batch, out);
    json_close_object(out);
    return true;
}

bool ollama_embeddings(exchange *call)
{
    field prompt = field_member(&call->body, "prompt");
    return field_allow(prompt, json_type_string) && answer(call, prompt, NAN, write_one);
}
