"""Delivering one class's letters: asking its entities in the queue's order, and acting on the
results.

Each delivery sends one ask. An ordinary one has only a callback on the reply, and gets a task if
there is more to do than to take the report. Any other has a task from the start. `retries` has the
states of a letter.

| The ask ends with | The dispatcher then |
|---|---|
| a `DeliveryReport` | does no more: the entity has counted any failure of a handler |
| a cancelled handler, or an entity that cannot start | uses up an attempt of the letter |
| a dead worker, a refused commit, or the end of the event loop | makes the letter a suspect |
| an outage, a shard that has moved, or an entity that was stopped | only tries again later |

Only the system's first loop touches a dispatcher.
"""

from __future__ import annotations

import asyncio
import math
import sys
import time
from collections.abc import Awaitable, Collection, Coroutine, Hashable
from functools import partial
from typing import TYPE_CHECKING, Any

from reactor.store._entities.actor import DurableActor
from reactor.store._errors import ProcessDied, StoreError
from reactor.store._letters import letter_rows, retries
from reactor.store._letters.delivery_report import DeliveryReport
from reactor.store._letters.queue import FREE_LETTERS, LetterDelivery, LetterQueue
from reactor.store._letters.recipient_keys import RecipientKeys
from reactor.store._letters.suspects import TRIALS_AFTER_DEATH, SuspectLetters
from reactor.store._letters.sweeps import Sweeper
from reactor.store._letters.trials import Suspicion, Trial
from reactor.store._tables.records import logger

if TYPE_CHECKING:
    from reactor import Reply, System
    from reactor.store._letters.scheduler import LetterScheduler

# If fewer deliveries than this end in so many seconds, those under way are slow.
STALL_SECONDS, STALL_DELIVERIES = 0.1, 64
MAX_NODE_DEATHS = 3  # the most that one letter may cause, whatever attempts it has left


class LetterDispatcher:
    """Delivers the letters of one class, and owns its queue, its sweeper and its suspects."""

    def __init__(
        self,
        scheduler: LetterScheduler,
        system: System,
        cls: type,
        name: str,
        capacity: int,
        interval: float,
    ) -> None:
        self.scheduler, self.engine, self.gate = scheduler, scheduler.engine, scheduler.gate
        self.system, self.cls, self.name = system, cls, name
        self.entities = system.entities(cls)
        self.keys = RecipientKeys(self.engine, name)
        store = system.store
        self.clock = store._clock
        self.suspects = SuspectLetters(self.engine, store._waiters(), cls, name, self._max_deaths)
        self.queue = LetterQueue(self.clock, capacity, 2 * interval, self.suspects.trials_for)
        self.sweeper = Sweeper(
            self.engine,
            store._waiters(),
            name,
            self.queue,
            interval,
            self.dispatch,
            self.suspects.note_swept,
        )
        self.loads = 0  # how many `_load`s are under way; nothing is delivered meanwhile
        self.deliveries: dict[LetterDelivery, asyncio.Task[None]] = {}  # those with a task
        # The other deliveries under way, each with its reply and the time at which it began.
        self.asked: dict[LetterDelivery, tuple[Reply[DeliveryReport], float]] = {}
        self.ended = 0  # how many deliveries have ended
        self.is_watching = False  # whether `_watch_for_stalls` is running
        self.timer: asyncio.TimerHandle | None = None
        self.timer_due = math.inf
        self.warned_at = -math.inf
        self.stand_in = scheduler.start(self._stand_in())

    def take_over(self, shards: Collection[int], abandoned: Collection[int]) -> None:
        """Begin to deliver for these shards. The last owner of the `abandoned` ones has died."""
        self.loads += 1
        if abandoned:
            self.suspects.note_abandoned(abandoned)
        self.scheduler.start(self._load(shards, abandoned))

    async def _load(self, shards: Collection[int], abandoned: Collection[int]) -> None:
        """Load the shards' suspicions and queue their letters, and then resume delivery."""
        while True:
            try:
                keys = await self.suspects.load(shards, abandoned)
                break
            except StoreError as error:
                self._warn(error)
                await asyncio.sleep(retries.RETRY_DELAY)
        if abandoned or keys:
            self.gate.restart_rounds()
        for key in keys:
            self.queue.add(key, letter_rows.AT_ONCE, self.clock.time(), False)
        self.loads -= 1
        self.sweeper.request()
        self.dispatch()

    def has_trials_left(self) -> bool:
        """Return whether some letters that were due at a death have not had their trials yet."""
        recipients = self.queue.recipients.values()
        return bool(self.suspects.abandoned) or any(each.trials_left for each in recipients)

    def _max_deaths(self) -> int:
        """Return how many deaths a letter may cause before it is set aside."""
        cluster = self.system.cluster
        if cluster is None:
            return sys.maxsize  # only its attempts limit them
        is_last = len(cluster.nodes_serving(self.cls)) <= 1
        return 2 if is_last else MAX_NODE_DEATHS  # it takes two deaths to blame a letter

    # Starting deliveries

    def dispatch(self) -> None:
        """Begin every delivery that the queue allows, and set the timer for the next letter."""
        if self.loads or self.scheduler.is_stopped:
            return
        queue, claims = self.queue, self.engine.claims
        if queue.timer_heap:
            self._set_timer(queue.advance_timers())
        while (delivery := queue.take()) is not None:
            if claims is None or claims.covers(self.name, delivery.key):
                self._begin(delivery)
            else:  # its shard has moved
                self.suspects.known.pop(delivery.key, None)
                queue.finish(delivery, DeliveryReport())
        self.sweeper.check_for_missed()
        if not self.is_watching and queue.is_saturated():
            self.is_watching = True
            self.scheduler.start(self._watch_for_stalls())

    def _set_timer(self, due: float) -> None:
        if due < self.timer_due:
            self.cancel_timer()
            self.timer_due = due
            # At least a millisecond, which uvloop would otherwise round down to a spin.
            self.timer = self.scheduler.loop.call_later(
                max(due - self.clock.time(), 0.001), self._on_timer
            )

    def _on_timer(self) -> None:
        self.cancel_timer()
        self.dispatch()

    def cancel_timer(self) -> None:
        if self.timer is not None:
            self.timer.cancel()
        self.timer, self.timer_due = None, math.inf

    async def _watch_for_stalls(self) -> None:
        """While the queue is saturated, mark stalled deliveries as slow, to let others begin."""
        while self.queue.is_saturated():
            ended, began = self.ended, set(self.queue.fast)
            try:
                # Wait for the database too: if that is what is slow, more deliveries will not help.
                for _ in range(2):
                    await self.engine.read((self.suspects.table, b""), None)
                    await asyncio.sleep(STALL_SECONDS / 2)
            except StoreError:
                await asyncio.sleep(retries.RETRY_DELAY)
                continue
            is_held = self.gate.waiting or self.gate.held
            if self.ended - ended < STALL_DELIVERIES and not is_held:
                self.queue.fast -= began
                self.dispatch()
        self.is_watching = False

    # One delivery

    def _begin(self, delivery: LetterDelivery) -> None:
        recipient = delivery.recipient
        key = self.keys.known.get(recipient.key)
        is_suspect = recipient.trials_left or delivery.key in self.suspects.known
        if key is None or is_suspect or self.gate.is_active:
            self._give_task(delivery, self._deliver(delivery))
            return
        try:
            reply = self._ask_entity(key, delivery, delivery.limit, False)
        except Exception as error:
            self._give_task(delivery, self._conclude(delivery, self.clock.time(), _raise(error)))
            return
        self.asked[delivery] = reply, self.clock.time()
        reply.add_done_callback(partial(self._on_reply, delivery))

    def _on_reply(self, delivery: LetterDelivery, reply: Reply[DeliveryReport]) -> None:
        if self.stand_in.cancelling():  # this callback has come before the stand-in's next step
            self.give_all_tasks()
        if delivery not in self.asked:  # a task has taken over
            return
        if not reply.cancelled() and reply.exception() is None:
            report = reply.result()
            if report.cancelled is None and not self._must_flush(delivery):
                del self.asked[delivery]
                self._finish(delivery, report)
                return
        self._give_task(delivery, self._conclude_asked(delivery))

    async def _conclude_asked(self, delivery: LetterDelivery) -> None:
        """Take the delivery from `asked` only now, since a task may be cancelled unstarted."""
        if delivery in self.asked:
            reply, began = self.asked.pop(delivery)
            await self._conclude(delivery, began, reply)

    def _give_task(self, delivery: LetterDelivery, work: Coroutine[object, None, None]) -> None:
        self.deliveries[delivery] = self.scheduler.create_task(work)

    async def _stand_in(self) -> None:
        """Be cancelled in place of the deliveries that have no task, if asyncio cancels all."""
        try:
            await self.scheduler.loop.create_future()
        except asyncio.CancelledError:
            self.give_all_tasks()
            raise

    def give_all_tasks(self) -> None:
        """Give each delivery a task, so that the scheduler can wait for it and cancel it."""
        is_torn_down = self.stand_in.cancelling() > 0 and not self.scheduler.is_closed
        asked, self.asked = self.asked, {}
        for delivery, (reply, began) in asked.items():
            outcome = _cancel_own_task(reply) if is_torn_down else reply
            self._give_task(delivery, self._conclude(delivery, began, outcome))

    def _must_flush(self, delivery: LetterDelivery) -> bool:
        """Whether a crash could otherwise undo more letters than the trials cover."""
        return self.suspects.follows_a_death and delivery.limit > FREE_LETTERS

    async def _deliver(self, delivery: LetterDelivery) -> None:
        """Run a delivery that is a trial, must pass the gate, or has to find its entity's key."""
        if self.scheduler.is_stopped:
            del self.deliveries[delivery]
            return
        await self._conclude(delivery, self.clock.time(), self._run(delivery))

    async def _run(self, delivery: LetterDelivery) -> DeliveryReport:
        key = delivery.key
        suspicion = self.suspects.known.get(key)
        if suspicion is not None:  # the culprit may be a later letter of this entity
            delivery.recipient.trials_left = TRIALS_AFTER_DEATH
        elif delivery.recipient.trials_left:
            suspicion = self.suspects.known[key] = Suspicion()
        if suspicion is not None:
            return await self._run_trial(delivery, suspicion)
        if self.gate.is_active:
            return await self._ask_through_gate(delivery)
        return await self._ask(delivery, delivery.limit, False)

    async def _conclude(
        self, delivery: LetterDelivery, began: float, outcome: Awaitable[DeliveryReport]
    ) -> None:
        """Wait for a delivery's outcome, act on any failure, and report to the queue."""
        try:
            try:
                report = await outcome
            except (Exception, asyncio.CancelledError) as error:
                report = await self._recover(delivery, began, error)
            if report.cancelled is not None:
                cancellation = asyncio.CancelledError("its handler was cancelled")
                self.scheduler.counting.add(task := self.deliveries[delivery])
                task.add_done_callback(self.scheduler.counting.discard)
                await self.suspects.blame(delivery.key, cancellation, report.cancelled)
            if self._must_flush(delivery):
                await self.sweeper.flush()
        except StoreError as error:
            report = self._retry_later(error)
        finally:
            del self.deliveries[delivery]
        self._finish(delivery, report)

    def _finish(self, delivery: LetterDelivery, report: DeliveryReport) -> None:
        self.ended += 1
        self.queue.finish(delivery, report)
        if self.queue.needs_attention():
            self.dispatch()

    def _ask(
        self, delivery: LetterDelivery, limit: int, is_trial: bool
    ) -> Awaitable[DeliveryReport]:
        """Ask the entity to handle up to `limit` letters. A limit of 0 only wakes it."""
        key = self.keys.known.get(delivery.recipient.key)
        if key is None:
            return self._ask_new_recipient(delivery, limit, is_trial)
        return self._ask_entity(key, delivery, limit, is_trial)

    def _ask_entity(
        self, key: Hashable, delivery: LetterDelivery, limit: int, is_trial: bool
    ) -> Reply[Any]:
        return self.entities[key].ask(
            DurableActor.deliver_letters, delivery.reminder, limit, delivery.max_bytes, is_trial
        )

    async def _ask_new_recipient(
        self, delivery: LetterDelivery, limit: int, is_trial: bool
    ) -> DeliveryReport:
        found = await self.keys.learn(delivery)
        if type(found) is DeliveryReport:
            return found
        report: DeliveryReport = await self._ask_entity(found, delivery, limit, is_trial)
        return report

    async def _ask_through_gate(self, delivery: LetterDelivery) -> DeliveryReport:
        await self.gate.enter(delivery)
        try:
            return await self._ask(delivery, delivery.limit, False)
        finally:
            self.gate.leave(delivery)

    async def _run_trial(self, delivery: LetterDelivery, suspicion: Suspicion) -> DeliveryReport:
        """Run the delivery as a trial, with the suspicion stored while it runs.

        If this raises, `suspicion.is_running` says whether the trial had begun.
        """
        key, suspects = delivery.key, self.suspects
        letter = await suspects.next_letter(key)
        if letter is None:  # do not wake the entity needlessly, as its start may be what kills
            suspects.drop(key)
            return DeliveryReport()
        if letter[1] > self.clock.time():
            return DeliveryReport(again=letter[1])
        trial = Trial(suspicion, partial(suspects.save, key))
        try:
            await self.gate.enter_trial(trial)
            suspicion.is_running, suspicion.began = True, self.clock.time()
            try:
                await trial.save()
            except BaseException:
                suspicion.is_running = False
                raise
            if self.system.processes:
                await self._ask(delivery, 0, True)
            self.gate.note_awake(trial)
            report = await self._ask(delivery, delivery.limit, True)
            suspicion.is_running = suspicion.is_alone = False
            if report.handled or report.again is None:  # else the letter has yet to be tried
                del suspects.known[key]
            await trial.save()  # before the gate lets anything else begin
            return report
        except asyncio.CancelledError:
            # The loop is ending, but the entity may have dealt with the letter that caused that.
            if suspicion.is_alone and self._is_torn_down():
                suspicion.is_alone = await suspects.next_letter(key) == letter
            raise
        finally:
            self.gate.leave(trial)

    async def _recover(
        self, delivery: LetterDelivery, began: float, error: BaseException
    ) -> DeliveryReport:
        """Act on a delivery whose ask has failed, by the table in the module's docstring."""
        key, suspects = delivery.key, self.suspects
        cause = retries.cause_of(error)
        if retries.is_start_failure(error):  # wake it again: another message may have crashed it
            try:
                await self._ask(delivery, 0, False)
                cause = None
            except Exception as again:
                cause = retries.cause_of(again)
        if isinstance(cause, asyncio.CancelledError):
            if self._is_torn_down():
                await self._suspect(key, began, ProcessDied("its event loop has ended"), True)
            self._end_trial(key)
            raise cause
        if isinstance(cause, ChildProcessError):
            await self._suspect(key, began, cause, True)
        elif cause is None or retries.is_transient(cause) or self.engine.refusal is not None:
            self._end_trial(key)
            if retries.has_lost_its_node(error) and key not in suspects.known:
                await self._suspect(key, began, error, False)
            return self._retry_later(error)
        elif cause is error and isinstance(error, StoreError):
            suspicion = suspects.known.get(key)
            if suspicion is not None and not suspicion.is_running:  # the trial never began
                return self._retry_later(error)
            await self._suspect(key, began, error, False)
        else:
            self._end_trial(key)
            await suspects.blame(key, cause)
        letter = await suspects.next_letter(key)
        return DeliveryReport(again=letter and letter[1])

    def _is_torn_down(self) -> bool:
        """Return whether this task was cancelled from outside, as asyncio does when it exits."""
        task = asyncio.current_task()
        return task is not None and task.cancelling() > 0 and not self.scheduler.is_closed

    async def _suspect(
        self, key: bytes, began: float, error: BaseException, is_death: bool
    ) -> None:
        """Make the letter a suspect, or record one more failure if it was in a trial."""
        self.gate.note_failure()
        suspicion = self.suspects.known.get(key)
        if suspicion is None:
            self.suspects.known[key] = Suspicion(began=began)
            if is_death:
                self.suspects.save_later(key)
        elif suspicion.is_running:
            try:
                await self.suspects.note_failure(key, suspicion, error, is_death)
            finally:
                suspicion.is_running = suspicion.is_alone = False

    def _end_trial(self, key: bytes) -> None:
        """End a trial that has proved nothing, and leave the suspicion as it was before."""
        suspicion = self.suspects.known.get(key)
        if suspicion is not None and suspicion.is_running:
            suspicion.is_running = suspicion.is_alone = False
            self.suspects.save_later(key)

    def _retry_later(self, error: BaseException) -> DeliveryReport:
        """Return a report that has the letter delivered again soon, with no attempt used up."""
        self._warn(error)
        return DeliveryReport(again=self.clock.after(retries.RETRY_DELAY))

    def _warn(self, error: BaseException) -> None:
        if (
            time.monotonic() > self.warned_at + retries.RETRY_DELAY
            and not self.scheduler.is_stopped
        ):
            self.warned_at = time.monotonic()
            logger.warning("cannot deliver a letter of %s for now: %s", self.name, error)


async def _raise(error: Exception) -> DeliveryReport:
    raise error


async def _cancel_own_task(reply: Reply[DeliveryReport]) -> DeliveryReport:
    """Wait for the reply as a task does that has been cancelled from outside."""
    task = asyncio.current_task()
    assert task is not None
    task.cancel()
    reply.cancel()
    await asyncio.sleep(0)  # which raises
    return await reply
