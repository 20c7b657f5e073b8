/* Row `id` of an int8 table, times that row's scale in units of 2^-7.
 * The id counts as unsigned, and one past the table's end reads row 0. */
KERNEL void lookup(int16_t *y, size_t size, const int8_t *table, const uint16_t *scales,
                   uint32_t rows, int16_t id)
{
    const size_t row = (uint16_t)id < rows ? (uint16_t)id : 0;
    const int32_t scale = scales[row];
    table += row * size;
    while (size--) *y++ = (int16_t)saturate((*table++ * scale + 64) >> 7);
}
