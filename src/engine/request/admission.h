/* The queue: entering it, being admitted from it, and waiting too long. */
#pragma once

#include "engine/request/request.h"

/* Queues a request that is built, and tries to admit it at once, so that only those that really
 * wait count against the limit. Release its tenant whether or not this succeeds. */
bool admission_enqueue(engine_state *state, baton_request *request, const char *tenant_name,
                       baton_error *error);
/* Lets in whoever may run, and tells their readers. That may queue reads for the disk tier. */
void admission_run(engine_state *state, double now_ms);
/* Fails the requests that have been queued too long, and returns when the next will have been. */
double admission_expire(engine_state *state, double now_ms);
