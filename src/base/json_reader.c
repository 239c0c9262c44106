#include "base/json_reader.h"

#include <limits.h>

#include "base/file.h"
#include "base/utf8.h"

bool json_parse(const char *text, size_t length, json_object **value, baton_error *error)
{
    *value = NULL;
    size_t bom = utf8_bom_length(text, length);
    if (length >= INT_MAX)
        return error_set(error, BATON_ERROR_INVALID, "the JSON is larger than 2 GiB");
    json_tokener *tokener = json_tokener_new_ex(JSON_MAX_DEPTH);
    if (!tokener)
        return error_no_memory(error);
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
    *value = json_tokener_parse_ex(tokener, text + bom, (int)(length - bom));
    size_t end = bom + json_tokener_get_parse_end(tokener);
    if (json_tokener_get_error(tokener) == json_tokener_continue)
        *value = json_tokener_parse_ex(tokener, "", 1);
    enum json_tokener_error problem = json_tokener_get_error(tokener);
    json_tokener_free(tokener);
    if (problem == json_tokener_success)
        return true;
    return error_set(error, BATON_ERROR_INVALID, "invalid JSON at byte %zu: %s", end,
                     json_tokener_error_desc(problem));
}

json_object *json_read_object(const char *path, baton_error *error)
{
    buffer text = {0};
    json_object *value = NULL;
    bool ok = file_read(path, &text, error) &&
              (json_parse(buffer_string(&text), text.length, &value, error) ||
               error_context(error, "%s", path));
    buffer_free(&text);
    if (ok && !json_object_is_type(value, json_type_object)) {
        error_set(error, BATON_ERROR_INVALID, "%s: does not hold a JSON object", path);
        json_object_put(value);
        return NULL;
    }
    return value;
}

json_object *json_member(const json_object *object, const char *key)
{
    json_object *member = NULL;
    json_object_object_get_ex(object, key, &member);
    return member;
}

const char *json_member_string(const json_object *object, const char *key)
{
    json_object *member = json_member(object, key);
    return json_object_is_type(member, json_type_string) ? json_object_get_string(member) : NULL;
}
