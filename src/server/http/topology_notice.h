/* The last that was heard of an engine that is still opening. Thread-safe. */
#pragma once

#include <pthread.h>

#include "baton.h"

typedef struct {
    pthread_mutex_t lock;
    baton_topology topology;
} topology_notice;

void topology_notice_init(topology_notice *notice);
void topology_notice_post(topology_notice *notice, const baton_topology *topology);
void topology_notice_read(topology_notice *notice, baton_topology *topology);
