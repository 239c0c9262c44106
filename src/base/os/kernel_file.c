#include "base/os/kernel_file.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"

char *kernel_file_text(const char *folder, const char *name)
{
    buffer path = {0}, text = {0};
    buffer_printf(&path, "%s/%s", folder, name);
    if (path.failed || !file_read(path.bytes, &text, NULL))
        buffer_free(&text);
    buffer_free(&path);
    return text.bytes;
}

uint64_t kernel_file_number(const char *folder, const char *name, const char *label)
{
    char *text = kernel_file_text(folder, name), *rest = NULL;
    char *line = text ? strtok_r(text, "\n", &rest) : NULL;
    while (line && strncmp(line, label, strlen(label)) != 0)
        line = strtok_r(NULL, "\n", &rest);
    uint64_t value = NO_LIMIT;
    if (line) {
        const char *digits = line + strlen(label);
        digits += strspn(digits, " \t");
        if (*digits >= '0' && *digits <= '9')
            value = strtoull(digits, NULL, 10);
    }
    free(text);
    return value;
}
