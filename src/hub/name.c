#include "hub/name.h"

#include <ctype.h>
#include <curl/curl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/numeric.h"
#include "hub/listing.h"

enum {
    LONGEST_NAME_PART = 96
};

/* What follows `start`, or NULL. */
static const char *skip(const char *text, const char *start)
{
    return strncasecmp(text, start, strlen(start)) == 0 ? text + strlen(start) : NULL;
}

bool hub_is_url(const char *text)
{
    return skip(text, "http://") || skip(text, "https://");
}

/* What follows the Hub's address and a slash, or NULL. */
static const char *skip_site(const char *text)
{
    static const char *const sites[] = {"hf.co/", "huggingface.co/", "www.huggingface.co/"};
    size_t length;
    const char *endpoint = hub_settings_endpoint(&length);
    if (length > 0 && strncasecmp(text, endpoint, length) == 0 && text[length] == '/')
        return text + length + 1;
    const char *host = hub_is_url(text) ? strchr(text, '/') + 2 : text, *rest = NULL;
    for (size_t i = 0; !rest && i < COUNT_OF(sites); i++)
        rest = skip(host, sites[i]);
    return rest;
}

/* The length of an owner's or repository's name at the start of `text`; 0 if it is not one. A
 * double dash would be ambiguous in the cache's folder names. */
static size_t name_part_length(const char *text)
{
    size_t length = 0;
    for (; isalnum((unsigned char)text[length]) || (text[length] && strchr("_.-", text[length]));
         length++) {
        if (strchr(".-", text[length]) && (length == 0 || text[length - 1] == text[length]))
            return 0;
    }
    return length <= LONGEST_NAME_PART ? length : 0;
}

/* False if it is empty or does not fit. */
static bool copy(char *out, size_t size, const char *text, size_t length)
{
    return length > 0 && length < size && snprintf(out, size, "%.*s", (int)length, text) > 0;
}

static bool copy_decoded(char *out, size_t size, const char *text, size_t length)
{
    int decoded_length = 0;
    char *decoded = length > 0 && length < size * 3
                        ? curl_easy_unescape(NULL, text, (int)length, &decoded_length)
                        : NULL;
    bool ok = decoded && strlen(decoded) == (size_t)decoded_length &&
              copy(out, size, decoded, (size_t)decoded_length);
    curl_free(decoded);
    return ok;
}

bool hub_name_set_revision(hub_name *name, const char *revision, size_t length)
{
    if (!copy(name->revision, sizeof name->revision, revision, length) ||
        !listing_is_safe_path(name->revision) || strpbrk(name->revision, " :@?#"))
        return false;
    if (strcmp(name->revision, "main") == 0)
        name->revision[0] = '\0';
    return true;
}

/* `rest` follows the repository in a page's or a file's address. */
static bool parse_address(const char *rest, hub_name *name)
{
    const char *end = rest + strcspn(rest, "?#");
    while (end > rest && end[-1] == '/')
        end--;
    if (end == rest)
        return true;
    const char *start = skip(rest, "/tree/");
    start = start ? start : skip(rest, "/blob/");
    start = start ? start : skip(rest, "/resolve/");
    if (!start || start >= end)
        return false;
    /* The Hub leaves the slashes of a pull request's name as they are. */
    const char *last = skip(start, "refs/pr/") ? start + strlen("refs/pr/") : start;
    const char *path = last + strcspn(last, "/?#");
    char revision[sizeof name->revision];
    if (!copy_decoded(revision, sizeof revision, start, (size_t)(path - start)) ||
        !hub_name_set_revision(name, revision, strlen(revision)))
        return false;
    if (path < end &&
        !copy_decoded(name->quant, sizeof name->quant, path + 1, (size_t)(end - path - 1)))
        return false;
    if (fnmatch("model*.safetensors", name->quant, FNM_PATHNAME) == 0)
        snprintf(name->quant, sizeof name->quant, "auto");
    return true;
}

static bool parse_suffixes(const char *rest, hub_name *name)
{
    for (bool has_revision = false; *rest;) {
        const char *value = rest + 1;
        size_t length = strcspn(value, *rest == ':' ? "@" : ":");
        bool ok = *rest == ':'
                      ? !name->quant[0] && copy(name->quant, sizeof name->quant, value, length)
                      : *rest == '@' && !has_revision && hub_name_set_revision(name, value, length);
        if (!ok)
            return false;
        has_revision |= *rest == '@';
        rest = value + length;
    }
    if (strcmp(name->quant, "latest") == 0) /* Ollama's word for the default. */
        name->quant[0] = '\0';
    return true;
}

bool hub_name_parse(const char *text, hub_name *name)
{
    *name = (hub_name){0};
    const char *on_site = skip_site(text), *start = on_site ? on_site : text;
    size_t owner = name_part_length(start);
    size_t repository = owner && start[owner] == '/' ? name_part_length(start + owner + 1) : 0;
    if (repository == 0)
        return false;
    const char *rest = start + owner + 1 + repository;
    memcpy(name->repository, start, (size_t)(rest - start));
    return on_site && strchr("/?#", *rest) ? parse_address(rest, name) : parse_suffixes(rest, name);
}

void hub_name_write(const hub_name *name, buffer *out)
{
    buffer_printf(out, "%s%s%s%s%s", name->repository, name->quant[0] ? ":" : "", name->quant,
                  name->revision[0] ? "@" : "", name->revision);
}

bool hub_is_name(const char *text)
{
    bool looks_like_file =
        !strchr(text, ':') && !skip_site(text) &&
        (fnmatch("*.gguf", text, 0) == 0 || fnmatch("*.safetensors", text, 0) == 0);
    return hub_name_parse(text, &(hub_name){0}) && !looks_like_file && !file_exists(text);
}
