/*
 * Boots by the PVH protocol into long mode, with the first GiB mapped one to one. The FPU and SSE
 * stay off and there is no IDT, so a floating-point or vector instruction ends the run as a failure.
 */

#define DEBUG_CONSOLE_PORT 0xe9
#define DEBUG_EXIT_PORT 0xf4
#define PRESENT_WRITABLE 3
#define HUGE_PAGE 0x80
#define CR0_PAGING_PROTECTED_NO_FPU 0x80000005
#define CR4_PAE 0x20
#define EFER 0xc0000080
#define EFER_LONG_MODE 0x100

    .section .note.pvh, "a", @note
    .balign 4
    .long 4, 4, 18 /* XEN_ELFNOTE_PHYS32_ENTRY */
    .asciz "Xen"
    .long start

    .text
    .code32
    .globl start
start:
    mov $page_map, %eax
    mov %eax, %cr3
    mov $CR4_PAE, %eax
    mov %eax, %cr4
    mov $EFER, %ecx
    rdmsr
    or $EFER_LONG_MODE, %eax
    wrmsr
    mov $CR0_PAGING_PROTECTED_NO_FPU, %eax
    mov %eax, %cr0
    lgdt gdt_pointer
    ljmp $8, $long_mode

    .code64
long_mode:
    lea stack_top(%rip), %rsp
    call main
    /* QEMU exits with twice this value plus one: 33 for success. Its own failures give 1. */
    add $16, %eax
    out %eax, $DEBUG_EXIT_PORT
    hlt

    .globl board_print_char
board_print_char:
    mov %edi, %eax
    out %al, $DEBUG_CONSOLE_PORT
    ret

    .globl board_privilege
board_privilege:
    mov %cs, %eax
    and $3, %eax
    lea rings(, %rax, 8), %rax
    ret

    .data
    .balign 4096
page_map:
    .quad page_pointers + PRESENT_WRITABLE
    .balign 4096, 0
page_pointers:
    .quad page_directory + PRESENT_WRITABLE
    .balign 4096, 0
page_directory:
    .set page, 0
    .rept 512
    .quad (page << 21) + HUGE_PAGE + PRESENT_WRITABLE
    .set page, page + 1
    .endr
gdt:
    .quad 0, 0x00af9a000000ffff /* 64-bit code, ring 0 */
gdt_pointer:
    .word gdt_pointer - gdt - 1
    .long gdt
rings:
    .asciz "ring 0\0", "ring 1\0", "ring 2\0", "ring 3\0"

    .bss
    .balign 16
    .skip 0x8000
stack_top:
