/* Stands in for the real one, where the instructions that this CPU lacks are emulated. */
#pragma once

#include <stdbool.h>

static inline bool processor_has_avx2(void)
{
    return true;
}

#define processor_has_avx_vnni processor_has_avx2
#define processor_has_avx512_vnni processor_has_avx2
