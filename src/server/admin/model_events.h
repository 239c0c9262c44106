/* GET /models/sse: each model's state now, and then each change that is seen. It holds no model. */
#pragma once

#include "server/http/exchange.h"

route_handler model_events_serve;
