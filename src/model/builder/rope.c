/* The arithmetic is in float wherever transformers' is: an angle is a frequency times a position,
 * so the last bit of a frequency shows in a long context. */
#include "model/builder/rope.h"

#include <math.h>

#include "base/elementary.h"
#include "base/numeric.h"

#define BASE NAMES("rope_theta", "rope.freq_base")
#define FACTOR NAMES("factor", "rope.scaling.factor")
#define DIVISORS NAMES(NULL, "rope_freqs")
#define PARTIAL NAMES("partial_rotary_factor", NULL)
#define TURNED_SIZE NAMES(NULL, "rope.dimension_count")
#define SCALING NAMES("rope_type", "rope.scaling.type")
#define LONG_DIVISORS NAMES("long_factor", "rope_factors_long")
#define SHORT_DIVISORS NAMES("short_factor", "rope_factors_short")
#define LEAST_FACTOR 1e-3
#define MOST_FACTOR 1e6
#define ROUNDING 1e-3 /* Of a number that a publisher worked out. */
#define LEAST_BASE 2
#define MOST_BASE 1e15

typedef struct {
    builder *builder;
    source *files;
    double base;
    uint32_t pairs;
    float *frequencies;
    float *long_frequencies; /* NULL without long RoPE. */
    double magnitude;
} rope_draft;

static double read_factor(rope_draft *draft, names key, double fallback)
{
    return source_number(draft->files, key, fallback, LEAST_FACTOR, MOST_FACTOR);
}

static double read_original_context(rope_draft *draft)
{
    names key = NAMES("original_max_position_embeddings", "rope.scaling.original_context_length");
    return source_count(draft->files, key, draft->builder->model->trained_context, 1,
                        BUILDER_MAX_CONTEXT);
}

/* `share` of the way from a frequency to the same one slowed by `factor`. */
static float slow_down(float frequency, double factor, double share)
{
    float bounded = (float)fmin(fmax(share, 0), 1);
    return frequency / (float)factor * bounded + frequency * (1 - bounded);
}

static void scale_linear(rope_draft *draft)
{
    double factor = read_factor(draft, FACTOR, draft->files->is_gguf ? 1 : 0);
    for (uint32_t i = 0; i < draft->pairs; i++)
        draft->frequencies[i] /= (float)factor;
}

/* Slows the pairs that turn few times in the original context, and leaves those that turn often. */
static void scale_llama3(rope_draft *draft)
{
    double factor = read_factor(draft, FACTOR, 0);
    double few = read_factor(draft, NAMES("low_freq_factor", NULL), 0);
    double often = read_factor(draft, NAMES("high_freq_factor", NULL), 0);
    double context = read_original_context(draft);
    if (often < few)
        source_fail(draft->files, BATON_ERROR_MODEL, "high_freq_factor is below low_freq_factor");
    for (uint32_t i = 0; i < draft->pairs; i++) {
        double turns = context * draft->frequencies[i] / (2 * M_PI);
        double share = turns <= few ? 1 : turns >= often ? 0 : (often - turns) / (often - few);
        draft->frequencies[i] = slow_down(draft->frequencies[i], factor, share);
    }
}

static double yarn_gain(double factor, double strength)
{
    return factor <= 1 ? 1 : 0.1 * strength * log_f64(factor) + 1;
}

/* The converter fills this key from a config's attention_factor, which is the magnitude, or from
 * its attn_factor, which transformers ignores. The usual magnitude is right for both if the key
 * equals it. A value that cancels it, or a 1 beside an extrapolation factor, is an attn_factor. */
static void check_yarn_attn_factor(rope_draft *draft, double usual)
{
    names key = NAMES(NULL, "rope.scaling.yarn_attn_factor");
    double given = read_factor(draft, key, usual);
    bool extrapolates = json_member(draft->files->settings, "rope.scaling.yarn_ext_factor");
    if (fabs(given / usual - 1) > ROUNDING && fabs(given * usual - 1) > ROUNDING &&
        !(given == 1 && extrapolates))
        source_fail(draft->files, BATON_ERROR_UNSUPPORTED,
                    "%s is %g, which converters write for two settings that differ in meaning; use "
                    "the model's safetensors",
                    key.gguf, given);
}

static double yarn_magnitude(rope_draft *draft, double factor)
{
    double above = source_number(draft->files, NAMES("mscale", "rope.scaling.mscale"), 0, 0, 100);
    double below = source_number(draft->files,
                                 NAMES("mscale_all_dim", "rope.scaling.mscale_all_dim"), 0, 0, 100);
    double usual =
        above && below ? yarn_gain(factor, above) / yarn_gain(factor, below) : yarn_gain(factor, 1);
    check_yarn_attn_factor(draft, usual);
    return read_factor(draft, NAMES("attention_factor", NULL), usual);
}

/* Where, among the pairs, one would turn so many times in the context. */
static double pair_with_turns(const rope_draft *draft, double turns, double context)
{
    return draft->pairs * log_f64(context / (turns * 2 * M_PI)) / log_f64(draft->base);
}

/* As Llama 3, but the ramp is straight over the pairs, and attention is sharpened. */
static void scale_yarn(rope_draft *draft)
{
    uint32_t *trained = &draft->builder->model->trained_context;
    double context = read_original_context(draft);
    double factor = read_factor(draft, FACTOR, *trained / context);
    double often = read_factor(draft, NAMES("beta_fast", "rope.scaling.yarn_beta_fast"), 32);
    double few = read_factor(draft, NAMES("beta_slow", "rope.scaling.yarn_beta_slow"), 1);
    bool whole = source_flag(draft->files, NAMES("truncate", "rope.scaling.yarn_truncate"), true);
    double first = pair_with_turns(draft, often, context);
    double last = pair_with_turns(draft, few, context);
    first = fmax(whole ? floor(first) : first, 0);
    last = fmin(whole ? ceil(last) : last, 2.0 * draft->pairs - 1);
    double length = last == first ? 0.001 : last - first;
    for (uint32_t i = 0; i < draft->pairs; i++)
        draft->frequencies[i] = slow_down(draft->frequencies[i], factor, (i - first) / length);
    draft->magnitude *= yarn_magnitude(draft, factor);
    *trained = (uint32_t)fmin(fmax(*trained, context * factor), BUILDER_MAX_CONTEXT);
}

/* The frequencies are those of a whole head, but only the first pairs turn. */
static void scale_proportional(rope_draft *draft)
{
    double factor = read_factor(draft, FACTOR, 1);
    double turned = floor(source_number(draft->files, PARTIAL, 1, 0, 1) * draft->pairs);
    for (uint32_t i = 0; i < draft->pairs; i++)
        draft->frequencies[i] = i < turned ? draft->frequencies[i] / (float)factor : 0;
}

/* One for each pair: a tensor in GGUF, and a list in a config. */
static void read_divisors(rope_draft *draft, names name, float *divisors)
{
    source *files = draft->files;
    json_object *list = source_setting(files, name);
    if (files->is_gguf) {
        if (!builder_constants(draft->builder, name, divisors, draft->pairs))
            return;
    } else if (json_object_is_type(list, json_type_array) &&
               json_object_array_length(list) == draft->pairs) {
        for (uint32_t i = 0; i < draft->pairs; i++)
            divisors[i] = (float)json_object_get_double(json_object_array_get_idx(list, i));
    } else {
        source_fail(files, BATON_ERROR_MODEL, "%s is not a list of %u numbers", name.folder,
                    draft->pairs);
        return;
    }
    for (uint32_t i = 0; !files->failed && i < draft->pairs; i++) {
        if (!(divisors[i] >= LEAST_FACTOR))
            source_fail(files, BATON_ERROR_MODEL, "%s holds %g", source_name(files, name),
                        divisors[i]);
    }
}

static void divide(rope_draft *draft, names name, float *frequencies)
{
    float divisors[MAX_HEAD_SIZE / 2] = {0};
    read_divisors(draft, name, divisors);
    for (uint32_t i = 0; !draft->files->failed && i < draft->pairs; i++)
        frequencies[i] /= divisors[i];
}

/* The long divisors apply, to every position, once a sequence outgrows the original context. GGUF
 * holds the magnitude ready made. */
static void scale_long(rope_draft *draft)
{
    source *files = draft->files;
    draft->long_frequencies =
        source_need(files, arena_alloc(&files->memory, draft->pairs, sizeof(float)));
    if (!draft->long_frequencies)
        return;
    memcpy(draft->long_frequencies, draft->frequencies, draft->pairs * sizeof(float));
    divide(draft, SHORT_DIVISORS, draft->frequencies);
    divide(draft, LONG_DIVISORS, draft->long_frequencies);
    double original = read_original_context(draft);
    uint32_t trained = draft->builder->model->trained_context;
    draft->builder->model->tower.short_context = (uint32_t)original;
    if (draft->files->is_gguf)
        return;
    double factor = read_factor(draft, FACTOR, trained / original);
    double usual = factor > 1 ? sqrt(1 + log_f64(factor) / log_f64(original)) : 1;
    draft->magnitude = read_factor(draft, NAMES("attention_factor", NULL), usual);
}

static const struct {
    names type;
    void (*scale)(rope_draft *draft);
} scalings[] = {
    {{"default", "none"}, NULL},
    {{"linear", "linear"}, scale_linear},
    {{"llama3", NULL}, scale_llama3},
    {{"yarn", "yarn"}, scale_yarn},
    {{"proportional", NULL}, scale_proportional},
    {{"longrope", "longrope"}, scale_long},
};

/* Long RoPE has gone by several names, and by none, so its divisors are what tell. */
static const char *read_scaling(builder *b)
{
    source *files = b->files;
    if (files->is_gguf ? builder_has(b, LONG_DIVISORS)
                       : source_setting(files, LONG_DIVISORS) != NULL)
        return "longrope";
    /* In GGUF, a factor with no type is linear. */
    const char *unnamed = source_name(files, NAMES("default", "linear"));
    return source_string(files, SCALING, source_string(files, NAMES("type", NULL), unnamed));
}

static void apply_scaling(rope_draft *draft, const char *type)
{
    source *files = draft->files;
    for (size_t i = 0; i < COUNT_OF(scalings); i++) {
        const char *name = source_name(files, scalings[i].type);
        if (!name || strcmp(name, type) != 0)
            continue;
        if (scalings[i].scale)
            scalings[i].scale(draft);
        else
            source_setting(files, FACTOR); /* The type has turned it off. */
        return;
    }
    source_fail(files, BATON_ERROR_UNSUPPORTED,
                "its RoPE scaling is \"%.40s\", and baton runs linear, llama3, yarn, longrope and "
                "proportional",
                type);
}

static uint32_t read_pairs(source *files, uint32_t head_size, bool may_be_partial)
{
    if (!may_be_partial) {
        source_expect(files, PARTIAL, 1, "partial RoPE in this family");
        source_expect(files, TURNED_SIZE, head_size, "partial RoPE in this family");
        return head_size / 2;
    }
    uint32_t size = (uint32_t)(source_number(files, PARTIAL, 1, 0, 1) * head_size);
    size = source_count(files, TURNED_SIZE, MAX(size, 2), 2, MAX(head_size, 2));
    if (size % 2 != 0)
        source_fail(files, BATON_ERROR_MODEL, "RoPE cannot pair up %u elements of a head", size);
    return size / 2;
}

/* NULL without memory. Its frequencies are those of the draft. */
static rope *start_draft(rope_draft *draft, rope_pairing pairing)
{
    source *files = draft->files;
    draft->frequencies =
        source_need(files, arena_alloc(&files->memory, draft->pairs, sizeof(float)));
    rope *built = source_need(files, arena_alloc(&files->memory, 1, sizeof *built));
    if (!built || !draft->frequencies)
        return NULL;
    for (uint32_t i = 0; i < draft->pairs; i++)
        draft->frequencies[i] = 1 / (float)pow_f64((float)draft->base, (float)i / draft->pairs);
    *built = (rope){.pairing = pairing,
                    .pairs = draft->pairs,
                    .frequencies = draft->frequencies,
                    .magnitude = 1};
    return built;
}

static const rope *with_frequencies(source *files, const rope *original, const float *frequencies)
{
    rope *copy = source_need(files, arena_alloc(&files->memory, 1, sizeof *copy));
    if (copy) {
        *copy = *original;
        copy->frequencies = frequencies;
    }
    return copy;
}

static const rope *build_scaled(builder *b, uint32_t head_size, rope_pairing pairing,
                                bool may_be_partial)
{
    source *files = b->files;
    const char *type = read_scaling(b);
    rope_draft draft = {.builder = b, .files = files, .pairs = head_size / 2};
    if (strcmp(type, "proportional") != 0)
        draft.pairs = read_pairs(files, head_size, may_be_partial);
    draft.base = source_number(files, BASE, 10000, LEAST_BASE, MOST_BASE);
    draft.magnitude = read_factor(&draft, NAMES(NULL, "rope.scaling.attn_factor"), 1);
    rope *built = start_draft(&draft, pairing);
    if (!built)
        return NULL;
    apply_scaling(&draft, type);
    /* This is how GGUF holds Llama 3's scaling, and the proportional one. */
    if (!draft.long_frequencies && builder_has(b, DIVISORS))
        divide(&draft, DIVISORS, draft.frequencies);
    built->magnitude = (float)draft.magnitude;
    if (draft.long_frequencies)
        built->when_long = with_frequencies(files, built, draft.long_frequencies);
    return built;
}

/* Its tensors belong to no layer, even when a layer asks for it. */
const rope *rope_build(builder *b, uint32_t head_size, rope_pairing pairing, bool may_be_partial)
{
    bool in_layer = b->in_layer;
    b->in_layer = false;
    const rope *built = build_scaled(b, head_size, pairing, may_be_partial);
    b->in_layer = in_layer;
    return built;
}

/* GGUF keeps a tenth of mscale_all_dim, and drops mscale, which equals it in the published models.
 * The two then cancel in the magnitude. */
const rope *rope_build_latent(builder *b, uint32_t size, rope_pairing pairing, double *score_gain)
{
    source *files = b->files;
    const rope *built = rope_build(b, size, pairing, false);
    names key = NAMES("mscale_all_dim", "rope.scaling.yarn_log_multiplier");
    double strength = source_number(files, key, 0, 0, 100) * (files->is_gguf ? 10 : 1);
    const char *type = read_scaling(b);
    *score_gain = 1;
    if (!built || strength == 0 || strcmp(type, source_name(files, NAMES("default", "none"))) == 0)
        return built;
    double gain = yarn_gain(source_number(files, FACTOR, 1, LEAST_FACTOR, MOST_FACTOR), strength);
    *score_gain = gain * gain;
    if (!files->is_gguf)
        return built;
    source_expect(files, NAMES(NULL, "rope.scaling.attn_factor"), 1, "two gains of YaRN");
    source_expect(files, NAMES(NULL, "rope.scaling.yarn_attn_factor"), 1, "two gains of YaRN");
    rope *even = source_need(files, arena_alloc(&files->memory, 1, sizeof *even));
    if (even) {
        *even = *built;
        even->magnitude = 1;
    }
    return even;
}

static json_object *settings_of_type(const source *files, const char *layer_type)
{
    return json_member(source_setting(files, NAMES("rope_parameters", NULL)), layer_type);
}

const rope *rope_build_sliding(builder *b, uint32_t head_size, rope_pairing pairing)
{
    source *files = b->files;
    names base = NAMES("rope_local_base_freq", "rope.freq_base_swa");
    json_object *own = settings_of_type(files, "sliding_attention");
    const char *type = json_member_string(own, "rope_type");
    if (type && strcmp(type, "default") != 0)
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "its sliding layers' RoPE is \"%.40s\", and baton runs theirs unscaled", type);
    if (json_member(own, "rope_theta"))
        source_set(files, base.folder, json_object_get(json_member(own, "rope_theta")));
    source_expect(files, NAMES(NULL, "rope.dimension_count_swa"), head_size,
                  "partial RoPE in this family");
    rope_draft draft = {.files = files,
                        .base = source_number(files, base, 10000, LEAST_BASE, MOST_BASE),
                        .pairs = head_size / 2};
    return start_draft(&draft, pairing);
}

void rope_refuse_layer_types(source *files)
{
    source_expect(files, NAMES(NULL, "rope.freq_base_swa"),
                  source_number(files, BASE, 10000, LEAST_BASE, MOST_BASE),
                  "a second RoPE in this family");
    json_object *full = settings_of_type(files, "full_attention");
    json_object *sliding = settings_of_type(files, "sliding_attention");
    if (full && sliding && !json_object_equal(full, sliding))
        source_fail(
            files, BATON_ERROR_UNSUPPORTED,
            "rope_parameters differ by layer type, which baton does not run in this family");
}

/* Time, height and width take turns, and time also has the pairs beyond the others' sections. */
const rope *rope_add_sections(builder *b, const rope *plain)
{
    source *files = b->files;
    json_object *sections = source_setting(files, ROPE_SECTIONS);
    rope *sectioned = source_need(files, arena_alloc(&files->memory, 1, sizeof *sectioned));
    uint8_t *axes = source_need(files, arena_alloc(&files->memory, MAX_HEAD_SIZE / 2, 1));
    if (!files->failed && plain->when_long)
        source_fail(files, BATON_ERROR_UNSUPPORTED, "baton does not run long RoPE in this family");
    if (files->failed)
        return NULL;
    for (uint8_t axis = 1; axis < ROPE_AXES; axis++) {
        json_object *size = json_object_is_type(sections, json_type_array)
                                ? json_object_array_get_idx(sections, axis)
                                : NULL;
        if (!number_in_range(size, (number_range){0, MAX_HEAD_SIZE, true}))
            source_fail(files, BATON_ERROR_MODEL, "%s must list three numbers of pairs",
                        source_name(files, ROPE_SECTIONS));
        uint32_t end = files->failed ? 0 : ROPE_AXES * (uint32_t)json_object_get_int(size);
        for (uint32_t pair = axis; pair < MIN(end, plain->pairs); pair += ROPE_AXES)
            axes[pair] = axis;
    }
    *sectioned = *plain;
    sectioned->axes = axes;
    return sectioned;
}
