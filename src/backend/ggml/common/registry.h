/* ggml's devices, by the names that baton gives them. */
#pragma once

#include <ggml-backend.h>

#include "backend/module.h"

/* As `start` and `describe` of backend_module. */
void registry_start(void (*log)(log_level level, const char *line));
bool registry_describe(size_t index, device_facts *facts);

ggml_backend_dev_t registry_find(const char *name, baton_error *error);
const char *device_name(ggml_backend_dev_t device);
bool device_is_metal(ggml_backend_dev_t device);
/* A function that only some of ggml's backends have, or NULL. */
void *device_function(ggml_backend_dev_t device, const char *name);
