"""Stored keys, each tied to its URL: in the OS keyring, or else in a file that only the user can read.

The file also lists what the keyring holds. So the keyring, which is slow to load and may ask for a
password, is opened only for a key that is known to be there.
"""

import fcntl
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from verilane.host.places import state_dir

_SERVICE = "verilane"

_Index = dict[str, dict[str, str | None]]
"""Provider, then URL, then the key, or null for one in the keyring."""


class KeyStoreError(Exception):
    pass


def key_file() -> Path:
    return state_dir() / "keys.json"


def stored_urls(provider: str) -> list[str]:
    return list(_read().get(provider, {}))


def load(provider: str, url: str) -> str | None:
    entries = _read().get(provider, {})
    if url not in entries or entries[url]:
        return entries.get(url)
    import keyring

    try:
        return keyring.get_password(_SERVICE, f"{provider} {url}")
    except Exception as error:  # Each backend raises its own kinds.
        raise KeyStoreError(
            f"The key for {provider} is in the OS keyring, which does not open ({type(error).__name__}). "
            f"Unlock it, or run `verilane login {provider}` again."
        ) from None


def store(provider: str, url: str, key: str) -> str:
    """Returns where the key now is."""
    with _editing() as index:
        in_keyring = _put(index, provider, url, key)
    return "the OS keyring" if in_keyring else f"{key_file()} (mode 0600), as there is no usable OS keyring"


def swap(provider: str, url: str, expected: str | None, key: str | None) -> bool:
    """Store the key, or remove it for None, unless another process has changed it from `expected`."""
    with _editing() as index:
        if load(provider, url) != expected:
            return False
        if key is not None:
            _put(index, provider, url, key)
        elif index.get(provider, {}).pop(url, "") is None:
            _out_of_keyring(f"{provider} {url}")
    return True


def forget(provider: str) -> list[str]:
    """Remove the provider's keys, and return their URLs."""
    with _editing() as index:
        entries = index.pop(provider, {})
        for url in (url for url, key in entries.items() if key is None):
            _out_of_keyring(f"{provider} {url}")
    return list(entries)


def _put(index: _Index, provider: str, url: str, key: str) -> bool:
    in_keyring = _into_keyring(f"{provider} {url}", key)
    index.setdefault(provider, {})[url] = None if in_keyring else key
    return in_keyring


def _into_keyring(account: str, key: str) -> bool:
    import keyring

    with suppress(Exception):
        # Below 1 are the backends that keep nothing, or keep it in the clear.
        if keyring.get_keyring().priority >= 1:
            keyring.set_password(_SERVICE, account, key)
            return keyring.get_password(_SERVICE, account) == key
    return False


def _out_of_keyring(account: str) -> None:
    import keyring

    try:
        if keyring.get_password(_SERVICE, account) is not None:
            keyring.delete_password(_SERVICE, account)
    except Exception as error:
        raise KeyStoreError(
            f"The OS keyring does not open ({type(error).__name__}), so the key is still in it. Unlock it."
        ) from None


def _read() -> _Index:
    path = key_file()
    try:
        with path.open("rb") as file:
            mode, index = os.fstat(file.fileno()).st_mode, json.load(file)
        if not all(isinstance(key, str | None) for entries in index.values() for key in entries.values()):
            raise ValueError
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise KeyStoreError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, AttributeError):
        raise KeyStoreError(f"{path} is damaged. Delete it, and log in again.") from None
    if mode & 0o077:
        raise KeyStoreError(f"{path} is open to other users. Run `chmod 600` on it, and renew its keys.")
    return dict(index)


@contextmanager
def _editing() -> Iterator[_Index]:
    path = key_file()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            index = _read()
            yield index
            descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".keys-")
            try:
                with open(descriptor, "w") as file:
                    json.dump(index, file, indent=2)
                    file.flush()
                    os.fsync(descriptor)
                os.replace(name, path)
            finally:
                Path(name).unlink(missing_ok=True)
    except OSError as error:
        raise KeyStoreError(f"Cannot write {path}: {error.strerror}.") from None
