/* OpenAI's routes for speech. */
#pragma once

#include "server/http/exchange.h"

bool audio_transcribe(exchange *call);
bool audio_translate(exchange *call);
