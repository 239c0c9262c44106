/* A sequence as the bytes of a slot's file: its tokens, its images' files, and the names of its
 * part of the cache. It holds no KV, so any quantisation, KV type or split of the model can take
 * it.
 *
 *     "batonslt" version        all numbers are 32 bits, little-endian
 *     digest of the tokens' text
 *     salt, session, tokens     each after its length in bytes
 *     the number of images, and for each whether it has low detail, and its file after its length
 *     if the model has adapters, the id and scale of each that applied, after their length
 *     digest of all the above
 */
#pragma once

#include "chat/request.h"

/* Of the request's first prompt and `more` tokens after it; with no prompt, an empty sequence. */
void slot_file_write(const chat_request *request, baton_run more, buffer *out);
/* Gives a request that has no prompt the sequence as one, unless that is empty, with its salt,
 * session and adapters. BATON_ERROR_INVALID blames the bytes, in words that follow a file's name.
 */
bool slot_file_read(const buffer *bytes, chat_request *request, baton_error *error);
