#include "base/build_name.h"
#include "base/os/condition.h"
#include "cache/fingerprint.h"
#include "engine/engine.h"

void signature_init(signature *self)
{
    pthread_mutex_init(&self->hashing, NULL);
    condition_init(&self->settled);
}

static digest devices_hash(const executor *runner)
{
    return digest_extend((digest){{0}}, runner->page_format, strlen(runner->page_format));
}

/* The tower is left out: the files and the weights' type decide it, but for an MTP head, which
 * changes no reply. */
bool signature_open(baton_engine *engine, const baton_options *options, baton_error *error)
{
    signature *self = &engine->signing;
    const baton_info *info = &engine->info;
    const vision *eyes = engine->sight.source;
    buffer text = {0};
    buffer_printf(&text, "build %s\narithmetic %d\ndevice %s\nweights %s\nkeys %s\nvalues %s\n",
                  build_name, ARITHMETIC_VERSION, engine->runner->page_format, info->weight_type,
                  info->key_type, info->value_type);
    buffer_printf(&text, "context %u\n", info->context);
    if (eyes) {
        buffer_append(&text, &eyes->rules, sizeof eyes->rules);
        buffer_append(&text, &engine->sight.most_pixels, sizeof engine->sight.most_pixels);
        tower_describe(&eyes->body, &text);
    }
    self->settings = digest_extend(engine->source->texts, text.bytes, text.length);
    self->devices = devices_hash(engine->runner);
    self->has_projector = eyes && options->projector_path;
    if (info->device_bytes > 0 || (engine->stages && cluster_offloads(engine->stages)))
        self->state = SIGNATURE_UNKNOWABLE;
    bool made = !text.failed;
    buffer_free(&text);
    return made || error_no_memory(error);
}

void signature_follow(baton_engine *engine)
{
    signature *self = &engine->signing;
    if (engine->stages)
        self->moved = engine->runner_status.pages_foreign ||
                      !digest_equals(devices_hash(engine->runner), self->devices);
}

bool signature_hash_files(baton_engine *engine, digest *content)
{
    signature *self = &engine->signing;
    pthread_mutex_lock(&self->hashing);
    bool known = self->has_content ||
                 fingerprint_compute(engine->source->files, &self->stopping, &self->content);
    self->has_content = known;
    *content = self->content;
    pthread_mutex_unlock(&self->hashing);
    return known;
}

void signature_recall_files(baton_engine *engine, digest content)
{
    engine->signing.content = content;
    engine->signing.has_content = true;
}

static void *signature_make(void *argument)
{
    baton_engine *engine = argument;
    signature *self = &engine->signing;
    digest weights[2] = {{{0}}};
    bool known = signature_hash_files(engine, &weights[0]) &&
                 (!self->has_projector ||
                  fingerprint_compute(engine->sight.source->files, &self->stopping, &weights[1]));
    pthread_mutex_lock(&engine->lock);
    self->whole = digest_extend(self->settings, weights, sizeof weights);
    self->state = known ? SIGNATURE_KNOWN : SIGNATURE_UNKNOWABLE;
    pthread_cond_broadcast(&self->settled);
    pthread_mutex_unlock(&engine->lock);
    return NULL;
}

bool baton_get_fingerprint(baton_engine *engine, bool wait, baton_fingerprint *fingerprint)
{
    signature *self = &engine->signing;
    pthread_mutex_lock(&engine->lock);
    if (self->state == SIGNATURE_UNASKED) {
        self->thread_started = pthread_create(&self->thread, NULL, signature_make, engine) == 0;
        self->state = self->thread_started ? SIGNATURE_UNDER_WAY : SIGNATURE_UNASKED;
    }
    while (wait && self->state == SIGNATURE_UNDER_WAY)
        pthread_cond_wait(&self->settled, &engine->lock);
    bool known = self->state == SIGNATURE_KNOWN && !self->moved;
    if (known)
        memcpy(fingerprint->bytes, self->whole.bytes, sizeof fingerprint->bytes);
    pthread_mutex_unlock(&engine->lock);
    return known;
}

void signature_stop(baton_engine *engine)
{
    engine->signing.stopping = true;
    if (engine->signing.thread_started)
        pthread_join(engine->signing.thread, NULL);
}

void signature_free(signature *self)
{
    pthread_cond_destroy(&self->settled);
    pthread_mutex_destroy(&self->hashing);
}
