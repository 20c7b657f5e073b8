/* Each row of a over one value of b, times 2^(shift + 16). A divisor of 0 counts as 1. */
KERNEL void quotient(int16_t *y, const int16_t *a, const int16_t *b, size_t rows, size_t length,
                     int shift)
{
    for (; rows--; y += length, a += length) {
        const int32_t v = *b++, gain = inverse((uint32_t)(v < 0 ? -v : v ? v : 1), shift);
        amplify(y, a, length, v < 0 ? -gain : gain);
    }
}
