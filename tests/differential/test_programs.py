"""Generated programs with tapes, functions, control flow, variables, optimizers and checkpoints."""

import contextlib
import itertools

from outcomes import Raised
from programs import ProgramGenerator, run_source
from runner import judge_outcomes

# A program chains hundreds of ops.
TOLERANCE = 8
# The ratio of the two dtypes' epsilons.
FLOAT32_TO_FLOAT64 = 2**29
# float32 represents these hyperparameters exactly.
EXACT_OPTIMIZERS = (
    "SGD(0.125, momentum=0.75)",
    "Adam(0.125, 0.75, 0.875, 0.125)",
    "AdamW(0.125, 0.25, 0.75, 0.875, 0.125)",
    "Adamax(0.125, 0.75, 0.875, 0.125)",
    "Adagrad(0.125, 0.25, 0.125)",
    "RMSprop(0.125, 0.75, 0.5, 0.125)",
    "Ftrl(0.125, initial_accumulator_value=0.25)",
)


def check_programs(runner, seed, count, uses_keras_2):
    failures = []
    for index in range(count):
        generator = ProgramGenerator(f"{seed} {index} {uses_keras_2}", uses_keras_2)
        source = generator.generate()
        tolerance = TOLERANCE * (FLOAT32_TO_FLOAT64 if generator.has_rounded_hyperparameters else 1)
        actual, expected = runner.run(run_source, source)
        if isinstance(expected, Raised):
            # TensorFlow fails an internal assertion in the gradient of some nested branches.
            assert expected.class_name == "AssertionError", f"{source}\n{expected}"
        elif isinstance(actual, Raised) and "depends on nothing that the tape" in actual.message:
            assert generator.subgraph_results, f"{source}\n{actual}"
        elif isinstance(actual, Raised) and "was used before `watch`" in actual.message:
            assert generator.has_late_watch, f"{source}\n{actual}"
        elif mismatch := judge_outcomes(None, actual, expected, tolerance):
            failures.append(f"{source}\n{mismatch}")
    assert not failures, f"{len(failures)} of {count} differ:\n{min(failures, key=len)}"


def test_programs_match_keras_3(runner, seed, is_full):
    check_programs(runner, seed, 600 if is_full else 3, uses_keras_2=False)


def test_programs_match_keras_2(keras_2_runner, seed, is_full, monkeypatch):
    monkeypatch.setattr("keras_demitasse.src.compat.keras_2.dialect._is_selected", True)
    check_programs(keras_2_runner, seed, 200 if is_full else 1, uses_keras_2=True)


def test_float64_updates_match_if_hyperparameters_are_not_rounded(runner):
    def train(tf, constructor):
        variable = tf.Variable([1.0, -0.7], dtype=tf.float64)
        optimizer = eval(f"tf.keras.optimizers.{constructor}")
        for _ in range(3):
            optimizer.apply_gradients([(tf.sin(variable), variable)])
        return variable.numpy()

    runner.check_batch(train, [(constructor,) for constructor in EXACT_OPTIMIZERS])


def test_parameter_is_distinct_from_the_captured_tensor_that_is_passed(runner):
    def differentiate(tf, is_compiled, has_outer_tape):
        def step(x):
            def inner(parameter):
                with tf.GradientTape() as tape:
                    tape.watch(parameter)
                    y = parameter * x
                return tape.gradient(y, parameter)

            with tf.GradientTape() if has_outer_tape else contextlib.nullcontext() as outer:
                if has_outer_tape:
                    outer.watch(x)
                return tf.function(inner, autograph=False)(x)

        return (tf.function(step, autograph=False) if is_compiled else step)(tf.constant(3.0))

    runner.check_batch(differentiate, list(itertools.product([False, True], repeat=2)))
