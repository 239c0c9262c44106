/* GET /health. It loads no model, and waits for no step. */
#pragma once

#include "server/http/exchange.h"

route_handler health_serve;
