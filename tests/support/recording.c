#include "support/recording.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#define FOLDER_VARIABLE "BATON_RECORDINGS"

static FILE *recording_open(const char *name, size_t number, const char *mode)
{
    const char *folder = getenv(FOLDER_VARIABLE);
    if (!folder)
        return NULL;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s-%zu", folder, name, number);
    return fopen(path, mode);
}

bool recording_read(const char *name, size_t number, float *values, size_t count)
{
    FILE *file = recording_open(name, number, "rb");
    if (!file)
        return false;
    require(fread(values, sizeof *values, count, file) == count && getc(file) == EOF);
    fclose(file);
    return true;
}

void recording_write(const char *name, size_t number, const float *values, size_t count)
{
    if (!getenv(FOLDER_VARIABLE))
        return;
    FILE *file = recording_open(name, number, "wb");
    require(file && fwrite(values, sizeof *values, count, file) == count && fclose(file) == 0);
}
