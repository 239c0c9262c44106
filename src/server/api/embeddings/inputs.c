#include <stdio.h>
#include <string.h>

#include "base/numeric.h"
#include "server/api/common/model_choice.h"
#include "server/api/embeddings/batch.h"

/* ---- Texts ---- */

static bool append_string(field at, buffer *text)
{
    if (!field_require(at, json_type_string))
        return false;
    buffer_append(text, json_object_get_string(at.value), field_length(at));
    return true;
}

bool batch_append_part(field piece, buffer *text)
{
    bool is_part = field_is(piece, json_type_object);
    if (is_part && !field_equals(field_member(&piece, "type"), "text"))
        return field_refuse(piece, "must be a part of type \"text\"; this model reads no other");
    return append_string(is_part ? field_member(&piece, "text") : piece, text);
}

static bool append_pieces(field list, buffer *text)
{
    if (!field_require(list, json_type_array))
        return false;
    for (size_t i = 0; i < field_length(list); i++) {
        if (!batch_append_part(field_item(&list, i), text))
            return false;
    }
    return true;
}

/* Jina has `text`, Cohere and vLLM have `content`, and llama-server adds `prompt_string`. */
static bool append_object(field at, buffer *text)
{
    static const char *const media[] = {"image", "video", "multimodal_data"};
    for (size_t i = 0; i < COUNT_OF(media); i++) {
        field given = field_member(&at, media[i]);
        if (field_length(given) > 0)
            return field_refuse(given, "is not supported; this model reads only text");
    }
    field own = field_member(&at, "text"), content = field_member(&at, "content");
    field prompt = field_member(&at, "prompt_string");
    if (!own.value && field_is(content, json_type_array))
        return append_pieces(content, text);
    if (!own.value && prompt.value)
        return append_string(prompt, text);
    return field_is(own, json_type_array) ? append_pieces(own, text) : append_string(own, text);
}

bool batch_keep_text(embed_batch *batch, buffer *text, baton_input *input)
{
    *input = (baton_input){
        .bytes = arena_copy(&batch->call->request.memory, buffer_string(text), text->length),
        .length = text->length};
    bool ok = input->bytes && !text->failed;
    buffer_free(text);
    return ok || error_no_memory(&batch->call->error);
}

bool batch_read_text(embed_batch *batch, field at, baton_input *input)
{
    if (!field_is(at, json_type_object)) {
        if (!field_require(at, json_type_string))
            return false;
        *input =
            (baton_input){.bytes = json_object_get_string(at.value), .length = field_length(at)};
        return true;
    }
    if (batch->call->loaded->model.info->reads_images && batch_has_images(at))
        return batch_read_images(batch, at, input);
    buffer text = {0};
    bool ok = append_object(at, &text) && batch_keep_text(batch, &text, input);
    buffer_free(&text);
    return ok;
}

/* ---- Token ids ---- */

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

/* As in llama-server, a string gets the special tokens only if it comes first. */
static bool append_tokens(exchange *call, field piece, buffer *ids)
{
    const chat_model *model = &call->loaded->model;
    if (!field_is(piece, json_type_string)) {
        int64_t id = -1;
        if (!field_integer(piece, 0, model->info->vocabulary_size - 1, &id) || id < 0) {
            field_fill_error(piece, "must be a token id from 0 to %u",
                             model->info->vocabulary_size - 1);
            return field_is(piece, json_type_int) && explain_foreign_tokens(&call->error);
        }
        buffer_append(ids, &(baton_token){(baton_token)id}, sizeof(baton_token));
        return true;
    }
    baton_text text = {json_object_get_string(piece.value), field_length(piece),
                       .add_special = piece.index == 0, .parse_special = true,
                       .monitor = call->request.params.monitor};
    baton_token *tokens;
    size_t count;
    if (baton_tokenize(model->engine, &text, &tokens, &count, &call->error) != BATON_OK)
        return false;
    buffer_append(ids, tokens, count * sizeof *tokens);
    baton_free(tokens);
    return true;
}

/* Under another model's name, only the frame shows that ids are this one's. */
static bool read_ids(embed_batch *batch, field at, const frame *own, baton_input *input)
{
    buffer ids = {0};
    baton_input kept;
    bool ok = true;
    for (size_t i = 0; ok && i < field_length(at); i++)
        ok = append_tokens(batch->call, field_item(&at, i), &ids);
    ok = ok && batch_keep_text(batch, &ids, &kept);
    buffer_free(&ids);
    if (!ok)
        return false;
    *input = (baton_input){.tokens = (const void *)kept.bytes,
                           .length = kept.length / sizeof(baton_token)};
    return is_framed(input, own) || model_owns_ids(batch->call, at) ||
           explain_foreign_tokens(&batch->call->error);
}

/* ---- Lists ---- */

static bool read_input(embed_batch *batch, field at, const frame *own, baton_input *input)
{
    if (field_is(at, json_type_string) || field_is(at, json_type_object))
        return batch_read_text(batch, at, input);
    if (!field_holds_ids(at))
        return field_refuse(at, "must be a string, or an array of token ids that is not empty");
    return read_ids(batch, at, own, input);
}

baton_input *batch_make_inputs(embed_batch *batch, field list, size_t count, size_t most)
{
    if (count > most) {
        field_fill_error(list, "has %zu items, and may have %zu", count, most);
        return NULL;
    }
    arena *memory = &batch->call->request.memory;
    baton_input *inputs = arena_alloc(memory, count + 1, sizeof *inputs);
    batch->params.sizes = arena_alloc(memory, count + 1, sizeof *batch->params.sizes);
    if (!inputs || !batch->params.sizes) {
        error_no_memory(&batch->call->error);
        return NULL;
    }
    batch->params.inputs = inputs;
    batch->params.input_count = count;
    return inputs;
}

bool batch_read_inputs(embed_batch *batch, field at, size_t most)
{
    exchange *call = batch->call;
    bool is_array = field_is(at, json_type_array);
    if (!is_array && !field_is(at, json_type_string) && !field_is(at, json_type_object))
        return field_refuse(at, "must be a string or an array");
    /* A number after a string is more likely a slip in a list of texts than a token. */
    bool is_list = is_array && !field_is(field_item(&at, 0), json_type_int);
    size_t count = is_list ? field_length(at) : 1;
    baton_input *inputs = batch_make_inputs(batch, at, count, most);
    frame own = {0};
    bool ok = inputs && (!is_array || frame_find(call->loaded->model.engine, &own, &call->error));
    for (size_t i = 0; ok && i < count; i++)
        ok = read_input(batch, is_list ? field_item(&at, i) : at, &own, &inputs[i]);
    baton_free(own.tokens);
    return ok;
}
