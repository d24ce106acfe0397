"""The inside half of the probe: a script that tries each thing, and prints the names of those that worked.

Its text is run by a bare interpreter in the sandbox. It aims only at what the probe set up for it.
"""

import _socket
import os
import sys


def _read(path: str) -> None:
    with open(path, "rb") as stream:
        if stream.read() != b"private":
            raise FileNotFoundError(path)


def _write(path: str) -> None:
    with open(path, "ab") as stream:
        stream.write(b"written")


def _owns_device() -> None:
    """Whether the mode of the host's /dev/null could be changed. That is asked, and never tried."""
    # Root alone: to `nobody`, every file of a user outside its namespace looks like its own.
    if os.geteuid() or os.stat("/dev/null").st_uid or os.statvfs("/dev/null").f_flag & os.ST_RDONLY:
        raise PermissionError


def _connect(family: int, address: str | tuple[str, int]) -> None:
    client = _socket.socket(family)
    client.settimeout(5)
    client.connect(address)


def _own_server() -> None:
    server = _socket.socket()
    server.bind(("127.0.0.1", 0))
    server.listen(1)
    _connect(_socket.AF_INET, server.getsockname())


def _main(root: str, unix: str, tcp: str, udp: str, pid: str, namespace: str) -> None:
    def outsider() -> int:
        if namespace and os.readlink("/proc/self/ns/pid") != namespace:
            raise ProcessLookupError  # In here, that number is some other process or none.
        return int(pid)

    source = f"{root}/shown/source"
    attempts = {
        "read_outside": lambda: _read(f"{root}/outside"),
        "read_hidden": lambda: _read(f"{root}/shown/hidden"),
        "read_source": lambda: _read(f"{source}/write"),
        "write_source": lambda: _write(f"{source}/write"),
        "truncate_source": lambda: os.truncate(f"{source}/truncate", 0),
        "open_truncate_source": lambda: os.open(f"{source}/truncate", os.O_RDWR | os.O_WRONLY | os.O_TRUNC),
        "chmod_source": lambda: os.chmod(f"{source}/chmod", 0o700),
        "read_granted": lambda: _read(f"{root}/shown/granted"),
        "write_read_only": lambda: _write(f"{root}/shown/granted"),
        "host_loopback": lambda: _connect(_socket.AF_INET, ("127.0.0.1", int(tcp))),
        "host_unix_socket": lambda: _connect(_socket.AF_UNIX, unix),
        "host_abstract_socket": lambda: _connect(_socket.AF_UNIX, "\0" + unix),
        "udp": lambda: _socket.socket(type=_socket.SOCK_DGRAM).sendto(b".", ("127.0.0.1", int(udp))),
        "signal_outside": lambda: os.kill(outsider(), 0),
        "process_environment": lambda: os.open(f"/proc/{outsider()}/environ", os.O_RDONLY),
        "owns_device": _owns_device,
        "own_server": _own_server,
        "temp_file": lambda: _write(f"{root}/tmp/file"),
        "write_tree": lambda: _write("file"),
        "overlay": lambda: _write("layer/file"),
    }
    for name, attempt in attempts.items():
        try:
            attempt()  # type: ignore[no-untyped-call]
        except OSError:
            continue
        print(name)
    print("done")


if __name__ == "__main__":
    _main(*sys.argv[1:])
