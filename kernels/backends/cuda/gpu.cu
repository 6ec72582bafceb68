/* The device, and the way in for optics, weights and states. */
#include "kernels/backends/cuda/gpu.cuh"

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/backends/cuda/cells.cuh"
#include "kernels/backends/cuda/pupil.cuh"

namespace pd
{

constexpr int field_threads = 384;

static int pupil_lines(const pd_shape &shape)
{
    return shape.wavelengths * shape.pupil_px;
}

/* A block a line of the pupils. */
static __global__ void __launch_bounds__(field_threads)
    field_kernel(const __grid_constant__ Arrays arrays, const __grid_constant__ State state, unsigned long long call,
                 pd_complex *d_planes)
{
    const int grid_px = arrays.shape.grid_px, wavelength = blockIdx.x / arrays.shape.pupil_px,
              x = blockIdx.x % arrays.shape.pupil_px;
    await_previous_kernel();
    form_field<field_threads>(arrays, state, blockIdx.x, [&](int channel, int y, pd_complex field) {
        if (d_planes)
            d_planes[((wavelength * PD_CHANNELS + channel) * grid_px + x) * grid_px + y] = field;
    });
    if (blockIdx.x == 0 && threadIdx.x == 0) {
        *arrays.d_call = call;
        *arrays.d_balance = state.balance;
        *arrays.d_star = state.star;
        *arrays.d_parameters = state.parameters;
    }
}

cudaError_t Gpu::launch_field(const State &state, pd_complex *d_planes) const
{
    field_kernel<<<pupil_lines(arrays.shape), field_threads, 0, stream>>>(arrays, state, call, d_planes);
    return cudaGetLastError();
}

cudaError_t Gpu::update_field(cudaGraphExec_t graph, cudaGraphNode_t node, State state, pd_complex *d_planes)
{
    void *arguments[] = { &arrays, &state, &call, &d_planes };
    const cudaKernelNodeParams parameters = { reinterpret_cast<void *>(field_kernel),
                                              dim3(pupil_lines(arrays.shape)),
                                              dim3(field_threads),
                                              0,
                                              arguments,
                                              nullptr };
    return cudaGraphExecKernelNodeSetParams(graph, node, &parameters);
}

constexpr int slow_change_count = PD_SCENE_COLUMNS - int(PD_SCENE_PARAMETERS), changes_threads = 128;

/* A thread a bin; blockIdx.y counts the parameters. */
static __global__ void __launch_bounds__(changes_threads)
    slow_changes_kernel(const __grid_constant__ Arrays arrays, pd_balance balance)
{
    const pd_shape &shape = arrays.shape;
    const int i = blockIdx.x * changes_threads + threadIdx.x, width = pd_band_width(&shape),
              band = pd_band_size(&shape);
    await_previous_kernel();
    if (i < band)
        arrays.d_slow_changes[blockIdx.y * band + i] =
            arrays.d_root_filter[i] == 0
                ? pd_cx(0, 0)
                : pd_scene_slow_change(&shape, balance, arrays.d_data + band, i / width, i % width - shape.band_bins,
                                       PD_SCENE_PARAMETERS + blockIdx.y);
}

cudaError_t Gpu::refresh_slow_changes(const float *x)
{
    if (arrays.shape.is_point || std::exchange(changes_are_current, true))
        return cudaSuccess;
    const dim3 blocks(groups_of(pd_band_size(&arrays.shape), changes_threads), slow_change_count);
    return chain(slow_changes_kernel, blocks, changes_threads, 0, arrays, pd_balance_at(&weights, x));
}

/* Within a major version of CUDA, any driver runs any toolkit's machine code. */
static pd_status refuse_driver(pd_error *err)
{
    constexpr int major = CUDART_VERSION / 1000, first_driver = major == 12 ? 525 : 580;
    int version = 0;
    if (cudaDriverGetVersion(&version) != cudaSuccess || version == 0)
        return pd_fail(err, PD_ERR_DEVICE, "no NVIDIA driver is installed; install version %d or later", first_driver);
    return pd_fail(err, PD_ERR_DEVICE,
                   "the NVIDIA driver is for CUDA %d.%d, and this build has CUDA %d; install driver %d or later%s",
                   version / 1000, version % 1000 / 10, major, first_driver,
                   version >= 12000 ? ", or build with CUDA 12" : "");
}

static pd_status refuse_card(const cudaDeviceProp &card, cudaError_t loaded, pd_error *err)
{
    const char *cause = report(loaded);
    const int arch = 10 * card.major + card.minor;
    if (arch < 75)
        return pd_fail(err, PD_ERR_DEVICE, "%s has compute capability %d.%d; use a card of 7.5 (Turing) or later",
                       card.name, card.major, card.minor);
    if (loaded == cudaErrorNoKernelImageForDevice || loaded == cudaErrorInvalidDeviceFunction ||
        loaded == cudaErrorUnsupportedPtxVersion || loaded == cudaErrorJitCompilerNotFound)
        return pd_fail(err, PD_ERR_DEVICE, "this build has no code for %s; build with CUDA_ARCHS=%d", card.name, arch);
    return pd_fail(err, PD_ERR_DEVICE, "%s: %s; see with nvidia-smi what else is using it", card.name, cause);
}

pd_status Gpu::probe(char *device, size_t device_bytes, pd_error *err)
{
    int count = 0;
    const cudaError_t found = cudaGetDeviceCount(&count);
    if (found == cudaErrorInsufficientDriver)
        return refuse_driver(err);
    if (found != cudaSuccess || count == 0)
        return pd_fail(err, PD_ERR_DEVICE,
                       "%s; check that nvidia-smi lists the GPU, for this user and in this container",
                       cudaGetErrorString(found));

    cudaDeviceProp properties;
    PD_CUDA(cudaGetDeviceProperties(&properties, 0));
    cudaFuncAttributes attributes;
    const cudaError_t loaded = cudaFuncGetAttributes(&attributes, field_kernel);
    if (loaded != cudaSuccess)
        return refuse_card(properties, loaded, err);
    if (!properties.cooperativeLaunch || !properties.unifiedAddressing)
        return pd_fail(err, PD_ERR_DEVICE, "%s lacks cooperative launches or unified addressing", properties.name);
    snprintf(device, device_bytes, "%s", properties.name);
    return PD_OK;
}

/* A block a sample of the pupils, and a thread a parameter. */
static __global__ void transpose_modes_kernel(const __grid_constant__ Arrays arrays, const float *d_planes)
{
    arrays.d_modes[size_t(blockIdx.x) * parameter_pitch(arrays.shape.parameters) + threadIdx.x] =
        d_planes[size_t(threadIdx.x) * gridDim.x + blockIdx.x];
}

pd_status Gpu::upload_optics(const pd_optics *optics, pd_optics_change change, pd_error *err)
{
    const int samples = pd_pupil_samples(&arrays.shape), parameters = arrays.shape.parameters;
    const auto copy = [&](float *d_planes, const float *planes, size_t count, float *staged) {
        const size_t bytes = count * samples * sizeof(float);
        return cudaMemcpyAsync(d_planes, staged ? memcpy(staged, planes, bytes) : planes, bytes, cudaMemcpyHostToDevice,
                               stream);
    };
    /* Nothing waits for these. One that is overtaken by the next staging is followed by that one's copy. */
    PD_CUDA(copy(arrays.d_diversity_rad, optics->diversity_rad, PD_CHANNELS, staged_optics + samples));
    if (change >= PD_CHANGE_BEAM)
        PD_CUDA(copy(arrays.d_amplitude, optics->amplitude, 1, staged_optics));
    if (change == PD_CHANGE_RADIUS) {
        PD_CUDA(copy(d_mode_planes, optics->modes, parameters, nullptr));
        transpose_modes_kernel<<<samples, parameters, 0, stream>>>(arrays, d_mode_planes);
        PD_CUDA(cudaGetLastError());
        PD_CUDA(cudaStreamSynchronize(stream));
    }
    return PD_OK;
}

pd_status Gpu::set_optics(void *state, const pd_optics *optics, pd_optics_change change, pd_detector detector,
                          pd_error *err)
{
    Gpu &gpu = state_as<Gpu>(state);
    detector.corrections = gpu.arrays.detector.corrections;
    gpu.arrays.detector = detector;
    return gpu.upload_optics(optics, change, err);
}

static size_t weights_bytes(const pd_shape &shape)
{
    return sizeof(pd_weights) + pd_band_size(&shape) * sizeof(float);
}

pd_status Gpu::open(const pd_optics *optics, pd_detector detector, pd_purpose purpose, pd_error *err)
{
    const pd_shape &shape = optics->shape;
    PD_TRY(open_loader(shape, detector, purpose, gram_sums(shape.parameters), err));
    PD_CUDA(prepare_gram());
    const size_t samples = pd_pupil_samples(&shape);
    PD_TRY(allocate(&arrays.d_amplitude, samples, err));
    PD_TRY(allocate(&arrays.d_diversity_rad, PD_CHANNELS * samples, err));
    PD_TRY(allocate(&d_mode_planes, shape.parameters * samples, err));
    PD_TRY(allocate(&arrays.d_modes, parameter_pitch(shape.parameters) * samples, err));
    PD_TRY(allocate_mapped(&staged_optics, (1 + PD_CHANNELS) * samples, err));
    PD_TRY(upload_optics(optics, PD_CHANGE_RADIUS, err));

    const size_t band = pd_band_size(&shape);
    unsigned char *d_weights = nullptr;
    PD_TRY(allocate(&d_weights, weights_bytes(shape), err));
    arrays.d_weights = reinterpret_cast<pd_weights *>(d_weights);
    arrays.d_root_filter = reinterpret_cast<float *>(arrays.d_weights + 1);
    PD_TRY(allocate(&arrays.d_data, PD_CHANNELS * band, err));
    PD_TRY(allocate(&arrays.d_slow_changes, slow_change_count * band, err));
    PD_TRY(allocate(&arrays.d_field, size_t(PD_CHANNELS) * pd_pupil_samples(&shape), err));
    PD_TRY(allocate(&arrays.d_balance, 1, err));
    PD_TRY(allocate(&arrays.d_star, 1, err));
    PD_TRY(allocate(&arrays.d_parameters, 1, err));
    PD_TRY(allocate(&arrays.d_partials, gram_partials(multiprocessors, shape.parameters), err));
    PD_TRY(allocate(&arrays.d_call, 1, err));
    PD_TRY(allocate(&d_phases_rad, parameter_pitch(shape.parameters), err));

    PD_TRY(allocate_mapped(&staged_phases_rad, parameter_pitch(shape.parameters), err));
    PD_TRY(allocate_mapped(&arrays.measured_spectra, PD_CHANNELS * band, err));
    return allocate_mapped(&staged_weights, weights_bytes(shape), err);
}

/* A second call may overwrite the staged weights while the first is being copied. Its own copy follows, and no kernel
 * can have been launched between the two, since every operation waits for its kernels' results. */
pd_status Gpu::set_weights(void *state, const pd_weights *weights, const float *root_filter, pd_error *err)
{
    Gpu &gpu = state_as<Gpu>(state);
    const pd_shape &shape = gpu.arrays.shape;
    gpu.weights = *weights;
    gpu.mask_x = pd_mask_span(&shape, weights->mask.x);
    gpu.mask_y = pd_mask_span(&shape, weights->mask.y);
    gpu.data_is_current = false;
    memcpy(gpu.staged_weights, weights, sizeof *weights);
    memcpy(gpu.staged_weights + sizeof *weights, root_filter, pd_band_size(&shape) * sizeof *root_filter);
    PD_CUDA(cudaMemcpyAsync(gpu.arrays.d_weights, gpu.staged_weights, weights_bytes(shape), cudaMemcpyHostToDevice,
                            gpu.stream));
    return PD_OK;
}

/* Staged phases are overwritten during their copy only by the same values, since every operation waits for its results.
 */
cudaError_t Gpu::form_state(const float *x, int parameters, State *state) const
{
    const int first = arrays.shape.tilt_index + 2;
    *state = {};
    state->parameters = parameters;
    std::copy(x + arrays.shape.tilt_index, x + first, state->own_tilt_rad);
    if (arrays.shape.is_point)
        state->star = pd_star_at(&weights, x);
    else
        state->balance = pd_balance_at(&weights, x);
    if (parameters <= quick_parameters) {
        std::copy(x + first, x + parameters, state->phases_rad + first);
        return cudaSuccess;
    }
    const int pitch = parameter_pitch(parameters);
    std::copy(x + first, x + parameters, staged_phases_rad + first);
    std::fill(staged_phases_rad + parameters, staged_phases_rad + pitch, 0.0f);
    state->d_phases_rad = d_phases_rad;
    return cudaMemcpyAsync(d_phases_rad, staged_phases_rad, pitch * sizeof(float), cudaMemcpyHostToDevice, stream);
}

} // namespace pd
