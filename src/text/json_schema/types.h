/* Which types a tool's schema allows for an argument. Formats that write strings without quotes
 * leave only this to tell the string "7" from the number. */
#pragma once

#include <json.h>

#define TYPE_BIT(type) (1U << (type))

/* A TYPE_BIT for each json_type that the member `key` of the root object may have. A sloppy
 * schema is read as it was meant. `steps`, unless NULL, gets a measure of the work. That has a
 * limit, past which the rest of the schema allows any type. */
unsigned schema_member_types(json_object *schema, const char *key, size_t *steps);
/* As the key, it gives at least the types of any member that a valid value's branch does not list.
 */
extern const char schema_unlisted_key[];
