#include "support/saved_pages.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>

#include "base/file.h"
#include "support/testing.h"

#define IDENTITY_AT 16

digest saved_model_identity(const char *folder)
{
    char pattern[PATH_MAX];
    glob_t found;
    digest identity = {{0}};
    snprintf(pattern, sizeof pattern, "%s/kv/*" ENTRY_SUFFIX, folder);
    require(glob(pattern, 0, NULL, &found) == 0);
    /* The file of the model's hash has zeros there. */
    for (size_t i = 0; i < found.gl_pathc && digest_equals(identity, (digest){{0}}); i++) {
        buffer file = {0};
        require(file_read(found.gl_pathv[i], &file, NULL) && file.length > SAVED_HEADER_BYTES);
        memcpy(&identity, file.bytes + IDENTITY_AT, sizeof identity);
        buffer_free(&file);
    }
    globfree(&found);
    return identity;
}
