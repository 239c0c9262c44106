/* convert_blocks decode|encode TYPE_ID: turns blocks into floats or floats into blocks, from
 * standard input to standard output.
 * convert_blocks list: a line for each of GGUF's types that baton knows. It has the id, the name,
 * and whether baton refuses, decodes, or also encodes it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "format/types.h"

static void list_types(void)
{
    for (uint32_t id = 0; id < BEYOND_GGUF; id++) {
        tensor_type type;
        if (!type_from_gguf(id, &type))
            continue;
        const type_traits *traits = type_traits_of(type);
        const char *use = !traits ? "refuses" : traits->encode ? "encodes" : "decodes";
        printf("%u %s %s\n", id, type_name(type), use);
    }
}

int main(int count, char **arguments)
{
    if (count == 2 && strcmp(arguments[1], "list") == 0) {
        list_types();
        return 0;
    }
    tensor_type type;
    if (count != 3 || !type_from_gguf((uint32_t)strtoul(arguments[2], NULL, 10), &type))
        return 2;
    const type_traits *traits = type_traits_of(type);
    if (!traits)
        return 2;
    float values[BLOCK_MAX_VALUES];
    uint8_t block[sizeof values];
    if (strcmp(arguments[1], "decode") == 0) {
        while (fread(block, traits->block_bytes, 1, stdin) == 1) {
            type_decode(type, block, values, traits->block_values);
            fwrite(values, sizeof(float), traits->block_values, stdout);
        }
        return 0;
    }
    while (fread(values, sizeof(float), traits->block_values, stdin) == traits->block_values) {
        type_encode(type, values, block, traits->block_values);
        fwrite(block, traits->block_bytes, 1, stdout);
    }
    return 0;
}
