/* The length of each row of a, together with that row of b unless b is null. */
KERNEL void norms(int16_t *y, const int16_t *a, const int16_t *b, size_t rows, size_t length,
                  uint64_t epsilon, int shift)
{
    for (size_t i = 0; rows--; i += length) {
        int exponent;
        const uint64_t sum = epsilon + squares(a + i, length) + (b ? squares(b + i, length) : 0);
        const uint32_t root = square_root(sum, &exponent);
        *y++ = (int16_t)saturate(shifted(root, exponent + shift));
    }
}
