#include "mpi/datatype.hpp"

#include <algorithm>
#include <climits>
#include <complex>
#include <optional>

namespace millrace::detail::mpi {
namespace {

/// `count` copies of a run as one run, if they are that regular.
std::optional<run> repeated(run one, MPI_Aint count, MPI_Aint stride) noexcept {
    if (count == 1) {
        return one;
    }
    if (one.count == 1) {
        return stride == one.length ? run{one.offset, one.length * count}
                                    : run{one.offset, one.length, count, stride};
    }
    if (stride % one.count == 0 && stride / one.count == one.stride) {
        return run{one.offset, one.length, one.count * count, one.stride};
    }
    return std::nullopt;
}

bounds hull(bounds first, bounds second) noexcept {
    return {std::min(first.lower, second.lower), std::max(first.upper, second.upper)};
}

/// What `inner` covers when it starts at each of `origins`.
bounds swept(bounds inner, bounds origins) {
    return {plus(inner.lower, origins.lower), plus(inner.upper, origins.upper)};
}

bounds reach(MPI_Aint count, MPI_Aint stride) {
    const MPI_Aint last = times(count - 1, stride);
    return hull({}, {last, last});
}

datatype& define(MPI_Datatype handle, const char* name, scalar kind) {
    auto* made = new datatype;
    made->make_permanent();
    made->committed = true;
    made->kind = kind;
    made->handle = handle;
    made->name = name;
    predefined_types[reinterpret_cast<std::uintptr_t>(handle) - first_type_handle] = made;
    return *made;
}

void define_scalar(MPI_Datatype handle, const char* name, scalar kind, MPI_Aint size,
                   MPI_Aint alignment) {
    datatype& made = define(handle, name, kind);
    made.size = size;
    made.data = made.span = {0, size};
    made.alignment = alignment;
    made.runs = {{0, size}};
    made.blocks = made.elements = 1;
    made.basic = &made;
}

void define_pair(MPI_Datatype handle, const char* name, scalar kind, MPI_Datatype value,
                 MPI_Datatype index) {
    datatype& made = define(handle, name, kind);
    made.append(type_of(value), 0, 1);
    made.append(type_of(index), std::max(made.size, type_of(index).alignment), 1);
    made.pad();
    made.basic = &made;
}

int size_as_int(const datatype& type) noexcept {
    return type.size <= INT_MAX ? static_cast<int>(type.size) : MPI_UNDEFINED;
}

}  // namespace

void datatype::add(const run& next) {
    run* last = runs.empty() || next.count != 1 ? nullptr : &runs.back();
    if (last != nullptr && last->count == 1 && last->offset + last->length == next.offset) {
        last->length += next.length;
        return;
    }
    blocks += next.count;
    if (last != nullptr && last->length == next.length &&
        (last->count == 1 || last->offset + last->count * last->stride == next.offset)) {
        last->stride = last->count == 1 ? next.offset - last->offset : last->stride;
        ++last->count;
    } else {
        runs.push_back(next);
    }
}

void datatype::widen(const datatype& child, bounds origins) {
    if (child.resized || (!resized && child.size != 0)) {
        const bool replaces = child.resized ? !resized : size == 0;
        const bounds added = swept(child.span, origins);
        span = replaces ? added : hull(span, added);
        resized = child.resized;
    }
    if (child.size != 0) {
        const bounds added = swept(child.data, origins);
        data = size == 0 ? added : hull(data, added);
        basic = size == 0 || basic == child.basic ? child.basic : nullptr;
        alignment = std::max(alignment, child.alignment);
    }
}

void datatype::update_density() noexcept {
    dense = blocks == 0 || (blocks == 1 && span.extent() == size);
}

void datatype::append(const datatype& child, MPI_Aint at, MPI_Aint length, MPI_Aint count,
                      MPI_Aint stride) {
    if (length < 0 || count < 0) {
        fail(MPI_ERR_COUNT, "a count or block length is ", std::min(length, count));
    }
    if (length == 0 || count == 0) {
        return;
    }
    const MPI_Aint step = child.span.extent();
    const MPI_Aint copies = times(length, count);
    widen(child, swept(swept(reach(length, step), reach(count, stride)), {at, at}));
    size = plus(size, times(copies, child.size));
    elements += copies * child.elements;
    if (!parts.empty() && parts.back().type.get() == &child) {
        parts.back().count += copies;
    } else {
        parts.push_back({ref(child), copies});
    }

    const auto add_at = [this](run next, MPI_Aint origin) {
        next.offset += origin;
        add(next);
    };
    const auto block =
        child.runs.size() == 1 ? repeated(child.runs[0], length, step) : std::nullopt;
    if (const auto whole = block ? repeated(*block, count, stride) : std::nullopt) {
        add_at(*whole, at);
    } else if (block) {
        for (MPI_Aint index = 0; index < count; ++index) {
            add_at(*block, at + index * stride);
        }
    } else if (child.size != 0) {
        for (MPI_Aint index = 0; index < copies; ++index) {
            for (const run& each : child.runs) {
                add_at(each, at + index / length * stride + index % length * step);
            }
        }
    }
    update_density();
}

void datatype::resize(MPI_Aint lower, MPI_Aint extent) {
    span = {lower, plus(lower, extent)};
    resized = true;
    update_density();
}

void datatype::pad() {
    if (const MPI_Aint over = span.extent() % alignment; !resized && over != 0) {
        span.upper = plus(span.upper, alignment - over);
        update_density();
    }
}

void define_predefined_types() {
#define SCALAR(handle, kind, type) \
    define_scalar(handle, #handle, scalar::kind, sizeof(type), alignof(type))
#define PAIR(handle, kind, value, index) define_pair(handle, #handle, scalar::kind, value, index)
    SCALAR(MPI_BYTE, byte, std::byte);
    SCALAR(MPI_PACKED, none, std::byte);
    SCALAR(MPI_WCHAR, none, wchar_t);
    SCALAR(MPI_CHARACTER, none, char);
    // The standard has no arithmetic on MPI_CHAR, but programs count on it.
    define_scalar(MPI_CHAR, "MPI_CHAR",
                  CHAR_MIN < 0 ? scalar::signed_integer : scalar::unsigned_integer, 1, 1);
    SCALAR(MPI_SIGNED_CHAR, signed_integer, signed char);
    SCALAR(MPI_SHORT, signed_integer, short);
    SCALAR(MPI_INT, signed_integer, int);
    SCALAR(MPI_LONG, signed_integer, long);
    SCALAR(MPI_LONG_LONG, signed_integer, long long);
    SCALAR(MPI_INT8_T, signed_integer, std::int8_t);
    SCALAR(MPI_INT16_T, signed_integer, std::int16_t);
    SCALAR(MPI_INT32_T, signed_integer, std::int32_t);
    SCALAR(MPI_INT64_T, signed_integer, std::int64_t);
    SCALAR(MPI_AINT, signed_integer, MPI_Aint);
    SCALAR(MPI_COUNT, signed_integer, MPI_Count);
    SCALAR(MPI_OFFSET, signed_integer, MPI_Offset);
    SCALAR(MPI_INTEGER, signed_integer, std::int32_t);
    SCALAR(MPI_INTEGER1, signed_integer, std::int8_t);
    SCALAR(MPI_INTEGER2, signed_integer, std::int16_t);
    SCALAR(MPI_INTEGER4, signed_integer, std::int32_t);
    SCALAR(MPI_INTEGER8, signed_integer, std::int64_t);
    SCALAR(MPI_UNSIGNED_CHAR, unsigned_integer, unsigned char);
    SCALAR(MPI_UNSIGNED_SHORT, unsigned_integer, unsigned short);
    SCALAR(MPI_UNSIGNED, unsigned_integer, unsigned);
    SCALAR(MPI_UNSIGNED_LONG, unsigned_integer, unsigned long);
    SCALAR(MPI_UNSIGNED_LONG_LONG, unsigned_integer, unsigned long long);
    SCALAR(MPI_UINT8_T, unsigned_integer, std::uint8_t);
    SCALAR(MPI_UINT16_T, unsigned_integer, std::uint16_t);
    SCALAR(MPI_UINT32_T, unsigned_integer, std::uint32_t);
    SCALAR(MPI_UINT64_T, unsigned_integer, std::uint64_t);
    SCALAR(MPI_C_BOOL, logical, bool);
    SCALAR(MPI_CXX_BOOL, logical, bool);
    SCALAR(MPI_LOGICAL, logical, std::int32_t);
    SCALAR(MPI_FLOAT, real, float);
    SCALAR(MPI_DOUBLE, real, double);
    SCALAR(MPI_LONG_DOUBLE, real, long double);
    SCALAR(MPI_REAL, real, float);
    SCALAR(MPI_REAL4, real, float);
    SCALAR(MPI_REAL8, real, double);
    SCALAR(MPI_DOUBLE_PRECISION, real, double);
    SCALAR(MPI_C_FLOAT_COMPLEX, complex, std::complex<float>);
    SCALAR(MPI_C_DOUBLE_COMPLEX, complex, std::complex<double>);
    SCALAR(MPI_C_LONG_DOUBLE_COMPLEX, complex, std::complex<long double>);
    SCALAR(MPI_CXX_FLOAT_COMPLEX, complex, std::complex<float>);
    SCALAR(MPI_CXX_DOUBLE_COMPLEX, complex, std::complex<double>);
    SCALAR(MPI_CXX_LONG_DOUBLE_COMPLEX, complex, std::complex<long double>);
    SCALAR(MPI_COMPLEX, complex, std::complex<float>);
    SCALAR(MPI_COMPLEX8, complex, std::complex<float>);
    SCALAR(MPI_COMPLEX16, complex, std::complex<double>);
    SCALAR(MPI_DOUBLE_COMPLEX, complex, std::complex<double>);
    PAIR(MPI_SHORT_INT, integer_with_int, MPI_SHORT, MPI_INT);
    PAIR(MPI_2INT, integer_with_int, MPI_INT, MPI_INT);
    PAIR(MPI_2INTEGER, integer_with_int, MPI_INTEGER, MPI_INTEGER);
    PAIR(MPI_LONG_INT, integer_with_int, MPI_LONG, MPI_INT);
    PAIR(MPI_FLOAT_INT, real_with_int, MPI_FLOAT, MPI_INT);
    PAIR(MPI_DOUBLE_INT, real_with_int, MPI_DOUBLE, MPI_INT);
    PAIR(MPI_LONG_DOUBLE_INT, real_with_int, MPI_LONG_DOUBLE, MPI_INT);
    PAIR(MPI_2REAL, real_with_real, MPI_REAL, MPI_REAL);
    PAIR(MPI_2DOUBLE_PRECISION, real_with_real, MPI_DOUBLE_PRECISION, MPI_DOUBLE_PRECISION);
#undef PAIR
#undef SCALAR
}

void fail_for_type() {
    require_running();
    fail(MPI_ERR_TYPE, "the datatype is null, or a predefined one that millrace lacks");
}

MPI_FUNCTION(MPI_Type_size)(MPI_Datatype type, int* size) {
    return guarded(MPI_COMM_SELF, [&] { given(size) = size_as_int(type_of(type)); });
}

MPI_FUNCTION(MPI_Type_size_c)(MPI_Datatype type, MPI_Count* size) {
    return guarded(MPI_COMM_SELF, [&] { given(size) = type_of(type).size; });
}

MPI_FUNCTION(MPI_Type_size_x)(MPI_Datatype type, MPI_Count* size) {
    return guarded(MPI_COMM_SELF, [&] { given(size) = type_of(type).size; });
}

MPI_FUNCTION(MPI_Type_get_extent)(MPI_Datatype type, MPI_Aint* lb, MPI_Aint* extent) {
    return guarded(MPI_COMM_SELF, [&] {
        given(lb) = type_of(type).span.lower;
        given(extent) = type_of(type).span.extent();
    });
}

MPI_FUNCTION(MPI_Type_get_true_extent)(MPI_Datatype type, MPI_Aint* lb, MPI_Aint* extent) {
    return guarded(MPI_COMM_SELF, [&] {
        given(lb) = type_of(type).data.lower;
        given(extent) = type_of(type).data.extent();
    });
}

MPI_FUNCTION(MPI_Type_get_name)(MPI_Datatype type, char* name, int* length) {
    return guarded(MPI_COMM_SELF, [&] {
        given(length) =
            copy_text(type != MPI_DATATYPE_NULL ? type_of(type).name : "MPI_DATATYPE_NULL", name,
                      MPI_MAX_OBJECT_NAME);
    });
}

MPI_FUNCTION(MPI_Type_set_name)(MPI_Datatype type, const char* name) {
    return guarded(MPI_COMM_SELF, [&] { type_of(type).name = &given(name); });
}

MPI_FUNCTION(MPI_Get_address)(const void* location, MPI_Aint* address) {
    return guarded(MPI_COMM_SELF, [&] { given(address) = reinterpret_cast<MPI_Aint>(location); });
}

MPI_FUNCTION_OF(MPI_Aint, MPI_Aint_add)(MPI_Aint base, MPI_Aint distance) {
    return static_cast<MPI_Aint>(static_cast<std::uintptr_t>(base) + distance);
}

MPI_FUNCTION_OF(MPI_Aint, MPI_Aint_diff)(MPI_Aint first, MPI_Aint second) {
    return static_cast<MPI_Aint>(static_cast<std::uintptr_t>(first) - second);
}

}  // namespace millrace::detail::mpi
