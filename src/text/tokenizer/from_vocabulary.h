/* Reading a WordPiece tokenizer that comes only as vocab.txt, a token a line. No state. */
#pragma once

#include "base/json_reader.h"
#include "text/tokenizer/description.h"

/* The files beside it. Each may be NULL. */
typedef struct {
    const json_object *config;       /* tokenizer_config.json */
    const json_object *token_map;    /* special_tokens_map.json */
    const json_object *model_config; /* config.json */
    json_object *added;              /* added_tokens.json */
} vocabulary_company;

/* What its tokenizer.json would hold, for the caller to put. NULL on failure. */
json_object *vocabulary_file_read(const char *path, const vocabulary_company *company,
                                  baton_error *error);
