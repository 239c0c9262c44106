/* Turning generated tokens into final text: finds stops across tokens, and holds back whatever
 * may yet become a stop or a character.
 *
 * The stop that is completed first wins, and the longest of those that end together. The text
 * ends where that stop starts, for a string and for a run of tokens alike. Released text is valid
 * UTF-8, with U+FFFD for bad bytes, and does not depend on how the bytes were split into tokens. */
#pragma once

#include "base/buffer.h"

#define STOP_MAX_COUNT 256
#define STOP_MAX_LENGTH 65536 /* Bytes or tokens, in one stop. */

/* One request's stops. It never changes, and must outlive its matchers. */
typedef struct stop_set stop_set;
/* One choice's progress. Not thread-safe. */
typedef struct stop_matcher stop_matcher;

/* Checks and copies the stops, of which there may be none. An error's field is "stop". */
stop_set *stop_set_create(const baton_stop *stops, size_t count, uint32_t vocabulary_size,
                          baton_monitor monitor, baton_error *error);
/* The check of their number, for a caller that makes several sets of one request's stops. */
bool stop_count_check(size_t count, baton_error *error);
void stop_set_free(stop_set *set);

/* NULL when memory runs out. */
stop_matcher *stop_matcher_create(const stop_set *set);
void stop_matcher_free(stop_matcher *matcher);

/* While it is muted, a stop that is completed is only text. */
void stop_matcher_mute(stop_matcher *matcher, bool muted);
/* Takes the next generated token and appends to `out` the text that has become final. True when
 * it completed a stop: all the text is then out, and no more tokens may be pushed. Running out of
 * memory sets `out->failed`. */
bool stop_matcher_push(stop_matcher *matcher, baton_token token, const char *bytes, size_t length,
                       buffer *out);
/* The same for a token whose bytes can match a stop, but are never part of the text. */
bool stop_matcher_push_hidden(stop_matcher *matcher, baton_token token, const char *bytes,
                              size_t length, buffer *out);
/* After a push that completed a stop: its place among the set's stops. */
size_t stop_matcher_matched(const stop_matcher *matcher);
/* Appends what is still held, when the choice ends. After a stop that is nothing. */
void stop_matcher_finish(stop_matcher *matcher, buffer *out);
