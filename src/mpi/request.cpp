#include "mpi/request.hpp"

#include <algorithm>
#include <mutex>
#include <thread>

// Waiting for requests, testing them and freeing them.

namespace millrace::detail::mpi {
namespace {

/// Null for `MPI_REQUEST_NULL` and for an inactive request, which count as complete.
request* active(MPI_Request handle) {
    if (is_predefined(handle)) {
        if (handle != MPI_REQUEST_NULL) {
            fail(MPI_ERR_REQUEST, "the handle is not a request, nor MPI_REQUEST_NULL");
        }
        return nullptr;
    }
    auto* found = reinterpret_cast<request*>(handle);
    return found->active ? found : nullptr;
}

request& request_of(MPI_Request handle) {
    if (is_predefined(handle)) {
        fail(MPI_ERR_REQUEST, "the request is null");
    }
    return *reinterpret_cast<request*>(handle);
}

void restart(MPI_Request handle) {
    request& found = request_of(handle);
    try {
        found.start();
    } catch (const failure& what) {
        throw failure_on(*found.on, what.code, what.what());
    }
}

bool is_complete(MPI_Request handle) {
    request* const found = active(handle);
    return found == nullptr || found->unfinished() == nullptr;
}

/// Whether `ready` holds, after one poll if at first it does not.
template <class Ready>
bool test(Ready ready) {
    if (ready()) {
        return true;
    }
    poll_politely();
    return ready();
}

/// Ends the requests of one call, and keeps the first failure until all have ended.
class harvest {
public:
    explicit harvest(MPI_Status* statuses) noexcept : statuses_(statuses) {}

    [[gnu::always_inline]] void take(MPI_Request& handle) {
        MPI_Status* const status = statuses_ != nullptr ? statuses_ + taken_ : nullptr;
        ++taken_;
        request* const found = active(handle);
        if (found == nullptr) {
            set_empty_status(status);
        } else if (found == live.sent) {
            end(static_cast<sent_request&>(*found), handle, status);
        } else if (found->plain) [[likely]] {
            found->work.wait();
            end(static_cast<plain_request&>(*found), handle, status);
        } else {
            found->wait();
            end(*found, handle, status);
        }
    }

    /// Describes a request that is complete, and leaves it active.
    void look_at(MPI_Request handle) {
        MPI_Status* const status = statuses_ != nullptr ? statuses_ + taken_ : nullptr;
        ++taken_;
        if (request* const found = active(handle); found == nullptr) {
            set_empty_status(status);
        } else if (const int code = found->report(status)) {
            note(*found, code);
        }
    }

    /// Leaves a request as it is, unfinished.
    void pass_over() {
        codes_.resize(++taken_, MPI_SUCCESS);
        codes_.back() = MPI_ERR_PENDING;
    }

    /// For a call that has one status, whose `MPI_ERROR` is not to be used.
    void finish_one() const {
        if (first_) [[unlikely]] {
            throw failure_on(*first_->on, first_->code, first_->what());
        }
    }

    void finish_many() const {
        if (!first_) [[likely]] {
            return;
        }
        for (std::size_t index = 0; index < taken_ && statuses_ != nullptr; ++index) {
            statuses_[index].MPI_ERROR = index < codes_.size() ? codes_[index] : MPI_SUCCESS;
        }
        throw failure_on(*first_->on, MPI_ERR_IN_STATUS, first_->what());
    }

    [[nodiscard]] bool met_death() const noexcept { return met_death_; }
    [[nodiscard]] int taken() const noexcept { return static_cast<int>(taken_); }

private:
    template <class Request>
    [[gnu::always_inline, gnu::flatten]] void end(Request& completed, MPI_Request& handle,
                                                  MPI_Status* status) {
        if (const int code = completed.report(status)) [[unlikely]] {
            note(completed, code);
        }
        completed.retire(handle);
    }

    [[gnu::noinline]] void note(const request& which, int code) {
        if (!first_) {
            first_.emplace(*which.on, code, which.cause());
        }
        codes_.resize(taken_, MPI_SUCCESS);
        codes_.back() = code;
        met_death_ = met_death_ || code == MPI_ERR_PROC_ABORTED;
    }

    MPI_Status* statuses_;
    std::size_t taken_ = 0;
    bool met_death_ = false;
    std::optional<failure_on> first_;
    std::vector<int> codes_;
};

void take_one(MPI_Request& handle, MPI_Status* status) {
    harvest ended(status);
    ended.take(handle);
    ended.finish_one();
}

void look_at_one(MPI_Request handle, MPI_Status* status) {
    harvest seen(status);
    seen.look_at(handle);
    seen.finish_one();
}

bool met_death(MPI_Request handle) {
    request* const found = active(handle);
    return found != nullptr && found->unfinished() == nullptr && found->lost_its_peer();
}

/// Waits for the first of `rest`, unless a later one meets a death: the rank that it waits on may
/// have stopped for the same reason. Returns whether it completed.
bool outlasts_deaths(std::span<MPI_Request> rest) {
    while (request_base* const part = active(rest.front())->unfinished()) {
        drive_until_any({&part, 1}, std::chrono::milliseconds(250));
        if (!part->done() && std::ranges::any_of(rest, met_death)) {
            return false;
        }
    }
    return true;
}

void take_all(std::span<MPI_Request> handles, MPI_Status* statuses) {
    harvest ended(statuses);
    bool given_up = false;
    for (MPI_Request& handle : handles) {
        request* const found = active(handle);
        // Where errors are fatal, a death ends the rank that this one waits on too.
        if (found != nullptr && !(found->plain && found->work.done()) && found != live.sent &&
            found->on->handler != MPI_ERRORS_ARE_FATAL && found->unfinished() != nullptr) {
            given_up =
                given_up || ended.met_death() || !outlasts_deaths(handles.subspan(ended.taken()));
            if (given_up) {
                ended.pass_over();
                continue;
            }
        }
        ended.take(handle);
    }
    ended.finish_many();
}

constexpr int none_yet = -1;

/// The first that is active and complete, `none_yet`, or `MPI_UNDEFINED` if none is active.
int first_complete(std::span<const MPI_Request> handles) {
    int otherwise = MPI_UNDEFINED;
    for (const MPI_Request& handle : handles) {
        if (request* const found = active(handle)) {
            if (found->unfinished() == nullptr) {
                return static_cast<int>(&handle - handles.data());
            }
            otherwise = none_yet;
        }
    }
    return otherwise;
}

int test_any(std::span<const MPI_Request> handles) {
    int first = none_yet;
    test([&] { return (first = first_complete(handles)) != none_yet; });
    return first;
}

int wait_any(std::span<MPI_Request> handles) {
    std::vector<request_base*> parts;
    for (;;) {
        if (const int first = first_complete(handles); first != none_yet) {
            return first;
        }
        parts.clear();
        parts.reserve(handles.size());
        for (MPI_Request handle : handles) {
            if (request* const found = active(handle)) {
                transfer* const part = found->unfinished();
                parts.push_back(part != nullptr ? part : &found->work);
            }
        }
        drive_until_any(parts, std::nullopt);
    }
}

void take_any(std::span<MPI_Request> handles, int first, int* index, MPI_Status* status) {
    given(index) = first != none_yet ? first : MPI_UNDEFINED;
    if (first >= 0) {
        take_one(handles[first], status);
    } else if (first == MPI_UNDEFINED) {
        set_empty_status(status);
    }
}

/// With constant handles it only looks at them.
template <class Handle>
void take_some(std::span<Handle> handles, int first, int* completed, int* indices,
               MPI_Status* statuses) {
    given(completed) = first != MPI_UNDEFINED ? 0 : MPI_UNDEFINED;
    harvest ended(statuses);
    for (int index = first; first >= 0 && index < std::ssize(handles); ++index) {
        if (active(handles[index]) != nullptr && is_complete(handles[index])) {
            (&given(indices))[ended.taken()] = index;
            if constexpr (std::is_const_v<Handle>) {
                ended.look_at(handles[index]);
            } else {
                ended.take(handles[index]);
            }
            *completed = ended.taken();
        }
    }
    ended.finish_many();
}

/// Requests that the program freed before they completed.
class orphanage {
public:
    static orphanage& get() {
        static auto* const only = new orphanage;  // Exit handlers may call MPI.
        return *only;
    }

    void adopt(request& freed) {
        std::unique_lock lock(mutex_);
        held_.push_back(&freed);
        if (held_.size() >= next_sweep_) {
            lock.unlock();
            sweep();
        }
    }

    /// Destroys those that have completed. That may call the program, and so holds no lock.
    void sweep() {
        std::unique_lock lock(mutex_);
        const auto ended = std::partition(held_.begin(), held_.end(),
                                          [](request* each) { return each->unfinished(); });
        const std::vector<std::unique_ptr<request>> going(ended, held_.end());
        held_.erase(ended, held_.end());
        next_sweep_ = 2 * held_.size();
        lock.unlock();
    }

    std::vector<request*> take_all() {
        const std::scoped_lock lock(mutex_);
        return std::exchange(held_, {});
    }

private:
    std::mutex mutex_;
    std::vector<request*> held_;
    std::size_t next_sweep_ = 0;
};

/// Its work is a receive that nothing matches, so that waits treat it like any other request, and
/// withdrawing that receive completes it and wakes them.
class generalized_request final : public request {
public:
    using request::request;
    generalized_request(const generalized_request&) = delete;
    generalized_request& operator=(const generalized_request&) = delete;
    ~generalized_request() override { release_once(); }

    int report(MPI_Status* status) override {
        MPI_Status ignored{};
        set_status(status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
        return query(extra, status != nullptr ? status : &ignored);
    }

    [[nodiscard]] std::string cause() const override { return "the query callback failed"; }

    void cancel() override {
        if (const int code = withdraw(extra, work.done() ? 1 : 0)) {
            fail(code, "the cancel callback failed");
        }
    }

    void retire(MPI_Request& handle) override {
        const int code = release_once();
        request::retire(handle);
        if (code != MPI_SUCCESS) {
            fail(code, "the free callback failed");
        }
    }

    MPI_Grequest_query_function* query = nullptr;
    MPI_Grequest_cancel_function* withdraw = nullptr;
    MPI_Grequest_free_function* release = nullptr;
    void* extra = nullptr;

private:
    int release_once() {
        return release != nullptr ? std::exchange(release, nullptr)(extra) : MPI_SUCCESS;
    }
};

}  // namespace

void poll_politely() noexcept {
    // With more ranks than cores, the rank that this one waits for may need this core.
    constexpr unsigned polls_per_yield = 256;
    thread_local unsigned polls = 0;
    if (++polls % polls_per_yield == 0) {
        std::this_thread::yield();
    }
    drive_once(*live.engine);
}

void finish_freed_requests() {
    for (request* each : orphanage::get().take_all()) {
        if (each->work.sends()) {
            each->work.wait();
        }
        each->work.cancel();
        each->wait();
        delete each;
    }
}

MPI_FUNCTION(MPI_Wait)(MPI_Request* request, MPI_Status* status) {
    return guarded(MPI_COMM_SELF, [&] { take_one(given(request), status); });
}

MPI_FUNCTION(MPI_Waitall)(int count, MPI_Request requests[], MPI_Status* statuses) {
    return guarded(MPI_COMM_SELF, [&] { take_all(given(requests, count), statuses); });
}

MPI_FUNCTION(MPI_Waitany)(int count, MPI_Request requests[], int* index, MPI_Status* status) {
    return guarded(MPI_COMM_SELF, [&] {
        const auto handles = given(requests, count);
        take_any(handles, wait_any(handles), index, status);
    });
}

MPI_FUNCTION(MPI_Waitsome)(int count, MPI_Request requests[], int* completed, int indices[],
                           MPI_Status* statuses) {
    return guarded(MPI_COMM_SELF, [&] {
        const auto handles = given(requests, count);
        take_some(handles, wait_any(handles), completed, indices, statuses);
    });
}

MPI_FUNCTION(MPI_Test)(MPI_Request* request, int* flag, MPI_Status* status) {
    return guarded(MPI_COMM_SELF, [&] {
        given(flag) = test([&] { return is_complete(given(request)); });
        if (*flag != 0) {
            take_one(*request, status);
        }
    });
}

MPI_FUNCTION(MPI_Testall)(int count, MPI_Request requests[], int* flag, MPI_Status* statuses) {
    return guarded(MPI_COMM_SELF, [&] {
        const auto handles = given(requests, count);
        given(flag) = test([&] { return std::ranges::all_of(handles, is_complete); });
        if (*flag != 0) {
            take_all(handles, statuses);
        }
    });
}

MPI_FUNCTION(MPI_Testany)(int count, MPI_Request requests[], int* index, int* flag,
                          MPI_Status* status) {
    return guarded(MPI_COMM_SELF, [&] {
        const auto handles = given(requests, count);
        const int first = test_any(handles);
        given(flag) = first != none_yet;
        take_any(handles, first, index, status);
    });
}

MPI_FUNCTION(MPI_Testsome)(int count, MPI_Request requests[], int* completed, int indices[],
                           MPI_Status* statuses) {
    return guarded(MPI_COMM_SELF, [&] {
        const auto handles = given(requests, count);
        take_some(handles, test_any(handles), completed, indices, statuses);
    });
}

MPI_FUNCTION(MPI_Start)(MPI_Request* request) {
    return guarded(MPI_COMM_SELF, [&] { restart(given(request)); });
}

MPI_FUNCTION(MPI_Startall)(int count, MPI_Request requests[]) {
    return guarded(MPI_COMM_SELF, [&] { std::ranges::for_each(given(requests, count), restart); });
}

MPI_FUNCTION(MPI_Request_get_status)(MPI_Request request, int* flag, MPI_Status* status) {
    return guarded(MPI_COMM_SELF, [&] {
        given(flag) = test([&] { return is_complete(request); });
        if (*flag != 0) {
            look_at_one(request, status);
        }
    });
}

MPI_FUNCTION(MPI_Request_get_status_all)(int count, const MPI_Request requests[], int* flag,
                                         MPI_Status* statuses) {
    return guarded(MPI_COMM_SELF, [&] {
        const auto handles = given(requests, count);
        given(flag) = test([&] { return std::ranges::all_of(handles, is_complete); });
        harvest seen(statuses);
        for (MPI_Request handle : handles.first(*flag != 0 ? handles.size() : 0)) {
            seen.look_at(handle);
        }
        seen.finish_many();
    });
}

MPI_FUNCTION(MPI_Request_get_status_any)(int count, const MPI_Request requests[], int* index,
                                         int* flag, MPI_Status* status) {
    return guarded(MPI_COMM_SELF, [&] {
        const auto handles = given(requests, count);
        const int first = test_any(handles);
        given(flag) = first != none_yet;
        given(index) = first != none_yet ? first : MPI_UNDEFINED;
        if (first != none_yet) {
            look_at_one(first >= 0 ? handles[first] : MPI_REQUEST_NULL, status);
        }
    });
}

MPI_FUNCTION(MPI_Request_get_status_some)(int count, const MPI_Request requests[], int* completed,
                                          int indices[], MPI_Status* statuses) {
    return guarded(MPI_COMM_SELF, [&] {
        const auto handles = given(requests, count);
        take_some(handles, test_any(handles), completed, indices, statuses);
    });
}

MPI_FUNCTION(MPI_Request_free)(MPI_Request* request) {
    return guarded(MPI_COMM_SELF, [&] {
        auto& found = request_of(given(request));
        if (found.unfinished() != nullptr) {
            orphanage::get().adopt(found);
        } else if (&found != live.sent) {
            delete &found;
        }
        *request = MPI_REQUEST_NULL;
    });
}

MPI_FUNCTION(MPI_Cancel)(MPI_Request* request) {
    return guarded(MPI_COMM_SELF, [&] { request_of(given(request)).cancel(); });
}

MPI_FUNCTION(MPI_Grequest_start)(MPI_Grequest_query_function* query,
                                 MPI_Grequest_free_function* release,
                                 MPI_Grequest_cancel_function* cancel, void* extra,
                                 MPI_Request* request) {
    return guarded(MPI_COMM_SELF, [&] {
        post<generalized_request>(communicator_of(MPI_COMM_SELF), request, [&](auto& made) {
            made.query = &given(query);
            made.withdraw = &given(cancel);
            made.release = &given(release);
            made.extra = extra;
            live.alone->receive(made.work.begin(), 0, private_tag(), detail::segments(), {});
        });
    });
}

MPI_FUNCTION(MPI_Grequest_complete)(MPI_Request request) {
    return guarded(MPI_COMM_SELF, [&] {
        auto* const found = dynamic_cast<generalized_request*>(&request_of(request));
        if (found == nullptr) {
            fail(MPI_ERR_REQUEST, "the request is not from MPI_Grequest_start");
        }
        found->work.cancel();
        orphanage::get().sweep();
    });
}

}  // namespace millrace::detail::mpi
