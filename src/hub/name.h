/* The ways to name a model on the Hub:
 *
 *     owner/repo[:quant][@revision]       or with the revision first
 *     hf.co/owner/repo...                 or huggingface.co/, with or without https://
 *     https://huggingface.co/owner/repo/tree/REVISION[/FOLDER]
 *     https://huggingface.co/owner/repo/resolve/REVISION/FILE       or blob/, with any query
 *
 * HF_ENDPOINT may stand for https://huggingface.co. */
#pragma once

#include "base/buffer.h"

#define HUB_NAME_FORM "owner/repo[:quant][@revision]"

typedef struct {
    char repository[200]; /* "owner/repo" */
    char quant[512];      /* Or a file's path, or empty. */
    char revision[256];   /* A branch, tag or commit that is safe as a path. Empty is main. */
} hub_name;

bool hub_name_parse(const char *text, hub_name *name);
/* Appends it in the first form. */
void hub_name_write(const hub_name *name, buffer *out);
/* False unless it is fit to be one. */
bool hub_name_set_revision(hub_name *name, const char *revision, size_t length);
/* Whether `text` is such a name, and neither is nor looks like a file or folder here. */
bool hub_is_name(const char *text);
/* Whether it starts with http:// or https://. */
bool hub_is_url(const char *text);
