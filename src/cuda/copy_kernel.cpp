#include "cuda/copy_kernel.hpp"

#include <string>

namespace millrace::detail::cuda {
namespace {

constexpr unsigned copy_kernel_threads = 256;

static_assert(copy_kernel_threads == 256 && copy_kernel_lanes == 2 && sizeof(tile) == 32 &&
                  sizeof(kernel_orders) == 32,
              "the PTX has these figures in it");

// PTX, so that building needs no CUDA compiler and every later GPU can run it.
constexpr const char* copy_kernel_source = R"(
.version 6.0
.target sm_50
.address_size 64

// For each lane: the last ticket that a block claimed, and the verdict on it, which is the ticket
// plus one if the launch was revoked. Tickets are even, and never zero.
.global .align 16 .u64 lanes[4];

.visible .entry copy_tiles(.param .u64 p_orders, .param .u32 p_count, .param .u64 p_ticket,
                           .param .u32 p_lane)
.maxntid 256, 1, 1
{
    .shared .align 16 .u64 current[4];
    .reg .u64 orders, ticket, lane, verdict, to, from, size, head, body, me, at, x, y, v<8>;
    .reg .u32 count, index, word;
    .reg .pred first, p;

    ld.param.u64 orders, [p_orders];
    ld.param.u32 count, [p_count];
    cvt.u64.u32 me, %tid.x;
    mov.u32 index, %ctaid.x;
    setp.eq.u64 first, me, 0;
    setp.ne.u64 p, me, 32;
    @p bra TILE;

    // The earliest block asks the host whether the launch stands, and the others wait for it. The
    // second warp does that while the first fetches a tile.
    ld.param.u64 ticket, [p_ticket];
    ld.param.u32 word, [p_lane];
    mov.u64 x, lanes;
    mad.wide.u32 lane, word, 16, x;
    atom.global.exch.b64 x, [lane], ticket;
    setp.eq.u64 p, x, ticket;
    @p bra VERDICT;
    st.volatile.global.u32 [orders], 1;
    membar.sys;
    ld.volatile.global.u32 word, [orders+4];
    cvt.u64.u32 x, word;
    add.u64 x, x, ticket;
    st.volatile.global.u64 [lane+8], x;
VERDICT:
    ld.volatile.global.u64 verdict, [lane+8];
    sub.u64 verdict, verdict, ticket;
    setp.gt.u64 p, verdict, 1;
    @p bra VERDICT;
    st.shared.u64 [current+24], verdict;

TILE:
    // One thread fetches the tile across the bus.
    @!first bra FETCHED;
    mad.wide.u32 x, index, 32, orders;
    ld.global.v2.u64 {to, from}, [x+32];
    ld.global.u64 size, [x+48];
    st.shared.v2.u64 [current], {to, from};
    st.shared.u64 [current+16], size;
FETCHED:
    bar.sync 0;
    ld.shared.v2.u64 {to, from}, [current];
    ld.shared.v2.u64 {size, verdict}, [current+16];
    setp.ne.u64 p, verdict, 0;
    @p ret;

    // Bytes up to `head`, 16 at a time up to `body`, and bytes again. If the two ends are not
    // aligned alike, it is all head.
    neg.s64 head, to;
    and.b64 head, head, 15;
    min.u64 head, head, size;
    xor.b64 x, to, from;
    and.b64 x, x, 15;
    setp.eq.u64 p, x, 0;
    selp.u64 head, head, size, p;
    sub.u64 body, size, head;
    and.b64 body, body, -16;
    add.u64 body, body, head;

    mov.u64 at, me;
HEAD:
    setp.ge.u64 p, at, head;
    @p bra HEAD_DONE;
    add.u64 x, from, at;
    add.u64 y, to, at;
    ld.global.u8 word, [x];
    st.global.u8 [y], word;
    add.u64 at, at, 256;
    bra HEAD;
HEAD_DONE:

    mad.lo.u64 at, me, 16, head;
WIDE:
    // Four loads in flight for each thread are what it takes to saturate the memory.
    add.u64 x, at, 12288;
    setp.ge.u64 p, x, body;
    @p bra NARROW;
    add.u64 x, from, at;
    add.u64 y, to, at;
    ld.global.v2.u64 {v0, v1}, [x];
    ld.global.v2.u64 {v2, v3}, [x+4096];
    ld.global.v2.u64 {v4, v5}, [x+8192];
    ld.global.v2.u64 {v6, v7}, [x+12288];
    st.global.v2.u64 [y], {v0, v1};
    st.global.v2.u64 [y+4096], {v2, v3};
    st.global.v2.u64 [y+8192], {v4, v5};
    st.global.v2.u64 [y+12288], {v6, v7};
    add.u64 at, at, 16384;
    bra WIDE;
NARROW:
    setp.ge.u64 p, at, body;
    @p bra TAIL;
    add.u64 x, from, at;
    add.u64 y, to, at;
    ld.global.v2.u64 {v0, v1}, [x];
    st.global.v2.u64 [y], {v0, v1};
    add.u64 at, at, 4096;
    bra NARROW;

TAIL:
    add.u64 at, body, me;
    setp.lt.u64 p, at, size;
    add.u64 x, from, at;
    add.u64 y, to, at;
    @p ld.global.u8 word, [x];
    @p st.global.u8 [y], word;

    bar.sync 0;
    mov.u32 word, %nctaid.x;
    add.u32 index, index, word;
    setp.lt.u32 p, index, count;
    @p bra TILE;
    ret;
}
)";

}  // namespace

CUresult copy_kernel::compile(std::vector<std::byte>& image) {
    std::string source = copy_kernel_source;
    CUlinkState linker = nullptr;
    CUresult result = cu().cuLinkCreate(0, nullptr, nullptr, &linker);
    if (result != CUDA_SUCCESS) {
        return result;
    }
    void* code = nullptr;
    std::size_t size = 0;
    result = cu().cuLinkAddData(linker, CU_JIT_INPUT_PTX, source.data(), source.size() + 1,
                                "millrace", 0, nullptr, nullptr);
    if (result == CUDA_SUCCESS) {
        result = cu().cuLinkComplete(linker, &code, &size);
    }
    image.assign(static_cast<std::byte*>(code), static_cast<std::byte*>(code) + size);
    cu().cuLinkDestroy(linker);
    return result;
}

CUresult copy_kernel::load(const context_life& life, const std::vector<std::byte>& image) noexcept {
    life_ = life;
    const context_scope scope(life.context);
    CUmodule module = nullptr;
    CUresult result = cu().cuModuleLoadData(&module, image.data());
    for (stream& lane : lanes_) {
        result = result == CUDA_SUCCESS ? lane.open(life) : result;
    }
    return result == CUDA_SUCCESS ? cu().cuModuleGetFunction(&function_, module, "copy_tiles")
                                  : result;
}

CUresult copy_kernel::launch(unsigned lane, kernel_orders* orders, unsigned count, unsigned blocks,
                             event& done) noexcept {
    const context_scope scope(life_.context);
    std::uint64_t ticket = last_ticket_ += 2;
    std::array<void*, 4> arguments{static_cast<void*>(&orders), &count, &ticket, &lane};
    CUstream queue = lanes_[lane].get();
    const CUresult result = cu().cuLaunchKernel(function_, blocks, 1, 1, copy_kernel_threads, 1, 1,
                                                0, queue, arguments.data(), nullptr);
    return result != CUDA_SUCCESS ? result : done.record(life_, queue);
}

CUresult copy_kernel::run(kernel_orders* orders, const copy_range& range) noexcept {
    const context_scope scope(life_.context);
    *orders = {};
    *reinterpret_cast<tile*>(orders + 1) = {range};
    event done;
    const CUresult result = launch(0, orders, 1, 1, done);
    return result != CUDA_SUCCESS ? result : cu().cuStreamSynchronize(lanes_[0].get());
}

}  // namespace millrace::detail::cuda
