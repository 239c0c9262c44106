/* GET and POST /slots, and POST /fit: what the engine is running, and what it has room for. */
#pragma once

#include "server/http/exchange.h"

route_handler capacity_list_slots;
route_handler capacity_resize_slots;
route_handler capacity_fit;
