/* One thread moves the ring's messages and another gathers, and MPI takes one at a time. Nothing
 * waits for another process while it holds this. */
#pragma once

#include <pthread.h>

extern pthread_mutex_t mpi_lock;
