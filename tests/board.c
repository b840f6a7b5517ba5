/* Starts a program on QEMU's MPS2 board, and counts the instructions of the functions that firmware.py names.
 * The linker's --wrap sends their calls, and that of main, through this file. */
#include <stdint.h>
#include <stdio.h>

#define TIMER ((volatile uint32_t *)0x40000000) /* control, value and reload; it counts down */
#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xE000ED88)

struct tally {
    uint32_t return_address, started, calls, most_ticks;
    uint64_t ticks;
};

/* The arguments stay where they are, on the stack too, so this suits any function whose result is in r0, r1 or s0. */
#define COUNT(name)                                                                                                  \
    struct tally name##_tally;                                                                                       \
    __asm__(".text; .syntax unified; .thumb_func; .global __wrap_" #name "; __wrap_" #name ":"                       \
            "ldr ip, =" #name "_tally; str lr, [ip]; mov lr, #0x40000000; ldr lr, [lr, #4]; str lr, [ip, #4];"       \
            "bl __real_" #name ";"                                                                                   \
            "mov r2, #0x40000000; ldr r2, [r2, #4]; ldr ip, =" #name "_tally; ldr r3, [ip, #4]; subs r2, r3, r2;"    \
            "ldr r3, [ip, #8]; adds r3, #1; str r3, [ip, #8];"                                                       \
            "ldr r3, [ip, #12]; cmp r2, r3; it hi; strhi r2, [ip, #12];"                                             \
            "ldr r3, [ip, #16]; adds r3, r2; str r3, [ip, #16]; ldr r3, [ip, #20]; adc r3, #0; str r3, [ip, #20];"   \
            "ldr pc, [ip]; .ltorg");
COUNTED(COUNT)

extern void _start(void);
extern int __real_main(int argc, char **argv);

static void reset(void)
{
    COPROCESSOR_ACCESS |= 0xFu << 20; /* turns the FPU on */
    _start();
}

__attribute__((section(".vectors"), used)) const struct {
    uint32_t stack;
    void (*reset)(void);
} vectors = {0x20400000, reset};

int __wrap_main(int argc, char **argv)
{
    static char buffers[2][1 << 14];
    setvbuf(freopen("board.in", "rb", stdin), buffers[0], _IOFBF, sizeof buffers[0]);
    setvbuf(stdout, buffers[1], _IOFBF, sizeof buffers[1]);
    TIMER[2] = TIMER[1] = UINT32_MAX;
    TIMER[0] = 1;
    const int status = __real_main(argc, argv);
    FILE *tallies = fopen("board.out", "wb");
#define WRITE(name) fwrite(&name##_tally, sizeof(struct tally), 1, tallies);
    COUNTED(WRITE)
    return fclose(tallies) || status;
}
