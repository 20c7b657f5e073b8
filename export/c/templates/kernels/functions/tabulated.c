/* A function in straight pieces. The table is a list of windows, the finest first, and the last
 * holds every input. Each is its first input, the number of its last piece, and the log2 of a
 * piece's width. Then come each piece's first value and its rise. */
KERNEL void tabulated(int16_t *y, const int16_t *x, size_t count, const int16_t *table)
{
    while (count--) {
        const int32_t v = *x++;
        const int16_t *window = table;
        while ((uint32_t)(v - window[0]) >> window[2] > (uint32_t)window[1])
            window += 5 + 2 * window[1];
        const int32_t shift = window[2], along = v - window[0], width = (int32_t)1 << shift;
        const int16_t *const piece = window + 3 + 2 * (along >> shift);
        const int32_t gained = (piece[1] * (along & (width - 1)) + (width >> 1)) >> shift;
        *y++ = (int16_t)saturate(piece[0] + gained);
    }
}
