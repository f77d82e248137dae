#include <algorithm>

#include "mpi/datatype.hpp"

// Making datatypes, and telling how they were made.

namespace millrace::detail::mpi {
namespace {

/// A datatype under construction, with the arguments that `MPI_Type_get_contents` will give back.
class draft {
public:
    explicit draft(int combiner) : type_(*new datatype) { type_->combiner = combiner; }

    datatype* operator->() const noexcept { return type_.get(); }

    int note(int integer) { return type_->integers.emplace_back(integer); }
    MPI_Aint note(MPI_Aint address) { return type_->addresses.emplace_back(address); }
    const datatype& note(MPI_Datatype type) { return *type_->types.emplace_back(type_of(type)); }

    template <class T>
    void note(const T* values, int count) {
        for (const T each : given(values, count)) {
            note(each);
        }
    }

    void hand_out(MPI_Datatype* to) const {
        given(to) = type_->handle;
        type_->retain();
    }

private:
    ref<datatype> type_;
};

/// A displacement is in elements if it is an `int`, and in bytes if it is an `MPI_Aint`.
MPI_Aint in_bytes(int elements, const datatype& of) {
    return times(elements, of.span.extent());
}

MPI_Aint in_bytes(MPI_Aint bytes, const datatype& /*of*/) noexcept {
    return bytes;
}

template <class Distance>
void make_vector(int combiner, int count, int length, Distance stride, MPI_Datatype old,
                 MPI_Datatype* made) {
    draft type(combiner);
    const datatype& child = type.note(old);
    type.note(count);
    type.note(length);
    type->append(child, 0, length, count, in_bytes(type.note(stride), child));
    type.hand_out(made);
}

/// `lengths` has one entry for all blocks, or one for each.
template <class Distance>
void make_indexed(int combiner, int count, std::span<const int> lengths, const Distance* displs,
                  MPI_Datatype old, MPI_Datatype* made) {
    draft type(combiner);
    const datatype& child = type.note(old);
    type.note(count);
    type.note(lengths.data(), static_cast<int>(lengths.size()));
    type.note(displs, count);
    for (int index = 0; index < count; ++index) {
        type->append(child, in_bytes(displs[index], child), lengths[index % lengths.size()]);
    }
    type.hand_out(made);
}

struct axis {
    int size;
    int subsize;
    int start;
};

/// The part of an array that `axes`, the fastest first, cut out.
void cut_out(const draft& type, const datatype& element, const std::vector<axis>& axes) {
    std::vector<ref<const datatype>> slabs{ref(element)};
    MPI_Aint stride = element.span.extent();
    MPI_Aint offset = 0;
    for (const auto [size, subsize, start] : axes) {
        if (size < 1 || subsize < 0 || start < 0 || start > size - subsize) {
            fail(MPI_ERR_ARG, subsize, " elements from ", start, " are not among ", size);
        }
        const ref slab(*new datatype);
        slab->append(*slabs.back(), 0, 1, subsize, stride);
        slabs.emplace_back(*slab);
        offset = plus(offset, times(start, stride));
        stride = times(size, stride);
    }
    type->append(*slabs.back(), offset, 1);
    type->resize(0, stride);
}

datatype& derived(MPI_Datatype handle) {
    datatype& type = type_of(handle);
    if (is_predefined(handle)) {
        fail(MPI_ERR_TYPE, type.name, " is predefined");
    }
    return type;
}

}  // namespace

MPI_FUNCTION(MPI_Type_contiguous)(int count, MPI_Datatype old, MPI_Datatype* made) {
    return guarded(MPI_COMM_SELF, [&] {
        draft type(MPI_COMBINER_CONTIGUOUS);
        type->append(type.note(old), 0, type.note(count));
        type.hand_out(made);
    });
}

MPI_FUNCTION(MPI_Type_vector)(int count, int length, int stride, MPI_Datatype old,
                              MPI_Datatype* made) {
    return guarded(MPI_COMM_SELF,
                   [&] { make_vector(MPI_COMBINER_VECTOR, count, length, stride, old, made); });
}

MPI_FUNCTION(MPI_Type_create_hvector)(int count, int length, MPI_Aint stride, MPI_Datatype old,
                                      MPI_Datatype* made) {
    return guarded(MPI_COMM_SELF,
                   [&] { make_vector(MPI_COMBINER_HVECTOR, count, length, stride, old, made); });
}

MPI_FUNCTION(MPI_Type_indexed)(int count, const int lengths[], const int displs[], MPI_Datatype old,
                               MPI_Datatype* made) {
    return guarded(MPI_COMM_SELF, [&] {
        make_indexed(MPI_COMBINER_INDEXED, count, given(lengths, count), displs, old, made);
    });
}

MPI_FUNCTION(MPI_Type_create_hindexed)(int count, const int lengths[], const MPI_Aint displs[],
                                       MPI_Datatype old, MPI_Datatype* made) {
    return guarded(MPI_COMM_SELF, [&] {
        make_indexed(MPI_COMBINER_HINDEXED, count, given(lengths, count), displs, old, made);
    });
}

MPI_FUNCTION(MPI_Type_create_indexed_block)(int count, int length, const int displs[],
                                            MPI_Datatype old, MPI_Datatype* made) {
    return guarded(MPI_COMM_SELF, [&] {
        make_indexed(MPI_COMBINER_INDEXED_BLOCK, count, {&length, 1}, displs, old, made);
    });
}

MPI_FUNCTION(MPI_Type_create_hindexed_block)(int count, int length, const MPI_Aint displs[],
                                             MPI_Datatype old, MPI_Datatype* made) {
    return guarded(MPI_COMM_SELF, [&] {
        make_indexed(MPI_COMBINER_HINDEXED_BLOCK, count, {&length, 1}, displs, old, made);
    });
}

MPI_FUNCTION(MPI_Type_create_struct)(int count, const int lengths[], const MPI_Aint displs[],
                                     const MPI_Datatype types[], MPI_Datatype* made) {
    return guarded(MPI_COMM_SELF, [&] {
        draft type(MPI_COMBINER_STRUCT);
        type.note(count);
        type.note(lengths, count);
        type.note(displs, count);
        type.note(types, count);
        for (int index = 0; index < count; ++index) {
            type->append(*type->types[index], displs[index], lengths[index]);
        }
        type->pad();
        type.hand_out(made);
    });
}

MPI_FUNCTION(MPI_Type_create_subarray)(int ndims, const int sizes[], const int subsizes[],
                                       const int starts[], int order, MPI_Datatype old,
                                       MPI_Datatype* made) {
    return guarded(MPI_COMM_SELF, [&] {
        if (ndims < 1 || (order != MPI_ORDER_C && order != MPI_ORDER_FORTRAN)) {
            fail(MPI_ERR_ARG, "an array has dimensions, in MPI_ORDER_C or MPI_ORDER_FORTRAN");
        }
        draft type(MPI_COMBINER_SUBARRAY);
        type.note(ndims);
        type.note(sizes, ndims);
        type.note(subsizes, ndims);
        type.note(starts, ndims);
        type.note(order);
        std::vector<axis> axes(ndims);
        for (int index = 0; index < ndims; ++index) {
            axes[order == MPI_ORDER_C ? ndims - 1 - index : index] = {sizes[index], subsizes[index],
                                                                      starts[index]};
        }
        cut_out(type, type.note(old), axes);
        type.hand_out(made);
    });
}

MPI_FUNCTION(MPI_Type_create_resized)(MPI_Datatype old, MPI_Aint lb, MPI_Aint extent,
                                      MPI_Datatype* made) {
    return guarded(MPI_COMM_SELF, [&] {
        draft type(MPI_COMBINER_RESIZED);
        type.note(lb);
        type.note(extent);
        type->append(type.note(old), 0, 1);
        type->resize(lb, extent);
        type.hand_out(made);
    });
}

MPI_FUNCTION(MPI_Type_dup)(MPI_Datatype old, MPI_Datatype* made) {
    return guarded(MPI_COMM_SELF, [&] {
        draft type(MPI_COMBINER_DUP);
        type->append(type.note(old), 0, 1);
        type->committed = type_of(old).committed;
        type.hand_out(made);
    });
}

MPI_FUNCTION(MPI_Type_commit)(MPI_Datatype* type) {
    return guarded(MPI_COMM_SELF, [&] {
        // Other threads may be reading one that is committed already.
        if (datatype& found = type_of(given(type)); !found.committed) {
            found.committed = true;
        }
    });
}

MPI_FUNCTION(MPI_Type_free)(MPI_Datatype* type) {
    return guarded(MPI_COMM_SELF, [&] {
        derived(given(type)).release();
        *type = MPI_DATATYPE_NULL;
    });
}

MPI_FUNCTION(MPI_Type_get_envelope)(MPI_Datatype type, int* integers, int* addresses, int* types,
                                    int* combiner) {
    return guarded(MPI_COMM_SELF, [&] {
        const datatype& found = type_of(type);
        given(integers) = static_cast<int>(found.integers.size());
        given(addresses) = static_cast<int>(found.addresses.size());
        given(types) = static_cast<int>(found.types.size());
        given(combiner) = found.combiner;
    });
}

MPI_FUNCTION(MPI_Type_get_contents)(MPI_Datatype type, int most_integers, int most_addresses,
                                    int most_types, int integers[], MPI_Aint addresses[],
                                    MPI_Datatype types[]) {
    return guarded(MPI_COMM_SELF, [&] {
        const datatype& found = derived(type);
        if (given(integers, most_integers).size() < found.integers.size() ||
            given(addresses, most_addresses).size() < found.addresses.size() ||
            given(types, most_types).size() < found.types.size()) {
            fail(MPI_ERR_ARG, "an array is shorter than MPI_Type_get_envelope asks for");
        }
        std::ranges::copy(found.integers, integers);
        std::ranges::copy(found.addresses, addresses);
        std::ranges::transform(found.types, types, [](const ref<const datatype>& each) {
            each->retain();
            return each->handle;
        });
    });
}

}  // namespace millrace::detail::mpi
