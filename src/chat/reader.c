#include "chat/reader.h"

#include <stdlib.h>

#include "base/json_reader.h"
#include "base/numeric.h"
#include "base/utf8.h"
#include "chat/reply/call_id.h"
#include "chat/reply/parser.h"
#include "sample/stop.h"

typedef struct {
    baton_token token;
    size_t hidden_bytes;
} held_token;

typedef struct {
    chat_reader *reader;
    size_t index;
    bool ended;
    bool stopped; /* By a stop that the engine does not know... */
    bool limited; /* ...or by the request's line limits. */
    uint32_t token_count;
    line_state lines;
    const baton_stop *stop;
    stop_matcher *strings; /* Each is made when it is first needed. */
    stop_matcher *runs;
    held_token *held; /* They may be the start of a run that stops. */
    size_t held_count;
    size_t held_capacity;
    buffer character; /* The bytes of one that is unfinished. */
    reply_parser parser;
    bool shows_reasoning; /* Its opening tag has gone into the text, and its closing one has not. */
    size_t calls;         /* That are whole. */
    chat_call call;
    buffer arguments; /* Of that call, until it is whole. */
} choice_reader;

struct chat_reader {
    const chat_request *request;
    bool parses;
    baton_stop *stops; /* The strings, and then the runs of tokens. */
    stop_set *strings;
    stop_set *runs;
    chat_event *events; /* Their texts lie in `text`, one after another. */
    size_t event_count;
    size_t event_capacity;
    size_t events_read;
    buffer text;
    size_t text_read;
    buffer scratch;
    bool has_stopped;          /* A choice, so that the engine's count of tokens is too high. */
    uint32_t generated_tokens; /* Up to the end of each choice. */
    uint32_t reasoning_tokens;
    size_t choice_count;
    choice_reader choices[];
};

/* ---- The queue ---- */

static void add_event(choice_reader *choice, chat_event event)
{
    chat_reader *reader = choice->reader;
    event.choice = choice->index;
    if (array_reserve(&reader->events, &reader->event_capacity, reader->event_count + 1,
                      sizeof event))
        reader->events[reader->event_count++] = event;
    else
        reader->text.failed = true;
}

/* Makes an event of the queue's text from `start` on. */
static void add_text_from(choice_reader *choice, chat_event_kind kind, size_t start)
{
    chat_reader *reader = choice->reader;
    size_t length = reader->text.length - start;
    chat_event *last = reader->event_count > 0 ? &reader->events[reader->event_count - 1] : NULL;
    if (last && last->kind == kind)
        last->text_length += length;
    else if (length > 0)
        add_event(choice, (chat_event){.kind = kind, .text_length = length, .call = choice->call});
}

/* Leaves out control tokens. */
static void add_text(choice_reader *choice, chat_event_kind kind, slice text)
{
    buffer *out = &choice->reader->text;
    size_t start = out->length;
    for (slice piece; text.length > 0;) {
        if (!marked_take(&text, &piece))
            buffer_append(out, piece.bytes, piece.length);
    }
    add_text_from(choice, kind, start);
}

bool chat_reader_next(chat_reader *reader, chat_event *event)
{
    if (reader->events_read == reader->event_count)
        return false;
    *event = reader->events[reader->events_read++];
    event->more = reader->events_read < reader->event_count;
    event->text = buffer_string(&reader->text) + reader->text_read;
    reader->text_read += event->text_length;
    return true;
}

/* ---- The answer and its stops ---- */

static bool have_matcher(choice_reader *choice, stop_matcher **matcher, const stop_set *set)
{
    chat_reader *reader = choice->reader;
    if (!*matcher)
        *matcher = stop_matcher_create(set);
    if (*matcher)
        stop_matcher_mute(*matcher, choice->token_count <= reader->request->params.min_tokens);
    reader->text.failed |= !*matcher;
    return *matcher != NULL;
}

static void match_strings(choice_reader *choice, slice piece, bool hidden, buffer *out)
{
    chat_reader *reader = choice->reader;
    if (choice->stop || !have_matcher(choice, &choice->strings, reader->strings))
        return;
    if ((hidden ? stop_matcher_push_hidden : stop_matcher_push)(choice->strings, 0, piece.bytes,
                                                                piece.length, out))
        choice->stop = &reader->stops[stop_matcher_matched(choice->strings)];
}

static void add_answer(choice_reader *choice, slice text)
{
    size_t start = choice->reader->text.length;
    for (slice piece; text.length > 0;) {
        bool hidden = marked_take(&text, &piece);
        match_strings(choice, piece, hidden, &choice->reader->text);
    }
    add_text_from(choice, CHAT_EVENT_TEXT, start);
    choice->stopped |= choice->stop != NULL;
}

/* A stop does not reach across a call. */
static void end_answer(choice_reader *choice)
{
    size_t start = choice->reader->text.length;
    if (choice->strings)
        stop_matcher_finish(choice->strings, &choice->reader->text);
    add_text_from(choice, CHAT_EVENT_TEXT, start);
    stop_matcher_free(choice->strings);
    choice->strings = NULL;
}

static void show_reasoning(choice_reader *choice, bool shown)
{
    const char *tag = shown ? "<think>\n" : "\n</think>\n\n";
    if (choice->shows_reasoning != shown)
        add_text(choice, CHAT_EVENT_TEXT, slice_of_string(tag));
    choice->shows_reasoning = shown;
}

/* ---- Calls ---- */

static void add_call_event(choice_reader *choice, chat_event_kind kind)
{
    add_event(choice, (chat_event){.kind = kind, .call = choice->call});
}

static void start_call(choice_reader *choice, const chat_callable *tool)
{
    end_answer(choice);
    choice->call =
        (chat_call){.index = choice->calls, .name = tool->name, .free_text = tool->free_text};
    call_id_draw(choice->call.id);
}

static void release_call(choice_reader *choice)
{
    slice arguments = slice_of(&choice->arguments);
    json_object *parsed = NULL;
    if (choice->call.free_text && json_parse(arguments.bytes, arguments.length, &parsed, NULL)) {
        json_object *input = json_member(parsed, "input");
        arguments =
            (slice){json_object_get_string(input), (size_t)json_object_get_string_len(input)};
    }
    add_call_event(choice, CHAT_EVENT_CALL_START);
    add_text(choice, CHAT_EVENT_CALL_ARGUMENTS, arguments);
    json_object_put(parsed);
    choice->reader->text.failed |= choice->arguments.failed;
    buffer_free(&choice->arguments);
}

static void hear(void *context, chat_event_kind kind, slice text, const chat_callable *tool)
{
    choice_reader *choice = context;
    chat_reasoning_place place = choice->reader->request->reasoning_place;
    bool as_text = kind == CHAT_EVENT_REASONING && place == CHAT_REASONING_IN_TEXT;
    if (choice->stop || (kind == CHAT_EVENT_REASONING && place == CHAT_REASONING_HIDDEN))
        return;
    show_reasoning(choice, as_text);
    if (kind == CHAT_EVENT_TEXT) {
        add_answer(choice, text);
    } else if (kind == CHAT_EVENT_CALL_START) {
        start_call(choice, tool);
    } else if (kind == CHAT_EVENT_CALL_END) {
        release_call(choice);
        add_call_event(choice, kind);
        choice->calls++;
    } else if (kind == CHAT_EVENT_CALL_ARGUMENTS) {
        buffer_append(&choice->arguments, text.bytes, text.length);
    } else {
        add_text(choice, as_text ? CHAT_EVENT_TEXT : kind, text);
    }
}

/* ---- Tokens ---- */

static slice token_bytes(const chat_reader *reader, baton_token token)
{
    slice result;
    result.bytes = baton_token_bytes(reader->request->model->engine, token, &result.length);
    return result;
}

/* Parses the bytes that wait for the end of their character, but for the last `kept`. */
static void parse_characters(choice_reader *choice, size_t kept, slice control)
{
    buffer *text = &choice->reader->scratch;
    buffer *waiting = &choice->character;
    buffer_truncate(text, 0);
    if (waiting->length > 0) {
        utf8_append_mended(text, waiting->bytes, waiting->length - kept);
        memmove(waiting->bytes, waiting->bytes + waiting->length - kept, kept);
        buffer_truncate(waiting, kept);
    }
    if (control.length > 0)
        marked_append_token(text, control.bytes, control.length);
    choice->reader->text.failed |=
        !reply_parser_feed(&choice->parser, slice_of(text)) || text->failed || waiting->failed;
}

static void parse_token(choice_reader *choice, held_token token)
{
    chat_reader *reader = choice->reader;
    slice bytes = token_bytes(reader, token.token);
    bool was_reasoning = choice->parser.place == PARSER_IN_REASONING;
    bool closes = was_reasoning && token.token == reader->request->reading.reasoning_end;
    /* A lone space is all hidden too, at the start of a text. */
    if (closes || (token.hidden_bytes == bytes.length && bytes.length > 1)) {
        parse_characters(choice, 0, bytes);
    } else {
        buffer *waiting = &choice->character;
        buffer_append(waiting, bytes.bytes + token.hidden_bytes, bytes.length - token.hidden_bytes);
        parse_characters(choice, utf8_unfinished_length(buffer_string(waiting), waiting->length),
                         (slice){0});
    }
    reader->reasoning_tokens += was_reasoning || choice->parser.place == PARSER_IN_REASONING;
}

static void parse_held(choice_reader *choice, size_t count)
{
    if (count == 0)
        return;
    for (size_t i = 0; i < count; i++)
        parse_token(choice, choice->held[i]);
    choice->held_count -= count;
    memmove(choice->held, choice->held + count, choice->held_count * sizeof *choice->held);
}

/* The matcher of runs gets a byte for each token, so the bytes that it releases count tokens. */
static void hold_token(choice_reader *choice, const chat_event *event)
{
    chat_reader *reader = choice->reader;
    if (!have_matcher(choice, &choice->runs, reader->runs) ||
        !array_reserve(&choice->held, &choice->held_capacity, choice->held_count + 1,
                       sizeof *choice->held)) {
        reader->text.failed = true;
        return;
    }
    choice->held[choice->held_count++] = (held_token){event->token.token, event->hidden_bytes};
    buffer_truncate(&reader->scratch, 0);
    bool stops = stop_matcher_push(choice->runs, event->token.token, ".", 1, &reader->scratch);
    parse_held(choice, reader->scratch.length);
    if (stops) {
        choice->held_count = 0;
        choice->stopped = true;
    }
}

static void choice_free(choice_reader *choice)
{
    stop_matcher_free(choice->strings);
    stop_matcher_free(choice->runs);
    free(choice->held);
    buffer_free(&choice->character);
    buffer_free(&choice->arguments);
    reply_parser_free(&choice->parser);
}

/* `last` is the engine's end, or the token that completed a stop of this reader's. */
static void end_choice(choice_reader *choice, const chat_event *last)
{
    chat_reader *reader = choice->reader;
    bool cut = false;
    if (reader->parses) {
        parse_held(choice, choice->held_count);
        parse_characters(choice, 0, (slice){0});
        cut = reply_parser_finish(&choice->parser) && !choice->stop;
        show_reasoning(choice, false);
        end_answer(choice);
    }
    slice stop = choice->stop ? (slice){choice->stop->bytes, choice->stop->length}
                              : (slice){last->stop, last->stop_length};
    if (reader->request->shows_stop)
        add_text(choice, CHAT_EVENT_TEXT, stop);
    baton_finish finish = choice->stopped ? BATON_FINISH_STOP : last->finish;
    if (cut || choice->limited)
        finish = BATON_FINISH_LENGTH;
    reader->has_stopped |= choice->stopped || choice->limited;
    add_event(choice, (chat_event){
                          .kind = CHAT_EVENT_CHOICE_END,
                          .finish = finish,
                          .wants_tools = choice->calls > 0 && finish != BATON_FINISH_LENGTH,
                          .stop = stop.bytes,
                          .stop_length = stop.length,
                      });
    choice_free(choice);
    *choice = (choice_reader){.ended = true};
}

bool chat_reader_take(chat_reader *reader, const chat_event *event)
{
    choice_reader *choice = &reader->choices[event->choice];
    bool ends = event->kind == CHAT_EVENT_CHOICE_END;
    reader->event_count = reader->events_read = reader->text_read = 0;
    buffer_truncate(&reader->text, 0);
    if (choice->ended)
        return true;
    if (event->token.token >= 0) {
        chat_event token = *event;
        token.kind = CHAT_EVENT_TOKEN;
        token.text_length = 0;
        token.is_end = ends;
        if (ends)
            token.hidden_bytes = token_bytes(reader, event->token.token).length;
        reader->generated_tokens++;
        choice->token_count++;
        add_event(choice, token);
    }
    if (!reader->parses) {
        slice text = {event->text, event->text_length};
        choice->limited =
            line_limits_reached(&reader->request->lines, &choice->lines, text.bytes, &text.length);
        add_text(choice, CHAT_EVENT_TEXT, text);
    } else if (!ends) {
        hold_token(choice, event);
    }
    if (ends || choice->stopped || choice->limited)
        end_choice(choice, event);
    return !reader->text.failed;
}

bool chat_reader_has_ended(const chat_reader *reader, size_t choice)
{
    return reader->choices[choice].ended;
}

void chat_reader_count(const chat_reader *reader, chat_event *event)
{
    event->reasoning_tokens = reader->reasoning_tokens;
    baton_usage *usage = &event->usage;
    if (!reader->has_stopped || usage->generated_tokens <= reader->generated_tokens)
        return;
    /* Which of them were guesses is not known, so as many as possible are taken to have been. */
    uint32_t ignored = usage->generated_tokens - reader->generated_tokens;
    uint32_t guesses = MIN(ignored, usage->accepted_tokens);
    usage->generated_tokens -= ignored;
    usage->accepted_tokens -= guesses;
    usage->rejected_tokens += guesses;
}

static bool sort_stops(chat_reader *reader, baton_error *error)
{
    const baton_params *params = &reader->request->params;
    uint32_t vocabulary_size = reader->request->model->info->vocabulary_size;
    if (!stop_count_check(params->stop_count, error))
        return false;
    reader->stops = calloc(params->stop_count + 1, sizeof *reader->stops);
    if (!reader->stops)
        return error_no_memory(error);
    size_t strings = 0, first_run = params->stop_count;
    for (size_t i = 0; i < params->stop_count; i++)
        reader->stops[params->stops[i].bytes ? strings++ : --first_run] = params->stops[i];
    reader->strings =
        stop_set_create(reader->stops, strings, vocabulary_size, params->monitor, error);
    if (reader->strings)
        reader->runs = stop_set_create(reader->stops + strings, params->stop_count - strings,
                                       vocabulary_size, params->monitor, error);
    return reader->runs != NULL;
}

chat_reader *chat_reader_open(const chat_request *request, baton_error *error)
{
    size_t count = request->prompt_count * request->params.choices;
    chat_reader *reader = calloc(1, sizeof *reader + count * sizeof *reader->choices);
    if (!reader) {
        error_no_memory(error);
        return NULL;
    }
    reader->request = request;
    reader->parses = chat_request_is_parsed(request);
    reader->choice_count = count;
    for (size_t i = 0; i < count; i++) {
        choice_reader *choice = &reader->choices[i];
        *choice = (choice_reader){.reader = reader, .index = i};
        reply_parser_init(&choice->parser, &request->reading, hear, choice);
    }
    if (!reader->parses || sort_stops(reader, error))
        return reader;
    chat_reader_close(reader);
    return NULL;
}

void chat_reader_close(chat_reader *reader)
{
    if (!reader)
        return;
    for (size_t i = 0; i < reader->choice_count; i++)
        choice_free(&reader->choices[i]);
    stop_set_free(reader->strings);
    stop_set_free(reader->runs);
    free(reader->stops);
    free(reader->events);
    buffer_free(&reader->text);
    buffer_free(&reader->scratch);
    free(reader);
}
