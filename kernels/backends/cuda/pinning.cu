#include "kernels/backends/cuda/pinning.cuh"

#include <cstdlib>
#include <mutex>

namespace pd
{
namespace
{

struct Pinned {
    void *memory;
    size_t bytes;
    int user_count;
    Pinned *next;
};

std::mutex guard;
Pinned *first;

Pinned **link_to(const void *memory)
{
    Pinned **link = &first;
    while (*link && (*link)->memory != memory)
        link = &(*link)->next;
    return link;
}

} // namespace

cudaError_t pin(void *memory, size_t bytes)
{
    const std::lock_guard<std::mutex> lock(guard);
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
    const std::lock_guard<std::mutex> lock(guard);
    Pinned **link = link_to(memory), *pinned = *link;
    if (!pinned || --pinned->user_count > 0)
        return cudaSuccess;
    *link = pinned->next;
    free(pinned);
    return cudaHostUnregister(memory);
}

} // namespace pd
