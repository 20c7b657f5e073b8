/* The outputs follow a level in the inputs, which is added in float, outside the 16 bits. */
#define LEVELS {{ level.channels | length }}

static const struct { uint32_t channel; float fill; } level_inputs[LEVELS] = {
{% for channel in level.channels %}
    { {{ channel }}, {{ level.fills[loop.index0] | c_float }} },
{% endfor %}
};
static const struct { uint32_t source; float gain; } level_outputs[] = {
{% for source in level.sources %}
    { {{ source }}, {{ level.gains[loop.index0] | c_float }} },
{% endfor %}
};

/* All are read before any output is written, since y may be the same array as x. */
static void read_levels(const float *x, float *levels)
{
    for (size_t i = 0; i < LEVELS; i++) {
        /* By its bits, because -ffast-math assumes that no float is a NaN or infinite. */
        volatile union { float value; uint32_t bits; } raw;
        raw.value = x[level_inputs[i].channel];
        const uint32_t size = raw.bits & 0x7fffffff;
        if (size > 0x7f800000)
            raw.value = level_inputs[i].fill;
        else if (size > {{ "%#x" % level.largest_bits }} /* {{ level.largest | c_float }} */)
            raw.bits = (raw.bits & 0x80000000) | {{ "%#x" % level.largest_bits }};
        levels[i] = raw.value;
    }
}

static float with_level(float change, const float *levels, size_t output)
{
    /* Volatile, so that no compiler fuses a product with the sum, and all cores round alike. */
    const volatile float small = change;
    const volatile float large = levels[level_outputs[output].source] * level_outputs[output].gain;
    return small + large;
}
