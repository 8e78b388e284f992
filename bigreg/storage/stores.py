"""Local disks and object stores behind one small class, which keeps credentials to itself."""

import errno
import hashlib
import json
import os
import random
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa

from bigreg.errors import BigregError, DataError, OptionError, import_extra
from bigreg.sanitize import QUERY_TAG, public_url, redacted, url_links, url_parts
from bigreg.storage.retries import REQUESTS, TransientError

# A file's size, followed by whatever else changes when the file does: None if a web server does not tell.
Stamp = tuple[Any, ...]

_SCHEME = re.compile(r"([A-Za-z][\w+.:-]+)://")
_WEB = ("http://", "https://")
# Parameters that grant access and do not choose the file: those of signatures, and passwords.
_ACCESS_PARAMETER = re.compile(
    "(x-(amz|goog)-[^=]*|sig|signature|awsaccesskeyid|googleaccessid|key-pair-id|pass(word|wd)?|pwd)=", re.I
)
_SIGNED = re.compile("[?&](sig|signature)=", re.I)
_SIGNED_PARAMETER = re.compile("(expires|policy|s[tepvr]|spr|sip|sk(oid|tid|[tesv]))=", re.I)
_NUMERIC_OPTION = re.compile("(timeout|size|port|retries|frequency)$")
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
_UNSUPPORTED = re.compile(r"(?i)not (yet )?(implemented|supported)|(en|de)crypt")
_NO_RANGES = re.compile("support range requests|Cannot seek streaming")

_filesystems: dict[tuple[int, str, str], Any] = {}
_connecting = threading.Lock()
# Opening an S3 object costs a request and holds no connection, so the one that gave a stamp is kept.
_objects: dict[tuple[int, str, Stamp], pa.NativeFile] = {}
_MOST_OBJECTS = 10_000
_PROBES, _places = 8, random.SystemRandom()


def is_url(location: str) -> bool:
    return _SCHEME.match(location) is not None


def public_location(location: str) -> str:
    """The name by which a file is known and saved. A digest stands for the query of a web address.

    So addresses that ask for different things are different files, and one that is signed anew is not.
    """
    address = url_links(location)[-1]
    query = url_parts(address)[2].partition("?")[2] if address.lower().startswith(_WEB) else ""
    asked = [pair for pair in query.split("&") if pair and not _ACCESS_PARAMETER.match(pair)]
    if _SIGNED.search(f"?{query}"):
        asked = [pair for pair in asked if not _SIGNED_PARAMETER.match(pair)]
    tag = f"#query-{hashlib.sha256(ascii(asked).encode()).hexdigest()[:12]}" if asked else ""
    return public_url(location) + tag if is_url(location) else location


class Store:
    """The place where some files are, with the means of access. Its methods take public locations."""

    def __init__(self, location: str = "", options: Mapping[str, Any] | None = None) -> None:
        match = _SCHEME.match(location)
        self.scheme = match[1].lower() if match else ""
        self._url = location if match else ""
        self._lacks_query = QUERY_TAG.search(self._url) is not None  # It comes from a saved model.
        given = dict(options or {}) if match else {}
        if self.scheme in _S3:
            given = _s3_options(given, location)
        self._options = {name: _typed(name, value) for name, value in given.items() if value is not None}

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

    def is_slow(self, location: str, size: int) -> bool:
        """Whether a file is better fetched by concurrent range requests than read as it is needed."""
        if not self.scheme:
            return _is_cold(location, size)
        if not size or self.scheme in _S3:
            return bool(size)
        # Caches, archives and clients of one connection do not serve many requests at once.
        with self.reading(location):
            return len(url_links(self._url)) == 1 and self._filesystem().handler.fs.async_impl

    def fetch(self, location: str, stamp: Stamp, start: int, stop: int) -> pa.Buffer:
        """A range of a slow file, by one request. That of a local file stays in the page cache instead."""
        if not self.scheme:
            # The reader will meet any fault that matters.
            with suppress(OSError), open(location, "rb", 0) as source, open(os.devnull, "wb", 0) as sink:
                os.sendfile(sink.fileno(), source.fileno(), start, stop - start)
            return pa.py_buffer(b"")
        if self.scheme in _S3:
            key = id(self._filesystem()), location, stamp
            file = _objects.get(key) or _objects.setdefault(key, self.open(location))
            data = file.get_stream(start, stop - start).read_buffer(stop - start)
        elif "http" in self.scheme:  # Unlike cat_file, this refuses a server that ignores the range.
            filesystem = self._filesystem().handler.fs
            with filesystem.open(self._path(location), cache_type="none", size=stamp[0]) as file:
                file.seek(start)
                data = pa.py_buffer(file.read(stop - start))
        else:
            data = pa.py_buffer(
                self._filesystem().handler.fs.cat_file(self._path(location), start=start, end=stop)
            )
        if len(data) != stop - start:
            raise OSError(f"{len(data):,} bytes came for a range of {stop - start:,}")
        return data

    def stamp(self, location: str) -> Stamp:
        """The identity of a file's present contents."""
        if not self.scheme:
            # The change time cannot be set, so it gives away a rewrite whose modification time was restored.
            status = os.stat(location)
            return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
        if self.scheme in _S3:
            found = (file := self.open(location)).metadata()
            stamp = file.size(), (found.get("ETag") or found["Last-Modified"]).decode()
            if len(_objects) >= _MOST_OBJECTS:
                _objects.clear()
            _objects[id(self._filesystem()), location, stamp] = file
            return stamp
        filesystem, path = self._filesystem().handler.fs, self._path(location)
        filesystem.invalidate_cache(path)
        found = filesystem.info(path)
        if "http" in self.scheme:  # There fsspec's key assumes that files never change.
            # A server may answer each user differently, and give all its answers one date.
            user = (url_parts(path)[1] or "").partition(":")[0]
            asker = ascii([user, self._options.get("headers"), self._lacks_query])
            version = found.get("ETag") or found.get("Last-Modified")
            return found["size"] or 0, version, hashlib.sha256(asker.encode()).hexdigest()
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

    def entries(self, folder: str) -> list[Any]:
        """pyarrow's `FileInfo` of all that lies directly in a folder, which need not exist."""
        from pyarrow.fs import FileSelector

        found = self._filesystem().get_file_info(FileSelector(self._path(folder), allow_not_found=True))
        return [info for info in found if info.path.strip("/") != self._path(folder).strip("/")]

    def size(self, location: str) -> int:
        """The bytes of a file: none if it is not there, or is no regular file."""
        if not self.scheme:
            return os.path.getsize(location) if os.path.isfile(location) else 0
        with self.writing(location):
            info = self._filesystem().get_file_info(self._path(location))
        return info.size if info.is_file else 0

    def read(self, location: str) -> bytes:
        """All of a small file."""
        with self.reading(location), self.open(location) as file:
            return file.read()

    @contextmanager
    def create(self, location: str) -> Iterator[pa.NativeFile]:
        """The stream of a new file. Even on S3, a failure may leave a part of it."""
        if self.scheme not in _S3:
            self._filesystem().create_dir(os.path.dirname(self._path(location)))
        with self._filesystem().open_output_stream(self._path(location), compression=None) as stream:
            yield stream
        if not self.scheme and sys.platform == "linux":
            with open(location, "rb") as file:  # This starts the writing that `move` would wait for.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def move(self, location: str, target: str) -> None:
        """Give a finished file its name, once it is on the disk."""
        if not self.scheme:
            with open(location, "rb+") as file:
                os.fsync(file.fileno())
        self._filesystem().move(self._path(location), self._path(target))

    def remove(self, location: str) -> None:
        with suppress(FileNotFoundError):
            self._filesystem().delete_file(self._path(location))

    @contextmanager
    def writing(self, location: str) -> Iterator[None]:
        """Like `reading`, for the failures of writing."""
        try:
            yield
        except (BigregError, MemoryError):
            raise
        except Exception as error:
            if not self.scheme and not isinstance(error, OSError):
                raise
            advice = "; check the address and the credentials" * bool(self.scheme)
            raise BigregError(f"Cannot write {location}: {self._reason(error)}{advice}.") from None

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
            raise self.explained(error, location) from (None if self.scheme else error)

    def explained(self, error: Exception, location: str) -> DataError:
        """The sentence for a failure, as `reading` raises it."""
        # fsspec reports any failure of a web server as a missing file.
        if self.scheme and isinstance(error, FileNotFoundError) and isinstance(error.__cause__, Exception):
            error = error if getattr(error.__cause__, "status", None) == 404 else error.__cause__
        number, reason = getattr(error, "errno", None), self._reason(error)
        start = f"Cannot read {location} ({reason})"
        if isinstance(error, UnicodeEncodeError) and error.object == location:
            return DataError(f"Cannot read {location}: its name is not UTF-8; rename it.")
        if self._lacks_query:
            return DataError(f"{start}; a model does not keep a URL's query, so pass the whole URL as data=.")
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
        if isinstance(error, pa.ArrowNotImplementedError) or _UNSUPPORTED.search(reason):
            return DataError(
                f"{start}: pyarrow cannot read its kind; write it again with the usual settings."
            )
        return DataError(f"{start}: it is damaged or cut short; write it again, or leave it out.")

    def _reason(self, error: Exception) -> str:
        number = getattr(error, "errno", None)
        reason = os.strerror(number) if isinstance(number, int) and number > 0 else self._redacted(str(error))
        return " ".join(reason.split()).rstrip(".")

    def _redacted(self, text: str) -> str:
        hidden = [part for part in re.split("[/:@?&]", self._url) if part not in public_url(self._url)]
        hidden += _strings({k: v for k, v in self._options.items() if k not in _PUBLIC_OPTIONS})
        text = redacted(text)
        for secret in sorted(filter(None, hidden), key=len, reverse=True):
            text = text.replace(secret, "***")
        return text

    def _path(self, location: str) -> str:
        if not self.scheme:
            return location
        if self.scheme in _S3:
            return location.partition("://")[2].rstrip("/")
        given = self._url if location == public_location(self._url) else location
        return self._filesystem().handler.fs._strip_protocol(_encoded(QUERY_TAG.sub("", given)))

    def _bucket(self) -> str:
        return public_url(self._url).split("/")[2]

    def _filesystem(self) -> Any:
        place = self._bucket() if self.scheme in _S3 else self._url
        key = (os.getpid(), place, repr((self._options, _s3_endpoint())))
        with _connecting:
            if key not in _filesystems:
                _filesystems[key] = self._connect()
            return _filesystems[key]

    def _connect(self) -> Any:
        from pyarrow import fs

        if not self.scheme:
            return fs.LocalFileSystem()
        if self.scheme not in _S3:
            fsspec = import_extra("fsspec", "remote", f"Using {self.scheme}:// URLs")
            options = {"use_listings_cache": False, **self._options}
            *outer, address = url_links(self._url)
            if address.startswith(_WEB) and outer:  # In a chain, a link's options go under its scheme.
                scheme = address.partition(":")[0]
                options[scheme] = _web_options(options.get(scheme, {}))
            elif address.startswith(_WEB):
                options = _web_options(options)
            return fs.PyFileSystem(fs.FSSpecHandler(fsspec.url_to_fs(_encoded(self._url), **options)[0]))
        options = dict(self._options)
        if endpoint := _s3_endpoint():
            options.setdefault("endpoint_override", endpoint)
        if "endpoint_override" not in options and "region" not in options:
            options["region"] = fs.resolve_s3_region(self._bucket())
        # The client opens as many connections as Arrow has I/O threads when it is made, or else 25.
        pa.set_io_thread_count(max(threads := pa.io_thread_count(), REQUESTS))
        try:
            return fs.S3FileSystem(**options)
        except (TypeError, ValueError) as error:
            raise OptionError(
                f"storage_options are not valid for S3 ({self._redacted(str(error))}); "
                "the usual ones are key, secret, token, endpoint_url, region and anon."
            ) from None
        finally:
            pa.set_io_thread_count(threads)


def _s3_endpoint() -> str | None:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


def _is_cold(path: str, size: int) -> bool:
    """Whether reading a sample of a file's pages takes the disk. Only Linux counts that for each thread."""
    if sys.platform != "linux":
        return False
    import resource

    # RWF_NOWAIT would not tell: such a read starts the disk too, and succeeds if the disk is quick.
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_inblock
        # Asking for a page fetches it, so the same ones cannot be asked for again.
        for place in _places.choices(range(size), k=_PROBES):
            os.pread(file.fileno(), 1, place)
            if resource.getrusage(resource.RUSAGE_THREAD).ru_inblock > before:
                return True
    return False


def _typed(name: str, value: Any) -> Any:
    """The value of an option that the command line, a query or the habits of polars made text."""
    if not isinstance(value, str):
        return value
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    with suppress(ValueError):
        if value.startswith("{") or _NUMERIC_OPTION.search(name):
            return json.loads(value)
    return value


def _nested(options: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    nested = _typed(name, options.get(name)) or {}
    if not isinstance(nested, Mapping):
        raise OptionError(f"The storage option {name} must be a dict, or on the command line JSON.")
    return nested


def _s3_options(options: dict[str, Any], url: str) -> dict[str, Any]:
    _, user, rest = url_parts(url)
    if query := re.search(r"\?([\w.%-]+=.*)", rest):
        pairs = (pair.partition("=") for pair in query[1].split("&"))
        options = {name: unquote(value) for name, _, value in pairs} | options
    if user:
        options["access_key"], options["secret_key"] = map(unquote, user.partition(":")[::2])
    given = [*_nested(options, "client_kwargs").items(), *{**options, "client_kwargs": None}.items()]
    return {_S3_NAMES.get(name.lower(), name): value for name, value in given if value is not None}


def _web_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Ranges must be those of the file, not of a compressed copy, and a signature covers a URL's spelling."""
    return {
        "encoded": True,
        **options,
        "headers": {**_nested(options, "headers"), "Accept-Encoding": "identity"},
        "client_kwargs": {
            "requote_redirect_url": False,
            "read_bufsize": 1 << 21,
            **_nested(options, "client_kwargs"),
        },
    }


def _encoded(url: str) -> str:
    """A web address with only that encoded which may not be sent as it is, such as a space."""
    *outer, address = url_links(url)
    if not address.startswith(_WEB):
        return url
    scheme, user, rest = url_parts(address)
    host, slash, path = rest.partition("/")
    login = "" if user is None else f"{quote(user, safe='%:')}@"
    path = quote(re.sub("%(?![0-9A-Fa-f]{2})", "%25", path), safe="%/:?#[]@!$&'()*+,;=")
    return "::".join([*outer, f"{scheme}{login}{host}{slash}{path}"])


def _strings(value: object) -> list[str]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [text for item in value for text in _strings(item)]
    return [value] if isinstance(value, str) else []
