/* Asks hosts what they have, all at once and each in a job of its own, since one host that is gone
 * would fail a common job. A host's speed is measured only once. */
#pragma once

#include "exec/hosts/launcher.h"

/* Start from {0}. */
typedef struct {
    child probes[BATON_MAX_STAGES]; /* By the first of the entries that share. */
    pending_gpu_query gpus;         /* For a fitted host list. */
    double started_ms;
    double patience_ms;
    bool running;
} survey;

/* Looks at this machine, and takes the others to be like it in all that was not stated. */
void survey_assume(survey *self, host_list *hosts);
/* Asks every host, or only those that have not answered. Without `means`, only this machine. */
void survey_start(survey *self, host_list *hosts, const launcher *means, bool everyone,
                  double patience_ms);
/* Notes the answers that have come. True once all have, or the time is up. */
bool survey_advance(survey *self, host_list *hosts);
/* Ends it early. Safe if it is not running. */
void survey_stop(survey *self);
