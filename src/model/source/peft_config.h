/* PEFT's adapter_config.json. */
#pragma once

#include "base/json_reader.h"
#include "model/source/adapter.h"

#define PEFT_MAX_ALPHA 1e6

/* Refuses each setting that is on, unless it is known to leave a plain LoRA. */
bool peft_config_check(json_object *config, baton_error *error);
/* Gives each term its scale, and checks its rank. */
bool peft_config_scale(json_object *config, adapter_entry *entries, uint32_t count,
                       baton_error *error);
