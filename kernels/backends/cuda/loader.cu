/* A state's memory, and the buffers that a pair is loaded into. */
#include "kernels/backends/cuda/loader.cuh"

#include <cstring>

namespace pd
{

pd_status Loader::take(void **memory, size_t bytes, bool on_host, pd_error *err)
{
    if (taken_count == max_blocks)
        return pd_fail(err, PD_ERR_NOMEM, "a GPU backend asked for more than %d buffers", max_blocks);
    const cudaError_t status = on_host ? cudaHostAlloc(memory, bytes, cudaHostAllocMapped) : cudaMalloc(memory, bytes);
    if (status != cudaSuccess)
        return pd_fail(err, PD_ERR_DEVICE, "no room for %.1f MiB of %s memory: %s", bytes / 1048576.0,
                       on_host ? "pinned" : "GPU", report(status));
    taken[taken_count++] = { *memory, on_host };
    taken_device_bytes += on_host ? 0 : bytes;
    if (on_host)
        memset(*memory, 0, bytes);
    else
        PD_CUDA(cudaMemsetAsync(*memory, 0, bytes, stream));
    return PD_OK;
}

size_t Loader::frames_bytes() const
{
    return load_tasks * sizeof(Cell) + PD_CHANNELS * sizeof(float) * pd_frame_pixels(&arrays.shape);
}

pd_status Loader::allocate_frames(Frames *frames, pd_error *err)
{
    PD_TRY(take(reinterpret_cast<void **>(&frames->d_sums), frames_bytes(), false, err));
    frames->d_pixels = reinterpret_cast<float *>(frames->d_sums + load_tasks);
    return PD_OK;
}

pd_status Loader::open_loader(const pd_shape &shape, pd_detector detector, pd_purpose purpose, int result_words,
                              pd_error *err)
{
    arrays.shape = shape;
    arrays.detector = detector;
    PD_CUDA(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
    PD_TRY(create_stream(&stream,
                         purpose == PD_PURPOSE_TRACKING  ? Urgency::pair_in_hand
                         : purpose == PD_PURPOSE_SENSING ? Urgency::next_pair
                                                         : Urgency::none,
                         err));
    const size_t pixels = PD_CHANNELS * size_t(pd_frame_pixels(&shape));
    PD_TRY(allocate_frames(&arrays.frames, err));
    PD_TRY(allocate_frames(&arrays.marked, err));
    PD_TRY(allocate(&arrays.d_filled, pixels, err));
    if (detector.corrections) {
        pd_correction *d_corrections = nullptr;
        PD_TRY(upload(&d_corrections, detector.corrections, pixels, err));
        arrays.detector.corrections = d_corrections;
    }
    PD_TRY(allocate_mapped(&arrays.mailbox, mail_results + result_words, err));
    PD_TRY(allocate_mapped(&arrays.image, purpose == PD_PURPOSE_TRACKING ? 1 : pixels, err));
    return open_transfer(purpose, err);
}

Loader::~Loader()
{
    if (stream)
        cudaStreamSynchronize(stream);
    if (shared_memory)
        unpin(shared_memory);
    for (int i = 0; i < taken_count; i++)
        taken[i].on_host ? cudaFreeHost(taken[i].memory) : cudaFree(taken[i].memory);
    if (stream)
        cudaStreamDestroy(stream);
    cudaGetLastError(); /* as pd::report */
}

void Loader::destroy(void *state)
{
    delete static_cast<Loader *>(state);
}

size_t Loader::bytes_on_device(const void *state)
{
    return static_cast<const Loader *>(state)->taken_device_bytes;
}

} // namespace pd
