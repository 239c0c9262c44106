/* The ring over MPI_COMM_WORLD. */
#pragma once

#include "exec/transport/link.h"

/* It writes to the next rank and reads from the one before. NULL when memory runs out. */
stage_link *mpi_link_open(int rank, int size);
/* Waits for what was written to leave, and readies it for MPI_Finalize. Call it with mpi_lock. */
void mpi_link_close(stage_link *link);
