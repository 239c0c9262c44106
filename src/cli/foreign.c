/* What llama-server's and vLLM's flags mean here, so that their launch scripts carry over. */
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/file.h"
#include "base/json_reader.h"
#include "cli/flag.h"

static bool assign_copy(const char *name, const char *text, cli_settings *settings,
                        baton_error *error)
{
    const char *copy = arena_printf(&settings->memory, "%s", text);
    return copy ? flag_assign(flag_named(name), copy, settings, error) : error_no_memory(error);
}

/* vLLM takes a file or the template itself; llama-server, that or the name of one of its own. */
static bool translate_template(const char *value, cli_settings *settings, baton_error *error)
{
    if (file_exists(value))
        return flag_assign(flag_named("chat-template-file"), value, settings, error);
    settings->chat_template_file = NULL;
    settings->chat_template = value;
    return strchr(value, '{') || strcasecmp(value, "chatml") == 0 ||
           error_invalid(error, NULL,
                         "'%s' is neither a file nor a template, and only chatml is built in; "
                         "leave the flag out to use the model's own",
                         value);
}

static bool translate_speculation(const char *value, cli_settings *settings, baton_error *error)
{
    json_object *config = NULL;
    if (!json_parse(value, strlen(value), &config, error))
        return false;
    const char *method = json_member_string(config, "method");
    const char *model = json_member_string(config, "model");
    json_object *count = json_member(config, "num_speculative_tokens");
    if (!method)
        method = model && strcmp(model, "ngram") != 0 ? "draft_model" : model;
    bool ok;
    if (method && (strcmp(method, "ngram") == 0 || strcmp(method, "suffix") == 0))
        ok = assign_copy("spec", "ngram", settings, error);
    else if (method && strstr(method, "mtp"))
        ok = assign_copy("spec", "mtp", settings, error);
    else if (method && model && strcmp(method, "draft_model") == 0)
        ok = assign_copy("model-draft", model, settings, error);
    else
        ok = error_invalid(error, NULL, "needs a draft model, or the method ngram, suffix or mtp");
    ok = ok && (!count || assign_copy("spec-max", json_object_get_string(count), settings, error));
    json_object_put(config);
    return ok;
}

static bool translate_cache_type(const char *value, cli_settings *settings, baton_error *error)
{
    const char *type = strcmp(value, "auto") == 0 || strcmp(value, "float16") == 0 ? "f16" : value;
    return flag_assign(flag_named("cache-type-k"), type, settings, error) &&
           flag_assign(flag_named("cache-type-v"), type, settings, error);
}

/* To vLLM, 32k is 32,000 and 32K is 32,768. */
static bool translate_length(const char *value, cli_settings *settings, baton_error *error)
{
    static const char units[] = "kKmM";
    static const uint32_t factors[] = {1000, 1 << 10, 1000 * 1000, 1 << 20};
    size_t digits = strspn(value, "0123456789");
    const char *unit =
        digits > 0 && strlen(value) == digits + 1 ? strchr(units, value[digits]) : NULL;
    char plain[32];
    if (unit)
        snprintf(plain, sizeof plain, "%.0f", strtod(value, NULL) * factors[unit - units]);
    return flag_assign(flag_named("max-model-len"), unit ? plain : value, settings, error);
}

static bool translate_offline(const char *value, cli_settings *settings, baton_error *error)
{
    (void)value;
    (void)settings;
    return setenv("HF_HUB_OFFLINE", "1", 1) == 0 || error_no_memory(error);
}

/* Near its default it says only "what is there". Below that it keeps room for another program. */
static bool check_gpu_share(const char *value, baton_error *error)
{
    return strtod(value, NULL) >= 0.8 ||
           error_invalid(error, NULL,
                         "baton cannot keep to a share of %s; leave it out, and bound the GPU's "
                         "memory with -c and -ngl",
                         value);
}

static bool refuse_gpu_choice(const char *value, baton_error *error)
{
    return error_invalid(error, NULL,
                         "'%s' keeps some GPUs free; leave it out, and name the others in --device",
                         value);
}

static bool check_gpu_split(const char *value, baton_error *error)
{
    for (const char *at = value; *at; at += strcspn(at, ",/"), at += *at != '\0') {
        if (strtod(at, NULL) <= 0)
            return refuse_gpu_choice(value, error);
    }
    return true;
}

static bool check_split_mode(const char *value, baton_error *error)
{
    return strcmp(value, "none") != 0 || refuse_gpu_choice(value, error);
}

#define LLAMA FOREIGN_PREFIX
#define ALL_LAYERS "auto=-1 all=-1 -2=-1"
#define OWN_ROPE "RoPE is as the model's files say; change it there"
#define BEHIND_KEYS "baton always has that route; --api-key guards it"
#define HAS_PAGE "baton always serves its page; --api-key guards what the page calls"
#define SAME(name, env)                     \
    {                                       \
        .variable = (env), .target = (name) \
    }
#define ALIAS(names, env, name)                                   \
    {                                                             \
        .spellings = (names), .variable = (env), .target = (name) \
    }
#define IGNORED(names, env, how)                               \
    {                                                          \
        .spellings = (names), .variable = (env), .form = (how) \
    }
#define REFUSED(names, env, instead)                                  \
    {                                                                 \
        .spellings = (names), .variable = (env), .refusal = (instead) \
    }
#define ALWAYS_ON(names, env, why)                                                            \
    {                                                                                         \
        .spellings = (names), .variable = (env), .form = FOREIGN_SWITCH, .off_refusal = (why) \
    }
#define SETS(names, name, value)                                                          \
    {                                                                                     \
        .spellings = (names), .target = (name), .form = FOREIGN_SWITCH, .values = (value) \
    }

/* clang-format off */
const foreign_flag foreign_flags[] = {
    SAME("model", LLAMA "MODEL"),
    ALIAS("-hf -hfr --hf-repo", LLAMA "HF_REPO", "model"),
    ALIAS("--served-model-name", LLAMA "ALIAS", "alias"),
    SAME("models-dir", LLAMA "MODELS_DIR"),
    SAME("pooling", LLAMA "POOLING"),
    SAME("host", LLAMA "HOST"),
    SAME("port", LLAMA "PORT"),
    SAME("timeout", LLAMA "TIMEOUT"),
    SAME("api-key", "VLLM_API_KEY"),
    SAME("api-key", "LLAMA_API_KEY"),
    SAME("api-key", "BATON_API_KEY"),
    SAME("admin-key", "BATON_ADMIN_KEY"),
    SAME("api-key-file", LLAMA "API_KEY_FILE"),
    ALIAS("--ssl-certfile", LLAMA "SSL_CERT_FILE", "ssl-cert-file"),
    ALIAS("--ssl-keyfile", LLAMA "SSL_KEY_FILE", "ssl-key-file"),
    ALIAS("--cors-origins", LLAMA "CORS_ORIGINS", "allow-origin"),
    SAME("device", LLAMA "DEVICE"),
    {.variable = LLAMA "N_GPU_LAYERS", .target = "gpu-layers", .values = ALL_LAYERS},
    {"--n-gpu-layers", .target = "gpu-layers", .values = ALL_LAYERS},
    SAME("ctx-size", LLAMA "CTX_SIZE"),
    {.variable = LLAMA "THREADS", .target = "threads", .values = "-1=0"},
    {.variable = LLAMA "N_PARALLEL", .target = "parallel", .values = "-1=0"},
    ALIAS("--max-num-seqs", NULL, "parallel"),
    {.target = "max-model-len", .values = "-1=0 auto=0", .translate = translate_length},
    SAME("cache-type-k", LLAMA "CACHE_TYPE_K"),
    SAME("cache-type-v", LLAMA "CACHE_TYPE_V"),
    {"--kv-cache-dtype", .translate = translate_cache_type},
    {"--dtype", .target = "quant",
     .values = "auto=none half=none float16=none bfloat16=none float=none float32=none"},
    SETS("--no-enable-prefix-caching --no-cache-prompt", "kv-reuse", "off"),
    {"--enable-prefix-caching --cache-prompt", LLAMA "CACHE_PROMPT", "kv-reuse", FOREIGN_SWITCH,
     "prefix", .off_value = "off"},
    {"--rerank --reranking", LLAMA "RERANKING", "pooling", FOREIGN_SWITCH, .values = "rank"},
    {NULL, LLAMA "PREFILL_ASSISTANT", "prefill-assistant", .form = FOREIGN_SWITCH},
    {NULL, LLAMA "MMPROJ_AUTO", "max-images", FOREIGN_SWITCH, .off_value = "0"},
    {NULL, LLAMA "OFFLINE", .form = FOREIGN_SWITCH, .translate = translate_offline},
    SAME("max-model-len", LLAMA "KV_UNIFIED_PER_SLOT"),
    SETS("-nr", "no-repack", NULL),
    SAME("chat-template-file", LLAMA "CHAT_TEMPLATE_FILE"),
    {"--chat-template", LLAMA "CHAT_TEMPLATE", .translate = translate_template},
    ALIAS("--default-chat-template-kwargs", LLAMA "CHAT_TEMPLATE_KWARGS", "chat-template-kwargs"),
    ALIAS("-rea", LLAMA "REASONING", "reasoning"),
    SAME("reasoning-budget", LLAMA "THINK_BUDGET"),
    SAME("reasoning-format", LLAMA "THINK"),
    ALIAS("--temperature", LLAMA "TEMPERATURE", "temp"),
    SAME("top-k", LLAMA "TOP_K"),
    SAME("top-p", LLAMA "TOP_P"),
    SAME("min-p", LLAMA "MIN_P"),
    SAME("repeat-penalty", LLAMA "REPEAT_PENALTY"),
    SAME("mmproj", LLAMA "MMPROJ"),
    SAME("image-max-tokens", LLAMA "IMAGE_MAX_TOKENS"),
    SAME("presence-penalty", LLAMA "PRESENCE_PENALTY"),
    SAME("frequency-penalty", LLAMA "FREQUENCY_PENALTY"),
    ALIAS("--spec-draft-model", LLAMA "SPEC_DRAFT_MODEL", "model-draft"),
    ALIAS("-hfd -hfrd --hf-repo-draft --spec-draft-hf", LLAMA "SPEC_DRAFT_HF_REPO", "model-draft"),
    ALIAS("--draft --draft-n --draft-max", LLAMA "DRAFT_MAX", "spec-max"),
    ALIAS("--spec-draft-n-max", LLAMA "SPEC_DRAFT_N_MAX", "spec-max"),
    {"--speculative-config", .translate = translate_speculation},

    IGNORED("-ncmoe --n-cpu-moe", LLAMA "N_CPU_MOE", FOREIGN_VALUE),
    IGNORED("-ot --override-tensor", LLAMA "OVERRIDE_TENSOR", FOREIGN_VALUE),
    {"-ts --tensor-split", LLAMA "TENSOR_SPLIT", .check = check_gpu_split},
    {"-sm --split-mode", LLAMA "SPLIT_MODE", .check = check_split_mode},
    {"--gpu-memory-utilization", .check = check_gpu_share},
    IGNORED("-mg --main-gpu -ngld --gpu-layers-draft", NULL, FOREIGN_VALUE),
    IGNORED("-cram --cache-ram", LLAMA "CACHE_RAM", FOREIGN_VALUE),
    IGNORED("-b --batch-size", LLAMA "BATCH", FOREIGN_VALUE),
    IGNORED("-ub --ubatch-size", LLAMA "UBATCH", FOREIGN_VALUE),
    IGNORED("-fa --flash-attn", LLAMA "FLASH_ATTN", FOREIGN_ON_OFF),
    IGNORED("-fit --fit", LLAMA "FIT", FOREIGN_ON_OFF),
    IGNORED("-tb --threads-batch --threads-http --numa --cache-reuse", NULL, FOREIGN_VALUE),
    IGNORED("--draft-min --draft-p-min --ctx-checkpoints --models-max", NULL, FOREIGN_VALUE),
    IGNORED("--prio --poll --log-colors --slot-prompt-similarity", NULL, FOREIGN_VALUE),
    ALWAYS_ON("--jinja", LLAMA "JINJA", "baton always uses the chat template"),
    ALWAYS_ON("--metrics", LLAMA "ENDPOINT_METRICS", BEHIND_KEYS),
    ALWAYS_ON("--slots", LLAMA "ENDPOINT_SLOTS", BEHIND_KEYS),
    ALWAYS_ON(NULL, LLAMA "UI", HAS_PAGE),
    ALWAYS_ON(NULL, LLAMA "WEBUI", HAS_PAGE),
    ALWAYS_ON(NULL, LLAMA "MODELS_AUTOLOAD", "baton loads a model when a request names it"),
    IGNORED("-cb --cont-batching", LLAMA "CONT_BATCHING", FOREIGN_SWITCH),
    IGNORED("--embedding --embeddings", LLAMA "EMBEDDINGS", FOREIGN_SWITCH),
    IGNORED("--no-warmup --no-mmap --mlock --swa-full -kvu --kv-unified", NULL, FOREIGN_SWITCH),
    IGNORED("--no-context-shift -cmoe --cpu-moe", NULL, FOREIGN_SWITCH),
    IGNORED("--cpu-offload-gb --swap-space", NULL, FOREIGN_VALUE),
    IGNORED("-tp --tensor-parallel-size --max-num-batched-tokens", NULL, FOREIGN_VALUE),
    IGNORED("--tool-call-parser --reasoning-parser", NULL, FOREIGN_VALUE),
    IGNORED("--enable-auto-tool-choice --enable-chunked-prefill", NULL, FOREIGN_SWITCH),
    IGNORED("--enforce-eager --trust-remote-code", NULL, FOREIGN_SWITCH),

    REFUSED("--lora --lora-scaled --enable-lora --lora-modules", NULL,
            "merge the adapter into the model first"),
    REFUSED("--rope-scaling", LLAMA "ROPE_SCALING_TYPE", OWN_ROPE),
    REFUSED("--rope-scale", LLAMA "ROPE_SCALE", OWN_ROPE),
    REFUSED("--rope-freq-base", LLAMA "ROPE_FREQ_BASE", OWN_ROPE),
    REFUSED("--rope-freq-scale", LLAMA "ROPE_FREQ_SCALE", OWN_ROPE),
    REFUSED("--yarn-orig-ctx", LLAMA "YARN_ORIG_CTX", OWN_ROPE),
    REFUSED("--reasoning-effort", LLAMA "REASONING_EFFORT", "give reasoning_effort in --chat-template-kwargs"),
    REFUSED("--reasoning-preserve", LLAMA "REASONING_PRESERVE",
            "give the template's own switch in --chat-template-kwargs"),
    REFUSED("--reasoning-budget-message", LLAMA "THINK_BUDGET_MESSAGE",
            "baton ends reasoning with its closing tag alone"),
    {"--context-shift", LLAMA "CONTEXT_SHIFT", .form = FOREIGN_SWITCH,
     .refusal = "baton never drops the start of a conversation"},
    {NULL, "VLLM_USE_MODELSCOPE", .form = FOREIGN_SWITCH,
     .refusal = "baton would take the name to Hugging Face; download the model, and give its path"},
    REFUSED("-n --predict --n-predict", LLAMA "N_PREDICT", "send max_tokens in each request"),
    REFUSED("--rpc -pp --pipeline-parallel-size", LLAMA "RPC", "use --hosts or --stages"),
    REFUSED("-hff --hf-file", LLAMA "HF_FILE", "name the file after a colon: owner/repo:FILE"),
    {0},
};

const char *const foreign_idle_variables[] = {
    /* Speed and memory. */
    "BACKEND_SAMPLING", "CACHE_IDLE_SLOTS", "CACHE_REUSE", "CHECKPOINT_*", "CPU_MOE",
    "CTX_CHECKPOINTS", "DEFRAG_THOLD", "DIO", "FIT_*", "KV_OFFLOAD", "KV_UNIFIED", "LAZY_MODE",
    "LOAD_MODE", "MAIN_GPU", "MLOCK", "MMAP", "MMPROJ_OFFLOAD", "MODELS_MAX",
    "MODELS_MEMORY_MARGIN", "MOE_CACHE_*", "MTMD_BATCH_MAX_TOKENS", "NO_HOST", "NUMA", "N_CPU_FFN",
    "PERF", "REPACK", "SWA_FULL", "THREADS_HTTP",
    /* Guesses, which never change a reply. */
    "*_DRAFT", "DRAFT_*", "SPEC_*",
    /* Logs, labels, and settings of what baton does not have or never allows. */
    "ALLOW_UNAUTHENTICATED_TOOLS", "LOG_*", "MEDIA_ALLOW_PRIVATE_URLS", "SLOT_SAVE_PATH",
    "SSE_PING_INTERVAL", "TAGS", "UI_CONFIG*", "UI_MCP_PROXY_ALLOW_PRIVATE_URLS", "VIDEO_*",
    NULL,
};

const char *const foreign_feature_variables[] = {
    "AGENT", "CONNECT", "CORS_CREDENTIALS", "ENDPOINT_PROPS", "REUSE_PORT", "SKIP_CHAT_PARSING",
    "UI_MCP_PROXY", NULL,
};
/* clang-format on */
