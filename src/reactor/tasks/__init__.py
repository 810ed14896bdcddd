"""Work that is not an actor's: functions on pools of threads, and coroutines as tasks."""

from reactor.tasks._job import Job
from reactor.tasks._schedule import Schedule
from reactor.tasks._tasks import Tasks

__all__ = ["Job", "Schedule", "Tasks"]
