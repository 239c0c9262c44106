/* Files that a request names by a file:// URL, in the one folder that the operator has opened. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* `name` is a path within `folder`, or the file's whole path. Nothing outside the folder is read,
 * through ".." or a link, and a refusal tells nothing of what is there. `folder` may be NULL. */
bool media_folder_read(const char *folder, const char *name, buffer *file, baton_error *error);
