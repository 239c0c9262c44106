/* How models spell tool calls and reasoning. A format is data: the parser, the grammar and the
 * writer of past calls all read the same row, so they cannot disagree.
 *
 * A reply's calls are, with any one of the openings,
 *
 *     trigger head ARGUMENTS tail  (next ARGUMENTS tail)*  close
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* `head`, `tail`, `next` and `close` are patterns: text, with these slots in it. */
#define GAP "\1"                   /* A little whitespace, or none. Never last. */
#define NAME "\2"                  /* The tool's, in each place. */
#define ID "\3"                    /* Letters and digits, which are not kept. Never last. */
#define MAYBE(part) "\4" part "\5" /* Starts with a character that cannot follow it. */

enum {
    SLOT_GAP = 1,
    SLOT_NAME,
    SLOT_ID,
    SLOT_MAYBE,
    SLOT_MAYBE_END,
};
#define SLOTS GAP NAME ID MAYBE("")

typedef enum {
    ARGUMENTS_JSON,
    ARGUMENTS_QUOTED, /* JSON with bare keys, and strings raw between two `quote`s. */
    ARGUMENTS_TAGGED, /* Each member between tags: a string raw, anything else as JSON. */
    ARGUMENTS_PYTHON, /* Keyword arguments, whose values are literals. */
} argument_syntax;

#define MAX_OPENINGS 3

typedef struct {
    const char *trigger; /* Once this is written, a call must follow. */
    const char *head;
} call_opening;

typedef struct {
    const char *name;
    call_opening openings[MAX_OPENINGS]; /* The first is the one that templates write. */
    bool anchored;                       /* A trigger counts only where an answer could start. */
    const char *tail;
    const char *next;  /* NULL when a reply holds one call at most. */
    const char *close; /* May be NULL. */
    /* Its models were never taught to stop after a call, and would talk on in a new line. So there
     * any token that starts no call ends the reply, and is not shown. */
    bool ends_at_talk;

    argument_syntax syntax;
    const char *quote;
    const char *before_key;
    const char *after_key;
    const char *after_string_key; /* NULL when only the schema tells a string from JSON. */
    const char *after_value;
    bool free_spacing; /* The models do not space their JSON as their templates do. */
    bool sorts_keys;
    bool python_words; /* True, False and None are values too. */

    bool text_is_reasoning; /* Its templates have no other place for text beside a past call. */
    const char *clue;       /* Gives away a template that cannot render a call. May be NULL. */
    bool keeps_results;     /* Such a template still has a role for results. */
} tool_format;

/* What surrounds reasoning and, in some models, the answer. All but the first three may be NULL. */
typedef struct {
    const char *clue; /* In the source of a template that uses it. */
    const char *open;
    const char *close;
    const char *resume; /* Follows `close` and `answer_close` when the reply goes on. */
    const char *answer_open;
    const char *remark_open; /* Opens text that comes before a call. */
    const char *answer_close;
} reasoning_format;

extern const tool_format command_format, deepseek_r1_format, deepseek_v31_format,
    deepseek_v32_format, deepseek_v4_format, function_gemma_format, gemma_format, generic_format,
    glm_format, glm_lines_format, granite_format, harmony_format, hermes_format, inkling_format,
    kimi_format, lfm_format, muse_format, llama3_format, mistral_format, mistral_id_format,
    mistral_list_format, qwen_xml_format, seed_format;

/* In the order in which they are tried. Each ends with NULL, or a row of it. */
extern const tool_format *const tool_formats[];
extern const reasoning_format reasoning_formats[];
