/* baton cache: shows or clears the disk cache. */
#include <inttypes.h>

#include "base/units.h"
#include "cli/commands/commands.h"
#include "hub/settings.h"

bool command_cache(const cli_settings *settings, baton_error *error)
{
    arena memory = {0};
    baton_cache_usage usage;
    bool clear = settings->word_count > 0;
    const char *path = settings_own_cache(&memory);
    bool ok =
        path ? (clear ? baton_cache_clear : baton_cache_measure)(path, &usage, error) == BATON_OK
             : error_no_memory(error);
    if (ok)
        printf("%s: %s%" PRIu64 " file%s, %s\n", path, clear ? "removed " : "", usage.files,
               usage.files == 1 ? "" : "s", format_bytes(usage.bytes).text);
    arena_free(&memory);
    return ok;
}
