#include "server/http/keys.h"

#include <openssl/crypto.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/slice.h"
#include "server/http/key_shape.h"

#define BLANK " \t\r\n"
#define QUOTES "\"'`"

digest key_hash(const char *key, size_t length)
{
    slice bare = slice_trim((slice){key, length}, BLANK);
    return digest_extend(digest_start("baton API key"), bare.bytes, bare.length);
}

/* From a '#' that starts the text or follows a blank. */
static slice comment_drop(slice text)
{
    slice kept = {text.bytes, 0};
    while (kept.length < text.length &&
           !(text.bytes[kept.length] == '#' && (kept.length == 0 || slice_span_back(kept, BLANK))))
        kept.length++;
    return slice_trim(kept, BLANK);
}

/* Narrows a text that starts with a quote to what is quoted. NULL, or what is wrong. */
static const char *quoted_read(slice *text)
{
    slice inside = slice_from(*text, 1);
    const char *close = memchr(inside.bytes, text->bytes[0], inside.length);
    if (!close)
        return "has a quote that is not closed";
    size_t length = (size_t)(close - inside.bytes);
    slice rest = slice_trim(slice_from(inside, length + 1), BLANK);
    rest = comment_drop(slice_from(rest, rest.length > 0 && rest.bytes[0] == ','));
    *text = slice_trim((slice){inside.bytes, length}, BLANK);
    if (text->length == 0)
        return "has an empty key";
    return rest.length > 0 ? "has more after its key" : NULL;
}

static const char *line_read(slice *line)
{
    *line = comment_drop(*line);
    if (line->length == 0)
        return NULL;
    line->length -= line->bytes[line->length - 1] == ',';
    *line = slice_trim(*line, BLANK);
    return key_fault_in_file(line->bytes, line->length);
}

/* The rest of its list follows it. */
static const char *item_read(slice item)
{
    static const char openers[] = "[({<", closers[] = "])}>";
    if (item.length == 0)
        return NULL;
    slice list = slice_trim(slice_of_string(item.bytes), BLANK);
    const char *opener = strchr(openers, item.bytes[0]);
    if (opener && list.bytes[list.length - 1] == closers[opener - openers])
        return "is in brackets";
    return key_fault_in_list(item.bytes, item.length);
}

static bool keys_add(key_set *keys, const char *text, bool is_file, const char *flag,
                     baton_error *error)
{
    size_t before = keys->count;
    for (unsigned number = 1; *text; number++) {
        size_t length = strcspn(text, is_file ? "\r\n" : ",");
        slice key = slice_trim((slice){text, length}, BLANK);
        text += length + (text[length] != '\0') + (strncmp(text + length, "\r\n", 2) == 0);
        const char *fault = slice_span(key, QUOTES) > 0 ? quoted_read(&key)
                            : is_file                   ? line_read(&key)
                                                        : item_read(key);
        if (fault)
            return error_invalid(error, flag,
                                 "%s %u %s; %s, and put a key that has blanks or punctuation in "
                                 "quotes",
                                 is_file ? "line" : "item", number, fault,
                                 is_file ? "give one key a line, with ' #' before any comment"
                                         : "put commas between keys");
        if (key.length == 0)
            continue;
        if (!array_reserve(&keys->hashes, &keys->capacity, keys->count + 1, sizeof(digest)))
            return error_no_memory(error);
        keys->hashes[keys->count++] = key_hash(key.bytes, key.length);
    }
    return keys->count > before || error_invalid(error, flag, "holds no key");
}

bool key_set_add_list(key_set *keys, const char *list, const char *flag, baton_error *error)
{
    return !list || keys_add(keys, list, false, flag, error);
}

bool key_set_add_file(key_set *keys, const char *path, const char *flag, baton_error *error)
{
    buffer file = {0};
    bool ok = !path || (file_read_text(path, &file, error)
                            ? keys_add(keys, buffer_string(&file), true, flag, error)
                            : error_invalid(error, flag, "%s", error->message));
    buffer_free(&file);
    return ok;
}

void key_set_free(key_set *keys)
{
    free(keys->hashes);
}

bool key_set_has_several(const key_set *keys)
{
    for (size_t i = 1; i < keys->count; i++) {
        if (memcmp(&keys->hashes[0], &keys->hashes[i], sizeof(digest)) != 0)
            return true;
    }
    return false;
}

bool key_set_has(const key_set *keys, digest hash)
{
    bool known = false;
    for (size_t i = 0; i < keys->count; i++)
        known |= CRYPTO_memcmp(&hash, &keys->hashes[i], sizeof hash) == 0;
    return known;
}
