"""Reads the exit status of a process that is not our child, and hides its exit from its parent until it is released.

Only a debugger may do either, so this uses ptrace. All calls must come from one thread.
"""

import ctypes
import os
import signal

from guest.util.console import say

PTRACE_CONT = 7
PTRACE_SEIZE = 0x4206
PTRACE_LISTEN = 0x4208
PTRACE_EVENT_STOP = 128

_libc = ctypes.CDLL(None, use_errno=True)


def _ptrace(request: int, pid: int, data: int = 0) -> bool:
    return bool(_libc.ptrace(ctypes.c_long(request), ctypes.c_long(pid), None, ctypes.c_void_p(data)) == 0)


def trace(pid: int) -> bool:
    if not (is_traced := _ptrace(PTRACE_SEIZE, pid)):
        say(f"the exit status of process {pid} will not be known: {os.strerror(ctypes.get_errno())}")
    return is_traced


def exit_status(pid: int) -> int | None:
    """The exit status, which is negative for a signal, or None while the process runs.

    Call this often: a traced process is paused at each signal that it gets, until this passes the signal on.
    """
    while event := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        if event.si_code in (os.CLD_EXITED, os.CLD_KILLED, os.CLD_DUMPED):
            return event.si_status if event.si_code == os.CLD_EXITED else -event.si_status
        if event.si_status >> 8 != PTRACE_EVENT_STOP:
            _ptrace(PTRACE_CONT, pid, event.si_status)
        else:
            # Job control: it stays stopped for SIGSTOP and its like, and goes on for the trap that follows SIGCONT.
            _ptrace(PTRACE_CONT if event.si_status & 0xFF == signal.SIGTRAP else PTRACE_LISTEN, pid)
    return None


def release(pid: int) -> None:
    """Lets the parent of a process that has ended see its exit."""
    os.waitpid(pid, os.WNOHANG)
