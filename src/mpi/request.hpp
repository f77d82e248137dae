#pragma once

#include "mpi/transfer.hpp"

namespace millrace::detail::mpi {

/// What an `MPI_Request` stands for. By itself, one send or receive.
class request : public pooled {
public:
    explicit request(communicator& in) noexcept : on(in) {}
    request(const request&) = delete;
    request& operator=(const request&) = delete;
    virtual ~request() = default;

    /// What there is to wait for, or null once it has completed.
    virtual transfer* unfinished() noexcept { return work.done() ? nullptr : &work; }

    /// Fills in the status once it has completed, and returns its error class.
    virtual int report(MPI_Status* status) {
        end_gathering(work);
        return work.report(status);
    }

    [[nodiscard]] virtual std::string cause() const { return work.cause(); }
    virtual void cancel() { work.cancel(); }
    virtual void start() { fail(MPI_ERR_REQUEST, "the request is not persistent"); }

    /// Ends it after its report: destroys it, or leaves it to be started again.
    virtual void retire(MPI_Request& handle) {
        handle = MPI_REQUEST_NULL;
        delete this;
    }

    void wait() noexcept {
        while (transfer* const part = unfinished()) {
            part->wait();
        }
    }

    ref<communicator> on;
    transfer work;
    bool active = true;
};

inline MPI_Request handle_of(request& made) noexcept {
    return reinterpret_cast<MPI_Request>(&made);
}

/// Makes a request, and hands it to the program once `start` has returned.
template <class Request = request, class Start>
void post(communicator& on, MPI_Request* handle, Start start) {
    MPI_Request& result = given(handle);
    auto made = std::make_unique<Request>(on);
    start(*made);
    result = handle_of(*made.release());
}

/// Runs the engine once for a caller that polls, and now and then offers its core to other ranks.
void poll_politely() noexcept;

/// Waits for the sends whose requests the program freed, and withdraws such receives.
void finish_freed_requests();

}  // namespace millrace::detail::mpi
