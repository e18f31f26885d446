"""Train on every GPU with `tf.distribute` and sparse CTC labels: `python tf_distribute.py DATASET`."""

import math
import sys

import tensorflow as tf

import etl_lib

dataset = etl_lib.open_dataset(sys.argv[1])
if not tf.config.list_physical_devices("GPU"):  # two logical CPUs stand in
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf.distribute.MirroredStrategy(tf.config.list_logical_devices("GPU") or ["CPU:0", "CPU:1"])
replicas, inputs = strategy.num_replicas_in_sync, math.prod(dataset.frame_shape)

# One batch holds all replicas' rows, and the strategy cuts it into equal parts.
train = dataset.tf_dataset("train", batch_frames=1000 * replicas, row_multiple=replicas, sparse_labels=True)
train = strategy.experimental_distribute_dataset(train)

with strategy.scope():
    matrix = tf.Variable(tf.zeros([inputs, len(dataset.vocabulary)]))
    bias = tf.Variable(tf.zeros([len(dataset.vocabulary)]))
    optimizer = tf.keras.optimizers.Adam(3e-2)


def replica_step(x, y):
    (feat, feat_len), (labels, _) = x, y
    with tf.GradientTape() as tape:
        logits = tf.reshape(feat, [tf.shape(feat)[0], tf.shape(feat)[1], inputs]) @ matrix + bias
        if tf.size(feat_len) > 0:  # sparse labels come without filler rows, so a short batch may leave a replica none
            loss = tf.reduce_sum(tf.nn.ctc_loss(labels, logits, None, feat_len, logits_time_major=False, blank_index=0))
        else:
            loss = tf.reduce_sum(logits)
    optimizer.apply(tape.gradient(loss, [matrix, bias]), [matrix, bias])
    return loss, tf.size(feat_len)


@tf.function(input_signature=[train.element_spec])
def train_step(batch):
    return [strategy.reduce("SUM", values, None) for values in strategy.run(replica_step, batch)]


for epoch in range(3):
    total, utterances = map(sum, zip(*map(train_step, train), strict=True))
    print(f"epoch {epoch}: {utterances} utterances, loss {float(total) / int(utterances):.3f}")
