#include "chat/reply/call_id.h"

#include <stdatomic.h>

#include "base/clock.h"
#include "base/numeric.h"

static void spell(uint64_t bits, char id[CHAT_CALL_ID_LENGTH + 1])
{
    static const char letters[] = ALPHANUMERIC;
    for (size_t i = 0; i < CHAT_CALL_ID_LENGTH; i++, bits /= sizeof letters - 1)
        id[i] = letters[bits % (sizeof letters - 1)];
    id[CHAT_CALL_ID_LENGTH] = '\0';
}

void call_id_draw(char id[CHAT_CALL_ID_LENGTH + 1])
{
    static atomic_uint_fast64_t drawn;
    spell(mix64(mix64((uint64_t)clock_date_ns()) + drawn++), id);
}

void call_id_shorten(const char *given, char id[CHAT_CALL_ID_LENGTH + 1])
{
    if (strspn(given, ALPHANUMERIC) == CHAT_CALL_ID_LENGTH && !given[CHAT_CALL_ID_LENGTH]) {
        memcpy(id, given, CHAT_CALL_ID_LENGTH + 1);
        return;
    }
    uint64_t bits = 1;
    for (; *given; given++)
        bits = mix64(bits + (uint8_t)*given);
    spell(bits, id);
}
