/* Which of its model's adapters a request runs with. */
#pragma once

#include "server/http/exchange.h"

/* llama-server's list of {"id", "scale"}, for the exchange's model. What it leaves out is 0. */
bool adapter_scales_read(const exchange *call, field list, adapter_scales *scales);
/* Gives the exchange's request those of the body's `lora`; or else the one that it names as its
 * model, with those that have no name; or else the server's. */
bool adapters_choose(exchange *call);
