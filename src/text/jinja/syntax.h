/* A template as a tree. It lives in the compiled template's arena, and rendering only reads it. */
#pragma once

#include "text/jinja/values/value.h"

/* Each comment names the fields that the kind uses. */
typedef enum {
    NODE_CONSTANT,    /* constant */
    NODE_NAME,        /* name */
    NODE_LIST,        /* items */
    NODE_TUPLE,       /* items */
    NODE_DICT,        /* items: key, value, key, value... */
    NODE_ATTRIBUTE,   /* subject.name */
    NODE_ITEM,        /* subject[operand] */
    NODE_SLICE,       /* subject[items], which are three */
    NODE_CALL,        /* subject(items), with `body` as the macro `caller` */
    NODE_FILTER,      /* subject | name(items); without a subject it filters a block's output */
    NODE_TEST,        /* subject is name(items) */
    NODE_NOT,         /* subject */
    NODE_SIGN,        /* operation subject */
    NODE_BINARY,      /* subject operation operand */
    NODE_COMPARISON,  /* subject, then items that each have an operation and an operand */
    NODE_AND,         /* subject, operand */
    NODE_OR,          /* subject, operand */
    NODE_CONDITIONAL, /* subject if condition else operand */

    /* Only among arguments and parameters. */
    NODE_KEYWORD,         /* name=operand; a parameter may have no operand */
    NODE_SPREAD,          /* *operand */
    NODE_SPREAD_KEYWORDS, /* **operand */

    NODE_PRINT, /* operand */
    NODE_DO,    /* operand */
    NODE_IF,    /* condition, body, otherwise */
    NODE_FOR,   /* for subject in operand if condition: body, otherwise; recursive */
    NODE_SET,   /* subject = operand */
    NODE_BLOCK, /* body's output through the filters in operand, set to subject or else printed */
    NODE_WITH,  /* items, which are NODE_SET; body */
    NODE_MACRO, /* name(items): body; reads */
    NODE_BREAK,
    NODE_CONTINUE,
} node_kind;

/* A macro takes surplus arguments only if its body names the variable that gets them. */
enum {
    READS_VARARGS = 1,
    READS_KWARGS = 2,
    READS_CALLER = 4,
};

typedef struct node {
    node_kind kind;
    uint32_t line;
    const struct node *next; /* Among items, or the statements of a body. */
    const struct node *subject;
    const struct node *operand;
    const struct node *condition;
    const struct node *items;
    const struct node *body;
    const struct node *otherwise;
    const struct builtin *builtin; /* A filter or test. NULL if unknown: it fails once reached. */
    text name;
    value constant;
    operator_kind operation;
    uint8_t reads;
    bool recursive;
} node;
