/* Parses JSON for test_json_reader.py and prints each value again, followed by a NUL.
 *
 *     json_echo          reads documents from standard input, each after a line with its length
 *     json_echo PATH     reads a model's file
 *
 * A refusal is printed as "error FIELD|MESSAGE". */
#include <stdio.h>
#include <stdlib.h>

#include "base/json_reader.h"

static void print_result(bool ok, json_object *value, const baton_error *error)
{
    if (ok)
        printf("%s%c", json_object_to_json_string_ext(value, JSON_C_TO_STRING_PLAIN), '\0');
    else
        printf("error %s|%s%c", error->field, error->message, '\0');
    json_object_put(value);
}

int main(int count, char **arguments)
{
    baton_error error;
    json_object *value;
    if (count == 2) {
        value = json_read_object(arguments[1], &error);
        print_result(value != NULL, value, &error);
        return 0;
    }
    char line[32];
    while (fgets(line, sizeof line, stdin)) {
        /* No byte to spare, so that a sanitizer sees any read past the end. */
        size_t length = strtoul(line, NULL, 10);
        char *text = malloc(length ? length : 1);
        if (!text || fread(text, 1, length, stdin) != length)
            abort();
        bool ok = json_parse(text, length, &value, &error);
        print_result(ok, value, &error);
        free(text);
    }
    return 0;
}
