/* What the fused and cufft backends share: the device's tables and buffers, and the way results reach the host. */
#pragma once

#include <cuda_runtime.h>
#include <new>

#include "kernels/backends/backend.h"

/* Returns from the calling function unless the CUDA call succeeds. */
#define PD_CUDA(call)                                                                                                  \
    do {                                                                                                               \
        const cudaError_t cuda_status_ = (call);                                                                       \
        if (cuda_status_ != cudaSuccess)                                                                               \
            return pd_fail(err, PD_ERR_DEVICE, "CUDA: %s (in %s)", cudaGetErrorString(cuda_status_), __func__);        \
    } while (0)

namespace pd
{

constexpr int warp_threads = 32;

/* Each channel is loaded by this many blocks: enough reads in flight to fill the bus. */
constexpr int load_parts = 14;
constexpr int load_tasks = PD_CHANNELS * load_parts;

constexpr __host__ __device__ int groups_of(int count, int size)
{
    return (count + size - 1) / size;
}

/* Slots are the fastest index of the mode table and of the Jacobian, padded to this. */
constexpr int slot_group = 8;

constexpr __host__ __device__ int slot_pitch(int slots)
{
    return groups_of(slots, slot_group) * slot_group;
}

/* A value on its way between two blocks of one kernel; see cells.cuh. */
struct alignas(16) Cell {
    pd_complex value;
    unsigned long long call;
};

/* Results come back through mapped host memory, each word holding a value and the number of the call that wrote it. The
 * host watches the words themselves, so it waits for no fence, no copy and no end of a kernel. */
using Letter = unsigned long long;

/* A letter has room for the low half of the number, and zero there is a word never written. */
constexpr unsigned long long call_after(unsigned long long call)
{
    return call + (uint32_t(call + 1) == 0 ? 2 : 1);
}

/* Waits until each of the letters is from that call, which runs on `stream`, and gives their values. */
pd_status collect_letters(const Letter *letters, int count, unsigned long long call, cudaStream_t stream, float *values,
                          pd_error *err);

enum Mailbox : int {
    tally_words = 5,
    mail_tallies = 0,
    mend_words = 4,
    mail_mending = load_tasks * tally_words,
    mail_channel_sums = mail_mending + load_tasks * mend_words, /* sharpness, or a survey's noise power */
    mail_results = mail_channel_sums + PD_CHANNELS, /* a slope, or a Gram matrix and the two informed sums */
    mail_words = mail_results + PD_MAX_SLOTS * (PD_MAX_SLOTS + 1) / 2 + 2,
};

/* A state, passed to a kernel by value. */
struct State {
    pd_balance balance;
    pd_star star;
    alignas(16) float phases_rad[PD_CHANNELS][PD_MAX_SLOTS]; /* zero in the slots that leave the channel alone */
};

/* All that kernels need to find. */
struct Arrays {
    pd_shape shape;
    pd_detector detector;                 /* its corrections are on the device */
    float *d_amplitude, *d_diversity_rad; /* as in pd_optics */
    float *d_modes;                       /* [colour][x][y][slot] */
    float *d_frames;                      /* [channel][y][x] */
    float *d_marked, *d_filled;           /* the same, between the passes of mending */
    Cell *d_frame_sums;                   /* one for each load task */
    pd_weights *d_weights;                /* the root filter follows it */
    float *d_root_filter;
    pd_complex *d_data;         /* [channel][band] */
    pd_complex *d_field;        /* [channel][colour][x][y], in the pupil */
    float *d_partials;          /* [block][sum] */
    unsigned long long *d_call; /* these three are left by field_kernel for the kernels after it */
    pd_balance *d_balance;
    pd_star *d_star;
    Letter *mailbox;      /* these three are mapped host memory */
    pd_complex *surveyed; /* [channel][band] */
    float *image;         /* has room for a pair */
};

/* Where the device reads a pair. Rows start on 16-byte boundaries. */
struct Source {
    pd_cut cuts[PD_CHANNELS];
    /* If not null, the host is still copying: a task's rows are there once its word holds the call's number. */
    const unsigned *copied;
};

/* The first row of a channel's part. */
constexpr __host__ __device__ int part_row(int rows, int part)
{
    return part * rows / load_parts;
}

class Gpu
{
  public:
    Arrays arrays = {};
    cudaStream_t stream = nullptr;
    int multiprocessors = 0;
    pd_weights weights = {};
    pd_span mask_x = {}, mask_y = {};
    bool data_is_current = false; /* for these frames and weights */
    bool repeats = false;         /* the last evaluation again, in a benchmark */
    unsigned long long call = 0;  /* the number of the latest launch */

    Gpu() = default;
    Gpu(const Gpu &) = delete;
    Gpu &operator=(const Gpu &) = delete;
    virtual ~Gpu();

    pd_status open(const pd_optics *optics, pd_detector detector, pd_purpose purpose, pd_error *err);

    /* Zeroed, and freed with this object. */
    template <class T>
    pd_status allocate(T **d_array, size_t count, pd_error *err)
    {
        return take(reinterpret_cast<void **>(d_array), count * sizeof(T), false, err);
    }

    template <class T>
    pd_status upload(T **d_table, const T *table, size_t count, pd_error *err)
    {
        PD_TRY(allocate(d_table, count, err));
        PD_CUDA(cudaMemcpyAsync(*d_table, table, count * sizeof(T), cudaMemcpyHostToDevice, stream));
        PD_CUDA(cudaStreamSynchronize(stream));
        return PD_OK;
    }

    /* Launches a kernel that begins with await_previous_kernel(), so that its launch overlaps that kernel's run. */
    template <class... Parameters, class... Arguments>
    cudaError_t chain(void (*kernel)(Parameters...), dim3 blocks, int threads, size_t dynamic_bytes,
                      Arguments... arguments) const
    {
        cudaLaunchAttribute early = {};
        early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
        early.val.programmaticStreamSerializationAllowed = 1;
        const cudaLaunchConfig_t config = { blocks, dim3(threads), dynamic_bytes,
                                            stream, &early,        launches_early ? 1u : 0u };
        return cudaLaunchKernelEx(&config, kernel, arguments...);
    }

    unsigned long long next_call();
    State state_at(const float *at) const;
    /* Calls launch(source) for a kernel that loads the pair. Frames that the device cannot reach are copied to where it
     * can. That takes longer than all the rest, so the kernel starts first and takes each part as it comes. */
    template <class Launch>
    cudaError_t hand_over(const pd_cut *cuts, Launch launch)
    {
        const Source source = source_for(cuts);
        if (!source.copied)
            copy_frames(cuts, source);
        const cudaError_t status = launch(source);
        if (source.copied)
            copy_frames(cuts, source);
        data_is_current = false;
        return status;
    }

    /* Mends the pair too, if the cuts ask for it. */
    cudaError_t launch_load(const pd_cut *cuts);
    /* Forms d_field, and a copy in the corners of planes of the grid, [colour][channel], unless d_planes is null. */
    cudaError_t launch_field(const State &state, pd_complex *d_planes) const;
    /* Gives a captured launch_field a new state and call number. */
    cudaError_t update_field(cudaGraphExec_t graph, cudaGraphNode_t node, State state, pd_complex *d_planes);

    /* The operations of pd_backend; `state` points to a Gpu. */
    static pd_status probe(char *device, size_t device_bytes, pd_error *err);
    static void destroy(void *state);
    static size_t bytes_on_device(const void *state);
    static pd_status share_memory(void *state, void *memory, size_t bytes, pd_error *err);
    static const float *listen(void *state, pd_listener listener);
    static pd_status load(void *state, const pd_cut *cuts, pd_tally *tallies, pd_error *err);
    static pd_status read_frames(void *state, const float **frames, pd_error *err);
    static pd_status survey(void *state, const pd_view *view, pd_survey *survey, pd_error *err);
    static pd_status set_weights(void *state, const pd_weights *weights, const float *root_filter, pd_error *err);
    static pd_status gradient(void *state, const pd_cut *cuts, pd_tally *tallies, const float *at, pd_slope *slope,
                              pd_error *err);
    static pd_status linearise(void *state, const float *at, int slots, pd_normal *normal, pd_error *err);
    static pd_status restore(void *state, const float *at, float *image, pd_error *err);
    static pd_status repeat(void *state, pd_evaluation evaluation, const float *at, int count, pd_error *err);

  protected:
    /* What a backend adds: each enqueues its work under a new call number, and returns at once. A gradient always posts
     * the sharpness, and a scene's normal matrix whenever the data was not current. `cuts` may be null, and `slots` may
     * be raised. */
    virtual pd_status start_survey(const pd_view &view, pd_error *err) = 0;
    virtual pd_status start_gradient(const pd_cut *cuts, const float *at, pd_error *err) = 0;
    virtual pd_status start_normal(const float *at, int *slots, pd_error *err) = 0;
    virtual pd_status start_restore(const float *at, pd_error *err) = 0;

  private:
    struct Block {
        void *memory;
        bool on_host;
    };
    static constexpr int most_blocks = 64;
    Block taken[most_blocks] = {};
    int taken_count = 0;
    size_t taken_device_bytes = 0;

    pd_listener listener = {};
    bool launches_early = false;
    bool copies_during_launch = false;
    unsigned *copied_parts = nullptr;
    float sharpness[PD_CHANNELS] = {}; /* of the current data */
    unsigned char *staged_frames = nullptr, *staged_weights = nullptr;
    unsigned char *shared_memory = nullptr, *d_shared_memory = nullptr;
    size_t shared_bytes = 0;

    pd_status take(void **memory, size_t bytes, bool on_host, pd_error *err);
    template <class T>
    pd_status allocate_mapped(T **array, size_t count, pd_error *err)
    {
        return take(reinterpret_cast<void **>(array), count * sizeof(T), true, err);
    }
    pd_status upload_optics(const pd_optics *optics, pd_error *err);
    pd_status open_hand_over(pd_purpose purpose, pd_error *err);
    unsigned char *staged_frame(int channel) const;
    Source source_for(const pd_cut *cuts) const;
    cudaError_t launch_mending(const pd_cut *cuts) const;
    void copy_frames(const pd_cut *cuts, const Source &source);

    /* These wait for the latest call's words. */
    pd_status collect(int first_word, int count, float *values, pd_error *err) const;
    pd_status collect_tallies(const pd_cut *cuts, pd_tally *tallies, pd_error *err) const;
};

/* Creates a backend's state, which derives from Gpu and has its own `open`. */
template <class Backend>
pd_status create(void **state, const pd_optics *optics, pd_detector detector, pd_purpose purpose, pd_error *err)
{
    Backend *backend = new (std::nothrow) Backend;
    if (!backend)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a GPU backend");
    *state = static_cast<Gpu *>(backend);
    PD_TRY(backend->Gpu::open(optics, detector, purpose, err));
    return backend->open(optics, purpose, err);
}

template <class Backend>
constexpr pd_backend backend_table(const char *name, decltype(pd_backend::probe) probe)
{
    return { name,
             false,
             probe,
             create<Backend>,
             Gpu::destroy,
             Gpu::bytes_on_device,
             Gpu::share_memory,
             Gpu::listen,
             Gpu::load,
             Gpu::read_frames,
             Gpu::survey,
             Gpu::set_weights,
             Gpu::gradient,
             Gpu::linearise,
             Gpu::restore,
             Gpu::repeat };
}

} // namespace pd
