/* The Gram matrix of the columns of [e J], on tensor cores. The columns are weighted on their way into shared memory,
 * and rounded to 11 bits. That gives the exact matrix of a Jacobian that is off by 3e-4 at random, far under the noise.
 * The cost alone is summed without rounding, since a descent compares costs. */
#include "kernels/backends/cuda/cells.cuh"
#include "kernels/backends/cuda/gpu.cuh"
#include "kernels/backends/cuda/sums.cuh"

namespace pd
{

constexpr int gram_threads = 512, gram_warps = gram_threads / warp_threads;
constexpr int staged_floats = 9216;
constexpr int in_flight = 6;    /* words a thread */
constexpr int product_rows = 8; /* that one instruction sums over */
/* A warp has a square tile of the triangle. The small ones serve while a block's warps cover it all. */
constexpr int small_tile = 16, large_tile = 32, max_small_side = 5;

static_assert(product_rows * (PD_MAX_BACKEND_PARAMETERS + large_tile + 8) <= staged_floats &&
                  in_flight * (gram_threads / groups_of(PD_MAX_BACKEND_PARAMETERS + large_tile, 4)) >= product_rows,
              "the longest rows can be staged");

struct GramPlan {
    Columns columns;
    int parameters, words;         /* of four parameters */
    int row_floats;                /* of a staged row: 8 more than whole tiles, so that a warp meets no bank twice */
    int staged_rows, side_by_side; /* the second are staged at once */
};

/* What weights one row of the columns. */
struct alignas(16) Row {
    int offset;          /* in floats */
    pd_star_pixel pixel; /* a scene's has the mask for both derivatives */
};

/* A scene's rows are the grid's points, counted through the mask's extent. */
struct SceneRows {
    pd_window mask;
    Extent fast, slow;

    __device__ __forceinline__ SceneRows(const Arrays &arrays, const Columns &columns)
        : mask(arrays.d_weights->mask), fast(extent_of(arrays.shape, columns.x_is_fast ? mask.x : mask.y)),
          slow(extent_of(arrays.shape, columns.x_is_fast ? mask.y : mask.x))
    {
    }

    __device__ __forceinline__ int total() const
    {
        return fast.count * slow.count;
    }

    __device__ __forceinline__ Row find(const Arrays &arrays, const Columns &columns, int row) const
    {
        const int line = slow.first + row / fast.count, place = fast.first + row % fast.count;
        const int x = columns.x_is_fast ? place : line, y = columns.x_is_fast ? line : place;
        const int offset = columns.offset_of(arrays.shape, x, y);
        const float weight = pd_mask_at(&arrays.shape, mask.x, x) * pd_mask_at(&arrays.shape, mask.y, y);
        await_previous_kernel(); /* the weights, which are all that has been read, are older */
        return { 2 * offset, { weight != 0 ? weight * columns.d_values[offset].re : 0, weight, weight } };
    }

    /* Where a word's values lie in a row, in floats. */
    static __device__ __forceinline__ int4 places_of(const GramPlan &plan, int word)
    {
        const int step = 2 * int(plan.columns.parameter_step), low = 2 * word * step;
        return make_int4(low, 0, 4 * word + 2 < plan.parameters ? low + step : low, 0);
    }

    static __device__ __forceinline__ float4 load(const float *d_row, int4 places)
    {
        const float2 low = *reinterpret_cast<const float2 *>(d_row + places.x),
                     high = *reinterpret_cast<const float2 *>(d_row + places.z);
        return make_float4(low.x, low.y, high.x, high.y);
    }

    static __device__ __forceinline__ void mend(const Row &, int, float *)
    {
    }

    static __device__ __forceinline__ float mask_of(const Row &row)
    {
        return row.pixel.by_image;
    }
};

/* Each pixel of a point's frame is two rows: one a channel. */
struct StarRows {
    int rows;

    __device__ __forceinline__ StarRows(const Arrays &arrays, const Columns &)
        : rows(PD_CHANNELS * pd_frame_pixels(&arrays.shape))
    {
    }

    __device__ __forceinline__ int total() const
    {
        return rows;
    }

    __device__ __forceinline__ Row find(const Arrays &arrays, const Columns &columns, int row) const
    {
        const pd_shape &shape = arrays.shape;
        const int fast_px = columns.x_is_fast ? shape.width_px : shape.height_px;
        const int channel = row % PD_CHANNELS, line = row / PD_CHANNELS / fast_px, place = row / PD_CHANNELS % fast_px;
        const int x = columns.x_is_fast ? place : line, y = columns.x_is_fast ? line : place;
        const float *d_image = &columns.at_pixel(shape, x, y)->re + channel;
        await_previous_kernel();
        const float counts = arrays.frames.d_pixels[(channel * shape.height_px + y) * shape.width_px + x];
        return { int(d_image - &columns.d_values->re), pd_star_pixel_at(arrays.d_star, channel, *d_image, counts) };
    }

    static __device__ __forceinline__ int4 places_of(const GramPlan &plan, int word)
    {
        const auto at = [&](int k) {
            return 2 * min(4 * word + k, plan.parameters - 1) * int(plan.columns.parameter_step);
        };
        return make_int4(at(0), at(1), at(2), at(3));
    }

    static __device__ __forceinline__ float4 load(const float *d_row, int4 places)
    {
        return make_float4(d_row[places.x], d_row[places.y], d_row[places.z], d_row[places.w]);
    }

    /* The first few columns are no plain multiple of their images. */
    static __device__ __forceinline__ void mend(const Row &row, int word, float *values)
    {
        const pd_star_pixel weighed = { row.pixel.residual, row.pixel.by_background, 1 };
#pragma unroll
        for (int i = 0; i < 4 && 4 * word < PD_PARAM_BLUR; i++)
            values[i] = pd_star_entry(weighed, row.offset % PD_CHANNELS, 4 * word + i, values[i]);
    }

    static __device__ __forceinline__ float mask_of(const Row &row)
    {
        return row.pixel.by_background > 0;
    }
};

/* To the ten bits that a tensor core reads. It would truncate, which biases the matrix. */
static __device__ __forceinline__ float rounded(float value)
{
#if __CUDA_ARCH__ >= 800
    unsigned bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
    return __uint_as_float(bits);
#else
    return value;
#endif
}

/* A warp's tile, in pieces of 16 by 8. Of each, lane 4 g + t has rows g and g + 8 of columns 2 t and 2 t + 1. */
template <int side>
struct Tile {
    static constexpr int down = side / 16, across = side / 8;
    float sums[down][across][4] = {};

    /* `left` and `right` are where the tile's rows and its columns start in the first staged row. */
    __device__ __forceinline__ void add_products(const float *left, const float *right, int row_floats)
    {
        const int g = threadIdx.x % warp_threads / 4, t = threadIdx.x % 4;
#if __CUDA_ARCH__ >= 800
        const auto at = [&](const float *start, int i, int k) {
            return __float_as_uint(start[(t + k) * row_floats + g + i]);
        };
#pragma unroll
        for (int i = 0; i < down; i++)
#pragma unroll
            for (int j = 0; j < across; j++)
                asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
                    "{%0, %1, %2, %3};"
                    : "+f"(sums[i][j][0]), "+f"(sums[i][j][1]), "+f"(sums[i][j][2]), "+f"(sums[i][j][3])
                    : "r"(at(left, 16 * i, 0)), "r"(at(left, 16 * i + 8, 0)), "r"(at(left, 16 * i, 4)),
                      "r"(at(left, 16 * i + 8, 4)), "r"(at(right, 8 * j, 0)), "r"(at(right, 8 * j, 4)));
#else
        for (int k = 0; k < product_rows; k++, left += row_floats, right += row_floats)
            for_each([&](int i, int j, int e) {
                sums[i][j][e] += left[16 * i + g + e / 2 * 8] * right[8 * j + 2 * t + e % 2];
            });
#endif
    }

    template <class Body>
    static __device__ __forceinline__ void for_each(Body body)
    {
#pragma unroll
        for (int i = 0; i < down * across * 4; i++)
            body(i / 4 / across, i / 4 % across, i % 4);
    }
};

/* Layout: blockIdx.x takes an equal share of the rows, and blockIdx.y a tile for each warp. The next rows are on their
 * way into registers while the staged ones are multiplied. */
template <class Rows, int side>
static __global__ void __launch_bounds__(gram_threads, 1)
    gram_kernel(const __grid_constant__ Arrays arrays, const __grid_constant__ GramPlan plan)
{
    __shared__ alignas(16) float staged[staged_floats];
    __shared__ Row batch[gram_threads];

    const int tile_index = blockIdx.y * gram_warps + threadIdx.x / warp_threads;
    const int tile_row = int((sqrtf(8.0f * float(tile_index) + 1.5f) - 1) / 2);
    const int row = side * tile_row, column = side * (tile_index - pd_triangle(tile_row, 0));
    /* A thread stages one word of several rows. Neighbours take what is neighbouring in the columns. */
    const bool words_are_fast = plan.columns.parameter_step == 1;
    const int word = words_are_fast ? threadIdx.x % plan.words : threadIdx.x / plan.side_by_side;
    const int lane_row = words_are_fast ? threadIdx.x / plan.words : threadIdx.x % plan.side_by_side;
    const int first_row = word < plan.words && lane_row < plan.side_by_side ? lane_row : plan.staged_rows;
    const int4 places = Rows::places_of(plan, word);

    const Rows rows(arrays, plan.columns);
    const int share = 2 * groups_of(rows.total(), 2 * gridDim.x), end = min(int(blockIdx.x + 1) * share, rows.total());
    Tile<side> tile;
    float scalars[3] = {}; /* the cost, and the informed sums */
    for (int start = blockIdx.x * share; start < end; start += gram_threads) {
        const int count = min(gram_threads, end - start);
        __syncthreads();
        batch[threadIdx.x] = rows.find(arrays, plan.columns, min(start + int(threadIdx.x), end - 1));
        scalars[0] += threadIdx.x < count ? batch[threadIdx.x].pixel.residual * batch[threadIdx.x].pixel.residual : 0;
        __syncthreads();
        /* The parameters of this word that count as information. A graph may have more than were asked for. */
        const int informing = blockIdx.y == 0 ? arrays.shape.mode_index - 4 * word : 4,
                  past = *arrays.d_parameters - 4 * word;

        float4 words[in_flight];
        const auto fetch = [&](int first) {
#pragma unroll
            for (int k = 0, i = first_row; k < in_flight; k++, i += plan.side_by_side)
                words[k] = i < min(plan.staged_rows, count - first) && batch[first + i].pixel.by_image != 0
                               ? Rows::load(&plan.columns.d_values->re + batch[first + i].offset, places)
                               : float4{}; /* where a row has no weight, the columns may hold anything */
        };
        fetch(0);
        for (int first = 0; first < count; first += plan.staged_rows) {
#pragma unroll
            for (int k = 0, i = first_row; k < in_flight && i < plan.staged_rows; k++, i += plan.side_by_side) {
                const Row own = first + i < count ? batch[first + i] : Row{};
                const float weight = own.pixel.by_image;
                float values[4] = { weight * words[k].x, weight * words[k].y, weight * words[k].z,
                                    weight * words[k].w };
                Rows::mend(own, word, values);
                if (informing < 4) {
                    float information = 0;
#pragma unroll
                    for (int e = 0; e < 4; e++)
                        information += e >= informing && e < past ? values[e] * values[e] : 0;
                    scalars[1] += information * own.pixel.residual * own.pixel.residual;
                    scalars[2] += information * Rows::mask_of(own) * Rows::mask_of(own);
                }
                reinterpret_cast<float4 *>(staged + i * plan.row_floats)[word] =
                    make_float4(rounded(values[0]), rounded(values[1]), rounded(values[2]), rounded(values[3]));
            }
            __syncthreads();
            fetch(first + plan.staged_rows);
            if (row < plan.parameters) {
                Tile<side> part; /* tensor cores truncate their sums, so those are kept short */
                for (int k = 0; k < min(plan.staged_rows, count - first); k += product_rows)
                    part.add_products(staged + k * plan.row_floats + row, staged + k * plan.row_floats + column,
                                      plan.row_floats);
                tile.for_each([&](int i, int j, int e) { tile.sums[i][j][e] += part.sums[i][j][e]; });
            }
            __syncthreads();
        }
    }

    await_previous_kernel(); /* for a block with no rows */
    const int entries = pd_triangle(plan.parameters, 0), lane = threadIdx.x % warp_threads;
    float *d_partials = arrays.d_partials + blockIdx.x * (entries + 2);
    tile.for_each([&](int i, int j, int e) {
        const int r = row + 16 * i + lane / 4 + e / 2 * 8, c = column + 8 * j + lane % 4 * 2 + e % 2;
        if (r > 0 && r < plan.parameters && c <= r)
            d_partials[pd_triangle(r, c)] = tile.sums[i][j][e];
    });
    const float sum = block_sums<gram_threads>(scalars);
    if (blockIdx.y == 0 && threadIdx.x < 3)
        d_partials[threadIdx.x ? entries + threadIdx.x - 1 : 0] = sum;
}

static auto gram_kernel_for(bool is_point, int side)
{
    if (side == small_tile)
        return is_point ? gram_kernel<StarRows, small_tile> : gram_kernel<SceneRows, small_tile>;
    return is_point ? gram_kernel<StarRows, large_tile> : gram_kernel<SceneRows, large_tile>;
}

size_t gram_partials(int multiprocessors, int parameters)
{
    const size_t sums = PD_CHANNELS + gram_sums(parameters), of_block = gram_warps * large_tile * large_tile + 2;
    return max(sums, multiprocessors * min(sums, of_block));
}

cudaError_t launch_gram(const Gpu &gpu, const Columns &columns, int parameters)
{
    const int side = parameters <= max_small_side * small_tile ? small_tile : large_tile;
    const int tile_rows = groups_of(parameters, side), row_floats = tile_rows * side + 8;
    const int words = groups_of(parameters, 4), side_by_side = gram_threads / words;
    const int staged_rows = min(staged_floats / row_floats, in_flight * side_by_side) / product_rows * product_rows;
    const GramPlan plan = { columns, parameters, words, row_floats, staged_rows, side_by_side };
    const int across = groups_of(pd_triangle(tile_rows, 0), gram_warps);
    const dim3 blocks(max(1, gpu.multiprocessors / across), across);
    const cudaError_t status =
        gpu.chain(gram_kernel_for(gpu.arrays.shape.is_point, side), blocks, gram_threads, 0, gpu.arrays, plan);
    return status != cudaSuccess ? status : launch_posting_of_sums(gpu, blocks.x, gram_sums(parameters), mail_results);
}

/* A thread a pixel of the frame. A point's first column is still its model. */
static __global__ void residual_image_kernel(const __grid_constant__ Arrays arrays, const Columns columns)
{
    const pd_shape &shape = arrays.shape;
    const int pixels = pd_frame_pixels(&shape), i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= pixels)
        return;
    const int x = pd_grid_point(&shape, i % shape.width_px), y = pd_grid_point(&shape, i / shape.width_px);
    const pd_complex value = columns.d_values[columns.offset_of(shape, x, y)];
    if (shape.is_point) {
        for (int channel = 0; channel < PD_CHANNELS; channel++)
            arrays.image[channel * pixels + i] = pd_star_pixel_at(arrays.d_star, channel, channel ? value.im : value.re,
                                                                  arrays.frames.d_pixels[channel * pixels + i])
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

cudaError_t prepare_gram()
{
    cudaFuncAttributes attributes;
    for (const bool is_point : { false, true })
        for (const int side : { small_tile, large_tile })
            cudaFuncGetAttributes(&attributes, gram_kernel_for(is_point, side));
    cudaFuncGetAttributes(&attributes, residual_image_kernel);
    return cudaGetLastError();
}

} // namespace pd
