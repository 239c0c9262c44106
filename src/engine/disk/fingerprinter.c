#include "engine/disk/fingerprinter.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/build_name.h"
#include "cache/fingerprint.h"

typedef enum {
    FINGERPRINT_UNASKED,
    FINGERPRINT_UNDER_WAY,
    FINGERPRINT_KNOWN,
    FINGERPRINT_UNKNOWABLE,
} fingerprint_state;

struct fingerprinter {
    /* Fixed once it is open. */
    const engine_config *config;
    digest settings; /* All but the weights. */
    bool has_projector;
    atomic_bool stopping;

    /* Under `hashing`, which is held while the model's files are read. */
    pthread_mutex_t hashing;
    bool has_content;
    digest content;

    /* Under `lock`. */
    pthread_mutex_t lock;
    pthread_cond_t settled;
    fingerprint_state state;
    digest whole;
    pthread_t thread;
    bool thread_started;
};

/* The tower is left out: the files and the weights' type decide it, but for an MTP head, which
 * changes no reply. */
static void settings_describe(const engine_config *config, const char *page_format, buffer *text)
{
    const baton_info *info = &config->info;
    buffer_printf(text, "build %s\narithmetic %d\ndevice %s\nweights %s\nkeys %s\nvalues %s\n",
                  build_name, ARITHMETIC_VERSION, page_format, info->weight_type, info->key_type,
                  info->value_type);
    buffer_printf(text, "context %u\n", info->context);
    const tower *shape = &config->model->tower;
    buffer_append(text, shape->adapters, shape->adapter_count * sizeof *shape->adapters);
    if (!config->vision)
        return;
    uint64_t max_pixels = config_max_pixels(config);
    buffer_append(text, &config->vision->rules, sizeof config->vision->rules);
    buffer_append(text, &max_pixels, sizeof max_pixels);
    tower_describe(&config->vision->body, text);
}

fingerprinter *fingerprinter_open(const engine_config *config, const char *page_format,
                                  bool has_projector, baton_error *error)
{
    buffer text = {0};
    settings_describe(config, page_format, &text);
    fingerprinter *self = text.failed ? NULL : calloc(1, sizeof *self);
    if (self) {
        self->config = config;
        self->settings = digest_extend(config->model->texts, text.bytes, text.length);
        self->has_projector = has_projector;
        if (config->info.device_bytes > 0 || config->vision_worker ||
            (config->stages && cluster_offloads(config->stages)))
            self->state = FINGERPRINT_UNKNOWABLE;
        pthread_mutex_init(&self->hashing, NULL);
        pthread_mutex_init(&self->lock, NULL);
        pthread_cond_init(&self->settled, NULL);
    } else {
        error_no_memory(error);
    }
    buffer_free(&text);
    return self;
}

bool fingerprinter_hash_files(fingerprinter *self, digest *content)
{
    pthread_mutex_lock(&self->hashing);
    /* Experts that are streamed have a better use for the page cache. */
    bool known = self->has_content || fingerprint_compute(self->config->model->files,
                                                          self->config->info.experts_streamed,
                                                          &self->stopping, &self->content);
    self->has_content = known;
    *content = self->content;
    pthread_mutex_unlock(&self->hashing);
    return known;
}

void fingerprinter_recall_files(fingerprinter *self, digest content)
{
    self->content = content;
    self->has_content = true;
}

static void *weights_hash(void *argument)
{
    fingerprinter *self = argument;
    digest weights[2] = {{{0}}};
    bool known = fingerprinter_hash_files(self, &weights[0]) &&
                 (!self->has_projector || fingerprint_compute(self->config->vision->files, false,
                                                              &self->stopping, &weights[1]));
    pthread_mutex_lock(&self->lock);
    self->whole = digest_extend(self->settings, weights, sizeof weights);
    self->state = known ? FINGERPRINT_KNOWN : FINGERPRINT_UNKNOWABLE;
    pthread_cond_broadcast(&self->settled);
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

bool fingerprinter_get(fingerprinter *self, bool wait, digest *fingerprint)
{
    pthread_mutex_lock(&self->lock);
    if (self->state == FINGERPRINT_UNASKED) {
        self->thread_started = pthread_create(&self->thread, NULL, weights_hash, self) == 0;
        self->state = self->thread_started ? FINGERPRINT_UNDER_WAY : FINGERPRINT_UNASKED;
    }
    while (wait && self->state == FINGERPRINT_UNDER_WAY)
        pthread_cond_wait(&self->settled, &self->lock);
    bool known = self->state == FINGERPRINT_KNOWN;
    *fingerprint = self->whole;
    pthread_mutex_unlock(&self->lock);
    return known;
}

bool fingerprinter_is_stopping(const fingerprinter *self)
{
    return self->stopping;
}

void fingerprinter_stop(fingerprinter *self)
{
    if (!self)
        return;
    self->stopping = true;
    if (self->thread_started)
        pthread_join(self->thread, NULL);
}

void fingerprinter_close(fingerprinter *self)
{
    if (!self)
        return;
    pthread_cond_destroy(&self->settled);
    pthread_mutex_destroy(&self->lock);
    pthread_mutex_destroy(&self->hashing);
    free(self);
}
