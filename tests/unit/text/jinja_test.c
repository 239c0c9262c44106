/* What only a C caller can do to a template. The language is tested from Python. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/numeric.h"
#include "support/testing.h"
#include "text/jinja/jinja.h"

static jinja_template *compile(const char *source)
{
    jinja_template *compiled = jinja_compile(source, strlen(source), NULL);
    require(compiled);
    return compiled;
}

typedef struct {
    const jinja_template *compiled;
    json_object *variables;
    int matches;
} worker;

static void *render_often(void *context)
{
    worker *self = context;
    for (int i = 0; i < 200; i++) {
        jinja_output output;
        self->matches += jinja_render(self->compiled, self->variables, NULL, &output, NULL) &&
                         strcmp(output.text.bytes, "<a['x', 'y']") == 0;
        jinja_output_free(&output);
    }
    return NULL;
}

/* The template grows a literal and an input, neither of which another render may see. */
static void threads_share_a_template_and_its_variables(void **state)
{
    (void)state;
    jinja_template *compiled = compile("{% do items.append('y') %}{{ '<' + name ~ items }}");
    json_object *variables = json_tokener_parse("{\"name\":\"a\",\"items\":[\"x\"]}");
    worker workers[4];
    pthread_t threads[COUNT_OF(workers)];
    for (size_t i = 0; i < COUNT_OF(workers); i++) {
        workers[i] = (worker){compiled, variables, 0};
        require(pthread_create(&threads[i], NULL, render_often, &workers[i]) == 0);
    }
    for (size_t i = 0; i < COUNT_OF(workers); i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(workers[i].matches, 200);
    }
    json_object_put(variables);
    jinja_free(compiled);
}

static void bad_bytes_in_a_variable_are_mended(void **state)
{
    (void)state;
    jinja_template *compiled = compile("{{ text|length }}{{ text[::-1] }}");
    json_object *variables = json_object_new_object();
    json_object_object_add(variables, "text", json_object_new_string("\x80z\xE4\xB8"));
    jinja_output output;
    require(jinja_render(compiled, variables, NULL, &output, NULL));
    assert_string_equal(output.text.bytes, "3\uFFFDz\uFFFD");
    jinja_output_free(&output);
    json_object_put(variables);
    jinja_free(compiled);
}

static void the_clock_defaults_to_now(void **state)
{
    (void)state;
    jinja_template *compiled = compile("{{ strftime_now('%s') }}");
    json_object *variables = json_object_new_object();
    jinja_output output;
    time_t before = time(NULL);
    require(jinja_render(compiled, variables, NULL, &output, NULL));
    assert_in_range(strtoll(output.text.bytes, NULL, 10), before, time(NULL));
    jinja_output_free(&output);
    json_object_put(variables);
    jinja_free(compiled);
}

static void variables_must_be_an_object(void **state)
{
    (void)state;
    jinja_template *compiled = compile("text");
    jinja_output output;
    baton_error error;
    assert_false(jinja_render(compiled, NULL, NULL, &output, &error));
    assert_contains(error.message, "expected an object");
    assert_null(output.text.bytes);
    jinja_free(compiled);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_share_a_template_and_its_variables),
        cmocka_unit_test(bad_bytes_in_a_variable_are_mended),
        cmocka_unit_test(the_clock_defaults_to_now),
        cmocka_unit_test(variables_must_be_an_object),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
