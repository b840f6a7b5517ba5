/* Runs an exported network on QEMU's MPS2 board, and counts its instructions with the 25 MHz system timer. */
#include <stdio.h>

#include "snn.h"

#define SYSTICK ((volatile uint32_t *)0xE000E010)
#define NANOSECONDS_A_TICK 40

extern void _start(void);
__attribute__((section(".vectors"), used)) static const struct {
    uint32_t stack;
    void (*reset)(void);
} vectors = {0x20400000, _start};

int main(void)
{
    static snn_state state;
    static float sample[SNN_SAMPLE_SIZE];
    static int16_t input[SNN_INPUTS];
    static int32_t output[SNN_OUTPUTS];
    FILE *samples = fopen("x", "rb"), *logits = fopen("logits", "wb");
    uint64_t ticks = 0, count = 0;
    SYSTICK[1] = 0xFFFFFF;
    SYSTICK[0] = 5;
    for (; fread(sample, sizeof sample, 1, samples); count++) {
        snn_encode(sample, input);
        const uint32_t before = SYSTICK[2];
        snn_run(&state, input, output);
        ticks += (before - SYSTICK[2]) & 0xFFFFFF;
        for (int32_t i = 0; i < SNN_OUTPUTS; i++) {
            const float logit = snn_logit(output, i);
            fwrite(&logit, sizeof logit, 1, logits);
        }
    }
    printf("{\"ram\": %u, \"instructions\": %lu}\n", (unsigned)(sizeof state + sizeof input + sizeof output),
           (unsigned long)(ticks * NANOSECONDS_A_TICK / count));
    return fclose(logits);
}
