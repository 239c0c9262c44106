/* /v1/embeddings, and Ollama's /api/embed and older /api/embeddings. */
#include "server/embeddings/embeddings.h"

#include "base/base64.h"
#include "base/json_writer.h"
#include "server/embeddings/batch.h"

#define OPENAI_MAX_INPUTS 2048

/* ---- OpenAI ---- */

/* Floats are little-endian on every machine that baton runs on. */
static void write_base64(buffer *out, const batch_result *result, size_t index)
{
    buffer text = {0};
    base64_encode(&text, result->vectors + index * result->dimensions,
                  result->dimensions * sizeof(float));
    json_write_string(out, "embedding", buffer_string(&text));
    out->failed |= text.failed;
    buffer_free(&text);
}

static bool write_openai(exchange *call, const batch_result *result, const void *context)
{
    (void)context;
    bool as_base64 = field_equals(field_member(&call->body, "encoding_format"), "base64");
    buffer *out = &call->out;
    json_open_object(out, NULL);
    json_write_string(out, "object", "list");
    json_open_array(out, "data");
    for (size_t index = 0; index < result->count; index++) {
        json_open_object(out, NULL);
        json_write_string(out, "object", "embedding");
        json_write_integer(out, "index", (int64_t)index);
        if (as_base64)
            write_base64(out, result, index);
        else
            batch_write_vector(out, "embedding", result, index);
        json_close_object(out);
    }
    json_close_array(out);
    json_write_string(out, "model", call->served->model_name);
    batch_write_usage(out, result);
    json_close_object(out);
    return true;
}

bool openai_embeddings(exchange *call)
{
    field format = field_member(&call->body, "encoding_format");
    if (format.value && !field_equals(format, "base64") && !field_equals(format, "float"))
        return field_refuse(format, "must be \"float\" or \"base64\"");
    baton_embed_params params;
    return batch_start(call, &params) && batch_read_dimensions(call, &params) &&
           batch_read_inputs(call, field_member(&call->body, "input"), OPENAI_MAX_INPUTS,
                             &params) &&
           batch_answer(call, &params, write_openai, NULL);
}

/* ---- Ollama. An empty input is how its clients ask for a model to be loaded. ---- */

static bool is_empty(field input)
{
    return !input.value ||
           ((field_is(input, json_type_string) || field_is(input, json_type_array)) &&
            field_length(input) == 0);
}

static bool write_ollama(exchange *call, const batch_result *result, const void *context)
{
    (void)context;
    buffer *out = &call->out;
    const char *asked = json_member_string(call->body.value, "model");
    json_open_object(out, NULL);
    json_write_string(out, "model", asked ? asked : call->served->model_name);
    json_open_array(out, "embeddings");
    for (size_t index = 0; index < result->count; index++)
        batch_write_vector(out, NULL, result, index);
    json_close_array(out);
    json_write_integer(out, "total_duration",
                       (int64_t)((result->usage.queue_ms + result->usage.prefill_ms) * 1e6));
    json_write_integer(out, "load_duration", 0);
    json_write_integer(out, "prompt_eval_count", result->usage.prompt_tokens);
    json_close_object(out);
    return true;
}

/* Its vectors have unit length whatever the model, unless the request says otherwise. */
bool ollama_embed(exchange *call)
{
    field input = field_member(&call->body, "input");
    if (is_empty(input))
        return write_ollama(call, &(batch_result){0}, NULL);
    baton_embed_params params;
    if (!batch_start(call, &params))
        return false;
    params.normalise = true;
    return batch_read_normalising(&call->body, &params) && batch_read_dimensions(call, &params) &&
           batch_read_inputs(call, input, BATON_MAX_INPUTS, &params) &&
           batch_answer(call, &params, write_ollama, NULL);
}

static bool write_one_vector(exchange *call, const batch_result *result, const void *context)
{
    (void)context;
    json_open_object(&call->out, NULL);
    batch_write_vector(&call->out, "embedding", result, 0);
    json_close_object(&call->out);
    return true;
}

bool ollama_embeddings(exchange *call)
{
    field prompt = field_member(&call->body, "prompt");
    if (!field_allow(prompt, json_type_string))
        return false;
    if (is_empty(prompt))
        return write_one_vector(call, &(batch_result){0}, NULL);
    baton_embed_params params;
    return batch_start(call, &params) && batch_read_dimensions(call, &params) &&
           batch_read_inputs(call, prompt, 1, &params) &&
           batch_answer(call, &params, write_one_vector, NULL);
}
