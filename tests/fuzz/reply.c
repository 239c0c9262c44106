/* An input is a model's reply, after three bytes that choose its format of calls, its format of
 * reasoning and where it starts. In the reply the bytes below 32 stand for the formats' markers, so
 * that one input means something in every format.
 *
 * It must be read alike in any pieces, and a reply that the grammar allows must be understood. */
#include <stdio.h>

#include "base/json_reader.h"
#include "base/json_writer.h"
#include "base/utf8.h"
#include "chat/reader.h"
#include "chat/reply/parser.h"
#include "engine/engine.h"
#include "fuzz/support/running.h"
#include "text/grammar/grammar.h"

#define CHOOSING_BYTES 3
#define FIRST_MARKER 14 /* After the usual whitespace. */
#define MOST_FORMATS 32

/* In one the markers are control tokens, and in the other they are text. */
typedef struct {
    chat_model model;
    token_index *index;
    tool_format calls[MOST_FORMATS];
    reasoning_format reasonings[MOST_FORMATS];
} speaker;

static speaker speakers[2];
static size_t call_count, reasoning_count;
static chat_callable tools[] = {{.name = "get"}, {.name = "get_all"}, {"run", .free_text = true}};

static void speaker_open(speaker *self, const char *name)
{
    path_text path = data_path(name);
    baton_options options = small_options(path.text);
    baton_engine *engine;
    require(baton_open(&options, &engine, NULL) == BATON_OK);
    chat_model_open(&self->model, engine);
    self->index = token_index_create(engine->config.model->tokenizer);
    require(self->index);
    for (call_count = 0; tool_formats[call_count]; call_count++)
        self->calls[call_count] = *tool_formats[call_count];
    self->calls[call_count++] = generic_format;
    for (size_t i = 0; i < call_count; i++)
        require(marked_tool_format(engine, &self->model.memory, &self->calls[i]));
    for (reasoning_count = 0; reasoning_formats[reasoning_count].clue; reasoning_count++) {
        self->reasonings[reasoning_count] = reasoning_formats[reasoning_count];
        require(marked_reasoning_format(engine, &self->model.memory,
                                        &self->reasonings[reasoning_count]));
    }
}

void target_open(void)
{
    speaker_open(&speakers[0], "marker-model");
    speaker_open(&speakers[1], "chat-model");
    json_object *schemas = json_read_object(data_path("tools.json").text, NULL);
    require(schemas);
    for (size_t i = 0; i < COUNT_OF(tools); i++)
        tools[i].parameters = json_object_get(json_member(schemas, tools[i].name));
    json_object_put(schemas);
}

/* ---- From the input to tokens ---- */

static void pattern_spell(buffer *out, const char *pattern, const char *name)
{
    for (; pattern && *pattern; pattern++) {
        if (*pattern == SLOT_NAME || *pattern == SLOT_ID)
            buffer_append_string(out, *pattern == SLOT_NAME ? name : "0");
        else if (!strchr(SLOTS "\xFF\xFE", *pattern))
            buffer_append_byte(out, *pattern);
    }
}

static void reply_spell(buffer *out, const tool_format *calls, const reasoning_format *frame,
                        slice input)
{
    const call_opening *first = &calls->openings[0], *second = &calls->openings[1];
    /* clang-format off */
    const char *const markers[] = {
        first->trigger, first->head, second->trigger, second->head, calls->tail, calls->next,
        calls->close, calls->quote, calls->before_key, calls->after_key, calls->after_string_key,
        calls->after_value, frame->open, frame->close, frame->resume, frame->answer_open,
        frame->remark_open, frame->answer_close,
    };
    /* clang-format on */
    const char *name = tools[0].name;
    for (size_t i = 0; i < input.length; i++) {
        uint8_t byte = (uint8_t)input.bytes[i];
        if (byte > 0 && byte <= COUNT_OF(tools))
            name = tools[byte - 1].name;
        else if (byte == '\b' && out->length > 0)
            buffer_truncate(out, out->length - 1);
        else if (byte >= FIRST_MARKER && byte < FIRST_MARKER + COUNT_OF(markers))
            pattern_spell(out, markers[byte - FIRST_MARKER], name);
        else
            buffer_append_byte(out, (char)byte);
    }
}

typedef struct {
    const speaker *voice;
    chat_request request;
    baton_token *tokens;
    size_t count;
} script;

static slice token_text(const script *reply, size_t at, bool *is_control)
{
    const tokenizer *words = reply->voice->index->words;
    slice text;
    text.bytes = tokenizer_bytes(words, reply->tokens[at], &text.length);
    *is_control = tokenizer_kind(words, reply->tokens[at]) == TOKEN_CONTROL;
    return text;
}

/* ---- Reading ---- */

typedef struct {
    buffer events; /* Neighbours of one kind are joined. */
    chat_event_kind last;
    buffer arguments;
    bool misread; /* A call was broken, or its arguments are no object. */
    bool cut;
} hearing;

static void hear(void *context, chat_event_kind kind, slice text, const chat_callable *tool)
{
    hearing *heard = context;
    if (kind != heard->last || kind == CHAT_EVENT_CALL_START)
        buffer_printf(&heard->events, "\n<%d %s>", kind,
                      kind == CHAT_EVENT_CALL_START ? tool->name : "");
    heard->last = kind;
    buffer_append(&heard->events, text.bytes, text.length);
    if (kind == CHAT_EVENT_CALL_ARGUMENTS)
        buffer_append(&heard->arguments, text.bytes, text.length);
    if (kind != CHAT_EVENT_CALL_END)
        return;
    const char *arguments = buffer_string(&heard->arguments);
    heard->misread |= arguments[0] != '{' || !is_json(arguments, heard->arguments.length);
    buffer_truncate(&heard->arguments, 0);
}

/* In pieces of about `size` tokens. */
static hearing read_pieces(const script *reply, uint32_t size, random_source *random)
{
    hearing heard = {.last = CHAT_EVENT_TOKEN};
    reply_parser parser;
    reply_parser_init(&parser, &reply->request.reading, hear, &heard);
    buffer piece = {0};
    for (size_t i = 0; i < reply->count; i++) {
        bool is_control;
        slice text = token_text(reply, i, &is_control);
        if (!utf8_continues(text.bytes[0]) && random_below(random, size) == 0) {
            require(reply_parser_feed(&parser, slice_of(&piece)));
            buffer_truncate(&piece, 0);
        }
        if (is_control)
            marked_append_token(&piece, text.bytes, text.length);
        else
            buffer_append(&piece, text.bytes, text.length);
    }
    require(reply_parser_feed(&parser, slice_of(&piece)));
    heard.misread |= parser.place == PARSER_BROKEN;
    heard.cut = reply_parser_finish(&parser);
    reply_parser_free(&parser);
    buffer_free(&piece);
    buffer_free(&heard.arguments);
    return heard;
}

/* As the server does, with stops. */
static void read_tokens(const script *reply)
{
    chat_reader *reader = chat_reader_open(&reply->request, NULL);
    require(reader);
    size_t ends = 0;
    for (size_t i = 0; i <= reply->count; i++) {
        chat_event event = {.kind = CHAT_EVENT_CHOICE_END, .token = {.token = -1}};
        if (i < reply->count) {
            bool is_control;
            size_t length = token_text(reply, i, &is_control).length;
            event = (chat_event){.kind = CHAT_EVENT_TOKEN,
                                 .token.token = reply->tokens[i],
                                 .hidden_bytes = is_control ? length : 0};
        }
        require(chat_reader_take(reader, &event));
        while (chat_reader_next(reader, &event)) {
            require(ends == 0 && is_utf8(event.text, event.text_length));
            ends += event.kind == CHAT_EVENT_CHOICE_END;
        }
    }
    require(ends == 1);
    chat_reader_close(reader);
}

static bool is_allowed(script *reply)
{
    chat_demands demands = {.output = &(chat_output){0}, .thinking_budget = -1};
    require(chat_request_demand(&reply->request, &demands, NULL));
    grammar *rules = grammar_compile(&reply->request.params.grammar, reply->voice->index, NULL);
    require(rules);
    grammar_cursor at = grammar_start(rules, TOKEN_NONE);
    size_t taken = 0;
    while (taken < reply->count && grammar_advance(rules, &at, reply->tokens[taken]))
        taken++;
    grammar_free(rules);
    return taken == reply->count;
}

static void show(const char *label, const buffer *text)
{
    buffer escaped = {0};
    json_escape(&escaped, buffer_string(text), text->length, false);
    fprintf(stderr, "%s: %s\n", label, buffer_string(&escaped));
    buffer_free(&escaped);
}

static void check(script *reply, const buffer *text, random_source *random)
{
    hearing whole = read_pieces(reply, UINT32_MAX, random);
    for (uint32_t size = 1; size <= 8; size *= 8) {
        hearing pieces = read_pieces(reply, size, random);
        bool same = pieces.cut == whole.cut && pieces.events.length == whole.events.length &&
                    memcmp(buffer_string(&pieces.events), buffer_string(&whole.events),
                           whole.events.length) == 0;
        if (!same) {
            show("the reply", text);
            show("read whole", &whole.events);
            show("read in pieces", &pieces.events);
        }
        require(same);
        buffer_free(&pieces.events);
    }
    /* Most inputs are misread, and compiling costs far more than the rest. */
    if (whole.misread && random_below(random, 4) == 0 && is_allowed(reply)) {
        show("the reply", text);
        show("read whole", &whole.events);
        require(!"what the grammar allows is understood");
    }
    buffer_free(&whole.events);
    read_tokens(reply);
}

void target_run(const char *bytes, size_t length)
{
    static const baton_token run[] = {'!', '?'};
    static const baton_stop stops[] = {{"Stop", .length = 4}, {.tokens = run, .length = 2}};
    if (length < CHOOSING_BYTES)
        return;
    const uint8_t *choice = (const uint8_t *)bytes;
    const speaker *voice = &speakers[choice[2] >> 3 & 1];
    const reasoning_format *frame = &voice->reasonings[choice[1] % (reasoning_count + 1)];
    script reply = {.voice = voice};
    chat_request_init(&reply.request, &voice->model);
    reply.request.prompt_count = 1;
    reply.request.streamed = choice[2] >> 4 & 1;
    reply.request.params.stops = stops;
    reply.request.params.stop_count = COUNT_OF(stops);
    reply.request.reading = (chat_reading){
        .reasoning = frame->clue ? frame : NULL,
        .reasoning_end = -1,
        .calls = &voice->calls[choice[0] % call_count],
        .tools = tools,
        .tool_count = COUNT_OF(tools),
        .start = frame->clue ? (choice[2] & 7) % (READING_IN_ANSWER + 1) : READING_FRESH,
    };
    buffer text = {0};
    reply_spell(&text, reply.request.reading.calls, frame,
                slice_from((slice){bytes, length}, CHOOSING_BYTES));
    baton_text source = {buffer_string(&text), text.length, .parse_special = true};
    require(baton_tokenize(voice->model.engine, &source, &reply.tokens, &reply.count, NULL) ==
            BATON_OK);
    random_source random = random_for(bytes, length);
    check(&reply, &text, &random);
    baton_free(reply.tokens);
    buffer_free(&text);
    chat_request_free(&reply.request);
}
