/* The state of one translation, which is a single pass. After a failure every step does nothing
 * and the source reads as ended, so that only the end checks. */
#pragma once

#include <string.h>

#include "base/arena.h"
#include "chat/formats/marked.h"

/* What Ollama gives a template has fixed types, so fields are checked and values are printed by
 * what is known here. */
typedef enum {
    GO_VALUE,     /* A string, number or truth; or any JSON, such as a call's argument. */
    GO_CONDITION, /* One of several types, so only its truth is of use. */
    GO_ROOT,
    GO_MESSAGES,
    GO_MESSAGE,
    GO_TYPE_NAMES,
    GO_CALLS, /* From here on, they print as JSON. */
    GO_CALL,
    GO_CALLED,
    GO_ARGUMENTS,
    GO_TOOLS,
    GO_TOOL,
    GO_FUNCTION,
    GO_PARAMETERS,
    GO_PROPERTY_LIST,
    GO_PROPERTY,
} go_type;

typedef struct {
    const char *code; /* Jinja that needs no brackets around it. */
    go_type type;
    const char *length; /* A cheaper way to its length, or NULL. */
} go_value;

typedef struct go_variable {
    slice name;
    go_value value;
    const struct go_variable *outer;
} go_variable;

typedef struct {
    const char *at;
    size_t line;
    arena memory;
    buffer out;
    size_t out_line;
    const go_variable *variables;
    go_value dot;
    size_t slots; /* Each variable is a member of one namespace, since Go's can be assigned. */
    size_t depth;
    size_t responses; /* How often `.Response` has been read. */
    bool reads_messages;
    bool reads_thinking;
    bool past_response; /* An action has printed it. */
    bool failed;
    baton_error *error;
} translator;

/* ---- scan.c ---- */

void go_fail(translator *self, const char *format, ...) PRINTF_LIKE(2, 3);
/* Lasts as long as the translation, and is never NULL. */
const char *go_code(translator *self, const char *format, ...) PRINTF_LIKE(2, 3);
/* A Jinja string. */
const char *go_quote(translator *self, slice text);
/* False, with a failure, when the nesting is too deep. Either way, decrement `depth` after. */
bool go_descend(translator *self);
void go_advance(translator *self, size_t length);
void go_skip_spaces(translator *self);
/* A name, right here. It may be empty. */
slice go_read_name(translator *self);
/* These three skip spaces first. The first two take what they find. */
bool go_take(translator *self, const char *symbol);
bool go_take_word(translator *self, const char *word);
bool go_at_action_end(translator *self);

#define GO_SPACES " \t\r\n"

/* ---- pipeline.c ---- */

go_value go_read_pipeline(translator *self);
/* Fails if there is none. */
go_value go_find_variable(translator *self, slice name);

/* ---- values.c ---- */

go_value go_field(translator *self, go_value owner, slice name);
go_type go_element_type(translator *self, go_type container);
/* Code for what an action prints, and for what `json` gives. */
const char *go_print(translator *self, go_value value);
const char *go_json(translator *self, go_value value);

/* ---- functions.c ---- */

go_value go_call(translator *self, slice name, const go_value *given, size_t count);

/* ---- runtime.c: Jinja on one line, which goes around the translation ---- */

extern const char go_prologue[];
void go_write_epilogue(translator *self);
