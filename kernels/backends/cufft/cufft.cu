/* The cufft backend: the same mathematics on batched cuFFT, in CUDA graphs. It is the baseline for the fused one, so it
 * shares that one's advantages wherever cuFFT allows: the small grid, two real signals to a transform, the Gram kernel,
 * frames read in place and results through the mailbox. */
#include "kernels/backends/cufft/library.cuh"
#include "kernels/backends/cufft/star.cuh"

namespace pd
{
namespace
{

/* A captured sequence. If it begins with the field, that node's arguments are set for each launch. */
struct Graph {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    cudaGraphNode_t first_node = nullptr;

    ~Graph()
    {
        if (executable)
            cudaGraphExecDestroy(executable);
        if (graph)
            cudaGraphDestroy(graph);
    }
};

/* A plan's batch is fixed, so each length of the tail has plans and a graph of its own. */
struct Batch {
    int parameters;
    Plan field_derivative_plan, psf_derivative_plan, column_plan;
    Graph graph;
};

struct Cufft : Gpu {
    Plan frame_plan, single_plan, focal_plan;
    Graph data_graph, gradient_graph, flat_graph, restore_graph;
    Batch batches[PD_TAIL_STEPS] = {};

    pd_view *d_noise_view = nullptr;
    pd_scene_bin *d_bins = nullptr;

    /* These are written only inside the pupil or the band, and stay zero elsewhere. */
    pd_complex *d_pupils = nullptr, *d_band = nullptr, *d_object = nullptr, *d_field_derivatives = nullptr,
               *d_residual_derivatives = nullptr;
    pd_complex *d_frame = nullptr, *d_focal = nullptr, *d_plane = nullptr, *d_focal_derivatives = nullptr,
               *d_psf_derivatives = nullptr;

    size_t plane() const
    {
        return size_t(arrays.shape.grid_px) * arrays.shape.grid_px;
    }

    int pupil_planes(int parameters) const
    {
        return parameters - arrays.shape.pupil_index;
    }

    int focal_planes() const
    {
        return arrays.shape.wavelengths * PD_CHANNELS;
    }

    int column_planes(int parameters) const
    {
        return arrays.shape.is_point ? parameters : groups_of(parameters, 2);
    }

    /* A thread a point. Here and below a failed launch shows in cudaGetLastError. */
    template <class... Parameters, class... Arguments>
    void spread(void (*kernel)(Parameters...), size_t points, int batch, Arguments... arguments) const
    {
        chain(kernel, dim3(groups_of(int(points), plane_threads), batch), plane_threads, 0, arguments...);
    }

    /* A block a multiprocessor. */
    template <class... Parameters, class... Arguments>
    void gather(void (*kernel)(Parameters...), int threads, Arguments... arguments) const
    {
        chain(kernel, multiprocessors, threads, 0, arguments...);
    }

    pd_status enqueue_frames(const pd_view *d_view, pd_complex *band, pd_error *err) const
    {
        const size_t padded_px = arrays.shape.padded_px;
        spread(window_kernel, padded_px * padded_px, 1, arrays, d_view, d_frame);
        PD_TRY(frame_plan.run(d_frame, d_frame, -1, err));
        spread(unpack_frames_kernel, pd_band_size(&arrays.shape), 1, arrays, d_frame, band);
        return PD_OK;
    }

    /* Leaves both OTFs, packed, in d_plane. */
    pd_status enqueue_otfs(pd_error *err) const
    {
        PD_CUDA(launch_field({}, d_pupils));
        PD_TRY(focal_plan.run(d_pupils, d_focal, -1, err));
        spread(psf_kernel, plane(), 1, arrays.shape, d_focal, d_plane);
        return single_plan.run(d_plane, d_plane, -1, err);
    }

    pd_status enqueue_gradient(bool flat, pd_error *err) const
    {
        PD_TRY(enqueue_otfs(err));
        gather(flat ? residual_kernel<Onward::straight_back> : residual_kernel<Onward::to_mask>, plane_threads, arrays,
               d_plane, d_bins, d_band);
        if (!flat) {
            PD_TRY(single_plan.run(d_band, d_plane, +1, err));
            gather(mask_kernel, plane_threads, arrays, d_plane);
            PD_TRY(single_plan.run(d_plane, d_plane, -1, err));
            gather(adjoint_kernel, plane_threads, arrays, d_bins, d_plane, d_band);
        }
        return enqueue_adjoint(err);
    }

    pd_status enqueue_star_gradient(pd_error *err) const
    {
        PD_TRY(enqueue_otfs(err));
        spread(transfer_kernel, plane(), 1, arrays, d_plane, d_plane, d_band);
        PD_TRY(single_plan.run(d_band, d_band, +1, err));
        gather(pixel_kernel, plane_threads, arrays, d_band);
        PD_TRY(single_plan.run(d_band, d_band, -1, err));
        gather(star_adjoint_kernel, plane_threads, arrays, d_plane, d_band);
        return enqueue_adjoint(err);
    }

    /* From the gradient by both OTFs, packed in d_band, to the mailbox. */
    pd_status enqueue_adjoint(pd_error *err) const
    {
        PD_TRY(single_plan.run(d_band, d_plane, +1, err));
        spread(adjoint_focal_kernel, plane(), arrays.shape.wavelengths, arrays.shape, d_plane, d_focal);
        PD_TRY(focal_plan.run(d_focal, d_focal, +1, err));
        gather(project_kernel, line_threads, arrays, d_focal);
        PD_CUDA(
            launch_posting_of_sums(*this, multiprocessors, PD_CHANNELS + arrays.shape.parameters, mail_channel_sums));
        return PD_OK;
    }

    /* The state's own small transforms run on a branch beside the fields' derivatives, which need only the field. */
    pd_status enqueue_normal(const Batch &batch, pd_error *err) const
    {
        const pd_shape &shape = arrays.shape;
        const int parameters = batch.parameters;
        PD_CUDA(launch_field({}, d_pupils));
        cudaGraphNode_t after_field = nullptr, after_focal = nullptr, after_bins = nullptr;
        PD_TRY(last_node(&after_field, err));
        PD_TRY(focal_plan.run(d_pupils, d_focal, -1, err));
        PD_TRY(last_node(&after_focal, err));
        spread(psf_kernel, plane(), 1, shape, d_focal, d_plane);
        PD_TRY(single_plan.run(d_plane, d_plane, -1, err));
        if (!shape.is_point) {
            gather(residual_kernel<Onward::to_jacobian>, plane_threads, arrays, d_plane, d_bins, d_band);
            PD_CUDA(launch_posting_of_sums(*this, multiprocessors, PD_CHANNELS, mail_channel_sums));
        }
        PD_TRY(last_node(&after_bins, err));

        PD_CUDA(follow(after_field, cudaStreamSetCaptureDependencies));
        spread(field_derivative_kernel, pd_pupil_samples(&shape), pupil_planes(parameters), arrays, d_mode_planes,
               d_field_derivatives);
        PD_TRY(batch.field_derivative_plan.run(d_field_derivatives, d_focal_derivatives, -1, err));
        PD_CUDA(follow(after_focal, cudaStreamAddCaptureDependencies));
        spread(psf_derivative_kernel, plane(), pupil_planes(parameters), shape, d_focal, d_focal_derivatives,
               d_psf_derivatives);
        PD_TRY(batch.psf_derivative_plan.run(d_psf_derivatives, d_psf_derivatives, -1, err));
        PD_CUDA(follow(after_bins, cudaStreamAddCaptureDependencies));
        if (shape.is_point)
            spread(transfer_kernel, plane(), parameters, arrays, d_plane, d_psf_derivatives, d_residual_derivatives);
        else
            spread(residual_derivative_kernel, pd_band_size(&shape), column_planes(parameters), arrays, parameters,
                   d_bins, d_plane, d_psf_derivatives, d_residual_derivatives);
        PD_TRY(batch.column_plan.run(d_residual_derivatives, d_focal_derivatives, +1, err));
        PD_CUDA(launch_gram(*this, columns, parameters));
        return PD_OK;
    }

    pd_status enqueue_restore(pd_error *err) const
    {
        const pd_shape &shape = arrays.shape;
        PD_TRY(enqueue_otfs(err));
        spread(object_kernel, pd_band_size(&shape), 1, arrays, d_plane, d_object);
        PD_TRY(frame_plan.run(d_object, d_frame, +1, err));
        spread(restored_kernel, pd_frame_pixels(&shape), 1, arrays, d_frame);
        return PD_OK;
    }

    /* While capturing: the node captured last, and what the next one waits for. */
    pd_status last_node(cudaGraphNode_t *node, pd_error *err) const
    {
        cudaStreamCaptureStatus status;
        const cudaGraphNode_t *nodes = nullptr;
        size_t count = 0;
#if CUDART_VERSION >= 13000
        PD_CUDA(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, nullptr, &count));
#else
        PD_CUDA(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &count));
#endif
        if (count != 1)
            return pd_fail(err, PD_ERR_DEVICE, "a captured step ends in %zu nodes; expected one", count);
        *node = nodes[0];
        return PD_OK;
    }

    cudaError_t follow(cudaGraphNode_t node, unsigned how) const
    {
#if CUDART_VERSION >= 13000
        return cudaStreamUpdateCaptureDependencies(stream, &node, nullptr, 1, how);
#else
        return cudaStreamUpdateCaptureDependencies(stream, &node, 1, how);
#endif
    }

    template <class Enqueue>
    pd_status capture(Graph &graph, Enqueue enqueue, pd_error *err)
    {
        PD_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
        const pd_status enqueued = enqueue();
        const cudaError_t launched = cudaGetLastError(), ended = cudaStreamEndCapture(stream, &graph.graph);
        PD_TRY(enqueued);
        PD_CUDA(launched);
        PD_CUDA(ended);
        size_t roots = 1;
        PD_CUDA(cudaGraphGetRootNodes(graph.graph, &graph.first_node, &roots));
        PD_CUDA(cudaGraphInstantiate(&graph.executable, graph.graph));
        return PD_OK;
    }

    pd_status open_batch(Batch &batch, int parameters, pd_error *err)
    {
        batch.parameters = parameters;
        const int grid_px = arrays.shape.grid_px;
        PD_TRY(batch.field_derivative_plan.open(grid_px, focal_planes() * pupil_planes(parameters), stream, err));
        PD_TRY(batch.psf_derivative_plan.open(grid_px, pupil_planes(parameters), stream, err));
        PD_TRY(batch.column_plan.open(grid_px, column_planes(parameters), stream, err));
        return capture(
            batch.graph, [&] { return enqueue_normal(batch, err); }, err);
    }

    pd_status open_for_sensing(pd_error *err)
    {
        const pd_shape &shape = arrays.shape;
        const int parameters = shape.parameters;
        PD_TRY(allocate(&d_band, plane(), err));
        PD_TRY(allocate(&d_field_derivatives, focal_planes() * pupil_planes(parameters) * plane(), err));
        PD_TRY(allocate(&d_focal_derivatives,
                        max(focal_planes() * pupil_planes(parameters), column_planes(parameters)) * plane(), err));
        PD_TRY(allocate(&d_psf_derivatives, pupil_planes(parameters) * plane(), err));
        PD_TRY(allocate(&d_residual_derivatives, column_planes(parameters) * plane(), err));
        columns = { d_focal_derivatives, plane(), 1, false };
        for (int step = 0; step < PD_TAIL_STEPS; step++) {
            PD_TRY(open_batch(batches[step], pd_parameters_with_tail(&shape, step), err));
            if (batches[step].parameters == parameters)
                break;
        }
        PD_TRY(capture(
            gradient_graph, [&] { return shape.is_point ? enqueue_star_gradient(err) : enqueue_gradient(false, err); },
            err));
        if (!shape.is_point)
            PD_TRY(capture(
                flat_graph, [&] { return enqueue_gradient(true, err); }, err));
        return PD_OK;
    }

    pd_status open(pd_purpose purpose, pd_error *err)
    {
        const pd_shape &shape = arrays.shape;
        const size_t padded = size_t(shape.padded_px) * shape.padded_px;
        PD_TRY(allocate(&d_noise_view, 1, err));
        PD_TRY(allocate(&d_bins, pd_band_size(&shape), err));
        PD_TRY(allocate(&d_frame, padded, err));
        PD_TRY(allocate(&d_object, padded, err));
        PD_TRY(allocate(&d_pupils, focal_planes() * plane(), err));
        PD_TRY(allocate(&d_focal, focal_planes() * plane(), err));
        PD_TRY(allocate(&d_plane, plane(), err));
        PD_TRY(frame_plan.open(shape.padded_px, 1, stream, err));
        PD_TRY(single_plan.open(shape.grid_px, 1, stream, err));
        PD_TRY(focal_plan.open(shape.grid_px, focal_planes(), stream, err));
        PD_TRY(capture(
            data_graph, [&] { return enqueue_frames(&arrays.d_weights->view, arrays.d_data, err); }, err));
        PD_TRY(capture(
            restore_graph, [&] { return enqueue_restore(err); }, err));
        return purpose == PD_PURPOSE_SENSING ? open_for_sensing(err) : PD_OK;
    }

    pd_status refresh_data(pd_error *err)
    {
        if (!data_is_current && !arrays.shape.is_point)
            PD_CUDA(cudaGraphLaunch(data_graph.executable, stream));
        changes_are_current &= data_is_current;
        data_is_current = true;
        return PD_OK;
    }

    pd_status evaluate(const Graph &graph, const float *x, int parameters, pd_error *err)
    {
        next_call();
        PD_TRY(refresh_data(err));
        if (!repeats) { /* so that a benchmark does not charge the baseline for updating its graph */
            State state;
            PD_CUDA(form_state(x, parameters, &state));
            PD_CUDA(update_field(graph.executable, graph.first_node, state, d_pupils));
        }
        PD_CUDA(cudaGraphLaunch(graph.executable, stream));
        return PD_OK;
    }

    pd_status start_gradient(const float *x, int parameters, pd_error *err) override
    {
        return evaluate(weights.mask_is_flat ? flat_graph : gradient_graph, x, parameters, err);
    }

    pd_status start_normal(const float *x, int *parameters, pd_error *err) override
    {
        const int requested = *parameters;
        const Batch *batch = batches;
        while (batch->parameters < requested)
            batch++;
        *parameters = batch->parameters;
        PD_TRY(refresh_data(err));
        PD_CUDA(refresh_slow_changes(x));
        PD_TRY(evaluate(batch->graph, x, requested, err));
        if (kept.d_head && !arrays.shape.is_point)
            spread(cross_kernel, pd_band_size(&arrays.shape), requested - arrays.shape.tilt_index, arrays.shape, kept,
                   requested, d_plane, d_psf_derivatives);
        PD_CUDA(cudaGetLastError());
        return PD_OK;
    }

    pd_status start_restore(const float *x, pd_error *err) override
    {
        return evaluate(restore_graph, x, arrays.shape.parameters, err);
    }

    pd_status start_noise_measurement(const pd_view &view, pd_error *err) override
    {
        PD_CUDA(cudaMemcpyAsync(d_noise_view, &view, sizeof view, cudaMemcpyHostToDevice, stream));
        PD_TRY(enqueue_frames(d_noise_view, arrays.measured_spectra, err));
        gather(noise_kernel, plane_threads, arrays, d_frame, next_call());
        PD_CUDA(cudaGetLastError());
        PD_CUDA(launch_posting_of_sums(*this, multiprocessors, PD_CHANNELS, mail_channel_sums));
        return PD_OK;
    }
};

pd_status probe(char *device, size_t device_bytes, pd_error *err)
{
    PD_TRY(Gpu::probe(device, device_bytes, err));
    return open_cufft(err);
}

} // namespace
} // namespace pd

extern "C" const pd_backend pd_backend_cufft = pd::backend_table<pd::Cufft>("cufft", pd::probe);
