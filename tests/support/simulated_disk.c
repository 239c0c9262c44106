#include "support/simulated_disk.h"

static bool one_in(simulated_disk *disk, uint32_t acceptance)
{
    return random_below(&disk->random, acceptance) == 0;
}

void simulated_disk_open(simulated_disk *disk, scheduler *sched, uint64_t seed)
{
    *disk = (simulated_disk){.random = {seed}};
    disk->slowness = 1 + random_below(&disk->random, one_in(disk, 3) ? 60 : 4);
    sched->disk = (disk_transfers){.capacity = MIN_TRANSFERS + random_below(&disk->random, 8),
                                   .min_tokens = 1 + random_below(&disk->random, 70),
                                   .readable = true};
}

static bool transfer_run(simulated_disk *disk, const transfer *item, uint8_t *staged)
{
    digest key = item->label.prefix;
    key.bytes[0] += item->pool;
    digest *name = &disk->pages[key.bytes[0]].name;
    uint8_t *bytes = disk->pages[key.bytes[0]].bytes;
    bool present = digest_equals(*name, key);
    bool works = !one_in(disk, 20);
    if (item->kind == TRANSFER_WRITE && works) {
        require(!present || memcmp(bytes, staged, SIMULATED_PAGE_BYTES) == 0);
        *name = key;
        memcpy(bytes, staged, SIMULATED_PAGE_BYTES);
        return true;
    }
    if (item->kind == TRANSFER_READ) /* One that fails leaves another page's bytes. */
        memcpy(staged, bytes, SIMULATED_PAGE_BYTES);
    return present && works;
}

void simulated_disk_tick(simulated_disk *disk, scheduler *sched)
{
    disk_transfers *transfers = &sched->disk;
    transfers->readable ^= one_in(disk, transfers->readable ? 300 : 20);
    transfers->flushing ^= one_in(disk, 100);
    transfer *item = disk->current;
    if (item && !one_in(disk, disk->slowness))
        return;
    if (item) {
        require(item->state == TRANSFER_AT_DISK);
        bool succeeded = transfer_run(disk, item, disk->staging[item - transfers->transfers]);
        disk->outcomes[item->kind][succeeded]++;
        disk->found[item->pool] += item->kind == TRANSFER_READ && succeeded;
        disk->abandoned += item->abandoned;
        transfers_done(sched, item, succeeded);
    }
    disk->current = transfers_next(transfers);
    if (disk->current)
        disk->current->state = TRANSFER_AT_DISK;
}
