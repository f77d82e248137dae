#include "mpi/buffered.hpp"

#include <list>
#include <mutex>

// The attached buffer sets how much may wait, but the copies are on the heap. They therefore never
// fragment it, and it may be in any kind of memory.

namespace millrace::detail::mpi {
namespace {

struct buffered_send {
    buffered_send(communicator& in, std::size_t bytes) noexcept : on(in), size(bytes) {}

    ref<communicator> on;
    std::size_t size;
    transfer work;
};

using send_list = std::list<buffered_send, block_allocator<buffered_send>>;

struct attachment {
    static attachment& get() {
        static auto* const only = new attachment;  // Exit handlers may call MPI.
        return *only;
    }

    [[nodiscard]] bool has_room_for(std::size_t bytes) const noexcept {
        return address == MPI_BUFFER_AUTOMATIC || used + bytes <= static_cast<std::size_t>(size);
    }

    void sweep() {
        waiting.remove_if([this](const buffered_send& each) {
            const bool done = each.work.done();
            used -= done ? each.size : 0;
            return done;
        });
        next_sweep = 2 * waiting.size();
    }

    std::mutex mutex;
    bool attached = false;
    void* address = nullptr;
    int size = 0;
    std::size_t used = 0;
    send_list waiting;
    std::size_t next_sweep = 0;
};

}  // namespace

void send_buffered(const envelope& to, const buffer& data) {
    if (to.peer == MPI_PROC_NULL) {
        return;
    }
    attachment& space = attachment::get();
    const std::scoped_lock lock(space.mutex);
    if (!space.has_room_for(data.size) || space.waiting.size() > space.next_sweep) {
        drive_once(*live.engine);
        space.sweep();
    }
    if (!space.attached || !space.has_room_for(data.size)) {
        fail(MPI_ERR_BUFFER, "a buffered send needs ", data.size, " bytes, and ", space.used,
             " of ", space.size, " are in use; give MPI_Buffer_attach more");
    }
    send_list added;
    transfer& work = added.emplace_back(to.on, data.size).work;
    work.send(to, data, {.memory = memory_hint::host}, payload::form::copy);
    if (work.done()) {
        work.finish(MPI_STATUS_IGNORE);
    } else {
        space.waiting.splice(space.waiting.end(), added);
        space.used += data.size;
    }
}

// A send that fails after its call has returned has nobody to tell. Its peer is dead, which the
// next call that depends on that rank reports.
void finish_buffered_sends() {
    attachment& space = attachment::get();
    std::unique_lock lock(space.mutex);
    send_list going = std::exchange(space.waiting, {});
    space.used = 0;
    lock.unlock();
    for (buffered_send& each : going) {
        each.work.wait();
    }
}

MPI_FUNCTION(MPI_Buffer_attach)(void* buffer, int size) {
    return guarded(MPI_COMM_SELF, [&] {
        attachment& space = attachment::get();
        const std::scoped_lock lock(space.mutex);
        if (space.attached) {
            fail(MPI_ERR_BUFFER, "a buffer is attached already");
        }
        if (size < 0 && buffer != MPI_BUFFER_AUTOMATIC) {
            fail(MPI_ERR_ARG, "the size is ", size);
        }
        space.attached = true;
        space.address = buffer;
        space.size = buffer != MPI_BUFFER_AUTOMATIC ? size : 0;
    });
}

MPI_FUNCTION(MPI_Buffer_detach)(void* buffer, int* size) {
    return guarded(MPI_COMM_SELF, [&] {
        finish_buffered_sends();
        attachment& space = attachment::get();
        const std::scoped_lock lock(space.mutex);
        std::memcpy(&given(static_cast<std::byte*>(buffer)), &space.address, sizeof space.address);
        given(size) = std::exchange(space.size, 0);
        space.address = nullptr;
        space.attached = false;
    });
}

MPI_FUNCTION(MPI_Buffer_flush)() {
    return guarded(MPI_COMM_SELF, finish_buffered_sends);
}

}  // namespace millrace::detail::mpi
