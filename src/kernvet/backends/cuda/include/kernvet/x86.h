// A GPU's casts and divisions, as assembler macros that take the place of the instructions. ARM64 needs none.
// The compiler is told to leave r11, xmm15 and the red zone alone.
#pragma once

asm(R"(
.pushsection .rodata
.balign 8
.Lkernvet_zero: .quad 0
.popsection

# The processor gives the least integer for all that is out of range. A GPU saturates, and a float's NaN is the int 0.
.macro kernvet_cast kind, nan_is_zero, from, to
  movs\kind \from, %xmm15
  cvtts\kind\()2si %xmm15, \to
  pushfq
  cmp $1, \to
  jno .Lkernvet_cast\@
  ucomis\kind .Lkernvet_zero(%rip), %xmm15
  .if \nan_is_zero
  jnp .Lkernvet_number\@
  xor \to, \to
  jmp .Lkernvet_cast\@
  .endif
.Lkernvet_number\@:
  jb .Lkernvet_cast\@
  not \to
.Lkernvet_cast\@:
  popfq
.endm

# An address has commas of its own, so the operands come in two to four pieces.
.macro kernvet_operands kind, nan_is_zero, a, b, c, d
  .ifb \c
  kernvet_cast \kind, \nan_is_zero, \a, \b
  .else
  .ifb \d
  kernvet_cast \kind, \nan_is_zero, "\a,\b", \c
  .else
  kernvet_cast \kind, \nan_is_zero, "\a,\b,\c", \d
  .endif
  .endif
.endm
.macro cvttss2sil operands:vararg
  kernvet_operands s, 1, \operands
.endm
.macro cvttss2siq operands:vararg
  kernvet_operands s, 0, \operands
.endm
.macro cvttsd2sil operands:vararg
  kernvet_operands d, 0, \operands
.endm
.macro cvttsd2siq operands:vararg
  kernvet_operands d, 0, \operands
.endm

# A kernel that divides by zero goes on, with all bits set. The host's code traps, as it would.
.macro kernvet_divide operation, divisor, quotient, rest, operand:vararg
  mov \operand, \divisor
  .ifc \operation, idiv
  cmp $-1, \divisor
  jne .Lkernvet_other\@
  neg \quotient
  xor \rest, \rest
  jmp .Lkernvet_done\@
  .endif
.Lkernvet_other\@:
  test \divisor, \divisor
  jne .Lkernvet_divide\@
  movq _ZN7kernvet9on_deviceE@GOTPCREL(%rip), %r11
  movzbl (%r11), %r11d
  test %r11d, %r11d
  je .Lkernvet_divide\@
  mov $-1, \quotient
  mov $-1, \rest
  jmp .Lkernvet_done\@
.Lkernvet_divide\@:
  \operation \divisor
.Lkernvet_done\@:
.endm
.irp operation, div, idiv
.macro \operation\()w operand:vararg
  kernvet_divide \operation, %r11w, %ax, %dx, \operand
.endm
.macro \operation\()l operand:vararg
  kernvet_divide \operation, %r11d, %eax, %edx, \operand
.endm
.macro \operation\()q operand:vararg
  kernvet_divide \operation, %r11, %rax, %rdx, \operand
.endm
.endr
.macro divb operand:vararg
  mov \operand, %r11b
  test %r11b, %r11b
  jne .Lkernvet_divide\@
  mov $-1, %ax
  jmp .Lkernvet_done\@
.Lkernvet_divide\@:
  div %r11b
.Lkernvet_done\@:
.endm
)");
