/* A model's files, read alike whichever format they are in: settings, tensors and text.
 *
 * Failure is sticky. The first one fills the error and sets `failed`, and readers go on giving
 * harmless values, so a caller reads straight through and checks once. Owned by the model. */
#pragma once

#include "base/digest.h"
#include "base/json_reader.h"
#include "format/gguf.h"
#include "model/source/embedding_config.h"
#include "text/tokenizer/tokenizer.h"

/* What a setting or tensor is called in each format; NULL where a format has no such thing. */
typedef struct {
    const char *folder;
    const char *gguf; /* A setting's key goes without the architecture in front. */
} names;

#define NAMES(folder, gguf) ((names){folder, gguf})

typedef struct {
    bool is_gguf;
    bool is_adapter;           /* A LoRA. It has no settings, and no family takes it. */
    const char *path;          /* The GGUF file or the folder. */
    const char *settings_path; /* The GGUF file or config.json. */
    const char *architecture;  /* general.architecture or model_type. */
    json_object *settings;     /* One level deep. */
    json_object *unread;       /* Those that may bear on the maths, until they are asked for. */
    json_object *generation;   /* Holds the sampling defaults. May be NULL. */
    const char *generation_path;
    /* Of a folder's quantization_config, or NULL. For GPTQ it is the format: gptq or gptq_v2. */
    const char *quant_method;

    /* These wait for source_load, so that a model we do not run is refused for that reason. */
    const tensor_set *tensors;
    tokenizer *tokenizer;
    const char *chat_template;
    const char *tool_template;
    embedding_config embedding;
    digest texts;          /* As in the model. */
    const char *overrides; /* Only while it is opened. */

    gguf_file gguf;
    tensor_set safetensors;
    arena memory;
    bool failed;
    baton_error *error; /* The opener's; not to be used once the model is open. */
} source;

/* Reads the settings. Close the source whether or not this succeeds. */
bool source_open(source *files, const char *path, baton_error *error);
/* The same, with overrides as in model_options. */
bool source_open_with(source *files, const char *path, const char *overrides, baton_error *error);
/* Maps the tensors, and reads the tokenizer and the templates. */
bool source_load(source *files);
void source_close(source *files);

/* Records a fault in the settings. Always false. */
bool source_fail(source *files, baton_status status, const char *format, ...) PRINTF_LIKE(3, 4);
/* Passes an allocation through, failing the source if it is NULL. */
void *source_need(source *files, void *allocation);

static inline const char *source_name(const source *files, names key)
{
    return files->is_gguf ? key.gguf : key.folder;
}

typedef struct {
    double least;
    double most;
    bool whole;
} number_range;

/* False for anything but a number. */
bool number_in_range(const json_object *value, number_range range);

/* Whether it is that number or flag, a list of only such, or an empty object. */
bool setting_is_neutral(json_object *value, double neutral);

/* Gives each setting that is absent its value in this JSON object. One that is null stays so: that
 * is how a config turns a default off. */
bool source_add_defaults(source *files, const char *json);

/* NULL when absent or null. The setting then counts as read. */
json_object *source_setting(const source *files, names key);

/* Each gives `fallback` for an absent setting, and fails on a wrong type or range. A fallback
 * below `least` makes the setting required. A failure gives `least`. */
uint32_t source_count(source *files, names key, uint32_t fallback, uint32_t least, uint32_t most);
/* The setting may also be a list, with a number for each layer; from 0 to 1, a flag will do. */
uint32_t source_layer_count(source *files, names key, uint32_t index, uint32_t fallback,
                            uint32_t least, uint32_t most);
/* Whether a list of layers' numbers has this one. */
bool source_lists(source *files, names key, uint32_t index, bool fallback);
double source_number(source *files, names key, double fallback, double least, double most);
bool source_flag(source *files, names key, bool fallback);
const char *source_string(source *files, names key, const char *fallback);
/* Refuses a number that is present and not `value`, the only one that we implement. */
void source_expect(source *files, names key, double value, const char *feature);

/* ---- For the two formats. Each leaves its failure in `files->error`. ---- */

bool gguf_source_open(source *files);
/* The rest of that, once `files->gguf` is open. */
bool gguf_source_read(source *files);
bool gguf_source_load(source *files);
/* Opens and loads an mmproj file, whose `architecture` is the type of its projector. */
bool projector_source_open(source *files, const char *path, baton_error *error);
bool folder_source_open(source *files);
/* The part of loading that needs only config.json. */
bool folder_source_check(source *files);
bool folder_source_load(source *files);
/* The last part of loading, for both formats. */
bool source_read_embedding_config(source *files);
/* Keeps a copy of a template in `*slot`, unless that holds one already or the text is empty. */
bool source_keep_template(source *files, const char **slot, const char *text, size_t length);
/* Takes over a reference to `value`, which may be NULL for JSON's null. */
bool source_set(source *files, const char *key, json_object *value);
/* Has the setting checked, unless a family reads it; see unread.h. */
bool source_mark_unread(source *files, const char *key);
