// Makes valgrind see a division of a secret, which it otherwise lets pass.
//
// Under -Os, GCC divides by constants with an instruction whose time depends on its operands. Most of those divide
// public sizes, so a scan cannot judge them. These assembler macros put a branch on both operands before each one.
asm(R"(
.macro checked_division instruction, size, dividend, divisor:vararg
  cmp\size $2, \dividend
  jl 7701f
  nop
7701:
  cmp\size $2, \divisor
  jl 7702f
  nop
7702:
  ds \instruction\size \divisor  # the idle prefix keeps this line from being read as a macro
.endm
.irp instruction, div, idiv
  .macro \instruction\()b divisor:vararg; checked_division \instruction, b, %al, \divisor; .endm
  .macro \instruction\()w divisor:vararg; checked_division \instruction, w, %ax, \divisor; .endm
  .macro \instruction\()l divisor:vararg; checked_division \instruction, l, %eax, \divisor; .endm
  .macro \instruction\()q divisor:vararg; checked_division \instruction, q, %rax, \divisor; .endm
.endr
)");
