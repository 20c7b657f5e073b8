/* QEMU loads every section itself, and starts at ram_start, where the board has at least 16 MB. */
ENTRY(reset)
SECTIONS
{
    .text ram_start : { KEEP(*(.text.reset)) *(.text* .rodata* .srodata*) }
    .data ALIGN(4096) : { *(.data* .sdata*) }
    .bss : { *(.bss* .sbss* COMMON) }
    stack_top = ram_start + 16M;
    ASSERT(. + 256K < stack_top, "the model does not fit the emulated board's 16 MB")
}
