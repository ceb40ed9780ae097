"""The queue of cases that workers share: procrastinate, in the PostgreSQL store."""

import asyncio
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import procrastinate
import psycopg
from procrastinate.exceptions import ConnectorException
from procrastinate.schema import SchemaManager

from backstay.domain.errors import UnavailableError
from backstay.tools.store.postgres import SET_UP_SESSION, PostgresDatabase, set_up

_TASK = "attend"


async def _set_up(connection: psycopg.AsyncConnection[Any]) -> None:
    await connection.execute(SET_UP_SESSION)
    await connection.commit()


class SharedQueue:
    def __init__(self, database: PostgresDatabase, worker_timeout: float) -> None:
        self._database, self._timeout = database, worker_timeout

    @contextmanager
    def open(self) -> Iterator["OpenQueue"]:
        self._install()
        app = procrastinate.App(connector=procrastinate.SyncPsycopgConnector(**self._pool(set_up)))
        with self._translated(), app.open(), self._database.connect() as connection:
            yield OpenQueue(app, connection, self._timeout)

    def serve(self, attend: Callable[[str, bool], None]) -> Generator[None, None, None]:
        """Run jobs for as long as this is iterated. It yields every half second."""
        self._install()
        app = procrastinate.App(connector=procrastinate.PsycopgConnector(**self._pool(_set_up)))

        @app.task(name=_TASK)
        def run(case: str, rehearses: bool = False) -> None:
            attend(case, rehearses)

        async def start() -> "asyncio.Task[None]":
            await app.open_async()
            return asyncio.create_task(
                app.run_worker_async(
                    delete_jobs="always",
                    install_signal_handlers=False,
                    # A job that waited for its table's lock comes free without a notification.
                    fetch_job_polling_interval=1,
                    update_heartbeat_interval=self._timeout / 5,
                    stalled_worker_timeout=self._timeout,
                )
            )

        with self._translated(), asyncio.Runner() as loop:
            try:
                worker = loop.run(start())
                try:
                    while not loop.run(asyncio.wait([worker], timeout=0.5))[0]:
                        loop.run(self._take_over(app))
                        yield
                finally:
                    worker.cancel()
                    # Gathered, or asyncio would log its failure as one that nobody looked at.
                    loop.get_loop().run_until_complete(
                        asyncio.gather(worker, return_exceptions=True)
                    )
                worker.result()
                raise UnavailableError("The worker lost its connection to the state store.")
            finally:
                loop.run(app.close_async())

    async def _take_over(self, app: procrastinate.App) -> None:
        """A dead worker's job, and its table's lock, stay stuck until someone puts it back."""
        for job in await app.job_manager.get_stalled_jobs(seconds_since_heartbeat=self._timeout):
            with suppress(ConnectorException):  # Another worker was quicker.
                await app.job_manager.retry_job(job)

    def _install(self) -> None:
        with self._database.lock("setup", wait=True), self._database.connect() as connection:
            ((exists,),) = connection.execute("SELECT to_regclass('procrastinate_jobs')")
            if not exists:
                connection.execute(SchemaManager.get_schema())

    def _pool(self, configure: Callable[..., object]) -> dict[str, Any]:
        size = {"min_size": 1, "max_size": 2, "timeout": 5}
        return {"conninfo": self._database.conninfo, "configure": configure, **size}

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (ConnectorException, psycopg.Error) as error:
            raise UnavailableError(
                f"The queue in {self._database.name} cannot be used: {error.__cause__ or error}"
            ) from error


class OpenQueue:
    def __init__(
        self, app: procrastinate.App, connection: psycopg.Connection[Any], worker_timeout: float
    ) -> None:
        self._app, self._connection, self._timeout = app, connection, worker_timeout

    def put(self, case_id: str, *, table: str, priority: int, rehearses: bool) -> None:
        """Jobs of one priority are taken in the order in which they were put."""
        task = self._app.configure_task(_TASK, lock=table, priority=priority)
        task.defer(case=case_id, rehearses=rehearses)

    def cases(self) -> set[str]:
        """Those that wait or run."""
        jobs = self._app.job_manager.list_jobs(task=_TASK)
        return {str(job.task_kwargs["case"]) for job in jobs if job.status in ("todo", "doing")}

    def has_workers(self) -> bool:
        ((is_alive,),) = self._connection.execute(
            "SELECT EXISTS (SELECT FROM procrastinate_workers "
            "WHERE last_heartbeat > now() - make_interval(secs => %s))",
            [self._timeout],
        )
        return bool(is_alive)
