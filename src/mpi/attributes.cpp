#include <algorithm>
#include <climits>
#include <map>
#include <mutex>

#include "mpi/communicator.hpp"

namespace millrace::detail::mpi {

struct keyval {
    MPI_Comm_copy_attr_function* copy;
    MPI_Comm_delete_attr_function* release;
    void* extra;
};

namespace {

struct key_table {
    static key_table& get() {
        static auto* const only = new key_table;  // Exit handlers may call MPI.
        return *only;
    }

    /// Guards every communicator's attributes too. It is never held across a callback.
    std::mutex mutex;
    std::map<int, std::shared_ptr<const keyval>> keys;
    int next = 1024;  ///< Past the predefined keys.
};

std::scoped_lock<std::mutex> lock_keys() {
    return std::scoped_lock(key_table::get().mutex);
}

std::shared_ptr<const keyval> callbacks_of(int key) {
    const auto lock = lock_keys();
    const auto found = key_table::get().keys.find(key);
    if (found == key_table::get().keys.end()) {
        fail(MPI_ERR_KEYVAL, key, " is not a key from MPI_Comm_create_keyval");
    }
    return found->second;
}

std::vector<attribute> attributes_of(const communicator& on) {
    const auto lock = lock_keys();
    return on.attributes;
}

std::optional<attribute> find_attribute(const communicator& on, int key) {
    const auto lock = lock_keys();
    const auto found = std::ranges::find(on.attributes, key, &attribute::key);
    return found != on.attributes.end() ? std::optional(*found) : std::nullopt;
}

void add_attribute(communicator& on, attribute added) {
    const auto lock = lock_keys();
    on.attributes.push_back(std::move(added));
}

void delete_attribute(communicator& on, int key) {
    const std::optional<attribute> old = find_attribute(on, key);
    if (old && old->callbacks->release != nullptr) {
        if (const int code =
                old->callbacks->release(on.handle, key, old->value, old->callbacks->extra)) {
            fail(code, "the delete callback of an attribute failed");
        }
    }
    const auto lock = lock_keys();
    std::erase_if(on.attributes, [key](const attribute& each) { return each.key == key; });
}

/// Null for a key that is predefined but has no value.
std::optional<int*> predefined_value(int key) noexcept {
    static int tag_bound = INT_MAX;
    static int io = MPI_ANY_SOURCE;
    static int host = MPI_PROC_NULL;
    static int global_time = 0;
    static int last_code = MPI_ERR_LASTCODE;
    switch (key) {
        case MPI_TAG_UB:
            return &tag_bound;
        case MPI_IO:
            return &io;
        case MPI_HOST:
            return &host;
        case MPI_WTIME_IS_GLOBAL:
            return &global_time;
        case MPI_LASTUSEDCODE:
            return &last_code;
        case MPI_APPNUM:
        case MPI_UNIVERSE_SIZE:
            return nullptr;
        default:
            return std::nullopt;
    }
}

}  // namespace

void copy_attributes(const communicator& from, communicator& to) {
    for (attribute each : attributes_of(from)) {
        const keyval& callbacks = *each.callbacks;
        int copied = callbacks.copy == MPI_COMM_DUP_FN ? 1 : 0;
        if (copied == 0 && callbacks.copy != nullptr) {
            if (const int code = callbacks.copy(from.handle, each.key, callbacks.extra, each.value,
                                                &each.value, &copied)) {
                fail(code, "the copy callback of an attribute failed");
            }
        }
        if (copied != 0) {
            add_attribute(to, std::move(each));
        }
    }
}

// The last that was set goes first.
void delete_attributes(communicator& of) {
    for (auto left = attributes_of(of); !left.empty(); left = attributes_of(of)) {
        delete_attribute(of, left.back().key);
    }
}

MPI_FUNCTION(MPI_Comm_create_keyval)(MPI_Comm_copy_attr_function* copy,
                                     MPI_Comm_delete_attr_function* release, int* keyval,
                                     void* extra) {
    return guarded(MPI_COMM_SELF, [&] {
        const auto lock = lock_keys();
        given(keyval) = key_table::get().next++;
        key_table::get().keys[*keyval] =
            std::make_shared<mpi::keyval>(mpi::keyval{copy, release, extra});
    });
}

MPI_FUNCTION(MPI_Comm_free_keyval)(int* keyval) {
    return guarded(MPI_COMM_SELF, [&] {
        callbacks_of(given(keyval));
        const auto lock = lock_keys();
        key_table::get().keys.erase(std::exchange(*keyval, MPI_KEYVAL_INVALID));
    });
}

MPI_FUNCTION(MPI_Comm_get_attr)(MPI_Comm comm, int keyval, void* value, int* flag) {
    return guarded(comm, [&] {
        const communicator& on = communicator_of(comm);
        void*& result = given(static_cast<void**>(value));
        given(flag) = 0;
        if (const auto fixed = predefined_value(keyval)) {
            *flag = *fixed != nullptr;
            result = *fixed;
        } else if (const auto found = find_attribute(on, keyval)) {
            *flag = 1;
            result = found->value;
        } else {
            callbacks_of(keyval);
        }
    });
}

MPI_FUNCTION(MPI_Comm_set_attr)(MPI_Comm comm, int keyval, void* value) {
    return guarded(comm, [&] {
        attribute added{keyval, callbacks_of(keyval), value};
        delete_attribute(communicator_of(comm), keyval);
        add_attribute(communicator_of(comm), std::move(added));
    });
}

MPI_FUNCTION(MPI_Comm_delete_attr)(MPI_Comm comm, int keyval) {
    return guarded(comm, [&] {
        communicator& on = communicator_of(comm);
        if (!find_attribute(on, keyval)) {
            callbacks_of(keyval);
        }
        delete_attribute(on, keyval);
    });
}

}  // namespace millrace::detail::mpi
