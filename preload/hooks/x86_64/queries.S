/*
 * A shorter way for the few calls that only ask for the current device, context or error. PyTorch makes about twenty of
 * them for each operation. Once one has succeeded, its stub calls the real function directly and keeps no ring entry.
 */
#include "hooks/x86_64/frame.h"

    .text
    .p2align 6
    .globl query_stubs
    .hidden query_stubs
    .type query_stubs, @function
query_stubs:
    .cfi_startproc
    .set index, 0
    .rept QUERIES_MAX
    mov query_targets + 8 * index(%rip), %r11
    test %r11, %r11
    jz 1f
    .irp register, rdx, rsi, rdi
    push %\register
    .cfi_adjust_cfa_offset 8
    .endr
    call *%r11
    test %eax, %eax
    jnz 2f
    add $24, %rsp
    .cfi_def_cfa_offset 8
    ret
1:  mov query_slots + 8 * index(%rip), %r11
    jmp thunk
2:  .cfi_def_cfa_offset 32
    mov query_slots + 8 * index(%rip), %rdi
    jmp .Lfailed
    .cfi_def_cfa_offset 8
    .org query_stubs + (index + 1) * QUERY_STUB_BYTES, 0xcc
    .set index, index + 1
    .endr

.Lfailed:
    .cfi_def_cfa_offset 32
    cmp SLOT_EXPECTED(%rdi), %eax
    je 1f
    mov %rsp, %rsi
    mov %eax, %edx
    call query_failed
1:  add $24, %rsp
    .cfi_def_cfa_offset 8
    ret
    .cfi_endproc
    .size query_stubs, . - query_stubs

    .section .note.GNU-stack, "", @progbits
