/* Names for replies and their parts. Thread-safe. */
#pragma once

typedef struct {
    char text[48];
} identifier;

/* A prefix of up to 15 bytes, then 32 hexadecimal digits that no other call gives. */
identifier identifier_create(const char *prefix);
