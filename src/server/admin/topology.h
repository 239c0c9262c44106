/* GET /v1/topology, which also answers while the stages are starting. */
#pragma once

#include <pthread.h>

#include "base/buffer.h"

/* The last that was heard of an engine that is still opening. */
typedef struct {
    pthread_mutex_t lock;
    baton_topology topology;
} topology_notice;

void topology_notice_init(topology_notice *notice);
void topology_notice_post(topology_notice *notice, const baton_topology *topology);

struct exchange;
bool topology_show(struct exchange *call);
void topology_write(const baton_topology *topology, buffer *out);
