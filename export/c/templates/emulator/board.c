/* Starts an emulated Cortex-M and runs main, with stdio on the host through semihosting. */
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

extern char stack_top[];
extern void initialise_monitor_handles(void);
extern int main(void);

volatile uint32_t systick_wraps;

void reset(void)
{
    int status;
#ifdef __ARM_FP
    *(volatile uint32_t *)0xe000ed88 |= 0xfu << 20; /* CPACR: turn on the FPU and Helium */
    __asm__ volatile("dsb\n isb" ::: "memory");
#endif
    initialise_monitor_handles();
    status = main();
    fflush(NULL);
    _exit(status);
}

static void fault(void)
{
    fputs("the core took a fault\n", stderr);
    _exit(99);
}

static void systick(void) { systick_wraps++; }

__attribute__((section(".vectors"), used)) static const struct {
    void *stack;
    void (*handlers[15])(void);
} vectors = { stack_top, { reset, fault, fault, fault, fault, fault, fault, [14] = systick } };
