/* Puts a request's JSON into the one form that its readers know. Each change undoes the habit of
 * some language or client, where only one thing can be meant. */
#pragma once

#include "server/http/exchange.h"

/* Changes the exchange's body, which is an object, and counts any memory that this takes. */
bool body_normalize(exchange *call);
