"""A child process: what to run, as whom, and how to find it again if its parent is killed."""

import ctypes
import fcntl
import os
import pwd
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PR_SET_PDEATHSIG = 1
LEFTOVER_GRACE_S = 3
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@dataclass(frozen=True)
class Program:
    name: str
    argv: Sequence[str]
    stop_signal: signal.Signals = signal.SIGTERM
    stop_wait_s: int = 30
    # It finishes its requests before it stops, which an impatient operator may cut short.
    drains: bool = False
    # Lines of its output that hold any of these tell the operator nothing, and are dropped.
    chatter: Sequence[str] = ()
    # The reading end of a pipe that it writes to once it is ready, if it has one.
    ready_fd: int | None = None
    user: pwd.struct_passwd | None = None
    inherited_fds: Sequence[int] = ()
    # Locked for as long as the process, or any child of it, lives.
    pid_file: Path | None = None
    # What a killed run leaves in the way. Removed once the pid file shows that run to be over.
    stale_files: Sequence[Path] = ()
    # When woken on a busy core, it waits its turn, so that a core that falls idle can take it.
    is_batch_scheduled: bool = False

    def prepare(self) -> None:
        """Runs in the child, between fork and exec."""
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        for fd in self.inherited_fds:
            os.set_inheritable(fd, True)
        if self.pid_file:
            _hold_pid_file(self.pid_file)
        for path in self.stale_files:
            path.unlink(missing_ok=True)
        if self.user:
            _become(self.user)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
            if self.is_batch_scheduled:
                with suppress(OSError):  # some sandboxes forbid it
                    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))

    def spawn(self, **streams: Any) -> subprocess.Popen[str]:
        """Starts it with no supervisor. Its own process group keeps Ctrl-C from reaching it."""
        return subprocess.Popen(
            self.argv,
            preexec_fn=self.prepare,
            close_fds=False,
            process_group=0,
            text=True,
            **streams,
        )

    @contextmanager
    def running(self) -> Iterator[subprocess.Popen[str]]:
        with self.spawn(stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                yield process
            finally:
                process.send_signal(self.stop_signal)


def stop_leftovers(pid_files: Sequence[Path]) -> None:
    """Ends the processes of a run whose supervisor was killed. A stale file names no process."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        for path in filter(is_locked, pid_files):
            with suppress(ProcessLookupError, ValueError):
                os.kill(int(path.read_text()), number)
        deadline = time.monotonic() + LEFTOVER_GRACE_S
        while any(map(is_locked, pid_files)) and time.monotonic() < deadline:
            time.sleep(0.02)


def is_locked(path: Path) -> bool:
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        return False


def _hold_pid_file(path: Path) -> None:
    fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    # This waits for the backends of a killed PostgreSQL, which a new one must not run beside.
    fcntl.flock(fd, fcntl.LOCK_EX)
    os.ftruncate(fd, 0)
    os.write(fd, b"%d\n" % os.getpid())
    os.set_inheritable(fd, True)


def _become(user: pwd.struct_passwd) -> None:
    os.chdir("/")
    os.setgroups([])
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)
