/* The way in for frames: the device reads them from shared memory where it can, and otherwise from a pinned copy. */
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "kernels/backends/cuda/load.cuh"
#include "kernels/backends/cuda/loader.cuh"

namespace pd
{

constexpr int load_threads = 384;

static __global__ void __launch_bounds__(load_threads)
    load_kernel(const __grid_constant__ Arrays arrays, const __grid_constant__ Source source, unsigned long long call)
{
    load_part<load_threads>(arrays, arrays.frames, source, blockIdx.x, call);
}

cudaError_t Loader::launch_load(const pd_roi *rois)
{
    const cudaError_t status = transfer_frames(rois, [&](const Source &source) {
        load_kernel<<<load_tasks, load_threads, 0, stream>>>(arrays, source, call);
        return cudaGetLastError();
    });
    return status == cudaSuccess && rois->repair != PD_REPAIR_NONE ? launch_repair(rois) : status;
}

/* Waits some milliseconds for words[0], and copies it to words[1]. */
static __global__ void listen_kernel(volatile unsigned *words)
{
    for (int poll = 0; poll < 5000 && !words[0]; poll++) {
    }
    words[1] = words[0];
}

static size_t staged_row_bytes(const pd_placement &place, pd_pixel_type type)
{
    return groups_of(place.roi_width_px * int(pd_pixel_bytes(type)), sizeof(uint4)) * sizeof(uint4);
}

static size_t staged_bytes(const pd_placement &place)
{
    return place.roi_height_px * staged_row_bytes(place, PD_PIXEL_F32);
}

pd_status Loader::open_transfer(pd_purpose purpose, pd_error *err)
{
    const pd_placement *places = arrays.detector.placements;
    PD_TRY(allocate_mapped(&staged_frames, staged_bytes(places[0]) + staged_bytes(places[1]), err));
    PD_TRY(allocate_mapped(&copied_parts, load_tasks, err));

    cudaFuncAttributes attributes;
    PD_CUDA(cudaFuncGetAttributes(&attributes, load_kernel));
    has_hopper_code = attributes.ptxVersion >= 90;
    listen_kernel<<<1, 1, 0, stream>>>(copied_parts);
    __atomic_store_n(&copied_parts[0], 1, __ATOMIC_RELEASE);
    PD_CUDA(cudaGetLastError());
    PD_CUDA(cudaStreamSynchronize(stream));
    /* Under a profiler or a debugger a launch returns only when its kernel has ended. And a restorer's kernel must not
     * hold the sensor's multiprocessors while it waits for the host. */
    copies_during_launch = copied_parts[1] == 1 && purpose != PD_PURPOSE_RESTORING;
    copied_parts[0] = copied_parts[1] = 0;
    return PD_OK;
}

/* CUDA maps a range only once, but a sensor and its successor both need it, so its users are counted. */
namespace
{

struct Pinned {
    void *memory;
    size_t bytes;
    int user_count;
    Pinned *next;
};

std::mutex pinned_mutex;
Pinned *first_pinned;

Pinned **link_to(const void *memory)
{
    Pinned **link = &first_pinned;
    while (*link && (*link)->memory != memory)
        link = &(*link)->next;
    return link;
}

} // namespace

cudaError_t pin(void *memory, size_t bytes)
{
    const std::lock_guard<std::mutex> lock(pinned_mutex);
    Pinned **link = link_to(memory);
    if (*link && (*link)->bytes != bytes)
        return cudaErrorHostMemoryAlreadyRegistered;
    if (*link) {
        (*link)->user_count++;
        return cudaSuccess;
    }
    Pinned *pinned = static_cast<Pinned *>(malloc(sizeof *pinned));
    const cudaError_t status =
        pinned ? cudaHostRegister(memory, bytes, cudaHostRegisterMapped) : cudaErrorMemoryAllocation;
    if (status != cudaSuccess) {
        free(pinned);
        return status;
    }
    *pinned = { memory, bytes, 1, nullptr };
    *link = pinned;
    return cudaSuccess;
}

cudaError_t unpin(void *memory)
{
    const std::lock_guard<std::mutex> lock(pinned_mutex);
    Pinned **link = link_to(memory), *pinned = *link;
    if (!pinned || --pinned->user_count > 0)
        return cudaSuccess;
    *link = pinned->next;
    free(pinned);
    return cudaHostUnregister(memory);
}

pd_status Loader::share_memory(void *state, void *memory, size_t bytes, pd_error *err)
{
    Loader &gpu = *static_cast<Loader *>(state);
    if (gpu.shared_memory)
        PD_CUDA(unpin(gpu.shared_memory));
    gpu.shared_memory = nullptr;
    gpu.shared_bytes = 0;
    if (!memory)
        return PD_OK;

    const cudaError_t status = pin(memory, bytes);
    if (status != cudaSuccess)
        return pd_fail(err, PD_ERR_SYSTEM, "the GPU cannot map the shared memory: %s", report(status));
    gpu.shared_memory = static_cast<unsigned char *>(memory);
    PD_CUDA(cudaHostGetDevicePointer(&gpu.d_shared_memory, memory, 0));
    gpu.shared_bytes = bytes;
    return PD_OK;
}

Source Loader::source_for(const pd_roi *rois) const
{
    Source source = {};
    for (int channel = 0; channel < PD_CHANNELS; channel++) {
        const pd_roi &roi = rois[channel];
        const pd_placement &place = arrays.detector.placements[channel];
        const size_t rows = place.roi_height_px, row_bytes = staged_row_bytes(place, roi.type);
        source.rois[channel] = roi;
        const size_t offset = uintptr_t(roi.first_pixel) - uintptr_t(shared_memory);
        if (offset < shared_bytes && (rows - 1) * roi.row_bytes + row_bytes <= shared_bytes - offset &&
            (uintptr_t(roi.first_pixel) | roi.row_bytes) % sizeof(uint4) == 0) {
            source.rois[channel].first_pixel = d_shared_memory + offset;
        } else {
            source.rois[channel].first_pixel = staged_frame(channel);
            source.rois[channel].row_bytes = row_bytes;
            source.copied = copies_during_launch ? copied_parts : nullptr;
        }
    }
    return source;
}

unsigned char *Loader::staged_frame(int channel) const
{
    return staged_frames + channel * staged_bytes(arrays.detector.placements[0]);
}

void Loader::copy_frames(const pd_roi *rois, const Source &source)
{
    if (source.rois[0].first_pixel != staged_frame(0) && source.rois[1].first_pixel != staged_frame(1))
        return;
    for (int task = 0; task < load_tasks; task++) {
        const int channel = task / load_parts;
        const pd_placement &place = arrays.detector.placements[channel];
        const int first = part_row(place.roi_height_px, task % load_parts);
        const int rows = part_row(place.roi_height_px, task % load_parts + 1) - first;
        const pd_roi &from = rois[channel], &to = source.rois[channel];
        const size_t used_bytes = place.roi_width_px * pd_pixel_bytes(from.type);
        const int run = from.row_bytes == used_bytes && to.row_bytes == used_bytes ? rows : 1;
        for (int row = first; to.first_pixel == staged_frame(channel) && row < first + rows; row += run)
            memcpy(staged_frame(channel) + row * to.row_bytes, from.first_pixel + row * from.row_bytes,
                   run * used_bytes);
        __atomic_store_n(&copied_parts[task], unsigned(call), __ATOMIC_RELEASE);
    }
}

} // namespace pd
