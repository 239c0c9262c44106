/* Following a $ref within its own document. Nothing is ever fetched. */
#pragma once

#include "text/grammar/schema/shape.h"

/* A schema with an $id, which references within it start from. */
typedef struct resource {
    struct resource *next;
    json_object *schema;
    const char *uri; /* Without a fragment. */
} resource;

typedef struct {
    shape_pool *pool;
    json_object *root;
    const char *id_key;
    bool ignores_siblings; /* Of a $ref, as drafts up to 7 do. */
    resource *resources;   /* Listed on first use, and the root's last. */
} schema_document;

schema_document document_open(shape_pool *pool, json_object *root);
/* Whether the schema is the start for references within it. */
bool document_is_base(const schema_document *document, json_object *schema);
/* Whether no schema but the root is. */
bool document_has_one_base(schema_document *document);
/* The target of a reference, and the base for those within it. `*base` is the reference's own. */
bool document_resolve(schema_document *document, const char *reference, json_object **base,
                      json_object **target);
