#include "textflag.h"

// Go can take the address of a function in libSystem only through a jump of its own.

TEXT sandboxCheckJump<>(SB), NOSPLIT, $0-0
	JMP libc_sandbox_check(SB)

GLOBL ·sandboxCheck(SB), RODATA, $8
DATA ·sandboxCheck(SB)/8, $sandboxCheckJump<>(SB)

TEXT procPidRusageJump<>(SB), NOSPLIT, $0-0
	JMP libc_proc_pid_rusage(SB)

GLOBL ·procPidRusage(SB), RODATA, $8
DATA ·procPidRusage(SB)/8, $procPidRusageJump<>(SB)
