/* What llama-server's and vLLM's flags mean here, so that their launch scripts carry over. */
#include "cli/settings/compat_values.h"

#define LLAMA COMPAT_PREFIX
#define ALL_LAYERS "auto=-1 all=-1 -2=-1"
#define DRAFT_LAYERS "auto=-1 all=2147483647 -2=2147483647"
#define OWN_ROPE "RoPE is as the model's files say; change it there"
#define NO_FAKES "baton verifies every guess; use 'baton bench'"
#define NO_AGENT "baton runs no tools itself; give them to the client"
#define NO_SPEECH "baton makes no speech; use another server for that"
#define OWN_CORS "baton allows what its routes need; --allow-origin says from where"
#define OWN_SWITCH "give the template's own switch in --chat-template-kwargs"
#define OTHER_SAMPLER "baton lacks that sampler; use --temp with --min-p or --top-p"
#define ON_OFF "1=on true=on enabled=on 0=off false=off disabled=off -1=auto"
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
#define ONLY_AT(names, env, idle, instead)                                                   \
    {                                                                                        \
        .spellings = (names), .variable = (env), .idle_values = (idle), .refusal = (instead) \
    }
#define ONLY_OFF(names, off_names, env, instead)                                                  \
    {                                                                                             \
        .spellings = (names), .negations = (off_names), .variable = (env), .form = COMPAT_SWITCH, \
        .refusal = (instead)                                                                      \
    }
#define OPPOSITE(names, off_names, env, name)                                                \
    {                                                                                        \
        .spellings = (names), .negations = (off_names), .variable = (env), .target = (name), \
        .form = COMPAT_SWITCH, .is_opposite = true                                           \
    }
#define ALWAYS_ON(names, off_names, env, why)                                                     \
    {                                                                                             \
        .spellings = (names), .negations = (off_names), .variable = (env), .form = COMPAT_SWITCH, \
        .off_refusal = (why)                                                                      \
    }
#define SETS(names, name, value)                                                         \
    {                                                                                    \
        .spellings = (names), .target = (name), .form = COMPAT_SWITCH, .values = (value) \
    }

/* clang-format off */
const compat_flag compat_flags[] = {
    SAME("model", LLAMA "MODEL"),
    ALIAS("-hf -hfr --hf-repo", LLAMA "HF_REPO", "model"),
    ALIAS("-mu --model-url", LLAMA "MODEL_URL", "model"),
    SAME("hf-file", LLAMA "HF_FILE"),
    {"-hft --hf-token", .translate = translate_token},
    {NULL, LLAMA "OFFLINE", "offline", .form = COMPAT_SWITCH},
    {NULL, "LLAMA_OFFLINE", "offline", .form = COMPAT_SWITCH},
    ALIAS("--served-model-name", LLAMA "ALIAS", "alias"),
    SAME("tags", LLAMA "TAGS"),
    {.target = "sleep-idle-seconds", .values = "-1=0"},
    SAME("models-dir", LLAMA "MODELS_DIR"),
    SAME("pooling", LLAMA "POOLING"),
    SAME("host", LLAMA "HOST"),
    SAME("port", LLAMA "PORT"),
    SAME("api-prefix", LLAMA "API_PREFIX"),
    OPPOSITE("--ui --webui", "--no-ui", LLAMA "UI", "no-webui"),
    OPPOSITE(NULL, NULL, LLAMA "WEBUI", "no-webui"),
    OPPOSITE("--slots", NULL, LLAMA "ENDPOINT_SLOTS", "no-slots"),
    {NULL, LLAMA "ENDPOINT_METRICS", "metrics", COMPAT_SWITCH,
     .off_refusal = "baton always has that route; --api-key guards it"},
    SAME("timeout", LLAMA "TIMEOUT"),
    {"--sse-ping-interval", LLAMA "SSE_PING_INTERVAL", "heartbeat", .values = "-1=0"},
    SAME("api-key", "VLLM_API_KEY"),
    SAME("api-key", "LLAMA_API_KEY"),
    SAME("api-key", "BATON_API_KEY"),
    SAME("admin-key", "BATON_ADMIN_KEY"),
    SAME("api-key-file", LLAMA "API_KEY_FILE"),
    ALIAS("--ssl-certfile", LLAMA "SSL_CERT_FILE", "ssl-cert-file"),
    ALIAS("--ssl-keyfile", LLAMA "SSL_KEY_FILE", "ssl-key-file"),
    ALIAS("--cors-origins", LLAMA "CORS_ORIGINS", "allow-origin"),
    {.variable = LLAMA "DEVICE", .target = "device", .values = "none=cpu"},
    {.variable = LLAMA "N_GPU_LAYERS", .target = "gpu-layers", .values = ALL_LAYERS},
    {"--n-gpu-layers", .target = "gpu-layers", .values = ALL_LAYERS},
    {NULL, LLAMA "CPU_MOE", "cpu-moe", .form = COMPAT_SWITCH},
    SAME("n-cpu-moe", LLAMA "N_CPU_MOE"),
    {"-ot --override-tensor", LLAMA "OVERRIDE_TENSOR", .translate = translate_overrides},
    SAME("ctx-size", LLAMA "CTX_SIZE"),
    {.variable = LLAMA "BATCH", .target = "batch-size", .values = "-1=0"},
    SAME("slot-save-path", LLAMA "SLOT_SAVE_PATH"),
    {"--embedding", LLAMA "EMBEDDINGS", "embeddings", .form = COMPAT_SWITCH},
    {.variable = LLAMA "THREADS", .target = "threads", .values = "-1=0"},
    {.variable = LLAMA "N_PARALLEL", .target = "parallel", .values = "-1=0"},
    ALIAS("--max-num-seqs", NULL, "parallel"),
    {.target = "max-model-len", .values = "-1=0 auto=0", .translate = translate_length},
    SAME("cache-type-k", LLAMA "CACHE_TYPE_K"),
    SAME("cache-type-v", LLAMA "CACHE_TYPE_V"),
    {"--kv-cache-dtype", .translate = translate_cache_type},
    {"--dtype", .target = "quant",
     .values = "auto=none half=none float16=none bfloat16=none float=none float32=none"},
    {"--enable-prefix-caching --cache-prompt", LLAMA "CACHE_PROMPT", "kv-reuse", COMPAT_SWITCH,
     .values = "prefix",
     .negations = "--no-enable-prefix-caching --no-cache-prompt", .off_value = "off"},
    {"--rerank --reranking", LLAMA "RERANKING", "pooling", COMPAT_SWITCH, .values = "rank"},
    {NULL, LLAMA "PREFILL_ASSISTANT", "prefill-assistant", COMPAT_SWITCH,
     .negations = "--no-prefill-assistant"},
    OPPOSITE("--mmproj-auto", "--no-mmproj-auto", LLAMA "MMPROJ_AUTO", "no-mmproj"),
    ALIAS("--allowed-local-media-path", NULL, "media-path"),
    {"--media-allow-private-urls", LLAMA "MEDIA_ALLOW_PRIVATE_URLS", "allow-image-urls",
     .form = COMPAT_SWITCH},
    ALIAS("--kv-unified-per-slot", LLAMA "KV_UNIFIED_PER_SLOT", "max-model-len"),
    OPPOSITE("--repack", "-nr", LLAMA "REPACK", "no-repack"),
    {.variable = LLAMA "N_PREDICT", .target = "n-predict", .values = "-2=-1"},
    {"--predict", .target = "n-predict", .values = "-2=-1"},
    OPPOSITE("-e --escape", NULL, NULL, "no-escape"),
    SAME("chat-template-file", LLAMA "CHAT_TEMPLATE_FILE"),
    {"--chat-template", LLAMA "CHAT_TEMPLATE", .translate = translate_template},
    ALIAS("--default-chat-template-kwargs", LLAMA "CHAT_TEMPLATE_KWARGS", "chat-template-kwargs"),
    SAME("chat-template-kwargs", "LLAMA_CHAT_TEMPLATE_KWARGS"),
    {.variable = LLAMA "REASONING", .target = "reasoning", .values = ON_OFF},
    {"-rea", .target = "reasoning", .values = ON_OFF},
    SAME("reasoning-effort", LLAMA "REASONING_EFFORT"),
    SAME("reasoning-budget", LLAMA "THINK_BUDGET"),
    SAME("reasoning-format", LLAMA "THINK"),
    ALIAS("--temperature", LLAMA "TEMPERATURE", "temp"),
    SAME("top-k", LLAMA "TOP_K"),
    SAME("top-p", LLAMA "TOP_P"),
    SAME("min-p", LLAMA "MIN_P"),
    ALIAS("--typical", NULL, "typical-p"),
    ALIAS("--top-nsigma", NULL, "top-n-sigma"),
    ALIAS("--sampler-seq", NULL, "sampling-seq"),
    SAME("repeat-penalty", LLAMA "REPEAT_PENALTY"),
    SAME("mmproj", LLAMA "MMPROJ"),
    SAME("mmproj-device", "MTMD_BACKEND_DEVICE"),
    {"--mmproj-offload", LLAMA "MMPROJ_OFFLOAD", "mmproj-device", COMPAT_SWITCH, .values = "auto",
     .translate = translate_projector_offload, .negations = "--no-mmproj-offload",
     .off_value = "cpu"},
    ALIAS("-mmu --mmproj-url", LLAMA "MMPROJ_URL", "mmproj"),
    SAME("image-max-tokens", LLAMA "IMAGE_MAX_TOKENS"),
    SAME("presence-penalty", LLAMA "PRESENCE_PENALTY"),
    SAME("frequency-penalty", LLAMA "FREQUENCY_PENALTY"),
    ALIAS("--spec-draft-model", LLAMA "SPEC_DRAFT_MODEL", "model-draft"),
    ALIAS("-hfd -hfrd --hf-repo-draft --spec-draft-hf", LLAMA "SPEC_DRAFT_HF_REPO", "model-draft"),
    ALIAS("--spec-draft-device", NULL, "device-draft"),
    {.variable = LLAMA "N_GPU_LAYERS_DRAFT", .target = "gpu-layers-draft", .values = DRAFT_LAYERS},
    {"--n-gpu-layers-draft --spec-draft-ngl", .target = "gpu-layers-draft", .values = DRAFT_LAYERS},
    {"--draft --draft-n --draft-max", LLAMA "DRAFT_MAX", .translate = translate_guesses},
    {"--spec-draft-n-max", LLAMA "SPEC_DRAFT_N_MAX", .translate = translate_guesses},
    {"--spec-type", LLAMA "SPEC_TYPE", .translate = translate_spec_type},
    {"--speculative-config", .translate = translate_speculation},
    SAME("log-file", LLAMA "LOG_FILE"),
    SAME("log-file", "LLAMA_LOG_FILE"),
    {"--log-jsonl", LLAMA "LOG_JSONL", "log-format", COMPAT_SWITCH, .values = "json",
     .negations = "--no-log-jsonl", .off_value = "text"},
    {"-lv --verbosity --log-verbosity", LLAMA "LOG_VERBOSITY", .translate = translate_verbosity},
    {.variable = "LLAMA_LOG_VERBOSITY", .translate = translate_verbosity},
    SETS("--log-disable", "log-level", "error"),
    SETS("--log-verbose", "verbose", NULL),
    SETS("--usage", "help", NULL),

    /* Speed and memory. */
    {"-ts --tensor-split", LLAMA "TENSOR_SPLIT", .check = check_gpu_split},
    {"-sm --split-mode", LLAMA "SPLIT_MODE", .check = check_split_mode},
    {"--gpu-memory-utilization", .check = check_gpu_share},
    IGNORED("-cram --cache-ram", LLAMA "CACHE_RAM", COMPAT_VALUE),
    IGNORED("-ub --ubatch-size", LLAMA "UBATCH", COMPAT_VALUE),
    IGNORED("-fa --flash-attn", LLAMA "FLASH_ATTN", COMPAT_ON_OFF),
    IGNORED("-fit --fit", LLAMA "FIT", COMPAT_ON_OFF),
    IGNORED("-cb --cont-batching -nocb --no-cont-batching", LLAMA "CONT_BATCHING", COMPAT_SWITCH),
    IGNORED("-mg --main-gpu -ncffn --n-cpu-ffn --moe-cache-mib --moe-cache-cpu-share "
            "-fitt --fit-target -fitc --fit-ctx --mtmd-batch-max-tokens "
            "--models-max --models-memory-margin -lm --load-mode -lzm --lazy-mode",
            NULL, COMPAT_VALUE),
    IGNORED("-tb --threads-batch --threads-http --numa --prio --prio-batch --poll --poll-batch "
            "--cpu-strict --cpu-strict-batch", NULL, COMPAT_VALUE),
    IGNORED("--cache-reuse -sps --slot-prompt-similarity -dt --defrag-thold "
            "-ctxcp --ctx-checkpoints --swa-checkpoints -cms --checkpoint-min-step "
            "-cpent --checkpoint-every-n-tokens", NULL, COMPAT_VALUE),
    IGNORED("--warmup --no-warmup --mmap --no-mmap --mlock -dio --direct-io -ndio --no-direct-io "
            "--no-host --check-tensors --perf --no-perf -bs --backend-sampling",
            NULL, COMPAT_SWITCH),
    IGNORED("-kvo --kv-offload -nkvo --no-kv-offload --op-offload --no-op-offload",
            NULL, COMPAT_SWITCH),
    IGNORED("--swa-full -kvu --kv-unified -no-kvu --no-kv-unified --cache-idle-slots "
            "--no-cache-idle-slots", NULL, COMPAT_SWITCH),
    IGNORED("--cpu-offload-gb --swap-space", NULL, COMPAT_VALUE),
    IGNORED("-tp --tensor-parallel-size --max-num-batched-tokens", NULL, COMPAT_VALUE),
    IGNORED("--enforce-eager --enable-chunked-prefill", NULL, COMPAT_SWITCH),

    /* Guesses, which never change a reply. */
    IGNORED("--draft-min --draft-n-min --spec-draft-n-min --spec-draft-n-ubatch "
            "--draft-p-min --spec-draft-p-min --draft-p-split --spec-draft-p-split "
            "--spec-draft-sampling -ctkd --cache-type-k-draft --spec-draft-type-k "
            "-ctvd --cache-type-v-draft --spec-draft-type-v", NULL, COMPAT_VALUE),
    IGNORED("-otd --override-tensor-draft --spec-draft-override-tensor "
            "-ncmoed --n-cpu-moe-draft --spec-draft-ncmoe --spec-draft-n-cpu-moe",
            NULL, COMPAT_VALUE),
    IGNORED("-td --threads-draft --spec-draft-threads "
            "-tbd --threads-batch-draft --spec-draft-threads-batch "
            "--cpu-strict-draft --spec-draft-cpu-strict "
            "--cpu-strict-batch-draft --spec-draft-cpu-strict-batch "
            "--prio-draft --spec-draft-prio --prio-batch-draft --spec-draft-prio-batch "
            "--poll-draft --spec-draft-poll --poll-batch-draft --spec-draft-poll-batch",
            NULL, COMPAT_VALUE),
    IGNORED("-lcs --lookup-cache-static -lcd --lookup-cache-dynamic "
            "--spec-ngram-size-n --spec-ngram-size-m --spec-ngram-min-hits "
            "--spec-ngram-mod-n-min --spec-ngram-mod-n-max --spec-ngram-mod-n-match "
            "--spec-ngram-simple-size-n --spec-ngram-simple-size-m --spec-ngram-simple-min-hits "
            "--spec-ngram-map-k-size-n --spec-ngram-map-k-size-m --spec-ngram-map-k-min-hits "
            "--spec-ngram-map-k4v-size-n --spec-ngram-map-k4v-size-m --spec-ngram-map-k4v-min-hits",
            NULL, COMPAT_VALUE),
    IGNORED("--spec-default -cmoed --cpu-moe-draft --spec-draft-cpu-moe "
            "--spec-draft-backend-sampling --no-spec-draft-backend-sampling", NULL, COMPAT_SWITCH),

    /* What baton always does. Without Jinja, llama-server imitates the model's template. */
    IGNORED("--jinja --no-jinja", LLAMA "JINJA", COMPAT_SWITCH),
    ALWAYS_ON("--models-autoload", "--no-models-autoload", LLAMA "MODELS_AUTOLOAD",
              "baton loads a model when a request names it; offer only those that may be loaded"),
    IGNORED("--lenient-tools --whole-tool-calls", NULL, COMPAT_SWITCH),
    IGNORED("--tool-call-parser --reasoning-parser", NULL, COMPAT_VALUE),
    IGNORED("--enable-auto-tool-choice --trust-remote-code", NULL, COMPAT_SWITCH),

    /* The look of logs and of the page, and settings of what is refused below or never done. */
    IGNORED("--log-colors", NULL, COMPAT_ON_OFF),
    IGNORED("--log-prefix --no-log-prefix --log-timestamps --no-log-timestamps",
            NULL, COMPAT_SWITCH),
    IGNORED("--ui-config --webui-config --ui-config-file --webui-config-file", NULL, COMPAT_VALUE),
    IGNORED("--keep --mirostat-lr --mirostat-ent --adaptive-decay "
            "--video-fps --video-timestamp-interval --video-ffmpeg-dir", NULL, COMPAT_VALUE),
    IGNORED("--props", LLAMA "ENDPOINT_PROPS", COMPAT_SWITCH),
    IGNORED("--allow-unauthenticated-tools --ui-mcp-proxy-allow-private-urls", NULL, COMPAT_SWITCH),

    /* Adapters. All are loaded at the start, and any may share a step. */
    ALIAS("--lora-scaled --lora-modules", NULL, "lora"),
    IGNORED("--enable-lora", NULL, COMPAT_SWITCH),
    IGNORED("--max-loras --max-cpu-loras --max-lora-rank", NULL, COMPAT_VALUE),

    /* What would change the output. */
    REFUSED("--control-vector --control-vector-scaled --control-vector-layer-range", NULL,
            "steer the model with a system message"),
    REFUSED("--rope-scaling", LLAMA "ROPE_SCALING_TYPE", OWN_ROPE),
    REFUSED("--rope-scale", LLAMA "ROPE_SCALE", OWN_ROPE),
    ONLY_AT("--rope-freq-base", LLAMA "ROPE_FREQ_BASE", "0", OWN_ROPE),
    ONLY_AT("--rope-freq-scale", LLAMA "ROPE_FREQ_SCALE", "0", OWN_ROPE),
    ONLY_AT("--yarn-orig-ctx", LLAMA "YARN_ORIG_CTX", "0", OWN_ROPE),
    ONLY_AT("--yarn-ext-factor", LLAMA "YARN_EXT_FACTOR", "-1", OWN_ROPE),
    ONLY_AT("--yarn-attn-factor", LLAMA "YARN_ATTN_FACTOR", "-1", OWN_ROPE),
    ONLY_AT("--yarn-beta-slow", LLAMA "YARN_BETA_SLOW", "-1", OWN_ROPE),
    ONLY_AT("--yarn-beta-fast", LLAMA "YARN_BETA_FAST", "-1", OWN_ROPE),
    ONLY_AT("--mirostat", NULL, "0", OTHER_SAMPLER),
    ONLY_AT("--adaptive-target", NULL, "-1", OTHER_SAMPLER),
    ONLY_AT("--image-min-tokens", LLAMA "IMAGE_MIN_TOKENS", "-1 0",
            "images are sized as the model's files say; send larger ones"),
    {"--reasoning-preserve", LLAMA "REASONING_PRESERVE", .form = COMPAT_SWITCH,
     .negations = "--no-reasoning-preserve", .refusal = OWN_SWITCH, .off_refusal = OWN_SWITCH},
    REFUSED("--reasoning-budget-message", LLAMA "THINK_BUDGET_MESSAGE",
            "baton ends reasoning with its closing tag alone; leave it out"),
    ONLY_OFF("--skip-chat-parsing", "--no-skip-chat-parsing", LLAMA "SKIP_CHAT_PARSING",
             "use --reasoning-format none, or send /apply-template's prompt to /completion"),
    ONLY_OFF("--context-shift", "--no-context-shift", LLAMA "CONTEXT_SHIFT",
             "baton never drops the start of a conversation; raise -c"),
    ONLY_OFF("-sp --special", NULL, NULL,
             "text never shows control tokens; ask /completion for return_tokens"),
    ONLY_OFF("--spm-infill", NULL, NULL,
             "/infill puts the prefix first; write the other order yourself, for /completion"),
    REFUSED("--spec-synth-len", LLAMA "SPEC_SYNTH_LEN", NO_FAKES),
    REFUSED("--spec-synth-rates", LLAMA "SPEC_SYNTH_RATES", NO_FAKES),

    /* Other ways to name models. */
    REFUSED("--ple --shard", LLAMA "SHARD",
            "put a model's parts in one folder, and name the first"),
    REFUSED("-dr --docker-repo", LLAMA "DOCKER_REPO",
            "name the model on Hugging Face, or its file"),
    REFUSED("--models-preset", LLAMA "MODELS_PRESET", "name each model, as NAME=MODEL"),
    REFUSED("--embd-gemma-default --fim-qwen-1.5b-default --fim-qwen-3b-default "
            "--fim-qwen-7b-default --fim-qwen-30b-default --fim-qwen-7b-spec --fim-qwen-14b-spec "
            "--gpt-oss-20b-default --gpt-oss-120b-default --vision-gemma-4b-default "
            "--vision-gemma-12b-default", NULL, "name the model, as owner/repo, and give --port"),
    {NULL, "VLLM_USE_MODELSCOPE", .form = COMPAT_SWITCH,
     .refusal = "baton would take the name to Hugging Face; download the model, and give its path"},

    /* What would protect something, or change who can reach what. */
    REFUSED("-C --cpu-mask -Cr --cpu-range -Cb --cpu-mask-batch -Crb --cpu-range-batch "
            "-Cd --cpu-mask-draft --spec-draft-cpu-mask -Crd --cpu-range-draft "
            "--spec-draft-cpu-range -Cbd --cpu-mask-batch-draft --spec-draft-cpu-mask-batch",
            NULL, "start baton under taskset"),
    REFUSED("--cors-methods", LLAMA "CORS_METHODS", OWN_CORS),
    ONLY_AT("--cors-headers", LLAMA "CORS_HEADERS", "*", OWN_CORS),
    ONLY_OFF("--cors-credentials", "--no-cors-credentials", LLAMA "CORS_CREDENTIALS",
             "baton reads no cookies; let the page send its key in a header"),
    ONLY_OFF("--reuse-port", NULL, LLAMA "REUSE_PORT", "give each server a port, behind a proxy"),
    ONLY_OFF("--connect", NULL, LLAMA "CONNECT", "use a tunnel, such as ssh -R"),
    REFUSED("--connect-code", LLAMA "CONNECT_CODE", "use a tunnel, such as ssh -R"),

    /* What baton does another way, or not at all. */
    REFUSED("--rpc -pp --pipeline-parallel-size", LLAMA "RPC", "use --hosts or --stages"),
    REFUSED("--path", LLAMA "STATIC_PATH", "serve those files from a proxy, with --no-webui here"),
    REFUSED("--log-prompts-dir", NULL, "use --log-prompts with --log-file"),
    REFUSED("--tools", LLAMA "TOOLS", NO_AGENT),
    REFUSED("--tools-runtime", LLAMA "TOOLS_RUNTIME", NO_AGENT),
    REFUSED("--mcp-servers-config", LLAMA "MCP_SERVERS_CONFIG", NO_AGENT),
    REFUSED("--mcp-servers-json", LLAMA "MCP_SERVERS_JSON", NO_AGENT),
    ONLY_OFF("-ag --agent", "-no-ag --no-agent", LLAMA "AGENT", NO_AGENT),
    ONLY_OFF("--ui-mcp-proxy", "--no-ui-mcp-proxy", LLAMA "UI_MCP_PROXY", NO_AGENT),
    ONLY_OFF("--webui-mcp-proxy", "--no-webui-mcp-proxy", LLAMA "WEBUI_MCP_PROXY", NO_AGENT),
    REFUSED("-mv --model-vocoder --tts-lang --tts-voice --tts-use-guide-tokens", NULL, NO_SPEECH),
    REFUSED("-hfv -hfrv --hf-repo-v", LLAMA "HF_REPO_V", NO_SPEECH),
    REFUSED("-hffv --hf-file-v", LLAMA "HF_FILE_V", NO_SPEECH),
    REFUSED("-cl --cache-list", NULL, "run 'baton list'"),
    REFUSED("--completion-bash", NULL, "run 'baton completions bash'"),
    REFUSED("--license", NULL, "read the LICENSE file that comes with baton"),
    {0},
};

const char *const compat_idle_variables[] = {
    /* Speed and memory. */
    "BACKEND_SAMPLING", "CACHE_IDLE_SLOTS", "CACHE_REUSE", "CHECKPOINT_*",
    "CTX_CHECKPOINTS", "DEFRAG_THOLD", "DIO", "FIT_*", "KV_OFFLOAD", "KV_UNIFIED", "LAZY_MODE",
    "LOAD_MODE", "MAIN_GPU", "MLOCK", "MMAP", "MODELS_MAX",
    "MODELS_MEMORY_MARGIN", "MOE_CACHE_*", "MTMD_BATCH_MAX_TOKENS", "NO_HOST", "NUMA", "N_CPU_FFN",
    "PERF", "SWA_FULL", "THREADS_HTTP",
    /* Guesses, which never change a reply. */
    "*_DRAFT", "DRAFT_*", "SPEC_*",
    /* The look of logs and of the page, and settings of what baton does not have. */
    "ALLOW_UNAUTHENTICATED_TOOLS", "LOG_*", "*UI_CONFIG*", "UI_MCP_PROXY_ALLOW_PRIVATE_URLS",
    "VIDEO_*",
    NULL,
};
/* clang-format on */
