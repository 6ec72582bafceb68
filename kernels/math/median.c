#include "kernels/math/median.h"

/* Hoare's selection. */
float pd_median(float *values, int count)
{
    const int rank = count / 2;
    for (int first = 0, last = count - 1; first < last;) {
        const float pivot = values[rank];
        int low = first, high = last;
        while (low <= high) {
            while (values[low] < pivot)
                low++;
            while (values[high] > pivot)
                high--;
            if (low <= high) {
                const float kept = values[low];
                values[low++] = values[high];
                values[high--] = kept;
            }
        }
        first = high < rank ? low : first;
        last = rank < low ? high : last;
    }
    return values[rank];
}
