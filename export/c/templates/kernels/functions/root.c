INLINE uint64_t squares(const int16_t *x, size_t count)
{
    int64_t sum = 0;
    for (; count--; x++) sum += *x * *x;
    return (uint64_t)sum << 8;
}

/* The square root as 16 bits that are to be multiplied by 2^exponent. That of 0 is 1. */
KERNEL uint32_t square_root(uint64_t v, int *exponent)
{
    int e = 0;
    for (; v >> 32; v >>= 2) e++;
    uint32_t leading = (uint32_t)v + !v;
    for (; !(leading >> 30); leading <<= 2) e--;
    uint32_t root = (leading >> 17) + 32768;
    for (int i = 0; i < 3; i++) root = (root + leading / root + 1) >> 1;
    *exponent = e;
    return root;
}
