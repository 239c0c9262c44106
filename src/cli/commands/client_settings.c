/* In a recipe's text, %u, %m and %k are the URL, model and key for use between a shell's single
 * quotes, and %U, %M and %K the same for a string of JSON, TOML or YAML. %c is the context, %r the
 * part of it that a reply may take, and %p the rest. Timeouts are an hour, since a CPU reads
 * slowly. */
#include "cli/commands/client_settings.h"

#include "base/json_writer.h"
#include "base/numeric.h"

enum {
    LONGEST_REPLY = 16384
};

static const client_setup client_setups[] = {
    {"claude", "run these in a shell, then: claude", true,
     "export ANTHROPIC_BASE_URL='%u'\n"
     "export ANTHROPIC_AUTH_TOKEN='%k'\n"
     "export ANTHROPIC_API_KEY=''\n"
     "export ANTHROPIC_MODEL='%m'\n"
     "export ANTHROPIC_DEFAULT_OPUS_MODEL='%m'\n"
     "export ANTHROPIC_DEFAULT_SONNET_MODEL='%m'\n"
     "export ANTHROPIC_DEFAULT_HAIKU_MODEL='%m'\n"
     "export CLAUDE_CODE_MAX_CONTEXT_TOKENS=%c\n"
     "export CLAUDE_CODE_AUTO_COMPACT_WINDOW=%c\n"
     "export CLAUDE_CODE_MAX_OUTPUT_TOKENS=%r\n"
     "export CLAUDE_CODE_ATTRIBUTION_HEADER=0\n"
     "export CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1\n"
     "export CLAUDE_STREAM_IDLE_TIMEOUT_MS=3600000\n"
     "export API_TIMEOUT_MS=3600000\n"},
    {"codex", "put this at the top of ~/.codex/config.toml, then run: codex", true,
     "model = \"%M\"\n"
     "model_provider = \"baton\"\n"
     "model_context_window = %c\n"
     "model_auto_compact_token_limit = %p\n"
     "\n"
     "[model_providers.baton]\n"
     "name = \"baton\"\n"
     "base_url = \"%U/v1\"\n"
     "experimental_bearer_token = \"%K\"\n"
     "wire_api = \"responses\"\n"
     "stream_idle_timeout_ms = 3600000\n"},
    {"opencode", "save this as opencode.json in a project, or in ~/.config/opencode", true,
     "{\n"
     "  \"$schema\": \"https://opencode.ai/config.json\",\n"
     "  \"model\": \"baton/%M\",\n"
     "  \"small_model\": \"baton/%M\",\n"
     "  \"provider\": {\n"
     "    \"baton\": {\n"
     "      \"npm\": \"@ai-sdk/openai-compatible\",\n"
     "      \"name\": \"baton\",\n"
     "      \"options\": {\n"
     "        \"baseURL\": \"%U/v1\",\n"
     "        \"apiKey\": \"%K\",\n"
     "        \"includeUsage\": true,\n"
     "        \"supportsStructuredOutputs\": true,\n"
     "        \"timeout\": 3600000\n"
     "      },\n"
     "      \"models\": {\n"
     "        \"%M\": {\n"
     "          \"tool_call\": true,\n"
     "          \"limit\": {\"context\": %c, \"output\": %r}\n"
     "        }\n"
     "      }\n"
     "    }\n"
     "  }\n"
     "}\n"},
    {"aider", "run these in a shell, then: aider", false,
     "export OPENAI_API_BASE='%u/v1'\n"
     "export OPENAI_API_KEY='%k'\n"
     "export AIDER_MODEL='openai/%m'\n"
     "export AIDER_TIMEOUT=3600\n"
     "export AIDER_MODEL_METADATA_FILE=\"$HOME/.aider.baton.json\"\n"
     "cat > \"$AIDER_MODEL_METADATA_FILE\" <<'END'\n"
     "{\"openai/%M\": {\n"
     "  \"litellm_provider\": \"openai\", \"mode\": \"chat\",\n"
     "  \"max_input_tokens\": %p, \"max_output_tokens\": %r, \"max_tokens\": %r,\n"
     "  \"input_cost_per_token\": 0, \"output_cost_per_token\": 0}}\n"
     "END\n"},
    {"continue", "save this as ~/.continue/config.yaml, or add its model to the one there", true,
     "name: baton\n"
     "version: 1.0.0\n"
     "schema: v1\n"
     "models:\n"
     "  - name: \"%M\"\n"
     "    provider: openai\n"
     "    model: \"%M\"\n"
     "    apiBase: \"%U/v1\"\n"
     "    apiKey: \"%K\"\n"
     "    roles: [chat, edit, apply]\n"
     "    capabilities: [tool_use]\n"
     "    defaultCompletionOptions:\n"
     "      contextLength: %c\n"
     "      maxTokens: %r\n"},
    {"open-webui",
     "run these in a shell, then: open-webui serve --port 3000. If it has run before, add the "
     "URL under Admin Settings, Connections",
     false,
     "export OPENAI_API_BASE_URL='%u/v1'\n"
     "export OPENAI_API_KEY='%k'\n"
     "export ENABLE_OLLAMA_API=false\n"
     "export DEFAULT_MODELS='%m'\n"
     "export AIOHTTP_CLIENT_TIMEOUT=3600\n"},
};

const client_setup *client_setup_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(client_setups); i++) {
        if (strcmp(name, client_setups[i].name) == 0)
            return &client_setups[i];
    }
    return NULL;
}

static void append_for_shell(buffer *out, const char *text)
{
    for (; *text; text++) {
        if (*text == '\'')
            buffer_append_string(out, "'\\''");
        else
            buffer_append_byte(out, *text);
    }
}

static void fill_in(char letter, const client_setup_facts *facts, buffer *out)
{
    uint32_t reply = MIN(facts->context / 4, LONGEST_REPLY);
    const char *text = strchr("uU", letter)   ? facts->url
                       : strchr("kK", letter) ? facts->key
                                              : facts->model;
    if (strchr("umk", letter))
        append_for_shell(out, text);
    else if (strchr("UMK", letter))
        json_escape(out, text, strlen(text), false);
    else if (letter == 'r')
        buffer_printf(out, "%u", reply);
    else
        buffer_printf(out, "%u", letter == 'c' ? facts->context : facts->context - reply);
}

void client_setup_write(const client_setup *chosen, const client_setup_facts *facts, buffer *out)
{
    for (const char *at = chosen->text; *at; at++) {
        if (*at == '%')
            fill_in(*++at, facts, out);
        else
            buffer_append_byte(out, *at);
    }
}
