#include "shape/dim.h"

#include <array>
#include <functional>
#include <limits>

#include "shape/integer.h"
#include "shape/type.h"
#include "testing/graphs.h"
#include "testing/random.h"

namespace fusee::test {
namespace {

const Dim kN = Dim::symbol(0);
const Dim kM = Dim::symbol(1);

/// Values of the two symbols, then of the two loop variables.
using Point = std::array<int64_t, 4>;

/// A Dim, beside the arithmetic that it was built from. That has no value where it divides by zero.
struct Expression {
  Dim dim;
  std::string text;
  std::function<std::optional<int64_t>(const Point&)> value;
};

/// Reads a Dim's terms without simplifying anything.
int64_t value_at(const Dim& dim, const Point& point) {
  int64_t sum = dim.offset();
  for (const Term& term : dim.terms()) {
    int64_t product = term.coefficient;
    for (const AtomPtr& atom : term.factors) {
      const int64_t a = value_at(atom->a, point);
      const int64_t b = value_at(atom->b, point);
      switch (atom->kind) {
        case Atom::Kind::kSymbol: product *= point.at(atom->id); break;
        case Atom::Kind::kIndex: product *= point.at(2 + atom->id); break;
        case Atom::Kind::kFloorDiv: product *= floor_quotient(a, b); break;
        case Atom::Kind::kMin: product *= std::min(a, b); break;
        case Atom::Kind::kMax: product *= std::max(a, b); break;
        case Atom::Kind::kWithin: product *= a; break;
      }
    }
    sum += product;
  }
  return sum;
}

/// Random expressions over two symbols and two loop variables, and every small point at which they are defined.
class Expressions {
 public:
  explicit Expressions(uint64_t seed) : random_(seed) {
    for (Dim& extent : extents_) extent = random_.pick<Dim>({2, 3, 4, 6, kN, kM, kN + 1, 2 * kM, max(kN - 1, 0)});
    for (int64_t n = 0; n < 5; ++n) {
      for (int64_t m = 0; m < 4; ++m) {
        const std::vector<int64_t> extents = evaluate({extents_[0], extents_[1]}, std::vector{n, m});
        for (int64_t k = 0; k < extents[0] * extents[1]; ++k) points_.push_back({n, m, k / extents[1], k % extents[1]});
      }
    }
  }

  const std::vector<Point>& points() const { return points_; }
  std::string describe() const { return "the loops' extents are " + to_string(Shape{extents_[0], extents_[1]}); }

  Expression any(int depth) {
    if (depth == 0 || random_.chance(0.15)) return leaf();
    const Expression a = any(depth - 1);
    const int op = random_.below(9);
    const Expression b = any(op >= 6 && random_.chance(0.7) ? 0 : depth - 1);
    const auto combine = [&](std::string_view name, Dim dim, const std::function<int64_t(int64_t, int64_t)>& apply) {
      return Expression{std::move(dim), fmt::format("{}({}, {})", name, a.text, b.text),
                        [=, left = a.value, right = b.value](const Point& point) -> std::optional<int64_t> {
                          const std::optional<int64_t> x = left(point);
                          const std::optional<int64_t> y = right(point);
                          if (!x || !y || (op >= 6 && y == 0)) return std::nullopt;
                          return apply(*x, *y);
                        }};
    };
    switch (op) {
      case 0:
      case 1: return combine("add", a.dim + b.dim, std::plus());
      case 2: return combine("sub", a.dim - b.dim, std::minus());
      case 3: return combine("mul", a.dim * b.dim, std::multiplies());
      case 4: return combine("min", min(a.dim, b.dim), [](int64_t x, int64_t y) { return std::min(x, y); });
      case 5: return combine("max", max(a.dim, b.dim), [](int64_t x, int64_t y) { return std::max(x, y); });
      case 6:
        return combine("mod", mod(a.dim, b.dim), [](int64_t x, int64_t y) { return x - y * floor_quotient(x, y); });
      default: return combine("floordiv", floor_div(a.dim, b.dim), floor_quotient);
    }
  }

 private:
  Expression leaf() {
    const Dim row = Dim::index(0, extents_[0]);
    const Dim column = Dim::index(1, extents_[1]);
    const Dim dim =
        random_.pick<Dim>({random_.between(-3, 6), 2, kN, kM, row, column, row * extents_[1] + column, extents_[1]});
    return {dim, to_string(dim), [dim](const Point& point) { return value_at(dim, point); }};
  }

  Random random_;
  std::array<Dim, 2> extents_;
  std::vector<Point> points_;
};

/// For random expressions a and b, prepare(a, b) gives a predicate that must hold wherever both are defined.
template <class Prepare>
void for_all(int count, Prepare prepare) {
  for (const uint64_t seed : seeds(count)) {
    Expressions expressions(seed);
    const Expression a = expressions.any(3);
    const Expression b = expressions.any(2);
    const auto holds = prepare(a, b);
    for (const Point& point : expressions.points()) {
      if (!a.value(point) || !b.value(point)) continue;
      ASSERT_TRUE(holds(point)) << "seed " << seed << ", at " << ::testing::PrintToString(point) << "; "
                                << expressions.describe() << "\na = " << a.text << " = " << to_string(a.dim)
                                << "\nb = " << b.text << " = " << to_string(b.dim);
    }
  }
}

TEST(Dim, SimplifyingKeepsValues) {
  for_all(1500, [](const Expression& a, const Expression& /*b*/) {
    return [&](const Point& point) { return value_at(a.dim, point) == a.value(point); };
  });
}

TEST(Dim, AWindowAfterAStrideStaysInsideItsInput) {
  const Dim strided = ceil_div(Dim::symbol(0), 32);
  for (const int64_t window : {2, 3, 5}) {
    const Dim last_start = floor_div(strided - window, 2) * 2;
    EXPECT_TRUE(provably_le(last_start + window, strided));
    EXPECT_FALSE(provably_le(last_start + window + 1, strided));
  }
}

TEST(Dim, WhatIsProvenHolds) {
  for_all(1500, [](const Expression& a, const Expression& b) {
    return [&, below = provably_le(a.dim, b.dim), above = provably_le(b.dim, a.dim),
            within = provably_within(a.dim, b.dim), quotient = exact_div(a.dim, b.dim)](const Point& point) {
      const int64_t x = *a.value(point);
      const int64_t y = *b.value(point);
      return (!below || x <= y) && (!above || y <= x) && (!within || (x >= 0 && x < y)) &&
             (!quotient || value_at(*quotient, point) * y == x);
    };
  });
}

TEST(Dim, SubstitutingNumbersKeepsValues) {
  for_all(300, [](const Expression& a, const Expression& /*b*/) {
    return [&](const Point& point) {
      const Dim sized = substitute_index(substitute_index(a.dim, 0, point[2]), 1, point[3]);
      const Dim indexed = substitute(a.dim, [&](const Atom& atom) {
        return atom.kind == Atom::Kind::kSymbol ? std::optional<Dim>(point.at(atom.id)) : std::nullopt;
      });
      return sized.evaluate(point) == a.value(point) && value_at(indexed, point) == a.value(point);
    };
  });
}

TEST(Dim, SubstitutingAnExpressionKeepsValues) {
  for_all(300, [](const Expression& a, const Expression& /*b*/) {
    // Halving a loop variable keeps it inside its extent.
    const Dim halved = substitute(a.dim, [](const Atom& atom) {
      return atom.kind == Atom::Kind::kIndex ? std::optional(floor_div(Dim::index(atom.id, atom.b), 2)) : std::nullopt;
    });
    return [&, halved](const Point& point) {
      const std::optional<int64_t> expected = a.value({point[0], point[1], point[2] / 2, point[3] / 2});
      return !expected || value_at(halved, point) == expected;
    };
  });
}

TEST(Dim, AStrideIsTheStepBetweenNeighbours) {
  for_all(300, [](const Expression& a, const Expression& /*b*/) {
    return [&, stride = stride_along(a.dim, 1)](const Point& point) {
      const std::optional<int64_t> first = a.value({point[0], point[1], point[2], 0});
      return !stride || !first || *first + point[3] * stride->evaluate(point) == a.value(point);
    };
  });
}

TEST(Dim, HasOneFormForOnePolynomial) {
  EXPECT_EQ((kN + 1) * (kN - 1), kN * kN - 1);
  EXPECT_EQ((kN * kM + kN).hash(), (kN * (1 + kM)).hash());
  EXPECT_EQ(min(kN, kM), min(kM, kN));
  EXPECT_TRUE((kN - kN).is_constant());
  EXPECT_EQ(to_string(2 * kN - kM * kM + floor_div(kM + 1, 2) - 3, std::vector<std::string>{"n"}),
            "-s1*s1 + 2*n + floordiv(s1 + 1, 2) - 3");
}

TEST(Dim, UnflatteningUndoesFlatteningWithNoDivision) {
  const Shape shape{kN, 3, kM + 1};
  const std::vector<Dim> index{Dim::index(0, shape[0]), Dim::index(1, shape[1]), Dim::index(2, shape[2])};
  EXPECT_EQ(unflatten(flatten(index, shape), shape), index);
}

TEST(Dim, TheLeastIntegerIsNeverNegated) {
  EXPECT_FALSE(provably_le(0, Dim(INT64_MIN) + floor_div(kN, 3) * INT64_MIN));
}

TEST(Dim, OverflowIsAnError) {
  constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
  EXPECT_THAT([] { Dim(kLargest) + 1; }, throws("overflows 64 bits"));
  EXPECT_THAT([] { (kN * kN).evaluate(std::vector{kLargest}); }, throws("overflows 64 bits"));
  EXPECT_THAT([] { floor_div(-kLargest - 1, -1); }, throws("overflows 64 bits"));
}

TEST(Integer, QuotientsRoundAsPythonDoes) {
  EXPECT_EQ(floor_quotient(7, 2), 3);
  EXPECT_EQ(floor_quotient(-7, 2), -4);
  EXPECT_EQ(floor_quotient(7, -2), -4);
  EXPECT_EQ(floor_quotient(-8, -2), 4);
  EXPECT_EQ(ceil_quotient(7, 2), 4);
}

}  // namespace
}  // namespace fusee::test
