/* The models that Ollama has downloaded. Its store is only ever read:
 *
 *     ROOT/manifests/HOST/NAMESPACE/MODEL/TAG    JSON that lists the layers; or in manifests-v2
 *     ROOT/blobs/sha256-HEX                      a layer, such as the GGUF file */
#pragma once

#include "hub/hub.h"
#include "hub/local_models.h"
#include "hub/modelfile.h"

/* A name is [[HOST/]NAMESPACE/]MODEL[:TAG], in any letter case. "owner/repo:quant" also finds what
 * Ollama calls "hf.co/owner/repo:quant". */
bool ollama_has(const char *name);
bool ollama_find(const char *name, hub_model *found, baton_error *error);
bool ollama_read_modelfile(const char *name, modelfile *file, arena *memory, baton_error *error);
/* `path` is empty if it has none. */
bool ollama_find_adapter(const char *name, char path[PATH_MAX], baton_error *error);
/* That of the GGUF file at `path`, or NULL. */
bool ollama_read_own_template(const char *path, const char **source, arena *memory,
                              baton_error *error);
bool ollama_list(local_models *models, baton_error *error);
