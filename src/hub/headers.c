#include "hub/headers.h"

#include <ctype.h>
#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "base/numeric.h"

static const char *header_value(const char *line, const char *name)
{
    size_t length = strlen(name);
    if (strncasecmp(line, name, length) != 0 || line[length] != ':')
        return NULL;
    return line + length + 1 + strspn(line + length + 1, " \t");
}

/* From `<url>; rel="prev", <url>; rel="next"`. */
static void read_links(const char *value, buffer *next_page)
{
    const char *relation = strstr(value, "rel=\"next\"");
    for (const char *at = value; relation && (at = strchr(at, '<')) && at < relation; at++) {
        buffer_truncate(next_page, 0);
        buffer_append(next_page, at + 1, strcspn(at + 1, ">"));
    }
}

/* Seconds, or a date. Negative if it is neither. */
static double read_retry_after(const char *value)
{
    if (isdigit((unsigned char)*value))
        return (double)strtoull(value, NULL, 10);
    time_t date = curl_getdate(value, NULL);
    return date < 0 ? -1 : MAX(difftime(date, time(NULL)), 0);
}

/* The number of `;name=N` before `end`. Negative if there is none. */
static double read_parameter(const char *at, const char *end, char name)
{
    while ((at = memchr(at, ';', (size_t)(end - at)))) {
        at += 1 + strspn(at + 1, " \t");
        const char *sign = *at == name ? at + 1 + strspn(at + 1, " \t") : "";
        const char *digits = *sign == '=' ? sign + 1 + strspn(sign + 1, " \t") : "";
        if (isdigit((unsigned char)*digits))
            return (double)strtoull(digits, NULL, 10);
    }
    return -1;
}

/* From `"api";r=0;t=55, "pages";r=7;t=9`: requests that remain, and seconds until there are more.
 */
static void read_quotas(const char *value, double *reset_s)
{
    while (*value) {
        const char *end = value + strcspn(value, ",");
        double seconds = read_parameter(value, end, 't');
        if (read_parameter(value, end, 'r') == 0)
            *reset_s = MAX(*reset_s, seconds);
        value = end + (*end == ',');
    }
}

void reply_headers_read(reply_headers *headers, const char *line, buffer *next_page)
{
    const char *range = header_value(line, "content-range");
    const char *wait = header_value(line, "retry-after");
    const char *quotas = header_value(line, "ratelimit");
    const char *code = header_value(line, "x-error-code");
    const char *links = header_value(line, "link");
    const char *tag = header_value(line, "etag"), *date = header_value(line, "last-modified");
    if (tag || (date && !headers->validator[0]))
        snprintf(headers->validator, sizeof headers->validator, "%s", tag ? tag : date);
    if (range && strncmp(range, "bytes ", 6) == 0)
        headers->range_start = strtoull(range + 6, NULL, 10);
    if (wait)
        headers->retry_after_s = read_retry_after(wait);
    if (quotas)
        read_quotas(quotas, &headers->reset_s);
    if (code)
        snprintf(headers->error_code, sizeof headers->error_code, "%s", code);
    if (links)
        read_links(links, next_page);
}
