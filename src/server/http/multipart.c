#include "server/http/multipart.h"

#include <stdio.h>
#include <strings.h>

#include "base/os/search.h"
#include "base/utf8.h"

#define BLANKS " \t"
#define LONGEST_BOUNDARY 70
#define LONGEST_NAME 64

static bool slice_is_word(slice text, const char *word)
{
    return text.length == strlen(word) && strncasecmp(text.bytes, word, text.length) == 0;
}

static bool prefix_take(slice *text, const char *prefix)
{
    size_t length = strlen(prefix);
    bool has_it = text->length >= length && memcmp(text->bytes, prefix, length) == 0;
    if (has_it)
        *text = slice_from(*text, length);
    return has_it;
}

/* Takes off what comes before the mark, and the mark. Without one it changes nothing. */
static bool take_through(slice *text, const char *mark, slice *before)
{
    const char *found = bytes_find(text->bytes, text->length, mark, strlen(mark));
    if (!found)
        return false;
    *before = (slice){text->bytes, (size_t)(found - text->bytes)};
    *text = slice_from(*text, before->length + strlen(mark));
    return true;
}

/* The same for a list's item, which may be the last. Blanks around it are dropped. */
static slice item_take(slice *text, const char *separator)
{
    slice item = *text;
    if (!take_through(text, separator, &item))
        *text = slice_from(*text, text->length);
    return slice_trim(item, BLANKS);
}

/* From `key=value; key="value"`. Empty if it is not there. */
static slice parameter_find(slice parameters, const char *wanted)
{
    while (parameters.length > 0) {
        slice key = item_take(&parameters, "="), value;
        parameters = slice_trim(parameters, BLANKS);
        if (prefix_take(&parameters, "\"") && take_through(&parameters, "\"", &value))
            item_take(&parameters, ";");
        else
            value = item_take(&parameters, ";");
        if (slice_is_word(key, wanted))
            return value;
    }
    return slice_of_string("");
}

static slice name_find(slice headers)
{
    while (headers.length > 0) {
        slice line = item_take(&headers, "\r\n");
        if (slice_is_word(item_take(&line, ":"), "content-disposition") &&
            slice_is_word(item_take(&line, ";"), "form-data"))
            return parameter_find(line, "name");
    }
    return slice_of_string("");
}

static bool field_add(json_object *fields, slice name, slice content, baton_error *error)
{
    char key[LONGEST_NAME + 1];
    bool is_item = name.length > 2 && slice_is(slice_from(name, name.length - 2), "[]");
    snprintf(key, sizeof key, "%.*s", (int)name.length - (is_item ? 2 : 0), name.bytes);
    if (utf8_valid_length(content.bytes, content.length) < content.length)
        return error_invalid(error, key, "'%s' is not UTF-8 text; the upload is named 'file'", key);
    if (content.length == 0)
        return true;
    if (is_item && !json_object_is_type(json_member(fields, key), json_type_array) &&
        !json_adopt(fields, key, json_object_new_array(), error))
        return false;
    return json_adopt(is_item ? json_member(fields, key) : fields, is_item ? NULL : key,
                      json_object_new_string_len(content.bytes, (int)content.length), error);
}

static bool part_read(slice part, json_object *fields, slice *file, size_t *text_bytes,
                      baton_error *error)
{
    slice headers;
    if (!take_through(&part, "\r\n\r\n", &headers))
        return error_invalid(error, NULL, "a part of the form has no blank line after its headers");
    slice name = name_find(headers);
    if (name.length == 0 || name.length > LONGEST_NAME ||
        utf8_valid_length(name.bytes, name.length) < name.length)
        return error_invalid(error, NULL,
                             "each part of the form needs a name of up to %d bytes in its "
                             "Content-Disposition",
                             LONGEST_NAME);
    if (slice_is(name, "file")) {
        bool is_first = !file->bytes;
        *file = part;
        return is_first || error_invalid(error, "file", "the form has more than one 'file'");
    }
    *text_bytes += part.length;
    if (*text_bytes > MULTIPART_MOST_TEXT_BYTES)
        return error_invalid(error, NULL,
                             "with '%.*s', the form has more than %d KiB besides its 'file'",
                             (int)name.length, name.bytes, MULTIPART_MOST_TEXT_BYTES >> 10);
    return field_add(fields, name, part, error);
}

bool multipart_parse(const char *content_type, slice body, json_object **fields, slice *file,
                     baton_error *error)
{
    *fields = json_object_new_object();
    *file = (slice){0};
    if (!*fields)
        return error_no_memory(error);
    slice type = slice_of_string(content_type ? content_type : "");
    if (!slice_is_word(item_take(&type, ";"), "multipart/form-data"))
        return error_invalid(error, NULL,
                             "the body must be multipart/form-data, as `curl -F` sends");
    slice boundary = parameter_find(type, "boundary");
    if (boundary.length == 0 || boundary.length > LONGEST_BOUNDARY)
        return error_invalid(error, NULL, "the Content-Type must name a boundary of 1 to %d bytes",
                             LONGEST_BOUNDARY);
    char delimiter[sizeof "\r\n--" + LONGEST_BOUNDARY];
    snprintf(delimiter, sizeof delimiter, "\r\n--%.*s", (int)boundary.length, boundary.bytes);
    slice part;
    if (!prefix_take(&body, delimiter + strlen("\r\n")) && !take_through(&body, delimiter, &part))
        return error_invalid(error, NULL,
                             "the body lacks the boundary that its Content-Type names");
    size_t text_bytes = 0;
    for (int count = 0; !prefix_take(&body, "--"); count++) {
        if (count == MULTIPART_MOST_PARTS)
            return error_invalid(error, NULL, "the form has more than %d parts", count);
        if (!take_through(&body, delimiter, &part))
            return error_invalid(error, NULL, "the form ends before its last boundary");
        if (!part_read(part, *fields, file, &text_bytes, error))
            return false;
    }
    return true;
}
