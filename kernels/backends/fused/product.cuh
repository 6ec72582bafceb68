/* A tracker's product with its anchor's table, and the sums over its blocks. */
#pragma once

#include "kernels/backends/cuda/anchor.cuh"
#include "kernels/backends/fused/stage.cuh"

namespace pd
{

/* The last warp is left out of a product. Meanwhile it sees to a point's frame statistics, and waits for the sums. */
constexpr int product_threads = pipeline_threads - warp_threads;
/* A row's weight is put in this line: the first for the even entries of its words, and the second for the odd. */
constexpr int weight_line = 3;

/* CUDA 12.1 has only the cluster's form of a bulk copy, which compute capability 12.0 leaves to the driver. */
#if __CUDA_ARCH__ >= 1000
#define PD_OWN_SHARED "shared::cta"
#else
#define PD_OWN_SHARED "shared::cluster"
#endif

/* The first rows of a block's share of the table, in shared memory. They stay there while the anchor does, and only the
 * copy engine of compute capability 9.0 can fetch them without holding up the block. */
class TableCache
{
  public:
    int rows = 0;

    __device__ __forceinline__ TableCache(uint4 *room, int room_words) : words(room), capacity(room_words)
    {
#if __CUDA_ARCH__ >= 900
        if (threadIdx.x == 0)
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier()) : "memory");
#endif
    }

    /* After await() and a barrier of the block. */
    __device__ __forceinline__ void fetch(const uint4 *d_rows, int count, int row_words)
    {
#if __CUDA_ARCH__ >= 900
        rows = min(count, capacity / row_words);
        is_fetching = rows > 0;
        if (threadIdx.x == 0 && is_fetching)
            asm volatile("fence.proxy.async;"
                         "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;"
                         "cp.async.bulk." PD_OWN_SHARED
                         ".global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                             unsigned(__cvta_generic_to_shared(words))),
                         "l"(d_rows), "r"(unsigned(rows * row_words * sizeof(uint4))), "r"(barrier())
                         : "memory");
#endif
    }

    __device__ __forceinline__ const uint4 *await()
    {
#if __CUDA_ARCH__ >= 900
        for (unsigned has_come = !is_fetching; !has_come;)
            asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                         : "=r"(has_come)
                         : "r"(barrier()), "r"(parity)
                         : "memory");
#endif
        parity ^= is_fetching;
        is_fetching = false;
        return words;
    }

  private:
    uint4 *words;
    int capacity;
    unsigned parity = 0;
    bool is_fetching = false;

    static __device__ __forceinline__ unsigned barrier()
    {
        __shared__ unsigned long long state;
        return unsigned(__cvta_generic_to_shared(&state));
    }
};

/* Which word of which rows a thread has. It takes divisions to find, so it is kept with the anchor. */
struct ProductShare {
    static constexpr int max_groups = 12;
    int words, groups, word, group;

    static __device__ __forceinline__ ProductShare of(const pd_shape &shape, int parameters)
    {
        const int words = table_words(shape, parameters);
        return { words, min(product_threads / words, max_groups), int(threadIdx.x) % words, int(threadIdx.x) / words };
    }
};

/* Layout: a thread has one word of the rows of its group. */
template <bool is_point>
class Product : ProductShare
{
  public:
    static constexpr int scalar_count = sum_of_parameter + (is_point ? int(PD_PARAM_BLUR) : int(PD_SCENE_PARAMETERS));

    __device__ __forceinline__ Product(const pd_shape &shape, int parameters, ProductShare share)
        : ProductShare(share), first_parameter(first_in_table(shape)), count(sum_of_parameter + parameters)
    {
    }

    /* Adds `rows` rows from `first` on, under the weights in their line. The first `cached` of them are also at `near`.
     */
    __device__ __forceinline__ void add(const uint4 *d_table, int first, int rows, const uint4 *near, int cached)
    {
        const uint4 *d_rows = d_table + size_t(first) * words;
        cached = max(0, min(cached, rows));
        add_rows(0, cached, [&](int i) { return near[i]; });
        add_rows(cached, rows, [&](int i) { return __ldcg(d_rows + i); });
    }

    /* Each warp's share of the sums that need no table. A barrier must follow before send(). */
    static __device__ __forceinline__ void keep_scalars(const float *scalars)
    {
        float values[8] = {};
#pragma unroll
        for (int i = 0; i < scalar_count; i++)
            values[i] = scalars[i];
        scatter_sums<8, 8>(values);
        values[0] += __shfl_xor_sync(whole_warp, values[0], 8);
        values[0] += __shfl_xor_sync(whole_warp, values[0], 16);
        if (threadIdx.x % warp_threads < 8)
            by_warp()[threadIdx.x / warp_threads][threadIdx.x % warp_threads] = values[0];
    }

    /* By the product's threads, once the first two lines are free. Sends the block's sums, two to a cell. */
    __device__ __forceinline__ void send(const Stage &stage) const
    {
        float *by_group = &lines[0][0].re;
#pragma unroll
        for (int i = 0; i < word_parameters && group < groups; i++)
            by_group[threadIdx.x * word_parameters + i] = is_point ? sums[i] : sums[2 * i] + sums[2 * i + 1];
        asm volatile("bar.sync 1, %0;" ::"n"(product_threads) : "memory");
#pragma unroll 1
        for (int first = threadIdx.x / warp_threads * warp_threads; first < 2 * cells(); first += product_threads) {
            const int i = first + threadIdx.x % warp_threads, entry = i - sum_of_parameter - first_parameter;
            const bool is_scalar = i < scalar_count;
            const float *terms = is_scalar ? &by_warp()[0][i] : by_group + entry;
            const int term_count = is_scalar ? pipeline_threads / warp_threads : entry >= 0 && i < count ? groups : 0;
            const int step = is_scalar ? 8 : words * word_parameters;
            float sum = 0;
#pragma unroll
            for (int k = 0; k < max_groups; k++)
                sum += k < term_count ? terms[k * step] : 0;
            sum *= is_scalar ? 1 : 1 / table_scale;
            const float next = __shfl_down_sync(whole_warp, sum, 1);
            if (i % 2 == 0 && i < 2 * cells())
                stage.send(&stage.space.d_block_sums[blockIdx.x * cells() + i / 2], pd_cx(sum, next));
        }
    }

    /* By the last warp. In each of the first blocks it sums and posts one line of the host's cache. */
    __device__ __forceinline__ void post_totals(const Stage &stage) const
    {
        constexpr int line_cells = line_words / 2, sharing = warp_threads / line_cells, in_flight = 11;
        const int blocks = gridDim.x, lane = threadIdx.x % warp_threads;
#pragma unroll 1
        for (int line = blockIdx.x; line * line_cells < cells(); line += blocks) {
            const Cell *d_first = &stage.space.d_block_sums[line * line_cells + lane % line_cells];
            pd_complex total = {};
#pragma unroll 1
            for (int first = lane / line_cells; first < blocks; first += in_flight * sharing) {
                const Cell *d_cells[in_flight];
                pd_complex values[in_flight];
#pragma unroll
                for (int k = 0; k < in_flight; k++)
                    d_cells[k] = d_first + (first + k * sharing < blocks ? first + k * sharing : first) * cells();
                receive<in_flight>(d_cells, stage.number, values);
#pragma unroll
                for (int k = 0; k < in_flight; k++)
                    total = first + k * sharing < blocks ? pd_add(total, values[k]) : total;
            }
#pragma unroll
            for (int step = line_cells; step < warp_threads; step *= 2)
                total = pd_add(total, pd_cx(__shfl_xor_sync(whole_warp, total.re, step),
                                            __shfl_xor_sync(whole_warp, total.im, step)));
            if (lane < line_words)
                post(stage.arrays.mailbox,
                     mail_channel_sums + line * line_words + 2 * (lane % line_cells) + lane / line_cells,
                     lane < line_cells ? total.re : total.im, stage.number);
        }
    }

    static constexpr __host__ __device__ int cells_for(int sum_count)
    {
        return groups_of(sum_count, line_words) * line_words / 2;
    }

  private:
    static constexpr int word_parameters = is_point ? 8 : 4;
    static_assert(scalar_count <= 8, "a warp keeps eight");
    static_assert(max_groups >= pipeline_threads / warp_threads, "one loop sums over groups or warps");
    const int first_parameter, count;
    float sums[8] = {};

    __device__ __forceinline__ int cells() const
    {
        return cells_for(count);
    }

    static __device__ __forceinline__ auto by_warp() -> float (*)[8]
    {
        __shared__ float table[pipeline_threads / warp_threads][8];
        return table;
    }

    /* A few words are read before any is used, so that their trips overlap. */
    template <class Read>
    __device__ __forceinline__ void add_rows(int first, int end, Read read)
    {
        constexpr int in_flight = 5;
#pragma unroll 1
        for (int row = group < groups ? first + group : end; row < end; row += in_flight * groups) {
            uint4 packed[in_flight];
            pd_complex weights[in_flight];
#pragma unroll
            for (int k = 0; k < in_flight; k++) {
                const int own = row + k * groups;
                packed[k] = read((own < end ? own : row) * words + word);
                weights[k] = own < end ? lines[weight_line][own] : pd_cx(0, 0);
            }
#pragma unroll
            for (int k = 0; k < in_flight; k++)
                add_word(packed[k], weights[k]);
        }
    }

    __device__ __forceinline__ void add_word(uint4 packed, pd_complex weights)
    {
        __half2 entries[4];
        memcpy(entries, &packed, sizeof packed);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            sums[2 * i] += __low2float(entries[i]) * weights.re;
            sums[2 * i + 1] += __high2float(entries[i]) * weights.im;
        }
    }
};

} // namespace pd
