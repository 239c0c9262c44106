/* An input is a chat template, in any form that --chat-template-file takes. It is rendered with the
 * tests' variables, and probed as a model's would be. */
#include "text/jinja/jinja.h"
#include "base/json_reader.h"
#include "base/utf8.h"
#include "chat/template/go/gotemplate.h"
#include "chat/template/probe.h"
#include "chat/template/template_file.h"
#include "fuzz/support/fuzzing.h"
#include "hub/modelfile.h"

/* Far below the usual limit, so that only work which is not counted can look like a hang. */
#define MOST_STEPS 30000

static json_object *variables;

void target_open(void)
{
    variables = json_read_object(data_path("variables.json").text, NULL);
    require(variables);
    jinja_trust(json_member(variables, "bos_token"));
    jinja_keep_numbers(json_member(variables, "tools"));
}

static void check_output(const jinja_output *output)
{
    const char *text = buffer_string(&output->text);
    require(is_utf8(text, output->text.length));
    for (size_t i = 0; i < output->plain_count; i++) {
        baton_range range = output->plain[i];
        require(range.start < range.end && range.end <= output->text.length);
        require(i == 0 || output->plain[i - 1].end < range.start);
        require(!utf8_continues(text[range.start]) && !utf8_continues(text[range.end]));
    }
}

static void probe(jinja_template *compiled, const char *bytes, size_t length)
{
    char *source = strndup(bytes, length);
    require(source);
    probe_template(&(chat_template){.compiled = compiled}, source, length % 2);
    json_object *inputs = json_object_new_object();
    probe_shows_message(compiled, inputs, &(baton_error){0});
    json_object_put(inputs);
    free(source);
}

static void run_jinja(const char *bytes, size_t length)
{
    static const struct tm now = {.tm_year = 124, .tm_mon = 2, .tm_mday = 5, .tm_hour = 7};
    baton_error error = {0};
    jinja_output output = {0};
    jinja_template *compiled = jinja_compile(bytes, length, &error);
    if (compiled)
        jinja_limit_steps(compiled, MOST_STEPS);
    if (compiled && jinja_render(compiled, variables, &now, &output, &error)) {
        check_output(&output);
        if (strstr(buffer_string(&output.text), "Tides?"))
            probe(compiled, bytes, length);
    } else {
        require(error.status == BATON_ERROR_INVALID || error.status == BATON_ERROR_MODEL);
        require(is_utf8(error.message, strlen(error.message)));
    }
    jinja_output_free(&output);
    jinja_free(compiled);
}

static void run_go(const char *source)
{
    buffer jinja = {0};
    baton_error error = {0};
    if (gotemplate_translate(source, &jinja, &error))
        run_jinja(jinja.bytes, jinja.length);
    else
        require(error.status == BATON_ERROR_MODEL && is_utf8(error.message, strlen(error.message)));
    buffer_free(&jinja);
}

static void run_file(const char *text)
{
    arena memory = {0};
    modelfile file = {0};
    buffer source = {0};
    baton_error error = {0};
    if (!modelfile_is_text(text))
        file.template = template_file_unwrap(text, &source, &error) ? source.bytes : NULL;
    else if (!modelfile_read_text(&file, text, &memory, &error))
        require(error.status == BATON_ERROR_MODEL || error.status == BATON_ERROR_UNSUPPORTED);
    if (file.template && gotemplate_is_one(file.template))
        run_go(file.template);
    buffer_free(&source);
    arena_free(&memory);
}

void target_run(const char *bytes, size_t length)
{
    run_jinja(bytes, length);
    char *text = strndup(bytes, length);
    require(text);
    if (is_utf8(text, strlen(text)))
        run_file(text);
    free(text);
}
