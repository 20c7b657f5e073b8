/* 2^-(below * rate / 2^27) in units of 2^-30. A quartic gives the fraction of an octave. */
KERNEL uint32_t decay(int32_t below, uint32_t rate)
{
    const uint64_t octaves = (uint64_t)(uint32_t)below * rate >> 12;
    const int32_t part = (int32_t)(octaves & 32767);
    int32_t v = {{ decay_polynomial[0] }};
    if (octaves >> 15 > 30) return 0;
{% for coefficient in decay_polynomial[1:] %}
    v = {{ coefficient }} + (v * part >> 15);
{% endfor %}
    return (uint32_t)v << 14 >> (octaves >> 15);
}

/* Outputs are in units of 2^-15. */
KERNEL void softmax(int16_t *y, const int16_t *x, size_t count, uint32_t rate)
{
    int32_t top = INT16_MIN;
    uint64_t total = 0;
    uint32_t share = 0;
    size_t i;
    for (i = 0; i < count; i++) top = x[i] > top ? x[i] : top;
    for (i = 0; i < count; i++) total += decay(top - x[i], rate);
#ifdef VECTORS
    share = (uint32_t)((UINT64_C(1) << 61) / total);
#else
    /* share = 2^61 / total, by long division, which spares linking the compiler's routine. */
    uint64_t rest = UINT64_C(1) << 29;
    for (i = 0; i < 32; i++) {
        rest *= 2;
        share = 2 * share + (rest >= total);
        if (rest >= total) rest -= total;
    }
#endif
    for (i = 0; i < count; i++) {
        const int32_t doubled = (int32_t)((uint64_t)decay(top - x[i], rate) * share >> 45);
        y[i] = (int16_t)saturate((doubled + 1) >> 1);
    }
}
