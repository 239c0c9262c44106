#include "base/os/entropy.h"

#include <sys/random.h>

bool entropy_fill(void *bytes, size_t size)
{
    return getentropy(bytes, size) == 0;
}
