/* What the fused and cufft backends share on the host: optics, weights and states in, and evaluations out. */
#pragma once

#include "kernels/backends/cuda/anchor.cuh"
#include "kernels/backends/cuda/loader.cuh"
#include "kernels/backends/cuda/tracker.cuh"

namespace pd
{

/* The columns of [e J] before they are weighted. A complex value is two parameters of a scene, or a point's two
 * channels. Steps count such values. */
struct Columns {
    const pd_complex *d_values;
    size_t parameter_step; /* to the next parameters */
    int pixel_step;        /* along the fast axis; a line of the grid is grid_px of these */
    bool x_is_fast;

    /* At a point of the grid, and at a pixel of the frame. */
    __device__ __forceinline__ int offset_of(const pd_shape &shape, int x, int y) const
    {
        return (x_is_fast ? y * shape.grid_px + x : x * shape.grid_px + y) * pixel_step;
    }

    __device__ __forceinline__ const pd_complex *at_pixel(const pd_shape &shape, int x, int y) const
    {
        return d_values + offset_of(shape, pd_grid_point(&shape, x), pd_grid_point(&shape, y));
    }
};

class Gpu : public Loader
{
  public:
    pd_weights weights = {};
    pd_span mask_x = {}, mask_y = {};
    Columns columns = {};             /* where a linearisation leaves them */
    Anchor kept = {};                 /* that the next linearisation fills; else null */
    float *d_mode_planes = nullptr;   /* as in pd_optics */
    bool changes_are_current = false; /* d_slow_changes, for the spectra in d_data */
    bool repeats = false;             /* the last evaluation again, in a benchmark */

    pd_status open(const pd_optics *optics, pd_detector detector, pd_purpose purpose, pd_error *err);

    /* For the next launch on `stream`. */
    cudaError_t form_state(const float *x, int parameters, State *state) const;
    /* Forms d_field, and a copy in the corners of planes of the grid, [wavelength][channel], unless d_planes is null.
     */
    cudaError_t launch_field(const State &state, pd_complex *d_planes) const;
    /* After the spectra, and before a scene's columns. */
    cudaError_t refresh_slow_changes(const float *x);
    /* Gives a captured launch_field a new state and call number. */
    cudaError_t update_field(cudaGraphExec_t graph, cudaGraphNode_t node, State state, pd_complex *d_planes);

    /* The other operations of pd_backend; `state` is a Gpu. */
    static pd_status probe(char *device, size_t device_bytes, pd_error *err);
    static pd_status set_optics(void *state, const pd_optics *optics, pd_optics_change change, pd_detector detector,
                                pd_error *err);
    static pd_status measure_noise(void *state, const pd_view *view, pd_noise_measurement *measurement, pd_error *err);
    static pd_status set_weights(void *state, const pd_weights *weights, const float *root_filter, pd_error *err);
    static pd_status gradient(void *state, const float *x, int parameters, pd_gradient *gradient, pd_error *err);
    static pd_status start_linearising(void *state, const float *x, int parameters, pd_error *err);
    static pd_status linearise(void *state, const float *x, int parameters, pd_normal *normal, pd_error *err);
    static pd_status read_residual(void *state, const float **residual, pd_error *err);
    static pd_status restore(void *state, const float *x, float *image, pd_error *err);
    static pd_status repeat(void *state, pd_evaluation evaluation, const float *x, int parameters, int count,
                            pd_error *err);
    static void keep_anchor(void *state, void *tracker);

  protected:
    /* What a backend adds: each enqueues its work under a new call number, and returns at once. A gradient always posts
     * the sharpness, and a scene's normal matrix whenever the data was not current. `parameters` may be
     * raised to the rows that are posted, while the state keeps the count that was asked for. A normal matrix also
     * gives a scene's `kept` its OTFs and its table. */
    virtual pd_status start_noise_measurement(const pd_view &view, pd_error *err) = 0;
    virtual pd_status start_gradient(const float *x, int parameters, pd_error *err) = 0;
    virtual pd_status start_normal(const float *x, int *parameters, pd_error *err) = 0;
    virtual pd_status start_restore(const float *x, pd_error *err) = 0;

  private:
    int started_rows = 0;              /* of a normal matrix that is on its way */
    float sharpness[PD_CHANNELS] = {}; /* of the current data */
    unsigned char *staged_weights = nullptr;
    float *staged_optics = nullptr;                              /* the amplitude, and the diversity */
    float *staged_phases_rad = nullptr, *d_phases_rad = nullptr; /* of a state with more than the quick parameters */

    pd_status upload_optics(const pd_optics *optics, pd_optics_change change, pd_error *err);
};

/* The floats of d_partials that it needs. */
size_t gram_partials(int multiprocessors, int parameters);
/* Loads its kernels. Done on first use, that would wait for a tracker's kernel to end. */
cudaError_t prepare_gram();
/* Posts the gram_sums(parameters) sums from mail_results on, under the call number at d_call. A scene's mask is
 * d_weights', and a point's state d_star. The informed sums end at d_parameters, which must not exceed `parameters`. */
cudaError_t launch_gram(const Gpu &gpu, const Columns &columns, int parameters);
/* Writes the residual, from the columns of the last linearisation, to `image`. */
cudaError_t launch_residual_image(const Gpu &gpu);
/* Gives gpu.kept all that start_normal does not. */
cudaError_t launch_keeping(const Gpu &gpu, int parameters);

/* Posts, from `first_word` on, the sums over blocks of d_partials[block][count]. */
cudaError_t launch_posting_of_sums(const Gpu &gpu, int blocks, int count, int first_word);

/* Creates a backend's state, which derives from Gpu and has its own `open`. */
template <class Backend>
pd_status create(void **state, const pd_optics *optics, pd_detector detector, pd_purpose purpose, pd_error *err)
{
    if (purpose == PD_PURPOSE_TRACKING)
        return create_tracker(state, optics->shape, detector, err);
    Backend *backend = new (std::nothrow) Backend;
    if (!backend)
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a GPU backend");
    *state = static_cast<Loader *>(backend);
    PD_TRY(backend->Gpu::open(optics, detector, purpose, err));
    return backend->open(purpose, err);
}

template <class Backend>
constexpr pd_backend backend_table(const char *name, decltype(pd_backend::probe) probe)
{
    return { name,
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
             Gpu::start_linearising,
             Gpu::keep_anchor,
             adopt_anchor,
             track,
             hand_over,
             stand_by,
             nullptr };
}

} // namespace pd
