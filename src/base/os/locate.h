/* Finding programs, libraries and the files that are installed beside them. */
#pragma once

#include "base/buffer.h"

/* The path by which the program or library with this code or constant was loaded, or NULL. */
const char *library_holding(const void *address);

/* Appends the path of a program: one beside this program or library if `beside`, or else one on
 * PATH. False if there is none. */
bool program_find(const char *name, bool beside, buffer *path);
/* The same for a readable file, by its path from the folder of this program or library. */
bool file_find_beside(const char *name, buffer *path);
