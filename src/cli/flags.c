/* baton's own flags. One table gives the parsing, the help, the man page and the completions. */
#include "cli/flag.h"
#include "hub/hub.h"

/* The offset of a field, which compiles only if the field has this type. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a type cannot have them. */
#define FIELD(type, field) \
    .offset = _Generic(((cli_settings *)0)->field, type : offsetof(cli_settings, field))
/* NOLINTEND(bugprone-macro-parentheses) */
#define SWITCH(field) .kind = FLAG_SWITCH, FIELD(bool, field)
#define TEXT(field, shown) .kind = FLAG_TEXT, FIELD(const char *, field), .placeholder = (shown)
#define TEXTS(field, shown) .kind = FLAG_TEXTS, FIELD(text_list, field), .placeholder = (shown)
#define CHOICE(field, names) .kind = FLAG_CHOICE, FIELD(unsigned, field), .choices = (names)
#define INTEGER(field, low, high)                                                      \
    .kind = FLAG_INTEGER, FIELD(uint32_t, field), .placeholder = "N", .lowest = (low), \
    .highest = (high)
#define LIMIT(field, high) \
    .kind = FLAG_LIMIT, FIELD(int64_t, field), .placeholder = "N", .lowest = -1, .highest = (high)
#define TIME(field, unit, low, factor)                                                 \
    .kind = FLAG_NUMBER, FIELD(double, field), .placeholder = (unit), .lowest = (low), \
    .highest = 1e6, .scale = (factor)
#define NUMBER(field, low, high)                                                    \
    .kind = FLAG_NUMBER, FIELD(double, field), .placeholder = "N", .lowest = (low), \
    .highest = (high), .scale = 1
#define HEADING(title)                        \
    {                                         \
        .kind = FLAG_HEADING, .help = (title) \
    }

enum {
    MOST_TOKENS = 1 << 24,
    LARGEST_CHUNK = 8192,
};

static const char *const reuse_names[] = {
    [BATON_REUSE_PREFIX] = "prefix",
    [BATON_REUSE_SESSION] = "session",
    [BATON_REUSE_OFF] = "off",
    NULL,
};

static const char *const kv_type_names[] = {
    [BATON_KV_F16] = "f16",
    [BATON_KV_Q8_0] = "q8_0",
    NULL,
};

static const char *const pooling_names[] = {
    [BATON_POOLING_AUTO] = "auto",
    [BATON_POOLING_MEAN] = "mean",
    [BATON_POOLING_CLS] = "cls",
    [BATON_POOLING_LAST] = "last",
    [BATON_POOLING_RANK] = "rank",
    [BATON_POOLING_NONE] = "none",
    NULL,
};

static const char *const log_formats[] = {[LOG_AS_TEXT] = "text", [LOG_AS_JSON] = "json", NULL};

static const char *const log_levels[] = {
    [LOG_DEBUG] = "debug",
    [LOG_INFO] = "info",
    [LOG_WARNING] = "warning",
    [LOG_ERROR] = "error",
    NULL,
};

static const char *const thinking_names[] = {
    [CHAT_THINKING_DEFAULT] = "auto",
    [CHAT_THINKING_ON] = "on",
    [CHAT_THINKING_OFF] = "off",
    NULL,
};

/* llama-server's names. */
static const char *const reasoning_place_names[] = {
    [CHAT_REASONING_DEFAULT] = "auto",
    [CHAT_REASONING_APART] = "deepseek",
    [CHAT_REASONING_IN_TEXT] = "none",
    NULL,
};

static const char *const call_format_names[] = {
    [CHAT_CALLS_NATIVE] = "auto",
    [CHAT_CALLS_GENERIC] = "generic",
    NULL,
};

/* clang-format off */
const flag flags[] = {
    HEADING("Models"),
    {"model", "m", "the same as MODEL",
     FOR_MODELS, .kind = FLAG_WORD, .placeholder = "MODEL"},
    {"hf-file", "hff", "the GGUF file to take from the first model's repository",
     FOR_MODELS, TEXT(hub_file, "FILE")},
    {"revision", NULL, "its branch, tag or commit",
     FOR_MODELS, TEXT(revision, "NAME")},
    {"offline", NULL, "download nothing",
     FOR_MODELS, SWITCH(offline)},
    {"quant", NULL, "how safetensors weights are loaded; auto is q8_0",
     FOR_MODELS, CHOICE(engine.quant, hub_quant_names)},
    {"all-revisions", NULL, "remove it from older and pinned revisions too",
     FOR_REMOVE, SWITCH(all_revisions)},
    {"alias", "a", "the model's names in the API, with commas between",
     FOR_SERVE | FOR_BENCH, TEXT(alias, "LIST")},
    {"tags", NULL, "labels for it in /v1/models",
     FOR_SERVE, TEXT(tags, "LIST")},
    {"chat-template-file", NULL, "a template in place of the model's: Jinja, Go, JSON or a Modelfile",
     FOR_CHATS, TEXT(chat_template_file, "FILE")},
    {"pooling", NULL, "how embeddings are pooled; auto goes by the model's files",
     FOR_SERVE | FOR_INSPECT, CHOICE(engine.pooling, pooling_names)},
    {"auto-truncate", NULL, "cut inputs to embed that are too long, on every route",
     FOR_SERVE, SWITCH(http.embedding.cuts)},
    {"embd-normalize", NULL, "the norm of embeddings: -1 is none, and 2 is unit length",
     FOR_SERVE, NUMBER(http.embedding.norm, -1, EMBEDDING_MAX_NORM)},
    {"models-dir", NULL, "also serve every model in this folder",
     FOR_SERVE, TEXT(models_folder, "DIR")},
    {"max-memory-mib", NULL, "the cap on the loaded models; 0 goes by what is available",
     FOR_SERVE, INTEGER(max_memory_mib, 0, 1 << 30)},
    {"idle-unload", NULL, "unload a model that is unused for this long; 0 never does",
     FOR_SERVE, TIME(http.idle_unload_s, "SECONDS", 0, 1)},
    {"sleep-idle-seconds", NULL, "free only its weights and KV, so that /props and /metrics still answer",
     FOR_SERVE, TIME(http.idle_sleep_s, "SECONDS", 0, 1)},

    HEADING("The conversation"),
    {"system", "sys", "the system message",
     FOR_RUN, TEXT(system_message, "TEXT")},
    {"system-prompt-file", "sysf", "a file that holds it",
     FOR_RUN, TEXT(system_file, "FILE")},
    {"prompt", "p", "the same as PROMPT",
     FOR_RUN, TEXT(prompt, "TEXT")},
    {"file", "f", "a file that holds the prompt, or its start",
     FOR_RUN, TEXT(prompt_file, "FILE")},
    {"image", NULL, "an image file that goes before the first message",
     FOR_RUN, TEXT(image_path, "FILE")},
    {"max-tokens", "n", "the longest reply; 0 sets no limit",
     FOR_RUN, INTEGER(max_tokens, 0, MOST_TOKENS)},

    HEADING("Replies, unless a request says otherwise"),
    {"n-predict", "n", "the longest reply; -1 sets no limit",
     FOR_SERVE, LIMIT(http.max_tokens, INT32_MAX)},
    {"reverse-prompt", "r", "a text that ends a reply; each use adds one",
     FOR_CHATS, TEXTS(stops, "TEXT")},
    {"no-escape", NULL, "take \\n and the like in such a text as they are",
     FOR_CHATS, SWITCH(no_escape)},
    {"json-schema", "j", "a JSON schema that answers must fit",
     FOR_CHATS, TEXT(schema, "JSON")},
    {"json-schema-file", "jf", "a file that holds one",
     FOR_CHATS, TEXT(schema_file, "FILE")},
    {"grammar", NULL, "or a GBNF grammar",
     FOR_CHATS, TEXT(grammar, "GBNF")},
    {"grammar-file", NULL, "a file that holds one",
     FOR_CHATS, TEXT(grammar_file, "FILE")},

    HEADING("Sampling, unless a request says otherwise; the defaults are the model's"),
    {"temp", NULL, "the temperature; 0 is greedy",
     FOR_CHATS, NUMBER(http.sampling.temperature, 0, 100)},
    {"top-k", NULL, "keep this many tokens; 0 keeps all",
     FOR_CHATS, NUMBER(http.sampling.top_k, -1, MOST_TOKENS)},
    {"top-p", NULL, "keep this share of the probability; 1 is off",
     FOR_CHATS, NUMBER(http.sampling.top_p, 0, 1)},
    {"min-p", NULL, "drop tokens below this share of the likeliest; 0 is off",
     FOR_CHATS, NUMBER(http.sampling.min_p, 0, 1)},
    {"repeat-penalty", NULL, "1 is off",
     FOR_CHATS, NUMBER(http.sampling.repeat_penalty, 0.01, 100)},
    {"presence-penalty", NULL, "0 is off",
     FOR_CHATS, NUMBER(http.sampling.presence_penalty, -2, 2)},
    {"frequency-penalty", NULL, "0 is off",
     FOR_CHATS, NUMBER(http.sampling.frequency_penalty, -2, 2)},
    {"seed", "s", "makes the replies repeatable; -1 draws one for each",
     FOR_CHATS, NUMBER(http.sampling.seed, -1, UINT32_MAX)},

    HEADING("Reasoning and tools"),
    {"chat-template-kwargs", NULL, "further inputs for the template, as a JSON object",
     FOR_CHATS, TEXT(http.chat.variables, "JSON")},
    {"reasoning", NULL, "whether models think",
     FOR_CHATS, CHOICE(http.chat.thinking, thinking_names)},
    {"reasoning-effort", NULL, "how hard, for a template that has levels: low, medium, high...",
     FOR_CHATS, TEXT(reasoning_effort, "LEVEL")},
    {"reasoning-budget", NULL, "the most tokens of reasoning; -1 is no limit",
     FOR_CHATS, LIMIT(http.chat.thinking_budget, MOST_TOKENS)},
    {"reasoning-format", NULL, "none leaves reasoning in the answer",
     FOR_CHATS, CHOICE(http.chat.reasoning_place, reasoning_place_names)},
    {"tool-format", NULL, "generic sets aside the template's own tool calls",
     FOR_SERVE, CHOICE(http.chat.call_format, call_format_names)},
    {"mmproj", "mm", "the vision projector that lets a GGUF model read images",
     FOR_CHATS, TEXT(engine.projector_path, "MODEL")},
    {"no-mmproj", NULL, "fetch and load no projector, and take no images",
     FOR_CHATS | FOR_PULL, SWITCH(no_projector)},
    {"image-max-tokens", NULL, "shrink an image that would take more tokens",
     FOR_CHATS, INTEGER(engine.image_max_tokens, 16, 16384)},
    {"image-max-megapixels", NULL, "refuse a larger image",
     FOR_SERVE, INTEGER(engine.image_max_megapixels, 1, 1024)},
    {"max-images", NULL, "the most images in one request",
     FOR_SERVE, INTEGER(http.chat.max_images, 0, 1024)},
    {"allow-image-urls", NULL, "fetch images from any http or https URL that a client names",
     FOR_SERVE, SWITCH(http.chat.fetches_images)},
    {"media-path", NULL, "a folder whose images a client may name by file:// URLs",
     FOR_SERVE, TEXT(http.chat.media_folder, "DIR")},
    {"prefill-assistant", NULL, "continue a chat's last message if it is the assistant's",
     FOR_SERVE, SWITCH(http.chat.prefill)},

    HEADING("Machine"),
    {"device", "dev", "auto takes a GPU if there is one; or cpu, or names from --list-devices",
     FOR_ENGINES, TEXT(engine.device, "LIST")},
    {"list-devices", NULL, "print this machine's devices",
     FOR_ENGINES, SWITCH(list_devices)},
    {"gpu-layers", "ngl", "the most layers that go to GPUs; -1 is as many as fit",
     FOR_ENGINES, LIMIT(engine.gpu_layers, INT32_MAX)},
    {"ctx-size", "c", "the KV pool in tokens, shared by all requests; 0 chooses",
     FOR_ENGINES, INTEGER(engine.kv_tokens, 0, MOST_TOKENS)},
    {"max-model-len", NULL, "the most tokens that one request may hold; 0 is the model's",
     FOR_ENGINES, INTEGER(engine.max_context, 0, MOST_TOKENS)},
    {"cache-type-k", "ctk", "how keys are stored",
     FOR_ENGINES, CHOICE(engine.key_type, kv_type_names)},
    {"cache-type-v", "ctv", "how values are stored",
     FOR_ENGINES, CHOICE(engine.value_type, kv_type_names)},
    {"parallel", "np", "sequences that run at once; 0 chooses",
     FOR_ENGINES, INTEGER(engine.slots, 0, BATON_MAX_SLOTS)},
    {"threads", "t", "compute threads; 0 takes the cores that are allowed",
     FOR_ENGINES, INTEGER(engine.threads, 0, 1024)},
    {"no-repack", NULL, "run from the mapped files: slower, in far less memory",
     FOR_ENGINES, SWITCH(engine.no_repack)},

    HEADING("Stages"),
    {"stages", NULL, "run the model as a pipeline of N processes on this machine",
     FOR_RUNNERS | FOR_PLAN, INTEGER(engine.stages, 0, BATON_MAX_STAGES)},
    {"hosts", NULL, "or on each of these, this machine among them; slurm is the allocation",
     FOR_RUNNERS | FOR_PLAN, TEXT(engine.hosts, "LIST")},
    {"hostfile", NULL, "or on each host in this file",
     FOR_RUNNERS | FOR_PLAN, TEXT(engine.hostfile, "FILE")},
    {"layers", NULL, "each stage's range, such as 0-12,12-32",
     FOR_RUNNERS | FOR_PLAN, TEXT(engine.layers, "LIST")},
    {"stage-timeout", NULL, "a stage that is silent for this long is lost",
     FOR_RUNNERS | FOR_PLAN, TIME(engine.stage_timeout_ms, "SECONDS", 0.1, 1000)},
    {"join-timeout", NULL, "how long start-up waits for every host",
     FOR_RUNNERS, TIME(engine.join_timeout_ms, "SECONDS", 0, 1000)},
    {"measure", NULL, "ask each host for its memory and speed",
     FOR_PLAN, SWITCH(measure)},

    HEADING("HTTP"),
    {"host", NULL, "the addresses that the server listens on, with commas between",
     FOR_SERVE | FOR_CONNECT, TEXT(http.host, "HOST")},
    {"port", NULL, "its port; to serve on any free one, 0",
     FOR_SERVE | FOR_CONNECT, INTEGER(http.port, 0, 65535)},
    {"extra-ports", NULL, "more ports to listen on, such as Ollama's 11434",
     FOR_SERVE, TEXT(http.extra_ports, "LIST")},
    {"api-prefix", NULL, "the path that the page and all routes are under",
     FOR_SERVE, TEXT(http.path_prefix, "PATH")},
    {"max-connections", NULL, "connections that may be open at once",
     FOR_SERVE, INTEGER(http.max_connections, 1, 65536)},
    {"max-body-mib", NULL, "the largest request body",
     FOR_SERVE, INTEGER(http.max_body_mib, 1, 2047)},
    {"request-memory-mib", NULL, "what the bodies, JSON and text work of all requests may take",
     FOR_SERVE, INTEGER(http.request_memory_mib, 1, 1 << 30)},
    {"timeout", "to", "how long a client may stay silent, or not read",
     FOR_SERVE, TIME(http.client_timeout_s, "SECONDS", 0.001, 1)},
    {"header-timeout", NULL, "how long a request's headers may take to arrive",
     FOR_SERVE, TIME(http.header_timeout_s, "SECONDS", 0.001, 1)},
    {"body-timeout", NULL, "how long its body may take",
     FOR_SERVE, TIME(http.body_timeout_s, "SECONDS", 0.001, 1)},
    {"header-wait", NULL, "how long a reply's status may be held back",
     FOR_SERVE, TIME(http.header_wait_s, "SECONDS", 0, 1)},
    {"heartbeat", NULL, "the silence before a keep-alive; 0 sends none",
     FOR_SERVE, TIME(http.heartbeat_s, "SECONDS", 0, 1)},
    {"grace", NULL, "how long requests get to finish at shutdown",
     FOR_SERVE, TIME(http.grace_s, "SECONDS", 0, 1)},

    HEADING("Access"),
    {"api-key", NULL, "the keys that clients may use, with commas between",
     FOR_SERVE | FOR_CONNECT, TEXT(http.api_keys, "LIST")},
    {"api-key-file", NULL, "a file of keys, one a line",
     FOR_SERVE, TEXT(http.api_key_file, "FILE")},
    {"admin-key", NULL, "keys that may also change the server, with commas between",
     FOR_SERVE, TEXT(http.admin_keys, "LIST")},
    {"admin-key-file", NULL, "a file of such keys",
     FOR_SERVE, TEXT(http.admin_key_file, "FILE")},
    {"ssl-cert-file", NULL, "speak TLS, with this PEM certificate chain",
     FOR_SERVE, TEXT(http.tls_certificate_file, "FILE")},
    {"ssl-key-file", NULL, "its private key",
     FOR_SERVE, TEXT(http.tls_key_file, "FILE")},
    {"allow-origin", NULL, "origins besides localhost whose pages may call the API",
     FOR_SERVE, TEXT(http.allowed_origins, "LIST")},
    {"allow-host", NULL, "names besides this machine's that the Host header may hold",
     FOR_SERVE, TEXT(http.allowed_hosts, "LIST")},
    {"no-webui", NULL, "serve no page",
     FOR_SERVE, SWITCH(http.no_page)},
    {"no-slots", NULL, "turn off /slots",
     FOR_SERVE, SWITCH(http.no_slots)},

    HEADING("Scheduling"),
    {"kv-reuse", NULL, "whose cached KV a request may start from",
     FOR_SERVE | FOR_BENCH, CHOICE(engine.kv_reuse, reuse_names)},
    {"checkpoint-mib", NULL, "the most that cached window and recurrent state may take; 0 chooses",
     FOR_SERVE | FOR_BENCH, INTEGER(engine.checkpoint_mib, 0, 1 << 30)},
    {"queue-limit", NULL, "requests that may wait for admission",
     FOR_SERVE, INTEGER(engine.queue_limit, 0, 1000000)},
    {"admission-timeout", NULL, "a longer wait in the queue ends in 429",
     FOR_SERVE, TIME(engine.admission_timeout_ms, "SECONDS", 0, 1000)},
    {"stall-timeout", NULL, "a longer step makes /health fail",
     FOR_SERVE, TIME(engine.stall_timeout_ms, "SECONDS", 0.001, 1000)},
    {"batch-wait-ms", NULL, "how long an idle engine gathers arrivals",
     FOR_SERVE, TIME(engine.batch_wait_ms, "MS", 0, 1)},

    HEADING("Disk cache"),
    {"no-disk-cache", NULL, "keep no KV on disk",
     FOR_CHATS, SWITCH(no_disk_cache)},
    {"disk-cache-mib", NULL, "the most that KV on disk may take",
     FOR_SERVE, INTEGER(engine.disk_cache_mib, 1, 1 << 30)},
    {"disk-cache-min-tokens", NULL, "the shortest prefix that is saved; 0 decides by speed",
     FOR_SERVE, INTEGER(engine.disk_cache_min_tokens, 0, MOST_TOKENS)},

    HEADING("Prefill"),
    {"prefill-policy", NULL, "how prompts are cut: fixed, schedule or adaptive",
     FOR_SERVE | FOR_BENCH, TEXT(engine.prefill_policy, "NAME")},
    {"prefill-chunk", NULL, "fixed: the chunk; adaptive: the longest uncut prompt",
     FOR_SERVE | FOR_BENCH, INTEGER(engine.prefill_chunk, 1, LARGEST_CHUNK)},
    {"prefill-schedule", NULL, "schedule: sizes in turn, such as 128,256,384",
     FOR_SERVE | FOR_BENCH, TEXT(engine.prefill_schedule, "LIST")},
    {"prefill-start", NULL, "adaptive: the first and smallest chunk",
     FOR_SERVE | FOR_BENCH, INTEGER(engine.prefill_start, 1, LARGEST_CHUNK)},
    {"prefill-step", NULL, "adaptive: how much a chunk grows or shrinks",
     FOR_SERVE | FOR_BENCH, INTEGER(engine.prefill_step, 1, LARGEST_CHUNK)},
    {"prefill-max", NULL, "adaptive: the largest chunk",
     FOR_SERVE | FOR_BENCH, INTEGER(engine.prefill_max, 1, LARGEST_CHUNK)},
    {"prefill-target-ms", NULL, "adaptive: how long a chunk may delay running replies",
     FOR_SERVE | FOR_BENCH, TIME(engine.prefill_target_ms, "MS", 0.001, 1)},

    HEADING("Speculation"),
    {"spec", NULL, "auto, off, or a list of ngram, draft, mtp and plugin",
     FOR_RUNNERS, TEXT(engine.spec, "LIST")},
    {"spec-max", NULL, "the most guesses for one sequence in one step",
     FOR_RUNNERS, INTEGER(engine.spec_max, 0, BATON_MAX_PROPOSAL)},
    {"spec-deadline-ms", NULL, "how long a step waits for guesses; 0 is a step's time",
     FOR_RUNNERS, TIME(engine.spec_deadline_ms, "MS", 0, 1)},
    {"spec-fixed", NULL, "verify every guess, whether or not that pays",
     FOR_RUNNERS, SWITCH(engine.spec_fixed)},
    {"model-draft", "md", "a small model with the same vocabulary, to guess with",
     FOR_RUNNERS, TEXT(engine.draft_model_path, "MODEL")},
    {"spec-plugin", NULL, "the socket of a process that guesses",
     FOR_RUNNERS, TEXT(engine.spec_plugin, "PATH")},

    HEADING("Workloads"),
    {"workloads", "w", "a list such as memory,prefill:512,decode,streams:8,depth,shared,pause",
     FOR_BENCH, TEXT(bench.workloads, "LIST")},
    {"runs", "r", "how often each workload runs",
     FOR_BENCH, INTEGER(bench.runs, 1, 1000)},
    {"reply-tokens", "n", "what decode, streams and depth generate for each request",
     FOR_BENCH, INTEGER(bench.reply_tokens, 2, MOST_TOKENS)},
    {"reuse-depth", NULL, "compute a depth's prompt once, for all the runs",
     FOR_BENCH, SWITCH(bench.reuse_depth)},

    HEADING("Output"),
    {"json", NULL, "print JSON in place of a table",
     FOR_BENCH | FOR_PLAN | FOR_LIST | FOR_INSPECT, SWITCH(json)},
    {"names", NULL, "print only the names of the models that baton can run",
     FOR_LIST, SWITCH(names_only)},
    {"log-format", NULL, "json has request ids and token counts as members",
     FOR_SERVE, CHOICE(log_format, log_formats)},
    {"log-level", NULL, "the least that is logged",
     FOR_SERVE, CHOICE(log_level, log_levels)},
    {"log-file", NULL, "add the log to this file too",
     FOR_SERVE, TEXT(log_file, "FILE")},
    {"log-prompts", NULL, "log the text of every prompt",
     FOR_SERVE, SWITCH(http.log_prompts)},
    {"verbose", "v", "log details too", FOR_ALL, SWITCH(verbose)},
    {"version", NULL, "print the version", FOR_ALL, SWITCH(version)},
    {"help", "h", "print this help", FOR_ALL, SWITCH(help)},
    {0},
};
/* clang-format on */
