/* v * 2^shift, rounded, and held within an int32. v is neither 0 nor UINT32_MAX. */
INLINE int32_t shifted(uint32_t v, int shift)
{
    if (shift < -31) return 0;
    if (shift < 0) return (int32_t)(((v >> (-shift - 1)) + 1) >> 1);
    return shift > 30 || v > (uint32_t)INT32_MAX >> shift ? INT32_MAX : (int32_t)(v << shift);
}

/* 2^(32 + shift) / v. */
INLINE int32_t inverse(uint32_t v, int shift) { return shifted((UINT32_MAX - 1) / v, shift); }

/* The gain is in units of 2^-16. */
INLINE void amplify(int16_t *y, const int16_t *x, size_t count, int32_t gain)
{
    while (count--) *y++ = (int16_t)saturate((int32_t)(((int64_t)*x++ * gain + 32768) >> 16));
}
