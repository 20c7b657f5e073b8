{% macro channels(table) %}
{% set values = conversions.tables[table] %}
{% if values | unique | list | length > 1 %}
static const float {{ table }}[] = {
{{ values.tolist() | map("c_float") | c_values }}
};
#define {{ table | upper }}(i) {{ table }}[{{ "i" if values | length == conversions[table] | length else "(i) %% %d" % values | length }}]
{% else %}
#define {{ table | upper }}(i) ({{ values[0] | c_float }})
{% endif %}
{% endmacro %}
{% macro each_vector(name, count) %}
for (size_t i = 0; i < {{ name }}; i += LANES) {
{% if count % 8 %}
    if (i > {{ name }} - LANES) i = {{ name }} - LANES; /* the last two overlap */
{% endif %}
{% endmacro %}
/* Each conversion adds and then multiplies. A compiler may fuse the other order into one rounding,
 * and cores would then differ in the last bit. */
{% if not token_count %}
{{ channels("x_offset") -}}
{{ channels("x_gain") -}}
{% endif %}
{{ channels("y_offset") -}}
{{ channels("y_gain") }}
void {{ name }}_quantize(const float *x, int16_t *x_q)
{
{% if token_count %}
    *x_q = (int16_t)(*x >= 0.0f && *x < {{ token_count }}.0f ? (uint16_t)*x : 0);
{% else %}
{% if program.x.size >= 8 %}
#ifdef VECTORS
    {{ each_vector(NAME ~ "_INPUTS", program.x.size) | trim | indent }}
        const floats offset = EACH(X_OFFSET, i), gain = EACH(X_GAIN, i);
        const lanes bits = (lanes)((*(const floats *)(x + i) - offset) * gain), size = bits & 0x7fffffff;
        const lanes fits = size < 0x47800000, beyond = ~fits & (size <= 0x7f800000);
        const lanes q = __builtin_convertvector((floats)(size & fits), lanes) | (beyond & 65536);
        store(x_q + i, with_sign((q + 1) >> 1, bits >> 31));
    }
#else
{% endif %}
    for (size_t i = 0; i < {{ NAME }}_INPUTS; i++) {
        /* NaN is told by its bits, because -ffast-math removes a comparison with itself. */
        union { float value; uint32_t bits; } halves;
        int32_t q = 65536;
        halves.value = (x[i] - X_OFFSET(i)) * X_GAIN(i);
        const uint32_t size = halves.bits & 0x7fffffff;
        if (size > 0x7f800000) q = 0;
        if (size < 0x47800000 /* 65536.0f */) q = (int32_t)halves.value;
        q = ((q < 0 ? -q : q) + 1) >> 1;
        x_q[i] = (int16_t)saturate(halves.bits >> 31 ? -q : q);
    }
{% if program.x.size >= 8 %}
#endif
{% endif %}
{% endif %}
}

{% if level %}
{% include "kernels/level.c" %}

void {{ name }}_dequantize(const int16_t *y_q, const float *x, float *y)
{
    float levels[LEVELS];
    read_levels(x, levels);
    for (size_t i = 0; i < {{ NAME }}_OUTPUTS; i++)
        y[i] = with_level(((float)y_q[i] + Y_OFFSET(i)) * Y_GAIN(i), levels, i);
}
{% else %}
void {{ name }}_dequantize(const int16_t *y_q, float *y)
{
{% if program.y.size >= 8 %}
#ifdef VECTORS
    {{ each_vector(NAME ~ "_OUTPUTS", program.y.size) | trim | indent }}
        const floats offset = EACH(Y_OFFSET, i), gain = EACH(Y_GAIN, i);
        *(floats *)(y + i) = (__builtin_convertvector(load(y_q + i), floats) + offset) * gain;
    }
#else
{% endif %}
    for (size_t i = 0; i < {{ NAME }}_OUTPUTS; i++)
        y[i] = ((float)y_q[i] + Y_OFFSET(i)) * Y_GAIN(i);
{% if program.y.size >= 8 %}
#endif
{% endif %}
}
{% endif %}

int {{ name }}_step({{ name }}_state *state, const float *x, float *y)
{
    /* These are the places that the step copies x to and y from, so no other buffer is needed. */
    int16_t *const x_q = state->memory + {{ at[program.x] }};
    int16_t *const y_q = state->memory + {{ at[program.y] }};
{% if origin_limits %}
    if (refused(x, y)) return 0;
{% endif %}
    {{ name }}_quantize(x, x_q);
    const int answered = {{ name }}_step_q(state, x_q, y_q);
    {{ name }}_dequantize(y_q, {{ "x, " if level }}y);
{% if schedule %}
    /* Volatile, or the compiler would turn the loop into a call to the C library. */
    for (size_t i = 0; !state->has_answer && i < {{ NAME }}_OUTPUTS; i++) ((volatile float *)y)[i] = 0.0f;
{% endif %}
    return answered;
}
