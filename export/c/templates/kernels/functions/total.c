/* The sum of each row, times 2^(16 - shift). */
KERNEL void row_sums(int16_t *y, const int16_t *x, size_t rows, size_t length, int shift)
{
    while (rows--) {
        int64_t sum = 0;
        for (size_t i = 0; i < length; i++) sum += *x++;
        sum = ((sum * 65536 >> (shift - 1)) + 1) >> 1;
        *y++ = (int16_t)(sum < INT16_MIN ? INT16_MIN : sum > INT16_MAX ? INT16_MAX : sum);
    }
}
