/* What the fused and cufft backends share on the host: the device's memory, launches, and results. */
#pragma once

#include <new>

#include "kernels/backends/cuda/layout.cuh"
#include "phasediv/clock.h"

namespace pd
{

/* Waits until each of the words is from that call, which runs on `stream`, and gives their values. */
pd_status collect_mail(const MailWord *words, int count, unsigned long long call, cudaStream_t stream, float *values,
                       pd_error *err);

/* Maps a caller's memory for the GPU. Each success is undone by one unpin(). Memory that is already pinned must be
 * given with the same length. */
cudaError_t pin(void *memory, size_t bytes);
cudaError_t unpin(void *memory);

/* The columns of [e J] before they are weighted. A complex value is two parameters of a scene, or a point's two
 * channels. Steps count such values. */
struct Columns {
    const pd_complex *d_values;
    size_t parameter_step; /* to the next parameters */
    int pixel_step;        /* along the fast axis; a line of the grid is grid_px of these */
    bool x_is_fast;
};

class Gpu
{
  public:
    Arrays arrays = {};
    cudaStream_t stream = nullptr;
    int multiprocessors = 0;
    pd_weights weights = {};
    pd_span mask_x = {}, mask_y = {};
    Columns columns = {};           /* where a linearisation leaves them */
    float *d_mode_planes = nullptr; /* as in pd_optics */
    bool data_is_current = false;   /* for these frames and weights */
    bool repeats = false;           /* the last evaluation again, in a benchmark */
    unsigned long long call = 0;    /* the number of the latest launch */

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
    /* For the next launch on `stream`. */
    cudaError_t form_state(const float *x, int parameters, State *state) const;
    /* Calls launch(source) for a kernel that loads the pair. Frames that the device cannot reach are copied to where it
     * can. That takes longer than all the rest, so the kernel starts first and takes each part as it comes. If this
     * thread is held up meanwhile, the kernel may have stopped waiting, and runs again under the next `call`. */
    template <class Launch>
    cudaError_t transfer_frames(const pd_roi *rois, Launch launch)
    {
        constexpr int64_t max_copying_ns = 10000000;
        Source source = source_for(rois);
        data_is_current = false;
        if (source.copied) {
            const int64_t start_ns = pd_monotonic_ns();
            const cudaError_t status = launch(source);
            copy_frames(rois, source);
            if (status != cudaSuccess || pd_monotonic_ns() - start_ns < max_copying_ns)
                return status;
            source.copied = nullptr;
            next_call();
        } else {
            copy_frames(rois, source);
        }
        return launch(source);
    }

    /* Repairs the pair too, if the regions of interest ask for it. */
    cudaError_t launch_load(const pd_roi *rois);
    /* Forms d_field, and a copy in the corners of planes of the grid, [wavelength][channel], unless d_planes is null.
     */
    cudaError_t launch_field(const State &state, pd_complex *d_planes) const;
    /* Gives a captured launch_field a new state and call number. */
    cudaError_t update_field(cudaGraphExec_t graph, cudaGraphNode_t node, State state, pd_complex *d_planes);

    /* The operations of pd_backend; `state` points to a Gpu. */
    static pd_status probe(char *device, size_t device_bytes, pd_error *err);
    static void destroy(void *state);
    static size_t bytes_on_device(const void *state);
    static pd_status set_optics(void *state, const pd_optics *optics, bool modes_changed, pd_detector detector,
                                pd_error *err);
    static pd_status share_memory(void *state, void *memory, size_t bytes, pd_error *err);
    static const float *listen(void *state, pd_listener listener);
    static pd_status load(void *state, const pd_roi *rois, pd_frame_stats *frame_stats, pd_error *err);
    static pd_status read_frames(void *state, const float **frames, pd_error *err);
    static pd_status measure_noise(void *state, const pd_view *view, pd_noise_measurement *measurement, pd_error *err);
    static pd_status set_weights(void *state, const pd_weights *weights, const float *root_filter, pd_error *err);
    static pd_status gradient(void *state, const pd_roi *rois, pd_frame_stats *frame_stats, const float *x,
                              int parameters, pd_gradient *gradient, pd_error *err);
    static pd_status start_linearising(void *state, const float *x, int parameters, pd_error *err);
    static pd_status linearise(void *state, const float *x, int parameters, pd_normal *normal, pd_error *err);
    static pd_status read_residual(void *state, const float **residual, pd_error *err);
    static pd_status restore(void *state, const float *x, float *image, pd_error *err);
    static pd_status repeat(void *state, pd_evaluation evaluation, const float *x, int parameters, int count,
                            pd_error *err);

  protected:
    /* What a backend adds: each enqueues its work under a new call number, and returns at once. A gradient always posts
     * the sharpness, and a scene's normal matrix whenever the data was not current. `rois` may be null, and
     * `parameters` may be raised to the rows that are posted, while the state keeps the count that was asked for. */
    virtual pd_status start_noise_measurement(const pd_view &view, pd_error *err) = 0;
    virtual pd_status start_gradient(const pd_roi *rois, const float *x, int parameters, pd_error *err) = 0;
    virtual pd_status start_normal(const float *x, int *parameters, pd_error *err) = 0;
    virtual pd_status start_restore(const float *x, pd_error *err) = 0;

  private:
    struct Block {
        void *memory;
        bool on_host;
    };
    static constexpr int max_blocks = 64;
    Block taken[max_blocks] = {};
    int taken_count = 0;
    size_t taken_device_bytes = 0;

    pd_listener listener = {};
    int started_rows = 0; /* of a normal matrix that is on its way */
    bool launches_early = false;
    bool copies_during_launch = false;
    unsigned *copied_parts = nullptr;
    float sharpness[PD_CHANNELS] = {}; /* of the current data */
    unsigned char *staged_frames = nullptr, *staged_weights = nullptr;
    float *staged_phases_rad = nullptr, *d_phases_rad = nullptr; /* of a state with more than the quick parameters */
    unsigned char *shared_memory = nullptr, *d_shared_memory = nullptr;
    size_t shared_bytes = 0;

    pd_status take(void **memory, size_t bytes, bool on_host, pd_error *err);
    template <class T>
    pd_status allocate_mapped(T **array, size_t count, pd_error *err)
    {
        return take(reinterpret_cast<void **>(array), count * sizeof(T), true, err);
    }
    pd_status upload_optics(const pd_optics *optics, bool modes_changed, pd_error *err);
    pd_status open_transfer(pd_purpose purpose, pd_error *err);
    unsigned char *staged_frame(int channel) const;
    Source source_for(const pd_roi *rois) const;
    cudaError_t launch_repair(const pd_roi *rois) const;
    void copy_frames(const pd_roi *rois, const Source &source);

    /* These wait for the latest call's words. */
    pd_status collect(int first_word, int count, float *values, pd_error *err) const;
    pd_status collect_stats(const pd_roi *rois, pd_frame_stats *frame_stats, pd_error *err) const;
};

/* Posts the gram_sums(parameters) sums from mail_results on, under the call number at d_call. A scene's mask is
 * d_weights', and a point's state d_star. The informed sums end at d_parameters, which must not exceed `parameters`. */
cudaError_t launch_gram(const Gpu &gpu, const Columns &columns, int parameters);
/* Writes the residual, from the columns of the last linearisation, to `image`. */
cudaError_t launch_residual_image(const Gpu &gpu);

/* Posts, from `first_word` on, the sums over blocks of d_partials[block][count]. There is a block a multiprocessor. */
cudaError_t launch_posting_of_sums(const Gpu &gpu, const float *d_partials, int count, int first_word);

/* Creates a backend's state, which derives from Gpu and has its own `open`. */
template <class Backend>
pd_status create(void **state, const pd_optics *optics, pd_detector detector, pd_purpose purpose, pd_error *err)
{
    Backend *backend = new (std::nothrow) Backend;
    if (!backend)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a GPU backend");
    *state = static_cast<Gpu *>(backend);
    PD_TRY(backend->Gpu::open(optics, detector, purpose, err));
    return backend->open(purpose, err);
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
             Gpu::set_optics,
             Gpu::share_memory,
             Gpu::listen,
             Gpu::load,
             Gpu::read_frames,
             Gpu::measure_noise,
             Gpu::set_weights,
             Gpu::gradient,
             Gpu::linearise,
             Gpu::read_residual,
             Gpu::restore,
             Gpu::repeat,
             Gpu::start_linearising };
}

} // namespace pd
