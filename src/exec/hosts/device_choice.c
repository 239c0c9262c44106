#include "exec/hosts/device_choice.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "backend/devices.h"
#include "base/numeric.h"
#include "base/os/system.h"

#define MARGIN_SHARE 10
#define MOST_MARGIN_BYTES (UINT64_C(512) << 20)

bool device_is_own(const char *name)
{
    return strcmp(name, "auto") == 0 || strcmp(name, "cpu") == 0 || strncmp(name, "cpu-", 4) == 0 ||
           strcmp(name, "reference") == 0;
}

static bool refuse_name(const char *name, const device_facts *others, uint32_t count,
                        baton_error *error)
{
    buffer names = {0};
    for (size_t i = 0; backend_device(i); i++)
        buffer_printf(&names, ", %s", backend_device(i));
    for (uint32_t i = 0; i < count; i++)
        buffer_printf(&names, ", %s", others[i].name);
    error_invalid(error, "device", "no device is called \"%s\" here; choose from auto, cpu%s", name,
                  buffer_string(&names));
    buffer_free(&names);
    return false;
}

bool device_check_own(const char *name, baton_error *error)
{
    bool known = strcmp(name, "auto") == 0 || strcmp(name, "cpu") == 0;
    for (size_t i = 0; !known && backend_device(i); i++)
        known = strcmp(name, backend_device(i)) == 0;
    return known || refuse_name(name, NULL, 0, error);
}

/* ---- Reading ---- */

static bool name_add(device_choice *self, const char *word, size_t length)
{
    if (length == 0 || length >= DEVICE_NAME_BYTES || self->count == BATON_MAX_STAGES)
        return false;
    char *name = memcpy(self->names[self->count++], word, length);
    if (strcasecmp(name, "none") == 0 || strcasecmp(name, "cpu") == 0) /* As llama-server has it. */
        memcpy(name, "cpu", sizeof "cpu");
    if (device_is_own(name))
        memcpy(self->own, name, DEVICE_NAME_BYTES);
    return strcmp(name, "auto") != 0;
}

bool device_choice_read(device_choice *self, const baton_options *options, baton_error *error)
{
    const char *text = options->device ? options->device : "auto";
    *self = (device_choice){.own = "cpu", .automatic = strcmp(text, "auto") == 0};
    for (const char *word = text; !self->automatic; word++) {
        word += strspn(word, " ");
        size_t length = strcspn(word, ", ");
        bool sound = name_add(self, word, length);
        word += length + strspn(word + length, " ");
        if (!sound || (*word && *word != ','))
            return error_invalid(error, "device",
                                 "'%.200s' is not auto, cpu, or a list of the names that "
                                 "--list-devices shows",
                                 text);
        if (!*word)
            break;
    }
    if (self->automatic || options->gpu_layers == 0) {
        self->automatic &= options->gpu_layers != 0;
        self->count = 1;
        memcpy(self->names[0], self->own, DEVICE_NAME_BYTES);
    }
    return true;
}

bool device_choice_asks_module(const device_choice *self)
{
    /* Whoever names a module may know of a device that the system does not show. */
    const char *named = getenv("BATON_GGML_MODULE");
    if (self->automatic)
        return module_is_present() && ((named && *named) || system_may_have_gpu());
    for (uint32_t i = 0; i < self->count; i++) {
        if (!device_is_own(self->names[i]))
            return true;
    }
    return false;
}

/* ---- Choosing ---- */

bool device_choice_admits(const device_choice *self, const device_facts *facts)
{
    if (self->automatic)
        return facts->kind == DEVICE_DISCRETE || facts->kind == DEVICE_INTEGRATED;
    for (uint32_t i = 0; i < self->count; i++) {
        if (strcasecmp(self->names[i], facts->name) == 0)
            return true;
    }
    return false;
}

/* "CUDA0" and "Vulkan0" may be one card, so only one of ggml's backends is used. */
static bool are_siblings(const device_facts *one, const device_facts *other)
{
    size_t length = strcspn(one->name, "0123456789");
    return one->kind == other->kind && strcspn(other->name, "0123456789") == length &&
           strncmp(one->name, other->name, length) == 0;
}

/* The first discrete GPU, or else the first integrated one, and its siblings; largest first. */
static uint32_t gpus_take(const device_facts *all, uint32_t count, uint32_t *taken)
{
    const device_facts *first = NULL;
    for (const device_facts *item = all; item < all + count; item++) {
        if (item->kind == DEVICE_DISCRETE ? !first || first->kind != DEVICE_DISCRETE
                                          : !first && item->kind == DEVICE_INTEGRATED)
            first = item;
    }
    uint32_t taken_count = 0;
    for (uint32_t i = 0; first && i < count; i++) {
        if (!are_siblings(first, &all[i]))
            continue;
        uint32_t at = taken_count++;
        for (; at > 0 && all[taken[at - 1]].free_bytes < all[i].free_bytes; at--)
            taken[at] = taken[at - 1];
        taken[at] = i;
    }
    return taken_count;
}

bool device_choice_apply(const device_choice *self, const device_facts *all, uint32_t count,
                         uint32_t *taken, uint32_t *taken_count, baton_error *error)
{
    *taken_count = self->automatic ? gpus_take(all, count, taken) : 0;
    for (uint32_t i = 0; i < self->count; i++) {
        const char *name = self->names[i];
        if (device_is_own(name))
            continue;
        uint32_t found = 0;
        while (found < count && strcasecmp(all[found].name, name) != 0)
            found++;
        if (found == count)
            return refuse_name(name, all, count, error);
        for (uint32_t earlier = 0; earlier < *taken_count; earlier++) {
            if (taken[earlier] == found)
                return error_invalid(error, "device", "%s is listed twice", name);
        }
        taken[(*taken_count)++] = found;
    }
    return true;
}

/* ---- Memory ---- */

uint64_t device_free_bytes(const device_facts *facts)
{
    return facts->kind == DEVICE_DISCRETE ? facts->free_bytes
                                          : MIN(facts->free_bytes, system_available_memory());
}

uint64_t device_margin_bytes(const device_facts *facts)
{
    return MIN(facts->free_bytes / MARGIN_SHARE, MOST_MARGIN_BYTES);
}

uint64_t device_usable_bytes(const device_facts *facts)
{
    uint64_t bytes = device_free_bytes(facts);
    return bytes - MIN(bytes, device_margin_bytes(facts));
}
