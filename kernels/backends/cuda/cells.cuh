/* How values leave a block: to another block of the same kernel, or to the host.
 *
 * A cell is written and read as one 16-byte word that holds the value and the number of the call. Its reader waits for
 * that number. A transpose between two passes of a transform then costs one trip through the L2 cache, where a grid
 * barrier costs three: the fence, the counter, and the load after it. A call writes each cell at most once, and all
 * blocks must be resident, which a cooperative launch ensures. */
#pragma once

#include "kernels/backends/cuda/layout.cuh"

namespace pd
{

#if CUDART_VERSION >= 12030
#define PD_STORE_CELL ".reg .b128 cell; mov.b128 cell, {value, %3}; st.relaxed.gpu.global.b128 [%0], cell;"
#define PD_LOAD_CELL(order) ".reg .b128 cell; ld." order ".gpu.global.b128 cell, [%3]; mov.b128 {value, %2}, cell;"
#else
/* Older PTX has no 128-bit type. An aligned pair of words becomes the same single instruction. */
#define PD_STORE_CELL "st.relaxed.gpu.global.v2.b64 [%0], {value, %3};"
#define PD_LOAD_CELL(order) "ld." order ".gpu.global.v2.b64 {value, %2}, [%3];"
#endif

__device__ __forceinline__ void send(Cell *d_cell, pd_complex value, unsigned long long call)
{
    asm volatile("{ .reg .b64 value; mov.b64 value, {%1, %2};" PD_STORE_CELL "}" ::"l"(d_cell), "f"(value.re),
                 "f"(value.im), "l"(call)
                 : "memory");
}

template <bool acquires>
__device__ __forceinline__ Cell peek(const Cell *d_cell)
{
    Cell cell;
#define PD_PEEK(order)                                                                                                 \
    asm volatile("{ .reg .b64 value;" PD_LOAD_CELL(order) "mov.b64 {%0, %1}, value; }"                                 \
                 : "=f"(cell.value.re), "=f"(cell.value.im), "=l"(cell.call)                                           \
                 : "l"(d_cell)                                                                                         \
                 : "memory")
    if constexpr (acquires)
        PD_PEEK("acquire");
    else
        PD_PEEK("relaxed");
#undef PD_PEEK
    return cell;
}

/* Many seconds. A fault ends the process, where a kernel that never ends would leave the loop without a word. */
constexpr int max_polls = 1 << 26;

/* Waits for several cells at once, so that their trips overlap. */
template <int count, bool acquires = false>
__device__ __forceinline__ void receive(const Cell *const (&d_cells)[count], unsigned long long call,
                                        pd_complex (&values)[count])
{
#pragma unroll 1
    for (int poll = 0; poll < max_polls; poll++) {
        bool arrived = true;
#pragma unroll
        for (int i = 0; i < count; i++) {
            const Cell cell = peek<acquires>(d_cells[i]);
            values[i] = cell.value;
            arrived &= cell.call == call;
        }
        if (arrived)
            return;
    }
    __trap();
}

__device__ __forceinline__ pd_complex receive(const Cell *d_cell, unsigned long long call)
{
    pd_complex values[1];
    receive<1>({ d_cell }, call, values);
    return values[0];
}

/* After a block's barrier, makes all that the block has stored visible before this thread's next cell or word. It is
 * weaker than __threadfence. */
__device__ __forceinline__ void fence()
{
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
}

/* Receives a cell that was sent after a fence. After a barrier the block may read what its sender's block had stored.
 */
__device__ __forceinline__ pd_complex acquire(const Cell *d_cell, unsigned long long call)
{
    pd_complex values[1];
    receive<1, true>({ d_cell }, call, values);
    return values[0];
}

__device__ __forceinline__ void post(MailWord *mailbox, int word, float value, unsigned long long call)
{
    *static_cast<volatile MailWord *>(mailbox + word) = call << 32 | __float_as_uint(value);
}

/* For a kernel launched by Gpu::chain: until this returns, the kernel before it may still be running. */
__device__ __forceinline__ void await_previous_kernel()
{
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
    cudaTriggerProgrammaticLaunchCompletion();
#endif
}

} // namespace pd
