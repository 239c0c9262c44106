#include "chat/rewrite/history.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_reader.h"
#include "base/numeric.h"
#include "chat/formats/tool_text.h"
#include "chat/reply/call_id.h"

#define MISSING_RESULT "The call was interrupted, and has no result."

/* After a failure every step does nothing, so that only the end checks. */
typedef struct {
    const history_plan *plan;
    const template_quirks *quirks;
    json_object *messages;
    json_object *last; /* Its content is still in `text`, since more may join it. */
    buffer text;
    bool awaits_user; /* `last` is a system message in a user's guise, and the user's joins it. */
    bool has_results; /* `last` is results in a user's guise, and more of them join it. */
    bool has_user;    /* A message has had the user's role. */
    bool has_replied; /* Since the user's last message, there has been a reply with no calls. */
    bool unanswered;  /* `last` stands for a result that never came. */
    json_object *earlier_ids; /* Of the calls so far: true for those with a result. */
    size_t calls;
    bool failed;
} builder;

/* ---- JSON ---- */

static void put_null(builder *self, json_object *parent, const char *key)
{
    self->failed = self->failed || json_object_object_add(parent, key, NULL) != 0;
}

static void put_text(builder *self, json_object *parent, const char *key, const buffer *text)
{
    self->failed |= text->failed || text->length >= INT_MAX;
    if (!self->failed)
        json_put(
            &self->failed, parent, key,
            jinja_trust_spans(json_object_new_string_len(buffer_string(text), (int)text->length)));
}

static void drop(builder *self, json_object *parent, const char *key)
{
    if (!self->failed)
        json_object_object_del(parent, key);
}

/* Adds an object with the same members, which may then be replaced. */
static json_object *put_copy(builder *self, json_object *parent, const char *key,
                             json_object *original)
{
    json_object_get(original); /* It may be what `key` held. */
    json_object *copy = json_put(&self->failed, parent, key, json_object_new_object());
    if (original) {
        struct json_object_iter at;
        json_object_object_foreachC(original, at)
        {
            if (at.val)
                json_put(&self->failed, copy, at.key, json_object_get(at.val));
        }
    }
    json_object_put(original);
    return copy;
}

slice history_text(json_object *message, const char *key)
{
    json_object *text = json_member(message, key);
    return (slice){text ? json_object_get_string(text) : "",
                   (size_t)json_object_get_string_len(text)};
}

static bool has_role(json_object *message, const char *role)
{
    return strcmp(history_text(message, "role").bytes, role) == 0;
}

bool history_is_system(json_object *message)
{
    return has_role(message, "system") || has_role(message, "developer");
}

/* ---- The message that is being built ---- */

static void join(buffer *text, const char *separator, slice more)
{
    if (text->length > 0 && more.length > 0)
        buffer_append_string(text, separator);
    buffer_append(text, more.bytes, more.length);
}

static void end_message(builder *self)
{
    bool has_calls = json_member(self->last, "tool_calls");
    if (self->text.length == 0 && !has_calls && self->quirks->least_text)
        buffer_append_string(&self->text, self->quirks->least_text);
    if (self->quirks->null_beside_calls && has_calls)
        put_null(self, self->last, "content");
    else if (self->last)
        put_text(self, self->last, "content", &self->text);
    buffer_truncate(&self->text, 0);
    self->awaits_user = self->has_results = self->unanswered = false;
}

/* With no text yet. `like` and `role` may each be NULL. */
static void start_message(builder *self, json_object *like, const char *role)
{
    end_message(self);
    self->last = put_copy(self, self->messages, NULL, like);
    if (!role && has_role(like, "developer") && !self->quirks->developer_role)
        role = "system";
    if (role)
        json_put(&self->failed, self->last, "role", jinja_trust(json_object_new_string(role)));
    self->has_user |= has_role(self->last, "user");
    self->has_replied &= !has_role(self->last, "user");
    json_object *reasoning = json_member(like, "reasoning_content");
    if (!reasoning && self->quirks->needs_reasoning && has_role(self->last, "assistant"))
        json_put(&self->failed, self->last, "reasoning_content", json_object_new_string(""));
    if (reasoning && self->quirks->reasoning_key)
        json_put(&self->failed, self->last, self->quirks->reasoning_key,
                 json_object_get(reasoning));
}

static void add_as_it_is(builder *self, json_object *message)
{
    start_message(self, message, NULL);
    join(&self->text, "", history_text(message, "content"));
}

/* Where the template wants the user to have spoken, the user says nothing. */
static void open_with_user(builder *self)
{
    if (self->quirks->user_first && !self->has_user)
        start_message(self, NULL, "user");
}

static void make_room_for_user(builder *self, json_object *like)
{
    if (self->unanswered && self->quirks->no_user_after_result)
        start_message(self, NULL, "assistant");
    bool joins = has_role(self->last, "user")
                     ? self->quirks->alternates || self->awaits_user
                     : has_role(self->last, "tool") && self->quirks->no_user_after_result;
    if (!joins)
        start_message(self, like, "user");
    self->awaits_user = self->has_results = false;
}

static void add_reply(builder *self, json_object *message)
{
    open_with_user(self);
    if (!self->quirks->alternates || !has_role(self->last, "assistant") ||
        json_member(self->last, "tool_calls"))
        start_message(self, message, NULL);
    drop(self, self->last, "tool_calls");
    self->has_replied = true;
    join(&self->text, "\n\n", history_text(message, "content"));
}

/* ---- Calls and results ---- */

/* Replaces the id under `key`, if the template would refuse it or another call has it. */
static void mend_id(builder *self, json_object *holder, const char *key, bool is_taken)
{
    char id[CHAT_CALL_ID_LENGTH + 1], place[32];
    const char *given = is_taken ? "" : history_text(holder, key).bytes;
    if (*given && !self->quirks->short_ids)
        return;
    snprintf(place, sizeof place, "call %zu", self->calls);
    call_id_shorten(*given ? given : place, id);
    json_put(&self->failed, holder, key, json_object_new_string(id));
}

static void remember_id(builder *self, json_object *call)
{
    json_put(&self->failed, self->earlier_ids, history_text(call, "id").bytes,
             json_object_new_boolean(false));
}

static json_object *add_call(builder *self, json_object *original)
{
    json_object *call = put_copy(self, json_member(self->last, "tool_calls"), NULL, original);
    self->calls++;
    mend_id(self, call, "id", json_member(self->earlier_ids, history_text(original, "id").bytes));
    remember_id(self, original);
    json_object *function = json_member(original, "function");
    json_object *arguments = json_member(function, "arguments");
    if (self->quirks->object_arguments && !json_object_is_type(arguments, json_type_object)) {
        function = put_copy(self, call, "function", function);
        json_object *wrapper =
            json_put(&self->failed, function, "arguments", json_object_new_object());
        json_put(&self->failed, wrapper, "arguments", json_object_get(arguments));
    } else if (self->quirks->string_arguments && json_object_is_type(arguments, json_type_object)) {
        buffer text = {0};
        tool_text_json(&text, arguments);
        put_text(self, put_copy(self, call, "function", function), "arguments", &text);
        buffer_free(&text);
    }
    return call;
}

static void link_result(builder *self, json_object *call)
{
    json_put(&self->failed, self->last, "tool_call_id", json_object_get(json_member(call, "id")));
    json_put(&self->failed, self->last, "name",
             json_object_get(json_member(json_member(call, "function"), "name")));
}

/* `call` is the one that it answers, or NULL. */
static void add_result(builder *self, json_object *result, json_object *call)
{
    open_with_user(self);
    bool as_text = self->plan->writes_calls && !self->plan->format->keeps_results;
    if (as_text || (!call && self->quirks->no_lone_results)) {
        if (!self->has_results)
            make_room_for_user(self, NULL);
        buffer_append_string(&self->text, self->text.length > 0 ? "\n" : "");
        tool_text_result(&self->text, history_text(result, "content"));
        self->has_results = true;
        return;
    }
    add_as_it_is(self, result);
    if (self->plan->writes_calls) /* A call that is text has no id to link to. */
        return;
    const char *id = history_text(result, "tool_call_id").bytes;
    if (call) {
        link_result(self, call);
    } else {
        self->calls++;
        mend_id(self, self->last, "tool_call_id",
                json_object_get_boolean(json_member(self->earlier_ids, id)));
    }
    json_put(&self->failed, self->earlier_ids, id, json_object_new_boolean(true));
}

static void add_missing_result(builder *self, json_object *call)
{
    start_message(self, NULL, "tool");
    link_result(self, call);
    buffer_append_string(&self->text, MISSING_RESULT);
    self->unanswered = true;
}

/* Starts a message for calls, with the text and reasoning of `message` unless that is NULL. */
static void start_calls(builder *self, json_object *message)
{
    slice text = history_text(message, "content");
    if (text.length > 0 && self->quirks->null_beside_calls) {
        add_reply(self, message);
        message = NULL;
    }
    open_with_user(self);
    if (self->has_replied && self->quirks->no_call_after_reply)
        start_message(self, NULL, "user");
    start_message(self, message, "assistant");
    json_put(&self->failed, self->last, "tool_calls", json_object_new_array());
    if (!self->plan->format->text_is_reasoning) {
        join(&self->text, "", history_text(message, "content"));
    } else if (message && text.length > 0) {
        const char *key = self->quirks->reasoning_key;
        join(&self->text, "", history_text(message, "reasoning_content"));
        join(&self->text, "\n\n", text);
        put_text(self, self->last, key ? key : "reasoning_content", &self->text);
        buffer_truncate(&self->text, 0);
    }
}

typedef struct {
    json_object *call;
    json_object *result; /* Or NULL. */
} exchange;

/* Gives each call its result: by id, and in order where the ids tell nothing. Leaves the others in
 * `results`. */
static void pair_up(builder *self, exchange *pairs, size_t count, json_object **results,
                    size_t result_count)
{
    json_object *places = json_object_new_object();
    bool ids_match = false;
    self->failed |= !places;
    for (size_t i = count; i-- > 0;)
        json_put(&self->failed, places, history_text(pairs[i].call, "id").bytes,
                 json_object_new_int64((int64_t)i));
    for (size_t i = 0; i < result_count; i++) {
        json_object *place = json_member(places, history_text(results[i], "tool_call_id").bytes);
        exchange *pair = &pairs[json_object_get_int64(place)];
        if (place && !pair->result) {
            pair->result = results[i];
            results[i] = NULL;
            ids_match |= *history_text(pair->result, "tool_call_id").bytes != '\0';
        }
    }
    for (size_t i = 0, next = 0; i < result_count; i++) {
        while (next < count && pairs[next].result)
            next++;
        const char *id = history_text(results[i], "tool_call_id").bytes;
        bool is_stray =
            *id && !json_member(places, id) && (ids_match || json_member(self->earlier_ids, id));
        if (results[i] && next < count && !is_stray) {
            pairs[next].result = results[i];
            results[i] = NULL;
        }
    }
    json_object_put(places);
}

/* `goes_on`: another message follows. */
static void add_exchanges(builder *self, json_object *message, exchange *pairs, size_t count,
                          bool goes_on)
{
    bool as_text = self->plan->writes_calls;
    size_t together = self->quirks->one_call && !as_text ? 1 : count;
    for (exchange *group = pairs; group < pairs + count; group += together) {
        if (as_text) {
            add_reply(self, message);
            buffer_append_string(&self->text, self->text.length > 0 ? "\n" : "");
            tool_text_calls(&self->text, self->plan->format, json_member(message, "tool_calls"));
            for (size_t i = 0; i < together; i++)
                remember_id(self, group[i].call);
        } else {
            start_calls(self, group == pairs ? message : NULL);
            for (size_t i = 0; i < together; i++)
                group[i].call = add_call(self, group[i].call);
        }
        bool answered = false;
        for (size_t i = 0; i < together; i++) {
            if (group[i].result)
                add_result(self, group[i].result, group[i].call);
            answered |= group[i].result != NULL;
        }
        bool must_answer = self->quirks->needs_results && !as_text && !answered &&
                           (goes_on || group + together < pairs + count);
        for (size_t i = 0; must_answer && i < together; i++)
            add_missing_result(self, group[i].call);
    }
}

/* Some clients give each call of one reply a message of its own. Makes one of those from `*at` on,
 * which `holder` keeps. */
static json_object *merge_calls(builder *self, json_object *holder, json_object *messages,
                                size_t *at, size_t end)
{
    static const char *const keys[] = {"content", "reasoning_content"};
    json_object *merged = put_copy(self, holder, NULL, json_object_array_get_idx(messages, *at));
    json_object *all = json_put(&self->failed, merged, "tool_calls", json_object_new_array());
    buffer texts[COUNT_OF(keys)] = {0};
    for (; *at < end; ++*at) {
        json_object *message = json_object_array_get_idx(messages, *at);
        json_object *calls = json_member(message, "tool_calls");
        if (!calls)
            break;
        for (size_t i = 0; i < json_object_array_length(calls); i++)
            json_put(&self->failed, all, NULL,
                     json_object_get(json_object_array_get_idx(calls, i)));
        for (size_t i = 0; i < COUNT_OF(keys); i++)
            join(&texts[i], "\n\n", history_text(message, keys[i]));
    }
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (texts[i].length > 0 || texts[i].failed)
            json_put(&self->failed, merged, keys[i], json_string_of(&texts[i]));
        buffer_free(&texts[i]);
    }
    return merged;
}

/* Adds a message with calls, and the results from `at` on. Returns how many those were. */
static size_t add_round(builder *self, json_object *message, json_object *messages, size_t at,
                        size_t end)
{
    json_object *calls = json_member(message, "tool_calls");
    size_t count = json_object_array_length(calls), result_count = 0;
    while (at + result_count < end &&
           has_role(json_object_array_get_idx(messages, at + result_count), "tool"))
        result_count++;
    exchange *pairs = calloc(count, sizeof *pairs);
    json_object **results = calloc(result_count + 1, sizeof(json_object *));
    self->failed |= !pairs || !results;
    if (pairs && results) {
        for (size_t i = 0; i < count; i++)
            pairs[i].call = json_object_array_get_idx(calls, i);
        for (size_t i = 0; i < result_count; i++)
            results[i] = json_object_array_get_idx(messages, at + i);
        pair_up(self, pairs, count, results, result_count);
        bool goes_on = at + result_count < end;
        for (size_t i = 0; i < result_count; i++)
            goes_on |= results[i] != NULL;
        add_exchanges(self, message, pairs, count, goes_on);
        for (size_t i = 0; i < result_count; i++) {
            if (results[i])
                add_result(self, results[i], NULL);
        }
    }
    free(pairs);
    free(results);
    return result_count;
}

/* ---- The whole ---- */

/* Whether the last message will be a user's, and not one that joins a result. */
static bool ends_with_user(const builder *self, json_object *messages, size_t end)
{
    if (end == 0 || !has_role(json_object_array_get_idx(messages, end - 1), "user"))
        return false;
    for (; end > 0 && self->quirks->no_user_after_result && !self->plan->writes_calls; end--) {
        json_object *message = json_object_array_get_idx(messages, end - 1);
        if (has_role(message, "tool") || has_role(message, "assistant"))
            return has_role(message, "assistant");
    }
    return true;
}

/* Returns how many messages it took. */
static size_t add_opening(builder *self, json_object *messages, size_t end)
{
    const history_plan *plan = self->plan;
    bool hidden = self->quirks->no_system ||
                  (self->quirks->system_needs_user && !ends_with_user(self, messages, end));
    const char *guise = hidden ? "user" : NULL;
    size_t count = 0;
    for (; count < end && history_is_system(json_object_array_get_idx(messages, count)); count++) {
        json_object *message = json_object_array_get_idx(messages, count);
        if (count == 0 || !(self->quirks->one_system || plan->joins_systems))
            start_message(self, message, guise);
        join(&self->text, "\n\n", history_text(message, "content"));
    }
    if (plan->explains) {
        if (count == 0)
            start_message(self, NULL, guise ? guise : "system");
        buffer_append_string(&self->text, self->text.length > 0 ? "\n\n" : "");
        tool_text_instructions(&self->text, plan->format, plan->tools);
    }
    self->awaits_user = guise != NULL;
    return count;
}

json_object *history_adapt(json_object *messages, size_t count, const history_plan *plan,
                           baton_error *error)
{
    builder self = {.plan = plan, .quirks = plan->quirks, .messages = json_object_new_array()};
    json_object *merged = json_object_new_array();
    self.earlier_ids = json_object_new_object();
    self.failed = !self.messages || !merged || !self.earlier_ids;
    for (size_t at = add_opening(&self, messages, count); at < count && !self.failed;) {
        json_object *message = json_object_array_get_idx(messages, at);
        if (json_member(message, "tool_calls")) {
            message = merge_calls(&self, merged, messages, &at, count);
            at += message ? add_round(&self, message, messages, at, count) : 0;
            continue;
        }
        at++;
        if (has_role(message, "assistant")) {
            add_reply(&self, message);
        } else if (has_role(message, "tool")) {
            add_result(&self, message, NULL);
        } else if (has_role(message, "user") || self.quirks->one_system) {
            make_room_for_user(&self, message);
            join(&self.text, "\n\n", history_text(message, "content"));
        } else {
            add_as_it_is(&self, message);
        }
    }
    open_with_user(&self);
    if (!self.last && self.quirks->needs_message)
        start_message(&self, NULL, "user");
    end_message(&self);
    buffer_free(&self.text);
    json_object_put(self.earlier_ids);
    json_object_put(merged);
    if (!self.failed)
        return self.messages;
    json_object_put(self.messages);
    error_no_memory(error);
    return NULL;
}
