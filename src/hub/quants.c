#include "hub/quants.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/numeric.h"
#include "base/os/search.h"
#include "base/slice.h"

#define EXTENSION ".gguf"
#define DIGITS "[0-9][0-9][0-9][0-9][0-9]"
#define PART_LENGTH (sizeof "-00001-of-00003" - 1)

/* Four bits are the usual balance of size and quality. Ternary and one-bit files are made only of
 * models that were trained so, and lose nothing. */
static const char *const preferred[] = {
    "Q4_K_M", "Q4_K_XL", "Q4_K_L",    "Q4_K_S",  "Q4_K",   "IQ4_XS",  "IQ4_NL", "Q4_0",
    "Q4_1",   "MXFP4",   "MXFP4_MOE", "NVFP4",   "Q5_K_M", "Q5_K_XL", "Q5_K_S", "Q5_K",
    "Q6_K",   "Q6_K_XL", "Q8_0",      "Q8_K_XL", "Q5_0",   "Q5_1",    "TQ2_0",  "PQ2_0",
    "Q2_0",   "TQ1_0",   "PTQ1_0",    "Q1_0",    "BF16",   "F16",     "FP16",   "F32"};

static bool is_part(const char *path)
{
    return fnmatch("*-" DIGITS "-of-" DIGITS EXTENSION, path, 0) == 0;
}

/* Without the extension and the part number. */
static size_t stem_length(const char *path)
{
    return strlen(path) - strlen(EXTENSION) - (is_part(path) ? PART_LENGTH : 0);
}

static bool starts_word(const char *path, size_t at)
{
    return at == 0 || strchr("-._/", path[at - 1]);
}

/* The last word that reads as a type; failing that, the whole stem. */
static slice find_label(const char *path)
{
    static const char *const openings[] = {"Q",  "IQ",   "TQ",   "F",  "BF",
                                           "FP", "MXFP", "NVFP", "PQ", "PTQ"};
    for (size_t at = stem_length(path); at-- > 0;) {
        for (size_t i = 0; starts_word(path, at) && i < COUNT_OF(openings); i++) {
            size_t length = strlen(openings[i]);
            if (strncasecmp(path + at, openings[i], length) == 0 &&
                isdigit((unsigned char)path[at + length]))
                return (slice){path + at, strcspn(path + at, "-./")};
        }
    }
    return (slice){path, stem_length(path)};
}

/* ---- Side files ---- */

static const char *file_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static bool has_word(const char *text, const char *word)
{
    for (const char *at = text; (at = string_find_any_case(at, word)); at++) {
        if (starts_word(text, (size_t)(at - text)) && !isalpha((unsigned char)at[strlen(word)]))
            return true;
    }
    return false;
}

/* llama.cpp goes by these words, in lower case and before a dash. */
static const struct {
    const char *word;
    bool names_models; /* In another spelling it may tell that a whole model has such a head. */
} draft_kinds[] = {{"mtp", true}, {"dspark", true}, {"eagle3", false}, {"dflash", false}};

static bool is_draft(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(draft_kinds); i++) {
        char opening[16];
        size_t length = (size_t)snprintf(opening, sizeof opening, "%s-", draft_kinds[i].word);
        if (has_word(name, draft_kinds[i].word) &&
            (!draft_kinds[i].names_models || strstr(name, opening) ||
             strncasecmp(name, opening, length) == 0))
            return true;
    }
    return false;
}

static size_t count_draft_words(const char *text)
{
    /* These never rule a file out, since whole models have such names too. */
    static const char *const hints[] = {"draft", "drafts", "drafter",
                                        "eagle", "medusa", "speculator"};
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(draft_kinds); i++)
        count += has_word(text, draft_kinds[i].word);
    for (size_t i = 0; i < COUNT_OF(hints); i++)
        count += has_word(text, hints[i]);
    return count;
}

static bool has_type(const char *path)
{
    return find_label(path).length < stem_length(path);
}

/* A model that was quantised with an importance matrix may say so, but then has a type too. */
static bool is_calibration(const char *name)
{
    return strncasecmp(name, "imatrix", strlen("imatrix")) == 0 ||
           (has_word(name, "imatrix") && !has_type(name));
}

bool quants_is_side_file(const char *path)
{
    const char *name = file_name(path);
    return fnmatch("*" EXTENSION, path, 0) == 0 &&
           (string_find_any_case(path, "mmproj") || is_draft(name) || is_calibration(name));
}

bool quants_is_model(const char *path)
{
    if (fnmatch("*" EXTENSION, path, 0) != 0 || quants_is_side_file(path))
        return false;
    return !is_part(path) || strncmp(path + stem_length(path), "-00001", 6) == 0;
}

/* ---- Choosing ---- */

static bool ends_with_words(const char *path, size_t end, const char *words)
{
    size_t length = strlen(words);
    return length <= end && strncasecmp(path + end - length, words, length) == 0 &&
           (length == end || strchr("-./", path[end - length - 1]));
}

bool quants_match(const char *path, const char *quant)
{
    slice label = find_label(path);
    return (label.length == strlen(quant) && strncasecmp(label.bytes, quant, label.length) == 0) ||
           ends_with_words(path, stem_length(path), quant) ||
           ends_with_words(path, strlen(path), quant);
}

static uint64_t size_of(const hub_listing *listing, const char *path)
{
    hub_file file;
    return listing_find(listing, path, &file) ? file.size : 0;
}

/* The words of the plainest model are the model's own name. A small file with no type, such as a
 * vocabulary, has no say. */
static size_t count_own_words(const hub_listing *listing)
{
    uint64_t smallest = UINT64_MAX;
    size_t fewest = SIZE_MAX;
    json_object_iter item;
    json_object_object_foreachC(listing->files, item)
    {
        if (quants_is_model(item.key) && count_draft_words(item.key) > 0)
            smallest = MIN(smallest, size_of(listing, item.key));
    }
    json_object_object_foreachC(listing->files, item)
    {
        if (quants_is_model(item.key) &&
            (has_type(item.key) || is_part(item.key) || size_of(listing, item.key) >= smallest))
            fewest = MIN(fewest, count_draft_words(item.key));
    }
    return fewest;
}

/* Of several, the one with the shortest name is the plain one. A NULL `quant` matches all. What
 * may be a draft for the models beside it must be asked for by that word. */
static const char *find_match(const hub_listing *listing, const char *quant, size_t *count)
{
    size_t most_words = quant && count_draft_words(quant) > 0 ? SIZE_MAX : count_own_words(listing);
    const char *best = NULL;
    *count = 0;
    json_object_iter item;
    json_object_object_foreachC(listing->files, item)
    {
        if (!quants_is_model(item.key) || (quant && !quants_match(item.key, quant)) ||
            count_draft_words(item.key) > most_words)
            continue;
        ++*count;
        if (!best || stem_length(item.key) < stem_length(best))
            best = item.key;
    }
    return best;
}

const char *quants_choose(const hub_listing *listing, const char *quant)
{
    hub_file named;
    if (quant && quants_is_side_file(quant) && listing_find(listing, quant, &named))
        return named.path;
    size_t count;
    const char *path = find_match(listing, quant, &count);
    if (quant || count <= 1)
        return path;
    path = NULL;
    for (size_t i = 0; !path && i < COUNT_OF(preferred); i++)
        path = find_match(listing, preferred[i], &count);
    return path;
}

void quants_name(const hub_listing *listing, const char *path, buffer *out)
{
    size_t start = out->length;
    slice label = find_label(path);
    buffer_append(out, label.bytes, label.length);
    if (out->failed || quants_choose(listing, out->bytes + start) == path)
        return;
    buffer_truncate(out, start);
    buffer_append(out, path, stem_length(path));
}

void quants_list(const hub_listing *listing, buffer *out)
{
    json_object_iter item;
    json_object_object_foreachC(listing->files, item)
    {
        if (!quants_is_model(item.key))
            continue;
        buffer_append_string(out, out->length ? ", " : "");
        quants_name(listing, item.key, out);
    }
}

/* ---- Parts and projectors ---- */

uint32_t quants_part_count(const char *first_path)
{
    if (!is_part(first_path))
        return 1;
    unsigned long count = strtoul(strrchr(first_path, '-') + 1, NULL, 10);
    return (uint32_t)MAX(count, 1);
}

void quants_part_path(const char *first_path, uint32_t part, buffer *out)
{
    if (part == 1) {
        buffer_append_string(out, first_path);
        return;
    }
    int stem = (int)stem_length(first_path);
    buffer_printf(out, "%.*s-%05u%s", stem, first_path, part, first_path + stem + strlen("-00001"));
}

bool quants_is_part_of(const char *first_path, const char *path)
{
    if (!is_part(first_path) || !is_part(path))
        return strcmp(first_path, path) == 0;
    size_t stem = stem_length(first_path), after = stem + strlen("-00001");
    return stem_length(path) == stem && strncmp(first_path, path, stem) == 0 &&
           strcmp(first_path + after, path + after) == 0;
}

/* Higher for a folder that is deeper on the way to the model, and 0 for one off that way. One that
 * lies beside other models is theirs, and gets -1. */
static int nearness(const hub_listing *listing, const char *projector, const char *model)
{
    size_t folder = (size_t)(file_name(projector) - projector);
    if (strncmp(projector, model, folder) == 0)
        return (int)folder + 1;
    json_object_iter item;
    json_object_object_foreachC(listing->files, item)
    {
        if (strncmp(projector, item.key, folder) == 0 && quants_is_model(item.key))
            return -1;
    }
    return 0;
}

const char *quants_choose_projector(const hub_listing *listing, const char *model)
{
    static const char *const types[] = {"F16", "BF16", "Q8_0", NULL};
    const char *best = NULL;
    int best_nearness = -1;
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        json_object_iter item;
        json_object_object_foreachC(listing->files, item)
        {
            if (!pattern_matches_any_case("*mmproj*" EXTENSION, item.key) ||
                (types[i] && !quants_match(item.key, types[i])))
                continue;
            int found = nearness(listing, item.key, model);
            best = found > best_nearness ? item.key : best;
            best_nearness = MAX(best_nearness, found);
        }
    }
    return best;
}
