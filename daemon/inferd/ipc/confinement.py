"""What a process that parses strangers' bytes gives up: the network, and every file that it does not need.

A system-call filter (libseccomp) takes the sockets, and Landlock the files. Both pass to child processes, and neither
can be undone. Landlock binds only the calling thread, so call `confine` before any other starts.
"""

import ctypes
import errno
import os
import re
import socket
import stat
import struct
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

# The variables that the loader, Python and the runtimes read. UMOCKDEV_ is for devices replayed by umockdev.
_KEPT_NAMES = frozenset(("PATH", "HOME", "LANG", "TZ", "TMPDIR", "GLIBC_TUNABLES", "ASAN_OPTIONS", "UBSAN_OPTIONS"))
_KEPT_PREFIXES = (
    *("LD_", "LC_", "PYTHON", "MALLOC_", "OMP_", "ORT_", "TF_CPP_", "QEMU_", "UMOCKDEV_"),
    *("LIBUSB_", "KP_", "HAILO"),
)

_ALLOW, _ERRNO, _EQUAL, _GREATER = 0x7FFF0000, 0x00050000, 4, 6  # seccomp.h
# Ways round the rule on sockets, ways into other processes, and parts of the kernel that no model needs.
_REFUSED_CALLS = (
    *("io_uring_setup", "ptrace", "process_vm_readv", "process_vm_writev", "pidfd_getfd", "add_key", "keyctl"),
    *("request_key", "bpf", "userfaultfd", "mount", "unshare", "setns", "init_module", "finit_module", "kexec_load"),
)

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_WRITE_FILE, _READ_FILE, _CHANGE_FOLDER, _REFER, _TRUNCATE = 1 << 1, 1 << 2, 0x1FF0, 1 << 13, 1 << 14  # landlock.h
_PATH_BENEATH, _SCOPE_SIGNAL = 1, 2
_PR_SET_NO_NEW_PRIVS = 38


# Programs, libraries and their data, and what the kernel says of the machine.
_SYSTEM = (
    *("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share", "/usr/local/lib"),
    *("/usr/local/share", "/etc/ld.so.cache", "/etc/localtime", "/proc", "/sys", "/dev/urandom", "/dev/zero"),
    "/dev/full",
)


class Confinement(Struct, frozen=True):
    writable: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()  # besides the system's libraries and this Python
    secrets: tuple[str, ...] = ()  # left out of any readable folder that they lie in
    sockets: Literal["none", "local", "any"] = "none"  # local: Unix and netlink ones, which a device's library needs


class _Comparison(ctypes.Structure):
    _fields_ = (("argument", ctypes.c_uint), ("test", ctypes.c_int), ("a", ctypes.c_uint64), ("b", ctypes.c_uint64))


def without_secrets(environment: Mapping[str, str], *more_prefixes: str) -> dict[str, str]:
    prefixes = (*_KEPT_PREFIXES, *more_prefixes)
    return {name: text for name, text in environment.items() if name in _KEPT_NAMES or name.startswith(prefixes)}


def listed_in(*variables: str) -> Iterator[str]:
    """The absolute paths that these environment variables hold."""
    return (path for name in variables for path in re.split("[: ]", os.environ.get(name, "")) if path.startswith("/"))


def confine(rules: Confinement = Confinement()) -> list[str]:  # noqa: B008
    """Confine this process as far as the machine allows. Gives a sentence for each part that it does not."""
    ctypes.CDLL(None).prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    missing = []
    try:
        _filter_calls(rules.sockets)
    except OSError as error:
        fix = "Install libseccomp2, on a kernel with seccomp."
        missing.append(f"workers can reach the network, for want of a system-call filter ({error}). {fix}")
    try:
        _restrict_files(rules)
    except OSError as error:
        fix = "Use Linux 5.13 or later, with `landlock` in its `lsm=` list."
        missing.append(f"workers can use the daemon's files, for want of Landlock ({error.strerror}). {fix}")
    return missing


def _filter_calls(sockets: str) -> None:
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(ctypes.c_uint32(_ALLOW)))

    def checked(result: int) -> None:
        if result < 0:
            raise OSError(os.strerror(-result))

    def refuse(call: str, *tests: _Comparison) -> None:
        if (number := library.seccomp_syscall_resolve_name(call.encode())) != -1:  # one that an old library knows
            array = (_Comparison * len(tests))(*tests)
            checked(library.seccomp_rule_add_array(context, _ERRNO | errno.EPERM, number, len(tests), array))

    try:
        for call in _REFUSED_CALLS:
            refuse(call)
        if sockets == "local":
            refuse("socket", _Comparison(0, _GREATER, socket.AF_NETLINK))
            for family in range(socket.AF_UNIX + 1, socket.AF_NETLINK):
                refuse("socket", _Comparison(0, _EQUAL, family))
        elif sockets == "none":
            refuse("socket")
        checked(library.seccomp_load(context))
    finally:
        library.seccomp_release(context)


def _restrict_files(rules: Confinement) -> None:
    version = _system_call(_CREATE_RULESET, None, 0, 1)
    on_files = _READ_FILE | _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    everything = on_files | _CHANGE_FOLDER | (_REFER if version >= 2 else 0)
    handled = struct.pack("=QQQ", everything, 0, _SCOPE_SIGNAL if version >= 6 else 0)
    ruleset = _system_call(_CREATE_RULESET, handled, len(handled), 0)

    def allow(path: str | Path, rights: int) -> None:
        with suppress(OSError):  # what is not there needs no rule
            target = os.open(path, os.O_PATH)
            try:
                rights &= everything if stat.S_ISDIR(os.fstat(target).st_mode) else on_files
                _system_call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, target), 0)
            finally:
                os.close(target)

    try:
        secrets = {Path(secret).resolve() for secret in rules.secrets}
        for root in {Path(path).resolve() for path in (*_SYSTEM, *_python(), *rules.readable) if path}:
            for path in _all_but(root, secrets - {root}):
                allow(path, _READ_FILE)
        for folder in (*rules.writable, os.devnull):
            allow(folder, everything)
        _system_call(_RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _python() -> Iterator[str]:
    yield from (*sys.path, *sys.modules[__name__.partition(".")[0]].__path__, sys.executable)
    yield from (f"{sys.prefix}/pyvenv.cfg", f"{sys.prefix}/lib", f"{sys.base_prefix}/lib")
    yield from listed_in("LD_LIBRARY_PATH", "LD_PRELOAD")


def _all_but(root: Path, secrets: set[Path]) -> Iterator[Path]:
    """The fewest paths that cover everything under `root` except the secrets. Landlock has only rules that allow."""
    if not (beneath := {secret for secret in secrets if secret.is_relative_to(root)}):
        yield root
    elif root not in beneath:
        children = []
        with suppress(OSError):
            children = [child for child in root.iterdir() if not child.is_symlink()]
        for child in children:
            yield from _all_but(child, beneath)


def _system_call(number: int, *arguments: int | bytes | None) -> int:
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in (number, *arguments)]
    if (result := int(ctypes.CDLL(None, use_errno=True).syscall(*words))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
