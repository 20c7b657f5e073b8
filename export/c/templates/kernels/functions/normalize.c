/* Each row over its length. */
KERNEL void normalize(int16_t *y, const int16_t *x, size_t rows, size_t length, uint64_t epsilon,
                      int shift)
{
    for (; rows--; y += length, x += length) {
        int exponent;
        const uint32_t root = square_root(epsilon + squares(x, length), &exponent);
        amplify(y, x, length, inverse(root, shift - exponent));
    }
}
