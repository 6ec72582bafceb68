/* Maps a caller's memory for the GPU. CUDA maps a range only once, but a sensor and its successor both need it. */
#ifndef PD_CUDA_PINNING_CUH
#define PD_CUDA_PINNING_CUH

#include <cuda_runtime.h>

namespace pd
{

/* Each success is undone by one unpin(). Memory that is already pinned must be given with the same length. */
cudaError_t pin(void *memory, size_t bytes);
cudaError_t unpin(void *memory);

} // namespace pd

#endif
