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

/* Whether every choice has ended, though the engine is still generating for some: it does not
 * know the stops of a request whose replies are parsed. */
bool chat_reader_has_enough(const chat_reader *reader);
/* Sets the counts of generated and reasoning tokens in a DONE event. */
void chat_reader_count(const chat_reader *reader, chat_event *done);
