#include "chat/reply/parser.h"

#include <string.h>

#include "base/numeric.h"
#include "chat/reply/call_id.h"

static const slice nothing = {"", 0};

void reply_parser_init(reply_parser *parser, const chat_reading *reading, reply_sink *sink,
                       void *context)
{
    static const parser_place places[] = {
        [READING_FRESH] = PARSER_AT_START,    [READING_IN_REASONING] = PARSER_IN_REASONING,
        [READING_REASONED] = PARSER_AT_START, [READING_IN_THOUGHT] = PARSER_IN_REASONING,
        [READING_IN_ANSWER] = PARSER_IN_TEXT,
    };
    reading_start start = reading->start;
    bool opens =
        start == READING_IN_REASONING || (start == READING_REASONED && !reading->shaped_answer);
    *parser = (reply_parser){
        .reading = reading,
        .sink = sink,
        .context = context,
        .place = places[start],
        .may_reason = reading->reasoning && start == READING_FRESH,
        .layout_lines = opens ? SIZE_MAX : 0,
    };
}

void reply_parser_free(reply_parser *parser)
{
    arguments_free(&parser->arguments);
    buffer_free(&parser->pending);
    buffer_free(&parser->layout);
    buffer_free(&parser->json);
}

/* ---- Patterns ---- */

/* Takes the longest name that is there. */
static match match_name(reply_parser *parser, slice *text)
{
    const chat_reading *reading = parser->reading;
    size_t longest = 0;
    for (size_t i = 0; i < reading->tool_count; i++) {
        const chat_callable *tool = &reading->tools[i];
        match result = marked_starts(*text, tool->name);
        if (result == MATCH_MAYBE)
            return result;
        if (result == MATCH_YES && strlen(tool->name) > longest) {
            longest = strlen(tool->name);
            parser->tool = tool;
        }
    }
    *text = slice_from(*text, longest);
    return longest > 0 ? MATCH_YES : MATCH_NO;
}

/* Takes the pattern from the text if all of it is there. */
static match match_pattern(reply_parser *parser, slice *text, const char *pattern)
{
    slice rest = *text;
    for (; pattern && *pattern; pattern++) {
        if (*pattern == SLOT_MAYBE_END)
            continue;
        if (rest.length == 0)
            return MATCH_MAYBE;
        match result = MATCH_YES;
        if (*pattern == SLOT_GAP || *pattern == SLOT_ID)
            rest = slice_from(rest, slice_span(rest, *pattern == SLOT_GAP ? BLANKS : ALPHANUMERIC));
        else if (*pattern == SLOT_NAME)
            result = match_name(parser, &rest);
        else if (*pattern == SLOT_MAYBE && rest.bytes[0] != pattern[1])
            pattern = strchr(pattern, SLOT_MAYBE_END);
        else if (*pattern == rest.bytes[0] && *pattern != SLOT_MAYBE)
            rest = slice_from(rest, 1);
        else if (*pattern != SLOT_MAYBE)
            result = MATCH_NO;
        if (result != MATCH_YES)
            return result;
    }
    *text = rest;
    return pattern ? MATCH_YES : MATCH_NO;
}

/* ---- Text ---- */

static void report(reply_parser *parser, chat_event_kind kind, slice text)
{
    parser->sink(parser->context, kind, text, parser->tool);
}

static void report_layout(reply_parser *parser, chat_event_kind kind)
{
    if (parser->layout.length > 0)
        report(parser, kind, slice_of(&parser->layout));
    buffer_truncate(&parser->layout, 0);
}

/* Reports the first `length` bytes and takes them, but holds back any of `layout` at their end. */
static void say(reply_parser *parser, chat_event_kind kind, slice *text, size_t length,
                const char *layout)
{
    slice said = {text->bytes, length};
    *text = slice_from(*text, length);
    size_t dropped = MIN(slice_span(said, "\n"), parser->layout_lines);
    said = slice_from(said, dropped);
    parser->layout_lines = said.length == 0 ? parser->layout_lines - dropped : 0;
    size_t held = slice_span_back(said, layout);
    if (said.length > held) {
        report_layout(parser, kind);
        report(parser, kind, (slice){said.bytes, said.length - held});
    }
    buffer_append(&parser->layout, said.bytes + said.length - held, held);
}

static void move_past(reply_parser *parser, slice *text, size_t length, parser_place place)
{
    *text = slice_from(*text, length);
    buffer_truncate(&parser->layout, 0);
    parser->place = place;
}

/* ---- Steps. Each is false when it needs more text. ---- */

static bool step_start(reply_parser *parser, slice *text)
{
    static const reasoning_format unframed = {0};
    const chat_reading *reading = parser->reading;
    const reasoning_format *frame = reading->reasoning ? reading->reasoning : &unframed;
    const struct {
        const char *marker;
        parser_place place;
    } ways[] = {
        {parser->may_reason ? frame->open : NULL, PARSER_IN_REASONING},
        {frame->resume, PARSER_AT_START},
        {frame->answer_open, PARSER_IN_TEXT},
        {frame->remark_open, PARSER_IN_TEXT},
    };
    say(parser, CHAT_EVENT_TEXT, text, slice_span(*text, BLANKS), BLANKS);
    bool unsettled = text->length == 0;
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        if (!ways[i].marker)
            continue;
        const char *marker = ways[i].marker + strspn(ways[i].marker, BLANKS);
        match result = marked_starts(*text, marker);
        unsettled |= result == MATCH_MAYBE;
        if (result == MATCH_YES) {
            move_past(parser, text, strlen(marker), ways[i].place);
            parser->layout_lines = ways[i].place != PARSER_IN_TEXT ? SIZE_MAX : 0;
            return true;
        }
    }
    if (unsettled) /* A trigger may be the start of one of those. */
        return false;
    for (size_t i = 0; reading->calls && i < MAX_OPENINGS; i++) {
        parser->opening = &reading->calls->openings[i];
        match result = marked_starts(*text, parser->opening->trigger);
        unsettled |= result == MATCH_MAYBE;
        if (result == MATCH_YES) {
            parser->place = PARSER_AT_HEAD;
            return true;
        }
    }
    if (!unsettled)
        parser->place = PARSER_IN_TEXT;
    return !unsettled;
}

static bool step_reasoning(reply_parser *parser, slice *text)
{
    const reasoning_format *frame = parser->reading->reasoning;
    size_t found;
    say(parser, CHAT_EVENT_REASONING, text, marked_find(*text, &frame->close, 1, &found), "\n");
    if (found > 0)
        return false;
    move_past(parser, text, strlen(frame->close), PARSER_AT_START);
    parser->layout_lines = parser->reading->shaped_answer ? READING_LAYOUT_LINES : SIZE_MAX;
    parser->may_reason = frame->resume != NULL;
    return true;
}

static bool step_text(reply_parser *parser, slice *text)
{
    const chat_reading *reading = parser->reading;
    bool calls_inside = reading->calls && !reading->calls->anchored && !reading->shaped_answer;
    const char *ends[MAX_OPENINGS + 1] = {0};
    for (size_t i = 0; calls_inside && i < MAX_OPENINGS; i++)
        ends[i] = reading->calls->openings[i].trigger;
    ends[MAX_OPENINGS] = reading->reasoning ? reading->reasoning->answer_close : NULL;
    size_t found;
    size_t length = marked_find(*text, ends, COUNT_OF(ends), &found);
    say(parser, CHAT_EVENT_TEXT, text, length, calls_inside ? BLANKS : "");
    if (found < MAX_OPENINGS) {
        parser->opening = &reading->calls->openings[found];
        parser->place = PARSER_AT_HEAD;
    } else if (found == MAX_OPENINGS) {
        report_layout(parser, CHAT_EVENT_TEXT);
        move_past(parser, text, strlen(ends[found]), PARSER_AT_START);
    }
    return found <= MAX_OPENINGS;
}

static void start_call(reply_parser *parser, slice *text)
{
    move_past(parser, text, 0, PARSER_IN_ARGUMENTS);
    arguments_start(&parser->arguments, parser->reading->calls, parser->tool->parameters);
    report(parser, CHAT_EVENT_CALL_START, nothing);
}

static bool step_head(reply_parser *parser, slice *text)
{
    size_t trigger_length = strlen(parser->opening->trigger);
    slice rest = slice_from(*text, trigger_length);
    match result = match_pattern(parser, &rest, parser->opening->head);
    if (result == MATCH_YES) {
        *text = rest;
        start_call(parser, text);
    } else if (result == MATCH_NO) {
        say(parser, CHAT_EVENT_TEXT, text, trigger_length, "");
        parser->place = PARSER_IN_TEXT;
    }
    return result != MATCH_MAYBE;
}

static bool step_arguments(reply_parser *parser, slice *text)
{
    match result = arguments_read(&parser->arguments, text, &parser->json);
    if (parser->json.length > 0)
        report(parser, CHAT_EVENT_CALL_ARGUMENTS, slice_of(&parser->json));
    buffer_truncate(&parser->json, 0);
    if (result != MATCH_MAYBE)
        parser->place = result == MATCH_YES ? PARSER_AT_TAIL : PARSER_BROKEN;
    return result != MATCH_MAYBE;
}

static bool step_tail(reply_parser *parser, slice *text)
{
    match result = match_pattern(parser, text, parser->reading->calls->tail);
    if (result == MATCH_YES)
        report(parser, CHAT_EVENT_CALL_END, nothing);
    if (result != MATCH_MAYBE)
        parser->place = result == MATCH_YES ? PARSER_AFTER_CALL : PARSER_BROKEN;
    return result != MATCH_MAYBE;
}

static bool step_after_call(reply_parser *parser, slice *text)
{
    const tool_format *format = parser->reading->calls;
    match next = match_pattern(parser, text, format->next);
    if (next == MATCH_YES) {
        start_call(parser, text);
        return true;
    }
    match close = match_pattern(parser, text, format->close);
    if (close != MATCH_YES && (next == MATCH_MAYBE || close == MATCH_MAYBE))
        return false;
    if (format->ends_at_talk) {
        parser->place = PARSER_ENDED;
        return true;
    }
    parser->place = PARSER_AT_START;
    parser->may_reason = false;
    parser->layout_lines = SIZE_MAX;
    return true;
}

static bool step_drop(reply_parser *parser, slice *text)
{
    move_past(parser, text, text->length, parser->place);
    return false;
}

bool reply_parser_feed(reply_parser *parser, slice text)
{
    static bool (*const steps[])(reply_parser *, slice *) = {
        [PARSER_AT_START] = step_start,
        [PARSER_IN_REASONING] = step_reasoning,
        [PARSER_IN_TEXT] = step_text,
        [PARSER_AT_HEAD] = step_head,
        [PARSER_IN_ARGUMENTS] = step_arguments,
        [PARSER_AT_TAIL] = step_tail,
        [PARSER_AFTER_CALL] = step_after_call,
        [PARSER_ENDED] = step_drop,
        [PARSER_BROKEN] = step_drop,
    };
    buffer *pending = &parser->pending;
    buffer_append(pending, text.bytes, text.length);
    if (pending->length > 0) {
        slice rest = slice_of(pending);
        while (steps[parser->place](parser, &rest)) {
        }
        memmove(pending->bytes, rest.bytes, rest.length);
        buffer_truncate(pending, rest.length);
    }
    return !pending->failed && !parser->layout.failed && !parser->json.failed;
}

bool reply_parser_finish(reply_parser *parser)
{
    slice rest = slice_of(&parser->pending);
    parser_place place = parser->place;
    bool may_be_answer =
        place == PARSER_AT_HEAD && parser->reading->shaped_answer && rest.bytes[0] == '{';
    /* The start of a frame's marker is no text. */
    const reasoning_format *frame = parser->reading->reasoning;
    bool in_marker =
        place == PARSER_AT_START && (rest.bytes[0] == MARK_OPEN || (frame && frame->answer_open));
    if (place == PARSER_IN_REASONING) {
        say(parser, CHAT_EVENT_REASONING, &rest, rest.length, "\n");
    } else if (place == PARSER_AT_START || place == PARSER_IN_TEXT || may_be_answer) {
        say(parser, CHAT_EVENT_TEXT, &rest, in_marker ? 0 : rest.length, "");
        report_layout(parser, CHAT_EVENT_TEXT);
    } else {
        return place != PARSER_AFTER_CALL && place != PARSER_ENDED;
    }
    return false;
}
