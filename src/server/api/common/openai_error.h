/* An error as OpenAI spells it, which every route does whose protocol has no spelling of its own.
 */
#pragma once

#include "server/http/exchange.h"

error_writer openai_write_error;
/* Only the member "error", for an object that is open. */
error_writer openai_write_error_member;
