/* GET /v1/topology, which also answers while the stages are starting. */
#pragma once

#include "server/http/exchange.h"

route_handler topology_show;
void topology_write(const baton_topology *topology, buffer *out);
