/* A compiled chat template, and what rendering small conversations has shown about it. It never
 * changes once open. */
#pragma once

#include "base/arena.h"
#include "chat/formats/format.h"
#include "chat/template/effort.h"
#include "text/jinja/jinja.h"

/* Each is a way in which a conversation must be changed for the template's sake. */
typedef struct {
    bool hides_tools;
    bool hides_calls;
    bool one_call;             /* In a message. */
    bool no_system;            /* It refuses or loses even a first system message. */
    bool one_system;           /* It refuses, loses or moves any other. */
    bool system_needs_user;    /* It loses the first unless a user's message comes last. */
    bool developer_role;       /* It names that role, and shows such messages. */
    bool no_lone_results;      /* It refuses or loses a result that answers no call. */
    bool may_forget;           /* It may lose messages, so each conversation is checked. */
    bool alternates;           /* It refuses or loses two messages of one role in a row... */
    bool no_user_after_result; /* ...or a user's message after a tool's. */
    bool no_call_after_reply;  /* ...or calls after a reply, with no user's message between. */
    bool needs_results;        /* It refuses or loses what follows a call that has none. */
    bool user_first;           /* It refuses or loses a conversation that another starts. */
    bool needs_message;   /* It refuses an empty list, which a lone message to continue leaves. */
    bool needs_reasoning; /* In each of the assistant's messages, if only an empty one. */
    bool short_ids;
    bool object_arguments;      /* It refuses a string. */
    bool string_arguments;      /* It refuses an object. */
    bool lists_no_tools;        /* `tools` must be an array, even when there are none. */
    bool full_tools;            /* Each needs a description and parameters. */
    bool null_beside_calls;     /* Any other content displaces them, or becomes a turn. */
    bool only_parts;            /* It loses content that is a string, and not a list of parts. */
    bool images_as_text;        /* It shows no image that is a part, even in a user's message. */
    const char *reasoning_key;  /* Its name for `reasoning_content`, or NULL. */
    const char *least_text;     /* What it takes for a message with no text; NULL is "". */
    const char *blind_roles[3]; /* It shows no image in their messages. Any may be NULL. */
} template_quirks;

typedef struct {
    jinja_template *compiled; /* NULL when it cannot be used; `problem` then says why. */
    baton_error problem;
    template_quirks quirks;
    bool is_go;
    bool leaves_bos;      /* It was written for servers that add BOS themselves. */
    bool needs_switch;    /* It reads `enable_thinking`, and has no default for it. */
    bool needs_functions; /* The same for `functions`, its own name for the tools. */
    effort_map efforts;
    tool_format calls;          /* These two are marked, and have no name or clue... */
    reasoning_format reasoning; /* ...when the template has none that baton knows. */
    baton_token reasoning_end;  /* The token that spells its `close`, or -1. */
} chat_template;

/* A source is Jinja, a Go template as Ollama has them, or a name from named_templates.h. This
 * refuses one that does not parse or does not show a user's message, in words that go after its
 * name. `variables` is as in chat_options. */
bool chat_template_check(const char *source, const char *variables, baton_error *error);
/* `source` may be NULL. `tools` says whether the template will be given any. */
void chat_template_open(chat_template *template, const char *source, bool tools,
                        const baton_engine *engine, arena *memory);
void chat_template_close(chat_template *template);

/* Refuses a model that generates no text. */
bool chat_check_purpose(const baton_info *info, baton_error *error);
