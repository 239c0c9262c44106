/* The values of other servers' flags that a row of the table cannot translate or judge alone. */
#pragma once

#include "cli/settings/flag.h"

compat_translator translate_template, translate_speculation, translate_spec_type,
    translate_cache_type, translate_length, translate_guesses, translate_verbosity, translate_token,
    translate_overrides, translate_projector_offload;
compat_checker check_gpu_share, check_gpu_split, check_split_mode;
