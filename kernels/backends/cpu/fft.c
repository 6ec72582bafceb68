/* Plans a transform's passes, and chooses the vectors that run them. */
#define PD_LANES 2
#include "kernels/backends/cpu/fft_passes.h"

void pd_fft_run_in_2(const struct pd_fft *fft, int sign, pd_complex *in, pd_complex *out)
{
    run_passes(fft, sign, in, out);
}

void pd_fft_run(const struct pd_fft *fft, int sign, pd_complex *in, pd_complex *out)
{
    (pd_has_wide_vectors() ? pd_fft_run_in_8 : pd_has_fma() ? pd_fft_run_in_4 : pd_fft_run_in_2)(fft, sign, in, out);
}

static double bits_of(float first, float second)
{
    const float both[] = { first, second };
    double bits;
    memcpy(&bits, both, sizeof bits);
    return bits;
}

/* The last butterfly, which has no twiddles to compete for its registers, is of 11, 12 or 16 points. */
static int first_radix(int span)
{
    if (span <= MAX_RADIX)
        return span;
    const int rest = span / (span % 11 == 0 ? 11 : span % 3 == 0 ? 12 : MAX_RADIX);
    return rest <= MAX_RADIX ? rest : rest % 64 == 0 ? 8 : 4;
}

struct pd_fft *pd_fft_create(int length)
{
    struct pd_fft *fft = pd_aligned_zeros(1, sizeof *fft + (size_t)length * sizeof *fft->twiddles);
    if (!fft)
        return NULL;
    fft->length = length;
    struct twiddle *twiddle = fft->twiddles;
    for (int span = length, radix; span > 1; span /= radix) {
        fft->radices[fft->passes++] = radix = first_radix(span);
        for (int j = 0; j < span / radix; j++)
            for (int k = 1; k < radix; k++)
                *twiddle++ = (struct twiddle){ bits_of(COS(j * k, span), COS(j * k, span)),
                                               bits_of(SIN(j * k, span), -SIN(j * k, span)) };
    }
    for (int k = 0; k < length; k++) {
        int position = 0;
        for (int i = 0, rest = k; i < fft->passes; rest /= fft->radices[i++])
            position = position * fft->radices[i] + rest % fft->radices[i];
        fft->places[0][position] = (uint16_t)k;
        fft->places[1][position] = (uint16_t)((length - k) % length);
    }
    return fft;
}
