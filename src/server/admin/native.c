#include "server/admin/native.h"

#include "base/json_writer.h"
#include "base/numeric.h"
#include "base/utf8.h"
#include "server/api/openai/openai.h"

static bool check_health(catalog_entry *entry, baton_error *error)
{
    const loaded_model *loaded = catalog_peek(entry);
    if (!loaded)
        return true;
    baton_engine_status status;
    baton_topology topology;
    baton_get_status(loaded->model.engine, &status);
    if (!status.healthy)
        baton_get_topology(loaded->model.engine, &topology);
    catalog_release(entry, false);
    if (!status.healthy && topology.state == BATON_PIPELINE_DOWN)
        return error_set(error, BATON_ERROR_UNAVAILABLE, "the stages are down: %s",
                         topology.awaiting);
    return status.healthy || error_set(error, BATON_ERROR_UNAVAILABLE,
                                       "the engine has failed or stalled; see the log");
}

bool native_health(exchange *call)
{
    if (catalog_is_draining(call->models))
        return error_set(&call->error, BATON_ERROR_UNAVAILABLE, "the server is shutting down");
    catalog_entry *entry;
    for (size_t i = 0; (entry = catalog_at(call->models, i)); i++) {
        if (!check_health(entry, &call->error))
            return false;
    }
    call->routine = true;
    buffer_append_string(&call->out, "{\"status\":\"ok\"}");
    return true;
}

static void write_as_llama(buffer *out, const baton_slot *slot)
{
    uint32_t computed = MIN(slot->computed_tokens, slot->prompt_tokens);
    json_write_integer(out, "id_task", (int64_t)slot->request_id);
    json_write_integer(out, "n_prompt_tokens", slot->prompt_tokens);
    json_write_integer(out, "n_prompt_tokens_cache", slot->cached_tokens);
    json_write_integer(out, "n_prompt_tokens_processed",
                       computed - MIN(computed, slot->cached_tokens));
    json_open_array(out, "next_token");
    json_open_object(out, NULL);
    json_write_bool(out, "has_next_token", true);
    json_write_integer(out, "n_decoded", slot->generated_tokens);
    json_close_object(out);
    json_close_array(out);
}

static void write_slot(exchange *call, uint32_t id, const baton_slot *slot)
{
    const caller_identity *sender = &call->sender;
    buffer *out = &call->out;
    static const char *const phases[] = {
        [BATON_SLOT_IDLE] = "idle",
        [BATON_SLOT_ADMITTED] = "admitted",
        [BATON_SLOT_PREFILL] = "prefill",
        [BATON_SLOT_DECODE] = "decode",
    };
    json_open_object(out, NULL);
    json_write_integer(out, "id", id);
    json_write_integer(out, "n_ctx", call->loaded->model.info->context);
    json_write_string(out, "phase", phases[slot->phase]);
    json_write_bool(out, "is_processing", slot->phase != BATON_SLOT_IDLE);
    bool is_visible = sender->is_admin || strcmp(slot->tenant, sender->tenant) == 0;
    if (slot->phase != BATON_SLOT_IDLE && is_visible) {
        json_write_integer(out, "request_id", (int64_t)slot->request_id);
        json_write_integer(out, "choice", slot->choice);
        json_write_integer(out, "prompt_tokens", slot->prompt_tokens);
        json_write_integer(out, "cached_tokens", slot->cached_tokens);
        json_write_integer(out, "computed_tokens", slot->computed_tokens);
        json_write_integer(out, "generated_tokens", slot->generated_tokens);
        write_as_llama(out, slot);
    }
    json_close_object(out);
}

bool native_list_slots(exchange *call)
{
    baton_slot *slots = arena_alloc(&call->request.memory, BATON_MAX_SLOTS, sizeof *slots);
    if (!slots)
        return error_no_memory(&call->error);
    uint32_t count = baton_get_slots(call->loaded->model.engine, slots, BATON_MAX_SLOTS);
    call->routine = true;
    json_open_array(&call->out, NULL);
    for (uint32_t i = 0; i < count; i++)
        write_slot(call, i, &slots[i]);
    json_close_array(&call->out);
    return true;
}

bool native_resize_slots(exchange *call)
{
    field wanted = field_member(&call->body, "count");
    int64_t count = 0;
    if (!wanted.value)
        return field_require(wanted, json_type_int);
    if (!field_integer(wanted, 1, BATON_MAX_SLOTS, &count) ||
        baton_set_slots(call->loaded->model.engine, (uint32_t)count, &call->error) != BATON_OK)
        return false;
    json_open_object(&call->out, NULL);
    json_write_integer(&call->out, "count", count);
    json_close_object(&call->out);
    return true;
}

bool native_fit(exchange *call)
{
    openai_options options;
    bool is_chat = json_member(call->body.value, "messages") != NULL;
    if (!(is_chat ? openai_read_chat : openai_read_completion)(call, &options))
        return false;
    if (call->request.prompt_count > 1)
        return field_refuse(field_member(&call->body, "prompt"), "must be a single prompt here");
    baton_params params = chat_request_params(&call->request);
    baton_fit_report report;
    if (baton_fit(call->loaded->model.engine, &params, &report, &call->error) != BATON_OK)
        return false;
    buffer *out = &call->out;
    json_open_object(out, NULL);
    json_write_integer(out, "prompt_tokens", report.prompt_tokens);
    json_write_integer(out, "reserved_tokens", report.reserved_tokens);
    json_write_integer(out, "cached_tokens", report.cached_tokens);
    json_write_bool(out, "fits", report.fits);
    json_write_bool(out, "fits_now", report.fits_now);
    json_close_object(out);
    return true;
}

static void write_piece(buffer *out, const baton_engine *engine, baton_token token)
{
    size_t length;
    const char *bytes = baton_token_bytes(engine, token, &length);
    json_open_object(out, NULL);
    json_write_integer(out, "id", token);
    if (utf8_valid_length(bytes, length) == length)
        json_write_bytes(out, "piece", bytes, length);
    else
        json_write_byte_values(out, "piece", bytes, length);
    json_close_object(out);
}

bool native_tokenize(exchange *call)
{
    const baton_engine *engine = call->loaded->model.engine;
    field content = field_member(&call->body, "content");
    baton_text text = {.parse_special = true, .monitor = call->request.params.monitor};
    bool with_pieces = false;
    if (!field_require(content, json_type_string) ||
        !field_bool(field_member(&call->body, "add_special"), &text.add_special) ||
        !field_bool(field_member(&call->body, "parse_special"), &text.parse_special) ||
        !field_bool(field_member(&call->body, "with_pieces"), &with_pieces))
        return false;
    text.bytes = json_object_get_string(content.value);
    text.length = field_length(content);
    baton_token *tokens;
    size_t count;
    if (baton_tokenize(engine, &text, &tokens, &count, &call->error) != BATON_OK)
        return false;
    json_open_object(&call->out, NULL);
    json_open_array(&call->out, "tokens");
    for (size_t i = 0; i < count; i++) {
        if (with_pieces)
            write_piece(&call->out, engine, tokens[i]);
        else
            json_write_integer(&call->out, NULL, tokens[i]);
    }
    json_close_array(&call->out);
    json_close_object(&call->out);
    baton_free(tokens);
    return true;
}

static void write_text_object(buffer *out, const char *key, const char *text, size_t length)
{
    json_open_object(out, NULL);
    json_write_bytes(out, key, text, length);
    json_close_object(out);
}

bool native_detokenize(exchange *call)
{
    const chat_model *model = &call->loaded->model;
    field list = field_member(&call->body, "tokens");
    size_t count = field_length(list);
    baton_token *tokens = arena_alloc(&call->request.memory, count, sizeof *tokens);
    if (!tokens)
        return error_no_memory(&call->error);
    char *text;
    size_t length;
    if (!field_tokens(list, model->info->vocabulary_size, tokens) ||
        baton_detokenize(model->engine, tokens, count, &text, &length, &call->error) != BATON_OK)
        return false;
    write_text_object(&call->out, "content", text, length);
    baton_free(text);
    return true;
}

bool native_apply_template(exchange *call)
{
    if (!openai_read_conversation(call))
        return false;
    const chat_prompt *prompt = &call->request.prompts[0];
    write_text_object(&call->out, "prompt", prompt->text, prompt->text_length);
    return true;
}
