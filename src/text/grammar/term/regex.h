/* Regular expressions, in the syntax that ECMAScript and Python share, as terms. */
#pragma once

#include "text/grammar/term/charset.h"

typedef struct {
    spelling style;
    /* Matches anywhere in a text, as a schema's pattern does. The result then ends in
     * TERM_ANYTHING, and must be intersected with the texts that are wanted. */
    bool search;
    /* Dialects differ on \d, \w, \s and the dot beyond ASCII. Normally a match is one in all of
     * them; for a term that will be complemented, it must be one in any. */
    bool generous;
    /* A terminal of Lark, which Python and Rust read. What would depend on the text around it, or
     * on which match is preferred, is refused. */
    bool terminal;
    /* What is not supported is read as something that matches more, where there is such a thing. */
    bool lenient;
    const char *flags; /* Letters, as after "(?". May be NULL. */
} regex_options;

/* `text` is valid UTF-8. An error gives the cause and its offset, and has no field. */
bool regex_compile(term_store *store, const char *text, size_t length, regex_options options,
                   term *result, baton_error *error);

/* Reads the "{2}", "{2,}", "{,5}" or "{2,5}" at `*at`, as GBNF has them too. Only there may they
 * be `spaced` after the comma. False, and no move, if there is none. */
bool regex_read_counts(const char **at, const char *end, bool spaced, count_range *count);
/* Likewise for a number, which stops short of UNBOUNDED. */
bool regex_read_count(const char **at, const char *end, uint32_t *count);
/* Likewise for exactly `digits` hexadecimal digits. */
bool regex_read_hex(const char **at, const char *end, int digits, uint32_t *value);
