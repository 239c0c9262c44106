/* baton: LLM inference with continuous batching.
 *
 * Open an engine on a model, submit requests from any thread, and read each request's events.
 * On the CPU a request's output is bit-identical whatever else the engine is doing.
 *
 * Later releases only add to this header. Fill each input struct with its `_init` function
 * before setting fields, and skip event kinds that you do not know. Structs grow at their ends,
 * so the library's soname changes with its minor version, and programs are then compiled again. */
#ifndef BATON_H
#define BATON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BATON_VERSION "0.3.0"
#define BATON_API __attribute__((visibility("default")))

typedef struct baton_engine baton_engine;
typedef struct baton_request baton_request;
typedef int32_t baton_token;

/* ---- Errors ---- */

typedef enum {
    BATON_OK,
    BATON_ERROR_INVALID,     /* An argument or request field is wrong. */
    BATON_ERROR_CONTEXT,     /* The prompt can never fit. */
    BATON_ERROR_BUSY,        /* No room now; the same request may succeed later. */
    BATON_ERROR_MODEL,       /* A model file is damaged, or is no model. */
    BATON_ERROR_UNSUPPORTED, /* Well formed, but not something that baton runs. */
    BATON_ERROR_IO,
    BATON_ERROR_MEMORY,
    BATON_ERROR_INTERNAL,
    BATON_ERROR_UNAVAILABLE, /* The engine is shutting down, or has lost its hosts. */
} baton_status;

typedef struct {
    baton_status status;
    char field[96]; /* The option or request field at fault, or empty. */
    char message[1024];
} baton_error;

/* Lets a caller end, or ration, the long work that a call does on its thread: tokenizing, compiling
 * and decoding. `allows` is called now and then, and before `more_bytes` of memory are taken that
 * the size of the arguments does not imply. To end the call, it fills the error and returns false.
 * {0} allows everything. */
typedef struct {
    bool (*allows)(void *context, uint64_t more_bytes, baton_error *error);
    void *context;
} baton_monitor;

/* ---- A source of guesses of your own; see docs/speculation.md ---- */

#define BATON_MAX_PROPOSAL 63

typedef struct {
    uint64_t request_id;
    uint32_t choice;
    const char *session_id; /* Or NULL. */
    uint32_t prompt_count;
    uint32_t decode_step;     /* Counts the steps in which the choice could have used a guess. */
    uint32_t committed_count; /* The choice's length, with its prompt. */
    uint32_t tokens_left;     /* That it may still generate. */
    uint32_t max_count;       /* The most that you may offer. At least 1. */
    double time_left_ms;      /* A later answer is discarded. */
    /* The choice's last tokens: those since your previous query about it, or all of them. */
    const baton_token *fresh;
    uint32_t fresh_count;
} baton_proposal_query;

/* It comes filled in as an abstention. */
typedef struct {
    baton_token tokens[BATON_MAX_PROPOSAL];
    uint32_t count;    /* 0 abstains, which is no decision. */
    uint32_t position; /* Of the first token. Any but `committed_count` is discarded. */
    uint64_t decision; /* Your own name for this answer. */
    char outcome[128]; /* For the log, as is the next. */
    double elapsed_ms;
} baton_proposal;

typedef enum {
    BATON_PROPOSAL_ALL_ACCEPTED,
    BATON_PROPOSAL_MISMATCH,
    BATON_PROPOSAL_STOPPED, /* The choice ended, and no guess had been rejected. */
    BATON_PROPOSAL_UNUSED,  /* None of it was worth a row, or another source's offer was better. */
} baton_disposition;

typedef struct {
    uint64_t request_id;
    uint32_t choice;
    baton_disposition disposition;
    const baton_token *committed; /* The token sampled at each verified row. */
    uint32_t verified_rows;
    uint32_t proposed; /* The leading tokens of the offer that went to the model. */
    uint32_t accepted;
    uint32_t trimmed_rows; /* Computed, and taken out of the KV again. */
    double propose_ms;
    double verify_ms;
} baton_proposal_receipt;

typedef enum {
    BATON_DISCARD_LATE,
    BATON_DISCARD_POSITION_MISMATCH,
    BATON_DISCARD_INVALID_TOKENS, /* Too many, or outside the vocabulary. */
    BATON_DISCARD_EXECUTION_FAILED,
    BATON_DISCARD_CANCELLED,
} baton_discard_reason;

/* Start from {0}; only `propose` is needed. The calls come one at a time, on a thread of their
 * own, and their arguments last until they return. Each decision gets exactly one `report` or one
 * `discard`. False from `propose` turns the source off for that request; from the others it is only
 * logged. baton_close waits two seconds for calls that are due, and starts none after that. */
typedef struct {
    void *context;
    bool (*propose)(void *context, const baton_proposal_query *query, baton_proposal *answer);
    bool (*report)(void *context, uint64_t decision, const baton_proposal_receipt *receipt);
    bool (*discard)(void *context, uint64_t decision, baton_discard_reason reason);
    /* The last call about a choice that `propose` has heard of. */
    void (*end)(void *context, uint64_t request_id, uint32_t choice);
} baton_proposer;

/* ---- The engine ---- */

typedef enum {
    BATON_QUANT_AUTO, /* Q8_0 for a decoder that generates text; otherwise none. */
    BATON_QUANT_NONE,
    BATON_QUANT_Q8_0,
    BATON_QUANT_Q4_0,
} baton_quant;

/* What stands for a whole input in an embedding. */
typedef enum {
    BATON_POOLING_AUTO, /* As the model's files say. Any other makes a decoder an embedder. */
    BATON_POOLING_MEAN,
    BATON_POOLING_CLS,
    BATON_POOLING_LAST,
    BATON_POOLING_RANK, /* A classifier's score. */
    BATON_POOLING_NONE, /* Each token has a vector of its own. */
} baton_pooling;

/* How keys or values are stored. */
typedef enum {
    BATON_KV_F16,
    BATON_KV_Q8_0, /* About half the memory, at a small cost in accuracy. */
    BATON_KV_Q4_0, /* About a quarter, at a larger one. */
} baton_kv_type;

/* Whose cached KV a request may start from. */
typedef enum {
    BATON_REUSE_PREFIX,  /* Anyone's with the same tenant and salt. */
    BATON_REUSE_SESSION, /* Its own session's. */
    BATON_REUSE_OFF,
} baton_kv_reuse;

#define BATON_MAX_SLOTS 1024
#define BATON_MAX_STAGES 64
#define BATON_MAX_TENANT 64 /* Bytes in a tenant's name. */
#define BATON_MAX_ADAPTERS 64
#define BATON_MAX_MIXED_ADAPTERS 8 /* In one request, not counting those with a scale of 0. */
#define BATON_MAX_ADAPTER_SCALE 1000

typedef struct baton_topology baton_topology;

/* An error's `field` names an option as its flag does, without the dashes: "prefill-max". */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): it only grows at its end. */
typedef struct {
    const char *model_path;    /* A GGUF file, or a folder of safetensors. */
    const char *device;        /* "auto" (or NULL), "cpu", or a list; see docs/gpu.md. */
    const char *chat_template; /* Jinja source that replaces the model's own, or NULL. */
    baton_quant quant;         /* Applies to safetensors; a GGUF file runs as it is. */
    uint32_t kv_tokens;        /* The KV pool, shared by all requests. 0 chooses. */
    uint32_t slots;            /* Sequences that run at once. 0 chooses. */
    uint32_t threads;          /* 0 takes the cores that this process may use. */
    baton_kv_reuse kv_reuse;
    baton_kv_type key_type;
    baton_kv_type value_type;
    bool no_repack; /* Run from the mapped files, as a dense model too large for memory does. */

    /* From here on, baton_options_init sets the defaults and 0 means zero. */
    uint32_t queue_limit;        /* Requests that may wait for admission. */
    double admission_timeout_ms; /* A longer wait fails with BATON_ERROR_BUSY. */
    double batch_wait_ms;        /* How long an idle engine gathers arrivals before it starts. */
    double stall_timeout_ms;     /* A step that takes longer makes the engine unhealthy. */

    /* How prompts are cut into chunks; see docs/scheduling.md. */
    const char *prefill_policy;   /* "fixed", "schedule" or "adaptive". NULL chooses. */
    const char *prefill_schedule; /* Sizes such as "128,256,384", or NULL. */
    uint32_t prefill_chunk;
    uint32_t prefill_start;
    uint32_t prefill_step;
    uint32_t prefill_max;
    double prefill_target_ms;

    /* KV that outlives eviction and restarts; see docs/scheduling.md. */
    const char *disk_cache_path;    /* A folder of the user's own. NULL turns it off. */
    uint32_t disk_cache_mib;        /* The most that its files may take. */
    uint32_t disk_cache_min_tokens; /* The shortest prefix that is saved. 0 decides by speed. */

    /* A pipeline of stages, each a process with a range of the layers; see docs/cluster.md. */
    uint32_t stages;      /* On this machine. 0 and 1 run the model in this process. */
    const char *hosts;    /* Or one on each of "a,b,node[3-5]", this machine among them... */
    const char *hostfile; /* ...or of those in this file. */
    const char *layers;   /* Ranges such as "0-12,12-32". NULL goes by memory and speed. */
    /* Each stage is this many processes, its ranks, which divide every layer among them. With
     * hosts, it takes that many of them. 0 is 1. */
    uint32_t tensor_parallel;
    double stage_timeout_ms; /* A stage that is silent for this long is lost. */
    double join_timeout_ms;  /* How long baton_open waits for hosts that do not answer. */
    /* Or NULL. Called on another thread while baton_open waits for the stages, and not after. */
    void (*on_starting)(void *context, const baton_topology *topology);
    void *starting_context;

    /* The most memory for checkpoints, which models with windows or recurrent state need to reuse a
     * prefix. 0 chooses. */
    uint32_t checkpoint_mib;

    /* Guesses at the next tokens, which change only the speed; see docs/speculation.md. */
    const char *spec;        /* "auto" (or NULL), "off", or a list such as "plugin,ngram". */
    uint32_t spec_max;       /* The most guesses for one sequence in one step. */
    double spec_deadline_ms; /* How long a step waits for them. 0 is as long as a step takes. */
    bool spec_fixed;         /* Verify every guess, whether or not that pays. */
    const char *draft_model_path;
    baton_quant draft_quant;
    const char *spec_plugin;      /* The path of a plug-in's socket, or NULL... */
    baton_proposer spec_proposer; /* ...or callbacks in its place. */

    uint32_t max_context; /* The most tokens that one request may hold. 0 sets no limit. */

    /* Images; see docs/images.md. */
    const char *projector_path; /* An mmproj file, or NULL for what the model's own files have. */
    uint32_t image_max_tokens;  /* A larger image is shrunk to this many. 0 chooses. */
    uint32_t image_max_megapixels; /* A larger one is refused. */

    int64_t gpu_layers; /* The most layers that go to GPUs. -1 is as many as fit. */

    baton_pooling pooling;

    /* Values in place of a GGUF file's own, or NULL: "llama.context_length=int:8192,KEY=bool:true".
     * The other types are float and str. */
    const char *metadata_overrides;

    /* LoRA adapters, each a PEFT folder or a GGUF file; see docs/models.md. An adapter's id is its
     * place here. It applies only to the requests that name it. */
    const char *const *adapter_paths;
    size_t adapter_count;

    /* A GPU leaves to the CPU the experts that it has no room for, and in any case those of... */
    uint32_t cpu_expert_layers; /* ...so many first layers... */
    bool cpu_experts;           /* ...or of all. */

    /* Where the draft model and the vision tower run; see docs/gpu.md. "auto" (or NULL) is the
     * model's GPU if it has one with room. Otherwise "cpu", or names as in `device`. */
    const char *draft_device;
    int64_t draft_gpu_layers;     /* As `gpu_layers`. More than 0 asks for a GPU in any case. */
    const char *projector_device; /* One name. */

    /* The most memory for the weights and a full KV pool. 0 goes by what is available. Past either,
     * a mixture reads experts from its files as they are needed; see docs/serving.md. */
    uint64_t max_memory_bytes;
} baton_options;

typedef struct {
    float temperature;      /* 0 is greedy. */
    int32_t top_k;          /* 0 and -1 mean no limit. */
    float top_p;            /* 1 is off. */
    float min_p;            /* 0 is off. */
    float repeat_penalty;   /* 1 is off. Looks at the last `repeat_last_n` tokens. */
    int32_t repeat_last_n;  /* Counts prompt tokens too. -1 means all of them. */
    float presence_penalty; /* These two count generated tokens only. */
    float frequency_penalty;
    /* The rest are llama.cpp's; see docs/sampling.md. All zeros is off. */
    float typical_p; /* 1 is off too. */
    float top_n_sigma;
    float xtc_probability;
    float xtc_threshold;
    int32_t min_keep;
    float dynatemp_range;
    float dynatemp_exponent;
    float dry_multiplier;
    float dry_base;
    int32_t dry_allowed_length;
    int32_t dry_penalty_last_n; /* Counts prompt tokens too. -1 means all of them. */
} baton_sampling;

#define BATON_MAX_SAMPLERS 16

/* The steps that baton_sampling sets. */
typedef enum {
    BATON_SAMPLER_PENALTIES,
    BATON_SAMPLER_TEMPERATURE,
    BATON_SAMPLER_TOP_K,
    BATON_SAMPLER_TOP_P,
    BATON_SAMPLER_MIN_P,
    BATON_SAMPLER_INFILL, /* llama.cpp's: it ends a reply that is in doubt. Only when named. */
    BATON_SAMPLER_DRY,
    BATON_SAMPLER_TOP_N_SIGMA,
    BATON_SAMPLER_TYPICAL_P,
    BATON_SAMPLER_XTC,
} baton_sampler;

typedef enum {
    BATON_PURPOSE_GENERATE,   /* baton_submit */
    BATON_PURPOSE_EMBED,      /* baton_embed */
    BATON_PURPOSE_RERANK,     /* baton_embed, with a query */
    BATON_PURPOSE_TRANSCRIBE, /* baton_transcribe */
} baton_purpose;

typedef struct {
    const char *name;
    const char *family;      /* "llama", "qwen2", ... */
    const char *weight_type; /* The type that holds most of the weights, as they run. */
    bool quantised_on_load;
    bool weights_in_place; /* They are read from their files at each use. */
    const char *key_type;  /* "f16", "q8_0" or "q4_0" */
    const char *value_type;
    const char *device;        /* At opening: "cpu (avx2)". Several are joined by " + ". */
    const char *chat_template; /* Jinja source, or NULL when there is none. */
    const char *tool_template; /* The variant for requests with tools, or NULL. */
    baton_token bos_token;     /* -1 when there is none. */
    baton_token eos_token;     /* -1 when there is none. */
    uint32_t vocabulary_size;
    uint32_t trained_context;
    uint32_t context; /* The most tokens that one request may hold, prompt and reply. */
    uint32_t kv_tokens;
    uint32_t slots; /* At opening. */
    uint32_t threads;
    uint64_t parameters;
    uint64_t weight_bytes;     /* In memory; or, when they are in place, in their files. */
    uint64_t kv_bytes;         /* With the pool full; memory is committed as it is used. */
    bool disk_cache;           /* It was asked for, and its folder can be used. */
    baton_sampling sampling;   /* The defaults, from the model's files where they have any. */
    uint64_t checkpoint_bytes; /* The limit on them; part of `kv_bytes`. 0 if it needs none. */
    baton_purpose purpose;
    uint32_t dimensions; /* Of an embedding. 1 for a reranker, and 0 for a model that generates. */
    double active_share; /* Of `weight_bytes`, what one token reads. Below 1 with experts. */
    bool reads_images;
    baton_token image_token; /* Then: what stands for an image's rows in a prompt. */
    uint64_t device_bytes;   /* Of `weight_bytes` and `kv_bytes`, those on GPUs at opening. */
    const char *format;      /* Of its files: "gguf" or "safetensors". */
    baton_pooling pooling;   /* As in the options. */
    baton_sampler samplers[BATON_MAX_SAMPLERS]; /* Their order, if the model's files give one. */
    size_t sampler_count;
    /* With `reads_images`: what a chat template writes for an image, and the one token of that text
     * which the image's own replace. In some models that is `image_token`. */
    const char *image_text;
    baton_token image_marker;
    uint32_t adapter_count;
    uint64_t whole_weight_bytes; /* What the weights take if all are in memory... */
    uint64_t expert_bytes;       /* ...and the routed experts' part of that. */
    /* Only the most used experts are in memory: as many as `weight_bytes` has room for, and more
     * while the KV pool is not full. */
    bool experts_streamed;
    uint64_t cpu_expert_bytes; /* In their files: the experts that the options keep off any GPU. */
} baton_info;

typedef struct {
    bool healthy;  /* False when the engine cannot serve requests: failed, stalled or draining. */
    bool draining; /* baton_drain has been called. */
    uint32_t slots;
    uint32_t running;             /* Sequences in a slot. Each choice is a sequence. */
    uint32_t waiting;             /* Requests that are queued or paused. */
    uint32_t kv_tokens_used;      /* In pages that sequences hold. */
    uint32_t kv_tokens_reserved;  /* Of the budget. */
    uint32_t kv_tokens_idle;      /* In pages that only the cache holds. */
    uint32_t retry_after_seconds; /* What to tell a client after BATON_ERROR_BUSY. At least 1. */
    bool disk_ready;              /* The model is hashed, so the disk cache can be read. */
    uint32_t disk_pages_unsaved;  /* Used since the disk cache last heard of them. */
    uint64_t steps;               /* From here on, totals since the engine opened. */
    uint64_t prompt_tokens;
    uint64_t cached_tokens;   /* Prompt tokens that were reused. */
    uint64_t computed_tokens; /* Rows that the model ran: prefill, decode and recomputation. */
    uint64_t generated_tokens;
    uint64_t pauses; /* Times that a sequence gave up its slot and its pages. */
    uint64_t disk_pages_written;
    uint64_t disk_pages_restored;
    uint64_t disk_pages_rejected; /* Found damaged or foreign. */
    uint64_t disk_pages_dropped;  /* Not written: the disk was too slow, full or failing. */
    uint32_t checkpoints;         /* These three are as of now. */
    uint64_t checkpoint_bytes;
    uint32_t window_tokens;        /* In the pages of sliding-window layers. */
    uint64_t spec_proposed_tokens; /* Guesses that the model checked. */
    uint64_t spec_accepted_tokens;
    uint64_t spec_decisions; /* Offers from any source. Each ends as one of the next two. */
    uint64_t spec_reports;
    uint64_t spec_discards;
    uint64_t spec_late;     /* Queries that had no answer by their deadline. */
    uint64_t spec_failures; /* Errors from sources. */
    uint64_t image_tokens_encoded;
    uint32_t held; /* Requests that have been submitted, and not yet released. */
    bool has_work; /* Some request waits neither for its reader, nor for its session's turn. */
    uint64_t step_sequences; /* The sequences of each step, added up. */
    uint64_t spec_drafts;    /* Runs of guesses that the model checked. */
    uint64_t prefill_tokens; /* From here on, of the requests that have completed. */
    uint64_t decode_tokens;  /* Not a choice's first, which prefill made. */
    double prefill_ms;
    double decode_ms;
    uint32_t longest_sequence;
    /* These three stay 0 for a model that is split into stages. */
    uint64_t barriers; /* Parallel loops, at the end of which the threads wait for each other. */
    double busy_ms;    /* Spent on steps, from planning to delivering their tokens... */
    double serial_ms;  /* ...and the part of it outside those loops. */
    /* These four stay 0 unless experts are streamed, and start again when weights are reloaded. */
    uint64_t expert_uses; /* A step uses an expert once, however many of its rows chose it. */
    uint64_t expert_hits; /* The uses that found it in memory. */
    uint64_t expert_read_bytes;
    uint64_t expert_resident_bytes; /* As of the last step. */
} baton_engine_status;

typedef enum {
    BATON_SLOT_IDLE,
    BATON_SLOT_ADMITTED,
    BATON_SLOT_PREFILL,
    BATON_SLOT_DECODE,
} baton_slot_phase;

typedef struct {
    baton_slot_phase phase; /* The rest is 0 when idle. */
    uint64_t request_id;
    uint32_t choice;
    uint32_t prompt_tokens;
    uint32_t cached_tokens;
    uint32_t computed_tokens; /* Positions that have their KV. */
    uint32_t generated_tokens;
    char tenant[BATON_MAX_TENANT + 1];
} baton_slot;

BATON_API void baton_options_init(baton_options *options);
BATON_API baton_status baton_open(const baton_options *options, baton_engine **engine,
                                  baton_error *error);
/* Release every request first. Takes up to ten seconds to save KV to the disk cache. */
BATON_API void baton_close(baton_engine *engine);
/* Model files stay mapped. If one is written to, its engine fails every request from then on; but
 * if it is cut short during a step, or its disk fails, the process gets SIGBUS. This installs a
 * handler that makes those the same failure, and hands any other SIGBUS back to the previous one.
 * The library installs none unless it is asked. */
BATON_API void baton_catch_bus_errors(void);
/* Valid until the engine closes. */
BATON_API const baton_info *baton_get_info(const baton_engine *engine);
/* What baton_get_info would say, from the files' headers alone, as on the CPU; `device` is NULL.
 * Free `*info` with baton_free. */
BATON_API baton_status baton_inspect(const baton_options *options, baton_info **info,
                                     baton_error *error);

typedef struct {
    uint8_t bytes[32];
} baton_fingerprint;

/* Engines with the same fingerprint give the same reply to the same request and seed. The first
 * call starts a thread that hashes the weights. False until it is done, unless `wait`; and false
 * where replies are not exact, as on a GPU. */
BATON_API bool baton_get_fingerprint(baton_engine *engine, bool wait,
                                     baton_fingerprint *fingerprint);
/* Never waits for a step. */
BATON_API void baton_get_status(baton_engine *engine, baton_engine_status *status);
/* Fills up to `capacity` slots and returns how many there are, at most BATON_MAX_SLOTS. */
BATON_API uint32_t baton_get_slots(baton_engine *engine, baton_slot *slots, uint32_t capacity);
/* From 1 to BATON_MAX_SLOTS. A sequence in a slot that goes away runs on to its end. */
BATON_API baton_status baton_set_slots(baton_engine *engine, uint32_t count, baton_error *error);
/* Stops admission for good: queued and later requests fail with BATON_ERROR_UNAVAILABLE. Admitted
 * ones get `grace_ms` to finish and then fail likewise. Returns when all have their last event
 * queued; their readers must keep reading meanwhile. A second call can shorten the grace. */
BATON_API void baton_drain(baton_engine *engine, double grace_ms);

/* Gives back the memory of the weights and the KV, but for a draft model's and a vision tower's on
 * the CPU, and ends any stages. Requests stay as they are and all other calls work, but nothing is
 * computed until baton_wake, after which they go on as after any pause. One thread at a time may
 * call these two. */
BATON_API void baton_sleep(baton_engine *engine);
/* If it fails, so do the requests, and the engine sleeps on. */
BATON_API baton_status baton_wake(baton_engine *engine, baton_error *error);

/* ---- Devices; see docs/gpu.md ---- */

typedef enum {
    BATON_DEVICE_CPU,
    BATON_DEVICE_GPU,
    BATON_DEVICE_INTEGRATED, /* A GPU that shares the host's memory. */
    BATON_DEVICE_SOFTWARE,   /* A GPU's interface, run on the CPU. */
} baton_device_kind;

typedef struct {
    char name[32]; /* For `device` in the options. */
    char description[128];
    baton_device_kind kind;
    uint64_t free_bytes;
} baton_device;

/* All that this machine has; or with `options`, only those of ggml's that baton_open would fit a
 * model to. ggml is asked in a child process. Free `*devices` with baton_free. */
BATON_API baton_status baton_list_devices(const baton_options *options, baton_device **devices,
                                          size_t *count, baton_error *error);

/* ---- Stages ---- */

typedef enum {
    BATON_STAGE_ABSENT, /* Its host has not answered, or was left out. It has no layers. */
    BATON_STAGE_PLACED, /* It has yet to load its layers. */
    BATON_STAGE_READY,
} baton_stage_state;

typedef struct {
    baton_stage_state state;
    char host[256];
    char device[64];
    char problem[512]; /* Why it is absent, or empty. */
    uint32_t first_layer;
    uint32_t end_layer; /* One past its last. 0 if the first stage has only the head. */
    uint32_t threads;
    int64_t process_id;    /* On its host, once it is ready. */
    bool assumed;          /* The host was not asked, and is taken to be like this machine. */
    double speed;          /* GB of weights a second in a step of eight rows. 0 if not needed. */
    uint64_t memory_bytes; /* Its share of what the host has free. */
    uint64_t weight_bytes;
    uint64_t kv_bytes; /* With the pool full. */
    uint64_t steps;    /* From here on, since the last launch. */
    double compute_ms;
    double write_ms; /* Sending its output to the next stage... */
    double wait_ms;  /* ...and waiting there for its turn. */
    double longest_wait_ms;
    bool offloaded; /* Its device is one of ggml's, and the three sizes are of that one's memory. */
    char reason[256]; /* Why it runs on the CPU when there is a GPU, or empty. */
    /* On a GPU: the experts of its layers before this one run on the CPU, or 0 if none do... */
    uint32_t cpu_experts_end;
    uint64_t cpu_expert_bytes; /* ...and take so much of the host's memory. */
    uint64_t streamed_bytes;   /* Of further experts, which stay in their files. */
    /* With tensor parallelism a stage has an entry for each of its ranks, one after another. */
    uint32_t rank;
    double share;     /* Of the stage's work. 1 for a stage of one rank. */
    double gather_ms; /* The part of compute_ms that it spent waiting for the other ranks. */
} baton_stage;

/* What one way to use all the hosts is expected to give, in tokens a second. */
typedef struct {
    uint32_t replicas; /* Separate servers, each with this many stages of that many ranks. */
    uint32_t stages;
    uint32_t ranks;
    bool fits; /* In memory. If it does not, there are no speeds. */
    double one_stream;
    double many_streams; /* Eight for each host, together. */
    double prefill;      /* Of one long prompt. */
} baton_layout;

#define BATON_MAX_LAYOUTS 16

typedef enum {
    BATON_PIPELINE_READY,
    BATON_PIPELINE_STARTING,
    BATON_PIPELINE_RECOVERING, /* Requests wait, and then go on. */
    BATON_PIPELINE_DOWN,       /* Requests fail, until it can be formed again. */
} baton_pipeline_state;

/* A model that runs in this process is one stage. */
struct baton_topology {
    baton_pipeline_state state;
    char awaiting[1024]; /* What keeps it from being ready, or empty. */
    uint32_t layer_count;
    uint64_t launches;
    uint32_t stage_count;
    baton_stage stages[BATON_MAX_STAGES]; /* The first also holds the embedding and the head. */
    /* Only from baton_plan with `measure`, for hosts that run on their CPUs. */
    double link_latency_ms;
    double link_gbit; /* A second, from each host. */
    uint32_t layout_count;
    baton_layout layouts[BATON_MAX_LAYOUTS];
};

/* Never waits for a step. */
BATON_API void baton_get_topology(baton_engine *engine, baton_topology *topology);
/* Where baton_open would put the layers. It loads no weights, and asks this machine's GPUs what
 * they have; other hosts only with `measure`. */
BATON_API baton_status baton_plan(const baton_options *options, bool measure,
                                  baton_topology *topology, baton_error *error);

/* ---- The disk cache. These need no engine, and are safe while one is using the folder. ---- */

typedef struct {
    uint64_t files;
    uint64_t bytes;
} baton_cache_usage;

/* `path` is a `disk_cache_path`, and need not exist. Only baton's own files count. */
BATON_API baton_status baton_cache_measure(const char *path, baton_cache_usage *usage,
                                           baton_error *error);
BATON_API baton_status baton_cache_clear(const char *path, baton_cache_usage *removed,
                                         baton_error *error);

/* ---- Text. Thread-safe, and run on the caller's thread. ---- */

typedef struct {
    size_t start;
    size_t end; /* One past the last byte. */
} baton_range;

typedef struct {
    const char *bytes; /* UTF-8; may hold NUL. */
    size_t length;
    bool add_special;         /* Add BOS and EOS where the model asks for them. */
    bool parse_special;       /* Read the text of a control token as that token... */
    const baton_range *plain; /* ...except where it touches these: ascending, not overlapping. */
    size_t plain_count;
    baton_monitor monitor;
} baton_text;

/* Free `*tokens` and `*text` with baton_free. `*text` ends in a NUL that is not counted. */
BATON_API baton_status baton_tokenize(const baton_engine *engine, const baton_text *text,
                                      baton_token **tokens, size_t *count, baton_error *error);
BATON_API baton_status baton_detokenize(const baton_engine *engine, const baton_token *tokens,
                                        size_t count, char **text, size_t *length,
                                        baton_error *error);
/* A token's raw bytes, which need not be whole characters. NULL outside the vocabulary. */
BATON_API const char *baton_token_bytes(const baton_engine *engine, baton_token token,
                                        size_t *length);
BATON_API void baton_free(void *memory);

/* The bytes of a JPEG, PNG, WebP, GIF or BMP file. */
typedef struct {
    const void *bytes;
    size_t length;
    bool low_detail; /* Shrink it to one tile, or to the area of 512 x 512 pixels. */
} baton_image;

/* The tokens to put where a chat template writes one `image_marker`. It reads only the file's
 * header. Free `*tokens` with baton_free. */
BATON_API baton_status baton_tokenize_image(const baton_engine *engine, const baton_image *image,
                                            baton_token **tokens, size_t *count,
                                            baton_error *error);

/* ---- Requests ---- */

#define BATON_MAX_CHOICES 128
#define BATON_MAX_BATCH_CHOICES 2048 /* Prompts times choices. */
#define BATON_MAX_TOP_LOGPROBS 20
#define BATON_MAX_BANNED_RUNS 2048

typedef struct {
    const baton_token *tokens;
    size_t count;
} baton_run;

typedef struct {
    baton_token token;
    float bias; /* Added to the logit. -INFINITY bans the token. */
} baton_bias;

typedef struct {
    uint32_t id;
    float scale; /* Multiplies the adapter's own. 1 runs it as it was trained, and 0 not at all. */
} baton_adapter_use;

/* A string, or a run of tokens when `bytes` is NULL. */
typedef struct {
    const char *bytes;
    const baton_token *tokens;
    size_t length;
} baton_stop;

typedef enum {
    BATON_GRAMMAR_NONE,
    BATON_GRAMMAR_GBNF,
    BATON_GRAMMAR_JSON_SCHEMA,
    BATON_GRAMMAR_REGEX, /* Matches the whole reply. */
    BATON_GRAMMAR_LARK,
} baton_grammar_kind;

/* What each choice must match; see docs/grammars.md. It is compiled on the caller's thread, and
 * one that cannot be enforced is BATON_ERROR_INVALID. A choice that nothing more can follow ends
 * with BATON_FINISH_END_TOKEN; a stop or the length limit can still cut it short. */
typedef struct {
    baton_grammar_kind kind;
    const char *text; /* UTF-8. */
    size_t length;
} baton_grammar;

/* baton_submit copies all that this points to. */
typedef struct {
    const baton_token *prompt;
    size_t prompt_count;
    int64_t max_tokens; /* For each choice. -1 means no limit; shrunk to the context left. */
    uint32_t choices;
    baton_sampling sampling;
    bool has_seed; /* Without a seed, each request draws its own. */
    uint64_t seed;
    const baton_bias *biases;
    size_t bias_count;
    const baton_stop *stops;
    size_t stop_count;
    bool ignore_eos;      /* Never sample an end token. */
    bool logprobs;        /* The model's own, before penalties, temperature and filters. */
    bool prompt_logprobs; /* Also score every prompt token after the first. */
    uint32_t top_logprobs;
    /* Each may be NULL, and an empty one counts as NULL. */
    const char *session_id;       /* Its requests run in turn, and its KV is kept longer. */
    const char *prompt_cache_key; /* Only delays the eviction of this request's KV. */
    const char *cache_salt;       /* KV and sessions are shared only under the same salt. */
    baton_grammar grammar;
    const baton_token *prediction; /* Much of the expected reply, as a source of guesses. */
    size_t prediction_count;       /* Only as many as the context holds are looked at. */
    const baton_image *images;     /* Those whose tokens the prompt holds, in order. */
    size_t image_count;
    /* Whose request it is, or NULL. Tenants share no KV and no session, and take turns. */
    const char *tenant;
    baton_monitor monitor;
    /* In place of `prompt`: several, without images. They are one request, which is admitted once.
     * In events, choice c of prompt p is p * choices + c. */
    const baton_run *batch;
    size_t batch_count;
    const baton_sampler *samplers; /* Only these steps, in this order. NULL is all, as usual. */
    size_t sampler_count;
    const baton_token *allowed; /* If there are any, no other token is sampled. */
    size_t allowed_count;
    const baton_run *banned; /* No choice generates one of these runs. */
    size_t banned_count;
    const char *const *dry_breakers; /* Texts that DRY does not look past. NULL is the usual. */
    size_t dry_breaker_count;
    uint32_t min_tokens;   /* Neither an end token nor a stop ends a choice within this many. */
    bool sampled_logprobs; /* Logprobs are those of the draw, among what the samplers leave. */
    bool reports_progress; /* It gets PROGRESS events, and its TOKEN events have `usage`. */
    /* Their effects are added up. KV is shared only between requests with the same ones. */
    const baton_adapter_use *adapters;
    size_t adapter_count;
} baton_params;

typedef struct {
    uint32_t prompt_tokens;
    uint32_t reserved_tokens; /* Of the KV pool. */
    uint32_t cached_tokens;
    bool fits;
    bool fits_now;
} baton_fit_report;

typedef enum {
    BATON_EVENT_ADMITTED,     /* The request has left the queue. */
    BATON_EVENT_PROMPT_TOKEN, /* With `prompt_logprobs`: in order, before any generated token. */
    BATON_EVENT_TOKEN,
    BATON_EVENT_CHOICE_END,
    BATON_EVENT_COMPLETED, /* Every request ends with exactly one of these three. */
    BATON_EVENT_CANCELLED,
    BATON_EVENT_FAILED,
    BATON_EVENT_PROGRESS, /* With `reports_progress`: as prefill starts, and after each chunk. */
} baton_event_kind;

typedef enum {
    BATON_FINISH_END_TOKEN,
    BATON_FINISH_STOP,
    BATON_FINISH_LENGTH,
    BATON_FINISH_CALLER, /* baton_stop_choice */
} baton_finish;

typedef struct {
    baton_token token;
    float logprob;
} baton_logprob;

typedef struct {
    uint32_t prompt_tokens;
    uint32_t cached_tokens;
    uint32_t generated_tokens; /* Over all choices; an end token counts. */
    double queue_ms;
    double prefill_ms;
    double decode_ms;
    double first_token_ms;    /* From submission. */
    uint32_t accepted_tokens; /* Guesses, from any source. They are among the generated tokens... */
    uint32_t rejected_tokens; /* ...and these are not. */
    uint32_t processed_tokens; /* With `reports_progress`: of the prompt, cached or computed. */
} baton_usage;

typedef struct {
    baton_event_kind kind;
    uint32_t choice;
    /* TOKEN and CHOICE_END: text that has become final. Valid UTF-8, often empty: a part of a
     * character, or of what may become a stop, is held back until that is settled. */
    const char *text;
    size_t text_length;
    /* TOKEN and PROMPT_TOKEN. An end token has no TOKEN event: CHOICE_END has it and its scores,
     * or -1 if the choice ended without one. */
    baton_token token;
    float logprob;            /* When the request asked for logprobs. */
    const baton_logprob *top; /* Likeliest first. */
    uint32_t top_count;
    baton_finish finish;      /* CHOICE_END. */
    baton_usage usage;        /* The three last events; and so far, in PROGRESS. */
    const baton_error *error; /* FAILED. */
    /* TOKEN: how many of its first bytes never become text. That is all of a control token's,
     * and the space that some tokenizers put before a text's first word. */
    size_t hidden_bytes;
    /* COMPLETED, after baton_embed: each input's floats in turn, or with BATON_POOLING_NONE each
     * token's. Valid until the release. */
    const float *vectors;
    uint32_t rank; /* PROMPT_TOKEN: 1 if no token was likelier. */
    uint32_t stop; /* CHOICE_END at a stop: its place among the request's. */
} baton_event;

/* One choice with no limit on its length, and the model's sampling defaults. */
BATON_API void baton_params_init(const baton_engine *engine, baton_params *params);
/* Validates one prompt as baton_submit does and reports the room needed, but reserves nothing. A
 * prompt that is too long is no error here: `fits` is false. */
BATON_API baton_status baton_fit(baton_engine *engine, const baton_params *params,
                                 baton_fit_report *report, baton_error *error);
/* BATON_ERROR_BUSY means that the queue is full. A request that waits past the admission timeout,
 * or whose place goes to a tenant with fewer waiting, gets a FAILED event with that status, and no
 * ADMITTED before it. */
BATON_API baton_status baton_submit(baton_engine *engine, const baton_params *params,
                                    baton_request **request, baton_error *error);
/* Decodes the whole file as baton_submit would, to find a damaged one before a prompt is built
 * around it. It reads the tenant, salt and monitor of `params`, whose request then need not decode
 * the file again. */
BATON_API baton_status baton_check_image(baton_engine *engine, const baton_image *image,
                                         const baton_params *params, baton_error *error);
/* Drops from memory the cached KV of one prompt, as far back as no other sequence goes on from it.
 * It reads the prompt, images, adapters, tenant, salt, session and monitor of `params`. */
BATON_API baton_status baton_forget(baton_engine *engine, const baton_params *params,
                                    baton_error *error);
/* Waits up to `timeout_ms` (-1: for ever). NULL on a timeout, and after the last event. The
 * event is valid until the next call. One thread at a time may read a request. */
BATON_API const baton_event *baton_next_event(baton_request *request, int timeout_ms);
/* Counts from 1, and names the request in baton_slot. */
BATON_API uint64_t baton_request_id(const baton_request *request);
/* A descriptor that polls readable while an event is ready. Do not read or close it. */
BATON_API int baton_request_descriptor(const baton_request *request);
/* From any thread. The request ends within one step. */
BATON_API void baton_cancel(baton_request *request);
/* From any thread. Ends one choice with BATON_FINISH_CALLER, while the others go on; the request
 * completes as usual, and the KV stays cached. Tokens that are already queued still arrive and
 * count in the usage, but no more are generated. A choice without a token yet ends once its prompt
 * is computed. Does nothing if the choice has ended, or there is no such one. */
BATON_API void baton_stop_choice(baton_request *request, uint32_t choice);
/* Cancels the request if it has not ended, and frees it. */
BATON_API void baton_release(baton_request *request);

/* ---- Embeddings and reranking; see docs/embeddings.md ---- */

#define BATON_MAX_INPUTS 65536

/* Text, which gets the model's special tokens; or when `bytes` is NULL, tokens. Those run as they
 * are, unless they are half of a pair. */
typedef struct {
    const char *bytes; /* UTF-8; may hold NUL. */
    const baton_token *tokens;
    size_t length;
    const baton_image *images; /* As in baton_params. Such an input is never cut. */
    size_t image_count;
} baton_input;

/* In tokens, with the special ones and a reranker's query. */
typedef struct {
    uint32_t kept;
    uint32_t cut;
} baton_input_size;

/* A text that a model was trained to see before inputs of one kind, such as "query: ". */
typedef struct {
    const char *name;
    const char *text;
} baton_input_prompt;

/* baton_embed copies all that this points to. */
typedef struct {
    const baton_input *inputs;
    size_t input_count;
    const baton_input *query; /* For a reranker, which gives each input one float: its score. */
    uint32_t dimensions;      /* How many of each vector's first floats to keep. 0 keeps all. */
    /* Inputs are cut to this many tokens, or to the context if that is less. With 0, one that is
     * longer than the context is BATON_ERROR_CONTEXT. */
    uint32_t truncate_to;
    bool normalise;     /* A vector to unit length; a score through a sigmoid. */
    const char *tenant; /* These two are as in baton_params. */
    baton_monitor monitor;
    uint32_t refuse_above; /* Without `truncate_to`: a lower limit than the context, or 0. */
    /* Each input, and the query, is first cut to so many tokens of its own. 0 is no limit. */
    uint32_t max_input_tokens;
    uint32_t max_query_tokens;
    bool cut_start;          /* Cutting drops a text's start rather than its end. */
    bool omit_special;       /* A text that is no half of a pair gets no special tokens. */
    const char *prompt;      /* Goes before each text, or the query. NULL is the model's default. */
    baton_input_size *sizes; /* If not NULL, baton_embed fills in one for each input. */
    /* What a reranker that is a decoder is to judge by. NULL is `prompt`, or the model's own. */
    const char *instruction;
    const baton_adapter_use *adapters; /* As in baton_params. */
    size_t adapter_count;
} baton_embed_params;

/* Those that the model's files name. They last as long as the engine. */
BATON_API const baton_input_prompt *baton_input_prompts(const baton_engine *engine, size_t *count);
/* No inputs, and the model's own choice of `normalise`. */
BATON_API void baton_embed_params_init(const baton_engine *engine, baton_embed_params *params);
/* Tokenizes on the caller's thread, and queues a request as baton_submit does. Its events are
 * ADMITTED and a last one. */
BATON_API baton_status baton_embed(baton_engine *engine, const baton_embed_params *params,
                                   baton_request **request, baton_error *error);

/* ---- Speech to text; see docs/audio.md ---- */

typedef struct baton_transcription baton_transcription;

/* baton_transcribe copies all that this points to, except the file. */
typedef struct {
    const void
        *bytes; /* A WAV, MP3, FLAC or Ogg file. It must last until the transcription closes. */
    size_t length;
    const char *language; /* That which is spoken: "de" or "german". NULL detects it. */
    const char *prompt;   /* Or NULL. Text whose spelling and style the transcript follows. */
    bool translate;       /* Into English. */
    bool timestamps;      /* Cut even a recording of one window into segments. */
    float temperature;
    /* If not 0, a window whose text loops or is unlikely is heard again at a temperature this much
     * higher, up to 1; and one that seems silent gives no text. */
    float temperature_step;
    bool has_seed; /* Without a seed, one is drawn unless the temperature is 0. */
    uint64_t seed;
    const char *tenant; /* These two are as in baton_params. */
    baton_monitor monitor;
    const baton_adapter_use *adapters; /* Likewise. */
    size_t adapter_count;
} baton_transcribe_params;

typedef struct {
    double start_s;
    double end_s;
    const char *text; /* Valid UTF-8, with any space that parts it from the segment before. */
    size_t text_length;
    baton_run tokens;      /* With its timestamps. */
    double window_start_s; /* From here on, of the whole window that it was heard in. */
    float temperature;
    float mean_logprob;
    float compression_ratio; /* Of the text, by zlib. Above 2.4, it probably repeats itself. */
    float no_speech_probability;
} baton_segment;

typedef enum {
    BATON_TRANSCRIPT_ADMITTED, /* From here on, no full queue or admission timeout fails it. */
    BATON_TRANSCRIPT_SEGMENT,
    BATON_TRANSCRIPT_COMPLETED, /* It ends with exactly one of these two. */
    BATON_TRANSCRIPT_FAILED,
} baton_transcript_event_kind;

typedef struct {
    baton_transcript_event_kind kind;
    double duration_s;
    const char *language;      /* Such as "de", or NULL until it has been detected... */
    const char *language_name; /* ...and "german". Both last as long as the engine. */
    baton_usage usage;         /* So far. A window of 30 s is 1,500 prompt tokens. */
    const baton_error *error;  /* FAILED. */
    baton_segment segment;     /* SEGMENT. */
} baton_transcript_event;

BATON_API void baton_transcribe_params_init(baton_transcribe_params *params);
/* Reads through the whole file on the caller's thread, so a damaged one fails here. Then it queues
 * the first window, as baton_submit would. One thread at a time may use the result. */
BATON_API baton_status baton_transcribe(baton_engine *engine, const baton_transcribe_params *params,
                                        baton_transcription **transcription, baton_error *error);
/* As baton_next_event. It also prepares and queues each later window, so nothing advances unless it
 * is called. */
BATON_API const baton_transcript_event *baton_transcription_next(baton_transcription *transcription,
                                                                 int timeout_ms);
/* After a timeout there: a descriptor that polls readable when it is worth calling again, and is
 * valid until then. */
BATON_API int baton_transcription_descriptor(const baton_transcription *transcription);
/* Cancels it if it has not ended, and frees it. Do this before the engine closes. */
BATON_API void baton_transcription_close(baton_transcription *transcription);

#ifdef __cplusplus
}
#endif

#endif
