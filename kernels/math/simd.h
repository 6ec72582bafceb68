/* Lets hot host loops use the vector instructions of the processor that runs them. */
#ifndef PD_MATH_SIMD_H
#define PD_MATH_SIMD_H

/* Builds a hot loop for AVX2 and FMA as well as for the baseline; the loader picks one. ThreadSanitizer's runtime is
 * not yet up when the loader does so. */
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#if __GNUC__ >= 12
#define PD_VECTORISED __attribute__((target_clones("arch=x86-64-v3", "default")))
#else /* it can name one feature, or one model of processor, but no level; FMA brings AVX with it */
#define PD_VECTORISED __attribute__((target_clones("fma", "default")))
#endif
#else
#define PD_VECTORISED
#endif

#endif
