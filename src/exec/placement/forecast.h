/* What each way of using the hosts should give: replicas, stages, ranks, or stages of ranks. Each
 * is placed, and its steps' products and gathers are added up at the times that were measured. Pure
 * arithmetic. */
#pragma once

#include "exec/hosts/rehearsal.h"
#include "exec/placement/placement.h"

/* The type of most of the bytes that a row reads. */
tensor_type forecast_weight_type(const tower *shape);
/* `hosts` has an entry for each host of the rehearsal. Fills in the links and the layouts. */
bool forecast_make(const placement *hosts, const backend_options *whole, const rehearsal *times,
                   baton_topology *result, baton_error *error);
