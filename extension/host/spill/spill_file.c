/* Appends reserve their range with an atomic add, so that threads write side by side. */
#include "host/spill/spill_file.h"

#include <errno.h>
#include <unistd.h>

#define WAIT_MICROSECONDS 100

int64_t spill_file_append(SpillFile *file, const void *bytes, size_t size, TeamThread thread)
{
    int64_t offset = atomic_fetch_add(&file->size, (int64_t)size);

    while (file->descriptor < 0 || offset + (int64_t)size > file->limit) {
        if (thread_stopping(thread))
            return NO_OFFSET;
        if (thread.number > 0)
            usleep(WAIT_MICROSECONDS);
    }
    for (size_t done = 0; done < size;) {
        ssize_t written = pwrite(file->descriptor, (const char *)bytes + done, size - done,
                                 offset + (int64_t)done);

        if (written > 0) {
            done += written;
        } else if (written == 0 || errno != EINTR) {
            file->error = written ? errno : ENOSPC;
            return NO_OFFSET;
        }
    }
    return offset;
}

bool spill_file_read(SpillFile *file, void *into, size_t size, int64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t got =
            pread(file->descriptor, (char *)into + done, size - done, offset + (int64_t)done);

        if (got > 0) {
            done += got;
        } else if (got == 0 || errno != EINTR) {
            file->error = got ? errno : EIO;
            return false;
        }
    }
    return true;
}
