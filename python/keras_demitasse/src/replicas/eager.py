"""Running replicas one op at a time. On devices each has a thread, and one runs at a time."""

import contextlib
import contextvars
import functools
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.compat import replica_threads
from keras_demitasse.src.parallel import ranks
from keras_demitasse.src.replicas import collectives, context, variables
from keras_demitasse.src.replicas.context import Frame, Phase, ReplicaSet
from keras_demitasse.src.replicas.values import regroup, select_replica
from keras_demitasse.src.replicas.variables import Record

_get_publisher = functools.lru_cache(maxsize=16)(
    lambda replicas, records, copies: variables.Publisher(replicas, records)
)


class _LocalCopies:
    """While a replica runs, its copies take the place of the variables' storage."""

    def __init__(self, replicas: ReplicaSet) -> None:
        self._replicas = replicas
        self._copies: dict[Record, list[engine.Variable]] = {}
        self._written: dict[Record, None] = {}
        self._active_index = 0

    def load(self) -> None:
        self._copies.clear()
        for record in variables.list_records():
            if record.copies is not None or record.is_on_read:
                self._load_record(record)

    def note_write(self, record: Record) -> None:
        if record not in self._copies:
            self._load_record(record)
            record.get_variable()._cell = self._copies[record][self._active_index]
        self._written[record] = None

    @contextlib.contextmanager
    def activate(self, local_index: int) -> Iterator[None]:
        self._active_index = local_index
        self._swap(lambda record: self._copies[record][local_index])
        try:
            yield
        finally:
            self._swap(lambda record: record.storage)

    def publish(self) -> None:
        records = [record for record in self._written if record.get_variable() is not None]
        self._written.clear()
        for record in records:
            assert record.copies is not None
            values = [copy.read() for copy in self._copies[record]]
            record.copies.assign(variables.pack_copies(self._replicas, values))
        if self._replicas.spans_ranks:
            storages = [record.storage for record in records if record.storage is not None]
            records = [x for _, x in variables.match_across_ranks(storages, records) if x]
            variables.refresh_copies(self._replicas, records)
        if records:
            copies = tuple(record.copies for record in records)
            _get_publisher(self._replicas, tuple(records), copies).publish()

    def _load_record(self, record: Record) -> None:
        variables.refresh_copies(self._replicas, [record])
        values = variables.unpack_copies(self._replicas, record)
        self._copies[record] = list(map(engine.Variable, values))

    def _swap(self, get_storage: Callable[[Record], engine.Variable | None]) -> None:
        for record in self._copies:
            if (variable := record.get_variable()) is not None:
                variable._cell = get_storage(record)


class _Request(NamedTuple):
    """A replica waits until all have made a request of the same kind."""

    kind: str
    payload: Any


class _Abandoned(BaseException):
    """Ends a replica's thread after another replica has failed."""


class _EagerExecution:
    is_traced = False

    def __init__(self, replica_id: int, copies: _LocalCopies | None) -> None:
        self._replica_id, self._copies = replica_id, copies
        self.submit: Callable[[_Request], Any] = lambda request: _serve_ranks(request)

    def get_replica_id(self) -> Tensor:
        return engine.full((), self._replica_id, "int32")

    def exchange(self, value: Any) -> list[Any]:
        return self.submit(_Request("all_gather", value))

    def merge_call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return self.submit(_Request("merge_call", (function, args, kwargs)))

    def note_write(self, variable: Any) -> None:
        if self._copies is not None:
            self._copies.note_write(variables.get_record(variable))

    def has_copies(self, variable: Any) -> bool:
        return False


def _sum_eagerly(x: Tensor) -> Tensor:
    execution = context.get_execution()
    if not isinstance(execution, _EagerExecution):
        raise RuntimeError("all_reduce: its gradient must be taken inside `strategy.run`.")
    return execution.submit(_Request("all_reduce", x))


engine.set_eager_all_reduce(_sum_eagerly)


def _serve_ranks(request: _Request) -> Any:
    if request.kind == "all_gather":
        return ranks.gathered("an all_gather of replicas", request.payload)
    x = request.payload
    engine.announce(f"an all_reduce of {x.dtype}{list(x.shape)}", b"", False)
    return engine.sum_over_ranks(x)


def make_rank_frame(replicas: ReplicaSet) -> Frame:
    """For the collectives of eager cross-replica code."""
    return Frame(replicas, execution=_EagerExecution(engine.rank(), None))


class _ReplicaThread:
    def __init__(self, execution: _EagerExecution, function: Callable[[], Any]) -> None:
        self._requests: queue.SimpleQueue[_Request] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._function, self.is_finished = replica_threads.inherit_keras_state(function), False
        execution.submit = self._submit
        run = contextvars.copy_context().run
        threading.Thread(target=run, args=(self._run,), name="replica", daemon=True).start()

    def resume(self, reply: Any) -> _Request:
        self._replies.put(reply)
        request = self._requests.get()
        self.is_finished = request.kind in ("return", "raise")
        return request

    def _submit(self, request: _Request) -> Any:
        self._requests.put(request)
        return self._wait()

    def _wait(self) -> Any:
        if (reply := self._replies.get()) is _Abandoned:
            raise _Abandoned
        return reply

    def _run(self) -> None:
        try:
            self._wait()
            self._requests.put(_Request("return", self._function()))
        except BaseException as error:
            self._requests.put(_Request("raise", error))


class EagerRun:
    def __init__(self, replicas: ReplicaSet) -> None:
        self._replicas, self._copies = replicas, _LocalCopies(replicas)

    def run(self, function: Callable[[Frame, int], Any]) -> list[Any]:
        """`function` gets the frame and the local index of each replica. Gives their results."""
        mirrored = [record for record in variables.list_records() if record.is_mirrored]
        variables.broadcast_new_variables(self._replicas, mirrored)
        self._copies.load()
        executions = [_EagerExecution(index, self._copies) for index in self._replicas.local_ids]
        calls = [
            functools.partial(function, Frame(self._replicas, Phase.REPLICA, execution), index)
            for index, execution in enumerate(executions)
        ]
        if self._replicas.spans_ranks:
            results = [self._run_on_rank(executions[0], calls[0])]
        else:
            results = self._run_threads(list(map(_ReplicaThread, executions, calls)))
        self._copies.publish()
        return results

    def _run_on_rank(self, execution: _EagerExecution, call: Callable[[], Any]) -> Any:
        def submit(request: _Request) -> Any:
            if request.kind != "merge_call":
                return _serve_ranks(request)
            active.close()
            [result] = self._merge([request.payload])
            active.enter_context(self._copies.activate(0))
            return result

        execution.submit = submit
        with ranks.alone(), contextlib.ExitStack() as active:
            active.enter_context(self._copies.activate(0))
            return call()

    def _run_threads(self, threads: list[_ReplicaThread]) -> list[Any]:
        replies: list[Any] = [None] * len(threads)
        try:
            while True:
                requests = []
                for index, (thread, reply) in enumerate(zip(threads, replies, strict=True)):
                    with self._copies.activate(index):
                        requests.append(thread.resume(reply))
                    if requests[-1].kind == "raise":
                        raise requests[-1].payload
                kinds, payloads = zip(*requests, strict=True)
                if len(set(kinds)) > 1:
                    raise RuntimeError(
                        "Every replica must make the same collective calls in the same order, but "
                        f"they have reached {list(kinds)}."
                    )
                if kinds[0] == "return":
                    return list(payloads)
                replies = self._serve_threads(kinds[0], payloads)
        except KeyboardInterrupt:
            threads.clear()  # One may still be running, and cannot be resumed.
            raise
        finally:
            for thread in threads:
                while not thread.is_finished:
                    thread.resume(_Abandoned)

    def _serve_threads(self, kind: str, payloads: Sequence[Any]) -> list[Any]:
        if kind == "merge_call":
            return self._merge(payloads)
        if kind == "all_gather":
            return [list(payloads)] * len(payloads)
        return [collectives.aggregate_stacked(engine.stack(payloads, 0), "sum")] * len(payloads)

    def _merge(self, calls: Sequence[Any]) -> list[Any]:
        self._copies.publish()
        args, kwargs = regroup(self._replicas, [call[1:] for call in calls])
        with context.enter(Frame(self._replicas)):
            result = calls[0][0](*args, **kwargs)
        self._copies.load()
        return [select_replica(result, index) for index in range(len(calls))]
