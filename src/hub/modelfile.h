/* What an Ollama Modelfile says about a model, whether it comes as text or as the layers of a model
 * in Ollama's store. Start from {0}. Each reader replaces what its input has and keeps the rest, as
 * FROM does, and takes its memory from the arena. */
#pragma once

#include <json.h>

#include "base/arena.h"
#include "base/sampling_settings.h"
#include "chat/rewrite/preamble.h"

/* They follow those of sampling_number. */
typedef enum {
    MODELFILE_SEED = SAMPLING_NUMBER_COUNT, /* Negative: each request draws its own. */
    MODELFILE_NUM_PREDICT,                  /* Below 1: no limit. */
    MODELFILE_NUMBER_COUNT,
} modelfile_number;

typedef struct {
    const char *template; /* Each of these two may be NULL. */
    const char *renderer; /* Code in Ollama that takes the template's place. */
    const char *adapter;  /* The path of a LoRA adapter, or NULL. */
    chat_preamble preamble;
    const baton_stop *stops;
    size_t stop_count;
    bool has[MODELFILE_NUMBER_COUNT];
    double numbers[MODELFILE_NUMBER_COUNT];
} modelfile;

/* An object of PARAMETER lines. One that would change the output, and that baton cannot honour, is
 * refused by name. */
bool modelfile_read_parameters(modelfile *file, json_object *parameters, arena *memory,
                               baton_error *error);
/* An array of MESSAGE lines, each with a role and content. */
bool modelfile_read_messages(modelfile *file, json_object *messages, arena *memory,
                             baton_error *error);

double modelfile_number_or(const modelfile *file, modelfile_number which, double otherwise);
baton_sampling modelfile_sampling(const modelfile *file, baton_sampling otherwise);

/* ---- modelfile_text.c ---- */

/* Whether it has a line that can only be a TEMPLATE; or starts with an instruction, and has a FROM
 * or TEMPLATE. It may be in a fenced block. */
bool modelfile_is_text(const char *text);
/* `text` is UTF-8. FROM is skipped, since the model is named elsewhere. */
bool modelfile_read_text(modelfile *file, const char *text, arena *memory, baton_error *error);
