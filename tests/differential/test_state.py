"""Edge cases of variables, modules, control flow, `TensorArray`, tapes and custom gradients.

Each case is a sequence of statements that ends in an expression.
"""

# One case is one line.
# ruff: noqa: E501

import pytest

PRELUDE = """
import collections, copy
import numpy as np
c, V, Array, Tape = tf.constant, tf.Variable, tf.TensorArray, tf.GradientTape
Slices = tf.IndexedSlices
v, m, k = V([1.0, 2.0, 3.0]), V([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]), V([7, -8, 9])
wide, count = V(np.array([0.1, 1 + 1e-12])), V(2**40, dtype=tf.int64)

def differentiate(function, *sources):
    with Tape() as tape:
        tape.watch(sources)
        result = function(*sources)
    return result, tape.gradient(result, sources)

def differentiate_at(function, x):
    with Tape() as tape:
        tape.watch(x)
        target, intermediate = function(x)
    return tape.gradient(target, intermediate)
"""

VARIABLES = """
wide.assign_add([1e-13, 1e-13]); wide - 1
wide.assign_sub(np.array([1e-13, 0.1])); wide * 1e12 - 1e12
count.assign_add(1); count.assign_sub(2**33); count + 1
count.assign(2**50 + 1); count
wide[0].assign(1e-30); wide * 1e30
wide.scatter_nd_add([[1]], [1e-12]); (wide - 1) * 1e12
v.assign([1.0, 2.0])
v.assign(1.0)
v.assign_add(1.0)
v.assign_sub(c([1.0]))
m.assign_add(c([1.0, 2.0]))
k.assign([1.5, 2.5, 3.5])
k.assign_add(x)
k.assign([True, False, True])
k.assign(np.array([1.0, 2.0, 3.0]))
v.assign([1, 2, 3]); v
v.assign(np.arange(3.0)); v
v.assign(x, use_locking=True, name="update", read_value=False); v
v.assign(x).assign_add(x); v
v.assign_add(x) * 2
a = v.assign_add(x); b = v.assign_add(x); a, b
differentiate(lambda x: v.assign(x) * 2, x)
differentiate(lambda x: v.assign_add(x) * x, x)
a = v * 1; b = v.read_value(); d = tf.identity(v); v.assign(x); (a, b, d, v)
v.scatter_update(Slices(c([9.0]), two[None])); v
v.scatter_add(Slices(x, c([0, 0, 2]))); v
m.scatter_sub(Slices(c([[1.0, 2.0]]), c([1], tf.int64))); m
v.scatter_mul(Slices(x, c([0, 0, 2]))); v
v.scatter_div(Slices(x, c([0, 0, 2]))); v
k.scatter_div(Slices(c([2, 3]), c([0, 1]))); k
v.scatter_max(Slices(x, c([0, 0, 1]))); v
v.scatter_min(Slices(x, c([0, 2, 2]))); v
m.scatter_add(Slices(c(1.0), c([0, 2]))); m
v.scatter_add(Slices(c([1.0]), c([-1]))); v
v.scatter_add(Slices(c([1.0]), c([3]))); v
m.scatter_add(Slices(c([1.0, 2.0]), c([0, 1]))); m
m.batch_scatter_update(Slices(c([[7.0], [8.0], [9.0]]), c([[1], [0], [1]]))); m
m.scatter_nd_update([[0, 1], [2, 0]], [8.0, 9.0]); m
m.scatter_nd_sub([[1]], [[8.0, 9.0]]); m
m.scatter_nd_max([[0, 1]], [8.0]); m.scatter_nd_min([[2]], [[0.0, 9.0]]); m
m.scatter_nd_add([[0, -1]], [8.0]); m
m.scatter_nd_add([[0], [1]], [8.0, 9.0]); m
m.sparse_read([2, 0]), m.gather_nd([[1, 1]])
m[1:, 0].assign([0.0, 9.0]); m
m[::-2].assign([[0.0, 1.0], [2.0, 3.0]]); m
m[..., None, -1].assign(x[:, None]); m
m[two].assign(x[:2]); m
m[1].assign(7.0); m
m[1].assign(x); m
m[3].assign(x[:2]); m
k[0].assign(1.5); k
v[:0].assign(x[:0]); v
m[0].assign(x[:2])
"""

EAGER_ONLY = """
V(1), V(1.0), V(True), V(2**40), V(np.arange(2)), V([1, 2.5]), V(np.float16(1)), V(wide)
V(1.5, dtype=tf.int32)
V(lambda: tf.ones([2], tf.int64)), V(0.1, dtype=tf.float64), V(3, dtype=tf.uint8)
V([1.0], shape=[2])
a = V([1.0], shape=[None]); a.assign(tf.concat([a, x], 0)); a * 2
a = V([1.0], shape=[None]); a.assign([[1.0]])
a = V(1.0, shape=tf.TensorShape(None)); f = tf.function(lambda: a + 1); r = f(); a.assign(m); r, f()
a = V([1.0], shape=[None]); f = tf.function(lambda: a.assign(tf.concat([a, a], 0))); f(); f(); a
bool(V(False)), bool(V(2.0)), int(V(3)), float(V(1.5))
[row for row in m], v == v, -k, abs(k), k // 2, k % 4, v ** 2, m @ tf.transpose(m)
a = copy.deepcopy(v); a.assign_add(x); a, v, a.trainable
a = V(1.0, False); a.trainable, V(1).trainable
a = V(1 + 2j); a.assign_add(1j); a
differentiate(tf.exp, V([0.5], dtype=tf.float16)), differentiate(tf.exp, V([0.5], dtype="bfloat16"))
a = V(2.0, constraint=lambda w: w * 0); tf.keras.optimizers.SGD().apply([c(1.0)], [a]); a
class MyHTTPBlock2D(tf.Module): pass;; MyHTTPBlock2D().name, tf.Module("a_1").name
tf.Module(name="not valid").name
a = tf.Module(); a.z = v; a.b = tf.Module(); a.b.c = tf.Module(); a.b.c.w = m; a.b.y = k; a.d = tf.Module(); a.d.w = wide; a.e = {"q": [count, v], "a": (V(5.0, False), None)}; a.variables, a.trainable_variables, a.non_trainable_variables
a = tf.Module("a"); a.p = tf.Module("p"); a.p.q = tf.Module("q"); a.r = [tf.Module("r")]; a.p.up = a; [x.name for x in a.submodules]
a = tf.Module("a"); a.w = v; del a.w; a.variables
a = tf.Module("a");; with a.name_scope: a.w = V(1.0);; a.variables
a = Array(tf.float32, 2); a.write(0, 1.0); a.write(1, 2.0); a.stack()
a = Array(tf.float32, 1).write(0, 1.0); a.read(0); a.read(0)
a = Array(tf.float32, 2).write(0, 1.0).write(1, 2.0); a.read(0), a.stack()
a = Array(tf.float32, 1, clear_after_read=False).write(0, 1.0); a.read(0), a.read(0)
f = tf.custom_gradient(lambda x: (x, lambda g: g * float(g[0]))); differentiate(lambda x: 3 * f(x), x)
f = tf.custom_gradient(lambda x: (x, lambda g: g.numpy() * c(2.0))); differentiate(f, x)
a = V(2.0, False); f = tf.custom_gradient(lambda x: (x, lambda g: g * a));; with Tape() as t: t.watch(x); y = f(x);; a.assign(5.0); t.gradient(y, x)
with Tape() as t: y = v * 2;; t.gradient(v, v)
with Tape() as t: t.watch(x); y = x * x;; t.jacobian(y[:0], x, "zero") is None
with Tape(True) as t: t.watch(x); y = x * x;; with t: z = y * x;; t.gradient(z, x)
with Tape() as t: t.watch(x); y = x * x; t.reset(); t.watch(x); z = y * x;; t.gradient(z, x)
with Tape() as t: y = v * 2;; t.gradient(y, v); t.gradient(y, v)
"""

CONTROL_FLOW = """
tf.cond(two > 1, lambda: 1, lambda: 2) + 0, tf.cond(two > 2, lambda: [x], lambda: [-x])
tf.cond(two > 1, lambda: {"a": x, "b": None}, lambda: {"b": None, "a": -x})
tf.cond(two > 1, lambda: x[:1], lambda: x)
tf.cond(two > 2, lambda: v.assign_add(x), lambda: v.assign_sub(x)), v
tf.cond(two > 2, lambda: v.assign_add(x), lambda: v), v
tf.cond(two, lambda: x, lambda: -x) if tf.executing_eagerly() else x
tf.cond(two > 1, x, x)
tf.cond(x > 0, lambda: x, lambda: -x)
tf.cond(two > 1, lambda: wide * 1, lambda: wide * 2), tf.cond(two > 2, lambda: count, lambda: count + 1)
tf.cond(two > 5, lambda: tf.gather(x, two + 5), lambda: x[0])
differentiate(lambda x: tf.cond(two > 5, lambda: tf.sqrt(x - 9), lambda: x * x), x)
tf.case([(two > 1, lambda: [x]), (two > 0, lambda: [-x])], lambda: [x * 0])
tf.case([(two > 1, lambda: [x])], lambda: [x * 0], strict=True)
tf.case([(two > 1, lambda: x), (two > 0, lambda: -x)], lambda: x * 0, exclusive=True)
tf.case([(two > 3, lambda: x), (two > 0, lambda: -x)], exclusive=True)
tf.case([(two > 3, lambda: x), (two > 4, lambda: -x)])
tf.switch_case(two + 5, [lambda: x, lambda: -x]), tf.switch_case(-two, [lambda: x, lambda: -x])
tf.switch_case(two, {0: lambda: x, 2: lambda: -x})
tf.switch_case(two, [(1, lambda: x), (0, lambda: -x)], lambda: x * 0)
tf.while_loop(lambda i: i < two, lambda i: (i + 1,), [0])
tf.while_loop(lambda i, y: i < two, lambda i, y: (i + 1, tf.concat([y, y], 0)), (0, x), (tf.TensorShape([]), tf.TensorShape([None])))
Pair = collections.namedtuple("Pair", "a b"); tf.while_loop(lambda i, p: i < two, lambda i, p: (i + 1, Pair(p.b, p.a * 2)), (0, Pair(x, -x)))
tf.while_loop(lambda y: True, lambda y: [y * 2], [x], maximum_iterations=two)
tf.while_loop(lambda y: True, lambda y: [y * 2], [x], maximum_iterations=0)
tf.while_loop(lambda i, y: i < 200, lambda i, y: (i + 1, y + count), (0, count * 1))
tf.while_loop(lambda i, y: i < two, lambda i, y: (i + 1, y + 1e-13), (0, wide * 1))[1] * 1e13 % 100
tf.while_loop(lambda i: i < two, lambda i: [i + 1 + 0 * k.assign_add([1, 1, 1])[0]], [0]), k
tf.while_loop(lambda i: k.assign_add([1, 0, 0])[0] < 10 + two, lambda i: [i + 1], [0], parallel_iterations=1)
differentiate(lambda x: tf.while_loop(lambda i, y: i < two, lambda i, y: (i + 1, y * x), (0, x))[1], x)
differentiate(lambda x: tf.while_loop(lambda i, y: i < 140, lambda i, y: (i + 1, y + x / 9), (0, x))[1], x)
differentiate(lambda x: x + tf.while_loop(lambda i, y: i < two, lambda i, y: (i + 1, y * x), (0, x), back_prop=False)[1], x)
tf.map_fn(lambda r: (r[0] * 2, r[1] > 0), (m, x), fn_output_signature=(tf.float32, tf.bool))
tf.map_fn(lambda r: r * 2, m[:0]).shape[0]
tf.map_fn(lambda r: r + 1e-13, wide) * 1e13 % 100, tf.map_fn(lambda r: r + count, np.arange(10))
tf.map_fn(lambda r: tf.reduce_sum(x[:r]), tf.range(10) % two, fn_output_signature=tf.float32)
tf.map_fn(lambda r: r[0] + r[1], (x, x[:2]), fn_output_signature=tf.float32)
tf.map_fn(lambda r: r, c(1.0))
tf.map_fn(lambda r: r + v.assign_add(x)[0], tf.zeros([10]), parallel_iterations=1), v
tf.vectorized_map(lambda r: r[0] * r[1], (m, m[:1]))
tf.scan(lambda a, r: a + r, x[:1]), tf.scan(lambda a, r: a - r, x, reverse=True)
tf.scan(lambda a, r: (a[1], a[0] + a[1]), np.arange(12), (np.array(0), np.array(2**40)))
tf.scan(lambda a, r: a + r[0] * r[1], (x, x), 0.5, 1, True, False, True, True)
tf.scan(lambda a, r: a + r, x[:0], 1.0).shape[0], tf.foldl(lambda a, r: a + r, x[:0], 1.0) + 0
differentiate(lambda x: x + tf.scan(lambda a, r: a * r, x, back_prop=False), x)
differentiate(lambda x: x + tf.foldl(lambda a, r: a * r, x, back_prop=False), x)
tf.foldr(lambda a, r: a * 10 + r, x), tf.foldl(lambda a, r: a * 10 + r, x[:1])
tf.foldl(lambda a, r: {"s": a["s"] + r}, x, {"s": c(0.0)})
tf.numpy_function(np.sinh, [x], tf.float32), tf.py_function(lambda a: [a, a * 2], [x], [tf.float32] * 2)
differentiate(lambda x: tf.py_function(lambda a: a * a, [x], tf.float32), x)
differentiate(lambda x: x + tf.numpy_function(np.sinh, [x], tf.float32), x)
tf.numpy_function(lambda a: a + 1, [count], tf.int64)
"""

TENSOR_ARRAYS = """
Array(tf.float32, 3, element_shape=[2]).write(1, [1.0, 2.0]).stack()
Array(tf.float32, 3).write(two, x).stack(), Array(tf.float32, two + 1).write(0, x).size()
Array(tf.float32, 0, True).write(two, x).stack()
Array(tf.float32, 2).write(two, x).stack()
Array(tf.float32, 2).write(two - 3, x).stack()
Array(tf.float32, 2).write(0, x).write(1, x[:2]).stack()
Array(tf.float32, 2, element_shape=[2]).write(0, x).stack()
Array(tf.int32, 1).write(0, 1.5).stack()
Array(tf.float64, 1).write(0, 0.1).stack(), Array(tf.int64, 1).write(0, count).stack()
Array(tf.float32, 2, infer_shape=False).write(0, x).write(1, x[:1]).concat()
Array(tf.float32, 3).unstack(m).gather([two, 0]), Array(tf.float32, 3).unstack(m).concat()
Array(tf.float32, 3).unstack(m).read(two), Array(tf.float32, 3, element_shape=[2]).read(1)
Array(tf.float32, 3).unstack(m).read(two + 1)
Array(tf.float32, 3).unstack(m).read(-two)
Array(tf.float32, 4).scatter([two, 0, 3], m).stack()
Array(tf.float32, 2, infer_shape=False).split(x, [1, 2]).read(1)
Array(tf.float32, 0, element_shape=[2]).stack().shape[0]
a = Array(tf.float32, 2, element_shape=[]); b = a.write(0, 1.0); d = a.write(1, 2.0); b.stack(), d.stack()
a = Array(tf.float32, 2); tf.cond(two > 2, lambda: a.write(0, x), lambda: a.write(1, -x)).stack()
a = Array(tf.float32, 2, element_shape=[3]); tf.cond(two > 2, lambda: a.write(0, x), lambda: a).stack()
a = Array(tf.float32, 0, True).write(0, x); tf.cond(two > 1, lambda: a.write(1, x), lambda: a).stack()
a = Array(tf.float32, 2); tf.switch_case(two - 1, [lambda: a.write(0, x), lambda: a.write(1, x)]).stack()
tf.while_loop(lambda i, a: i < two, lambda i, a: (i + 1, a.write(i, x * 2)), (0, Array(tf.float32, 3)))[1].stack()
tf.while_loop(lambda i, a: i < 150, lambda i, a: (i + 1, a.write(i, i * two)), (0, Array(tf.int32, 150)))[1].stack()
tf.while_loop(lambda i, a: i < 150, lambda i, a: (i + 1, a.write(i, i * two)), (0, Array(tf.int32, 0, True)))[1].stack()
differentiate(lambda x: tf.while_loop(lambda i, a: i < two, lambda i, a: (i + 1, a.write(i, x[i] * x)), (0, Array(tf.float32, 3)), maximum_iterations=3)[1].stack(), x)
tf.foldl(lambda a, i: a.write(i, x), tf.range(10), Array(tf.float32, 10)).stack()
"""

GRADIENTS = """
differentiate_at(lambda x: ((a := tf.identity(x)) * 2 + x * 10, a), x)
differentiate_at(lambda x: ((a := x[:]) * 2 + x * 10, a), x)
differentiate_at(lambda x: ((a := tf.cast(x, tf.float32)) * 2 + x * 10, a), x)
differentiate_at(lambda x: ((a := tf.convert_to_tensor(x)) * 2 + x * 10, a), x)
differentiate_at(lambda x: ((a := tf.identity_n([x, x]))[0] * 2 + a[1] * 3 + x, a), x)
differentiate_at(lambda x: ((a := tf.stack([x])[0]) * 2 + x * 10, a), x)
differentiate_at(lambda x: ((a := tf.nn.dropout(x, 0.0)) * 2 + x * 10, a), x)
differentiate_at(lambda x: ((a := tf.debugging.check_numerics(x, "")) * 2 + x * 10, a), x)
differentiate_at(lambda x: ((a := tf.einsum("i->i", x)) * 2 + x * 10, a), x)
differentiate_at(lambda x: ((a := tf.keras.layers.Flatten()(b := x[None])) * 2 + b * 10, a), x)
differentiate_at(lambda x: ((a := tf.keras.layers.Reshape([3])(b := x[None])) * 2 + b * 10, a), x)
differentiate_at(lambda x: ((a := tf.keras.ops.reshape(x, [3])) * 2 + x * 10, a), x)
differentiate_at(lambda x: ((a := tf.keras.ops.copy(x)) * 2 + x * 10, a), x)
differentiate_at(lambda x: ((a := tf.function(lambda y: y)(x)) * 2 + x * 10, a), x)
differentiate_at(lambda x: ((a := tf.identity(v)) * 2 + v * 10, [a, v]), x)
differentiate_at(lambda x: ((a := tf.convert_to_tensor(v)) * 2 + v * 10, [a, v]), x)
differentiate_at(lambda x: (tf.reshape(a := tf.reshape(x, [3, 1]), [3]) * 2 + x, a), x)
differentiate_at(lambda x: (tf.transpose(a := tf.transpose(m * x[0])) * 2, a), x)
differentiate_at(lambda x: (tf.math.log(a := tf.nn.softmax(x)) * x, a), x)
differentiate_at(lambda x: (tf.gather(a := tf.cast(x, tf.float16), [1]), a), x)
differentiate_at(lambda x: (tf.cast(a := tf.cast(x, tf.float64), tf.float32) * 2 + x, a), x)
differentiate_at(lambda x: (tf.nn.conv1d(a := tf.pad(x[None, :, None], [[0, 0], [1, 1], [0, 0]]), m[:, :1, None], 1, "VALID"), [a, x]), x)
differentiate_at(lambda x: ((a := tf.stop_gradient(x)) * v, a), x)
differentiate_at(lambda x: ((a := tf.floor(x)) * v, a), x)
differentiate_at(lambda x: ((a := tf.cast(x > 0, tf.float32)) * v, a), x)
a, b = tf.sin(x), tf.sin(x); differentiate(lambda a: a * 2 + b * 10, a)
a = tf.identity(x); differentiate(lambda a: a * 2 + x * 10, a)
a = tf.identity(x); differentiate(lambda a, x: a * 2 + x * 10, a, x)
a, b = v.read_value(), v.read_value(); differentiate(lambda a: a * 2 + b * 10 + v, a)
a, b = tf.zeros([3]), tf.zeros([3]); differentiate(lambda a: a * 2 + b * 10, a)
a = tf.identity(v); differentiate(lambda _: (v - a + 1) ** 2, v)
a = tf.convert_to_tensor(v); differentiate(lambda _: v * a, v)
differentiate(lambda _: tf.cond(two > 1, lambda: v.assign_add(x) * v, lambda: x), v)
differentiate(lambda _: tf.while_loop(lambda i, y: i < two, lambda i, y: (i + 1, y * v + 0 * v.assign_add(x)), (0, x), parallel_iterations=1, maximum_iterations=3)[1], v)
differentiate(lambda a, b: a * b, x, x)
differentiate(lambda a: tf.cast(a, tf.float32) * v, two)
differentiate(lambda a: tf.argmax(a), x)
differentiate(lambda a: a * 1e-13 * a, wide)
with Tape() as t: y = v * 2;; t.gradient(y, [k, m], unconnected_gradients="zero")
with Tape() as t: y = v * 2;; t.gradient(y, {"a": v, "b": [m]})
with Tape() as t: y = v * 2;; t.gradient({"a": y, "b": y}, v, {"b": x, "a": x * x})
with Tape() as t: y = v * 2;; t.gradient(y, [])
with Tape() as t: y = v * 2;; t.gradient(y, v, unconnected_gradients="other")
with Tape() as t: t.watch(a := m * 1); y = tf.tanh(a @ m[:2]);; t.batch_jacobian(y, a)
with Tape() as t: y = v * v;; t.jacobian(y, [v, m]), 1
with Tape() as t, Tape() as u: y = tf.reduce_sum(v**3); g = u.gradient(y, v);; t.jacobian(g, v)
with Tape() as t, Tape() as u: y = v**3; j = u.jacobian(y, v);; t.gradient(j, v)
f = tf.custom_gradient(lambda a, b: (a * b, lambda g: (g * 7, None))); differentiate(f, x, x * 2)
f = tf.custom_gradient(lambda a, b: (a * b, lambda g: g)); differentiate(f, x, x * 2)
f = tf.custom_gradient(lambda a, b: (a * b, lambda g: (g * b, None))); differentiate(lambda a: f(a, 2.0), x)
f = tf.custom_gradient(lambda a: (a[0] * a[1], lambda g: [g, 2 * g])); differentiate(lambda a: f([a, -a]), x)
f = tf.custom_gradient(lambda a: ((a, tf.argmax(a)), lambda g, _: 3 * g)); differentiate(lambda a: f(a)[0], x)
f = tf.custom_gradient(lambda a: ((a, a * 2), lambda g, h: g + 5 * h)); differentiate(lambda a: f(a)[1], x)
f = tf.custom_gradient(lambda a: (a * 2, lambda g: g * 5)); differentiate(f, v)
f = tf.custom_gradient(lambda a: (a * v, lambda g: g)); differentiate(f, x)
f = tf.custom_gradient(lambda a: (a * v, lambda g, variables: (g, [g * 3]))); differentiate(lambda a, _: f(a), x, v)
f = tf.custom_gradient(lambda a: (a, lambda g: g * tf.cast(k.assign_add([1, 1, 1]), tf.float32))); differentiate(f, x), k
f = tf.custom_gradient(lambda a: (tf.exp(a), lambda g: g * a * a)); differentiate(lambda a: differentiate(f, a)[1][0], x)
f = tf.custom_gradient(lambda a: ((y := tf.exp(a)), lambda g: g * y)); differentiate(lambda a: differentiate(f, a)[1][0], x)
f = tf.custom_gradient(lambda a: (a * 2, lambda g: Slices(g[:1], c([2]), c([3])))); differentiate(f, x)
f = tf.custom_gradient(lambda a: (a * 2, lambda g: g * 5)); differentiate(lambda a: tf.map_fn(f, tf.tile(a, [4])), x)
class Block: scale = 3.0; apply = tf.custom_gradient(lambda self, a: (a, lambda g: g * self.scale));; differentiate(Block().apply, x)
differentiate(tf.grad_pass_through(tf.round), x)
with tf.autodiff.ForwardAccumulator(x, x) as a, tf.autodiff.ForwardAccumulator(x, x * 2) as b: y = x**3;; a.jvp(b.jvp(y))
f = tf.grad_pass_through(lambda a: a);; with Tape() as t:;;     a = v * 2;;     with t.stop_recording(): b = f(a);;     y = a + b;; t.gradient(y, v)
with tf.autodiff.ForwardAccumulator([x, v], [x * 2, x]) as a: y = tf.sin(x) * v; z = m * 2;; a.jvp({"y": y, "z": z}), a.jvp(z, "zero")
with tf.autodiff.ForwardAccumulator(v, x) as a, Tape() as t: y = v**3; g = t.gradient(y, v); r = a.jvp(g);; r
with Tape() as t, tf.autodiff.ForwardAccumulator(x, x * 2) as a: y = x * x * v; r = a.jvp(y);; t.gradient(r, v)
differentiate(lambda a: tf.grad_pass_through(v.assign)(a * a) * 2, x), v
differentiate(tf.recompute_grad(lambda b: tf.sin(b * b)), x)
"""


def run_case(tf, case: str, is_compiled: bool):
    """`;;` ends a line. The inputs `x` and `two` are traced if `is_compiled`."""
    *lines, last_line = case.split(";; ")
    statements, _, expression = last_line.rpartition("; ")
    body = "".join(f"\n    {line}" for line in [*lines, statements, f"return {expression}"])
    namespace = {"tf": tf}
    exec(f"{PRELUDE}\ndef run(x, two):{body}", namespace)
    run = tf.function(namespace["run"], autograph=False) if is_compiled else namespace["run"]
    return run(tf.constant([0.5, -1.5, 2.5]), tf.constant(2))


@pytest.mark.parametrize(
    "cases",
    [VARIABLES, CONTROL_FLOW, TENSOR_ARRAYS, GRADIENTS],
    ids=["variables", "control_flow", "tensor_arrays", "gradients"],
)
@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])
def test_cases_match(runner, cases, is_compiled, is_full):
    stride = 1 if is_full or not is_compiled else 8  # TensorFlow is slow to trace.
    arguments = [(case, is_compiled) for case in cases.strip().splitlines()[::stride]]
    runner.check_batch(run_case, arguments, may_raise=True)


def test_eager_cases_match(runner):
    arguments = [(case, False) for case in EAGER_ONLY.strip().splitlines()]
    runner.check_batch(run_case, arguments, may_raise=True)
