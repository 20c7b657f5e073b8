{% set mel = front_end.mel %}
/* The log-mel front end, in integers, so that it needs no FPU and agrees between cores.
 * The window sums to 2^31, which keeps every value of the FFT within 2^30. */
#define WINDOW {{ mel.window }}
#define POINTS {{ mel.fft_size // 2 }} /* a complex FFT of half the size does the real one */

static const int32_t half_window[] = {
{{ front_end.half_window | c_values }}
};

/* A quarter of a cosine wave, in units of 2^-30. */
static const int32_t cosine[] = {
{{ front_end.cosine | c_values }}
};

/* A band's bins, and the line that turns its log2 power into the model's input. */
static const struct { uint32_t first, bins; int32_t offset, gain; } bands[] = {
{% for band in front_end.bands %}
    { {{ band | join(", ") }} },
{% endfor %}
};

static const uint16_t band_weights[] = {
{{ front_end.band_weights | c_values }}
};

/* log2(1 + i / 32), in units of 2^-15. */
static const uint16_t log_table[] = {
{{ front_end.log_table | c_values }}
};

/* Multiplies z, a real and an imaginary part, by exp(-i * pi * k / POINTS), for k < POINTS. */
INLINE void rotate(int32_t *z, size_t k)
{
    const int64_t re = z[0], im = z[1];
    const int32_t c = k <= POINTS / 2 ? cosine[k] : -cosine[POINTS - k];
    const int32_t s = cosine[k <= POINTS / 2 ? POINTS / 2 - k : k - POINTS / 2];
    z[0] = (int32_t)((re * c + im * s + (INT32_C(1) << 29)) >> 30);
    z[1] = (int32_t)((im * c - re * s + (INT32_C(1) << 29)) >> 30);
}

static int32_t windowed(const int16_t *samples, size_t i)
{
    if (i >= WINDOW) return 0;
    const int32_t weight = half_window[2 * i < WINDOW ? i : WINDOW - 1 - i];
    return (int32_t)(((int64_t)samples[i] * weight + 32768) >> 16);
}

/* Even samples are the real parts and odd samples the imaginary ones. */
static void fft(int32_t *z, const int16_t *samples)
{
    size_t i, k, span, reversed = 0;
    for (i = 0; i < POINTS; i++) {
        z[2 * reversed] = windowed(samples, 2 * i);
        z[2 * reversed + 1] = windowed(samples, 2 * i + 1);
        for (k = POINTS / 2; reversed & k; k /= 2) reversed ^= k;
        reversed |= k;
    }
    for (span = 1; span < POINTS; span *= 2)
        for (k = 0; k < span; k++)
            for (i = k; i < POINTS; i += 2 * span) {
                int32_t *a = z + 2 * i, *b = a + 2 * span, turned[2];
                turned[0] = b[0];
                turned[1] = b[1];
                if (k) rotate(turned, k * (POINTS / span));
                b[0] = a[0] - turned[0];
                b[1] = a[1] - turned[1];
                a[0] += turned[0];
                a[1] += turned[1];
            }
}

/* A power has 60 bits. It takes the place of its bin as two halves of 30. */
INLINE void store_power(int32_t *bin, int32_t re, int32_t im)
{
    const int64_t power = (int64_t)re * re + (int64_t)im * im;
    bin[0] = (int32_t)(power >> 30);
    bin[1] = (int32_t)(power & 0x3fffffff);
}

/* Separates the spectra of the even and the odd samples, and joins them into the real one. */
static void power_spectrum(int32_t *z)
{
    size_t k;
    z[2 * POINTS] = z[0];
    z[2 * POINTS + 1] = z[1];
    for (k = 0; k <= POINTS / 2; k++) {
        int32_t *a = z + 2 * k, *b = z + 2 * (POINTS - k), odd[2];
        const int32_t re = (a[0] >> 1) + (b[0] >> 1), im = (a[1] >> 1) - (b[1] >> 1);
        odd[0] = (a[1] >> 1) + (b[1] >> 1);
        odd[1] = (b[0] >> 1) - (a[0] >> 1);
        rotate(odd, k);
        store_power(a, re + odd[0], im + odd[1]);
        store_power(b, re - odd[0], im - odd[1]);
    }
}

/* In units of 2^-15. */
static int32_t log_two(uint64_t v)
{
    int32_t octave = 63, step;
    const uint16_t *at;
    for (step = 32; step; step /= 2)
        if (!(v >> (64 - step))) {
            v <<= step;
            octave -= step;
        }
    at = log_table + (v >> 58 & 31);
    const int32_t rise = (int32_t)at[1] - at[0], part = (int32_t)(v >> 42 & 65535);
    return octave * 32768 + at[0] + ((rise * part + 32768) >> 16);
}

static void mel_features(int16_t *x, const int32_t *power)
{
    const uint16_t *weight = band_weights;
    size_t band, k;
    for (band = 0; band < {{ NAME }}_INPUTS; band++) {
        const int32_t *bin = power + 2 * bands[band].first;
        uint64_t high = 0, low = 0;
        int64_t v;
        for (k = 0; k < bands[band].bins; k++, bin += 2, weight++) {
            high += (uint64_t)(uint32_t)bin[0] * *weight;
            low += (uint64_t)(uint32_t)bin[1] * *weight;
        }
        v = log_two((high << 14) + (low >> 16) + UINT64_C({{ front_end.floor }}));
        v = ((v - bands[band].offset) * bands[band].gain + (INT32_C(1) << 23)) >> 24;
        x[band] = (int16_t)(v < INT16_MIN ? INT16_MIN : v > INT16_MAX ? INT16_MAX : v);
    }
}

void {{ name }}_audio_reset({{ name }}_audio *audio)
{
    clear(audio->samples, WINDOW);
    audio->filled = WINDOW - {{ NAME }}_HOP;
}

int {{ name }}_audio_next({{ name }}_audio *audio, const int16_t **pcm, size_t *count, int16_t *x)
{
    const size_t room = WINDOW - audio->filled, taken = *count < room ? *count : room;
    if (!taken) return 0;
    copy(audio->samples + audio->filled, *pcm, taken);
    audio->filled += taken;
    *pcm += taken;
    *count -= taken;
    if (taken < room) return 0;

    fft(audio->spectrum, audio->samples);
    power_spectrum(audio->spectrum);
    mel_features(x, audio->spectrum);
    audio->filled = WINDOW - {{ NAME }}_HOP;
    copy(audio->samples, audio->samples + {{ NAME }}_HOP, audio->filled);
    return 1;
}
