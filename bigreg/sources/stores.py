"""Local disks and object stores behind one small class, which keeps credentials to itself."""

import errno
import os
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from bigreg.errors import BigregError, DataError, OptionError, import_extra
from bigreg.sources.base import TransientError

# A file's size, followed by whatever else changes when the file does: None if a web server does not tell.
Stamp = tuple[Any, ...]

# A password may hold slashes and @; a host followed by a port is no user.
_URL = re.compile(
    r"(?P<scheme>[A-Za-z][\w+.:-]+)://(?:(?P<user>[^/]*|[^/@:]*:(?!\d*/)[^@]*)@)?(?P<rest>.*)", re.DOTALL
)
_S3 = ("s3", "s3a")
# The names that s3fs, polars and boto3 give to the arguments of pyarrow's S3FileSystem.
_S3_NAMES = {
    **dict.fromkeys(("key", "aws_access_key_id", "access_key_id"), "access_key"),
    **dict.fromkeys(("secret", "aws_secret_access_key", "secret_access_key"), "secret_key"),
    **dict.fromkeys(("token", "aws_session_token"), "session_token"),
    **dict.fromkeys(("endpoint_url", "aws_endpoint_url", "endpoint"), "endpoint_override"),
    **dict.fromkeys(("region_name", "aws_region"), "region"),
    "anon": "anonymous",
}
_PUBLIC_OPTIONS = ("endpoint_override", "region", "anonymous", "scheme")
_LASTING_ERRORS = (errno.ENOENT, errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENOTDIR, errno.ELOOP)
_PASSING_WORDS = re.compile(
    "NETWORK_CONNECTION|SLOW_DOWN|INTERNAL_FAILURE|UNAVAILABLE|TIMEOUT|THROTTL|status 5"  # S3
    r"|^(408|429|5\d\d), |Server disconnected|payload is not completed"  # HTTP
)
_NO_RANGES = re.compile("support range requests|Cannot seek streaming")

_filesystems: dict[tuple[int, str, str], Any] = {}
_connecting = threading.Lock()


def is_url(location: str) -> bool:
    return "://" in location and _URL.match(location) is not None


def public_url(url: str) -> str:
    """A location without the password and the signed query that it may hold."""
    if "://" not in url or not (match := _URL.match(url)):
        return url
    scheme, user, rest = match.groups()
    if scheme.startswith("abfs") and user and ":" not in user:  # Azure puts the container's name there.
        rest = f"{user}@{rest}"
    query = r"\?.*" if scheme.startswith("http") else r"\?\w+=.*"  # Elsewhere a lone ? is a wildcard.
    return f"{scheme}://{re.sub(query, '', rest)}"


class Store:
    """The place where some files are, with the means of access. Its methods take public locations."""

    def __init__(self, location: str = "", options: Mapping[str, Any] | None = None) -> None:
        match = _URL.match(location)
        self.scheme = match["scheme"].lower() if match else ""
        self._url = location if match else ""
        self._options = dict(options or {}) if match else {}
        if match and self.scheme in _S3:
            self._options = _s3_options(self._options, match["user"], location)

    def __repr__(self) -> str:
        return f"Store({self.scheme or 'local'})"

    def public_options(self) -> dict[str, Any]:
        """The options that say where the store is, which a model may remember."""
        chosen = {name: self._options[name] for name in _PUBLIC_OPTIONS if name in self._options}
        return {
            name: public_url(value) if isinstance(value, str) else value for name, value in chosen.items()
        }

    def open(self, location: str) -> pa.NativeFile:
        if not self.scheme:
            return pa.OSFile(location)
        if self.scheme in _S3:
            return self._filesystem().open_input_file(self._path(location))
        # The readers choose the sizes of their requests, which fsspec would round up to megabytes.
        return pa.PythonFile(self._filesystem().handler.fs.open(self._path(location), cache_type="none"), "r")

    def stamp(self, location: str) -> Stamp:
        """The identity of a file's present contents."""
        if not self.scheme:
            # The change time cannot be set, so it gives away a rewrite whose modification time was restored.
            status = os.stat(location)
            return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
        if self.scheme in _S3:
            with self.open(location) as file:
                found = file.metadata()
                return file.size(), (found.get("ETag") or found["Last-Modified"]).decode()
        filesystem, path = self._filesystem().handler.fs, self._path(location)
        filesystem.invalidate_cache(path)
        found = filesystem.info(path)
        if "http" in self.scheme:  # There fsspec's key assumes that files never change.
            return found["size"] or 0, found.get("ETag") or found.get("Last-Modified")
        return found["size"], filesystem.ukey(path)

    def is_file(self, location: str) -> bool:
        """Whether a URL names one file."""
        if "http" in self.scheme and not location.endswith("/") and "*" not in location:
            return True  # Reading will tell a missing file from a server that fails, which asking would not.
        return self._filesystem().get_file_info(self._path(location)).is_file

    def walk(self, folder: str) -> list[str]:
        """The files under the URL of a folder, relative to it."""
        from pyarrow.fs import FileSelector

        path = self._path(folder).rstrip("/")
        found = self._filesystem().get_file_info(FileSelector(path, recursive=True, allow_not_found=True))
        return [info.path.removeprefix(path).lstrip("/") for info in found if info.is_file]

    @contextmanager
    def reading(self, location: str) -> Iterator[None]:
        """Turn the failures of reading into one sentence that names the file and holds no secret."""
        try:
            yield
        except BigregError:
            raise
        except pa.ArrowMemoryError as error:
            raise DataError(
                f"Cannot read {location}: it is damaged, or a part of it is larger than the free memory; "
                "write it again in smaller batches."
            ) from error
        except MemoryError:
            raise
        except Exception as error:
            # The clients of remote stores raise types of their own.
            if not self.scheme and not isinstance(error, OSError | pa.ArrowException | UnicodeError):
                raise
            # A remote error's own text may quote a key or a signed URL, so it is not chained.
            raise self._explained(error, location) from (None if self.scheme else error)

    def _explained(self, error: Exception, location: str) -> DataError:
        # fsspec reports any failure of a web server as a missing file.
        if self.scheme and isinstance(error, FileNotFoundError) and isinstance(error.__cause__, Exception):
            error = error if getattr(error.__cause__, "status", None) == 404 else error.__cause__
        number = getattr(error, "errno", None)
        reason = os.strerror(number) if isinstance(number, int) and number > 0 else self._redacted(str(error))
        start = f"Cannot read {location} ({' '.join(reason.split()).rstrip('.')})"
        if isinstance(error, FileNotFoundError):
            return DataError(f"Cannot read {location}: there is no such file.")
        if _NO_RANGES.search(reason):
            return DataError(f"Cannot read {location}: its server does not send parts of files; download it.")
        if number in _LASTING_ERRORS or isinstance(error, PermissionError):
            return DataError(f"{start}; check the path and your permissions.")
        if number or isinstance(error, ConnectionError | TimeoutError) or _PASSING_WORDS.search(reason):
            return TransientError(f"{start}; check the disk or the connection, and try again.")
        if self.scheme and ("AWS Error" in reason or not isinstance(error, OSError | pa.ArrowException)):
            return DataError(f"{start}; check the address, the credentials and storage_options.")
        return DataError(f"{start}: it is damaged or cut short; write it again, or leave it out.")

    def _redacted(self, text: str) -> str:
        hidden = [part for part in re.split("[/:@?&]", self._url) if part not in public_url(self._url)]
        hidden += _strings({k: v for k, v in self._options.items() if k not in _PUBLIC_OPTIONS})
        text = re.sub(r"\w+://[^\s'\"]+", lambda url: public_url(url[0]), text)
        for secret in sorted(filter(None, hidden), key=len, reverse=True):
            text = text.replace(secret, "***")
        return text

    def _path(self, location: str) -> str:
        if self.scheme in _S3:
            return location.partition("://")[2].rstrip("/")
        given = self._url if location == public_url(self._url) else location
        return self._filesystem().handler.fs._strip_protocol(given)

    def _bucket(self) -> str:
        return public_url(self._url).split("/")[2]

    def _filesystem(self) -> Any:
        place = self._bucket() if self.scheme in _S3 else self._url
        key = (os.getpid(), place, repr(self._options))
        with _connecting:
            if key not in _filesystems:
                _filesystems[key] = self._connect()
            return _filesystems[key]

    def _connect(self) -> Any:
        from pyarrow import fs

        if self.scheme not in _S3:
            fsspec = import_extra("fsspec", "remote", f"Reading {self.scheme}:// URLs")
            options = {"use_listings_cache": False, **self._options}
            return fs.PyFileSystem(fs.FSSpecHandler(fsspec.url_to_fs(self._url, **options)[0]))
        options = dict(self._options)
        if endpoint := os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"):
            options.setdefault("endpoint_override", endpoint)
        if "endpoint_override" not in options and "region" not in options:
            options["region"] = fs.resolve_s3_region(self._bucket())
        try:
            return fs.S3FileSystem(**options)
        except (TypeError, ValueError) as error:
            raise OptionError(
                f"storage_options are not valid for S3 ({self._redacted(str(error))}); "
                "the usual ones are key, secret, token, endpoint_url, region and anon."
            ) from None


def _s3_options(options: dict[str, Any], user: str | None, url: str) -> dict[str, Any]:
    if query := re.search(r"\?(\w+=.*)", url):
        pairs = (pair.partition("=") for pair in query[1].split("&"))
        options = {name: unquote(value) for name, _, value in pairs} | options
    if user:
        options["access_key"], options["secret_key"] = map(unquote, user.partition(":")[::2])
    nested = options.pop("client_kwargs", {})
    return {_S3_NAMES.get(name.lower(), name): value for name, value in {**nested, **options}.items()}


def _strings(value: object) -> list[str]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [text for item in value for text in _strings(item)]
    return [value] if isinstance(value, str) else []
