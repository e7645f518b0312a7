"""Programs that draw random samples, each with the pattern of equal samples that TensorFlow gives.

`tests/differential/test_random.py` checks the patterns against TensorFlow itself.
"""

import numpy as np

# By name: a function of `tf`, and its pattern.
PROGRAMS = {}
# These need TensorFlow's input pipelines or strings.
PIPELINE_PROGRAMS = {}


def expect(pattern, programs=PROGRAMS):
    def register(program):
        programs[program.__name__] = program, pattern
        return program

    return register


def compute_pattern(tf, program):
    """Gives equal samples one letter, in order of first occurrence: [x, y, x] gives "aba"."""
    tf.keras.utils.set_random_seed(7)
    keys = [np.asarray(sample).tobytes() for sample in program(tf)]
    return "".join(chr(ord("a") + list(dict.fromkeys(keys)).index(key)) for key in keys)


def draw(tf, seed=None, size=4):
    return tf.random.uniform([size], seed=seed)


@expect("abcdecaebd")
def eager_ops_restart_with_the_seed(tf):
    samples = [draw(tf), draw(tf), draw(tf, 1), draw(tf, 1), draw(tf, 2)]
    tf.random.set_seed(7)
    return [*samples, draw(tf, 1), draw(tf), draw(tf, 2), draw(tf), draw(tf, 1)]


@expect("aba")
def eager_kernels_have_separate_streams(tf):
    samples = [draw(tf, 1), draw(tf, 1)]
    tf.random.set_seed(7)
    tf.random.normal([4], seed=1)
    tf.random.uniform([4], 0, 5, tf.int32, seed=1)
    tf.random.uniform([4], dtype=tf.float64, seed=1)
    return [*samples, draw(tf, 1)]


@expect("abac")
def streams_advance_by_the_sample_count(tf):
    samples = [draw(tf, 1), draw(tf, 1)]
    tf.random.set_seed(7)
    return [*samples, draw(tf, 1, 8)[:4], draw(tf, 1)]


@expect("aabb")
def eager_shuffles_of_two_dtypes_are_paired(tf):
    rows = [tf.cast(tf.range(32), dtype) for dtype in (tf.int32, tf.float32) * 2]
    return [tf.cast(tf.random.shuffle(x, seed=1), tf.int32) for x in rows]


@expect("aabbcdc")
def functions_do_not_share_eager_streams(tf):
    seeded, unseeded = tf.function(lambda: draw(tf, 1)), tf.function(lambda: draw(tf))
    return [draw(tf, 1), seeded(), seeded(), draw(tf, 1), unseeded(), draw(tf), draw(tf, 0)]


@expect("ababcdcd")
def unseeded_ops_are_numbered_in_each_function(tf):
    first, second = (tf.function(lambda: [draw(tf), draw(tf)]) for _ in range(2))
    return [*first(), *second(), *first(), *second()]


@expect("aaaabbccbb")
def ops_with_one_seed_are_paired(tf):
    first, second = (tf.function(lambda: [draw(tf, 1), draw(tf, 1)]) for _ in range(2))
    return [*first(), *second(), *first(), *first(), *second()]


@expect("abcdabcdabef")
def a_function_restarts_with_the_seed_of_its_trace(tf):
    first, second = (tf.function(lambda: [draw(tf, 1), draw(tf)]) for _ in range(2))
    samples = [*first(), *first()]
    tf.random.set_seed(7)
    samples += [*first(), *first()]
    tf.random.set_seed(8)
    return [*samples, *first(), *second()]


@expect("aabb")
def each_shape_has_its_streams(tf):
    function = tf.function(lambda x: draw(tf, 1))
    return [function(tf.zeros([size])) for size in (1, 2, 1, 2)]


@expect("aab")
def each_python_argument_has_its_streams(tf):
    function = tf.function(lambda x: draw(tf))
    return [function(1), function(2), function(1)]


@expect("abc")
def an_input_signature_has_one_graph(tf):
    function = tf.function(lambda x: draw(tf, 1), input_signature=[tf.TensorSpec([None])])
    return [function(tf.zeros([size])) for size in (1, 2, 1)]


@expect("aabcbd")
def reduced_retracing_has_two_graphs(tf):
    function = tf.function(lambda x: draw(tf, 1), reduce_retracing=True)
    return [function(tf.zeros([size])) for size in (1, 2, 3, 4, 1, 2)]


@expect("aabb")
def each_object_has_its_streams(tf):
    class Noise(tf.Module):
        @tf.function
        def __call__(self):
            return draw(tf, 1)

    first, second = Noise(), Noise()
    return [first(), second(), first(), second()]


@expect("aaabbbab")
def each_nested_call_has_its_streams(tf):
    inner = tf.function(lambda: draw(tf, 1))
    outer = tf.function(lambda: [inner(), inner(), draw(tf, 1)])
    return [*outer(), *outer(), inner(), inner()]


@expect("aaabcccdac")
def nested_functions_number_their_own_ops(tf):
    inner = tf.function(lambda: draw(tf))
    outer = tf.function(lambda: [draw(tf), inner(), inner(), draw(tf)])
    return [*outer(), *outer(), inner(), inner()]


@expect("aaabbbccc")
def compiled_callees_of_a_branching_function_are_paired(tf):
    inner = tf.function(lambda: draw(tf, 1))

    @tf.function
    def outer(x):
        if x > 0:
            x = x + 1
        return inner(), inner(), draw(tf, 1)

    return [sample for x in (1, -1, 1) for sample in outer(tf.constant(x))]


@expect("aaabacccdc")
def python_loops_are_unrolled(tf):
    @tf.function
    def function():
        samples = []
        for seed in (1, 1, 1, None, None):
            samples.append(draw(tf, seed))
        return samples

    return [*function(), *function()]


def stack_pairs(tf, loop, *args):
    """Calls twice a function in which `loop` writes 2 iterations of 2 samples to an array."""

    @tf.function
    def function(*args):
        return loop(tf.TensorArray(tf.float32, 4), *args).stack()

    return [*function(*args), *function(*args)]


@expect("aabbccdd")
def a_loop_over_a_tensor_advances(tf):
    def loop(array):
        for i in tf.range(2):
            for j in range(2):
                array = array.write(2 * i + j, draw(tf, 1))
        return array

    return stack_pairs(tf, loop)


@expect("aabbccdd")
def a_loop_over_the_range_of_a_tensor_advances(tf):
    inner = tf.function(lambda: draw(tf))

    def loop(array, count):
        for i in range(count):
            for j in range(2):
                array = array.write(2 * i + j, inner())
        return array

    return stack_pairs(tf, loop, tf.constant(2))


@expect("aabbccdd")
def a_while_statement_on_a_tensor_advances(tf):
    def loop(array, index):
        while index < 4:
            for _ in range(2):
                array = array.write(index, draw(tf, 1))
                index += 1
        return array

    return stack_pairs(tf, loop, tf.constant(0))


@expect("ababcdcd")
def graph_loops_in_a_python_loop_are_paired(tf):
    def loop(array):
        for j in range(2):
            for i in tf.range(2):
                array = array.write(2 * j + i, draw(tf, 1))
        return array

    return stack_pairs(tf, loop)


@expect("abbcddabb")
def while_loop_advances(tf):
    def advance(index, previous, first, second):
        return index + 1, first, draw(tf, 1), draw(tf, 1)

    @tf.function
    def function(count):
        state = [0, *[tf.zeros([4])] * 3]
        return tf.while_loop(lambda i, *_: i < count, advance, state, parallel_iterations=1)[1:]

    return [*function(tf.constant(2)), *function(tf.constant(2)), *function(2)]


@expect("abcdefghijabcdefghijab")
def map_fn_advances(tf):
    @tf.function
    def function(x):
        rows = [tf.map_fn(lambda row: row + draw(tf, 1), x, parallel_iterations=1) for _ in "ab"]
        return tf.concat(rows, 0)

    return [*function(tf.zeros([10, 4])), *function(tf.zeros([2, 4]))[:2]]


@expect("aaabbccdbe")
def a_branch_advances_only_when_it_runs(tf):
    @tf.function
    def function(predicate):
        return tf.cond(predicate, lambda: draw(tf, 1), lambda: draw(tf, 1) * 1), draw(tf, 1)

    return [x for p in (True, False, True, True, False) for x in function(tf.constant(p))]


@expect("aaaabbbcccddbee")
def an_if_statement_advances_only_when_it_runs(tf):
    @tf.function
    def function(predicate):
        if predicate:  # noqa: SIM108
            sample = draw(tf, 1)
        else:
            sample = draw(tf, 1)
        return sample, draw(tf, 1), draw(tf, 1)

    return [x for p in (True, False, True, True, False) for x in function(tf.constant(p))]


@expect("aabb")
def ops_are_paired_under_a_tape(tf):
    function, x = tf.function(lambda x: [x * draw(tf, 1), x * draw(tf, 1)]), tf.ones([4])
    with tf.GradientTape() as tape:
        tape.watch(x)
        return [*function(x), *function(x)]


@expect("abc")
def functions_that_run_eagerly_use_eager_streams(tf):
    tf.config.run_functions_eagerly(True)
    try:
        return [*tf.function(lambda: [draw(tf, 1), draw(tf, 1)])(), draw(tf, 1)]
    finally:
        tf.config.run_functions_eagerly(False)


@expect("abcccdeeefg")
def set_seed_in_a_function_restarts_nothing(tf):
    @tf.function
    def function():
        tf.random.set_seed(3)
        first = draw(tf)
        tf.random.set_seed(3)
        return first, draw(tf), draw(tf, 1), draw(tf, 1)

    return [draw(tf, 1), *function(), *function(), draw(tf, 1), draw(tf, 1)]


@expect("aabbcc")
def seeds_are_reduced_to_31_bits(tf):
    return tf.function(lambda: [draw(tf, x) for x in (1, 2**31, -1, 2**31 - 2, 0, None)])()


def build_noise_model(tf, seed, **options):
    class Noise(tf.keras.layers.Layer):
        def call(self, x):
            return x + draw(tf, seed)

    inputs, shared = tf.keras.Input([4]), Noise()
    model = tf.keras.Model(inputs, [shared(inputs), shared(inputs), Noise()(inputs)])
    model.compile(**options)
    return model


@expect("aaabbb")
def layers_with_one_seed_are_paired_in_a_step(tf):
    model, x = build_noise_model(tf, 1), np.zeros((1, 4), "float32")
    return [*model.predict_on_batch(x), *model.predict_on_batch(x)]


@expect("abcdef")
def unseeded_layers_differ_in_a_step(tf):
    model, x = build_noise_model(tf, None), np.zeros((1, 4), "float32")
    return [*model.predict_on_batch(x), *model.predict_on_batch(x)]


@expect("abcdef")
def an_eager_step_uses_eager_streams(tf):
    model, x = build_noise_model(tf, 1, run_eagerly=True), np.zeros((1, 4), "float32")
    return [*model.predict_on_batch(x), *model.predict_on_batch(x)]


@expect("aabbcc")
def ops_are_paired_in_a_train_step(tf):
    samples = tf.Variable(tf.zeros([6, 4]))

    class Recorder(tf.keras.Model):
        def call(self, x):
            return x

        def train_step(self, data):
            samples.assign(tf.concat([samples[2:], [draw(tf, 1)], [draw(tf, 1)]], 0))
            return {"loss": tf.constant(0.0)}

    model = Recorder()
    model.compile()
    model.fit(np.zeros((3, 1), "float32"), batch_size=1, verbose=0)
    return samples.numpy()


@expect("abcd")
def a_recurrent_cell_advances(tf):
    class Cell(tf.keras.layers.Layer):
        state_size = 4

        def call(self, x, states):
            return x + draw(tf, 1), states

    layer, x = tf.keras.layers.RNN(Cell(), return_sequences=True), tf.zeros([1, 4, 4])
    layer(x)
    return tf.function(layer)(x)[0]


@expect("ababcdeaafaa")
def generators_with_one_state_are_paired(tf):
    cls = tf.random.Generator
    first, second = cls.from_seed(1), cls.from_seed(1)
    samples = tf.function(lambda: [first.normal([4]), first.normal([4])])()
    first.reset_from_seed(1)
    generators = [second, second, *(cls.from_seed(1 + 2**bits) for bits in (32, 64, 128))]
    generators += [cls.from_seed([1, 0, 0]), cls.from_state([1, 0, 0], "philox")]
    generators += [cls.from_seed([1]), cls(copy_from=first), first]
    return samples + [generator.normal([4]) for generator in generators]


@expect("abcabc")
def split_generators_repeat(tf):
    parents = [tf.random.Generator.from_seed(1) for _ in range(2)]
    return [x.normal([4]) for parent in parents for x in [*parent.split(2), parent]]


@expect("aabbcdeda")
def stateless_seeds_have_64_bits(tf):
    seeds = [tf.constant([x, 2], dtype) for x in (1, -1) for dtype in (tf.int32, tf.int64)]
    seeds += [np.array([2**32 - 1, 2]), np.array([2**32 + 1, 2]), [2, 1], [2**32 + 1, 2]]
    samples = [tf.random.stateless_normal([4], seed) for seed in seeds]
    return [*samples, tf.random.stateless_normal([8], [1, 2])[:4]]


@expect("aabb", PIPELINE_PROGRAMS)
def strings_and_labels_are_shuffled_in_pairs(tf):
    names, labels = [str(i) for i in range(32)], tf.range(32)
    shuffled = [tf.random.shuffle(x, seed=1) for x in (names, labels) * 2]
    return [x.numpy().astype(int) for x in shuffled]


@expect("aabb", PIPELINE_PROGRAMS)
def a_loop_over_a_dataset_advances(tf):
    inner = tf.function(lambda: draw(tf))

    def loop(array, dataset):
        for i in dataset:
            for j in range(2):
                array = array.write(2 * i + j, inner())
        return array

    return stack_pairs(tf, loop, tf.data.Dataset.from_tensor_slices([0, 1]))[:4]


@expect("aabb", PIPELINE_PROGRAMS)
def ops_that_tensorflow_computes_are_paired(tf):
    def sample(labels):
        return tf.random.uniform_candidate_sampler(labels, 1, 8, True, 1000, seed=1)[0]

    function, labels = tf.function(lambda x: [sample(x), sample(x)]), tf.constant([[1]], tf.int64)
    return [*function(labels), *function(labels)]


def read_epochs(tf, create_sampler):
    """Two epochs of two elements, each with the samples of two samplers that have one seed."""
    first, second = create_sampler(), create_sampler()
    dataset = tf.data.Dataset.range(2).map(lambda _: (first(), second()))
    return [sample for _ in range(2) for element in dataset for sample in element]


@expect("aabbccdd" * 2, PIPELINE_PROGRAMS)
def seed_generators_advance_across_epochs(tf):
    def create_sampler():
        generator = tf.keras.random.SeedGenerator(1)
        return lambda: tf.keras.random.normal([4], seed=generator)

    return read_epochs(tf, create_sampler) + read_epochs(tf, create_sampler)


@expect("aabbccdd" * 2, PIPELINE_PROGRAMS)
def layers_advance_across_epochs(tf):
    def create_sampler():
        stack = [tf.keras.layers.GaussianNoise(1.0, seed=1)]
        stack += [tf.keras.layers.RandomBrightness(0.5, (-9, 9), seed=2)]
        model, x = tf.keras.Sequential(stack), np.zeros((1, 2, 2, 3), "float32")
        model.build(x.shape)
        return lambda: model(tf.constant(x), training=True)

    return read_epochs(tf, create_sampler) + read_epochs(tf, create_sampler)


@expect("abcdabe", PIPELINE_PROGRAMS)
def a_pipeline_shares_the_state_of_a_generator(tf):
    generator = tf.random.Generator.from_seed(1)
    dataset = tf.data.Dataset.range(2).map(
        lambda _: tf.random.stateless_normal([4], generator.make_seeds(1)[:, 0])
    )
    samples = [*dataset, *dataset]
    generator.reset_from_seed(1)
    return [*samples, *dataset, generator.state.numpy()]


@expect("abcdabcd", PIPELINE_PROGRAMS)
def unseeded_generators_repeat_under_a_global_seed(tf):
    def run():
        tf.keras.utils.set_random_seed(1)
        layer = tf.keras.layers.Dropout(0.5)
        layer.build([64])
        dataset = tf.data.Dataset.range(2).map(lambda _: layer(tf.ones([64]), training=True))
        return [*dataset, *dataset]

    return run() + run()
