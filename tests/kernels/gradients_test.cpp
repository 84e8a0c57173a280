// Each backward kernel against finite differences of its own forward kernel.
#include <numeric>

#include "host_run.hpp"
#include "support/catch.hpp"

namespace rankcast::checks {
namespace {

using namespace kernel;
constexpr Direction kForward = Direction::forward, kBackward = Direction::backward;
using Arrays = std::vector<Array>;

/// `gradient` must be that of `objective` in every element of `at`.
void check_gradient(const std::function<double(const Array&)>& objective, const Array& at, const Array& gradient) {
  constexpr double kStep = 1.0 / 256;
  REQUIRE(gradient.values.size() == at.values.size());
  for (std::size_t i = 0; i < at.values.size(); ++i) {
    Array above = at, below = at;
    above.values[i] += kStep;
    below.values[i] -= kStep;
    INFO("element " << i);
    CHECK(gradient.values[i] == Approx((objective(above) - objective(below)) / (2 * kStep)).epsilon(2e-3).margin(1e-3));
  }
}

/// A forward launch, and the objective that weights one of its outputs with `dy`.
struct Forward {
  Kernel kernel;
  Arrays operands;
  std::size_t output;
  Array dy;

  Forward(const Kernel& op, Arrays arrays, std::size_t result)
      : kernel(op),
        operands(host_run(op, std::move(arrays))),
        output(result),
        dy(CaseList(DType::fp32, true).random(DType::fp32, std::ssize(operands[result].values), -1, 1.5)) {}

  const Array& operator[](std::size_t index) const { return operands[index]; }

  void check(std::size_t input, const Array& gradient) const {
    INFO(name_of(kernel) << ", operand " << input);
    const auto objective = [&](const Array& changed) {
      Arrays arrays = operands;
      arrays[input] = changed;
      const Values y = host_run(kernel, arrays)[output].values;
      return std::inner_product(y.begin(), y.end(), dy.values.begin(), 0.0);
    };
    check_gradient(objective, operands[input], gradient);
  }
};

struct Gradients : CaseList {
  Gradients() : CaseList(DType::fp32, true) {}
};

TEST_CASE_METHOD(Gradients, "a linear layer's gradients") {
  const Forward f(Matmul{3, 4, 5, Transpose::a_bt}, {in(15), in(20), in(4), out(12)}, 3);
  f.check(0, host_run(Matmul{3, 5, 4, Transpose::a_b}, {f.dy, f[1], absent(), out(15)})[3]);
  f.check(1, host_run(Matmul{4, 5, 3, Transpose::at_b}, {f.dy, f[0], absent(), out(20)})[3]);
  f.check(2, host_run(ColumnSum{4}, {f.dy, out(4)})[1]);
}

TEST_CASE_METHOD(Gradients, "an embedding's gradient") {
  const Forward f(Embed{kForward, 3, 1}, {{DType::int32, {2, 0, 2, 4, 1, 9}}, in(12), out(18)}, 2);
  f.check(1, host_run(Embed{kBackward, 3, 1}, {f[0], f.dy, out(12)})[2]);
}

TEST_CASE_METHOD(Gradients, "a norm's gradients") {
  const bool centered = GENERATE(false, true);
  const Forward f(Normalize{kForward, centered, 11, 1e-5F}, {in(33), in(11), in(11), out(33), out(6)}, 3);
  const Arrays b =
      host_run(Normalize{kBackward, centered, 11, 1e-5F}, {f.dy, f[0], f[1], f[4], out(33), out(11), out(11)});
  for (const std::size_t input : {0, 1, 2}) f.check(input, b[4 + input]);
}

TEST_CASE_METHOD(Gradients, "the rotation's gradient") {
  const Forward f(Rotary{kForward, 3, 2, 6, 4, 2, 100}, {in(36), out(36)}, 1);
  f.check(0, host_run(Rotary{kBackward, 3, 2, 6, 4, 2, 100}, {f.dy, out(36)})[1]);
}

TEST_CASE_METHOD(Gradients, "attention's gradients") {
  Attend op{kForward, AttentionKind::sdpa, true, 1, 5, 4, 2, 3, 2, GENERATE(0, 2)};
  const Forward f(op, {in(60), in(30), in(20), out(40), out(20)}, 3);
  op.direction = kBackward;
  const Arrays b = host_run(op, {f.dy, f[0], f[1], f[2], f[3], f[4], out(60), out(30), out(20)});
  for (const std::size_t input : {0, 1, 2}) f.check(input, b[6 + input]);
}

TEST_CASE_METHOD(Gradients, "activations' gradients") {
  const Activation function = GENERATE(Activation::silu, Activation::gelu, Activation::gelu_tanh, Activation::relu);
  const Forward plain(Activate{kForward, function}, {in(20), out(20)}, 1);
  plain.check(0, host_run(Activate{kBackward, function}, {plain.dy, plain[0], out(20)})[2]);

  const Forward gated(GatedActivate{kForward, function, 10}, {in(20), in(20), out(20)}, 2);
  const Arrays b = host_run(GatedActivate{kBackward, function, 10}, {gated.dy, gated[0], gated[1], out(20), out(20)});
  gated.check(0, b[3]);
  gated.check(1, b[4]);

  const Forward packed(GatedActivate{kForward, function, 5, true}, {in(20), out(10)}, 1);
  packed.check(0, host_run(GatedActivate{kBackward, function, 5, true}, {packed.dy, packed[0], out(20)})[2]);
}

TEST_CASE_METHOD(Gradients, "cross-entropy's gradient") {
  const VocabularySlice vocabulary{11, 10, 0};
  const Array labels{DType::int32, {9, -1, 0}}, logits = in(33);
  const auto forward = [&](const Array& values) {
    const Array partial = host_run(LogitStatistics{vocabulary}, {values, labels, out(9)})[2];
    return host_run(CrossEntropy{0.5F}, {partial, labels, out(3), {DType::fp32, {0}}});
  };
  check_gradient([&](const Array& values) { return forward(values)[3].values[0]; }, logits,
                 host_run(CrossEntropyGradient{vocabulary, 0.5F}, {logits, labels, forward(logits)[2], out(33)})[3]);
}

TEST_CASE_METHOD(Gradients, "the router's gradient") {
  const bool normalize = GENERATE(false, true);
  const Array logits{DType::fp32, {0.5, -1, 2, 1.25, 0, 1, 0.25, -0.5, -2, 0.75}};  // far from ties
  const Forward f(Route{kForward, 5, 2, normalize}, {logits, out(10), out_integers(4), out(4)}, 3);
  f.check(0, host_run(Route{kBackward, 5, 2, normalize}, {f.dy, f[1], f[2], out(10)})[3]);
}

TEST_CASE_METHOD(Gradients, "the gradients of dispatch, regroup and combine") {
  const Array slots{DType::int32, {3, 0, -1, 4, 1, 5}};
  const Forward dispatch(Dispatch{3, 2}, {in(9), slots, out(18)}, 2);
  dispatch.check(0, host_run(Combine{kForward, 3, 2}, {dispatch.dy, slots, absent(), out(9)})[3]);

  const Forward regroup(Regroup{kForward, 3, 2, 2}, {in(18), {DType::int32, {1, 2, 3, 0}}, out(18)}, 2);
  regroup.check(0, host_run(Regroup{kBackward, 3, 2, 2}, {regroup.dy, regroup[1], out(18)})[2]);

  const Forward combine(Combine{kForward, 3, 2}, {in(18), slots, in(6), out(9)}, 3);
  const Arrays b = host_run(Combine{kBackward, 3, 2}, {combine.dy, combine[0], slots, combine[2], out(18), out(6)});
  combine.check(0, b[4]);
  combine.check(2, b[5]);
}

}  // namespace
}  // namespace rankcast::checks
