/* For each of `count` pairs of matrices, every row of a times every row of b. The sums take 64 bits,
 * and are scaled by multiplier / 2^shift. */
KERNEL void dot(int16_t *y, const int16_t *a, const int16_t *b, size_t count, size_t height,
                size_t width, size_t length, int32_t multiplier, int32_t shift)
{
    for (; count; count--, b += width * length)
        for (size_t i = 0; i < height; i++, a += length)
            for (size_t j = 0; j < width; j++) {
                int64_t total = 0;
                for (size_t k = 0; k < length; k++) total += (int32_t)a[k] * b[j * length + k];
                total = ((total * multiplier >> (shift - 1)) + 1) >> 1;
                *y++ = (int16_t)(total < INT16_MIN ? INT16_MIN : total > INT16_MAX ? INT16_MAX : total);
            }
}
