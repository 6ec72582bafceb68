/* What an operator's CUDA file needs of its device. It also brings PD_CUDA, warp_threads and groups_of. */
#pragma once

#include "kernels/backends/cuda/gpu.cuh"
#include "kernels/operators/device.h"

namespace pd
{

/* Only for a device that is a GPU. */
cudaStream_t stream_of(const pd_device *device);
int multiprocessors_of(const pd_device *device);

} // namespace pd
