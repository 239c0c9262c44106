/* The disk tier's folder: making and checking it, and keeping its files within a limit. Other
 * processes may use it too, and a user may delete it at any time. Only regular files with names of
 * our making are ever counted or removed. One thread at a time may use a folder. */
#pragma once

#include "base/digest.h"
#include "base/error.h"

#define ENTRY_SUFFIX ".kv2"
#define DRAFT_SUFFIX ".new"
#define DATE_STEP_NS 1000 /* Between the dates of files whose order matters. */

typedef struct {
    char text[2 * sizeof(digest) + sizeof ENTRY_SUFFIX];
} file_name;

file_name file_name_of(digest name, const char *suffix);

typedef struct {
    char *path;
    /* Every file is reached through this, so the folder that was checked cannot be swapped for
     * another. */
    int descriptor;
    uint64_t limit_bytes;
    uint64_t allowance_bytes; /* What may be written before the folder is measured again. */
} disk_folder;

/* Makes the folder if need be, and refuses one that others own or can write. Close it even after a
 * failure. */
bool disk_folder_open(disk_folder *folder, const char *path, uint64_t limit_bytes,
                      baton_error *error);
void disk_folder_close(disk_folder *folder);

/* Moves on to whatever the path names now, after the same checks. False if that is unfit, or is
 * missing and not to be made. */
bool disk_folder_follow(disk_folder *folder, bool make, baton_error *error);
/* Makes room for a file of this size. */
bool disk_folder_reserve(disk_folder *folder, uint64_t bytes, baton_error *error);

/* Records a use of the file in that descriptor's folder. False if it is absent. */
bool disk_file_date(int folder, file_name name, int64_t used_ns);

/* Counts our files under `path`, which need not exist, and removes them if `clear`. */
bool disk_folder_survey(const char *path, bool clear, baton_cache_usage *usage, baton_error *error);
/* Removes the files of format 1 from there, which hold prompts unencrypted. */
void disk_folder_remove_plain(const char *path);
