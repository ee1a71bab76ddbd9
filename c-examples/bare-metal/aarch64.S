/*
 * Runs at EL2 on QEMU's virt board. Floating-point and vector instructions are trapped, and any
 * exception ends the run as a failure.
 */

#define UART 0x09000000
#define CPTR_TRAP_FP_AND_SVE 0x37ff
#define SYS_EXIT 0x18
#define APPLICATION_EXIT 0x20026

    .text
    .globl start
start:
    adr x0, vectors
    msr vbar_el2, x0
    mov x0, #CPTR_TRAP_FP_AND_SVE
    msr cptr_el2, x0
    isb
    ldr x0, =stack_top
    mov sp, x0
    bl main
exit:
    ldr x1, =APPLICATION_EXIT
    stp x1, x0, [sp, #-16]!
    mov x1, sp
    mov x0, #SYS_EXIT
    hlt #0xf000

    .globl board_print_char
board_print_char:
    mov x1, #UART
    strb w0, [x1]
    ret

    .globl board_privilege
board_privilege:
    mrs x1, CurrentEL /* four times the level */
    adr x0, levels
    add x0, x0, x1
    ret
levels:
    .asciz "EL0", "EL1", "EL2", "EL3"

    .balign 2048
vectors:
    .rept 16
    .balign 128
    mov x0, #2
    b exit
    .endr

    .bss
    .balign 16
    .skip 0x8000
stack_top:
