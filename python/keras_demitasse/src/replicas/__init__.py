"""Steps that run once for each replica, as in `tf.distribute`. docs/strategies.md has the rules."""
