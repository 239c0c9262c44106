#include "support/testing.h"

#include <stdlib.h>

#include "base/numeric.h"

uint64_t random_bits(random_source *source)
{
    source->state += 0x9e3779b97f4a7c15U;
    return mix64(source->state);
}

uint32_t random_below(random_source *source, uint32_t bound)
{
    return (uint32_t)((random_bits(source) >> 32) * bound >> 32);
}

float random_float(random_source *source)
{
    return (float)(random_bits(source) >> 40) / (float)(1 << 23) - 1.0f;
}

void assert_contains_at(const char *text, const char *part, const char *file, int line)
{
    if (text && strstr(text, part))
        return;
    print_error("\"%s\" does not hold \"%s\"\n", text ? text : "(null)", part);
    _fail(file, line);
}

void require_failed(const char *condition, const char *file, int line)
{
    print_error("%s is false\n", condition);
    _fail(file, line);
    abort();
}
