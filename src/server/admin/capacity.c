#include "server/admin/capacity.h"

#include "base/json_writer.h"
#include "base/numeric.h"
#include "server/api/openai/openai.h"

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

bool capacity_list_slots(exchange *call)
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

bool capacity_resize_slots(exchange *call)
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

bool capacity_fit(exchange *call)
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
