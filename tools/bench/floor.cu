/* The least that any sensor needs: a kernel that reads a pair's bytes from host memory, and posts one word. */
#include <cstring>

#include "kernels/backends/cuda/cells.cuh"
#include "phasediv/clock.h"
#include "proto/shm/pixels.h"
#include "tools/bench/floor.h"

namespace pd
{
namespace
{

constexpr int floor_threads = 256, floor_blocks = 32;
constexpr int64_t pause_ns = 30000, patience_ns = 2000000000;

struct Floor {
    volatile unsigned *bell, *answer; /* mapped host memory, as are the words */
    uint4 *words;
    int word_count;
    Cell *d_cells; /* one a block, and the bell's copy */
};

/* Serves the calls from `first` to `last`. If it is `rung`, it waits for each. */
__global__ void floor_kernel(Floor floor, unsigned first, unsigned last, bool is_rung)
{
    for (unsigned call = first; call <= last; call++) {
        if (is_rung && threadIdx.x == 0 && blockIdx.x == 0) {
            for (int poll = 0; poll < max_polls >> 5 && *floor.bell < call; poll++) {
            }
            send(&floor.d_cells[floor_blocks], {}, call);
        } else if (is_rung && threadIdx.x == 0) {
            receive(&floor.d_cells[floor_blocks], call);
        }
        __syncthreads();
        unsigned bits = 0;
#pragma unroll 4
        for (int i = blockIdx.x * floor_threads + threadIdx.x; i < floor.word_count; i += floor_blocks * floor_threads)
            bits |= __ldcv(floor.words + i).x;
        const int is_lit = __syncthreads_or(bits != 0);
        if (threadIdx.x == 0)
            send(&floor.d_cells[blockIdx.x], pd_cx(float(is_lit), 0), call);
        if (blockIdx.x == 0 && threadIdx.x < floor_blocks) {
            receive(&floor.d_cells[threadIdx.x], call);
            __syncwarp();
            if (threadIdx.x == 0)
                *floor.answer = call;
        }
    }
}

pd_status time_calls(const Floor &floor, bool is_resident, int count, int64_t *times_ns, pd_error *err)
{
    if (is_resident)
        floor_kernel<<<floor_blocks, floor_threads>>>(floor, 1, unsigned(count), true);
    for (unsigned call = 1; call <= unsigned(count); call++) {
        pd_lane_copy_pixels(floor.words, floor.words + floor.word_count,
                            floor.word_count * sizeof(uint4)); /* as a camera does */
        for (const int64_t end_ns = pd_monotonic_ns() + pause_ns; pd_monotonic_ns() < end_ns;) {
        }
        const int64_t start_ns = pd_monotonic_ns();
        if (is_resident)
            *floor.bell = call;
        else
            floor_kernel<<<floor_blocks, floor_threads>>>(floor, call, call, false);
        while (*floor.answer < call && pd_monotonic_ns() - start_ns < patience_ns) {
        }
        times_ns[call - 1] = pd_monotonic_ns() - start_ns;
        PD_CUDA(cudaGetLastError());
        if (*floor.answer < call)
            return pd_fail(err, PD_ERR_DEVICE, "the floor's kernel did not answer");
    }
    return PD_OK;
}

pd_status open_floor(Floor &floor, pd_error *err)
{
    constexpr int line_ints = 16;
    PD_CUDA(cudaHostAlloc(&floor.words, 2 * floor.word_count * sizeof(uint4), cudaHostAllocMapped));
    memset(floor.words, 1, 2 * floor.word_count * sizeof(uint4));
    PD_CUDA(cudaHostAlloc(const_cast<unsigned **>(&floor.bell), 4 * line_ints * sizeof(unsigned), cudaHostAllocMapped));
    floor.answer = floor.bell + 2 * line_ints;
    *floor.bell = *floor.answer = 0;
    PD_CUDA(cudaMalloc(&floor.d_cells, (floor_blocks + 1) * sizeof(Cell)));
    PD_CUDA(cudaMemset(floor.d_cells, 0, (floor_blocks + 1) * sizeof(Cell)));
    return PD_OK;
}

} // namespace
} // namespace pd

extern "C" pd_status pd_gpu_time_floor(size_t bytes, bool is_resident, int count, int64_t *times_ns, pd_error *err)
{
    pd::Floor floor = {};
    floor.word_count = pd::groups_of(int(bytes), sizeof(uint4));
    pd_status status = pd::open_floor(floor, err);
    if (status == PD_OK)
        status = pd::time_calls(floor, is_resident, count, times_ns, err);
    if (floor.bell)
        *floor.bell = UINT32_MAX;
    cudaFree(floor.d_cells);
    cudaFreeHost(const_cast<unsigned *>(floor.bell));
    cudaFreeHost(floor.words);
    return status;
}
