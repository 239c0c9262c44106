/* What the readers of a schema's keywords share. */
#pragma once

#include "text/grammar/schema/reference.h"

typedef struct {
    shape_pool *pool;
    schema_document *document;
    json_object *base;
    read_options options;
    bool plain;       /* For the value that is being described. */
    uint32_t depth;   /* Of schemas. */
    uint32_t nesting; /* Of the values that they describe, from 1. */
    baton_error *error;
} schema_reader;

typedef struct keyword keyword;

/* One keyword of one schema. */
typedef struct {
    schema_reader *in;
    shape *owner;
    const keyword *row;
    json_object *value;
} occurrence;

typedef enum {
    KEYWORD_NESTED = 1,  /* Its schemas describe a member or an item. */
    KEYWORD_PLAIN = 2,   /* See read_options. */
    KEYWORD_MEMBERS = 4, /* It may declare members, so an object is open without it. */
} keyword_traits;

struct keyword {
    const char *name;
    bool (*read)(const occurrence *at);
    size_t offset; /* Of the field that it fills, for readers that serve several. */
    unsigned traits;
};

#define for_each_member(entry, object)                                                       \
    for (struct lh_entry * (entry) = lh_table_head(json_object_get_object(object)); (entry); \
         (entry) = lh_entry_next(entry))

static inline void *field_of(const occurrence *at)
{
    return (char *)at->owner + at->row->offset;
}

static inline slice key_of(const struct lh_entry *entry)
{
    return (slice){lh_entry_k(entry), strlen(lh_entry_k(entry))};
}

/* A lenient reader goes on as if the keyword were not there. */
bool keyword_refuse(const occurrence *at, const char *cause);
/* `step` is NULL for a keyword that holds one schema. */
shape *keyword_read_child(const occurrence *at, json_object *source, const char *step);
bool keyword_read_children(const occurrence *at, shape_list *list);
/* Into the row's field. */
bool keyword_read_single(const occurrence *at);
/* A new shape that the owner's values must have too. */
shape *keyword_add_part(const occurrence *at);
/* `then` and `otherwise` may be NULL. */
void keyword_add_condition(const occurrence *at, shape *condition, shape *then, shape *otherwise);

/* The keywords that apply to one type, in the order of reading (typed_keywords.c). */
extern const keyword typed_keywords[];
extern const size_t typed_keyword_count;
