/* Strings that know, for each byte, whether it came from the request.
 *
 * A text is a view of a store, and a store's bytes never change once written:
 *
 *     store:  | bytes ........ used | spare | origins ...... used | spare |
 *                ^--- text ---^                ^------------^
 *
 * So slicing copies nothing, and a text that ends where its store does grows into the spare room
 * without other views noticing. That keeps `x = x + piece` linear, and makes every text a
 * string builder. Stores belong to the render's heap. */
#pragma once

#include "base/error.h"
#include "base/numeric.h"

typedef struct render render;

/* The start of everything on the heap. */
typedef struct heap_object {
    struct heap_object *next;    /* All objects. */
    struct heap_object *pending; /* Lists that a collection has reached but not yet read. */
    size_t size;
    bool is_list;
    bool reached;
} heap_object;

typedef struct {
    heap_object header;
    size_t used;
    size_t capacity;
    char bytes[];
} text_store;

typedef struct {
    text_store *store; /* NULL for constants, which are trusted. */
    const char *bytes; /* Valid UTF-8, never NULL, with no NUL after it. */
    uint32_t length;
    uint32_t characters;
} text;

#define TEXT(ascii) ((text){NULL, ascii, sizeof(ascii) - 1, sizeof(ascii) - 1})
/* The arguments of "%.*s". */
#define TEXT_SHOWN(string) (int)(string).length, (string).bytes

typedef enum {
    CASE_LOWER,
    CASE_UPPER,
    CASE_CAPITALIZED,
    CASE_TITLE,       /* Python's: a word is a run of letters. */
    CASE_JINJA_TITLE, /* The filter's: words follow spaces, hyphens and opening brackets. */
} text_case;

typedef enum {
    SIDE_LEFT = 1,
    SIDE_RIGHT = 2,
    SIDE_BOTH = 3,
} text_side;

/* A trusted view of bytes that outlive the render. */
text text_constant(const char *bytes, size_t length);
bool text_equal(text left, text right);
bool text_is(text string, const char *expected);

/* Appends valid UTF-8 of one origin. */
void text_add(render *run, text *out, const char *bytes, size_t length, bool from_request);
void text_append(render *run, text *out, text piece);
/* Appends the piece `times` times; not at all if that is negative. */
void text_repeat(render *run, text *out, text piece, int64_t times);
/* Trusted, and at most 511 bytes. */
void text_printf(render *run, text *out, const char *format, ...) PRINTF_LIKE(3, 4);

/* Positions are in bytes, and at the start of a character, unless called an index. */
bool text_from_request(text string, size_t at);
/* Where the origin next changes after `at`, or the length. */
size_t text_origin_end(text string, size_t at);
text text_slice(render *run, text string, size_t start, size_t end);
size_t text_position(render *run, text string, size_t index);
/* Each returns the character that it moves `*at` over. */
int32_t text_next(render *run, text string, size_t *at);
int32_t text_previous(render *run, text string, size_t *at);
/* The first match from `start` on, or the last that ends by `end`; -1 if there is none. */
int64_t text_find(render *run, text string, text part, size_t start);
int64_t text_find_last(render *run, text string, text part, size_t end);
/* Removes the characters of `set`, or whitespace if it is NULL. */
text text_strip(render *run, text string, const text *set, text_side side);
/* Pads to `width` characters on the side given. */
text text_pad(render *run, text string, int64_t width, text fill, text_side side);

/* ---- characters.c: Python's view of Unicode ---- */

/* `set` is ASCII. */
bool character_is_one_of(int32_t code_point, const char *set);
bool character_is_space(int32_t code_point);
bool character_is_letter(int32_t code_point);
bool character_is_digit(int32_t code_point);
bool character_is_alphanumeric(int32_t code_point);
bool character_is_lower(int32_t code_point);
bool character_is_upper(int32_t code_point);
bool character_is_printable(int32_t code_point);
bool character_ends_line(int32_t code_point);
text text_recased(render *run, text string, text_case style);
