/* Gathers among the ranks of a stage on this machine, through memory that they share. */
#pragma once

#include "base/error.h"
#include "compute/shard/collective.h"
#include "exec/transport/ring_shape.h"

/* A descriptor of the memory for one launch of that many processes, or -1. */
int shared_gather_create(uint32_t processes, baton_error *error);
/* The descriptor stays the caller's. */
collective *shared_gather_open(int descriptor, ring_place place, baton_error *error);
/* Takes NULL. */
void shared_gather_close(collective *base);
