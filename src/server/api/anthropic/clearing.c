#include "server/api/anthropic/clearing.h"

#include "base/numeric.h"

#define KIND "clear_tool_uses_"
#define PLACEHOLDER "[This result was cleared to save space.]"

/* Anthropic's own. */
enum {
    DEFAULT_TRIGGER_TOKENS = 100000,
    DEFAULT_KEPT_USES = 3,
};

typedef struct {
    bool counts_uses; /* The trigger counts those, and not tokens. */
    int64_t trigger, kept_uses, least_tokens;
    bool clears_inputs;
    json_object *excluded, *emptied; /* Objects, as sets of tools' names. */
    json_object *doomed;             /* By id: the uses whose results go. */
    size_t uses, clearable_uses, cleared_uses;
    baton_error *error;
} plan;

bool clearing_is_asked(field edit)
{
    const char *type = json_member_string(edit.value, "type");
    return type && strncmp(type, KIND, strlen(KIND)) == 0;
}

static bool read_amount(field amount, int64_t *value)
{
    return field_allow(amount, json_type_object) &&
           field_integer(field_member(&amount, "value"), 0, INT64_MAX, value);
}

static bool read_names(field list, json_object *set)
{
    bool ok = field_allow(list, json_type_array);
    for (size_t i = 0; ok && i < field_length(list); i++) {
        field name = field_item(&list, i);
        ok = field_require(name, json_type_string) &&
             json_adopt(set, json_object_get_string(name.value), json_object_get(name.value),
                        list.error);
    }
    return ok;
}

static bool read_plan(field edit, plan *self)
{
    field trigger = field_member(&edit, "trigger");
    field inputs = field_member(&edit, "clear_tool_inputs");
    self->counts_uses = field_equals(field_member(&trigger, "type"), "tool_uses");
    return read_amount(trigger, &self->trigger) &&
           read_amount(field_member(&edit, "keep"), &self->kept_uses) &&
           read_amount(field_member(&edit, "clear_at_least"), &self->least_tokens) &&
           read_names(field_member(&edit, "exclude_tools"), self->excluded) &&
           (field_is(inputs, json_type_array) ? read_names(inputs, self->emptied)
                                              : field_bool(inputs, &self->clears_inputs));
}

static bool has_type(json_object *block, const char *type)
{
    return field_equals((field){.value = json_member(block, "type")}, type);
}

static bool is_named_in(json_object *set, json_object *block, const char *key)
{
    const char *name = json_member_string(block, key);
    return name && json_member(set, name);
}

static bool is_clearable(const plan *self, json_object *block)
{
    return has_type(block, "tool_use") && json_member_string(block, "id") &&
           !is_named_in(self->excluded, block, "name");
}

static bool count_block(plan *self, json_object *block)
{
    self->uses += has_type(block, "tool_use");
    self->clearable_uses += is_clearable(self, block);
    return true;
}

static bool clear_block(plan *self, json_object *block)
{
    if (has_type(block, "tool_result") && is_named_in(self->doomed, block, "tool_use_id"))
        return json_adopt(block, "content", json_object_new_string(PLACEHOLDER), self->error);
    if (!is_clearable(self, block))
        return true;
    const char *id = json_member_string(block, "id");
    /* Some providers number the calls of each reply anew, so a kept use may have an old one's id.
     */
    if (self->clearable_uses - self->cleared_uses <= (uint64_t)self->kept_uses) {
        json_object_object_del(self->doomed, id);
        return true;
    }
    self->cleared_uses++;
    bool empties = self->clears_inputs || is_named_in(self->emptied, block, "name");
    return json_adopt(self->doomed, id, json_object_get(block), self->error) &&
           (!empties || json_adopt(block, "input", json_object_new_object(), self->error));
}

static bool visit_blocks(plan *self, field messages, bool (*visit)(plan *, json_object *))
{
    bool ok = true;
    for (size_t i = 0; ok && i < field_length(messages); i++) {
        field message = field_item(&messages, i);
        field content = field_member(&message, "content");
        for (size_t j = 0; ok && field_is(content, json_type_array) && j < field_length(content);
             j++)
            ok = visit(self, field_item(&content, j).value);
    }
    return ok;
}

static bool carry_out(exchange *call, plan *self, route_handler *render, clearing *done)
{
    chat_request *request = &call->request;
    field messages = field_member(&call->body, "messages");
    chat_prompt whole = request->prompts[0];
    visit_blocks(self, messages, count_block);
    if ((self->counts_uses ? self->uses : whole.count) <= (uint64_t)self->trigger ||
        self->clearable_uses <= (uint64_t)self->kept_uses)
        return true;
    request->prompt_count = 0;
    if (!visit_blocks(self, messages, clear_block) || !render(call))
        return false;
    size_t saved = whole.count - MIN(whole.count, request->prompts[0].count);
    if (saved > 0 && saved >= (uint64_t)self->least_tokens)
        *done = (clearing){self->cleared_uses, saved};
    else
        request->prompts[0] = whole;
    return true;
}

static bool apply_edit(exchange *call, field edit, route_handler *render, clearing *done)
{
    plan self = {.trigger = DEFAULT_TRIGGER_TOKENS,
                 .kept_uses = DEFAULT_KEPT_USES,
                 .excluded = json_object_new_object(),
                 .emptied = json_object_new_object(),
                 .doomed = json_object_new_object(),
                 .error = &call->error};
    bool ok = ((self.excluded && self.emptied && self.doomed) || error_no_memory(self.error)) &&
              read_plan(edit, &self) && carry_out(call, &self, render, done);
    json_object_put(self.excluded);
    json_object_put(self.emptied);
    json_object_put(self.doomed);
    return ok;
}

bool clearing_apply(exchange *call, route_handler *render, clearing *done)
{
    field management = field_member(&call->body, "context_management");
    field edits = field_member(&management, "edits");
    field asked = {0};
    for (size_t i = 0; i < field_length(edits); i++) {
        field edit = field_item(&edits, i);
        if (clearing_is_asked(edit) && asked.value)
            return field_refuse(edit, "is a second edit that clears tool uses; send one");
        asked = clearing_is_asked(edit) ? edit : asked;
    }
    return !asked.value || apply_edit(call, asked, render, done);
}
