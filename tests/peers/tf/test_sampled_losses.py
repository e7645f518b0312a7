"""The sampled losses draw their classes from TensorFlow's distribution."""

import tensorflow
from scipy import stats

from demitasse import tf


def test_classes_are_sampled_as_tensorflow_samples_them():
    def losses(module):
        module.random.set_seed(0)
        table, labels = module.zeros([50, 1]), module.constant([[7]], module.int64)
        arguments = table, module.linspace(2.0, -2.0, 50), labels, module.ones([1, 1]), 8, 50
        draw = module.function(lambda: module.nn.nce_loss(*arguments))
        return [draw().numpy()[0] for _ in range(1000)]

    assert stats.ks_2samp(losses(tf), losses(tensorflow)).pvalue > 1e-3
