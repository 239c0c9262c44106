/* Turns the engine's tokens into a request's events: runs a parser for each choice, applies stops
 * to what it calls the answer, and names, numbers and withholds calls. It belongs to a stream. */
#pragma once

#include "chat/reply/event.h"
#include "chat/request.h"

typedef struct chat_reader chat_reader;

/* `request` must outlive it. */
chat_reader *chat_reader_open(const chat_request *request, baton_error *error);
/* Takes NULL. */
void chat_reader_close(chat_reader *reader);

/* Takes a TOKEN or a CHOICE_END, with the text that the engine gave it. Call it only when no event
 * is left. False when memory has run out. */
bool chat_reader_take(chat_reader *reader, const chat_event *event);
/* False when no event is left. */
bool chat_reader_next(chat_reader *reader, chat_event *event);

/* A choice may end here before it does in the engine, which knows neither line limits nor the stops
 * of a request whose replies are parsed. Its later tokens are ignored. */
bool chat_reader_has_ended(const chat_reader *reader, size_t choice);
/* Takes those later tokens out of the event's usage, and sets its count of reasoning tokens. */
void chat_reader_count(const chat_reader *reader, chat_event *event);
