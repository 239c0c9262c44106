/* /embed, /embed_all and /info of Text Embeddings Inference. Its /rerank is in rerank.c. */
#include "base/json_writer.h"
#include "server/api/embeddings/embeddings.h"
#include "server/api/embeddings/vectors.h"

void tei_write_error(const exchange *call, buffer *out)
{
    const char *type = call->status == HTTP_TOO_MANY_REQUESTS ? "Overloaded"
                       : call->status == HTTP_UNAVAILABLE     ? "Unhealthy"
                       : call->status < HTTP_SERVER_ERROR     ? "Validation"
                                                              : "Backend";
    json_open_object(out, NULL);
    json_write_string(out, "error", call->error.message);
    json_write_string(out, "error_type", type);
    json_close_object(out);
}

static embed_batch *read_request(exchange *call)
{
    call->write_error = tei_write_error;
    embed_batch *batch = batch_start(call, (batch_defaults){.cuts = true, .norm = NORM_EUCLIDEAN});
    field inputs = field_member(&call->body, "inputs");
    return batch && batch_read_inputs(batch, inputs, BATON_MAX_INPUTS) ? batch : NULL;
}

static bool write_pooled(const embed_batch *batch, buffer *out)
{
    vectors_write(batch, 0, batch->params.input_count, PLAIN_FLOATS, NULL, out);
    return true;
}

bool tei_embed(exchange *call)
{
    embed_batch *batch = read_request(call);
    return batch && batch_check_pooled(batch) && batch_answer(batch, write_pooled);
}

static bool write_by_token(const embed_batch *batch, buffer *out)
{
    json_open_array(out, NULL);
    for (size_t index = 0, first = 0; index < batch->params.input_count; index++) {
        size_t count = vectors_of_input(batch, index);
        vectors_write(batch, first, count, PLAIN_FLOATS, NULL, out);
        first += count;
    }
    json_close_array(out);
    return true;
}

bool tei_embed_all(exchange *call)
{
    embed_batch *batch = read_request(call);
    if (batch && call->loaded->model.info->pooling != BATON_POOLING_NONE)
        return error_invalid(&call->error, NULL,
                             "a vector for each token needs a server started with --pooling none");
    return batch && batch_answer(batch, write_by_token);
}

/* Clients read the kind of model from the one key of `model_type`, and size their batches. */
bool tei_info(exchange *call)
{
    const baton_info *info = call->loaded->model.info;
    call->write_error = tei_write_error;
    if (info->purpose != BATON_PURPOSE_EMBED && info->purpose != BATON_PURPOSE_RERANK) {
        call->status = HTTP_NOT_FOUND;
        return error_invalid(&call->error, "model", "%s neither embeds nor reranks",
                             call->loaded->model_name);
    }
    buffer *out = &call->out;
    json_open_object(out, NULL);
    json_write_string(out, "model_id", call->loaded->model_name);
    json_write_string(out, "served_model_name", call->loaded->model_name);
    json_write_string(out, "model_dtype", info->weight_type);
    json_open_object(out, "model_type");
    json_open_object(out, info->purpose == BATON_PURPOSE_RERANK ? "reranker" : "embedding");
    json_close_object(out);
    json_close_object(out);
    json_write_integer(out, "max_input_length", info->context);
    json_write_integer(out, "max_client_batch_size", BATON_MAX_INPUTS);
    json_write_bool(out, "auto_truncate", true);
    json_write_string(out, "version", BATON_VERSION);
    json_close_object(out);
    return true;
}
