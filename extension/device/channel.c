/*
 * IPC with the GPU service over SOCK_SEQPACKET Unix sockets: each message is one packet, so none is
 * ever read in part. File descriptors are passed by SCM_RIGHTS.
 */
#include "device/channel.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

static int close_failed(int descriptor)
{
    int error = errno;

    close(descriptor);
    errno = error;
    return -1;
}

static struct sockaddr_un address_of(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    return address;
}

int channel_listen(const char *path)
{
    struct sockaddr_un address = address_of(path);
    int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

    if (listener < 0)
        return -1;
    unlink(path);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) < 0 ||
        chmod(path, S_IRUSR | S_IWUSR) < 0 || listen(listener, SOMAXCONN) < 0)
        return close_failed(listener);
    return listener;
}

int channel_connect(const char *path)
{
    struct sockaddr_un address = address_of(path);
    int channel = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (channel >= 0 && connect(channel, (struct sockaddr *)&address, sizeof address) < 0)
        return close_failed(channel);
    return channel;
}

pid_t channel_spawn(const char *executable, int *control)
{
    char *const arguments[] = {(char *)executable, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t signals;
    int ends[2];
    pid_t pid;

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    posix_spawnattr_init(&attributes);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

    int error = posix_spawn(&pid, executable, &actions, &attributes, arguments, environ);

    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    close(ends[1]);
    errno = error;
    if (error)
        return close_failed(ends[0]);
    *control = ends[0];
    return pid;
}

bool channel_send(int channel, Request request, int first_descriptor, int second_descriptor)
{
    int descriptors[MAX_PASSED_DESCRIPTORS] = {first_descriptor, second_descriptor};
    _Alignas(struct cmsghdr) char space[CMSG_SPACE(sizeof descriptors)] = {0};
    struct iovec part = {&request, sizeof request};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};

    request.version = PROTOCOL_VERSION;
    if (first_descriptor >= 0) {
        size_t size = second_descriptor >= 0 ? sizeof descriptors : sizeof first_descriptor;
        struct cmsghdr header = {
            .cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};

        memcpy(space, &header, sizeof header);
        memcpy(space + CMSG_LEN(0), descriptors, size);
        message.msg_control = space;
        message.msg_controllen = CMSG_SPACE(size);
    }
    return sendmsg(channel, &message, MSG_DONTWAIT | MSG_NOSIGNAL) == sizeof request;
}

static Receipt end_with(Reply *reply, const char *reason)
{
    snprintf(reply->text, sizeof reply->text, "%s", reason);
    return RECEIPT_END;
}

Receipt channel_receive(int channel, Reply *reply)
{
    ssize_t size;
    int ends = 0;

    /*
     * ECONNRESET is reported once, ahead of any messages that the peer sent before it closed. So
     * may the end be, if the peer sends and closes while the kernel is in this very call.
     */
    do
        size = recv(channel, reply, sizeof *reply, MSG_DONTWAIT | MSG_TRUNC);
    while (size < 0 ? errno == EINTR || errno == ECONNRESET : size == 0 && ++ends < 2);

    if (size < 0 && errno == EAGAIN)
        return RECEIPT_NOTHING_YET;
    if (size <= 0)
        return end_with(reply, "the GPU service ended");
    if (size != sizeof *reply || reply->version != PROTOCOL_VERSION)
        return end_with(reply, OTHER_VERSION_REASON);
    reply->text[sizeof reply->text - 1] = '\0';
    return reply->kind == REPLY_BROKEN ? RECEIPT_END : RECEIPT_REPLY;
}

int64_t channel_clock_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}
