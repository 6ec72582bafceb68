/* The transform lengths that every backend supports. A frame or a grid is padded to the next one. */
#ifndef PD_MATH_LENGTHS_H
#define PD_MATH_LENGTHS_H

/* X(A, B): length A B, which the Jacobian's transforms do as two passes of those radices, A <= B.
 * The lengths with a factor of 11 are just over the OTF's width for frames of 256, 512 and 1024 at sampling 3. */
#define PD_FOR_EACH_LENGTH(X)                                                                                          \
    X(6, 8)                                                                                                            \
    X(8, 8)                                                                                                            \
    X(8, 12)                                                                                                           \
    X(8, 16)                                                                                                           \
    X(11, 16)                                                                                                          \
    X(12, 16)                                                                                                          \
    X(16, 16)                                                                                                          \
    X(16, 22)                                                                                                          \
    X(16, 24)                                                                                                          \
    X(16, 32)                                                                                                          \
    X(22, 32)                                                                                                          \
    X(24, 32)                                                                                                          \
    X(32, 32)

#define PD_MAX_LENGTH 1024

/* The shortest length that is at least `least`, or the longest there is. */
static inline int pd_next_length(int least)
{
#define PD_RETURN_IF_ENOUGH(A, B)                                                                                      \
    if ((A) * (B) >= least)                                                                                            \
        return (A) * (B);
    PD_FOR_EACH_LENGTH(PD_RETURN_IF_ENOUGH)
#undef PD_RETURN_IF_ENOUGH
    return PD_MAX_LENGTH;
}

#endif
