// Start-up under a launcher that speaks PMIx. The library is loaded here, so that a program does
// not need it elsewhere. Only its functions are used: its macros differ from version to version.

#include <dlfcn.h>
#include <pmix.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>

#include "base/blocked_signals.hpp"
#include "group/job_socket.hpp"
#include "group/launcher.hpp"

namespace millrace::detail {
namespace {

using namespace std::chrono_literals;

/// After a timeout, how long the launcher has to say which ranks did arrive.
constexpr auto time_for_roll_call = 2s;

/// This process's one connection to the launcher. PMIx cannot reliably start twice, and `mpirun`
/// fails a job whose ranks do not finish with it, so it lasts until the process exits.
class pmix_session {
public:
    pmix_session() : problem(load() ? start() : missing()) {}
    pmix_session(const pmix_session&) = delete;
    pmix_session& operator=(const pmix_session&) = delete;

    ~pmix_session() {
        if (!problem && ::getpid() == process_) {
            finalize_(nullptr, 0);
        }
    }

    [[nodiscard]] pmix_proc_t process(pmix_rank_t rank) const noexcept {
        pmix_proc_t named = self;
        named.rank = rank;
        return named;
    }

    /// Calls `use` with the value, if there is one.
    template <class Use>
    pmix_status_t look_up(pmix_rank_t rank, const char* key, Use use) const {
        const pmix_proc_t whose = process(rank);
        pmix_value_t* found = nullptr;
        const pmix_status_t status = get_(&whose, key, nullptr, 0, &found);
        if (status == PMIX_SUCCESS) {
            const std::unique_ptr<void, void (*)(void*)> value(found, std::free);
            const std::unique_ptr<void, void (*)(void*)> text(
                found->type == PMIX_STRING ? found->data.string : nullptr, std::free);
            use(*found);
        }
        return status;
    }

    [[nodiscard]] error_code failure(std::string_view doing, pmix_status_t status) const {
        return make_error(error::startup_failed, "PMIx failed while ", doing, ": ",
                          describe_(status));
    }

    decltype(&PMIx_Put) put = nullptr;
    decltype(&PMIx_Commit) commit = nullptr;
    decltype(&PMIx_Fence_nb) fence = nullptr;
    decltype(&PMIx_Get_nb) get_later = nullptr;
    pmix_proc_t self{};
    std::atomic<int> exchanges{0};

private:
    bool load() noexcept {
        // Its plug-ins look for its symbols globally.
        constexpr int mode = RTLD_NOW | RTLD_GLOBAL;
        void* library = ::dlopen("libpmix.so.2", mode);
        if (library == nullptr) {
            library = ::dlopen(MILLRACE_PMIX_FOLDER "/libpmix.so.2", mode);
        }
        const auto find = [library]<class Function>(Function& into, const char* name) {
            into = reinterpret_cast<Function>(::dlsym(library, name));
            return into != nullptr;
        };
        return library != nullptr && find(init_, "PMIx_Init") && find(finalize_, "PMIx_Finalize") &&
               find(get_, "PMIx_Get") && find(describe_, "PMIx_Error_string") &&
               find(put, "PMIx_Put") && find(commit, "PMIx_Commit") &&
               find(fence, "PMIx_Fence_nb") && find(get_later, "PMIx_Get_nb");
    }

    static error_code missing() {
        const char* const why = ::dlerror();  // NOLINT(concurrency-mt-unsafe): it is per thread.
        return make_error(error::startup_failed,
                          "the launcher speaks PMIx, but libpmix.so.2 cannot be loaded (",
                          why != nullptr ? why : "", "); install it, or add it to LD_LIBRARY_PATH");
    }

    error_code start() {
        const blocked_signals inherited;  // By the thread that PMIx starts.
        const pmix_status_t status = init_(&self, nullptr, 0);
        return status == PMIX_SUCCESS
                   ? error_code{}
                   : failure("reaching the launcher that PMIX_NAMESPACE comes from", status);
    }

    decltype(&PMIx_Init) init_ = nullptr;
    decltype(&PMIx_Finalize) finalize_ = nullptr;
    decltype(&PMIx_Get) get_ = nullptr;
    decltype(&PMIx_Error_string) describe_ = nullptr;
    pid_t process_ = ::getpid();

public:
    const error_code problem;  ///< Last, since its initialiser sets the rest.
};

/// A call that PMIx answers on its own thread, perhaps long after the caller has given up. It holds
/// the call's arguments, which PMIx does not copy.
class pmix_call {
public:
    pmix_proc_t whom{};
    pmix_info_t option{};
    std::string key;

    /// `begin` takes the callback's argument.
    template <class Begin>
    static void start(const std::shared_ptr<pmix_call>& call, Begin begin) {
        call->keep_ = call;
        if (const pmix_status_t status = begin(call.get()); status != PMIX_SUCCESS) {
            on_answer(status == PMIX_OPERATION_SUCCEEDED ? PMIX_SUCCESS : status, call.get());
        }
    }

    static void on_answer(pmix_status_t status, void* argument) noexcept {
        const auto call = std::move(static_cast<pmix_call*>(argument)->keep_);
        const std::scoped_lock lock(call->mutex_);
        call->status_ = status;
        call->answered_.notify_one();
    }

    static void on_value(pmix_status_t status, pmix_value_t* /*value*/, void* argument) noexcept {
        on_answer(status, argument);
    }

    pmix_status_t wait(time_point deadline) {
        std::unique_lock lock(mutex_);
        answered_.wait_until(lock, deadline, [this] { return status_.has_value(); });
        return status_.value_or(PMIX_ERR_TIMEOUT);
    }

private:
    std::shared_ptr<pmix_call> keep_;
    std::mutex mutex_;
    std::condition_variable answered_;
    std::optional<pmix_status_t> status_;
};

class pmix_launcher final : public launcher {
public:
    pmix_launcher(pmix_session& session, const settings& limits)
        : pmix_(session), limits_(limits) {}

    error_code convene() override { return {}; }

    std::vector<std::string> exchange(const std::string& card, error_code& ec) override {
        const std::string key = concat("millrace.card.", ++pmix_.exchanges);
        if (const pmix_status_t status = publish(key, card); status != PMIX_SUCCESS) {
            ec = pmix_.failure("publishing this rank's address", status);
        } else {
            ec = await_all(key);
        }
        std::vector<std::string> cards(size);
        for (int each = 0; each < size && !ec; ++each) {
            const pmix_status_t status =
                pmix_.look_up(each, key.c_str(), [&](const pmix_value_t& value) {
                    cards[each] = value.type == PMIX_STRING && value.data.string != nullptr
                                      ? value.data.string
                                      : "";
                });
            if (status != PMIX_SUCCESS) {
                ec = pmix_.failure(concat("fetching the address of rank ", each), status);
            }
        }
        return cards;
    }

private:
    [[nodiscard]] pmix_status_t publish(const std::string& key, std::string card) const {
        pmix_value_t value{};
        value.type = PMIX_STRING;
        value.data.string = card.data();
        const pmix_status_t status = pmix_.put(PMIX_GLOBAL, key.c_str(), &value);
        return status == PMIX_SUCCESS ? pmix_.commit() : status;
    }

    error_code await_all(const std::string& key) {
        const auto call = std::make_shared<pmix_call>();
        call->whom = pmix_.process(PMIX_RANK_WILDCARD);
        std::ranges::copy(std::string_view(PMIX_COLLECT_DATA), std::begin(call->option.key));
        call->option.value.type = PMIX_BOOL;
        call->option.value.data.flag = true;
        pmix_call::start(call, [&](void* argument) {
            return pmix_.fence(&call->whom, 1, &call->option, 1, pmix_call::on_answer, argument);
        });
        const pmix_status_t status = call->wait(startup_deadline(limits_));
        if (status == PMIX_SUCCESS) {
            return {};
        }
        const std::vector<int> missing = call_roll(key);
        if (missing.empty()) {
            return pmix_.failure("waiting for the other ranks", status);
        }
        return status == PMIX_ERR_TIMEOUT
                   ? make_error(error::startup_failed,
                                absence_of(missing, format_duration(limits_.startup_timeout)))
                   : pmix_.failure(concat("waiting for ", name_ranks(missing)), status);
    }

    /// The ranks that have not published `key`.
    std::vector<int> call_roll(const std::string& key) {
        std::vector<std::shared_ptr<pmix_call>> calls;
        for (int each = 0; each < size; ++each) {
            const auto& call = calls.emplace_back(std::make_shared<pmix_call>());
            call->whom = pmix_.process(each);
            call->key = key;
            pmix_call::start(call, [&](void* argument) {
                return pmix_.get_later(&call->whom, call->key.c_str(), nullptr, 0,
                                       pmix_call::on_value, argument);
            });
        }
        const time_point deadline = core::deadline_after(time_for_roll_call);
        std::vector<int> missing;
        for (int each = 0; each < size; ++each) {
            if (calls[each]->wait(deadline) != PMIX_SUCCESS && each != rank) {
                missing.push_back(each);
            }
        }
        return missing;
    }

    pmix_session& pmix_;
    const settings& limits_;
};

}  // namespace

std::unique_ptr<launcher> join_pmix(const settings& limits, error_code& ec) {
    static pmix_session session;
    ec = session.problem;
    if (ec) {
        return nullptr;
    }
    const auto count = [](const char* key) {
        int number = 0;
        session.look_up(PMIX_RANK_WILDCARD, key, [&number](const pmix_value_t& value) {
            number = value.type == PMIX_UINT32 ? static_cast<int>(value.data.uint32) : 0;
        });
        return number;
    };
    auto made = std::make_unique<pmix_launcher>(session, limits);
    made->rank = static_cast<int>(session.self.rank);
    made->size = count(PMIX_JOB_SIZE);
    if (made->rank < 0 || made->rank >= made->size) {
        ec = make_error(error::startup_failed, "PMIx says that this is rank ", made->rank,
                        " of a job of ", made->size);
    }
    return made;
}

}  // namespace millrace::detail
