#include "text/jinja/jinja.h"

#include <stdlib.h>

#include "base/numeric.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/parser.h"

struct jinja_template {
    arena memory;
    const node *body;
    size_t most_steps;
};

typedef struct {
    guard guard;
    const char *source;
    size_t length;
    arena lexemes;
    jinja_template *compiled;
} compile_job;

static void compile_source(void *context)
{
    compile_job *job = context;
    job->compiled = guard_memory(&job->guard, calloc(1, sizeof *job->compiled));
    parser in = {.guard = &job->guard, .memory = &job->compiled->memory};
    in.ahead = lexemes_read(in.guard, job->source, job->length, in.memory, &job->lexemes);
    job->compiled->body = parse_template(&in);
    job->compiled->most_steps = LIMIT_STEPS;
}

jinja_template *jinja_compile(const char *source, size_t length, baton_error *error)
{
    compile_job job = {.source = source, .length = length};
    bool ok = guard_run(&job.guard, compile_source, &job, error);
    arena_free(&job.lexemes);
    if (!ok)
        jinja_free(job.compiled);
    return ok ? job.compiled : NULL;
}

void jinja_free(jinja_template *compiled)
{
    if (compiled)
        arena_free(&compiled->memory);
    free(compiled);
}

void jinja_limit_steps(jinja_template *compiled, size_t steps)
{
    compiled->most_steps = steps;
}

typedef struct {
    render run;
    const node *body;
    json_object *variables;
    jinja_output *output;
} render_job;

static void export_output(render *run, jinja_output *output)
{
    text rendered = run->output;
    size_t capacity = 0;
    for (size_t at = 0, end; at < rendered.length; at = end) {
        end = text_origin_end(rendered, at);
        if (!text_from_request(rendered, at))
            continue;
        size_t count = output->plain_count + 1;
        heap_check_room(run, 2 * count * sizeof(baton_range));
        if (!array_reserve(&output->plain, &capacity, count, sizeof(baton_range)))
            guard_no_memory(&run->guard);
        output->plain[output->plain_count++] = (baton_range){at, end};
    }
    buffer_append(&output->text, rendered.bytes, rendered.length);
    if (output->text.failed)
        guard_no_memory(&run->guard);
}

static void render_body(void *context)
{
    render_job *job = context;
    render *run = &job->run;
    run->pins = list_new(run);
    value variables = value_from_json(run, job->variables, true);
    if (variables.kind != VALUE_DICT)
        value_refuse(run, variables, "an object of variables");
    run->scope = variables.list;
    body_execute(run, job->body);
    export_output(run, job->output);
}

bool jinja_render(const jinja_template *compiled, json_object *variables, const struct tm *now,
                  jinja_output *output, baton_error *error)
{
    return jinja_render_while(NULL, NULL, compiled, variables, now, output, error);
}

bool jinja_render_while(jinja_wanted *wanted, void *context, const jinja_template *compiled,
                        json_object *variables, const struct tm *now, jinja_output *output,
                        baton_error *error)
{
    *output = (jinja_output){0};
    render_job job = {{.most_steps = compiled->most_steps,
                       .review_at_steps = MIN(REVIEW_STEPS, compiled->most_steps),
                       .wanted = wanted,
                       .wanted_context = context,
                       .output = TEXT("")},
                      compiled->body,
                      variables,
                      output};
    if (now)
        job.run.now = *now;
    else
        localtime_r(&(time_t){time(NULL)}, &job.run.now);
    bool ok = guard_run(&job.run.guard, render_body, &job, error);
    heap_free(&job.run);
    buffer_free(&job.run.scratch);
    json_object_put(job.run.parsed);
    if (!ok)
        jinja_output_free(output);
    output->steps = job.run.steps;
    return ok;
}

void jinja_output_free(jinja_output *output)
{
    buffer_free(&output->text);
    free(output->plain);
    *output = (jinja_output){0};
}
