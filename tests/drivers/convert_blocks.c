/* convert_blocks decode|encode TYPE_ID: turns blocks into floats or floats into blocks, from
 * standard input to standard output. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "format/blocks.h"

int main(int count, char **arguments)
{
    uint32_t type = count == 3 ? (uint32_t)strtoul(arguments[2], NULL, 10) : TYPE_LIMIT;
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
