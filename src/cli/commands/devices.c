/* --list-devices: shows what --device can name. */
#include "base/units.h"
#include "cli/commands/commands.h"

bool command_list_devices(const cli_settings *settings, baton_error *error)
{
    static const char *const kinds[] = {
        [BATON_DEVICE_CPU] = "CPU",
        [BATON_DEVICE_GPU] = "GPU",
        [BATON_DEVICE_INTEGRATED] = "integrated",
        [BATON_DEVICE_SOFTWARE] = "software",
    };
    (void)settings;
    baton_device *devices;
    size_t count;
    if (baton_list_devices(NULL, &devices, &count, error) != BATON_OK)
        return false;
    buffer text = {0};
    buffer_printf(&text, "%-12s  %-10s  %9s  %s\n", "name", "kind", "free", "description");
    for (const baton_device *device = devices; device < devices + count; device++)
        buffer_printf(&text, "%-12s  %-10s  %9s  %s\n", device->name, kinds[device->kind],
                      format_bytes(device->free_bytes).text, device->description);
    if (strncmp(devices->name, "cpu-", 4) == 0)
        buffer_append_string(
            &text, "\nGPUs need the ggml module, which is not installed; see docs/gpu.md.\n");
    bool ok = command_print(&text, error);
    buffer_free(&text);
    baton_free(devices);
    return ok;
}
