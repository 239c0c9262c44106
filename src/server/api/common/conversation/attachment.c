#include "server/api/common/conversation/attachment.h"

#include <ctype.h>
#include <curl/curl.h>
#include <limits.h>
#include <string.h>
#include <strings.h>

#include "base/base64.h"
#include "base/numeric.h"
#include "base/utf8.h"
#include "media/image_format.h"

#define BASE64_FLAG ";base64"

bool attachment_has_scheme(const char *text, const char *scheme)
{
    return strncasecmp(text, scheme, strlen(scheme)) == 0;
}

bool attachment_is_link(const char *text)
{
    size_t length = 0;
    while (isalnum((unsigned char)text[length]))
        length++;
    return length > 0 && strncmp(text + length, "://", strlen("://")) == 0;
}

/* Many tools wrap it in lines, and Google's use the alphabet for URLs. */
static bool read_base64(slice text, buffer *file, baton_error *error)
{
    buffer joined = {0};
    for (size_t at = 0, run; at < text.length; at += run + 1) {
        run = strcspn(text.bytes + at, "\r\n -_");
        buffer_append(&joined, text.bytes + at, run);
        if (text.bytes[at + run] == '-' || text.bytes[at + run] == '_')
            buffer_append_byte(&joined, text.bytes[at + run] == '-' ? '+' : '/');
    }
    bool ok = joined.failed ? error_no_memory(error)
                            : base64_decode(file, buffer_string(&joined), joined.length) ||
                                  error_invalid(error, NULL, "the file is not valid base64");
    buffer_free(&joined);
    return ok;
}

static bool read_escaped(slice text, buffer *file, baton_error *error)
{
    int length;
    char *bytes = curl_easy_unescape(NULL, text.bytes, (int)MIN(text.length, INT_MAX), &length);
    if (!bytes)
        return error_no_memory(error);
    buffer_append(file, bytes, (size_t)length);
    curl_free(bytes);
    return true;
}

bool attachment_decode(slice text, buffer *file, baton_error *error)
{
    size_t comma = strcspn(text.bytes, ","), flag = strlen(BASE64_FLAG);
    bool ok;
    if (!attachment_has_scheme(text.bytes, "data:"))
        ok = read_base64(text, file, error);
    else if (text.bytes[comma] != ',')
        ok = error_invalid(error, NULL, "a data URL must start like \"data:image/png;base64,\"");
    else if (comma >= flag && strncasecmp(text.bytes + comma - flag, BASE64_FLAG, flag) == 0)
        ok = read_base64(slice_from(text, comma + 1), file, error);
    else
        ok = read_escaped(slice_from(text, comma + 1), file, error);
    return ok && (!file->failed || error_no_memory(error));
}

attachment_kind attachment_classify(buffer *file)
{
    utf8_from_utf16(file);
    const char *bytes = buffer_string(file);
    image_format format = image_format_detect(bytes, file->length);
    /* A PDF may be all ASCII, and is still no text to read. */
    if (format != IMAGE_FORMAT_PDF && strlen(bytes) == file->length &&
        utf8_valid_length(bytes, file->length) == file->length) {
        utf8_tidy(file);
        return ATTACHMENT_TEXT;
    }
    return image_format_is_readable(format) ? ATTACHMENT_IMAGE : ATTACHMENT_OTHER;
}
