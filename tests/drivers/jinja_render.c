/* Renders templates for the Python tests, on a thread with a 1 MiB stack.
 *
 * Each job on standard input is a line with two lengths, then a template and its JSON variables.
 * Each answer is a line of JSON, then as many bytes of text as it says. The clock stands at
 * 2024-03-05 07:08:09. Trusted are bos_token, eos_token, `trusted`, and each message's role. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_reader.h"
#include "base/json_writer.h"
#include "text/jinja/jinja.h"

/* No byte to spare, so that a sanitizer sees any read past the end. */
static char *read_exactly(size_t length)
{
    char *bytes = malloc(length ? length : 1);
    if (!bytes || fread(bytes, 1, length, stdin) != length)
        abort();
    return bytes;
}

static json_object *read_variables(size_t length)
{
    char *text = read_exactly(length);
    json_object *variables;
    if (!json_parse(text, length, &variables, NULL))
        abort();
    free(text);
    jinja_trust(json_member(variables, "bos_token"));
    jinja_trust(json_member(variables, "eos_token"));
    jinja_trust(json_member(variables, "trusted"));
    json_object *messages = json_member(variables, "messages");
    for (size_t i = 0; messages && i < json_object_array_length(messages); i++)
        jinja_trust(json_member(json_object_array_get_idx(messages, i), "role"));
    return variables;
}

static void print_answer(const char *outcome, const char *message, const jinja_output *output)
{
    buffer line = {0};
    json_open_object(&line, NULL);
    json_write_string(&line, "outcome", outcome);
    json_write_string(&line, "message", message);
    json_write_integer(&line, "length", (int64_t)output->text.length);
    json_write_integer(&line, "steps", (int64_t)output->steps);
    json_open_array(&line, "plain");
    for (size_t i = 0; i < output->plain_count; i++) {
        json_write_integer(&line, NULL, (int64_t)output->plain[i].start);
        json_write_integer(&line, NULL, (int64_t)output->plain[i].end);
    }
    json_close_array(&line);
    json_close_object(&line);
    puts(buffer_string(&line));
    fwrite(buffer_string(&output->text), 1, output->text.length, stdout);
    fflush(stdout);
    buffer_free(&line);
}

static void run_job(size_t source_length, size_t variables_length)
{
    static const struct tm now = {.tm_year = 124,
                                  .tm_mon = 2,
                                  .tm_mday = 5,
                                  .tm_wday = 2,
                                  .tm_yday = 64,
                                  .tm_hour = 7,
                                  .tm_min = 8,
                                  .tm_sec = 9};
    baton_error error;
    char *source = read_exactly(source_length);
    jinja_template *compiled = jinja_compile(source, source_length, &error);
    free(source);
    json_object *variables = read_variables(variables_length);
    jinja_output output = {0};
    if (compiled && jinja_render(compiled, variables, &now, &output, &error))
        print_answer("rendered", "", &output);
    else
        print_answer(error.status == BATON_ERROR_INVALID ? "raised" : "failed", error.message,
                     &output);
    jinja_output_free(&output);
    json_object_put(variables);
    jinja_free(compiled);
}

static void *run_jobs(void *unused)
{
    for (char line[64], *rest; fgets(line, sizeof line, stdin);) {
        size_t source_length = strtoul(line, &rest, 10);
        run_job(source_length, strtoul(rest, NULL, 10));
    }
    return unused;
}

int main(void)
{
    pthread_attr_t attributes;
    pthread_t thread;
    return pthread_attr_init(&attributes) || pthread_attr_setstacksize(&attributes, 1 << 20) ||
           pthread_create(&thread, &attributes, run_jobs, NULL) || pthread_join(thread, NULL);
}
