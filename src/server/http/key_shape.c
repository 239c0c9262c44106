#include "server/http/key_shape.h"

#include <stdbool.h>
#include <string.h>

#include "base/os/search.h"

#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define DIGITS "0123456789"
#define ALPHANUMERIC UPPER LOWER DIGITS
#define WORD ALPHANUMERIC "-_.~"

enum {
    SHORTEST_RANDOM = 16,
    SHORTEST_REMARK = 3,
};

static size_t count_among(const char *text, size_t length, const char *set)
{
    size_t count = 0;
    for (size_t i = 0; i < length; i++)
        count += text[i] && strchr(set, text[i]);
    return count;
}

static bool is_made_of(const char *text, size_t length, const char *set)
{
    return count_among(text, length, set) == length;
}

/* Random text mixes its cases, as a name, a path or a heading does not. */
static bool looks_random(const char *text, size_t length)
{
    return count_among(text, length, UPPER) > 1 && count_among(text, length, LOWER) > 0;
}

/* Hex, a UUID, a JWT, sk-... Only URL-safe base64 starts or ends with a dash or an underscore. */
static bool is_word(const char *key, size_t length)
{
    if (length == 0 || !is_made_of(key, length, WORD) || bytes_find(key, length, "..", 2))
        return false;
    const char ends[] = {key[0], key[length - 1]};
    return is_made_of(ends, 2, ALPHANUMERIC) ||
           (is_made_of(ends, 2, ALPHANUMERIC "-_") && length >= SHORTEST_RANDOM &&
            looks_random(key, length) && 2 * count_among(key, length, "-_") < length);
}

/* As an encoder writes it: in one alphabet, with its spare bits zero and all or no padding. */
static bool is_base64(const char *key, size_t length)
{
    static const char *const last_digits[] = {ALPHANUMERIC "+/-_", "", "AQgw", "AEIMQUYcgkosw048"};
    size_t digits = length;
    while (digits > 0 && key[digits - 1] == '=')
        digits--;
    return digits > 0 && (length == digits || length == (digits + 3) / 4 * 4) &&
           is_made_of(key + digits - 1, 1, last_digits[digits % 4]) &&
           (is_made_of(key, digits, ALPHANUMERIC "+/") ||
            is_made_of(key, digits, ALPHANUMERIC "-_"));
}

/* As in "//Old" and "...//laptop", which may happen to be base64. */
static bool has_slashed_remark(const char *key, size_t length)
{
    size_t start = length;
    while (start > 0 && is_made_of(key + start - 1, 1, LOWER))
        start--;
    return (length < SHORTEST_RANDOM && length >= 2 && memcmp(key, "//", 2) == 0) ||
           (length - start >= SHORTEST_REMARK && start >= 2 &&
            memcmp(key + start - 2, "//", 2) == 0);
}

/* "API_KEY=" is valid base64 too. No name is followed by two '='. */
static bool is_encoded(const char *key, size_t length)
{
    return is_base64(key, length) && !has_slashed_remark(key, length) &&
           (looks_random(key, length) || count_among(key, length, "=") == 2);
}

/* Base64 may follow a prefix such as "sk-". */
static bool is_generated(const char *key, size_t length)
{
    if (is_word(key, length) || is_encoded(key, length))
        return true;
    size_t prefix = 0;
    while (prefix < length && prefix < SHORTEST_RANDOM && is_made_of(key + prefix, 1, WORD)) {
        prefix++;
        if (is_made_of(key + prefix - 1, 1, "-_") && length - prefix >= SHORTEST_RANDOM &&
            is_encoded(key + prefix, length - prefix))
            return true;
    }
    return false;
}

/* $NAME, ${name}, $(command) or %NAME% */
static bool is_variable(const char *key, size_t length)
{
    if (length < 2)
        return false;
    if (key[0] == '%')
        return key[length - 1] == '%' && is_made_of(key + 1, length - 2, UPPER DIGITS "_");
    return key[0] == '$' &&
           (is_made_of(key + 1, 1, "{(") || is_made_of(key + 1, length - 1, UPPER DIGITS "_") ||
            is_made_of(key + 1, length - 1, LOWER "_"));
}

static const char *placeholder_fault(const char *key, size_t length)
{
    if (count_among(key, length, ALPHANUMERIC) == 0)
        return "has no letter or digit";
    return is_variable(key, length) ? "is a variable that was not expanded" : NULL;
}

const char *key_fault_in_file(const char *key, size_t length)
{
    const char *fault = placeholder_fault(key, length);
    return fault || is_generated(key, length) ? fault : "may not be just a key";
}

/* Keys with ';' or '|' between them. A password has other punctuation as well. */
static bool is_joined(const char *key, size_t length)
{
    return count_among(key, length, ";|") > 0 && is_made_of(key, length, WORD ";|+/=");
}

/* An editor's quotes, U+2018 to U+201F. */
static bool has_curly_quote(const char *key, size_t length)
{
    return length >= 3 && memcmp(key, "\xE2\x80", 2) == 0 && (key[2] & 0xF8) == 0x98;
}

const char *key_fault_in_list(const char *key, size_t length)
{
    if (count_among(key, length, " \t\r\n") > 0 || is_joined(key, length) ||
        has_curly_quote(key, length))
        return "may not be just a key";
    return placeholder_fault(key, length);
}
