#include "import/pt2/possible_views.h"

#include <algorithm>

namespace fusee::pt2 {

void PossibleViews::add(Id source, Id copy, const Shape& shape) {
  const auto [place, is_new] = family_of_.try_emplace(source, families_.size());
  if (is_new) families_.push_back({{source}});
  family_of_[copy] = place->second;
  Family& family = families_[place->second];
  family.members.push_back(copy);
  for (const Dim& size : shape) {
    if (!size.is_constant() && std::ranges::find(family.sizes, size) == family.sizes.end())
      family.sizes.push_back(size);
  }
}

void PossibleViews::note_write(Id written) {
  if (!family_of_.contains(written)) return;
  for (const Id member : families_[family_of_.at(written)].members) {
    if (member != written) in_doubt_.insert(member);
  }
}

Shape PossibleViews::deciding_sizes(Id read) const {
  return in_doubt_.contains(read) ? families_[family_of_.at(read)].sizes : Shape();
}

}  // namespace fusee::pt2
