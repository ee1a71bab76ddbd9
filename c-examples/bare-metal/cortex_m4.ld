ENTRY(start)

MEMORY {
    FLASH : ORIGIN = 0, LENGTH = 1M
    RAM : ORIGIN = 0x20000000, LENGTH = 16K
}

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text .text.*) } > FLASH
    .rodata : { *(.rodata .rodata.*) } > FLASH
    /* The stack comes first, so that an overflow leaves RAM instead of spoiling data. */
    .stack (NOLOAD) : { . += 4K; stack_top = .; } > RAM
    .data : { data_start = .; *(.data .data.*) data_end = .; } > RAM AT > FLASH
    .bss : { bss_start = .; *(.bss .bss.*) bss_end = .; } > RAM
    data_in_flash = LOADADDR(.data);
    /DISCARD/ : { *(.ARM.exidx .ARM.exidx.*) }
}
