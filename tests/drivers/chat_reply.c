/* Reads scripted replies as the server would read a model's:
 *
 *     chat_reply MODEL TEMPLATE-SOURCE < requests
 *
 * Each line is a chat or Responses request, or one of the "protocol" that it names. The reply's
 * text is in "reply", and "cut": true ends it by the length limit; with none, only the prompt is
 * made. Each gets one line back; replying.py writes and reads them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_writer.h"
#include "base/numeric.h"
#include "chat/reader.h"
#include "chat/reply/parser.h"
#include "engine/engine.h"
#include "server/api/anthropic/anthropic.h"
#include "server/api/ollama/ollama.h"
#include "server/api/openai/openai.h"
#include "server/api/responses/responses.h"
#include "support/testing.h"
#include "text/grammar/grammar.h"

#define CUTTINGS 8

static const char *const kinds[] = {
    [CHAT_EVENT_TEXT] = "text",       [CHAT_EVENT_REASONING] = "reasoning",
    [CHAT_EVENT_CALL_START] = "call", [CHAT_EVENT_CALL_ARGUMENTS] = "arguments",
    [CHAT_EVENT_CALL_END] = "end",    [CHAT_EVENT_CHOICE_END] = "finish",
};

typedef struct {
    const chat_request *request;
    baton_token *tokens;
    size_t count;
} script;

static void write_event(buffer *out, chat_event_kind kind, const char *text, size_t length)
{
    json_open_array(out, NULL);
    json_write_string(out, NULL, kinds[kind]);
    json_write_bytes(out, NULL, text, length);
    json_close_array(out);
}

static slice token_text(const script *reply, size_t at, bool *is_control)
{
    const tokenizer *words = reply->request->model->engine->config.model->tokenizer;
    slice text;
    text.bytes = tokenizer_bytes(words, reply->tokens[at], &text.length);
    *is_control = tokenizer_kind(words, reply->tokens[at]) == TOKEN_CONTROL;
    return text;
}

static void drain(chat_reader *reader, buffer *out)
{
    for (chat_event event; chat_reader_next(reader, &event);) {
        const char *label = event.kind == CHAT_EVENT_CALL_START ? event.call.name : NULL;
        if (event.kind == CHAT_EVENT_CHOICE_END && event.finish == BATON_FINISH_LENGTH)
            label = "cut";
        else if (event.kind == CHAT_EVENT_CHOICE_END && event.finish == BATON_FINISH_STOP)
            label = event.stop ? event.stop : "tokens";
        else if (event.wants_tools)
            label = "tools";
        if (event.kind != CHAT_EVENT_TOKEN)
            write_event(out, event.kind, label ? label : event.text,
                        label ? strlen(label) : event.text_length);
    }
}

static void read_tokens(const script *reply, bool cut, buffer *out)
{
    baton_error error;
    chat_reader *reader = chat_reader_open(reply->request, &error);
    require(reader);
    json_open_array(out, "events");
    for (size_t i = 0; i <= reply->count; i++) {
        chat_event event = {.kind = CHAT_EVENT_CHOICE_END,
                            .token = {.token = -1},
                            .finish = cut ? BATON_FINISH_LENGTH : BATON_FINISH_END_TOKEN};
        if (i < reply->count) {
            bool is_control;
            size_t length = token_text(reply, i, &is_control).length;
            event = (chat_event){.kind = CHAT_EVENT_TOKEN,
                                 .token.token = reply->tokens[i],
                                 .hidden_bytes = is_control ? length : 0};
        }
        require(chat_reader_take(reader, &event));
        drain(reader, out);
    }
    json_close_array(out);
    chat_event done = {0};
    chat_reader_count(reader, &done);
    json_write_integer(out, "reasoning_tokens", done.reasoning_tokens);
    chat_reader_close(reader);
}

static void hear(void *context, chat_event_kind kind, slice text, const chat_callable *tool)
{
    buffer shown = {0};
    for (slice piece; text.length > 0;) {
        if (!marked_take(&text, &piece))
            buffer_append(&shown, piece.bytes, piece.length);
    }
    buffer_append_string(&shown, kind == CHAT_EVENT_CALL_START ? tool->name : "");
    write_event(context, kind, buffer_string(&shown), shown.length);
    buffer_free(&shown);
}

/* Gives the parser pieces of about `size` tokens, each of which ends with a whole character. */
static void read_pieces(const script *reply, uint32_t size, random_source *random, buffer *out)
{
    reply_parser parser;
    reply_parser_init(&parser, &reply->request->reading, hear, out);
    json_open_array(out, NULL);
    buffer piece = {0};
    bool reasoned = false;
    for (size_t i = 0; i < reply->count; i++) {
        bool is_control;
        slice text = token_text(reply, i, &is_control);
        if ((text.bytes[0] & 0xC0) != 0x80 && random_below(random, size) == 0) {
            require(reply_parser_feed(&parser, slice_of(&piece)));
            buffer_truncate(&piece, 0);
        }
        bool closes = !reasoned && reply->tokens[i] == reply->request->reading.reasoning_end;
        reasoned |= closes;
        (is_control || closes ? marked_append_token(&piece, text.bytes, text.length)
                              : buffer_append(&piece, text.bytes, text.length));
    }
    require(reply_parser_feed(&parser, slice_of(&piece)));
    reply_parser_finish(&parser);
    json_close_array(out);
    reply_parser_free(&parser);
    buffer_free(&piece);
}

/* Whether the request's grammar, if it has one, lets the model generate the reply and end there. */
static bool is_allowed(const script *reply)
{
    const chat_request *request = reply->request;
    if (!request->params.grammar.text)
        return true;
    baton_error error;
    token_index *index = token_index_create(request->model->engine->config.model->tokenizer);
    require(index);
    grammar *rules = grammar_compile(&request->params.grammar, index, &error);
    if (!rules)
        fprintf(stderr, "%s\n%s", error.message, request->params.grammar.text);
    require(rules);
    grammar_cursor at = grammar_start(rules, TOKEN_NONE);
    bool allowed = true;
    for (size_t i = 0; allowed && i < reply->count; i++)
        allowed = grammar_advance(rules, &at, reply->tokens[i]);
    grammar_free(rules);
    token_index_free(index);
    return allowed && at.complete;
}

static void write_tokens(buffer *out, const char *key, const baton_token *tokens, size_t count)
{
    json_open_array(out, key);
    for (size_t i = 0; i < count; i++)
        json_write_integer(out, NULL, tokens[i]);
    json_close_array(out);
}

static void write_prompt(const chat_prompt *prompt, buffer *out)
{
    json_write_bytes(out, "prompt", prompt->text, prompt->text_length);
    write_tokens(out, "prompt_tokens", prompt->tokens, prompt->count);
}

static bool read_request(exchange *call)
{
    field protocol = field_member(&call->body, "protocol");
    if (field_equals(protocol, "anthropic"))
        return anthropic_read_request(call, &(clearing){0});
    if (field_equals(protocol, "ollama"))
        return ollama_read_chat(call);
    return json_member(call->body.value, "input") ? responses_read_request(call)
                                                  : openai_read_chat(call, &(openai_options){0});
}

static void answer(exchange *call, random_source *random, buffer *out)
{
    const chat_request *request = &call->request;
    json_object *body = call->body.value;
    baton_text text = {.bytes = json_member_string(body, "reply"),
                       .length = (size_t)json_object_get_string_len(json_member(body, "reply")),
                       .parse_special = true};
    /* Text that the model spells out, though there is a token for it. */
    const char *quoted = json_member_string(body, "quoted");
    const char *at = quoted ? strstr(text.bytes, quoted) : NULL;
    baton_range plain = {0};
    if (at) {
        plain =
            (baton_range){(size_t)(at - text.bytes), (size_t)(at - text.bytes) + strlen(quoted)};
        text.plain = &plain;
        text.plain_count = 1;
    }
    script reply = {.request = request};
    require(baton_tokenize(request->model->engine, &text, &reply.tokens, &reply.count,
                           &call->error) == BATON_OK);
    json_write_string(out, "format", request->reading.calls ? request->reading.calls->name : NULL);
    write_prompt(request->prompts, out);
    json_write_string(out, "grammar", request->params.grammar.text);
    json_write_bool(out, "allowed", is_allowed(&reply));
    read_tokens(&reply, json_object_get_boolean(json_member(body, "cut")), out);
    json_open_array(out, "cuttings");
    for (uint32_t i = 0; i < CUTTINGS; i++)
        read_pieces(&reply, 2U << i, random, out);
    json_close_array(out);
    baton_free(reply.tokens);
}

int main(int count, char **arguments)
{
    require(count == 3);
    baton_options options;
    baton_options_init(&options);
    options.model_path = arguments[1];
    options.chat_template = arguments[2];
    options.threads = 1;
    options.kv_tokens = 256;
    baton_engine *engine;
    baton_error error;
    require(baton_open(&options, &engine, &error) == BATON_OK);
    loaded_model loaded = {0};
    chat_model_open(&loaded.model, engine);
    random_source random = {1};
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, stdin)) > 0;) {
        exchange call = {.loaded = &loaded, .body.error = &call.error};
        chat_request_init(&call.request, &loaded.model);
        require(json_parse(line, (size_t)length, &call.body.value, &error));
        buffer out = {0};
        json_open_object(&out, NULL);
        if (!read_request(&call))
            json_write_string(&out, "error", call.error.message);
        else if (json_member(call.body.value, "reply"))
            answer(&call, &random, &out);
        else
            write_prompt(call.request.prompts, &out);
        json_close_object(&out);
        puts(buffer_string(&out));
        fflush(stdout);
        buffer_free(&out);
        chat_request_free(&call.request);
        json_object_put(call.body.value);
    }
    free(line);
    chat_model_close(&loaded.model);
    baton_close(engine);
    return 0;
}
