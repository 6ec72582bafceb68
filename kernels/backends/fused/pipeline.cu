/* The cooperative kernel. A stage does one axis of a two-dimensional transform, the arithmetic that follows, and the
 * first axis of the next transform, and hands its lines to the next stage through cells. Every block runs the stages in
 * the same order and waits only for earlier ones, so none can wait for ever. */
#include "kernels/backends/fused/adjoint.cuh"
#include "kernels/backends/fused/restore.cuh"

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
            receive<in_flight>({ cell(0), cell(1), cell(2), cell(3) }, stage.call.number, values);
#pragma unroll
            for (int k = 0; k < in_flight; k++)
                total += first + k * warp_threads < blocks ? values[k].re : 0;
        }
        total = lane_sum(total);
        if (lane == 0)
            post(stage.arrays.mailbox, mail_channel_sums + sum, total, stage.call.number);
    }
}

static __global__ void __launch_bounds__(pipeline_threads, 1)
    pipeline_kernel(const __grid_constant__ Arrays arrays, const __grid_constant__ Workspace space,
                    const __grid_constant__ Call call)
{
    const int kept_lines = call.job == Job::survey ? arrays.shape.padded_px / 2 : call.weights.reach_bins + 1;
    Stage stage = { arrays, arrays.shape, space, call, kept_lines, {}, {} };
    const bool has_optics = call.job == Job::gradient || call.job == Job::restore;
    fetch_factors(arrays.shape, space.d_factors);

    if (call.loads)
        for_each_task_from_last(load_tasks,
                                [&](int task) { load_part<pipeline_threads>(arrays, call.source, task, call.number); });
    if (has_optics) {
        pupil_lines(stage);
        psf_rows(stage);
    }
    if (call.transforms)
        frame_rows(stage);
    if (call.job == Job::restore) {
        object_lines(stage);
        restored_rows(stage);
        return;
    }

    if (has_optics) {
        residual_lines(stage);
        if (!call.weights.mask_is_flat) {
            masked_rows(stage);
            pull_lines(stage);
        }
    } else {
        spectrum_lines(stage);
    }
    Totals<pipeline_threads> totals(stage.sums);
    if (has_optics) {
        returning_rows(stage);
        returning_lines(stage, totals);
    }

    const int count = sum_of_slot + (has_optics ? arrays.shape.slots : 0);
    const float sum = totals.block_sum(count);
    if (threadIdx.x < count)
        stage.send(&space.d_block_sums[threadIdx.x * gridDim.x + blockIdx.x], pd_cx(sum, 0));
    post_sums(stage, count);
}

pd_status prepare_pipeline(Gpu &gpu, Workspace &workspace, int *most_blocks, pd_error *err)
{
    const pd_shape &shape = gpu.arrays.shape;
    pd_complex table[2 * factor_room(PD_MAX_LENGTH)] = {};
    fill_factors(shape.grid_px, table);
    fill_factors(shape.padded_px, table + factor_room(shape.grid_px));
    PD_TRY(gpu.upload(&workspace.d_factors, table, all_factors(shape), err));

    PD_CUDA(cudaFuncSetAttribute(pipeline_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof table));
    PD_CUDA(
        cudaOccupancyMaxActiveBlocksPerMultiprocessor(most_blocks, pipeline_kernel, pipeline_threads, sizeof table));
    *most_blocks *= gpu.multiprocessors;
    return PD_OK;
}

cudaError_t launch_pipeline(const Gpu &gpu, const Workspace &workspace, const Call &call, int blocks)
{
    const void *arguments[] = { &gpu.arrays, &workspace, &call };
    return cudaLaunchCooperativeKernel(pipeline_kernel, blocks, pipeline_threads, const_cast<void **>(arguments),
                                       all_factors(gpu.arrays.shape) * sizeof(pd_complex), gpu.stream);
}

} // namespace pd
