/* What the author of a sloppy schema evidently meant, in JSON Schema's own words: "float" for
 * "number", "0" for 0, `required` inside a property, `nullable`. What is not evident stays. */
#pragma once

#include <json.h>

/* Repairs this level alone; the schemas within are shared, and `source` is never changed. Any
 * value gives an object or a boolean, which the caller frees. NULL when memory runs out. */
json_object *schema_repair(json_object *source);
