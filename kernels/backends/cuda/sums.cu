/* The Gram matrix of a tall, thin matrix, and the last step of a sum over the grid. */
#include "kernels/backends/cuda/sums.cuh"

#include "kernels/backends/cuda/cells.cuh"

namespace pd
{

constexpr int posting_threads = 512, posting_warps = posting_threads / warp_threads;

/* Layout: a lane a sum, and a warp for each share of the blocks. */
static __global__ void __launch_bounds__(posting_threads)
    post_sums_kernel(const float *d_partials, int blocks, int count, Letter *mailbox, int first_word,
                     const unsigned long long *d_call)
{
    __shared__ float by_warp[posting_warps][warp_threads];
    const int lane = threadIdx.x % warp_threads, warp = threadIdx.x / warp_threads,
              i = blockIdx.x * warp_threads + lane;
    await_previous_kernel();
    const unsigned long long call = *d_call;

    constexpr int in_flight = 9;
    float sum = 0;
    for (int first = warp; first < blocks && i < count; first += in_flight * posting_warps) {
#pragma unroll
        for (int k = 0; k < in_flight; k++) {
            const int block = first + k * posting_warps;
            sum += block < blocks ? d_partials[block * count + i] : 0;
        }
    }
    by_warp[warp][lane] = sum;
    __syncthreads();
    if (warp == 0 && i < count) {
        for (int other = 1; other < posting_warps; other++)
            sum += by_warp[other][lane];
        post(mailbox, first_word + i, sum, call);
    }
}

cudaError_t launch_posting_of_sums(const Gpu &gpu, const float *d_partials, int count, int first_word)
{
    return gpu.chain(post_sums_kernel, groups_of(count, warp_threads), posting_threads, 0, d_partials,
                     gpu.multiprocessors, count, gpu.arrays.mailbox, first_word, gpu.arrays.d_call);
}

constexpr int gram_threads = 512;
constexpr int tile = 4;       /* a thread sums tile x tile entries... */
constexpr int tile_lanes = 8; /* ...and this many lanes share a tile's pixels */
constexpr int block_tiles = gram_threads / tile_lanes;
constexpr int staged_floats = 10752, most_staged_px = 256;

struct GramPlan {
    Columns columns;
    int slots, words; /* of four slots */
    int row_floats;   /* of a staged pixel: an odd number of 16-byte words, so that a tile's lanes meet no bank twice */
    int staged_px;
};

/* The grid points of one axis under the mask, or one more at each end. */
struct Extent {
    int first, count;
};

static __device__ Extent extent_of(const pd_shape &shape, pd_taper taper)
{
    const float points_per_px = float(shape.grid_px) / float(shape.padded_px);
    const int first = max(0, int(ceilf(taper.start_px * points_per_px)));
    return { first, max(0, min(shape.grid_px - 1, int(taper.end_px * points_per_px)) - first + 1) };
}

/* Copies `count` pixels' masked values to shared memory, four slots at a time. Neighbouring threads take what is
 * neighbouring in the columns. */
static __device__ __forceinline__ void stage_pixels(const GramPlan &plan, int count, const int *offsets,
                                                    const float *masks, float *staged)
{
    constexpr int in_flight = 4;
    const int side_by_side = gram_threads / plan.words;
    const bool pairs_are_fast = plan.columns.pair_step == 1;
    const int word = pairs_are_fast ? threadIdx.x % plan.words : threadIdx.x / side_by_side;
    const int first_pixel = pairs_are_fast ? threadIdx.x / plan.words : threadIdx.x % side_by_side;
    if (word >= plan.words || first_pixel >= side_by_side)
        return;
    const pd_complex *d_low = plan.columns.d_values + 2 * word * plan.columns.pair_step;
    const pd_complex *d_high = 4 * word + 2 < plan.slots ? d_low + plan.columns.pair_step : d_low;
    for (int first = first_pixel; first < count; first += in_flight * side_by_side) {
        pd_complex low[in_flight], high[in_flight];
#pragma unroll
        for (int k = 0; k < in_flight; k++) {
            const int offset = offsets[min(first + k * side_by_side, count - 1)];
            low[k] = d_low[offset];
            high[k] = d_high[offset];
        }
#pragma unroll
        for (int k = 0; k < in_flight; k++) {
            const int pixel = first + k * side_by_side;
            if (pixel >= count)
                break;
            const float mask = masks[pixel]; /* where it is zero the columns may hold anything */
            reinterpret_cast<float4 *>(staged + pixel * plan.row_floats)[word] =
                mask != 0 ? make_float4(mask * low[k].re, mask * low[k].im, mask * high[k].re, mask * high[k].im)
                          : float4{};
        }
    }
}

/* Layout: blockIdx.x takes an equal share of the pixels, and blockIdx.y block_tiles tiles of the lower triangle. */
static __global__ void __launch_bounds__(gram_threads)
    gram_kernel(const __grid_constant__ Arrays arrays, const __grid_constant__ GramPlan plan)
{
    __shared__ alignas(16) float staged[staged_floats];
    __shared__ float masks[most_staged_px];
    __shared__ int offsets[most_staged_px];

    const int tile_index = blockIdx.y * block_tiles + threadIdx.x / tile_lanes, lane = threadIdx.x % tile_lanes;
    const int tile_row = int((sqrtf(8.0f * float(tile_index) + 1.5f) - 1) / 2);
    const int row = tile * tile_row, column = tile * (tile_index - pd_triangle(tile_row, 0));
    const pd_shape &shape = arrays.shape;

    const pd_window mask = arrays.d_weights->mask;
    const pd_taper fast_taper = plan.columns.x_is_fast ? mask.x : mask.y;
    const pd_taper slow_taper = plan.columns.x_is_fast ? mask.y : mask.x;
    const Extent fast = extent_of(shape, fast_taper), slow = extent_of(shape, slow_taper);
    const int share = groups_of(fast.count * slow.count, gridDim.x);
    const int end = min(int(blockIdx.x + 1) * share, fast.count * slow.count);

    float sums[tile * tile] = {}, informed[2] = {};
    for (int first = blockIdx.x * share; first < end; first += plan.staged_px) {
        const int count = min(plan.staged_px, end - first);
        __syncthreads();
        if (threadIdx.x < count) {
            const int line = slow.first + (first + threadIdx.x) / fast.count;
            const int place = fast.first + (first + threadIdx.x) % fast.count;
            offsets[threadIdx.x] = (line * shape.grid_px + place) * plan.columns.pixel_step;
            masks[threadIdx.x] = pd_mask_at(&shape, slow_taper, line) * pd_mask_at(&shape, fast_taper, place);
        }
        __syncthreads();
        await_previous_kernel(); /* the weights, which are all that has been read, are older */
        stage_pixels(plan, count, offsets, masks, staged);
        __syncthreads();

#pragma unroll 4
        for (int pixel = lane; pixel < count && row < plan.slots; pixel += tile_lanes) {
            const float4 a4 = *reinterpret_cast<const float4 *>(&staged[pixel * plan.row_floats + row]);
            const float4 b4 = *reinterpret_cast<const float4 *>(&staged[pixel * plan.row_floats + column]);
            const float a[tile] = { a4.x, a4.y, a4.z, a4.w }, b[tile] = { b4.x, b4.y, b4.z, b4.w };
#pragma unroll
            for (int i = 0; i < tile * tile; i++)
                sums[i] += a[i / tile] * b[i % tile];
        }

        const int pixel = gram_threads - 1 - threadIdx.x; /* the last warps have the fewest tiles */
        if (blockIdx.y == 0 && pixel < count) {
            const float *values = &staged[pixel * plan.row_floats];
            float information = 0;
            for (int slot = 0; slot < plan.slots; slot += 4) {
                const float4 four = *reinterpret_cast<const float4 *>(values + slot);
                const float each[4] = { four.x, four.y, four.z, four.w };
#pragma unroll
                for (int i = 0; i < 4; i++)
                    information += slot + i >= PD_SLOT_DEFOCUS && slot + i < plan.slots ? each[i] * each[i] : 0;
            }
            informed[0] += information * values[PD_SLOT_RESIDUAL] * values[PD_SLOT_RESIDUAL];
            informed[1] += information * masks[pixel] * masks[pixel];
        }
    }

    await_previous_kernel(); /* for a block with no pixels */
    const int entries = pd_triangle(plan.slots, 0);
    float *d_partials = arrays.d_partials + blockIdx.x * (entries + 2);
    constexpr int kept = tile * tile / tile_lanes;
    scatter_sums<tile * tile, tile_lanes>(sums);
#pragma unroll
    for (int i = 0; i < kept; i++) {
        const int r = row + (lane * kept + i) / tile, c = column + (lane * kept + i) % tile;
        if (r < plan.slots && c <= r)
            d_partials[pd_triangle(r, c)] = sums[i];
    }
    const float informed_sum = block_sums<gram_threads>(informed);
    if (blockIdx.y == 0 && threadIdx.x < 2)
        d_partials[entries + threadIdx.x] = informed_sum;
}

cudaError_t launch_gram(const Gpu &gpu, const Columns &columns, int slots)
{
    const int row_floats = slot_pitch(slots) + 4, tile_rows = groups_of(slots, tile);
    const GramPlan plan = { columns, slots, tile_rows, row_floats, min(most_staged_px, staged_floats / row_floats) };
    const dim3 blocks(gpu.multiprocessors, groups_of(pd_triangle(tile_rows, 0), block_tiles));
    const cudaError_t status = gpu.chain(gram_kernel, blocks, gram_threads, 0, gpu.arrays, plan);
    return status != cudaSuccess ? status
                                 : launch_posting_of_sums(gpu, gpu.arrays.d_partials, gram_sums(slots), mail_results);
}

} // namespace pd
