/* Complex arithmetic for code that is compiled for both host and device. */
#ifndef PD_MATH_COMPLEX_H
#define PD_MATH_COMPLEX_H

#ifdef __CUDACC__
#define PD_SHARED static __host__ __device__ __forceinline__
#else
#define PD_SHARED static inline __attribute__((always_inline))
#endif

/* Laid out as FFTW's and cuFFT's types are. */
typedef struct __attribute__((aligned(8))) pd_complex {
    float re, im;
} pd_complex;

PD_SHARED pd_complex pd_cx(float re, float im)
{
    const pd_complex z = { re, im };
    return z;
}

PD_SHARED pd_complex pd_add(pd_complex a, pd_complex b)
{
    return pd_cx(a.re + b.re, a.im + b.im);
}

PD_SHARED pd_complex pd_sub(pd_complex a, pd_complex b)
{
    return pd_cx(a.re - b.re, a.im - b.im);
}

PD_SHARED pd_complex pd_scale(pd_complex a, float factor)
{
    return pd_cx(a.re * factor, a.im * factor);
}

PD_SHARED pd_complex pd_mul(pd_complex a, pd_complex b)
{
    return pd_cx(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}

PD_SHARED pd_complex pd_conj(pd_complex a)
{
    return pd_cx(a.re, -a.im);
}

PD_SHARED pd_complex pd_times_i(pd_complex a)
{
    return pd_cx(-a.im, a.re);
}

/* Re(conj(a) b) */
PD_SHARED float pd_dot(pd_complex a, pd_complex b)
{
    return a.re * b.re + a.im * b.im;
}

/* Two real signals a and b share one transform as a + ib. These give its value at k and at -k from theirs at k... */
PD_SHARED pd_complex pd_pack(pd_complex a, pd_complex b)
{
    return pd_cx(a.re - b.im, a.im + b.re);
}

PD_SHARED pd_complex pd_pack_mirror(pd_complex a, pd_complex b)
{
    return pd_cx(a.re + b.im, b.re - a.im);
}

/* ...and this gives a's (which = 0) or b's (1) value at k back from those two. */
PD_SHARED pd_complex pd_unpack(pd_complex here, pd_complex mirror, int which)
{
    return which ? pd_cx(0.5f * (here.im + mirror.im), 0.5f * (mirror.re - here.re))
                 : pd_cx(0.5f * (here.re + mirror.re), 0.5f * (here.im - mirror.im));
}

/* Where a transform of that length keeps frequency or position k, for -length <= k < 2 length. */
PD_SHARED int pd_wrap(int k, int length)
{
    return k < 0 ? k + length : k >= length ? k - length : k;
}

/* The signed frequency at that index. */
PD_SHARED int pd_frequency(int index, int length)
{
    return 2 * index < length ? index : index - length;
}

#endif
