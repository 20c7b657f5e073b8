{% import "translate.j2" as translating %}
static void take_id({{ name }}_state *state, int32_t id)
{
    int16_t *const x_q = state->memory + {{ at[program.x] }};
    *x_q = (int16_t)(uint16_t)id;
    {{ name }}_step_q(state, x_q, state->memory + {{ at[program.y] }});
}

/* The first of the largest outputs. */
static int32_t likeliest(const int16_t *y_q)
{
    int32_t best = 0;
{% if conversions.keep_order %}
    for (int32_t i = 1; i < {{ NAME }}_OUTPUTS; i++)
        if (y_q[i] > y_q[best]) best = i;
{% else %}
    float most = 0.0f;
    for (int32_t i = 0; i < {{ NAME }}_OUTPUTS; i++) {
        const float y = ((float)y_q[i] + Y_OFFSET(i)) * Y_GAIN(i);
        if (!i || y > most) {
            most = y;
            best = i;
        }
    }
{% endif %}
    return best;
}

int {{ name }}_translate({{ name }}_state *state, const int32_t *source, size_t count,
        int32_t *target, size_t limit, int *cut)
{
    if (cut) *cut = 0;
    {{ translating.body(seq2seq, ("size_t", "int32_t", "int"), name ~ "_reset(state);", "take_id(state, %s);", "likeliest(state->memory + %d)" % at[program.y], translating.returning) | trim | indent }}
    if (cut) *cut = !ended;
    return (int)length;
}
