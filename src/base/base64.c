#include "base/base64.h"

#include <openssl/evp.h>

#include "base/numeric.h"

/* libcrypto counts in int, so it gets a piece at a time. */
enum {
    PIECE_BYTES = 3 << 10,
    PIECE_DIGITS = 4 << 10,
};

void base64_encode(buffer *out, const void *bytes, size_t length)
{
    for (size_t at = 0; at < length; at += PIECE_BYTES) {
        uint8_t digits[PIECE_DIGITS + 1];
        int count = (int)MIN(length - at, PIECE_BYTES);
        buffer_append(out, digits,
                      (size_t)EVP_EncodeBlock(digits, (const uint8_t *)bytes + at, count));
    }
}

/* libcrypto takes only whole groups of four, reads '=' anywhere as a zero, and trims blanks from
 * both ends, which shows in the count that it returns. */
bool base64_decode(buffer *out, const char *text, size_t length)
{
    for (int padding = 0; padding < 2 && length > 0 && text[length - 1] == '='; padding++)
        length--;
    for (size_t at = 0; at < length; at += PIECE_DIGITS) {
        uint8_t digits[PIECE_DIGITS], bytes[PIECE_BYTES];
        size_t count = MIN(length - at, PIECE_DIGITS), whole = round_up(count, 4);
        memcpy(digits, text + at, count);
        memset(digits + count, 'A', whole - count);
        if (memchr(digits, '=', count) ||
            EVP_DecodeBlock(bytes, digits, (int)whole) != (int)whole / 4 * 3)
            return false;
        buffer_append(out, bytes, count * 3 / 4);
    }
    return length % 4 != 1;
}
