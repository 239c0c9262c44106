#include "server/embeddings/batch.h"

#include <stdio.h>
#include <string.h>

#include "base/json_writer.h"
#include "base/numeric.h"
#include "base/wait.h"
#include "server/choice.h"
#include "server/relay.h"
#include "server/settings.h"

/* What a reply takes for each input, and for each number. */
#define ITEM_BYTES 64
#define NUMBER_BYTES 14

static const unsupported_field unsupported[] = {
    {"add_special_tokens", "true", "; send token ids"},
    {"embed_dtype", "\"float32\"", ""},
    {"endianness", "\"native\"|\"little\"", ""},
    {"truncation_side", "\"right\"", "; an input is cut at its end"},
    {"padding", "false|\"do_not_pad\"", ""},
    {"max_tokens_per_query", "0", "; see 'truncate_prompt_tokens'"},
    {"max_tokens_per_doc", "0", "; see 'truncate_prompt_tokens'"},
    {"instruction", "\"\"", "; put it in the text"},
    {"chat_template_kwargs", "{}", " here"},
    {"embd_normalize", "2|-1", " but as 2 or -1"},
};

bool batch_read_normalising(const field *body, baton_embed_params *params)
{
    field norm = field_member(body, "embd_normalize");
    if (norm.value)
        params->normalise = json_object_get_int(norm.value) == 2;
    return field_bool(field_member(body, "activation"), &params->normalise) &&
           field_bool(field_member(body, "use_activation"), &params->normalise) &&
           field_bool(field_member(body, "normalize"), &params->normalise);
}

bool batch_start(exchange *call, baton_embed_params *params)
{
    baton_embed_params_init(call->served->model.engine, params);
    params->tenant = call->request.params.tenant;
    params->monitor = call->request.params.monitor;
    field limit_field = field_member(&call->body, "truncate_prompt_tokens");
    bool truncate = false;
    int64_t limit = 0;
    if (!settings_refuse(&call->body, unsupported, COUNT_OF(unsupported)) ||
        !field_bool(field_member(&call->body, "truncate"), &truncate) ||
        !field_integer(limit_field, -1, INT32_MAX, &limit))
        return false;
    params->truncate_to = limit > 0 ? (uint32_t)limit : truncate || limit < 0 ? UINT32_MAX : 0;
    return batch_read_normalising(&call->body, params);
}

bool batch_read_dimensions(exchange *call, baton_embed_params *params)
{
    int64_t dimensions = 0;
    bool ok = field_integer(field_member(&call->body, "dimensions"), 1, INT32_MAX, &dimensions);
    params->dimensions = (uint32_t)dimensions;
    return ok;
}

/* LangChain sends the ids of OpenAI's tokenizer unless it is told not to. */
static bool explain_foreign_tokens(baton_error *error)
{
    size_t used = strlen(error->message);
    snprintf(error->message + used, sizeof error->message - used,
             "; ids must be this model's own (in LangChain, set check_embedding_ctx_length=False)");
    return false;
}

/* The special tokens that the model puts around a text, of which `opening` go before it. */
typedef struct {
    baton_token *tokens;
    size_t count;
    size_t opening;
} frame;

static bool frame_find(const baton_engine *engine, frame *found, baton_error *error)
{
    baton_text nothing = {"", 0, .add_special = true}, word = {"a", 1, .add_special = true};
    baton_token *tokens;
    size_t count;
    if (baton_tokenize(engine, &nothing, &found->tokens, &found->count, error) != BATON_OK ||
        baton_tokenize(engine, &word, &tokens, &count, error) != BATON_OK)
        return false;
    while (found->opening < MIN(found->count, count) &&
           found->tokens[found->opening] == tokens[found->opening])
        found->opening++;
    baton_free(tokens);
    return true;
}

static bool is_framed(const baton_input *input, const frame *own)
{
    bool framed = own->count > 0 && input->length >= own->count;
    for (size_t i = 0; framed && i < own->count; i++)
        framed =
            input->tokens[i < own->opening ? i : input->length - own->count + i] == own->tokens[i];
    return framed;
}

/* Under another model's name, only the frame shows that ids are this one's. */
static bool read_ids(exchange *call, field at, const frame *own, baton_input *input)
{
    baton_token *tokens = arena_alloc(&call->request.memory, input->length, sizeof *tokens);
    if (!tokens)
        return error_no_memory(&call->error);
    input->tokens = tokens;
    return (field_tokens(at, call->served->model.info->vocabulary_size, tokens) &&
            (is_framed(input, own) || choice_owns_ids(call, at))) ||
           (field_is(field_item(&at, 0), json_type_int) && explain_foreign_tokens(&call->error));
}

static bool read_input(exchange *call, field at, const frame *own, baton_input *input)
{
    *input = (baton_input){.length = field_length(at)};
    if (field_is(at, json_type_string)) {
        input->bytes = json_object_get_string(at.value);
        return true;
    }
    if (!field_is(at, json_type_array) || input->length == 0)
        return field_refuse(at, "must be a string, or an array of token ids that is not empty");
    return read_ids(call, at, own, input);
}

bool batch_read_inputs(exchange *call, field at, size_t most, baton_embed_params *params)
{
    bool is_array = field_is(at, json_type_array);
    if (is_array ? field_length(at) == 0 : !field_is(at, json_type_string))
        return field_refuse(at, "must be a string, or an array that is not empty");
    bool is_list = is_array && !field_is(field_item(&at, 0), json_type_int);
    size_t count = is_list ? field_length(at) : 1;
    if (count > most)
        return field_refuse(at, "has %zu items, and may have %zu", count, most);
    baton_input *inputs = arena_alloc(&call->request.memory, count, sizeof *inputs);
    if (!inputs)
        return error_no_memory(&call->error);
    params->inputs = inputs;
    params->input_count = count;
    frame own = {0};
    bool ok = !is_array || frame_find(call->served->model.engine, &own, &call->error);
    for (size_t i = 0; ok && i < count; i++)
        ok = read_input(call, is_list ? field_item(&at, i) : at, &own, &inputs[i]);
    baton_free(own.tokens);
    return ok;
}

typedef struct {
    exchange *call;
    baton_request *request;
    batch_result result;
    batch_writer *write;
    const void *context;
} running_batch;

static bool write_reply(running_batch *self, const baton_event *end)
{
    exchange *call = self->call;
    size_t count = self->result.count;
    snprintf(call->summary, sizeof call->summary,
             "queued %.0f ms, %zu input%s of %u tokens in %.0f ms", end->usage.queue_ms, count,
             count == 1 ? "" : "s", end->usage.prompt_tokens, end->usage.prefill_ms);
    call->usage = self->result.usage = end->usage;
    self->result.vectors = end->vectors;
    return self->write(call, &self->result, self->context);
}

static relay_progress await_end(void *work, double deadline_ms)
{
    running_batch *self = work;
    exchange *call = self->call;
    struct pollfd watched[] = {{.fd = baton_request_descriptor(self->request), .events = POLLIN},
                               {.fd = call->socket, .events = POLLRDHUP}};
    if (!descriptors_wait_until(watched, 2, deadline_ms, &call->error))
        return RELAY_FAILED;
    if (watched[1].revents)
        return RELAY_CLIENT_LEFT;
    const baton_event *event = baton_next_event(self->request, 0);
    if (!event || event->kind == BATON_EVENT_ADMITTED)
        return RELAY_WAITING;
    if (event->kind == BATON_EVENT_COMPLETED)
        return write_reply(self, event) ? RELAY_DONE : RELAY_FAILED;
    call->error = *event->error; /* Nothing else can have cancelled it. */
    return RELAY_FAILED;
}

static void batch_close(void *work)
{
    baton_release(((running_batch *)work)->request);
}

bool batch_answer(exchange *call, const baton_embed_params *params, batch_writer *write,
                  const void *context)
{
    static const relay_source source = {.await = await_end, .close = batch_close};
    const chat_model *model = &call->served->model;
    running_batch *self = arena_alloc(&call->request.memory, 1, sizeof *self);
    if (!self)
        return error_no_memory(&call->error);
    *self = (running_batch){.call = call, .write = write, .context = context};
    self->result.count = params->input_count;
    self->result.dimensions = params->dimensions ? params->dimensions : model->info->dimensions;
    uint64_t item_bytes = ITEM_BYTES + self->result.dimensions * NUMBER_BYTES;
    return exchange_expect_reply(call, self->result.count * item_bytes) &&
           baton_embed(model->engine, params, &self->request, &call->error) == BATON_OK &&
           relay_start(call, &source, self);
}

void batch_write_vector(buffer *out, const char *key, const batch_result *result, size_t index)
{
    json_open_array(out, key);
    for (size_t i = 0; i < result->dimensions; i++)
        json_write_number(out, NULL, result->vectors[index * result->dimensions + i]);
    json_close_array(out);
}

void batch_write_usage(buffer *out, const batch_result *result)
{
    json_open_object(out, "usage");
    json_write_integer(out, "prompt_tokens", result->usage.prompt_tokens);
    json_write_integer(out, "total_tokens", result->usage.prompt_tokens);
    json_close_object(out);
}
