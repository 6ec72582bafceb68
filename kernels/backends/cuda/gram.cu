/* The Gram matrix of the columns of [e J], which are weighted on their way into shared memory. */
#include "kernels/backends/cuda/cells.cuh"
#include "kernels/backends/cuda/gpu.cuh"
#include "kernels/backends/cuda/sums.cuh"

namespace pd
{

constexpr int gram_threads = 512;
constexpr int tile = 4;       /* a thread sums tile x tile entries... */
constexpr int tile_lanes = 8; /* ...and this many lanes share a tile's pixels */
constexpr int block_tiles = gram_threads / tile_lanes;
constexpr int staged_floats = 10752, max_staged_px = 256;

struct GramPlan {
    Columns columns;
    int parameters, words; /* of four parameters */
    int row_floats; /* of a staged pixel: an odd number of 16-byte words, so that a tile's lanes meet no bank twice */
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

/* Copies `count` pixels' masked values to shared memory, four parameters at a time. Neighbouring threads take what is
 * neighbouring in the columns. */
static __device__ __forceinline__ void stage_pixels(const GramPlan &plan, int count, const int *offsets,
                                                    const float *masks, float *staged)
{
    constexpr int in_flight = 4;
    const int side_by_side = gram_threads / plan.words;
    const bool pairs_are_fast = plan.columns.parameter_step == 1;
    const int word = pairs_are_fast ? threadIdx.x % plan.words : threadIdx.x / side_by_side;
    const int first_pixel = pairs_are_fast ? threadIdx.x / plan.words : threadIdx.x % side_by_side;
    if (word >= plan.words || first_pixel >= side_by_side)
        return;
    const pd_complex *d_low = plan.columns.d_values + 2 * word * plan.columns.parameter_step;
    const pd_complex *d_high = 4 * word + 2 < plan.parameters ? d_low + plan.columns.parameter_step : d_low;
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

/* Takes `count` of a scene's pixels from `first` on, counted through the mask's extent. */
struct SceneRows {
    pd_taper fast_taper, slow_taper;
    Extent fast, slow;

    __device__ __forceinline__ SceneRows(const Arrays &arrays, const GramPlan &plan)
    {
        const pd_window mask = arrays.d_weights->mask;
        fast_taper = plan.columns.x_is_fast ? mask.x : mask.y;
        slow_taper = plan.columns.x_is_fast ? mask.y : mask.x;
        fast = extent_of(arrays.shape, fast_taper);
        slow = extent_of(arrays.shape, slow_taper);
    }

    __device__ __forceinline__ int total() const
    {
        return fast.count * slow.count;
    }

    __device__ __forceinline__ void stage(const Arrays &arrays, const GramPlan &plan, int first, int count,
                                          float *masks, float *staged) const
    {
        __shared__ int offsets[max_staged_px];
        const pd_shape &shape = arrays.shape;
        if (threadIdx.x < count) {
            const int line = slow.first + (first + threadIdx.x) / fast.count;
            const int place = fast.first + (first + threadIdx.x) % fast.count;
            offsets[threadIdx.x] = (line * shape.grid_px + place) * plan.columns.pixel_step;
            masks[threadIdx.x] = pd_mask_at(&shape, slow_taper, line) * pd_mask_at(&shape, fast_taper, place);
        }
        __syncthreads();
        await_previous_kernel(); /* the weights, which are all that has been read, are older */
        stage_pixels(plan, count, offsets, masks, staged);
    }
};

/* The same for a point, where each pixel of the frame is two rows: one a channel. `first` and `count` are even. */
struct StarRows {
    int rows;

    __device__ __forceinline__ StarRows(const Arrays &arrays, const GramPlan &)
        : rows(PD_CHANNELS * pd_frame_pixels(&arrays.shape))
    {
    }

    __device__ __forceinline__ int total() const
    {
        return rows;
    }

    __device__ __forceinline__ void stage(const Arrays &arrays, const GramPlan &plan, int first, int count,
                                          float *masks, float *staged) const
    {
        const pd_shape &shape = arrays.shape;
        const Columns &columns = plan.columns;
        const int fast_px = columns.x_is_fast ? shape.width_px : shape.height_px, pixels = count / PD_CHANNELS;
        const int channel = threadIdx.x % PD_CHANNELS, own = (first + threadIdx.x) / PD_CHANNELS;
        const int x = columns.x_is_fast ? own % fast_px : own / fast_px;
        const int y = columns.x_is_fast ? own / fast_px : own % fast_px;
        await_previous_kernel();
        const float counts =
            threadIdx.x < count ? arrays.d_frames[(channel * shape.height_px + y) * shape.width_px + x] : 0;

#pragma unroll 2
        for (int i = threadIdx.x; i < pixels * plan.words; i += gram_threads) {
            const int word = columns.parameter_step == 1 ? i % plan.words : i / pixels;
            const int pixel = columns.parameter_step == 1 ? i / plan.words : i % pixels,
                      place = first / PD_CHANNELS + pixel;
            const pd_complex *d_pixel = columns.d_values + (place / fast_px * shape.grid_px + place % fast_px) *
                                                               shape.subsamples * columns.pixel_step;
            pd_complex both[4];
#pragma unroll
            for (int k = 0; k < 4; k++)
                both[k] = d_pixel[min(4 * word + k, plan.parameters - 1) * columns.parameter_step];
            float4 *row = reinterpret_cast<float4 *>(staged + PD_CHANNELS * pixel * plan.row_floats) + word;
            row[0] = make_float4(both[0].re, both[1].re, both[2].re, both[3].re);
            row[plan.row_floats / 4] = make_float4(both[0].im, both[1].im, both[2].im, both[3].im);
        }
        __syncthreads();
        if (threadIdx.x >= count)
            return;
        float4 *row = reinterpret_cast<float4 *>(staged + threadIdx.x * plan.row_floats);
        const pd_star_pixel pixel = pd_star_pixel_at(arrays.d_star, channel, row[0].x, counts);
        masks[threadIdx.x] = pixel.by_background > 0;
        for (int word = 0; word < plan.words; word++) {
            const float4 images = row[word];
            row[word] = make_float4(pd_star_entry(pixel, channel, 4 * word, images.x),
                                    pd_star_entry(pixel, channel, 4 * word + 1, images.y),
                                    pd_star_entry(pixel, channel, 4 * word + 2, images.z),
                                    pd_star_entry(pixel, channel, 4 * word + 3, images.w));
        }
    }
};

/* Layout: blockIdx.x takes an equal share of the pixels, and blockIdx.y block_tiles tiles of the lower triangle. */
template <class Rows>
static __global__ void __launch_bounds__(gram_threads)
    gram_kernel(const __grid_constant__ Arrays arrays, const __grid_constant__ GramPlan plan)
{
    __shared__ alignas(16) float staged[staged_floats];
    __shared__ float masks[max_staged_px];

    const int tile_index = blockIdx.y * block_tiles + threadIdx.x / tile_lanes, lane = threadIdx.x % tile_lanes;
    const int tile_row = int((sqrtf(8.0f * float(tile_index) + 1.5f) - 1) / 2);
    const int row = tile * tile_row, column = tile * (tile_index - pd_triangle(tile_row, 0));

    const Rows rows(arrays, plan);
    const int share = 2 * groups_of(rows.total(), 2 * gridDim.x), end = min(int(blockIdx.x + 1) * share, rows.total());

    float sums[tile * tile] = {}, informed[2] = {};
    for (int first = blockIdx.x * share; first < end; first += plan.staged_px) {
        const int count = min(plan.staged_px, end - first);
        __syncthreads();
        rows.stage(arrays, plan, first, count, masks, staged);
        __syncthreads();

#pragma unroll 4
        for (int pixel = lane; pixel < count && row < plan.parameters; pixel += tile_lanes) {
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
            const int requested = *arrays.d_parameters; /* a batch may have more columns */
            float information = 0;
            for (int parameter = 0; parameter < requested; parameter += 4) {
                const float4 four = *reinterpret_cast<const float4 *>(values + parameter);
                const float each[4] = { four.x, four.y, four.z, four.w };
#pragma unroll
                for (int i = 0; i < 4; i++)
                    information +=
                        parameter + i >= arrays.shape.mode_index && parameter + i < requested ? each[i] * each[i] : 0;
            }
            informed[0] += information * values[PD_PARAM_RESIDUAL] * values[PD_PARAM_RESIDUAL];
            informed[1] += information * masks[pixel] * masks[pixel];
        }
    }

    await_previous_kernel(); /* for a block with no pixels */
    const int entries = pd_triangle(plan.parameters, 0);
    float *d_partials = arrays.d_partials + blockIdx.x * (entries + 2);
    constexpr int kept = tile * tile / tile_lanes;
    scatter_sums<tile * tile, tile_lanes>(sums);
#pragma unroll
    for (int i = 0; i < kept; i++) {
        const int r = row + (lane * kept + i) / tile, c = column + (lane * kept + i) % tile;
        if (r < plan.parameters && c <= r)
            d_partials[pd_triangle(r, c)] = sums[i];
    }
    const float informed_sum = block_sums<gram_threads>(informed);
    if (blockIdx.y == 0 && threadIdx.x < 2)
        d_partials[entries + threadIdx.x] = informed_sum;
}

cudaError_t launch_gram(const Gpu &gpu, const Columns &columns, int parameters)
{
    const int row_floats = parameter_pitch(parameters) + 4, tile_rows = groups_of(parameters, tile);
    const GramPlan plan = { columns, parameters, tile_rows, row_floats,
                            min(max_staged_px, staged_floats / row_floats) / 2 * 2 };
    const dim3 blocks(gpu.multiprocessors, groups_of(pd_triangle(tile_rows, 0), block_tiles));
    const cudaError_t status = gpu.chain(gpu.arrays.shape.is_point ? gram_kernel<StarRows> : gram_kernel<SceneRows>,
                                         blocks, gram_threads, 0, gpu.arrays, plan);
    return status != cudaSuccess
               ? status
               : launch_posting_of_sums(gpu, gpu.arrays.d_partials, gram_sums(parameters), mail_results);
}

/* A thread a pixel of the frame. A point's first column is still its model. */
static __global__ void residual_image_kernel(const __grid_constant__ Arrays arrays, const Columns columns)
{
    const pd_shape &shape = arrays.shape;
    const int pixels = pd_frame_pixels(&shape), i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= pixels)
        return;
    const int x = pd_grid_point(&shape, i % shape.width_px), y = pd_grid_point(&shape, i / shape.width_px);
    const int point = columns.x_is_fast ? y * shape.grid_px + x : x * shape.grid_px + y;
    const pd_complex value = columns.d_values[size_t(point) * columns.pixel_step];
    if (shape.is_point) {
        for (int channel = 0; channel < PD_CHANNELS; channel++)
            arrays.image[channel * pixels + i] = pd_star_pixel_at(arrays.d_star, channel, channel ? value.im : value.re,
                                                                  arrays.d_frames[channel * pixels + i])
                                                     .residual;
        return;
    }
    const float mask =
        pd_mask_at(&shape, arrays.d_weights->mask.x, x) * pd_mask_at(&shape, arrays.d_weights->mask.y, y);
    arrays.image[i] = mask > 0 ? mask * value.re * float(shape.grid_px) : 0;
}

cudaError_t launch_residual_image(const Gpu &gpu)
{
    const int blocks = groups_of(pd_frame_pixels(&gpu.arrays.shape), gram_threads);
    residual_image_kernel<<<blocks, gram_threads, 0, gpu.stream>>>(gpu.arrays, gpu.columns);
    return cudaGetLastError();
}

} // namespace pd
