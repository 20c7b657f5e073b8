{% for side, values, count in [("input", origins.inputs, "INPUTS"), ("output", origins.outputs, "OUTPUTS")] %}
const int64_t {{ name }}_{{ side }}_origins[{{ NAME }}_{{ count }}] = {
{{ (values or [0]) | map("int") | c_values }}
};
{% endfor %}

#if !defined(__SIZEOF_DOUBLE__) || __SIZEOF_DOUBLE__ >= 8
static void take_off_origins(const double *x, float *small_x)
{
    for (size_t i = 0; i < {{ NAME }}_INPUTS; i++) small_x[i] = (float)(x[i] - (double){{ name }}_input_origins[i]);
}

int {{ name }}_step_raw({{ name }}_state *state, const double *x, double *y)
{
    float small_x[{{ NAME }}_INPUTS], small_y[{{ NAME }}_OUTPUTS];
    take_off_origins(x, small_x);
    const int answered = {{ name }}_step(state, small_x, small_y);
    for (size_t i = 0; i < {{ NAME }}_OUTPUTS; i++) y[i] = (double)small_y[i] + (double){{ name }}_output_origins[i];
    return answered;
}
#endif
{% if origin_limits %}

/* Whether an input still holds its origin. If so, the outputs become NaN. */
static int refused(const float *x, float *y)
{
    /* By bits, because -ffast-math assumes that no float is a NaN or infinite. */
    volatile union { float value; uint32_t bits; } raw;
    int found = 0;
{% for channel, limit in origin_limits.items() %}
    raw.value = x[{{ channel }}];
    found |= (raw.bits & 0x7fffffff) < 0x7f800000 && raw.value {{ ">" if limit > 0 else "<" }} {{ limit | c_float }};
{% endfor %}
    raw.bits = 0x7fc00000;
    for (size_t i = 0; found && i < {{ NAME }}_OUTPUTS; i++) y[i] = raw.value;
    return found;
}
{% endif %}
