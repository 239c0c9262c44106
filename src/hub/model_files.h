/* Which of a repository's files make up a model. */
#pragma once

#include "hub/listing.h"

#define CONFIG_FILE "config.json"
#define MODULES_FILE "modules.json"
#define WEIGHTS_FILE "model.safetensors"
#define ADAPTER_CONFIG_FILE "adapter_config.json"
#define ADAPTER_WEIGHTS_FILE "adapter_model.safetensors"
#define INDEX_FILE "model.safetensors.index.json"
#define TOKENIZER_FILE "tokenizer.json"
#define VOCABULARY_FILE "vocab.txt"
#define TOKENIZER_CONFIG_FILE "tokenizer_config.json"
#define PREPROCESSOR_FILE "preprocessor_config.json"
#define PROCESSOR_FILE "processor_config.json"
#define GENERATION_CONFIG_FILE "generation_config.json"

/* What the loaders read beside a folder's configuration and weights. It ends in NULL. */
extern const char *const model_files_companions[];

/* A file in the folder of one of an embedder's modules, such as 1_Pooling. */
bool model_files_is_module(const char *path);
/* The configuration, a companion or a module: what other formats of the weights need too. */
bool model_files_is_setting(const char *path);

/* The files that hold one model's weights, whether or not they have been downloaded. */
typedef struct {
    const char *gguf;    /* The first part, or NULL for the repository's safetensors. */
    json_object *shards; /* Its keys are the files that the snapshot's index names. May be NULL. */
} weight_files;

/* `gguf` must outlive the result. */
weight_files weight_files_open(const char *snapshot, const char *gguf);
bool weight_files_include(const weight_files *weights, const char *path);
bool weight_files_are_in(const weight_files *weights, const char *snapshot);
void weight_files_close(weight_files *weights);
