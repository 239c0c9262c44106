/* Gathers among the ranks of a stage, as MPI's collectives. */
#pragma once

#include "compute/shard/collective.h"
#include "exec/transport/ring_shape.h"

/* Every process must call it, before any uses MPI from a second thread. NULL without memory. It
 * lasts as long as the process. */
collective *mpi_gather_open(ring_place place);
