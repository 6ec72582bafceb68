/* The GPU's tracker. One kernel serves an order, and may then stay for more: the host writes each into mapped memory,
 * the first block watches there, and the others watch its copy on the device, since reads of one address over the bus
 * take turns. That saves a launch, and the anchor's table stays in shared memory. */
#include "kernels/backends/cuda/tracker.cuh"

#include <cstring>
#include <utility>

#include "kernels/backends/fused/tracking.cuh"

namespace pd
{
namespace
{

/* Whatever waits for the whole device, such as cudaFree, waits this long at most. The host replaces a kernel well
 * before, and gives it no order near the end. */
constexpr int64_t max_stay_ns = 250000000, replacing_ns = 120000000, trusted_ns = 230000000;
/* A point's block has at least this many pixels. */
constexpr int min_block_px = 128;

constexpr unsigned order_tracks = 1; /* else it only names the anchor, or ends a stay */
constexpr unsigned order_loads = 2, order_fills = 4, order_is_copied = 8;
constexpr unsigned order_in_second = 16; /* of the two buffers for frames */

/* It travels as words that each carry the call's number, like those of the mailbox. */
struct Order {
    const unsigned char *first_pixels[PD_CHANNELS];
    unsigned long long call;
    unsigned row_bytes[PD_CHANNELS];
    float saturation_counts[PD_CHANNELS];
    unsigned char types[PD_CHANNELS];
    unsigned short flags;
    unsigned calls_since_load;
    unsigned anchor; /* counts them; its lowest bit is the place */
    unsigned stay;   /* counts the kernels that stay, in twos. An order for a later one ends a stay */
};
constexpr int order_words = sizeof(Order) / sizeof(unsigned), stay_word = offsetof(Order, stay) / sizeof(unsigned);
static_assert(sizeof(AnchorHead) <= pipeline_threads * sizeof(int), "a thread fetches a word");
static_assert(order_words <= 2 * line_words, "one read over the bus");

struct Station {
    Workspace space;
    Anchor anchors[2];
    Frames buffers[2];
    TrackedBin *d_bins;
    Cell *d_block_stats;
    const unsigned *copied_parts;
    MailWord *orders, *d_orders;
    int cache_words;
};

__device__ __forceinline__ long long clock_ns()
{
    long long ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

/* By the first warp: waits for an order after the one with the tag `*last`, for this stay or a later one. */
__device__ __forceinline__ void await_order(const Station &station, unsigned stay, long long end_ns, unsigned *last,
                                            Order *order)
{
    const bool leads = blockIdx.x == 0;
    const int word = min(int(threadIdx.x), order_words - 1);
    const volatile MailWord *watched = (leads ? station.orders : station.d_orders) + word;
    for (;;) {
        MailWord mail = *watched;
        unsigned tag = __shfl_sync(whole_warp, unsigned(mail >> 32), 0);
        const int ahead = int(__shfl_sync(whole_warp, unsigned(mail), stay_word) - stay);
        const bool is_new = __all_sync(whole_warp, unsigned(mail >> 32) == tag) && tag != *last && ahead >= 0;
        if (!is_new && (!leads || !__any_sync(whole_warp, clock_ns() > end_ns)))
            continue;
        if (!is_new || ahead > 0) { /* a bare end, which the next kernel's blocks take for a past order */
            tag = ~*last;
            mail = MailWord(tag) << 32 | (word == stay_word ? stay + 1 : 0);
        }
        *last = tag;
        if (leads && threadIdx.x < order_words)
            static_cast<volatile MailWord *>(station.d_orders)[word] = mail;
        if (threadIdx.x < order_words)
            reinterpret_cast<unsigned *>(order)[word] = unsigned(mail);
        return;
    }
}

template <bool is_point>
__global__ void __launch_bounds__(pipeline_threads, 1)
    tracker_kernel(const __grid_constant__ Arrays arrays, const __grid_constant__ Station station,
                   const __grid_constant__ Order first, bool stays)
{
    __shared__ Order order;
    __shared__ Source source;
    __shared__ AnchorHead head;
    const pd_shape &shape = arrays.shape;
    TableCache cache(reinterpret_cast<uint4 *>(twiddles + all_twiddles(shape)), station.cache_words);
    if (!is_point)
        fetch_twiddles(shape, station.space.d_twiddle_tables);
    const long long end_ns = clock_ns() + max_stay_ns;
    unsigned last_tag = unsigned(first.call), held_anchor = ~first.anchor;
    Share share = {};
    for (bool is_first = true; is_first || stays; is_first = false) {
        __syncthreads();
        if (threadIdx.x < warp_threads) {
            if (!is_first)
                await_order(station, first.stay, end_ns, &last_tag, &order);
            else if (threadIdx.x == 0)
                order = first;
            __syncwarp();
            if (threadIdx.x < PD_CHANNELS)
                source.rois[threadIdx.x] = { order.first_pixels[threadIdx.x], order.row_bytes[threadIdx.x],
                                             pd_pixel_type(order.types[threadIdx.x]),
                                             order.saturation_counts[threadIdx.x], PD_REPAIR_NONE };
            if (threadIdx.x == 0)
                source.copied = order.flags & order_is_copied ? station.copied_parts : nullptr;
        }
        __syncthreads();
        if (order.stay != first.stay)
            break;
        const Anchor &anchor = station.anchors[order.anchor % 2];
        if (order.anchor != held_anchor) {
            held_anchor = order.anchor;
            cache.await();
            if (threadIdx.x < sizeof head / sizeof(int))
                reinterpret_cast<int *>(&head)[threadIdx.x] =
                    __ldcg(reinterpret_cast<int *>(anchor.d_head) + threadIdx.x);
            __syncthreads();
            share = share_of<is_point>(arrays, anchor, head);
            const int words = share.product.words;
            cache.fetch(anchor.d_table + size_t(share.rows.first) * words, share.rows.count, words);
        }
        if (!(order.flags & order_tracks))
            continue;
        Stage stage = { arrays,
                        shape,
                        station.space,
                        head.weights,
                        nullptr,
                        order.call,
                        station.buffers[(order.flags & order_in_second) != 0],
                        order.call - order.calls_since_load,
                        {},
                        head.weights.reach_bins + 1,
                        1,
                        {},
                        {} };
        const Tracking tracking = { anchor,
                                    head,
                                    share,
                                    source,
                                    (order.flags & order_loads) != 0,
                                    (order.flags & order_fills) != 0,
                                    cache,
                                    station.d_bins,
                                    station.d_block_stats };
        if constexpr (is_point)
            track_star(stage, tracking);
        else
            track_scene(stage, tracking);
    }
    cache.await();
}

struct Tracker : Loader {
    Station station = {};
    cudaStream_t staying_stream = nullptr;
    const void *kernel = nullptr;
    int blocks = 0, dynamic_bytes = 0, parameters[2] = {};
    unsigned anchor = 0, stay = 1;
    int buffer = 0;
    int64_t stay_start_ns = 0; /* 0 if no kernel stays */
    bool may_stay = false;

    ~Tracker() override
    {
        end_stay();
        if (staying_stream) {
            cudaStreamSynchronize(staying_stream);
            cudaStreamDestroy(staying_stream);
        }
    }

    pd_status open_anchor(Anchor &made, pd_error *err)
    {
        const pd_shape &shape = arrays.shape;
        const size_t rows = shape.is_point ? PD_CHANNELS * pd_frame_pixels(&shape) : pd_band_size(&shape);
        PD_TRY(allocate(&made.d_head, 1, err));
        PD_TRY(allocate(&made.d_table, rows * table_words(shape, shape.parameters), err));
        if (shape.is_point)
            return allocate(&made.d_model, rows, err);
        PD_TRY(allocate(&made.d_root_filter, rows, err));
        return allocate(&made.d_otfs, rows, err);
    }

    /* With a cache a block takes all of its multiprocessor's shared memory, which keeps other kernels from slowing it.
     */
    pd_status size_kernel(pd_error *err)
    {
        const pd_shape &shape = arrays.shape;
        kernel = reinterpret_cast<const void *>(shape.is_point ? tracker_kernel<true> : tracker_kernel<false>);
        int max_bytes = 0;
        cudaFuncAttributes attributes;
        PD_CUDA(cudaDeviceGetAttribute(&max_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0));
        PD_CUDA(cudaFuncGetAttributes(&attributes, kernel));
        max_bytes -= int(attributes.sharedSizeBytes);
        PD_CUDA(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, max_bytes));
        const int twiddle_bytes = all_twiddles(shape) * int(sizeof(pd_complex));
        dynamic_bytes = has_hopper_code ? max_bytes : twiddle_bytes;
        station.cache_words = (dynamic_bytes - twiddle_bytes) / int(sizeof(uint4));
        const int parts = min(max(1, tracking_share(multiprocessors) / PD_CHANNELS),
                              groups_of(pd_frame_pixels(&shape), min_block_px));
        const int tasks =
            max(max(shape.band_bins + 1, load_tasks), max(shape.grid_px / 2, groups_of(shape.height_px, line_count)));
        blocks = shape.is_point ? PD_CHANNELS * parts : min(tracking_share(multiprocessors), tasks);
        return PD_OK;
    }

    pd_status open(const pd_shape &shape, pd_detector detector, pd_error *err)
    {
        const int cells = Product<false>::cells_for(sum_of_parameter + shape.parameters);
        PD_TRY(open_loader(shape, detector, PD_PURPOSE_TRACKING, 2 * cells, err));
        PD_TRY(create_stream(&staying_stream, Urgency::pair_in_hand, err));
        may_stay = copies_during_launch;
        copies_during_launch &= !shape.is_point; /* which has few pixels, and no load tasks */
        PD_TRY(size_kernel(err));
        station.buffers[0] = arrays.frames;
        station.copied_parts = copied_parts;
        PD_TRY(allocate_frames(&station.buffers[1], err));
        for (Anchor &each : station.anchors)
            PD_TRY(open_anchor(each, err));
        PD_TRY(allocate(&station.space.d_block_sums, size_t(blocks) * cells, err));
        PD_TRY(allocate(&station.d_orders, order_words, err));
        PD_TRY(allocate_mapped(&station.orders, order_words, err));
        if (shape.is_point) {
            PD_TRY(allocate(&station.d_block_stats, 3 * size_t(blocks), err));
        } else {
            PD_TRY(allocate(&station.d_bins, pd_band_size(&shape), err));
            PD_TRY(prepare_frame_stages(*this, station.space, err));
        }
        PD_CUDA(cudaStreamSynchronize(stream));
        return PD_OK;
    }

    Order order_of(unsigned flags) const
    {
        Order order = {};
        order.call = call;
        order.flags = (unsigned short)(flags | (buffer ? order_in_second : 0));
        order.calls_since_load = unsigned(call - load_call);
        order.anchor = anchor;
        order.stay = stay;
        return order;
    }

    void ring(const Order &order) const
    {
        unsigned words[order_words];
        memcpy(words, &order, sizeof order);
        __atomic_thread_fence(__ATOMIC_RELEASE);
        for (int i = 0; i < order_words; i++)
            __atomic_store_n(&station.orders[i], order.call << 32 | words[i], __ATOMIC_RELAXED);
    }

    cudaError_t launch(Order order, bool stays)
    {
        void *arguments[] = { &arrays, &station, &order, &stays };
        return cudaLaunchCooperativeKernel(kernel, blocks, pipeline_threads, arguments, dynamic_bytes,
                                           stays ? staying_stream : stream);
    }

    void ring_news()
    {
        next_call();
        ring(order_of(0));
    }

    void end_stay()
    {
        if (!std::exchange(stay_start_ns, 0))
            return;
        stay += 2;
        ring_news();
    }

    cudaError_t give(const Order &order)
    {
        if (!stay_start_ns)
            return launch(order, false);
        ring(order);
        return cudaSuccess;
    }

    /* After a host that was held up, the first order must be over before it is given again. */
    cudaError_t give_with_frames(const pd_roi *rois)
    {
        bool is_repeat = false;
        return transfer_frames(rois, [&](const Source &source) {
            if (std::exchange(is_repeat, true)) {
                end_stay();
                load_call = next_call();
                cudaStreamSynchronize(staying_stream);
            }
            Order order = order_of(order_tracks | order_loads | (rois->repair == PD_REPAIR_MARKS ? order_fills : 0) |
                                   (source.copied ? order_is_copied : 0));
            for (int channel = 0; channel < PD_CHANNELS; channel++) {
                const pd_roi &roi = source.rois[channel];
                order.first_pixels[channel] = roi.first_pixel;
                order.row_bytes[channel] = unsigned(roi.row_bytes);
                order.saturation_counts[channel] = roi.saturation_counts;
                order.types[channel] = (unsigned char)roi.type;
            }
            return give(order);
        });
    }

    pd_status evaluate(const pd_roi *rois, pd_frame_stats *frame_stats, pd_gradient *gradient, pd_errand meanwhile,
                       pd_error *err)
    {
        next_call();
        PD_CUDA(rois ? give_with_frames(rois) : give(order_of(order_tracks)));
        if (meanwhile.run)
            meanwhile.run(meanwhile.context);
        const cudaStream_t poster = stay_start_ns ? staying_stream : stream;
        float sums[sum_of_parameter + PD_MAX_BACKEND_PARAMETERS];
        const int count = parameters[anchor % 2];
        const int parts = arrays.shape.is_point ? 1 : load_parts;
        if (rois)
            PD_TRY(collect_stats(parts, rois->repair == PD_REPAIR_MARKS, poster, frame_stats, err));
        PD_TRY(collect_mail(arrays.mailbox + mail_channel_sums, sum_of_parameter + count, call, poster, sums, err));
        memcpy(gradient->sharpness, sums + sum_of_channel, sizeof gradient->sharpness);
        memcpy(gradient->values, sums + sum_of_parameter, count * sizeof *sums);
        return PD_OK;
    }

    pd_status give_pair_to(Loader &other, pd_error *err)
    {
        PD_CUDA(cudaMemcpyAsync(other.arrays.frames.d_sums, arrays.frames.d_sums, frames_bytes(),
                                cudaMemcpyDeviceToDevice, other.stream));
        other.data_is_current = false;
        arrays.frames = station.buffers[buffer ^= 1];
        return PD_OK;
    }
};

} // namespace

pd_status create_tracker(void **tracker, const pd_shape &shape, pd_detector detector, pd_error *err)
{
    Tracker *made = new (std::nothrow) Tracker;
    if (!made)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a GPU backend");
    *tracker = static_cast<Loader *>(made);
    return made->open(shape, detector, err);
}

Anchor spare_anchor(void *tracker)
{
    Tracker &own = state_as<Tracker>(tracker);
    const unsigned place = (own.anchor + 1) % 2;
    Anchor spare = own.station.anchors[place];
    spare.parameters = &own.parameters[place];
    return spare;
}

void adopt_anchor(void *tracker, pd_detector detector)
{
    Tracker &own = state_as<Tracker>(tracker);
    detector.corrections = own.arrays.detector.corrections;
    own.arrays.detector = detector;
    own.anchor++;
    if (own.stay_start_ns)
        own.ring_news();
}

pd_status track(void *tracker, const pd_roi *rois, pd_frame_stats *frame_stats, pd_gradient *gradient,
                pd_errand meanwhile, pd_error *err)
{
    Tracker &own = state_as<Tracker>(tracker);
    if (rois && rois->repair == PD_REPAIR_ALL) { /* which needs the whole pair first */
        PD_TRY(Loader::load(tracker, rois, frame_stats, err));
        rois = nullptr;
    }
    if (own.stay_start_ns && pd_monotonic_ns() - own.stay_start_ns > trusted_ns)
        own.end_stay();
    const pd_status status = own.evaluate(rois, frame_stats, gradient, meanwhile, err);
    if (status == PD_OK || !own.stay_start_ns)
        return status;
    own.end_stay(); /* this thread was held up, and the kernel left before the order came */
    return own.evaluate(rois, frame_stats, gradient, {}, err);
}

pd_status hand_over(void *tracker, void *state, pd_error *err)
{
    return state_as<Tracker>(tracker).give_pair_to(*static_cast<Loader *>(state), err);
}

pd_status stand_by(void *tracker, bool waits, pd_error *err)
{
    Tracker &own = state_as<Tracker>(tracker);
    const int64_t now_ns = pd_monotonic_ns();
    if (!waits)
        own.end_stay();
    if (!waits || !own.may_stay || (own.stay_start_ns && now_ns - own.stay_start_ns <= replacing_ns))
        return PD_OK;
    /* A kernel ends only once its successor is queued, so that no other takes the multiprocessors between them. */
    own.stay += 2;
    own.stay_start_ns = 0;
    const cudaError_t status = own.launch(own.order_of(0), true);
    own.ring_news(); /* also in place of the order that ended the last stay, which may name an older anchor */
    PD_CUDA(status);
    own.stay_start_ns = now_ns;
    return PD_OK;
}

} // namespace pd
