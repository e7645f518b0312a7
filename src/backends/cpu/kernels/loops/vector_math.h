// Elementary functions on vectors of floats, good to a few units in the last place.
//
// The polynomials are minimax fits, with coefficients from the constant term up.
#pragma once

#include <limits>

namespace demitasse::kernels {

/// `Vectors` are real ones for the interpreter, and symbols for the loop compiler. With one
/// definition, a formula has the same bits in both, as comparing a recomputed value needs.
template <typename Vectors>
struct VectorMath : Vectors {
  using Floats = typename Vectors::Floats;
  using Ints = typename Vectors::Ints;
  using UInts = typename Vectors::UInts;
  using Vectors::choose;
  using Vectors::keeps_every_nan;
  using Vectors::larger;
  using Vectors::multiply_add;
  using Vectors::smaller;
  using Vectors::splat;
  using Vectors::to_floats;

  static constexpr float kInfinity = std::numeric_limits<float>::infinity();
  static constexpr float kLog2E = 1.44269504F;
  // ln 2 in two parts, the first with so few bits that its multiples are exact.
  static constexpr float kLn2High = 0.693359375F;
  static constexpr float kLn2Low = -2.12194440e-4F;
  /// Adding this rounds to a whole number, and leaves that plus the exponent bias in the low bits.
  static constexpr float kRounder = 0x1.8p23F + 127;

  static Floats polynomial(Floats /*x*/, float last) { return splat(last); }

  template <typename... Rest>
  static Floats polynomial(Floats x, float first, Rest... rest) {
    return multiply_add(polynomial(x, rest...), x, splat(first));
  }

  static Floats abs(Floats x) { return Floats(UInts(x) & 0x7fffffff); }

  static Floats with_sign_of(Floats magnitude, Floats sign) {
    return Floats(UInts(magnitude) | (UInts(sign) & 0x80000000));
  }

  /// A subnormal becomes the zero of its sign.
  static Floats flush(Floats x) {
    return choose(abs(x) < 0x1p-126F, Floats(UInts(x) & 0x80000000), x);
  }

  /// Both keep a NaN in `x`.
  static Floats at_least(Floats x, float low) { return larger(splat(low), x); }
  static Floats at_most(Floats x, float high) { return smaller(splat(high), x); }

  static Floats with_nan_of(Floats first, Floats extreme) {
    return keeps_every_nan() ? extreme : choose(first != first, first, extreme);
  }

  static Floats maximum(Floats a, Floats b) { return with_nan_of(a, larger(a, b)); }
  static Floats minimum(Floats a, Floats b) { return with_nan_of(a, smaller(a, b)); }
  static Ints maximum(Ints a, Ints b) { return choose(a > b, a, b); }
  static Ints minimum(Ints a, Ints b) { return choose(a < b, a, b); }

  /// To the nearest whole number, and ties to the even one. From 2^23 on, all floats are whole.
  static Floats round(Floats x) {
    return choose(abs(x) < 0x1p23F, with_sign_of((abs(x) + 0x1p23F) - 0x1p23F, x), x);
  }

  /// Towards zero and saturating, with zero for a NaN.
  static Ints to_int8(Floats x) {
    const Floats bounded = choose(x != x, splat(0.0F), at_most(at_least(x, -128), 127));
    const Floats nearest = (abs(bounded) + 0x1p23F) - 0x1p23F;
    const Floats whole =
        with_sign_of(choose(nearest > abs(bounded), nearest - 1, nearest), bounded);
    return Ints(UInts(whole + 0x1.8p23F) - UInts(splat(0x1.8p23F)));
  }

  /// exp(x) = 2^n * (1 + excess)
  struct Exponential {
    /// n + kRounder
    Floats rounded;
    Floats excess;

    /// 2^n, which is zero for n = -127 and infinite for n = 128.
    Floats scale() const { return Floats(UInts(rounded) << 23); }
  };

  static Exponential split_exponential(Floats x) {
    const Floats rounded = multiply_add(x, splat(kLog2E), splat(kRounder));
    const Floats n = rounded - kRounder;
    const Floats r = multiply_add(n, splat(-kLn2Low), multiply_add(n, splat(-kLn2High), x));
    const Floats curve =
        polynomial(r, 0.5F, 0.166665443F, 0.0416662864F, 0.00836646052F, 0.0013946214F);
    return {rounded, multiply_add(curve, r * r, r)};
  }

  static Floats exp(Floats x) {
    const Exponential parts = split_exponential(at_most(at_least(x, -104), 89));
    // Two factors, because 2^n itself may be out of range when the result is not.
    const auto n = Ints(UInts(parts.rounded) - UInts(splat(kRounder)));
    const auto power = [](Ints exponent) { return Floats((UInts(exponent) + 127) << 23); };
    const Floats half = power(n >> 1);
    return multiply_add(parts.excess, half, half) * power(n - (n >> 1));
  }

  /// For x of at most 88.
  static Floats bounded_expm1(Floats x) {
    const Exponential parts = split_exponential(at_least(x, -87));
    return multiply_add(parts.excess, parts.scale(), parts.scale() - 1);
  }

  static Floats expm1(Floats x) { return choose(x > 80, exp(x), bounded_expm1(at_most(x, 80))); }

  /// A power of two, as the product of that of a fraction and that of a whole number.
  struct Power {
    Floats fraction;
    Floats whole;
  };

  /// 2^(x * factor), for an exponent within [-127, 128].
  static Power split_power(Floats x, float factor) {
    const Floats rounded = multiply_add(x, splat(factor), splat(kRounder));
    const Floats r = multiply_add(x, splat(factor), kRounder - rounded);
    const Floats fraction = polynomial(r, 1.0F, 0.693146978F, 0.240222421F, 0.0555073375F,
                                       0.00967151287F, 0.00132647239F);
    return {fraction, Floats(UInts(rounded) << 23)};
  }

  static Floats exp2_times(Floats x, float factor) {
    const Power power = split_power(x, factor);
    return power.fraction * power.whole;
  }

  static Floats exp2_plus(Floats x, float factor, float addend) {
    const Power power = split_power(x, factor);
    return multiply_add(power.fraction, power.whole, splat(addend));
  }

  static Floats log(Floats x) {
    const auto tiny = x < 0x1p-126F;
    const auto bits = UInts(choose(tiny, x * 0x1p24F, x));
    // The mantissa is taken from [sqrt(1/2), sqrt(2)).
    const Ints exponent = Ints(bits - 0x3f3504f3) >> 23;
    const auto mantissa = Floats(bits - (UInts(exponent) << 23));
    const Floats n = to_floats(choose(tiny, exponent - 24, exponent));
    const Floats s = (mantissa - 1) / (mantissa + 1);
    const Floats series = polynomial(s * s, 2.0F, 0.666667771F, 0.399774433F, 0.298745997F);
    const Floats result = multiply_add(n, splat(kLn2High), multiply_add(s, series, n * kLn2Low));
    const Floats special = choose(x == 0, splat(-kInfinity), splat(__builtin_nanf("")));
    return choose(x > 0, choose(x < kInfinity, result, x), special);
  }

  static Floats log1p(Floats x) {
    // The quotient makes up for what the sum rounded away.
    const Floats sum = x + 1;
    return choose(sum == 1, x, choose(x == kInfinity, x, log(sum) * (x / (sum - 1))));
  }

  static Floats tanh(Floats x) {
    const Floats grown = bounded_expm1(2 * at_most(abs(x), 10));
    return with_sign_of(grown / (grown + 2), x);
  }

  /// 1 + exp(-x)
  static Floats inverse_sigmoid(Floats x) {
    return exp2_plus(at_most(at_least(x, -88.7F), 88), -kLog2E, 1);
  }

  static Floats sigmoid(Floats x) { return 1 / inverse_sigmoid(x); }
  static Floats silu(Floats x) { return x / inverse_sigmoid(x); }

  static Floats silu_slope(Floats x) {
    const Floats s = sigmoid(x);
    return multiply_add(x * s, 1 - s, s);
  }

  static Floats elu(Floats x) { return choose(x > 0, x, bounded_expm1(x)); }

  static Floats elu_slope(Floats x) { return exp2_plus(at_most(at_least(x, -88), 0), kLog2E, 0); }

  /// erfc(x) * exp(x * x), for x from 0 to 10.
  static Floats scaled_erfc(Floats x) {
    const Floats t = 1 / multiply_add(x, splat(0.4F), splat(1.0F));
    return t * polynomial(t, 0.225459952F, 0.22967031F, 0.176962866F, 0.298319755F, -0.184014815F,
                          0.49442512F, -0.292039535F, 0.0512159183F);
  }

  static Floats erf(Floats x) {
    const Floats a = at_most(abs(x), 4);
    const Floats near_zero = a * polynomial(a * a, 1.12837917F, -0.376126086F, 0.112828228F,
                                            -0.0267571842F, 0.00471798986F);
    const Floats beyond = 1 - scaled_erfc(a) * exp2_plus(a * a, -kLog2E, 0);
    return with_sign_of(choose(a < 0.5F, near_zero, beyond), x);
  }

  /// Its quotient by y is smooth in the depth of the tail, and further out in the root of that.
  static Floats erfinv(Floats y) {
    const Floats depth = -log((1 - y) * (1 + y));
    const Floats middle =
        polynomial(depth - 2, 1.3772151F, 0.249768399F, -0.00196715568F, -0.0016929411F,
                   0.000214655398F, 8.11160368e-06F, -4.34508e-06F, 1.81262695e-07F);
    const Floats tail =
        polynomial(Vectors::square_root(depth) - 3, 2.83297679F, 1.00167476F, 0.00944597498F,
                   -0.00763438203F, 0.00568118257F, -0.00360634803F, 0.00150117371F,
                   -5.12391842e-05F, -0.000323671355F, 0.000119582199F);
    return y * choose(depth < 4, middle, tail);
  }

  /// The standard normal distribution function, and exp(-x * x / 2).
  struct Normal {
    Floats below;
    Floats bell;
  };

  static Normal normal(Floats x) {
    const Floats a = at_most(abs(x), 13.27F);
    const Floats bell = exp2_plus(a * a, -kLog2E / 2, 0);
    const Floats tail = scaled_erfc(a * 0.707106781F) * (0.5F * bell);
    return {choose(x < 0, tail, 1 - tail), bell};
  }

  static Floats gelu(Floats x) { return x * normal(x).below; }

  static Floats gelu_slope(Floats x) {
    const Normal at_x = normal(x);
    return multiply_add(x * 0.398942280F, at_x.bell, at_x.below);
  }
};

}  // namespace demitasse::kernels
