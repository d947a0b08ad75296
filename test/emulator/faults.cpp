/*
 * Fault injection: a test names a fault in a file while the emulator runs. The names are the
 * arguments of has_fault, here, in runtime.cpp and in nvrtc.cpp.
 */
#include <cstring>

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "device/protocol.h"
#include "emulator.h"

bool emulator::has_fault(const char *name)
{
    char content[32] = {};
    int file = open("split_exec_emulator.fault", O_RDONLY | O_CLOEXEC);

    if (file < 0)
        return false;

    bool has_content = read(file, content, sizeof content - 1) > 0;

    close(file);
    content[strcspn(content, "\n")] = '\0';
    return has_content && strcmp(content, name) == 0;
}

/* The linker puts this in the place of send(), which the service uses only for replies. */
extern "C" ssize_t __wrap_send(int channel, const void *data, size_t size, int flags)
{
    Reply reply = *static_cast<const Reply *>(data);

    reply.version += emulator::has_fault("other-version");
    return sendto(channel, &reply, size, flags, nullptr, 0);
}
