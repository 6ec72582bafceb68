/* A GPU as a device. */
#include "kernels/operators/device.cuh"

#include <cstring>

namespace pd
{
namespace
{

struct Queue {
    cudaStream_t stream;
    cudaEvent_t started, stopped;
    int multiprocessors;
};

Queue &queue_of(void *state)
{
    return *static_cast<Queue *>(state);
}

pd_status open_queue(void **state, pd_priority priority, pd_error *err)
{
    if (!(*state = new (std::nothrow) Queue()))
        return pd_fail(err, PD_ERR_NOMEM, "no memory for a device");
    Queue &queue = queue_of(*state);
    PD_CUDA(cudaDeviceGetAttribute(&queue.multiprocessors, cudaDevAttrMultiProcessorCount, 0));
    PD_TRY(pd::create_stream(&queue.stream,
                             priority == PD_PRIORITY_URGENT ? pd::Urgency::pair_in_hand : pd::Urgency::none, err));
    PD_CUDA(cudaEventCreate(&queue.started));
    PD_CUDA(cudaEventCreate(&queue.stopped));
    return PD_OK;
}

void close_queue(void *state)
{
    const Queue &queue = queue_of(state);
    for (cudaEvent_t event : { queue.started, queue.stopped })
        if (event)
            cudaEventDestroy(event);
    if (queue.stream)
        cudaStreamDestroy(queue.stream);
    cudaGetLastError(); /* as pd::report */
    delete &queue;
}

pd_status allocate(void *state, void **memory, size_t bytes, bool on_host, pd_error *err)
{
    const cudaError_t status = on_host ? cudaHostAlloc(memory, bytes, cudaHostAllocMapped) : cudaMalloc(memory, bytes);
    if (status != cudaSuccess)
        return pd_fail(err, PD_ERR_DEVICE, "no room for %.1f MiB of %s memory: %s", bytes / 1048576.0,
                       on_host ? "pinned" : "GPU", pd::report(status));
    if (on_host)
        memset(*memory, 0, bytes);
    else
        PD_CUDA(cudaMemsetAsync(*memory, 0, bytes, queue_of(state).stream));
    return PD_OK;
}

void release(void *memory, bool on_host)
{
    on_host ? cudaFreeHost(memory) : cudaFree(memory);
}

pd_status copy(void *state, void *to, const void *from, size_t bytes, pd_error *err)
{
    PD_CUDA(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, queue_of(state).stream));
    return PD_OK;
}

pd_status wait_for_stream(void *state, pd_error *err)
{
    PD_CUDA(cudaStreamSynchronize(queue_of(state).stream));
    return PD_OK;
}

pd_status start_timer(void *state, pd_error *err)
{
    PD_CUDA(cudaEventRecord(queue_of(state).started, queue_of(state).stream));
    return PD_OK;
}

pd_status stop_timer(void *state, double *elapsed_us, pd_error *err)
{
    const Queue &queue = queue_of(state);
    float elapsed_ms = 0;
    PD_CUDA(cudaEventRecord(queue.stopped, queue.stream));
    PD_CUDA(cudaEventSynchronize(queue.stopped));
    PD_CUDA(cudaEventElapsedTime(&elapsed_ms, queue.started, queue.stopped));
    *elapsed_us = 1e3 * elapsed_ms;
    return PD_OK;
}

} // namespace

cudaStream_t stream_of(const pd_device *device)
{
    return queue_of(device->state).stream;
}

int multiprocessors_of(const pd_device *device)
{
    return queue_of(device->state).multiprocessors;
}

} // namespace pd

const pd_device_kind pd_device_kind_gpu = {
    pd::open_queue, pd::close_queue,     pd::allocate,    pd::release,
    pd::copy,       pd::wait_for_stream, pd::start_timer, pd::stop_timer,
};
