#include "base/os/wakeup.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/eventfd.h>
#endif

#include "base/clock.h"

static bool open_ends(int ends[2])
{
#ifdef __linux__
    ends[0] = ends[1] = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return ends[0] >= 0;
#else
    if (pipe(ends) != 0)
        return false;
    for (int i = 0; i < 2; i++) {
        fcntl(ends[i], F_SETFD, FD_CLOEXEC);
        fcntl(ends[i], F_SETFL, O_NONBLOCK);
    }
    return true;
#endif
}

bool wakeup_open(wakeup *flag, baton_error *error)
{
    int ends[2];
    *flag = (wakeup){0};
    if (!open_ends(ends))
        return error_set(error, BATON_ERROR_BUSY, "cannot open a descriptor: %s", strerror(errno));
    *flag = (wakeup){.read_end = ends[0], .write_end = ends[1], .open = true};
    return true;
}

void wakeup_close(wakeup *flag)
{
    if (!flag->open)
        return;
    close(flag->read_end);
    if (flag->write_end != flag->read_end)
        close(flag->write_end);
    flag->open = false;
}

void wakeup_raise(const wakeup *flag)
{
    /* A write fails only when the pipe is full, and the flag is then raised already. */
    const uint64_t one = 1;
    ssize_t written = write(flag->write_end, &one, sizeof one);
    (void)written;
}

void wakeup_clear(const wakeup *flag)
{
    uint64_t raises[16];
    while (read(flag->read_end, raises, sizeof raises) == sizeof raises)
        continue;
}

bool wakeup_wait(const wakeup *flag, double deadline_ms)
{
    struct pollfd watched = {.fd = flag->read_end, .events = POLLIN};
    do {
        double left_ms = fmin(fmax(ceil(deadline_ms - clock_ms()), 0), INT_MAX);
        if (poll(&watched, 1, (int)left_ms) > 0)
            return true;
    } while (clock_ms() < deadline_ms);
    return false;
}
