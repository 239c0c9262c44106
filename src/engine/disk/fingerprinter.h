/* Makes what baton_get_fingerprint gives: a hash of all in an engine that decides a reply. That
 * takes a reading of every weight, so a thread of its own does it, once somebody has asked. It has
 * locks of its own, and is thread-safe. */
#pragma once

#include "engine/state/config.h"

typedef struct fingerprinter fingerprinter;

/* `page_format` is the executor's, and `has_projector` says that the vision model has its own file.
 */
fingerprinter *fingerprinter_open(const engine_config *config, const char *page_format,
                                  bool has_projector, baton_error *error);
/* Ends any reading of the files, the disk tier's too. This and the next take NULL. */
void fingerprinter_stop(fingerprinter *self);
/* Stop it first. */
void fingerprinter_close(fingerprinter *self);
bool fingerprinter_is_stopping(const fingerprinter *self);

/* As baton_get_fingerprint, for the devices that the engine opened on. */
bool fingerprinter_get(fingerprinter *self, bool wait, digest *fingerprint);

/* The hash of the model's files, which the disk tier shares: they are read once for both. Slow,
 * and false as fingerprint_compute is. */
bool fingerprinter_hash_files(fingerprinter *self, digest *content);
/* Before the engine is open: the disk tier has remembered that hash. */
void fingerprinter_recall_files(fingerprinter *self, digest content);
