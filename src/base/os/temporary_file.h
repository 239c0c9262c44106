/* Files with names that nobody else has. */
#pragma once

/* Replaces the "XXXXXX" that ends `path`, and creates that file for its owner alone. Gives a
 * descriptor that no program inherits, or -1 with errno set. */
int temporary_file_create(char *path);
