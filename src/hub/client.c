#include "hub/client.h"

#include <ctype.h>
#include <curl/curl.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#include "base/log.h"
#include "hub/headers.h"

#define TOKEN_REFUSED "the Hub refused the token from %s, which may have expired"

enum {
    MOST_ATTEMPTS = 5, /* In a row that get no further. */
    MOST_REDIRECTS = 10,
    LONGEST_WAIT_S = 660, /* In all, for one file or page: two of the Hub's windows, and more. */
    SILENCE_LIMIT_S = 30,
    LARGEST_PAGE = 64 << 20,
};

struct hub_client {
    const hub_settings *settings;
    CURL *curl;
    buffer origin;
    bool is_elsewhere;                /* That is not the Hub's. */
    struct curl_slist *authorization; /* NULL without a token. */
    const char *token_source;
    bool token_refused;
    bool refusal_told;
    bool has_connected; /* Until then, failing to connect means no network, not a hiccup. */
    char curl_message[CURL_ERROR_SIZE];
};

typedef enum {
    OUTCOME_DONE,
    OUTCOME_RETRY,
    OUTCOME_FAILED,
} outcome;

typedef struct {
    reply_headers headers;
    bool had_token;
    char error_code[32];
    bool body_started;
} reply;

typedef struct {
    hub_client *client;
    buffer *text; /* The body goes here, or to `descriptor` when this is NULL. */
    int descriptor;
    progress *bar;
    arrival *model;
    uint64_t length; /* Received so far. */
    uint64_t limit;
    const char *validator;  /* What the reply must have, or NULL. */
    remote_file *described; /* If it is set, it is filled, and no body is read. */
    buffer next_page;
    reply latest;
    outcome body_outcome; /* Why the body was abandoned, if it was. */
    baton_error *error;
} transfer;

/* ---- URLs ---- */

/* Replaces `origin` with "scheme://host:port". False unless the URL is http or https. */
static bool find_origin(const char *url, buffer *origin)
{
    CURLU *parsed = curl_url();
    char *scheme = NULL, *host = NULL, *port = NULL;
    bool ok = parsed && curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK &&
              curl_url_get(parsed, CURLUPART_SCHEME, &scheme, 0) == CURLUE_OK &&
              curl_url_get(parsed, CURLUPART_HOST, &host, 0) == CURLUE_OK &&
              curl_url_get(parsed, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) == CURLUE_OK &&
              (strcmp(scheme, "https") == 0 || strcmp(scheme, "http") == 0);
    buffer_truncate(origin, 0);
    if (ok)
        buffer_printf(origin, "%s://%s:%s", scheme, host, port);
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parsed);
    return ok && !origin->failed;
}

void hub_append_escaped(buffer *url, const char *text, const char *kept)
{
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        buffer_printf(
            url, isalnum(*at) || strchr("-._~", *at) || strchr(kept, *at) ? "%c" : "%%%02X", *at);
}

/* Puts the URL in front of the message, without a password or a query, which may be a signature. */
static bool fail_at(const char *url, baton_error *error)
{
    const char *slashes = strstr(url, "://"), *host = slashes ? slashes + 3 : url;
    int opening = (int)(host - url);
    for (const char *at = host; *at && *at != '/'; at++)
        host = *at == '@' ? at + 1 : host;
    return error_context(error, "%.*s%.*s", opening, url, (int)strcspn(host, "?"), host);
}

/* Points the next request at `url`, with the token only if that is the Hub. */
static bool aim(transfer *job, const char *url)
{
    hub_client *client = job->client;
    buffer origin = {0};
    bool allowed = find_origin(url, &origin) && (strncmp(origin.bytes, "https:", 6) == 0 ||
                                                 strncmp(client->origin.bytes, "https:", 6) != 0);
    bool is_hub = allowed && strcasecmp(origin.bytes, client->origin.bytes) == 0;
    buffer_free(&origin);
    if (!allowed) {
        error_set(job->error, BATON_ERROR_IO, "refused to follow a link there");
        return fail_at(url, job->error);
    }
    job->latest = (reply){REPLY_HEADERS_NONE,
                          .had_token = is_hub && client->authorization && !client->token_refused};
    curl_easy_setopt(client->curl, CURLOPT_HTTPHEADER,
                     job->latest.had_token ? client->authorization : NULL);
    return curl_easy_setopt(client->curl, CURLOPT_URL, url) == CURLE_OK ||
           error_no_memory(job->error);
}

/* ---- One reply ---- */

static size_t on_header(char *bytes, size_t one, size_t length, void *context)
{
    transfer *job = context;
    char *line = strndup(bytes, one * length);
    if (!line)
        return 0;
    line[strcspn(line, "\r\n")] = '\0';
    reply_headers_read(&job->latest.headers, line, &job->next_page);
    free(line);
    return length;
}

static long reply_status(const transfer *job)
{
    long status = 0;
    curl_easy_getinfo(job->client->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static bool fail_to_write(baton_error *error)
{
    return error_set(error, BATON_ERROR_IO, "cannot write to the cache: %s", strerror(errno));
}

static bool start_over(transfer *job)
{
    job->length = 0;
    if (job->text)
        buffer_truncate(job->text, 0);
    return job->text || ftruncate(job->descriptor, 0) == 0 || fail_to_write(job->error);
}

static bool append(transfer *job, const char *bytes, size_t length)
{
    if (length > job->limit - job->length)
        return start_over(job) &&
               error_set(job->error, BATON_ERROR_IO,
                         "the server sent more than the %" PRIu64 " bytes expected", job->limit);
    job->length += length;
    if (job->text) {
        buffer_append(job->text, bytes, length);
        return !job->text->failed || error_no_memory(job->error);
    }
    for (size_t done = 0; done < length;) {
        ssize_t count = write(job->descriptor, bytes + done, length - done);
        if (count < 0 && errno != EINTR)
            return fail_to_write(job->error);
        done += count < 0 ? 0 : (size_t)count;
    }
    progress_update(job->bar, job->length);
    return !job->model || arrival_check(job->model, job->length, job->error);
}

static outcome refuse_range(transfer *job)
{
    error_set(job->error, BATON_ERROR_IO, "the server did not resume at the right place");
    return start_over(job) ? OUTCOME_RETRY : OUTCOME_FAILED;
}

/* Only a 206 that starts where our bytes end may be added to them. */
static outcome begin_body(transfer *job, long status)
{
    job->latest.body_started = true;
    if (job->validator && strcmp(job->validator, job->latest.headers.validator) != 0) {
        error_set(job->error, BATON_ERROR_IO, "the file changed on the server; try again");
        return OUTCOME_FAILED;
    }
    if (status == 200)
        return start_over(job) ? OUTCOME_DONE : OUTCOME_FAILED;
    return job->latest.headers.range_start == job->length ? OUTCOME_DONE : refuse_range(job);
}

static size_t on_body(char *bytes, size_t one, size_t length, void *context)
{
    transfer *job = context;
    long status = reply_status(job);
    if (status != 200 && status != 206)
        return length;
    if (job->described)
        return 0;
    if (!job->latest.body_started)
        job->body_outcome = begin_body(job, status);
    if (job->body_outcome == OUTCOME_DONE && !append(job, bytes, one * length))
        job->body_outcome = OUTCOME_FAILED;
    return job->body_outcome == OUTCOME_DONE ? length : 0;
}

static outcome judge_status(transfer *job, long status)
{
    const hub_client *client = job->client;
    bool gated = strcmp(job->latest.headers.error_code, "GatedRepo") == 0;
    bool barred = status == 401 || status == 403 || gated ||
                  strcmp(job->latest.headers.error_code, "RepoNotFound") == 0;
    const char *advice = "";
    if (client->is_elsewhere)
        advice = status == 404 ? ": not found" : "";
    else if (strcmp(job->latest.headers.error_code, "RevisionNotFound") == 0)
        advice = ": there is no such branch, tag or commit";
    else if (gated)
        advice = ": the model is gated; accept its terms on the Hub, and set HF_TOKEN";
    else if (barred)
        advice = client->authorization
                     ? ": there is no such model, or the token gives no access to it"
                     : ": there is no such model, or it is private and needs HF_TOKEN";
    else if (status == 404)
        advice = ": not found";
    else if (status == 429)
        advice = client->authorization && !client->token_refused
                     ? ": too many requests"
                     : ": too many requests; the Hub allows more with a valid HF_TOKEN";
    if (barred && client->token_refused)
        error_set(job->error, BATON_ERROR_IO, "HTTP %ld%s; " TOKEN_REFUSED, status, advice,
                  client->token_source);
    else
        error_set(job->error, BATON_ERROR_IO, "HTTP %ld%s", status, advice);
    return status == 408 || status == 429 || status >= 500 ? OUTCOME_RETRY : OUTCOME_FAILED;
}

static outcome judge_failure(transfer *job, CURLcode code)
{
    const hub_client *client = job->client;
    bool untrusted = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
    error_set(job->error, BATON_ERROR_IO, "%s%s",
              *client->curl_message ? client->curl_message : curl_easy_strerror(code),
              untrusted ? "; SSL_CERT_FILE names the certificates to trust" : "");
    return client->has_connected && !untrusted ? OUTCOME_RETRY : OUTCOME_FAILED;
}

static outcome judge(transfer *job, CURLcode code)
{
    long status = reply_status(job);
    if (job->described && status == 200) {
        curl_off_t size = -1;
        curl_easy_getinfo(job->client->curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &size);
        job->described->size = size < 0 ? REMOTE_SIZE_UNKNOWN : (uint64_t)size;
        snprintf(job->described->validator, sizeof job->described->validator, "%s",
                 job->latest.headers.validator);
        return OUTCOME_DONE;
    }
    if (job->body_outcome != OUTCOME_DONE)
        return job->body_outcome;
    if (code != CURLE_OK)
        return judge_failure(job, code);
    if (status == 416)
        return refuse_range(job);
    if (status != 200 && status != 206)
        return judge_status(job, status);
    if (job->text || job->length == job->limit || job->limit == REMOTE_SIZE_UNKNOWN)
        return OUTCOME_DONE;
    error_set(job->error, BATON_ERROR_IO, "the server sent only %" PRIu64 " of %" PRIu64 " bytes",
              job->length, job->limit);
    return OUTCOME_RETRY;
}

/* ---- Attempts ---- */

/* Redirects are followed here, not by libcurl, so that `aim` sees every URL. */
static outcome attempt(transfer *job, const char *url)
{
    hub_client *client = job->client;
    if (job->text)
        start_over(job);
    char range[32];
    snprintf(range, sizeof range, "%" PRIu64 "-", job->length);
    curl_easy_setopt(client->curl, CURLOPT_RANGE, job->length ? range : NULL);
    curl_easy_setopt(client->curl, CURLOPT_HEADERDATA, job);
    curl_easy_setopt(client->curl, CURLOPT_WRITEDATA, job);
    for (int hop = 0; hop <= MOST_REDIRECTS; hop++) {
        if (!aim(job, url))
            return OUTCOME_FAILED;
        job->body_outcome = OUTCOME_DONE;
        buffer_truncate(&job->next_page, 0);
        CURLcode code = curl_easy_perform(client->curl);
        client->has_connected |= reply_status(job) != 0;
        char *location = NULL;
        curl_easy_getinfo(client->curl, CURLINFO_REDIRECT_URL, &location);
        if (code != CURLE_OK || !location)
            return judge(job, code);
        url = location;
    }
    error_set(job->error, BATON_ERROR_IO, "too many redirects");
    return OUTCOME_FAILED;
}

/* The Hub answers a token that has expired or is revoked with 401, even for a public model. */
static outcome attempt_with_or_without_token(transfer *job, const char *url)
{
    hub_client *client = job->client;
    outcome result = attempt(job, url);
    if (result == OUTCOME_FAILED && job->latest.had_token && reply_status(job) == 401) {
        client->token_refused = true;
        result = attempt(job, url);
    }
    if (result == OUTCOME_DONE && client->token_refused && !client->refusal_told) {
        client->refusal_told = true;
        log_line(LOG_WARNING, TOKEN_REFUSED "; going on without it", client->token_source);
    }
    return result;
}

/* Every reply tells of the quotas. Their seconds are rounded, hence one more. */
static double choose_wait(const transfer *job, int failures)
{
    const reply_headers *headers = &job->latest.headers;
    if (reply_status(job) == 429 && headers->reset_s >= 0)
        return headers->reset_s + 1;
    return headers->retry_after_s >= 0 ? headers->retry_after_s : 0.25 * (1 << failures);
}

/* Every attempt starts from the Hub's URL, since the signed ones that it redirects to expire. */
static bool persist(transfer *job, const char *url)
{
    uint64_t furthest = job->length;
    double waited_s = 0;
    for (int failures = 1;; failures++) {
        outcome result = attempt_with_or_without_token(job, url);
        if (job->bar)
            progress_pause(job->bar, job->length);
        if (!job->text && job->length > furthest) {
            furthest = job->length;
            failures = 1;
            waited_s = 0;
        }
        if (result == OUTCOME_DONE)
            return true;
        if (result == OUTCOME_FAILED && job->model && job->error->status == BATON_ERROR_UNSUPPORTED)
            return false; /* The URL is not at fault. */
        if (result == OUTCOME_FAILED || failures == MOST_ATTEMPTS)
            return fail_at(url, job->error);
        double wait = choose_wait(job, failures);
        if ((waited_s += wait) > LONGEST_WAIT_S) {
            error_set(job->error, BATON_ERROR_IO,
                      "%s; it asks for a wait of %.0f s, and baton waits %d s in all, so try "
                      "again later",
                      job->error->message, wait, LONGEST_WAIT_S);
            return fail_at(url, job->error);
        }
        log_line(LOG_WARNING, "%s; trying again in %g s", job->error->message, wait);
        time_t seconds = (time_t)wait;
        nanosleep(&(struct timespec){seconds, (long)((wait - (double)seconds) * 1e9)}, NULL);
    }
}

bool hub_get_page(hub_client *client, buffer *url, buffer *text, baton_error *error)
{
    transfer job = {.client = client, .text = text, .limit = LARGEST_PAGE, .error = error};
    bool ok = persist(&job, buffer_string(url));
    buffer_free(url);
    *url = job.next_page;
    return ok && (!url->failed || error_no_memory(error));
}

bool hub_describe(hub_client *client, const char *url, remote_file *file, baton_error *error)
{
    buffer unread = {0};
    *file = (remote_file){.size = REMOTE_SIZE_UNKNOWN};
    transfer job = {.client = client, .text = &unread, .described = file, .error = error};
    bool ok = persist(&job, url);
    buffer_free(&job.next_page);
    return ok;
}

bool hub_get_file(hub_client *client, const char *url, int descriptor, uint64_t have,
                  const remote_file *file, arrival *model, progress *bar, baton_error *error)
{
    transfer job = {.client = client,
                    .descriptor = descriptor,
                    .bar = bar,
                    .model = client->settings->skips_headers ? NULL : model,
                    .length = have,
                    .limit = file->size,
                    .validator = file->validator[0] ? file->validator : NULL,
                    .error = error};
    bool ok = persist(&job, url);
    buffer_free(&job.next_page);
    return ok;
}

/* ---- The client ---- */

static bool authorize(hub_client *client, baton_error *error)
{
    buffer line = {0};
    buffer_append_string(&line, "Authorization: Bearer ");
    size_t opening = line.length;
    bool ok = hub_settings_token(client->settings, &line, &client->token_source, error);
    if (ok && line.length > opening)
        ok =
            (client->authorization = curl_slist_append(NULL, line.bytes)) || error_no_memory(error);
    buffer_free(&line);
    return ok;
}

/* libcurl reads the proxy variables itself. */
static bool configure(hub_client *client, const char *url, baton_error *error)
{
    const hub_settings *settings = client->settings;
    if (!find_origin(url, &client->origin)) {
        error_set(error, BATON_ERROR_INVALID, "%s is not an http or https URL",
                  client->is_elsewhere ? "this" : "HF_ENDPOINT");
        return fail_at(url, error);
    }
    if (!client->is_elsewhere && !authorize(client, error))
        return false;
    CURL *curl = client->curl = curl_easy_init();
    if (!curl)
        return error_no_memory(error);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "baton/" BATON_VERSION);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, client->curl_message);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)CURL_MAX_READ_SIZE);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)SILENCE_LIMIT_S);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)SILENCE_LIMIT_S);
    if (settings->ca_file)
        curl_easy_setopt(curl, CURLOPT_CAINFO, settings->ca_file);
    if (settings->ca_folder)
        curl_easy_setopt(curl, CURLOPT_CAPATH, settings->ca_folder);
    return true;
}

/* `url` is NULL for the Hub. */
static hub_client *client_open(const hub_settings *settings, const char *url, baton_error *error)
{
    hub_client *client = calloc(1, sizeof *client);
    if (!client || curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) {
        error_set(error, BATON_ERROR_INTERNAL, "libcurl failed to start");
        free(client);
        return NULL;
    }
    client->settings = settings;
    client->is_elsewhere = url != NULL;
    if (configure(client, url ? url : settings->endpoint, error))
        return client;
    hub_client_close(client);
    return NULL;
}

hub_client *hub_client_open(const hub_settings *settings, baton_error *error)
{
    return client_open(settings, NULL, error);
}

hub_client *hub_client_open_elsewhere(const hub_settings *settings, const char *url,
                                      baton_error *error)
{
    return client_open(settings, url, error);
}

void hub_client_close(hub_client *client)
{
    if (!client)
        return;
    curl_easy_cleanup(client->curl);
    curl_slist_free_all(client->authorization);
    buffer_free(&client->origin);
    free(client);
    curl_global_cleanup();
}
