/*
 * split_exec_device: the GPU service, the one process that uses the GPU for a whole cluster.
 *
 * The main thread answers the supervisor on standard input, and ends the process when that closes.
 * Each connection has a thread, and a loader thread uploads offered columns in the background.
 */
#include <chrono>
#include <cstdio>
#include <string_view>
#include <system_error>
#include <thread>

#include <sys/socket.h>
#include <unistd.h>

#include "service/compiler.h"
#include "service/connection.h"
#include "service/residency.h"

/* After a failure to accept, which is for want of descriptors or memory. */
constexpr std::chrono::milliseconds ACCEPT_PAUSE(10);

static bool peer_is_our_user(int channel)
{
    ucred peer = {};
    socklen_t size = sizeof peer;

    return getsockopt(channel, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

static void accept_connections(int listener)
{
    for (;;) {
        Descriptor channel(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));

        try {
            if (channel.number() < 0)
                std::this_thread::sleep_for(ACCEPT_PAUSE);
            else if (peer_is_our_user(channel.number()))
                std::thread([own = std::move(channel)] {
                    serve_connection(own.number());
                }).detach();
        } catch (const std::system_error &) {
            /* No thread could start. The backend sees the connection close, and uses the CPU. */
            continue;
        }
    }
}

static void load_columns()
{
    try {
        residency.run_loader();
    } catch (const std::exception &error) {
        end_process(error.what());
    }
}

static void serve(const Packet &start)
{
    require(start.request.kind == REQUEST_START && start.descriptors[0].number() >= 0, "start");
    if (start.descriptors[1].number() >= 0)
        map_cache(start.descriptors[1]);
    open_card();
    card.release_memory = [] { return residency.evict_some(); };
    set_memory_limit(start.request.limit);
    std::thread(load_columns).detach();
    std::thread(accept_connections, start.descriptors[0].number()).detach();
    send_report(STDIN_FILENO);
    while (std::optional<Packet> packet = receive_packet(STDIN_FILENO)) {
        set_memory_limit(packet->request.limit);
        send_report(STDIN_FILENO);
    }
    /* Other threads are still at work, so no destructor may run. */
    _exit(EXIT_SUCCESS);
}

int main(int count, char **arguments)
{
    if (count == 3 && std::string_view(arguments[1]) == "--compile")
        return compile_standard_input(arguments[2]);
    try {
        if (std::optional<Packet> start = receive_packet(STDIN_FILENO))
            serve(*start);
    } catch (const std::exception &error) {
        end_process(error.what());
    }
    fputs("This is split_exec's GPU service. PostgreSQL starts it when split_exec is in "
          "shared_preload_libraries.\n",
          stderr);
    return EXIT_FAILURE;
}
