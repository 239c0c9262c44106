/* What --device says. A name is either of our own backends, which may run in the front end, or of
 * the ggml module, which never does. */
#pragma once

#include "backend/module.h"

#define DEVICE_NAME_BYTES sizeof((device_facts){0}.name)

typedef struct {
    uint32_t count;
    char names[BATON_MAX_STAGES][DEVICE_NAME_BYTES]; /* As listed; "auto" has only `own`. */
    char own[DEVICE_NAME_BYTES];                     /* For all that runs on the CPU. */
    bool automatic;
} device_choice;

/* By its spelling alone, since it may be meant for another host. */
bool device_is_own(const char *name);
/* Whether this machine can run one of our own. */
bool device_check_own(const char *name, baton_error *error);

bool device_choice_read(device_choice *self, const baton_options *options, baton_error *error);
/* Whether the module has to be asked. Without a GPU or the module, "auto" is known not to. */
bool device_choice_asks_module(const device_choice *self);
/* Whether it names the device, or with "auto", would consider it. */
bool device_choice_admits(const device_choice *self, const device_facts *facts);
/* Orders the devices that it takes, and returns how many; `taken` gets their indexes. False if it
 * names one that is not among `all`. */
bool device_choice_apply(const device_choice *self, const device_facts *all, uint32_t count,
                         uint32_t *taken, uint32_t *taken_count, baton_error *error);

/* ggml may count all of the host's memory as free, for a device that shares it. */
uint64_t device_free_bytes(const device_facts *facts);
/* What we may fill of that, and what we leave for its driver and other programs. */
uint64_t device_usable_bytes(const device_facts *facts);
uint64_t device_margin_bytes(const device_facts *facts);
