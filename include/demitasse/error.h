// The exceptions that the engine throws. A message names the op, the layer and the values.
#pragma once

#include <stdexcept>

namespace demitasse {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A shape, axis, option or setting that makes no sense.
class ValueError : public Error {
 public:
  using Error::Error;
};

/// An element type that the op is not defined for.
class TypeError : public Error {
 public:
  using Error::Error;
};

/// An index or class label outside its range.
class IndexError : public Error {
 public:
  using Error::Error;
};

/// An allocation larger than the memory that is available.
class MemoryError : public Error {
 public:
  using Error::Error;
};

/// A value was asked of a tensor that only stands for one while a function is being traced.
class TraceError : public Error {
 public:
  using Error::Error;
};

class NotImplementedError : public Error {
 public:
  using Error::Error;
};

}  // namespace demitasse
