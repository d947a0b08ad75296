/*
 * split_exec_device: the GPU service, the one process that uses the GPU for a whole cluster.
 *
 * The main thread answers the supervisor on standard input, and ends the process when that closes.
 * Each connection has a thread, from a leader/followers pool, and a loader thread uploads offered
 * columns in the background.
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
constexpr int MAX_IDLE_THREADS = 32;

static std::atomic<int> idle_threads;

static bool peer_is_our_user(int channel)
{
    ucred peer = {};
    socklen_t size = sizeof peer;

    return getsockopt(channel, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

static void accept_connections(int listener);

static bool start_acceptor(int listener)
{
    idle_threads++;
    try {
        std::thread(accept_connections, listener).detach();
        return true;
    } catch (const std::system_error &) {
        idle_threads--;
        return false;
    }
}

/* Some thread always accepts. If none could start, the backend sees a close and uses the CPU. */
static void accept_connections(int listener)
{
    for (;;) {
        Descriptor channel(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));

        if (channel.number() < 0) {
            std::this_thread::sleep_for(ACCEPT_PAUSE);
            continue;
        }
        if ((--idle_threads > 0 || start_acceptor(listener)) && peer_is_our_user(channel.number()))
            serve_connection(channel.number());
        if (idle_threads >= MAX_IDLE_THREADS)
            return;
        idle_threads++;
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
    /* With CUDA's default of 8 hardware queues, one query's launch may wait behind another's. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    open_card();
    card.release_memory = release_some_memory;
    set_memory_limit(start.request.limit);
    std::thread(load_columns).detach();
    if (!start_acceptor(start.descriptors[0].number()))
        throw CardError("the GPU service could not start a thread");
    send_report(STDIN_FILENO);
    while (std::optional<Packet> packet = receive_packet(STDIN_FILENO)) {
        set_memory_limit(packet->request.limit);
        tidy_kept_tables();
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
