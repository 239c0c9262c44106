#include "base/os/temporary_file.h"

#include <fcntl.h>
#include <stdlib.h>

int temporary_file_create(char *path)
{
    return mkostemp(path, O_CLOEXEC);
}
