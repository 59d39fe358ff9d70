#include "support/error.h"

#include "testing/graphs.h"

namespace fusee::test {
namespace {

TEST(Error, AUsersMistakeHasItsTypeAndItsCause) {
  EXPECT_NO_THROW(require(true, "unused"));
  EXPECT_THAT([] { require<IndexError>(false, "index {}", 7); }, throws<IndexError>("index 7"));
}

TEST(Error, OurOwnFaultSaysWhereItIs) {
  EXPECT_THAT([] { invariant(false, "no rows"); }, throws<InternalError>("a fault in Fusee: no rows (error_test.cpp:"));
}

}  // namespace
}  // namespace fusee::test
