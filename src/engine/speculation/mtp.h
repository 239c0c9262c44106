/* A model's multi-token prediction head as a source of guesses. The head is the tower's last layer,
 * so it shares the model's weights, pages and prefix cache, and no hidden state leaves the backend.
 * Each token is one step of guesses through the engine's own executor. */
#pragma once

#include "propose/proposer.h"

/* For a tower that guesses. NULL when memory runs out. */
proposer *mtp_open(baton_engine *engine);
