#include "mpi/errors.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/system/system_error.hpp>
#include <cstdio>

#include "mpi/communicator.hpp"

namespace millrace::detail::mpi {
namespace {

struct error_class {
    int code;
    const char* text;
};

/// The classes that this library raises.
constexpr auto classes = std::to_array<error_class>({
    {MPI_SUCCESS, "MPI_SUCCESS: no error"},
    {MPI_ERR_BUFFER, "MPI_ERR_BUFFER: invalid buffer"},
    {MPI_ERR_COUNT, "MPI_ERR_COUNT: invalid count"},
    {MPI_ERR_TYPE, "MPI_ERR_TYPE: invalid datatype"},
    {MPI_ERR_TAG, "MPI_ERR_TAG: invalid tag"},
    {MPI_ERR_COMM, "MPI_ERR_COMM: invalid communicator"},
    {MPI_ERR_RANK, "MPI_ERR_RANK: invalid rank"},
    {MPI_ERR_REQUEST, "MPI_ERR_REQUEST: invalid request"},
    {MPI_ERR_ROOT, "MPI_ERR_ROOT: invalid root"},
    {MPI_ERR_GROUP, "MPI_ERR_GROUP: invalid group"},
    {MPI_ERR_OP, "MPI_ERR_OP: invalid operation"},
    {MPI_ERR_TOPOLOGY, "MPI_ERR_TOPOLOGY: invalid topology"},
    {MPI_ERR_DIMS, "MPI_ERR_DIMS: invalid dimensions"},
    {MPI_ERR_ARG, "MPI_ERR_ARG: invalid argument"},
    {MPI_ERR_UNKNOWN, "MPI_ERR_UNKNOWN: unknown error"},
    {MPI_ERR_TRUNCATE, "MPI_ERR_TRUNCATE: message truncated"},
    {MPI_ERR_OTHER, "MPI_ERR_OTHER: the call failed"},
    {MPI_ERR_INTERN, "MPI_ERR_INTERN: internal error"},
    {MPI_ERR_PENDING, "MPI_ERR_PENDING: the request is pending"},
    {MPI_ERR_IN_STATUS, "MPI_ERR_IN_STATUS: a request failed"},
    {MPI_ERR_BASE, "MPI_ERR_BASE: invalid base address"},
    {MPI_ERR_INFO_KEY, "MPI_ERR_INFO_KEY: invalid info key"},
    {MPI_ERR_INFO_NOKEY, "MPI_ERR_INFO_NOKEY: no such info key"},
    {MPI_ERR_INFO_VALUE, "MPI_ERR_INFO_VALUE: invalid info value"},
    {MPI_ERR_INFO, "MPI_ERR_INFO: invalid info object"},
    {MPI_ERR_KEYVAL, "MPI_ERR_KEYVAL: invalid attribute key"},
    {MPI_ERR_NO_MEM, "MPI_ERR_NO_MEM: out of memory"},
    {MPI_ERR_SIZE, "MPI_ERR_SIZE: invalid size"},
    {MPI_ERR_UNSUPPORTED_OPERATION, "MPI_ERR_UNSUPPORTED_OPERATION: not supported"},
    {MPI_ERR_PROC_ABORTED, "MPI_ERR_PROC_ABORTED: a rank has died"},
    {MPI_ERR_VALUE_TOO_LARGE, "MPI_ERR_VALUE_TOO_LARGE: value too large"},
    {MPI_ERR_ERRHANDLER, "MPI_ERR_ERRHANDLER: invalid error handler"},
});

/// A code is just its class, so `MPI_Error_string` finds the cause here.
thread_local struct {
    int code = MPI_SUCCESS;
    std::array<char, MPI_MAX_ERROR_STRING> cause{};
} latest;

std::string describe(int code) {
    const auto* found = std::ranges::find(classes, code, &error_class::code);
    return found != classes.end() ? found->text : concat("MPI error class ", code);
}

void require_code(int code) {
    if (code < 0 || code > MPI_ERR_ABI) {
        fail(MPI_ERR_ARG, code, " is not an error code");
    }
}

/// The other ranks see this one die, and the launcher sees its status.
[[noreturn]] void end_process(const char* function, std::string_view cause, int status) {
    const std::string line =
        concat("millrace: ", function + 1,  // Without the P of its profiling name.
               live.rank >= 0 ? concat(" on rank ", live.rank) : "", ": ", cause, '\n');
    std::fflush(nullptr);
    std::fputs(line.c_str(), stderr);
    std::fflush(stderr);
    _exit(status);
}

int raise(const communicator* on, int code, const char* cause, const char* function) {
    MPI_Errhandler handler = on != nullptr ? on->handler.load() : MPI_ERRORS_ARE_FATAL;
    if (handler == MPI_ERRORS_ARE_FATAL || handler == MPI_ERRORS_ABORT) {
        end_process(function, concat(describe(code), ": ", cause), code % 256 != 0 ? code : 1);
    }
    latest.code = code;
    copy_text(cause, latest.cause.data(), MPI_MAX_ERROR_STRING);
    if (handler != MPI_ERRORS_RETURN) {
        MPI_Comm handle = on->handle;
        int passed = code;
        reinterpret_cast<MPI_Comm_errhandler_function*>(handler)(&handle, &passed);
    }
    return code;
}

void require_handler(MPI_Errhandler handler) {
    if (is_predefined(handler) && handler != MPI_ERRORS_ARE_FATAL && handler != MPI_ERRORS_ABORT &&
        handler != MPI_ERRORS_RETURN) {
        fail(MPI_ERR_ERRHANDLER, "the error handler is null");
    }
}

}  // namespace

int class_of(const error_code& ec) noexcept {
    if (ec == error::truncated) {
        return MPI_ERR_TRUNCATE;
    }
    if (ec == error::peer_lost) {
        return MPI_ERR_PROC_ABORTED;
    }
    if (ec == error::out_of_resources || ec == error::cannot_pin) {
        return MPI_ERR_NO_MEM;
    }
    return ec == error::invalid_argument ? MPI_ERR_ARG : MPI_ERR_OTHER;
}

void fail_with(const error_code& ec) {
    throw failure(class_of(ec), ec.message());
}

int copy_text(std::string_view text, char* to, int room) {
    const std::size_t length = text.copy(&given(to), room - 1);
    to[length] = '\0';
    return static_cast<int>(length);
}

int raise_current(MPI_Comm on, const char* function) {
    const communicator* found = find_communicator(on);
    found = found != nullptr ? found : live.self;
    try {
        throw;
    } catch (const failure_on& what) {
        return raise(what.on.get(), what.code, what.what(), function);
    } catch (const failure& what) {
        return raise(found, what.code, what.what(), function);
    } catch (const boost::system::system_error& what) {
        return raise(found, class_of(what.code()), what.code().message().c_str(), function);
    } catch (const std::bad_alloc&) {
        return raise(found, MPI_ERR_NO_MEM, "an allocation failed", function);
    } catch (const std::exception& what) {
        return raise(found, MPI_ERR_OTHER, what.what(), function);
    }
}

MPI_FUNCTION(MPI_Abort)(MPI_Comm /*comm*/, int code) {
    end_process(__func__, concat("the program gave the code ", code),
                code % 256 != 0 ? code : 1);  // A launcher ends a job only for a failure.
}

MPI_FUNCTION(MPI_Error_class)(int code, int* result) {
    return guarded(MPI_COMM_SELF, [&] {
        require_code(code);
        given(result) = code;
    });
}

MPI_FUNCTION(MPI_Error_string)(int code, char* text, int* length) {
    return guarded(MPI_COMM_SELF, [&] {
        require_code(code);
        const bool has_cause = code == latest.code && code != MPI_SUCCESS;
        given(length) = copy_text(
            has_cause ? concat(describe(code), ": ", latest.cause.data()) : describe(code), text,
            MPI_MAX_ERROR_STRING);
    });
}

// The handle is the function's address, so there is nothing to free.
MPI_FUNCTION(MPI_Comm_create_errhandler)
(MPI_Comm_errhandler_function* function, MPI_Errhandler* handler) {
    return guarded(MPI_COMM_SELF,
                   [&] { given(handler) = reinterpret_cast<MPI_Errhandler>(&given(function)); });
}

MPI_FUNCTION(MPI_Errhandler_free)(MPI_Errhandler* handler) {
    return guarded(MPI_COMM_SELF, [&] {
        require_handler(given(handler));
        *handler = MPI_ERRHANDLER_NULL;
    });
}

MPI_FUNCTION(MPI_Comm_set_errhandler)(MPI_Comm comm, MPI_Errhandler handler) {
    return guarded(comm, [&] {
        require_handler(handler);
        communicator_of(comm).handler = handler;
    });
}

MPI_FUNCTION(MPI_Comm_get_errhandler)(MPI_Comm comm, MPI_Errhandler* handler) {
    return guarded(comm, [&] { given(handler) = communicator_of(comm).handler; });
}

MPI_FUNCTION(MPI_Comm_call_errhandler)(MPI_Comm comm, int code) {
    const char* const function = __func__;
    return guarded(comm,
                   [&] { raise(&communicator_of(comm), code, "the program raised it", function); });
}

}  // namespace millrace::detail::mpi
