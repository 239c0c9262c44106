/* POST /completion and /infill. Each choice gathers what has not been sent yet; a stream sends it
 * with each piece of text, and a whole reply sends it once. */
#include "base/json_writer.h"
#include "server/api/common/generation.h"
#include "server/api/common/reply_json.h"
#include "server/api/llama/llama.h"

typedef struct {
    buffer text;
    buffer tokens; /* These two hold the items of JSON arrays. */
    buffer scores;
    uint32_t generated_tokens;
    baton_finish finish;
    buffer stop;
    bool has_new_line;
} choice;

typedef struct {
    const exchange *call;
    bool lists_tokens;
    size_t choice_count;
    choice choices[];
} reply;

static void write_list(buffer *out, const char *key, buffer *items)
{
    json_open_array(out, key);
    json_write_raw(out, NULL, items);
    json_close_array(out);
    buffer_truncate(items, 0);
}

static const char *stop_type(const choice *ended)
{
    if (ended->finish == BATON_FINISH_LENGTH)
        return "limit";
    return ended->stop.length > 0 ? "word" : "eos";
}

static void write_ending(const exchange *call, const choice *ended, const chat_prompt *prompt,
                         const chat_event *done, buffer *out)
{
    json_write_string(out, "model", exchange_model_name(call));
    reply_write_prompt(out, &call->request, prompt);
    json_write_bool(out, "has_new_line", ended->has_new_line);
    json_write_bool(out, "truncated", false);
    json_write_string(out, "stop_type", stop_type(ended));
    json_write_bytes(out, "stopping_word", ended->stop.bytes, ended->stop.length);
    json_write_integer(out, "tokens_cached", done->usage.cached_tokens);
    llama_write_settings("generation_settings", &call->request, out);
}

/* Each path, such as "timings/prompt_n", becomes a key. */
static void write_selection(json_object *paths, const buffer *whole, buffer *out)
{
    json_object *object = NULL;
    out->failed |= whole->failed || !json_parse(whole->bytes, whole->length, &object, NULL);
    json_open_object(out, NULL);
    for (size_t i = 0; object && i < json_object_array_length(paths); i++) {
        const char *path = json_object_get_string(json_object_array_get_idx(paths, i));
        json_object *value = NULL;
        if (json_pointer_getf(object, &value, "/%s", path) == 0)
            field_echo((field){.value = value, .key = path}, "null", out);
    }
    json_close_object(out);
    json_object_put(object);
}

static void write_object(reply *self, size_t index, const chat_event *cause, buffer *out)
{
    bool is_last = cause->kind == CHAT_EVENT_DONE;
    const chat_request *request = &self->call->request;
    const chat_prompt *prompt = &request->prompts[index / request->params.choices];
    choice *gathered = &self->choices[index];
    json_open_object(out, NULL);
    json_write_integer(out, "index", (int64_t)index);
    json_write_bytes(out, "content", gathered->text.bytes, gathered->text.length);
    out->failed |= gathered->text.failed || gathered->stop.failed;
    buffer_truncate(&gathered->text, 0);
    write_list(out, "tokens", &gathered->tokens);
    if (request->params.logprobs)
        write_list(out, "completion_probabilities", &gathered->scores);
    json_write_integer(out, "id_slot", self->call->has_slot ? (int64_t)self->call->slot : -1);
    json_write_bool(out, "stop", is_last);
    json_write_integer(out, "tokens_predicted", gathered->generated_tokens);
    json_write_integer(out, "tokens_evaluated", (int64_t)prompt->count);
    if (is_last)
        write_ending(self->call, gathered, prompt, cause, out);
    reply_write_measures(out, request, cause);
    json_close_object(out);
}

static void write_choice(reply *self, size_t index, const chat_event *cause, buffer *out)
{
    bool streamed = self->call->request.streamed;
    field paths = field_member(&self->call->body, "response_fields");
    buffer_append_string(out, streamed ? "data: " : "");
    if (cause->kind == CHAT_EVENT_DONE && field_length(paths) > 0) {
        buffer whole = {0};
        write_object(self, index, cause, &whole);
        write_selection(paths.value, &whole, out);
        buffer_free(&whole);
    } else {
        write_object(self, index, cause, out);
    }
    buffer_append_string(out, streamed ? "\n\n" : "");
}

static void write_choices(reply *self, const chat_event *done, buffer *out)
{
    bool as_array = self->choice_count > 1 && !self->call->request.streamed;
    if (as_array)
        json_open_array(out, NULL);
    for (size_t i = 0; i < self->choice_count; i++)
        write_choice(self, i, done, out);
    if (as_array)
        json_close_array(out);
}

static void write_event(void *state, const chat_event *event, buffer *out)
{
    reply *self = state;
    const chat_request *request = &self->call->request;
    choice *gathered = &self->choices[event->choice];
    if (event->kind == CHAT_EVENT_TOKEN) {
        gathered->generated_tokens++;
        if (self->lists_tokens)
            json_write_integer(&gathered->tokens, NULL, event->token.token);
        if (request->params.logprobs && request->params.sampled_logprobs)
            reply_write_chance(&gathered->scores, request->model->engine, event);
        else if (request->params.logprobs)
            reply_write_score(&gathered->scores, request->model->engine, event, true);
    } else if (event->kind == CHAT_EVENT_TEXT) {
        buffer_append(&gathered->text, event->text, event->text_length);
        gathered->has_new_line |= memchr(event->text, '\n', event->text_length) != NULL;
        if (request->streamed)
            write_choice(self, event->choice, event, out);
    } else if (event->kind == CHAT_EVENT_PROGRESS) {
        write_choice(self, event->choice, event, out);
    } else if (event->kind == CHAT_EVENT_CHOICE_END) {
        gathered->finish = event->finish;
        if (event->stop)
            buffer_append(&gathered->stop, event->stop, event->stop_length);
    } else if (event->kind == CHAT_EVENT_DONE) {
        write_choices(self, event, out);
    }
}

static void write_stream_error(void *state, buffer *out)
{
    const reply *self = state;
    buffer_append_string(out, "data: ");
    llama_write_error(self->call, out);
    buffer_append_string(out, "\n\n");
}

static void reply_free(void *state)
{
    reply *self = state;
    for (choice *at = self->choices; at < self->choices + self->choice_count; at++) {
        buffer_free(&at->text);
        buffer_free(&at->tokens);
        buffer_free(&at->scores);
        buffer_free(&at->stop);
    }
}

static bool start(exchange *call)
{
    static const reply_format format = {
        .stream_type = EVENT_STREAM,
        .state_bytes = sizeof(reply),
        .choice_bytes = sizeof(choice),
        .write_event = write_event,
        .write_heartbeat = generation_write_comment,
        .write_stream_error = write_stream_error,
        .free_state = reply_free,
    };
    size_t count = chat_request_choices(&call->request);
    bool asked = json_object_get_boolean(json_member(call->body.value, "return_tokens"));
    reply first = {
        .call = call, .lists_tokens = asked || call->request.streamed, .choice_count = count};
    return generation_start(call, &format, &first);
}

bool llama_completion(exchange *call)
{
    return llama_read_completion(call) && start(call);
}

bool llama_infill(exchange *call)
{
    return llama_read_infill(call) && start(call);
}
