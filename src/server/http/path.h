/* Matching a URL's path, which a client has made by joining its own idea of a route to the base
 * URL that its user gave. */
#pragma once

#include <stddef.h>

/* The part of `path` that a final '*' stands for, "" for an exact match, or NULL. Slashes may be
 * repeated or trail, and "/v1" may come before a pattern that lacks it. */
const char *path_match(const char *pattern, const char *path);
/* What follows a first piece that only belongs to some server's base URL, such as "/v1" or
 * "/openai"; or NULL. Where that piece names a model, `model` gets the name, if it fits. */
const char *path_skip_base(const char *path, char *model, size_t capacity);
