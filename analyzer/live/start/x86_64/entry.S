    .text
    .globl _start
_start:
    mov %rsp, %rdi
    and $-16, %rsp
    call start
    .section .note.GNU-stack, "", @progbits
