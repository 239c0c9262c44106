/* Telling a repository's GGUF files apart by their names. */
#pragma once

#include "hub/listing.h"

/* A vision projector, a draft head or calibration data, if it is a GGUF file. */
bool quants_is_side_file(const char *path);
/* A GGUF file, and neither a side file nor a later part. */
bool quants_is_model(const char *path);
/* The model, or its first part, that `quant` names: by its type ("Q4_K_M", in any letter case) or
 * by the end of its file name. A whole path names even a side file. With a NULL `quant`, the best
 * default. NULL when there is none. */
const char *quants_choose(const hub_listing *listing, const char *quant);
/* Whether `quant` names this GGUF file in one of those ways. */
bool quants_match(const char *path, const char *quant);
/* Appends the shortest `quant` for which quants_choose gives this file of the listing. */
void quants_name(const hub_listing *listing, const char *path, buffer *out);
/* Appends what there is to choose from, with commas. */
void quants_list(const hub_listing *listing, buffer *out);

/* 1 unless the name ends like "-00001-of-00003.gguf". */
uint32_t quants_part_count(const char *first_path);
/* Appends the path of a part, counting from 1. */
void quants_part_path(const char *first_path, uint32_t part, buffer *out);
bool quants_is_part_of(const char *first_path, const char *path);
/* Of the vision projectors (mmproj) nearest to the model, the most accurate short of F32, or else
 * any. NULL if there is none. */
const char *quants_choose_projector(const hub_listing *listing, const char *model);
