/* The cooperative kernel. A stage does one axis of a two-dimensional transform, the arithmetic that follows, and the
 * first axis of the next transform, and hands its lines to the next stage through cells. Every block runs the stages in
 * the same order and waits only for earlier ones, so none can wait for ever. */
#include <climits>

#include "kernels/backends/fused/restore.cuh"
#include "kernels/backends/fused/star.cuh"

namespace pd
{

/* A warp a sum, on the last blocks, which have the least else to do. */
static __device__ __forceinline__ void post_sums(const Stage &stage, int count)
{
    constexpr int warps = 4, in_flight = 4;
    const int warp = threadIdx.x / warp_threads, lane = threadIdx.x % warp_threads, blocks = gridDim.x;
#pragma unroll 1
    for (int sum = (blocks - 1 - blockIdx.x) * warps + warp; warp < warps && sum < count; sum += blocks * warps) {
        const Cell *d_cells = &stage.space.d_block_sums[sum * blocks];
        float total = 0;
#pragma unroll 1
        for (int first = lane; first < blocks; first += in_flight * warp_threads) {
            const auto cell = [&](int k) { return d_cells + min(first + k * warp_threads, blocks - 1); };
            pd_complex values[in_flight];
            receive<in_flight>({ cell(0), cell(1), cell(2), cell(3) }, stage.number, values);
#pragma unroll
            for (int k = 0; k < in_flight; k++)
                total += first + k * warp_threads < blocks ? values[k].re : 0;
        }
        total = lane_sum(total);
        if (lane == 0)
            post(stage.arrays.mailbox, mail_channel_sums + sum, total, stage.number);
    }
}

/* A scene's stages up to the gradient by OTF. False if the job ends there with no sums. */
static __device__ __forceinline__ bool scene_stages(Stage &stage)
{
    const Schedule schedule = stage.schedule;
    if (schedule.transforms)
        frame_rows(stage);
    if (schedule.job == Job::restore) {
        object_lines(stage);
        restored_rows(stage);
        return false;
    }
    if (schedule.job != Job::gradient) {
        spectrum_lines(stage);
        return true;
    }
    residual_lines(stage);
    if (!schedule.mask_is_flat) {
        masked_rows(stage);
        adjoint_lines(stage);
    }
    return true;
}

/* Every instruction is fetched about once, so a jump over a stage costs a miss of the instruction cache. A scene's
 * gradients in one wavelength therefore have kernels that hold nothing else. */
enum Shortcut { no_shortcut, masked, flat, shortcuts };

static constexpr __host__ __device__ Schedule schedule_of(int shortcut)
{
    return { Job::gradient, false, shortcut == flat };
}

template <bool is_point, bool has_wavelengths, int shortcut = no_shortcut>
static __global__ void __launch_bounds__(pipeline_threads, 1)
    pipeline_kernel(const __grid_constant__ Arrays arrays, const __grid_constant__ Workspace space,
                    const __grid_constant__ Call call)
{
    const Schedule schedule = shortcut == no_shortcut ? call.schedule : schedule_of(shortcut);
    const int kept_lines =
        schedule.job == Job::measure_noise ? arrays.shape.padded_px / 2 : call.weights.reach_bins + 1;
    Stage stage = { arrays,
                    arrays.shape,
                    space,
                    call.weights,
                    &call.state,
                    call.number,
                    arrays.frames,
                    0,
                    schedule,
                    kept_lines,
                    has_wavelengths ? arrays.shape.wavelengths : 1,
                    {},
                    {} };
    const bool has_optics = schedule.job == Job::gradient || schedule.job == Job::restore;
    fetch_twiddles(arrays.shape, space.d_twiddle_tables);

    if (has_optics) {
        pupil_lines(stage);
        psf_rows(stage);
    }
    if constexpr (is_point) {
        transfer_lines(stage);
        pixel_rows(stage);
        star_adjoint_lines(stage);
    } else if (!scene_stages(stage)) {
        return;
    }

    float scalars[is_point ? star_sums : scene_sums];
#pragma unroll
    for (int i = 0; i < int(sizeof scalars / sizeof *scalars); i++)
        scalars[i] = stage.sums[i];
    Totals<pipeline_threads> totals(scalars);
    if (has_optics) {
        adjoint_psf_rows(stage);
        adjoint_pupil_lines(stage, totals);
    }

    const int count = sum_of_parameter + (has_optics ? call.state.parameters : 0);
    totals.for_each_sum(
        count, [&](int i, float sum) { stage.send(&space.d_block_sums[i * gridDim.x + blockIdx.x], pd_cx(sum, 0)); });
    post_sums(stage, count);
}

static auto kernel_for(const pd_shape &shape, int shortcut)
{
    if (shape.is_point)
        return shape.wavelengths > 1 ? pipeline_kernel<true, true> : pipeline_kernel<true, false>;
    return shape.wavelengths > 1 ? pipeline_kernel<false, true>
           : shortcut == masked  ? pipeline_kernel<false, false, masked>
           : shortcut == flat    ? pipeline_kernel<false, false, flat>
                                 : pipeline_kernel<false, false>;
}

static int shortcut_for(const Schedule &schedule)
{
    for (int shortcut = masked; shortcut < shortcuts; shortcut++) {
        const Schedule own = schedule_of(shortcut);
        if (schedule.job == own.job && schedule.transforms == own.transforms &&
            schedule.mask_is_flat == own.mask_is_flat)
            return shortcut;
    }
    return no_shortcut;
}

using TwiddleTables = pd_complex[2 * twiddle_room(PD_MAX_LENGTH)];

pd_status prepare_frame_stages(Loader &loader, Workspace &workspace, pd_error *err)
{
    const pd_shape &shape = loader.arrays.shape;
    const size_t padded = shape.padded_px, kx_count = shape.band_bins + 1;
    TwiddleTables table = {};
    fill_twiddles(shape.grid_px, table);
    fill_twiddles(shape.padded_px, table + twiddle_room(shape.grid_px));
    PD_TRY(loader.upload(&workspace.d_twiddle_tables, table, all_twiddles(shape), err));
    PD_TRY(loader.allocate(&workspace.d_frame_rows, padded / 2 * PD_CHANNELS * padded, err));
    PD_TRY(loader.allocate(&workspace.d_residual_lines, padded * kx_count, err));
    return loader.allocate(&workspace.d_adjoint_rows, kx_count * shape.grid_px * PD_CHANNELS, err);
}

pd_status prepare_pipeline(const Gpu &gpu, int *max_blocks, pd_error *err)
{
    const pd_shape &shape = gpu.arrays.shape;
    *max_blocks = INT_MAX;
    for (int shortcut = 0; shortcut < shortcuts; shortcut++) {
        const auto kernel = kernel_for(shape, shortcut);
        int each = 0;
        PD_CUDA(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(TwiddleTables)));
        PD_CUDA(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, pipeline_threads, sizeof(TwiddleTables)));
        *max_blocks = min(*max_blocks, each * gpu.multiprocessors);
    }
    return PD_OK;
}

cudaError_t launch_pipeline(const Gpu &gpu, const Workspace &workspace, const Call &call, int blocks)
{
    const void *arguments[] = { &gpu.arrays, &workspace, &call };
    const auto kernel = kernel_for(gpu.arrays.shape, shortcut_for(call.schedule));
    return cudaLaunchCooperativeKernel(reinterpret_cast<const void *>(kernel), blocks, pipeline_threads,
                                       const_cast<void **>(arguments),
                                       all_twiddles(gpu.arrays.shape) * sizeof(pd_complex), gpu.stream);
}

} // namespace pd
