/* Splits one reply's marked text into reasoning, answer and calls, as it arrives. What it reports
 * does not depend on how the text was cut into pieces, apart from where the reports are cut.
 *
 * Newlines around reasoning and whitespace before a call are layout, and are dropped. */
#pragma once

#include "chat/reply/arguments.h"
#include "chat/reply/event.h"
#include "chat/reply/reading.h"

/* Gets TEXT and REASONING, which are still marked, and the three CALL events. */
typedef void reply_sink(void *context, chat_event_kind kind, slice text, const chat_callable *tool);

typedef enum {
    PARSER_AT_START, /* Where reasoning, an answer or a call may start. */
    PARSER_IN_REASONING,
    PARSER_IN_TEXT,
    PARSER_AT_HEAD, /* A trigger has been seen, and is still pending. */
    PARSER_IN_ARGUMENTS,
    PARSER_AT_TAIL,
    PARSER_AFTER_CALL,
    PARSER_ENDED,  /* Talk has followed a call, in a format where that ends the reply. */
    PARSER_BROKEN, /* A call left its format, which its grammar does not allow. */
} parser_place;

typedef struct {
    const chat_reading *reading;
    reply_sink *sink;
    void *context;
    parser_place place;
    bool may_reason;
    size_t layout_lines; /* Newlines to drop; 0 once anything is said after reasoning opens or
                            closes. */
    const call_opening *opening;
    const chat_callable *tool;
    arguments_reader arguments;
    buffer pending; /* Not understood yet. */
    buffer layout;  /* Whitespace that is text only if more text follows. */
    buffer json;
} reply_parser;

void reply_parser_init(reply_parser *parser, const chat_reading *reading, reply_sink *sink,
                       void *context);
/* Takes whole characters and whole tokens. False when memory has run out. */
bool reply_parser_feed(reply_parser *parser, slice text);
/* Reports what was held back. True if the reply ended inside a call. */
bool reply_parser_finish(reply_parser *parser);
void reply_parser_free(reply_parser *parser);
