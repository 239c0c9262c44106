/* A model's description that outlives its engine. */
#pragma once

#include "baton.h"

/* One block for free(), with the strings after the struct. NULL when memory has run out. */
baton_info *info_copy(baton_info info);
