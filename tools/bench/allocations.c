/* Counts calls of malloc and its relatives, by standing between the whole program and the allocator. */
#include "tools/bench/timing.h"

#include <dlfcn.h>
#include <jansson.h>
#include <malloc.h>
#include <stdlib.h>

/* These run before a sanitizer is ready. */
#define UNINSTRUMENTED __attribute__((no_sanitize("address", "undefined", "thread")))

/* The CUDA driver has a thread of its own, which allocates several times a second whatever the program does. */
static _Thread_local uint64_t count;

/* Each passes the call on to the definition that it hides, so a preloaded allocator or a sanitizer still gets it. */
#define COUNTED(result, name, parameters, arguments)                                                                   \
    UNINSTRUMENTED result name parameters                                                                              \
    {                                                                                                                  \
        static void *_Atomic hidden;                                                                                   \
        if (!hidden)                                                                                                   \
            hidden = dlsym(RTLD_NEXT, #name);                                                                          \
        count++;                                                                                                       \
        return ((__typeof__(name) *)hidden)arguments; /* NOLINT(bugprone-macro-parentheses) */                         \
    }

COUNTED(void *, malloc, (size_t size), (size))
COUNTED(void *, calloc, (size_t nmemb, size_t size), (nmemb, size))
COUNTED(void *, realloc, (void *ptr, size_t size), (ptr, size))
COUNTED(void *, memalign, (size_t alignment, size_t size), (alignment, size))
COUNTED(void *, aligned_alloc, (size_t alignment, size_t size), (alignment, size))
COUNTED(int, posix_memalign, (void **memptr, size_t alignment, size_t size), (memptr, alignment, size))

uint64_t allocations_so_far(void)
{
    return count;
}

bool allocations_are_counted(void)
{
    const uint64_t before = count;
    json_decref(json_array());
    return count > before;
}
