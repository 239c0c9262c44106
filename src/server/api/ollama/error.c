#include "base/json_writer.h"
#include "server/api/ollama/ollama.h"

void ollama_write_error(const exchange *call, buffer *out)
{
    json_open_object(out, NULL);
    json_write_string(out, "error", call->error.message);
    json_close_object(out);
}
