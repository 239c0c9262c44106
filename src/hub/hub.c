#include "hub/hub.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/file.h"
#include "base/log.h"
#include "base/numeric.h"
#include "base/os/system.h"
#include "base/units.h"
#include "hub/cache_files.h"
#include "hub/disk.h"
#include "hub/model_files.h"
#include "hub/quants.h"
#include "model/model.h"
#include "model/vision/projector.h"

const char *const hub_quant_names[] = {
    [BATON_QUANT_AUTO] = "auto",
    [BATON_QUANT_NONE] = "none",
    [BATON_QUANT_Q8_0] = "q8_0",
    [BATON_QUANT_Q4_0] = "q4_0",
    NULL,
};

/* One try at completing a model from one listing. */
typedef struct {
    cached_repo repo;
    const hub_listing *listing;
    const char *quant;    /* What followed the colon, or NULL. */
    const char *revision; /* NULL is the main branch. */
    hub_part part;
    hub_model *found;
    const char *gguf; /* The chosen file, or NULL for safetensors. */
    bool has_vision;  /* By the safetensors' configuration. */
    hub_file *files;
    size_t file_count;
    size_t file_capacity;
    double memory_ratio; /* Bytes when loaded, for each byte in the files. */
} plan;

typedef enum {
    HOLDS_TOO_LITTLE,
    HOLDS_MAYBE_ENOUGH, /* It may lack a file without which the model would run wrongly. */
    HOLDS_ENOUGH,       /* It lacks a projector, or may lack that or a file that few models have. */
    HOLDS_ALL,
} holding;

/* ---- Which files ---- */

static bool plan_add(plan *job, const char *path, baton_error *error)
{
    hub_file file;
    if (!listing_find(job->listing, path, &file))
        return error_set(error, BATON_ERROR_MODEL, "it has no %s", path);
    for (size_t i = 0; i < job->file_count; i++) {
        if (job->files[i].path == file.path)
            return true;
    }
    if (!array_reserve(&job->files, &job->file_capacity, job->file_count + 1, sizeof file))
        return error_no_memory(error);
    job->files[job->file_count++] = file;
    return true;
}

/* Gets a small file at once, since the rest of the plan depends on what it says. */
static json_object *plan_read(plan *job, const char *name, baton_error *error)
{
    char path[PATH_MAX];
    bool ok = plan_add(job, name, error) &&
              cache_files_add(&job->repo, &job->files[job->file_count - 1], error) &&
              cache_files_path(&job->repo, name, path, error);
    return ok ? json_read_object(path, error) : NULL;
}

static bool plan_gguf(plan *job, const char *first_path, baton_error *error)
{
    buffer path = {0};
    bool ok = cache_files_path(&job->repo, first_path, job->found->path, error);
    for (uint32_t part = 1; ok && part <= quants_part_count(first_path); part++) {
        buffer_truncate(&path, 0);
        quants_part_path(first_path, part, &path);
        ok = path.failed ? error_no_memory(error) : plan_add(job, path.bytes, error);
    }
    buffer_free(&path);
    job->memory_ratio = 1;
    return ok;
}

static bool plan_config(plan *job, baton_error *error)
{
    static const double bits_per_weight[] = {
        [BATON_QUANT_AUTO] = 8.5, [BATON_QUANT_Q8_0] = 8.5, [BATON_QUANT_Q4_0] = 4.5};
    json_object *config = plan_read(job, CONFIG_FILE, error);
    if (!config)
        return false;
    const char *type = json_member_string(config, "dtype");
    type = type ? type : json_member_string(config, "torch_dtype");
    double stored_bits = type && strcmp(type, "float32") == 0 ? 32 : 16;
    baton_quant quant = job->found->quant;
    bool is_quantised =
        json_member(config, "quantization_config") || json_member(config, "quantization");
    job->memory_ratio =
        quant == BATON_QUANT_NONE || is_quantised ? 1 : bits_per_weight[quant] / stored_bits;
    job->has_vision = json_member(config, "vision_config");
    json_object_put(config);
    return model_check_folder(job->found->path, error);
}

static bool plan_shards(plan *job, baton_error *error)
{
    json_object *index = plan_read(job, INDEX_FILE, error);
    if (!index)
        return false;
    json_object *map = json_member(index, "weight_map");
    bool ok = json_object_is_type(map, json_type_object) ||
              error_set(error, BATON_ERROR_MODEL, INDEX_FILE " has no weight_map");
    if (ok) {
        json_object_iter item;
        json_object_object_foreachC(map, item)
        {
            ok = ok && plan_add(job, item.val ? json_object_get_string(item.val) : "null", error);
        }
    }
    json_object_put(index);
    return ok;
}

static bool plan_modules(plan *job, baton_error *error)
{
    json_object_iter file;
    json_object_object_foreachC(job->listing->files, file)
    {
        if (model_files_is_module(file.key) && !plan_add(job, file.key, error))
            return false;
    }
    return true;
}

static bool plan_safetensors(plan *job, baton_error *error)
{
    if (!cache_files_path(&job->repo, "", job->found->path, error) || !plan_config(job, error) ||
        (!listing_find(job->listing, VOCABULARY_FILE, NULL) &&
         !plan_add(job, TOKENIZER_FILE, error)))
        return false;
    for (const char *const *path = model_files_companions; *path; path++) {
        if (listing_find(job->listing, *path, NULL) && !plan_add(job, *path, error))
            return false;
    }
    if (listing_find(job->listing, MODULES_FILE, NULL) && !plan_modules(job, error))
        return false;
    return listing_find(job->listing, WEIGHTS_FILE, NULL) ? plan_add(job, WEIGHTS_FILE, error)
                                                          : plan_shards(job, error);
}

static bool refuse_quant(const plan *job, bool has_safetensors, baton_error *error)
{
    buffer choices = {0};
    quants_list(job->listing, &choices);
    for (size_t i = BATON_QUANT_NONE; has_safetensors && hub_quant_names[i]; i++)
        buffer_printf(&choices, "%s%s", choices.length ? ", " : "", hub_quant_names[i]);
    if (choices.length == 0 && listing_find(job->listing, ADAPTER_CONFIG_FILE, NULL))
        error_set(error, BATON_ERROR_UNSUPPORTED,
                  "it is a LoRA adapter; give it with --lora, beside its base model");
    else if (choices.length == 0)
        error_set(error, BATON_ERROR_UNSUPPORTED, "it has no GGUF model and no " WEIGHTS_FILE);
    else
        error_set(error, BATON_ERROR_INVALID,
                  "it has no %s quant; after the name, put a colon and "
                  "one of %s",
                  job->quant ? job->quant : "default", choices.bytes);
    buffer_free(&choices);
    return false;
}

/* Unless one is named, it is the one for the model that the name stands for. */
static bool plan_projector(plan *job, const char *named, baton_error *error)
{
    job->gguf = named && quants_is_side_file(named)
                    ? named
                    : quants_choose_projector(job->listing, named ? named : "");
    if (!job->gguf || (job->quant && !named))
        return error_set(error, BATON_ERROR_INVALID,
                         "it has no such projector; after the name, put a colon and its file");
    return plan_gguf(job, job->gguf, error);
}

/* PEFT's files come before a GGUF file that is not asked for, which may be a merged model. */
static bool plan_adapter(plan *job, baton_error *error)
{
    if (!job->quant && listing_find(job->listing, ADAPTER_CONFIG_FILE, NULL)) {
        job->gguf = NULL;
        job->memory_ratio = 1;
        return cache_files_path(&job->repo, "", job->found->path, error) &&
               plan_add(job, ADAPTER_CONFIG_FILE, error) &&
               plan_add(job, ADAPTER_WEIGHTS_FILE, error);
    }
    return job->gguf ? plan_gguf(job, job->gguf, error)
                     : error_set(error, BATON_ERROR_UNSUPPORTED,
                                 "it has no " ADAPTER_CONFIG_FILE ", nor one GGUF file that the "
                                 "name picks; after the name, put a colon and the adapter's file");
}

static bool plan_files(plan *job, baton_error *error)
{
    job->gguf = quants_choose(job->listing, job->quant);
    if (job->part == HUB_ADAPTER)
        return plan_adapter(job, error);
    if (job->part == HUB_PROJECTOR)
        return plan_projector(job, job->gguf, error);
    if (job->gguf)
        return plan_gguf(job, job->gguf, error);
    if (!listing_find(job->listing, WEIGHTS_FILE, NULL) &&
        !listing_find(job->listing, INDEX_FILE, NULL))
        return refuse_quant(job, false, error);
    if (job->quant) {
        size_t i = 0;
        while (hub_quant_names[i] && strcasecmp(hub_quant_names[i], job->quant) != 0)
            i++;
        if (!hub_quant_names[i])
            return refuse_quant(job, true, error);
        job->found->quant = (baton_quant)i;
    }
    return plan_safetensors(job, error);
}

/* ---- Getting them ---- */

/* Too little memory is only a warning: the cache may be for another machine, or a later day. */
static bool check_room(const plan *job, baton_error *error)
{
    double total = 0;
    uint64_t missing = 0;
    for (size_t i = 0; i < job->file_count; i++) {
        if (!cache_files_check(&job->repo, &job->files[i], error))
            return false;
        uint64_t bytes = cache_files_missing_bytes(&job->repo, &job->files[i]);
        missing += MIN(bytes, UINT64_MAX - missing);
        total += (double)job->files[i].size;
    }
    if (missing == 0)
        return true;
    uint64_t loaded = (uint64_t)MIN(total * job->memory_ratio, 0x1p63);
    uint64_t memory = system_available_memory(), disk = disk_free_space(job->repo.folder);
    if (loaded > memory)
        log_line(LOG_WARNING,
                 "%s will not fit in memory: it needs about %s, and %s is available; try a "
                 "smaller model or quant",
                 job->found->name, format_bytes(loaded).text, format_bytes(memory).text);
    if (missing > disk)
        return error_set(error, BATON_ERROR_IO,
                         "it will not fit on disk: it needs %s, and %s has %s free; make room, or "
                         "point HF_HOME at another disk",
                         format_bytes(missing).text, job->repo.folder, format_bytes(disk).text);
    log_line(LOG_INFO, "downloading %s of %s", format_bytes(missing).text, job->found->name);
    return true;
}

/* Only the model's own file tells whether baton could use a projector, so this comes after it.
 * Without one the model still reads text and refuses images. `problem` says why it has none. */
static holding projector_add(plan *job, baton_error *problem)
{
    const char *name = quants_choose_projector(job->listing, job->gguf);
    char *path = job->found->projector_path;
    hub_file file;
    if (job->part != HUB_MODEL || (!name && !job->listing->is_partial) ||
        !vision_suits_file(job->found->path))
        return HOLDS_ALL;
    if (!name || !listing_find(job->listing, name, &file))
        error_fill(problem, BATON_ERROR_IO, NULL, "none is in the cache");
    else if (cache_files_add(&job->repo, &file, problem) &&
             cache_files_path(&job->repo, name, path, problem))
        return HOLDS_ALL;
    path[0] = 0;
    return HOLDS_ENOUGH;
}

/* Other programs download only the files that they need, and most of them save no listing. A
 * model that generates has its end tokens and sampling in one file, and an embedder its pooling
 * in another. */
static holding companions_judge(const plan *job, baton_error *problem)
{
    const char *folder = job->repo.folder, *doubted = NULL;
    if (listing_may_lack(job->listing, folder, TOKENIZER_CONFIG_FILE))
        doubted = TOKENIZER_CONFIG_FILE;
    else if (listing_may_lack(job->listing, folder, GENERATION_CONFIG_FILE) &&
             listing_may_lack(job->listing, folder, MODULES_FILE))
        doubted = GENERATION_CONFIG_FILE " or " MODULES_FILE;
    else if (job->has_vision && listing_may_lack(job->listing, folder, PREPROCESSOR_FILE) &&
             listing_may_lack(job->listing, folder, PROCESSOR_FILE))
        doubted = PREPROCESSOR_FILE;
    if (!doubted)
        return job->listing->is_partial ? HOLDS_ENOUGH : HOLDS_ALL;
    error_fill(problem, BATON_ERROR_IO, NULL,
               "another program left it in the cache with no %s, and only the Hub can tell if it "
               "has one (to use the files as they are, name %s)",
               doubted, job->found->path);
    return HOLDS_MAYBE_ENOUGH;
}

static void edits_mention(const plan *job)
{
    for (const hub_file *file = job->files; file < job->files + job->file_count; file++) {
        cache_file_paths at;
        if (cache_files_find(&job->repo, file, &at, NULL) && disk_size(at.link) != file->size)
            log_line(LOG_WARNING,
                     "%s has been changed, and is used as it is; for the Hub's, delete it and %s",
                     at.link, at.blob);
    }
}

/* The listing is saved first, so that a download that stops can be listed and removed. The branch
 * moves last, so that an update that fails leaves the older revision in use. */
static bool download(plan *job, baton_error *error)
{
    const cached_repo *repo = &job->repo;
    char snapshot[PATH_MAX];
    hub_listing older = {0};
    bool has_older = listing_load(&older, repo->folder, job->revision);
    bool moves = has_older && strcmp(older.commit, repo->commit) != 0;
    bool ok = check_room(job, error) && cache_files_path(repo, "", snapshot, error) &&
              disk_make_folder(snapshot, error);
    /* A cache that we may only read can still have all the files. */
    if (ok && !listing_save(job->listing, repo->folder, error))
        ok = has_older && !moves;
    ok = ok && (has_older || listing_label(job->listing, repo->folder, job->revision, error));
    /* A commit that was here already has a label only if it has been asked for by itself. */
    if (ok && job->revision && strcmp(job->revision, repo->commit) == 0)
        listing_label(job->listing, repo->folder, job->revision, NULL);
    for (size_t i = 0; ok && i < job->file_count; i++)
        ok = cache_files_add(repo, &job->files[i], error);
    ok = ok && (!moves || (cache_files_carry_over(repo, job->listing, older.commit, error) &&
                           listing_label(job->listing, repo->folder, job->revision, error)));
    listing_free(&older);
    return ok;
}

/* `job` is a copy, so that a failed try leaves nothing behind for the next. `problem` says what is
 * lacking; its status is BATON_OK if that is nothing to speak of. */
static holding complete(plan job, const hub_listing *listing, baton_error *problem)
{
    job.listing = listing;
    job.repo.commit = listing->commit;
    job.found->projector_path[0] = 0;
    bool ok = plan_files(&job, problem) && (!job.repo.client || download(&job, problem));
    for (size_t i = 0; ok && i < job.file_count; i++)
        ok = cache_files_add(&job.repo, &job.files[i], problem);
    holding held = HOLDS_TOO_LITTLE;
    if (ok) {
        problem->status = BATON_OK;
        edits_mention(&job);
        held = job.part == HUB_ADAPTER ? HOLDS_ALL
               : job.gguf              ? projector_add(&job, problem)
                                       : companions_judge(&job, problem);
    }
    free(job.files);
    return held;
}

/* Goes on from what the cache holds. With a `commit` it stays there, since newer weights would be
 * a download that nobody asked for. If the Hub cannot be asked, the cache may be enough. */
static holding complete_from_hub(plan job, const hub_settings *settings, const char *commit,
                                 holding held, baton_error *problem)
{
    hub_listing listing = {0};
    baton_error failure = {0};
    snprintf(listing.commit, sizeof listing.commit, "%s", commit);
    job.repo.client = hub_client_open(settings, &failure);
    if (job.repo.client && listing_fetch(&listing, job.repo.client, settings->endpoint,
                                         job.repo.name, job.revision, &failure))
        held = complete(job, &listing, problem);
    else if (held == HOLDS_TOO_LITTLE)
        *problem = failure;
    else if (held == HOLDS_MAYBE_ENOUGH)
        error_fill(problem, failure.status, NULL, "%s: %s", problem->message, failure.message);
    hub_client_close(job.repo.client);
    listing_free(&listing);
    return held;
}

static bool fetch(plan job, const hub_settings *settings, hub_fetch_mode mode, baton_error *error)
{
    hub_listing cached = {0};
    holding held = HOLDS_TOO_LITTLE;
    baton_error problem;
    error_fill(&problem, BATON_ERROR_IO, NULL, "it is not in the cache");
    if (mode != HUB_NEWEST && listing_load(&cached, job.repo.folder, job.revision))
        held = complete(job, &cached, &problem);
    if (mode != HUB_CACHED && held != HOLDS_ALL)
        held = complete_from_hub(job, settings, held == HOLDS_TOO_LITTLE ? "" : cached.commit, held,
                                 &problem);
    listing_free(&cached);
    if (held < HOLDS_ENOUGH)
        return error_set(error, problem.status, "%s", problem.message);
    if (problem.status != BATON_OK)
        log_line(LOG_WARNING, "%s will read no images without its projector: %s", job.repo.name,
                 problem.message);
    return true;
}

bool hub_fetch(const char *text, const hub_fetch_options *fetching, hub_model *found,
               baton_error *error)
{
    hub_name name;
    if (!hub_name_parse(text, &name))
        return error_set(error, BATON_ERROR_INVALID, "%s: is not of the form " HUB_NAME_FORM, text);
    *found = (hub_model){.quant = fetching->quant};
    snprintf(found->name, sizeof found->name, "%s", name.repository);
    plan job = {.quant = name.quant[0] ? name.quant : NULL,
                .revision = name.revision[0] ? name.revision : NULL,
                .part = fetching->part,
                .found = found};
    hub_fetch_mode mode = fetching->mode;
    arena memory = {0};
    hub_settings settings;
    bool ok = hub_settings_read(&settings, &memory, error) &&
              cache_files_locate(&job.repo, name.repository, &settings, &memory, error);
    settings.skips_headers = fetching->is_altered;
    if (fetching->offline)
        settings.offline = "--offline";
    if (ok && settings.offline)
        ok = fetch(job, &settings, HUB_CACHED, error) ||
             error_context(error, "%s (%s is set)", found->name, settings.offline);
    else if (ok && mode == HUB_CACHED)
        ok = fetch(job, &settings, mode, error) ||
             error_set(error, error->status, "%s: %s; 'baton pull' downloads it", found->name,
                       error->message);
    else if (ok)
        ok = fetch(job, &settings, mode, error) || error_context(error, "%s", found->name);
    arena_free(&memory);
    return ok;
}
