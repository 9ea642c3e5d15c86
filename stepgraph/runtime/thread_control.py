"""The methods of a Runtime that need its graph and run no node: they store input, answers, signals or changes."""

from collections.abc import Mapping
from typing import Literal, Unpack

from stepgraph.archive.archive import Archive
from stepgraph.archive.async_forms import async_form
from stepgraph.archive.memory import check_name
from stepgraph.archive.results import Out, Run, S
from stepgraph.errors import GraphChangedError, UnknownThreadError
from stepgraph.keywords import suggests_keywords
from stepgraph.runtime.calls import cancellation, forks, posting, updates
from stepgraph.runtime.calls.call import check_if_busy, optional_name, thread_name
from stepgraph.runtime.calls.factory import CallFactory
from stepgraph.runtime.drivers import AsyncDriver, Driver
from stepgraph.runtime.options import AcceptOptions, Answers, ResumeOptions


@suggests_keywords
class ThreadControl(Archive[S, Out]):
    """The base of `Runtime` that changes threads without running them."""

    _calls: CallFactory

    def accept(self, input: object = None, **options: Unpack[AcceptOptions]) -> Run[S, Out]:
        """Store input as `run` would, and run no node. The thread is `stalled` until someone resumes it.

        Args:
            input: A dict of changes, a state object, or a value for the graph's `input` field.
            **options: `thread`, `metadata`, `request_id`, `by`, `if_busy`, `delay` and `queue`. See `AcceptOptions`.

        Raises:
            StateError: If the input does not fit the state. Nothing is stored.
            ThreadError: If the thread's latest turn has not ended, unless `if_busy` says what to do then.
        """
        driver = Driver()
        return driver.result(self._calls.accept(driver, input, options))

    async def aaccept(self, input: object = None, **options: Unpack[AcceptOptions]) -> Run[S, Out]:
        """`accept` for async code.

        Args:
            input: A dict of changes, a state object, or a value for the graph's `input` field.
            **options: `thread`, `metadata`, `request_id`, `by`, `if_busy`, `delay` and `queue`. See `AcceptOptions`.

        Raises:
            StateError: If the input does not fit the state. Nothing is stored.
            ThreadError: If the thread's latest turn has not ended, unless `if_busy` says what to do then.
        """
        driver = AsyncDriver()
        return await driver.aresult(self._calls.accept(driver, input, options))

    def answer(self, thread: str, answers: Answers, **options: Unpack[ResumeOptions]) -> Run[S, Out]:
        """Store answers as `resume` would, and run no node. The thread is `stalled` until someone resumes it.

        On a thread whose process died, it also opens the pauses for the calls that are in doubt.

        Args:
            thread: The thread's name.
            answers: As for `resume`.
            **options: `deps`, `by`, `roles`, `if_busy`, `steps` and `queue`. See `ResumeOptions`.

        Raises:
            PauseError: Unless every answer is good. Nothing is stored.
        """
        driver = Driver()
        return driver.result(self._calls.resume(driver, thread, answers, options, only_store=True))

    def signal(self, thread: str, name: str, value: object = None, *, request_id: str | None = None) -> Run[S, Out]:
        """Store a signal for a `WaitFor`, whatever the thread is doing, and run no node.

        A signal that comes early waits. Each is used once, in order of arrival, when the thread is next run.

        Args:
            thread: The thread's name.
            name: The signal's name.
            value: Its value.
            request_id: Makes the call safe to repeat. A second signal with this name and id is ignored.

        Raises:
            UnknownThreadError: If there is no such thread.
            PauseError: If the thread waits for this signal, and the value does not fit its field.
        """
        session = self._calls.call(Driver(), thread).session
        return posting.post_signal(session, check_name(name, "signal"), value, optional_name(request_id, "request_id"))

    def cancel(self, thread: str, *, drop_queued: bool = False) -> Run[S, Out]:
        """End the thread's unfinished turn, even while another process runs it. Open pauses lapse.

        What has finished is kept, and so is the text of a reply that was being streamed.

        Args:
            thread: The thread's name.
            drop_queued: Also drop the input that waits in its inbox. Otherwise that becomes the next turn.

        Raises:
            UnknownThreadError: If there is no such thread.
        """
        driver = Driver()
        return driver.result(cancellation.cancel(self._calls.call(driver, thread), drop_queued=drop_queued))

    def request_undo(self, thread: str, **options: Unpack[ResumeOptions]) -> Run[S, Out]:
        """Store the wish to `undo`, and run nothing. The thread is `stalled` until someone resumes it.

        Args:
            thread: The thread's name.
            **options: `deps`, `by`, `roles`, `if_busy`, `steps` and `queue`. See `ResumeOptions`.

        Raises:
            UnknownThreadError: If there is no such thread.
        """
        driver = Driver()
        return driver.result(self._calls.undo(driver, thread, options, only_store=True))

    def update(self, thread: str, changes: Mapping[str, object], *, by: str | None = None) -> Run[S, Out]:
        """Write a checkpoint yourself. The status, the open pauses and the nodes that are due stay as they are.

        Args:
            thread: The thread's name.
            changes: An update, which is validated and reduced like a node's.
            by: Who makes it. They become one of the turn's `requesters`, who cannot approve its calls.

        Raises:
            StateError: If it does not fit. Nothing is stored.
        """
        driver = Driver()
        return driver.result(updates.update(self._calls.call(driver, thread), changes, optional_name(by, "by")))

    def revoke(self, thread: str, key: str, *, if_busy: Literal["reject", "wait"] = "reject") -> Run[S, Out]:
        """Take back one of `Run.grants`, such as an "always allow".

        Args:
            thread: The thread's name.
            key: The grant's key. For an "always allow", that is the tool's name.
            if_busy: While another caller runs the thread, "reject" raises ThreadBusyError and "wait" waits.

        Raises:
            ThreadError: If the thread has no such grant.
        """
        check_if_busy(if_busy, ("reject", "wait"))
        driver = Driver()
        return driver.result(updates.revoke(self._calls.call(driver, thread), key, wait=if_busy == "wait"))

    def fork(
        self,
        thread: str,
        at: int | None = None,
        update: Mapping[str, object] | None = None,
        *,
        to: str | None = None,
        by: str | None = None,
    ) -> Run[S, Out]:
        """Copy a thread up to a checkpoint into a new one, ready for `resume`.

        The fork has its own pause ids and idempotency keys. It asks again for an approval that has not been used, and
        asks before it repeats an unrepeatable call or node that its source has run.

        Args:
            thread: The source's name.
            at: The id of a checkpoint of the outermost graph. By default it is the last.
            update: Changes to write to the fork, as `update` would.
            to: The fork's name. By default it is random.
            by: Who makes the `update`, as for the method `update`.

        Raises:
            ThreadError: If there is no such checkpoint, or the name is taken.
        """
        driver = Driver()
        call = self._calls.call(driver, thread_name(to))
        return driver.result(forks.fork(call, check_name(thread, "thread"), at, update, optional_name(by, "by")))

    def stranded(self) -> dict[str, str]:
        """Find the store's unfinished threads that this graph could not resume. Nothing is written.

        Returns:
            The reason for each, by the thread's name.
        """
        reasons = {}
        for info in self.threads(["running", "paused", "failed", "stalled"]):
            if info.head.graph == self._calls.config.version.digest:
                continue
            try:
                self.reader.try_migration(info.thread)
            except GraphChangedError as error:
                reasons[info.thread] = str(error)
            except UnknownThreadError:
                continue
        return reasons

    asignal = async_form(signal)
    aanswer = async_form(answer)
    acancel = async_form(cancel)
    arequest_undo = async_form(request_undo)
    aupdate = async_form(update)
    arevoke = async_form(revoke)
    afork = async_form(fork)
    astranded = async_form(stranded)
