/* GET /metrics, in Prometheus' text format. It loads no model, and waits for no step. */
#pragma once

#include "server/http/exchange.h"

route_handler metrics_serve;
