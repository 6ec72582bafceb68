/* Lets hot host loops use the vector instructions of the processor that runs them. */
#ifndef PD_MATH_SIMD_H
#define PD_MATH_SIMD_H

#include <stdlib.h>
#include <string.h>

/* Zeroed, and aligned to a cache line; free() releases it. */
static inline void *pd_aligned_zeros(size_t count, size_t element_bytes)
{
    const size_t alignment = 64, bytes = (count * element_bytes / alignment + 1) * alignment;
    void *memory = aligned_alloc(alignment, bytes);
    return memory ? memset(memory, 0, bytes) : NULL;
}

/* Builds a hot loop for AVX2 and FMA as well as for the baseline; the loader picks one. ThreadSanitizer's runtime is
 * not yet up when the loader does so. The second form adds AVX-512, which can stall a core as it wakes, so it is not
 * for a few microseconds' work on a tracked pair. */
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#if __GNUC__ >= 12
#define PD_VECTORISED __attribute__((target_clones("arch=x86-64-v3", "default")))
#define PD_WIDELY_VECTORISED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#define PD_WIDE __attribute__((target("arch=x86-64-v4")))
#define pd_has_wide_vectors() __builtin_cpu_supports("x86-64-v4")
#else /* it can name one feature, or one model of processor, but no level; FMA brings AVX with it */
#define PD_VECTORISED __attribute__((target_clones("fma", "default")))
#endif
#else
#define PD_VECTORISED
#endif
#ifndef PD_WIDELY_VECTORISED
#define PD_WIDELY_VECTORISED PD_VECTORISED
#define PD_WIDE
#define pd_has_wide_vectors() 0
#endif

/* This and PD_WIDE build a function for one kind of processor alone, so its caller has to ask first. */
#ifdef __x86_64__
#define PD_WITH_FMA __attribute__((target("fma")))
#define pd_has_fma() __builtin_cpu_supports("fma")
#else
#define PD_WITH_FMA
#define pd_has_fma() 0
#endif

#endif
