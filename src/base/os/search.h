/* Searches that C libraries offer only as extensions. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Each gives where `part` first occurs, or NULL. */
const char *bytes_find(const char *bytes, size_t length, const char *part, size_t part_length);
const char *string_find_any_case(const char *string, const char *part);
/* The pattern is the shell's, and its '*' also matches '/'. */
bool pattern_matches_any_case(const char *pattern, const char *string);
