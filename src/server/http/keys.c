#include "server/http/keys.h"

#include <openssl/crypto.h>
#include <stdlib.h>

#include "base/file.h"
#include "server/http/key_shape.h"

#define BLANK " \t\r\n"
#define QUOTES "\"'`"

typedef struct {
    const char *start;
    const char *end;
} span;

static bool is_among(char character, const char *set)
{
    return character && strchr(set, character);
}

static span span_trim(span text)
{
    while (text.start < text.end && is_among(*text.start, BLANK))
        text.start++;
    while (text.start < text.end && is_among(text.end[-1], BLANK))
        text.end--;
    return text;
}

digest key_hash(const char *key, size_t length)
{
    span bare = span_trim((span){key, key + length});
    return digest_extend(digest_start("baton API key"), bare.start,
                         (size_t)(bare.end - bare.start));
}

/* From a '#' that starts the text or follows a blank. */
static span comment_drop(span text)
{
    const char *at = text.start;
    while (at < text.end && !(*at == '#' && (at == text.start || is_among(at[-1], BLANK))))
        at++;
    return span_trim((span){text.start, at});
}

/* Narrows a text that starts with a quote to what is quoted. NULL, or what is wrong. */
static const char *quoted_read(span *text)
{
    const char *close =
        memchr(text->start + 1, *text->start, (size_t)(text->end - text->start - 1));
    if (!close)
        return "has a quote that is not closed";
    span rest = span_trim((span){close + 1, text->end});
    rest.start += rest.start < rest.end && *rest.start == ',';
    rest = comment_drop(rest);
    *text = span_trim((span){text->start + 1, close});
    if (text->start == text->end)
        return "has an empty key";
    return rest.start < rest.end ? "has more after its key" : NULL;
}

static const char *line_read(span *line)
{
    *line = comment_drop(*line);
    if (line->start == line->end)
        return NULL;
    line->end -= line->end[-1] == ',';
    *line = span_trim(*line);
    return key_fault_in_file(line->start, (size_t)(line->end - line->start));
}

/* The rest of its list follows it. */
static const char *item_read(span item)
{
    static const char openers[] = "[({<", closers[] = "])}>";
    if (item.start == item.end)
        return NULL;
    span list = span_trim((span){item.start, item.end + strlen(item.end)});
    if (is_among(*item.start, openers) &&
        list.end[-1] == closers[strchr(openers, *item.start) - openers])
        return "is in brackets";
    return key_fault_in_list(item.start, (size_t)(item.end - item.start));
}

static bool keys_add(key_set *keys, const char *text, bool is_file, const char *flag,
                     baton_error *error)
{
    size_t before = keys->count;
    for (unsigned number = 1; *text; number++) {
        size_t length = strcspn(text, is_file ? "\r\n" : ",");
        span key = span_trim((span){text, text + length});
        text += length + (text[length] != '\0') + (strncmp(text + length, "\r\n", 2) == 0);
        const char *fault = key.start < key.end && is_among(*key.start, QUOTES) ? quoted_read(&key)
                            : is_file                                           ? line_read(&key)
                                                                                : item_read(key);
        if (fault)
            return error_invalid(error, flag,
                                 "%s %u %s; %s, and put a key that has blanks or punctuation in "
                                 "quotes",
                                 is_file ? "line" : "item", number, fault,
                                 is_file ? "give one key a line, with ' #' before any comment"
                                         : "put commas between keys");
        if (key.start == key.end)
            continue;
        if (!array_reserve(&keys->hashes, &keys->capacity, keys->count + 1, sizeof(digest)))
            return error_no_memory(error);
        keys->hashes[keys->count++] = key_hash(key.start, (size_t)(key.end - key.start));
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
