/* The device's buffers and the mailbox, as both the kernels and the host see them. */
#pragma once

#include <cuda_runtime.h>

#include "kernels/backends/backend.h"

/* Returns from the calling function unless the CUDA call succeeds. */
#define PD_CUDA(call)                                                                                                  \
    do {                                                                                                               \
        const cudaError_t cuda_status_ = (call);                                                                       \
        if (cuda_status_ != cudaSuccess)                                                                               \
            return pd_fail(err, PD_ERR_DEVICE, "CUDA: %s (in %s)", pd::report(cuda_status_), __func__);                \
    } while (0)

namespace pd
{

/* The words for a failure, which is then forgotten. The thread's next launch would otherwise be blamed for it. */
inline const char *report(cudaError_t failure)
{
    cudaGetLastError();
    return cudaGetErrorString(failure);
}

enum class Urgency { pair_in_hand, next_pair, none };

/* Leaves `stream` as it was after a failure, which the runtime does not promise. */
inline pd_status create_stream(cudaStream_t *stream, Urgency urgency, pd_error *err)
{
    int lowest_priority = 0, highest_priority = 0;
    cudaStream_t created = nullptr;
    PD_CUDA(cudaDeviceGetStreamPriorityRange(&lowest_priority, &highest_priority));
    const int priority = urgency == Urgency::none ? lowest_priority : highest_priority + int(urgency);
    PD_CUDA(cudaStreamCreateWithPriority(&created, cudaStreamNonBlocking, priority));
    *stream = created;
    return PD_OK;
}

/* Cooperative kernels that may run together keep to their shares of the multiprocessors, so that none waits for room.
 */
inline int restoring_share(int multiprocessors)
{
    return multiprocessors >= 8 ? multiprocessors / 8 : 1;
}

inline int tracking_share(int multiprocessors)
{
    return multiprocessors >= 4 ? multiprocessors * 2 / 3 : multiprocessors;
}

constexpr int warp_threads = 32;

/* Each channel is loaded by this many blocks. Of a 256 px frame a warp then has one row. */
constexpr int load_parts = 22;
constexpr int load_tasks = PD_CHANNELS * load_parts;

constexpr __host__ __device__ int groups_of(int count, int size)
{
    return (count + size - 1) / size;
}

/* Parameters are the fastest index of the mode table and of the Jacobian, padded to this. */
constexpr int parameter_group = 8;

constexpr __host__ __device__ int parameter_pitch(int parameters)
{
    return groups_of(parameters, parameter_group) * parameter_group;
}

/* A value on its way between two blocks of one kernel; see cells.cuh. */
struct alignas(16) Cell {
    pd_complex value;
    unsigned long long call;
};

/* Results come back through mapped host memory, each word holding a value and the number of the call that wrote it. The
 * host watches the words themselves, so it waits for no fence, no copy and no end of a kernel. */
using MailWord = unsigned long long;

/* A word has room for the low half of the number, and zero there is a word never written. */
constexpr unsigned long long call_after(unsigned long long call)
{
    return call + (uint32_t(call + 1) == 0 ? 2 : 1);
}

enum Mailbox : int {
    stats_words = 5,
    mail_stats = 0,
    repair_words = 4,
    mail_repair = load_tasks * stats_words,
    line_words = 8, /* of the host's cache */
    /* Sharpness, or the measured noise power. */
    mail_channel_sums = groups_of(mail_repair + load_tasks * repair_words, line_words) * line_words,
    mail_results = mail_channel_sums + PD_CHANNELS, /* a gradient, or a Gram matrix and the two informed sums */
};

/* A launch carries this many parameters, and a block sums their gradient in shared memory. More take a slower way. */
constexpr int quick_parameters = 272;

/* A state, passed to a kernel by value. */
struct State {
    pd_balance balance;
    pd_star star;
    int parameters;
    float own_tilt_rad[2];                          /* of channel 1 */
    const float *d_phases_rad;                      /* if not null, it stands for phases_rad */
    alignas(16) float phases_rad[quick_parameters]; /* that the channels share; zero in the other parameters */
};

/* A loaded pair. */
struct Frames {
    Cell *d_sums;    /* one for each load task */
    float *d_pixels; /* [channel][y][x]; they follow the sums */
};

/* All that kernels need to find. */
struct Arrays {
    pd_shape shape;
    pd_detector detector;                 /* its corrections are on the device */
    float *d_amplitude, *d_diversity_rad; /* as in pd_optics */
    float *d_modes;                       /* [wavelength][x][y][parameter] */
    Frames frames, marked;                /* the second is between the passes of repair */
    float *d_filled;                      /* likewise */
    pd_weights *d_weights;                /* the root filter follows it */
    float *d_root_filter;
    pd_complex *d_data;         /* [channel][band] */
    pd_complex *d_slow_changes; /* [slow parameter of channel 1][band]: pd_scene_slow_change of those */
    pd_complex *d_field;        /* [channel][wavelength][x][y], in the pupil */
    float *d_partials;          /* [block][sum] */
    unsigned long long *d_call; /* these four are left by field_kernel for the kernels after it */
    pd_balance *d_balance;
    pd_star *d_star;
    int *d_parameters;
    MailWord *mailbox;            /* these three are mapped host memory */
    pd_complex *measured_spectra; /* [channel][band] */
    float *image;                 /* has room for a pair */
};

/* Where the device reads a pair. Rows start on 16-byte boundaries. */
struct Source {
    pd_roi rois[PD_CHANNELS];
    /* If not null, the host is still copying: a task's rows are there once its word holds the call's number. */
    const unsigned *copied;
};

/* The grid points of one axis under the mask, or one more at each end. */
struct Extent {
    int first, count;
};

__device__ __forceinline__ Extent extent_of(const pd_shape &shape, pd_taper taper)
{
    const float points_per_px = float(shape.grid_px) / float(shape.padded_px);
    const int first = max(0, int(ceilf(taper.start_px * points_per_px)));
    return { first, max(0, min(shape.grid_px - 1, int(taper.end_px * points_per_px)) - first + 1) };
}

/* The first row of a channel's part. */
constexpr __host__ __device__ int part_row(int rows, int part)
{
    return part * rows / load_parts;
}

} // namespace pd
