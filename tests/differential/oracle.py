"""Real TensorFlow, in a subprocess that lives as long as the test session."""

import os
import pickle
import re
import signal
import subprocess
import sys
import warnings
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, Pipe

import cloudpickle

from outcomes import Raised, capture_outcome

CRASHED = Raised("Crash", "TensorFlow terminated its process or timed out.")
_TIMEOUT_SECONDS = 300
# Matched against the pickled request, in which \x8c\x03 starts a string of 3 characters.
_FORBIDDEN = re.compile(
    rb"distribute(?![a-z])|tf\.tpu|\x8c\x03tpu|[Rr]esolver|get_file|load_data(?![a-z])|https?://"
)


class Oracle:
    def __init__(self, use_keras_2: bool = False) -> None:
        self._connection, remote = Pipe()
        environment = os.environ | {
            "KERAS_BACKEND": "tensorflow",
            "TF_USE_LEGACY_KERAS": str(int(use_keras_2)),
            "TF_CPP_MIN_LOG_LEVEL": "3",
            "TF_ENABLE_ONEDNN_OPTS": "0",
            "TF_NUM_INTRAOP_THREADS": "1",
            "CUDA_VISIBLE_DEVICES": "",
        }
        self._process = subprocess.Popen(
            [sys.executable, __file__, str(remote.fileno())],
            env=environment,
            pass_fds=[remote.fileno()],
        )
        remote.close()

    def run(self, function, *arguments):
        """The outcome of `function(tf, *arguments)` on TensorFlow."""
        [outcome] = self.run_batch(function, [arguments])
        return outcome

    def run_batch(self, function, argument_tuples: Sequence[tuple]) -> Iterator:
        """Starts the calls at once, and yields their outcomes. The caller must consume them all."""
        self._send_request(function, argument_tuples)
        return self._receive_outcomes(function, argument_tuples)

    def close(self) -> None:
        self._connection.close()
        self._process.wait()

    def _send_request(self, function, argument_tuples) -> None:
        # By value, so that the oracle does not import test modules, and their code is checked.
        for name, module in list(sys.modules.items()):
            if name.startswith("test_"):
                cloudpickle.register_pickle_by_value(module)
        request = cloudpickle.dumps((function, argument_tuples))
        if match := _FORBIDDEN.search(request):
            raise ValueError(f"The oracle must not run code that names {match[0]!r}.")
        self._connection.send_bytes(request)

    def _receive_outcomes(self, function, argument_tuples) -> Iterator:
        for index in range(len(argument_tuples)):
            outcome = self._connection.recv()
            if isinstance(outcome, Raised) and outcome == CRASHED:
                self._send_request(function, argument_tuples[index + 1 :])
            yield outcome


def _reject_network_access(event: str, arguments: tuple) -> None:
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise PermissionError(f"The oracle must not use the network: {event}{arguments}")


def _serve_requests(tf, connection: Connection) -> None:
    while True:
        try:
            request = connection.recv_bytes()
        except (EOFError, ConnectionError):
            return
        function, argument_tuples = pickle.loads(request)
        for arguments in argument_tuples:
            signal.alarm(_TIMEOUT_SECONDS)
            outcome = capture_outcome(tf, function, *arguments)
            signal.alarm(0)
            connection.send(outcome)


def main(descriptor: int) -> None:
    """Serves from a forked child, so that a crash does not cost another import of TensorFlow."""
    import tensorflow as tf

    warnings.simplefilter("ignore")
    tf.get_logger().setLevel("ERROR")
    sys.addaudithook(_reject_network_access)
    connection = Connection(descriptor)
    while child_id := os.fork():
        if not os.WIFSIGNALED(os.waitpid(child_id, 0)[1]):
            os._exit(0)
        connection.send(CRASHED)
    _serve_requests(tf, connection)
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]))
