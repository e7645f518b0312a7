"""The Keras backend of Demitasse. Keras imports it; nothing in it is public."""
