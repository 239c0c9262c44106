#include "base/os/search.h"

#include <fnmatch.h>
#include <string.h>

const char *bytes_find(const char *bytes, size_t length, const char *part, size_t part_length)
{
    return memmem(bytes, length, part, part_length);
}

const char *string_find_any_case(const char *string, const char *part)
{
    return strcasestr(string, part);
}

bool pattern_matches_any_case(const char *pattern, const char *string)
{
    return fnmatch(pattern, string, FNM_CASEFOLD) == 0;
}
