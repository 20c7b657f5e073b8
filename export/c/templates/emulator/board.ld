/* QEMU loads every section itself, so there is nothing to copy or clear at start-up.
 * The caller defines ram_start, where the board has at least 16 MB. */
ENTRY(reset)
SECTIONS
{
    .vectors 0 : { KEEP(*(.vectors)) }
    .text ram_start : { *(.text* .rodata*) }
    .ARM.exidx : { *(.ARM.exidx*) }
    .data ALIGN(4096) : { *(.data*) }
    .bss : { *(.bss* COMMON) }
    end = ALIGN(8);
    stack_top = ram_start + 16M;
    ASSERT(end + 256K < stack_top, "the model does not fit the emulated board's 16 MB")
}
