"""Generates the source of programs with tapes, functions, control flow, variables and optimizers.

Every float value is a vector of 3 bounded elements, so any two can be combined. Branches and loop
counts depend on integers, so rounding cannot change them.
"""

import contextlib
import random
import re

_UNARY = (
    *("tf.tanh({0})", "tf.sin({0})", "tf.nn.sigmoid({0})", "tf.nn.softmax({0})", "-{0}"),
    *("tf.square(tf.cos({0}))", "0.5 * {0} + 0.25", "{0}[::-1]", "tf.stop_gradient({0})"),
    *("{0} - tf.reduce_mean({0})", "tf.cumsum({0}) / 3", "clip_gradient({0})", "gate({0})"),
    "tf.nn.relu({0} + 0.0123)",
)
_ALIASES = (
    *("tf.identity({0})", "tf.reshape({0}, [3])", "tf.transpose({0})", "tf.squeeze({0})"),
    *("{0}[:]", "{0}[...]", "{0} * 1", "{0} + 0", "{0} / 1", "{0} ** 1", "tf.tile({0}, [1])"),
    *("tf.concat([{0}], 0)", "tf.split({0}, 1)[0]", "tf.broadcast_to({0}, [3])"),
    *("tf.reduce_sum({0}, [])", "tf.pad({0}, [[0, 0]])", "tf.slice({0}, [0], [3])"),
    *("tf.ensure_shape({0}, [3])", "tf.expand_dims({0}, 0)[0]", "tf.roll({0}, 0, 0)"),
    *("tf.cast(tf.tanh({0}), dtype)", "tf.reverse({0}, tf.zeros([0], tf.int32))"),
)
_BINARY = (
    *("({0} + {1}) / 2", "tf.tanh({0} * {1})", "{0} - 0.5 * tf.sin({1})"),
    *("tf.where([True, False, True], {0}, {1})", "tf.add_n([{0}, {1}]) / 2"),
    *("tf.linalg.matvec(tf.tanh({0}[:, None] * {1}), {1}) / 3", "swap({0}, {1})[0]"),
)
_UPDATES = (
    *("{v}.assign(tf.tanh({x}))", "{v}.assign_add(0.1 * {x})", "{v}.assign_sub(0.1 * {x})"),
    *("{v}[1:].assign(tf.tanh({x}[:2]))", "{v}[{i} % 3].assign(0.5)"),
    "{v}.scatter_nd_add([[0], [2], [0]], 0.1 * {x})",
    "{v}.scatter_nd_update([[{i} % 3]], {x}[:1])",
)
_OPTIMIZERS = (
    *("SGD(0.1)", "SGD(0.1, momentum=0.5, nesterov=True)", "SGD(0.1, clipnorm=0.3)"),
    *("Adam(0.05, epsilon=0.1)", "RMSprop(0.05, epsilon=0.1)", "Adagrad(0.1)"),
    *("AdamW(0.05, 0.1, epsilon=0.1)", "SGD(0.1, global_clipnorm=0.3)"),
)

# The backward pass of these ops may read their input or their result: see docs/tapes.md.
_READS_RESULT = re.compile(r"tf\.(tanh|nn\.sigmoid|nn\.softmax|cast)\(|gate\(|.* \*\* 1$")

_SOURCE_WEIGHTS = "tf.constant([0.4, 0.3, -0.2, 0.1], dtype)"

_PRELUDE = """
@tf.custom_gradient
def clip_gradient(x):
    return x, lambda upstream: tf.clip_by_value(upstream, -0.3, 0.3)

@tf.custom_gradient
def swap(x, y):
    return (tf.sin(y), x / 2), lambda first, second: (first * y + second, None)

@tf.custom_gradient
def gate(x):
    def backward(upstream, variables):
        return 2 * upstream, [upstream * x]
    return tf.tanh(x * gain), backward
"""


def run_source(tf, source: str):
    namespace = {"tf": tf}
    exec(_PRELUDE + source, namespace)
    return namespace["results"]


class ProgramGenerator:
    def __init__(self, seed, uses_keras_2: bool = False) -> None:
        self.random = random.Random(seed)
        self.uses_keras_2 = uses_keras_2
        self.lines, self.indent, self.name_count = [], 0, 0
        self.values, self.integers, self.outputs = ["x0", "x1"], ["n", "m"], []
        self.variables = ["v0", "v1", "frozen"]
        self.is_compiled = self.random.random() < 0.6
        self.is_scaled = self.random.random() < 0.4
        # TensorFlow's graphs give zeros, not None, for what a branch, loop or function ignores.
        self.has_subgraph = False
        self.tape_depth = self.subgraph_depth = 0
        self.allows_updates = True
        self.watches_variables = True
        self.expressions, self.ambiguous_sources, self.subgraph_results = {}, set(), []
        # Keras on TensorFlow rounds an optimizer's hyperparameters to float32.
        self.has_rounded_hyperparameters = False
        self.has_late_watch = False

    def generate(self) -> str:
        dtype = self.random.choice(["float32"] * 3 + ["float64"])
        self.emit(f"dtype = tf.{dtype}")
        for name in (*self.variables, "gain"):
            trainable = name != "frozen"
            self.emit(f"{name} = tf.Variable({self.sample_vector()}, {trainable}, dtype=dtype)")
        optimizer = f"tf.keras.optimizers.{self.random.choice(_OPTIMIZERS)}"
        self.has_rounded_hyperparameters = dtype == "float64" and "SGD" not in optimizer
        if self.is_scaled:
            options = "initial_scale=64.0, dynamic_growth_steps=2"
            optimizer = f"tf.keras.mixed_precision.LossScaleOptimizer({optimizer}, {options})"
        self.emit(f"optimizer = {optimizer}")
        if self.is_scaled and self.uses_keras_2:
            self.emit("optimizer.inner_optimizer.build([v0, v1])")
        else:
            self.emit("optimizer.build([v0, v1])")
        if self.is_compiled:
            self.emit("@tf.function(autograph=False)")
        with self.block("def step(x0, x1, n, m):", is_scope=False):
            self.emit_statements(self.random.randint(2, 5))
            self.emit_tape()
            self.emit(f"return [{', '.join([*self.values[-3:], *self.outputs])}]")
        self.emit_calls()
        return "\n".join(self.lines)

    def emit_calls(self) -> None:
        self.emit("results = []")
        has_checkpoint = self.random.random() < 0.2
        for index in range(3):
            vectors = [f"tf.constant({self.sample_vector()}, dtype)" for _ in range(2)]
            counts = [f"tf.constant({self.random.randint(0, 3)})" for _ in range(2)]
            self.emit(f"results.append(step({', '.join(vectors + counts)}))")
            self.emit("results.append([x.numpy() for x in (v0, v1, frozen)])")
            if has_checkpoint and index == 0:
                self.emit("import tempfile")
                self.emit("directory = tempfile.TemporaryDirectory()")
                members = ["a=[v0]", "b={'c': frozen}", "optimizer=optimizer", "d=(v0, v1)"]
                members = self.random.sample(members, self.random.randint(1, 4))
                self.emit(
                    f"path = tf.train.Checkpoint({', '.join(members)}).save(directory.name + '/c')"
                )
            elif has_checkpoint and index == 1:
                members = self.random.sample(members, self.random.randint(1, len(members)))
                self.emit(
                    f"tf.train.Checkpoint({', '.join(members)}).restore(path).expect_partial()"
                )
                self.emit("directory.cleanup()")

    def emit(self, line: str) -> None:
        self.lines.append("    " * self.indent + line)

    def create_name(self, prefix: str) -> str:
        self.name_count += 1
        return f"{prefix}{self.name_count}"

    def define(self, expression: str) -> str:
        name = self.create_name("t")
        self.emit(f"{name} = {expression}")
        self.values.append(name)
        self.expressions[name] = expression
        return name

    def sample_vector(self) -> list[float]:
        return [round(self.random.uniform(-1, 1), 3) for _ in range(3)]

    def choose_tensor(self) -> str:
        return self.random.choice(self.values[-3:] if self.random.random() < 0.6 else self.values)

    def choose_operand(self) -> str:
        is_variable = self.random.random() < 0.25
        return self.random.choice(self.variables) if is_variable else self.choose_tensor()

    def choose_integer(self) -> str:
        if self.random.random() < 0.25:
            return f"tf.constant({self.random.randint(0, 3)})"
        return self.random.choice(self.integers)

    @contextlib.contextmanager
    def block(self, header: str, is_scope: bool = True, values=(), integers=(), is_pure=False):
        """A scope is a function, whose values are not visible afterwards."""
        self.emit(header)
        saved = self.values, self.integers, self.allows_updates
        if is_scope:
            self.values, self.integers = [*self.values, *values], [*self.integers, *integers]
            self.allows_updates = self.allows_updates and not is_pure
            self.has_subgraph = True
        self.indent += 1
        self.subgraph_depth += is_scope
        yield
        self.indent -= 1
        self.subgraph_depth -= is_scope
        if is_scope:
            self.values, self.integers, self.allows_updates = saved

    def emit_statements(self, count: int) -> None:
        simple = [self.emit_op] * 5 + [self.emit_alias] * 2 + [self.emit_duplicate]
        simple += [self.emit_update] * self.allows_updates
        nested = [self.emit_cond, self.emit_switch, self.emit_while, self.emit_scan]
        nested += [self.emit_function, self.emit_tensor_array, self.emit_tape, self.emit_tape]
        for _ in range(count):
            nests = self.indent < 4 and self.random.random() < 0.45 / self.indent
            emit = self.random.choice(nested if nests and self.watches_variables else simple)
            emit()
            if emit in nested and emit != self.emit_tape:
                # In TensorFlow, a subgraph's result is on a tape if any of its inputs is.
                is_direct = emit in (self.emit_cond, self.emit_switch, self.emit_function)
                if is_direct and self.subgraph_depth == 0:
                    self.subgraph_results.append(self.values[-1])
                self.define(f"0.9 * {self.values.pop()} + 0.1 * v0")

    def emit_op(self) -> None:
        template = self.random.choice(self.random.choice([_UNARY, _BINARY]))
        # TensorFlow fails an assertion for a gradient function's closure in a branch.
        if template.startswith(("gate", "swap")) and self.subgraph_depth:
            template = _UNARY[0]
        takes_tensors = template.startswith(("clip_gradient", "swap", "gate"))
        choose = self.choose_tensor if takes_tensors else self.choose_operand
        self.define(template.format(choose(), choose()))

    def emit_alias(self) -> None:
        if self.random.random() < 0.15:
            self.define(f"{self.random.choice(self.variables)}.read_value()")
        else:
            self.define(self.random.choice(_ALIASES).format(self.choose_operand()))

    def emit_duplicate(self) -> None:
        expression = self.random.choice(_UNARY[:5]).format(self.choose_operand())
        self.define(f"{self.define(expression)} * 0.3 - tf.sin({self.define(expression)})")

    def emit_update(self) -> None:
        variable, template = self.random.choice(self.variables), self.random.choice(_UPDATES)
        self.emit(template.format(v=variable, x=self.choose_tensor(), i=self.choose_integer()))

    def emit_body(self, prefix: str, parameters: str, result: str = "{}", **options) -> str:
        name = self.create_name(prefix)
        with self.block(f"def {name}({parameters}):", **options):
            self.emit_statements(self.random.randint(1, 3))
            self.emit("return " + result.format(self.define(f"tf.tanh({self.choose_tensor()})")))
        return name

    def emit_cond(self) -> None:
        branches = ", ".join(self.emit_body("branch", "") for _ in range(2))
        self.define(f"tf.cond({self.choose_integer()} > 1, {branches})")

    def emit_switch(self) -> None:
        first, second, third = (self.emit_body("branch", "") for _ in range(3))
        index = f"tf.identity({self.choose_integer()})"  # An eager loop's index may be an `int`.
        self.define(
            self.random.choice(
                [
                    f"tf.switch_case({index} - 1, [{first}, {second}, {third}])",
                    f"tf.switch_case({index}, {{1: {first}, 0: {second}}}, {third})",
                    f"tf.case([({index} > 2, {first}), ({index} > 0, {second})], {third})",
                ]
            )
        )

    def emit_while(self) -> None:
        index, state = self.create_name("i"), self.create_name("state")
        body = self.emit_body(
            "body", f"{index}, {state}", f"{index} + 1, {{}}", values=[state], integers=[index]
        )
        options = self.random.choice(["", "", ", maximum_iterations=2", ", maximum_iterations=5"])
        condition = f"lambda i, _: i < {self.choose_integer()}"
        # TensorFlow orders the updates of a variable only within one iteration otherwise.
        self.define(
            f"tf.while_loop({condition}, {body}, (0, tf.identity({self.choose_tensor()})), "
            f"parallel_iterations=1{options})[1] * 0.9"
        )

    def emit_scan(self) -> None:
        carry, row = self.create_name("carry"), self.create_name("row")
        rows = f"tf.stack([{self.choose_tensor()}, {self.choose_tensor()}] * 5)"
        rows += f"[:{self.random.choice([1, 2, 3, 10])}]"
        op = self.random.choice(["map_fn", "scan", "scan", "foldl", "foldr"])
        parameters = [row] if op == "map_fn" else [carry, row]
        body = self.emit_body("body", ", ".join(parameters), values=parameters, is_pure=True)
        options = "" if op == "map_fn" else self.random.choice(["", f", {self.choose_tensor()}"])
        options += self.random.choice(["", ", reverse=True"]) if op == "scan" else ""
        call = f"tf.{op}({body}, {rows}{options})"
        self.define(
            f"{call} * 0.9" if "fold" in op else f"tf.reduce_mean(tf.cumsum({call}), 0) / 4"
        )

    def emit_function(self) -> None:
        parameter = self.create_name("argument")
        body = self.emit_body("function", parameter, values=[parameter])
        self.define(f"tf.function({body}, autograph=False)({self.choose_tensor()})")

    def emit_tensor_array(self) -> None:
        self.has_subgraph = True
        array = self.create_name("array")
        is_dynamic = self.random.random() < 0.25
        options = self.random.choice(["", ", element_shape=[3]"])
        self.emit(
            f"{array} = tf.TensorArray(dtype, {0 if is_dynamic else 4}, {is_dynamic}, False"
            f"{options}).write(0, {self.choose_tensor()})"
        )
        for _ in range(self.random.randint(1, 3)):
            index, first, second = self.choose_integer(), self.choose_tensor(), self.choose_tensor()
            if is_dynamic:
                first_write = f"{array}.write({array}.size(), {first})"
                loop_index = "a.size()"
            else:
                first_write, loop_index = f"{array}.write({index} % 4, {first})", "i + 1"
            loop_body = f"lambda i, a: (i + 1, a.write({loop_index}, tf.tanh(a.read(i) * {first})))"
            updates = [
                first_write,
                f"tf.cond({self.choose_integer()} > 1, lambda: {first_write}, lambda: {array})",
                f"tf.cond({index} > 0, lambda: {first_write}, lambda: {array}.write(0, {second}))",
                f"tf.while_loop(lambda i, _: i < {index} % 4, {loop_body}, (0, {array}))[1]",
            ]
            self.emit(f"{array} = {self.random.choice(updates)}")
        reads = [f"tf.reduce_mean(tf.cumsum({array}.stack()), 0) / 2", f"{array}.read(0) * 0.9"]
        reads += [f"{array}.read({self.choose_integer()} % {array}.size()) * 0.9"]
        self.define(self.random.choice(reads))

    def emit_tape(self) -> None:
        tape, is_persistent = self.create_name("tape"), self.random.random() < 0.5
        watches_all = self.random.random() < 0.85
        trains = self.tape_depth == self.subgraph_depth == 0 and self.random.random() < 0.4
        self.tape_depth += 1
        first_index = len(self.values)
        header = f"with tf.GradientTape({is_persistent}, {watches_all or trains}) as {tape}:"
        watched_variables_before = self.watches_variables
        self.watches_variables &= watches_all or trains
        with self.block(header, is_scope=False):
            watched = [self.choose_operand() for _ in range(self.random.randint(0, 2))]
            self.emit(f"{tape}.watch([{', '.join(watched)}])")
            self.emit_statements(self.random.randint(1, 3))
            if self.random.random() < 0.25:
                with self.block(f"with {tape}.stop_recording():", is_scope=False):
                    self.random.choice([self.emit_op, self.emit_alias])()
            if self.random.random() < 0.2:
                # A new tensor, since uses before `watch` differ: see docs/tapes.md.
                watched.append(self.define(f"tf.identity({self.choose_tensor()})"))
                self.emit(f"{tape}.watch({watched[-1]})")
                self.has_late_watch = True
            self.emit_statements(self.random.randint(0, 2))
            terms = [f"{x} * {self.random.choice([0.1, 0.2, -0.3])}" for x in self.values[-5:]]
            terms += [f"{self.choose_tensor()} * {variable}" for variable in ("v0", "v1")]
            target = self.define(f"tf.sin({' + '.join(terms)})")
            if trains:
                self.emit_loss(target)
        self.tape_depth -= 1
        self.watches_variables = watched_variables_before
        if trains:
            self.emit_optimizer_step(tape)
        for _ in range(self.random.randint(1, 2) if is_persistent else not trains):
            self.emit_gradient(tape, target, watched, is_persistent)
        if self.tape_depth:
            self.ambiguous_sources.update(
                x for x in self.values[first_index:] if _READS_RESULT.match(self.expressions[x])
            )

    def emit_loss(self, target: str) -> None:
        loss = f"tf.reduce_sum({target})"
        if self.is_scaled:
            scale = "get_scaled_loss" if self.uses_keras_2 else "scale_loss"
            loss = f"optimizer.{scale}(tf.cast({loss}, tf.float32))"
        self.emit(f"loss = {loss}")

    def emit_optimizer_step(self, tape: str) -> None:
        self.emit(f"gradients = {tape}.gradient(loss, [v0, v1])")
        if self.is_scaled and self.uses_keras_2:
            self.emit("gradients = optimizer.get_unscaled_gradients(gradients)")
        transforms = ["gradients", "tf.clip_by_global_norm(gradients, 0.5)[0]"]
        transforms += ["[tf.clip_by_value(x, -20, 0.5) for x in gradients]"]
        self.emit(f"optimizer.apply_gradients(zip({self.random.choice(transforms)}, [v0, v1]))")

    def emit_gradient(
        self, tape: str, target: str, watched: list[str], is_persistent: bool
    ) -> None:
        def choose_source() -> str:
            tensors = [x for x in watched + self.values[-6:] if x not in self.ambiguous_sources]
            tensors += self.subgraph_results[-1:] if self.tape_depth == 0 else []
            return self.random.choice([*tensors, *self.variables, "gain"])

        kind = self.random.random()
        if kind < 0.15 and is_persistent and not self.has_subgraph:
            jacobian = f"{tape}.jacobian({target}, {choose_source()}, 'zero')"
            self.define(f"tf.tanh(tf.linalg.matvec({jacobian}, {self.choose_tensor()}))")
            return
        source_names = [choose_source() for _ in range(4)]
        other = self.choose_tensor()
        choices = [(target, None), (target, other)]
        targets, seeds = self.random.choice([*choices, (f"[{target}, {other}]", None)])
        if targets != target and other in source_names:
            # TensorFlow drops the seed of an unwatched target that a recorded op has read.
            copy = self.define(f"tf.identity({other})")
            targets = f"[{target}, {copy}]"
            source_names = [copy if x == other else x for x in source_names]
        sources = f"[{', '.join(source_names)}]"
        if kind < 0.5 and self.subgraph_depth == 0 and not self.has_subgraph:
            self.outputs.append(self.create_name("gradients"))
            self.emit(f"{self.outputs[-1]} = {tape}.gradient({targets}, {sources}, {seeds})")
            return
        gradients = f"{tape}.gradient({targets}, {sources}, {seeds}, 'zero')"
        name = self.define(f"tf.tanh(tf.linalg.matvec({gradients}, {_SOURCE_WEIGHTS}, True))")
        if self.subgraph_depth == 0:
            self.outputs.append(name)
        if self.tape_depth:  # TensorFlow records even a constant gradient on an enclosing tape.
            self.define(f"0.9 * {self.values.pop()} + 0.1 * v0")
