/* Starts an emulated RISC-V core and runs main, with stdio on the host through semihosting.
 * Debian's compiler has no C library, and the one beside it takes a gigabyte. */
#include <stdarg.h>
#include <stdint.h>

#include "stdio.h"

enum { OPEN = 1, CLOSE = 2, WRITE = 5, READ = 6, EXIT = 0x20 };
enum { FOR_READING = 1, FOR_WRITING = 5, APPLICATION_EXIT = 0x20026 };

extern int main(void);
static FILE *console;

static uintptr_t on_host(uintptr_t operation, uintptr_t first, uintptr_t second, uintptr_t third)
{
    const uintptr_t arguments[] = { first, second, third };
    register uintptr_t result __asm__("a0") = operation;
    register const uintptr_t *block __asm__("a1") = arguments;
    /* QEMU knows the call by these three, which must be full-size and on one page. */
    __asm__ volatile(".balign 16\n .option push\n .option norvc\n"
                     "slli x0, x0, 31\n ebreak\n srai x0, x0, 7\n .option pop"
                     : "+r"(result) : "r"(block) : "memory");
    return result;
}

static size_t length(const char *text)
{
    size_t count = 0;
    while (text[count]) count++;
    return count;
}

FILE *fopen(const char *path, const char *mode)
{
    const uintptr_t purpose = *mode == 'r' ? FOR_READING : FOR_WRITING;
    return (FILE *)(on_host(OPEN, (uintptr_t)path, purpose, length(path)) + 1);
}

int fclose(FILE *file) { return (int)on_host(CLOSE, (uintptr_t)file - 1, 0, 0); }

size_t fread(void *to, size_t size, size_t count, FILE *file)
{
    return (size * count - on_host(READ, (uintptr_t)file - 1, (uintptr_t)to, size * count)) / size;
}

size_t fwrite(const void *from, size_t size, size_t count, FILE *file)
{
    return (size * count - on_host(WRITE, (uintptr_t)file - 1, (uintptr_t)from, size * count)) / size;
}

static void print_number(unsigned long number)
{
    if (number > 9) print_number(number / 10);
    fwrite(&"0123456789"[number % 10], 1, 1, console);
}

void printf(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    for (; *format; format++) {
        if (*format != '%') {
            fwrite(format, 1, 1, console);
        } else if (*++format == 's') {
            const char *const text = va_arg(values, const char *);
            fwrite(text, 1, length(text), console);
        } else {
            format += *format == 'l';
            const unsigned long number = va_arg(values, unsigned long);
            const int negative = *format == 'd' && (long)number < 0;
            fwrite("-", 1, (size_t)negative, console);
            print_number(negative ? -number : number);
        }
    }
    va_end(values);
}

__attribute__((aligned(4))) static void fault(void)
{
    printf("the core took a fault\n");
    on_host(EXIT, APPLICATION_EXIT, 99, 0);
}

__attribute__((used)) static void start(void)
{
    __asm__ volatile("csrw mtvec, %0" : : "r"(fault));
    console = fopen(":tt", "w");
    on_host(EXIT, APPLICATION_EXIT, (uintptr_t)main(), 0);
}

__attribute__((naked, section(".text.reset"))) void reset(void)
{
    __asm__("la sp, stack_top\n j start");
}
