enum { MINIMUM, MAXIMUM };

KERNEL void extreme(int which, int16_t *y, const int16_t *a, const int16_t *b, size_t count)
{
    if (which == MAXIMUM)
        for (; count--; a++, b++) *y++ = *a > *b ? *a : *b;
    else
        for (; count--; a++, b++) *y++ = *a < *b ? *a : *b;
}
