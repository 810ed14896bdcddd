"""Connecting to the primary server, with settings that no role or pooler has changed."""

import asyncio
import contextlib
import os
import selectors
import socket
import time
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple, TypeVar, cast

import asyncpg

from reactor._base.fork_safety import open_for_this_process
from reactor.store._backends.postgres import urls
from reactor.store._backends.postgres.urls import cannot_open

FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
# The errors that a new connection, or a moment's wait, may cure.
TRANSIENT = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.TransactionRollbackError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.TooManyConnectionsError,
)
OTHER_HOSTS_WAIT = 0.5  # seconds for the other hosts to answer, once one can be used
HOST_RETRY = 0.2  # seconds between tries of a host that has failed, while another is silent
POOLER_WAIT = 0.3  # seconds for a pooler to serve a second client, beyond its usual round trips
POOLER_ROUNDS = 4
READ_SIZE = 96 * 2**10  # bytes; for asyncio's 256 KiB, malloc would map new memory at each read

# These override the role's, the database's and the URL's. A server may not know all of them.
SETTINGS = {
    # A timeout that ends the wait for a standby leaves the commit on the primary alone, and one
    # that ends the session releases the store's lock. The client times its statements itself.
    "statement_timeout": "0",
    "lock_timeout": "0",
    "transaction_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "idle_session_timeout": "0",
    "client_min_messages": "warning",  # a cancelled wait for a standby is only a warning
    "default_transaction_isolation": "read committed",
    "plan_cache_mode": "force_custom_plan",  # see `plan_cache`
    "jit": "off",
    # Without keepalives, the lock of a machine that has vanished would be held for hours.
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "3",
}
APPLY_GIVEN = (
    "SELECT set_config(name, value, false) FROM unnest($1::text[], $2::text[]) s (name, value)"
)
APPLY_OWN = f"{APPLY_GIVEN} WHERE current_setting(name, true) IS NOT NULL"
WAIT_FOR_STANDBYS = """
SELECT set_config(
    'synchronous_commit', CASE WHEN given IN ('off', 'local') THEN 'on' ELSE given END, false
) FROM current_setting('synchronous_commit') AS given
"""
# The schema in which the search path finds a store, or else the one in which it would make one.
FIND_SCHEMA = """
SELECT coalesce(min(relnamespace::regnamespace::text), quote_ident(current_schema()))
FROM pg_class WHERE oid = to_regclass('reactor_store')
"""
TIMELINE = """
SELECT system_identifier, ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint
FROM pg_control_system()
"""


def is_transient(error: BaseException) -> bool:
    return isinstance(error, TRANSIENT) and not isinstance(error, ValueError)  # a bad argument


class NoPrimary(ConnectionError):
    """The server answers, but the store cannot write to it. A promotion may soon change that."""


class Timeline(NamedTuple):
    """The history that a primary writes. `number` rises each time that a standby is promoted."""

    system: int = 0
    number: int = 0


class ServerInfo(NamedTuple):
    """A new connection to one host, and what it has shown about that server."""

    connection: asyncpg.Connection
    is_writable: bool
    timeline: Timeline


T = TypeVar("T")


class ConnectionLoop(asyncio.SelectorEventLoop):
    """An event loop whose connections a forked child neither keeps nor disturbs.

    It uses `poll`, because a child would share the registrations of an `epoll` with its parent.
    """

    # These are asyncio's own.
    _ready: deque[asyncio.Handle]
    _run_once: Callable[[], None]

    def __init__(self, tcp_options: list[tuple[int, int, int]]) -> None:
        super().__init__(selectors.PollSelector())
        self.tcp_options = tcp_options

    def complete(self, coroutine: Coroutine[object, None, T]) -> T:
        """Do `run_until_complete`, but poll only while the coroutine waits.

        That takes one poll for a statement, where the loop's own passes would take four.
        """
        task = self.create_task(coroutine)
        asyncio._set_running_loop(self)
        try:
            self._run_ready()
            while not task.done():
                self._run_once()
                self._run_ready()
        finally:
            asyncio._set_running_loop(None)
        if task.cancelled() or task.exception() is not None:
            self.stop()
            self.run_forever()  # one more pass closes a connection that was dropped
        return task.result()

    def _run_ready(self) -> None:
        """Run the callbacks that are ready, as the end of one of asyncio's passes does."""
        ready = self._ready
        for _ in range(len(ready)):
            handle = ready.popleft()
            if not handle.cancelled():
                handle._run()

    def _make_socket_transport(self, *args: object, **options: object) -> asyncio.Transport:
        transport = super()._make_socket_transport(*args, **options)  # type: ignore[misc]
        transport.max_size = READ_SIZE
        return cast(asyncio.Transport, transport)

    async def sock_connect(self, sock: socket.socket, address: Any) -> None:
        def replace() -> socket.socket:
            """Use a new socket, as another thread may have forked since asyncio made this one."""
            with socket.socket(sock.family, sock.type, sock.proto) as new:
                os.dup2(new.fileno(), sock.fileno(), inheritable=False)
            sock.setblocking(False)
            return sock

        open_for_this_process(replace)
        if sock.family != socket.AF_UNIX:
            for option in self.tcp_options:
                sock.setsockopt(*option)
        await super().sock_connect(sock, address)


class Connector:
    """Makes the connections of one session, all to one schema and never to an older timeline."""

    def __init__(self, url: str, name: str, timeout: float, needs_primary: bool) -> None:
        self.url = urls.parse(url)
        self.application_name = self.url.application_name or name
        self.timeout = timeout
        self.needs_primary = needs_primary
        self.timeline = Timeline()  # of the last connection
        self.schema: str | None = None  # the store's, as a quoted identifier

    async def connect(self) -> asyncpg.Connection:
        """Return a connection to the best server. All hosts are tried at once, as one may hang."""
        tries = [asyncio.create_task(self._connect_to(url)) for url in self.url.servers]
        chosen = None
        try:
            first_tries = tries.copy()
            while not any(each.is_writable for each in _servers_of(tries)):
                if not (waiting := [each for each in tries if not each.done()]):
                    break
                ended, _ = await asyncio.wait(
                    waiting, timeout=HOST_RETRY, return_when=asyncio.FIRST_COMPLETED
                )
                if not ended and not all(each.done() for each in first_tries):
                    self._renew_failed(tries)
            await asyncio.wait(tries, timeout=OTHER_HOSTS_WAIT)
            if not (servers := _servers_of(tries)):
                raise _most_informative([each.exception() for each in tries])
            # A former primary may still be running beside the one that has replaced it.
            chosen = max(servers, key=lambda each: (each.is_writable, each.timeline.number))
        finally:
            for server in _servers_of(tries):
                if server is not chosen:
                    server.connection.terminate()
            for each in tries:
                each.cancel()
        self.timeline = chosen.timeline
        return chosen.connection

    def _renew_failed(self, tries: list[asyncio.Task[ServerInfo]]) -> None:
        for place, each in enumerate(tries):
            if each.done() and (error := each.exception()) and is_transient(error):
                tries[place] = asyncio.create_task(self._connect_to(self.url.servers[place]))

    async def _connect_to(self, url: str) -> ServerInfo:
        connection = await self._log_in(url)
        try:
            await self._refuse_shared_sessions(connection, url)
            await self._configure(connection)
            return await self._examine(connection)
        except BaseException:
            connection.terminate()
            raise

    async def _log_in(self, url: str) -> asyncpg.Connection:
        wanted = None  # leaves the URL's `target_session_attrs` in force
        if self.needs_primary:
            wanted = "any" if self.url.names_hosts else "primary"
        return await asyncpg.connect(
            url,
            timeout=self.url.connect_timeout or self.timeout,
            command_timeout=self.timeout,
            target_session_attrs=wanted,
            server_settings={"application_name": self.application_name},
        )

    async def _refuse_shared_sessions(self, connection: asyncpg.Connection, url: str) -> None:
        """Raise `StoreError` behind a pooler that lends one server session to several clients in
        turn.

        A pooler does not reveal its mode. But it invents the process id that it sends at login,
        which shows that there is a pooler. Two clients then compare the processes that really serve
        them.
        """
        start = time.monotonic()
        pid = await _backend_pid(connection)
        if pid == connection.get_server_pid():
            return
        max_wait = min(POOLER_WAIT + 4 * (time.monotonic() - start), self.timeout / 2)
        # Some proxies give a client a session of its own once it has set something.
        await connection.execute("SET application_name FROM CURRENT")
        pid = await _backend_pid(connection)
        is_shared = await _backend_pid(connection) != pid
        # If the second client is refused or kept waiting, it does not share the first's session.
        with contextlib.suppress(*FAILURES):
            other = await self._log_in(url)
            try:
                for _ in range(POOLER_ROUNDS):
                    is_shared |= await _backend_pid(other, max_wait) == pid
                    is_shared |= await _backend_pid(connection) != pid
            finally:
                other.terminate()
        if is_shared or await _backend_pid(connection) != pid:
            raise cannot_open(
                "it is behind a pooler in transaction or statement mode, and needs a session to"
                " itself for its lock. Connect to the server directly, or set PgBouncer's"
                " pool_mode to session"
            )
        await connection.execute("DISCARD ALL")  # drop what the session's last client has left

    async def _configure(self, connection: asyncpg.Connection) -> None:
        await connection.execute("SET statement_timeout = 0")  # before anything that takes time
        given = {"application_name": self.application_name} | self.url.settings
        await connection.execute(APPLY_GIVEN, list(given), list(given.values()))
        await connection.execute(APPLY_OWN, list(SETTINGS), list(SETTINGS.values()))
        await connection.execute(WAIT_FOR_STANDBYS)

    async def _examine(self, connection: asyncpg.Connection) -> ServerInfo:
        """Return what kind of server this is. Raise `NoPrimary` if the session cannot use it."""
        is_standby, is_read_only = await connection.fetchrow(
            "SELECT pg_is_in_recovery(), current_setting('transaction_read_only')::boolean"
        )
        if self.needs_primary and is_standby:
            raise NoPrimary("the server is a standby, and the store needs the primary")
        if self.needs_primary and is_read_only:
            raise NoPrimary("the server is read-only, by its default_transaction_read_only")
        timeline = Timeline()
        if not is_standby:
            # Some hosted services lack these functions, or withhold them.
            with contextlib.suppress(
                asyncpg.SyntaxOrAccessError,
                asyncpg.FeatureNotSupportedError,
                asyncpg.ObjectNotInPrerequisiteStateError,
            ):
                timeline = Timeline(*await connection.fetchrow(TIMELINE))
        if timeline.system == self.timeline.system and timeline.number < self.timeline.number:
            raise NoPrimary("the server is a former primary, which another has replaced")
        return ServerInfo(connection, not is_read_only, timeline)

    async def enter_schema(self, connection: asyncpg.Connection) -> None:
        """Make the store's schema the only one that is searched.

        The names of the store's tables and the keys of its locks then depend on where the store
        is, and not on the search path by which a program has found it.
        """
        self.schema = self.schema or await connection.fetchval(FIND_SCHEMA)
        if self.schema is None:
            raise cannot_open("no schema of its search_path exists, or the role may use none")
        await connection.execute("SELECT set_config('search_path', $1, false)", self.schema)


def _servers_of(tries: list[asyncio.Task[ServerInfo]]) -> list[ServerInfo]:
    ended = [each for each in tries if each.done() and not each.cancelled()]
    return [each.result() for each in ended if each.exception() is None]


def _most_informative(errors: list[BaseException | None]) -> BaseException:
    """Return one of the hosts' errors, if possible one other than being down or a standby."""
    return min(filter(None, errors), key=lambda each: isinstance(each, OSError))


async def _backend_pid(connection: asyncpg.Connection, max_wait: float | None = None) -> int:
    """Return the id of the server process that serves this connection now.

    It uses COPY, because any other query would leave a prepared statement in a shared session.
    """
    output = bytearray()

    async def collect(data: bytes) -> None:
        output.extend(data)

    await connection.copy_from_query("SELECT pg_backend_pid()", output=collect, timeout=max_wait)
    return int(output)
