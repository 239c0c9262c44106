/* The defaults and the ranges of baton_options. */
#pragma once

#include "baton.h"

/* What can be checked before any file is read. An error's field is the flag. */
bool options_check(const baton_options *options, baton_error *error);
