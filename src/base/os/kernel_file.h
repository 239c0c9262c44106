/* The text files under /proc and /sys. */
#pragma once

#include <stdint.h>

#define NO_LIMIT UINT64_MAX /* Also "not known", so that MIN skips it. */

/* The contents of folder/name, to be freed; NULL if it cannot be read. */
char *kernel_file_text(const char *folder, const char *name);
/* The number that follows `label` at the start of a line. NO_LIMIT for none, "max" and "-1". */
uint64_t kernel_file_number(const char *folder, const char *name, const char *label);
