/* JSON Schema's string formats. */
#pragma once

/* Two regular expressions, between which the format lies. */
typedef struct {
    const char *name;
    /* All its matches have the format. Rare spellings, such as leap seconds, are left out. */
    const char *generated;
    const char *outline; /* Every string of the format matches it. */
} string_format;

/* NULL for a name that only annotates. */
const string_format *format_find(const char *name);
