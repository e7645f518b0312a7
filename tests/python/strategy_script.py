"""A script for TPUs. It prints its number of replicas, and the weights that two ways train."""

import json
import sys

import numpy as np
import tensorflow as tf

resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu="")
tf.config.experimental_connect_to_cluster(resolver)
tf.tpu.experimental.initialize_tpu_system(resolver)
strategy = tf.distribute.TPUStrategy(resolver)
x, y = np.load(sys.argv[1]).values()


def linear():
    dense = tf.keras.layers.Dense(2, use_bias=False, kernel_initializer="zeros")
    return tf.keras.Sequential([tf.keras.Input((4,)), dense])


with strategy.scope():
    fitted, looped, optimizer = linear(), linear(), tf.keras.optimizers.SGD(0.1)
    fitted.compile(tf.keras.optimizers.SGD(0.1), "mse")
fitted.fit(x, y, batch_size=100, shuffle=False, verbose=0)


def step(x, y):
    with tf.GradientTape() as tape:
        losses = tf.reduce_mean(tf.square(looped(x) - y), 1)
        loss = tf.nn.compute_average_loss(losses, global_batch_size=100)
    optimizer.apply_gradients(zip(tape.gradient(loss, looped.weights), looped.weights, strict=True))
    return losses


@tf.function
def distributed_step(*batch):
    return strategy.reduce(tf.distribute.ReduceOp.MEAN, strategy.run(step, batch), axis=0)


first, second = strategy.experimental_distribute_dataset([(x[:100], y[:100]), (x[100:], y[100:])])
loss = distributed_step(*first)
strategy.run(step, args=second)
if resolver.task_id == 0:
    shared = tf.keras.distribution.distribution() is not None
    weights = [model.get_weights()[0].tolist() for model in (fitted, looped)]
    print(json.dumps([strategy.num_replicas_in_sync, shared, float(loss), weights]))
