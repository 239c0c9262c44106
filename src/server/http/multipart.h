/* A body of the type multipart/form-data (RFC 7578), as clients upload files. */
#pragma once

#include "base/json_reader.h"
#include "base/slice.h"

#define MULTIPART_MOST_PARTS 64
#define MULTIPART_MOST_TEXT_BYTES (64 << 10) /* In all its parts but the file. */

/* `*file` gets the content of the part named "file", which lies in the body, or NULL bytes if there
 * is none. Every other part becomes a string in `*fields`, an object that the caller frees even
 * after a failure. Those named KEY[] form an array under KEY, and an empty one is left out.
 * `content_type` may be NULL. */
bool multipart_parse(const char *content_type, slice body, json_object **fields, slice *file,
                     baton_error *error);
