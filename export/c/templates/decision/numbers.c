{% set used = decision.primitives %}
{% if "fixed" in used %}
/* Volatile and by bits, so that neither a fused multiply-add nor -ffast-math changes it. */
static int32_t rule_fixed(float value, float offset, float gain)
{
    const volatile float first = value, second = offset, difference = first - second;
    volatile union { float value; uint32_t bits; } product;
    product.value = difference * gain;
    const uint32_t bits = product.bits, size = bits & 0x7fffffff;
    if (size < 0x4e800000 /* 2^30 */) return (int32_t)product.value;
    return size > 0x7f800000 ? 0 : bits >> 31 ? -0x40000000 : 0x40000000;
}

{% endif %}
{% if "is_nan" in used %}
static int rule_is_nan(float value)
{
    volatile union { float value; uint32_t bits; } raw;
    raw.value = value;
    return (raw.bits & 0x7fffffff) > 0x7f800000;
}

{% endif %}
{% if "scaled" in used %}
static int32_t rule_scaled(int32_t value, int32_t times, int32_t over)
{
    const int64_t result = (int64_t)value * times / over;
    return result < -0x40000000 ? -0x40000000 : result > 0x40000000 ? 0x40000000 : (int32_t)result;
}

{% endif %}
{% if "quotient" in used %}
static int32_t rule_quotient(int32_t a, int32_t b) { return a / b - (a % b && (a ^ b) < 0); }

{% endif %}
{% if "remainder" in used %}
static int32_t rule_remainder(int32_t a, int32_t b) { return a % b + (a % b && (a ^ b) < 0 ? b : 0); }

{% endif %}
{% if "doubled" in used %}
static int32_t rule_doubled(int32_t a, int32_t times) { return a * ((int32_t)1 << times); }

{% endif %}
{% if "min" in used %}
static int32_t rule_min(int32_t a, int32_t b) { return a < b ? a : b; }

{% endif %}
{% if "max" in used %}
static int32_t rule_max(int32_t a, int32_t b) { return a > b ? a : b; }

{% endif %}
{% if "abs" in used %}
static int32_t rule_abs(int32_t a) { return a < 0 ? -a : a; }

{% endif %}
