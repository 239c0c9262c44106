/* Checking a request's sampling settings, and which steps they come to. */
#pragma once

#include "base/sampling_settings.h"

/* An error's field is the one of the HTTP request. */
bool sampling_check(const baton_params *params, uint32_t size, baton_error *error);
/* In order, without those that would do nothing. The settings have been checked. */
sampler_order sampling_steps(const baton_params *params);
