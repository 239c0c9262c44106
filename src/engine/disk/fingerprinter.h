/* What baton_get_fingerprint gives: a hash of all in an engine that decides a reply. It takes a
 * reading of every weight, so a thread of its own makes it, once somebody has asked. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/digest.h"
#include "baton.h"

typedef enum {
    SIGNATURE_UNASKED,
    SIGNATURE_UNDER_WAY,
    SIGNATURE_KNOWN,
    SIGNATURE_UNKNOWABLE,
} signature_state;

typedef struct {
    /* Fixed once the engine is open. */
    digest settings; /* All but the weights. */
    digest devices;  /* Of the executor's `page_format` at opening. */
    bool has_projector;
    atomic_bool stopping;

    /* Under `hashing`, which is held while the model's files are read. */
    pthread_mutex_t hashing;
    bool has_content;
    digest content;

    /* Under the engine's lock. */
    signature_state state;
    bool moved; /* The layers are not on the devices that they opened on. */
    digest whole;
    pthread_cond_t settled;
    pthread_t thread;
    bool thread_started;
} signature;

void signature_init(signature *self);
/* Once the executor is open. */
bool signature_open(baton_engine *engine, const baton_options *options, baton_error *error);
/* On the loop's thread, with the lock. */
void signature_follow(baton_engine *engine);
/* Ends any reading of the files, the disk tier's too. */
void signature_stop(baton_engine *engine);
void signature_free(signature *self);

/* The hash of the model's files, which the disk tier shares: they are read once for both. Slow,
 * and false as fingerprint_compute is. */
bool signature_hash_files(baton_engine *engine, digest *content);
/* Before the engine is open: the disk tier has remembered that hash. */
void signature_recall_files(baton_engine *engine, digest content);
